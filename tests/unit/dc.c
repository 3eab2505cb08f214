/* DC on the simulated network: initiators on one adapter, and targets on the other. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "../support/dc_setup.h"
#include "base/random.h"
#include "diagnostics/explain.h"
#include "protocol/ib/dc.h"
#include "simulation/network.h"

#include <cmocka.h>

#define INITIATORS 4
#define TARGETS    3
#define DEPTH      8
#define RECEIVES   4
#define LONGEST    2000
#define MAX_STEPS  2000000
#define KEY        UINT64_C(0xfedcba9876543210)

#define NEAR (&network.stations[0])
#define FAR  (&network.stations[1])

/* An initiator has a part of each target's memory to itself, so its requests alone decide that. */
struct part {
    uint64_t word;
    uint8_t bytes[LONGEST];
};

struct expectation {
    enum ibv_wr_opcode opcode;
    uint32_t length;
    uint8_t bytes[LONGEST];
};

static struct initiator {
    struct qp *qp;
    struct cq *cq;
    uint32_t key, posted, completed;
    uint32_t messages[TARGETS];
    struct part model[TARGETS];
    struct expectation requests[DEPTH];
    _Alignas(8) uint8_t memory[DEPTH][LONGEST];
} initiators[INITIATORS];

static struct target {
    struct qp *qp;
    struct cq *cq;
    struct srq *srq;
    uint32_t key;
    uint32_t messages[INITIATORS];
    struct {
        struct part parts[INITIATORS];
        uint8_t receives[RECEIVES][LONGEST];
    } memory;
} targets[TARGETS];

static uint32_t below(uint32_t bound)
{
    return random_below(&network.random, bound);
}

static uint32_t register_memory(struct station *station, void *memory, size_t length)
{
    struct mr *mr;
    struct mr_attr attr = {.extents = &(struct extent){(uintptr_t)memory, length},
                           .extent_count = 1,
                           .iova = (uintptr_t)memory,
                           .access = IBV_ACCESS_LOCAL_WRITE | DC_SETUP_ACCESS};
    assert_int_equal(mr_register(station->pd, &attr, &mr), 0);
    return mr->key.lkey;
}

static int modify(void *qp, struct ibv_qp_attr *attr, int mask)
{
    return qp_modify(qp, attr, mask);
}

static void make_ready(struct qp *qp)
{
    struct ibv_qp_attr attr = dc_setup_defaults();
    attr.path_mtu = IBV_MTU_256;
    attr.sq_psn = PSN_MASK - 20;
    if (dc_setup_walk(modify, qp, qp->init.type == QPT_DC_TARGET, &attr))
        fail_msg("%s", cause_text());
}

static void reset(struct initiator *initiator)
{
    assert_int_equal(
        qp_modify(initiator->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE),
        0);
    make_ready(initiator->qp);
}

static void post_receive(struct target *target, uint64_t index, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)target->memory.receives[index], length, target->key};
    struct ibv_recv_wr wr = {index, NULL, &sge, 1}, *bad;
    assert_int_equal(srq_post(target->srq, &wr, &bad), 0);
}

static struct qp_init init_for(struct station *station, enum ibv_qp_type type, struct cq **cq)
{
    assert_int_equal(cq_create(&station->context, &(struct cq_attr){.capacity = 64}, cq), 0);
    return (struct qp_init){.type = type,
                            .pd = station->pd,
                            .send_cq = *cq,
                            .receive_cq = *cq,
                            .cap = {.max_send_wr = DEPTH, .max_send_sge = 1},
                            .signal_all = true,
                            .allows_dc = true};
}

