/* The rings between two processes of a host, as a broken peer could write them: its records, the
 * words of both headers, the subject's own unread records, and its greeting.
 *
 * Targets: src/transport/local/r*.[ch] src/transport/local/assist.c src/transport/local/grants.c
 * Targets: src/transport/local/direct_copy.c src/transport/local/sending.c
 * Wraps: buffer_read system_now system_random rendezvous_send accepting_cut_off
 * Wraps: process_vm_readv process_vm_writev references_write sending_commit mprotect sched_yield
 * Short pass: 3000 runs */
#include <sys/socket.h>

#include "os/rendezvous.h"
#include "ring/copies.h"
#include "support/fence.h"
#include "support/stations.h"
#include "transport/local/state.h"

/* Room for a copy that both ends share. */
#define OPEN_SIZE  (136 * 1024)
#define STAMP_SIZE offsetof(struct record, lines)
#define MAX_POLLS  8

enum step {
    STEP_RECORD = STEP_ACTION + 1, /* Flags, then a record without its stamp. */
    STEP_WORD,                     /* An enum word, then four bytes to add to it. */
    STEP_SCRIBBLE, /* Two bytes of distance from the end of the subject's records, then bytes. */
    STEP_COPIES,   /* A byte for each of struct copies. */
    STEP_CONSUME,  /* Whether the peer stops reading, or starts again. */
    STEP_WAIT,
    STEP_SLEEP,   /* Whether the subject's program stops polling, or starts again. */
    STEP_HANG_UP, /* The peer calls again, with these bytes added to its greeting. */
    STEPS,
};

enum record_flag {
    UNSEEN = 1 << 0,   /* The subject does not look before the next step. */
    NEXT_LAP = 1 << 1, /* Padding comes first, so that the record ends with the ring. */
};

/* With WORD_OF_SUBJECT, in the ring that the subject writes. */
enum word {
    WORD_TAIL,
    WORD_EPOCH,
    WORD_INTERESTS,
    WORD_COPYING,
    WORD_WISHES,
    WORD_CAN_PULL,
    WORD_BORROWER,
    WORDS,
    WORD_OF_SUBJECT = 0x80,
};

static struct local *locals[2];
static struct ring forged; /* The peer's ring to the subject. Without memory if it has none. */
static struct bytes greeting_damage;
static struct reference *last_reference;
static bool unseen, stopped, sizes_honest;

/* While recording, the peer writes here, and its records are passed on one by one. */
static struct ring_memory staging_memory;
static struct ring staged;

int __real_rendezvous_send(int socket, const void *data, size_t length, const int *fds,
                           size_t fd_count);
int __wrap_rendezvous_send(int socket, const void *data, size_t length, const int *fds,
                           size_t fd_count);
void __real_accepting_cut_off(struct inbound_ring *inbound);
void __wrap_accepting_cut_off(struct inbound_ring *inbound);

int __wrap_rendezvous_send(int socket, const void *data, size_t length, const int *fds,
                           size_t fd_count)
{
    uint8_t damaged[CAUSE_SIZE];
    fuzz_require(length <= sizeof(damaged));
    for (size_t i = 0; i < length; i++)
        damaged[i] = (uint8_t)(((const uint8_t *)data)[i] + bytes_take(&greeting_damage, 1));
    greeting_damage = NO_BYTES;
    return __real_rendezvous_send(socket, damaged, length, fds, fd_count);
}

void __wrap_accepting_cut_off(struct inbound_ring *inbound)
{
    fence_lift();
    __real_accepting_cut_off(inbound);
}

static struct local **local_for(const struct hca *hca)
{
    return &locals[hca == &PEER_STATION->hca];
}

static struct outbound *outbound_of(size_t station)
{
    return local_outbound(locals[station], lane_make(locals[!station]->hca->node, 0));
}

static int start(struct hca *hca)
{
    int error = local_open(&container_of(hca, struct station, hca)->ib, local_for(hca));
    fuzz_require(error == 0);
    /* There is nobody else to find, and calling every node would take longer than the trial. */
    (*local_for(hca))->discovered = true;
    return error;
}

