/* Every way in which a connection ends: REJ, DREQ and DREP, a timeout, a peer's death. */
#include "protocol/cm/connection.h"

#include <errno.h>

#include "base/cause.h"

/* How long a DREQ is repeated after its identifier is gone. */
#define ORPHAN_PATIENCE (4 * SECOND)

static struct cm_message compose_rej(const struct cm_connection *connection, uint16_t reason)
{
    struct cm_message rej = cm_compose(connection, CM_REJ);
    rej.reason = reason;
    rej.subject = connection->state == CM_REQ_RECEIVED   ? CM_SUBJECT_REQ
                  : connection->state == CM_REP_RECEIVED ? CM_SUBJECT_REP
                                                         : CM_SUBJECT_OTHER;
    /* We may not know the peer's ID. It finds the connection by ours and our GUID. */
    if (reason == CM_REJECT_TIMEOUT) {
        rej.info_length = sizeof(rej.reject_info);
        rej.reject_info = connection->route.ca_guid;
    }
    return rej;
}

static void send_last(struct cm_connection *connection, const struct cm_message *message)
{
    cm_enter_timewait(connection);
    cm_send(connection, message);
}

void cm_send_rej(struct cm_connection *connection, uint16_t reason)
{
    struct cm_message rej = compose_rej(connection, reason);
    send_last(connection, &rej);
}

static void send_drep(struct cm_connection *connection)
{
    struct cm_message drep = cm_compose(connection, CM_DREP);
    send_last(connection, &drep);
}

static void send_dreq(struct cm_connection *connection)
{
    connection->transaction_id++;
    struct cm_message dreq = cm_compose(connection, CM_DREQ);
    dreq.qp_number = connection->remote_qp_number;
    cm_peer_unwatch(connection);
    cm_forget_remote_qp(connection);
    cm_send_until_answered(connection, CM_DREQ_SENT, &dreq);
}

static void report_disconnected(struct cm_connection *connection, int status)
{
    if (connection->disconnected)
        return;
    connection->disconnected = true;
    cm_report(connection, &(struct cm_event){.type = RDMA_CM_EVENT_DISCONNECTED, .status = status});
}

static bool is_in_handshake(const struct cm_connection *connection)
{
    return connection->state <= CM_REP_RECEIVED;
}

int cm_reject(struct cm_endpoint *endpoint, uint8_t reason, const void *private_data,
              uint8_t length)
{
    struct cm_connection *connection = endpoint->state;
    if (connection && connection->state == CM_SIDR_REQ_RECEIVED)
        return cm_send_sidr_rep(
            connection, CM_SIDR_REJECT,
            &(struct rdma_conn_param){.private_data = private_data, .private_data_len = length});
    if (!connection || !is_in_handshake(connection))
        return refuse(EINVAL, "no request awaits an answer: it has had one, or was withdrawn");
    struct cm_message rej = compose_rej(connection, reason);
    int error = cm_set_private_data(&rej, 0, private_data, length);
    if (!error)
        send_last(connection, &rej);
    return error;
}

/* As on Linux, this succeeds in whatever state the handshake has reached. */
int cm_disconnect(struct cm_endpoint *endpoint)
{
    struct cm_connection *connection = endpoint->state;
    if (!endpoint->used)
        return refuse(EINVAL, "the identifier was never connected");
    if (connection && connection->state == CM_ESTABLISHED)
        send_dreq(connection);
    else if (connection && connection->state == CM_DREQ_RECEIVED)
        send_drep(connection);
    return 0;
}

void cm_release(struct cm_endpoint *endpoint)
{
    struct cm_connection *connection = endpoint->state;
    if (!connection)
        return;
    cm_disconnect(endpoint);
    endpoint->state = NULL;
    connection->endpoint = NULL;
    if (connection->state == CM_DREQ_SENT)
        connection->deadline = connection->first_sent + ORPHAN_PATIENCE;
    else if (connection->state == CM_SIDR_REQ_SENT)
        cm_connection_free(connection);
    else if (connection->state == CM_SIDR_REQ_RECEIVED)
        cm_send_sidr_rep(connection, CM_SIDR_REJECT, &(struct rdma_conn_param){0});
    else if (is_in_handshake(connection))
        cm_send_rej(connection,
                    connection->state == CM_REQ_SENT ? CM_REJECT_TIMEOUT : CM_REJECT_CONSUMER);
}

void cm_release_all(struct cm *cm)
{
    list_for_each (struct cm_connection, connection, &cm->connections, link)
        if (connection->endpoint)
            cm_release(connection->endpoint);
}

void cm_explain_refusal(struct cm_connection *connection, uint16_t reason)
{
    struct cm *cm = connection->cm;
    cause_set("%s", cm_reject_reason_text(reason));
    if (reason == CM_REJECT_INVALID_SERVICE_ID && cm_is_request(&connection->last_sent) &&
        cm->environment->explain_absence)
        cm->environment->explain_absence(cm, &connection->route, &connection->last_sent);
}