static void start(struct weather weather, uint64_t seed)
{
    explain_set_quiet(true);
    weather.delay = 20 * MICROSECOND;
    weather.window = weather.window ? weather.window : 64;
    network_start(&weather, seed);
    hca_lock(&NEAR->hca);
    hca_lock(&FAR->hca);
    memset(initiators, 0, sizeof(initiators));
    memset(targets, 0, sizeof(targets));
    for (struct initiator *it = initiators; it < initiators + INITIATORS; it++) {
        struct qp_init init = init_for(NEAR, QPT_DC_INITIATOR, &it->cq);
        it->key = register_memory(NEAR, it->memory, sizeof(it->memory));
        assert_int_equal(qp_create(&NEAR->context, &init, &it->qp), 0);
        make_ready(it->qp);
    }
    for (struct target *it = targets; it < targets + TARGETS; it++) {
        struct qp_init init = init_for(FAR, QPT_DC_TARGET, &it->cq);
        it->key = register_memory(FAR, &it->memory, sizeof(it->memory));
        assert_int_equal(
            srq_create(FAR->pd, &(struct ibv_srq_attr){RECEIVES, 1, 0}, NULL, NULL, &it->srq), 0);
        init.srq = it->srq;
        init.dc_key = KEY + (uint64_t)(it - targets);
        assert_int_equal(qp_create(&FAR->context, &init, &it->qp), 0);
        make_ready(it->qp);
    }
}

static void stop(void)
{
    hca_unlock(&FAR->hca);
    hca_unlock(&NEAR->hca);
    network_stop();
}

/* What a request is for. */
struct aim {
    uint32_t number, rkey;
    uint64_t key;
    struct part *part;
};

static struct aim aim_at(const struct initiator *initiator, struct target *target)
{
    return (struct aim){target->qp->number, target->key, target->qp->init.dc_key,
                        &target->memory.parts[initiator - initiators]};
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

/* An atomic adds 1, or swaps `word` for one more. */
static void post(struct initiator *initiator, struct aim aim, enum ibv_wr_opcode opcode,
                 uint32_t length, uint64_t word)
{
    struct ibv_sge sge = {(uintptr_t)initiator->memory[initiator->posted % DEPTH], length,
                          initiator->key};
    struct ibv_send_wr wr = {.wr_id = initiator->posted++,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = opcode == IBV_WR_RDMA_READ ? 0 : IBV_SEND_FENCE,
                             .imm_data = (uint32_t)word,
                             .wr.rdma = {(uintptr_t)aim.part->bytes, aim.rkey}};
    if (is_atomic(opcode))
        wr.wr.atomic = (__typeof__(wr.wr.atomic)){(uintptr_t)&aim.part->word,
                                                  opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? word : 1,
                                                  word + 1, aim.rkey};
    struct ah ah = {.pd = NEAR->pd,
                    .attr = {.grh.dgid = FAR->hca.devices[0].ports[0].gids[0].gid,
                             .is_global = 1,
                             .port_num = 1}};
    assert_int_equal(port_resolve(&NEAR->hca.devices[0], &ah.attr, &ah.path), 0);
    struct request_objects objects = {.ah = &ah, .dc_number = aim.number, .dc_key = aim.key};
    assert_int_equal(qp_post_send(initiator->qp, &wr, &objects), 0);
    qp_progress(initiator->qp);
}

static void settle(void)
{
    for (uint32_t step = 0; network_step(); step++)
        assert_in_range(step, 0, MAX_STEPS);
}

static struct ibv_wc await(struct cq *cq)
{
    struct ibv_wc wc;
    for (uint32_t step = 0; cq_poll(cq, 1, &wc) == 0; step++)
        assert_true(step < MAX_STEPS && network_step());
    return wc;
}

static enum ibv_wc_status perform(struct initiator *initiator, struct aim aim,
                                  enum ibv_wr_opcode opcode, uint32_t length)
{
    post(initiator, aim, opcode, length, 0);
    return await(initiator->cq).status;
}

static void fill(uint8_t *bytes, uint32_t length, uint64_t seed)
{
    for (uint32_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)random_next(&seed);
}

static void post_at_random(struct initiator *initiator, uint32_t index)
{
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_READ,     IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
    };
    struct expectation *request = &initiator->requests[initiator->posted % DEPTH];
    struct part *model = &initiator->model[index];
    uint8_t *local = initiator->memory[initiator->posted % DEPTH];
    enum ibv_wr_opcode opcode = request->opcode = opcodes[below(ARRAY_SIZE(opcodes))];
    uint32_t length = request->length = is_atomic(opcode) ? 8 : below(below(2) ? LONGEST : 100);
    bool message = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    uint64_t word = message ? initiator->messages[index]++ : model->word;
    fill(local, length, message ? word : random_next(&network.random));
    memcpy(request->bytes, opcode == IBV_WR_RDMA_READ ? model->bytes : local, length);
    if (is_atomic(opcode)) {
        memcpy(request->bytes, &word, sizeof(word));
        model->word++;
    } else if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        memcpy(model->bytes, local, length);
    }
    post(initiator, aim_at(initiator, &targets[index]), opcode, length, word);
}

