/* Adapters, domains and address vectors, on two devices of two ports. */
#include <unistd.h>

#include "support/support.h"

TEST(lists_the_adapters)
{
    EUI64 guids[3] = {0};
    uint32 count = 0;
    expect(FINSUFFICIENT_MEMORY, iba_get_caguids(&count, NULL));
    same(count, 2);
    invalid(iba_get_caguids(&count, NULL));
    invalid(iba_get_caguids(NULL, guids));
    count = 1;
    expect(FINSUFFICIENT_MEMORY, iba_get_caguids(&count, guids));
    same(guids[1], 0);
    count = 3;
    ok(iba_get_caguids(&count, guids));
    same(count, 2);
    same(guids[0], a.adapter.GUID);
    assert_true(guids[1] != 0 && guids[1] != guids[0]);
}

TEST(opens_by_guid)
{
    IB_HANDLE ca;
    expect(FNOT_FOUND, iba_open_ca(1, NULL, NULL, NULL, &ca));
    invalid(iba_open_ca(a.adapter.GUID, NULL, NULL, NULL, NULL));
    ok(iba_open_ca(a.adapter.GUID, NULL, NULL, NULL, &ca));
    ok(iba_close_ca(ca));
    invalid(iba_close_ca(ca));
    invalid(iba_close_ca(a.pd));
}

TEST(closing_destroys_what_is_left)
{
    connect_sides(QPTypeReliableConnected);
    IB_HANDLE mw, av = av_make(&a, a.address);
    ok(iba_create_mw(a.ca, a.pd, &mw, NULL));
    struct side old = a;
    side_close(&a);
    side_open(&a);
    invalid(iba_destroy_qp(old.qp));
    invalid(iba_destroy_cq(old.cq));
    invalid(iba_deregister_mr(old.region.handle));
    invalid(iba_destroy_mw(mw));
    invalid(iba_destroy_av(av));
    invalid(iba_free_pd(old.pd));
}

TEST(reports_its_attributes)
{
    IB_CA_ATTRIBUTES attributes = {0};
    void *context = NULL;
    expect(FINSUFFICIENT_MEMORY, iba_query_ca(a.ca, &attributes, &context));
    assert_ptr_equal(context, &a.record);
    same(attributes.Ports, 2);
    same(attributes.NodeType, 1);
    same(attributes.DSListDepth, 32);
    same(attributes.MaxMTU, 4096);
    same(attributes.MemRegionPageSizes * IB_MR_PAGESIZE_MIN, getpagesize());
    same(attributes.RDDomains | attributes.EEContexts | attributes.IPv6QPs |
             attributes.EthertypeQPs,
         0);
    same(attributes.PortAttributesListSize, a.adapter.PortAttributesListSize);
    attributes.PortAttributesList = a.adapter.PortAttributesList;
    attributes.PortAttributesListSize--;
    expect(FINSUFFICIENT_MEMORY, iba_query_ca(a.ca, &attributes, NULL));
    ok(iba_query_ca(a.ca, &attributes, NULL));
    invalid(iba_query_ca(a.ca, NULL, NULL));
    invalid(iba_query_ca(NULL, &attributes, NULL));
}

TEST(reports_its_ports)
{
    const IB_PORT_ATTRIBUTES *port = a.adapter.PortAttributesList;
    assert_int_not_equal(port->GUID, port->Next->GUID);
    assert_null(port->Next->Next);
    for (; port; port = port->Next) {
        same(port->PortState, PortStateActive);
        same(port->RespTimeValue, 16); /* As the port's management agent says. */
        assert_in_range(port->Address.BaseLID, LID_UCAST_START, LID_UCAST_END);
        same(port->GIDTable[0].Type.Global.SubnetPrefix, DEFAULT_SUBNET_PREFIX);
        same(port->GIDTable[0].Type.Global.InterfaceID, port->GUID);
        same(port->PkeyTable[0], DEFAULT_P_KEY);
        same(port->NeighborMTU, 4096);
    }
}

TEST(reports_the_second_version)
{
    IB_CA_ATTRIBUTES2 attributes = {.PciDevice = &a, .Reserved9 = 1};
    expect(FINSUFFICIENT_MEMORY, iba_query_ca2(a.ca, &attributes, NULL));
    assert_null(attributes.PciDevice);
    same(attributes.Reserved9, 0);
    attributes.PortAttributesList = a.adapter.PortAttributesList;
    ok(iba_query_ca2(a.ca, &attributes, NULL));
    same(attributes.GUID, a.adapter.GUID);
    invalid(iba_query_ca2(a.ca, NULL, NULL));
    invalid(iba_query_ca2(a.cq, &attributes, NULL));
}

