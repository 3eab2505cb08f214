#include "protocol/cm/connection.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "base/random.h"
#include "wire/packet.h"

static int compare_numbers(uint32_t a, uint32_t b)
{
    return (a > b) - (a < b);
}

static int compare_peers(const struct cm_connection *a, const struct cm_connection *b)
{
    return memcmp(&a->route.path.destination_gid, &b->route.path.destination_gid,
                  sizeof(struct in6_addr));
}

static int compare_local_ids(const void *left, const void *right)
{
    const struct cm_connection *a = left, *b = right;
    return compare_numbers(a->local_id, b->local_id);
}

static int compare_remote_ids(const void *left, const void *right)
{
    const struct cm_connection *a = left, *b = right;
    int order = compare_numbers(a->remote_id, b->remote_id);
    return order ? order : compare_peers(a, b);
}

static int compare_remote_qps(const void *left, const void *right)
{
    const struct cm_connection *a = left, *b = right;
    int order = compare_numbers(a->remote_qp_number, b->remote_qp_number);
    return order ? order : compare_peers(a, b);
}

static struct cm_connection *connection_in(void *tree_node)
{
    return tree_node ? *(struct cm_connection **)tree_node : NULL;
}

void cm_init(struct cm *cm, const struct cm_environment *environment, struct timers *timers,
             uint32_t node, uint64_t seed)
{
    *cm = (struct cm){.environment = environment,
                      .timers = timers,
                      .node = node,
                      .max_read_depth = UINT8_MAX,
                      .random = seed};
    cm->next_id = (uint32_t)random_next(&cm->random);
    list_init(&cm->connections);
    list_init(&cm->peers);
}

void cm_take_read_depths(struct cm_connection *connection, const struct cm_message *message)
{
    uint8_t most = connection->cm->max_read_depth;
    connection->initiator_depth = (uint8_t)min_u32(message->responder_resources, most);
    connection->responder_resources = (uint8_t)min_u32(message->initiator_depth, most);
}

void cm_destroy(struct cm *cm)
{
    list_for_each (struct cm_connection, connection, &cm->connections, link)
        cm_connection_free(connection);
}

/* IDs count up from a random start, so that a peer in timewait never sees one come back. */
static uint32_t unused_id(struct cm *cm)
{
    uint32_t id;
    do
        id = cm->node << CM_ID_NODE_SHIFT | cm->next_id++ % (1U << CM_ID_NODE_SHIFT);
    while (cm_find_local_id(cm, id));
    return id;
}

struct cm_connection *cm_connection_create(struct cm *cm, const struct cm_route *route,
                                           enum cm_state state)
{
    struct cm_connection *connection = calloc(1, sizeof(*connection));
    if (connection)
        connection->local_id = unused_id(cm);
    if (!connection || !tsearch(connection, &cm->by_local_id, compare_local_ids)) {
        free(connection);
        cause_set("there is no memory for another connection");
        return NULL;
    }
    connection->cm = cm;
    connection->state = state;
    connection->route = *route;
    connection->transaction_id = random_next(&cm->random);
    connection->receive_psn = random_next(&cm->random) & PSN_MASK;
    connection->ack_timeout = (uint8_t)min_u32(route->path.packet_lifetime + 1U, 31);
    connection->timer.fire = cm_timer_fired;
    list_append(&cm->connections, &connection->link);
    return connection;
}

void cm_connection_free(struct cm_connection *connection)
{
    struct cm *cm = connection->cm;
    if (connection->endpoint)
        connection->endpoint->state = NULL;
    timer_stop(cm->timers, &connection->timer);
    cm_peer_unwatch(connection);
    cm_forget_remote_qp(connection);
    if (connection->in_remote_ids)
        tdelete(connection, &cm->by_remote_id, compare_remote_ids);
    tdelete(connection, &cm->by_local_id, compare_local_ids);
    list_remove(&connection->link);
    free(connection);
}

void cm_connection_attach(struct cm_connection *connection, struct cm_endpoint *endpoint)
{
    connection->endpoint = endpoint;
    endpoint->state = connection;
    endpoint->used = true;
}

struct cm_connection *cm_find_local_id(struct cm *cm, uint32_t local_id)
{
    struct cm_connection key;
    key.local_id = local_id;
    return connection_in(tfind(&key, &cm->by_local_id, compare_local_ids));
}

struct cm_connection *cm_find_remote_id(struct cm *cm, const struct cm_route *route,
                                        uint32_t remote_id)
{
    struct cm_connection key;
    key.remote_id = remote_id;
    key.route = *route;
    return connection_in(tfind(&key, &cm->by_remote_id, compare_remote_ids));
}

struct cm_connection *cm_find_remote_qp(struct cm *cm, const struct in6_addr *gid,
                                        uint32_t qp_number)
{
    struct cm_connection key;
    key.remote_qp_number = qp_number;
    key.route.path.destination_gid = *gid;
    return connection_in(tfind(&key, &cm->by_remote_qp, compare_remote_qps));
}

void cm_index_remote_id(struct cm_connection *connection)
{
    void *node = tsearch(connection, &connection->cm->by_remote_id, compare_remote_ids);
    connection->in_remote_ids = connection_in(node) == connection;
}

struct cm_connection *cm_index_remote_qp(struct cm_connection *connection)
{
    struct cm_connection *holder =
        connection_in(tsearch(connection, &connection->cm->by_remote_qp, compare_remote_qps));
    connection->in_remote_qps = holder == connection;
    return connection->in_remote_qps ? NULL : holder;
}

void cm_forget_remote_qp(struct cm_connection *connection)
{
    if (connection->in_remote_qps)
        tdelete(connection, &connection->cm->by_remote_qp, compare_remote_qps);
    connection->in_remote_qps = false;
}

void cm_report(struct cm_connection *connection, const struct cm_event *event)
{
    if (connection->endpoint)
        connection->endpoint->consumer->report(connection->endpoint, event);
}

struct rdma_conn_param cm_private_data(const struct cm_message *message, uint8_t offset)
{
    return (struct rdma_conn_param){
        .private_data = message->private_data + offset,
        .private_data_len = cm_private_data_size(message->kind) - offset,
    };
}

int cm_set_private_data(struct cm_message *message, uint8_t offset, const void *data,
                        uint8_t length)
{
    int room = cm_private_data_size(message->kind) - offset;
    if (length > room)
        return refuse(EINVAL, "%u bytes of private data do not fit in a %s, which has room for %d",
                      length, cm_kind_name(message->kind), room);
    if (length)
        memcpy(message->private_data + offset, data, length);
    return 0;
}
