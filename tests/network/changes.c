/* Addresses that come and go, and links that go down. */
#include "host.h"

#include <stdio.h>
#include <stdlib.h>

static struct ibv_port_attr port_of(struct ibv_context *context)
{
    struct ibv_port_attr port;
    OK(ibv_query_port(context, 1, &port));
    return port;
}

TEST(gid_keeps_its_index_while_others_come_and_go)
{
    struct ibv_context *context = open_device(0);
    listen_on("0.0.0.0", RDMA_PS_TCP, 1);
    configure("address add 198.51.100.77/32 dev cm0");
    expect_async(context, IBV_EVENT_GID_CHANGE);
    configure("address add 2001:db8::77/64 dev cm0 nodad");
    expect_async(context, IBV_EVENT_GID_CHANGE);
    int ipv4 = gid_index(context, "198.51.100.77"), ipv6 = gid_index(context, "2001:db8::77");
    assert_true(ipv4 > 0 && ipv6 > ipv4);
    struct link link = connect_to("198.51.100.77");
    assert_carries_data(link.client, link.server);

    configure("address delete 198.51.100.77/32 dev cm0");
    expect_async(context, IBV_EVENT_GID_CHANGE);
    assert_int_equal(gid_index(context, "198.51.100.77"), -1);
    assert_int_equal(gid_index(context, "2001:db8::77"), ipv6);
    assert_int_equal(gid_index(context, HOST), 0);
    FAILS(rdma_bind_addr(new_id(servers, RDMA_PS_TCP), address("198.51.100.77", 0)), EADDRNOTAVAIL);
    configure("address delete 2001:db8::77/64 dev cm0");
    OK(ibv_close_device(context));
}

/* It has no QP and no listener, and so no thread. */
PEER(onlooker)
{
    peer_ready();
    struct ibv_context *context = open_device(0);
    assert_int_equal(port_of(context).active_mtu, IBV_MTU_1024);
    configure("link set cm0 mtu 9000\naddress add 2001:db8::78/64 dev cm0 nodad");
    assert_int_equal(port_of(context).active_mtu, IBV_MTU_4096);
    await_address("2001:db8::78");
    assert_true(gid_index(context, "2001:db8::78") > 0);
    configure("link set cm0 mtu 1500\naddress delete 2001:db8::78/64 dev cm0");
    assert_int_equal(gid_index(context, "2001:db8::78"), -1);
    assert_int_equal(port_of(context).active_mtu, IBV_MTU_1024);

    /* These are more changes than the kernel keeps for a reader. */
    char *lines = NULL;
    size_t size;
    FILE *text = open_memstream(&lines, &size);
    for (int i = 0; i < 1000; i++)
        fputs("address add 198.51.100.79/32 dev cm0\naddress delete 198.51.100.79/32 dev cm0\n",
              text);
    fclose(text);
    configure("%saddress add 198.51.100.80/32 dev cm0", lines);
    free(lines);
    assert_true(gid_index(context, "198.51.100.80") > 0);
    assert_int_equal(gid_index(context, "198.51.100.79"), -1);
    configure("address delete 198.51.100.80/32 dev cm0");
    OK(ibv_close_device(context));
}

TEST(program_that_only_queries_sees_current_values)
{
    start_peer("onlooker");
    await_peer_success();
}

TEST(full_gid_table_displaces_nothing)
{
    struct ibv_context *context = open_device(0);
    add_second_interface();
    int ipv6 = gid_index(context, SECOND_HOST6), length = port_of(context).gid_tbl_len;
    char *lines = NULL;
    size_t size;
    FILE *text = open_memstream(&lines, &size);
    for (int i = 1; i <= length; i++)
        fprintf(text, "address add 198.51.100.%d/32 dev second\n", 129 + i);
    fclose(text);
    configure("%s", lines);
    free(lines);
    assert_int_equal(gid_index(context, SECOND_HOST6), ipv6);
    assert_true(gid_index(context, "127.0.0.1") > 0);
    FAILS(rdma_bind_addr(new_id(servers, RDMA_PS_TCP), address("198.51.100.161", 0)), ENODEV);
    configure("link delete second");
    OK(ibv_close_device(context));
}

static void assert_port(struct ibv_context *context, enum ibv_port_state state, int physical)
{
    expect_async(context, state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    assert_int_equal(port_of(context).state, state);
    assert_int_equal(port_of(context).phys_state, physical);
}

PEER(tied_port)
{
    enum {
        POLLING = 2,
        DISABLED,
        LINK_UP = 5
    };
    peer_ready();
    struct ibv_context *context = open_device(0);
    configure("link set cable down");
    assert_port(context, IBV_PORT_DOWN, POLLING);
    configure("link set cable up");
    assert_port(context, IBV_PORT_ACTIVE, LINK_UP);
    configure("link set second down");
    assert_port(context, IBV_PORT_DOWN, DISABLED);
    assert_int_equal(gid_index(context, SECOND_HOST), 0);
    configure("link set second up");
    assert_port(context, IBV_PORT_ACTIVE, LINK_UP);

    configure("link set second down\nlink set second up");
    expect_async(context, IBV_EVENT_PORT_ERR);
    assert_port(context, IBV_PORT_ACTIVE, LINK_UP);
    configure("link delete second");
    assert_port(context, IBV_PORT_DOWN, DISABLED);
    assert_int_equal(gid_index(context, SECOND_HOST), -1);
    OK(ibv_close_device(context));
}

TEST(port_follows_its_interface)
{
    add_second_interface();
    run_peer_with("tied_port", "SOFTHCA_NETDEV", "second");
}

TEST(lone_port_outlasts_its_interfaces)
{
    struct ibv_context *context = open_device(0);
    configure("link set cm1 down");
    enum ibv_port_state seen = port_of(context).state;
    configure("link set cm1 up");
    assert_int_equal(seen, IBV_PORT_ACTIVE);
    OK(ibv_close_device(context));
}

static const char *device_for(const char *ip)
{
    return ibv_get_device_name(resolved(ip, RDMA_PS_TCP)->verbs->device);
}

PEER(three_devices)
{
    peer_ready();
    assert_string_equal(device_for(HOST), "softhca0");
    assert_string_equal(device_for(HOST6), "softhca0");
    assert_string_equal(device_for(SECOND_HOST), "softhca1");
    assert_string_equal(device_for(SECOND_HOST6), "softhca1");
    configure("neighbour add 198.51.100.130 lladdr 02:00:00:00:00:01 dev second");
    assert_string_equal(device_for("198.51.100.130"), "softhca1");

    struct ibv_context *first = open_device(0), *second = open_device(1), *spare = open_device(2);
    assert_int_equal(gid_index(second, SECOND_HOST), 0);
    assert_int_equal(gid_index(second, HOST), -1);
    assert_int_equal(gid_index(first, SECOND_HOST), -1);
    assert_int_equal(gid_index(spare, HOST), 0);

    listen_on("::", RDMA_PS_TCP, 1);
    struct link link = connect_to(SECOND_HOST6);
    assert_string_equal(ibv_get_device_name(link.server->verbs->device), "softhca1");
    assert_carries_data(link.client, link.server);

    configure("link delete second");
    expect_async(second, IBV_EVENT_PORT_ERR);
    assert_int_equal(port_of(first).state, IBV_PORT_ACTIVE);
    OK(ibv_close_device(first) || ibv_close_device(second) || ibv_close_device(spare));
}

TEST(each_device_has_interfaces_of_its_own)
{
    add_second_interface();
    run_peer_with("three_devices", "SOFTHCA_DEVICES", "3");
}
