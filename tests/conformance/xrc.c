/* XRC: domains, their SRQs, and target QPs that processes share. */
#include "harness/harness.h"

#include <fcntl.h>
#include <stdio.h>

#define SIZE (256 * KIB)

/* Made before any process is, so that all inherit the descriptor. */
static int domain_file;

static struct ibv_xrcd *open_domain(struct side *side, int file, int flags)
{
    struct ibv_xrcd_init_attr init = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file,
                                      flags};

    return ibv_open_xrcd(side->context, &init);
}

static int new_file(void)
{
    need(XRC_QPS);
    FILE *file = tmpfile();

    assert_non_null(file);
    return fileno(file);
}

/* Joins the domain, with an SRQ. */
static void join_here(struct side *side, void *unused)
{
    (void)unused;
    side->xrcd = open_domain(side, domain_file, O_CREAT);
    assert_non_null(side->xrcd);
    struct ibv_srq_init_attr_ex init = {.attr = {16, MAX_PIECES, 0},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                        .srq_type = IBV_SRQT_XRC,
                                        .pd = side->pd,
                                        .xrcd = side->xrcd,
                                        .cq = side->recv_cq};

    side->srq = ibv_create_srq_ex(side->context, &init);
    assert_non_null(side->srq);
    assert_ok(ibv_get_srq_num(side->srq, &side->srq_num));
}

static void create_here(struct side *side, void *unused)
{
    struct ibv_qp_init_attr_ex init = {.qp_type = side->init.qp_type};

    (void)unused;
    if (init.qp_type == IBV_QPT_XRC_RECV) {
        init.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        init.xrcd = side->xrcd;
    } else {
        init.comp_mask = IBV_QP_INIT_ATTR_PD;
        init.pd = side->pd;
        init.send_cq = side->send_cq;
        init.cap = (struct ibv_qp_cap){.max_send_wr = 64, .max_send_sge = 1};
    }
    create_qp_ex(side, &init);
}

static struct ibv_qp *open_target(struct side *side, struct ibv_xrcd *xrcd, uint32_t number)
{
    struct ibv_qp_open_attr attr = {.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
                                                 IBV_QP_OPEN_ATTR_TYPE,
                                    .qp_num = number,
                                    .xrcd = xrcd,
                                    .qp_type = IBV_QPT_XRC_RECV};

    return ibv_open_qp(side->context, &attr);
}

static void open_here(struct side *side, void *number)
{
    side->qp_num = *(uint32_t *)number;
    side->qp = open_target(side, side->xrcd, side->qp_num);
    assert_non_null(side->qp);
    assert_int_equal(side->qp->qp_num, side->qp_num);
}

static void connect_xrc(struct side *initiator, struct side *target)
{
    initiator->init.qp_type = IBV_QPT_XRC_SEND;
    target->init.qp_type = IBV_QPT_XRC_RECV;
    side_call(initiator, create_here, NULL, 0);
    side_call(target, create_here, NULL, 0);
    aim_at(initiator, target);
    aim_at(target, initiator);
    advance_to(initiator, IBV_QPS_RTS);
    advance_to(target, IBV_QPS_RTR);
}

/* Returns the initiator. Both members have an SRQ, and the first has created the target. */
static struct side *set_up(struct side *members[2], bool apart)
{
    domain_file = new_file();
    for (int i = 0; i < 2; i++)
        members[i] = side_open(apart, SIZE);
    struct side *initiator = side_open(false, SIZE);

    for (int i = 0; i < 2; i++)
        side_call(members[i], join_here, NULL, 0);
    initiator->attr.timeout = variant_has(SAME_HOST) ? 12 : 15;
    connect_xrc(initiator, members[0]);
    return initiator;
}

static void tear_down(struct side *initiator, struct side *members[2])
{
    side_close(initiator);
    side_close(members[0]);
    side_close(members[1]);
}

static void deliver(struct side *initiator, struct side *member, uint32_t length)
{
    static uint32_t seed;

    fill(initiator, 0, length, ++seed);
    post_recv(member, .id = seed, .length = length);
    succeed(initiator, IBV_WR_SEND, .length = length, .srq_num = member->srq_num);
    struct ibv_wc wc = expect_recv(member, IBV_WC_SUCCESS);

    assert_int_equal(wc.wr_id, seed);
    assert_int_equal(wc.byte_len, length);
    expect_filled(member, 0, length, seed);
}

/* Keys are looked up in the PD of the SRQ that a request names. */
static void access_memory(struct side *initiator, struct side *member)
{
    initiator->peer = member;
    fill(initiator, 0, 20000, member->srq_num);
    succeed(initiator, IBV_WR_RDMA_WRITE, .length = 20000, .srq_num = member->srq_num);
    succeed(initiator, IBV_WR_RDMA_READ, .offset = 30000, .length = 20000,
            .srq_num = member->srq_num);
    expect_filled(member, 0, 20000, member->srq_num);
    expect_filled(initiator, 30000, 20000, member->srq_num);
    uint64_t before = *word_at(member, 0);

    succeed(initiator, ATOMIC_ADD, .compare_add = 2, .srq_num = member->srq_num);
    assert_int_equal(*word_at(initiator, 0), before);
    assert_int_equal(*word_at(member, 0), before + 2);
}