static void revoke_key(struct hca *hca, uint32_t key)
{
    local_revoke(*local_for(hca), key);
}

static int join(struct hca *hca, const union ibv_gid *group)
{
    (void)group;
    local_update_membership(*local_for(hca));
    return 0;
}

static int share_node(struct hca *hca, uint32_t node, int listener)
{
    return local_share_node(*local_for(hca), node, listener);
}

static void find_route(struct ib_transport *ib, const struct path *path, struct route *route)
{
    (void)path;
    local_route(*local_for(ib->hca), route);
}

static void take_message(void *argument, uint32_t node, const void *data, uint32_t length)
{
    static uint8_t copy[LOCAL_MESSAGE_MAX];
    (void)argument, (void)node;
    memcpy(copy, data, length);
}

static void call_subject(void)
{
    enum send_result ignored;
    struct outbound *outbound =
        sending_reach(locals[1], lane_make(locals[0]->hca->node, 0), &ignored);
    fuzz_require(outbound);
    forged = outbound->ring;
    sizes_honest = true;
    last_reference = NULL;
    if (recording) {
        memset(&staging_memory, 0, sizeof(staging_memory));
        staged = outbound->ring = (struct ring){.memory = &staging_memory};
    }
    accepting_catch_up(locals[0]->node);
    accepting_catch_up(locals[1]->node);
}

static void hang_up(void)
{
    struct outbound *outbound = outbound_of(1);
    list_for_each (struct caller, caller, &locals[1]->node->callers, link)
        accepting_drop(caller);
    outbound->ring = forged;
    struct watch *watch = &outbound->callee->watch;
    shutdown(watch->fd, SHUT_RDWR);
    /* A refusal may come before the hang-up. */
    for (int i = 0; i < 2 && locals[1]->node->callees[locals[0]->hca->node]; i++)
        watch->ready(watch, EPOLLHUP);
    fuzz_require(!outbound_of(1));
    last_reference = NULL;
    loop_dispatch(&hca_control(&SUBJECT_STATION->hca)->loop);
}

static void open_rings(uint8_t program_options, uint8_t options)
{
    static struct hca_ops ops = {
        .start = start, .revoke = revoke_key, .join = join, .share_node = share_node};
    (void)options;
    stations_open();
    ops.xrc = SUBJECT_STATION->hca.ops->xrc;
    ops.transport_for = SUBJECT_STATION->hca.ops->transport_for;
    for (size_t i = 0; i < 2; i++) {
        network.stations[i].hca.ops = &ops;
        network.stations[i].ib.find_route = find_route;
    }
    unseen = stopped = false;
    stations_start_programs(program_options, OPEN_SIZE);
    local_set_handler(locals[0], LOCAL_MESSAGE_MAD, take_message, NULL);
    call_subject();
}

static void close_rings(void)
{
    stations_close_programs();
    outbound_of(1)->ring = forged;
    local_close(locals[0], false);
    local_close(locals[1], false);
    stations_close();
    copies_reset();
}

/* Adds the PSN that the subject awaits to that of a packet, or with a `sign` of -1 takes it off. */
static void shift_psn(struct record *record, int sign)
{
    struct packet_record *packet = (struct packet_record *)record;
    if (record->kind == RECORD_PACKET)
        packet->psn =
            (packet->psn & ~PSN_MASK) |
            psn_add(packet->psn, sign * awaited_psn(&SUBJECT_STATION->hca, packet->destination_qp,
                                                    packet->operation));
}

static void pad_until(uint32_t offset)
{
    uint32_t now = forged.position % RING_SIZE;
    struct record *padding = offset > now ? ring_reserve(&forged, offset - now) : NULL;
    if (padding)
        ring_commit(&forged, padding, offset - now, RECORD_PADDING, 0);
}

