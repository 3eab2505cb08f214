#include "core/responder.h"

#include <inttypes.h>
#include <unistd.h>

#include "core/dc.h"
#include "core/observe.h"
#include "core/request_checks.h"
#include "core/requester.h"
#include "core/strict/strict.h"
#include "diagnostics/explain.h"

static struct cq *receive_cq(const struct qp *qp)
{
    return qp->target ? qp->inbound.srq->cq : qp->init.receive_cq;
}

/* Starts the completion of the receive in use. */
static struct cqe *begin_completion(struct qp *qp, enum ibv_wc_status status)
{
    struct cqe *cqe = cq_reserve(receive_cq(qp));
    *cqe = (struct cqe){.wc = {.wr_id = qp->inbound.receive.wr_id,
                               .status = status,
                               .opcode = IBV_WC_RECV,
                               .qp_num = qp->number}};
    if (unlikely(qp->target))
        cqe->srq_number = qp->inbound.srq->number;
    qp->inbound.has_receive = false;
    return cqe;
}

static inline void end_completion(struct qp *qp, struct cqe *cqe, bool solicited)
{
    if (unlikely(journal_own))
        observe_receive(qp, cqe);
    cq_commit(receive_cq(qp), cqe, solicited);
}

static void fail_receive(struct qp *qp, enum ibv_wc_status status)
{
    if (status == IBV_WC_WR_FLUSH_ERR && qp->first_error)
        qp_explain_flush(qp);
    end_completion(qp, begin_completion(qp, status), false);
}

static inline struct cqe *begin_success(struct qp *qp, const struct fragment *last, uint32_t length)
{
    struct cqe *cqe = begin_completion(qp, IBV_WC_SUCCESS);
    cqe->wc.byte_len = length;
    if (last->operation == OPERATION_WRITE)
        cqe->wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    if (last->flags & (FRAGMENT_IMMEDIATE | FRAGMENT_INVALIDATE)) {
        cqe->wc.wc_flags = last->flags & FRAGMENT_IMMEDIATE ? IBV_WC_WITH_IMM : IBV_WC_WITH_INV;
        cqe->wc.invalidated_rkey = last->immediate;
    }
    return cqe;
}

static void complete_message(struct qp *qp, const struct fragment *last, uint32_t length)
{
    struct cqe *cqe = begin_success(qp, last, length);
    cqe->wc.src_qp = qp->attr.dest_qp_num;
    cqe->wc.slid = qp->path.destination_lid;
    cqe->wc.sl = qp->path.service_level;
    end_completion(qp, cqe, last->flags & FRAGMENT_SOLICITED);
}

static inline bool take_receive(struct qp *qp)
{
    struct inbound *inbound = &qp->inbound;
    if (!inbound->has_receive)
        inbound->has_receive = inbound->srq ? srq_take(inbound->srq, &inbound->receive)
                                            : receive_queue_take(&qp->rq, &inbound->receive);
    return inbound->has_receive;
}

static enum verdict claim_receive(struct qp *qp)
{
    const struct inbound *inbound = &qp->inbound;
    if (likely(take_receive(qp))) {
        if (likely(inbound->receive.status == IBV_WC_SUCCESS))
            return VERDICT_DONE;
        cause_set("the fault \"fail-receive\" was injected in pid %d", getpid());
        return request_reject(qp, VERDICT_OPERATION, FLAW_RECEIVE, inbound->receive.status);
    }
    port_tally(qp->port, COUNTER_OUT_OF_BUFFER, 1);
    qp->starved++;
    if (inbound->srq)
        cause_set("the SRQ of QP %#x in pid %d is empty", qp->number, getpid());
    else
        cause_set("QP %#x in pid %d has no receive posted", qp->number, getpid());
    return VERDICT_NOT_READY;
}

