/* What the device reports, the lifetimes of its objects, and its limits. */
#include "harness/harness.h"

#include <endian.h>
#include <stdio.h>

TEST(one_device_with_one_active_port_is_listed, 0)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);

    assert_int_equal(count, 1);
    assert_null(devices[1]);
    assert_string_equal(ibv_get_device_name(devices[0]), "softhca0");
    assert_int_equal(ibv_get_device_guid(devices[0]), a->device.node_guid);
    assert_int_equal(devices[0]->transport_type,
                     variant_has(IB) ? IBV_TRANSPORT_IB : IBV_TRANSPORT_IWARP);
    ibv_free_device_list(devices);
    assert_true(a->device.node_guid && a->device.vendor_id && a->device.phys_port_cnt == 1);
    assert_int_equal(a->port.state, IBV_PORT_ACTIVE);
    assert_int_equal(a->port.phys_state, 5); /* LinkUp */
    assert_true(a->port.active_width && a->port.active_speed);
    assert_in_range(a->port.active_mtu, IBV_MTU_256, a->port.max_mtu);
    assert_int_equal(a->port.link_layer,
                     variant_has(LIDS) ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET);
    assert_int_equal(a->port.lid != 0, variant_has(LIDS));
}

TEST(processes_of_a_host_share_one_device_and_its_qp_numbers, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    assert_int_equal(a->device.node_guid, b->device.node_guid);
    assert_int_equal(a->port.lid, b->port.lid);
    assert_memory_equal(&a->gid, &b->gid, sizeof(a->gid));
    assert_int_not_equal(a->qp_num, b->qp_num);
    assert_in_range(a->qp_num, 2, 0xfffffe);
}

TEST(queries_refuse_what_does_not_exist, 0)
{
    struct ibv_port_attr port;
    struct ibv_gid_entry entry;
    union ibv_gid gid;
    __be16 pkey;

    assert_int_equal(ibv_query_port(a->context, 0, &port), EINVAL);
    assert_int_equal(ibv_query_port(a->context, 2, &port), EINVAL);
    assert_int_not_equal(ibv_query_gid(a->context, 2, 0, &gid), 0);
    assert_int_not_equal(ibv_query_gid(a->context, 1, a->port.gid_tbl_len, &gid), 0);
    assert_int_not_equal(ibv_query_pkey(a->context, 1, a->port.pkey_tbl_len, &pkey), 0);
    assert_int_equal(ibv_query_gid_ex(a->context, 1, a->port.gid_tbl_len, &entry, 0), EINVAL);
    assert_int_equal(ibv_query_gid_ex(a->context, 1, 0, &entry, 1),
                     has(OWN_REFUSALS) ? EINVAL : EOPNOTSUPP);
}

TEST(gid_queries_agree, IB)
{
    struct ibv_gid_entry table[256], entry;
    ssize_t count = ibv_query_gid_table(a->context, table, COUNT(table), 0);
    union ibv_gid gid;

    assert_in_range(count, 1, a->port.gid_tbl_len);
    for (ssize_t i = 0; i < count; i++) {
        assert_ok(ibv_query_gid_ex(a->context, 1, table[i].gid_index, &entry, 0));
        assert_ok(ibv_query_gid(a->context, 1, (int)table[i].gid_index, &gid));
        assert_memory_equal(&entry, &table[i], sizeof(entry));
        assert_memory_equal(&gid, &entry.gid, sizeof(gid));
        assert_int_equal(entry.gid_type,
                         variant_has(LIDS) ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2);
        assert_int_equal(entry.ndev_ifindex != 0, variant_has(ROCE));
    }
    assert_true(ibv_query_gid_table(a->context, table, count - 1, 0) < 0);
    if (count < a->port.gid_tbl_len) {
        assert_int_equal(ibv_query_gid_ex(a->context, 1, a->port.gid_tbl_len - 1, &entry, 0),
                         ENODATA);
        assert_ok(ibv_query_gid(a->context, 1, a->port.gid_tbl_len - 1, &gid));
        assert_true(!gid.global.subnet_prefix && !gid.global.interface_id);
    }
}

