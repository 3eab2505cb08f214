/* Taking records out of the rings from other processes, and sleeping when there are none. */
#include "diagnostics/explain.h"
#include "transport/local/state.h"

/* Records from one ring in one poll: few enough that the program sees the first ones soon. */
#define BATCH       32
#define BATCH_BYTES (64U * 1024)
/* How long a record lies unread before the receiver's thread is woken from its nap. */
#define LATE           (20 * MICROSECOND)
#define SHORTEST_RETRY (50 * MICROSECOND)
#define LONGEST_RETRY  (20 * MILLISECOND)

/* Returns the bytes of payload, or -1 for a record that makes no sense. */
static int64_t take_packet(struct inbound_ring *inbound, const struct record *record, uint32_t size)
{
    uint8_t flags = *(const volatile uint8_t *)&record->flags;
    struct packet packet;
    struct path path;
    if (unlikely(!record_read_packet(record, size, flags, &packet, &path)))
        return -1;
    if (unlikely(flags & RECORD_REFERENCE))
        references_attach(inbound, &packet.fragment.payload, size - record_payload_offset(flags));
    if (unlikely(inbound->by_shared_node) && packet.destination_qp == QPN_MULTICAST)
        return 0;
    if (unlikely(capture_on))
        local_capture_received(inbound->local, inbound->node, &packet);
    ib_receive(inbound->local->ib, &packet);
    /* A copy made under a grant would not show in the capture. */
    if (unlikely(flags & RECORD_WANTS_GRANT) && !capture_on)
        grants_offer(inbound, &packet);
    return packet.fragment.payload.length;
}

static int64_t take_message(const struct inbound_ring *inbound, const struct record *record,
                            uint32_t size)
{
    const struct local *local = inbound->local;
    const volatile struct message_record *message = (const volatile struct message_record *)record;
    uint32_t kind = message->kind, length = message->length;
    if (kind >= LOCAL_MESSAGE_KINDS || length > size - sizeof(*message) ||
        length > LOCAL_MESSAGE_MAX)
        return -1;
    if (local->handlers[kind].handler)
        local->handlers[kind].handler(local->handlers[kind].argument, inbound->node,
                                      ((const struct message_record *)record)->bytes, length);
    return length;
}

static int64_t take_record(struct inbound_ring *inbound, const struct record *record, uint32_t size)
{
    uint8_t kind = *(const volatile uint8_t *)&record->kind;
    if (likely(kind == RECORD_PACKET))
        return take_packet(inbound, record, size);
    if (kind == RECORD_MESSAGE)
        return take_message(inbound, record, size);
    if (kind == RECORD_GRANT && size >= sizeof(struct grant_record)) {
        direct_copy_accept(inbound->local, inbound->node,
                           &((const struct grant_record *)record)->grant);
        return 0;
    }
    if (kind == RECORD_OFFER) {
        assist_take(inbound, (struct offer_record *)record);
        return 0;
    }
    if (kind == RECORD_GARBLED) {
        hca_tally(inbound->local->hca, COUNTER_RECEIVE_ERRORS);
        return 0;
    }
    return kind == RECORD_PADDING ? 0 : -1;
}

/* Returns false if the ring is corrupt. */
static HOT OUT_OF_LINE bool take_batch(struct inbound_ring *inbound)
{
    struct ring *ring = &inbound->ring;
    int64_t bytes = 0, taken = 0;
    const struct record *record;
    for (int count = 0; count < BATCH && bytes < BATCH_BYTES && (record = ring_peek(ring));
         count++) {
        uint32_t size = ring_record_size(record, ring->position);
        taken = likely(size > 0) ? take_record(inbound, record, size) : -1;
        if (unlikely(taken < 0))
            break;
        bytes += taken;
        ring->position += size;
    }
    ib_serve(&inbound->local->link);
    struct link *wire = inbound->local->ib->wire;
    if (wire && unlikely(!list_is_empty(&wire->waiting)))
        ib_serve(wire);
    ring_publish(ring);
    return taken >= 0;
}

