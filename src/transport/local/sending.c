/* Putting packets and messages in the rings to other processes. */
#include <errno.h>

#include "base/invariant.h"
#include "diagnostics/explain.h"
#include "os/ordering.h"
#include "transport/local/state.h"

/* From here on, a system call that copies once beats copying twice. */
#define SMALLEST_REFERENCE (32U * 1024)
/* Bounds how long the receiver holds its lock for one record. */
#define LARGEST_REFERENCE (1024U * 1024)

static COLD int call(struct local *local, uint32_t lane, struct outbound **outbound)
{
    int error = calling_connect(local, lane, outbound);
    if (is_shortage(error))
        explain("another process cannot be reached yet");
    return error;
}

struct outbound *sending_reach(struct local *local, uint32_t lane, enum send_result *result)
{
    struct outbound *outbound = local_outbound(local, lane);
    if (likely(outbound))
        return outbound;
    int error = call(local, lane, &outbound);
    *result = error == -EAGAIN ? SEND_BLOCKED : SEND_LOST;
    return error ? NULL : outbound;
}

static uint32_t lane_for(const struct local *local, const struct route *route,
                         const struct packet *packet)
{
    uint32_t node = unlikely(route->node) ? route->node : packet_node(packet);
    /* Every process serves QP0 and QP1. */
    if (unlikely(node == 0 && packet->service == SERVICE_UD &&
                 packet->destination_qp <= GSI_QP_NUMBER))
        node = local->hca->node;
    return lane_make(node, packet_engine(packet));
}

static struct outbound *reach_destination(struct local *local, const struct route *route,
                                          const struct packet *packet, enum send_result *result)
{
    uint32_t lane = lane_for(local, route, packet);
    struct outbound *outbound = sending_reach(local, lane, result);
    /* An XRC request for an SRQ that nobody has: any process of the domain can refuse it. */
    if (unlikely(!outbound) && !route->node && lane_node(lane) != node_of(packet->destination_qp))
        outbound = sending_reach(local, lane_make(node_of(packet->destination_qp), 0), result);
    return outbound;
}

void sending_commit(struct outbound *outbound, struct record *record, uint32_t size, uint8_t kind,
                    uint8_t flags)
{
    struct local *local = outbound->local;
    invariant(engine_is_guarded(local->engine));
    ordering_send(&local->node->engines[lane_engine(outbound->lane)]);
    ring_commit(&outbound->ring, record, size, kind, flags);
    local->sent++;
    if (!outbound->unflushed) {
        outbound->unflushed = true;
        outbound->next_unflushed = local->unflushed;
        local->unflushed = outbound;
    }
}

/* Either we see its wish or it sees our records, given a fence on each side. Ours would cost more
 * than the message, so a receiver that polls does without, and looks again before it sleeps. */
static bool wants_bell(struct ring_memory *memory)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(atomic_load_explicit(&memory->wishes, memory_order_relaxed) == 0))
        return false;
    full_fence();
    return atomic_load_explicit(&memory->wishes, memory_order_relaxed) & WISH_BELL &&
           atomic_fetch_and(&memory->wishes, ~(uint32_t)WISH_BELL) & WISH_BELL;
}

static void flush(struct link *link)
{
    struct local *local = local_of(link);
    if (unlikely(!list_is_empty(&link->waiting) || !list_is_empty(&local->congested)))
        poller_retry_later(local);

    /* Each leaves the list first: if a signal handler exits here, other threads go on with it. */
    for (struct outbound *outbound; (outbound = local->unflushed);) {
        local->unflushed = outbound->next_unflushed;
        atomic_signal_fence(memory_order_seq_cst);
        outbound->unflushed = false;
        if (unlikely(!list_is_linked(&outbound->unread_link)))
            list_append(&local->unread, &outbound->unread_link);
        if (unlikely(wants_bell(outbound->ring.memory)))
            calling_ring_bell(outbound);
    }
}

