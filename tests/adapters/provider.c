/* What the stock providers do that no stock program shows. */
#include "adapters.h"

#include <poll.h>

TEST(mlx4_provider_posts_inline_data_by_blueflame, 0)
{
    const uint8_t *page = map_blueflame(a);

    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 80, 1);
    for (uint32_t half = 0; half < 2; half++) {
        post_recv(b, .offset = half * 40, .length = 40);
        succeed(a, IBV_WR_SEND, .offset = half * 40, .length = 40, .flags = IBV_SEND_INLINE);
        expect_recv(b, IBV_WC_SUCCESS);
        assert_memory_equal(page + half * 256 + UNIT + 4, a->memory + half * 40, 40);
    }
    expect_filled(b, 0, 80, 1);
}

TEST(mlx4_inline_data_of_every_length_arrives, 0)
{
    a->init.cap.max_inline_data = 400;
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t length = 0; length <= a->init.cap.max_inline_data; length++) {
        fill(a, 0, length, length);
        post_recv(b, .length = KIB);
        succeed(a, IBV_WR_SEND, .length = length, .flags = IBV_SEND_INLINE);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, length);
        expect_filled(b, 0, length, length);
    }
}

/* Requests that stay in this process complete before a later one's data arrives. */
static void complete_writes(struct side *side, uint64_t *next_id, int count)
{
    for (int i = 0; i < count; i++)
        post_send(side, IBV_WR_RDMA_WRITE, .id = (*next_id)++, .length = 8);
    fill(side->peer, 64, 8, (uint32_t)*next_id);
    memset(side->memory + 64, 0, 8);
    post_send(side, IBV_WR_RDMA_READ, .offset = 64, .remote_offset = 64, .length = 8,
              .unsignalled = true);
    wait_until(__atomic_load_n(word_at(side, 64), __ATOMIC_ACQUIRE) == *word_at(side->peer, 64));
}

TEST(mlx4_resized_cq_keeps_its_entries_in_order, 0)
{
    static const int sizes[] = {7, 31, 15, 7, 63, 7, 15, 7};
    uint64_t posted = 0, polled = 0;

    a->send_cq = ibv_create_cq(a->context, 3, NULL, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    complete_writes(a, &posted, 3);
    for (size_t round = 0; round < 5 * COUNT(sizes); round++) {
        assert_ok(ibv_resize_cq(a->send_cq, sizes[round % COUNT(sizes)]));
        assert_int_equal(a->send_cq->cqe, sizes[round % COUNT(sizes)]);
        complete_writes(a, &posted, 4);
        assert_int_equal(ibv_resize_cq(a->send_cq, 3), EINVAL);
        for (int i = 0; i < 4; i++)
            assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, polled++);
    }
    expect_no_event(a);
}

TEST(mlx4_provider_reports_a_request_that_the_qp_lacks, 0)
{
    connect_pair(a, b, IBV_QPT_UC);
    post_send(a, IBV_WR_RDMA_READ, .id = 7, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_LOC_QP_OP_ERR).wr_id, 7);
}

TEST(pvrdma_corrupt_opcode, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8);
    post_send(a, 99, .id = 2, .length = 8, .unsignalled = true);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 3, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 1);
    assert_int_equal(expect_send(a, IBV_WC_LOC_QP_OP_ERR).wr_id, 2);
    assert_int_equal(expect_send(a, IBV_WC_WR_FLUSH_ERR).wr_id, 3);
    assert_non_null(strstr(captured_stderr(), "opcode 0x63"));
}

TEST(pvrdma_corrupt_inline_address, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_LOC_QP_OP_ERR, IBV_WR_SEND, .address = 16, .length = 8,
            .flags = IBV_SEND_INLINE);
}

/* The provider lets a negative count of entries through to the ring. */
TEST(pvrdma_corrupt_receive, 0)
{
    struct ibv_recv_wr wr = {.wr_id = 5, .num_sge = -1}, *bad;

    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_post_recv(b->qp, &wr, &bad));
    perform(a, IBV_WC_REM_OP_ERR, IBV_WR_SEND, .length = 8);
    assert_int_equal(expect_recv(b, IBV_WC_LOC_PROT_ERR).wr_id, 5);
    assert_non_null(strstr(captured_stderr(), "is corrupt"));
}

