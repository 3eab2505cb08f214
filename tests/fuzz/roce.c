/* RoCE v2 datagrams, from the socket's reader to the QPs of every service.
 *
 * Targets: src/wire/headers.c src/wire/icrc.c src/transport/roce/receive.c src/core/responder.c
 * Targets: src/protocol/ib/admission.c src/protocol/ib/responder.c src/protocol/ib/datagrams.c
 * Targets: src/protocol/ib/re*.c src/protocol/ib/congestion.c src/protocol/ib/dc_*.c
 * Wraps: buffer_read system_now system_random inbox_read local_forward
 * Short pass: 5000 runs */
#include <stdlib.h>
#include <sys/eventfd.h>

#include "os/crc.h"
#include "os/fd.h"
#include "support/stations.h"
#include "transport/roce/state.h"
#include "wire/bytes.h"
#include "wire/headers.h"

#define OPEN_SIZE  4096
#define PSN_OFFSET 8 /* Of the word in the BTH that ends with it. */
/* Each packet of a step may ask for the whole of the largest region, and for every retry. */
#define MOST_SENT_FOR_EACH ((PROGRAM_MAX_WORK + 1) * (OPEN_SIZE / 256 + 1))

enum step {
    STEP_DATAGRAM = STEP_ACTION + 1, /* Flags, two bytes of stride, then the UDP payload. */
    STEP_WAIT,
    STEP_ROOM, /* One more than the packets that the link will take, or 0 for any number. */
    STEPS,
};

enum datagram_flag {
    AS_IT_IS = 1 << 0, /* With its ICRC not made right. */
    FROM_STRANGER = 1 << 1,
    TO_GROUP = 1 << 2,
    OVER_IPV6 = 1 << 3,
    IDENTIFIED = 1 << 4, /* By an IPv4 identification that the socket does not show. */
};

enum option {
    OPTION_NARROW = 1 << 0,
    OPTION_CONGESTION = 1 << 1,
};

struct queue {
    uint32_t count;
    struct {
        uint32_t length;
        bool to_group;
        uint8_t bytes[PACKET_MAX];
    } packets[64];
};

static struct roce *roce;
static struct endpoint *endpoint;
static struct datagram arrival; /* Without bytes once it has been read. */
static uint32_t window, room, allowance;
static struct queue to_subject, to_peer; /* While recording. */

uint32_t __wrap_inbox_read(struct inbox *inbox, int fd, struct datagram *datagrams, uint32_t limit);
enum send_result __wrap_local_forward(struct local *local, uint32_t node,
                                      const struct packet *packet);

uint32_t __wrap_inbox_read(struct inbox *inbox, int fd, struct datagram *datagrams, uint32_t limit)
{
    (void)inbox, (void)fd, (void)limit;
    datagrams[0] = arrival;
    arrival.bytes = NULL;
    return datagrams[0].bytes != NULL;
}

/* The host has no other process. */
enum send_result __wrap_local_forward(struct local *local, uint32_t node,
                                      const struct packet *packet)
{
    (void)local;
    fuzz_require(node != SUBJECT_STATION->hca.node && packet->path);
    return SEND_LOST;
}

/* Whatever an adapter has been sent, all that it sends is a packet that its peer can read. */
static enum send_result send_packet(struct link *link, struct route *route,
                                    const struct packet *packet, const struct buffer *payload)
{
    (void)route;
    bool from_subject = link == &endpoint->link;
    if (from_subject && room == 0)
        return SEND_BLOCKED;
    room -= from_subject;
    fuzz_require(!from_subject || allowance-- > 0);
    struct queue *queue = from_subject ? &to_peer : &to_subject;
    fuzz_require(queue->count < ARRAY_SIZE(queue->packets));
    uint8_t *bytes = queue->packets[queue->count].bytes;
    uint32_t length = headers_packet_size(packet);
    fuzz_require(length > 0 && payload->length <= packet->mtu);
    if (!buffer_read(payload, headers_encode(bytes, packet)))
        return SEND_FAULT;
    struct packet read;
    fuzz_require(headers_decode(&read, bytes, length) && read.psn == packet->psn &&
                 read.fragment.operation == packet->fragment.operation &&
                 read.fragment.payload.length == payload->length);
    fuzz_observe(bytes, length - ICRC_SIZE);
    queue->packets[queue->count].length = length;
    queue->packets[queue->count].to_group = packet->destination_qp == QPN_MULTICAST;
    queue->count += recording;
    return SEND_DONE;
}

