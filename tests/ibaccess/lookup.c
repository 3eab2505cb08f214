/* The queries of ib_ibt.h, on two devices of two ports. */
#include "support/support.h"

#define absent(call) expect(FNOT_FOUND, call)

TEST(describes_an_adapter_by_its_guid)
{
    EUI64 *guids;
    uint32 count;
    ok(iba_get_caguids_alloc(&count, &guids));
    assert_true(count == 2 && guids[0] == a.adapter.GUID && guids[1] != guids[0]);
    IB_CA_ATTRIBUTES adapter = {0};
    expect(FINSUFFICIENT_MEMORY, iba_query_ca_by_guid(guids[1], &adapter));
    same(adapter.GUID, guids[1]);
    same(adapter.PortAttributesListSize, a.adapter.PortAttributesListSize);
    memset(&adapter, 0xff, sizeof(adapter));
    ok(iba_query_ca_by_guid_alloc(guids[0], &adapter));
    same(adapter.PortAttributesList->Next->GUID, a.adapter.PortAttributesList->Next->GUID);
    ok(iba_query_ca_by_guid(guids[1], &adapter));
    same(adapter.PortAttributesList->GUID, port_guid(2, 1));
    MemoryDeallocate(adapter.PortAttributesList);
    absent(iba_query_ca_by_guid_alloc(1, &adapter));
    assert_null(adapter.PortAttributesList);
    absent(iba_query_ca_by_guid(1, &adapter));
    invalid(iba_query_ca_by_guid(guids[0], NULL));
    invalid(iba_query_ca_by_guid_alloc(guids[0], NULL));
    invalid(iba_get_caguids_alloc(&count, NULL));
    MemoryDeallocate(guids);
}

TEST(describes_a_port_by_its_guid)
{
    EUI64 guid = port_guid(2, 1);
    uint32 size = 0;
    expect(FINSUFFICIENT_MEMORY, iba_query_port_by_guid(guid, NULL, &size));
    invalid(iba_query_port_by_guid(guid, NULL, &size));
    IB_PORT_ATTRIBUTES *allocated, *port = MemoryAllocate(size, FALSE, 0);
    ok(iba_query_port_by_guid(guid, port, &size));
    ok(iba_query_port_by_guid_alloc(guid, &allocated));
    assert_true(port->GUID == guid && !port->Next && port->PkeyTable[0] == DEFAULT_P_KEY);
    same(allocated->GIDTable[0].Type.Global.InterfaceID, guid);
    MemoryDeallocate(allocated);
    absent(iba_query_port_by_guid(1, port, &size));
    absent(iba_query_port_by_guid_alloc(1, &allocated));
    assert_null(allocated);
    absent(iba_get_ca_for_port(a.adapter.GUID, &guid));
    invalid(iba_query_port_by_guid(guid, port, NULL));
    invalid(iba_query_port_by_guid_alloc(guid, NULL));
    invalid(iba_get_ca_for_port(guid, NULL));
    MemoryDeallocate(port);
}

static void expect_no_port(uint32 ca, uint32 port, uint32 choices, const char *message)
{
    uint32 cas, ports;
    absent(iba_get_portguid(ca, port, NULL, NULL, NULL, NULL, &cas, &ports));
    assert_true(cas == 2 && ports == choices);
    assert_string_equal(iba_format_get_portguid_error(ca, port, cas, ports), message);
}

TEST(finds_a_port_by_its_number)
{
    EUI64 ca, guid;
    IB_CA_ATTRIBUTES adapter;
    IB_PORT_ATTRIBUTES *port;
    uint32 cas, ports;
    ok(iba_get_portguid(0, 4, &ca, &guid, &adapter, &port, &cas, &ports));
    assert_true(cas == 2 && ports == 4 && ca != a.adapter.GUID && ca == adapter.GUID);
    assert_true(guid == port->GUID && guid == adapter.PortAttributesList->Next->GUID);
    same(port_guid(2, 2), guid);
    MemoryDeallocate(adapter.PortAttributesList);
    MemoryDeallocate(port);
    ok(iba_get_ca_portguid(a.adapter.GUID, 2, &guid, NULL, NULL, &ports));
    assert_true(guid == a.adapter.PortAttributesList->Next->GUID && ports == 2);
    absent(iba_get_ca_portguid(1, 1, &guid, NULL, NULL, NULL));
    expect_no_port(0, 5, 4, "the host has no port 5: the last is 4");
    expect_no_port(2, 3, 2, "adapter 2 has no port 3: the last is 2");
    expect_no_port(3, 1, 0, "there is no adapter 3: the last is 2");
}

TEST(passes_over_ports_that_are_down)
{
    for (uint32 i = 1; i <= 4; i++) {
        EUI64 chosen = 0;
        same(port_guid(0, 0), port_guid(0, i));
        ok(iba_select_ca(&chosen));
        same(chosen, ca_guid(i <= 2 ? 1 : 2));
        ok(iba_deselect_ca(chosen));
        set_port_state(port_guid(0, i), PortStateDown);
    }
    expect_no_port(0, 0, 4, "the host has no active port");
    expect(FINSUFFICIENT_RESOURCES, iba_select_ca(&(EUI64){0}));
    for (uint32 i = 1; i <= 4; i++)
        set_port_state(port_guid(0, i), PortStateActive);
}

TEST(finds_a_port_by_its_gid)
{
    IB_GID gid = {.AsReg64s = {.H = DEFAULT_SUBNET_PREFIX, .L = port_guid(2, 2)}};
    EUI64 ca, guid;
    uint8 index = 9, delay = 0;
    IB_PORT_ATTRIBUTES *port;
    IB_CA_ATTRIBUTES *adapter;
    ok(iba_find_gid(&gid, &ca, &guid, &index, &port, &adapter));
    assert_true(ca == ca_guid(2) && guid == gid.AsReg64s.L && index == 0);
    assert_true(port->GUID == guid && adapter->GUID == ca && !adapter->PortAttributesList);
    MemoryDeallocate(port);
    MemoryDeallocate(adapter);
    ok(iba_find_ca_gid(&gid, ca, NULL, NULL, NULL, &delay));
    same(delay, a.adapter.LocalCaAckDelay);
    absent(iba_find_ca_gid2(&gid, ca_guid(1), &guid, &index, &port, &adapter));
    assert_true(!port && !adapter);
    absent(iba_find_gid(&(IB_GID){0}, NULL, NULL, NULL, NULL, NULL));
    invalid(iba_find_gid(NULL, NULL, NULL, NULL, NULL, NULL));
}

TEST(selects_the_adapter_that_is_least_used)
{
    EUI64 chosen[] = {ca_guid(1), 0, ca_guid(1), 0};
    for (int i = 0; i < 4; i++) {
        ok(iba_select_ca(&chosen[i]));
        same(chosen[i], ca_guid(1 + i % 2));
    }
    for (int i = 0; i < 4; i++)
        ok(iba_deselect_ca(chosen[i]));
    expect(FINVALID_OPERATION, iba_deselect_ca(chosen[0]));
    absent(iba_select_ca(&(EUI64){1}));
    absent(iba_deselect_ca(1));
    invalid(iba_select_ca(NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(describes_an_adapter_by_its_guid), CASE(describes_a_port_by_its_guid),
        CASE(finds_a_port_by_its_number),       CASE(passes_over_ports_that_are_down),
        CASE(finds_a_port_by_its_gid),          CASE(selects_the_adapter_that_is_least_used),
    };
    isolate();
    setenv("SOFTHCA_DEVICES", "2", 1);
    setenv("SOFTHCA_PORTS", "2", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
