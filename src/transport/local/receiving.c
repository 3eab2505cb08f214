/* Taking records out of the rings from other processes. */
#include "diagnostics/explain.h"
#include "os/ordering.h"
#include "transport/local/state.h"

/* Records from one ring in one poll: few enough that the program sees the first ones soon. */
#define BATCH       32
#define BATCH_BYTES (64U * 1024)

/* Returns the bytes of payload, or -1 for a record that makes no sense. */
static int64_t take_packet(struct inbound_ring *inbound, const struct record *record, uint32_t size)
{
    uint8_t flags = *(const volatile uint8_t *)&record->flags;
    struct packet packet;
    struct path path;
    if (unlikely(!record_read_packet(record, size, flags, &packet, &path)))
        return -1;
    if (unlikely(!engine_is_joined(inbound->local->engine, packet_engine(&packet))))
        return -1;
    if (unlikely(flags & RECORD_REFERENCE))
        references_attach(inbound, &packet.fragment.payload, size - record_payload_offset(flags));
    if (unlikely(inbound->by_shared_node) && packet.destination_qp == QPN_MULTICAST)
        return 0;
    if (unlikely(capture_on))
        local_capture_received(inbound->local, inbound->node, &packet);
    if (unlikely(flags & RECORD_WANTS_GRANT))
        grants_receive(inbound, &packet);
    else
        ib_receive(inbound->local->ib, &packet);
    return packet.fragment.payload.length;
}

/* What a peer sent before a MAD, such as a last message before a DREQ, arrives before it too. */
static void let_earlier_packets_arrive(const struct inbound_ring *inbound)
{
    list_for_each (struct inbound_ring, other, &inbound->caller->rings, caller_link)
        if (!other->local->draining)
            receiving_drain(other);
}

static COLD int64_t take_message(const struct inbound_ring *inbound, const struct record *record,
                                 uint32_t size)
{
    const struct local_node *node = inbound->local->node;
    const volatile struct message_record *message = (const volatile struct message_record *)record;
    uint32_t kind = message->kind, length = message->length;
    if (kind >= LOCAL_MESSAGE_KINDS || length > size - sizeof(*message) ||
        length > LOCAL_MESSAGE_MAX || inbound->local->engine->index != 0)
        return -1;
    hca_lock(node->hca);
    let_earlier_packets_arrive(inbound);
    if (node->handlers[kind].handler)
        node->handlers[kind].handler(node->handlers[kind].argument, inbound->node,
                                     ((const struct message_record *)record)->bytes, length);
    hca_unlock(node->hca);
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
        direct_copy_accept(inbound->local, inbound->lane,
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
        ordering_receive(&inbound->local->node->engines[inbound->local->engine->index]);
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

static COLD void cut_off(struct inbound_ring *inbound)
{
    hca_tally(inbound->local->hca, COUNTER_RECEIVE_ERRORS);
    cause_set("its shared memory holds a record that makes no sense; it may have overwritten it");
    explain("pid %d was cut off", inbound->pid);
    accepting_cut_off(inbound);
}

void receiving_take_batch(struct inbound_ring *inbound)
{
    inbound->local->draining = true;
    if (unlikely(!take_batch(inbound)))
        cut_off(inbound);
    inbound->local->draining = false;
}

void receiving_drain(struct inbound_ring *inbound)
{
    uint64_t end = inbound->ring.position + RING_SIZE;
    while (!inbound->broken && inbound->ring.position < end && ring_peek(&inbound->ring))
        receiving_take_batch(inbound);
}
