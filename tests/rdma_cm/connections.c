/* Setting up, refusing and ending connections. */
#include "support.h"

#include <infiniband/ib.h>

enum {
    NO_LISTENER = 8,
    CONSUMER = 28
};

static void assert_connects(const char *listening, const char *ip)
{
    listen_on(listening, RDMA_PS_TCP, 1);
    struct link link = connect_to(ip);
    uint16_t client_port = ntohs(rdma_get_src_port(link.client));
    assert_in_range(client_port, 32768, 60999);
    assert_address(rdma_get_local_addr(link.client), ip, client_port);
    assert_address(rdma_get_peer_addr(link.server), ip, client_port);
    assert_address(rdma_get_local_addr(link.server), ip, PORT);
    assert_carries_data(link.client, link.server);
    assert_carries_data(link.server, link.client);
}

TEST(connects_over_ipv4)
{
    assert_connects(HOST, HOST);
}

TEST(connects_over_ipv6)
{
    assert_connects(HOST6, HOST6);
}

TEST(connects_over_ipv4_loopback)
{
    assert_connects("0.0.0.0", "127.0.0.1");
}

TEST(connects_over_ipv6_loopback)
{
    assert_connects("::1", "::1");
}

TEST(ipv6_wildcard_takes_ipv4)
{
    assert_connects("::", HOST);
}

TEST(parameters_and_private_data_arrive)
{
    struct rdma_cm_id *listener = listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = resolved(HOST, RDMA_PS_TCP);
    char data[197];
    memset(data, 'x', sizeof(data));
    add_qp(client);
    struct rdma_conn_param ask = {data, 57, 2, 3, 1, 6, 5, 0, 0};
    FAILS(rdma_connect(client, &ask), EINVAL);
    ask.private_data_len = 56;
    OK(rdma_connect(client, &ask));

    struct event request = expect(servers, CONNECT_REQUEST);
    assert_ptr_equal(request.listen_id, listener);
    assert_int_equal(request.conn.private_data_len, 56);
    assert_memory_equal(request.data, data, 56);
    assert_int_equal(request.conn.responder_resources, 3);
    assert_int_equal(request.conn.initiator_depth, 2);
    assert_int_equal(request.conn.retry_count, 6);
    assert_int_equal(request.conn.qp_num, client->qp->qp_num);
    assert_int_equal(request.id->route.num_paths, 1);
    add_qp(request.id);
    OK(rdma_accept(request.id, &(struct rdma_conn_param){"yes", 4, 1, 2, 0, 0, 4, 0, 0}));

    struct event reply = expect(clients, ESTABLISHED);
    assert_int_equal(reply.conn.private_data_len, 196);
    assert_string_equal(reply.data, "yes");
    struct ibv_qp_attr attributes = query_qp(client);
    assert_int_equal(attributes.qp_state, IBV_QPS_RTS);
    assert_int_equal(attributes.max_rd_atomic, 1);
    assert_int_equal(attributes.max_dest_rd_atomic, 2);
    assert_int_equal(attributes.rnr_retry, 4);
    assert_int_equal(query_qp(request.id).rnr_retry, 5);
}

TEST(reject_carries_its_reason_and_data)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = start_connecting(HOST);
    struct rdma_cm_id *server = expect(servers, CONNECT_REQUEST).id;
    char data[149] = "busy";
    FAILS(rdma_reject(server, data, 149), EINVAL);
    OK(rdma_reject(server, data, 148));
    FAILS(rdma_reject(server, NULL, 0), EINVAL);
    struct event event = expect_status(clients, RDMA_CM_EVENT_REJECTED, CONSUMER);
    assert_int_equal(event.conn.private_data_len, 148);
    assert_string_equal(event.data, "busy");
    assert_int_equal(query_qp(client).qp_state, IBV_QPS_ERR);
}

TEST(failed_accept_rejects_the_client)
{
    static const char too_long[197];
    listen_on(HOST, RDMA_PS_TCP, 1);
    start_connecting(HOST);
    struct rdma_cm_id *server = expect(servers, CONNECT_REQUEST).id;
    add_qp(server);
    FAILS(rdma_accept(server, &(struct rdma_conn_param){.private_data = too_long,
                                                        .private_data_len = sizeof(too_long)}),
          EINVAL);
    expect_status(clients, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

static void assert_remote_ece(struct rdma_cm_id *id, uint32_t options)
{
    struct ibv_ece ece;
    OK(rdma_get_remote_ece(id, &ece));
    assert_int_equal(ece.vendor_id, 0x123456);
    assert_int_equal(ece.options, options);
}

TEST(ece_crosses_in_both_directions)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = resolved(HOST, RDMA_PS_TCP);
    OK(rdma_set_local_ece(client, &(struct ibv_ece){0x123456, 0xabcd1234, 0}));
    OK(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 0x120}));
    struct rdma_cm_id *server = expect(servers, CONNECT_REQUEST).id;
    assert_remote_ece(server, 0xabcd1234);
    OK(rdma_set_local_ece(server, &(struct ibv_ece){0x123456, 0x5678, 0}));
    OK(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 0x121}));
    expect(clients, CONNECT_RESPONSE);
    assert_remote_ece(client, 0x5678);
}

TEST(ack_timeout_beyond_the_largest_is_the_largest)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = resolved(HOST, RDMA_PS_TCP);
    OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){40}, 1));
    add_qp(client);
    OK(rdma_connect(client, NULL));
    struct rdma_cm_id *server = accept_next();
    expect(clients, ESTABLISHED);
    assert_int_equal(query_qp(client).timeout, 31);
    OK(rdma_notify(server, IBV_EVENT_PATH_MIG));
    assert_carries_data(client, server);
}