TEST(modifies_the_adapter_and_its_ports)
{
    a.adapter.SystemImageGuid = 0x1122334455667788;
    a.adapter.PortAttributesList->Next->Capabilities = PORT_IS_DEVICE_MGMT_SUPPORTED;
    ok(iba_modify_ca(a.ca, &a.adapter));
    ok(iba_query_ca(b.ca, &b.adapter, NULL));
    same(b.adapter.SystemImageGuid, 0x1122334455667788);
    same(b.adapter.PortAttributesList->Capabilities & PORT_IS_DEVICE_MGMT_SUPPORTED, 0);
    same(b.adapter.PortAttributesList->Next->Capabilities, PORT_IS_DEVICE_MGMT_SUPPORTED);
}

TEST(a_refused_modification_changes_nothing)
{
    IB_PORT_ATTRIBUTES *port = a.adapter.PortAttributesList->Next, good = *port;
    a.adapter.SystemImageGuid++;
    port->GUID = 1;
    invalid(iba_modify_ca(a.ca, &a.adapter));
    *port = good;
    port->PortState = PortStateArmed;
    invalid(iba_modify_ca(a.ca, &a.adapter));
    *port = good;
    port->Capabilities = 1 << 9;
    invalid(iba_modify_ca(a.ca, &a.adapter));
    *port = good;
    port->Next = port;
    invalid(iba_modify_ca(a.ca, &a.adapter));
    *port = good;
    port->InitTypeReply = PORT_INIT_TYPE_NOLOAD;
    expect(FINVALID_OPERATION, iba_modify_ca(a.ca, &a.adapter));
    invalid(iba_modify_ca(a.ca, NULL));
    invalid(iba_modify_ca(NULL, &a.adapter));
    ok(iba_query_ca(a.ca, &a.adapter, NULL));
    same(a.adapter.SystemImageGuid, b.adapter.SystemImageGuid);
}

static void set_second_port(IB_PORT_STATE port_state)
{
    a.adapter.PortAttributesList->Next->PortState = port_state;
    ok(iba_modify_ca(a.ca, &a.adapter));
}

TEST(a_port_event_reaches_every_instance)
{
    for (IB_PORT_STATE next = PortStateDown; next <= PortStateActive; next += 3) {
        set_second_port(next);
        expect_event(&a, AsyncEventPort, next, (void *)2);
        expect_event(&b, AsyncEventPort, next, (void *)2);
    }
}

TEST(changes_its_event_handler_and_context)
{
    static struct record other;
    ok(iba_set_async_event_handler(a.ca, NULL));
    set_second_port(PortStateDown);
    settle(&a);
    ok(iba_set_async_event_handler(a.ca, on_event));
    ok(iba_set_ca_context(a.ca, &other));
    set_second_port(PortStateActive);
    settle(&a);
    same(a.record.events, 0);
    same(other.events, 1);
    invalid(iba_set_async_event_handler(a.cq, on_event));
    invalid(iba_set_ca_context(a.cq, NULL));
}

TEST(frees_only_an_unused_domain)
{
    IB_HANDLE pd;
    invalid(iba_alloc_pd(a.ca, 1, NULL));
    invalid(iba_alloc_pd(a.pd, 1, &pd));
    expect(FINSUFFICIENT_RESOURCES, iba_alloc_pd(a.ca, a.adapter.AddressVectors + 1, &pd));
    expect(FBUSY, iba_free_pd(a.pd));
    ok(iba_deregister_mr(a.region.handle));
    ok(iba_free_pd(a.pd));
    invalid(iba_free_pd(a.pd));
}

TEST(has_no_reliable_datagram_domains)
{
    IB_HANDLE rdd;
    expect(FINVALID_OPERATION, iba_alloc_rdd(a.ca, &rdd));
    invalid(iba_alloc_rdd(a.ca, NULL));
    invalid(iba_alloc_rdd(NULL, &rdd));
    invalid(iba_free_rdd(a.pd));
}

