/* The QP state table, with the attributes that each transition requires and allows. */
#include "harness/harness.h"

#define PATH_CHANGES (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define RELIABILITY                                                                                \
    (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |              \
     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define UD_RUNNING (IBV_QP_CUR_STATE | IBV_QP_QKEY)
#define UC_RUNNING (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | PATH_CHANGES)
#define RC_RUNNING (UC_RUNNING | IBV_QP_MIN_RNR_TIMER)
#define UC_DRAINED (IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | PATH_CHANGES)
#define PARTITION  (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_RTR     (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)
#define NOTIFY     IBV_QP_EN_SQD_ASYNC_NOTIFY

/* Besides these, any state leads to Reset, and any but Reset to Error, with no attribute. */
static const struct transition {
    enum ibv_qp_state from, to;
    int optional[3]; /* RC, UC, UD */
} transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, {0, 0, 0}},
    {IBV_QPS_INIT,
     IBV_QPS_INIT,
     {PARTITION | IBV_QP_ACCESS_FLAGS, PARTITION | IBV_QP_ACCESS_FLAGS, PARTITION | IBV_QP_QKEY}},
    {IBV_QPS_INIT, IBV_QPS_RTR, {TO_RTR, TO_RTR, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_RTR, IBV_QPS_RTS, {RC_RUNNING, UC_RUNNING, UD_RUNNING}},
    {IBV_QPS_RTS, IBV_QPS_RTS, {RC_RUNNING, UC_RUNNING, UD_RUNNING}},
    {IBV_QPS_RTS, IBV_QPS_SQD, {NOTIFY, NOTIFY, NOTIFY}},
    {IBV_QPS_SQD, IBV_QPS_RTS, {RC_RUNNING, UC_RUNNING, UD_RUNNING}},
    {IBV_QPS_SQD,
     IBV_QPS_SQD,
     {UC_DRAINED | IBV_QP_PORT | RELIABILITY, UC_DRAINED, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_SQE, IBV_QPS_RTS, {0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS, UD_RUNNING}},
};

static void enter(struct side *side, enum ibv_qp_state state)
{
    move_to(side, IBV_QPS_RESET);
    advance_to(side, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
    if (state == IBV_QPS_SQE)
        perform(side, IBV_WC_LOC_PROT_ERR, IBV_WR_SEND, .length = 8, .lkey = 0xbad);
    else if (state > IBV_QPS_RTS)
        move_to(side, state);
    expect_state(side, state);
}

static void check(struct side *side, enum ibv_qp_state from, enum ibv_qp_state to, int mask,
                  bool allowed)
{
    enter(side, from);
    side->attr.cur_qp_state = from;
    side->attr.qp_state = to;
    int result = modify(side, mask);

    if (result != (allowed ? 0 : EINVAL))
        fail_msg("state %d to %d with mask %#x gave %d", from, to, mask, result);
    assert_int_equal(query(side).qp_state, allowed ? to : from);
}

static void check_attributes(struct side *side, enum ibv_qp_state from, enum ibv_qp_state to,
                             int optional)
{
    int required = to == from + 1 ? required_mask(side->init.qp_type, to) : IBV_QP_STATE;

    if (!variant_has(LIDS))
        optional &= ~IBV_QP_ALT_PATH;
    check(side, from, to, required, true);
    check(side, from, to, required | optional, true);
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        if (bit != IBV_QP_CAP) /* Resizing has its own tests. */
            check(side, from, to, required ^ bit, optional & bit);
    }
}

static void check_pair(struct side *side, enum ibv_qp_state from, enum ibv_qp_state to)
{
    if (from == IBV_QPS_RESET && to == IBV_QPS_ERR)
        return; /* The specification has both allowed and forbidden it. */
    if (to == IBV_QPS_RESET && from != IBV_QPS_RESET && from != IBV_QPS_ERR && !has(DIRECT_RESETS))
        return;
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) {
        check_attributes(side, from, to, 0);
        return;
    }
    for (size_t i = 0; i < COUNT(transitions); i++) {
        if (transitions[i].from == from && transitions[i].to == to) {
            check_attributes(side, from, to,
                             transitions[i].optional[side->init.qp_type - IBV_QPT_RC]);
            return;
        }
    }
    check(side, from, to, IBV_QP_STATE, false);
    check(side, from, to, required_mask(side->init.qp_type, to), false);
}

static void prepare(struct side *side, enum ibv_qp_type type)
{
    create_qp(side, type);
    aim_at(side, side);
    side->attr.alt_ah_attr = side->attr.ah_attr;
    side->attr.alt_port_num = 1;
}