TEST(no_listener_is_rejected)
{
    listen_on(HOST, RDMA_PS_UDP, 1);
    listen_on("127.0.0.1", RDMA_PS_TCP, 1);
    start_connecting(HOST);
    expect_status(clients, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
}

TEST(destroyed_listener_rejects_its_unread_requests)
{
    struct rdma_cm_id *listener = listen_on(HOST, RDMA_PS_TCP, 1);
    start_connecting(HOST);
    assert_true(has_event(servers, PATIENCE_MS));
    destroy_id(listener);
    assert_false(has_event(servers, 0));
    expect_status(clients, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

TEST(client_that_gives_up_rejects_the_reply)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = start_connecting(HOST);
    accept_next();
    assert_true(has_event(clients, PATIENCE_MS));
    destroy_id(client);
    expect_status(servers, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

TEST(requests_beyond_the_backlog_wait_their_turn)
{
    listen_on(HOST, RDMA_PS_TCP, 2);
    for (int i = 0; i < 5; i++)
        start_connecting(HOST);
    for (int i = 0; i < 5; i++)
        accept_next();
    for (int i = 0; i < 5; i++)
        expect(clients, ESTABLISHED);
}

TEST(disconnect_reaches_both_ends_then_timewait_ends)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct link link = connect_to(HOST);
    OK(rdma_disconnect(link.server));
    expect(clients, DISCONNECTED);
    assert_false(has_event(servers, 0));
    OK(rdma_disconnect(link.client));
    expect(servers, DISCONNECTED);
    OK(rdma_disconnect(link.server));
    expect(clients, TIMEWAIT_EXIT);
    expect(servers, TIMEWAIT_EXIT);
}

TEST(destroying_an_identifier_disconnects)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    destroy_id(connect_to(HOST).client);
    expect(servers, DISCONNECTED);
}

TEST(program_without_a_qp_establishes_by_hand)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = resolved(HOST, RDMA_PS_TCP);
    OK(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 0x123}));
    struct rdma_cm_id *server = expect(servers, CONNECT_REQUEST).id;
    OK(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 0x456}));
    assert_int_equal(expect(clients, CONNECT_RESPONSE).conn.qp_num, 0x456);
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR};
    int mask;
    OK(rdma_init_qp_attr(client, &attributes, &mask));
    assert_int_equal(attributes.dest_qp_num, 0x456);
    assert_int_equal(attributes.ah_attr.is_global, !link_is_ib());
    assert_true(mask & IBV_QP_DEST_QPN);

    assert_false(has_event(servers, 0));
    OK(rdma_notify(server, IBV_EVENT_COMM_EST));
    expect(servers, ESTABLISHED);
    FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
    OK(rdma_establish(client));
    FAILS(rdma_establish(client), EINVAL);
}

TEST(options_reach_the_qps)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = new_id(clients, RDMA_PS_TCP);
    uint8_t tos = 0x68, timeout = 21;
    OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
    OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
    FAILS(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 0), EINVAL);
    FAILS(rdma_set_option(client, RDMA_OPTION_ID, 99, &tos, 1), ENOSYS);
    resolve(client, address(HOST, PORT));
    add_qp(client);
    OK(rdma_connect(client, NULL));
    struct rdma_cm_id *server = accept_next();
    expect(clients, ESTABLISHED);
    assert_int_equal(query_qp(client).timeout, timeout);
    assert_int_equal(query_qp(server).ah_attr.grh.traffic_class, link_is_ib() ? 0 : tos);
}

TEST(path_record_replaces_route_resolution)
{
    listen_on(HOST, RDMA_PS_TCP, 1);
    struct rdma_cm_id *client = new_id(clients, RDMA_PS_TCP);
    OK(rdma_resolve_addr(client, NULL, address(HOST, PORT), PATIENCE_MS));
    expect(clients, ADDR_RESOLVED);
    struct ibv_path_data data = {.path = {.dgid = client->route.addr.addr.ibaddr.dgid,
                                          .mtu = IBV_MTU_512,
                                          .packetlifetime = 15}};
    FAILS(rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)),
          EINVAL);
    data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
    OK(rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)));
    expect(clients, ROUTE_RESOLVED);
    add_qp(client);
    OK(rdma_connect(client, NULL));
    assert_int_equal(query_qp(accept_next()).path_mtu, IBV_MTU_512);
}

TEST(connects_by_gid_and_service_id)
{
    struct sockaddr_ib service = {
        .sib_family = AF_IB,
        .sib_pkey = UINT16_MAX,
        .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | PORT),
        .sib_sid_mask = UINT64_MAX,
    };
    struct rdma_cm_id *listener = new_id(servers, RDMA_PS_IB),
                      *client = new_id(clients, RDMA_PS_IB);
    OK(rdma_bind_addr(listener, (struct sockaddr *)&service));
    OK(rdma_listen(listener, 1));
    memcpy(&service.sib_addr, &resolved(HOST, RDMA_PS_TCP)->route.addr.addr.ibaddr.sgid, 16);
    resolve(client, (struct sockaddr *)&service);
    add_qp(client);
    char data[92] = "no IP header comes first";
    OK(rdma_connect(client, &(struct rdma_conn_param){
                                .private_data = data, .private_data_len = 92, .retry_count = 7}));
    struct event request = expect(servers, CONNECT_REQUEST);
    assert_int_equal(request.conn.private_data_len, 92);
    assert_string_equal(request.data, data);
    assert_int_equal(rdma_get_peer_addr(request.id)->sa_family, AF_IB);
    add_qp(request.id);
    OK(rdma_accept(request.id, NULL));
    expect(clients, ESTABLISHED);
    assert_carries_data(client, request.id);
}
