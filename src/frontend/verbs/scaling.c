#include "frontend/verbs/scaling.h"

#include <stdlib.h>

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

static int check_wq_attr(const struct ibv_wq_init_attr *attr)
{
    if (attr->wq_type != IBV_WQT_RQ)
        return refuse(EINVAL, "wq_type %d is unknown", attr->wq_type);
    int error = mask_check("comp_mask", attr->comp_mask, IBV_WQ_INIT_ATTR_FLAGS);
    return error || !attr->comp_mask ? error : mask_check("create_flags", attr->create_flags, 0);
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
    struct qp_init init = {
        .type = IBV_QPT_RAW_PACKET,
        .pd = CORE(pd, attr->pd),
        .send_cq = CORE(cq, attr->cq),
        .receive_cq = CORE(cq, attr->cq),
        .cap = {.max_recv_wr = attr->max_wr, .max_recv_sge = attr->max_sge},
    };
    struct user_qp *wq = wrapper_allocate("ibv_create_wq", sizeof(*wq));
    if (!wq)
        return NULL;
    wq->is_wq = true;
    struct hca *hca = context_lock(context);
    int error = check_wq_attr(attr);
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

static int enter(struct qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = {.qp_state = state, .port_num = 1};
    return qp_modify(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

static int change_state(struct qp *qp, const struct ibv_wq_attr *attr)
{
    static const enum ibv_qp_state states[] = {
        [IBV_WQS_RESET] = IBV_QPS_RESET, [IBV_WQS_RDY] = IBV_QPS_RTR, [IBV_WQS_ERR] = IBV_QPS_ERR};
    if (!attr->attr_mask)
        return refuse(EINVAL, "attr_mask names nothing to change");
    if ((attr->attr_mask & IBV_WQ_ATTR_CURR_STATE) &&
        (attr->curr_wq_state >= ARRAY_SIZE(states) || states[attr->curr_wq_state] != qp->state))
        return refuse(EINVAL, "WQ %#x is not in curr_wq_state %d", qp->number, attr->curr_wq_state);
    if (!(attr->attr_mask & IBV_WQ_ATTR_STATE))
        return 0;
    if (attr->wq_state >= ARRAY_SIZE(states))
        return refuse(EINVAL, "wq_state %d is unknown", attr->wq_state);
    enum ibv_qp_state state = states[attr->wq_state];
    if (state == qp->state)
        return 0;
    int error = state == IBV_QPS_RTR ? enter(qp, IBV_QPS_INIT) : 0;
    return error ? error : enter(qp, state);
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
    struct hca *hca = context_lock(wq->context);
    int error =
        mask_check("attr_mask", attr->attr_mask, IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE);
    if (!error)
        error = change_state(user_wq(wq)->core, attr);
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
    int error = attr->log_ind_tbl_size > RSS_MAX_LOG_TABLE
                    ? refuse(EINVAL, "log_ind_tbl_size %u is above the limit of %d",
                             attr->log_ind_tbl_size, RSS_MAX_LOG_TABLE)
                    : mask_check("comp_mask", attr->comp_mask, 0);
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
    if (init->type != IBV_QPT_RAW_PACKET)
        return refuse(EOPNOTSUPP, "only a raw packet QP can hash what it receives");
    if (attr->cap.max_recv_wr || attr->cap.max_recv_sge || attr->srq)
        return refuse(EINVAL, "a QP that hashes over WQs has no receive queue or SRQ of its own");
    struct user_table *table = USER(table, attr->rwq_ind_tbl);
    int error = rss_init(&qp->rss, &attr->rx_hash_conf, table->queues, table->size);
    if (error)
        return error;
    qp->table = table;
    table->users++;
    /* It has no queues of its own, but the core wants CQs for them. */
    init->send_cq = init->receive_cq = table->queues[0]->init.receive_cq;
    init->cap = (struct ibv_qp_cap){0};
    return 0;
}

void scaling_leave(struct user_qp *qp)
{
    if (qp->table)
        qp->table->users--;
}

void scaling_report(struct ibv_device_attr_ex *attr)
{
    if (!attr->raw_packet_caps)
        return;
    attr->max_wq_type_rq = attr->orig_attr.max_qp;
    attr->rss_caps = (struct ibv_rss_caps){
        .supported_qpts = 1U << IBV_QPT_RAW_PACKET,
        .max_rwq_indirection_tables = attr->orig_attr.max_qp,
        .max_rwq_indirection_table_size = 1U << RSS_MAX_LOG_TABLE,
        .rx_hash_fields_mask = RSS_FIELDS,
        .rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
    };
}

void scaling_install(struct verbs_context *verbs)
{
    verbs->create_wq = create_wq;
    verbs->modify_wq = modify_wq;
    verbs->destroy_wq = destroy_wq;
    verbs->create_rwq_ind_table = create_table;
    verbs->destroy_rwq_ind_table = destroy_table;
}
