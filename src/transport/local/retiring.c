/* Giving back the rings that no QP needs any more.
 *
 * Two processes can have a ring for every pair of their engines, and would come to have them all as
 * connections come and go. So a while after a ring is made or a QP goes, the sender drops each
 * ring that is empty and that none of its QPs is connected by, and says farewell over the socket.
 * Should a packet need the ring after all, it is made again. */
#include "transport/local/state.h"
#include "transport/retirement.h"

#define LANE_COUNT ((NODE_LAST + 1) * ENGINE_COUNT)

void retiring_schedule(struct local *local)
{
    retirement_schedule(local->hca, local->engine, &local->tidy);
}

/* Sets a bit for each lane that a QP of the engine is connected to. */
static void find_peers(const struct local *local, uint8_t *lanes)
{
    const struct table *qps = &local->hca->qps[local->engine->index];
    for (uint32_t i = 0; i < qps->used; i++) {
        const struct qp *qp = table_get(qps, i);
        uint32_t lane = qp && qp->state != IBV_QPS_RESET ? lane_of(qp->attr.dest_qp_num) : 0;
        if (lane < LANE_COUNT)
            lanes[lane / 8] |= (uint8_t)(1U << lane % 8);
    }
}

static bool is_needed(const struct outbound *outbound, const uint8_t *lanes, bool has_qps)
{
    /* The ring between the control engines carries what is not for a QP. The control engine also
     * answers for XRC targets, which are not among its QPs. */
    if (outbound->local->engine->index == 0 &&
        (lane_engine(outbound->lane) == 0 || outbound->unconnected))
        return true;
    return outbound->unconnected ? has_qps : lanes[outbound->lane / 8] >> outbound->lane % 8 & 1;
}

static void retire_outbounds(struct local *local)
{
    uint8_t lanes[LANE_COUNT / 8] = {0};
    find_peers(local, lanes);
    bool has_qps = engine_has_qps(local->hca, local->engine);
    list_for_each (struct outbound, outbound, &local->outbounds, link) {
        if (is_needed(outbound, lanes, has_qps))
            continue;
        if (outbound->congested || ring_tail(&outbound->ring) != outbound->ring.position ||
            !calling_retire(outbound))
            retiring_schedule(local);
    }
}

void retiring_run(struct timer *timer, uint64_t now)
{
    (void)now;
    struct local *local = container_of(timer, struct local, tidy);
    retire_outbounds(local);
    /* The control engine's timers run under the adapter's lock. */
    if (local->engine->index == 0 && local->node->has_retired) {
        accepting_drop_retired(local->node);
        calling_hang_up_on_self(local->node);
    }
}
