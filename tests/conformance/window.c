/* Memory windows and invalidation. Side `a` owns the windows and `b` reaches through them. */
#include "harness/harness.h"

#define START  4096U
#define LENGTH 1024U

static struct ibv_mw *new_window(struct side *side, enum ibv_mw_type type)
{
    need(WINDOWS);
    struct ibv_mw *mw = ibv_alloc_mw(side->pd, type);

    assert_non_null(mw);
    assert_int_equal(mw->type, type);
    return mw;
}

/* The region has no remote rights of its own. */
static struct ibv_mw_bind_info usual_range(struct side *side)
{
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;

    return (struct ibv_mw_bind_info){register_region(side, 0, 4 * START, access).mr,
                                     side->base + START, LENGTH, REMOTE_ACCESS};
}

/* Returns the window's new key. */
static uint32_t post_bind(struct side *side, struct ibv_mw *mw, struct ibv_mw_bind_info info)
{
    static uint8_t key_byte;
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED, .bind_info = info};
    struct ibv_send_wr wr = {.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED}, *bad;

    if (mw->type == IBV_MW_TYPE_1) {
        assert_ok(ibv_bind_mw(side->qp, mw, &bind));
        return mw->rkey;
    }
    wr.bind_mw.mw = mw;
    wr.bind_mw.rkey = (mw->rkey & ~0xffU) | ++key_byte;
    wr.bind_mw.bind_info = info;
    assert_ok(ibv_post_send(side->qp, &wr, &bad));
    return wr.bind_mw.rkey;
}

static uint32_t bind_window(struct side *side, struct ibv_mw *mw, struct ibv_mw_bind_info info)
{
    uint32_t rkey = post_bind(side, mw, info);

    assert_int_equal(expect_send(side, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
    return rkey;
}

static void expect_open(struct side *b, uint32_t rkey)
{
    static uint32_t seed;

    for (int use = 0; use < 2; use++) {
        fill(b, 0, LENGTH, ++seed);
        succeed(b, IBV_WR_RDMA_WRITE, .length = LENGTH, .remote_offset = START, .rkey = rkey);
        expect_filled(b->peer, START, LENGTH, seed);
    }
}

static void expect_closed(struct side *b, uint32_t rkey, uint32_t offset)
{
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = offset,
            .rkey = rkey);
    connect_pair(b, b->peer, IBV_QPT_RC);
}

TEST(window_grants_its_range_and_no_more, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        uint32_t rkey = bind_window(a, new_window(a, type), usual_range(a));

        expect_open(b, rkey);
        succeed(b, IBV_WR_RDMA_READ, .length = 8, .remote_offset = START, .rkey = rkey);
        succeed(b, ATOMIC_ADD, .remote_offset = START, .rkey = rkey);
        expect_closed(b, rkey, START + LENGTH - 7);
        expect_closed(b, bind_window(a, new_window(a, type), usual_range(a)), START - 1);
    }
}

TEST(window_grants_only_its_rights, BOTH | IB)
{
    struct ibv_mw_bind_info info = usual_range(a);

    info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
    connect_pair(a, b, IBV_QPT_RC);
    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        uint32_t rkey = bind_window(a, new_window(a, type), info);

        succeed(b, IBV_WR_RDMA_READ, .length = 8, .remote_offset = START, .rkey = rkey);
        expect_closed(b, rkey, START);
    }
}

TEST(window_grants_nothing_before_binding_or_after_deallocation, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        struct ibv_mw *mw = new_window(a, type);

        expect_closed(b, mw->rkey, START);
        uint32_t rkey = bind_window(a, mw, usual_range(a));

        expect_open(b, rkey);
        assert_ok(ibv_dealloc_mw(mw));
        expect_closed(b, rkey, START);
    }
}

TEST(window_key_is_no_local_key, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t rkey = bind_window(a, new_window(a, IBV_MW_TYPE_1), usual_range(a));

    perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .offset = START, .length = 8, .lkey = rkey);
}

TEST(bound_window_holds_its_region, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        struct ibv_mw_bind_info info = usual_range(a);
        struct ibv_mw *mw = new_window(a, type);
        uint32_t rkey = bind_window(a, mw, info);

        assert_int_equal(ibv_dereg_mr(info.mr), EBUSY);
        expect_open(b, rkey);
        assert_ok(ibv_dealloc_mw(mw));
        assert_ok(ibv_dereg_mr(info.mr));
    }
}

TEST(binding_beyond_what_the_region_allows_fails, IB)
{
    struct ibv_mw_bind_info faults[] = {usual_range(a), usual_range(a), usual_range(a),
                                        usual_range(a)};

    faults[0].mr = a->region.mr; /* It lacks IBV_ACCESS_MW_BIND. */
    faults[1].mr = register_region(a, 0, 4 * START, IBV_ACCESS_MW_BIND).mr;
    faults[2].length = 3 * START + 1;
    faults[3].addr = a->base - 1;
    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        for (size_t i = 0; i < COUNT(faults); i++) {
            connect_pair(a, b, IBV_QPT_RC);
            post_bind(a, new_window(a, type), faults[i]);
            expect_send(a, IBV_WC_MW_BIND_ERR);
            expect_state(a, IBV_QPS_ERR);
        }
    }
}

