/* Completion queues, their channels, and asynchronous events. */
#include "harness/harness.h"

#include <fcntl.h>

static void expect_notification(struct side *side)
{
    struct ibv_cq *cq;
    void *context;

    assert_ok(ibv_get_cq_event(side->channel, &cq, &context));
    assert_ptr_equal(cq, side->recv_cq);
    assert_ptr_equal(context, side);
    ibv_ack_cq_events(cq, 1);
}

static void expect_silence(struct side *side)
{
    settle();
    assert_false(is_readable(side->channel->fd));
}

TEST(armed_cq_notifies_once, BOTH)
{
    connect_pair(b, a, IBV_QPT_RC);
    expect_delivery(b, a);
    expect_silence(a);
    for (int round = 0; round < 3; round++) {
        assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
        assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
        expect_silence(a);
        post_recv(a, .length = 8);
        post_send(b, IBV_WR_SEND, .length = 8, .unsignalled = true);
        expect_notification(a);
        expect_recv(a, IBV_WC_SUCCESS);
        expect_delivery(b, a);
        expect_silence(a);
    }
}

TEST(send_completion_notifies_a_sleeping_program, BOTH)
{
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    struct ibv_cq *cq;
    void *context;

    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < 30; i++) {
        post_recv(b, .length = 100000);
        assert_ok(ibv_req_notify_cq(a->send_cq, 0));
        post_send(a, opcodes[i % 3], .length = i % 2 ? 8 : 100000);
        assert_ok(ibv_get_cq_event(a->channel, &cq, &context));
        assert_ptr_equal(cq, a->send_cq);
        expect_send(a, IBV_WC_SUCCESS);
    }
    ibv_ack_cq_events(a->send_cq, 30);
}

static void notify_on_solicited(struct side *a, struct side *b, enum ibv_qp_type type,
                                enum ibv_wr_opcode opcode, uint32_t length)
{
    connect_pair(a, b, type);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 1));
    expect_delivery(b, a);
    expect_silence(a);
    post_recv(a, .length = GRH_SIZE + length);
    succeed(b, opcode, .length = length, .flags = IBV_SEND_SOLICITED);
    expect_notification(a);
    expect_recv(a, IBV_WC_SUCCESS);
}

TEST(solicited_only_ignores_other_messages, BOTH)
{
    notify_on_solicited(a, b, IBV_QPT_RC, IBV_WR_SEND, 8);
    notify_on_solicited(a, b, IBV_QPT_RC, IBV_WR_SEND, 30000);
}

TEST(solicited_flag_works_on_every_transport, BOTH | IB)
{
    notify_on_solicited(a, b, IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, 30000);
    notify_on_solicited(a, b, IBV_QPT_UD, IBV_WR_SEND, 8);
    notify_on_solicited(a, b, IBV_QPT_UC, IBV_WR_SEND, 10000);
}

TEST(solicited_only_notifies_of_an_error, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 1));
    post_recv(a, .length = 8);
    move_to(a, IBV_QPS_ERR);
    expect_notification(a);
}

TEST(solicited_only_does_not_narrow_an_earlier_request, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
    assert_ok(ibv_req_notify_cq(a->recv_cq, 1));
    expect_delivery(b, a);
    expect_notification(a);
}

TEST(descriptors_may_be_non_blocking, 0)
{
    struct ibv_async_event event;
    struct ibv_cq *cq;
    void *context;

    assert_ok(fcntl(a->channel->fd, F_SETFL, O_NONBLOCK));
    assert_int_equal(ibv_get_cq_event(a->channel, &cq, &context), -1);
    assert_int_equal(errno, EAGAIN);
    assert_ok(fcntl(a->context->async_fd, F_SETFL, O_NONBLOCK));
    assert_int_equal(ibv_get_async_event(a->context, &event), -1);
    assert_int_equal(errno, EAGAIN);
}

/* Puts completions into the receive CQ, by way of a QP in the error state. */
static void flush_into(struct side *side, uint32_t first, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        post_recv(side, .id = first + i, .no_sge = true);
}

static void use_small_cq(struct side *side, int entries)
{
    side->recv_cq = ibv_create_cq(side->context, entries, side, side->channel, 0);
    assert_non_null(side->recv_cq);
    assert_true(side->recv_cq->cqe >= entries);
}

static void break_qp(struct side *side)
{
    create_qp(side, IBV_QPT_RC);
    advance_to(side, IBV_QPS_INIT);
    move_to(side, IBV_QPS_ERR);
}

TEST(arming_notifies_once_of_a_completion_that_is_in_place, 0)
{
    break_qp(a);
    for (int solicited_only = 0; solicited_only < 2; solicited_only++) {
        flush_into(a, 0, 2);
        assert_ok(ibv_req_notify_cq(a->recv_cq, solicited_only));
        assert_true(is_readable(a->channel->fd));
        expect_notification(a);
    }
    assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
    expect_silence(a);
}

TEST(arming_for_solicited_looks_at_what_is_in_place, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (int i = 0; i < 2; i++) {
        post_recv(a, .length = 8);
        succeed(b, IBV_WR_SEND, .length = 8, .flags = i == 0 ? IBV_SEND_SOLICITED : 0);
    }
    expect_recv(a, IBV_WC_SUCCESS);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 1));
    expect_silence(a);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
    expect_notification(a);
}