static void take_record(struct bytes step)
{
    uint32_t flags = bytes_take(&step, 1);
    uint16_t lines = (uint16_t)bytes_take(&step, 2);
    uint8_t kind = (uint8_t)bytes_take(&step, 1), record_flags = (uint8_t)bytes_take(&step, 1);
    uint32_t size = min_u32(max_u32(lines, 1) * CACHE_LINE, RING_MAX_RECORD);
    if (flags & NEXT_LAP) {
        pad_until(RING_SIZE / 2);
        hca_poll(&SUBJECT_STATION->hca);
        pad_until(RING_SIZE - size);
    }
    struct record *record = ring_reserve(&forged, size);
    if (!record)
        return;
    memcpy(record + 1, step.data, min_u64(step.size, size - sizeof(*record)));
    ring_commit(&forged, record, size, kind, record_flags);
    record->lines = lines;
    sizes_honest &= lines * CACHE_LINE <= size;
    shift_psn(record, 1);
    if (kind == RECORD_PACKET && record_payload_offset(record_flags) < size)
        last_reference =
            (struct reference *)((uint8_t *)record + record_payload_offset(record_flags));
    unseen = flags & UNSEEN;
}

static void take_word(struct bytes step)
{
    uint32_t which = bytes_take(&step, 1);
    int32_t change = (int32_t)bytes_take(&step, 4);
    const struct outbound *outbound = outbound_of(0);
    struct ring_memory *memory =
        which & WORD_OF_SUBJECT && outbound ? outbound->ring.memory : forged.memory;
    _Atomic uint64_t *wide[] = {&memory->tail, &memory->epoch, &memory->interests};
    _Atomic uint32_t *narrow[] = {&memory->copying, &memory->wishes, &memory->can_pull};
    enum word word = (which & ~WORD_OF_SUBJECT) % WORDS;
    /* The peer takes its own tail to be true, and might overwrite what the subject is to read. */
    sizes_honest &= word != WORD_TAIL || memory != forged.memory;
    if (word < WORD_COPYING)
        *wide[word] += (uint64_t)change;
    else if (word < WORD_BORROWER)
        *narrow[word - WORD_COPYING] += (uint32_t)change;
    else
        memory->borrower = change;
}

static void take_scribble(struct bytes step)
{
    const struct outbound *outbound = outbound_of(0);
    if (!outbound)
        return;
    uint32_t offset = (outbound->ring.position - bytes_take(&step, 2)) % RING_SIZE;
    memcpy(outbound->ring.memory->bytes + offset, step.data,
           min_u64(step.size, RING_SIZE - offset));
}

static void withdraw_reference(void)
{
    if (last_reference)
        atomic_store(&last_reference->withdrawn, 1);
}

static void take_copies(struct bytes step)
{
    copies.spared = bytes_take(&step, 1);
    copies.outcome = bytes_take(&step, 1) % COPY_OUTCOMES;
    copies.offer_state = bytes_take(&step, 1);
    copies.meanwhile = bytes_take(&step, 1) & 1 ? withdraw_reference : NULL;
}

static void take(uint32_t kind, struct bytes step)
{
    struct loop *loop = &hca_control(&SUBJECT_STATION->hca)->loop;
    if (kind == STEP_RECORD) {
        take_record(step);
    } else if (kind == STEP_WORD) {
        take_word(step);
    } else if (kind == STEP_SCRIBBLE) {
        take_scribble(step);
    } else if (kind == STEP_COPIES) {
        take_copies(step);
    } else if (kind == STEP_CONSUME) {
        stopped = bytes_take(&step, 1) & 1;
    } else if (kind == STEP_WAIT) {
        loop_stalled(loop);
        stations_wait();
    } else if (kind == STEP_SLEEP) {
        loop_listen(loop, bytes_take(&step, 1) & 1);
    } else {
        hang_up();
        greeting_damage = step;
        call_subject();
    }
}

