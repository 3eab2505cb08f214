/* The side that listens: REQ, REP, RTU; and SIDR_REQ, SIDR_REP. */
#include "protocol/cm/connection.h"

#include <errno.h>

#include "base/cause.h"

/* A process acknowledges within about 4.096 us times 2 to this power, as Soft-RoCE says it does. */
#define TARGET_ACK_DELAY 15

/* The type of QP that answers a request, or 0. */
static enum ibv_qp_type answering_qp_type(const struct cm_message *request)
{
    if (request->kind == CM_SIDR_REQ)
        return IBV_QPT_UD;
    if (request->transport == CM_TRANSPORT_RC)
        return IBV_QPT_RC;
    if (request->transport == CM_TRANSPORT_UC)
        return IBV_QPT_UC;
    bool xrc = request->transport == CM_TRANSPORT_EXTENDED &&
               request->extended_transport == CM_EXTENDED_TRANSPORT_XRC;
    return xrc ? IBV_QPT_XRC_RECV : 0;
}

static void refuse_request(struct cm *cm, const struct cm_route *route,
                           const struct cm_message *request, enum cm_reject_reason reason)
{
    bool datagram = request->kind == CM_SIDR_REQ;
    struct cm_message answer = cm_compose_answer(request, datagram ? CM_SIDR_REP : CM_REJ);
    answer.reason = (uint16_t)reason;
    if (datagram)
        answer.reason =
            reason == CM_REJECT_INVALID_SERVICE_ID ? CM_SIDR_UNSUPPORTED : CM_SIDR_REJECT;
    cm_send_stateless(cm, route, &answer);
}

/* Returns a reject reason, with a cause, or 0. */
static enum cm_reject_reason check_request(const struct cm_route *route,
                                           const struct cm_message *request,
                                           const struct cm_endpoint *listener)
{
    enum ibv_qp_type type = answering_qp_type(request);
    if (!type || (listener->qp_type && listener->qp_type != type)) {
        cause_set("a request needs a QP of type %d, but the listener on port %u is for type %d",
                  type, listener->local.port, listener->qp_type);
        return type ? CM_REJECT_CONSUMER : CM_REJECT_INVALID_TRANSPORT_TYPE;
    }
    if (request->kind == CM_SIDR_REQ)
        return 0;
    if (!IN6_ARE_ADDR_EQUAL(&request->local_gid, &route->path.destination_gid) ||
        !IN6_ARE_ADDR_EQUAL(&request->remote_gid, &route->path.source_gid)) {
        cause_set("a request names other addresses than its packet has, as after NAT, which RoCE "
                  "cannot cross; --link iwarp can");
        return CM_REJECT_INVALID_GID;
    }
    if (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096) {
        cause_set("a request has the MTU code %u, which does not exist", request->mtu);
        return CM_REJECT_INVALID_MTU;
    }
    return 0;
}

/* Linux accepts such a request, and small messages pass. */
static void warn_of_mtu(struct cm *cm, const struct cm_route *route, const struct cm_message *req)
{
    if (req->mtu <= route->port_mtu)
        return;
    cause_set("a request has a path MTU of %u bytes, but this port carries %u, so larger packets "
              "will be lost; give both interfaces the same MTU",
              128U << req->mtu, 128U << route->port_mtu);
    cm->environment->warn(cm, route);
}

static void take_req(struct cm_connection *connection, const struct cm_message *req)
{
    struct cm_path *path = &connection->route.path;
    path->flow_label = req->flow_label;
    path->mtu = req->mtu;
    path->rate = req->rate;
    path->traffic_class = req->traffic_class;
    path->hop_limit = req->hop_limit;
    path->service_level = req->service_level;
    path->packet_lifetime = req->ack_timeout ? req->ack_timeout - 1 : 0;
    connection->ack_timeout = path->packet_lifetime + 1;
    connection->remote_guid = req->ca_guid;
    connection->remote_qp_number = req->qp_number;
    connection->send_psn = req->starting_psn;
    cm_take_read_depths(connection, req);
    connection->retry_count = req->retry_count;
    connection->rnr_retry_count = req->rnr_retry_count;
}