static void flush(struct link *link)
{
    (void)link;
}

static void find_route(struct ib_transport *ib, const struct path *path, struct route *route)
{
    (void)path;
    route->link = ib == &SUBJECT_STATION->ib ? &endpoint->link : &PEER_STATION->link;
    route->window = window;
}

static void open_link(uint8_t program_options, uint8_t options)
{
    static struct link_ops ops = {.send = send_packet, .flush = flush};
    ops.capacity = roce_link_ops.capacity;
    stations_open();
    fuzz_require(crc_load() == 0 && roce_create(&SUBJECT_STATION->ib, NULL, &roce) == 0);
    endpoint = roce->endpoints[0];
    fuzz_require(reader_open(&endpoint->own, endpoint, fd_keep(eventfd(0, 0))) == 0);
    endpoint->link.ops = PEER_STATION->link.ops = &ops;
    if (!(options & OPTION_CONGESTION))
        endpoint->link.congestion = NULL;
    SUBJECT_STATION->ib.find_route = PEER_STATION->ib.find_route = find_route;
    window = options & OPTION_NARROW ? 4 : 64;
    room = UINT32_MAX;
    allowance = MOST_SENT_FOR_EACH;
    to_subject.count = to_peer.count = 0;
    stations_start_programs(program_options, OPEN_SIZE);
}

static void close_link(void)
{
    stations_close_programs();
    roce_destroy(roce, false);
    stations_close();
}

static struct inet_path path_between(const struct station *from, const struct station *to,
                                     uint32_t flags)
{
    struct inet_path path = {.source = from->hca.host.primary,
                             .destination = flags & TO_GROUP ? gid_to_ip(&program_group)
                                                             : to->hca.host.primary,
                             .source_port = 49152,
                             .destination_port = ROCE_UDP_PORT,
                             .hop_limit = 64};
    if (flags & FROM_STRANGER)
        path.source.s6_addr[15]++;
    if (flags & OVER_IPV6)
        path.source.s6_addr[0] = path.destination.s6_addr[0] = 0xfd;
    return path;
}

/* Adds the PSN that the subject awaits to that of a packet, or with a `sign` of -1 takes it off. */
static void shift_psn(uint8_t *bytes, uint32_t length, int sign)
{
    struct packet packet;
    if (!headers_decode(&packet, bytes, length))
        return;
    uint32_t shift =
        sign * awaited_psn(&SUBJECT_STATION->hca, packet.destination_qp, packet.fragment.operation);
    put_be32(bytes + PSN_OFFSET,
             (get_be32(bytes + PSN_OFFSET) & ~PSN_MASK) | psn_add(packet.psn, shift));
}

static void take_datagram(struct bytes step)
{
    uint32_t flags = bytes_take(&step, 1), stride = bytes_take(&step, 2);
    uint32_t length = (uint32_t)step.size;
    /* In a block of its own, so that reading past its end shows. */
    uint8_t *bytes = malloc(length);
    fuzz_require(bytes);
    memcpy(bytes, step.data, length);
    arrival = (struct datagram){.bytes = bytes,
                                .path = path_between(PEER_STATION, SUBJECT_STATION, flags),
                                .length = length,
                                .stride = stride ? min_u32(stride, length) : length};
    struct inet_path sent = arrival.path;
    sent.identification = flags & IDENTIFIED ? (uint16_t)(length * 257) : 0;
    for (uint32_t offset = 0; offset < length; offset += arrival.stride, sent.identification++) {
        uint32_t part = min_u32(arrival.stride, length - offset);
        if (part < BTH_SIZE + ICRC_SIZE)
            break;
        shift_psn(bytes + offset, part, 1);
        if (!(flags & AS_IT_IS))
            icrc_write(&sent, bytes + offset, part);
        allowance += MOST_SENT_FOR_EACH;
    }
    endpoint->own.watch.ready(&endpoint->own.watch, EPOLLIN);
    fuzz_require(!arrival.bytes);
    free(bytes);
}

