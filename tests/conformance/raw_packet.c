/* Raw packet QPs: Ethernet frames, steering rules and offloads. Side `b` sends and `a` receives. */
#include "harness/harness.h"

#include <netinet/in.h>

#define ETHERNET_SIZE 14U
#define SLOT          (2 * KIB)

/* What differs between the frames of these tests. */
struct frame {
    uint8_t mac;   /* The last byte of the destination. */
    uint16_t vlan; /* 0 for no tag. */
    bool ipv6, tcp;
    uint8_t host; /* The last byte of the destination. */
    uint16_t port;
    uint16_t payload;
};

struct rule {
    struct ibv_flow_attr attr;
    uint8_t specs[256];
};

static void put16(uint8_t *bytes, uint32_t value)
{
    bytes[0] = (uint8_t)(value >> 8);
    bytes[1] = (uint8_t)value;
}

static uint32_t get16(const uint8_t *bytes)
{
    return bytes[0] << 8 | bytes[1];
}

static uint8_t *put_ip(uint8_t *at, const struct frame *frame, uint32_t length)
{
    uint8_t protocol = frame->tcp ? IPPROTO_TCP : IPPROTO_UDP;
    const uint8_t v4[20] = {0x45, [8] = 64, protocol, [12] = 198, 51,         100,
                            9,    198,      51,       100,        frame->host};
    const uint8_t v6[40] = {0x60, [6] = protocol,    64, 0x20, 1, 0xd, 0xb8, [23] = 9, 0x20, 1, 0xd,
                            0xb8, [39] = frame->host};
    uint32_t size = frame->ipv6 ? sizeof(v6) : sizeof(v4);

    memcpy(at, frame->ipv6 ? v6 : v4, size);
    put16(at + (frame->ipv6 ? 4 : 2), length + (frame->ipv6 ? 0 : size));
    return at + size;
}

/* Builds a frame, without checksums, at the start of the side's memory. Returns its length. */
static uint32_t build(struct side *side, struct frame frame)
{
    const uint8_t addresses[12] = {2, 0, 0, 0, 0, frame.mac, 2, 0, 0, 0, 0, 0xee};
    uint32_t header = frame.tcp ? 20 : 8;
    uint8_t *at = side->memory;

    frame.payload = frame.payload ? frame.payload : 50;
    memset(at, 0, 100);
    at = mempcpy(at, addresses, sizeof(addresses));
    if (frame.vlan) {
        put16(at, 0x8100);
        put16(at + 2, frame.vlan);
        at += 4;
    }
    put16(at, frame.ipv6 ? 0x86dd : 0x0800);
    at = put_ip(at + 2, &frame, header + frame.payload);
    put16(at, 999);
    put16(at + 2, frame.port);
    put16(at + (frame.tcp ? 12 : 4), frame.tcp ? 0x5018 : header + frame.payload); /* ACK, PSH */
    uint32_t offset = (uint32_t)(at - side->memory) + header;

    fill(side, offset, frame.payload, 0);
    return offset + frame.payload;
}

static void new_receiver(struct side *side)
{
    create_qp(side, IBV_QPT_RAW_PACKET);
    advance_to(side, IBV_QPS_RTS);
    for (uint32_t i = 0; i < 16; i++)
        post_recv(side, .id = i, .offset = i * SLOT, .length = SLOT);
}

static void set_up(struct side *a, struct side *b)
{
    new_receiver(a);
    create_qp(b, IBV_QPT_RAW_PACKET);
    advance_to(b, IBV_QPS_RTS);
}

static void add_spec(struct rule *rule, const void *spec, size_t size)
{
    memcpy((uint8_t *)rule + rule->attr.size, spec, size);
    rule->attr.size += (uint16_t)size;
    rule->attr.num_of_specs++;
}

static struct rule rule_for(uint8_t mac, uint16_t vlan)
{
    struct rule rule = {.attr = {.size = sizeof(rule.attr), .port = 1}};
    struct ibv_flow_spec_eth spec = {
        .type = IBV_FLOW_SPEC_ETH,
        .size = sizeof(spec),
        .val = {.dst_mac = {2, 0, 0, 0, 0, mac}, .vlan_tag = htons(vlan)},
        .mask = {.dst_mac = {255, 255, 255, 255, 255, 255}, .vlan_tag = vlan ? htons(0xfff) : 0}};