static struct cm_endpoint *spawn(struct cm_endpoint *listener, const struct cm_route *route,
                                 const struct cm_message *request)
{
    struct cm_address local = {AF_IB, route->path.source_gid, listener->local.port, 0};
    struct cm_address remote = {AF_IB, route->path.destination_gid, 0, 0};
    struct cm_ip_header header;
    if (listener->local.family != AF_IB && !cm_ip_header_decode(&header, request->private_data)) {
        local.family = remote.family = header.ip_version == 4 ? AF_INET : AF_INET6;
        local.ip = header.destination;
        remote.ip = header.source;
        remote.port = header.source_port;
    }
    struct cm_endpoint *endpoint = listener->consumer->spawn(listener, &local, &remote);
    if (!endpoint)
        return NULL;
    endpoint->qp_type = answering_qp_type(request);
    endpoint->path = route->path;
    endpoint->device_index = route->device_index;
    endpoint->port_number = route->port_number;
    endpoint->gid_index = route->gid_index;
    return endpoint;
}

static void report_request(struct cm_connection *connection, const struct cm_message *request)
{
    uint8_t offset = connection->endpoint->local.family == AF_IB ? 0 : CM_IP_HEADER_SIZE;
    struct cm_event event = {
        .type = RDMA_CM_EVENT_CONNECT_REQUEST,
        .parameters = cm_private_data(request, offset),
        .ece = request->ece,
    };
    event.parameters.responder_resources = request->initiator_depth;
    event.parameters.initiator_depth = request->responder_resources;
    event.parameters.flow_control = request->flow_control;
    event.parameters.retry_count = request->retry_count;
    event.parameters.rnr_retry_count = request->rnr_retry_count;
    event.parameters.srq = request->srq;
    event.parameters.qp_num = request->qp_number;
    cm_report(connection, &event);
}

/* Short of memory or backlog, it does not answer, and the requester's next try may fare better. */
static void admit(struct cm *cm, const struct cm_route *route, const struct cm_message *request,
                  struct cm_endpoint *listener)
{
    bool datagram = request->kind == CM_SIDR_REQ;
    struct cm_connection *connection =
        cm_connection_create(cm, route, datagram ? CM_SIDR_REQ_RECEIVED : CM_REQ_RECEIVED);
    if (!connection)
        return;
    connection->qp_type = answering_qp_type(request);
    connection->transaction_id = request->transaction_id;
    connection->service_id = request->service_id;
    connection->remote_id = request->local_id;
    cm_index_remote_id(connection);
    /* Otherwise the same request, sent again, would pass for a new one. */
    if (!connection->in_remote_ids) {
        cm_connection_free(connection);
        return;
    }
    if (!datagram) {
        warn_of_mtu(cm, route, request);
        take_req(connection, request);
        if (!cm_take_remote_qp(connection)) {
            cm_send_rej(connection, CM_REJECT_STALE_CONNECTION);
            return;
        }
    }
    struct cm_endpoint *endpoint = spawn(listener, &connection->route, request);
    if (!endpoint) {
        cm_connection_free(connection);
        return;
    }
    cm_connection_attach(connection, endpoint);
    report_request(connection, request);
}

static void on_duplicate(struct cm_connection *connection)
{
    enum cm_kind answer = connection->last_sent.kind;
    if (connection->state == CM_REQ_RECEIVED)
        cm_send_mra(connection, CM_SUBJECT_REQ);
    else if (connection->state == CM_REP_SENT || answer == CM_REJ || answer == CM_SIDR_REP)
        cm_resend(connection);
}