TEST(first_roce_gid_is_an_ipv4_address, ROCE)
{
    assert_memory_equal(a->gid.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

TEST(pkey_table_has_full_and_limited_members, IB)
{
    const uint16_t expected[] = {0xffff, 0x7fff, 0x8001, 0x0001, 0x8002, 0x0002};
    __be16 pkey;

    assert_true(a->port.pkey_tbl_len > COUNT(expected));
    for (uint16_t i = 0; i < a->port.pkey_tbl_len; i++) {
        assert_ok(ibv_query_pkey(a->context, 1, i, &pkey));
        assert_int_equal(be16toh(pkey), i < COUNT(expected) ? expected[i] : 0);
    }
    assert_int_equal(ibv_get_pkey_index(a->context, 1, htobe16(0x8002)), 4);
    assert_int_equal(ibv_get_pkey_index(a->context, 1, htobe16(0x1234)), -1);
}

TEST(object_in_use_cannot_be_destroyed, 0)
{
    create_srq(a, 8);
    create_qp(a, IBV_QPT_RC);
    assert_int_equal(ibv_destroy_srq(a->srq), EBUSY);
    assert_int_equal(ibv_destroy_cq(a->send_cq), EBUSY);
    assert_int_equal(ibv_destroy_cq(a->recv_cq), EBUSY);
    deregister(a, a->region);
    assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
    destroy_qp(a);
    assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
    assert_ok(ibv_destroy_srq(a->srq));
    assert_ok(ibv_dealloc_pd(a->pd));
    assert_ok(ibv_destroy_cq(a->send_cq));
    assert_int_equal(ibv_destroy_comp_channel(a->channel), EBUSY);
    assert_ok(ibv_destroy_cq(a->recv_cq));
    assert_ok(ibv_destroy_comp_channel(a->channel));
}

TEST(region_window_and_address_handle_each_hold_their_pd, IB)
{
    struct ibv_ah_attr address = address_of(b);

    assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
    deregister(a, a->region);
    if (has(CHECKED_ADDRESSES)) {
        struct ibv_ah *ah = ibv_create_ah(a->pd, &address);

        assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
        assert_ok(ibv_destroy_ah(ah));
    }
    if (has(WINDOWS)) {
        struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);

        assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
        assert_ok(ibv_dealloc_mw(mw));
    }
    assert_ok(ibv_dealloc_pd(a->pd));
}

TEST(closing_a_context_destroys_its_qps, SAME_HOST)
{
    a->attr.timeout = 6;
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
    side_close(b);
    perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .length = 8);
}

TEST(number_of_a_destroyed_qp_is_not_reused_at_once, 0)
{
    create_qp(a, IBV_QPT_RC);
    uint32_t number = a->qp_num;

    destroy_qp(a);
    create_qp(a, IBV_QPT_RC);
    assert_int_not_equal(a->qp_num, number);
}

#define EXPECT_NO_QP(side, field, value)                                                           \
    do {                                                                                           \
        struct ibv_qp_init_attr init = (side)->init;                                               \
        init.field = (value);                                                                      \
        assert_refused(ibv_create_qp((side)->pd, &init), EINVAL);                                  \
    } while (0)

static void expect_number(long number)
{
    char text[24];

    snprintf(text, sizeof(text), "%ld", number);
    expect_explanation(text);
}

