#include "diagnostics/capture_packet.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/ordering.h"
#include "transport/roce/state.h"

/* After this many polls in vain the socket is left to the background thread, so that a program
 * whose traffic is all on this host does not pay a system call for each poll. */
#define EMPTY_POLLS_MAX 50000
/* How many batches of requests the program's polling must find to be relied on again. */
#define DISTRUST 64

static void note_garbled(struct endpoint *endpoint, const struct inet_path *path)
{
    peer_history_note_packet(&endpoint->peer_history, &path->source, false);
    if (endpoint->garbling_explained)
        return;
    endpoint->garbling_explained = true;
    peer_history_explain(&endpoint->peer_history, &path->source, path->destination_port, 0,
                         hca_now(endpoint->hca));
    explain("a packet was dropped");
}

/* Passes a packet to another engine or process, but to none that has not opened the port itself. A
 * burst is steered by its first packet, so only that one shows a fault in the steering. */
static COLD void forward(struct endpoint *endpoint, const struct packet *packet, uint32_t lane,
                         bool first)
{
    const struct sharing *sharing = &endpoint->roce->sharing;
    uint32_t node = lane_node(lane);
    if (first)
        steering_note_stray(sharing, lane);
    if ((node != endpoint->hca->node && !steering_has_node(sharing, node)) ||
        local_forward(local_on(endpoint->ib), node, packet) != SEND_DONE)
        hca_tally(endpoint->hca, COUNTER_RECEIVE_DISCARDS);
}

/* An engine without queues has no QP, and any other can say so. */
static bool may_take(const struct engine *engine, uint32_t owner)
{
    return engine_is_joined(engine, owner) ||
           (owner != 0 && engine->engines->all[owner].queues == 0);
}

static void deliver(struct endpoint *endpoint, const struct packet *packet, bool first)
{
    endpoint->batch.requests += operation_is_request(packet->fragment.operation);
    endpoint->batch.sends += packet->fragment.operation == OPERATION_SEND;
    endpoint->batch.unreliable |= packet->service == SERVICE_UC || packet->service == SERVICE_UD;
    uint32_t lane = packet_lane(packet), own_node = endpoint->hca->node;
    /* QP1 and multicast groups are the control engine's, in whichever process gets their packets.
     */
    if (lane_node(lane) < NODE_FIRST || lane_node(lane) > NODE_LAST)
        lane = lane_make(own_node, 0);
    if (likely(lane_node(lane) == own_node && may_take(endpoint->engine, lane_engine(lane)))) {
        endpoint->batch.for_others |=
            lane_engine(lane) != endpoint->engine->index || packet->service == SERVICE_XRC;
        ib_receive(endpoint->ib, packet);
    } else {
        forward(endpoint, packet, lane, first);
    }
}

static void record(const struct inet_path *path, const uint8_t *bytes, uint32_t length)
{
    struct sender_name name = {path->source, path->source_port};
    if (!capture_is_announced(&name, sizeof(name)))
        capture_roce(CAPTURE_RECEIVED, path, bytes, length);
}

static void take_packet(struct endpoint *endpoint, struct inet_path *inet, const struct path *path,
                        const uint8_t *bytes, uint32_t length, bool first)
{
    struct packet packet;
    bool decoded = headers_decode(&packet, bytes, length);
    bool intact = decoded && icrc_check(inet, bytes, length);
    if (unlikely(capture_on))
        record(inet, bytes, length);
    if (likely(intact)) {
        peer_history_note_packet(&endpoint->peer_history, &inet->source, true);
        packet.path = path;
        deliver(endpoint, &packet, first);
        return;
    }
    uint32_t qp_number;
    if (headers_decode_notification(&qp_number, bytes, length) && icrc_check(inet, bytes, length)) {
        peer_history_note_congestion(&endpoint->peer_history, &inet->source,
                                     hca_now(endpoint->hca));
        if (!congestion_take_notification(endpoint->ib, qp_number, &path->source))
            hca_tally(endpoint->hca, COUNTER_RECEIVE_DISCARDS);
        return;
    }
    if (headers_decode_unsupported(&packet, bytes, length) && icrc_check(inet, bytes, length)) {
        packet.path = path;
        deliver(endpoint, &packet, first);
        return;
    }
    hca_tally(endpoint->hca, COUNTER_RECEIVE_ERRORS);
    if (decoded)
        note_garbled(endpoint, inet);
}

static void take_datagram(struct endpoint *endpoint, struct datagram *datagram)
{
    struct path path = path_from_inet(&datagram->path);
    uint32_t offset = 0;
    do {
        uint32_t length = min_u32(datagram->stride, datagram->length - offset);
        take_packet(endpoint, &datagram->path, &path, datagram->bytes + offset, length,
                    offset == 0);
        datagram->path.identification++;
        offset += length;
    } while (offset < datagram->length);
}

static void serve_joined(const struct endpoint *endpoint)
{
    engines_for_each (engine, endpoint->engine->engines, engine_group(endpoint->engine))
        if (endpoint->roce->endpoints[engine->index])
            ib_serve(&endpoint->roce->endpoints[engine->index]->link);
}

