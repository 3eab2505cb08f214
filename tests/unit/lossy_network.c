/* The packet engine on a network that loses, repeats, delays and reorders. Random requests flow
 * both ways, and each result is compared with that of executing them once each, in order. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/random.h"
#include "simulation/network.h"

#include <cmocka.h>

#define DEPTH     16
#define LONGEST   6000
#define REGION    16384
#define MAX_PAIRS 8
#define MAX_STEPS 2000000

/* What one request should bring about. */
struct expectation {
    enum ibv_wr_opcode opcode;
    uint32_t offset, length;
    uint8_t bytes[LONGEST];
};

/* A QP, as a requester and as the responder to its peer. */
struct end {
    struct end *peer;
    struct qp *qp;
    struct cq *cq;
    struct {
        _Alignas(8) uint8_t region[REGION];
        uint8_t requests[DEPTH][LONGEST], receives[DEPTH][LONGEST];
    } memory;
    uint8_t model[REGION]; /* The peer's region, once all that is posted has been executed. */
    uint32_t key;
    uint32_t posted, completed, messages_sent, receives_posted, received;
    struct expectation requests[DEPTH], messages[DEPTH];
};

static struct end ends[2 * MAX_PAIRS];

static uint32_t below(uint32_t bound)
{
    return random_below(&network.random, bound);
}

static void add_end(struct end *end, struct station *station, enum ibv_qp_type type,
                    struct qp_init *init)
{
    memset(end, 0, sizeof(*end));
    struct mr *mr;
    struct mr_attr memory = {
        .extents = &(struct extent){(uintptr_t)&end->memory, sizeof(end->memory)},
        .extent_count = 1,
        .iova = (uintptr_t)&end->memory,
        .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                  IBV_ACCESS_REMOTE_ATOMIC,
    };
    hca_lock(&station->hca);
    assert_int_equal(mr_register(station->pd, &memory, &mr), 0);
    hca_unlock(&station->hca);
    end->key = mr->key.lkey;
    assert_int_equal(
        cq_create(&station->context, &(struct cq_attr){.capacity = 2 * DEPTH}, &end->cq), 0);
    *init = (struct qp_init){.type = type,
                             .pd = station->pd,
                             .send_cq = end->cq,
                             .receive_cq = end->cq,
                             .cap = {DEPTH, DEPTH, 1, 1, 0},
                             .signal_all = true};
}

