/* Many QPs and many peers at once: each gets its turn, and none pays for another's trouble. */
#include "harness/harness.h"

/* Far more is posted than a ring or a window holds, so most QPs wait for room at any time. */
TEST(thousands_of_busy_qps_all_complete, BOTH | IB)
{
    static struct ibv_qp *qps[2500]; /* More than one engine has numbers for. */
    const uint32_t count = COUNT(qps);

    a->send_cq = ibv_create_cq(a->context, (int)count, NULL, NULL, 0);
    assert_non_null(a->send_cq);
    a->init.cap.max_send_wr = a->init.cap.max_recv_wr = 1;
    b->init.cap = a->init.cap;
    fill(a, 0, 4 * KIB, 1);
    for (uint32_t i = 0; i < count; i++) {
        connect_pair(a, b, IBV_QPT_RC);
        qps[i] = a->qp;
    }
    for (uint32_t i = 0; i < count; i++) {
        a->qp = qps[i];
        post_send(a, IBV_WR_RDMA_WRITE, .length = 4 * KIB);
    }
    for (uint32_t i = 0; i < count; i++)
        expect_send(a, IBV_WC_SUCCESS);
    expect_filled(b, 0, 4 * KIB, 1);
}

TEST(short_message_does_not_wait_for_another_qps_whole_queue, APART | SAME_HOST)
{
    const uint32_t hog = 120;
    uint32_t before = 0;

    connect_pair(a, b, IBV_QPT_RC);
    struct ibv_qp *modest = a->qp;

    connect_pair(a, b, IBV_QPT_RC);
    side_stop(b);
    for (uint32_t i = 0; i < hog; i++)
        post_send(a, IBV_WR_RDMA_WRITE, .length = 16 * KIB);
    a->qp = modest;
    post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8);
    side_continue(b);
    while (expect_send(a, IBV_WC_SUCCESS).wr_id != 1)
        before++;
    assert_in_range(before, 0, hog / 2);
}

/* A poll looks at only a few of the peers that have been quiet. */
TEST(peer_is_heard_however_long_it_was_quiet, BARE | SAME_HOST)
{
    struct side *peers[20];
    struct ibv_qp *qps[COUNT(peers)];
    struct ibv_wc wc;

    for (size_t i = 0; i < COUNT(peers); i++)
        peers[i] = side_open(true, 4 * KIB);
    a = side_open(false, 4 * KIB);
    for (size_t i = 0; i < COUNT(peers); i++) {
        connect_pair(a, peers[i], IBV_QPT_RC);
        qps[i] = a->qp;
    }
    for (size_t turn = 0; turn < 3 * COUNT(peers); turn++) {
        size_t i = turn * 7 % COUNT(peers);
        bool sleeps = turn / COUNT(peers) == 1;

        a->qp = qps[i];
        post_recv(a, .no_sge = true);
        for (int poll = 0; poll < 200; poll++)
            assert_int_equal(ibv_poll_cq(a->recv_cq, 1, &wc), 0);
        if (sleeps)
            assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
        post_send(peers[i], IBV_WR_SEND, .no_sge = true);
        if (sleeps) {
            struct ibv_cq *cq;
            assert_ok(ibv_get_cq_event(a->channel, &cq, &(void *){NULL}));
            ibv_ack_cq_events(cq, 1);
        }
        assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).qp_num, qps[i]->qp_num);
    }
    for (size_t i = 0; i < COUNT(peers); i++)
        side_kill(peers[i]);
}

TEST(senders_that_wait_at_an_srq_each_get_a_receive, BOTH | IB)
{
    bool served[40] = {false};

    create_srq(b, 1);
    for (uint32_t i = 0; i < COUNT(served); i++) {
        connect_pair(a, b, IBV_QPT_RC);
        post_send(a, IBV_WR_SEND_WITH_IMM, .no_sge = true, .immediate = i);
    }
    for (uint32_t i = 0; i < COUNT(served); i++) {
        post_recv(b, .no_sge = true);
        uint32_t sender = expect_recv(b, IBV_WC_SUCCESS).imm_data;

        assert_in_range(sender, 0, COUNT(served) - 1);
        assert_false(served[sender]);
        served[sender] = true;
        expect_send(a, IBV_WC_SUCCESS);
    }
}

TEST(receive_that_was_meant_for_a_destroyed_sender_goes_to_the_next, BOTH | IB)
{
    struct ibv_qp *qps[3];

    create_srq(b, 1);
    for (size_t i = 0; i < COUNT(qps); i++) {
        connect_pair(a, b, IBV_QPT_RC);
        post_send(a, IBV_WR_SEND, .no_sge = true);
        qps[i] = a->qp;
    }
    settle();
    assert_ok(ibv_destroy_qp(qps[0]));
    assert_ok(ibv_destroy_qp(qps[1]));
    settle();
    /* On a busy machine the last retry of each may still be on its way, and take a receive. */
    for (size_t i = 0; i < COUNT(qps); i++) {
        post_recv(b, .no_sge = true);
        if (expect_recv(b, IBV_WC_SUCCESS).qp_num == b->qp_num)
            break;
    }
    expect_send(a, IBV_WC_SUCCESS);
}

TEST(sender_that_waits_for_a_receive_fails_when_its_peer_dies, APART | IB)
{
    a->attr.timeout = 12;
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_SEND, .no_sge = true);
    settle();
    side_kill(b);
    expect_send(a, IBV_WC_RETRY_EXC_ERR);
}

