/* What posting accepts, when a queue is full, and how it is flushed. */
#include "harness/harness.h"

TEST(send_is_refused_before_rts, IB)
{
    need(STATE_CHECKS);
    create_qp(a, IBV_QPT_RC);
    aim_at(a, a);
    for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
        advance_to(a, state);
        assert_int_equal(try_send(a, IBV_WR_SEND, .length = 8), EINVAL);
    }
}

TEST(receive_is_refused_in_reset_and_accepted_from_init, IB)
{
    create_qp(a, IBV_QPT_RC);
    aim_at(a, a);
    if (has(STATE_CHECKS))
        assert_int_equal(try_recv(a, .length = 8), EINVAL);
    advance_to(a, IBV_QPS_INIT);
    post_recv(a, .id = 5, .length = 8);
    advance_to(a, IBV_QPS_RTS);
    succeed(a, IBV_WR_SEND, .offset = 8, .length = 8);
    assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).wr_id, 5);
}

TEST(opcode_that_the_transport_lacks_is_refused, IB)
{
    need(OPCODE_CHECKS);
    connect_pair(a, b, IBV_QPT_UC);
    assert_int_equal(try_send(a, IBV_WR_RDMA_READ, .length = 8), EINVAL);
    assert_int_equal(try_send(a, ATOMIC_ADD), EINVAL);
    assert_int_equal(try_send(a, (enum ibv_wr_opcode)99, .length = 8), EINVAL);
    expect_delivery(a, b);
    connect_pair(a, b, IBV_QPT_UD);
    assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 8), EINVAL);
    assert_int_equal(try_send(a, IBV_WR_RDMA_READ, .length = 8), EINVAL);
    expect_delivery(a, b);
}

TEST(list_is_posted_up_to_its_first_bad_request, 0)
{
    static struct ibv_sge sges[256];
    struct ibv_send_wr sends[3] = {0}, *bad_send;
    struct ibv_recv_wr recvs[3] = {0}, *bad_recv;

    connect_pair(a, b, IBV_QPT_RC);
    for (int i = 0; i < 3; i++) {
        sends[i] = (struct ibv_send_wr){.wr_id = i,
                                        .next = i < 2 ? &sends[i + 1] : NULL,
                                        .sg_list = sges,
                                        .opcode = IBV_WR_SEND,
                                        .send_flags = IBV_SEND_SIGNALED};
        recvs[i] =
            (struct ibv_recv_wr){.wr_id = i, .next = i < 2 ? &recvs[i + 1] : NULL, .sg_list = sges};
    }
    sends[1].num_sge = has(LIST_CHECKS) ? (int)a->init.cap.max_send_sge + 1 : (int)COUNT(sges);
    recvs[1].num_sge = (int)b->init.cap.max_recv_sge + 1;
    assert_int_not_equal(ibv_post_recv(b->qp, recvs, &bad_recv), 0);
    assert_ptr_equal(bad_recv, &recvs[1]);
    assert_int_not_equal(ibv_post_send(a->qp, sends, &bad_send), 0);
    assert_ptr_equal(bad_send, &sends[1]);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 0);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, 0);
    expect_delivery(a, b);
    expect_no_completion(a);
}

TEST(full_receive_queue_refuses_until_a_receive_completes, 0)
{
    need(RECEIVE_CHECKS);
    b->init.cap.max_recv_wr = 5;
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < b->init.cap.max_recv_wr; i++)
        post_recv(b, .length = 8);
    assert_int_equal(try_recv(b, .length = 8), ENOMEM);
    succeed(a, IBV_WR_SEND, .length = 8);
    expect_recv(b, IBV_WC_SUCCESS);
    post_recv(b, .length = 8);
    assert_int_equal(try_recv(b, .length = 8), ENOMEM);
}

TEST(send_slot_is_free_only_once_its_completion_is_polled, BOTH)
{
    need(POLLED_SLOTS);
    a->init.cap.max_send_wr = 5;
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < a->init.cap.max_send_wr; i++) {
        post_recv(b, .length = 8);
        post_send(a, IBV_WR_SEND, .length = 8);
        expect_recv(b, IBV_WC_SUCCESS);
    }
    settle();
    assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
    expect_send(a, IBV_WC_SUCCESS);
    post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
    assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
}