static void check_table(struct side *side, enum ibv_qp_type type)
{
    prepare(side, type);
    for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
        if (from == IBV_QPS_SQE && type == IBV_QPT_RC)
            continue;
        for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++)
            check_pair(side, from, to);
    }
}

TEST(rc_follows_the_state_table, IB)
{
    check_table(a, IBV_QPT_RC);
}

TEST(uc_follows_the_state_table, IB)
{
    check_table(a, IBV_QPT_UC);
}

TEST(ud_follows_the_state_table, IB)
{
    check_table(a, IBV_QPT_UD);
}

#define EXPECT_INVALID(side, state, field, value)                                                  \
    do {                                                                                           \
        struct ibv_qp_attr good = (side)->attr;                                                    \
        (side)->attr.field = (value);                                                              \
        check(side, (state)-1, state, required_mask(IBV_QPT_RC, state), false);                    \
        (side)->attr = good;                                                                       \
    } while (0)

TEST(attribute_out_of_range_is_refused, IB)
{
    prepare(a, IBV_QPT_RC);
    EXPECT_INVALID(a, IBV_QPS_INIT, port_num, 0);
    EXPECT_INVALID(a, IBV_QPS_INIT, port_num, a->device.phys_port_cnt + 1);
    EXPECT_INVALID(a, IBV_QPS_INIT, pkey_index, a->port.pkey_tbl_len);
    EXPECT_INVALID(a, IBV_QPS_RTR, path_mtu, 0);
    EXPECT_INVALID(a, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
    EXPECT_INVALID(a, IBV_QPS_RTR, ah_attr.port_num, 9);
    EXPECT_INVALID(a, IBV_QPS_RTR, max_dest_rd_atomic, (uint8_t)(a->device.max_qp_rd_atom + 1));
    EXPECT_INVALID(a, IBV_QPS_RTS, max_rd_atomic, (uint8_t)(a->device.max_qp_init_rd_atom + 1));
    EXPECT_INVALID(a, IBV_QPS_RTS, timeout, 32);
    check(a, IBV_QPS_RTS, (enum ibv_qp_state)77, IBV_QP_STATE, false);
}

TEST(refused_modification_changes_nothing, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    a->attr.min_rnr_timer = 20;
    assert_int_equal(modify(a, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_DEST_QPN), EINVAL);
    assert_int_equal(query(a).min_rnr_timer, 1);
    assert_ok(modify(a, IBV_QP_MIN_RNR_TIMER)); /* Without a state, it stays in its own. */
    assert_int_equal(query(a).min_rnr_timer, 20);
    expect_delivery(a, b);
}

TEST(query_returns_what_was_set, IB)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    a->init.sq_sig_all = 1;
    a->init.qp_context = a;
    a->attr.sq_psn = 0x123456;
    a->attr.retry_cnt = 3;
    a->attr.rnr_retry = 5;
    a->attr.max_rd_atomic = 2;
    a->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_query_qp(a->qp, &attr, IBV_QP_DEST_QPN * 2 - 1, &init));
    assert_int_equal(a->qp->state, IBV_QPS_RTS);
    assert_int_equal(attr.sq_psn, 0x123456);
    assert_int_equal(attr.rq_psn, b->attr.sq_psn);
    assert_int_equal(attr.dest_qp_num, b->qp_num);
    assert_int_equal(attr.path_mtu, a->attr.path_mtu);
    assert_int_equal(attr.timeout, a->attr.timeout);
    assert_true(attr.retry_cnt == 3 && attr.rnr_retry == 5 && attr.port_num == 1);
    assert_true(attr.max_rd_atomic == 2 && attr.max_dest_rd_atomic == 8);
    assert_int_equal(attr.qp_access_flags, IBV_ACCESS_REMOTE_READ);
    assert_int_equal(attr.ah_attr.dlid, a->attr.ah_attr.dlid);
    assert_memory_equal(&attr.ah_attr.grh.dgid, &a->attr.ah_attr.grh.dgid, 16);
    if (!has(INLINE_CHECKS))
        a->init.cap.max_inline_data = 0;
    assert_memory_equal(&attr.cap, &a->init.cap, sizeof(attr.cap));
    assert_memory_equal(&init.cap, &a->init.cap, sizeof(init.cap));
    assert_true(init.send_cq == a->send_cq && init.recv_cq == a->recv_cq && !init.srq);
    assert_true(init.qp_type == IBV_QPT_RC && init.sq_sig_all && init.qp_context == a);
}

