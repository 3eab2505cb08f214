/* The InfiniBand transport as the core and the links see it. */
#include <errno.h>
#include <stdlib.h>

#include "core/subnet.h"
#include "protocol/ib/dc.h"

enum send_result route_send(struct route *route, struct packet *packet, struct buffer *payload,
                            uint32_t limit)
{
    struct link *link = route->link;
    bool faulty = unlikely(route->ib->hca->faults);
    if (payload->length > packet->mtu) {
        uint64_t capacity = link ? link->ops->capacity(link, route, packet, payload) : UINT32_MAX;
        if (unlikely(route->paced))
            limit = min_u32(limit, route_paced_run(route, packet, payload->length));
        capacity = min_u64(capacity, (uint64_t)(faulty ? 1 : limit) * packet->mtu);
        if (payload->length > capacity) {
            buffer_slice(payload, payload, 0, (uint32_t)capacity);
            packet->fragment.flags &= FRAGMENT_FIRST;
        }
    }
    packet->fragment.payload.length = payload->length;
    if (unlikely(route->paced) && !route_pace(route, packet))
        return SEND_BLOCKED;
    if (unlikely(route->port->state != IBV_PORT_ACTIVE)) {
        cause_set("port %u is %s", route->port->number,
                  route->port->state == IBV_PORT_DOWN ? "down" : "not yet active");
        link = NULL;
    }
    enum send_result result = unlikely(!link) ? SEND_LOST
                              : faulty        ? route_send_faulty(route, packet, payload)
                                              : link->ops->send(link, route, packet, payload);
    if (likely(result == SEND_DONE))
        port_tally_sent(route->port, route->ib->engine, packets_for(payload->length, packet->mtu),
                        payload->length);
    else if (result == SEND_LOST)
        port_tally(route->port, COUNTER_SEND_DISCARDS, 1);
    return result;
}

void route_flush(const struct route *route)
{
    if (route->link)
        route->link->ops->flush(route->link);
}

void connection_wait(struct connection *connection, struct link *link)
{
    if (link && !list_is_linked(&connection->waiting))
        list_append(&link->waiting, &connection->waiting);
}

OUT_OF_LINE void connection_find_route(struct connection *connection)
{
    const struct qp *qp = connection->qp;
    congestion_leave(connection);
    connection->route =
        (struct route){.ib = connection->ib, .port = qp->port, .window = UNROUTED_WINDOW};
    connection->ib->find_route(connection->ib, &qp->path, &connection->route);
    if (connection->route.link &&
        !subnet_has_qp_at(qp->hca, qp->path.destination_lid, qp->attr.dest_qp_num))
        connection->route.link = NULL;
    connection->route.with_path = qp->has_alternate || connection->service == SERVICE_DC;
    connection->route.paced = qp->paced;
    if (qp->hca->delay_line)
        route_widen_for_delay(&connection->route);
    if (congestion_join(connection) < 0)
        connection->route.link = NULL;
}

void ib_send_notice(struct ib_transport *ib, const struct packet *about, enum notice kind)
{
    if (!ib->same_host || about->source_qp == QPN_UNKNOWN)
        return;
    char text[CAUSE_SIZE];
    uint32_t length = kind == NOTICE_READY ? 0 : (uint32_t)strlen(cause_text());
    memcpy(text, cause_text(), length);
    text[length] = '\0';
    struct buffer payload;
    buffer_from_memory(&payload, text, length);
    struct packet notice = {.fragment = {.operation = OPERATION_NOTICE, .payload.length = length},
                            .syndrome = (uint8_t)kind,
                            .mtu = (uint16_t)mtu_bytes(IBV_MTU_4096),
                            .destination_qp = about->source_qp,
                            .source_qp = about->destination_qp,
                            .path = &(struct path){.global = false}};
    struct route route = {.link = ib->same_host};
    if (route.link->ops->send(route.link, &route, &notice, &payload) == SEND_LOST)
        cause_set("%s", text);
}

bool packet_fits_mtu(const struct packet *packet, const struct qp *qp)
{
    uint32_t length = packet->fragment.payload.length;
    uint32_t sent_as = packet->mtu ? min_u32(length, packet->mtu) : length;
    bool whole = packet->fragment.flags & FRAGMENT_LAST && sent_as == length;
    if (likely(whole ? length <= qp->mtu
                     : sent_as == qp->mtu &&
                           (packet->fragment.flags & FRAGMENT_LAST || length % qp->mtu == 0)))
        return true;
    if (packet->mtu)
        cause_set(
            "the path MTUs differ: %u on QP %#x, and %u on QP %#x; use the smaller at both ends",
            packet->mtu, packet->source_qp, qp->mtu, qp->number);
    else
        cause_set(
            "a packet brought %u bytes to QP %#x, whose path MTU is %u: both ends need the same",
            length, qp->number, qp->mtu);
    return false;
}