TEST(unsignalled_slots_are_freed_by_a_later_completion, BOTH)
{
    a->init.cap.max_send_wr = 5;
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t depth = a->init.cap.max_send_wr;

    for (uint32_t i = 1; i <= 3 * depth; i++) {
        post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .unsignalled = i % depth != 0);
        if (i % depth == 0)
            expect_send(a, IBV_WC_SUCCESS);
    }
    for (uint32_t i = 0; i < depth; i++)
        post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .unsignalled = true);
    expect_no_completion(a);
    assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
}

TEST(error_state_flushes_both_queues_in_order, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < 4; i++) {
        post_send(a, IBV_WR_SEND, .id = i, .length = 8, .unsignalled = i % 2);
        post_recv(a, .id = 10 + i, .length = 8);
    }
    move_to(a, IBV_QPS_ERR);
    for (uint32_t i = 0; i < 4; i++) {
        struct ibv_wc wc = expect_recv(a, IBV_WC_WR_FLUSH_ERR);

        assert_int_equal(wc.wr_id, 10 + i);
        assert_int_equal(wc.qp_num, a->qp_num);
        assert_int_equal(expect_send(a, IBV_WC_WR_FLUSH_ERR).wr_id, i);
    }
    expect_no_completion(a);
    expect_no_event(a);
}

TEST(request_posted_in_the_error_state_is_flushed, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    move_to(a, IBV_QPS_ERR);
    fill(a, 0, 8, 1);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8, .unsignalled = true);
    post_recv(a, .id = 2, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
    assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
    expect_zeros(b, 0, 8);
}

static void fail_in_the_middle(struct side *a, struct side *b, struct work bad,
                               enum ibv_wc_status status)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 8, 1);
    post_send(a, IBV_WR_SEND, .id = 1, .length = 8); /* Holds the others back. */
    assert_ok(post_send_work(a, bad));
    post_send(a, IBV_WR_RDMA_WRITE, .id = 3, .length = 8, .remote_offset = 8);
    post_recv(b, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 1);
    expect_send(a, status);
    assert_int_equal(expect_send(a, IBV_WC_WR_FLUSH_ERR).wr_id, 3);
    expect_filled(b, 0, 8, 1);
    expect_zeros(b, 8, 8);
}

TEST(local_error_lets_earlier_requests_finish_and_flushes_later_ones, BOTH | IB)
{
    fail_in_the_middle(a, b, (struct work){.length = 8, .lkey = 0xbad}, IBV_WC_LOC_PROT_ERR);
}

TEST(remote_error_lets_earlier_requests_finish_and_flushes_later_ones, BOTH | IB)
{
    fail_in_the_middle(a, b, (struct work){.length = 8, .rkey = 0xbad}, IBV_WC_REM_ACCESS_ERR);
}

TEST(reset_discards_requests_and_completions, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(a, .length = 8);
    post_recv(a, .length = 8);
    succeed(b, IBV_WR_SEND, .length = 8);
    post_send(a, IBV_WR_SEND, .length = 8);
    move_to(a, IBV_QPS_RESET);
    expect_no_completion(a);
    advance_to(a, IBV_QPS_INIT);
    move_to(a, IBV_QPS_ERR);
    expect_no_completion(a);
}

TEST(destroying_a_qp_removes_its_completions_and_no_others, IB)
{
    struct ibv_qp *qps[2];

    for (int i = 0; i < 2; i++) {
        connect_pair(a, b, IBV_QPT_RC);
        qps[i] = a->qp;
        post_recv(a, .id = i, .length = 8);
        move_to(a, IBV_QPS_ERR);
    }
    assert_ok(ibv_destroy_qp(qps[0]));
    assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
    expect_no_completion(a);
}

TEST(qp_works_again_after_error_and_reset, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t round = 0; round < 3; round++) {
        succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
        perform(a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, .rkey = 0xbad);
        move_to(a, IBV_QPS_RESET);
        move_to(b, IBV_QPS_RESET);
        a->attr.sq_psn = b->attr.rq_psn = 1000 * round;
        advance_to(a, IBV_QPS_RTS);
        advance_to(b, IBV_QPS_RTS);
        expect_delivery(a, b);
        expect_delivery(b, a);
    }
}

TEST(message_above_the_ports_limit_is_a_length_error, IB)
{
    need(NULL_REGIONS);
    struct ibv_mr *null = ibv_alloc_null_mr(a->pd);
    uint32_t half = a->port.max_msg_sz / 2;

    assert_non_null(null);
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_LOC_LEN_ERR, IBV_WR_SEND, .count = 2, .pieces = {{0, half}, {0, half + 1}},
            .lkey = null->lkey);
}