/* The PSNs start just short of their wrap. */
static void add_pair(struct end pair[2], enum ibv_qp_type type)
{
    struct qp_init init[2];
    struct qp *qps[2];
    for (size_t i = 0; i < 2; i++)
        add_end(&pair[i], &network.stations[i], type, &init[i]);
    struct ibv_qp_attr attr = {.path_mtu = IBV_MTU_256 + below(3),
                               .sq_psn = PSN_MASK - below(100),
                               .timeout = 14,
                               .retry_cnt = 7,
                               .min_rnr_timer = 1,
                               .max_rd_atomic = (uint8_t)(1 << below(5))};
    network_connect(init, attr, qps);
    for (size_t i = 0; i < 2; i++) {
        pair[i].qp = qps[i];
        pair[i].peer = &pair[!i];
    }
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

/* Without a fence, a READ that is repeated may see what later requests wrote. */
static bool overlaps_a_read(const struct end *end, const struct expectation *request)
{
    for (uint32_t i = end->completed; i != end->posted; i++) {
        const struct expectation *read = &end->requests[i % DEPTH];
        if (read->opcode == IBV_WR_RDMA_READ && read->offset < request->offset + request->length &&
            request->offset < read->offset + read->length)
            return true;
    }
    return false;
}

static void plan_atomic(struct end *end, struct expectation *request, struct ibv_send_wr *wr)
{
    uint64_t old, operand = random_next(&network.random);
    memcpy(&old, end->model + request->offset, sizeof(old));
    wr->wr.atomic.remote_addr = (uintptr_t)end->peer->memory.region + request->offset;
    wr->wr.atomic.rkey = end->peer->key;
    wr->wr.atomic.compare_add = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? operand : old;
    wr->wr.atomic.swap = old + operand;
    memcpy(end->model + request->offset, &wr->wr.atomic.swap, sizeof(old));
}

/* Gives the request its bytes, and applies it to the model. */
static void plan(struct end *end, struct expectation *request, struct ibv_send_wr *wr)
{
    uint8_t *local = end->memory.requests[end->posted % DEPTH];
    for (uint32_t i = 0; i < request->length; i += 8)
        memcpy(local + i, &(uint64_t){random_next(&network.random)}, 8);
    bool fetches = wr->opcode == IBV_WR_RDMA_READ || is_atomic(wr->opcode);
    memcpy(request->bytes, fetches ? end->model + request->offset : local, request->length);
    wr->wr.rdma.remote_addr = (uintptr_t)end->peer->memory.region + request->offset;
    wr->wr.rdma.rkey = end->peer->key;
    if (is_atomic(wr->opcode))
        plan_atomic(end, request, wr);
    if (wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        memcpy(end->model + request->offset, local, request->length);
    if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        wr->imm_data = end->messages_sent;
        end->messages[end->messages_sent++ % DEPTH] = *request;
    }
    if (wr->opcode != IBV_WR_RDMA_READ && overlaps_a_read(end, request))
        wr->send_flags = IBV_SEND_FENCE;
}

static void post_request(struct end *end, enum ibv_wr_opcode opcode)
{
    struct expectation *request = &end->requests[end->posted % DEPTH];
    request->opcode = opcode;
    request->length = is_atomic(opcode) ? 8 : below(below(2) ? LONGEST : 300);
    request->offset = is_atomic(opcode) ? 8 * below(4) : below(REGION - request->length);
    struct ibv_sge sge = {(uintptr_t)end->memory.requests[end->posted % DEPTH], request->length,
                          end->key};
    struct ibv_send_wr wr = {.wr_id = end->posted, .sg_list = &sge, .num_sge = 1, .opcode = opcode};
    plan(end, request, &wr);
    assert_int_equal(qp_post_send(end->qp, &wr, &(struct request_objects){0}), 0);
    end->posted++;
    qp_progress(end->qp);
}

static void post_receives(struct end *end)
{
    for (; end->receives_posted - end->received < DEPTH; end->receives_posted++) {
        struct ibv_sge sge = {(uintptr_t)end->memory.receives[end->receives_posted % DEPTH],
                              LONGEST, end->key};
        struct ibv_recv_wr wr = {end->receives_posted, NULL, &sge, 1}, *bad;
        assert_int_equal(qp_post_receive(end->qp, &wr, &bad), 0);
    }
}

static void check_receive(struct end *end, const struct ibv_wc *wc)
{
    const struct expectation *message = &end->peer->messages[wc->imm_data % DEPTH];
    assert_int_equal(wc->wr_id, end->received);
    assert_int_equal(wc->byte_len, message->length);
    if (message->opcode == IBV_WR_SEND_WITH_IMM)
        assert_memory_equal(end->memory.receives[end->received % DEPTH], message->bytes,
                            message->length);
    if (qp_is_reliable(end->qp))
        assert_int_equal(wc->imm_data, end->received);
    end->received++;
}

static void check_completions(struct end *end)
{
    struct ibv_wc wc;
    while (cq_poll(end->cq, 1, &wc) == 1) {
        assert_int_equal(wc.status, IBV_WC_SUCCESS);
        if (wc.opcode & IBV_WC_RECV) {
            check_receive(end, &wc);
            continue;
        }
        const struct expectation *request = &end->requests[end->completed % DEPTH];
        assert_int_equal(wc.wr_id, end->completed);
        assert_memory_equal(end->memory.requests[end->completed % DEPTH], request->bytes,
                            request->length);
        end->completed++;
    }
}

/* Receives are posted late now and then, so that RNR NAKs are lost and repeated too. */
static void work(struct end *end, uint32_t requests)
{
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_READ,     IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
    };
    check_completions(end);
    if (below(50) == 0)
        post_receives(end);
    while (end->posted < requests && end->posted - end->completed < DEPTH &&
           end->messages_sent - end->peer->received < DEPTH && below(8))
        post_request(end, opcodes[below(ARRAY_SIZE(opcodes))]);
}

