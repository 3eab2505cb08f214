/* The model's states and queues (IBA 10.3, 10.7 and 10.8). */
#include "model.h"

int model_check_access(unsigned access)
{
    bool writes = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

    return writes && !(access & IBV_ACCESS_LOCAL_WRITE) ? EINVAL : 0;
}

struct work queue_take(struct queue *queue)
{
    struct work first = queue->requests[0];

    queue->count--;
    memmove(queue->requests, queue->requests + 1, queue->count * sizeof(first));
    memmove(queue->inline_data, queue->inline_data + 1,
            queue->count * sizeof(queue->inline_data[0]));
    return first;
}

static void add_completion(struct model_cq *cq, int qp, struct ibv_wc wc)
{
    assert_true(cq->count < COUNT(cq->entries));
    cq->entries[cq->count++] = (struct model_completion){qp, wc};
}

void model_complete_receive(struct end end, struct ibv_wc wc, bool solicited)
{
    struct host *host = host_of(end);
    bool urgent = solicited || wc.status != IBV_WC_SUCCESS;

    add_completion(&host->received, end.qp, wc);
    if (host->arming == ANY_COMPLETION || (host->arming == SOLICITED_ONLY && urgent)) {
        host->arming = DISARMED;
        host->notified = true;
    }
}

static void complete_send(struct end end, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
    };
    struct work work = queue_take(&qp_of(end)->sends);

    qp_of(end)->unpolled++;
    if (status != IBV_WC_SUCCESS || !work.unsignalled)
        add_completion(&host_of(end)->sent, end.qp,
                       (struct ibv_wc){.wr_id = work.id,
                                       .status = status,
                                       .opcode = opcodes[work.opcode],
                                       .byte_len = work.length});
}

static void flush(struct end end)
{
    struct model_qp *qp = qp_of(end);

    while (qp->sends.count && (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE))
        complete_send(end, IBV_WC_WR_FLUSH_ERR);
    while (qp->receives.count && qp->state == IBV_QPS_ERR) {
        struct ibv_wc wc = {.wr_id = queue_take(&qp->receives).id, .status = IBV_WC_WR_FLUSH_ERR};

        model_complete_receive(end, wc, false);
    }
}

void model_enter_error(struct end end)
{
    qp_of(end)->state = IBV_QPS_ERR;
    flush(end);
    if (qp_of(end)->has_srq)
        host_of(end)->events |= 1U << IBV_EVENT_QP_LAST_WQE_REACHED;
}

static void run_sends(struct end end)
{
    struct model_qp *qp = qp_of(end);

    while (qp->sends.count && qp->state == IBV_QPS_RTS) {
        enum ibv_wc_status status =
            model_transfer(end, &qp->sends.requests[0], qp->sends.inline_data[0]);

        complete_send(end, status);
        if (status != IBV_WC_SUCCESS && qp->type == IBV_QPT_RC)
            model_enter_error(end);
        else if (status != IBV_WC_SUCCESS)
            qp->state = IBV_QPS_SQE;
    }
    flush(end);
}

static bool leads_to(enum ibv_qp_state from, enum ibv_qp_state to)
{
    switch (to) {
    case IBV_QPS_INIT:
        return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
        return from >= IBV_QPS_RTR && from <= IBV_QPS_SQE;
    case IBV_QPS_SQD:
        return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    default:
        return to != IBV_QPS_SQE;
    }
}

/* Knows only the optional attributes that the driver uses. states.c tests the rest. */
static bool mask_fits(const struct model_qp *qp, enum ibv_qp_state to, int mask)
{
    int required = to == qp->state + 1 ? required_mask(qp->type, to) : IBV_QP_STATE;
    int optional = 0;

    if (qp->state == IBV_QPS_RTS && to == IBV_QPS_SQD)
        optional = IBV_QP_EN_SQD_ASYNC_NOTIFY;
    else if (qp->type != IBV_QPT_UD && to != IBV_QPS_RESET && to != IBV_QPS_ERR)
        optional = IBV_QP_ACCESS_FLAGS;
    return (mask & required) == required && !(mask & ~required & ~optional);
}

int model_modify(struct end end, enum ibv_qp_state state, int mask, unsigned access)
{
    struct model_qp *qp = qp_of(end);

    if (state == IBV_QPS_ERR && (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR))
        end.model->unspecified = true;
    if (state == IBV_QPS_RESET && qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR)
        end.model->unspecified |= !has(DIRECT_RESETS);
    if (!leads_to(qp->state, state) || !mask_fits(qp, state, mask))
        return EINVAL;
    if (mask & IBV_QP_ACCESS_FLAGS)
        qp->access = access;
    if (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY)
        host_of(end)->events |= 1U << IBV_EVENT_SQ_DRAINED;
    qp->state = state;
    qp->was_ready |= state == IBV_QPS_RTS;
    if (state == IBV_QPS_RESET)
        *qp = (struct model_qp){.type = qp->type, .has_srq = qp->has_srq, .deeper = qp->deeper};
    else if (state == IBV_QPS_ERR)
        model_enter_error(end);
    run_sends(end);
    return 0;
}

static bool supports(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
    if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM)
        return true;
    if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        return type != IBV_QPT_UD;
    return type == IBV_QPT_RC;
}

int model_post_send(struct end end, const struct work *work)
{
    struct model_qp *qp = qp_of(end);
    bool early = qp->state < IBV_QPS_RTS, foreign = !supports(qp->type, work->opcode);
    bool invalid = early || foreign;
    bool full = qp->sends.count + qp->unpolled == DEPTH;

    end.model->unspecified |=
        (!qp->was_ready && !has(STATE_CHECKS)) || (foreign && !has(OPCODE_CHECKS));
    end.model->unspecified |=
        full && (invalid || qp->deeper || (qp->unpolled && !has(POLLED_SLOTS)));
    if (invalid || full)
        return full ? ENOMEM : EINVAL;
    if (work->flags & IBV_SEND_INLINE)
        memcpy(qp->sends.inline_data[qp->sends.count], host_of(end)->memory + work->offset,
               work->length);
    qp->sends.requests[qp->sends.count++] = *work;
    run_sends(end);
    return 0;
}

int model_post_recv(struct end end, const struct work *work)
{
    struct model_qp *qp = qp_of(end);
    struct queue *queue = qp->has_srq ? &host_of(end)->srq : &qp->receives;

    if (!qp->has_srq && qp->state == IBV_QPS_RESET) {
        end.model->unspecified |= !has(STATE_CHECKS);
        return EINVAL;
    }
    if (queue->count == DEPTH) {
        end.model->unspecified |= qp->has_srq ? host_of(end)->srq_deeper : !has(RECEIVE_CHECKS);
        return ENOMEM;
    }
    queue->requests[queue->count++] = *work;
    flush(end);
    return 0;
}

int model_set_srq_limit(struct host *host, uint32_t limit)
{
    if (limit > DEPTH)
        return EINVAL;
    host->srq_limit = limit;
    return 0;
}

void model_arm(struct host *host, enum arming arming)
{
    if (arming > host->arming)
        host->arming = arming;
}

void model_observed(struct model *model)
{
    for (struct host *host = model->hosts; host < model->hosts + 2; host++) {
        host->sent.count = host->received.count = host->events = 0;
        host->notified = false;
        for (int i = 0; i < QPS; i++)
            host->qps[i].unpolled = 0;
    }
}