void cm_on_request(struct cm *cm, const struct cm_route *route, const struct cm_message *request)
{
    struct cm_connection *connection = cm_find_remote_id(cm, route, request->local_id);
    if (connection) {
        on_duplicate(connection);
        return;
    }
    struct cm_endpoint *listener = cm->environment->find_listener(cm, request);
    enum cm_reject_reason reason =
        listener ? check_request(route, request, listener) : CM_REJECT_INVALID_SERVICE_ID;
    if (!reason) {
        admit(cm, route, request, listener);
        return;
    }
    if (listener)
        cm->environment->warn(cm, route);
    refuse_request(cm, route, request, reason);
}

static int send_rep(struct cm_connection *connection, const struct rdma_conn_param *parameters)
{
    struct cm_message rep = cm_compose(connection, CM_REP);
    int error =
        cm_set_private_data(&rep, 0, parameters->private_data, parameters->private_data_len);
    if (error)
        return error;
    connection->local_qp_number = parameters->qp_num;
    connection->responder_resources = parameters->responder_resources;
    connection->initiator_depth = parameters->initiator_depth;
    rep.ece = connection->endpoint->ece;
    rep.ca_guid = connection->route.ca_guid;
    rep.starting_psn = connection->receive_psn;
    rep.responder_resources = parameters->responder_resources;
    rep.target_ack_delay = TARGET_ACK_DELAY;
    rep.rnr_retry_count = (uint8_t)min_u32(parameters->rnr_retry_count, 7);
    if (connection->qp_type == IBV_QPT_XRC_RECV) {
        rep.ee_context = parameters->qp_num;
        rep.srq = 1;
    } else {
        rep.qp_number = parameters->qp_num;
        rep.initiator_depth = parameters->initiator_depth;
        rep.flow_control = parameters->flow_control != 0;
        rep.srq = parameters->srq != 0;
    }
    cm_send_until_answered(connection, CM_REP_SENT, &rep);
    return 0;
}

int cm_send_sidr_rep(struct cm_connection *connection, enum cm_sidr_status status,
                     const struct rdma_conn_param *parameters)
{
    struct cm_message rep = cm_compose(connection, CM_SIDR_REP);
    int error =
        cm_set_private_data(&rep, 0, parameters->private_data, parameters->private_data_len);
    if (error)
        return error;
    rep.reason = (uint16_t)status;
    rep.service_id = connection->service_id;
    if (status == CM_SIDR_SUCCESS) {
        rep.qp_number = parameters->qp_num;
        rep.qkey = connection->endpoint->qkey;
    }
    cm_enter_timewait(connection);
    cm_send(connection, &rep);
    return 0;
}

int cm_accept(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters)
{
    struct cm_connection *connection = endpoint->state;
    enum cm_state state = connection ? connection->state : CM_TIMEWAIT;
    if (state == CM_REQ_RECEIVED && parameters)
        return send_rep(connection, parameters);
    if (state == CM_SIDR_REQ_RECEIVED)
        return cm_send_sidr_rep(connection, CM_SIDR_SUCCESS,
                                parameters ? parameters : &(struct rdma_conn_param){0});
    if (state != CM_REP_RECEIVED || parameters)
        return refuse(EINVAL, "no %s awaits an answer: it has had one, or the peer has withdrawn",
                      parameters ? "request" : "reply");
    cm_send_rtu(connection);
    return 0;
}

void cm_on_rtu(struct cm_connection *connection)
{
    if (connection->state != CM_REP_SENT)
        return;
    cm_stop_retries(connection, CM_ESTABLISHED);
    cm_peer_watch(connection);
    cm_report(connection, &(struct cm_event){.type = RDMA_CM_EVENT_ESTABLISHED});
}

int cm_establish(struct cm_endpoint *endpoint)
{
    struct cm_connection *connection = endpoint->state;
    if (connection && connection->state == CM_ESTABLISHED)
        return refuse(EISCONN, "the connection is established already");
    if (!connection || connection->state != CM_REP_SENT)
        return refuse(EINVAL, "the identifier has not accepted a request");
    cm_on_rtu(connection);
    return 0;
}