TEST(qp_beyond_the_limits_is_refused_with_the_limit_named, 0)
{
    /* A card's send ring may be too small for both of its limits at once. */
    a->init.cap.max_send_wr = has(OWN_LIMITS) ? a->device.max_qp_wr : 1;
    a->init.cap.max_recv_wr = a->device.max_qp_wr;
    a->init.cap.max_send_sge = a->init.cap.max_recv_sge = a->device.max_sge;
    create_qp(a, IBV_QPT_RC);
    EXPECT_NO_QP(a, cap.max_send_wr, a->device.max_qp_wr + 1);
    if (has(OWN_REFUSALS))
        expect_number(a->device.max_qp_wr);
    EXPECT_NO_QP(a, cap.max_recv_wr, a->device.max_qp_wr + 1);
    EXPECT_NO_QP(a, cap.max_send_sge, a->device.max_sge + 1);
    EXPECT_NO_QP(a, cap.max_recv_sge, a->device.max_sge + 1);
    EXPECT_NO_QP(a, cap.max_inline_data, MIB);
    /* libibverbs passes on a CQ's handle without a look, and another context's may be valid. */
    if (has(OWN_REFUSALS)) {
        EXPECT_NO_QP(a, send_cq, NULL);
        EXPECT_NO_QP(a, recv_cq, NULL);
        EXPECT_NO_QP(a, send_cq, b->send_cq);
    }
    a->init.qp_type = (enum ibv_qp_type)77;
    assert_null(ibv_create_qp(a->pd, &a->init));
}

TEST(limits_are_at_least_those_documented, 0)
{
    need(OWN_LIMITS);
    assert_true(a->device.max_qp >= 32768 && a->device.max_cq >= 32768);
    assert_true(a->device.max_srq >= 32768 && a->device.max_mr >= 1 << 20);
    assert_true(a->device.max_cqe >= 4 << 20);
}

static long resident_kib(void)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char line[128];

    assert_non_null(file);
    assert_non_null(fgets(line, sizeof(line), file));
    fclose(file);
    return strtol(strchr(line, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / KIB);
}

/* Sanitizers have their own costs, and their runs leave LARGE tests out. */
TEST(largest_queues_cost_memory_only_when_used, LARGE)
{
    long before = resident_kib();

    a->recv_cq = ibv_create_cq(a->context, a->device.max_cqe, NULL, NULL, 0);
    assert_non_null(a->recv_cq);
    create_srq(a, a->device.max_srq_wr);
    a->init.cap.max_send_wr = a->device.max_qp_wr;
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(b, a);
    assert_in_range(resident_kib() - before, 0, 4 * KIB);
}

static void *another_qp(struct side *side)
{
    struct ibv_qp_init_attr init = {.send_cq = side->send_cq,
                                    .recv_cq = side->recv_cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};

    return ibv_create_qp(side->pd, &init);
}

static void *another_cq(struct side *side)
{
    return ibv_create_cq(side->context, 1, NULL, NULL, 0);
}

static void *another_srq(struct side *side)
{
    return ibv_create_srq(side->pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
}

static void *another_mr(struct side *side)
{
    return ibv_reg_mr(side->pd, side->memory, 64, 0);
}

/* The two sides hold `held` objects of the kind already. Returns the last one made. */
static void *exhaust(struct side *side, void *(*create)(struct side *), int limit, int held)
{
    void *last = NULL;

    for (int i = held; i < limit; i++) {
        last = create(side);
        assert_non_null(last);
    }
    assert_refused(create(side), ENOMEM);
    expect_number(limit);
    return last;
}

TEST(device_holds_as_many_qps_as_it_reports, LARGE)
{
    assert_ok(ibv_destroy_qp(exhaust(a, another_qp, a->device.max_qp, 0)));
    create_qp(a, IBV_QPT_RC);
    aim_at(a, a);
    advance_to(a, IBV_QPS_RTS);
    expect_delivery(a, a);
}

TEST(device_holds_as_many_cqs_as_it_reports, LARGE)
{
    assert_ok(ibv_destroy_cq(exhaust(a, another_cq, a->device.max_cq, 4)));
    assert_non_null(another_cq(a));
}

TEST(device_holds_as_many_srqs_as_it_reports, LARGE)
{
    assert_ok(ibv_destroy_srq(exhaust(a, another_srq, a->device.max_srq, 0)));
    assert_non_null(another_srq(a));
}

TEST(device_holds_as_many_regions_as_it_reports, LARGE)
{
    assert_ok(ibv_dereg_mr(exhaust(a, another_mr, a->device.max_mr, 2)));
    b->region = register_region(b, 0, b->size, FULL_ACCESS);
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
}