/* On one host there are no packets to count, but a program must still be able to reconnect. */
TEST(both_ends_agree_on_the_next_psn, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (int use = 0; use < 3; use++)
        succeed(a, IBV_WR_RDMA_WRITE, .length = 2 * a->mtu + 1);
    succeed(a, IBV_WR_RDMA_READ, .length = 2 * a->mtu);
    expect_delivery(a, b);
    assert_int_equal(query(a).sq_psn, query(b).rq_psn);
    assert_int_not_equal(query(a).sq_psn, a->attr.sq_psn);
    if (!variant_has(SAME_HOST))
        assert_int_equal(query(a).sq_psn, (a->attr.sq_psn + 12) & 0xffffff);
}

TEST(first_message_in_rtr_raises_communication_established_once, BOTH | IB)
{
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
        if (!has_qp_type(type))
            continue;
        connect_pair(a, b, type);
        move_to(b, IBV_QPS_RESET);
        advance_to(b, IBV_QPS_RTR);
        expect_delivery(a, b);
        assert_ptr_equal(expect_event(b, IBV_EVENT_COMM_EST).element.qp, b->qp);
        expect_delivery(a, b);
        expect_no_event(b);
    }
}

static void drain(struct side *side)
{
    side->attr.qp_state = IBV_QPS_SQD;
    side->attr.en_sqd_async_notify = 1;
    assert_ok(modify(side, IBV_QP_STATE | NOTIFY));
}

TEST(sqd_holds_new_sends_and_still_receives, BOTH | IB)
{
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
        if (!has_qp_type(type))
            continue;
        connect_pair(a, b, type);
        drain(a);
        assert_ptr_equal(expect_event(a, IBV_EVENT_SQ_DRAINED).element.qp, a->qp);
        post_recv(b, .length = KIB);
        post_send(a, IBV_WR_SEND, .length = 8);
        expect_delivery(b, a);
        expect_no_completion(b);
        move_to(a, IBV_QPS_RTS);
        expect_send(a, IBV_WC_SUCCESS);
        expect_recv(b, IBV_WC_SUCCESS);
    }
}

TEST(sqd_is_drained_only_when_started_requests_complete, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_SEND, .length = 8);
    expect_no_completion(a);
    drain(a);
    expect_no_event(a);
    assert_true(query(a).sq_draining);
    post_recv(b, .length = 8);
    expect_event(a, IBV_EVENT_SQ_DRAINED);
    expect_send(a, IBV_WC_SUCCESS);
    assert_false(query(a).sq_draining);
}

TEST(sqd_raises_no_event_unless_asked, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    move_to(a, IBV_QPS_SQD);
    expect_no_event(a);
}

TEST(sqe_flushes_sends_keeps_receives_and_recovers, BOTH | IB)
{
    for (enum ibv_qp_type type = IBV_QPT_UD; type >= IBV_QPT_UC; type--) {
        connect_pair(a, b, type);
        post_recv(a, .id = 4, .length = KIB);
        perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_SEND, .length = 8, .lkey = 0xbad);
        expect_state(a, IBV_QPS_SQE);
        perform(a, IBV_WC_WR_FLUSH_ERR, IBV_WR_SEND, .length = 8);
        succeed(b, IBV_WR_SEND, .length = 8);
        assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).wr_id, 4);
        move_to(a, IBV_QPS_RTS);
        expect_delivery(a, b);
    }
}

TEST(resizing_a_qp_keeps_its_requests, IB)
{
    need(RESIZING_QPS);
    assert_true(a->device.device_cap_flags & IBV_DEVICE_RESIZE_MAX_WR);
    a->init.cap.max_send_wr = b->init.cap.max_recv_wr = 4;
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < 3; i++)
        expect_delivery(a, b);
    move_to(a, IBV_QPS_SQD);
    a->attr.cap = a->init.cap;
    b->attr.cap = b->init.cap;
    for (uint32_t i = 0; i < 100; i++) {
        if (i == 4) {
            b->attr.cap.max_recv_wr = 2;
            assert_int_equal(modify(b, IBV_QP_CAP), EINVAL);
            a->attr.cap.max_send_wr = b->attr.cap.max_recv_wr = 100;
            assert_ok(modify(a, IBV_QP_CAP));
            assert_ok(modify(b, IBV_QP_CAP));
        }
        post_recv(b, .id = i, .length = 100);
        post_send(a, IBV_WR_SEND, .id = i, .length = i);
    }
    assert_true(query(a).cap.max_send_wr >= 100);
    move_to(a, IBV_QPS_RTS);
    for (uint32_t i = 0; i < 100; i++) {
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_true(wc.wr_id == i && wc.byte_len == i);
        assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
    }
}
