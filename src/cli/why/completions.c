/* Why a process that is making no progress has no completion, or no event for one. */
#include <stdlib.h>

#include "cli/why/analysis.h"
#include "core/qp.h"

struct examination {
    const struct analysis *analysis;
    struct patient *patient;
    uint32_t *cqs; /* The handles of those that the process waits for, in order. */
    size_t count;
    bool may_complete; /* Something is posted that would complete on one of them. */
};

static int compare_handles(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static bool is_awaited(const struct examination *examination, uint32_t handle)
{
    return bsearch(&handle, examination->cqs, examination->count, sizeof(uint32_t),
                   compare_handles);
}

static bool any_is_armed(const struct snapshot *snapshot, int32_t channel)
{
    for_each_fact(cq, snapshot,
                  FACT_CQ) if (cq->channel == channel && cq->cq.trigger != CQ_DISARMED) return true;
    return false;
}

static void examine_cq(struct patient *patient, const struct fact *cq, bool sleeps)
{
    const struct fact *before = fact_before(patient, cq);
    uint32_t unread = before && before->unread > 0 ? cq->unread : 0;
    const char *s = plural(unread);
    if (cq->cq.overrun)
        blame(patient, REASON_CQ_OVERRUN, "CQ %u has overrun, and takes no more completions",
              cq->handle);
    else if (sleeps && cq->cq.trigger == CQ_DISARMED &&
             (unread || !any_is_armed(patient->process->now, cq->channel)))
        blame(patient, REASON_CQ_NOT_ARMED,
              "CQ %u is not armed, and holds %u completion%s; each event needs another "
              "ibv_req_notify_cq",
              cq->handle, unread, s);
    else if (sleeps && unread && cq->cq.trigger == CQ_SOLICITED)
        blame(patient, REASON_SOLICITED_ONLY,
              "CQ %u is armed only for solicited completions, and holds %u other%s; the sender "
              "must set IBV_SEND_SOLICITED",
              cq->handle, unread, s);
    else if (sleeps && unread)
        blame(patient, REASON_CQ_UNREAD,
              "CQ %u is armed, but its %u unread completion%s will raise no new event; after "
              "arming, poll until the CQ is empty",
              cq->handle, unread, s);
    else if (unread && patient->polls)
        blame(patient, REASON_CQ_UNREAD,
              "CQ %u holds %u completion%s, and the program polls another CQ", cq->handle, unread,
              s);
    else if (unread)
        blame(patient, REASON_ASIDE, "CQ %u holds %u completion%s that nothing polls", cq->handle,
              unread, s);
}

/* The QP has receives posted, and so needs a message. */
static void examine_sender(struct examination *examination, const struct snapshot_qp *qp)
{
    struct patient *patient = examination->patient;
    const struct peer peer = peer_of(examination->analysis, patient, qp);
    const struct patient *other = peer.patient;
    cause_set("QP %#x waits for a message", qp->number);
    if (other)
        depend(examination->analysis, patient, other, DEPENDS_ON_ANY);
    patient->awaits_stranger |= !other && !peer.in_view;
    if (qp->port_is_down)
        blame(patient, REASON_PORT_DOWN, "%s, and port %u is down", cause_text(), qp->port);
    else if (other && !other->process->now)
        blame(patient, REASON_PEER_STOPPED, "%s from %s, which %s", cause_text(), other->name,
              other->doing);
    else if (peer.in_view && !peer.qp)
        blame(patient, REASON_PEER_GONE, "%s from %s, which %s; a receiver is not told of that",
              cause_text(), peer.name, other ? "does not exist" : "has gone with its process");
    else if (peer.qp && peer.qp->state != IBV_QPS_RTS)
        blame(patient, REASON_PEER_NOT_READY, "%s from %s, which is in %s%s%s", cause_text(),
              peer.name, qp_state_name(peer.qp->state), peer.qp->last_error[0] ? ": " : "",
              peer.qp->last_error);
    else if (peer.qp)
        blame(patient, REASON_AWAITS_MESSAGE, "%s from %s, which has %s%s%s", cause_text(),
              peer.name, peer.qp->sends ? "a request outstanding" : "nothing to send",
              other == patient ? "" : "; that process ", other == patient ? "" : other->doing);
    else if (qp->type == IBV_QPT_UD || qp->type == IBV_QPT_RAW_PACKET || qp->type == QPT_DC_TARGET)
        blame(patient, REASON_AWAITS_MESSAGE, "%s from any sender", cause_text());
    else
        blame(patient, REASON_AWAITS_MESSAGE, "%s from %s; ask `softhca why` there", cause_text(),
              peer.name);
}

static void examine_qp(struct examination *examination, const struct snapshot_qp *qp)
{
    struct patient *patient = examination->patient;
    bool sends = is_awaited(examination, qp->send_cq);
    bool receives = is_awaited(examination, qp->receive_cq);
    /* Its receives and its CQ are those of whichever SRQ a sender names. */
    if (qp->type == IBV_QPT_XRC_RECV) {
        blame(patient, REASON_AWAITS_MESSAGE, "XRC target QP %#x waits for a message", qp->number);
        patient->awaits_stranger = true;
    }
    if (!sends && !receives)
        return;
    if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE) {
        blame(patient,
              qp->last_error[0] || !examination->may_complete ? REASON_QP_FAILED : REASON_ASIDE,
              "QP %#x is in %s%s%s", qp->number, qp_state_name(qp->state),
              qp->last_error[0] ? " since " : ", and has nothing left to flush", qp->last_error);
        return;
    }
    bool unreliable = qp->type == IBV_QPT_UC || qp->type == IBV_QPT_UD;
    if (receives && unreliable && qp->starved > 0)
        blame(patient, REASON_DROPPED,
              "%s QP %#x dropped %u message%s that came before a receive was posted; nothing is "
              "sent again",
              qp_type_name(qp->type), qp->number, qp->starved, plural(qp->starved));
    if (sends && qp->sends == 0 && qp->unsignalled > 0)
        blame(patient, examination->may_complete ? REASON_ASIDE : REASON_UNSIGNALLED,
              "the last %u request%s of QP %#x succeeded without a completion, for lack of "
              "IBV_SEND_SIGNALED",
              qp->unsignalled, plural(qp->unsignalled), qp->number);
    if (qp->state < IBV_QPS_RTR && (qp->receives > 0 || !examination->may_complete))
        blame(patient, REASON_QP_NOT_CONNECTED,
              "QP %#x is still in %s, and receives only from RTR on", qp->number,
              qp_state_name(qp->state));
    else if (receives && qp->receives > 0)
        examine_sender(examination, qp);
}