TEST(rebinding_a_type_1_window_revokes_its_old_key, BOTH | IB)
{
    struct ibv_mw *mw = new_window(a, IBV_MW_TYPE_1);
    struct ibv_mw_bind_info info = usual_range(a);

    connect_pair(a, b, IBV_QPT_RC);
    uint32_t old = bind_window(a, mw, info);

    expect_open(b, old);
    assert_int_equal(bind_window(a, mw, info), ibv_inc_rkey(old));
    expect_closed(b, old, START);
    expect_open(b, mw->rkey); /* Through another QP of the PD. */
    info.length = 0;
    expect_closed(b, bind_window(a, mw, info), START);
    assert_ok(ibv_dereg_mr(info.mr));
}

TEST(type_2_window_serves_only_the_qp_that_bound_it, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t rkey = bind_window(a, new_window(a, IBV_MW_TYPE_2), usual_range(a));

    expect_open(b, rkey);
    connect_pair(a, b, IBV_QPT_RC);
    expect_closed(b, rkey, START);
}

TEST(type_2_window_must_be_invalidated_before_it_is_bound_again, BOTH | IB)
{
    struct ibv_mw *mw = new_window(a, IBV_MW_TYPE_2);

    connect_pair(a, b, IBV_QPT_RC);
    uint32_t rkey = bind_window(a, mw, usual_range(a));

    succeed(a, IBV_WR_LOCAL_INV, .no_sge = true, .immediate = rkey);
    expect_open(b, bind_window(a, mw, usual_range(a)));
    post_bind(a, mw, usual_range(a));
    expect_send(a, IBV_WC_MW_BIND_ERR);
}

TEST(type_2_window_may_be_zero_based, BOTH | IB)
{
    struct ibv_mw_bind_info info = usual_range(a);

    info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t rkey = bind_window(a, new_window(a, IBV_MW_TYPE_2), info);

    for (uint32_t use = 0; use < 2; use++) {
        fill(b, 0, 8, use);
        succeed(b, IBV_WR_RDMA_WRITE, .length = 8, .remote_address = 16, .rkey = rkey);
        expect_filled(a, START + 16, 8, use);
    }
}

TEST(local_invalidation_closes_a_window, BOTH | IB)
{
    struct ibv_mw_bind_info info = usual_range(a);

    connect_pair(a, b, IBV_QPT_RC);
    uint32_t rkey = bind_window(a, new_window(a, IBV_MW_TYPE_2), info);

    expect_open(b, rkey);
    post_send(a, IBV_WR_LOCAL_INV, .no_sge = true, .immediate = rkey);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
    expect_closed(b, rkey, START);
    assert_ok(ibv_dereg_mr(info.mr));
}

TEST(send_with_invalidate_closes_a_window_and_says_which, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t length = 8; length <= 80000; length *= 100) {
        uint32_t rkey = bind_window(a, new_window(a, IBV_MW_TYPE_2), usual_range(a));

        expect_open(b, rkey);
        post_recv(a, .offset = 100000, .length = length);
        succeed(b, IBV_WR_SEND_WITH_INV, .length = length, .immediate = rkey);
        struct ibv_wc wc = expect_recv(a, IBV_WC_SUCCESS);

        assert_int_equal(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
        assert_int_equal(wc.invalidated_rkey, rkey);
        expect_closed(b, rkey, START);
    }
}

/* Adapters differ in the status. */
TEST(only_a_type_2_window_can_be_invalidated, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    const uint32_t keys[] = {bind_window(a, new_window(a, IBV_MW_TYPE_1), usual_range(a)),
                             a->region.rkey};

    for (size_t i = 0; i < COUNT(keys); i++) {
        post_send(a, IBV_WR_LOCAL_INV, .no_sge = true, .immediate = keys[i]);
        assert_int_not_equal(next_completion(a, a->send_cq).status, IBV_WC_SUCCESS);
        connect_pair(a, b, IBV_QPT_RC);
        post_recv(a, .length = 8);
        post_send(b, IBV_WR_SEND_WITH_INV, .length = 8, .immediate = keys[i]);
        assert_int_not_equal(next_completion(a, a->recv_cq).status, IBV_WC_SUCCESS);
        assert_int_not_equal(next_completion(b, b->send_cq).status, IBV_WC_SUCCESS);
        connect_pair(a, b, IBV_QPT_RC);
        expect_open(b, keys[i]);
    }
}

TEST(key_sent_behind_its_bind_is_already_valid, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .length = 8);
    uint32_t rkey = post_bind(a, new_window(a, IBV_MW_TYPE_2), usual_range(a));

    post_send(a, IBV_WR_SEND_WITH_IMM, .immediate = rkey);
    expect_open(b, expect_recv(b, IBV_WC_SUCCESS).imm_data);
}

TEST(uc_qp_binds_a_window_and_writes_through_it, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    uint32_t rkey = bind_window(a, new_window(a, IBV_MW_TYPE_2), usual_range(a));

    fill(b, 0, 8, 1);
    succeed(b, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = START, .rkey = rkey);
    expect_delivery(b, a);
    expect_filled(a, START, 8, 1);
}

TEST(each_type_of_window_is_bound_only_in_its_own_way, IB)
{
    need(WINDOWS);
    struct ibv_mw_bind bind = {.bind_info = usual_range(a)};

    connect_pair(a, b, IBV_QPT_RC);
    assert_int_equal(ibv_bind_mw(a->qp, new_window(a, IBV_MW_TYPE_2), &bind), EINVAL);
    assert_refused(ibv_alloc_mw(a->pd, (enum ibv_mw_type)3), EINVAL);
    if (!has(OPCODE_CHECKS))
        return;
    connect_pair(a, b, IBV_QPT_UD);
    assert_int_equal(ibv_bind_mw(a->qp, new_window(a, IBV_MW_TYPE_1), &bind), EINVAL);
}
