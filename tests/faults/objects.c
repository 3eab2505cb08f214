/* Faults of requests, objects and connections. */
#include <stdio.h>

#include "session.h"

TEST(the_nth_matching_request_fails_with_the_chosen_status)
{
    begin(PATIENT);
    assert_flows();
    inject("fail,op=write,nth=2,status=REM_ACCESS_ERR");
    post(IBV_WR_RDMA_WRITE, 1, ours.bulk, 64);
    post(IBV_WR_SEND, 2, ours.bulk, 8);
    post(IBV_WR_RDMA_WRITE, 3, ours.bulk, 64);
    post(IBV_WR_SEND, 4, ours.bulk, 8);
    expect_completion(1, IBV_WC_SUCCESS);
    expect_completion(2, IBV_WC_SUCCESS);
    expect_completion(3, IBV_WC_REM_ACCESS_ERR);
    expect_completion(4, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(query_qp(session.id).qp_state, IBV_QPS_ERR);
    assert_recovers();
}

TEST(a_request_is_chosen_by_its_wr_id)
{
    begin(PATIENT);
    inject("fail,wr_id=777");
    assert_flows();
    post(IBV_WR_RDMA_READ, 777, ours.bulk, 64);
    expect_completion(777, IBV_WC_GENERAL_ERR);
    assert_recovers();
}

/* A bit for each of 64 registrations that failed. */
static uint64_t failed_registrations(const char *rule)
{
    uint64_t failed = 0;
    inject(rule);
    for (int i = 0; i < 64; i++) {
        struct ibv_mr *region = ibv_reg_mr(session.id->pd, ours.bulk, 64, 0);
        if (region)
            OK(ibv_dereg_mr(region));
        else
            assert_int_equal(errno, ENOMEM);
        failed |= (uint64_t)!region << i;
    }
    return failed;
}

TEST(the_chosen_registrations_fail)
{
    begin(PATIENT);
    assert_int_equal(failed_registrations("clear; fail-create,object=mr,nth=3"), 0x4);
    assert_int_equal(failed_registrations("clear; fail-create,nth=2,count=3"), 0xe);
    assert_int_equal(failed_registrations("clear; fail-create,every=4,count=3"), 0x888);
    assert_int_equal(failed_registrations("clear; fail-create,nth=1,every=32"), 0x100000001);
    assert_int_equal(failed_registrations("clear; fail-create,after=1000s"), 0);
    assert_int_equal(failed_registrations("clear; fail-create,object=ah"), 0);
    assert_recovers();
}

TEST(a_seed_repeats_the_choices)
{
    begin(PATIENT);
    uint64_t first = failed_registrations("clear; fail-create,rate=25%,seed=3");
    assert_in_range(__builtin_popcountll(first), 8, 24);
    assert_int_equal(failed_registrations("clear; fail-create,rate=25%,seed=3"), first);
    assert_int_not_equal(failed_registrations("clear; fail-create,rate=25%,seed=4"), first);
}

TEST(the_creation_of_a_qp_fails_once)
{
    begin(PATIENT);
    inject("fail-create,object=qp,nth=1");
    struct ibv_qp_init_attr attributes = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    FAILS(rdma_create_qp(resolved(HOST, RDMA_PS_TCP), NULL, &attributes), ENOMEM);
    assert_recovers();
}

static void assert_flushed(void)
{
    expect_flushed_receive(1);
    assert_int_equal(query_qp(session.id).qp_state, IBV_QPS_ERR);
    if (link_is_iwarp())
        expect(clients, DISCONNECTED);
}

TEST(the_chosen_qp_fails)
{
    char rule[64];
    begin(PATIENT);
    post_receive(1);
    snprintf(rule, sizeof(rule), "qp-fatal,qp=%#x", session.id->qp->qp_num ^ 0x100);
    inject(rule);
    assert_flows();
    snprintf(rule, sizeof(rule), "qp-fatal,qp=%#x", session.id->qp->qp_num);
    inject(rule);
    assert_ptr_equal(expect_async(IBV_EVENT_QP_FATAL).element.qp, session.id->qp);
    assert_flushed();
    assert_recovers();
}

TEST(an_srq_fails)
{
    begin(PATIENT);
    struct ibv_srq *srq =
        ibv_create_srq(session.id->pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    assert_non_null(srq);
    inject("srq-fatal");
    assert_ptr_equal(expect_async(IBV_EVENT_SRQ_ERR).element.srq, srq);
    OK(ibv_destroy_srq(srq));
    assert_recovers();
}

TEST(the_device_fails)
{
    begin(PATIENT);
    post_receive(1);
    inject("device-fatal,after=10ms");
    expect_async(IBV_EVENT_DEVICE_FATAL);
    assert_flushed();
    assert_recovers();
}

TEST(a_connection_is_rejected)
{
    begin(PATIENT);
    inject("reject,service=1; reject,service=7471,nth=1");
    dial(PATIENT);
    expect_status(clients, RDMA_CM_EVENT_REJECTED, link_is_iwarp() ? -ECONNREFUSED : 28);
    assert_recovers();
}

TEST(a_connection_times_out)
{
    begin(PATIENT);
    inject("timeout,nth=1,by=20ms");
    dial(PATIENT);
    expect_status(clients, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    assert_recovers();
}

TEST(a_connection_may_be_given_up_before_it_times_out)
{
    begin(PATIENT);
    inject("timeout,nth=1,by=1000s");
    dial(PATIENT);
    assert_false(has_event(clients, 10));
    assert_recovers();
}

TEST(a_post_is_refused_with_the_chosen_errno)
{
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *bad_send;
    struct ibv_recv_wr receives[] = {{.wr_id = 1, .next = &receives[1]}, {.wr_id = 2}}, *bad;
    begin(PATIENT);
    inject("fail-post,op=send,nth=1; fail-post,op=receive,wr_id=2,errno=eio,count=1");
    assert_int_equal(ibv_post_send(session.id->qp, &send, &bad_send), ENOMEM);
    assert_ptr_equal(bad_send, &send);
    assert_int_equal(ibv_post_recv(session.id->qp, receives, &bad), EIO);
    assert_ptr_equal(bad, &receives[1]);
    assert_flows();
}

TEST(a_modify_is_refused_and_changes_nothing)
{
    begin(PATIENT);
    inject("fail-modify,errno=ETIMEDOUT,nth=1");
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    assert_int_equal(ibv_modify_qp(session.id->qp, &attributes, IBV_QP_STATE), ETIMEDOUT);
    assert_flows();
}

TEST(a_receive_fails_when_its_message_comes)
{
    begin(PATIENT);
    inject_in_server("fail-receive,nth=1,status=LOC_PROT_ERR");
    dial(PATIENT);
    await_established();
    post(IBV_WR_SEND, 1, ours.bulk, 8);
    if (link_is_iwarp())
        expect(clients, DISCONNECTED);
    else
        expect_completion(1, IBV_WC_REM_OP_ERR);
    assert_recovers();
}

TEST(the_steps_of_resolving_fail_and_can_be_repeated)
{
    begin(PATIENT);
    inject("fail-cm,call=resolve-addr,nth=1,errno=ENODEV; addr-error,nth=1; route-error,nth=1");
    struct rdma_cm_id *id;
    struct sockaddr *peer = rdma_get_peer_addr(session.id);
    OK(rdma_create_id(clients, &id, NULL, RDMA_PS_TCP));
    FAILS(rdma_resolve_addr(id, NULL, peer, 1000), ENODEV);
    OK(rdma_resolve_addr(id, NULL, peer, 1000));
    expect_status(clients, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
    OK(rdma_resolve_addr(id, NULL, peer, 1000));
    expect(clients, ADDR_RESOLVED);
    OK(rdma_resolve_route(id, 1000));
    expect_status(clients, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
    OK(rdma_resolve_route(id, 1000));
    expect(clients, ROUTE_RESOLVED);
    OK(rdma_destroy_id(id));
}

TEST(the_device_is_removed_until_the_rule_is_cleared)
{
    begin(PATIENT);
    post_receive(1);
    inject("device-removal");
    expect(clients, DEVICE_REMOVAL);
    expect_async(IBV_EVENT_DEVICE_FATAL);
    expect_flushed_receive(1);
    assert_null(ibv_alloc_pd(session.id->verbs));
    inject("clear");
    assert_recovers();
}

TEST(the_events_of_a_subnet_manager_come)
{
    begin(PATIENT);
    inject("lid-change; sm-change; client-reregister,after=1ms");
    assert_int_equal(expect_async(IBV_EVENT_LID_CHANGE).element.port_num, 1);
    expect_async(IBV_EVENT_SM_CHANGE);
    expect_async(IBV_EVENT_CLIENT_REREGISTER);
    assert_flows();
}
