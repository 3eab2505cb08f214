#include "diagnostics/capture_packet.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "transport/roce/state.h"

/* After this many polls in vain the socket is left to the background thread, so that a program
 * whose traffic is all on this host does not pay a system call for each poll. */
#define EMPTY_POLLS_MAX 50000
/* How many batches of requests the program's polling must find to be relied on again. */
#define DISTRUST 64
/* A program that has polled this often since arming a CQ is not about to sleep. */
#define STEADY_POLLS 1000
/* A program that has nearly always replied within PROMPT will do so again. Each prompt reply earns
 * a credit, and each other message costs several. */
#define CREDIT_NEEDED 16
#define CREDIT_MAX    32
#define CREDIT_LOST   8
#define PROMPT        (20 * MICROSECOND)

static void note_garbled(struct roce *roce, const struct inet_path *path)
{
    peer_history_note_packet(&roce->peer_history, &path->source, false);
    if (roce->garbling_explained)
        return;
    roce->garbling_explained = true;
    peer_history_explain(&roce->peer_history, &path->source, path->destination_port, 0);
    explain("a packet was dropped");
}

static void take_census(struct batch_census *census, const struct fragment *fragment)
{
    bool send = fragment->operation == OPERATION_SEND;
    census->requests += operation_is_request(fragment->operation);
    census->sends += send;
    census->messages +=
        (send && fragment->flags & FRAGMENT_LAST) || fragment->flags & FRAGMENT_IMMEDIATE;
}

static void deliver(struct roce *roce, const struct packet *packet)
{
    take_census(&roce->batch, &packet->fragment);
    uint32_t node = packet_node(packet);
    if (node == roce->hca->node || node < NODE_FIRST || node > NODE_LAST)
        ib_receive(roce->ib, packet);
    else if (local_forward(roce->local, node, packet) != SEND_DONE)
        hca_tally(roce->hca, COUNTER_RECEIVE_DISCARDS);
}

static void record(const struct inet_path *path, const uint8_t *bytes, uint32_t length)
{
    struct sender_name name = {path->source, path->source_port};
    if (!capture_is_announced(&name, sizeof(name)))
        capture_roce(CAPTURE_RECEIVED, path, bytes, length);
}

static void take_packet(struct roce *roce, struct inet_path *inet, const struct path *path,
                        const uint8_t *bytes, uint32_t length)
{
    struct packet packet;
    bool decoded = headers_decode(&packet, bytes, length);
    bool intact = decoded && icrc_check(inet, bytes, length);
    if (unlikely(capture_on))
        record(inet, bytes, length);
    if (likely(intact)) {
        peer_history_note_packet(&roce->peer_history, &inet->source, true);
        packet.path = path;
        deliver(roce, &packet);
        return;
    }
    bool congested = length > 0 && bytes[0] == OPCODE_CONGESTED;
    hca_tally(roce->hca, congested ? COUNTER_RECEIVE_DISCARDS : COUNTER_RECEIVE_ERRORS);
    if (decoded)
        note_garbled(roce, inet);
}

static void take_datagram(struct roce *roce, struct datagram *datagram)
{
    struct path path = path_from_inet(&datagram->path);
    uint32_t offset = 0;
    do {
        uint32_t length = min_u32(datagram->stride, datagram->length - offset);
        take_packet(roce, &datagram->path, &path, datagram->bytes + offset, length);
        datagram->path.identification++;
        offset += length;
    } while (offset < datagram->length);
}

static void settle_reply(struct roce *roce, bool prompt)
{
    roce->credit = prompt ? min_u32(roce->credit + 1, CREDIT_MAX)
                          : roce->credit - min_u32(roce->credit, CREDIT_LOST);
    roce->message_at = 0;
}

/* Whether the background thread is napping, not sleeping. If it has yet to notice that the program
 * is polling, as when it cannot get the core, it is told. */
static bool thread_will_look(struct loop *loop)
{
    unsigned polls = atomic_load_explicit(&loop->polls, memory_order_relaxed);
    if (loop->listening && polls - loop->polls_at_listen > STEADY_POLLS) {
        loop_listen(loop, false);
        loop_wake(loop);
    }
    return !loop->listening;
}

/* Sending costs microseconds. So if the program has been replying to each message at once, the ACK
 * waits for the reply and leaves in the same call. Any poll, or the background thread, frees it. */
static bool may_hold_ack(struct roce *roce)
{
    if (roce->batch.messages != 1 || roce->batch.requests != 1)
        return false;
    if (roce->message_at)
        settle_reply(roce, false);
    roce->message_at = hca_now(roce->hca);
    return roce->credit >= CREDIT_NEEDED && list_is_linked(&roce->poller.link) &&
           thread_will_look(&roce->hca->loop);
}

void receive_note_request_sent(struct roce *roce)
{
    if (roce->message_at)
        settle_reply(roce, hca_now(roce->hca) - roce->message_at < PROMPT);
}

void roce_release_acks(struct roce *roce)
{
    if (!roce->holding)
        return;
    roce->holding = false;
    if (roce->message_at)
        settle_reply(roce, false);
    ib_serve(&roce->link);
}

static bool read_batch(struct reader *reader)
{
    struct roce *roce = reader->roce;
    struct datagram datagrams[INBOX_BATCH];
    roce_release_acks(roce);
    uint32_t limit = reader->backlog ? INBOX_BATCH : 1;
    uint32_t arrived = inbox_read(&roce->inbox, reader->watch.fd, datagrams, limit);
    reader->backlog = arrived > 0;
    if (arrived == 0)
        return false;
    roce->batch = (struct batch_census){0};
    for (uint32_t i = 0; i < arrived; i++)
        take_datagram(roce, &datagrams[i]);
    roce->holding = may_hold_ack(roce);
    if (!roce->holding)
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
        if (++roce->empty_polls >= EMPTY_POLLS_MAX && set_polled(roce, false) == 0)
            loop_remove_poller(poller);
        return false;
    }
    roce->empty_polls = 0;
    if (roce->distrust > 0 && roce->batch.requests > 0 && --roce->distrust == 0)
        set_polled(roce, true);
    return true;
}

static void stop_polling(struct poller *poller, bool stopping)
{
    if (stopping)
        roce_release_acks(container_of(poller, struct roce, poller));
}

void receive_expect(struct roce *roce)
{
    roce->empty_polls = 0;
    if (likely(list_is_linked(&roce->poller.link)) || !roce_is_open(roce))
        return;
    roce->poller = (struct poller){.poll = poll_socket, .listen = stop_polling, .costly = true};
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

int reader_open(struct reader *reader, struct roce *roce, int fd)
{
    if (fd < 0)
        return fd;
    *reader = (struct reader){.watch = {.fd = fd, .ready = socket_ready}, .roce = roce};
    int result = loop_watch(&roce->hca->loop, &reader->watch, EPOLLIN);
    if (result < 0)
        reader_close(reader);
    return result;
}

void reader_close(struct reader *reader)
{
    if (reader->watch.fd < 0)
        return;
    if (reader == &reader->roce->own)
        loop_remove_poller(&reader->roce->poller);
    loop_unwatch(&reader->roce->hca->loop, &reader->watch);
    fd_close(reader->watch.fd);
    reader->watch = (struct watch){.fd = -1};
}
