/* Sends the requests of a connected QP. */
#include "protocol/ib/dc.h"

/* A READ this short travels as a copy on every link. */
#define SHORT_READ 1024

enum step {
    STEP_ON,
    STEP_STOP,
};

uint32_t read_part(const struct connection *connection)
{
    uint64_t bytes = (uint64_t)max_u32(connection->route.window / 2, 1) * connection->qp->mtu;
    return (uint32_t)min_u64(bytes, UINT32_C(1) << 31);
}

/* For the services whose requests name their receiver. */
static bool turn_to_receiver(struct connection *connection, const struct request *request)
{
    if (connection->service == SERVICE_DC)
        return dc_turn_to(connection, request);
    /* Different processes would run them, in no particular order. */
    const struct send_queue *queue = &connection->qp->sq;
    if (node_of(srq_home(request->srq_number)) != connection->srq_node &&
        queue->done != queue->next)
        return false;
    connection->srq_node = node_of(srq_home(request->srq_number));
    return true;
}

/* Reasons of this transport's own to hold a request until those before it are complete. */
static bool must_wait(struct connection *connection, const struct request *request)
{
    const struct send_queue *queue = &connection->qp->sq;
    if (unlikely(connection->service >= SERVICE_XRC) && !turn_to_receiver(connection, request))
        return true;
    if (likely(!connection->reading_late))
        return false;
    /* Adapters run a QP's requests in order, and programs lean on that though they should fence. */
    connection->reading_late = queue->fetches > 0;
    return connection->reading_late && request->operation != OPERATION_READ;
}

static bool try_direct_copy(struct connection *connection, const struct request *request)
{
    struct qp *qp = connection->qp;
    struct link *link = connection->route.link;
    if ((request->opcode != IBV_WR_RDMA_WRITE && request->opcode != IBV_WR_RDMA_READ) || !link ||
        !link->ops->direct_copy || !link->ops->direct_copy(link, &connection->route, qp, request))
        return false;
    /* Both ends are on this port, and the other one never hears of it. */
    uint32_t packets = packets_for(request->length, qp->mtu);
    port_tally_sent(qp->port, qp->engine, packets, request->length);
    port_tally_received(qp->port, qp->engine, packets, request->length);
    requester_complete(qp);
    return true;
}

/* Narrows a READ to its next part. Parts always end at the same places, so that a repeated one
 * lies within the original, as responders demand. */
static void narrow_read(const struct connection *connection, struct fragment *read, uint32_t offset)
{
    uint32_t part = read_part(connection);
    read->address += offset;
    read->total = min_u32(read->total - offset, part - offset % part);
}

/* Describes a request from this PSN on. Returns false if its memory cannot be read. */
static inline bool build_packet(const struct connection *connection, const struct request *request,
                                uint32_t psn, struct packet *packet, struct buffer *payload)
{
    const struct qp *qp = connection->qp;
    uint32_t offset = ((psn - request->first_psn) & PSN_MASK) * qp->mtu;
    requester_describe(request, &packet->fragment);
    connection_address(connection, packet);
    packet->psn = psn;
    if (request_fetches(request)) {
        payload->length = payload->count = 0;
        if (request->operation == OPERATION_READ)
            narrow_read(connection, &packet->fragment, offset);
        return true;
    }
    if (offset > 0)
        packet->fragment.flags &= (uint8_t)~FRAGMENT_FIRST;
    return !requester_buffer(qp, request, offset, request->length - offset, payload);
}

/* The response may travel as a reference, or wait for its responder's pacer. */
static bool may_be_read_late(const struct connection *connection, const struct request *request)
{
    const struct route *route = &connection->route;
    return (request->length > SHORT_READ && route->link && route->link->same_host) ||
           (route->paced && request->operation == OPERATION_READ);
}

static void note_sent(struct connection *connection, const struct request *request,
                      const struct packet *packet)
{
    struct qp *qp = connection->qp;
    connection->next = psn_add(connection->next, packet_span(packet, qp));
    if (psn_distance(connection->next, connection->highest) > 0)
        connection->highest = connection->next;
    if (unlikely(connection->flight.path))
        congestion_update(connection);
    if (request_fetches(request)) {
        connection->asked++;
        connection->reading_late |=
            may_be_read_late(connection, request) && !qp_lets_reads_be_overtaken(qp);
    }
    if (connection->next == request_end_psn(request, qp))
        requester_advance(qp);
}

/* How many more packets may be sent now. */
static uint32_t room(const struct connection *connection, const struct request *request)
{
    if (connection->service == SERVICE_UC)
        return UINT32_MAX;
    if (request_fetches(request) &&
        connection->asked >= max_u32(connection->qp->attr.max_rd_atomic, 1))
        return 0;
    uint32_t window = connection->route.window;
    return window - min_u32(connection_outstanding(connection), window);
}