static void examine_qps(struct examination *examination)
{
    struct patient *patient = examination->patient;
    const struct snapshot *now = patient->process->now;
    const struct snapshot_qp *end = now->qps + now->qp_count;
    for (const struct snapshot_qp *qp = now->qps; qp < end; qp++)
        examination->may_complete |=
            (qp->sends > 0 && is_awaited(examination, qp->send_cq)) ||
            (qp->receives > 0 && is_awaited(examination, qp->receive_cq)) ||
            qp->type == IBV_QPT_XRC_RECV;
    for (const struct snapshot_qp *qp = now->qps; qp < end; qp++)
        examine_qp(examination, qp);
    const uint64_t *counters = now->counters.values;
    if (counters[COUNTER_BAD_QKEY] || counters[COUNTER_BAD_PKEY])
        blame(patient, REASON_DROPPED, "its ports have dropped packets with the wrong %s",
              counters[COUNTER_BAD_QKEY] ? "Q_Key" : "P_Key");
    if (!examination->may_complete && first_reason(patient) > REASON_NOTHING_POSTED)
        blame(patient, REASON_NOTHING_POSTED,
              "no completion can come: no request and no receive is posted for its CQ%s",
              plural(examination->count));
}

void examine_completions(const struct analysis *analysis, struct patient *patient)
{
    const struct snapshot *now = patient->process->now;
    struct examination examination = {analysis, patient,
                                      calloc(now->fact_count + 1, sizeof(uint32_t)), 0, false};
    if (!examination.cqs)
        return;
    for_each_fact(cq, now, FACT_CQ)
    {
        bool sleeps = cq->channel >= 0 && channel_is_watched(patient, cq->channel);
        examine_cq(patient, cq, sleeps && !patient->polls);
        if (sleeps || patient->polls)
            examination.cqs[examination.count++] = cq->handle;
    }
    qsort(examination.cqs, examination.count, sizeof(uint32_t), compare_handles);
    if (examination.count > 0)
        examine_qps(&examination);
    free(examination.cqs);
}