/* Only where the sender keeps its memory as it is until it hears back. */
static bool goes_by_reference(const struct outbound *outbound, const struct packet *packet,
                              const struct buffer *payload)
{
    return payload->length >= SMALLEST_REFERENCE && packet->source_qp != QPN_UNKNOWN &&
           service_is_reliable(packet->service) &&
           atomic_load_explicit(&outbound->ring.memory->can_pull, memory_order_relaxed) &&
           buffer_is_direct(payload);
}

static uint32_t capacity(struct link *link, struct route *route, const struct packet *packet,
                         const struct buffer *payload)
{
    struct local *local = local_of(link);
    uint32_t fragment = local->hca->settings.fragment;
    if (unlikely(fragment))
        return max_u32(min_u32(fragment, COPIED_PIECE) / packet->mtu, 1) * packet->mtu;
    const struct outbound *outbound = local_outbound(local, lane_for(local, route, packet));
    return outbound && goes_by_reference(outbound, packet, payload) ? LARGEST_REFERENCE
                                                                    : COPIED_PIECE;
}

enum send_result sending_write(struct outbound *outbound, const struct packet *packet,
                               const struct buffer *payload, uint8_t flags)
{
    uint32_t offset = record_payload_offset(flags);
    uint32_t size =
        offset + (flags & RECORD_REFERENCE ? references_size(payload) : payload->length);
    if (unlikely(size > RING_MAX_RECORD)) {
        cause_set("the peer stopped taking large messages in the middle of one");
        return SEND_LOST;
    }
    struct record *record = ring_reserve(&outbound->ring, size);
    if (unlikely(!record))
        return SEND_BLOCKED;
    uint8_t *body = (uint8_t *)record + offset;
    if (unlikely(flags & RECORD_REFERENCE)) {
        references_write(outbound, (struct reference *)body, payload);
        outbound->references_end = outbound->ring.position + size;
    } else if (unlikely(!buffer_read(payload, body))) {
        return SEND_FAULT;
    }
    record_write_packet((struct packet_record *)record, packet, flags);
    sending_commit(outbound, record, size, RECORD_PACKET, flags);
    return SEND_DONE;
}

static HOT enum send_result send_packet(struct link *link, struct route *route,
                                        const struct packet *packet, const struct buffer *payload)
{
    struct local *local = local_of(link);
    if (unlikely(packet->destination_qp == QPN_MULTICAST) && !route->node) {
        /* If it also goes to other hosts, it has been recorded. */
        if (capture_on && route->link == link)
            local_capture_sent(local, 0, packet, payload);
        return broadcast_send(local, packet, payload);
    }
    enum send_result result;
    struct outbound *outbound = reach_destination(local, route, packet, &result);
    if (unlikely(!outbound))
        return result;
    if (unlikely(service_is_unconnected(packet->service)) && !route->node)
        outbound->unconnected = true;
    uint8_t flags = record_flags_for(packet, route->with_path);
    if (goes_by_reference(outbound, packet, payload))
        flags |= RECORD_REFERENCE;
    if (flags & RECORD_PLACE && packet->fragment.rkey == outbound->wanted_rkey) {
        flags |= RECORD_WANTS_GRANT;
        outbound->wanted_rkey = 0;
    }
    result = unlikely(outbound->congested) ? SEND_BLOCKED
                                           : sending_write(outbound, packet, payload, flags);
    if (unlikely(result == SEND_BLOCKED))
        result = full_ring_take(outbound, route, packet, payload, flags);
    if (unlikely(capture_on) && result == SEND_DONE)
        local_capture_sent(local, outbound->node, packet, payload);
    /* The mark is for requests: a stream of our own answers says nothing of the peer's. */
    if (operation_is_request(packet->fragment.operation))
        route->mark = mark_make(outbound);
    return result;
}

