/* Where iWARP's rules differ from InfiniBand's. */
#include <sys/socket.h>
#include <unistd.h>

#include "harness/harness.h"

#define START  (64 * KIB)
#define LENGTH (32 * KIB)

static void expect_both_disconnected(struct side *a, struct side *b)
{
    expect_disconnection(a);
    expect_disconnection(b);
}

TEST(iwarp_device_is_an_rnic_without_atomics_or_datagrams, IWARP)
{
    const enum ibv_qp_type others[] = {IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND};

    assert_int_equal(a->context->device->node_type, IBV_NODE_RNIC);
    assert_int_equal(a->context->device->transport_type, IBV_TRANSPORT_IWARP);
    assert_int_equal(a->port.link_layer, IBV_LINK_LAYER_ETHERNET);
    assert_int_equal(a->device.atomic_cap, IBV_ATOMIC_NONE);
    assert_int_equal(a->device.max_sge_rd, 1);
    assert_int_equal(a->device.max_ah, 0);
    assert_int_equal(a->device.max_mcast_grp, 0);
    a->init.send_cq = a->init.recv_cq = a->send_cq;
    for (size_t i = 0; i < COUNT(others); i++) {
        a->init.qp_type = others[i];
        assert_refused(ibv_create_qp(a->pd, &a->init), EOPNOTSUPP);
    }
    struct ibv_ah_attr address = address_of(b);

    assert_refused(ibv_create_ah(a->pd, &address), EOPNOTSUPP);
}

TEST(iwarp_refuses_immediate_data_atomics_and_scattered_reads, IWARP)
{
    need(OPCODE_CHECKS);
    connect_pair(a, b, IBV_QPT_RC);
    assert_int_not_equal(try_send(a, IBV_WR_SEND_WITH_IMM, .length = 8), 0);
    assert_int_not_equal(try_send(a, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 8), 0);
    assert_int_not_equal(try_send(a, ATOMIC_ADD), 0);
    assert_int_not_equal(try_send(a, ATOMIC_SWAP), 0);
    assert_int_equal(try_send(a, IBV_WR_RDMA_READ, .count = 2, .pieces = {{0, 8}, {16, 8}}),
                     EINVAL);
    expect_delivery(a, b);
}

/* Linux's iWARP drivers report their Idle as Init. */
TEST(iwarp_qp_starts_in_init_and_takes_receives, IWARP)
{
    create_qp(a, IBV_QPT_RC);
    create_qp(b, IBV_QPT_RC);
    assert_int_equal(query(b).qp_state, IBV_QPS_INIT);
    post_recv(b, .id = 5, .length = 8);
    cm_connect(a, b);
    succeed(a, IBV_WR_SEND, .length = 8);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, 5);
}

TEST(iwarp_qp_reaches_rts_only_by_connecting, IWARP)
{
    create_qp(a, IBV_QPT_RC);
    move_to(a, IBV_QPS_INIT);
    move_to(a, IBV_QPS_RTR);
    a->attr.qp_state = IBV_QPS_RTS;
    assert_int_equal(modify(a, IBV_QP_STATE), EINVAL);
    expect_explanation("rdma_cm");

    create_qp(b, IBV_QPT_RC);
    move_to(b, IBV_QPS_INIT);
    post_recv(b, .length = 8);
    cm_connect(a, b);
    assert_int_equal(query(a).qp_state, IBV_QPS_RTS);
    assert_int_equal(query(b).qp_state, IBV_QPS_RTS);
    succeed(a, IBV_WR_SEND, .length = 8);
    expect_recv(b, IBV_WC_SUCCESS);
}

TEST(iwarp_passive_side_may_send_first, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(b, a);
}

TEST(iwarp_read_depths_are_negotiated, IWARP)
{
    a->attr.max_rd_atomic = 7;
    a->attr.max_dest_rd_atomic = 2;
    b->attr.max_rd_atomic = 5;
    b->attr.max_dest_rd_atomic = 3;
    connect_pair(a, b, IBV_QPT_RC);
    assert_int_equal(query(a).max_rd_atomic, 3);
    assert_int_equal(query(b).max_rd_atomic, 2);
    for (uint32_t i = 0; i < 20; i++)
        post_send(a, IBV_WR_RDMA_READ, .length = 200000, .unsignalled = i < 19);
    expect_send(a, IBV_WC_SUCCESS);
}

TEST(iwarp_orderly_close_delivers_what_was_sent_and_flushes_the_rest, IWARP | BOTH | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 4 * MIB, 1);
    post_recv(a, .length = 8);
    post_recv(b, .length = 4 * MIB);
    post_recv(b, .length = 8);
    post_send(a, IBV_WR_SEND, .length = 4 * MIB);
    cm_disconnect(a);
    expect_both_disconnected(a, b);
    expect_send(a, IBV_WC_SUCCESS);
    expect_recv(a, IBV_WC_WR_FLUSH_ERR);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_recv(b, IBV_WC_WR_FLUSH_ERR);
    expect_filled(b, 0, 4 * MIB, 1);
    expect_no_event(a);
    expect_no_event(b);
    assert_string_equal(captured_stderr(), "");
}

