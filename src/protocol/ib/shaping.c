/* What a shaped link, and a QP's own rates, do to packets. */
#include "core/delay.h"
#include "protocol/ib/connection.h"

/* A packet that the next will not follow sooner than this asks for an acknowledgement. */
#define LONG_WAIT (200 * MICROSECOND)
/* Packets that take no longer than this on the link leave together. */
#define LONGEST_RUN (20 * MICROSECOND)
/* What a window allows for on a link that has a delay and no rate. */
#define ASSUMED_RATE   UINT64_C(10000000000)
#define LARGEST_WINDOW 16384U

struct arrival {
    struct delayed delayed;
    struct ib_transport *ib;
    struct packet packet;
    struct path path;
    enum placement placement; /* Of the payload, in `bytes`. */
    uint8_t bytes[];
};

static void resume(struct connection *connection)
{
    connection_serve(connection);
    if (connection->flight.path)
        ib_serve(connection->route.link);
    else
        route_flush(&connection->route);
}

static void resume_requests(struct pacer *pacer)
{
    resume(container_of(pacer, struct connection, request_pacer));
}

static void resume_responses(struct pacer *pacer)
{
    resume(container_of(pacer, struct connection, response_pacer));
}

/* A record for each packet would cost a fast link more time than the packet has. A message's last
 * packet goes alone, after the wait for the others, so that the message ends no sooner. */
uint32_t route_paced_run(const struct route *route, const struct packet *packet, uint32_t length)
{
    if (!route->link || !route->link->same_host || packet->service == SERVICE_UD)
        return 1;
    const struct qp *qp = container_of(route, struct connection, route)->qp;
    uint64_t each =
        time_to_send(packet->mtu, pacer_rate(qp, operation_is_request(packet->fragment.operation)));
    uint64_t fitting = each ? max_u64(LONGEST_RUN / each, 1) : UINT32_MAX;
    return (uint32_t)min_u64(fitting, packets_for(length, packet->mtu) - 1);
}

bool route_pace(struct route *route, struct packet *packet)
{
    /* A datagram has a route of its own. */
    struct connection *connection =
        packet->service == SERVICE_UD ? qp_find(route->ib->hca, packet->source_qp)->transport_state
                                      : container_of(route, struct connection, route);
    const struct qp *qp = connection->qp;
    uint8_t operation = packet->fragment.operation;
    bool is_request = operation_is_request(operation);
    struct pacer *pacer = is_request ? &connection->request_pacer : &connection->response_pacer;
    pacer->resume = is_request ? resume_requests : resume_responses;
    /* Acknowledgements, probes and repairs take their time on the link, but wait for nothing. */
    bool waits = is_request
                     ? !connection->flight.path || psn_distance(packet->psn, connection->next) >= 0
                     : operation == OPERATION_READ_RESPONSE && qp_can_receive(qp);
    route->awaits_pacer = waits && !pacer_admits(pacer, qp);
    if (route->awaits_pacer)
        return false;
    uint32_t length = packet->fragment.payload.length;
    uint64_t wait = pacer_charge(
        pacer, qp,
        port_find_peer(route->port, &packet->path->destination, packet->path->destination_lid),
        length + packets_for(length, packet->mtu) * hca_rules(qp->hca)->overhead,
        pacer_own_rate(qp, packet->path, is_request));
    if (is_request && wait > LONG_WAIT && qp_is_reliable(qp))
        packet->ack_request = true;
    return true;
}

void route_widen_for_delay(struct route *route)
{
    const struct settings *settings = &route->ib->hca->settings;
    uint64_t packet_time = time_to_send(mtu_bytes(route->port->active_mtu),
                                        settings->rate ? settings->rate : ASSUMED_RATE);
    uint64_t on_the_way = 2 * (settings->delay + settings->jitter) / max_u64(packet_time, 1);
    route->window =
        max_u32(route->window, (uint32_t)min_u64(route->window + on_the_way, LARGEST_WINDOW));
}

/* Its QP meets the failure as it would have without the delay. */
static enum placement fail_again(const struct payload *payload, const struct buffer *destination)
{
    (void)destination;
    cause_set("the sender's memory could not be read when the packet arrived");
    return container_of(payload->data, struct arrival, bytes)->placement;
}

static void deliver(struct delayed *delayed)
{
    struct arrival *arrival = container_of(delayed, struct arrival, delayed);
    ib_receive_now(arrival->ib, &arrival->packet);
}

void ib_receive_later(struct ib_transport *ib, const struct packet *packet)
{
    const struct payload *payload = &packet->fragment.payload;
    /* The sender has waited for all but the last of a run of packets. */
    uint32_t last = packet->mtu ? min_u32(payload->length, packet->mtu) : payload->length;
    struct arrival *arrival =
        delay_line_add(ib->hca->delay_line, last + hca_rules(ib->hca)->overhead,
                       sizeof(*arrival) + payload->length, deliver);
    if (!arrival) {
        ib_receive_now(ib, packet);
        return;
    }
    struct buffer bytes;
    buffer_from_memory(&bytes, arrival->bytes, payload->length);
    arrival->ib = ib;
    arrival->packet = *packet;
    arrival->placement = payload->length > 0 ? payload_place(payload, &bytes) : PLACEMENT_DONE;
    arrival->packet.fragment.payload = (struct payload){
        arrival->bytes, payload->length, arrival->placement == PLACEMENT_DONE ? NULL : fail_again};
    if (packet->path) {
        arrival->path = *packet->path;
        arrival->packet.path = &arrival->path;
    }
}