static void reach_every_srq(bool apart)
{
    struct side *members[2], *initiator = set_up(members, apart);

    for (uint32_t length = 1; length <= 100000; length *= 10) {
        for (int i = 0; i < 2; i++)
            deliver(initiator, members[i], length);
    }
    for (int i = 0; i < 4; i++)
        access_memory(initiator, members[i % 2]);
    tear_down(initiator, members);
}

TEST(xrc_target_reaches_every_srq_of_its_domain, BARE | IB)
{
    reach_every_srq(false);
}

TEST(xrc_target_reaches_srqs_in_other_processes, BARE | IB)
{
    reach_every_srq(true);
}

TEST(xrc_keeps_order_while_an_srq_of_another_process_is_empty, BARE | IB)
{
    struct side *members[2], *initiator = set_up(members, true);

    for (uint32_t i = 0; i < 10; i++) {
        post_send(initiator, IBV_WR_SEND_WITH_IMM, .id = i, .length = 1000 * i, .immediate = i,
                  .srq_num = members[i % 2]->srq_num);
    }
    for (uint32_t i = 0; i < 10; i++) {
        post_recv(members[i % 2], .length = 10000);
        assert_int_equal(expect_recv(members[i % 2], IBV_WC_SUCCESS).imm_data, i);
        assert_int_equal(expect_send(initiator, IBV_WC_SUCCESS).wr_id, i);
    }
    tear_down(initiator, members);
}

static void outlive_creator(bool apart, void (*leave)(struct side *))
{
    need(OPENING_TARGETS);
    struct side *members[2], *initiator = set_up(members, apart);

    deliver(initiator, members[0], 100);
    side_call(members[1], open_here, &members[0]->qp_num, sizeof(uint32_t));
    assert_int_equal(query(members[1]).dest_qp_num, initiator->qp_num);
    leave(members[0]);
    deliver(initiator, members[1], 100);
    access_memory(initiator, members[1]);
    need(CLOSING_TARGETS);
    destroy_qp(members[1]);
    post_recv(members[1], .length = 8);
    perform(initiator, IBV_WC_RETRY_EXC_ERR, IBV_WR_SEND, .srq_num = members[1]->srq_num);
    tear_down(initiator, members);
}

TEST(xrc_target_lives_until_its_last_handle_goes, BARE | IB)
{
    outlive_creator(false, destroy_qp);
}

TEST(xrc_target_outlives_its_creators_handle_in_another_process, BARE | IB)
{
    outlive_creator(true, destroy_qp);
}

TEST(xrc_target_outlives_a_creator_that_exits, BARE | IB)
{
    outlive_creator(true, side_close);
}

TEST(xrc_target_outlives_a_creator_that_is_killed, BARE | IB)
{
    outlive_creator(true, side_kill);
}

TEST(xrc_target_may_be_modified_through_any_handle, BARE | IB)
{
    need(OPENING_TARGETS);
    struct side *members[2], *initiator = set_up(members, true);

    side_call(members[1], open_here, &members[0]->qp_num, sizeof(uint32_t));
    move_to(members[1], IBV_QPS_ERR);
    expect_state(members[0], IBV_QPS_ERR);
    tear_down(initiator, members);
}

TEST(srq_outside_the_targets_domain_is_an_invalid_request, BARE | IB)
{
    struct side *members[2], *initiator = set_up(members, false);

    domain_file = new_file();
    side_call(members[1], join_here, NULL, 0);
    post_recv(members[1], .length = 8);
    perform(initiator, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .srq_num = members[1]->srq_num);
    expect_no_completion(members[1]);
    int error = has(OPENING_TARGETS) ? EINVAL : EOPNOTSUPP;

    assert_refused(open_target(members[1], members[1]->xrcd, members[0]->qp_num), error);
    assert_refused(open_target(members[0], members[0]->xrcd, initiator->qp_num), error);
    tear_down(initiator, members);
}

TEST(xrc_domain_obeys_its_open_flags_across_processes, BARE | IB)
{
    domain_file = new_file();
    b = side_open(true, SIZE);
    a = side_open(false, SIZE);
    assert_null(open_domain(a, domain_file, 0));
    side_call(b, join_here, NULL, 0);
    assert_null(open_domain(a, domain_file, O_CREAT | O_EXCL));
    assert_ok(ibv_close_xrcd(open_domain(a, domain_file, 0)));
    side_close(b);
    assert_non_null(open_domain(a, domain_file, O_CREAT | O_EXCL));
    assert_non_null(open_domain(a, -1, O_CREAT));
    assert_refused(open_domain(a, 9999, O_CREAT), EBADF);
    side_close(a);
}

TEST(xrc_srq_and_target_hold_their_domain_and_cq, IB)
{
    need(XRC_QPS);
    domain_file = -1;
    join_here(b, NULL);
    connect_xrc(a, b);
    assert_int_equal(ibv_destroy_cq(b->recv_cq), EBUSY);
    need(BUSY_DOMAINS);
    assert_int_equal(ibv_close_xrcd(b->xrcd), EBUSY);
    assert_ok(ibv_destroy_srq(b->srq));
    assert_int_equal(ibv_close_xrcd(b->xrcd), EBUSY);
    destroy_qp(b);
    assert_ok(ibv_close_xrcd(b->xrcd));
    assert_ok(ibv_destroy_cq(b->recv_cq));
}
