/* The IB CM state machine, on a network that loses, repeats and reorders. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include "base/random.h"
#include "simulation/cm_pair.h"

#include <cmocka.h>

#define MOMENT MILLISECOND

#define COUNT(end, type) ((end)->counts[RDMA_CM_EVENT_##type])

#define assert_last_event(end, expected_type, expected_status)                                     \
    do {                                                                                           \
        assert_int_equal((end)->last.type, RDMA_CM_EVENT_##expected_type);                         \
        assert_int_equal((end)->last.status, expected_status);                                     \
        assert_int_equal(COUNT(end, expected_type), 1);                                            \
    } while (0)

#define TEST(name) static void name(void **state __attribute__((unused)))

static struct end *const client = &pair.clients[0], *const server = &pair.servers[0];

static int with_linux(void **state __attribute__((unused)))
{
    pair_start(1, false);
    return 0;
}

static int with_softhca(void **state __attribute__((unused)))
{
    pair_start(1, true);
    return 0;
}

static int stop(void **state __attribute__((unused)))
{
    pair_stop();
    return 0;
}

static void accept_request(struct end *end)
{
    const struct rdma_conn_param parameters = {.responder_resources = 3,
                                               .initiator_depth = 1,
                                               .rnr_retry_count = 6,
                                               .qp_num = 0x1000 + (uint32_t)(end - pair.servers)};
    assert_int_equal(cm_accept(&end->endpoint, &parameters), 0);
    end->accepted = true;
}

static void reach_reply(enum ibv_qp_type type, uint32_t qp_number)
{
    pair_connect(type, qp_number);
    pair_run(MOMENT);
    accept_request(&pair.servers[pair.server_count - 1]);
    pair_run(MOMENT);
}

static void establish(uint32_t qp_number)
{
    reach_reply(IBV_QPT_RC, qp_number);
    assert_int_equal(cm_accept(&pair.clients[pair.client_count - 1].endpoint, NULL), 0);
    pair_run(MOMENT);
}

static struct ibv_qp_attr attributes_of(struct end *end, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    assert_true(cm_qp_attributes(&end->endpoint, &attributes) > 0);
    return attributes;
}

static void assert_nothing_left(void)
{
    for (int side = CLIENT; side <= SERVER; side++) {
        const struct cm *cm = &pair.cms[side];
        assert_true(list_is_empty(&cm->connections) && list_is_empty(&cm->peers));
        assert_true(!cm->by_local_id && !cm->by_remote_id && !cm->by_remote_qp);
    }
}

TEST(both_ends_get_matching_attributes)
{
    establish(0x20);
    assert_last_event(server, ESTABLISHED, 0);
    assert_int_equal(server->endpoint.remote.port, 40000);
    const struct ibv_qp_attr client_rtr = attributes_of(client, IBV_QPS_RTR),
                             client_rts = attributes_of(client, IBV_QPS_RTS),
                             server_rtr = attributes_of(server, IBV_QPS_RTR),
                             server_rts = attributes_of(server, IBV_QPS_RTS);
    assert_int_equal(client_rtr.dest_qp_num, 0x1000);
    assert_int_equal(server_rtr.dest_qp_num, 0x20);
    assert_int_equal(client_rts.sq_psn, server_rtr.rq_psn);
    assert_int_equal(server_rts.sq_psn, client_rtr.rq_psn);
    assert_int_equal(client_rtr.rq_psn, pair.latest[CM_REQ].starting_psn);
    assert_int_equal(client_rts.max_rd_atomic, 3);
    assert_int_equal(client_rtr.max_dest_rd_atomic, 1);
    assert_int_equal(client_rts.rnr_retry, 6);
    assert_int_equal(server_rts.rnr_retry, 5);
    assert_int_equal(server_rts.retry_cnt, 7);
    assert_int_equal(server_rts.timeout, 17);
    assert_int_equal(server_rtr.path_mtu, IBV_MTU_1024);
}

TEST(read_depths_beyond_the_devices_are_lowered)
{
    pair.cms[CLIENT].max_read_depth = 16;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(MOMENT);
    const struct rdma_conn_param deep = {
        .responder_resources = 128, .initiator_depth = 128, .qp_num = 0x1000};
    assert_int_equal(cm_accept(&server->endpoint, &deep), 0);
    pair_run(MOMENT);
    assert_int_equal(client->last.parameters.initiator_depth, 16);
    assert_int_equal(attributes_of(client, IBV_QPS_RTR).max_dest_rd_atomic, 16);
    assert_int_equal(attributes_of(client, IBV_QPS_RTS).max_rd_atomic, 16);
}

TEST(xrc_target_gives_its_number_in_the_ee_context)
{
    reach_reply(IBV_QPT_XRC_SEND, 0x20);
    assert_int_equal(server->endpoint.qp_type, IBV_QPT_XRC_RECV);
    assert_int_equal(pair.latest[CM_REP].ee_context, 0x1000);
    assert_int_equal(attributes_of(client, IBV_QPS_RTR).dest_qp_num, 0x1000);
}

TEST(silence_is_unreachable_after_as_long_as_on_linux)
{
    pair.loss = 100;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(68 * SECOND);
    assert_int_equal(COUNT(client, UNREACHABLE), 0);
    assert_int_equal(pair.warnings, 1);
    pair_run(2 * SECOND);
    assert_last_event(client, UNREACHABLE, -ETIMEDOUT);
}

TEST(patience_has_no_limit)
{
    pair.loss = 100;
    pair.cms[CLIENT].patient = true;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(3600 * SECOND);
    pair.loss = 0;
    pair_run(3 * SECOND);
    assert_int_equal(COUNT(client, UNREACHABLE), 0);
    assert_last_event(server, CONNECT_REQUEST, 0);
}

TEST(mra_buys_a_slow_program_time)
{
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(300 * SECOND);
    assert_int_equal(pair.server_count, 1);
    accept_request(server);
    pair_run(300 * SECOND);
    assert_last_event(client, CONNECT_RESPONSE, 0);
    assert_int_equal(cm_accept(&client->endpoint, NULL), 0);
    pair_run(MOMENT);
    assert_last_event(server, ESTABLISHED, 0);
    assert_int_equal(pair.warnings, 0);
}

TEST(lost_reject_is_repeated_without_a_second_request)
{
    pair.to_drop[CM_REJ] = 1;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(MOMENT);
    assert_int_equal(cm_reject(&server->endpoint, CM_REJECT_CONSUMER, "no", 3), 0);
    cm_release(&server->endpoint);
    pair_run(SECOND);
    assert_last_event(client, REJECTED, CM_REJECT_CONSUMER);
    assert_string_equal((char *)client->private_data, "no");
    assert_int_equal(pair.server_count, 1);
    assert_nothing_left();
}

TEST(full_backlog_delays_and_does_not_reject)
{
    pair.backlog = 0;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(SECOND);
    assert_int_equal(pair.sent[CM_REJ], 0);
    pair.backlog = 1;
    pair_run(2 * SECOND);
    assert_last_event(server, CONNECT_REQUEST, 0);
}

TEST(request_outlives_its_listener)
{
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(MOMENT);
    pair.listening = false;
    pair_run(SECOND);
    accept_request(server);
    pair_connect(IBV_QPT_RC, 0x21);
    pair_run(SECOND);
    assert_last_event(client, CONNECT_RESPONSE, 0);
    assert_last_event(&pair.clients[1], REJECTED, CM_REJECT_INVALID_SERVICE_ID);
}

TEST(listener_may_be_a_moment_late)
{
    pair.listening = false;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_connect(IBV_QPT_UD, 0);
    pair_run(240 * MILLISECOND);
    pair.listening = true;
    pair_run(20 * MILLISECOND);
    assert_int_equal(pair.server_count, 2);
    assert_int_equal(pair.sent[CM_REQ], 4);
    assert_int_equal(COUNT(client, REJECTED) + COUNT(&pair.clients[1], UNREACHABLE), 0);
}

TEST(withdrawn_request_cannot_be_accepted)
{
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(MOMENT);
    cm_release(&client->endpoint);
    pair_run(MOMENT);
    assert_last_event(server, REJECTED, CM_REJECT_TIMEOUT);
    assert_int_equal(cm_accept(&server->endpoint, &(struct rdma_conn_param){0}), -EINVAL);
}

TEST(notify_stands_in_for_a_lost_rtu)
{
    pair.to_drop[CM_RTU] = 1;
    establish(0x20);
    assert_int_equal(COUNT(server, ESTABLISHED), 0);
    assert_int_equal(cm_establish(&server->endpoint), 0);
    assert_last_event(server, ESTABLISHED, 0);
    assert_int_equal(cm_establish(&server->endpoint), -EISCONN);
}

TEST(disconnect_that_overtakes_the_rtu_follows_established)
{
    pair.to_drop[CM_RTU] = 1;
    establish(0x20);
    cm_disconnect(&client->endpoint);
    pair_run(MOMENT);
    assert_int_equal(COUNT(server, ESTABLISHED), 1);
    assert_last_event(server, DISCONNECTED, 0);
}

TEST(crossing_disconnects_end_in_timewait)
{
    establish(0x20);
    cm_disconnect(&client->endpoint);
    cm_disconnect(&server->endpoint);
    pair_run(MOMENT);
    assert_last_event(client, DISCONNECTED, 0);
    assert_last_event(server, DISCONNECTED, 0);
    pair_run(SECOND);
    assert_last_event(client, TIMEWAIT_EXIT, 0);
    assert_last_event(server, TIMEWAIT_EXIT, 0);
    assert_nothing_left();
}

TEST(unanswered_disconnect_times_out)
{
    establish(0x20);
    pair.loss = 100;
    cm_disconnect(&client->endpoint);
    pair_run(69 * SECOND);
    assert_last_event(client, DISCONNECTED, -ETIMEDOUT);
}

TEST(stale_connection_is_rejected_and_cleared)
{
    establish(0x20);
    pair_restart(CLIENT);
    struct end *second = pair_connect(IBV_QPT_RC, 0x20);
    pair_run(MOMENT);
    assert_last_event(second, REJECTED, CM_REJECT_STALE_CONNECTION);
    assert_last_event(server, DISCONNECTED, 0);
    establish(0x20);
    assert_last_event(&pair.servers[1], ESTABLISHED, 0);
}

TEST(restarted_softhca_peer_connects_at_once)
{
    establish(0x20);
    pair_restart(CLIENT);
    establish(0x20);
    assert_last_event(server, DISCONNECTED, 0);
    assert_last_event(&pair.servers[1], ESTABLISHED, 0);
}

static void assert_all_disconnect(bool successor)
{
    for (uint32_t i = 0; i < 20; i++)
        establish(0x20 + i);
    pair_run(10 * SECOND);
    assert_in_range(pair.sent[CM_RTU] - 20, 18, 22);
    assert_int_equal(COUNT(server, DISCONNECTED), 0);
    pair_restart(CLIENT);
    pair.absent[CLIENT] = !successor;
    pair_run(SECOND + 10 * MOMENT);
    for (uint32_t i = 0; i < 20; i++)
        assert_last_event(&pair.servers[i], DISCONNECTED, 0);
}

TEST(one_probe_a_second_finds_a_dead_peer)
{
    assert_all_disconnect(false);
}

TEST(probes_find_a_peer_that_was_replaced)
{
    assert_all_disconnect(true);
}

TEST(linux_is_not_probed)
{
    establish(0x20);
    pair_run(10 * SECOND);
    assert_int_equal(pair.sent[CM_RTU], 1);
}

TEST(only_the_peer_can_disconnect)
{
    establish(0x20);
    const struct cm_message *rtu = &pair.latest[CM_RTU];
    const struct cm_message dreq = {.kind = CM_DREQ,
                                    .local_id = rtu->local_id,
                                    .remote_id = rtu->remote_id,
                                    .qp_number = 0x1000};
    struct cm_message wrong_id = dreq, wrong_qp = dreq;
    struct cm_route stranger = pair.routes[SERVER];
    wrong_id.local_id++;
    wrong_qp.qp_number++;
    stranger.path.destination_gid.s6_addr[15] = 99;
    cm_receive(&pair.cms[SERVER], &stranger, &dreq);
    cm_receive(&pair.cms[SERVER], &pair.routes[SERVER], &wrong_id);
    cm_receive(&pair.cms[SERVER], &pair.routes[SERVER], &wrong_qp);
    assert_int_equal(COUNT(server, DISCONNECTED), 0);
    cm_receive(&pair.cms[SERVER], &pair.routes[SERVER], &dreq);
    assert_last_event(server, DISCONNECTED, 0);
}

TEST(translated_address_is_rejected)
{
    pair.routes[SERVER].path.destination_gid.s6_addr[15] = 99;
    pair_connect(IBV_QPT_RC, 0x20);
    pair_run(MOMENT);
    assert_last_event(client, REJECTED, CM_REJECT_INVALID_GID);
    assert_int_equal(pair.warnings, 1);
}

TEST(datagram_service_is_found_once_despite_loss)
{
    pair.to_drop[CM_SIDR_REQ] = pair.to_drop[CM_SIDR_REP] = 1;
    pair_connect(IBV_QPT_UD, 0);
    pair_run(150 * MILLISECOND);
    accept_request(server);
    pair_run(SECOND);
    assert_last_event(client, ESTABLISHED, 0);
    assert_int_equal(client->last.parameters.qp_num, 0x1000);
    assert_int_equal(client->last.qkey, RDMA_UDP_QKEY);
    assert_int_equal(pair.server_count, 1);
    assert_nothing_left();
}

/* Each program takes its next step when its events allow. */
static void step_programs(bool closing)
{
    for (struct end *end = pair.servers; end < pair.servers + pair.server_count; end++) {
        if (end->last.type == RDMA_CM_EVENT_CONNECT_REQUEST && !end->accepted)
            accept_request(end);
        if (COUNT(end, DISCONNECTED))
            cm_disconnect(&end->endpoint);
    }
    for (struct end *end = pair.clients; end < pair.clients + pair.client_count; end++) {
        if (end->last.type == RDMA_CM_EVENT_CONNECT_RESPONSE)
            cm_accept(&end->endpoint, NULL);
        if (closing)
            cm_disconnect(&end->endpoint);
    }
    pair_run(50 * MILLISECOND);
}