TEST(an_address_vector_keeps_what_it_is_given)
{
    IB_HANDLE pd, av = av_make(&a, a.address);
    IB_ADDRESS_VECTOR got,
        wanted = {
            .PortGUID = a.adapter.PortAttributesList->Next->GUID,
            .DestLID = 9,
            .ServiceLevel = 3,
            .StaticRate = IB_STATIC_RATE_10G,
            .GlobalRoute = TRUE,
            .GlobalRouteInfo = {.DestGID.AsReg64s = {.H = DEFAULT_SUBNET_PREFIX, .L = 5},
                                .FlowLabel = 6,
                                .HopLimit = 7,
                                .TrafficClass = 8},
        };
    ok(iba_modify_av(av, &wanted));
    ok(iba_query_av(av, &got, &pd));
    assert_ptr_equal(pd, a.pd);
    same(got.PortGUID, wanted.PortGUID);
    assert_memory_equal(&got.DestLID, &wanted.DestLID, 6);
    assert_memory_equal(&got.GlobalRouteInfo, &wanted.GlobalRouteInfo, 23);
    ok(iba_destroy_av(av));
    invalid(iba_destroy_av(av));
    invalid(iba_query_av(av, &got, NULL));
    invalid(iba_modify_av(av, &wanted));
}

TEST(refuses_a_bad_address_vector)
{
    IB_HANDLE other, av = av_make(&a, a.address);
    IB_ADDRESS_VECTOR bad[] = {a.address, a.address}, got;
    bad[0].PortGUID = 1;
    bad[1].GlobalRoute = TRUE;
    bad[1].GlobalRouteInfo.SrcGIDIndex = 255;
    for (int i = 0; i < 2; i++) {
        invalid(iba_create_av(a.ca, a.pd, &bad[i], &other));
        invalid(iba_modify_av(av, &bad[i]));
    }
    ok(iba_query_av(av, &got, NULL));
    assert_false(got.GlobalRoute);
    invalid(iba_create_av(a.ca, b.pd, &a.address, &other));
    invalid(iba_create_av(a.ca, a.pd, NULL, &other));
    invalid(iba_create_av(a.ca, a.pd, &a.address, NULL));
    invalid(iba_modify_av(av, NULL));
    invalid(iba_query_av(av, NULL, NULL));
}

TEST(a_domain_has_as_many_address_vectors_as_asked)
{
    IB_HANDLE third, first = av_make(&a, a.address);
    av_make(&a, a.address);
    expect(FINSUFFICIENT_RESOURCES, iba_create_av(a.ca, a.pd, &a.address, &third));
    ok(iba_destroy_av(first));
    ok(iba_create_av(a.ca, a.pd, &a.address, &third));
}

typedef FSTATUS query_function(IB_HANDLE, uint32 *, void *);

TEST(private_information_is_empty)
{
    FSTATUS(*const queries[])
    (IB_HANDLE, uint32 *, void *) = {iba_query_ca_private_info, iba_query_pd_private_info,
                                     iba_query_qp_private_info, iba_query_cq_private_info,
                                     iba_query_av_private_info};
    qp_make(&a, QPTypeReliableConnected);
    IB_HANDLE handles[] = {a.ca, a.pd, a.qp, a.cq, av_make(&a, a.address)};
    for (int i = 0; i < 5; i++) {
        uint32 size = BUFFER_SIZE;
        invalid(queries[i](handles[(i + 1) % 5], &size, a.bytes));
        invalid(queries[i](handles[i], NULL, a.bytes));
        ok(queries[i](handles[i], &size, a.bytes));
        same(size, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(lists_the_adapters),
        CASE(opens_by_guid),
        CASE(closing_destroys_what_is_left),
        CASE(reports_its_attributes),
        CASE(reports_its_ports),
        CASE(reports_the_second_version),
        CASE(modifies_the_adapter_and_its_ports),
        CASE(a_refused_modification_changes_nothing),
        CASE(a_port_event_reaches_every_instance),
        CASE(changes_its_event_handler_and_context),
        CASE(frees_only_an_unused_domain),
        CASE(has_no_reliable_datagram_domains),
        CASE(an_address_vector_keeps_what_it_is_given),
        CASE(refuses_a_bad_address_vector),
        CASE(a_domain_has_as_many_address_vectors_as_asked),
        CASE(private_information_is_empty),
    };
    isolate();
    setenv("SOFTHCA_DEVICES", "2", 1);
    setenv("SOFTHCA_PORTS", "2", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