static void work(struct initiator *initiator, uint32_t requests)
{
    for (struct ibv_wc wc; cq_poll(initiator->cq, 1, &wc) == 1; initiator->completed++) {
        const struct expectation *request = &initiator->requests[wc.wr_id % DEPTH];
        assert_int_equal(wc.status, IBV_WC_SUCCESS);
        assert_int_equal(wc.wr_id, initiator->completed);
        assert_memory_equal(initiator->memory[wc.wr_id % DEPTH], request->bytes, request->length);
    }
    for (uint32_t index = below(TARGETS);
         initiator->posted < requests && initiator->posted - initiator->completed < DEPTH;
         index = below(3) ? index : below(TARGETS))
        post_at_random(initiator, index);
}

static void take_messages(struct target *target)
{
    for (struct ibv_wc wc; cq_poll(target->cq, 1, &wc) == 1;
         post_receive(target, wc.wr_id, LONGEST)) {
        uint32_t from = 0;
        while (from < INITIATORS - 1 && initiators[from].qp->number != wc.src_qp)
            from++;
        assert_int_equal(wc.status, IBV_WC_SUCCESS);
        assert_int_equal(wc.qp_num, target->qp->number);
        assert_int_equal(wc.src_qp, initiators[from].qp->number);
        assert_int_equal(wc.imm_data, target->messages[from]++);
        uint8_t expected[LONGEST];
        fill(expected, wc.byte_len, wc.imm_data);
        if (wc.opcode == IBV_WC_RECV)
            assert_memory_equal(target->memory.receives[wc.wr_id], expected, wc.byte_len);
    }
}

/* Targets take their messages late, so that their SRQs often run empty. */
static void run_reliably(struct weather weather, uint64_t seed, uint32_t requests)
{
    start(weather, seed);
    for (uint32_t i = 0; i < TARGETS * RECEIVES; i++)
        post_receive(&targets[i / RECEIVES], i % RECEIVES, LONGEST);
    for (uint32_t step = 0, unfinished = 1; unfinished; step++) {
        if (step == MAX_STEPS)
            fail_msg("seed %d made no end", (int)seed);
        unfinished = 0;
        for (uint32_t i = 0; i < INITIATORS; i++) {
            work(&initiators[i], requests);
            unfinished += requests - initiators[i].completed;
        }
        if (below(30) == 0)
            take_messages(&targets[below(TARGETS)]);
        network_step();
    }
    settle();
    for (uint32_t j = 0; j < TARGETS; j++) {
        take_messages(&targets[j]);
        for (uint32_t i = 0; i < INITIATORS; i++) {
            assert_int_equal(targets[j].messages[i], initiators[i].messages[j]);
            assert_memory_equal(&targets[j].memory.parts[i], &initiators[i].model[j],
                                sizeof(struct part));
        }
    }
    stop();
}

static void run_seeds(struct weather weather)
{
    const char *wanted = getenv("SEEDS");
    for (uint64_t seed = 1; seed <= (wanted ? strtoull(wanted, NULL, 10) : 10); seed++) {
        weather.window = 4U << seed % 5;
        weather.plain[0] = seed % 4 == 0;
        weather.plain[1] = seed % 2 == 0;
        run_reliably(weather, seed, 150);
    }
}

static void each_request_runs_once_and_in_order_despite_loss(void **state)
{
    (void)state;
    run_seeds((struct weather){.loss = 5});
    assert_in_range(network.lost, 1, network.sent / 10);
}

static void late_copies_from_earlier_runs_are_not_executed(void **state)
{
    (void)state;
    run_seeds((struct weather){.duplication = 30, .reordering = 20, .extra_delay = MILLISECOND});
}

static void it_survives_all_at_once(void **state)
{
    (void)state;
    run_seeds((struct weather){
        .loss = 3, .duplication = 5, .reordering = 5, .blocking = 20, .extra_delay = MILLISECOND});
}

