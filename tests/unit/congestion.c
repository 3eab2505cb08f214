/* Congestion control and loss recovery, on the simulated network and by its clock. Station 0 makes
 * requests of station 1. That the data is right under loss is for lossy_network.c to check. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "simulation/network.h"

#include <cmocka.h>

#define MTU       1024
#define LONGEST   (256 * MTU)
#define MOST_QPS  2000
#define DEPTH     4
#define WINDOW    128
#define DELAY     (10 * MICROSECOND)
#define MAX_STEPS 5000000
#define TIMEOUT   14

static struct {
    struct cq *cqs[2];
    uint32_t keys[2];
    struct qp *qps[MOST_QPS][2];
    uint32_t qp_count, pending, failed;
    uint32_t completed[MOST_QPS];
    uint8_t memory[2][LONGEST];
} bench;

static void start(struct weather weather)
{
    weather.delay = DELAY;
    weather.window = WINDOW;
    network_start(&weather, 1);
    memset(&bench, 0, sizeof(bench));
    for (size_t i = 0; i < 2; i++) {
        struct station *station = &network.stations[i];
        struct mr *mr;
        struct mr_attr memory = {.extents = &(struct extent){(uintptr_t)bench.memory[i], LONGEST},
                                 .extent_count = 1,
                                 .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                           IBV_ACCESS_REMOTE_READ};
        hca_lock(&station->hca);
        assert_int_equal(mr_register(station->pd, &memory, &mr), 0);
        hca_unlock(&station->hca);
        bench.keys[i] = mr->key.lkey;
        struct cq_attr attr = {.capacity = MOST_QPS * DEPTH};
        assert_int_equal(cq_create(&station->context, &attr, &bench.cqs[i]), 0);
    }
}

static void connect_qps(uint32_t count, uint8_t timeout, uint8_t retry_cnt)
{
    struct qp_init init[2];
    for (size_t i = 0; i < 2; i++)
        init[i] = (struct qp_init){.type = IBV_QPT_RC,
                                   .pd = network.stations[i].pd,
                                   .send_cq = bench.cqs[i],
                                   .receive_cq = bench.cqs[i],
                                   .cap = {DEPTH, 1, 1, 1, 0},
                                   .signal_all = true};
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024, .timeout = timeout, .retry_cnt = retry_cnt, .max_rd_atomic = 4};
    while (count--)
        network_connect(init, attr, bench.qps[bench.qp_count++]);
}

static void post(uint32_t index, enum ibv_wr_opcode opcode, uint32_t length)
{
    struct ibv_sge sge = {0, length, bench.keys[0]};
    struct ibv_send_wr wr = {.wr_id = index,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .wr.rdma.rkey = bench.keys[1]};
    assert_int_equal(qp_post_send(bench.qps[index][0], &wr, &(struct request_objects){0}), 0);
    bench.pending++;
    qp_progress(bench.qps[index][0]);
}

/* Runs the network until a request completes, and returns the index of its QP. */
static uint32_t complete_one(void)
{
    struct ibv_wc wc;
    for (uint32_t step = 0; cq_poll(bench.cqs[0], 1, &wc) == 0; step++)
        assert_true(step < MAX_STEPS && network_step());
    if (wc.status != IBV_WC_SUCCESS)
        assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
    bench.pending--;
    bench.failed += wc.status != IBV_WC_SUCCESS;
    bench.completed[wc.wr_id] += wc.status == IBV_WC_SUCCESS;
    return (uint32_t)wc.wr_id;
}

/* Returns how long that took. */
static uint64_t complete_all(void)
{
    uint64_t begun = network.now;
    while (bench.pending > 0)
        complete_one();
    return network.now - begun;
}

/* Keeps every QP busy until `count` more requests have been posted, and returns the time taken. */
static uint64_t stream(enum ibv_wr_opcode opcode, uint32_t length, uint32_t count)
{
    uint64_t begun = network.now;
    for (uint32_t i = 0; i < 2 * bench.qp_count; i++)
        post(i % bench.qp_count, opcode, length);
    while (count--)
        post(complete_one(), opcode, length);
    complete_all();
    assert_int_equal(bench.failed, 0);
    return network.now - begun;
}

static void silence_peer(uint32_t index)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET};
    assert_int_equal(qp_modify(bench.qps[index][1], &attr, IBV_QP_STATE), 0);
}

static int stop(void **state)
{
    (void)state;
    network_stop();
    assert_int_equal(network.stations[1].congestion.kept_bytes, 0);
    return 0;
}

/* Loses packets by their place among all that are sent, from 1. */
static uint32_t first_lost, last_lost;

static bool drops_a_run(const struct packet *packet)
{
    (void)packet;
    return network.sent >= first_lost && network.sent <= last_lost;
}

static void lose(uint32_t skipped, uint32_t count)
{
    first_lost = network.sent + skipped + 1;
    last_lost = first_lost + count - 1;
    network.weather.drops = drops_a_run;
}