static void weather_a_storm(void)
{
    enum {
        CONNECTIONS = 40,
        STEPS = 1200
    };
    pair.loss = pair.duplication = 25;
    pair.jitter = 200 * MILLISECOND;
    for (uint32_t i = 0; i < CONNECTIONS; i++)
        pair_connect(IBV_QPT_RC, 0x20 + i);
    for (int step = 0; step < 2 * STEPS; step++)
        step_programs(step >= STEPS);
    assert_int_equal(pair.server_count, CONNECTIONS);
    for (uint32_t i = 0; i < CONNECTIONS; i++) {
        assert_int_equal(COUNT(&pair.clients[i], CONNECT_RESPONSE), 1);
        assert_int_equal(COUNT(&pair.servers[i], ESTABLISHED), 1);
        assert_int_equal(COUNT(&pair.clients[i], DISCONNECTED), 1);
        assert_int_equal(COUNT(&pair.servers[i], DISCONNECTED), 1);
        assert_last_event(&pair.clients[i], TIMEWAIT_EXIT, 0);
    }
    assert_nothing_left();
}

TEST(each_event_comes_once_on_a_bad_network)
{
    for (uint64_t seed = 1; seed <= 20; seed++) {
        pair_stop();
        pair_start(seed, seed % 2);
        weather_a_storm();
    }
}

