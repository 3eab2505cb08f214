#include "cm_pair.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "os/address.h"

#include <cmocka.h>

#define DELAY (50 * MICROSECOND)
#define PORT  7174

struct flight {
    struct list link;
    struct timer timer;
    int to;
    uint8_t mad[MAD_SIZE];
};

struct cm_pair pair;

static void land(struct timer *timer, uint64_t now);

static void launch(int to, const struct cm_message *message)
{
    struct flight *flight = calloc(1, sizeof(*flight));
    assert_non_null(flight);
    flight->to = to;
    flight->timer.fire = land;
    cm_message_encode(message, flight->mad);
    list_append(&pair.flights, &flight->link);
    timer_start(&pair.timers, &flight->timer,
                ++pair.now + DELAY + random_next(&pair.random) % (pair.jitter + 1));
}

static void land(struct timer *timer, uint64_t now)
{
    (void)now;
    struct flight *flight = container_of(timer, struct flight, timer);
    struct cm_message message, answer;
    int to = flight->to;
    assert_int_equal(cm_message_decode(&message, flight->mad), 0);
    list_remove(&flight->link);
    free(flight);
    if (!pair.absent[to])
        cm_receive(&pair.cms[to], &pair.routes[to], &message);
    else if (cm_answer_for_absent(&message, &answer))
        launch(!to, &answer);
}

static void send_message(struct cm *cm, struct cm_route *route, const struct cm_message *message)
{
    (void)route;
    pair.sent[message->kind]++;
    pair.latest[message->kind] = *message;
    if (pair.to_drop[message->kind]) {
        pair.to_drop[message->kind]--;
        return;
    }
    int copies = 1 + (random_below(&pair.random, 100) < pair.duplication);
    while (copies--)
        if (random_below(&pair.random, 100) >= pair.loss)
            launch(cm == &pair.cms[CLIENT] ? SERVER : CLIENT, message);
}

static uint64_t read_clock(struct cm *cm)
{
    (void)cm;
    return pair.now;
}

static struct cm_endpoint *find_listener(struct cm *cm, const struct cm_message *request)
{
    bool found = cm == &pair.cms[SERVER] && pair.listening && (uint16_t)request->service_id == PORT;
    return found ? &pair.listener.endpoint : NULL;
}

static void add_nothing(struct cm *cm, const struct cm_route *route)
{
    (void)cm;
    (void)route;
}

static void count_warning(struct cm *cm, const struct cm_route *route)
{
    add_nothing(cm, route);
    pair.warnings++;
}

static void record(struct cm_endpoint *endpoint, const struct cm_event *event)
{
    struct end *end = container_of(endpoint, struct end, endpoint);
    end->counts[event->type]++;
    end->last = *event;
    if (event->parameters.private_data_len)
        memcpy(end->private_data, event->parameters.private_data,
               event->parameters.private_data_len);
}

static struct cm_endpoint *spawn(struct cm_endpoint *listener, const struct cm_address *local,
                                 const struct cm_address *remote)
{
    if (pair.backlog == 0)
        return NULL;
    pair.backlog--;
    assert_in_range(pair.server_count, 0, PAIR_MAX_ENDS - 1);
    struct cm_endpoint *endpoint = &pair.servers[pair.server_count++].endpoint;
    *endpoint = *listener;
    endpoint->local = *local;
    endpoint->remote = *remote;
    return endpoint;
}

static const struct cm_consumer consumer = {record, spawn};
static const struct cm_environment environment = {read_clock,  send_message,  find_listener,
                                                  add_nothing, count_warning, NULL};

static struct cm_address address_of(int side, uint16_t port)
{
    return (struct cm_address){AF_INET, address_map((struct in_addr){htonl(0xc6336401 + side)}),
                               port, 0};
}

static void start_side(int side)
{
    cm_init(&pair.cms[side], &environment, &pair.timers, 1 + side, random_next(&pair.random));
}

void pair_start(uint64_t seed, bool kin)
{
    memset(&pair, 0, sizeof(pair));
    pair.random = seed;
    pair.listening = true;
    pair.backlog = PAIR_MAX_ENDS;
    pair.listener.endpoint = (struct cm_endpoint){
        .consumer = &consumer, .local = address_of(SERVER, PORT), .qkey = RDMA_UDP_QKEY};
    list_init(&pair.flights);
    for (int side = CLIENT; side <= SERVER; side++) {
        start_side(side);
        pair.routes[side] = (struct cm_route){
            .port_number = 1,
            .path = {.source_gid = address_of(side, 0).ip,
                     .destination_gid = address_of(!side, 0).ip,
                     .global = true,
                     .mtu = IBV_MTU_1024,
                     .packet_lifetime = 16},
            .ca_guid = (uint64_t)(1 + side) << (kin ? 0 : 56),
            .port_mtu = IBV_MTU_1024,
        };
    }
}

void pair_restart(int side)
{
    cm_destroy(&pair.cms[side]);
    start_side(side);
}

void pair_stop(void)
{
    cm_destroy(&pair.cms[CLIENT]);
    cm_destroy(&pair.cms[SERVER]);
    list_for_each (struct flight, flight, &pair.flights, link) {
        timer_stop(&pair.timers, &flight->timer);
        free(flight);
    }
    assert_int_equal(timers_deadline(&pair.timers), NEVER);
}

void pair_run(uint64_t duration)
{
    uint64_t end = pair.now + duration;
    while (timers_deadline(&pair.timers) <= end) {
        pair.now = max_u64(pair.now, timers_deadline(&pair.timers));
        timers_run(&pair.timers, pair.now);
    }
    pair.now = max_u64(pair.now, end);
}

struct end *pair_connect(enum ibv_qp_type type, uint32_t qp_number)
{
    uint8_t number = (uint8_t)pair.client_count;
    struct end *end = &pair.clients[pair.client_count++];
    end->endpoint = (struct cm_endpoint){
        .consumer = &consumer,
        .port_space = type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP,
        .qp_type = type,
        .local = address_of(CLIENT, 40000 + number),
        .remote = address_of(SERVER, PORT),
    };
    const struct rdma_conn_param parameters = {
        .private_data = &number,
        .private_data_len = 1,
        .responder_resources = 2,
        .initiator_depth = 3,
        .retry_count = 10,
        .rnr_retry_count = 5,
        .qp_num = qp_number,
    };
    assert_int_equal(
        cm_connect(&pair.cms[CLIENT], &end->endpoint, &pair.routes[CLIENT], &parameters), 0);
    return end;
}