/* pvrdma's poll writes to the same doorbell as its arm. */
TEST(both_arm_outlasts_a_poll, BOTH)
{
    struct ibv_wc wc;

    connect_pair(a, b, IBV_QPT_RC);
    post_recv(a, .length = 8);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
    assert_int_equal(ibv_poll_cq(a->recv_cq, 1, &wc), 0);
    post_send(b, IBV_WR_SEND, .length = 8);
    assert_int_equal(poll(&(struct pollfd){a->channel->fd, POLLIN, 0}, 1, 30000), 1);
}

TEST(both_queues_fill_at_their_size_and_go_round, 0)
{
    a->init.cap.max_send_wr = b->init.cap.max_recv_wr = 8;
    connect_pair(a, b, IBV_QPT_RC);
    for (int lap = 0; lap < 3; lap++) {
        uint32_t sends = 0;

        while (sends <= a->init.cap.max_send_wr && try_send(a, IBV_WR_SEND, .id = sends) == 0)
            sends++;
        assert_int_equal(sends, a->init.cap.max_send_wr);
        for (uint32_t i = 0; i < sends; i++) {
            post_recv(b, .id = i);
            assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, i);
            assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
        }
    }
    need(RECEIVE_CHECKS);
    for (uint32_t i = 0; i < b->init.cap.max_recv_wr; i++)
        post_recv(b, .id = i);
    assert_int_equal(try_recv(b, .id = 0), ENOMEM);
}

TEST(both_rings_start_afresh_after_a_reset, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (int round = 0; round < 3; round++) {
        expect_delivery(a, b);
        post_recv(b, .id = 99, .length = 1);
        move_to(a, IBV_QPS_RESET);
        move_to(b, IBV_QPS_RESET);
        advance_to(a, IBV_QPS_RTS);
        advance_to(b, IBV_QPS_RTS);
        expect_no_completion(a);
    }
}

TEST(both_full_cq_overruns, 0)
{
    a->send_cq = ibv_create_cq(a->context, 4, NULL, NULL, 0);
    a->init.cap.max_send_wr = a->send_cq->cqe + 2;
    connect_pair(a, b, IBV_QPT_RC);
    uint64_t posted = 0;

    complete_writes(a, &posted, a->send_cq->cqe);
    expect_no_event(a);
    post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
    assert_ptr_equal(expect_event(a, IBV_EVENT_CQ_ERR).element.cq, a->send_cq);
}

TEST(both_need_no_preparation_for_a_fork, 0)
{
    assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    assert_ok(ibv_fork_init());
}

TEST(both_grant_the_sizes_that_they_report, 0)
{
    struct ibv_srq_init_attr srq = {.attr = {a->device.max_srq_wr, 1, 0}};

    assert_non_null(ibv_create_srq(a->pd, &srq));
    srq.attr = (struct ibv_srq_attr){1, a->device.max_srq_sge, 0};
    assert_non_null(ibv_create_srq(a->pd, &srq));
    /* A ConnectX-5 counts a send queue in blocks, of which an RC request takes four. */
    uint32_t sends = (uint32_t)a->device.max_qp_wr / (a->device.vendor_part_id == 4119 ? 4 : 1);

    a->init.cap = (struct ibv_qp_cap){sends, a->device.max_qp_wr, 1, 1, 0};
    b->init.cap = (struct ibv_qp_cap){1, 64, a->device.max_sge, a->device.max_sge, 0};
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    expect_delivery(b, a);
}

TEST(both_scatter_into_every_entry_that_they_grant_under_a_limit, BARE)
{
    struct ibv_sge sges[8];
    struct ibv_recv_wr wr = {.sg_list = sges}, *bad;

    setenv("SOFTHCA_LIMIT", "max_sge=3", 1);
    a = side_open(false, 64 * KIB);
    b = side_open(false, 64 * KIB);
    a->peer = b;
    b->peer = a;
    a->init.cap = b->init.cap = (struct ibv_qp_cap){4, 4, 1, 3, 0};
    connect_pair(a, b, IBV_QPT_RC);
    wr.num_sge = (int)b->init.cap.max_recv_sge;
    assert_in_range(wr.num_sge, 3, COUNT(sges));
    for (int i = 0; i < wr.num_sge; i++)
        sges[i] = (struct ibv_sge){b->base + 8 * i, 8, b->region.lkey};
    assert_ok(ibv_post_recv(b->qp, &wr, &bad));
    fill(a, 0, 8 * wr.num_sge, 1);
    succeed(a, IBV_WR_SEND, .length = 8 * wr.num_sge);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_filled(b, 0, 8 * wr.num_sge, 1);
    side_close(a);
    side_close(b);
}
