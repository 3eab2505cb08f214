#include "core/pacer.h"

/* Waiting costs more than this. */
#define SHORTEST_WAIT (2 * MICROSECOND)
/* A sender that was woken late makes up for this much of the time that its link stood idle. */
#define LONGEST_CATCH_UP (4 * MILLISECOND)
/* After this long without a packet, it has had nothing to send. */
#define IDLE MILLISECOND

static uint64_t lower(uint64_t rate, uint64_t other)
{
    return rate && other ? min_u64(rate, other) : rate | other;
}

uint64_t pacer_own_rate(const struct qp *qp, const struct path *path, bool is_request)
{
    return lower(rate_bits(path->static_rate),
                 is_request ? qp->attr.rate_limit * UINT64_C(1000) : 0);
}

uint64_t pacer_rate(const struct qp *qp, bool is_request)
{
    return lower(qp->hca->settings.rate, pacer_own_rate(qp, &qp->path, is_request));
}

static void end_wait(struct timer *timer, uint64_t now)
{
    struct pacer *pacer = container_of(timer, struct pacer, timer);
    pacer->ready_at = max_u64(pacer->ready_at, now - min_u64(now, LONGEST_CATCH_UP));
    pacer->catches_up_until =
        hca_now(container_of(pacer->engine->engines, struct hca, engines)) + IDLE;
    pacer->resume(pacer);
}

bool pacer_admits(struct pacer *pacer, const struct qp *qp)
{
    if (pacer->timer.running)
        return false;
    if (pacer->ready_at <= hca_now(qp->hca) + SHORTEST_WAIT)
        return true;
    pacer->timer.fire = end_wait;
    pacer->engine = qp->engine;
    prompt_timer_start(qp->engine, qp->hca->clock, &pacer->timer, pacer->ready_at);
    return false;
}

/* Returns when the booking ends. */
static uint64_t book(_Atomic uint64_t *until, uint64_t start, uint64_t duration)
{
    uint64_t seen = atomic_load_explicit(until, memory_order_relaxed), end;
    do
        end = max_u64(seen, start) + duration;
    while (!atomic_compare_exchange_weak_explicit(until, &seen, end, memory_order_relaxed,
                                                  memory_order_relaxed));
    return end;
}

static uint64_t book_links(struct port *port, struct cluster_place peer, uint64_t start,
                           uint32_t bytes)
{
    const struct settings *settings = &port->device->hca->settings;
    uint64_t duration = time_to_send(bytes, settings->rate);
    struct link_load *own =
        port->place.host ? &cluster_port_at(settings->cluster, port->place)->load : &port->load;
    uint64_t end = book(&own->sends_until, start, duration);
    if (!peer.host)
        return end;
    struct link_load *theirs = &cluster_port_at(settings->cluster, peer)->load;
    return max_u64(end, book(&theirs->receives_until, start, duration));
}

uint64_t pacer_charge(struct pacer *pacer, const struct qp *qp, struct cluster_place peer,
                      uint32_t bytes, uint64_t own_rate)
{
    uint64_t now = hca_now(qp->hca);
    bool late = now < pacer->catches_up_until && pacer->ready_at < now;
    uint64_t start = late ? pacer->ready_at : now;
    pacer->catches_up_until = late ? now + IDLE : 0;
    pacer->own_until = max_u64(pacer->own_until, start) + time_to_send(bytes, own_rate);
    pacer->ready_at = pacer->own_until;
    if (qp->hca->settings.rate)
        pacer->ready_at = max_u64(pacer->ready_at, book_links(qp->port, peer, start, bytes));
    return pacer->ready_at - start;
}

void pacer_reset(struct pacer *pacer)
{
    if (pacer->timer.running)
        prompt_timer_stop(pacer->engine, &pacer->timer);
    *pacer = (struct pacer){.resume = pacer->resume};
}
