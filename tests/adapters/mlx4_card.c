/* What a ConnectX-3 has beyond the conformance suite's reach. */
#include "adapters.h"

#include <stdio.h>

static void perform_list(struct side *side, enum ibv_wr_opcode opcode, uint32_t last_key,
                         enum ibv_wc_status status)
{
    struct ibv_sge sges[64];
    uint32_t count = side->init.cap.max_send_sge;
    struct ibv_send_wr *bad, wr = {.sg_list = sges,
                                   .num_sge = (int)count,
                                   .opcode = opcode,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .wr.rdma = {side->peer->base, side->peer->region.rkey}};

    assert_in_range(count, 60, COUNT(sges));
    for (uint32_t i = 0; i < count; i++)
        sges[i] = (struct ibv_sge){side->base + i * 4 * KIB, 3 * KIB, side->region.lkey};
    sges[count - 1].lkey = last_key;
    assert_ok(ibv_post_send(side->qp, &wr, &bad));
    expect_send(side, status);
}

/* Asking for inline room makes the blocks large, and the provider grants all that they hold. */
TEST(mlx4_request_may_have_every_gather_entry_that_was_granted, BOTH)
{
    a->init.cap.max_inline_data = 512;
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t count = a->init.cap.max_send_sge;

    for (uint32_t round = 0; round < 4; round++) {
        for (uint32_t i = 0; i < count; i++)
            fill(a, i * 4 * KIB, 3 * KIB, round + i * 3 * KIB);
        if (round % 2)
            post_recv(b, .length = b->size);
        perform_list(a, round % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, a->region.lkey,
                     IBV_WC_SUCCESS);
        if (round % 2)
            assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, count * 3 * KIB);
        expect_filled(b, 0, count * 3 * KIB, round);
        memset(a->memory, 0, a->size);
        perform_list(a, IBV_WR_RDMA_READ, a->region.lkey, IBV_WC_SUCCESS);
        for (uint32_t i = 0; i < count; i++)
            expect_filled(a, i * 4 * KIB, 3 * KIB, round + i * 3 * KIB);
    }
    destroy_qp(a);
    deregister(a, a->region);
    assert_ok(ibv_dealloc_pd(a->pd));
}

TEST(mlx4_long_gather_list_needs_no_region_of_the_programs, BARE)
{
    setenv("SOFTHCA_LIMIT", "max_mr=2", 1);
    a = side_open(false, 256 * KIB);
    b = side_open(false, 256 * KIB);
    a->peer = b;
    b->peer = a;
    a->init.cap.max_inline_data = 512;
    connect_pair(a, b, IBV_QPT_RC);
    perform_list(a, IBV_WR_RDMA_WRITE, a->region.lkey, IBV_WC_SUCCESS);
    destroy_qp(a);
    assert_refused(ibv_reg_mr(a->pd, a->memory, 1, 0), ENOMEM);
}

TEST(mlx4_last_gather_entry_is_checked_like_the_first, BOTH)
{
    a->init.cap.max_inline_data = 512;
    connect_pair(a, b, IBV_QPT_RC);
    perform_list(a, IBV_WR_RDMA_WRITE, 0xbad, IBV_WC_LOC_PROT_ERR);
    a->init.cap.max_send_sge = 1;
    connect_pair(a, b, IBV_QPT_RC);
    perform_list(a, IBV_WR_RDMA_READ, register_region(a, 0, a->size, 0).lkey, IBV_WC_LOC_PROT_ERR);
}

TEST(mlx4_request_may_have_all_the_inline_data_that_was_granted, 0)
{
    a->init.cap.max_inline_data = 512;
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t length = a->init.cap.max_inline_data;

    fill(a, 0, length, 1);
    succeed(a, IBV_WR_RDMA_WRITE, .length = length, .flags = IBV_SEND_INLINE);
    expect_filled(b, 0, length, 1);
}

TEST(mlx4_failed_request_is_explained_by_its_own_name, 0)
{
    struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_2);
    struct ibv_send_wr *bad,
        wr = {.opcode = IBV_WR_BIND_MW,
              .bind_mw = {mw, mw->rkey ^ 0x55555500, {a->region.mr, a->base, 8, 0}}};

    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_post_send(a->qp, &wr, &bad));
    expect_send(a, IBV_WC_MW_BIND_ERR);
    expect_explanation("BIND_MW wr_id");
    connect_pair(a, b, IBV_QPT_UC);
    perform(a, IBV_WC_LOC_QP_OP_ERR, IBV_WR_RDMA_READ, .length = 8);
    expect_explanation("READ wr_id");
}

TEST(mlx4_flow_neither_tags_nor_matches_ipv6, ROCE)
{
    struct {
        struct ibv_flow_attr attr;
        union {
            struct ibv_flow_spec_ipv6 ipv6;
            struct ibv_flow_spec_action_tag flow_tag;
        } spec;
    } rule = {{.num_of_specs = 1, .port = 1},
              {.ipv6 = {.type = IBV_FLOW_SPEC_IPV6, .size = sizeof(rule.spec.ipv6)}}};

    create_qp(a, IBV_QPT_RAW_PACKET);
    assert_refused(ibv_create_flow(a->qp, &rule.attr), EOPNOTSUPP);
    rule.spec.flow_tag =
        (struct ibv_flow_spec_action_tag){IBV_FLOW_SPEC_ACTION_TAG, sizeof(rule.spec.flow_tag), 1};
    assert_refused(ibv_create_flow(a->qp, &rule.attr), EOPNOTSUPP);
    expect_explanation("does not steer");
}

/* Programs avoid RoCE v2 on the two physical functions, and the device has no other GIDs. */
TEST(mlx4_is_a_part_that_may_have_roce_v2, 0)
{
    char text[16] = "";
    FILE *file = fopen("/sys/class/infiniband/softhca0/device/device", "re");

    assert_true(a->device.vendor_part_id != 4099 && a->device.vendor_part_id != 4103);
    assert_true(file && fgets(text, sizeof(text), file));
    assert_int_equal(strtoul(text, NULL, 16), a->device.vendor_part_id);
    fclose(file);
}
