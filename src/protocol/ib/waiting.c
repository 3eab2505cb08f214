/* QPs that wait within a host, at no cost: for room in a link, or for a receive at their peer.
 *
 * A responder that sends an RNR NAK within a host can promise to say when it has a receive. A
 * requester that would retry for ever then sends again once its RNR timer has run and it has been
 * told, instead of at every turn of that timer. */
#include "protocol/ib/connection.h"

void connection_wait_for_room(struct connection *connection, struct route *route)
{
    struct list *line = route->line;
    route->line = NULL;
    if (route->awaits_pacer) {
        route->awaits_pacer = false;
    } else if (!line) {
        connection_wait(connection, route->link);
    } else if (!list_is_linked(&connection->for_room) || connection->line != line) {
        list_remove(&connection->for_room);
        list_append(line, &connection->for_room);
        connection->line = line;
    }
}

static void prefetch(const void *start, size_t length)
{
    for (size_t offset = 0; offset < length; offset += CACHE_LINE)
        __builtin_prefetch((const char *)start + offset);
}

/* In a long line each QP has left the cache by its turn. So it is fetched during the three turns
 * before: first its connection, then the QP that this names, then that QP's queues. */
static void look_ahead(const struct list *line)
{
    const struct list *node = line->next->next;
    for (int distance = 1; distance <= 3 && node != line; distance++) {
        const struct connection *connection = container_of(node, struct connection, for_room);
        if (distance == 3) {
            prefetch(connection, offsetof(struct connection, answers));
            return;
        }
        const struct qp *qp = connection->qp;
        if (distance == 2) {
            prefetch(qp, offsetof(struct qp, inbound.receive));
        } else {
            prefetch(send_queue_at(&qp->sq, qp->sq.next), 2 * CACHE_LINE);
            prefetch(qp->rq.slots, CACHE_LINE);
        }
        node = node->next;
    }
}

void ib_serve_first(struct list *line)
{
    look_ahead(line);
    struct connection *connection = container_of(list_pop(line), struct connection, for_room);
    connection_serve(connection);
    /* It may have turned to a target on another link. */
    if (unlikely(connection->service == SERVICE_DC))
        route_flush(&connection->route);
}

void ib_dissolve_line(struct list *line, struct link *link)
{
    for (struct list *node; (node = list_pop(line));)
        connection_wait(container_of(node, struct connection, for_room), link);
}

static bool is_near(const struct connection *connection)
{
    return connection->route.link && connection->route.link->same_host;
}

void connection_note_starved(struct connection *connection, const struct packet *request)
{
    bool promises = is_near(connection) && request->source_qp == connection->qp->attr.dest_qp_num &&
                    receive_queue_await(connection->qp);
    ib_send_notice(connection->ib, request, promises ? NOTICE_PROMISE : NOTICE_CAUSE);
}

bool connection_announce_receive(struct qp *qp)
{
    struct connection *connection = qp->transport_state;
    if (!connection->discarding || !is_near(connection))
        return false;
    ib_send_notice(
        connection->ib,
        &(struct packet){.source_qp = qp->attr.dest_qp_num, .destination_qp = qp->number},
        NOTICE_READY);
    route_flush(&connection->route);
    return true;
}

void connection_take_readiness(struct connection *connection, enum notice notice)
{
    struct qp *qp = connection->qp;
    connection->promised = notice == NOTICE_PROMISE;
    if (notice != NOTICE_READY || !connection->paused)
        return;
    if (hca_now(qp->hca) < connection->pause_ends) {
        timer_start(&qp->engine->timers, &connection->timer, connection->pause_ends);
        return;
    }
    timer_stop(&qp->engine->timers, &connection->timer);
    connection->paused = false;
    connection_wait(connection, connection->route.link);
}
