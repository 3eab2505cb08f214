/* Ports, and resolving addresses. */
#include "support.h"

#include <unistd.h>

static int bind_new(const char *ip, enum rdma_port_space space)
{
    return rdma_bind_addr(new_id(servers, space), address(ip, PORT));
}

PEER(binder)
{
    OK(bind_new(HOST, RDMA_PS_TCP));
    peer_ready();
    pause();
}

TEST(port_belongs_to_one_process_until_it_dies)
{
    start_peer("binder");
    FAILS(bind_new(HOST, RDMA_PS_TCP), EADDRINUSE);
    FAILS(bind_new("0.0.0.0", RDMA_PS_TCP), EADDRNOTAVAIL);
    FAILS(bind_new("::", RDMA_PS_TCP), EADDRNOTAVAIL);
    OK(bind_new(HOST6, RDMA_PS_TCP));
    OK(bind_new(HOST, RDMA_PS_UDP));
    kill_peer();
    OK(bind_new(HOST, RDMA_PS_TCP));
}

TEST(wildcard_covers_every_address)
{
    OK(bind_new("0.0.0.0", RDMA_PS_TCP));
    FAILS(bind_new(HOST, RDMA_PS_TCP), EADDRNOTAVAIL);
}

TEST(loopback_names_no_device)
{
    assert_null(listen_on("127.0.0.1", RDMA_PS_TCP, 1)->verbs);
}

TEST(ipv6_only_listener_shares_its_port_with_ipv4)
{
    struct rdma_cm_id *ipv6 = new_id(servers, RDMA_PS_TCP);
    set_flag(ipv6, RDMA_OPTION_ID_AFONLY, 1);
    OK(rdma_bind_addr(ipv6, address("::", PORT)));
    OK(rdma_listen(ipv6, 1));
    assert_null(ipv6->verbs);
    struct rdma_cm_id *ipv4 = listen_on("0.0.0.0", RDMA_PS_TCP, 1);
    start_connecting(HOST);
    assert_ptr_equal(expect(servers, CONNECT_REQUEST).listen_id, ipv4);
    start_connecting(HOST6);
    assert_ptr_equal(expect(servers, CONNECT_REQUEST).listen_id, ipv6);
}

TEST(listener_without_an_address_gets_a_port)
{
    struct rdma_cm_id *listener = new_id(servers, RDMA_PS_TCP),
                      *client = new_id(clients, RDMA_PS_TCP);
    OK(rdma_listen(listener, 1));
    uint16_t port = ntohs(rdma_get_src_port(listener));
    assert_int_not_equal(port, 0);
    resolve(client, address(HOST, port));
    OK(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 0x123}));
    expect(servers, CONNECT_REQUEST);
}

TEST(chosen_ports_differ)
{
    bool taken[65536] = {false};
    for (int i = 0; i < 200; i++) {
        uint16_t port = rdma_get_src_port(resolved(HOST, RDMA_PS_TCP));
        assert_false(taken[port]);
        taken[port] = true;
    }
}

TEST(another_hosts_address_cannot_be_bound)
{
    struct rdma_cm_id *id = new_id(servers, RDMA_PS_TCP);
    FAILS(rdma_bind_addr(id, address(SILENT, PORT)), EADDRNOTAVAIL);
    OK(rdma_bind_addr(id, address(HOST, PORT)));
    assert_string_equal(ibv_get_device_name(id->verbs->device), "softhca0");
    assert_int_equal(id->port_num, 1);
}

TEST(no_route_fails_the_call)
{
    struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
    FAILS(rdma_resolve_addr(id, NULL, address(UNROUTABLE, PORT), 100), ENETUNREACH);
    resolve(id, address(HOST, PORT));
}

TEST(host_that_does_not_answer_is_an_address_error)
{
    struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP), *gone = new_id(clients, RDMA_PS_TCP);
    OK(rdma_resolve_addr(gone, NULL, address(SILENT, PORT), 100));
    destroy_id(gone);
    OK(rdma_resolve_addr(id, NULL, address(SILENT, PORT), 100));
    expect_status(clients, RDMA_CM_EVENT_ADDR_ERROR, link_is_ib() ? -EHOSTUNREACH : -ETIMEDOUT);
    FAILS(rdma_resolve_addr(id, NULL, address(HOST6, PORT), 100), EINVAL);
    resolve(id, address(HOST, PORT));
}

TEST(calls_out_of_order_are_refused)
{
    struct rdma_cm_id *id = new_id(clients, RDMA_PS_TCP);
    struct rdma_conn_param parameters = {.qp_num = 0x123};
    OK(rdma_bind_addr(id, address(HOST, 0)));
    FAILS(rdma_bind_addr(id, address(HOST, 0)), EINVAL);
    FAILS(rdma_resolve_route(id, 100), EINVAL);
    FAILS(rdma_connect(id, &parameters), EINVAL);
    FAILS(rdma_accept(id, &parameters), EINVAL);
    FAILS(rdma_disconnect(id), EINVAL);
    resolve(id, address(HOST, PORT));
    FAILS(rdma_listen(id, 1), EINVAL);
    FAILS(rdma_join_multicast(id, address("239.0.0.1", 0), NULL), EINVAL);
}
