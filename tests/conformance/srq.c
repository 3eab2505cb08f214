/* Shared receive queues. */
#include "harness/harness.h"

static struct ibv_srq_attr query_srq(struct side *side)
{
    struct ibv_srq_attr attr;

    assert_ok(ibv_query_srq(side->srq, &attr));
    return attr;
}

static int set_limit(struct side *side, uint32_t limit)
{
    return ibv_modify_srq(side->srq, &(struct ibv_srq_attr){.srq_limit = limit}, IBV_SRQ_LIMIT);
}

static int resize(struct side *side, uint32_t max_wr)
{
    return ibv_modify_srq(side->srq, &(struct ibv_srq_attr){.max_wr = max_wr}, IBV_SRQ_MAX_WR);
}

static uint64_t consume(struct side *from, struct side *to)
{
    succeed(from, IBV_WR_SEND, .length = 8);
    return expect_recv(to, IBV_WC_SUCCESS).wr_id;
}

TEST(qps_take_receives_from_their_srq_in_order, BOTH)
{
    create_srq(b, 16);
    for (uint32_t i = 0; i < 6; i++)
        post_recv(b, .id = i, .offset = i * KIB, .length = KIB);
    for (uint32_t i = 0; i < 6; i++) {
        enum ibv_qp_type type = variant_has(IB) && i % 2 ? IBV_QPT_UD : IBV_QPT_RC;

        connect_pair(a, b, type);
        fill(a, 0, 100, i);
        succeed(a, IBV_WR_SEND, .length = 100);
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_int_equal(wc.wr_id, i);
        assert_int_equal(wc.qp_num, b->qp_num);
        expect_filled(b, i * KIB + wc.byte_len - 100, 100, i);
    }
}

TEST(long_messages_on_several_qps_do_not_mix_in_an_srq, BOTH | ROOMY)
{
    const uint32_t length = 300000, count = 8;
    uint32_t numbers[8];
    struct ibv_qp *senders[8];

    create_srq(b, count);
    fill(a, 0, length + count, 0);
    for (uint32_t i = 0; i < count; i++) {
        connect_pair(a, b, IBV_QPT_RC);
        senders[i] = a->qp;
        numbers[i] = b->qp_num;
        post_recv(b, .id = i, .offset = i * length, .length = length);
    }
    for (uint32_t i = 0; i < count; i++) {
        a->qp = senders[i];
        post_send(a, IBV_WR_SEND, .offset = i, .length = length);
    }
    for (uint32_t i = 0; i < count; i++) {
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);
        uint32_t sender = 0;

        while (sender < count - 1 && numbers[sender] != wc.qp_num)
            sender++;
        expect_filled(b, (uint32_t)wc.wr_id * length, length, sender);
    }
}

TEST(qp_with_an_srq_has_no_receive_queue, 0)
{
    struct ibv_recv_wr wr = {0}, *bad;

    create_srq(a, 4);
    if (has(OWN_REFUSALS))
        a->init.cap.max_recv_wr = a->init.cap.max_recv_sge = 1 << 30; /* They are ignored. */
    connect_pair(a, b, IBV_QPT_RC);
    assert_ptr_equal(a->qp->srq, a->srq);
    assert_int_not_equal(ibv_post_recv(a->qp, &wr, &bad), 0);
}

TEST(srq_buffers_belong_to_the_srqs_pd, BOTH)
{
    create_srq(a, 4);
    a->pd = ibv_alloc_pd(a->context);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(b, a);
}

TEST(srq_holds_what_it_reports_and_no_more, 0)
{
    create_srq(a, 5);
    struct ibv_srq_attr attr = query_srq(a);

    assert_true(attr.max_wr >= 5 && attr.max_sge >= MAX_PIECES && attr.srq_limit == 0);
    for (uint32_t i = 0; i < (has(WHOLE_SRQS) ? attr.max_wr : attr.max_wr / 2); i++)
        post_recv(a, .length = 8);
    int error = try_recv(a, .length = 8);

    assert_true(error == ENOMEM || (error != 0 && !has(OWN_REFUSALS))); /* libmlx4 returns -1. */
}

