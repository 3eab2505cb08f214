/* The side that asks: REQ, REP, RTU; and SIDR_REQ, SIDR_REP. */
#include "protocol/cm/connection.h"

#include <errno.h>

#include "base/cause.h"

static void describe_path(struct cm_message *req, const struct cm_connection *connection)
{
    const struct cm_path *path = &connection->route.path;
    req->local_gid = path->source_gid;
    req->remote_gid = path->destination_gid;
    req->local_lid = path->source_lid;
    req->remote_lid = path->destination_lid;
    req->flow_label = path->flow_label;
    req->mtu = path->mtu;
    req->rate = path->rate;
    req->traffic_class = path->traffic_class;
    req->hop_limit = path->hop_limit;
    req->service_level = path->service_level;
    req->subnet_local = !path->global;
    req->ack_timeout = connection->ack_timeout;
}

static void describe_qp(struct cm_message *req, const struct cm_connection *connection,
                        const struct rdma_conn_param *parameters)
{
    req->ca_guid = connection->route.ca_guid;
    req->qp_number = connection->local_qp_number;
    req->starting_psn = connection->receive_psn;
    req->initiator_depth = parameters->initiator_depth;
    req->flow_control = parameters->flow_control != 0;
    req->remote_response_timeout = req->local_response_timeout = CM_RESPONSE_TIMEOUT;
    req->max_retries = CM_MAX_RETRIES;
    if (connection->qp_type == IBV_QPT_XRC_SEND) {
        req->transport = CM_TRANSPORT_EXTENDED;
        req->extended_transport = CM_EXTENDED_TRANSPORT_XRC;
        return;
    }
    req->transport = connection->qp_type == IBV_QPT_UC ? CM_TRANSPORT_UC : CM_TRANSPORT_RC;
    req->responder_resources = parameters->responder_resources;
    req->retry_count = connection->retry_count;
    req->rnr_retry_count = (uint8_t)min_u32(parameters->rnr_retry_count, 7);
    req->srq = parameters->srq != 0;
}

static int set_request_data(struct cm_message *request, const struct cm_endpoint *endpoint,
                            const struct rdma_conn_param *parameters)
{
    uint8_t offset = 0;
    if (endpoint->remote.family != AF_IB) {
        const struct cm_ip_header header = {
            .ip_version = IN6_IS_ADDR_V4MAPPED(&endpoint->remote.ip) ? 4 : 6,
            .source_port = endpoint->local.port,
            .source = endpoint->local.ip,
            .destination = endpoint->remote.ip,
        };
        cm_ip_header_encode(&header, request->private_data);
        offset = CM_IP_HEADER_SIZE;
    }
    return cm_set_private_data(request, offset, parameters->private_data,
                               parameters->private_data_len);
}

int cm_connect(struct cm *cm, struct cm_endpoint *endpoint, const struct cm_route *route,
               const struct rdma_conn_param *parameters)
{
    enum ibv_qp_type type = endpoint->qp_type;
    bool datagram = type == IBV_QPT_UD;
    if (!datagram && type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_XRC_SEND)
        return refuse(EINVAL, "a QP of type %d cannot ask for a connection", type);

    enum cm_state state = datagram ? CM_SIDR_REQ_SENT : CM_REQ_SENT;
    struct cm_connection *connection = cm_connection_create(cm, route, state);
    if (!connection)
        return -ENOMEM;
    connection->qp_type = type;
    connection->local_qp_number = parameters->qp_num;
    connection->responder_resources = parameters->responder_resources;
    connection->initiator_depth = parameters->initiator_depth;
    connection->retry_count = (uint8_t)min_u32(parameters->retry_count, 7);

    struct cm_message request = cm_compose(connection, datagram ? CM_SIDR_REQ : CM_REQ);
    request.service_id = cm_service_id(endpoint->port_space, endpoint->remote.port);
    request.ece = endpoint->ece;
    request.pkey = route->path.pkey;
    describe_path(&request, connection);
    describe_qp(&request, connection, parameters);
    int error = set_request_data(&request, endpoint, parameters);
    if (error) {
        cm_connection_free(connection);
        return error;
    }
    cm_connection_attach(connection, endpoint);
    cm_send_until_answered(connection, state, &request);
    return 0;
}

