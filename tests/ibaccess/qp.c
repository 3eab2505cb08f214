/* The life and the states of queue pairs. */
#include "support/support.h"

static FSTATUS create(IB_QP_ATTRIBUTES_CREATE wanted)
{
    IB_HANDLE qp;
    return iba_create_qp(a.ca, &wanted, NULL, &qp, NULL);
}

static FSTATUS modify(IB_QP_ATTRIBUTES_MODIFY wanted)
{
    return iba_modify_qp(a.qp, &wanted, NULL);
}

TEST(a_new_qp_has_what_was_asked)
{
    IB_QP_ATTRIBUTES_CREATE wanted = qp_wanted(&a, QPTypeUnreliableConnected);
    ok(iba_create_cq(a.ca, 1, NULL, &wanted.RecvCQHandle, NULL));
    wanted.RecvQDepth = 5;
    wanted.RecvDSListDepth = 3;
    IB_QP_ATTRIBUTES_QUERY got;
    ok(iba_create_qp(a.ca, &wanted, &wanted, &a.qp, &got));
    same(got.State, QPStateReset);
    same(got.Type, QPTypeUnreliableConnected);
    assert_true(got.SendCQHandle == a.cq && got.RecvCQHandle == wanted.RecvCQHandle);
    assert_ptr_equal(got.PDHandle, a.pd);
    same(got.CompletionFlags, IB_COMPL_CNTL_SEND);
    same(got.Attrs, 0xf);
    assert_true(got.SendQDepth == DEPTH && got.RecvQDepth == 5);
    assert_true(got.SendDSListDepth == 2 && got.RecvDSListDepth == 3);

    void *context;
    ok(iba_query_qp(a.qp, &got, &context));
    assert_ptr_equal(context, &wanted);
    ok(iba_set_qp_context(a.qp, &b));
    ok(iba_query_qp(a.qp, &got, &context));
    assert_ptr_equal(context, &b);
    invalid(iba_query_qp(a.qp, NULL, &context));
}

TEST(refuses_a_qp_that_it_cannot_make)
{
    IB_QP_ATTRIBUTES_CREATE bad[7], good = qp_wanted(&a, QPTypeReliableConnected);
    for (int i = 0; i < 7; i++)
        bad[i] = good;
    bad[0].PDHandle = b.pd;
    bad[1].SendCQHandle = NULL;
    bad[2].SendQDepth = a.adapter.WorkReqs + 1;
    bad[3].RecvDSListDepth = a.adapter.DSListDepth + 1;
    bad[4].CompletionFlags = IB_COMPL_CNTL_RECV;
    bad[5].Type = QPTypeGSI;
    bad[6].Type = 99;
    for (int i = 0; i < 7; i++)
        invalid(create(bad[i]));
    expect(FINVALID_OPERATION, create(qp_wanted(&a, QPTypeReliableDatagram)));
    invalid(iba_create_qp(a.ca, NULL, NULL, &a.qp, NULL));
    invalid(iba_create_qp(a.ca, &good, NULL, NULL, NULL));
    invalid(iba_create_qp(NULL, &good, NULL, &a.qp, NULL));
}

TEST(a_destroyed_qp_is_refused_everywhere)
{
    IB_QP_ATTRIBUTES_QUERY got;
    qp_make(&a, QPTypeUnreliableDatagram);
    expect(FBUSY, iba_destroy_cq(a.cq));
    ok(iba_destroy_qp(a.qp));
    invalid(iba_destroy_qp(a.qp));
    invalid(iba_query_qp(a.qp, &got, NULL));
    invalid(iba_set_qp_context(a.qp, NULL));
    invalid(modify((IB_QP_ATTRIBUTES_MODIFY){.RequestState = QPStateReset}));
    invalid(iba_reset_qp(a.qp, NULL));
    invalid(iba_init_qp(a.qp, a.address.PortGUID, 0, RIGHTS(0), 0, NULL));
    invalid(iba_ready_ud_qp(a.qp, a.address.PortGUID, 0, 0, NULL));
    invalid(iba_reinit_qp(a.qp, NULL));
    invalid(iba_error_qp(a.qp, NULL));
    invalid(iba_sendq_drain_qp(a.qp, FALSE, NULL));
    invalid(iba_attach_qp_to_mcgroup(a.qp, LID_MCAST_START, (IB_GID){0}));
    invalid(iba_detach_qp_from_mcgroup(a.qp, LID_MCAST_START, (IB_GID){0}));
}