TEST(srq_beyond_the_limits_is_refused, 0)
{
    struct ibv_srq_init_attr faults[] = {{.attr = {0, 1, 0}},
                                         {.attr = {a->device.max_srq_wr + 1, 1, 0}},
                                         {.attr = {1, a->device.max_srq_sge + 1, 0}}};

    /* A provider may round the first up. */
    for (size_t i = has(OWN_REFUSALS) ? 0 : 1; i < COUNT(faults); i++)
        assert_refused(ibv_create_srq(a->pd, &faults[i]), EINVAL);
    create_srq(a, 4);
    assert_int_equal(set_limit(a, query_srq(a).max_wr + 1), EINVAL);
    assert_int_equal(resize(a, a->device.max_srq_wr + 1), EINVAL);
}

TEST(empty_srq_is_not_ready, BOTH | IB)
{
    create_srq(b, 4);
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_SEND, .length = 8);
    expect_no_completion(a);
    post_recv(b, .length = 8);
    expect_send(a, IBV_WC_SUCCESS);
    a->attr.rnr_retry = 0;
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WR_SEND, .length = 8);
    if (variant_has(SAME_HOST))
        expect_explanation("SRQ");
}

TEST(srq_limit_fires_once_when_fewer_receives_remain, BOTH)
{
    create_srq(a, 16);
    connect_pair(a, b, IBV_QPT_RC);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 5; i++)
            post_recv(a, .length = 8);
        assert_ok(set_limit(a, 3));
        consume(b, a);
        consume(b, a);
        expect_no_event(a);
        assert_int_equal(query_srq(a).srq_limit, 3);
        consume(b, a);
        assert_ptr_equal(expect_event(a, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, a->srq);
        assert_int_equal(query_srq(a).srq_limit, 0);
        consume(b, a);
        consume(b, a);
        expect_no_event(a);
    }
}

TEST(resizing_an_srq_keeps_its_receives_in_order, BOTH)
{
    need(RESIZING_SRQS);
    assert_true(a->device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE);
    create_srq(a, 8);
    connect_pair(a, b, IBV_QPT_RC);
    for (int i = 0; i < 5; i++)
        expect_delivery(b, a);
    for (uint32_t i = 0; i < 40; i++) {
        if (i == 8) {
            assert_int_equal(resize(a, 2), EINVAL);
            assert_ok(resize(a, 40));
            assert_true(query_srq(a).max_wr >= 40);
        }
        post_recv(a, .id = i, .length = 8);
    }
    for (uint32_t i = 0; i < 40; i++)
        assert_int_equal(consume(b, a), i);
}

TEST(qp_in_error_reaches_its_last_wqe_and_leaves_the_srq_alone, BOTH)
{
    create_srq(b, 4);
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .id = 3, .length = 8);
    move_to(b, IBV_QPS_ERR);
    assert_ptr_equal(expect_event(b, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp, b->qp);
    expect_no_completion(b);
    connect_pair(a, b, IBV_QPT_RC);
    assert_int_equal(consume(a, b), 3);
    expect_no_event(b);
}

TEST(short_srq_buffer_breaks_only_the_qp_that_took_it, BOTH | IB)
{
    create_srq(b, 4);
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .id = 1, .length = 7);
    post_recv(b, .id = 2, .length = 8);
    perform(a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .length = 8);
    assert_int_equal(expect_recv(b, IBV_WC_LOC_LEN_ERR).wr_id, 1);
    expect_event(b, IBV_EVENT_QP_LAST_WQE_REACHED);
    connect_pair(a, b, IBV_QPT_RC);
    assert_int_equal(consume(a, b), 2);
}