/* Messages of every kind, with the right IDs and random contents, meet every state. */
TEST(nonsense_leaks_nothing)
{
    for (int round = 0; round < 100; round++) {
        pair_stop();
        pair_start((uint64_t)round, round % 2);
        reach_reply(IBV_QPT_RC, 0x20);
        const struct cm_message rep = pair.latest[CM_REP];
        for (int i = 0; i < 12; i++) {
            int side = (int)random_below(&pair.random, 2);
            uint8_t mad[MAD_SIZE];
            struct cm_message message = {.kind = CM_REQ + random_below(&pair.random, 9)};
            cm_message_encode(&message, mad);
            for (int at = MAD_HEADER_SIZE; at < MAD_SIZE; at++)
                mad[at] = random_below(&pair.random, 2) ? (uint8_t)random_next(&pair.random) : 0;
            assert_int_equal(cm_message_decode(&message, mad), 0);
            message.local_id = side == CLIENT ? rep.local_id : rep.remote_id;
            message.remote_id = side == CLIENT ? rep.remote_id : rep.local_id;
            cm_receive(&pair.cms[side], &pair.routes[side], &message);
            step_programs(i > 8);
        }
        cm_release_all(&pair.cms[CLIENT]);
        cm_release_all(&pair.cms[SERVER]);
        pair_run(10 * SECOND);
        assert_nothing_left();
    }
}

