#include "core/work_queue.h"

#include <errno.h>

#include "core/rss.h"

int work_queue_describe(struct qp_init *init, enum ibv_wq_type type, uint32_t flags, struct pd *pd,
                        struct cq *cq, uint32_t max_wr, uint32_t max_sge)
{
    if (type != IBV_WQT_RQ)
        return refuse(EINVAL, "wq_type %d is unknown", type);
    if (flags)
        return refuse(EOPNOTSUPP, "the device does not support create_flags %#x", flags);
    *init = (struct qp_init){.type = IBV_QPT_RAW_PACKET,
                             .pd = pd,
                             .send_cq = cq,
                             .receive_cq = cq,
                             .cap = {.max_recv_wr = max_wr, .max_recv_sge = max_sge}};
    return 0;
}

static int enter(struct qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = {.qp_state = state, .port_num = 1};
    return qp_modify(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

int work_queue_modify(struct qp *qp, const struct ibv_wq_attr *attr)
{
    static const enum ibv_qp_state states[] = {
        [IBV_WQS_RESET] = IBV_QPS_RESET, [IBV_WQS_RDY] = IBV_QPS_RTR, [IBV_WQS_ERR] = IBV_QPS_ERR};
    uint32_t unknown = attr->attr_mask & ~(uint32_t)(IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE);
    if (unknown)
        return refuse(EOPNOTSUPP, "the device does not support attr_mask %#x", unknown);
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

int work_queue_describe_hashing(struct qp_init *init, const struct qp *first_queue)
{
    if (init->type != IBV_QPT_RAW_PACKET)
        return refuse(EOPNOTSUPP, "only a raw packet QP can hash what it receives");
    if (init->cap.max_recv_wr || init->cap.max_recv_sge || init->srq)
        return refuse(EINVAL, "a QP that hashes over WQs has no receive queue or SRQ of its own");
    init->send_cq = init->receive_cq = first_queue->init.receive_cq;
    init->cap = (struct ibv_qp_cap){0};
    return 0;
}

int work_queue_check_table(uint32_t log_size)
{
    if (log_size > RSS_MAX_LOG_TABLE)
        return refuse(EINVAL, "log_ind_tbl_size %u is above the limit of %d", log_size,
                      RSS_MAX_LOG_TABLE);
    return 0;
}

void work_queue_report(struct ibv_device_attr_ex *attr)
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
