/* What source code names: values as text, the types of calls, and the parts of a status. */
#include "support/support.h"

#define named(function, value) assert_string_equal(function(value), #value)

TEST(names_the_last_value_of_each_kind_and_no_further)
{
    named(iba_fstatus_msg, FPOLL_NEEDED);
    named(iba_wc_status_msg, WRStatusRemoteAborted);
    named(iba_qp_type_msg, QPTypeRawEthertype);
    named(iba_qp_state_msg, QPStateError);
    named(iba_qp_apm_state_msg, APMStateArmed);
    named(iba_wr_op_msg, WROpRecvUnsignaled);
    named(iba_wc_type_msg, WCTypeCompareSwap);
    named(iba_wc_remote_op_msg, WCRemoteOpRdmaWrite);
    assert_string_equal(iba_fstatus_msg(0x15), "FPOLL_NEEDED");
    assert_string_equal(iba_fstatus_msg(FSTATUS_COUNT), "unknown status");
    assert_string_equal(iba_wc_status_msg(12), "WRStatusRnRRetry");
    assert_string_equal(iba_wc_status_msg(22), "unknown status");
    assert_string_equal(iba_qp_type_msg(9), "unknown type");
    assert_string_equal(iba_qp_state_msg(8), "unknown state");
    assert_string_equal(iba_qp_apm_state_msg(4), "unknown state");
    assert_string_equal(iba_wr_op_msg(8), "unknown operation");
    assert_string_equal(iba_wc_type_msg(7), "unknown type");
    assert_string_equal(iba_wc_remote_op_msg(2), "unknown operation");
}

static const char *event(IB_ASYNC_EVENT type, uint32 code)
{
    return iba_event_record_msg(&(IB_EVENT_RECORD){NULL, type, code});
}

TEST(names_an_event_by_its_code_or_else_its_type)
{
    assert_string_equal(event(AsyncEventCQ, 2), "IB_AE_CQ_OVERRUN");
    assert_string_equal(event(AsyncEventSendQ, 4), "IB_AE_SQ_DRAIN");
    assert_string_equal(event(AsyncEventPort, 1), "PortStateDown");
    assert_string_equal(event(AsyncEventPathMigrated, 0), "AsyncEventPathMigrated");
    assert_string_equal(event(AsyncEventRecvQ, 6), "AsyncEventRecvQ");
    assert_string_equal(event(0, 0), "unknown event");
    assert_string_equal(event(10, 0), "unknown event");
    assert_string_equal(iba_event_record_msg(NULL), "unknown event");
}

TEST(calls_go_in_a_table_by_their_types)
{
    const struct {
        VPI_ALLOCATEPD2 *allocate;
        VPI_FREEPD *release;
        IBT_GET_CA_FOR_PORT *find;
    } calls = {iba_alloc_pd, iba_free_pd, iba_get_ca_for_port};
    IB_HANDLE pd;
    EUI64 guid;
    ok(calls.allocate(a.ca, 0, &pd));
    ok(calls.release(pd));
    ok(calls.find(a.address.PortGUID, &guid));
    same(guid, a.adapter.GUID);
}

TEST(a_status_has_three_parts)
{
    FSTATUS status = SET_FSTATUS(FBUSY, IB_MOD_CM, 0x8001);
    same(status, 0x80010812);
    assert_true(GET_MODULE(status) == 8 && GET_MODERR(status) == 0x8001);
    assert_string_equal(FSTATUS_MSG(status), "FBUSY");
}

TEST(turns_numbers_to_network_order)
{
    const uint64 number = hton64(0x6162636465666768);
    assert_memory_equal(&number, "abcdefgh", 8);
    same(ntoh32(*(const uint32 *)memcpy(a.bytes, "abcd", 4)), 0x61626364);
    same(ntoh16(*(const uint16 *)a.bytes), 0x6162);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(names_the_last_value_of_each_kind_and_no_further),
        CASE(names_an_event_by_its_code_or_else_its_type),
        CASE(calls_go_in_a_table_by_their_types),
        CASE(a_status_has_three_parts),
        CASE(turns_numbers_to_network_order),
    };
    isolate();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
