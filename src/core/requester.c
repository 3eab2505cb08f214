#include "core/requester.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/observe.h"
#include "core/strict/strict.h"
#include "core/transport.h"
#include "diagnostics/explain.h"
#include "diagnostics/status.h"

void explain_completion(struct qp *qp, const char *what, uint64_t wr_id, enum ibv_wc_status status)
{
    explain("%s wr_id %" PRIu64 " on QP %#x failed with IBV_WC_%s", what, wr_id, qp->number,
            status_name(status));
    char summary[80];
    snprintf(summary, sizeof(summary), "%s wr_id %" PRIu64 " failed", what, wr_id);
    qp_keep_first_error(qp, summary);
}

/* Retires the oldest request, wherever it had got to. */
static inline void retire(struct qp *qp, enum ibv_wc_status status)
{
    struct send_queue *queue = &qp->sq;
    const struct request *request = send_queue_at(queue, queue->done);
    if (unlikely(journal_own))
        observe_completion(qp, status);
    if (queue->started == queue->done)
        queue->started++;
    if (queue->next == queue->done)
        queue->next++;
    else if (request_fetches(request))
        queue->fetches--;
    queue->done++;
    if (status == IBV_WC_SUCCESS && !(request->flags & IBV_SEND_SIGNALED))
        return;
    struct cqe *cqe = cq_reserve(qp->init.send_cq);
    *cqe = (struct cqe){.wc = {.wr_id = request->wr_id,
                               .status = status,
                               .opcode = opcode_facts[request->opcode].completion,
                               .byte_len = status == IBV_WC_SUCCESS ? request->length : 0,
                               .qp_num = qp->number},
                        .send_mark = queue->done,
                        .is_send = true};
    cq_commit(qp->init.send_cq, cqe, false);
}

void requester_check_drained(struct qp *qp)
{
    if (likely(!qp->draining) || qp->sq.done != qp->sq.started)
        return;
    qp->draining = false;
    if (qp->attr.en_sqd_async_notify)
        qp_raise(qp, IBV_EVENT_SQ_DRAINED);
}

void requester_complete(struct qp *qp)
{
    retire(qp, IBV_WC_SUCCESS);
    requester_check_drained(qp);
}

void requester_fail(struct qp *qp, enum ibv_wc_status status)
{
    const struct request *request = send_queue_at(&qp->sq, qp->sq.done);
    if (status == IBV_WC_RETRY_EXC_ERR && qp->hca->ops->explain_absence)
        qp->hca->ops->explain_absence(qp);
    explain_completion(qp, request_name(request->opcode), request->wr_id, status);
    port_tally(qp->port, COUNTER_REQUESTER_ERRORS, 1);
    retire(qp, status);
    qp_enter(qp, qp_is_reliable(qp) ? IBV_QPS_ERR : IBV_QPS_SQE, 0);
}

OUT_OF_LINE void requester_flush(struct qp *qp)
{
    if (qp->first_error && qp->sq.done != qp->sq.posted)
        qp_explain_flush(qp);
    while (qp->sq.done != qp->sq.posted)
        retire(qp, IBV_WC_WR_FLUSH_ERR);
}

static uint32_t longest_message(const struct qp *qp, const struct request *request)
{
    if (qp->init.type == IBV_QPT_UD)
        return mtu_bytes(qp->port->active_mtu);
    return request->opcode == IBV_WR_TSO ? MAX_TSO_SIZE : qp->hca->settings.limits.max_msg_size;
}

static void check_length(struct qp *qp, struct request *request)
{
    bool atomic =
        operation_is_atomic(request->operation) || request->operation == OPERATION_ATOMIC_WRITE;
    if (unlikely(atomic && request->length != 8))
        cause_set("an atomic operation takes exactly 8 bytes, not %u", request->length);
    else if (unlikely(request->length > longest_message(qp, request)))
        cause_set("its %u bytes are more than the %u of the port's %s", request->length,
                  longest_message(qp, request),
                  qp->init.type == IBV_QPT_UD ? "active MTU, which limits a datagram"
                                              : "max_msg_sz");
    else
        return;
    request_doom(qp, request, IBV_WC_LOC_LEN_ERR);
}

static bool execute_locally(struct qp *qp, const struct request *request)
{
    if (request->opcode == IBV_WR_BIND_MW)
        return mw_bind(qp, &request->binding);
    if (request->opcode == OPCODE_CHANGE_KEY)
        return indirect_change(qp->init.pd, (const struct key_change *)request->sges);
    /* Some adapters let only the QP that has bound a window invalidate it. */
    const struct qp *only_qp = qp->object.strict ? qp : NULL;
    return request->opcode == OPCODE_EMPTY ||
           key_invalidate(qp->init.pd, only_qp, request->immediate, false) == FLAW_NONE;
}