    add_spec(&rule, &spec, sizeof(spec));
    return rule;
}

static struct ibv_flow *steer(struct side *side, struct rule rule)
{
    struct ibv_flow *flow = ibv_create_flow(side->qp, &rule.attr);

    assert_non_null(flow);
    return flow;
}

static uint32_t transmit(struct side *side, struct frame frame)
{
    uint32_t length = build(side, frame);

    succeed(side, IBV_WR_SEND, .length = length);
    return length;
}

/* Sends the frames that must not match and then the one that must, which alone arrives. */
static void expect_only(struct side *a, struct side *b, const struct frame *frames, size_t count)
{
    uint32_t length = 0;

    for (size_t i = 0; i < count; i++)
        length = transmit(b, frames[i]);
    struct ibv_wc wc = expect_recv(a, IBV_WC_SUCCESS);

    assert_int_equal(wc.qp_num, a->qp_num);
    assert_int_equal(wc.byte_len, length);
    assert_memory_equal(a->memory + wc.wr_id * SLOT, b->memory, length);
    expect_no_completion(a);
}

#define EXPECT_ONLY_LAST(...)                                                                      \
    expect_only(a, b, (struct frame[]){__VA_ARGS__}, COUNT(((struct frame[]){__VA_ARGS__})))

TEST(frames_are_steered_by_mac_while_the_rule_exists, BOTH | ROCE)
{
    set_up(a, b);
    struct ibv_flow *flow = steer(a, rule_for(1, 0));

    EXPECT_ONLY_LAST({.mac = 2}, {.mac = 1, .payload = 1400});
    assert_ok(ibv_destroy_flow(flow));
    steer(a, rule_for(2, 0));
    EXPECT_ONLY_LAST({.mac = 1}, {.mac = 2});
}

TEST(completion_has_the_tag_of_its_frames_rule, BOTH | ROCE)
{
    static const uint32_t tags[] = {0xabcde, 0};

    need(FLOW_TAGS);
    struct ibv_cq_ex *cq = ibv_create_cq_ex(
        a->context, &(struct ibv_cq_init_attr_ex){.cqe = 16, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG});

    assert_non_null(cq);
    a->recv_cq = ibv_cq_ex_to_cq(cq);
    set_up(a, b);
    for (size_t i = 0; i < COUNT(tags); i++) {
        uint8_t mac = (uint8_t)(1 + i);
        struct rule rule = rule_for(mac, 0);
        struct ibv_flow_spec_action_tag tag = {IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag), tags[i]};

        add_spec(&rule, &tag, sizeof(tag));
        steer(a, rule);
        transmit(b, (struct frame){.mac = mac});
        wait_until(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
        assert_int_equal(ibv_wc_read_flow_tag(cq), tags[i]);
        ibv_end_poll(cq);
    }
}

TEST(frames_are_steered_by_vlan, BOTH | ROCE)
{
    set_up(a, b);
    steer(a, rule_for(1, 7));
    EXPECT_ONLY_LAST({.mac = 1}, {.mac = 1, .vlan = 8}, {.mac = 1, .vlan = 0x2007});
}

TEST(frames_are_steered_by_masked_ipv4_address_and_udp_port, BOTH | ROCE)
{
    struct rule rule = rule_for(0, 0);
    struct ibv_flow_spec_ipv4 ip = {IBV_FLOW_SPEC_IPV4, sizeof(ip), .val.dst_ip = htonl(0xc6336410),
                                    .mask.dst_ip = htonl(0xfffffff0)};
    struct ibv_flow_spec_tcp_udp udp = {IBV_FLOW_SPEC_UDP, sizeof(udp), .val.dst_port = htons(80),
                                        .mask.dst_port = 0xffff};

    set_up(a, b);
    add_spec(&rule, &ip, sizeof(ip));
    add_spec(&rule, &udp, sizeof(udp));
    steer(a, rule);
    EXPECT_ONLY_LAST({.host = 0x21, .port = 80}, {.host = 0x11, .port = 81},
                     {.host = 0x11, .port = 80, .tcp = true},
                     {.host = 0x11, .port = 80, .ipv6 = true}, {.host = 0x1f, .port = 80});
}

