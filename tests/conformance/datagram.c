/* UD queue pairs and address handles. */
#include "harness/harness.h"

#include <linux/capability.h>
#include <sys/syscall.h>

#include <netinet/in.h>
#include <netinet/ip.h>

TEST(ud_send_delivers_every_size_up_to_the_mtu, BOTH | IB)
{
    uint32_t mtu = 128U << a->port.active_mtu;

    connect_pair(a, b, IBV_QPT_UD);
    for (uint32_t length = 0; length < 2 * mtu; length = next_size(a, length)) {
        uint32_t size = length < mtu ? length : mtu;

        fill(a, 1, size, length);
        post_recv(b, .length = GRH_SIZE + size);
        succeed(a, IBV_WR_SEND_WITH_IMM, .offset = 1, .length = size, .immediate = length);
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_int_equal(wc.opcode, IBV_WC_RECV);
        assert_int_equal(wc.byte_len, GRH_SIZE + size);
        assert_int_equal(wc.imm_data, length);
        assert_int_equal(wc.src_qp, a->qp_num);
        assert_int_equal(wc.wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM),
                         IBV_WC_WITH_IMM | (variant_has(ROCE) ? IBV_WC_GRH : 0));
        expect_filled(b, GRH_SIZE, size, length);
        expect_zeros(b, GRH_SIZE + size, 16);
    }
}

TEST(ud_message_above_the_mtu_is_a_length_error, IB)
{
    connect_pair(a, b, IBV_QPT_UD);
    post_recv(b, .length = 8 * KIB);
    perform(a, IBV_WC_LOC_LEN_ERR, IBV_WR_SEND, .length = (128U << a->port.active_mtu) + 1);
    expect_state(a, IBV_QPS_SQE);
    expect_no_completion(b);
}

TEST(ud_receive_must_leave_room_for_the_header, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UD);
    post_recv(b, .length = GRH_SIZE + 7);
    succeed(a, IBV_WR_SEND, .length = 8);
    expect_recv(b, IBV_WC_LOC_LEN_ERR);
}

TEST(unreliable_message_that_is_too_long_fails_only_its_receive, BOTH | IB)
{
    const enum ibv_qp_type types[] = {IBV_QPT_UD, IBV_QPT_UC};

    for (size_t i = 0; i < COUNT(types); i++) {
        connect_pair(a, b, types[i]);
        post_recv(b, .id = 1, .length = GRH_SIZE + 8);
        post_recv(b, .id = 2, .length = GRH_SIZE + 8);
        succeed(a, IBV_WR_SEND, .length = types[i] == IBV_QPT_UD ? 200 : 10000);
        succeed(a, IBV_WR_SEND, .length = 8);
        assert_int_equal(expect_recv(b, IBV_WC_LOC_LEN_ERR).wr_id, 1);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).wr_id, 2);
        expect_state(b, IBV_QPS_RTS);
        expect_no_event(b);
    }
}

TEST(controlled_qkey_needs_privilege, IB)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    create_qp(a, IBV_QPT_UD);
    a->attr.qkey = 0x80000001;
    advance_to(a, IBV_QPS_INIT);
    assert_ok(syscall(SYS_capset, &header, none));
    assert_int_equal(modify(a, IBV_QP_QKEY), EPERM);
    a->attr.qkey = 0x7fffffff;
    assert_ok(modify(a, IBV_QP_QKEY));
}

TEST(ud_header_and_payload_may_go_to_separate_buffers, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UD);
    fill(a, 0, 100, 1);
    post_recv(b, .count = 3, .pieces = {{0, 30}, {100, 10}, {1000, 100}});
    succeed(a, IBV_WR_SEND, .length = 100);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_filled(b, 1000, 100, 1);
}

TEST(wrong_qkey_is_dropped_and_counted, BOTH | IB)
{
    uint32_t before = query_port(b).qkey_viol_cntr;

    connect_pair(a, b, IBV_QPT_UD);
    post_recv(b, .length = KIB);
    succeed(a, IBV_WR_SEND, .length = 1, .qkey = QKEY + 1);
    succeed(a, IBV_WR_SEND, .length = 2);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 2);
    assert_int_equal(query_port(b).qkey_viol_cntr, before + 1);
}

TEST(qkey_with_its_top_bit_set_stands_for_the_qps_own, BOTH | IB)
{
    a->attr.qkey = b->attr.qkey = 0x777;
    connect_pair(a, b, IBV_QPT_UD);
    post_recv(b, .length = KIB);
    succeed(a, IBV_WR_SEND, .length = 8, .qkey = 0x80000001);
    expect_recv(b, IBV_WC_SUCCESS);
}

TEST(ud_drops_a_message_that_finds_no_receive, BOTH | IB | SAME_HOST)
{
    connect_pair(a, b, IBV_QPT_UD);
    expect_delivery(a, b);
    succeed(a, IBV_WR_SEND, .length = 8);
    expect_delivery(a, b);
}

TEST(ud_send_to_nobody_succeeds, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UD);
    succeed(a, IBV_WR_SEND, .length = 8, .qp_num = 0xabcdef);
    expect_delivery(a, b);
}

