/* dc_check PATTERN: DC through the stock libmlx5, with one initiator and two targets. */
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../support/dc_setup.h"

#include <cmocka.h>

#define KEY      UINT64_C(0x0123456789abcdef)
#define TARGETS  2
#define SIZE     (256 * 1024)
#define PATIENCE 30 /* Seconds. */

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *sent, *received;
static struct ibv_srq *srq;
static struct ibv_ah *ah;
static struct ibv_mr *mr;
static struct ibv_qp *targets[TARGETS];
static struct ibv_qp_ex *initiator;
static struct {
    uint64_t words[TARGETS], fetched;
    uint8_t source[SIZE], sink[SIZE], remote[TARGETS][SIZE], inbox[SIZE];
} memory;

static int modify(void *qp, struct ibv_qp_attr *attr, int mask)
{
    return ibv_modify_qp(qp, attr, mask);
}

static struct ibv_qp *create(enum mlx5dv_dc_type type, uint64_t key, struct ibv_srq *its_srq)
{
    struct ibv_qp_init_attr_ex init = {.send_cq = sent,
                                       .recv_cq = received,
                                       .srq = its_srq,
                                       .qp_type = IBV_QPT_DRIVER,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = pd};
    if (type == MLX5DV_DCTYPE_DCI) {
        init.cap = (struct ibv_qp_cap){.max_send_wr = 16, .max_send_sge = 1, .max_inline_data = 64};
        init.sq_sig_all = 1;
        init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        init.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                              IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                              IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    }
    return mlx5dv_create_qp(
        context, &init,
        &(struct mlx5dv_qp_init_attr){.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                      .dc_init_attr = {.dc_type = type, .dct_access_key = key}});
}

static void make_ready(struct ibv_qp *qp, bool target)
{
    struct ibv_qp_attr attr = dc_setup_defaults();
    attr.timeout = 10;
    assert_non_null(qp);
    assert_int_equal(dc_setup_walk(modify, qp, target, &attr), 0);
}

static int set_up(void **state)
{
    (void)state;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_ah_attr address;
    assert_non_null(devices);
    assert_non_null(context = ibv_open_device(devices[0]));
    ibv_free_device_list(devices);
    assert_non_null(pd = ibv_alloc_pd(context));
    assert_non_null(sent = ibv_create_cq(context, 32, NULL, NULL, 0));
    assert_non_null(received = ibv_create_cq(context, 32, NULL, NULL, 0));
    assert_non_null(srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}}));
    memset(&memory, 0, sizeof(memory));
    for (size_t i = 0; i < SIZE; i++)
        memory.source[i] = (uint8_t)(i % 251);
    assert_non_null(
        mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | DC_SETUP_ACCESS));
    assert_true(qp_setup_own_address(context, &address));
    assert_non_null(ah = ibv_create_ah(pd, &address));
    for (uint32_t i = 0; i < TARGETS; i++)
        make_ready(targets[i] = create(MLX5DV_DCTYPE_DCT, KEY + i, srq), true);
    struct ibv_qp *qp = create(MLX5DV_DCTYPE_DCI, 0, NULL);
    make_ready(qp, false);
    initiator = ibv_qp_to_qp_ex(qp);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    return ibv_destroy_qp(&initiator->qp_base) || ibv_destroy_qp(targets[0]) ||
           ibv_destroy_qp(targets[1]) || ibv_destroy_ah(ah) || ibv_dereg_mr(mr) ||
           ibv_destroy_srq(srq) || ibv_destroy_cq(sent) || ibv_destroy_cq(received) ||
           ibv_dealloc_pd(pd) || ibv_close_device(context);
}

static struct ibv_wc await(struct ibv_cq *cq, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    for (time_t start = time(NULL); ibv_poll_cq(cq, 1, &wc) == 0;)
        assert_in_range(time(NULL) - start, 0, PATIENCE);
    assert_int_equal(wc.status, status);
    return wc;
}

/* Ends the request that has been begun. */
static void direct(uint32_t target, uint64_t key, void *bytes, uint32_t length)
{
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(initiator), ah, targets[target]->qp_num, key);
    ibv_wr_set_sge(initiator, mr->lkey, (uintptr_t)bytes, length);
}

static void post_receive(uint64_t id)
{
    struct ibv_sge sge = {(uintptr_t)memory.inbox, SIZE, mr->lkey};
    struct ibv_recv_wr wr = {id, NULL, &sge, 1}, *bad;
    assert_int_equal(ibv_post_srq_recv(srq, &wr, &bad), 0);
}

static void add_one(uint32_t target, uint64_t key, uint32_t rkey)
{
    ibv_wr_start(initiator);
    ibv_wr_atomic_fetch_add(initiator, rkey, (uintptr_t)&memory.words[target], 1);
    direct(target, key, &memory.fetched, 8);
    assert_int_equal(ibv_wr_complete(initiator), 0);
}