TEST(frames_are_steered_by_ipv6_address_and_tcp_port, BOTH | ROCE)
{
    need(IPV6_FLOWS);
    struct rule rule = rule_for(0, 0);
    struct ibv_flow_spec_ipv6 ip = {IBV_FLOW_SPEC_IPV6, sizeof(ip), .val.dst_ip[15] = 5,
                                    .mask.dst_ip[15] = 255};
    struct ibv_flow_spec_tcp_udp tcp = {IBV_FLOW_SPEC_TCP, sizeof(tcp), .val.src_port = htons(999),
                                        .mask.src_port = 0xffff};

    set_up(a, b);
    add_spec(&rule, &ip, sizeof(ip));
    add_spec(&rule, &tcp, sizeof(tcp));
    steer(a, rule);
    EXPECT_ONLY_LAST({.host = 5, .tcp = true}, {.host = 6, .tcp = true, .ipv6 = true},
                     {.host = 5, .ipv6 = true}, {.host = 5, .tcp = true, .ipv6 = true});
}

TEST(rule_of_higher_priority_takes_the_frame, BOTH | ROCE)
{
    struct rule lower = rule_for(1, 0);

    lower.attr.priority = 1;
    set_up(a, b);
    steer(a, lower);
    new_receiver(a);
    steer(a, rule_for(1, 0));
    EXPECT_ONLY_LAST({.mac = 1});
}

TEST(sniffer_and_non_trapping_rule_get_copies, BOTH | ROCE)
{
    struct rule rules[] = {
        rule_for(1, 0),
        rule_for(1, 0),
        {.attr = {.type = IBV_FLOW_ATTR_SNIFFER, .size = sizeof(rules[0].attr), .port = 1}}};
    uint32_t numbers = 0;

    rules[0].attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
    rules[1].attr.priority = 1;
    set_up(a, b);
    for (size_t i = 0; i < COUNT(rules); i++) {
        new_receiver(a);
        steer(a, rules[i]);
        numbers += a->qp_num;
    }
    transmit(b, (struct frame){.mac = 1});
    for (size_t i = 0; i < COUNT(rules); i++)
        numbers -= expect_recv(a, IBV_WC_SUCCESS).qp_num;
    assert_int_equal(numbers, 0);
}

TEST(default_rule_gets_what_no_other_takes, BOTH | ROCE)
{
    set_up(a, b);
    steer(a, rule_for(1, 0));
    uint32_t specific = a->qp_num;

    new_receiver(a);
    steer(a, (struct rule){.attr = {.type = IBV_FLOW_ATTR_ALL_DEFAULT,
                                    .size = sizeof(struct ibv_flow_attr),
                                    .port = 1}});
    transmit(b, (struct frame){.mac = 1});
    assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).qp_num, specific);
    EXPECT_ONLY_LAST({.mac = 2});
}

TEST(malformed_rule_is_refused_and_a_rule_holds_its_qp, ROCE)
{
    struct rule rule = rule_for(1, 0);

    new_receiver(a);
    rule.attr.port = 9;
    assert_refused(ibv_create_flow(a->qp, &rule.attr), EINVAL);
    rule.attr.port = 1;
    rule.attr.num_of_specs = 11;
    assert_refused(ibv_create_flow(a->qp, &rule.attr), EINVAL);
    if (has(OWN_REFUSALS))
        expect_explanation("at most 10");
    rule.attr.num_of_specs = 1;
    rule.specs[0] = 0x7f; /* The type. */
    assert_null(ibv_create_flow(a->qp, &rule.attr));
    struct ibv_flow *flow = steer(a, rule_for(1, 0));

    assert_int_equal(ibv_destroy_qp(a->qp), EBUSY);
    assert_ok(ibv_destroy_flow(flow));
    destroy_qp(a);
}