static enum send_result send_garbled(struct link *link, struct route *route,
                                     const struct packet *packet, const struct buffer *payload)
{
    (void)payload;
    enum send_result result = SEND_LOST;
    struct outbound *outbound = packet->destination_qp == QPN_MULTICAST
                                    ? NULL
                                    : reach_destination(local_of(link), route, packet, &result);
    if (!outbound)
        return result;
    struct record *record = ring_reserve(&outbound->ring, sizeof(struct packet_record));
    if (!record)
        return SEND_BLOCKED;
    sending_commit(outbound, record, sizeof(struct packet_record), RECORD_GARBLED, 0);
    return SEND_DONE;
}

enum send_result local_forward(struct local *local, uint32_t node, const struct packet *packet)
{
    struct route route = {.node = node, .with_path = true};
    struct buffer payload;
    buffer_from_memory(&payload, packet->fragment.payload.data, packet->fragment.payload.length);
    enum send_result result = send_packet(&local->link, &route, packet, &payload);
    flush(&local->link);
    return result;
}

enum send_result local_send_message(struct local *local, uint32_t node, enum local_message kind,
                                    const void *data, uint32_t length)
{
    struct outbound *outbound = local_outbound(local, lane_make(node, 0));
    int error = outbound ? 0 : call(local, lane_make(node, 0), &outbound);
    /* A message that is lost says that the process has gone. */
    if (error)
        return error == -EAGAIN || is_shortage(error) ? SEND_BLOCKED : SEND_LOST;
    uint32_t size = (uint32_t)sizeof(struct message_record) + length;
    struct message_record *message = (struct message_record *)ring_reserve(&outbound->ring, size);
    if (!message)
        return SEND_BLOCKED;
    message->kind = kind;
    message->length = length;
    if (length > 0)
        memcpy(message->bytes, data, length);
    sending_commit(outbound, &message->record, size, RECORD_MESSAGE, 0);
    flush(&local->link);
    return SEND_DONE;
}

/* A peer passes a record only after answering it, so the answer is then in one of our rings, or
 * waiting for room there, or in a ring that we have yet to be handed. */
static bool is_slow(struct link *link, const struct route *route)
{
    struct local *local = local_of(link);
    uint32_t lane = mark_lane(route->mark);
    struct outbound *outbound = local_outbound(local, lane);
    if (!outbound)
        return false;
    if (!mark_is_consumed(outbound, route->mark))
        return true;
    bool has_ring = false;
    for (const struct inbound_ring *inbound = local->inbounds_of[outbound->node]; inbound;
         inbound = inbound->next_of_node) {
        if (inbound->lane != lane || inbound->broken)
            continue;
        has_ring = true;
        if (atomic_load_explicit(&inbound->ring.memory->owes_answers, memory_order_acquire) ||
            ring_peek(&inbound->ring))
            return true;
    }
    return !has_ring && loop_wait(&hca_control(local->hca)->loop, 0);
}

static void prepare(struct link *link, struct route *route, const struct qp *qp)
{
    (void)route;
    enum send_result ignored;
    if (qp->init.type != IBV_QPT_XRC_SEND)
        sending_reach(local_of(link), lane_of(qp->attr.dest_qp_num), &ignored);
}

static void recall(struct link *link, struct route *route, struct qp *qp)
{
    struct local *local = local_of(link);
    struct outbound *outbound = local_outbound(local, mark_lane(route->mark));
    grants_recall_qp(local, qp->number);
    if (!outbound)
        return;
    direct_copy_forget_qp(outbound, qp->number);
    if (qp_is_stopped(qp))
        references_withdraw_qp(outbound, qp->number);
}

static void tidy(struct link *link)
{
    retiring_schedule(local_of(link));
}

const struct link_ops local_link_ops = {
    .capacity = capacity,
    .send = send_packet,
    .flush = flush,
    .send_garbled = send_garbled,
    .is_slow = is_slow,
    .direct_copy = direct_copy_run,
    .prepare = prepare,
    .recall = recall,
    .tidy = tidy,
};