static void each_request_goes_to_its_own_target(void **state)
{
    (void)state;
    post_receive(7);
    post_receive(8);
    ibv_wr_start(initiator);
    ibv_wr_rdma_write_imm(initiator, mr->rkey, (uintptr_t)memory.remote[1], 11);
    direct(1, KEY + 1, memory.source, SIZE);
    ibv_wr_send_imm(initiator, 12);
    direct(0, KEY, memory.source, SIZE - 1);
    ibv_wr_rdma_read(initiator, mr->rkey, (uintptr_t)memory.remote[1]);
    direct(1, KEY + 1, memory.sink, SIZE);
    assert_int_equal(ibv_wr_complete(initiator), 0);
    assert_int_equal(await(sent, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
    assert_int_equal(await(sent, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
    assert_int_equal(await(sent, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
    assert_memory_equal(memory.sink, memory.source, SIZE);
    assert_memory_equal(memory.inbox, memory.source, SIZE - 1);
    for (uint32_t i = 0; i < 2; i++) {
        struct ibv_wc wc = await(received, IBV_WC_SUCCESS);
        assert_int_equal(wc.wr_id, 7 + i);
        assert_int_equal(wc.opcode, i ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
        assert_int_equal(wc.imm_data, 11 + i);
        assert_int_equal(wc.byte_len, SIZE - i);
        assert_int_equal(wc.qp_num, targets[!i]->qp_num);
        assert_int_equal(wc.src_qp, initiator->qp_base.qp_num);
    }
    for (uint32_t i = 0; i < 20; i++) {
        add_one(i % 2, KEY + i % 2, mr->rkey);
        await(sent, IBV_WC_SUCCESS);
        assert_int_equal(memory.fetched, i / 2);
    }
}

static void expect_recovery(void)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET};
    assert_int_equal(ibv_modify_qp(&initiator->qp_base, &attr, IBV_QP_STATE), 0);
    make_ready(&initiator->qp_base, false);
    uint64_t before = memory.words[0];
    add_one(0, KEY, mr->rkey);
    await(sent, IBV_WC_SUCCESS);
    assert_int_equal(memory.words[0], before + 1);
}

static void faults_leave_the_target_working(void **state)
{
    (void)state;
    add_one(0, KEY + 1, mr->rkey);
    await(sent, IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(memory.words[0], 0);
    expect_recovery();
    add_one(0, KEY, mr->rkey ^ 0x100);
    await(sent, IBV_WC_REM_ACCESS_ERR);
    expect_recovery();
}

static void commands_answer_as_linux_does(void **state)
{
    (void)state;
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    assert_int_equal(ibv_query_qp(targets[0], &attr,
                                  IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MTU | IBV_QP_AV,
                                  &init),
                     0);
    assert_int_equal(attr.qp_state, IBV_QPS_RTR);
    assert_int_equal(attr.qp_access_flags, DC_SETUP_ACCESS);
    assert_int_equal(attr.path_mtu, dc_setup_defaults().path_mtu);
    assert_int_equal(attr.ah_attr.grh.hop_limit, dc_setup_defaults().ah_attr.grh.hop_limit);
    assert_int_equal(ibv_query_qp(&initiator->qp_base, &attr, IBV_QP_STATE, &init), 0);
    assert_int_equal(attr.qp_state, IBV_QPS_RTS);
    assert_int_not_equal(targets[0]->qp_num, targets[1]->qp_num);
    attr.qp_state = IBV_QPS_ERR;
    assert_int_equal(ibv_modify_qp(targets[0], &attr, IBV_QP_STATE), EINVAL);
    assert_null(create(MLX5DV_DCTYPE_DCT, KEY, NULL));
    assert_int_equal(errno, EINVAL);
}

/* For `why` and `top`, which end it. */
static void hang_on_an_empty_srq(void **state)
{
    (void)state;
    post_receive(1);
    ibv_wr_start(initiator);
    for (int i = 0; i < 2; i++) {
        ibv_wr_send(initiator);
        direct(1, KEY + 1, memory.source, 8);
    }
    assert_int_equal(ibv_wr_complete(initiator), 0);
    await(sent, IBV_WC_SUCCESS);
    await(received, IBV_WC_SUCCESS);
    await(sent, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_request_goes_to_its_own_target, set_up, tear_down),
        cmocka_unit_test_setup_teardown(faults_leave_the_target_working, set_up, tear_down),
        cmocka_unit_test_setup_teardown(commands_answer_as_linux_does, set_up, tear_down),
        cmocka_unit_test_setup_teardown(hang_on_an_empty_srq, set_up, tear_down),
    };
    if (argc != 2)
        return 2;
    cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
