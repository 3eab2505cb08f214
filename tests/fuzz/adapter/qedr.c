#include "qedr.h"

#include "frontend/uverbs/qedr/qedr.h"

static void *find(enum object_kind kind, uint32_t handle)
{
    return handle_find(provider.file->state, kind, handle);
}

/* NULL for an SRQ, and once the queue's QP has been destroyed. */
static _Atomic uint32_t *doorbell_of(const struct queue *queue)
{
    if (queue == &provider.completions)
        return &((struct qedr_cq *)find(OBJECT_CQ, provider.cq))->doorbells->cq.consumed;
    for (int side = 0; side < 2; side++) {
        const struct qedr_qp *qp = find(OBJECT_QP, provider.qps[side].qp_handle);
        if (qp && qp->doorbells && queue == &provider.sends[side])
            return &qp->doorbells->qp.sends;
        if (qp && qp->doorbells && queue == &provider.receives[side])
            return &qp->doorbells->qp.receives;
    }
    return NULL;
}

void qedr_post(struct queue *queue, struct bytes request)
{
    for (size_t done = 0; done < request.size && queue->count; done += QEDR_ELEMENT)
        arena_put(queue->entries + queue->elements++ % queue->count * QEDR_ELEMENT,
                  (struct bytes){request.data + done, min_u64(request.size - done, QEDR_ELEMENT)});
    const uint32_t counts[] = {htole32(queue->elements), htole32(++queue->position)};
    _Atomic uint32_t *doorbell = doorbell_of(queue);
    if (doorbell)
        *doorbell = htole32(queue->position << 16);
    else if (queue->record)
        arena_put(queue->record, BYTES_OF(counts));
}

/* A count far ahead costs a flush each, so only its lower byte is taken. */
void qedr_scribble(const struct queue *queue, struct bytes bytes)
{
    _Atomic uint32_t *doorbell = doorbell_of(queue);
    uint32_t word;
    bytes_fill(bytes, &word, sizeof(word));
    if (doorbell && queue == &provider.completions)
        *doorbell = word;
    else if (doorbell)
        *doorbell = htole32((queue->position + (uint8_t)word) << 16);
}

/* libqedr follows the pointer in an entry, so its QP must be alive. */
static void check(const struct qedr_completion *entry)
{
    enum qedr_completion_type type = qedr_type_of(entry);
    uint64_t side = le64toh(entry->qp) - PROVIDER_POINTER(0);
    fuzz_require(entry->status <= (type == QEDR_OF_SEND ? 12 : 7));
    if (type == QEDR_OF_XRC_SRQ) {
        fuzz_require(le16toh(entry->srq_number) == provider.srq.srqn);
        return;
    }
    fuzz_require(side < 2 && find(OBJECT_QP, provider.qps[side].qp_handle));
    fuzz_require(type == QEDR_OF_SEND || (type == QEDR_OF_SRQ) == (provider.shared.count > 0));
}

void qedr_consume(uint32_t left)
{
    const struct queue *queue = &provider.completions;
    struct qedr_cq *cq = find(OBJECT_CQ, provider.cq);
    uint32_t unread = qedr_unread(&cq->base), position = cq->consumed;
    for (;; position++) {
        const struct qedr_completion *entry =
            arena_at(queue->entries + position % queue->count * queue->stride);
        if ((entry->flags & QEDR_TOGGLE) == position / queue->count % 2)
            break;
        check(entry);
    }
    fuzz_require(position - cq->consumed == unread && unread < queue->count);
    cq->doorbells->cq.consumed = htole32(position - min_u32(left, unread));
}