TEST(a_connected_qp_reports_what_it_was_given)
{
    connect_sides(QPTypeReliableConnected);
    IB_QP_ATTRIBUTES_QUERY got = qp_query(a.qp);
    same(got.State, QPStateReadyToSend);
    same(got.Attrs, 0x7e3fdf);
    same(got.PortGUID, a.address.PortGUID);
    same(got.AccessControl.AsUINT16, ATOMIC | WRITE | READ);
    same(got.DestQPNumber, b.qp_number);
    same(got.DestAV.DestLID, b.address.DestLID);
    same(got.PathMTU, IB_MTU_1024);
    assert_true(got.RecvPSN == 77 && got.SendPSN == 77);
    assert_true(got.ResponderResources == 3 && got.InitiatorDepth == 2);
    assert_true(got.RetryCount == 6 && got.RnrRetryCount == 1);
    assert_true(got.LocalAckTimeout == 19 && got.MinRnrTimer == 1 && got.FlowControl);
    same(got.APMState, APMStateMigrated);
    ok(iba_reset_qp(a.qp, &got));
    same(got.State, QPStateReset);
    same(got.Attrs, 0xf);
}

TEST(refuses_a_transition_that_does_not_exist)
{
    qp_make(&a, QPTypeReliableConnected);
    expect(FINVALID_STATE, modify(qp_step(&a, &a, QPStateReadyToRecv)));
    expect(FINVALID_STATE, iba_sendq_drain_qp(a.qp, FALSE, NULL));
    expect(FINVALID_STATE, iba_error_qp(a.qp, NULL));
    expect(FINVALID_STATE, iba_reinit_qp(a.qp, NULL));
    qp_advance(&a, &a, QPStateReadyToSend);
    expect(FINVALID_STATE, iba_init_qp(a.qp, a.address.PortGUID, 0, RIGHTS(0), 0, NULL));
}

TEST(refuses_wrong_attributes)
{
    qp_make(&a, QPTypeReliableConnected);
    invalid(iba_init_qp(a.qp, 1, 0, RIGHTS(0), 0, NULL));
    invalid(iba_init_qp(a.qp, a.address.PortGUID, 999, RIGHTS(0), 0, NULL));
    invalid(iba_init_qp(a.qp, a.address.PortGUID, 0, RIGHTS(RESERVED), 0, NULL));
    ok(iba_init_qp(a.qp, a.address.PortGUID, 0, RIGHTS(0), 0, NULL));
    IB_QP_ATTRIBUTES_MODIFY bad[6];
    for (int i = 0; i < 6; i++)
        bad[i] = qp_step(&a, &a, QPStateReadyToRecv);
    bad[0].Attrs &= ~IB_QP_ATTR_DESTAV;
    bad[1].Attrs |= IB_QP_ATTR_QKEY;
    bad[2].Attrs |= IB_QP_ATTR_SENDPSN;
    bad[3].PathMTU = 0;
    bad[4].RequestState = 8;
    bad[5].Attrs |= IB_QP_ATTR_ALTPORTGUID;
    for (int i = 0; i < 6; i++)
        invalid(modify(bad[i]));
    invalid(iba_modify_qp(a.qp, NULL, NULL));
    same(qp_query(a.qp).State, QPStateInit);
}

TEST(resizes_on_the_way_to_init_and_with_no_transition)
{
    qp_make(&a, QPTypeReliableConnected);
    IB_QP_ATTRIBUTES_MODIFY step = qp_step(&a, &a, QPStateInit);
    step.Attrs |= IB_QP_ATTR_SENDQDEPTH;
    step.SendQDepth = a.adapter.WorkReqs + 1;
    invalid(modify(step));
    same(qp_query(a.qp).State, QPStateReset);
    step.SendQDepth = 20;
    ok(modify(step));
    ok(modify((IB_QP_ATTRIBUTES_MODIFY){.Attrs = IB_QP_ATTR_RECVQDEPTH, .RecvQDepth = 30}));
    IB_QP_ATTRIBUTES_QUERY got = qp_query(a.qp);
    assert_true(got.State == QPStateInit && got.SendQDepth == 20 && got.RecvQDepth == 30);
}