static void take(uint32_t kind, struct bytes step)
{
    if (kind == STEP_DATAGRAM) {
        take_datagram(step);
    } else if (kind == STEP_WAIT) {
        stations_wait();
    } else {
        room = bytes_take(&step, 1) - 1;
    }
}

static void serve(void)
{
    hca_poll(&SUBJECT_STATION->hca);
    ib_serve(&endpoint->link);
    allowance = MOST_SENT_FOR_EACH;
}

static void give_peer(const uint8_t *bytes, uint32_t length, uint32_t flags)
{
    struct inet_path inet = path_between(SUBJECT_STATION, PEER_STATION, flags);
    struct path path = path_from_inet(&inet);
    struct packet packet;
    fuzz_require(headers_decode(&packet, bytes, length));
    packet.path = &path;
    ib_receive(&PEER_STATION->ib, &packet);
    ib_serve(&PEER_STATION->link);
}

static void exchange(void)
{
    for (int round = 0; round < 8; round++) {
        for (uint32_t i = 0; i < to_subject.count; i++) {
            struct bytes packet = {to_subject.packets[i].bytes, to_subject.packets[i].length};
            shift_psn(to_subject.packets[i].bytes, to_subject.packets[i].length, -1);
            trial_step(
                BYTES(STEP_DATAGRAM, to_subject.packets[i].to_group ? TO_GROUP : 0, TWO_BYTES(0)),
                packet);
        }
        to_subject.count = 0;
        for (uint32_t i = 0; i < to_peer.count; i++)
            give_peer(to_peer.packets[i].bytes, to_peer.packets[i].length,
                      to_peer.packets[i].to_group ? TO_GROUP : 0);
        to_peer.count = 0;
    }
}

static const struct medium medium = {STEPS, open_link, take, serve, exchange, close_link};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trial_run(&medium, data, size);
    return 0;
}

/* More READs than a narrow window or a link with little room lets through at once. */
static void seed_congestion(uint8_t options, uint8_t link_room)
{
    trial_begin(&medium, 0, options);
    trial_step(BYTES(STEP_ROOM, link_room), NO_BYTES);
    for (int i = 0; i < 4; i++) {
        enum program_qp qp = i % 2 ? QP_RC : QP_RC_ON_SRQ;
        trial_send(&subject, qp, i < 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 1100, AREA_OPEN, 0);
        trial_send(&peer, QP_RC, IBV_WR_RDMA_READ, 1100, AREA_FLEETING, 0);
    }
    exchange();
    trial_step(BYTES(STEP_ACTION, ACTION_DEREGISTER, QP_RC), NO_BYTES);
    trial_step(BYTES(STEP_ROOM, 0), NO_BYTES);
    trial_end();
}

/* The first packet each way is lost, or comes twice. */
static void seed_mishap(enum ibv_wr_opcode opcode, bool lost)
{
    trial_begin(&medium, 0, OPTION_CONGESTION);
    for (int i = 0; i < 4; i++)
        trial_send(i % 2 ? &peer : &subject, QP_RC, opcode, 8, AREA_OPEN, 0);
    struct queue *queues[] = {&to_subject, &to_peer};
    for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
        if (lost)
            queues[i]->packets[0] = queues[i]->packets[--queues[i]->count];
        else
            queues[i]->packets[queues[i]->count++] = queues[i]->packets[0];
    }
    trial_end();
}

void fuzz_seed(void)
{
    for (int lost = 0; lost < 2; lost++) {
        seed_mishap(IBV_WR_RDMA_WRITE, lost);
        seed_mishap(IBV_WR_RDMA_READ, lost);
        seed_mishap(IBV_WR_ATOMIC_FETCH_AND_ADD, lost);
    }
    stations_seed(&medium, STEP_WAIT);
    seed_congestion(OPTION_NARROW, 0);
    seed_congestion(OPTION_NARROW | OPTION_CONGESTION, 0);
    seed_congestion(OPTION_CONGESTION, 3);
}
