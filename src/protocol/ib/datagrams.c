/* UD: sending datagrams, and delivering them to a QP or to the members of a multicast group. */
#include "core/multicast.h"
#include "diagnostics/explain.h"
#include "protocol/ib/connection.h"
#include "wire/grh.h"

/* In datagrams: more than a ring holds. */
#define LATELY 8192

static enum send_result route_datagram(struct ib_transport *ib, struct port *port,
                                       struct packet *packet, struct buffer *payload,
                                       bool impatient, bool paced, struct route *route)
{
    *route = (struct route){.ib = ib, .port = port, .impatient = impatient, .paced = paced};
    ib->find_route(ib, packet->path, route);
    route->with_path = true;
    packet->service = SERVICE_UD;
    packet->mtu = (uint16_t)mtu_bytes(IBV_MTU_4096);
    enum send_result result = route_send(route, packet, payload, 1);
    if (result == SEND_DONE && packet->destination_qp == QPN_MULTICAST)
        port_tally(port, COUNTER_MULTICAST_SENT, 1);
    return result;
}

enum send_result ib_send_datagram(struct ib_transport *ib, struct port *port,
                                  const struct packet *packet, const struct buffer *payload)
{
    struct packet copy = *packet;
    struct buffer bytes;
    struct route route;
    buffer_slice(&bytes, payload, 0, payload->length);
    enum send_result result = route_datagram(ib, port, &copy, &bytes, false, false, &route);
    route_flush(&route);
    return result;
}

/* Whether the QP has lately sent to another lane, or is about to. */
static bool has_other_receivers(struct connection *connection, const struct request *request)
{
    const struct send_queue *queue = &connection->qp->sq;
    uint32_t lane = lane_of(request->datagram.qp_number);
    if (lane_of(send_queue_at(queue, queue->posted - 1)->datagram.qp_number) != lane ||
        (connection->last_lane && connection->last_lane != lane))
        connection->since_other_lane = LATELY;
    connection->last_lane = lane;
    return connection->since_other_lane > 0;
}

/* Returns false if the link has no room. */
static bool send_one(struct connection *connection, struct request *request, struct route *route)
{
    struct qp *qp = connection->qp;
    struct packet packet;
    struct buffer payload;
    requester_describe(request, &packet.fragment);
    connection_address(connection, &packet);
    packet.destination_qp = request->datagram.qp_number;
    packet.qkey = qkey_to_send(request->datagram.qkey, qp->attr.qkey);
    packet.path = &request->datagram.path;
    packet.psn = qp->attr.sq_psn;
    enum send_result result = requester_buffer(qp, request, 0, request->length, &payload)
                                  ? SEND_FAULT
                                  : route_datagram(connection->ib, qp->port, &packet, &payload,
                                                   has_other_receivers(connection, request),
                                                   qp->paced || packet.path->static_rate, route);
    if (result == SEND_BLOCKED) {
        connection_wait_for_room(connection, route);
        return false;
    }
    if (result == SEND_FAULT) {
        request_doom(qp, request, IBV_WC_LOC_PROT_ERR);
        return true;
    }
    if (result == SEND_LOST)
        explain("a datagram from QP %#x was dropped", qp->number);
    connection->since_other_lane -= connection->since_other_lane > 0;
    qp->attr.sq_psn = psn_add(qp->attr.sq_psn, 1);
    requester_advance(qp);
    return true;
}

OUT_OF_LINE void datagrams_send(struct connection *connection)
{
    struct qp *qp = connection->qp;
    for (bool completed = true; completed;) {
        struct route route = {0}, previous = {0};
        for (struct request *request; (request = requester_next(qp));) {
            bool sent = send_one(connection, request, &route);
            if (previous.link != route.link)
                route_flush(&previous);
            previous.link = route.link;
            if (!sent)
                break;
        }
        route_flush(&route);
        completed = qp->sq.done != qp->sq.next;
        while (qp->sq.done != qp->sq.next)
            requester_complete(qp);
    }
}

