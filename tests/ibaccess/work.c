/* Work requests, in both forms, and their completions. */
#include <stdbool.h>

#include "support/support.h"

static void expect_success(IB_WORK_COMPLETION completion, IB_WC_TYPE type)
{
    assert_string_equal(iba_wc_status_msg(completion.Status), "WRStatusSuccess");
    same(completion.WcType, type);
}

static IB_WORK_COMPLETION execute_old(IB_WORK_REQ *work)
{
    ok(iba_post_send(a.qp, work));
    return take(&a);
}

TEST(sends_from_a_list_of_segments)
{
    for (IB_QP_TYPE type = QPTypeReliableConnected; type <= QPTypeUnreliableConnected; type++) {
        connect_sides(type);
        strcpy((char *)a.bytes, "world hello ");
        memset(b.bytes, 0, 100);
        IB_LOCAL_DATASEGMENT local[] = {segment(&a, 6, 6), segment(&a, 0, 5)};
        IB_WORK_REQ2 work = request(WROpSend, local);
        work.DSListDepth = 2;
        work.MessageLen = 11;
        work.Req.SendRC.Options.s.ImmediateData = 1;
        work.Req.SendRC.ImmediateData = 0x01020304;
        post_receive(&b, 5, 100);
        expect_success(execute(work), WCTypeSend);
        IB_WORK_COMPLETION got = take(&b);
        expect_success(got, WCTypeRecv);
        assert_true(got.WorkReqId == 5 && got.Length == 11 &&
                    got.Req.RecvRC.Options.s.ImmediateData);
        same(got.Req.RecvRC.ImmediateData, 0x01020304);
        same(got.Req.RecvRC.RemoteOp, WCRemoteOpSend);
        assert_string_equal((char *)b.bytes, "hello world");
    }
}

TEST(sends_inline_with_no_key)
{
    connect_sides(QPTypeReliableConnected);
    IB_LOCAL_DATASEGMENT local = {(uintptr_t) "inline", 0, 7};
    IB_WORK_REQ2 work = request(WROpRdmaWrite, &local);
    work.Req.SendRC.Options.s.InlineData = 1;
    expect_success(execute(work), WCTypeRdmaWrite);
    assert_string_equal((char *)b.bytes, "inline");
    local = segment(&a, 0, qp_query(a.qp).MaxInlineData + 1);
    work.MessageLen = local.Length;
    invalid(iba_post_send2(a.qp, &work, NULL));
}

TEST(writes_and_reads)
{
    connect_sides(QPTypeReliableConnected);
    for (int i = 0; i < PAGE; i++)
        a.bytes[i] = (uint8_t)(i % 251);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, PAGE);
    IB_WORK_REQ2 work = request(WROpRdmaWrite, &local);
    work.Req.SendRC.Options.s.ImmediateData = 1;
    post_receive(&b, 1, 0);
    expect_success(execute(work), WCTypeRdmaWrite);
    same(take(&b).Req.RecvRC.RemoteOp, WCRemoteOpRdmaWrite);
    local = segment(&a, PAGE, PAGE);
    expect_success(execute(request(WROpRdmaRead, &local)), WCTypeRdmaRead);
    assert_memory_equal(a.bytes, a.bytes + PAGE, PAGE);
}

TEST(does_atomics_in_both_forms)
{
    connect_sides(QPTypeReliableConnected);
    uint64_t *result = (uint64_t *)a.bytes, *target = (uint64_t *)b.bytes;
    *target = 40;
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    IB_WORK_REQ2 work = request(WROpFetchAdd, &local);
    work.Req.AtomicRC.SwapAddOperand = 2;
    expect_success(execute(work), WCTypeFetchAdd);
    assert_true(*result == 40 && *target == 42);
    IB_WORK_REQ old = {.DSList = &local,
                       .DSListDepth = 1,
                       .Operation = WROpCompareSwap,
                       .Req.AtomicRC = {work.Req.AtomicRC.Options, work.Req.AtomicRC.RemoteDS,
                                        .SwapAddOperand = 7, .CompareOperand = 42}};
    expect_success(execute_old(&old), WCTypeCompareSwap);
    assert_true(*result == 42 && *target == 7);
}