TEST(arming_finds_a_solicited_completion_behind_those_of_a_destroyed_qp, IB)
{
    need(STILL_COMPLETIONS);
    for (int i = 0; i < 2; i++) {
        connect_pair(a, b, IBV_QPT_RC);
        post_recv(a, .length = 8);
        succeed(b, IBV_WR_SEND, .length = 8, .flags = i == 0 ? IBV_SEND_SOLICITED : 0);
    }
    destroy_qp(a);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 1));
    assert_true(is_readable(a->channel->fd));
}

TEST(unread_notification_goes_with_its_cq, 0)
{
    break_qp(a);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
    flush_into(a, 0, 1);
    wait_until(is_readable(a->channel->fd));
    destroy_qp(a);
    assert_ok(ibv_destroy_cq(a->recv_cq));
    expect_silence(a);
}

TEST(unread_event_goes_with_its_qp, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, .rkey = 0xbad);
    wait_until(is_readable(b->context->async_fd));
    expect_no_event(a);
    destroy_qp(b);
    expect_no_event(b);
}

TEST(poll_returns_at_most_what_was_asked, 0)
{
    struct ibv_wc wcs[8];

    break_qp(a);
    flush_into(a, 0, 6);
    expect_recv(a, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(ibv_poll_cq(a->recv_cq, 0, wcs), 0);
    assert_int_equal(ibv_poll_cq(a->recv_cq, 3, wcs), 3);
    assert_int_equal(ibv_poll_cq(a->recv_cq, 5, wcs + 3), 2);
    for (uint32_t i = 0; i < 5; i++)
        assert_int_equal(wcs[i].wr_id, i + 1);
}

TEST(one_cq_may_serve_both_queues_of_many_qps, BOTH)
{
    uint32_t numbers[4], seen[4] = {0};

    a->recv_cq = a->send_cq;
    for (uint32_t i = 0; i < COUNT(numbers); i++) {
        connect_pair(a, b, IBV_QPT_RC);
        numbers[i] = a->qp_num;
        post_recv(a, .id = i, .length = 8);
        post_send(a, IBV_WR_RDMA_WRITE, .id = i, .offset = 8, .length = 8, .remote_offset = 8);
        succeed(b, IBV_WR_SEND, .length = 8);
    }
    for (uint32_t i = 0; i < 2 * COUNT(numbers); i++) {
        struct ibv_wc wc = expect_send(a, IBV_WC_SUCCESS);

        assert_int_equal(wc.qp_num, numbers[wc.wr_id]);
        seen[wc.wr_id] += wc.opcode == IBV_WC_RECV ? 1 : 10;
    }
    for (uint32_t i = 0; i < COUNT(numbers); i++)
        assert_int_equal(seen[i], 11);
}

TEST(cq_holds_as_many_entries_as_it_reports, 0)
{
    use_small_cq(a, 20);
    break_qp(a);
    flush_into(a, 0, a->recv_cq->cqe);
    expect_no_event(a);
    for (int i = 0; i < a->recv_cq->cqe; i++)
        assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, i);
}

TEST(cq_overrun_raises_an_event_and_breaks_the_qp, IB)
{
    use_small_cq(b, 4);
    a->attr.timeout = 0;
    a->init.cap.max_send_wr = b->init.cap.max_recv_wr = b->recv_cq->cqe + 2;
    connect_pair(a, b, IBV_QPT_RC);
    for (int i = 0; i <= b->recv_cq->cqe + 1; i++) {
        post_recv(b, .length = 8);
        post_send(a, IBV_WR_SEND, .length = 8);
    }
    assert_ptr_equal(expect_event(b, IBV_EVENT_CQ_ERR).element.cq, b->recv_cq);
    assert_ptr_equal(expect_event(b, IBV_EVENT_QP_FATAL).element.qp, b->qp);
    expect_state(b, IBV_QPS_ERR);
    expect_no_event(b);
    destroy_qp(b);
    assert_ok(ibv_destroy_cq(b->recv_cq));
}

TEST(resizing_a_cq_keeps_its_entries_in_order, 0)
{
    need(RESIZING_CQS);
    use_small_cq(a, 8);
    break_qp(a);
    flush_into(a, 0, 6);
    for (uint32_t i = 0; i < 6; i++)
        expect_recv(a, IBV_WC_WR_FLUSH_ERR);
    flush_into(a, 0, 8); /* These wrap around the end. */
    assert_ok(ibv_resize_cq(a->recv_cq, 100));
    assert_true(a->recv_cq->cqe >= 100);
    flush_into(a, 8, 92);
    assert_int_equal(ibv_resize_cq(a->recv_cq, 10), EINVAL);
    for (uint32_t i = 0; i < 100; i++) {
        if (i == 95)
            assert_ok(ibv_resize_cq(a->recv_cq, 5));
        assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, i);
    }
    assert_true(a->recv_cq->cqe < 100);
    expect_no_event(a);
}

TEST(cq_size_and_vector_are_checked, 0)
{
    assert_refused(ibv_create_cq(a->context, 0, NULL, NULL, 0), EINVAL);
    assert_refused(ibv_create_cq(a->context, -1, NULL, NULL, 0), EINVAL);
    assert_refused(ibv_create_cq(a->context, a->device.max_cqe + 1, NULL, NULL, 0), EINVAL);
    assert_refused(ibv_create_cq(a->context, 1, NULL, NULL, a->context->num_comp_vectors), EINVAL);
    assert_non_null(ibv_create_cq(a->context, 1, NULL, NULL, a->context->num_comp_vectors - 1));
    if (!has(RESIZING_CQS))
        return;
    assert_int_equal(ibv_resize_cq(a->send_cq, 0), EINVAL);
    assert_int_equal(ibv_resize_cq(a->send_cq, a->device.max_cqe + 1), EINVAL);
}
