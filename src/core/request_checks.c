#include "core/request_checks.h"

#include <inttypes.h>
#include <unistd.h>

#include "core/xrc.h"

enum verdict request_reject(struct qp *qp, enum verdict verdict, enum flaw flaw,
                            enum ibv_wc_status receive_status)
{
    qp->inbound.flaw = (uint8_t)flaw;
    qp->inbound.status = (uint8_t)receive_status;
    return verdict;
}

static enum verdict invalid(struct qp *qp, enum flaw flaw)
{
    return request_reject(qp, VERDICT_INVALID, flaw, IBV_WC_SUCCESS);
}

enum verdict request_check_order(struct qp *qp, const struct fragment *fragment)
{
    const struct inbound *inbound = &qp->inbound;
    bool first = fragment->flags & FRAGMENT_FIRST;
    if (likely(first ? !inbound->active
                     : inbound->active && inbound->operation == fragment->operation))
        return VERDICT_DONE;
    cause_set("%s of a %s came %s", first ? "the start" : "a later part",
              operation_name(fragment->operation),
              inbound->active ? "in the middle of another message" : "without its start");
    return invalid(qp, FLAW_OPERATION);
}

enum verdict request_check_srq(struct qp *qp, const struct fragment *fragment, struct srq **srq)
{
    *srq = unlikely(qp->target) ? xrc_find_srq(qp, fragment->srq_number) : qp->init.srq;
    return *srq || !qp->target ? VERDICT_DONE : invalid(qp, FLAW_OPERATION);
}

static uint32_t right_for(uint8_t operation)
{
    return operation == OPERATION_READ      ? IBV_ACCESS_REMOTE_READ
           : operation_is_atomic(operation) ? IBV_ACCESS_REMOTE_ATOMIC
                                            : IBV_ACCESS_REMOTE_WRITE;
}

static enum verdict check_enabled(struct qp *qp, uint8_t operation)
{
    uint32_t right = right_for(operation);
    if (unlikely(!(qp->attr.qp_access_flags & right)))
        cause_set("the qp_access_flags of QP %#x in pid %d do not allow a %s", qp->number, getpid(),
                  operation_name(operation));
    else if (unlikely(right != IBV_ACCESS_REMOTE_WRITE && qp->attr.max_dest_rd_atomic == 0))
        cause_set("QP %#x in pid %d has a max_dest_rd_atomic of 0, and so takes no %s", qp->number,
                  getpid(), operation_name(operation));
    else
        return VERDICT_DONE;
    return invalid(qp, FLAW_OPERATION);
}

static enum verdict check_write_length(struct qp *qp, const struct fragment *write, uint32_t rest)
{
    uint32_t length = write->payload.length;
    if (likely(write->flags & FRAGMENT_LAST ? length == rest : length < rest))
        return VERDICT_DONE;
    cause_set("a WRITE that announced %u bytes has brought %" PRIu64, qp->inbound.total,
              (uint64_t)qp->inbound.total - rest + length);
    return invalid(qp, FLAW_LENGTH);
}

static enum verdict check_read_length(struct qp *qp, uint32_t length)
{
    if (likely(length <= qp->hca->settings.limits.max_msg_size))
        return VERDICT_DONE;
    cause_set("a READ of %u bytes is longer than the port's max_msg_sz", length);
    return invalid(qp, FLAW_LENGTH);
}

static enum verdict check_word(struct qp *qp, const struct fragment *atomic)
{
    if (unlikely(qp->hca->settings.without) && hca_require(qp->hca, FEATURE_ATOMICS))
        return invalid(qp, FLAW_OPERATION);
    bool brings_word = atomic->payload.length == 8 && !atomic->payload.pull;
    if (likely(atomic->address % 8 == 0 &&
               (atomic->operation != OPERATION_ATOMIC_WRITE || brings_word)))
        return VERDICT_DONE;
    cause_set("an atomic operation needs 8 bytes at a multiple of 8, and the address is %#" PRIx64,
              atomic->address);
    return invalid(qp, FLAW_ALIGNMENT);
}

static enum verdict check_key(struct qp *qp, const struct srq *srq, uint8_t operation,
                              struct target target, struct buffer *buffer)
{
    struct key_use use = {.key = target.rkey,
                          .access = right_for(operation),
                          .address = target.address,
                          .length = target.length,
                          .pd = request_domain(qp, srq),
                          .qp = qp};
    enum flaw flaw = buffer_from_key(buffer, &use);
    return likely(!flaw) ? VERDICT_DONE : request_reject(qp, VERDICT_ACCESS, flaw, IBV_WC_SUCCESS);
}

enum verdict request_check_access(struct qp *qp, const struct srq *srq,
                                  const struct fragment *fragment, struct target target,
                                  struct buffer *buffer)
{
    uint8_t operation = fragment->operation;
    enum verdict verdict = check_enabled(qp, operation);
    if (!verdict)
        verdict = operation == OPERATION_WRITE  ? check_write_length(qp, fragment, target.length)
                  : operation == OPERATION_READ ? check_read_length(qp, target.length)
                                                : check_word(qp, fragment);
    return verdict ? verdict : check_key(qp, srq, operation, target, buffer);
}

/* Tries the longest request of each kind, and leaves no trace of one that fails. */
uint32_t request_rights(struct qp *qp, uint32_t rkey, const struct key **key)
{
    *key = key_find(qp->hca, rkey);
    if (!*key || (*key)->length == 0 || qp->target)
        return 0;
    struct target all = {(*key)->iova, rkey, (uint32_t)min_u64((*key)->length, MAX_MESSAGE)};
    struct fragment trial = {.flags = FRAGMENT_FIRST | FRAGMENT_LAST, .payload.length = all.length};
    uint8_t flaw = qp->inbound.flaw, status = qp->inbound.status;
    uint32_t rights = 0;
    struct buffer unused;
    for (trial.operation = OPERATION_WRITE; trial.operation <= OPERATION_READ; trial.operation++)
        if (request_check_access(qp, NULL, &trial, all, &unused) == VERDICT_DONE)
            rights |= right_for(trial.operation);
    qp->inbound.flaw = flaw;
    qp->inbound.status = status;
    return rights;
}
