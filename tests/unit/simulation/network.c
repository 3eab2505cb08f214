#include "network.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "../../support/qp_setup.h"
#include "base/random.h"
#include "device/xrc_sharing.h"
#include "os/address.h"
#include "wire/headers.h"

#include <cmocka.h>

struct transit {
    struct list link;
    uint64_t arrival;
    struct station *to;
    struct path path;
    uint32_t length;
    uint8_t bytes[];
};

struct network network;

static uint64_t simulated_clock(void)
{
    return network.now;
}

static bool chance(uint32_t percent)
{
    return random_below(&network.random, 100) < percent;
}

static void launch(struct station *to, const struct packet *packet, const struct buffer *payload)
{
    uint32_t length = headers_packet_size(packet);
    assert_int_not_equal(length, 0);
    struct transit *flight = malloc(sizeof(*flight) + length);
    assert_non_null(flight);
    *flight = (struct transit){.arrival = network.now + network.weather.delay,
                               .to = to,
                               .path = *packet->path,
                               .length = length};
    assert_true(buffer_read(payload, headers_encode(flight->bytes, packet)));
    to->busy_until = max_u64(to->busy_until, network.now) + network.weather.packet_time;
    flight->arrival += to->busy_until - network.now;
    if (chance(network.weather.reordering))
        flight->arrival += random_below(&network.random, (uint32_t)network.weather.extra_delay);

    struct list *later = &network.flights;
    while (later->previous != &network.flights &&
           container_of(later->previous, struct transit, link)->arrival > flight->arrival)
        later = later->previous;
    list_append(later, &flight->link);
    to->most_in_flight = max_u32(to->most_in_flight, ++to->in_flight);
}

static uint32_t capacity(struct link *link, struct route *route, const struct packet *packet,
                         const struct buffer *payload)
{
    (void)link;
    (void)route;
    (void)payload;
    return packet->mtu;
}

static enum send_result send_packet(struct link *link, struct route *route,
                                    const struct packet *packet, const struct buffer *payload)
{
    (void)route;
    if (chance(network.weather.blocking))
        return SEND_BLOCKED;
    struct station *to = &network.stations[link == &network.stations[0].link];
    struct packet sized = *packet;
    sized.fragment.payload.length = payload->length;
    network.sent++;
    const struct weather *weather = &network.weather;
    if (chance(weather->loss) || (weather->drops && weather->drops(&sized)) ||
        (weather->queue_limit && to->in_flight >= weather->queue_limit))
        network.lost++;
    else
        launch(to, &sized, payload);
    if (chance(network.weather.duplication))
        launch(to, &sized, payload);
    return SEND_DONE;
}

/* It arrives at once. */
static void notify_congestion(struct link *link, struct route *route, const struct packet *packet)
{
    (void)route;
    struct station *to = &network.stations[link == &network.stations[0].link];
    container_of(link, struct station, link)->notifications++;
    assert_true(
        congestion_take_notification(&to->ib, packet->destination_qp, &packet->path->source));
}

static void flush(struct link *link)
{
    (void)link;
}

static void find_route(struct ib_transport *ib, const struct path *path, struct route *route)
{
    (void)path;
    route->link = &container_of(ib, struct station, ib)->link;
    route->window = network.weather.window;
    route->with_path = true;
}

static int start(struct hca *hca)
{
    hca->node = hca == &network.stations[0].hca || network.weather.same_node ? 1 : 2;
    return 0;
}

static struct transport *transport_for(struct hca *hca, enum ibv_qp_type type)
{
    (void)type;
    return &container_of(hca, struct station, hca)->ib.transport;
}

static void on_event(struct context *context, const struct event *event)
{
    (void)context;
    assert_int_equal(event->type, IBV_EVENT_COMM_EST);
}