static void send_requests(struct connection *connection)
{
    if (connection->service == SERVICE_UD)
        datagrams_send(connection);
    else
        ib_send_requests(connection);
}

void connection_serve(struct connection *connection)
{
    ib_respond(connection);
    if (connection->qp->sq.next != connection->qp->sq.posted || connection->flight.repairing)
        send_requests(connection);
}

HOT OUT_OF_LINE void ib_serve(struct link *link)
{
    if (link->congestion)
        congestion_serve(link->congestion);
    struct list turn;
    list_move_all(&turn, &link->waiting);
    for (struct list *node; (node = list_pop(&turn));) {
        struct connection *connection = container_of(node, struct connection, waiting);
        connection_serve(connection);
        if (unlikely(connection->route.link != link))
            route_flush(&connection->route);
    }
    link->ops->flush(link);
}

static HOT void progress(struct qp *qp)
{
    struct connection *connection = qp->transport_state;
    send_requests(connection);
    route_flush(&connection->route);
}

static uint8_t service_of(enum ibv_qp_type type)
{
    return type == IBV_QPT_RC    ? SERVICE_RC
           : type == IBV_QPT_UC  ? SERVICE_UC
           : type == IBV_QPT_UD  ? SERVICE_UD
           : qp_type_is_dc(type) ? SERVICE_DC
                                 : SERVICE_XRC;
}

void connection_start(struct connection *connection, struct qp *qp, struct ib_transport *ib)
{
    *connection = (struct connection){.qp = qp,
                                      .ib = ib,
                                      .service = service_of(qp->init.type),
                                      .timer.fire = completer_time_out,
                                      .nak_owed = NO_NAK};
    qp->transport_state = connection;
}

static int create(struct transport *transport, struct qp *qp)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return refuse(ENOMEM, "there is no memory for another QP");
    connection_start(connection, qp, container_of(transport, struct ib_transport, transport));
    return 0;
}

void connection_settle(struct connection *connection)
{
    struct link *link = connection->route.link;
    if (!link)
        return;
    ib_respond(connection);
    link->ops->flush(link);
    if (link->ops->recall)
        link->ops->recall(link, &connection->route, connection->qp);
}

void connection_stop(struct connection *connection)
{
    timer_stop(&connection->qp->engine->timers, &connection->timer);
    list_remove(&connection->waiting);
    list_remove(&connection->for_room);
    pacer_reset(&connection->request_pacer);
    pacer_reset(&connection->response_pacer);
    congestion_leave(connection);
}

static void disown(struct qp *qp)
{
    dc_forget_initiators(qp->transport_state, false);
    connection_stop(qp->transport_state);
    free(qp->transport_state);
}

static void tidy_links(const struct connection *connection)
{
    struct link *links[] = {connection->ib->same_host, connection->ib->wire};
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        if (links[i] && links[i]->ops->tidy)
            links[i]->ops->tidy(links[i]);
}

static void destroy(struct qp *qp)
{
    dc_forget_initiators(qp->transport_state, true);
    connection_settle(qp->transport_state);
    tidy_links(qp->transport_state);
    disown(qp);
}

static void modified(struct qp *qp, enum ibv_qp_state old_state, int mask)
{
    (void)old_state;
    struct connection *connection = qp->transport_state;
    bool stopping = qp->state == IBV_QPS_RESET || qp->state >= IBV_QPS_SQE;
    if (stopping || mask & ~(IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY))
        connection_settle(connection);
    if (stopping) {
        timer_stop(&qp->engine->timers, &connection->timer);
        connection->paused = false;
        congestion_halt(connection);
        dc_forget_initiators(connection, true);
    }
    if (qp->state == IBV_QPS_RESET) {
        connection_stop(connection);
        connection_start(connection, qp, connection->ib);
        tidy_links(connection);
    }
    /* After SQE, the PSNs of the requests that were flushed are skipped. */
    if (mask & IBV_QP_SQ_PSN || qp->state == IBV_QPS_SQE)
        connection->unacknowledged = connection->next = connection->highest = qp->attr.sq_psn;
    connection->route.with_path = qp->has_alternate || connection->service == SERVICE_DC;
    connection->route.paced = qp->paced;
    if (mask & IBV_QP_RATE_LIMIT)
        pacer_reset(&connection->request_pacer);
    if (mask & IBV_QP_AV && connection->service != SERVICE_DC) {
        connection_find_route(connection);
        struct link *link = connection->route.link;
        if (link && link->ops->prepare)
            link->ops->prepare(link, &connection->route, qp);
    }
}

void ib_transport_init(struct ib_transport *ib, struct hca *hca)
{
    ib->transport = (struct transport){.create = create,
                                       .destroy = destroy,
                                       .disown = disown,
                                       .modified = modified,
                                       .progress = progress,
                                       .announce_receive = connection_announce_receive};
    ib->hca = hca;
    ib->engine = hca_control(hca);
    list_init(&ib->delayed.packets);
}