static void run_reliably(const struct weather *weather, uint64_t seed, uint32_t pairs,
                         uint32_t requests)
{
    network_start(weather, seed);
    for (uint32_t i = 0; i < pairs; i++)
        add_pair(&ends[2 * i], IBV_QPT_RC);
    for (uint32_t step = 0, unfinished = 1; unfinished; step++) {
        if (step == MAX_STEPS)
            fail_msg("seed %d made no end", (int)seed);
        unfinished = 0;
        for (uint32_t i = 0; i < 2 * pairs; i++) {
            work(&ends[i], requests);
            unfinished += requests - ends[i].completed;
        }
        network_step();
    }
    for (uint32_t step = 0; network_step(); step++)
        assert_in_range(step, 0, 1000);
    for (uint32_t i = 0; i < 2 * pairs; i++) {
        check_completions(&ends[i]);
        assert_int_equal(ends[i].received, ends[i].peer->messages_sent);
        assert_memory_equal(ends[i].model, ends[i].peer->memory.region, REGION);
        assert_in_range(ends[i].qp->attr.sq_psn, 0, PSN_MASK / 2);
    }
    network_stop();
}

static void run_seeds(struct weather weather)
{
    const char *wanted = getenv("SEEDS");
    weather.delay = 20 * MICROSECOND;
    for (uint64_t seed = 1; seed <= (wanted ? strtoull(wanted, NULL, 10) : 20); seed++) {
        weather.window = 4U << seed % 5;
        weather.plain[0] = seed % 4 == 0;
        weather.plain[1] = seed % 2 == 0;
        run_reliably(&weather, seed, 1 + (uint32_t)seed % 3, 200);
    }
}

static void rc_survives_loss(void **state)
{
    (void)state;
    run_seeds((struct weather){.loss = 5});
    assert_in_range(network.lost, 1, network.sent / 10);
}

static void rc_executes_duplicates_once(void **state)
{
    (void)state;
    run_seeds((struct weather){.duplication = 30});
}

static void rc_restores_the_order(void **state)
{
    (void)state;
    run_seeds((struct weather){.reordering = 10, .extra_delay = 200 * MICROSECOND});
}

static void rc_survives_all_at_once(void **state)
{
    (void)state;
    run_seeds((struct weather){
        .loss = 5, .duplication = 5, .reordering = 5, .blocking = 5, .extra_delay = MILLISECOND});
}

/* A packet in flight is a request in one station's window, an answer to one in the other's, or a
 * leftover from before an RNR NAK. */
static void qps_share_the_window_of_their_path(void **state)
{
    (void)state;
    struct weather weather = {.delay = 20 * MICROSECOND, .window = 8};
    run_reliably(&weather, 1, MAX_PAIRS, 100);
    assert_in_range(network.stations[0].most_in_flight, 8, 3 * 8);
    weather.plain[0] = weather.plain[1] = true;
    run_reliably(&weather, 1, MAX_PAIRS, 100);
    assert_true(network.stations[0].most_in_flight > 6 * 8);
}

/* A repeated READ then waits in the responder's queue when the next one comes. */
static void rc_survives_late_duplicates_on_a_full_link(void **state)
{
    (void)state;
    run_seeds((struct weather){
        .duplication = 30, .reordering = 5, .blocking = 60, .extra_delay = MILLISECOND});
}

static void uc_delivers_a_message_whole_or_not_at_all(void **state)
{
    (void)state;
    network_start(&(struct weather){.loss = 5, .blocking = 5, .delay = MICROSECOND, .window = 8},
                  1);
    add_pair(ends, IBV_QPT_UC);
    for (int round = 0; round < 100; round++) {
        post_receives(&ends[1]);
        for (int i = 0; i < DEPTH; i++)
            post_request(&ends[0], IBV_WR_SEND_WITH_IMM);
        for (uint32_t step = 0; network_step(); step++)
            assert_in_range(step, 0, MAX_STEPS);
        check_completions(&ends[0]);
        check_completions(&ends[1]);
    }
    assert_int_equal(ends[0].completed, 100 * DEPTH);
    assert_in_range(ends[1].received, 50 * DEPTH, 100 * DEPTH - 1);
    network_stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rc_survives_loss),
        cmocka_unit_test(rc_executes_duplicates_once),
        cmocka_unit_test(rc_restores_the_order),
        cmocka_unit_test(rc_survives_all_at_once),
        cmocka_unit_test(rc_survives_late_duplicates_on_a_full_link),
        cmocka_unit_test(qps_share_the_window_of_their_path),
        cmocka_unit_test(uc_delivers_a_message_whole_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