TEST(ud_qp_reaches_many_peers, BOTH | IB)
{
    uint32_t numbers[8];

    connect_pair(a, b, IBV_QPT_UD);
    for (size_t i = 0; i < COUNT(numbers); i++) {
        create_qp(b, IBV_QPT_UD);
        advance_to(b, IBV_QPS_RTR);
        post_recv(b, .length = KIB);
        numbers[i] = b->qp_num;
    }
    for (size_t i = 0; i < COUNT(numbers); i++) {
        succeed(a, IBV_WR_SEND, .length = 8, .qp_num = numbers[i]);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).qp_num, numbers[i]);
    }
}

static struct ibv_wc send_with_grh(struct side *a, struct side *b)
{
    struct ibv_ah_attr address = address_of(b);

    connect_pair(a, b, IBV_QPT_UD);
    address.is_global = 1;
    address.sl = 3;
    address.grh = (struct ibv_global_route){.dgid = b->gid,
                                            .flow_label = 0x12345,
                                            .sgid_index = a->gid_index,
                                            .hop_limit = 9,
                                            .traffic_class = 0x28};
    a->ah = ibv_create_ah(a->pd, &address);
    assert_non_null(a->ah);
    post_recv(b, .length = KIB);
    succeed(a, IBV_WR_SEND, .length = 100);
    struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

    assert_true(wc.wc_flags & IBV_WC_GRH);
    return wc;
}

TEST(ud_receive_holds_the_grh, BOTH | LIDS)
{
    struct ibv_wc wc = send_with_grh(a, b);
    const struct ibv_grh *grh = (void *)b->memory;

    assert_int_equal(wc.slid, a->port.lid);
    assert_int_equal(wc.sl, 3);
    assert_int_equal(ntohl(grh->version_tclass_flow), 0x62812345);
    assert_int_equal(grh->next_hdr, 0x1b);
    assert_int_equal(ntohs(grh->paylen), 12 + 8 + 100 + 4); /* BTH, DETH, payload, ICRC */
    assert_memory_equal(&grh->sgid, &a->gid, 16);
    assert_memory_equal(&grh->dgid, &b->gid, 16);
}

TEST(ud_receive_holds_the_ipv4_header_in_the_grhs_second_half, BOTH | ROCE)
{
    const struct iphdr *ip = (void *)(b->memory + 20);
    uint32_t sum = 0;

    send_with_grh(a, b);
    assert_int_equal(ip->version, 4);
    assert_int_equal(ip->protocol, IPPROTO_UDP);
    assert_int_equal(ip->tos & ~IPTOS_ECN_MASK, 0x28);
    assert_memory_equal(&ip->saddr, a->gid.raw + 12, 4);
    assert_memory_equal(&ip->daddr, b->gid.raw + 12, 4);
    for (int i = 20; i < 40; i += 2)
        sum += b->memory[i] << 8 | b->memory[i + 1];
    assert_int_equal(sum % 0xffff, 0);
}

TEST(address_handle_made_from_a_completion_leads_back, IB)
{
    struct ibv_wc wc = send_with_grh(a, b);

    b->ah = ibv_create_ah_from_wc(b->pd, &wc, (void *)b->memory, 1);
    assert_non_null(b->ah);
    expect_delivery(b, a);
}

TEST(roce_refuses_an_address_without_a_grh, ROCE)
{
    if (has(UD_QPS))
        assert_refused(ibv_create_ah(a->pd, &(struct ibv_ah_attr){.dlid = 1, .port_num = 1}),
                       EINVAL);
    create_qp(a, IBV_QPT_RC);
    aim_at(a, a);
    advance_to(a, IBV_QPS_INIT);
    a->attr.qp_state = IBV_QPS_RTR;
    a->attr.ah_attr.is_global = 0;
    assert_int_equal(modify(a, required_mask(IBV_QPT_RC, IBV_QPS_RTR)), EINVAL);
}

TEST(address_needs_a_port_and_a_gid_that_exist, IB)
{
    need(UD_QPS);
    struct ibv_ah_attr address = address_of(b);

    address.port_num = a->device.phys_port_cnt + 1;
    assert_refused(ibv_create_ah(a->pd, &address), EINVAL);
    if (variant_has(LIDS) && !has(CHECKED_ADDRESSES))
        return;
    address.port_num = 1;
    address.is_global = 1;
    address.grh.sgid_index = 255;
    assert_null(ibv_create_ah(a->pd, &address));
}

TEST(every_listed_gid_works, ROCE)
{
    struct ibv_gid_entry table[256];
    ssize_t count = ibv_query_gid_table(a->context, table, COUNT(table), 0);

    assert_true(count > 0);
    for (ssize_t i = 0; i < count; i++) {
        a->gid = b->gid = table[i].gid;
        a->gid_index = b->gid_index = (uint8_t)table[i].gid_index;
        connect_pair(a, b, IBV_QPT_RC);
        expect_delivery(a, b);
        if (!has(UD_QPS) || (!has(IPV6_ADDRESSES) && !IN6_IS_ADDR_V4MAPPED(a->gid.raw)))
            continue;
        connect_pair(a, b, IBV_QPT_UD);
        expect_delivery(a, b);
    }
}