/* Places a payload at `offset` in the receive in use. */
static inline enum verdict fill_receive(struct qp *qp, uint32_t offset,
                                        const struct payload *payload)
{
    const struct inbound *inbound = &qp->inbound;
    const struct receive *receive = &inbound->receive;
    if (unlikely((uint64_t)offset + payload->length > receive->length)) {
        cause_set("a message of %s%" PRIu64 " bytes%s does not fit the %u of receive wr_id %" PRIu64
                  " on QP %#x",
                  qp->init.type == IBV_QPT_UD ? "" : "at least ",
                  (uint64_t)offset + payload->length,
                  qp->init.type == IBV_QPT_UD ? ", with 40 for the GRH," : "", receive->length,
                  receive->wr_id, qp->number);
        return request_reject(qp, VERDICT_INVALID, FLAW_LENGTH, IBV_WC_LOC_LEN_ERR);
    }
    struct buffer buffer;
    enum placement placement = PLACEMENT_FAULT;
    if (likely(!buffer_from_sges(&buffer, inbound->srq ? inbound->srq->pd : qp->init.pd,
                                 receive->sges, offset, payload->length, IBV_ACCESS_LOCAL_WRITE)))
        placement = payload_place(payload, &buffer);
    if (unlikely(placement == PLACEMENT_FAULT))
        return request_reject(qp, VERDICT_OPERATION, FLAW_RECEIVE, IBV_WC_LOC_PROT_ERR);
    return placement == PLACEMENT_DONE ? VERDICT_DONE : VERDICT_WITHDRAWN;
}

static enum verdict take_send(struct qp *qp, const struct fragment *fragment, uint32_t offset)
{
    enum verdict verdict = claim_receive(qp);
    if (likely(!verdict))
        verdict = fill_receive(qp, offset, &fragment->payload);
    if (unlikely(verdict != VERDICT_DONE) || !(fragment->flags & FRAGMENT_LAST))
        return verdict;
    if (unlikely(fragment->flags & FRAGMENT_INVALIDATE)) {
        enum flaw flaw =
            key_invalidate(request_domain(qp, qp->inbound.srq), qp, fragment->immediate, true);
        if (flaw)
            return request_reject(qp, VERDICT_ACCESS, flaw, IBV_WC_MW_BIND_ERR);
    }
    complete_message(qp, fragment, offset + fragment->payload.length);
    return VERDICT_DONE;
}

/* A reliable WRITE with immediate data that is denied access fails its receive, if the packet at
 * fault is the one with that data. A fragment may stand for several packets, and then the first is.
 */
static COLD enum verdict refuse_write(struct qp *qp, const struct fragment *fragment,
                                      enum verdict verdict)
{
    if (verdict == VERDICT_ACCESS && fragment->flags & FRAGMENT_IMMEDIATE && qp_is_reliable(qp) &&
        fragment->payload.length <= qp->mtu && take_receive(qp))
        qp->inbound.status = IBV_WC_LOC_ACCESS_ERR;
    return verdict;
}

static enum verdict take_write(struct qp *qp, const struct fragment *fragment, uint32_t offset)
{
    struct inbound *inbound = &qp->inbound;
    if (fragment->flags & FRAGMENT_FIRST) {
        inbound->address = fragment->address;
        inbound->rkey = fragment->rkey;
        inbound->total = fragment->total;
    }
    /* All the rest is checked, so that nothing lands of a WRITE that cannot land whole. */
    struct target rest = {inbound->address + offset, inbound->rkey, inbound->total - offset};
    struct buffer buffer;
    enum verdict verdict = request_check_access(qp, inbound->srq, fragment, rest, &buffer);
    if (unlikely(verdict))
        return refuse_write(qp, fragment, verdict);
    if (fragment->flags & FRAGMENT_IMMEDIATE && (verdict = claim_receive(qp)))
        return verdict;
    if (!(fragment->flags & FRAGMENT_LAST))
        buffer_slice(&buffer, &buffer, 0, fragment->payload.length);
    enum placement placement = payload_place(&fragment->payload, &buffer);
    if (unlikely(placement == PLACEMENT_FAULT))
        return refuse_write(qp, fragment,
                            request_reject(qp, VERDICT_ACCESS, FLAW_UNMAPPED, IBV_WC_SUCCESS));
    if (unlikely(placement == PLACEMENT_WITHDRAWN))
        return VERDICT_WITHDRAWN;
    if (fragment->flags & FRAGMENT_IMMEDIATE)
        complete_message(qp, fragment, inbound->total);
    return VERDICT_DONE;
}