static void station_start(struct station *station, uint32_t number)
{
    static const struct hca_ops hca_ops = {
        .start = start, .transport_for = transport_for, .xrc = &xrc_sharing};
    static const struct link_ops link_ops = {capacity, send_packet, .flush = flush,
                                             .notify_congestion = notify_congestion};
    struct settings settings;
    settings_init(&settings);
    struct host host = {.interface = {.name = "eth0", .index = 2, .mtu = 9000, .mac = {2}},
                        .primary = address_map((struct in_addr){htonl(0xc6336400 + number)})};
    assert_int_equal(hca_init(&station->hca, &hca_ops, &settings, &host, simulated_clock,
                              random_next(&network.random)),
                     0);
    hca_lock(&station->hca);
    ib_transport_init(&station->ib, &station->hca);
    station->ib.find_route = find_route;
    station->link.ops = &link_ops;
    list_init(&station->link.waiting);
    if (!network.weather.plain[number - 1])
        congestion_init(&station->congestion, &station->link, &station->ib);
    station->context.on_event = on_event;
    context_open(&station->context, &station->hca.devices[0]);
    assert_int_equal(pd_create(&station->context, &station->pd), 0);
    hca_unlock(&station->hca);
}

void network_start(const struct weather *weather, uint64_t seed)
{
    memset(&network, 0, sizeof(network));
    network.weather = *weather;
    network.random = seed;
    network.now = SECOND;
    list_init(&network.flights);
    station_start(&network.stations[0], 1);
    station_start(&network.stations[1], 2);
}

void network_stop(void)
{
    for (size_t i = 0; i < 2; i++) {
        context_close(&network.stations[i].context);
        hca_destroy(&network.stations[i].hca);
    }
    for (struct list *node; (node = list_pop(&network.flights));)
        free(container_of(node, struct transit, link));
}

static void land(struct transit *flight)
{
    struct packet packet;
    assert_true(headers_decode(&packet, flight->bytes, flight->length));
    packet.path = &flight->path;
    flight->to->in_flight--;
    ib_receive(&flight->to->ib, &packet);
    free(flight);
}

static uint64_t next_arrival(void)
{
    return list_is_empty(&network.flights)
               ? NEVER
               : container_of(network.flights.next, struct transit, link)->arrival;
}

bool network_step(void)
{
    uint64_t next = next_arrival();
    for (size_t i = 0; i < 2; i++) {
        next = min_u64(next, timers_deadline(&hca_control(&network.stations[i].hca)->timers));
        next = min_u64(next, timers_deadline(&network.stations[i].congestion.probes));
        if (!list_is_empty(&network.stations[i].link.waiting) ||
            network.stations[i].congestion.blocked)
            next = min_u64(next, network.now + MICROSECOND);
    }
    if (next == NEVER)
        return false;
    network.now = max_u64(network.now, next);
    for (uint32_t batch = 1 + random_below(&network.random, 16);
         batch > 0 && next_arrival() <= network.now; batch--)
        land(container_of(list_pop(&network.flights), struct transit, link));
    for (size_t i = 0; i < 2; i++) {
        ib_serve(&network.stations[i].link);
        congestion_poll(&network.stations[i].congestion);
        timers_run(&hca_control(&network.stations[i].hca)->timers, network.now);
    }
    return true;
}

static int modify(void *qp, struct ibv_qp_attr *attr, int mask)
{
    return qp_modify(qp, attr, mask);
}

void network_connect(const struct qp_init init[2], struct ibv_qp_attr attr, struct qp *qps[2])
{
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(qp_create(&network.stations[i].context, &init[i], &qps[i]), 0);
    attr.port_num = 1;
    attr.rq_psn = attr.sq_psn;
    attr.max_dest_rd_atomic = attr.max_rd_atomic;
    attr.rnr_retry = 7;
    attr.qp_access_flags =
        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    for (size_t i = 0; i < 2; i++) {
        attr.dest_qp_num = qps[!i]->number;
        attr.ah_attr = (struct ibv_ah_attr){
            .grh.dgid = network.stations[!i].hca.devices[0].ports[0].gids[0].gid,
            .is_global = 1,
            .port_num = 1,
        };
        if (qp_setup_walk(modify, qps[i], init[i].type, &attr, IBV_QPS_RESET, IBV_QPS_RTS))
            fail_msg("%s", cause_text());
    }
}