/* Whatever the first initiator has met, the target still serves it after a reset, and another. */
static void expect_unharmed(struct target *target)
{
    assert_int_equal(initiators[0].qp->state, IBV_QPS_ERR);
    assert_int_equal(target->qp->state, IBV_QPS_RTR);
    reset(&initiators[0]);
    for (struct initiator *it = initiators; it < initiators + 2; it++) {
        struct aim aim = aim_at(it, target);
        uint64_t before = aim.part->word;
        assert_int_equal(perform(it, aim, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
        assert_int_equal(aim.part->word, before + 1);
    }
}

static void a_fault_of_one_initiator_is_its_own(void **state)
{
    (void)state;
    start((struct weather){0}, 1);
    struct initiator *it = initiators;
    const struct aim good = aim_at(it, targets);
    struct aim bad = good;
    bad.key ^= UINT64_C(1) << 63;
    assert_int_equal(perform(it, bad, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(good.part->word, 0);
    assert_non_null(strstr(targets->qp->last_error, "DC key"));
    expect_unharmed(targets);

    bad = good;
    bad.rkey ^= 0x100;
    assert_int_equal(perform(it, bad, IBV_WR_RDMA_WRITE, 8), IBV_WC_REM_ACCESS_ERR);
    expect_unharmed(targets);

    post_receive(targets, 0, 300);
    post_receive(targets, 1, 300);
    assert_int_equal(perform(it, good, IBV_WR_SEND, 600), IBV_WC_REM_INV_REQ_ERR);
    assert_int_equal(await(targets->cq).status, IBV_WC_LOC_LEN_ERR);
    expect_unharmed(targets);
    assert_int_equal(perform(it, good, IBV_WR_SEND, 300), IBV_WC_SUCCESS);
    assert_int_equal(await(targets->cq).wr_id, 1);

    it->qp->attr.rnr_retry = 2;
    assert_int_equal(perform(it, good, IBV_WR_SEND, 8), IBV_WC_RNR_RETRY_EXC_ERR);
    expect_unharmed(targets);
    stop();
}

static void a_dead_target_fails_its_request_and_flushes_the_rest(void **state)
{
    (void)state;
    start((struct weather){0}, 1);
    struct aim dead = aim_at(initiators, &targets[1]), live = aim_at(initiators, targets);
    assert_int_equal(perform(initiators, dead, IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
    assert_int_equal(qp_destroy(targets[1].qp), 0);
    post(initiators, live, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0);
    post(initiators, dead, IBV_WR_RDMA_WRITE, 8, 0);
    post(initiators, live, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0);
    assert_int_equal(await(initiators->cq).status, IBV_WC_SUCCESS);
    assert_int_equal(await(initiators->cq).status, IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(await(initiators->cq).status, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(live.part->word, 1);
    expect_unharmed(targets);
    stop();
}

static bool drops_last_of_first(const struct packet *packet)
{
    return packet->source_qp == initiators->qp->number && packet->fragment.flags & FRAGMENT_LAST;
}

static void an_abandoned_message_gives_its_receive_back(void **state)
{
    (void)state;
    start((struct weather){.drops = drops_last_of_first}, 1);
    post_receive(targets, 2, LONGEST);
    assert_int_equal(perform(initiators, aim_at(initiators, targets), IBV_WR_SEND, 1000),
                     IBV_WC_RETRY_EXC_ERR);
    uint64_t fell_silent = network.now;
    for (uint32_t step = 0; receive_queue_is_empty(&targets->qp->init.srq->queue); step++)
        assert_true(step < MAX_STEPS && network_step());
    assert_true(network.now - fell_silent < 2 * DC_ABANDONED_AFTER);
    assert_int_equal(perform(&initiators[1], aim_at(&initiators[1], targets), IBV_WR_SEND, 10),
                     IBV_WC_SUCCESS);
    struct ibv_wc wc = await(targets->cq);
    assert_true(wc.status == IBV_WC_SUCCESS && wc.wr_id == 2 && wc.byte_len == 10);
    stop();
}

static void a_target_that_was_stopped_gives_up_on_no_message(void **state)
{
    (void)state;
    start((struct weather){.drops = drops_last_of_first}, 1);
    post_receive(targets, 2, LONGEST);
    post(initiators, aim_at(initiators, targets), IBV_WR_SEND, 1000, 0);
    for (uint32_t step = 0; !receive_queue_is_empty(&targets->qp->init.srq->queue); step++)
        assert_true(step < MAX_STEPS && network_step());
    network.now += 2 * DC_ABANDONED_AFTER;
    post(&initiators[1], aim_at(&initiators[1], targets), IBV_WR_SEND, 10, 0);
    for (uint32_t step = 0; targets->qp->starved == 0; step++)
        assert_true(step < MAX_STEPS && network_step());
    network.weather.drops = NULL;
    assert_int_equal(await(initiators->cq).status, IBV_WC_SUCCESS);
    assert_int_equal(await(targets->cq).byte_len, 1000);
    stop();
}

/* To the target, an initiator that has been reset is another one. */
static void crowd_in(struct initiator *initiator, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        reset(initiator);
        assert_int_equal(
            perform(initiator, aim_at(initiator, targets), IBV_WR_ATOMIC_FETCH_AND_ADD, 8),
            IBV_WC_SUCCESS);
    }
}

static void a_full_target_puts_initiators_off_and_then_forgets_idle_ones(void **state)
{
    (void)state;
    start((struct weather){0}, 1);
    network.weather.delay = MICROSECOND;
    uint64_t began = network.now;
    struct aim aim = aim_at(initiators, targets);
    assert_int_equal(perform(initiators, aim, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
    crowd_in(&initiators[1], DC_MOST_INITIATORS - 1);
    assert_true(network.now - began < DC_PACKET_LIFETIME);
    crowd_in(&initiators[1], 10);
    assert_true(network.now - began >= DC_PACKET_LIFETIME);
    assert_int_equal(targets->memory.parts[1].word, DC_MOST_INITIATORS + 9);
    /* The first has been forgotten, and goes on with its run. */
    assert_int_equal(perform(initiators, aim, IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
    assert_int_equal(aim.part->word, 2);
    stop();
}

static bool drops_answers_to_first(const struct packet *packet)
{
    return !operation_is_request(packet->fragment.operation) &&
           packet->destination_qp == initiators->qp->number;
}

static void a_request_whose_responder_was_forgotten_does_not_run_again(void **state)
{
    (void)state;
    start((struct weather){.drops = drops_answers_to_first, .plain = {true, true}}, 1);
    initiators->qp->attr.timeout = 21;
    struct aim aim = aim_at(initiators, targets);
    post(initiators, aim, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0);
    crowd_in(&initiators[1], DC_MOST_INITIATORS);
    network.weather.drops = NULL;
    assert_int_equal(await(initiators->cq).status, IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(aim.part->word, 1);
    stop();
}

static void what_linux_refuses_is_refused(void **state)
{
    (void)state;
    start((struct weather){0}, 1);
    struct cq *cq;
    struct qp *qp;
    struct qp_init init = init_for(FAR, QPT_DC_TARGET, &cq);
    assert_int_equal(qp_create(&FAR->context, &init, &qp), -EINVAL);
    init.srq = targets->srq;
    init.allows_dc = false;
    assert_int_equal(qp_create(&FAR->context, &init, &qp), -EINVAL);
    for (enum ibv_qp_state next = IBV_QPS_RESET; next <= IBV_QPS_ERR; next++)
        assert_int_equal(
            qp_modify(targets->qp, &(struct ibv_qp_attr){.qp_state = next}, IBV_QP_STATE), -EINVAL);
    assert_int_equal(
        qp_modify(initiators->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE),
        -EINVAL);
    assert_int_equal(qp_post_send(initiators->qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND},
                                  &(struct request_objects){0}),
                     -EINVAL);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_request_runs_once_and_in_order_despite_loss),
        cmocka_unit_test(late_copies_from_earlier_runs_are_not_executed),
        cmocka_unit_test(it_survives_all_at_once),
        cmocka_unit_test(a_fault_of_one_initiator_is_its_own),
        cmocka_unit_test(a_dead_target_fails_its_request_and_flushes_the_rest),
        cmocka_unit_test(an_abandoned_message_gives_its_receive_back),
        cmocka_unit_test(a_target_that_was_stopped_gives_up_on_no_message),
        cmocka_unit_test(a_full_target_puts_initiators_off_and_then_forgets_idle_ones),
        cmocka_unit_test(a_request_whose_responder_was_forgotten_does_not_run_again),
        cmocka_unit_test(what_linux_refuses_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