enum verdict responder_read(struct qp *qp, const struct fragment *read, struct buffer *buffer)
{
    struct target target = {read->address, read->rkey, read->total};
    struct srq *srq;
    enum verdict verdict = request_check_srq(qp, read, &srq);
    static const struct fragment any_read = {.operation = OPERATION_READ};
    return verdict ? verdict : request_check_access(qp, srq, &any_read, target, buffer);
}

struct atomic {
    const struct fragment *fragment;
    uint64_t *original;
};

static void run_atomic(uint64_t *word, void *argument)
{
    const struct atomic *atomic = argument;
    const struct fragment *fragment = atomic->fragment;
    if (fragment->operation == OPERATION_FETCH_ADD) {
        *atomic->original = __atomic_fetch_add(word, fragment->operand, __ATOMIC_SEQ_CST);
    } else if (fragment->operation == OPERATION_COMPARE_SWAP) {
        *atomic->original = __sync_val_compare_and_swap(word, fragment->compare, fragment->operand);
    } else {
        uint64_t value;
        memcpy(&value, fragment->payload.data, sizeof(value));
        __atomic_store_n(word, value, __ATOMIC_RELEASE);
    }
}

static enum verdict take_atomic(struct qp *qp, const struct fragment *fragment, uint64_t *original)
{
    struct target word = {fragment->address, fragment->rkey, 8};
    struct buffer buffer;
    enum verdict verdict = request_check_access(qp, qp->inbound.srq, fragment, word, &buffer);
    if (verdict || buffer_update(&buffer, run_atomic, &(struct atomic){fragment, original}))
        return verdict;
    return request_reject(qp, VERDICT_ACCESS, FLAW_UNMAPPED, IBV_WC_SUCCESS);
}

static enum verdict execute(struct qp *qp, const struct fragment *fragment, uint32_t offset,
                            uint64_t *original)
{
    struct buffer unused;
    switch (fragment->operation) {
    case OPERATION_SEND:
        return take_send(qp, fragment, offset);
    case OPERATION_WRITE:
        return take_write(qp, fragment, offset);
    case OPERATION_READ:
        return responder_read(qp, fragment, &unused);
    default:
        return take_atomic(qp, fragment, original);
    }
}

static COLD enum verdict execute_strictly(struct qp *qp, const struct fragment *fragment,
                                          uint32_t offset, uint64_t *original)
{
    strict_begin_request(qp, fragment);
    enum verdict verdict = execute(qp, fragment, offset, original);
    strict_end_request(qp, verdict == VERDICT_DONE);
    return verdict;
}

enum verdict responder_take(struct qp *qp, const struct fragment *fragment, uint64_t *original)
{
    struct inbound *inbound = &qp->inbound;
    if (unlikely(!qp->established)) {
        qp->established = true;
        if (qp->state == IBV_QPS_RTR)
            qp_raise(qp, IBV_EVENT_COMM_EST);
    }
    uint32_t offset = inbound->active ? inbound->offset : 0;
    enum verdict verdict = request_check_order(qp, fragment);
    if (!verdict && !inbound->active && !inbound->has_receive)
        verdict = request_check_srq(qp, fragment, &inbound->srq);
    if (!verdict)
        verdict = unlikely(qp->object.strict) ? execute_strictly(qp, fragment, offset, original)
                                              : execute(qp, fragment, offset, original);
    if (unlikely(verdict))
        return verdict;
    if (unlikely(journal_own))
        observe_fragment(qp, fragment, offset + fragment->payload.length);
    inbound->active = !(fragment->flags & FRAGMENT_LAST);
    inbound->messages += !inbound->active;
    inbound->operation = fragment->operation;
    inbound->offset = offset + fragment->payload.length;
    return VERDICT_DONE;
}

