#include "core/srq.h"

#include <errno.h>

#include "core/xrc.h"
#include "diagnostics/explain.h"

static int resize(struct srq *srq, uint32_t max_wr, uint32_t max_sge)
{
    const struct settings *settings = &object_hca(&srq->object)->settings;
    const struct limits *limits = &settings->limits;
    if (max_wr < 1 || max_wr > limits->max_srq_wr)
        return refuse(EINVAL, "max_wr %u is not from 1 to the device's max_srq_wr of %u", max_wr,
                      limits->max_srq_wr);
    if (max_sge > limits->max_sge)
        return refuse(EINVAL, "max_sge %u is above the device's max_srq_sge of %u", max_sge,
                      limits->max_sge);
    return receive_queue_resize(&srq->queue, max_wr, max_u32(max_sge, 1));
}

#define SHORT_SRQS (1U << SHORT_SRQ_SHIFT)

static int take_short_number(struct srq *srq, struct hca *hca)
{
    if (hca->node >= SHORT_SRQ_LIMIT / SHORT_SRQS)
        return refuse(
            ENOMEM,
            "too many processes are on this fabric for the adapter to number this one's XRC SRQs");
    if (!table_has_room(&hca->short_srqs, SHORT_SRQS))
        return refuse(ENOMEM, "this adapter has numbers for %u XRC SRQs in a process", SHORT_SRQS);
    int index = table_add(&hca->short_srqs, srq, SHORT_SRQS);
    srq->number = hca->node << SHORT_SRQ_SHIFT | (uint32_t)index;
    return index < 0 ? index : 0;
}

/* Senders name an XRC SRQ by its number, so that says which process has it. */
static int take_number(struct srq *srq, bool xrc)
{
    struct hca *hca = object_hca(&srq->object);
    int index = xrc ? hca_start(hca) : 0;
    if (index == 0 && xrc && settings_adapter(&hca->settings)->short_srq_numbers)
        return take_short_number(srq, hca);
    if (index == 0)
        index = table_add(&hca->srqs, srq, NODE_SIZE);
    if (index < 0)
        return index;
    srq->number = hca->node << NODE_SHIFT | (uint32_t)index;
    return 0;
}

struct srq *srq_find_xrc(const struct hca *hca, uint32_t number)
{
    struct srq *srq = number < SHORT_SRQ_LIMIT ? table_get(&hca->short_srqs, number % SHORT_SRQS)
                                               : table_get(&hca->srqs, number % NODE_SIZE);
    return srq && srq->number == number && srq->xrcd ? srq : NULL;
}

int srq_create(struct pd *pd, struct ibv_srq_attr *attr, struct xrcd *xrcd, struct cq *cq,
               struct srq **result)
{
    struct context *context = pd->object.context;
    if (hca_require(context->hca, FEATURE_SRQ))
        return -EOPNOTSUPP;
    if (xrcd && !cq)
        return refuse(EINVAL, "an XRC SRQ needs a CQ");
    if (object_check_context((struct object *)xrcd, context) ||
        object_check_context((struct object *)cq, context))
        return -EINVAL;
    struct srq *srq = object_create(context, OBJECT_SRQ, sizeof(*srq));
    if (!srq)
        return -ENOMEM;
    int error = resize(srq, attr->max_wr, attr->max_sge);
    if (!error)
        error = take_number(srq, xrcd);
    if (error) {
        receive_queue_free(&srq->queue);
        object_destroy(&srq->object);
        return error;
    }
    receive_queue_adopt(&srq->queue, &srq->object);
    seat_init(&srq->seat, context->hca);
    srq->pd = pd;
    srq->xrcd = xrcd;
    srq->cq = xrcd ? cq : NULL;
    object_hold(&pd->object);
    object_hold((struct object *)srq->xrcd);
    object_hold((struct object *)srq->cq);
    attr->max_sge = srq->queue.max_sge;
    *result = srq;
    return 0;
}

int srq_destroy(struct srq *srq)
{
    int error = object_check_unused(&srq->object);
    if (error)
        return error;
    if (srq->xrcd)
        xrc_forget_srq(srq);
    struct hca *hca = object_hca(&srq->object);
    if (srq->xrcd && srq->number < SHORT_SRQ_LIMIT)
        table_remove(&hca->short_srqs, srq->number % SHORT_SRQS, 0);
    else
        table_remove(&hca->srqs, srq->number % NODE_SIZE, 0);
    seat_leave(&srq->seat);
    object_drop(&srq->pd->object);
    object_drop((struct object *)srq->xrcd);
    object_drop((struct object *)srq->cq);
    receive_queue_free(&srq->queue);
    object_destroy(&srq->object);
    return 0;
}

static int check_healthy(const struct srq *srq)
{
    return srq->failed ? refuse(EIO, "the SRQ has failed, and can only be destroyed") : 0;
}

int srq_modify(struct srq *srq, struct ibv_srq_attr *attr, int mask)
{
    if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
        return refuse(EINVAL, "the mask %#x has unknown bits", mask);
    uint32_t max_wr = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->queue.capacity;
    uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;
    if (limit > max_wr)
        return refuse(EINVAL, "srq_limit %u is above max_wr %u", limit, max_wr);
    int error = check_healthy(srq);
    if (!error && mask & IBV_SRQ_MAX_WR)
        error = resize(srq, max_wr, srq->queue.max_sge);
    if (!error)
        srq->limit = limit;
    return error;
}

int srq_query(const struct srq *srq, struct ibv_srq_attr *attr)
{
    *attr = (struct ibv_srq_attr){srq->queue.capacity, srq->queue.max_sge, srq->limit};
    return check_healthy(srq);
}

int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error = check_healthy(srq);
    if (error)
        *bad = wr;
    return error ? error : receive_queue_post_list(&srq->queue, seat_engine(&srq->seat), wr, bad);
}

/* Once for each time that it runs dry, however often the senders try. iWARP's receiver raises the
 * event itself, for each connection that this ends. */
static COLD void report_empty(struct srq *srq)
{
    const struct hca *hca = object_hca(&srq->object);
    if (settings_adapter(&hca->settings)->reports_empty_srq && !hca_rules(hca)->streams &&
        !srq->failed && !srq->ran_dry)
        object_raise(&srq->object, IBV_EVENT_SRQ_ERR);
    srq->ran_dry = true;
}

bool srq_take(struct srq *srq, struct receive *receive)
{
    if (srq->failed || !receive_queue_take(&srq->queue, receive)) {
        report_empty(srq);
        return false;
    }
    srq->ran_dry = false;
    if (srq->queue.count < srq->limit) {
        srq->limit = 0;
        object_raise(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
}

void srq_fail(struct srq *srq)
{
    if (srq->failed)
        return;
    srq->failed = true;
    explain("SRQ %#x failed", srq->number);
    object_raise(&srq->object, IBV_EVENT_SRQ_ERR);
    list_for_each (struct qp, qp, &srq->object.context->objects[OBJECT_QP], object.link) {
        if (qp->init.srq == srq && !qp_is_stopped(qp)) {
            cause_set("its SRQ has failed");
            qp_fail(qp, IBV_EVENT_QP_FATAL);
        }
    }
}
