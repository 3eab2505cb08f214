/* The commands of a handshake, which check their input and go to the connection manager. */
#include "frontend/rdma_cm/id.h"

#include <stdio.h>

#include "core/strict/strict.h"
#include "device/cm_ports.h"

/* Linux's default for net.rdma_ucm.max_backlog. */
#define MAX_BACKLOG 1024

static struct rdma_conn_param parameters_of(const struct rdma_ucm_conn_param *user)
{
    return (struct rdma_conn_param){
        .private_data = user->private_data,
        .private_data_len = user->private_data_len,
        .responder_resources = user->responder_resources,
        .initiator_depth = user->initiator_depth,
        .flow_control = user->flow_control,
        .retry_count = user->retry_count,
        .rnr_retry_count = user->rnr_retry_count,
        .srq = user->srq,
        .qp_num = user->qp_num & QPN_MASK,
    };
}

static struct cm_ece ece_of(const struct rdma_ucm_ece *user)
{
    return (struct cm_ece){user->vendor_id & 0xffffff, user->attr_mod};
}

int command_listen(struct call *call)
{
    struct id *id = call->id;
    int error = id->state == ID_IDLE ? id_bind_wildcard(id) : 0;
    if (error)
        return error;
    if (id->state != ID_BOUND)
        return id_refuse_state(id);
    uint32_t backlog = call->in.listen.backlog;
    id->backlog = backlog > 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
    error = cm_ports_stop_sharing(&id->endpoint);
    if (!error)
        error = id->channel->manager->listen(&id->endpoint, (int)id->backlog);
    if (!error)
        id->state = ID_LISTENING;
    return error;
}

int command_connect(struct call *call)
{
    struct id *id = call->id;
    if (!call->in.connect.conn_param.valid)
        return refuse(EINVAL, "the command has no connection parameters");
    if (id->state != ID_ROUTE_RESOLVED)
        return id_refuse_state(id);
    const struct rdma_conn_param parameters = parameters_of(&call->in.connect.conn_param);
    id->endpoint.ece = ece_of(&call->in.connect.ece);
    bool doomed = unlikely(id->endpoint.hca->faults) && doom_connection(id);
    int error = doomed ? 0 : id->channel->manager->connect(&id->endpoint, &parameters);
    if (error)
        return error;
    id->state = ID_CONNECTING;
    id->qp_number = parameters.qp_num;
    return 0;
}

static int require_connection(const struct id *id)
{
    return id->state == ID_CONNECTING ? 0 : id_refuse_state(id);
}

/* As on Linux, the client need not wait for the server to destroy its identifier. */
static void reject_after_failure(struct id *id)
{
    char cause[CAUSE_SIZE];
    snprintf(cause, sizeof(cause), "%s", cause_text());
    id->channel->manager->reject(&id->endpoint, CM_REJECT_CONSUMER, NULL, 0);
    cause_set("%s", cause);
}

int command_accept(struct call *call)
{
    struct id *id = call->id;
    const struct rdma_ucm_accept *in = &call->in.accept;
    int error = require_connection(id);
    if (error)
        return error;
    if (!in->conn_param.valid)
        return id->channel->manager->accept(&id->endpoint, NULL);
    /* The manager may report at once, and events need the program's name for the identifier. */
    const uint64_t uid = id->uid;
    const struct rdma_conn_param parameters = parameters_of(&in->conn_param);
    id->uid = in->uid;
    id->endpoint.ece = ece_of(&in->ece);
    error = id->channel->manager->accept(&id->endpoint, &parameters);
    if (error) {
        id->uid = uid;
        reject_after_failure(id);
    } else {
        id->qp_number = parameters.qp_num;
    }
    return error;
}

int command_reject(struct call *call)
{
    const struct rdma_ucm_reject *in = &call->in.reject;
    uint8_t reason = in->reason ? in->reason : CM_REJECT_CONSUMER;
    if (reason != CM_REJECT_CONSUMER && reason != CM_REJECT_VENDOR_OPTION)
        return refuse(EINVAL, "a program may not give the reject reason %u", reason);
    int error = require_connection(call->id);
    return error ? error
                 : call->channel->manager->reject(&call->id->endpoint, reason, in->private_data,
                                                  in->private_data_len);
}

int command_disconnect(struct call *call)
{
    /* An orderly close on iWARP delivers what was posted before it. */
    if (call->channel->hca->strict)
        strict_release_all(call->channel->hca);
    int error = require_connection(call->id);
    return error ? error : call->channel->manager->disconnect(&call->id->endpoint);
}

int command_notify(struct call *call)
{
    const struct connection_manager *manager = call->channel->manager;
    int error = require_connection(call->id);
    if (error || !manager->establish)
        return error;
    /* No message of a connection has any other path to take. */
    if (call->in.notify.event == IBV_EVENT_PATH_MIG)
        return 0;
    if (call->in.notify.event != IBV_EVENT_COMM_EST)
        return refuse(EINVAL, "event %u is neither IBV_EVENT_COMM_EST nor IBV_EVENT_PATH_MIG",
                      call->in.notify.event);
    return manager->establish(&call->id->endpoint);
}
