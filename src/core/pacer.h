/* Keeps what a QP sends to its own rate, and to its share of --rate.
 *
 * A packet leaves at once, and books the time that it takes on the link behind whatever others have
 * booked. Its sender then waits until that time is over. So QPs take fair turns, even those of
 * different processes, and no packet waits in a process that may end. */
#pragma once

#include "core/qp.h"

/* A zeroed pacer with `resume` set is ready for use. It needs the lock of its QP's engine. */
struct pacer {
    void (*resume)(struct pacer *pacer); /* The wait is over. */
    struct timer timer;
    struct engine *engine; /* That has the timer. */
    uint64_t ready_at;
    uint64_t own_until;        /* As if the QP had a link to itself, at its own rate. */
    uint64_t catches_up_until; /* It was woken late, and has not stood idle since. */
};

/* Whether the next packet may leave. If not, `resume` will be called. */
bool pacer_admits(struct pacer *pacer, const struct qp *qp);

/* The lower of the path's static rate and, for requests, the QP's rate limit; 0 without either. */
uint64_t pacer_own_rate(const struct qp *qp, const struct path *path, bool is_request);

/* Books `bytes` to `peer`, which may be nowhere. Returns how long the next packet will wait. */
uint64_t pacer_charge(struct pacer *pacer, const struct qp *qp, struct cluster_place peer,
                      uint32_t bytes, uint64_t own_rate);

/* Ends any wait, with no call. */
void pacer_reset(struct pacer *pacer);

/* The lowest rate that holds for the QP's requests, or else its responses; 0 if none does. */
uint64_t pacer_rate(const struct qp *qp, bool is_request);

/* Nanoseconds, for a rate in bits per second, which may be 0 for no limit. */
static inline uint64_t time_to_send(uint32_t bytes, uint64_t rate)
{
    return rate ? (8 * SECOND * bytes + rate / 2) / rate : 0;
}