/* Asks at the end of a message, and often enough within one to keep the window open. */
static bool wants_ack(const struct connection *connection, uint32_t rest, uint32_t limit)
{
    const struct link *link = connection->route.link;
    const struct path_window *path = connection->flight.path;
    uint32_t interval = power_of_two((path ? path->window : connection->route.window) / 4);
    return connection->service != SERVICE_UC &&
           (rest <= connection->qp->mtu || limit == 1 || (link && link->same_host) ||
            (connection->next & (interval - 1)) == 0);
}

static enum step send_packet(struct connection *connection, struct request *request)
{
    struct qp *qp = connection->qp;
    uint32_t limit = room(connection, request);
    if (limit == 0)
        return STEP_STOP;
    struct packet packet;
    struct buffer payload;
    if (unlikely(!build_packet(connection, request, connection->next, &packet, &payload))) {
        request_doom(qp, request, IBV_WC_LOC_PROT_ERR);
        return STEP_ON;
    }
    uint32_t needed = request->operation == OPERATION_READ ? packet_span(&packet, qp) : 1;
    if (needed > limit && connection_outstanding(connection) > 0)
        return STEP_STOP;
    if (unlikely(connection->flight.path)) {
        limit = min_u32(limit, congestion_room(connection, needed));
        if (limit == 0)
            return STEP_STOP;
    }
    packet.ack_request = wants_ack(connection, payload.length, limit);

    switch (route_send(&connection->route, &packet, &payload, limit)) {
    case SEND_BLOCKED:
        if (connection->flight.path && !connection->route.awaits_pacer)
            congestion_note_blocked(connection);
        else
            connection_wait_for_room(connection, &connection->route);
        return STEP_STOP;
    case SEND_FAULT:
        request_doom(qp, request, IBV_WC_LOC_PROT_ERR);
        return STEP_ON;
    case SEND_LOST:
        completer_note_loss(connection);
        break;
    case SEND_DONE:
        break;
    }
    note_sent(connection, request, &packet);
    return STEP_ON;
}

const struct request *requester_find(const struct connection *connection, uint32_t psn)
{
    const struct qp *qp = connection->qp;
    uint32_t index = qp->sq.done;
    while (psn_distance(psn, request_end_psn(send_queue_at(&qp->sq, index), qp)) >= 0)
        index++;
    return send_queue_at(&qp->sq, index);
}

enum send_result requester_resend(struct connection *connection, uint32_t psn, bool ack_request)
{
    struct qp *qp = connection->qp;
    const struct request *request = requester_find(connection, psn);
    struct packet packet;
    struct buffer payload;
    if (!build_packet(connection, request, psn, &packet, &payload))
        return SEND_FAULT;
    if (request->operation == OPERATION_READ)
        packet.fragment.total = min_u32(packet.fragment.total, qp->mtu);
    packet.ack_request = ack_request;
    enum send_result result = route_send(&connection->route, &packet, &payload, 1);
    if (result == SEND_LOST)
        completer_note_loss(connection);
    return result;
}

static enum step send_next(struct connection *connection)
{
    struct qp *qp = connection->qp;
    struct request *request = requester_next(qp);
    if (!request || must_wait(connection, request))
        return STEP_STOP;
    /* The address may have come to exist since, and if it has not this says so again. */
    if (unlikely(!connection->route.link))
        connection_find_route(connection);
    if (request->first_psn == UNNUMBERED) {
        if (try_direct_copy(connection, request))
            return STEP_ON;
        request->first_psn = qp->attr.sq_psn;
        qp->attr.sq_psn = psn_add(qp->attr.sq_psn, packets_for(request->length, qp->mtu));
    }
    return send_packet(connection, request);
}

/* On UC, a request is complete once it has left. Returns whether any was. */
static bool complete_sent(struct connection *connection)
{
    struct qp *qp = connection->qp;
    if (qp->sq.done == qp->sq.next)
        return false;
    route_flush(&connection->route);
    while (qp->sq.done != qp->sq.next)
        requester_complete(qp);
    return true;
}

void ib_send_requests(struct connection *connection)
{
    if (unlikely(connection->paused))
        return;
    const struct send_queue *queue = &connection->qp->sq;
    uint32_t first = connection->next;
    if (unlikely(connection->flight.repairing) && !recovery_repair(connection))
        return;
    do {
        while (queue->next != queue->posted && send_next(connection) == STEP_ON)
            continue;
    } while (connection->service == SERVICE_UC && complete_sent(connection));
    if (unlikely(connection->flight.path) && connection->next != first)
        recovery_note_sent(connection, first);
    if (unlikely(!connection->timer.running) && connection->service != SERVICE_UC)
        completer_await(connection);
}
