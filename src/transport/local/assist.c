/* Sharing a large copy with its sender, which is usually only waiting. The receiver offers the
 * first half and does the second; whichever then claims the offer does that. */
#include <sched.h>

#include "transport/local/state.h"

/* A helper that takes longer has been stopped or has lost its core. */
#define PATIENCE        (2 * MILLISECOND)
#define SPINS_PER_YIELD 512

enum offer_state {
    OFFER_OPEN,
    OFFER_CLAIMED,
    OFFER_DONE,
    OFFER_UNDONE,
};

struct offer_record *assist_offer(struct inbound_ring *inbound, const struct reference *source,
                                  const struct buffer *destination, uint32_t length)
{
    struct local *local = inbound->local;
    struct outbound *outbound = local_outbound(local, inbound->lane);
    if (!outbound || inbound->node == local->hca->node || inbound->by_shared_node ||
        destination->segments[0].length < length)
        return NULL;
    struct offer_record *offer =
        (struct offer_record *)ring_reserve(&outbound->ring, sizeof(*offer));
    if (!offer || !grants_lease(inbound, &offer->lease))
        return NULL;
    atomic_store_explicit(&offer->state, OFFER_OPEN, memory_order_relaxed);
    offer->reference_offset = (uint32_t)((const uint8_t *)source - inbound->ring.memory->bytes);
    offer->length = length;
    offer->address = (uintptr_t)destination->segments[0].bytes;
    sending_commit(outbound, &offer->record, sizeof(*offer), RECORD_OFFER, 0);
    local->link.ops->flush(&local->link);
    return offer;
}

bool assist_settle(struct inbound_ring *inbound, struct offer_record *offer)
{
    const struct hca *hca = inbound->local->hca;
    uint32_t state = OFFER_OPEN;
    if (atomic_compare_exchange_strong(&offer->state, &state, OFFER_UNDONE))
        return false;
    uint64_t deadline = hca_now(hca) + PATIENCE;
    for (uint32_t spins = 1; (state = atomic_load(&offer->state)) == OFFER_CLAIMED; spins++) {
        cpu_relax();
        if (spins % SPINS_PER_YIELD != 0)
            continue;
        if (hca_now(hca) > deadline) {
            grants_end_epoch(inbound);
            break;
        }
        sched_yield();
    }
    return state == OFFER_DONE;
}

static bool push(const struct inbound_ring *inbound, const volatile struct offer_record *offer)
{
    struct outbound *outbound = local_outbound(inbound->local, inbound->lane);
    uint32_t offset = offer->reference_offset, length = offer->length;
    struct lease lease = {offer->lease.epoch, offer->lease.guard};
    struct buffer source;
    if (!outbound || outbound->pid <= 0 || outbound->copies_denied ||
        !references_recover(outbound, offset, &source) || length > source.length)
        return false;
    buffer_slice(&source, &source, 0, length);
    return direct_copy(outbound, &lease, &source, offer->address, true);
}

OUT_OF_LINE void assist_take(struct inbound_ring *inbound, struct offer_record *offer)
{
    _Static_assert(sizeof(*offer) <= CACHE_LINE, "any record has room for an offer");
    uint32_t state = OFFER_OPEN;
    if (atomic_compare_exchange_strong(&offer->state, &state, OFFER_CLAIMED))
        atomic_store(&offer->state, push(inbound, offer) ? OFFER_DONE : OFFER_UNDONE);
}