static void the_window_starts_small_and_grows_to_the_links(void **state)
{
    (void)state;
    start((struct weather){0});
    connect_qps(1, TIMEOUT, 0);
    post(0, IBV_WR_RDMA_WRITE, LONGEST);
    assert_in_range(network.sent, 2, WINDOW / 4);
    stream(IBV_WR_RDMA_WRITE, LONGEST, 4);
    assert_int_equal(network.stations[1].most_in_flight, WINDOW);
    assert_int_equal(bench.qps[0][0]->retries, 0);
}

static void the_window_shrinks_to_fit_a_short_queue(void **state)
{
    (void)state;
    start((struct weather){.packet_time = 5 * MICROSECOND, .queue_limit = 24});
    connect_qps(8, TIMEOUT, 0);
    uint64_t taken = stream(IBV_WR_RDMA_WRITE, 64 * MTU, 184);
    assert_in_range(network.lost, 1, network.sent / 50);
    assert_in_range(taken, 0, 200 * 64 * network.weather.packet_time * 5 / 4);
}

static void one_loss_costs_one_packet(void **state)
{
    (void)state;
    start((struct weather){0});
    connect_qps(1, TIMEOUT, 0);
    stream(IBV_WR_RDMA_WRITE, LONGEST, 0);
    const struct port *port = bench.qps[0][0]->port;
    uint64_t before = port_counters(port).values[COUNTER_SENT_PACKETS];
    lose(3, 1);
    post(0, IBV_WR_RDMA_WRITE, 100 * MTU);
    assert_in_range(complete_all(), 0, 5 * DELAY);
    assert_int_equal(port_counters(port).values[COUNTER_SENT_PACKETS] - before, 101);
}

static void a_long_gap_is_filled_in_a_few_round_trips(void **state)
{
    (void)state;
    for (int plain = 0; plain < 2; plain++) {
        if (plain)
            network_stop();
        start((struct weather){.plain[1] = plain});
        connect_qps(1, TIMEOUT, 0);
        stream(IBV_WR_RDMA_WRITE, LONGEST, 0);
        lose(3, 64);
        post(0, IBV_WR_RDMA_WRITE, 100 * MTU);
        assert_in_range(complete_all(), 0, 8 * 2 * DELAY);
        assert_int_equal(bench.failed, 0);
    }
}

/* Whichever packets of a short exchange are lost, requests or answers, and against either kind of
 * peer, with no retries to spend and a timeout of four seconds or none. */
static void probes_find_a_lost_tail_and_spend_no_retries(void **state)
{
    (void)state;
    for (uint32_t trial = 0; trial < 2 * 2 * 2 * 3 * 6; trial++) {
        if (trial > 0)
            network_stop();
        start((struct weather){.plain[1] = trial % 2});
        connect_qps(1, trial / 2 % 2 ? 20 : 0, 0);
        lose(trial / 24, 1 + trial / 8 % 3);
        for (int i = 0; i < 2; i++)
            post(0, trial / 4 % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 2 * MTU);
        assert_in_range(complete_all(), 0, 200 * MILLISECOND);
        assert_int_equal(bench.completed[0], 2);
    }
}

static uint64_t time_under_loss(enum ibv_wr_opcode opcode, uint32_t loss, bool plain_peer)
{
    network_stop();
    start((struct weather){.loss = loss, .packet_time = 2 * MICROSECOND, .plain[1] = plain_peer});
    connect_qps(1, TIMEOUT, 0);
    return stream(opcode, 64 * MTU, 300);
}

static void random_loss_leaves_much_of_the_throughput(void **state)
{
    (void)state;
    start((struct weather){0});
    for (int trial = 0; trial < 4; trial++) {
        enum ibv_wr_opcode opcode = trial / 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        uint64_t lossless = time_under_loss(opcode, 0, trial % 2);
        assert_in_range(time_under_loss(opcode, 1, trial % 2), lossless, lossless * 2);
        assert_in_range(time_under_loss(opcode, 5, trial % 2), lossless, lossless * 20 / 3);
    }
}

/* A round trip takes far longer than all the retries, and the line longer still. */
static void a_slow_link_times_nobody_out(void **state)
{
    (void)state;
    for (int reads = 0; reads < 2; reads++) {
        if (reads)
            network_stop();
        start((struct weather){.packet_time = 20 * MILLISECOND});
        connect_qps(100, 8, 1);
        stream(reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 4 * MTU, 100);
        assert_in_range(network.stations[!reads].most_in_flight, 0, WINDOW + WINDOW / 8);
    }
}

static void a_peer_that_waits_for_a_core_is_not_timed_out(void **state)
{
    (void)state;
    start((struct weather){0});
    connect_qps(4, 8, 7);
    network.stations[1].busy_until = network.now + 3 * SECOND / 2;
    stream(IBV_WR_RDMA_WRITE, 16 * MTU, 10);
}