TEST(posts_the_older_form)
{
    connect_sides(QPTypeReliableConnected);
    IB_LOCAL_DATASEGMENT from = segment(&a, 0, 4), to = segment(&b, 0, 4);
    IB_WORK_REQ receive = {.WorkReqId = 3, .DSList = &to, .DSListDepth = 1, .Operation = WROpRecv};
    IB_WORK_REQ send = {.DSList = &from,
                        .DSListDepth = 1,
                        .Operation = WROpRdmaWrite,
                        .Req.SendRC = {9,
                                       {.s = {.ImmediateData = 1, .SignaledCompletion = 1}},
                                       {to.Address, b.region.rkey, 0}}};
    strcpy((char *)a.bytes, "old");
    ok(iba_post_recv(b.qp, &receive));
    expect_success(execute_old(&send), WCTypeRdmaWrite);
    IB_WORK_COMPLETION got = take(&b);
    assert_true(got.WorkReqId == 3 && got.Req.RecvRC.ImmediateData == 9);
    assert_string_equal((char *)b.bytes, "old");
    invalid(iba_post_send(a.qp, &receive));
    invalid(iba_post_recv(a.qp, &send));
    invalid(iba_post_send(a.qp, NULL));
    invalid(iba_post_recv(a.qp, NULL));
    invalid(iba_post_send(a.cq, &send));
    invalid(iba_post_recv(a.cq, &receive));
}

TEST(a_datagram_names_its_sender)
{
    connect_sides(QPTypeUnreliableDatagram);
    IB_HANDLE av = av_make(&a, b.address);
    strcpy((char *)a.bytes, "datagram");
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 9);
    IB_WORK_REQ old = {
        .DSList = &local,
        .DSListDepth = 1,
        .Req.SendUD = {
            6, {.s = {.ImmediateData = 1, .SignaledCompletion = 1}}, b.qp_number, QKEY, av, 0}};
    post_receive(&b, 1, 100);
    expect_success(execute_old(&old), WCTypeSend);
    IB_WORK_COMPLETION got = take(&b);
    expect_success(got, WCTypeRecv);
    assert_true(got.Length == GRH + 9 && got.Req.RecvUD.ImmediateData == 6);
    same(got.Req.RecvUD.SrcQPNumber, a.qp_number);
    same(got.Req.RecvUD.SrcLID, a.address.DestLID);
    same(got.Req.RecvUD.Flags.s.GlobalRoute, a.address.GlobalRoute);
    assert_string_equal((char *)b.bytes + GRH, "datagram");
    ok(iba_destroy_av(av));
    invalid(iba_post_send(a.qp, &old));
}

TEST(a_wrong_qkey_is_counted_until_the_counter_is_cleared)
{
    connect_sides(QPTypeUnreliableDatagram);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 1);
    post_receive(&b, 1, 100);
    execute(datagram(&local, av_make(&a, b.address), b.qp_number, QKEY + 1));
    IB_PORT_ATTRIBUTES *port = b.adapter.PortAttributesList;
    await(iba_query_ca(b.ca, &b.adapter, NULL) == FSUCCESS && port->QkeyViolationCounter == 1);
    port->QkeyViolationCounter = 0;
    ok(iba_modify_ca(b.ca, &b.adapter));
    ok(iba_query_ca(b.ca, &b.adapter, NULL));
    same(port->QkeyViolationCounter, 0);
}

