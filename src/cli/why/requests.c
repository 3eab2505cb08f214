/* Send requests that are outstanding, and what holds each up. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"
#include "cli/why/analysis.h"
#include "core/qp.h"

static bool needs_receive(uint32_t opcode)
{
    return opcode < OPCODE_COUNT && (opcode_facts[opcode].operation == OPERATION_SEND ||
                                     opcode_facts[opcode].fragment_flags & FRAGMENT_IMMEDIATE);
}

static bool lacks_receive(const struct snapshot_qp *qp, const struct peer *peer)
{
    return needs_receive(qp->oldest.opcode) &&
           (peer->qp ? peer->qp->receives == 0 && peer->qp->starved > 0 : qp->peer_not_ready);
}

#define BECAUSE(kind, ...) (cause_set(__VA_ARGS__), kind)

/* Gives the obstacle as a cause. */
static enum reason_kind find_obstacle(const struct snapshot_qp *qp, const struct peer *peer)
{
    const struct patient *other = peer->patient;
    if (qp->state == IBV_QPS_SQD)
        return BECAUSE(REASON_SEND_QUEUE_PAUSED, "the QP is in SQD, and sends again only in RTS");
    if (qp->port_is_down)
        return BECAUSE(REASON_PORT_DOWN, "port %u is down", qp->port);
    if (other && !other->process->now)
        return BECAUSE(REASON_PEER_STOPPED, "its peer, %s, %s", other->name, other->doing);
    if (peer->in_view && !peer->qp)
        return BECAUSE(REASON_PEER_GONE, "its peer, %s, does not exist: %s", peer->name,
                       other ? "it has been destroyed, or dest_qp_num is wrong"
                             : "that process has ended, or is in another fabric");
    if (peer->qp && (peer->qp->state < IBV_QPS_RTR || peer->qp->state == IBV_QPS_ERR))
        return BECAUSE(REASON_PEER_NOT_READY,
                       "its peer, %s, is in %s, and receives only from RTR on", peer->name,
                       qp_state_name(peer->qp->state));
    if (lacks_receive(qp, peer))
        return BECAUSE(REASON_PEER_HAS_NO_RECEIVE, "its peer, %s, has no receive posted",
                       peer->name);
    if (qp->last_error[0])
        return BECAUSE(REASON_NO_ANSWER, "%s", qp->last_error);
    if (peer->qp && peer->qp->port_is_down)
        return BECAUSE(REASON_PORT_DOWN, "the port of its peer, %s, is down", peer->name);
    return BECAUSE(REASON_NO_ANSWER, "%s has not answered, after %u retries", peer->name,
                   qp->retries);
}

static int compare_ages(const void *a, const void *b)
{
    uint64_t first = (*(const struct snapshot_qp *const *)a)->oldest.age,
             second = (*(const struct snapshot_qp *const *)b)->oldest.age;
    return (first < second) - (first > second);
}

static void examine_request(const struct analysis *analysis, struct patient *patient,
                            const struct snapshot_qp *qp)
{
    const struct peer peer = peer_of(analysis, patient, qp);
    enum reason_kind kind = find_obstacle(qp, &peer);
    char behind[48] = "";
    if (qp->sends > 1)
        snprintf(behind, sizeof(behind), ", with %u more behind it", qp->sends - 1);
    blame(patient, kind, "%s wr_id %" PRIu64 " on QP %#x has waited for at least %s%s: %s",
          request_name((uint8_t)qp->oldest.opcode), qp->oldest.wr_id, qp->number,
          quantity_format_time(qp->oldest.age).text, behind, cause_text());
    if (patient->request_count < LISTED_REQUESTS)
        patient->requests[patient->request_count++] =
            (struct outstanding){qp, strdup(cause_text())};
    if (peer.patient && kind >= REASON_PEER_STOPPED && kind <= REASON_PEER_HAS_NO_RECEIVE)
        depend(analysis, patient, peer.patient, DEPENDS_ON_IT);
    if (kind == REASON_PEER_HAS_NO_RECEIVE && peer.qp)
        blame(peer.patient, REASON_NO_RECEIVE,
              "%s %#x has no receive posted, and a message from %s is waiting for one",
              peer.qp->uses_srq ? "the SRQ of QP" : "QP", peer.qp->number,
              peer.patient == patient ? "the same process" : patient->name);
}

void examine_requests(const struct analysis *analysis, struct patient *patient)
{
    const struct snapshot *now = patient->process->now, *before = patient->process->before;
    const struct snapshot_qp **stuck = calloc(now->qp_count + 1, sizeof(void *));
    size_t count = 0;
    for (const struct snapshot_qp *qp = now->qps; stuck && qp < now->qps + now->qp_count; qp++) {
        const struct snapshot_qp *same = before ? snapshot_find_qp(before, qp->number) : qp;
        if (qp->sends > 0 && same && same->sends > 0 && same->sent == qp->sent)
            stuck[count++] = qp;
    }
    if (count > 0)
        qsort(stuck, count, sizeof(void *), compare_ages);
    for (size_t i = 0; i < count; i++)
        examine_request(analysis, patient, stuck[i]);
    free(stuck);
}