static void a_peer_that_says_it_is_overrun_is_not_timed_out(void **state)
{
    (void)state;
    start((struct weather){.loss = 100});
    connect_qps(1, TIMEOUT, 0);
    post(0, IBV_WR_RDMA_WRITE, 8);
    for (int tick = 0; tick < 500; tick++) {
        network.now += 10 * MILLISECOND;
        congestion_note_overrun(&network.stations[1].congestion);
        timers_run(&hca_control(&network.stations[0].hca)->timers, network.now);
    }
    assert_int_equal(network.stations[1].notifications, 100);
    network.weather.loss = 0;
    complete_all();
    assert_int_equal(bench.completed[0], 1);
}

static void a_slow_peer_that_is_overrun_gets_bursts_at_a_lower_rate(void **state)
{
    (void)state;
    start((struct weather){0});
    network.weather.delay = MILLISECOND;
    connect_qps(2, TIMEOUT, 0);
    stream(IBV_WR_RDMA_WRITE, LONGEST, 4);
    uint64_t unhindered = stream(IBV_WR_RDMA_WRITE, LONGEST, 4);
    for (int i = 0; i < 8; i++) {
        network.now += 60 * MILLISECOND;
        congestion_note_overrun(&network.stations[1].congestion);
    }
    network.stations[1].most_in_flight = 0;
    assert_in_range(stream(IBV_WR_RDMA_WRITE, LONGEST, 4), 2 * unhindered, 16 * unhindered);
    assert_int_equal(network.stations[1].most_in_flight, WINDOW);
}

static void qps_take_equal_turns(void **state)
{
    (void)state;
    start((struct weather){.packet_time = MICROSECOND});
    connect_qps(50, TIMEOUT, 0);
    stream(IBV_WR_RDMA_WRITE, 32 * MTU, 1900);
    for (uint32_t i = 0; i < bench.qp_count; i++)
        assert_in_range(bench.completed[i], 30, 50);
}

static void a_qp_whose_peer_has_gone_fails_on_time_and_holds_up_no_other(void **state)
{
    (void)state;
    start((struct weather){.packet_time = 10 * MICROSECOND});
    connect_qps(2, TIMEOUT, 7);
    stream(IBV_WR_RDMA_WRITE, LONGEST, 0);
    silence_peer(0);
    uint64_t begun = network.now;
    post(0, IBV_WR_RDMA_WRITE, LONGEST);
    post(1, IBV_WR_RDMA_WRITE, 16 * MTU);
    assert_int_equal(complete_one(), 1);
    assert_in_range(network.now - begun, 0, 50 * MILLISECOND);
    do
        post(1, IBV_WR_RDMA_WRITE, 16 * MTU);
    while (complete_one() == 1);
    assert_int_equal(bench.failed, 1);
    assert_in_range(network.now - begun, 8 * timeout_duration(TIMEOUT),
                    10 * timeout_duration(TIMEOUT));
}

static void a_long_line_to_a_dead_host_fails_together(void **state)
{
    (void)state;
    start((struct weather){.loss = 100});
    connect_qps(MOST_QPS, TIMEOUT, 7);
    for (uint32_t i = 0; i < MOST_QPS; i++)
        post(i, IBV_WR_RDMA_WRITE, 16 * MTU);
    assert_in_range(complete_all(), 8 * timeout_duration(TIMEOUT), 4 * SECOND);
    assert_int_equal(bench.failed, MOST_QPS);
}

static void a_qp_that_is_destroyed_gives_its_room_to_the_line(void **state)
{
    (void)state;
    start((struct weather){0});
    connect_qps(2, 0, 0);
    silence_peer(0);
    post(0, IBV_WR_RDMA_WRITE, LONGEST);
    post(1, IBV_WR_RDMA_WRITE, 8);
    while (network.stations[1].in_flight > 0)
        network_step();
    qp_destroy(bench.qps[0][0]);
    assert_int_equal(complete_one(), 1);
}

#define SIMULATION(test) cmocka_unit_test_teardown(test, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIMULATION(the_window_starts_small_and_grows_to_the_links),
        SIMULATION(the_window_shrinks_to_fit_a_short_queue),
        SIMULATION(one_loss_costs_one_packet),
        SIMULATION(a_long_gap_is_filled_in_a_few_round_trips),
        SIMULATION(probes_find_a_lost_tail_and_spend_no_retries),
        SIMULATION(random_loss_leaves_much_of_the_throughput),
        SIMULATION(a_slow_link_times_nobody_out),
        SIMULATION(a_peer_that_waits_for_a_core_is_not_timed_out),
        SIMULATION(a_peer_that_says_it_is_overrun_is_not_timed_out),
        SIMULATION(a_slow_peer_that_is_overrun_gets_bursts_at_a_lower_rate),
        SIMULATION(qps_take_equal_turns),
        SIMULATION(a_qp_whose_peer_has_gone_fails_on_time_and_holds_up_no_other),
        SIMULATION(a_long_line_to_a_dead_host_fails_together),
        SIMULATION(a_qp_that_is_destroyed_gives_its_room_to_the_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