TEST(hashing_qp_has_no_receive_queue_and_a_wq_change_needs_a_mask, ROCE)
{
    need(WORK_QUEUES);
    struct ibv_wq *wq = ibv_create_wq(
        a->context,
        &(struct ibv_wq_init_attr){.max_wr = 1, .max_sge = 1, .pd = a->pd, .cq = a->recv_cq});

    assert_non_null(wq);
    assert_int_equal(ibv_modify_wq(wq, &(struct ibv_wq_attr){0}), EINVAL);
    struct ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        .pd = a->pd,
        .rwq_ind_tbl = ibv_create_rwq_ind_table(
            a->context, &(struct ibv_rwq_ind_table_init_attr){.ind_tbl = &wq}),
        .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, 40, a->memory, IBV_RX_HASH_SRC_IPV4},
    };
    struct ibv_qp *qp = ibv_create_qp_ex(a->context, &init);

    assert_non_null(qp);
    init.cap.max_recv_wr = 1;
    assert_refused(ibv_create_qp_ex(a->context, &init), EINVAL);
    assert_ok(ibv_destroy_qp(qp));
    assert_ok(ibv_destroy_rwq_ind_table(init.rwq_ind_tbl));
}

static struct ibv_wq *new_work_queue(struct side *side, uint32_t first_slot, uint32_t max_sge)
{
    struct ibv_wq *wq = ibv_create_wq(
        side->context, &(struct ibv_wq_init_attr){
                           .max_wr = 16, .max_sge = max_sge, .pd = side->pd, .cq = side->recv_cq});
    struct ibv_sge sge = {.length = SLOT, .lkey = side->region.lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};

    assert_non_null(wq);
    assert_ok(ibv_modify_wq(
        wq, &(struct ibv_wq_attr){.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY}));
    for (wr.wr_id = first_slot; wr.wr_id < first_slot + 16; wr.wr_id++) {
        sge.addr = side->base + wr.wr_id * SLOT;
        assert_ok(ibv_post_wq_recv(wq, &wr, &bad));
    }
    return wq;
}

/* With this key, the hash's lowest bit is the lowest of the destination port. */
TEST(hashing_qp_spreads_frames_over_work_queues_that_its_table_holds, BOTH | ROCE)
{
    need(WORK_QUEUES);
    uint8_t key[40] = {[5] = 0x02};
    struct ibv_wq *wqs[] = {new_work_queue(a, 0, 1), new_work_queue(a, 16, 8)};
    struct ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        .pd = a->pd,
        .rwq_ind_tbl =
            ibv_create_rwq_ind_table(a->context, &(struct ibv_rwq_ind_table_init_attr){1, wqs, 0}),
        .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, IBV_RX_HASH_DST_PORT_UDP},
    };

    create_qp_ex(a, &init);
    struct ibv_flow *flow = steer(a, rule_for(1, 0));

    create_qp(b, IBV_QPT_RAW_PACKET);
    advance_to(b, IBV_QPS_RTS);
    for (uint16_t port = 0; port < 8; port++) {
        uint32_t length = transmit(b, (struct frame){.mac = 1, .port = port});
        struct ibv_wc wc = expect_recv(a, IBV_WC_SUCCESS);

        assert_int_equal(wc.wr_id, port % 2 * 16 + port / 2);
        assert_memory_equal(a->memory + wc.wr_id * SLOT, b->memory, length);
    }
    assert_ok(ibv_modify_wq(
        wqs[1], &(struct ibv_wq_attr){.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_ERR}));
    assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, 20);
    assert_ok(ibv_destroy_flow(flow));
    assert_int_equal(ibv_destroy_wq(wqs[0]), EBUSY);
    assert_int_equal(ibv_destroy_rwq_ind_table(init.rwq_ind_tbl), EBUSY);
    destroy_qp(a);
    assert_ok(ibv_destroy_rwq_ind_table(init.rwq_ind_tbl));
    for (size_t i = 0; i < COUNT(wqs); i++)
        assert_ok(ibv_destroy_wq(wqs[i]));
}

TEST(infiniband_port_has_no_raw_packet_qps, LIDS)
{
    create_qp(a, IBV_QPT_RC);
    a->init.qp_type = IBV_QPT_RAW_PACKET;
    assert_null(ibv_create_qp(a->pd, &a->init));
}

static uint32_t sum(const uint8_t *bytes, uint32_t length)
{
    uint32_t total = 0;

    for (uint32_t i = 0; i < length; i++)
        total += bytes[i] << (i % 2 ? 0 : 8);
    return total;
}