void cm_on_rej(struct cm_connection *connection, const struct cm_message *rej)
{
    if (!is_in_handshake(connection) && connection->state != CM_ESTABLISHED &&
        connection->state != CM_DREQ_SENT)
        return;
    /* A request is repeated, so a refusal of a late copy can follow the first one's success. */
    if (rej->subject == CM_SUBJECT_REQ && connection->state != CM_REQ_SENT)
        return;
    if (rej->reason == CM_REJECT_INVALID_SERVICE_ID && connection->state == CM_REQ_SENT &&
        cm_wait_for_listener(connection))
        return;
    cm_enter_timewait(connection);
    cm_explain_refusal(connection, rej->reason);
    cm_report(connection, &(struct cm_event){.type = RDMA_CM_EVENT_REJECTED,
                                             .status = rej->reason,
                                             .parameters = cm_private_data(rej, 0)});
}

void cm_on_dreq(struct cm_connection *connection, const struct cm_message *dreq)
{
    if (dreq->qp_number != connection->local_qp_number)
        return;
    /* If the RTU was lost or overtaken, this proves that it was sent. */
    cm_on_rtu(connection);
    switch (connection->state) {
    case CM_ESTABLISHED:
        /* The DREP waits until the program has stopped its QP and disconnects too. */
        connection->transaction_id = dreq->transaction_id;
        cm_stop_retries(connection, CM_DREQ_RECEIVED);
        cm_peer_unwatch(connection);
        cm_forget_remote_qp(connection);
        report_disconnected(connection, 0);
        break;
    case CM_DREQ_SENT:
        connection->transaction_id = dreq->transaction_id;
        send_drep(connection);
        report_disconnected(connection, 0);
        break;
    case CM_TIMEWAIT: {
        struct cm_message drep = cm_compose_answer(dreq, CM_DREP);
        cm_send_stateless(connection->cm, &connection->route, &drep);
        break;
    }
    default:
        break;
    }
}

void cm_on_drep(struct cm_connection *connection)
{
    if (connection->state != CM_DREQ_SENT)
        return;
    cm_enter_timewait(connection);
    report_disconnected(connection, 0);
}

void cm_on_timeout(struct cm_connection *connection)
{
    bool disconnecting = connection->state == CM_DREQ_SENT;
    cause_set("the %s had no answer in %u s%s", cm_kind_name(connection->last_sent.kind),
              (unsigned)((connection->deadline - connection->first_sent) / SECOND),
              disconnecting || connection->acknowledged
                  ? ": the peer's program may not be reading its events"
                  : "");
    if (!disconnecting && !connection->acknowledged)
        connection->cm->environment->explain_silence(connection->cm, &connection->route);
    cm_enter_timewait(connection);
    if (disconnecting)
        report_disconnected(connection, -ETIMEDOUT);
    else
        cm_report(connection,
                  &(struct cm_event){.type = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT});
}

/* The cases mirror cm_release(), which is what a kernel does for a dead process. */
void cm_on_peer_gone(struct cm_connection *connection)
{
    struct cm_message last = {.kind = CM_REJ, .subject = CM_SUBJECT_OTHER};
    switch (connection->state) {
    case CM_REQ_RECEIVED:
    case CM_REP_SENT:
        last.reason = CM_REJECT_TIMEOUT;
        cm_on_rej(connection, &last);
        break;
    case CM_REQ_SENT:
    case CM_REP_RECEIVED:
        last.reason = CM_REJECT_CONSUMER;
        cm_on_rej(connection, &last);
        break;
    case CM_ESTABLISHED:
        last = cm_compose(connection, CM_DREQ);
        last.qp_number = connection->local_qp_number;
        cm_on_dreq(connection, &last);
        break;
    case CM_DREQ_SENT:
        cm_on_drep(connection);
        break;
    case CM_SIDR_REQ_SENT:
        cm_on_sidr_rep(connection,
                       &(struct cm_message){.kind = CM_SIDR_REP, .reason = CM_SIDR_REJECT});
        break;
    default:
        break;
    }
}

bool cm_take_remote_qp(struct cm_connection *connection)
{
    struct cm_connection *stale = cm_index_remote_qp(connection);
    if (!stale)
        return true;
    /* A killed softhca process sends no DREQ, and its successor may get the same QP numbers before
     * we notice. On Linux the successor would have connected. */
    bool succeeded = cm_peer_is_distant_kin(connection);
    if (stale->state == CM_ESTABLISHED)
        send_dreq(stale);
    else if (succeeded)
        cm_on_peer_gone(stale);
    return succeeded && !cm_index_remote_qp(connection);
}
