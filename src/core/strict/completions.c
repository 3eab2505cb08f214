/* Completions: late, at the worst moment, and with nothing in them that is not promised. */
#include <unistd.h>

#include "core/strict/state.h"
#include "os/system.h"

/* How long a CQ may stay armed and unpolled over completions before its event comes after all. */
#define ARMED_PATIENCE SECOND

/* ibv_poll_cq(3): of a failure, only wr_id, status, qp_num and vendor_err are valid. */
static void scramble(const struct cq *cq, struct cqe *cqe, uint64_t occasion)
{
    uint32_t noise = strict_choose(&cq->object, occasion, UINT32_MAX) | 1;
    cqe->wc = (struct ibv_wc){.wr_id = cqe->wc.wr_id,
                              .status = cqe->wc.status,
                              .vendor_err = cqe->wc.vendor_err,
                              .qp_num = cqe->wc.qp_num,
                              .opcode = cqe->is_send ? IBV_WC_RECV : IBV_WC_SEND,
                              .byte_len = noise,
                              .imm_data = ~noise,
                              .src_qp = noise & QPN_MASK,
                              .wc_flags = noise & (IBV_WC_GRH | IBV_WC_WITH_IMM),
                              .pkey_index = (uint16_t)noise,
                              .slid = (uint16_t)(noise >> 16),
                              .sl = noise >> 8 & 0xf,
                              .dlid_path_bits = noise >> 12 & 0x7f};
}

/* A failure comes out at once, since the events that go with it do. */
bool strict_commit(struct cq *cq, struct cqe *cqe)
{
    uint64_t occasion = cq->object.strict->serial++;
    if (cqe->wc.status != IBV_WC_SUCCESS)
        scramble(cq, cqe, occasion);
    if (cq->attr.ignore_overrun)
        return false;
    cq->held++;
    hold_begin(&cq->object, occasion);
    if (cqe->wc.status != IBV_WC_SUCCESS)
        strict_release(&cq->object);
    return true;
}

void completions_release(struct cq *cq)
{
    while (cq->held > 0)
        cq_reveal(cq);
}

static void watch_armed(struct cq *cq, uint64_t now)
{
    struct strict_object *state = cq->object.strict;
    state->cq.unpolled = cq->count;
    timer_start(&object_hca(&cq->object)->timers, &state->cq.watch, now + ARMED_PATIENCE);
}

static void wake_late_armer(struct timer *timer, uint64_t now)
{
    const struct strict_object *state = container_of(timer, struct strict_object, cq.watch);
    struct cq *cq = (struct cq *)state->object;
    if (cq_unannounced(cq, cq_ready(cq)) < state->cq.awaited)
        return;
    if (cq->count < state->cq.unpolled) {
        watch_armed(cq, now);
        return;
    }
    /* A thread that is busy, or stopped, may yet poll. */
    char activity = system_thread_state(getpid(), state->cq.armed_by);
    if (activity == 'S' || activity == 0) {
        cause_set("the program has slept for a second on a CQ that held completions when it was "
                  "armed, and not every adapter raises an event for those; poll after "
                  "ibv_req_notify_cq, before waiting");
        report(FINDING_ARMED_LATE, "armed", &state->cq.armed_at);
    }
    cq_notify(cq);
}

/* Whatever can complete does so now, when it raises no event. */
void strict_arm(struct cq *cq, uint32_t count)
{
    struct hca *hca = object_hca(&cq->object);
    struct strict_object *state = cq->object.strict;
    for (int round = 0; round < 3; round++) {
        strict_release_all(hca);
        engine_catch_up(hca_control(hca));
    }
    strict_release_all(hca);
    timer_stop(&hca->timers, &state->cq.watch);
    if (cq->count == 0)
        return;
    state->cq.armed_at = site_here();
    state->cq.armed_by = system_thread_id();
    state->cq.awaited = count;
    state->cq.watch.fire = wake_late_armer;
    watch_armed(cq, hca_now(hca));
}

void strict_report_overrun(const struct cq *cq)
{
    report(FINDING_CQ_OVERRUN, "created", &cq->object.strict->origin);
}