static void expect_checksums(const uint8_t *frame, uint32_t length)
{
    const uint8_t *ip = frame + ETHERNET_SIZE;
    bool ipv6 = ip[0] >> 4 == 6;
    uint32_t header = ipv6 ? 40 : 20, rest = length - ETHERNET_SIZE - header;
    uint32_t pseudo = rest + (ipv6 ? ip[6] + sum(ip + 8, 32) : ip[9] + sum(ip + 12, 8));

    assert_true(ipv6 || sum(ip, header) % 0xffff == 0);
    assert_int_equal((pseudo + sum(ip + header, rest)) % 0xffff, 0);
}

TEST(checksum_offload_fills_in_and_verifies_checksums, BOTH | ROCE)
{
    set_up(a, b);
    steer(a, rule_for(0, 0));
    transmit(b, (struct frame){.tcp = true});
    assert_false(expect_recv(a, IBV_WC_SUCCESS).wc_flags & IBV_WC_IP_CSUM_OK);
    for (int kind = 0; kind < 4; kind++) {
        uint32_t length =
            build(b, (struct frame){.tcp = kind & 1, .ipv6 = kind & 2, .payload = 77});

        succeed(b, IBV_WR_SEND, .length = length, .flags = IBV_SEND_IP_CSUM);
        struct ibv_wc wc = expect_recv(a, IBV_WC_SUCCESS);

        expect_checksums(a->memory + wc.wr_id * SLOT, length);
        assert_true(kind & 2 || wc.wc_flags & IBV_WC_IP_CSUM_OK);
    }
    expect_zeros(b, ETHERNET_SIZE + 40 + 16, 2); /* The sender's buffer is not touched. */
}

static void send_segmented(struct side *side, void *paused)
{
    const uint16_t header = ETHERNET_SIZE + 20 + 20;
    struct ibv_qp_init_attr_ex init = {.send_cq = side->send_cq,
                                       .recv_cq = side->recv_cq,
                                       .cap = side->init.cap,
                                       .qp_type = IBV_QPT_RAW_PACKET,
                                       .comp_mask =
                                           IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
                                       .pd = side->pd,
                                       .max_tso_header = header};
    struct ibv_sge sge = {side->base + header, 2500, side->region.lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &sge,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_TSO,
                                   .send_flags = IBV_SEND_SIGNALED | IBV_SEND_IP_CSUM,
                                   .tso = {(void *)(uintptr_t)side->base, header, 1000}};

    create_qp_ex(side, &init);
    advance_to(side, IBV_QPS_RTS);
    if (*(bool *)paused)
        move_to(side, IBV_QPS_SQD);
    assert_ok(ibv_post_send(side->qp, &wr, &bad));
}

static void post_segmented(struct side *a, struct side *b, bool paused)
{
    new_receiver(a);
    steer(a, rule_for(0, 0));
    build(b, (struct frame){.tcp = true, .payload = 2500});
    side_call(b, send_segmented, &paused, sizeof(paused));
}

static void expect_segments(struct side *a, struct side *b)
{
    assert_int_equal(expect_send(b, IBV_WC_SUCCESS).opcode, IBV_WC_TSO);
    for (uint32_t i = 0; i < 3; i++) {
        const uint8_t *ip = a->memory + i * SLOT + ETHERNET_SIZE, *tcp = ip + 20;
        uint32_t payload = i < 2 ? 1000 : 500;

        assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).byte_len, 54 + payload);
        assert_int_equal(get16(ip + 2), 40 + payload);
        assert_int_equal(get16(ip + 4), i);
        assert_int_equal(get16(tcp + 6), 1000 * i);
        assert_int_equal(tcp[13], i < 2 ? 0x10 : 0x18); /* PSH is on the last only. */
        expect_checksums(ip - ETHERNET_SIZE, 54 + payload);
        expect_filled(a, i * SLOT + 54, payload, 1000 * i);
    }
}

TEST(segmentation_offload_cuts_a_tcp_payload, BOTH | ROCE)
{
    need(SEGMENTATION);
    post_segmented(a, b, false);
    expect_segments(a, b);
}

TEST(segmentation_header_survives_a_resize_of_its_queue, BOTH | ROCE)
{
    need(RESIZING_QPS);
    need(SEGMENTATION);
    post_segmented(a, b, true);
    b->attr.qp_state = IBV_QPS_RTS;
    b->attr.cap = b->init.cap;
    b->attr.cap.max_inline_data = 1024;
    assert_ok(modify(b, IBV_QP_STATE | IBV_QP_CAP));
    expect_segments(a, b);
}