TEST(iwarp_sqd_is_closing, IWARP | APART)
{
    connect_pair(a, b, IBV_QPT_RC);
    side_stop(b);
    move_to(a, IBV_QPS_SQD);
    assert_int_equal(query(a).qp_state, IBV_QPS_SQD);
    a->attr.qp_state = IBV_QPS_RTS;
    assert_int_equal(modify(a, IBV_QP_STATE), EINVAL);
    side_continue(b);
    expect_both_disconnected(a, b);
}

TEST(iwarp_sqe_is_terminate, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    move_to(a, IBV_QPS_SQE);
    expect_event(b, IBV_EVENT_QP_FATAL);
    expect_both_disconnected(a, b);
    expect_explanation("layer 0, type 0");
}

TEST(iwarp_abrupt_close_ends_both_sides_and_the_qp_can_connect_again, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .length = 8);
    move_to(a, IBV_QPS_ERR);
    expect_both_disconnected(a, b);
    expect_recv(b, IBV_WC_WR_FLUSH_ERR);
    move_to(a, IBV_QPS_RESET);
    move_to(b, IBV_QPS_RESET);
    cm_connect(a, b);
    expect_delivery(a, b);
    succeed(b, IBV_WR_RDMA_READ, .length = 8);
    destroy_qp(a);
    expect_disconnection(b);
}

TEST(iwarp_killed_peer_fails_the_read_that_waits_for_it, IWARP | APART)
{
    connect_pair(a, b, IBV_QPT_RC);
    side_stop(b);
    post_send(a, IBV_WR_RDMA_READ, .length = 8);
    side_kill(b);
    expect_send(a, IBV_WC_WR_FLUSH_ERR);
    expect_event(a, IBV_EVENT_QP_FATAL);
    expect_disconnection(a);
    expect_explanation("TCP connection ended");
}

TEST(iwarp_stopped_peer_only_delays_a_sender, IWARP | APART | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 4 * MIB, 1);
    side_stop(b);
    for (uint32_t i = 0; i < 8; i++)
        post_send(a, IBV_WR_RDMA_WRITE, .length = 4 * MIB, .unsignalled = true);
    post_send(a, IBV_WR_RDMA_READ, .length = 0);
    expect_no_completion(a);
    side_continue(b);
    expect_send(a, IBV_WC_SUCCESS);
    expect_filled(b, 0, 4 * MIB, 1);
}

TEST(iwarp_write_has_landed_when_it_completes, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t seed = 1; seed <= 200; seed++) {
        fill(a, 0, 64, seed);
        succeed(a, IBV_WR_RDMA_WRITE, .length = 64);
        expect_filled(b, 0, 64, seed);
    }
}

TEST(iwarp_write_to_a_stopped_peer_completes, IWARP | APART)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(b, a);
    side_stop(b);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 64);
    side_continue(b);
    succeed(a, IBV_WR_RDMA_READ, .length = 64);
}

/* The message is more than the receiver's socket takes, and less than both do. Any byte to a socket
 * without a process would reset the connection. */
TEST(iwarp_completed_send_arrives_though_its_process_exits, IWARP | BARE)
{
    struct side *sender = side_open(true, MIB), *receiver = side_open(true, MIB);

    sender->peer = receiver;
    receiver->peer = sender;
    connect_pair(sender, receiver, IBV_QPT_RC);
    fill(sender, 0, MIB, 1);
    post_recv(receiver, .length = MIB);
    side_stop(receiver);
    succeed(sender, IBV_WR_SEND, .length = MIB);
    /* The end of its calls makes it exit. */
    assert_ok(shutdown(sender->socket, SHUT_WR));
    usleep(50000);
    side_continue(receiver);
    post_send(receiver, IBV_WR_RDMA_WRITE, .length = 0);
    expect_recv(receiver, IBV_WC_SUCCESS);
    expect_filled(receiver, 0, MIB, 1);
    side_kill(sender);
    side_close(receiver);
}

TEST(iwarp_send_that_finds_no_receive_ends_the_connection, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_SEND, .length = 8);
    expect_event(b, IBV_EVENT_QP_REQ_ERR);
    expect_event(a, IBV_EVENT_QP_FATAL);
    expect_both_disconnected(a, b);
    expect_explanation("no receive was posted");
    expect_explanation("layer 1, type 2, code 0x02");
}

