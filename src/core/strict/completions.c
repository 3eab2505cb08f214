/* Completions: late, at the worst moment, and with nothing in them that is not promised. */
#include <unistd.h>

#include "core/strict/state.h"
#include "os/system.h"

/* How long a CQ may stay armed and unpolled over completions before its event comes after all. */
#define ARMED_PATIENCE SECOND
/* How long a SEND's completion waits for its answer's, and how seldom. */
#define LINGERING           (2 * MILLISECOND)
#define SENDS_PER_LINGERING 16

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

static bool is_of_send(const struct cqe *cqe)
{
    return cqe->is_send && cqe->wc.opcode == IBV_WC_SEND;
}

/* Only a request that fetches has a byte_len. */
static void unset_length(const struct cq *cq, struct cqe *cqe, uint64_t occasion)
{
    enum ibv_wc_opcode opcode = cqe->wc.opcode;
    if (opcode != IBV_WC_RDMA_READ && opcode != IBV_WC_COMP_SWAP && opcode != IBV_WC_FETCH_ADD)
        cqe->wc.byte_len = strict_choose(&cq->object, occasion, UINT32_MAX) | 1U << 31;
}

/* The two queues of a QP have no common order. Now and then a SEND's completion waits for the
 * answer, and a receive's goes before those of the SENDs that are held. */
static void reorder(struct cq *cq, const struct cqe *cqe, uint64_t occasion)
{
    if (cqe->is_send) {
        const struct qp *qp = qp_find(object_hca(&cq->object), cqe->wc.qp_num);
        if (cq->held == 1 && is_of_send(cqe) && qp && (qp->rq.count > 0 || qp->init.srq) &&
            strict_choose(&cq->object, occasion ^ UINT32_MAX, SENDS_PER_LINGERING) == 0)
            hold_for(&cq->object, UINT32_MAX, LINGERING);
        return;
    }
    for (uint32_t i = cq->count - 1; i > cq->count - cq->held && is_of_send(cq_entry(cq, i - 1));
         i--) {
        const struct cqe receive = *cq_entry(cq, i);
        *cq_entry(cq, i) = *cq_entry(cq, i - 1);
        *cq_entry(cq, i - 1) = receive;
    }
    if (cq->object.strict->polls_left > INT32_MAX)
        cq->object.strict->polls_left = 1;
}

/* A failure comes out at once, since the events that go with it do. */
bool strict_commit(struct cq *cq, struct cqe *cqe)
{
    uint64_t occasion = cq->object.strict->serial++;
    if (cqe->wc.status != IBV_WC_SUCCESS)
        scramble(cq, cqe, occasion);
    else if (cqe->is_send)
        unset_length(cq, cqe, occasion);
    if (cq->attr.ignore_overrun)
        return false;
    cq->held++;
    hold_begin(&cq->object, occasion);
    if (cqe->wc.status != IBV_WC_SUCCESS)
        strict_release(&cq->object);
    else
        reorder(cq, cqe, occasion);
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
    timer_start(&hca_control(object_hca(&cq->object))->timers, &state->cq.watch,
                now + ARMED_PATIENCE);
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
    timer_stop(&hca_control(hca)->timers, &state->cq.watch);
    if (cq->count == 0)
        return;
    state->cq.armed_at = site_here();
    state->cq.armed_by = system_thread_id();
    state->cq.awaited = count;
    state->cq.watch.fire = wake_late_armer;
    watch_armed(cq, hca_now(hca));
}

/* As before arming, whatever can complete does so at the worst moment. Whether the entries fit is
 * then news of them, as an answer is. */
void strict_resize(const struct cq *cq)
{
    struct hca *hca = object_hca(&cq->object);
    strict_release_all(hca);
    hca->strict->arrivals++;
}

void strict_report_overrun(const struct cq *cq)
{
    report(FINDING_CQ_OVERRUN, "created", &cq->object.strict->origin);
}
