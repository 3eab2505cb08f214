/* Which engine a CQ or an SRQ belongs to. That is settled by its first QP, since the queues that a
 * QP uses need one lock. Until then it sits with the control engine. */
#pragma once

#include "core/hca.h"

struct seat {
    struct engine *_Atomic engine; /* Written under the adapter's lock. */
    bool settled;
};

void seat_init(struct seat *seat, struct hca *hca);
void seat_leave(struct seat *seat);

/* Brings the queues of a new QP under one lock, and returns an engine there that has a QP number to
 * spare, or NULL with a cause. Seats may be NULL, or repeated. */
struct engine *seats_share_engine(struct hca *hca, struct seat *const *seats, size_t count);

static inline struct engine *seat_engine(const struct seat *seat)
{
    return atomic_load_explicit(&seat->engine, memory_order_relaxed);
}

/* Locks the queue's engine, and returns it for engine_unlock. */
static inline struct engine *seat_lock(const struct seat *seat)
{
    return engine_lock_at(&seat->engine);
}
