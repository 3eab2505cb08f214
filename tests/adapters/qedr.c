/* Where libqedr's ways ask more of the device than other providers' do. */
#include "adapters.h"

#include <fcntl.h>
#include <sys/wait.h>

#define SRQS 8192

static void connect_with_srq(struct side *a, struct side *b, uint32_t max_wr)
{
    create_srq(b, max_wr);
    connect_pair(a, b, IBV_QPT_RC);
}

TEST(qedr_has_8192_srqs_and_the_last_has_its_limit_event, 0)
{
    struct ibv_srq_init_attr init = {.attr = {1, 1, 0}};

    assert_int_equal(a->device.max_srq, SRQS);
    for (int i = 1; i < SRQS; i++)
        assert_non_null(ibv_create_srq(a->pd, &init));
    connect_with_srq(a, b, 4);
    assert_refused(ibv_create_srq(a->pd, &init), ENOMEM);
    for (int i = 0; i < 3; i++)
        post_recv(b, .id = i, .length = 8);
    assert_ok(ibv_modify_srq(b->srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
    for (int i = 0; i < 2; i++) {
        expect_no_event(b);
        succeed(a, IBV_WR_SEND, .length = 8);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, i);
    }
    assert_ptr_equal(expect_event(b, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, b->srq);
}

TEST(qedr_empty_srq_raises_one_event_each_time_and_stays_usable, IB | BOTH)
{
    a->attr.rnr_retry = 7;
    b->attr.min_rnr_timer = 1;
    connect_with_srq(a, b, 4);
    for (int round = 0; round < 2; round++) {
        post_send(a, IBV_WR_SEND, .length = 8);
        assert_ptr_equal(expect_event(b, IBV_EVENT_SRQ_ERR).element.srq, b->srq);
        settle();
        post_recv(b, .id = round, .length = 8);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, round);
        expect_send(a, IBV_WC_SUCCESS);
        expect_no_event(b);
    }
}

TEST(qedr_empty_srq_raises_its_event_on_iwarp, IWARP)
{
    connect_with_srq(a, b, 4);
    post_send(a, IBV_WR_SEND, .length = 8);
    assert_ptr_equal(expect_event(b, IBV_EVENT_SRQ_ERR).element.srq, b->srq);
    expect_event(b, IBV_EVENT_QP_REQ_ERR);
}

TEST(qedr_keys_fit_a_receive, 0)
{
    for (int i = 0; i < 64; i++)
        assert_in_range(register_region(a, 0, 8, FULL_ACCESS).lkey, 1, (1 << 26) - 1);
}

/* The lengths vary, so requests wrap round the ring's end at every element. */
TEST(qedr_inline_data_of_every_length_arrives, 0)
{
    a->init.cap.max_send_wr = 1;
    connect_pair(a, b, IBV_QPT_RC);
    assert_int_equal(a->init.cap.max_inline_data, 256);
    for (uint32_t length = 0; length <= 256; length++) {
        fill(a, 0, length, length);
        post_recv(b, .length = KIB);
        succeed(a, IBV_WR_SEND, .length = length, .flags = IBV_SEND_INLINE);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, length);
        expect_filled(b, 0, length, length);
    }
}

/* The rings are three pages long, and the doorbells count in 16 bits. */
TEST(qedr_counters_wrap, IB)
{
    a->init.cap.max_send_wr = 40;
    b->init.cap.max_recv_wr = 150;
    b->recv_cq = ibv_create_cq(b->context, 300, NULL, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < 66000; i++) {
        post_recv(b, .id = i, .length = 8);
        post_send(a, IBV_WR_SEND, .id = i, .length = 8, .unsignalled = i % 8 != 7);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, i);
        if (i % 8 == 7)
            assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
    }
}

TEST(qedr_flush_leaves_out_sends_that_had_succeeded, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8, .unsignalled = true);
    /* An answer to a later request shows that the first has had its acknowledgement. */
    succeed(b, IBV_WR_RDMA_READ, .length = 8);
    succeed(b, IBV_WR_RDMA_READ, .length = 8);
    move_to(a, IBV_QPS_ERR);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
    expect_no_completion(a);
}