TEST(destroying_a_qp_takes_only_its_own_entries_from_a_cq, IB)
{
    struct ibv_qp *qps[50];

    for (uint32_t i = 0; i < COUNT(qps); i++) {
        connect_pair(a, b, IBV_QPT_RC);
        move_to(a, IBV_QPS_ERR);
        qps[i] = a->qp;
    }
    for (uint32_t id = 0; id < 10 * COUNT(qps); id++) {
        a->qp = qps[id % COUNT(qps)];
        post_recv(a, .id = id, .no_sge = true);
    }
    for (uint32_t i = 0; i < COUNT(qps); i += 2)
        assert_ok(ibv_destroy_qp(qps[i]));
    for (uint32_t id = 1; id < 10 * COUNT(qps); id += 2)
        assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, id);
    expect_no_completion(a);
}

/* More than a ring and a socket hold. */
static void flood(struct side *side, enum ibv_wr_opcode opcode)
{
    for (uint32_t i = 0; i < 4000; i++)
        succeed(side, opcode, .length = 256);
}

TEST(stopped_receiver_holds_up_no_uc_sender, BARE | IB)
{
    b = side_open(true, 4 * KIB);
    a = side_open(false, 4 * KIB);
    connect_pair(a, b, IBV_QPT_UC);
    side_stop(b);
    flood(a, IBV_WR_RDMA_WRITE);
    side_kill(b);
}

TEST(datagram_does_not_wait_behind_those_for_a_stopped_receiver, BARE | IB)
{
    struct side *stopped = side_open(true, 4 * KIB);

    b = side_open(true, 4 * KIB);
    a = side_open(false, 4 * KIB);
    create_qp(b, IBV_QPT_UD);
    advance_to(b, IBV_QPS_RTS);
    post_recv(b, .length = KIB);
    connect_pair(a, stopped, IBV_QPT_UD);
    side_stop(stopped);
    flood(a, IBV_WR_SEND);
    succeed(a, IBV_WR_SEND, .length = 8, .qp_num = b->qp_num);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 8);
    side_kill(stopped);
    side_kill(b);
}

/* With no bytes, so that the peer has nothing to grant and sends nothing back. */
static void fill_two_rings(struct side *side, void *unused)
{
    (void)unused;
    for (uint32_t i = 0; i < 10000; i++)
        succeed(side, IBV_WR_RDMA_WRITE, .no_sge = true);
}

static void write_and_send(struct side *side, void *writes)
{
    for (uint32_t i = 0; i < *(uint32_t *)writes; i++)
        post_send(side, IBV_WR_RDMA_WRITE, .no_sge = true, .unsignalled = true);
    post_send(side, IBV_WR_SEND, .no_sge = true);
}

/* `b` sees a SEND that follows some WRITEs, while its own traffic fills the way back to `a`, which
 * is left stopped. */
static void receive_behind_a_flood(struct side *a, struct side *b, uint32_t writes)
{
    a->init.cap.max_send_wr = writes + 1;
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .no_sge = true);
    struct ibv_qp *sender = a->qp, *receiver = b->qp;

    connect_pair(a, b, IBV_QPT_UC);
    side_stop(a);
    side_call(b, fill_two_rings, NULL, 0);
    side_stop(b);
    a->qp = sender;
    b->qp = receiver;
    side_continue(a);
    side_call(a, write_and_send, &writes, sizeof(writes));
    side_stop(a);
    side_continue(b);
    expect_recv(b, IBV_WC_SUCCESS);
}

TEST(message_is_acknowledged_past_a_flood_though_its_receiver_dies, BARE | IB | SAME_HOST)
{
    a = side_open(true, 4 * KIB);
    b = side_open(true, 4 * KIB);
    receive_behind_a_flood(a, b, 100);
    side_kill(b);
    side_continue(a);
    expect_send(a, IBV_WC_SUCCESS);
    side_kill(a);
}

TEST(message_is_acknowledged_past_a_flood_though_its_qp_is_destroyed, BARE | IB | SAME_HOST)
{
    a = side_open(true, 4 * KIB);
    b = side_open(true, 4 * KIB);
    receive_behind_a_flood(a, b, 2000);
    destroy_qp(b);
    side_continue(a);
    expect_send(a, IBV_WC_SUCCESS);
    side_kill(a);
    side_kill(b);
}

/* The first message rings a bell, and the program takes it before the device's thread can. That
 * thread must then ask for the next bell, also if it was just about to sleep for good. */
TEST(message_needs_no_poll_after_the_program_has_answered_a_bell, IB | SAME_HOST)
{
    connect_pair(a, b, IBV_QPT_UD);
    for (uint32_t round = 0; round < 150; round++) {
        uint32_t before = query_port(b).qkey_viol_cntr;

        post_recv(b, .length = KIB);
        for (uint64_t end = now_ns() + 1900000 + round % 50 * UINT64_C(5000); now_ns() < end;)
            continue;
        post_send(a, IBV_WR_SEND, .length = 8);
        post_recv(b, .length = KIB);
        expect_recv(b, IBV_WC_SUCCESS);
        usleep(200);
        post_send(a, IBV_WR_SEND, .length = 8, .qkey = QKEY + 1);
        wait_until(query_port(b).qkey_viol_cntr > before);
        post_send(a, IBV_WR_SEND, .length = 8);
        expect_recv(b, IBV_WC_SUCCESS);
        for (int i = 0; i < 3; i++)
            expect_send(a, IBV_WC_SUCCESS);
    }
}