TEST(iwarp_send_longer_than_its_receive_ends_the_connection, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 9, 1);
    post_recv(b, .length = 8);
    succeed(a, IBV_WR_SEND, .length = 9);
    expect_recv(b, IBV_WC_LOC_LEN_ERR);
    expect_both_disconnected(a, b);
    expect_zeros(b, 8, 8);
    expect_explanation("layer 1, type 2, code 0x05");
}

static void arm_limit_here(struct side *side, void *limit)
{
    struct ibv_srq_attr attr = {.srq_limit = *(uint32_t *)limit};

    assert_ok(ibv_modify_srq(side->srq, &attr, IBV_SRQ_LIMIT));
}

TEST(iwarp_srq_reports_its_limit_and_then_running_empty, IWARP | BOTH)
{
    uint32_t limit = 2;

    create_srq(b, 8);
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < limit; i++)
        post_recv(b, .length = 8);
    side_call(b, arm_limit_here, &limit, sizeof(limit));
    for (uint32_t i = 0; i <= limit; i++)
        succeed(a, IBV_WR_SEND, .length = 8);
    assert_ptr_equal(expect_event(b, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, b->srq);
    assert_ptr_equal(expect_event(b, IBV_EVENT_SRQ_ERR).element.srq, b->srq);
    expect_both_disconnected(a, b);
    expect_explanation("SRQ was empty");
    for (uint32_t i = 0; i < limit; i++)
        expect_recv(b, IBV_WC_SUCCESS);

    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
}

TEST(iwarp_read_sink_needs_remote_write_access, IWARP | BOTH)
{
    uint32_t lkey = register_region(a, 0, KIB, IBV_ACCESS_LOCAL_WRITE).lkey;

    connect_pair(a, b, IBV_QPT_RC);
    fill(b, 0, 8, 1);
    perform(a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_READ, .length = 8, .lkey = lkey);
    expect_zeros(a, 0, 8);
    expect_event(b, IBV_EVENT_QP_FATAL);
    expect_both_disconnected(a, b);
    expect_explanation("IBV_ACCESS_REMOTE_WRITE");
}

TEST(iwarp_local_error_waits_for_the_requests_before_it, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_RDMA_READ, .length = 200000);
    post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .lkey = a->region.lkey ^ 1);
    expect_send(a, IBV_WC_SUCCESS);
    expect_send(a, IBV_WC_LOC_PROT_ERR);
    expect_both_disconnected(a, b);
}

/* A READ fails with the error. A WRITE has completed by then, and leaves it to an event. */
static void expect_denial(struct side *a, struct side *b, struct work work, const char *terminate)
{
    bool reads = work.opcode == IBV_WR_RDMA_READ;

    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 8, 1);
    work.length = 8;
    assert_ok(post_send_work(a, work));
    expect_send(a, reads ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
    if (!reads)
        expect_event(a, IBV_EVENT_QP_ACCESS_ERR);
    expect_event(b, IBV_EVENT_QP_ACCESS_ERR);
    expect_both_disconnected(a, b);
    expect_filled(a, 0, 8, 1);
    expect_zeros(b, 0, 2 * START);
    expect_explanation(terminate);
}

#define DENIAL(name, write_terminate, read_terminate, ...)                                         \
    TEST(iwarp_write_##name##_is_terminated, IWARP | BOTH)                                         \
    {                                                                                              \
        expect_denial(a, b, (struct work){.opcode = IBV_WR_RDMA_WRITE, __VA_ARGS__},               \
                      write_terminate);                                                            \
    }                                                                                              \
    TEST(iwarp_read_##name##_is_terminated, IWARP | BOTH)                                          \
    {                                                                                              \
        expect_denial(a, b, (struct work){.opcode = IBV_WR_RDMA_READ, __VA_ARGS__},                \
                      read_terminate);                                                             \
    }

DENIAL(with_an_unknown_key, "layer 1, type 1, code 0x00", "layer 0, type 1, code 0x00",
       .rkey = b->region.rkey ^ 0x5a5a5a00)
DENIAL(past_the_region, "layer 1, type 1, code 0x01", "layer 0, type 1, code 0x01",
       .rkey = register_region(b, START, LENGTH, FULL_ACCESS).rkey,
       .remote_offset = START + LENGTH - 7)
DENIAL(without_the_right, "layer 0, type 1, code 0x02", "layer 0, type 1, code 0x02",
       .rkey = register_region(b, 0, LENGTH, IBV_ACCESS_LOCAL_WRITE).rkey)
DENIAL(in_another_pd, "layer 1, type 1, code 0x02", "layer 0, type 1, code 0x03",
       .rkey = register_in_other_pd(b).rkey)

TEST(iwarp_send_cannot_invalidate_a_region, IWARP | BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .length = 8);
    succeed(a, IBV_WR_SEND_WITH_INV, .length = 8, .immediate = b->region.rkey);
    expect_both_disconnected(a, b);
    expect_explanation("layer 0, type 1, code 0x09");
}
