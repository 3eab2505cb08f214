/* When a link gives back the rings or sockets of an engine that no longer needs them. */
#pragma once

#include "core/hca.h"

/* Long enough that a program which keeps making and destroying one QP keeps what that uses. */
#define RETIREMENT_DELAY (250 * MILLISECOND)

/* Starts a timer of `engine`, unless it is running. */
static inline void retirement_schedule(struct hca *hca, struct engine *engine, struct timer *timer)
{
    if (!timer->running)
        timer_start(&engine->timers, timer, hca_now(hca) + RETIREMENT_DELAY);
}

static inline bool engine_has_qps(const struct hca *hca, const struct engine *engine)
{
    const struct table *qps = &hca->qps[engine->index];
    return qps->used > qps->free_count;
}