void receiving_drain(struct inbound_ring *inbound)
{
    inbound->local->draining = true;
    for (uint32_t i = 0;
         i < RING_SIZE / CACHE_LINE && ring_peek(&inbound->ring) && take_batch(inbound); i++)
        continue;
    inbound->local->draining = false;
}

static COLD void cut_off(struct inbound_ring *inbound)
{
    hca_tally(inbound->local->hca, COUNTER_RECEIVE_ERRORS);
    cause_set("its shared memory holds a record that makes no sense; it may have overwritten it");
    explain("pid %d was cut off", inbound->pid);
    peers_drop_inbound(inbound);
}

static bool serve_blocked(struct local *local)
{
    uint64_t sent = local->sent;
    ib_serve(&local->link);
    return local->sent != sent;
}

static bool poll_rings(struct poller *poller)
{
    struct local *local = container_of(poller, struct local, poller);
    /* A handler may modify a QP, which polls. */
    if (unlikely(local->draining))
        return false;
    bool found = false;
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link) {
        if (!ring_peek(&inbound->ring))
            continue;
        found = local->draining = true;
        if (unlikely(!take_batch(inbound)))
            cut_off(inbound);
        local->draining = false;
    }
    return found || (unlikely(!list_is_empty(&local->link.waiting)) && serve_blocked(local));
}

/* Nothing announces room in a ring, so blocked senders are tried at lengthening intervals. */
void receiving_retry_later(struct local *local)
{
    struct hca *hca = local->hca;
    if (hca->loop.listening && !local->retry.running)
        timer_start(&hca->timers, &local->retry, hca_now(hca) + local->retry_delay);
}

static void retry_blocked(struct timer *timer, uint64_t now)
{
    (void)now;
    struct local *local = container_of(timer, struct local, retry);
    local->retry_delay = min_u64(2 * local->retry_delay, LONGEST_RETRY);
    if (serve_blocked(local) || list_is_empty(&local->link.waiting))
        local->retry_delay = SHORTEST_RETRY;
}

static void listen_for_bells(struct poller *poller, bool on)
{
    (void)on;
    struct local *local = container_of(poller, struct local, poller);
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link) {
        _Atomic uint32_t *wishes = &inbound->ring.memory->wishes;
        if (atomic_load_explicit(wishes, memory_order_relaxed) != local_wishes(local))
            atomic_store_explicit(wishes, local_wishes(local), memory_order_relaxed);
    }
    /* Pairs with the fence in sending.c. The caller polls next. */
    full_fence();
    if (!list_is_empty(&local->link.waiting))
        receiving_retry_later(local);
}

/* A peer that was polling a moment ago has not asked for a bell, and may have turned to other work.
 */
static void nudge_late_peers(struct poller *poller)
{
    struct local *local = container_of(poller, struct local, poller);
    uint64_t now = 0;
    list_for_each (struct outbound, outbound, &local->outbounds, link) {
        struct ring *ring = &outbound->ring;
        if (ring->known_tail == ring->position || ring_tail(ring) == ring->position)
            continue;
        now = now ? now : hca_now(local->hca);
        if (ring->known_tail != outbound->late_tail ||
            atomic_load_explicit(&ring->memory->copying, memory_order_relaxed)) {
            outbound->late_tail = ring->known_tail;
            outbound->late_since = now;
            outbound->nudged = false;
        } else if (!outbound->nudged && now - outbound->late_since >= LATE) {
            outbound->nudged = true;
            peers_ring_bell(outbound);
        }
    }
}

void receiving_init(struct local *local)
{
    local->poller = (struct poller){
        .poll = poll_rings, .listen = listen_for_bells, .stalled = nudge_late_peers};
    local->retry.fire = retry_blocked;
    local->retry_delay = SHORTEST_RETRY;
    loop_add_poller(&local->hca->loop, &local->poller);
}