static void take_rep(struct cm_connection *connection, const struct cm_message *rep)
{
    connection->remote_id = rep->local_id;
    connection->remote_guid = rep->ca_guid;
    connection->remote_qp_number =
        connection->qp_type == IBV_QPT_XRC_SEND ? rep->ee_context : rep->qp_number;
    connection->send_psn = rep->starting_psn;
    cm_take_read_depths(connection, rep);
    connection->rnr_retry_count = rep->rnr_retry_count;
    /* Add the peer's delay in acknowledging to the round trip, to the nearest power of two. */
    if (rep->target_ack_delay + 1 >= connection->ack_timeout)
        connection->ack_timeout =
            (uint8_t)min_u32(max_u32(rep->target_ack_delay, connection->ack_timeout) + 1, 31);
    cm_stop_retries(connection, CM_REP_RECEIVED);

    if (!cm_take_remote_qp(connection)) {
        cm_send_rej(connection, CM_REJECT_STALE_CONNECTION);
        cause_set("the peer offers its QP %#x, to which another identifier was still connected",
                  connection->remote_qp_number);
        cm_report(connection, &(struct cm_event){.type = RDMA_CM_EVENT_REJECTED,
                                                 .status = CM_REJECT_STALE_CONNECTION});
        return;
    }
    struct cm_event event = {
        .type = RDMA_CM_EVENT_CONNECT_RESPONSE,
        .parameters = cm_private_data(rep, 0),
        .ece = rep->ece,
    };
    event.parameters.responder_resources = connection->responder_resources;
    event.parameters.initiator_depth = connection->initiator_depth;
    event.parameters.flow_control = rep->flow_control;
    event.parameters.rnr_retry_count = rep->rnr_retry_count;
    event.parameters.srq = rep->srq;
    event.parameters.qp_num = connection->remote_qp_number;
    cm_report(connection, &event);
}

void cm_on_rep(struct cm_connection *connection, const struct cm_message *rep)
{
    if (connection->state == CM_REQ_SENT)
        take_rep(connection, rep);
    else if (connection->state == CM_REP_RECEIVED)
        cm_send_mra(connection, CM_SUBJECT_REP);
    else if (connection->last_sent.kind == CM_RTU || connection->last_sent.kind == CM_REJ)
        cm_resend(connection);
}

void cm_send_rtu(struct cm_connection *connection)
{
    struct cm_message rtu = cm_compose(connection, CM_RTU);
    connection->state = CM_ESTABLISHED;
    cm_peer_watch(connection);
    cm_send(connection, &rtu);
}

void cm_on_sidr_rep(struct cm_connection *connection, const struct cm_message *rep)
{
    if (connection->state != CM_SIDR_REQ_SENT ||
        (rep->reason == CM_SIDR_UNSUPPORTED && cm_wait_for_listener(connection)))
        return;
    struct cm_event event = {
        .type = RDMA_CM_EVENT_ESTABLISHED,
        .parameters = cm_private_data(rep, 0),
    };
    if (rep->reason == CM_SIDR_SUCCESS) {
        event.parameters.qp_num = rep->qp_number;
        event.qkey = rep->qkey;
    } else {
        event.type = RDMA_CM_EVENT_UNREACHABLE;
        event.status = rep->reason;
        cm_explain_refusal(connection, rep->reason == CM_SIDR_UNSUPPORTED
                                           ? CM_REJECT_INVALID_SERVICE_ID
                                           : CM_REJECT_CONSUMER);
    }
    cm_report(connection, &event);
    cm_connection_free(connection);
}