/* A reliable QP repairs such a loss, so only one that cannot has it explained at once. */
static COLD void note_overrun(struct endpoint *endpoint, uint32_t dropped)
{
    congestion_note_overrun(&endpoint->congestion);
    endpoint->peer_history.overrun_at = hca_now(endpoint->hca);
    if (!endpoint->batch.unreliable || endpoint->overrun_explained)
        return;
    endpoint->overrun_explained = true;
    cause_set("this host's socket buffer was full, and UC and UD have no flow control: raise "
              "net.core.rmem_max, or send more slowly");
    explain("%u packets were dropped", dropped);
}

/* Every ACK leaves before the lock is released, and so before the program can poll the message and
 * end. */
static bool read_batch(struct reader *reader)
{
    struct endpoint *endpoint = reader->endpoint;
    struct datagram datagrams[INBOX_BATCH];
    uint32_t limit = reader->backlog ? INBOX_BATCH : 1;
    uint32_t arrived = inbox_read(&endpoint->inbox, reader->watch.fd, datagrams, limit);
    reader->backlog = arrived > 0;
    if (arrived == 0)
        return false;
    ordering_receive(endpoint->roce);
    endpoint->batch = (struct batch_census){0};
    struct steering *steering = reader == &endpoint->own ? &endpoint->steering : NULL;
    for (uint32_t i = 0; i < arrived; i++)
        if (likely(!steering_take_test(steering, datagrams[i].bytes, datagrams[i].length)))
            take_datagram(endpoint, &datagrams[i]);
    uint32_t drops = datagrams[arrived - 1].drops;
    if (unlikely(drops != reader->drops) && reader == &endpoint->own)
        note_overrun(endpoint, drops - reader->drops);
    reader->drops = drops;
    ib_serve(&endpoint->link);
    if (unlikely(endpoint->batch.for_others))
        serve_joined(endpoint);
    return true;
}

/* Unless the socket is `polled`, every packet wakes the background thread. */
static int set_polled(struct endpoint *endpoint, bool polled)
{
    return loop_set_polled(&endpoint->engine->loop, &endpoint->own.watch, polled);
}

static bool poll_socket(struct poller *poller)
{
    struct endpoint *endpoint = container_of(poller, struct endpoint, poller);
    if (!read_batch(&endpoint->own)) {
        congestion_poll(&endpoint->congestion);
        if (++endpoint->empty_polls >= EMPTY_POLLS_MAX && set_polled(endpoint, false) == 0)
            loop_remove_poller(poller);
        return false;
    }
    endpoint->empty_polls = 0;
    if (endpoint->distrust > 0 && endpoint->batch.requests > 0 && --endpoint->distrust == 0)
        set_polled(endpoint, true);
    return true;
}

void receive_expect(struct endpoint *endpoint)
{
    endpoint->empty_polls = 0;
    if (likely(list_is_linked(&endpoint->poller.link)) || endpoint->own.watch.fd < 0)
        return;
    endpoint->poller = (struct poller){.poll = poll_socket, .costly = true};
    loop_add_poller(&endpoint->engine->loop, &endpoint->poller);
    set_polled(endpoint, endpoint->distrust == 0);
}

/* A WRITE or READ that the background thread finds after its nap has waited for that nap: the
 * program polls at times, and at others spins on its memory. Then the thread had better be woken.
 */
static void socket_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct reader *reader = container_of(watch, struct reader, watch);
    struct endpoint *endpoint = reader->endpoint;
    if (!read_batch(reader) || reader != &endpoint->own)
        return;
    receive_expect(endpoint);
    if (endpoint->batch.requests > endpoint->batch.sends && !endpoint->engine->loop.listening) {
        endpoint->distrust = DISTRUST;
        set_polled(endpoint, false);
    }
}

static int start_reader(struct reader *reader, struct endpoint *endpoint, int fd, bool borrowed)
{
    if (fd < 0)
        return fd;
    *reader = (struct reader){
        .watch = {.fd = fd, .ready = socket_ready}, .endpoint = endpoint, .borrowed = borrowed};
    reader->watch.unguarded = reader == &endpoint->own;
    int result = loop_watch(&endpoint->engine->loop, &reader->watch, EPOLLIN);
    if (result < 0)
        reader_close(reader);
    return result;
}

int reader_open(struct reader *reader, struct endpoint *endpoint, int fd)
{
    return start_reader(reader, endpoint, fd, false);
}

int reader_borrow(struct reader *reader, struct endpoint *endpoint, int fd)
{
    return start_reader(reader, endpoint, fd, true);
}

void reader_close(struct reader *reader)
{
    if (reader->watch.fd < 0)
        return;
    if (reader == &reader->endpoint->own)
        loop_remove_poller(&reader->endpoint->poller);
    loop_unwatch(&reader->endpoint->engine->loop, &reader->watch);
    if (!reader->borrowed)
        fd_close(reader->watch.fd);
    reader->watch = (struct watch){.fd = -1};
}