static bool check_address(struct qp *qp, const struct packet *packet)
{
    uint16_t lid = packet->path->destination_lid;
    if (unlikely(packet->qkey != qp->attr.qkey)) {
        cause_set("its Q_Key is %#x, and that of QP %#x is %#x", packet->qkey, qp->number,
                  qp->attr.qkey);
        port_tally(qp->port, COUNTER_BAD_QKEY, 1);
        return false;
    }
    if (unlikely(qp->port->lid && lid < LID_MULTICAST && !port_has_lid(qp->port, lid))) {
        cause_set("it is for LID %u, and QP %#x is on the port with LID %u", lid, qp->number,
                  qp->port->lid);
        port_tally(qp->port, COUNTER_RECEIVE_DISCARDS, 1);
        return false;
    }
    return true;
}

/* RoCE carries no service level. ConnectX adapters report the kind of IP header in its place, and
 * libraries rely on that to read the 40 bytes before the message. */
static uint8_t reported_level(const struct qp *qp, const struct path *path)
{
    enum {
        HEADER_IPV6 = 1,
        HEADER_IPV4 = 2
    };
    if (qp->hca->settings.link == LINK_IB)
        return path->service_level;
    return gid_is_ipv4(&path->source) ? HEADER_IPV4 : HEADER_IPV6;
}

static void deliver(struct qp *qp, const struct packet *packet)
{
    const struct path *path = packet->path;
    uint8_t grh[GRH_SIZE];
    if (path->global)
        grh_encode(grh, packet, qp->hca->settings.link != LINK_IB);
    struct datagram datagram = {.grh = path->global ? grh : NULL,
                                .path = path,
                                .source_qp = packet->source_qp,
                                .psn = packet->psn,
                                .source_lid = path->source_lid,
                                .pkey_index = qp->attr.pkey_index,
                                .service_level = reported_level(qp, path),
                                .path_bits = path->destination_lid < LID_MULTICAST
                                                 ? port_path_bits(qp->port, path->destination_lid)
                                                 : 0,
                                .wc_flags = path->global ? IBV_WC_GRH : 0};
    port_tally_received(qp->port, qp->engine, 1, packet->fragment.payload.length);
    responder_take_datagram(qp, &packet->fragment, &datagram);
}

static bool is_own_blocked(const struct qp *qp, const struct packet *packet)
{
    return qp->init.flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB && packet->source_qp == qp->number &&
           port_find_gid(qp->port, &packet->path->source) >= 0;
}

static void deliver_to_group(struct hca *hca, const struct packet *packet)
{
    const struct path *path = packet->path;
    const struct group *group = path->global ? multicast_find(hca, &path->destination) : NULL;
    for (uint32_t i = 0; group && i < group->count; i++) {
        struct qp *qp = group->members[i].qp;
        if (is_own_blocked(qp, packet) ||
            (qp->port->lid && group->members[i].lid != path->destination_lid))
            continue;
        if (admission_check(qp, packet) && check_address(qp, packet)) {
            port_tally(qp->port, COUNTER_MULTICAST_RECEIVED, 1);
            deliver(qp, packet);
        } else {
            explain("a multicast datagram was dropped");
        }
    }
}

OUT_OF_LINE void datagrams_take(struct ib_transport *ib, const struct packet *packet)
{
    if (unlikely(!packet->path || packet->fragment.payload.pull)) {
        hca_tally(ib->hca, COUNTER_RECEIVE_ERRORS);
    } else if (packet->destination_qp == QPN_MULTICAST) {
        deliver_to_group(ib->hca, packet);
    } else if (packet->destination_qp <= GSI_QP_NUMBER && ib->receive_management) {
        ib->receive_management(ib, packet);
    } else {
        struct qp *qp = admission_find(ib, packet);
        if (likely(qp && check_address(qp, packet)))
            deliver(qp, packet);
        else
            explain("a datagram from QP %#x was dropped", packet->source_qp);
    }
}