/* For a request that sends nothing, once it is the oldest. */
static OUT_OF_LINE void execute_here(struct qp *qp, const struct request *request)
{
    if (request->status != IBV_WC_SUCCESS) {
        cause_set("%s", qp->failure ? qp->failure : "the request is not valid");
        requester_fail(qp, request->status);
    } else if (execute_locally(qp, request)) {
        retire(qp, IBV_WC_SUCCESS);
        requester_check_drained(qp);
    } else {
        requester_fail(qp, IBV_WC_MW_BIND_ERR);
    }
}

static bool must_wait(const struct qp *qp, const struct request *request)
{
    if (likely(qp->sq.fetches == 0))
        return false;
    /* Adapters round a max_rd_atomic of 0 up to 1. */
    return request->flags & IBV_SEND_FENCE ||
           (request_fetches(request) && qp->sq.fetches >= qp->attr.max_rd_atomic);
}

struct request *requester_next(struct qp *qp)
{
    struct send_queue *queue = &qp->sq;
    while (queue->next != queue->posted) {
        struct request *request = send_queue_at(queue, queue->next);
        bool fresh = queue->next == queue->started;
        if (unlikely(qp->state != IBV_QPS_RTS) && (qp->state != IBV_QPS_SQD || fresh))
            return NULL;
        if (unlikely(qp->object.strict) && !strict_may_start(qp))
            return NULL;
        if (fresh && request->status == IBV_WC_SUCCESS)
            check_length(qp, request);
        if (likely(request->status == IBV_WC_SUCCESS && request->operation != OPERATION_COUNT)) {
            if (must_wait(qp, request))
                return NULL;
            queue->started += fresh;
            return request;
        }
        if (queue->done != queue->next)
            return NULL;
        execute_here(qp, request);
    }
    return NULL;
}

void requester_advance(struct qp *qp)
{
    if (unlikely(qp->object.strict))
        strict_sent(qp);
    if (unlikely(journal_traced))
        observe_sent(qp);
    qp->sq.fetches += request_fetches(send_queue_at(&qp->sq, qp->sq.next));
    qp->sq.next++;
}

void requester_rewind(struct qp *qp)
{
    qp->sq.next = qp->sq.done;
    qp->sq.fetches = 0;
}

void requester_describe(const struct request *request, struct fragment *fragment)
{
    uint8_t flags = FRAGMENT_FIRST | FRAGMENT_LAST | opcode_facts[request->opcode].fragment_flags;
    bool takes_receive = request->operation == OPERATION_SEND || flags & FRAGMENT_IMMEDIATE;
    if (takes_receive && request->flags & IBV_SEND_SOLICITED)
        flags |= FRAGMENT_SOLICITED;
    *fragment = (struct fragment){.operation = request->operation,
                                  .flags = flags,
                                  .immediate = request->immediate,
                                  .total = request->length,
                                  .srq_number = request->srq_number,
                                  .payload.length = request_fetches(request) ? 0 : request->length};
    if (request->operation == OPERATION_SEND)
        return;
    fragment->address = request->remote.address;
    fragment->rkey = request->remote.rkey;
    if (operation_is_atomic(request->operation)) {
        fragment->operand = request->remote.operand;
        fragment->compare = request->operation == OPERATION_FETCH_ADD ? 0 : request->remote.compare;
    }
}

/* The whole message of a request that has inline data among its gather entries. */
static OUT_OF_LINE enum flaw mixed_buffer(const struct qp *qp, const struct request *request,
                                          struct buffer *buffer)
{
    uint32_t keyed = 0;
    for (uint32_t i = 0; i < request->sge_count; i++)
        keyed += request->sges[i].length;
    enum flaw flaw = buffer_from_sges(buffer, qp->init.pd, request->sges, 0, keyed, 0);
    const struct insertion *insertion = (const void *)&request->sges[request->sge_count];
    while (!flaw && insertion->length > 0) {
        struct segment *segment = &buffer->segments[insertion->index];
        memmove(segment + 1, segment, (buffer->count++ - insertion->index) * sizeof(*segment));
        *segment =
            (struct segment){.bytes = (uint8_t *)insertion->bytes, .length = insertion->length};
        insertion = (const void *)((const uint8_t *)insertion + insertion_size(insertion->length));
    }
    return flaw;
}

enum flaw requester_buffer(const struct qp *qp, const struct request *request, uint32_t offset,
                           uint32_t length, struct buffer *buffer)
{
    if (!(request->flags & (IBV_SEND_INLINE | REQUEST_MIXED)))
        return buffer_from_sges(buffer, qp->init.pd, request->sges, offset, length,
                                request_fetches(request) ? hca_rules(qp->hca)->read_sink_access
                                                         : 0);
    if (likely(request->flags & IBV_SEND_INLINE)) {
        buffer_from_memory(buffer, (const uint8_t *)request->sges + offset, length);
        return FLAW_NONE;
    }
    enum flaw flaw = mixed_buffer(qp, request, buffer);
    if (!flaw)
        buffer_slice(buffer, buffer, offset, length);
    return flaw;
}