TEST(readies_a_datagram_qp_in_one_call)
{
    IB_QP_ATTRIBUTES_QUERY got;
    qp_make(&a, QPTypeReliableConnected);
    invalid(iba_ready_ud_qp(a.qp, a.address.PortGUID, 0, QKEY, &got));
    qp_make(&a, QPTypeUnreliableDatagram);
    invalid(iba_ready_ud_qp(a.qp, 1, 0, QKEY, &got));
    ok(iba_ready_ud_qp(a.qp, a.address.PortGUID, 0, QKEY, &got));
    assert_true(got.State == QPStateReadyToSend && got.Qkey == QKEY);
    expect(FINVALID_STATE, iba_ready_ud_qp(a.qp, a.address.PortGUID, 0, QKEY, &got));
    ok(iba_reinit_qp(a.qp, &got));
    assert_true(got.State == QPStateInit && got.Qkey == QKEY);
}

TEST(an_error_flushes_and_reinit_keeps_the_settings)
{
    IB_QP_ATTRIBUTES_QUERY got;
    qp_make(&a, QPTypeReliableConnected);
    ok(iba_init_qp(a.qp, a.address.PortGUID, 2, RIGHTS(READ), 0, &got));
    post_receive(&a, 1, 1);
    ok(iba_error_qp(a.qp, &got));
    same(got.State, QPStateError);
    same(take(&a).Status, WRStatusWRFlushed);
    ok(iba_reinit_qp(a.qp, &got));
    assert_true(got.State == QPStateInit && got.PortGUID == a.address.PortGUID);
    assert_true(got.PkeyIndex == 2 && got.AccessControl.AsUINT16 == READ);
}

TEST(a_drained_qp_changes_as_it_resumes)
{
    connect_sides(QPTypeReliableConnected);
    IB_QP_ATTRIBUTES_QUERY got;
    ok(iba_sendq_drain_qp(a.qp, TRUE, &got));
    assert_true(got.State == QPStateSendQDrain && got.EnableSQDAsyncEvent);
    expect_event(&a, AsyncEventSendQ, IB_AE_SQ_DRAIN, &a.qp);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    IB_WORK_REQ2 work = request(WROpRdmaWrite, &local);
    ok(iba_post_send2(a.qp, &work, NULL));
    expect(FNOT_DONE, iba_peek_cq(a.cq, 1));
    ok(modify(
        (IB_QP_ATTRIBUTES_MODIFY){QPStateReadyToSend, IB_QP_ATTR_RETRYCOUNT, .RetryCount = 4}));
    same(take(&a).Status, WRStatusSuccess);
    same(qp_query(a.qp).RetryCount, 4);
    ok(iba_sendq_drain_qp(a.qp, FALSE, NULL));
    settle(&a);
    same(a.record.events, 0);
}

TEST(migrates_to_its_alternate_path)
{
    connect_sides(QPTypeReliableConnected);
    IB_QP_ATTRIBUTES_MODIFY wanted = {
        .Attrs = IB_QP_ATTR_ALTPORTGUID | IB_QP_ATTR_ALTDESTAV | IB_QP_ATTR_APMSTATE,
        .AltPortGUID = a.address.PortGUID,
        .AltDestAV = b.address,
        .APMState = APMStateRearm,
    };
    wanted.AltDestAV.ServiceLevel = 5;
    ok(modify(wanted));
    ok(modify((IB_QP_ATTRIBUTES_MODIFY){.Attrs = IB_QP_ATTR_ALTLOCALACKTIMEOUT,
                                        .AltLocalAckTimeout = 21}));
    same(qp_query(a.qp).AltDestAV.ServiceLevel, 5);
    ok(modify(
        (IB_QP_ATTRIBUTES_MODIFY){.Attrs = IB_QP_ATTR_APMSTATE, .APMState = APMStateMigrated}));
    expect_event(&a, AsyncEventPathMigrated, 0, &a.qp);
    IB_QP_ATTRIBUTES_QUERY got = qp_query(a.qp);
    assert_true(got.DestAV.ServiceLevel == 5 && got.LocalAckTimeout == 21);
}

