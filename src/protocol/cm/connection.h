/* Private to this folder: a connection's state, the tables that find it, and its retries. */
#pragma once

#include "protocol/cm/cm.h"

/* What Linux asks of a peer, and grants it: about 4.3 s for an answer, 15 retries, and 69 s for a
 * program to make up its mind. */
#define CM_RESPONSE_TIMEOUT 20
#define CM_MAX_RETRIES      15
#define CM_SERVICE_TIMEOUT  24

/* IBA 12.9.5. An MRA changes only a deadline, so it has no states here. */
enum cm_state {
    CM_REQ_SENT,
    CM_REQ_RECEIVED,
    CM_REP_SENT,
    CM_REP_RECEIVED,
    CM_ESTABLISHED,
    CM_DREQ_SENT,
    CM_DREQ_RECEIVED,
    CM_SIDR_REQ_SENT,
    CM_SIDR_REQ_RECEIVED,
    CM_TIMEWAIT,
};

struct cm_connection {
    struct cm *cm;
    struct list link;
    struct cm_endpoint *endpoint; /* NULL once released. */
    enum cm_state state;
    struct cm_route route;
    uint32_t local_id, remote_id;
    uint64_t transaction_id; /* Of the exchange in progress. */
    bool in_remote_ids, in_remote_qps;
    bool disconnected; /* DISCONNECTED was reported, so TIMEWAIT_EXIT will be. */

    enum ibv_qp_type qp_type;
    uint64_t service_id, remote_guid;
    uint32_t local_qp_number, remote_qp_number;
    uint32_t send_psn, receive_psn;
    uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count, ack_timeout;

    struct cm_message last_sent; /* Sent again on a timeout, and in answer to a duplicate. */
    struct timer timer;
    uint64_t first_sent, interval, deadline;
    bool acknowledged; /* An MRA has come for last_sent. */
    bool warned;

    struct cm_peer *peer; /* While its process is being watched. */
    struct list peer_link;
};

/* connection.c */

/* Returns NULL, with a cause, if memory is short. */
struct cm_connection *cm_connection_create(struct cm *cm, const struct cm_route *route,
                                           enum cm_state state);
void cm_connection_free(struct cm_connection *connection);
void cm_connection_attach(struct cm_connection *connection, struct cm_endpoint *endpoint);

struct cm_connection *cm_find_local_id(struct cm *cm, uint32_t local_id);
struct cm_connection *cm_find_remote_id(struct cm *cm, const struct cm_route *route,
                                        uint32_t remote_id);
struct cm_connection *cm_find_remote_qp(struct cm *cm, const struct in6_addr *gid,
                                        uint32_t qp_number);
void cm_index_remote_id(struct cm_connection *connection);

/* Enters the peer's QP in its table, unless another connection has it: then returns that one. */
struct cm_connection *cm_index_remote_qp(struct cm_connection *connection);
void cm_forget_remote_qp(struct cm_connection *connection);

void cm_report(struct cm_connection *connection, const struct cm_event *event);

/* From a REQ or a REP. */
void cm_take_read_depths(struct cm_connection *connection, const struct cm_message *message);

/* The private data of a received message, as an event has it, less the first `offset` bytes. */
struct rdma_conn_param cm_private_data(const struct cm_message *message, uint8_t offset);

/* Fails with a cause if the data does not fit after the first `offset` bytes. */
int cm_set_private_data(struct cm_message *message, uint8_t offset, const void *data,
                        uint8_t length);

/* retry.c */

/* A message of the connection's current exchange. */
struct cm_message cm_compose(const struct cm_connection *connection, enum cm_kind kind);

/* An answer to a message, whatever connection it is of. */
struct cm_message cm_compose_answer(const struct cm_message *message, enum cm_kind kind);

void cm_send_stateless(struct cm *cm, const struct cm_route *route,
                       const struct cm_message *message);

/* Sends a message and remembers it. */
void cm_send(struct cm_connection *connection, const struct cm_message *message);
void cm_resend(struct cm_connection *connection);

/* Enters `state`, and sends a message until cm_stop_retries() or a timeout. */
void cm_send_until_answered(struct cm_connection *connection, enum cm_state state,
                            const struct cm_message *message);
void cm_stop_retries(struct cm_connection *connection, enum cm_state state);

/* Told that nothing listens: arranges to ask again, unless it has done so for long enough. */
bool cm_wait_for_listener(struct cm_connection *connection);
void cm_send_mra(struct cm_connection *connection, enum cm_subject subject);
void cm_on_mra(struct cm_connection *connection, const struct cm_message *mra);
void cm_enter_timewait(struct cm_connection *connection);
void cm_timer_fired(struct timer *timer, uint64_t now);

/* active.c */
void cm_on_rep(struct cm_connection *connection, const struct cm_message *rep);
void cm_on_sidr_rep(struct cm_connection *connection, const struct cm_message *rep);
void cm_send_rtu(struct cm_connection *connection);

/* passive.c */
void cm_on_request(struct cm *cm, const struct cm_route *route, const struct cm_message *request);
void cm_on_rtu(struct cm_connection *connection);
int cm_send_sidr_rep(struct cm_connection *connection, enum cm_sidr_status status,
                     const struct rdma_conn_param *parameters);

/* release.c */
void cm_send_rej(struct cm_connection *connection, uint16_t reason);

/* Records why the connection's request was refused. */
void cm_explain_refusal(struct cm_connection *connection, uint16_t reason);
void cm_on_rej(struct cm_connection *connection, const struct cm_message *rej);
void cm_on_dreq(struct cm_connection *connection, const struct cm_message *dreq);
void cm_on_drep(struct cm_connection *connection);
void cm_on_timeout(struct cm_connection *connection);

/* Reports what the peer's kernel would have brought about, had the peer had one. */
void cm_on_peer_gone(struct cm_connection *connection);

/* Takes the peer's QP for a new connection. An old one that has it is stale, and is disconnected
 * (IBA 12.9.8.3.1). Returns whether the new one may go on. */
bool cm_take_remote_qp(struct cm_connection *connection);

/* peer.c */

/* Whether the peer is a softhca process on another host. */
bool cm_peer_is_distant_kin(const struct cm_connection *connection);
void cm_peer_watch(struct cm_connection *connection);
void cm_peer_unwatch(struct cm_connection *connection);

/* Acts on a REJ that says that the peer does not know the connection. */
void cm_on_unknown_to_peer(struct cm_connection *connection, const struct cm_message *rej);

/* The answer to a message of a connection that is not here, if it has one. */
bool cm_answer_unknown(const struct cm_message *message, struct cm_message *answer);
