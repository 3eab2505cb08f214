/* A DC initiator: turning from one target to the next, and what its packets say of that. */
#include "base/random.h"
#include "core/dc.h"
#include "protocol/ib/dc.h"

/* A seed gives successive processes the same numbers, so the time goes in too. */
static void start_afresh(struct connection *connection)
{
    struct hca *hca = connection->qp->hca;
    uint64_t state = random_next(&hca->random) ^ hca_now(hca);
    connection->dc.incarnation = random_next(&state) >> DC_RUN_BITS;
    connection->dc.run = 0;
}

static void start_run(struct connection *connection, const struct dc_address *address)
{
    if (connection->dc.run == 0 || connection->dc.run == DC_LAST_RUN)
        start_afresh(connection);
    connection->dc.run++;
    connection->dc.key = address->key;
    connection->promised = connection->excused = false;
    list_remove(&connection->waiting);
    list_remove(&connection->for_room);
    dc_connect(connection->qp, address);
    connection_find_route(connection);
}

bool dc_turn_to(struct connection *connection, const struct request *request)
{
    const struct qp *qp = connection->qp;
    const struct dc_address *address = dc_address_of(qp, request);
    if (connection->dc.run == 0 || connection->dc.key != address->key ||
        !dc_is_connected_to(qp, address)) {
        if (qp->sq.done != qp->sq.next)
            return false;
        /* Leaving a path may free it, so that waits for the end of the path's own loop. */
        if (connection->flight.path && connection->flight.path->served == connection) {
            connection_wait(connection, connection->route.link);
            return false;
        }
        start_run(connection, address);
    }
    if (connection->unacknowledged == connection->highest)
        connection->dc_busy_since = hca_now(qp->hca);
    return true;
}

void dc_describe(const struct connection *connection, struct dc_header *header)
{
    const struct qp *qp = connection->qp;
    *header = connection->dc;
    header->initiator = qp->number;
    header->oldest_psn = connection->unacknowledged;
    if (connection->unacknowledged == connection->highest)
        return;
    /* An RNR NAK has said that nothing from its packet on had been executed. */
    uint64_t now = hca_now(qp->hca);
    uint64_t since = min_u64(max_u64(connection->dc_busy_since, connection->pause_ends), now);
    while (header->age < DC_AGE_UNKNOWN && now - since >= DC_AGE_UNIT << header->age)
        header->age++;
}

void dc_take_answer(struct connection *connection, const struct packet *packet)
{
    if (packet->dc.incarnation == connection->dc.incarnation &&
        packet->dc.run == connection->dc.run)
        completer_take(connection, packet);
}