/* Behind the stamp that the subject will find missing, in its own mapping of the ring. */
static void fence_records(void)
{
    if (!sizes_honest || list_is_empty(&locals[0]->inbounds))
        return;
    list_for_each (struct inbound_ring, inbound, &locals[0]->inbounds, link) {
        if (inbound->node != locals[1]->hca->node || forged.position == 0)
            continue;
        /* The rest of the last page is there too. */
        uint32_t end = (forged.position - 1) % RING_SIZE + 1;
        uint32_t start = end < RING_SIZE ? end + sizeof(struct record) : end;
        fence_raise((uint8_t *)inbound->ring.memory->bytes + start, CACHE_LINE / 2);
    }
}

static void serve(void)
{
    if (unseen) {
        unseen = false;
        return;
    }
    fence_records();
    for (int i = 0; i < MAX_POLLS && loop_poll(&hca_control(&SUBJECT_STATION->hca)->loop); i++)
        continue;
    fence_lift();
    const struct outbound *outbound = outbound_of(0);
    if (!outbound)
        return;
    fuzz_require(outbound->ring.position - outbound->ring.known_tail < RING_SIZE);
    fuzz_observe(&outbound->ring.position, sizeof(outbound->ring.position));
    if (!stopped && !recording)
        ring_publish(&outbound->ring);
}

static void exchange(void)
{
    for (int round = 0; round < 8; round++) {
        staging_memory.epoch = forged.memory->epoch;
        staging_memory.interests = forged.memory->interests;
        staging_memory.can_pull = forged.memory->can_pull;
        for (struct record *record; (record = ring_peek(&staged)); ring_publish(&staged)) {
            uint32_t size = ring_record_size(record, staged.position);
            shift_psn(record, -1);
            /* The rest of a long payload is whatever the ring holds. */
            uint32_t kept = min_u32(size, max_u32(record_payload_offset(record->flags), 128));
            trial_step(BYTES(STEP_RECORD, 0),
                       (struct bytes){(uint8_t *)record + STAMP_SIZE, kept - STAMP_SIZE});
            staged.position += size;
        }
        if (!stopped)
            hca_poll(&PEER_STATION->hca);
    }
}

static const struct medium medium = {STEPS, open_rings, take, serve, exchange, close_rings};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trial_run(&medium, data, size);
    return 0;
}

#define LARGE (LENGTH_LARGE | 128 * 1024 / 8)

static void step(struct bytes bytes)
{
    trial_step(bytes, NO_BYTES);
}

/* Twice, so that a WRITE or READ earns a grant and then uses it, with a step in between. */
static void seed_transfer(struct program *from, enum ibv_wr_opcode opcode, uint32_t length,
                          struct bytes between)
{
    trial_begin(&medium, WITH_LARGE_MTU, 0);
    for (int i = 0; i < 2; i++) {
        trial_receive(from == &peer ? &subject : &peer, QP_RC, AREA_OPEN, length);
        trial_send(from, QP_RC, opcode, length, length == LARGE ? AREA_OPEN : AREA_FLEETING, 0);
        exchange();
        if (i == 0)
            step(between);
    }
    step(BYTES(STEP_WAIT));
    step(BYTES(STEP_ACTION, ACTION_DEREGISTER, QP_RC));
    trial_end();
}

static void seed_transfers(uint32_t length, struct bytes between)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
        seed_transfer(&subject, opcodes[i], length, between);
        seed_transfer(&peer, opcodes[i], length, between);
    }
}

/* More than the ring holds, for a peer that is not reading. */
static void seed_full_ring(void)
{
    trial_begin(&medium, WITH_LARGE_MTU, 0);
    step(BYTES(STEP_WORD, WORD_OF_SUBJECT | WORD_CAN_PULL, 0xff, 0xff, 0xff, 0xff));
    step(BYTES(STEP_CONSUME, true));
    step(BYTES(STEP_SLEEP, true));
    for (int i = 0; i < 3; i++)
        trial_send(&subject, QP_RC, IBV_WR_RDMA_WRITE, LARGE, AREA_OPEN, 0);
    step(BYTES(STEP_WAIT));
    step(BYTES(STEP_CONSUME, false));
    step(BYTES(STEP_WAIT));
    trial_end();
}

/* A reference that lies unread, has a byte of its first address overwritten, and is then offered
 * back to its sender. */