TEST(a_list_is_posted_up_to_where_the_queue_is_full)
{
    connect_sides(QPTypeReliableConnected);
    IB_LOCAL_DATASEGMENT from = segment(&a, 0, 1), to = segment(&b, 0, 1);
    IB_WORK_REQ2 sends[DEPTH + 1], receives[DEPTH + 1], *failed = NULL;
    for (int i = 0; i <= DEPTH; i++) {
        sends[i] = request(WROpSend, &from);
        receives[i] = request(WROpRecv, &to);
        sends[i].Next = i < DEPTH ? &sends[i + 1] : NULL;
        receives[i].Next = i < DEPTH ? &receives[i + 1] : NULL;
        sends[i].WorkReqId = receives[i].WorkReqId = i;
        sends[i].Req.SendRC.Options.s.SignaledCompletion = i == DEPTH - 1;
    }
    expect(FINSUFFICIENT_RESOURCES, iba_post_recv2(b.qp, receives, &failed));
    assert_ptr_equal(failed, &receives[DEPTH]);
    expect(FINSUFFICIENT_RESOURCES, iba_post_send2(a.qp, sends, &failed));
    assert_ptr_equal(failed, &sends[DEPTH]);
    same(take(&a).WorkReqId, DEPTH - 1);
    for (int i = 0; i < DEPTH; i++)
        same(take(&b).WorkReqId, i);
    ok(iba_post_recv2(b.qp, &receives[DEPTH], &failed));
    assert_ptr_equal(failed, &sends[DEPTH]);
}

TEST(without_the_flag_every_send_completes)
{
    IB_QP_ATTRIBUTES_CREATE wanted = qp_wanted(&a, QPTypeUnreliableDatagram);
    wanted.SendSignaledCompletions = FALSE;
    ok(iba_create_qp(a.ca, &wanted, NULL, &a.qp, NULL));
    qp_advance(&a, &a, QPStateReadyToSend);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 1);
    IB_WORK_REQ2 work = datagram(&local, av_make(&a, a.address), qp_query(a.qp).QPNumber, QKEY);
    work.Req.SendUD.Options.AsUINT16 = 0;
    expect_success(execute(work), WCTypeSend);
}

TEST(refuses_a_request_in_the_wrong_state_or_form)
{
    IB_LOCAL_DATASEGMENT local[3] = {segment(&a, 0, 8)};
    IB_WORK_REQ2 bad[6], send = request(WROpSend, local), receive = request(WROpRecv, local);
    qp_make(&a, QPTypeUnreliableConnected);
    expect(FINVALID_STATE, iba_post_recv2(a.qp, &receive, NULL));
    expect(FINVALID_STATE, iba_post_send2(a.qp, &send, NULL));
    qp_advance(&a, &a, QPStateReadyToSend);
    for (int i = 0; i < 6; i++)
        bad[i] = send;
    bad[0].Operation = WROpRdmaRead;
    bad[1].Operation = WROpMWBind;
    bad[2].DSListDepth = 3;
    bad[3].DSListDepth = UINT32_MAX;
    bad[4].DSList = NULL;
    bad[5].Req.SendUC.Options.s.Reserved2 = 1;
    for (int i = 0; i < 6; i++)
        invalid(iba_post_send2(a.qp, &bad[i], NULL));
    invalid(iba_post_send2(a.qp, NULL, NULL));
    invalid(iba_post_recv2(a.qp, NULL, NULL));
    invalid(iba_post_send2(NULL, &send, NULL));
    invalid(iba_post_recv2(NULL, &receive, NULL));
    receive.DSListDepth = 3;
    invalid(iba_post_recv2(a.qp, &receive, NULL));
    receive = request(WROpRecvUnsignaled, local);
    invalid(iba_post_recv2(a.qp, &receive, NULL));
}

static IB_WC_STATUS send_once(IB_LOCAL_DATASEGMENT local)
{
    return execute(request(WROpSend, &local)).Status;
}

