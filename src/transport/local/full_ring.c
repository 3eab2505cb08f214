/* What happens while a ring is full.
 *
 * QPs stand in a line for it, and each is served only when there is room, so waiting costs nothing
 * and turns are fair. An adapter never makes a UD or UC sender wait for its receiver, though. So
 * such a packet waits only while that delays nothing but other packets to the same receiver, and
 * that receiver is still reading. Otherwise it is set aside in a backlog, and beyond that lost.
 *
 * An acknowledgement does not stand in the line, since the program may see the message and then
 * destroy the QP, or end. It takes the ring's spare room, and after that a place in the backlog. */
#include <stdlib.h>

#include "os/system.h"
#include "transport/local/state.h"

/* The line moves when any packet would fit. */
#define ROOM_FOR_A_TURN (COPIED_PIECE + 4 * CACHE_LINE)
/* A receiver that reads as fast as one QP writes would otherwise never end its turn. */
#define LONGEST_TURN         (RING_SIZE / 4)
#define LARGEST_BACKLOG      (8U * 1024 * 1024)
#define FOR_ACKNOWLEDGEMENTS (1024U * 1024) /* Beyond that. */
/* A receiver that has read nothing is stuck after the first time if it is stopped, and in any case
 * after the second. One that only lacks a core must not lose messages by that. */
#define STOPPED_AFTER (20 * MILLISECOND)
#define STUCK_AFTER   (2 * SECOND)

/* A record in the making, whose size is not yet rounded to lines. */
struct set_aside {
    struct list link;
    uint32_t size;
    uint8_t flags;
    _Alignas(struct packet_record) uint8_t record[];
};

static bool is_unreliable(const struct packet *packet)
{
    return packet->service == SERVICE_UC || packet->service == SERVICE_UD;
}

static void note_congested(struct outbound *outbound)
{
    if (outbound->congested)
        return;
    outbound->congested = true;
    list_append(&outbound->local->congested, &outbound->congested_link);
}

static enum send_result set_aside(struct outbound *outbound, const struct packet *packet,
                                  const struct buffer *payload, uint8_t flags)
{
    uint32_t offset = record_payload_offset(flags), size = offset + payload->length;
    uint32_t most = LARGEST_BACKLOG + (is_unreliable(packet) ? 0 : FOR_ACKNOWLEDGEMENTS);
    struct set_aside *kept =
        outbound->backlog_bytes + size <= most ? malloc(sizeof(*kept) + size) : NULL;
    if (!kept) {
        cause_set("pid %d is %s, and has %u bytes still to take", outbound->pid,
                  outbound->stuck ? "stopped or hung" : "too slow", outbound->backlog_bytes);
        return SEND_LOST;
    }
    if (!buffer_read(payload, kept->record + offset)) {
        free(kept);
        return SEND_FAULT;
    }
    record_write_packet((struct packet_record *)kept->record, packet, flags);
    kept->size = size;
    kept->flags = flags;
    list_append(&outbound->backlog, &kept->link);
    outbound->backlog_bytes += size;
    note_congested(outbound);
    return SEND_DONE;
}

/* Whether the packet would overtake others that must, or in fairness should, go first. */
static bool must_queue(const struct outbound *outbound, const struct packet *packet)
{
    if (is_unreliable(packet) && outbound->backlog_bytes > 0)
        return true;
    uint8_t operation = packet->fragment.operation;
    bool others_first = outbound->serving ? outbound->ring.position >= outbound->turn_end
                                          : !list_is_empty(&outbound->line);
    return others_first &&
           (operation_is_request(operation) || operation == OPERATION_READ_RESPONSE);
}

OUT_OF_LINE enum send_result full_ring_take(struct outbound *outbound, struct route *route,
                                            const struct packet *packet,
                                            const struct buffer *payload, uint8_t flags)
{
    enum send_result result = outbound->congested && !must_queue(outbound, packet)
                                  ? sending_write(outbound, packet, payload, flags)
                                  : SEND_BLOCKED;
    if (result != SEND_BLOCKED)
        return result;
    if (is_unreliable(packet) && (outbound->stuck || route->impatient))
        return set_aside(outbound, packet, payload, flags);
    bool acknowledges = packet->fragment.operation == OPERATION_ACKNOWLEDGE;
    if (acknowledges && ring_open_spare(&outbound->ring, record_payload_offset(flags)))
        return sending_write(outbound, packet, payload, flags);
    /* The requester must not take our silence for a loss. */
    if (!operation_is_request(packet->fragment.operation))
        atomic_store_explicit(&outbound->ring.memory->owes_answers, 1, memory_order_relaxed);
    /* Later answers may overtake it, which would give a NAK another meaning. */
    if (acknowledges && (packet->syndrome & SYNDROME_KIND) == SYNDROME_ACK &&
        set_aside(outbound, packet, payload, flags) == SEND_DONE)
        return SEND_DONE;
    note_congested(outbound);
    route->line = &outbound->line;
    return SEND_BLOCKED;
}