/* The requester is told that a misaligned or mis-sized request is invalid, but the responder's
 * event for it is an access violation. */
static enum ibv_event_type event_for(enum verdict verdict, enum flaw flaw)
{
    if (verdict == VERDICT_OPERATION)
        return IBV_EVENT_QP_FATAL;
    if (verdict == VERDICT_ACCESS || flaw == FLAW_ALIGNMENT || flaw == FLAW_LENGTH)
        return IBV_EVENT_QP_ACCESS_ERR;
    return IBV_EVENT_QP_REQ_ERR;
}

static void blame_receive(struct qp *qp)
{
    port_tally(qp->port, COUNTER_RESPONDER_ERRORS, 1);
    explain_completion(qp, "receive", qp->inbound.receive.wr_id, qp->inbound.status);
    fail_receive(qp, qp->inbound.status);
}

void responder_fail(struct qp *qp, enum verdict verdict)
{
    const struct inbound *inbound = &qp->inbound;
    bool by_completion = inbound->has_receive && inbound->status != IBV_WC_SUCCESS;
    if (by_completion)
        blame_receive(qp);
    else
        port_tally(qp->port, COUNTER_RESPONDER_ERRORS, 1);
    if (qp->dc_target)
        dc_responder_fail(qp, by_completion);
    else if (by_completion)
        qp_enter(qp, IBV_QPS_ERR, 0);
    else
        qp_fail(qp, event_for(verdict, inbound->flaw));
}

void responder_abandon(struct qp *qp)
{
    qp->inbound.active = false;
    if (!qp->inbound.has_receive || qp->inbound.status == IBV_WC_SUCCESS)
        return;
    /* Anyone can send a message that is too long, so that does not stop the QP (IBA 9.9.3). */
    if (qp->inbound.status == IBV_WC_LOC_LEN_ERR)
        blame_receive(qp);
    else
        responder_fail(qp, VERDICT_OPERATION);
    qp->inbound.status = IBV_WC_SUCCESS;
}

void responder_take_datagram(struct qp *qp, const struct fragment *fragment,
                             const struct datagram *datagram)
{
    uint32_t offset = qp->init.type == IBV_QPT_UD ? GRH_SIZE : 0;
    qp->inbound.srq = qp->init.srq;
    enum verdict verdict = claim_receive(qp);
    if (unlikely(verdict == VERDICT_NOT_READY)) {
        explain("a datagram was dropped");
        return;
    }
    if (!verdict)
        verdict = fill_receive(qp, offset, &fragment->payload);
    if (!verdict && datagram->grh)
        verdict = fill_receive(qp, 0, &(struct payload){.data = datagram->grh, .length = GRH_SIZE});
    if (unlikely(verdict)) {
        responder_abandon(qp);
        return;
    }
    if (unlikely(qp->object.strict))
        strict_datagram_arrival(qp, datagram->source_qp, datagram->path);
    struct cqe *cqe = begin_success(qp, fragment, offset + fragment->payload.length);
    qp->inbound.messages++;
    cqe->wc.src_qp = datagram->source_qp;
    cqe->wc.slid = datagram->source_lid;
    cqe->wc.pkey_index = datagram->pkey_index;
    cqe->wc.sl = datagram->service_level;
    cqe->wc.dlid_path_bits = datagram->path_bits;
    cqe->wc.wc_flags |= datagram->wc_flags;
    cqe->flow_tag = datagram->flow_tag;
    cqe->has_flow_tag = datagram->has_flow_tag;
    end_completion(qp, cqe, fragment->flags & FRAGMENT_SOLICITED);
    if (unlikely(journal_own))
        observe_datagram(qp, fragment->payload.length, datagram->source_qp, datagram->psn);
}

OUT_OF_LINE void responder_flush(struct qp *qp)
{
    qp->inbound.active = false;
    while (qp->inbound.has_receive || receive_queue_take(&qp->rq, &qp->inbound.receive))
        fail_receive(qp, IBV_WC_WR_FLUSH_ERR);
}
