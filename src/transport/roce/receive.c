#include "diagnostics/capture_packet.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "transport/roce/state.h"

/* After this many polls in vain the socket is left to the background thread, so that a program
 * whose traffic is all on this host does not pay a system call for each poll. */
#define EMPTY_POLLS_MAX 50000
/* How many batches of requests the program's polling must find to be relied on again. */
#define DISTRUST 64

static void note_garbled(struct roce *roce, const struct inet_path *path)
{
    peer_history_note_packet(&roce->peer_history, &path->source, false);
    if (roce->garbling_explained)
        return;
    roce->garbling_explained = true;
    peer_history_explain(&roce->peer_history, &path->source, path->destination_port, 0);
    explain("a packet was dropped");
}

/* A burst is steered by its first packet, so only that one shows a fault in the steering. Packets
 * go to no process that has not opened the port itself. */
static COLD void forward(struct roce *roce, const struct packet *packet, bool first)
{
    uint32_t node = packet_node(packet);
    if (first)
        steering_note_stray(&roce->steering, node << (NODE_SHIFT - STEERING_SHIFT));
    if (!steering_has_lane(&roce->steering, node << (NODE_SHIFT - STEERING_SHIFT)) ||
        local_forward(roce->local, node, packet) != SEND_DONE)
        hca_tally(roce->hca, COUNTER_RECEIVE_DISCARDS);
}

static void deliver(struct roce *roce, const struct packet *packet, bool first)
{
    roce->batch.requests += operation_is_request(packet->fragment.operation);
    roce->batch.sends += packet->fragment.operation == OPERATION_SEND;
    uint32_t node = packet_node(packet);
    if (node == roce->hca->node || node < NODE_FIRST || node > NODE_LAST)
        ib_receive(roce->ib, packet);
    else
        forward(roce, packet, first);
}

static void record(const struct inet_path *path, const uint8_t *bytes, uint32_t length)
{
    struct sender_name name = {path->source, path->source_port};
    if (!capture_is_announced(&name, sizeof(name)))
        capture_roce(CAPTURE_RECEIVED, path, bytes, length);
}

static void take_packet(struct roce *roce, struct inet_path *inet, const struct path *path,
                        const uint8_t *bytes, uint32_t length, bool first)
{
    struct packet packet;
    bool decoded = headers_decode(&packet, bytes, length);
    bool intact = decoded && icrc_check(inet, bytes, length);
    if (unlikely(capture_on))
        record(inet, bytes, length);
    if (likely(intact)) {
        peer_history_note_packet(&roce->peer_history, &inet->source, true);
        packet.path = path;
        deliver(roce, &packet, first);
        return;
    }
    uint32_t qp_number;
    if (headers_decode_notification(&qp_number, bytes, length) && icrc_check(inet, bytes, length)) {
        if (!congestion_take_notification(roce->ib, qp_number, &path->source))
            hca_tally(roce->hca, COUNTER_RECEIVE_DISCARDS);
        return;
    }
    hca_tally(roce->hca, COUNTER_RECEIVE_ERRORS);
    if (decoded)
        note_garbled(roce, inet);
}

static void take_datagram(struct roce *roce, struct datagram *datagram)
{
    struct path path = path_from_inet(&datagram->path);
    uint32_t offset = 0;
    do {
        uint32_t length = min_u32(datagram->stride, datagram->length - offset);
        take_packet(roce, &datagram->path, &path, datagram->bytes + offset, length, offset == 0);
        datagram->path.identification++;
        offset += length;
    } while (offset < datagram->length);
}

/* Every ACK leaves before the lock is released, and so before the program can poll the message and
 * end. */
static bool read_batch(struct reader *reader)
{
    struct roce *roce = reader->roce;
    struct datagram datagrams[INBOX_BATCH];
    uint32_t limit = reader->backlog ? INBOX_BATCH : 1;
    uint32_t arrived = inbox_read(&roce->inbox, reader->watch.fd, datagrams, limit);
    reader->backlog = arrived > 0;
    if (arrived == 0)
        return false;
    roce->batch = (struct batch_census){0};
    struct steering *steering = reader == &roce->own ? &roce->steering : NULL;
    for (uint32_t i = 0; i < arrived; i++)
        if (likely(!steering_take_test(steering, datagrams[i].bytes, datagrams[i].length)))
            take_datagram(roce, &datagrams[i]);
    uint32_t drops = datagrams[arrived - 1].drops;
    if (unlikely(drops != reader->drops) && reader == &roce->own)
        congestion_note_overrun(&roce->congestion);
    reader->drops = drops;
    ib_serve(&roce->link);
    return true;
}

/* Unless the socket is `polled`, every packet wakes the background thread. */
static int set_polled(struct roce *roce, bool polled)
{
    return loop_set_polled(&roce->hca->loop, &roce->own.watch, polled);
}

static bool poll_socket(struct poller *poller)
{
    struct roce *roce = container_of(poller, struct roce, poller);
    if (!read_batch(&roce->own)) {
        congestion_poll(&roce->congestion);
        if (++roce->empty_polls >= EMPTY_POLLS_MAX && set_polled(roce, false) == 0)
            loop_remove_poller(poller);
        return false;
    }
    roce->empty_polls = 0;
    if (roce->distrust > 0 && roce->batch.requests > 0 && --roce->distrust == 0)
        set_polled(roce, true);
    return true;
}

void receive_expect(struct roce *roce)
{
    roce->empty_polls = 0;
    if (likely(list_is_linked(&roce->poller.link)) || !roce_is_open(roce))
        return;
    roce->poller = (struct poller){.poll = poll_socket, .costly = true};
    loop_add_poller(&roce->hca->loop, &roce->poller);
    set_polled(roce, roce->distrust == 0);
}

/* A WRITE or READ that the background thread finds after its nap has waited for that nap: the
 * program polls at times, and at others spins on its memory. Then the thread had better be woken.
 */
static void socket_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct reader *reader = container_of(watch, struct reader, watch);
    struct roce *roce = reader->roce;
    if (!read_batch(reader) || reader != &roce->own)
        return;
    receive_expect(roce);
    if (roce->batch.requests > roce->batch.sends && !roce->hca->loop.listening) {
        roce->distrust = DISTRUST;
        set_polled(roce, false);
    }
}

static int start_reader(struct reader *reader, struct roce *roce, int fd, bool borrowed)
{
    if (fd < 0)
        return fd;
    *reader = (struct reader){
        .watch = {.fd = fd, .ready = socket_ready}, .roce = roce, .borrowed = borrowed};
    int result = loop_watch(&roce->hca->loop, &reader->watch, EPOLLIN);
    if (result < 0)
        reader_close(reader);
    return result;
}

int reader_open(struct reader *reader, struct roce *roce, int fd)
{
    return start_reader(reader, roce, fd, false);
}

int reader_borrow(struct reader *reader, struct roce *roce, int fd)
{
    return start_reader(reader, roce, fd, true);
}

void reader_close(struct reader *reader)
{
    if (reader->watch.fd < 0)
        return;
    if (reader == &reader->roce->own)
        loop_remove_poller(&reader->roce->poller);
    loop_unwatch(&reader->roce->hca->loop, &reader->watch);
    if (!reader->borrowed)
        fd_close(reader->watch.fd);
    reader->watch = (struct watch){.fd = -1};
}