TEST(a_failure_has_its_status)
{
    connect_sides(QPTypeReliableConnected);
    same(send_once(segment(&a, BUFFER_SIZE, 1)), WRStatusLocalProtection);
    same(send_once(segment(&a, 0, 1)), WRStatusWRFlushed);

    connect_sides(QPTypeReliableConnected);
    same(send_once(segment(&a, 0, 1)), WRStatusRnRRetry);

    connect_sides(QPTypeReliableConnected);
    post_receive(&b, 1, 1);
    same(send_once(segment(&a, 0, 2)), WRStatusRemoteInvalidReq);
    same(take(&b).Status, WRStatusLocalLength);

    connect_sides(QPTypeReliableConnected);
    post_receive(&b, 1, 1);
    ok(iba_deregister_mr(b.region.handle));
    same(send_once(segment(&a, 0, 1)), WRStatusRemoteOp);
}

TEST(a_wrong_key_is_a_status_here_and_an_event_there)
{
    same(rdma(WROpRdmaWrite, b.region.address, b.region.rkey ^ 1, 8), WRStatusRemoteAccess);
    expect_event(&b, AsyncEventRecvQ, IB_AE_RQ_WQE_ACCESS, &b.qp);
}

TEST(a_missing_peer_is_a_timeout)
{
    qp_make(&a, QPTypeReliableConnected);
    qp_make(&b, QPTypeReliableConnected);
    qp_advance(&a, &b, QPStateReadyToRecv);
    IB_QP_ATTRIBUTES_MODIFY step = qp_step(&a, &b, QPStateReadyToSend);
    step.LocalAckTimeout = 8;
    step.RetryCount = 0;
    ok(iba_modify_qp(a.qp, &step, NULL));
    same(send_once(segment(&a, 0, 1)), WRStatusTimeoutRetry);
}

TEST(a_message_is_as_long_as_its_request_says)
{
    static const uint32 lengths[][2] = {{0, 12}, {3, 3}, {4, 4}, {9, 9}, {12, 12}};
    static const IB_WR_OP operations[] = {WROpSend, WROpRdmaWrite, WROpRdmaRead};
    connect_sides(QPTypeReliableConnected);
    IB_LOCAL_DATASEGMENT local[] = {segment(&a, 0, 4), segment(&a, 4, 8)};
    for (int i = 0; i < 15; i++) {
        IB_WORK_REQ2 work = request(operations[i % 3], local);
        bool reads = work.Operation == WROpRdmaRead;
        memset(a.bytes, reads ? 0 : 'x', 16);
        memset(b.bytes, reads ? 'x' : 0, 16);
        work.DSListDepth = 2;
        work.MessageLen = lengths[i / 3][0];
        if (work.Operation == WROpSend)
            post_receive(&b, 1, 16);
        same(execute(work).Status, WRStatusSuccess);
        if (work.Operation == WROpSend)
            same(take(&b).Length, lengths[i / 3][1]);
        same(strlen((char *)(reads ? a.bytes : b.bytes)), lengths[i / 3][1]);
    }
    IB_WORK_REQ old = {.DSList = local, .DSListDepth = 2, .MessageLen = 13, .Operation = WROpSend};
    invalid(iba_post_send(a.qp, &old));
    old.MessageLen = 5;
    post_receive(&b, 1, 16);
    ok(iba_post_send(a.qp, &old));
    same(take(&b).Length, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(sends_from_a_list_of_segments),
        CASE(sends_inline_with_no_key),
        CASE(writes_and_reads),
        CASE(does_atomics_in_both_forms),
        CASE(posts_the_older_form),
        CASE(a_datagram_names_its_sender),
        CASE(a_wrong_qkey_is_counted_until_the_counter_is_cleared),
        CASE(a_list_is_posted_up_to_where_the_queue_is_full),
        CASE(without_the_flag_every_send_completes),
        CASE(refuses_a_request_in_the_wrong_state_or_form),
        CASE(a_failure_has_its_status),
        CASE(a_wrong_key_is_a_status_here_and_an_event_there),
        CASE(a_missing_peer_is_a_timeout),
        CASE(a_message_is_as_long_as_its_request_says),
    };
    isolate();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
