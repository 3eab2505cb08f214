/* What one request does in the model: keys, the responder and its errors (IBA 9.7, 9.9, 10.6). */
#include "model.h"

/* A request on its way. `to` is the responder. */
struct message {
    struct end to;
    const struct work *work;
    uint8_t *local; /* The requester's buffer. */
};

static void unspecified_if(struct end end, bool condition)
{
    end.model->unspecified |= condition;
}

static bool allows(struct end end, uint32_t key, bool remote, uint32_t offset, uint32_t length,
                   unsigned access)
{
    for (const struct model_region *region = host_of(end)->regions;
         region < host_of(end)->regions + REGIONS; region++) {
        if (region->valid && key == (remote ? region->rkey : region->lkey))
            return !region->other_pd && (region->access & access) == access &&
                   offset >= region->offset && offset + length <= region->offset + region->length;
    }
    return false;
}

static bool is_atomic(const struct work *work)
{
    return work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool is_send(const struct work *work)
{
    return work->opcode == IBV_WR_SEND || work->opcode == IBV_WR_SEND_WITH_IMM;
}

static bool fetches(const struct work *work)
{
    return work->opcode == IBV_WR_RDMA_READ || is_atomic(work);
}

static void blur(struct end end, uint32_t offset, uint32_t length)
{
    memset(host_of(end)->undefined + offset, 1, length);
}

static void store(struct end end, uint32_t offset, const void *bytes, uint32_t length)
{
    memcpy(host_of(end)->memory + offset, bytes, length);
    memset(host_of(end)->undefined + offset, 0, length);
}

static bool take_receive(struct end end, struct work *receive)
{
    struct host *host = host_of(end);
    struct queue *queue = qp_of(end)->has_srq ? &host->srq : &qp_of(end)->receives;

    if (queue == &host->srq) {
        if (queue->count == 0 && !host->srq_ran_dry && !has(SILENT_EMPTY_SRQS))
            host->events |= 1U << IBV_EVENT_SRQ_ERR;
        host->srq_ran_dry = queue->count == 0;
    }
    if (queue->count == 0)
        return false;
    *receive = queue_take(queue);
    if (queue == &host->srq && queue->count < host->srq_limit) {
        host->srq_limit = 0;
        host->events |= 1U << IBV_EVENT_SRQ_LIMIT_REACHED;
    }
    return true;
}

static void complete_receive(const struct message *message, const struct work *receive,
                             enum ibv_wc_status status, uint32_t length)
{
    const struct work *work = message->work;
    struct ibv_wc wc = {
        .wr_id = receive->id,
        .status = status,
        .opcode = is_send(work) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
        .byte_len = length,
        .imm_data = work->immediate,
        .wc_flags = work->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM,
    };

    model_complete_receive(message->to, wc, work->flags & IBV_SEND_SOLICITED);
    if (status == IBV_WC_LOC_LEN_ERR && qp_of(message->to)->type != IBV_QPT_RC)
        return;
    if (status != IBV_WC_SUCCESS)
        model_enter_error(message->to);
}

static bool may_receive(struct end end, const struct work *receive, uint32_t from, uint32_t length)
{
    return allows(end, receive->lkey, false, receive->offset + from, length,
                  IBV_ACCESS_LOCAL_WRITE);
}

static enum ibv_wc_status respond_to_send(const struct message *message)
{
    struct end to = message->to;
    uint32_t header = qp_of(to)->type == IBV_QPT_UD ? GRH_SIZE : 0;
    uint32_t length = header + message->work->length;
    struct work receive;

    if (!take_receive(to, &receive))
        return IBV_WC_RNR_RETRY_EXC_ERR;
    bool fits = length <= receive.length;
    bool usable = receive.length == 0 || may_receive(to, &receive, 0, receive.length);

    if (fits && usable) {
        blur(to, receive.offset, header);
        store(to, receive.offset + header, message->local, length - header);
        complete_receive(message, &receive, IBV_WC_SUCCESS, length);
        return IBV_WC_SUCCESS;
    }
    /* An adapter need check only the bytes that it writes, and may write some before it fails. */
    unspecified_if(to, !usable && (!fits || length == header || may_receive(to, &receive, 0, 1) ||
                                   may_receive(to, &receive, header, 1)));
    if (usable)
        blur(to, receive.offset, receive.length);
    complete_receive(message, &receive, fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR, 0);
    return fits ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR;
}

static enum ibv_wc_status check_remote_access(struct end to, const struct work *work)
{
    unsigned right = is_atomic(work) ? IBV_ACCESS_REMOTE_ATOMIC
                     : fetches(work) ? IBV_ACCESS_REMOTE_READ
                                     : IBV_ACCESS_REMOTE_WRITE;
    bool disabled = !(qp_of(to)->access & right);
    bool misaligned = is_atomic(work) && work->remote_offset % 8;
    bool denied =
        work->length && !allows(to, work->rkey, true, work->remote_offset, work->length, right);

    if (!disabled && !misaligned && !denied)
        return IBV_WC_SUCCESS;
    /* Which fault is found first, and whether a receive has been taken by then, is open. */
    unspecified_if(to, disabled + misaligned + denied > 1 || work->length == 0 ||
                           work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
    if (qp_of(to)->type == IBV_QPT_RC) {
        host_of(to)->events |= 1U << (disabled ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR);
        model_enter_error(to);
    }
    return denied ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR;
}

static enum ibv_wc_status respond_to_write(const struct message *message)
{
    const struct work *work = message->work;
    struct work receive;

    if (work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        if (!take_receive(message->to, &receive)) {
            /* Only its last packet needs the receive. */
            unspecified_if(message->to, work->length > message->to.model->path_mtu);
            blur(message->to, work->remote_offset, work->length);
            return IBV_WC_RNR_RETRY_EXC_ERR;
        }
        complete_receive(message, &receive, IBV_WC_SUCCESS, work->length);
    }
    store(message->to, work->remote_offset, message->local, work->length);
    return IBV_WC_SUCCESS;
}

static void respond_to_fetch(const struct message *message)
{
    const struct work *work = message->work;
    uint8_t *remote = host_of(message->to)->memory + work->remote_offset;
    uint64_t value;

    memcpy(message->local, remote, work->length);
    if (!is_atomic(work))
        return;
    memcpy(&value, remote, sizeof(value));
    if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        value += work->compare_add;
    else if (value == work->compare_add)
        value = work->swap;
    memcpy(remote, &value, sizeof(value));
}

static enum ibv_wc_status respond(const struct message *message)
{
    if (is_send(message->work))
        return respond_to_send(message);
    enum ibv_wc_status status = check_remote_access(message->to, message->work);

    if (status != IBV_WC_SUCCESS)
        return status;
    if (!fetches(message->work))
        return respond_to_write(message);
    respond_to_fetch(message);
    return IBV_WC_SUCCESS;
}

/* Returns the status that a reliable requester gets. */
static enum ibv_wc_status deliver(const struct message *message)
{
    struct model_qp *qp = qp_of(message->to);

    if (qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)
        return IBV_WC_RETRY_EXC_ERR;
    if (qp->type == IBV_QPT_UD)
        return message->work->qkey == QKEY ? respond(message) : IBV_WC_RETRY_EXC_ERR;
    bool first = qp->state == IBV_QPS_RTR && !qp->established;
    enum ibv_wc_status status = respond(message);

    if (first) {
        unspecified_if(message->to, status != IBV_WC_SUCCESS);
        host_of(message->to)->events |= 1U << IBV_EVENT_COMM_EST;
        qp->established = true;
    }
    return status;
}

static enum ibv_wc_status check_locally(struct end from, const struct work *work)
{
    unsigned access = fetches(work) ? IBV_ACCESS_LOCAL_WRITE : 0;
    bool too_long = qp_of(from)->type == IBV_QPT_UD && work->length > from.model->port_mtu;

    if (work->length == 0 || work->flags & IBV_SEND_INLINE ||
        allows(from, work->lkey, false, work->offset, work->length, access))
        return too_long ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
    /* The fault may be found only when a response arrives, or after some packets have left. */
    unspecified_if(from, too_long || fetches(work) ||
                             (work->length > from.model->path_mtu &&
                              allows(from, work->lkey, false, work->offset, 1, access)));
    return IBV_WC_LOC_PROT_ERR;
}

enum ibv_wc_status model_transfer(struct end from, const struct work *work,
                                  const uint8_t *inline_data)
{
    struct message message = {far_end(from), work, host_of(from)->memory + work->offset};
    enum ibv_wc_status status = check_locally(from, work);

    if (status != IBV_WC_SUCCESS)
        return status;
    if (work->flags & IBV_SEND_INLINE)
        message.local = (uint8_t *)inline_data;
    status = deliver(&message);
    return qp_of(from)->type == IBV_QPT_RC ? status : IBV_WC_SUCCESS;
}
