/* Peers that die. A kernel disconnects for a killed process; a softhca process has none to do so.
 *
 * On the same host the device sees the process go. A softhca process on another host is probed
 * once a second, with a repeated RTU of one of its connections. A living peer ignores that. For a
 * dead one, another process of its host answers, or the host's ICMP error stands in. */
#include "protocol/cm/connection.h"

#include <stdlib.h>

#define PROBE_INTERVAL SECOND

/* A GUID begins with its maker's number. */
#define GUID_MAKER_SHIFT 40

/* The additional information of a REJ that speaks for a whole process. */
#define PROCESS_IS_GONE UINT64_C(0x676f6e6500000000)

struct cm_peer {
    struct cm *cm;
    struct list link;
    struct in6_addr gid;
    uint32_t node;
    struct list connections; /* Never empty. */
    struct timer timer;
};

bool cm_peer_is_distant_kin(const struct cm_connection *connection)
{
    return !connection->route.same_host && connection->remote_guid >> GUID_MAKER_SHIFT ==
                                               connection->route.ca_guid >> GUID_MAKER_SHIFT;
}

static bool is_with(const struct cm_connection *connection, const struct in6_addr *gid,
                    uint32_t node)
{
    return cm_id_node(connection->remote_id) == node &&
           IN6_ARE_ADDR_EQUAL(&connection->route.path.destination_gid, gid);
}

static void schedule_probe(struct cm_peer *peer, uint64_t delay)
{
    timer_start(peer->cm->timers, &peer->timer, peer->cm->environment->now(peer->cm) + delay);
}

/* The oldest connection is the one that a predecessor with the same node would have made. */
static void probe(struct timer *timer, uint64_t now)
{
    (void)now;
    struct cm_peer *peer = container_of(timer, struct cm_peer, timer);
    struct cm_connection *oldest =
        container_of(peer->connections.next, struct cm_connection, peer_link);
    struct cm_message rtu = cm_compose(oldest, CM_RTU);
    schedule_probe(peer, PROBE_INTERVAL);
    cm_send_stateless(peer->cm, &oldest->route, &rtu);
}

static struct cm_peer *peer_of(const struct cm_connection *connection)
{
    struct cm *cm = connection->cm;
    list_for_each (struct cm_peer, known, &cm->peers, link)
        if (is_with(connection, &known->gid, known->node))
            return known;

    struct cm_peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return NULL;
    peer->cm = cm;
    peer->gid = connection->route.path.destination_gid;
    peer->node = cm_id_node(connection->remote_id);
    list_init(&peer->connections);
    list_append(&cm->peers, &peer->link);
    peer->timer.fire = probe;
    schedule_probe(peer, PROBE_INTERVAL);
    return peer;
}

void cm_peer_watch(struct cm_connection *connection)
{
    if (cm_peer_is_distant_kin(connection))
        connection->peer = peer_of(connection);
    if (connection->peer)
        list_append(&connection->peer->connections, &connection->peer_link);
}

void cm_peer_unwatch(struct cm_connection *connection)
{
    struct cm_peer *peer = connection->peer;
    connection->peer = NULL;
    list_remove(&connection->peer_link);
    if (!peer || !list_is_empty(&peer->connections))
        return;
    timer_stop(peer->cm->timers, &peer->timer);
    list_remove(&peer->link);
    free(peer);
}

static void lose_process(const struct cm_connection *connection)
{
    const struct in6_addr gid = connection->route.path.destination_gid;
    uint32_t node = cm_id_node(connection->remote_id);
    list_for_each (struct cm_connection, other, &connection->cm->connections, link)
        if (is_with(other, &gid, node))
            cm_on_peer_gone(other);
}

/* A host sends one ICMP error a second, and a QP's retries can draw every one of them. */
void cm_qp_unreachable(struct cm *cm, const struct in6_addr *gid, uint32_t qp_number)
{
    const struct cm_connection *connection = cm_find_remote_qp(cm, gid, qp_number);
    if (connection && connection->peer)
        lose_process(connection);
}

void cm_on_unknown_to_peer(struct cm_connection *connection, const struct cm_message *rej)
{
    if (rej->reject_info == PROCESS_IS_GONE && cm_peer_is_distant_kin(connection)) {
        lose_process(connection);
        return;
    }
    /* Its other connections are in doubt too. */
    if (connection->peer)
        schedule_probe(connection->peer, 0);
    cm_on_peer_gone(connection);
}

void cm_process_ended(struct cm *cm, uint32_t node)
{
    list_for_each (struct cm_connection, connection, &cm->connections, link)
        if (connection->route.same_host && connection->route.node == node)
            cm_on_peer_gone(connection);
}

bool cm_answer_unknown(const struct cm_message *message, struct cm_message *answer)
{
    switch (message->kind) {
    case CM_REQ:
        *answer = cm_compose_answer(message, CM_REJ);
        answer->reason = CM_REJECT_INVALID_SERVICE_ID;
        return true;
    case CM_SIDR_REQ:
        *answer = cm_compose_answer(message, CM_SIDR_REP);
        answer->reason = CM_SIDR_UNSUPPORTED;
        return true;
    case CM_REP:
    case CM_RTU:
        *answer = cm_compose_answer(message, CM_REJ);
        answer->reason = CM_REJECT_INVALID_COMMUNICATION_ID;
        return true;
    case CM_DREQ:
        *answer = cm_compose_answer(message, CM_DREP);
        return true;
    default:
        return false;
    }
}

bool cm_answer_for_absent(const struct cm_message *message, struct cm_message *answer)
{
    if (!cm_answer_unknown(message, answer))
        return false;
    if (answer->kind == CM_REJ && answer->reason == CM_REJECT_INVALID_COMMUNICATION_ID) {
        answer->info_length = sizeof(answer->reject_info);
        answer->reject_info = PROCESS_IS_GONE;
    }
    return true;
}
