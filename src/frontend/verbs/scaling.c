#include "frontend/verbs/scaling.h"

#include <stdlib.h>

#include "core/work_queue.h"
#include "frontend/verbs/events.h"

#define HASHING (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

struct user_table {
    struct ibv_rwq_ind_table public;
    uint32_t users, size;
    struct qp *queues[];
};

static struct user_qp *user_wq(struct ibv_wq *wq)
{
    return container_of(wq, struct user_qp, wq);
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct hca *hca = context_lock(wq->context);
    int error = qp_post_receive(user_wq(wq)->core, wr, bad);
    hca_unlock(hca);
    return end_with_errno("ibv_post_wq_recv", error);
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
    struct user_qp *wq = wrapper_allocate("ibv_create_wq", sizeof(*wq));
    if (!wq)
        return NULL;
    wq->is_wq = true;
    struct hca *hca = context_lock(context);
    struct qp_init init;
    int error = mask_check("comp_mask", attr->comp_mask, IBV_WQ_INIT_ATTR_FLAGS);
    if (!error)
        error = work_queue_describe(&init, attr->wq_type, attr->comp_mask ? attr->create_flags : 0,
                                    CORE(pd, attr->pd), CORE(cq, attr->cq), attr->max_wr,
                                    attr->max_sge);
    if (!error)
        error = qp_create(core_context(context), &init, &wq->core);
    if (!error) {
        wq->wq = (struct ibv_wq){
            .context = context,
            .pd = attr->pd,
            .cq = attr->cq,
            .wq_num = wq->core->number,
            .handle = wrapper_adopt(wq, &wq->core->object),
            .state = IBV_WQS_RESET,
            .wq_type = IBV_WQT_RQ,
            .post_recv = post_wq_recv,
        };
        attr->max_wr = wq->core->attr.cap.max_recv_wr;
        attr->max_sge = wq->core->attr.cap.max_recv_sge;
    }
    hca_unlock(hca);
    return end_with_object("ibv_create_wq", error, wq);
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
    struct hca *hca = context_lock(wq->context);
    int error = work_queue_modify(user_wq(wq)->core, attr);
    if (!error && (attr->attr_mask & IBV_WQ_ATTR_STATE))
        wq->state = attr->wq_state;
    hca_unlock(hca);
    return end_with_errno("ibv_modify_wq", error);
}

static int destroy_wq(struct ibv_wq *public)
{
    struct user_qp *wq = user_wq(public);
    struct hca *hca = context_lock(public->context);
    int error = wq->listings > 0 ? refuse(EBUSY, "an indirection table still lists the WQ")
                                 : qp_destroy(wq->core);
    if (!error)
        events_withdraw(public->context, wq);
    hca_unlock(hca);
    if (!error) {
        events_await_wq(wq);
        free(wq);
    }
    return end_with_errno("ibv_destroy_wq", error);
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
                                              struct ibv_rwq_ind_table_init_attr *attr)
{
    int error = work_queue_check_table(attr->log_ind_tbl_size);
    if (!error)
        error = mask_check("comp_mask", attr->comp_mask, 0);
    if (end_with_errno("ibv_create_rwq_ind_table", error))
        return NULL;
    uint32_t size = 1U << attr->log_ind_tbl_size;
    struct user_table *table =
        wrapper_allocate("ibv_create_rwq_ind_table", sizeof(*table) + size * sizeof(struct qp *));
    if (!table)
        return NULL;
    table->public.context = context;
    table->size = size;
    struct hca *hca = context_lock(context);
    table->public.ind_tbl_handle = table->public.ind_tbl_num = (int)++hca->last_handle;
    for (uint32_t i = 0; i < size; i++) {
        table->queues[i] = user_wq(attr->ind_tbl[i])->core;
        user_wq(attr->ind_tbl[i])->listings++;
    }
    hca_unlock(hca);
    return &table->public;
}

static int destroy_table(struct ibv_rwq_ind_table *public)
{
    struct user_table *table = USER(table, public);
    struct hca *hca = context_lock(public->context);
    int error = table->users > 0 ? refuse(EBUSY, "%u QPs still use the table", table->users) : 0;
    for (uint32_t i = 0; !error && i < table->size; i++)
        user_wq(table->queues[i]->object.owner)->listings--;
    hca_unlock(hca);
    if (!error)
        free(table);
    return end_with_errno("ibv_destroy_rwq_ind_table", error);
}

int scaling_join(struct user_qp *qp, const struct ibv_qp_init_attr_ex *attr, struct qp_init *init)
{
    if (!(attr->comp_mask & HASHING))
        return 0;
    if ((attr->comp_mask & HASHING) != HASHING || !attr->rwq_ind_tbl)
        return refuse(EINVAL, "hashing needs both an indirection table and rx_hash_conf");
    struct user_table *table = USER(table, attr->rwq_ind_tbl);
    int error = work_queue_describe_hashing(init, table->queues[0]);
    if (!error)
        error = rss_init(&qp->rss, &attr->rx_hash_conf, table->queues, table->size);
    if (error)
        return error;
    qp->table = table;
    table->users++;
    return 0;
}

void scaling_leave(struct user_qp *qp)
{
    if (qp->table)
        qp->table->users--;
}

void scaling_install(struct verbs_context *verbs)
{
    verbs->create_wq = create_wq;
    verbs->modify_wq = modify_wq;
    verbs->destroy_wq = destroy_wq;
    verbs->create_rwq_ind_table = create_table;
    verbs->destroy_rwq_ind_table = destroy_table;
}