static struct ibv_qp *failed_qp(struct side *side)
{
    create_qp(side, IBV_QPT_RC);
    advance_to(side, IBV_QPS_INIT);
    move_to(side, IBV_QPS_ERR);
    return side->qp;
}

static void post_empty_receive(struct ibv_qp *qp, uint64_t id)
{
    struct ibv_recv_wr wr = {.wr_id = id}, *bad;

    assert_ok(ibv_post_recv(qp, &wr, &bad));
}

/* The rounds move on through the ring, so that the entries removed lie across its end too. */
TEST(qedr_destroying_a_qp_takes_its_completions_from_among_the_others, 0)
{
    a->recv_cq = ibv_create_cq(a->context, 127, NULL, NULL, 0);
    struct ibv_qp *kept = failed_qp(a);

    for (uint64_t id = 0; id < 300; id += 5) {
        struct ibv_qp *doomed = failed_qp(a);

        for (uint64_t i = id; i < id + 5; i++) {
            post_empty_receive(doomed, UINT64_MAX);
            post_empty_receive(kept, i);
        }
        assert_ok(ibv_destroy_qp(doomed));
        for (uint64_t i = id; i < id + 5; i++)
            assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, i);
        assert_int_equal(ibv_poll_cq(a->recv_cq, 1, &(struct ibv_wc){0}), 0);
    }
}

TEST(qedr_reset_flushes_on_iwarp_and_the_rings_go_on, IWARP)
{
    create_qp(a, IBV_QPT_RC);
    create_qp(b, IBV_QPT_RC);
    post_recv(b, .id = 1, .offset = 64, .length = 8);
    move_to(b, IBV_QPS_RESET);
    assert_int_equal(expect_recv(b, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
    cm_connect(a, b);
    expect_delivery(a, b);
}

TEST(qedr_send_waits_on_iwarp_for_its_connection, IWARP)
{
    create_qp(a, IBV_QPT_RC);
    create_qp(b, IBV_QPT_RC);
    post_recv(a, .id = 1, .length = 8);
    post_recv(b, .id = 2, .length = 8);
    post_send(a, IBV_WR_SEND, .length = 8);
    post_send(b, IBV_WR_SEND, .length = 8);
    cm_connect(a, b);
    assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).wr_id, 1);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, 2);
}

/* The child has a ring of its own, but shares the doorbells. */
TEST(qedr_posts_of_a_child_leave_the_parents_qp_alone, IB)
{
    int status;

    connect_pair(a, b, IBV_QPT_RC);
    pid_t child = fork();

    if (child == 0) {
        struct ibv_send_wr send = {.opcode = IBV_WR_RDMA_WRITE}, *bad;

        post_empty_receive(a->qp, 1);
        _exit(ibv_post_send(a->qp, &send, &bad));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    expect_explanation("ignores what is posted");
    move_to(a, IBV_QPS_ERR);
    expect_no_completion(a);
}

/* The provider lets up to 18 entries through to the ring. */
TEST(qedr_corrupt_list_is_too_long, IB)
{
    struct ibv_sge sges[5] = {0};
    struct ibv_send_wr wr = {.wr_id = 5, .sg_list = sges, .num_sge = 5}, *bad;

    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_post_send(a->qp, &wr, &bad));
    assert_int_equal(expect_send(a, IBV_WC_LOC_QP_OP_ERR).wr_id, 5);
    expect_explanation("5 entries");
}

TEST(qedr_numbers_16_xrc_srqs_in_a_process, IB)
{
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                        O_CREAT};
    struct ibv_srq_init_attr_ex init = {.attr = {1, 1, 0},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                        .srq_type = IBV_SRQT_XRC,
                                        .pd = a->pd,
                                        .xrcd = ibv_open_xrcd(a->context, &domain),
                                        .cq = a->recv_cq};
    struct ibv_srq *last = NULL;

    for (int i = 0; i < 16; i++)
        assert_non_null(last = ibv_create_srq_ex(a->context, &init));
    assert_null(ibv_create_srq_ex(a->context, &init));
    expect_explanation("16 XRC SRQs");
    assert_ok(ibv_destroy_srq(last));
    assert_non_null(ibv_create_srq_ex(a->context, &init));
}