TEST(the_first_request_in_rtr_is_an_event)
{
    qp_make(&a, QPTypeReliableConnected);
    qp_make(&b, QPTypeReliableConnected);
    qp_advance(&a, &b, QPStateReadyToSend);
    qp_advance(&b, &a, QPStateReadyToRecv);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    same(execute(request(WROpRdmaWrite, &local)).Status, WRStatusSuccess);
    expect_event(&b, AsyncEventRecvQ, IB_AE_RQ_COMM_ESTABLISHED, &b.qp);
}

TEST(a_member_of_a_group_receives_its_datagrams)
{
    IB_ADDRESS_VECTOR to_group = a.address;
    IB_GID group = {.AsReg64s = {.H = 0xff12000000000000, .L = 7}};
    to_group.DestLID = LID_MCAST_START;
    to_group.GlobalRoute = TRUE;
    to_group.GlobalRouteInfo.DestGID = group;
    qp_make(&b, QPTypeReliableConnected);
    invalid(iba_attach_qp_to_mcgroup(b.qp, LID_MCAST_START, group));
    connect_sides(QPTypeUnreliableDatagram);
    invalid(iba_attach_qp_to_mcgroup(b.qp, LID_MCAST_START, a.address.GlobalRouteInfo.DestGID));
    ok(iba_attach_qp_to_mcgroup(b.qp, LID_MCAST_START, group));
    expect(FBUSY, iba_destroy_qp(b.qp));

    post_receive(&b, 1, 100);
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    same(execute(datagram(&local, av_make(&a, to_group), IB_QP_MCAST, QKEY)).Status,
         WRStatusSuccess);
    assert_true(take(&b).Req.RecvUD.Flags.s.GlobalRoute);
    IB_GRH *header = (IB_GRH *)b.bytes;
    BSWAP_IB_GRH(header);
    same(header->u1.s.IPVer, 6);
    assert_memory_equal(&header->DGID, &group, sizeof(group));
    ok(iba_detach_qp_from_mcgroup(b.qp, LID_MCAST_START, group));
    invalid(iba_detach_qp_from_mcgroup(b.qp, LID_MCAST_START, group));
}

/* Gives `a` a new QP in `state`, and returns a value for every attribute. */
static IB_QP_ATTRIBUTES_MODIFY start_in(IB_QP_TYPE type, IB_QP_STATE state)
{
    qp_make(&a, type);
    qp_advance(&a, &a, state < QPStateReadyToSend ? state : QPStateReadyToSend);
    if (state == QPStateSendQDrain)
        ok(iba_sendq_drain_qp(a.qp, FALSE, NULL));
    IB_QP_ATTRIBUTES_MODIFY values = qp_step(&a, &a, QPStateInit);
    values.SendQDepth = values.RecvQDepth = values.SendDSListDepth = values.RecvDSListDepth = 3;
    values.AltPortGUID = a.address.PortGUID;
    values.AltDestAV = a.address;
    values.APMState = APMStateMigrated;
    return values;
}