#define WITH(peer, test) cmocka_unit_test_setup_teardown(test, with_##peer, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH(linux, both_ends_get_matching_attributes),
        WITH(linux, read_depths_beyond_the_devices_are_lowered),
        WITH(linux, xrc_target_gives_its_number_in_the_ee_context),
        WITH(linux, silence_is_unreachable_after_as_long_as_on_linux),
        WITH(linux, patience_has_no_limit),
        WITH(linux, mra_buys_a_slow_program_time),
        WITH(linux, lost_reject_is_repeated_without_a_second_request),
        WITH(linux, full_backlog_delays_and_does_not_reject),
        WITH(linux, request_outlives_its_listener),
        WITH(linux, listener_may_be_a_moment_late),
        WITH(linux, withdrawn_request_cannot_be_accepted),
        WITH(linux, notify_stands_in_for_a_lost_rtu),
        WITH(linux, disconnect_that_overtakes_the_rtu_follows_established),
        WITH(linux, crossing_disconnects_end_in_timewait),
        WITH(linux, unanswered_disconnect_times_out),
        WITH(linux, stale_connection_is_rejected_and_cleared),
        WITH(softhca, restarted_softhca_peer_connects_at_once),
        WITH(softhca, one_probe_a_second_finds_a_dead_peer),
        WITH(softhca, probes_find_a_peer_that_was_replaced),
        WITH(linux, linux_is_not_probed),
        WITH(linux, only_the_peer_can_disconnect),
        WITH(linux, translated_address_is_rejected),
        WITH(linux, datagram_service_is_found_once_despite_loss),
        WITH(linux, each_event_comes_once_on_a_bad_network),
        WITH(linux, nonsense_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
