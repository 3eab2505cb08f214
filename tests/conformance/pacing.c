/* A QP's rate limit and static rate. A busy machine can only make things slower, so the tests check
 * that nothing is faster than its rate. */
#include "harness/harness.h"

static void set_limit_here(struct side *side, void *kilobits)
{
    struct ibv_qp_rate_limit_attr attr = {.rate_limit = *(uint32_t *)kilobits};
    *(uint32_t *)kilobits = (uint32_t)ibv_modify_qp_rate_limit(side->qp, &attr);
}

static int set_limit(struct side *side, uint32_t kilobits)
{
    side_call(side, set_limit_here, &kilobits, sizeof(kilobits));
    return (int)kilobits;
}

/* The first and the last packets need not be waited for. */
static void expect_no_faster(uint64_t start, uint64_t bytes, uint64_t megabits)
{
    assert_true(now_ns() - start >= (bytes - 8 * KIB) * 8000 / megabits);
}

TEST(rate_limit_paces_writes_in_one_direction, BOTH)
{
    need(RATE_LIMITS);
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
    assert_ok(set_limit(a, 50000));
    assert_int_equal(query(a).rate_limit, 50000);
    fill(a, 0, 128 * KIB, 1);
    uint64_t start = now_ns();
    succeed(a, IBV_WR_RDMA_WRITE, .length = 128 * KIB);
    succeed(a, IBV_WR_RDMA_READ, .offset = 128 * KIB, .length = 128 * KIB);
    expect_no_faster(start, 128 * KIB, 50);
    expect_filled(a, 128 * KIB, 128 * KIB, 1);
}

TEST(rate_limit_paces_datagrams, BOTH | IB)
{
    need(RATE_LIMITS);
    connect_pair(a, b, IBV_QPT_UD);
    assert_ok(set_limit(a, 1000));
    uint64_t start = now_ns();
    for (int i = 0; i < 8; i++) {
        post_recv(b, .length = KIB);
        post_send(a, IBV_WR_SEND, .length = 250);
    }
    for (int i = 0; i < 8; i++)
        expect_recv(b, IBV_WC_SUCCESS);
    assert_true(now_ns() - start >= 7 * 2000000);
}

/* At 1 kb/s the message would take a quarter of an hour. */
TEST(lifting_a_rate_limit_ends_the_wait, BOTH)
{
    need(RATE_LIMITS);
    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(set_limit(a, 1));
    post_send(a, IBV_WR_RDMA_WRITE, .length = 128 * KIB);
    expect_no_completion(a);
    assert_ok(set_limit(a, 0));
    expect_send(a, IBV_WC_SUCCESS);
}

TEST(a_qp_that_waits_for_its_rate_answers_and_flushes, BOTH | IB)
{
    need(RATE_LIMITS);
    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(set_limit(a, 1));
    post_send(a, IBV_WR_RDMA_WRITE, .length = 128 * KIB);
    succeed(b, IBV_WR_RDMA_READ, .length = 128 * KIB);
    move_to(a, IBV_QPS_ERR);
    expect_send(a, IBV_WC_WR_FLUSH_ERR);
    destroy_qp(a);
}

TEST(rate_limit_needs_rts_and_a_rate_that_the_link_has, 0)
{
    need(RATE_LIMITS);
    struct ibv_device_attr_ex device;
    assert_ok(ibv_query_device_ex(a->context, NULL, &device));
    assert_true(device.packet_pacing_caps.supported_qpts & 1U << IBV_QPT_RC);
    create_qp(a, IBV_QPT_RC);
    assert_int_equal(set_limit(a, 1000), EINVAL);
    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(set_limit(a, device.packet_pacing_caps.qp_rate_limit_min));
    assert_ok(set_limit(a, device.packet_pacing_caps.qp_rate_limit_max));
    assert_int_equal(set_limit(a, device.packet_pacing_caps.qp_rate_limit_max + 1), EINVAL);
}

TEST(static_rate_paces_requests_and_responses, BOTH | IB | ROOMY)
{
    create_pair(a, b, IBV_QPT_RC);
    a->attr.ah_attr.static_rate = IBV_RATE_2_5_GBPS;
    advance_to(a, IBV_QPS_RTS);
    advance_to(b, IBV_QPS_RTS);
    for (int round = 0; round < 2; round++) {
        uint64_t start = now_ns();
        succeed(a, IBV_WR_RDMA_WRITE, .length = 4 * MIB);
        expect_no_faster(start, 4 * MIB, 2500);
        start = now_ns();
        succeed(b, IBV_WR_RDMA_READ, .length = 4 * MIB);
        expect_no_faster(start, 4 * MIB, 2500);
    }
}

static void slow_down_handle_here(struct side *side, void *unused)
{
    (void)unused;
    struct ibv_ah_attr attr = side->attr.ah_attr;
    attr.static_rate = IBV_RATE_2_5_GBPS;
    assert_ok(ibv_destroy_ah(side->ah));
    side->ah = ibv_create_ah(side->pd, &attr);
    assert_non_null(side->ah);
}

TEST(static_rate_of_an_address_handle_paces_datagrams, BOTH | IB)
{
    need(PACED_ADDRESSES);
    connect_pair(a, b, IBV_QPT_UD);
    side_call(a, slow_down_handle_here, NULL, 0);
    uint32_t length = 128U << a->port.active_mtu, count = 512;
    uint64_t start = now_ns();
    for (uint32_t sent = 0; sent < count; sent += 8) {
        for (int i = 0; i < 8; i++)
            post_recv(b, .length = 8 * KIB);
        for (int i = 0; i < 8; i++)
            post_send(a, IBV_WR_SEND, .length = length);
        for (int i = 0; i < 8; i++) {
            expect_send(a, IBV_WC_SUCCESS);
            expect_recv(b, IBV_WC_SUCCESS);
        }
    }
    expect_no_faster(start, (uint64_t)count * length, 2500);
}