TEST(each_transition_takes_every_attribute_listed_for_it)
{
    static const uint32 types[][2] = {{QPTypeReliableConnected, QP_ATTR_RC},
                                      {QPTypeUnreliableConnected, QP_ATTR_UC},
                                      {QPTypeUnreliableDatagram, QP_ATTR_UD}};
    static const struct {
        IB_QP_STATE from, to;
        uint32 needs, takes;
    } steps[] = {
        {QPStateReset, QPStateInit, IB_QP_RESET_TO_INIT_MAND, IB_QP_RESET_TO_INIT_OPT},
        {QPStateInit, QPStateInit, IB_QP_INIT_TO_INIT_MAND, IB_QP_INIT_TO_INIT_OPT},
        {QPStateInit, QPStateReadyToRecv, IB_QP_INIT_TO_RTR_MAND, IB_QP_INIT_TO_RTR_OPT},
        {QPStateReadyToRecv, QPStateReadyToSend, IB_QP_RTR_TO_RTS_MAND, IB_QP_RTR_TO_RTS_OPT},
        {QPStateReadyToSend, QPStateReadyToSend, IB_QP_RTS_TO_RTS_MAND, IB_QP_RTS_TO_RTS_OPT},
        {QPStateSendQDrain, QPStateReadyToSend, IB_QP_SQD_TO_RTS_MAND, IB_QP_SQD_TO_RTS_OPT},
    };
    for (int i = 0; i < 3 * 6; i++) {
        const uint32 type = types[i / 6][0], has = types[i / 6][1];
        /* Each alone, and at last all together. */
        for (int bit = 0; bit <= 32; bit++) {
            uint32 given = steps[i % 6].takes & has & (bit < 32 ? 1U << bit : ~0U);
            if (!given)
                continue;
            IB_QP_ATTRIBUTES_MODIFY wanted = start_in(type, steps[i % 6].from);
            wanted.RequestState = steps[i % 6].to;
            wanted.Attrs = (steps[i % 6].needs & has) | given;
            if (modify(wanted) != FSUCCESS)
                fail_msg("%s in %s refuses %#x", iba_qp_type_msg(type),
                         iba_qp_state_msg(steps[i % 6].from), given);
            same(qp_query(a.qp).State, steps[i % 6].to);
        }
    }
}

static void resume(const struct side *side, uint32 attributes, const IB_PORT_ATTRIBUTES *port,
                   IB_LID peer)
{
    ok(iba_sendq_drain_qp(side->qp, FALSE, NULL));
    IB_QP_ATTRIBUTES_MODIFY wanted = {QPStateReadyToSend, attributes, .PortGUID = port->GUID,
                                      .PathMTU = IB_MTU_256, .DestAV.DestLID = peer};
    ok(iba_modify_qp(side->qp, &wanted, NULL));
    same(qp_query(side->qp).PortGUID, port->GUID);
}

TEST(a_drained_qp_resumes_on_another_port_and_mtu)
{
    const IB_PORT_ATTRIBUTES *first = a.adapter.PortAttributesList, *second = first->Next;
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 3000);
    for (IB_QP_TYPE type = QPTypeReliableConnected; type <= QPTypeUnreliableConnected; type++) {
        connect_sides(type);
        for (int round = 0; round < 2; round++) {
            post_receive(&b, 1, 3000);
            same(execute(request(WROpSend, &local)).Status, WRStatusSuccess);
            same(take(&b).Length, 3000);
            resume(&a, IB_QP_ATTR_PATHMTU | IB_QP_ATTR_PORTGUID, second, 0);
            resume(&b, IB_QP_ATTR_PATHMTU | IB_QP_ATTR_DESTAV, first, second->Address.BaseLID);
        }
        same(qp_query(a.qp).SendPSN, 77 + 3 + 12);
    }
    connect_sides(QPTypeUnreliableDatagram);
    resume(&a, IB_QP_ATTR_PORTGUID, second, 0);
    IB_ADDRESS_VECTOR from_second = b.address;
    from_second.PortGUID = second->GUID;
    local.Length = 8;
    post_receive(&b, 1, 100);
    same(execute(datagram(&local, av_make(&a, from_second), b.qp_number, QKEY)).Status,
         WRStatusSuccess);
    same(take(&b).Req.RecvUD.SrcLID, second->Address.BaseLID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_new_qp_has_what_was_asked),
        CASE(refuses_a_qp_that_it_cannot_make),
        CASE(a_destroyed_qp_is_refused_everywhere),
        CASE(a_connected_qp_reports_what_it_was_given),
        CASE(refuses_a_transition_that_does_not_exist),
        CASE(refuses_wrong_attributes),
        CASE(resizes_on_the_way_to_init_and_with_no_transition),
        CASE(readies_a_datagram_qp_in_one_call),
        CASE(an_error_flushes_and_reinit_keeps_the_settings),
        CASE(a_drained_qp_changes_as_it_resumes),
        CASE(migrates_to_its_alternate_path),
        CASE(the_first_request_in_rtr_is_an_event),
        CASE(a_member_of_a_group_receives_its_datagrams),
        CASE(each_transition_takes_every_attribute_listed_for_it),
        CASE(a_drained_qp_resumes_on_another_port_and_mtu),
    };
    isolate();
    setenv("SOFTHCA_PORTS", "2", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
