#include "core/receive_queue.h"

#include <errno.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "core/fault.h"
#include "core/observe.h"
#include "core/strict/strict.h"
#include "core/transport.h"

/* With this many receives posted the rings are left alone: draining them for each receive would
 * cost a stream of messages its batching. */
#define WELL_STOCKED 32

struct receive *receive_queue_at(const struct receive_queue *queue, uint32_t index)
{
    uint32_t slot = queue->first + index;
    if (slot >= queue->capacity)
        slot -= queue->capacity;
    return (struct receive *)(queue->slots + (size_t)slot * queue->stride);
}

void receive_queue_adopt(struct receive_queue *queue, const struct object *owner)
{
    queue->owner = owner;
    queue->hca = object_hca(owner);
    queue->strict = owner->strict;
}

int receive_queue_resize(struct receive_queue *queue, uint32_t capacity, uint32_t max_sge)
{
    if (capacity < queue->count)
        return refuse(EINVAL, "%u entries would not hold the %u receives that are posted", capacity,
                      queue->count);
    max_sge = max_u32(max_sge, queue->max_sge);
    uint32_t stride = (uint32_t)(offsetof(struct receive, sges) + max_sge * sizeof(struct ibv_sge));
    uint8_t *slots = malloc((size_t)max_u32(capacity, 1) * stride);
    if (!slots)
        return refuse(ENOMEM, "there is no memory for %u receives", capacity);
    for (uint32_t i = 0; i < queue->count; i++)
        memcpy(slots + (size_t)i * stride, receive_queue_at(queue, i), queue->stride);
    if (!queue->slots)
        list_init(&queue->starved);
    free(queue->slots);
    queue->slots = slots;
    queue->stride = stride;
    queue->capacity = capacity;
    queue->max_sge = max_sge;
    queue->first = 0;
    return 0;
}

void receive_queue_free(struct receive_queue *queue)
{
    free(queue->slots);
}

int receive_queue_post(struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
    if (unlikely(queue->count == queue->capacity))
        return refuse(ENOMEM, "the receive queue is full: it was made for %u receives",
                      queue->capacity);
    if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
        return refuse(EINVAL, "num_sge is %d, and the receive queue was made for at most %u",
                      wr->num_sge, queue->max_sge);
    uint16_t status = IBV_WC_SUCCESS;
    if (unlikely(queue->hca->faults)) {
        int error = hca_takes_posts(queue->hca)
                        ? fault_try_post(queue->owner, FAULT_OP_RECEIVE, wr->wr_id)
                        : 0;
        if (error)
            return error;
        status = (uint16_t)fault_try_receive(queue->owner, wr->wr_id);
    }
    if (unlikely(queue->strict))
        strict_post_receive(queue, wr);
    struct receive *receive = receive_queue_at(queue, queue->count++);
    uint64_t length = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        receive->sges[i] = wr->sg_list[i];
        length += wr->sg_list[i].length;
    }
    receive->wr_id = wr->wr_id;
    receive->length = (uint32_t)min_u64(length, UINT32_MAX);
    receive->sge_count = (uint16_t)wr->num_sge;
    receive->status = status;
    if (unlikely(journal_traced))
        observe_receive_post(queue, receive);
    return 0;
}

bool receive_queue_is_empty(struct receive_queue *queue)
{
    if (queue->refill)
        queue->refill(queue);
    return queue->count == 0;
}

bool receive_queue_take(struct receive_queue *queue, struct receive *receive)
{
    if (receive_queue_is_empty(queue))
        return false;
    const struct receive *oldest = receive_queue_at(queue, 0);
    receive->wr_id = oldest->wr_id;
    receive->length = oldest->length;
    receive->sge_count = oldest->sge_count;
    receive->status = oldest->status;
    receive->sges[0] = queue->max_sge > 0 ? oldest->sges[0] : (struct ibv_sge){0};
    for (uint32_t i = 1; i < oldest->sge_count; i++)
        receive->sges[i] = oldest->sges[i];
    if (--queue->count == 0 || ++queue->first == queue->capacity)
        queue->first = 0;
    return true;
}

bool receive_queue_put_back(struct receive_queue *queue, const struct receive *receive)
{
    if (queue->count == queue->capacity)
        return false;
    queue->first = (queue->first ? queue->first : queue->capacity) - 1;
    queue->count++;
    memcpy(receive_queue_at(queue, 0), receive, queue->stride);
    return true;
}

bool receive_queue_await(struct qp *qp)
{
    struct receive_queue *queue = qp->init.srq ? &qp->init.srq->queue : &qp->rq;
    if (qp->target || queue->refill)
        return false;
    if (!list_is_linked(&qp->starved_link))
        list_append(&queue->starved, &qp->starved_link);
    return true;
}

/* One receive for each QP in the line. */
static OUT_OF_LINE void announce_receives(struct receive_queue *queue, uint32_t count)
{
    for (struct list *node; count > 0 && (node = list_pop(&queue->starved));) {
        struct qp *qp = container_of(node, struct qp, starved_link);
        count -= qp->transport->announce_receive(qp);
    }
}

void receive_queue_catch_up(const struct receive_queue *queue, struct engine *engine)
{
    if (queue->count < WELL_STOCKED || queue->strict)
        engine_glance(engine);
}

int receive_queue_post_list(struct receive_queue *queue, struct engine *engine,
                            struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    invariant(engine_is_guarded(engine));
    receive_queue_catch_up(queue, engine);
    uint32_t before = queue->count;
    int error = 0;
    while (wr && !(error = receive_queue_post(queue, wr)))
        wr = wr->next;
    if (error)
        *bad = wr;
    if (unlikely(!list_is_empty(&queue->starved)))
        announce_receives(queue, queue->count - before);
    return error;
}
