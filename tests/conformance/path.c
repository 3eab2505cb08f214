/* Partitions, LID ranges, rates, and migration to an alternate path. */
#include "harness/harness.h"

/* Indexes into the P_Key table. */
enum {
    DEFAULT_FULL,
    DEFAULT_LIMITED,
    ONE_FULL,
    ONE_LIMITED,
    TWO_FULL
};

static void connect_in(struct side *a, struct side *b, enum ibv_qp_type type, uint16_t a_index,
                       uint16_t b_index)
{
    a->attr.pkey_index = a_index;
    b->attr.pkey_index = b_index;
    connect_pair(a, b, type);
}

TEST(members_of_a_partition_talk_if_either_is_full, BOTH | IB)
{
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
        if (!has_qp_type(type))
            continue;
        connect_in(a, b, type, ONE_FULL, ONE_FULL);
        expect_delivery(a, b);
        connect_in(a, b, type, ONE_FULL, ONE_LIMITED);
        expect_delivery(a, b);
        expect_delivery(b, a);
    }
}

TEST(other_partitions_and_two_limited_members_are_dropped_and_counted, BOTH | IB)
{
    const uint16_t pairs[][2] = {
        {ONE_FULL, TWO_FULL}, {DEFAULT_FULL, ONE_FULL}, {ONE_LIMITED, ONE_LIMITED}};

    a->attr.timeout = 6;
    a->attr.retry_cnt = 0;
    fill(b, 0, 8, 1);
    for (size_t i = 0; i < COUNT(pairs); i++) {
        uint32_t before = query_port(b).bad_pkey_cntr;

        connect_in(a, b, IBV_QPT_RC, pairs[i][0], pairs[i][1]);
        perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_READ, .length = 8);
        /* On a wire, the probes for a lost request are counted as well. */
        wait_until(query_port(b).bad_pkey_cntr > before);
        connect_in(a, b, IBV_QPT_UD, pairs[i][0], pairs[i][1]);
        before = query_port(b).bad_pkey_cntr;
        post_recv(b, .length = KIB);
        succeed(a, IBV_WR_SEND, .length = 8);
        wait_until(query_port(b).bad_pkey_cntr == before + 1);
    }
    expect_no_completion(b);
    expect_zeros(a, 0, 8);
}

TEST(port_answers_to_every_lid_of_its_range, BOTH | LIDS)
{
    assert_int_equal(a->port.lmc, 2);
    assert_int_equal(a->port.lid % 4, 0);
    connect_pair(a, b, IBV_QPT_UD);
    for (uint8_t bits = 0; bits <= 4; bits++) {
        struct ibv_ah_attr address = {
            .dlid = b->port.lid + bits, .src_path_bits = 3 - bits % 4, .port_num = 1};

        a->ah = ibv_create_ah(a->pd, &address);
        post_recv(b, .length = KIB);
        succeed(a, IBV_WR_SEND, .length = 8);
        if (bits == 4)
            break;
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_int_equal(wc.dlid_path_bits, bits);
        assert_int_equal(wc.slid, a->port.lid + 3 - bits);
        assert_false(wc.wc_flags & IBV_WC_GRH);
    }
    expect_no_completion(b);
}

TEST(static_rate_and_service_level_are_kept, BOTH | IB)
{
    create_pair(a, b, IBV_QPT_RC);
    a->attr.ah_attr.static_rate = IBV_RATE_10_GBPS;
    a->attr.ah_attr.sl = 5;
    advance_to(a, IBV_QPS_RTS);
    advance_to(b, IBV_QPS_RTS);
    assert_int_equal(query(a).ah_attr.static_rate, IBV_RATE_10_GBPS);
    assert_int_equal(query(a).ah_attr.sl, 5);
    expect_delivery(a, b);
}

/* The alternate path differs in its service level, by which a test knows it. */
static void rearm(struct side *side, uint8_t service_level)
{
    side->attr.qp_state = IBV_QPS_RTS;
    side->attr.alt_ah_attr = address_of(side->peer);
    side->attr.alt_ah_attr.sl = service_level;
    side->attr.alt_port_num = 1;
    side->attr.alt_timeout = 17;
    side->attr.path_mig_state = IBV_MIG_REARM;
    assert_ok(modify(side, IBV_QP_STATE | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
}

/* Each end learns from a packet that the other is ready (IBA 17.2.8). */
static void arm_both(struct side *a, struct side *b, uint8_t service_level)
{
    rearm(a, service_level);
    rearm(b, service_level);
    expect_delivery(a, b);
    expect_delivery(b, a);
    assert_int_equal(query(a).path_mig_state, IBV_MIG_ARMED);
    assert_int_equal(query(b).path_mig_state, IBV_MIG_ARMED);
    assert_int_equal(query(a).alt_ah_attr.sl, service_level);
}

static void migrate(struct side *side)
{
    side->attr.path_mig_state = IBV_MIG_MIGRATED;
    assert_ok(modify(side, IBV_QP_STATE | IBV_QP_PATH_MIG_STATE));
}

static void expect_migrated(struct side *side, uint8_t service_level)
{
    struct ibv_qp_attr attr = query(side);

    assert_int_equal(attr.path_mig_state, IBV_MIG_MIGRATED);
    assert_int_equal(attr.ah_attr.sl, service_level);
    assert_int_equal(attr.timeout, 17);
}

TEST(migration_moves_both_ends_and_can_be_repeated, BOTH | LIDS)
{
    assert_true(a->device.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);
    connect_pair(a, b, IBV_QPT_RC);
    for (uint8_t service_level = 1; service_level <= 2; service_level++) {
        succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
        arm_both(a, b, service_level);
        migrate(a);
        succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
        assert_ptr_equal(expect_event(b, IBV_EVENT_PATH_MIG).element.qp, b->qp);
        expect_migrated(a, service_level);
        expect_migrated(b, service_level);
        expect_delivery(b, a);
    }
}

TEST(roce_has_no_alternate_path, ROCE)
{
    assert_false(a->device.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG);
    connect_pair(a, b, IBV_QPT_RC);
    a->attr.alt_ah_attr = a->attr.ah_attr;
    a->attr.alt_port_num = 1;
    assert_int_equal(modify(a, IBV_QP_ALT_PATH), EINVAL);
    expect_explanation("--link ib");
}

TEST(dead_primary_path_migrates_instead_of_failing, BOTH | LIDS)
{
    connect_pair(a, b, IBV_QPT_RC);
    arm_both(a, b, 1);
    move_to(a, IBV_QPS_SQD);
    a->attr.ah_attr.dlid = 0x7777;
    a->attr.timeout = 6;
    assert_ok(modify(a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT));
    move_to(a, IBV_QPS_RTS);
    expect_delivery(a, b);
    expect_event(a, IBV_EVENT_PATH_MIG);
    expect_event(b, IBV_EVENT_PATH_MIG);
    expect_migrated(a, 1);
}

TEST(migration_to_a_path_that_the_peer_did_not_load_is_an_error, BOTH | LIDS)
{
    connect_pair(a, b, IBV_QPT_RC);
    arm_both(a, b, 1);
    a->attr.alt_ah_attr.src_path_bits = 1;
    assert_ok(modify(a, IBV_QP_STATE | IBV_QP_ALT_PATH));
    migrate(a);
    post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
    assert_ptr_equal(expect_event(b, IBV_EVENT_PATH_MIG_ERR).element.qp, b->qp);
    assert_int_equal(query(b).path_mig_state, IBV_MIG_ARMED);
}