static void seed_offer(size_t byte)
{
    trial_begin(&medium, WITH_LARGE_MTU, 0);
    step(BYTES(STEP_CONSUME, true));
    trial_send(&subject, QP_RC, IBV_WR_SEND, LARGE, AREA_OPEN, 0);
    size_t place = record_payload_offset(RECORD_REFERENCE) + sizeof(struct reference) + byte;
    step(BYTES(STEP_SCRIBBLE, TWO_BYTES(outbound_of(0)->ring.position - place), 0));
    struct offer_record offer = {.record = {.lines = 1, .kind = RECORD_OFFER},
                                 .reference_offset = record_payload_offset(RECORD_REFERENCE),
                                 .length = OPEN_SIZE / 4,
                                 .lease.epoch = TRIAL_RANDOM};
    trial_step(BYTES(STEP_RECORD, 0),
               (struct bytes){(uint8_t *)&offer + STAMP_SIZE, sizeof(offer) - STAMP_SIZE});
    trial_end();
}

/* A short one, for memory that is reached through the kernel. */
static void seed_reference(enum area_kind area)
{
    trial_begin(&medium, 0, 0);
    trial_receive(&subject, QP_RC, area, 600);
    const struct qp *qp = subject.qps[QP_RC];
    struct packet packet = {
        .fragment = {.flags = FRAGMENT_FIRST | FRAGMENT_LAST, .payload.length = 600},
        .pkey = qp->pkey,
        .mtu = (uint16_t)qp->mtu,
        .destination_qp = qp->number,
        .source_qp = qp->attr.dest_qp_num,
        .psn = qp->attr.rq_psn};
    struct buffer payload;
    buffer_from_memory(&payload, peer.areas[AREA_OPEN].bytes, 600);
    fuzz_require(sending_write(outbound_of(1), &packet, &payload, RECORD_REFERENCE) == SEND_DONE);
    trial_end();
}

/* A SEND that claims more than its record holds. */
static void seed_excess(uint32_t bytes)
{
    trial_begin(&medium, 0, 0);
    trial_receive(&subject, QP_RC, AREA_INBOX, 600);
    trial_send(&peer, QP_RC, IBV_WR_SEND, CACHE_LINE - record_payload_offset(0), AREA_OPEN, 0);
    ((struct packet_record *)ring_peek(&staged))->length += bytes;
    trial_end();
}

static void seed_message(void)
{
    trial_begin(&medium, 0, 0);
    local_send_message(locals[1], locals[0]->hca->node, LOCAL_MESSAGE_MAD, "message", 8);
    exchange();
    step(BYTES(STEP_RECORD, NEXT_LAP, TWO_BYTES(1), RECORD_MESSAGE));
    step(BYTES(STEP_RECORD, UNSEEN, TWO_BYTES(1), RECORD_GARBLED));
    step(BYTES(STEP_HANG_UP, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    trial_end();
}

void fuzz_seed(void)
{
    stations_seed(&medium, STEP_WAIT);
    seed_transfers(600, BYTES(STEP_WORD, WORD_BORROWER, 1));
    seed_transfers(LARGE, BYTES(STEP_CONSUME, true));
    seed_transfers(LARGE, BYTES(STEP_COPIES, 0, COPY_WHOLE, 1, false));
    seed_transfers(LARGE, BYTES(STEP_COPIES, 0, COPY_WHOLE, 2, true));
    seed_transfers(LARGE, BYTES(STEP_COPIES, 1, COPY_DENIED, 0, false));
    seed_transfers(600, BYTES(STEP_WORD, WORD_OF_SUBJECT | WORD_WISHES, WISH_BELL));
    seed_transfers(600, BYTES(STEP_COPIES, 0, COPY_DENIED, 0, false));
    seed_full_ring();
    seed_offer(sizeof(uint64_t) / 2);
    seed_offer(sizeof(uint64_t) - 1);
    seed_reference(AREA_SCATTERED);
    seed_reference(AREA_UNMAPPED);
    seed_excess(0);
    seed_excess(2 * sizeof(struct record));
    seed_message();
}