enum send_result full_ring_send_now(struct outbound *outbound, const struct packet *packet,
                                    const struct buffer *payload, uint8_t flags)
{
    enum send_result result = outbound->backlog_bytes > 0
                                  ? SEND_BLOCKED
                                  : sending_write(outbound, packet, payload, flags);
    return result == SEND_BLOCKED ? set_aside(outbound, packet, payload, flags) : result;
}

static void free_first(struct outbound *outbound)
{
    struct set_aside *kept = container_of(list_pop(&outbound->backlog), struct set_aside, link);
    outbound->backlog_bytes -= kept->size;
    free(kept);
}

static void send_backlog(struct outbound *outbound)
{
    while (!list_is_empty(&outbound->backlog)) {
        const struct set_aside *kept = container_of(outbound->backlog.next, struct set_aside, link);
        struct record *record = ring_reserve(&outbound->ring, kept->size);
        if (!record)
            return;
        memcpy(record + 1, kept->record + sizeof(*record), kept->size - sizeof(*record));
        sending_commit(outbound, record, kept->size, RECORD_PACKET, kept->flags);
        free_first(outbound);
    }
}

/* Returns whether the receiver has just been found stuck. */
static bool watch_receiver(struct outbound *outbound)
{
    uint64_t tail = outbound->ring.known_tail;
    if (tail == outbound->stuck_tail && outbound->stuck)
        return false;
    uint64_t now = hca_now(outbound->local->hca);
    if (tail != outbound->stuck_tail || outbound->full_since == 0) {
        outbound->stuck = false;
        outbound->stuck_tail = tail;
        outbound->full_since = now;
        outbound->next_check = now + STOPPED_AFTER;
    }
    if (now < outbound->next_check)
        return false;
    outbound->next_check = now + STOPPED_AFTER;
    char state = outbound->pid > 0 ? system_thread_state(outbound->pid, outbound->pid) : 0;
    outbound->stuck = state == 'T' || state == 't' || now - outbound->full_since >= STUCK_AFTER;
    return outbound->stuck;
}

static void serve(struct outbound *outbound)
{
    send_backlog(outbound);
    /* Those who go back into the line wait for the next round. */
    struct list round;
    list_move_all(&round, &outbound->line);
    outbound->serving = true;
    while (!list_is_empty(&round) && ring_has_room(&outbound->ring, ROOM_FOR_A_TURN)) {
        bool alone = round.next->next == &round && list_is_empty(&outbound->line);
        outbound->turn_end = alone ? UINT64_MAX : outbound->ring.position + LONGEST_TURN;
        ib_serve_first(&round);
    }
    outbound->turn_end = UINT64_MAX;
    if (!ring_has_room(&outbound->ring, ROOM_FOR_A_TURN) && watch_receiver(outbound))
        while (!list_is_empty(&round))
            ib_serve_first(&round);
    outbound->serving = false;
    list_move_to_front(&outbound->line, &round);
}

static void relieve(struct outbound *outbound)
{
    outbound->congested = outbound->stuck = false;
    outbound->full_since = 0;
    list_remove(&outbound->congested_link);
}

void full_ring_serve(struct local *local)
{
    list_for_each (struct outbound, outbound, &local->congested, congested_link) {
        serve(outbound);
        if (!list_is_empty(&outbound->line) || outbound->backlog_bytes > 0)
            continue;
        relieve(outbound);
        /* Released after the answers, for is_slow in sending.c. */
        atomic_store_explicit(&outbound->ring.memory->owes_answers, 0, memory_order_release);
    }
}

void full_ring_end(struct outbound *outbound)
{
    ib_dissolve_line(&outbound->line, &outbound->local->link);
    while (!list_is_empty(&outbound->backlog))
        free_first(outbound);
    relieve(outbound);
}

bool local_send_backlogs(struct local *local)
{
    bool more = false;
    for_each_local (engine, local->node) {
        list_for_each (struct outbound, outbound, &engine->congested, congested_link) {
            send_backlog(outbound);
            watch_receiver(outbound);
            more |= outbound->backlog_bytes > 0 && !outbound->stuck &&
                    outbound->node != local->hca->node;
        }
        engine->link.ops->flush(&engine->link);
    }
    return more;
}
