/* Programs that use mlx5dv to fill the rings and read the completions themselves. */
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <stdatomic.h>

#include "harness/harness.h"

#define UNIT  16U
#define BLOCK 64U

struct rings {
    struct side *side;
    struct mlx5dv_qp qp;
    struct mlx5dv_cq cq;
    uint32_t sent, completed;
};

struct request {
    uint8_t opcode;
    bool unsignalled;
    uint32_t length; /* With the control segment, once it has any other. */
    uint8_t bytes[1024];
};

static struct rings take_rings(struct side *side)
{
    struct rings rings = {.side = side};
    struct mlx5dv_obj objects = {.qp = {side->qp, &rings.qp}, .cq = {side->send_cq, &rings.cq}};

    assert_ok(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
    return rings;
}

static struct rings connect_rings(struct side *a, struct side *b)
{
    a->recv_cq = a->send_cq;
    connect_pair(a, b, IBV_QPT_RC);
    return take_rings(a);
}

static uint8_t *add(struct request *request, uint32_t size)
{
    uint32_t start = request->length ? request->length : UNIT;

    request->length = (start + size + UNIT - 1) / UNIT * UNIT;
    return request->bytes + start;
}

static void add_pointer(struct request *request, const struct side *side, uint32_t offset,
                        uint32_t length)
{
    struct mlx5_wqe_data_seg segment;

    mlx5dv_set_data_seg(&segment, length, side->region.lkey, side->base + offset);
    memcpy(add(request, UNIT), &segment, UNIT);
}

static void add_inline(struct request *request, const void *bytes, uint32_t length)
{
    uint32_t count = htobe32(length | MLX5_INLINE_SEG);
    uint8_t *segment = add(request, sizeof(count) + length);

    memcpy(segment, &count, sizeof(count));
    memcpy(segment + sizeof(count), bytes, length);
}

static struct request remote_request(uint8_t opcode, const struct side *peer, uint32_t offset)
{
    struct request request = {.opcode = opcode};
    struct mlx5_wqe_raddr_seg remote = {htobe64(peer->base + offset), htobe32(peer->region.rkey),
                                        0};

    memcpy(add(&request, UNIT), &remote, UNIT);
    return request;
}

/* Returns the request's index. */
static uint32_t post(struct rings *rings, struct request request)
{
    uint32_t index = rings->sent, length = request.length ? request.length : UNIT;
    struct mlx5_wqe_ctrl_seg control = {0};

    mlx5dv_set_ctrl_seg(&control, (uint16_t)index, request.opcode, 0, rings->side->qp_num,
                        request.unsignalled ? 0 : MLX5_WQE_CTRL_CQ_UPDATE, (uint8_t)(length / UNIT),
                        0, 0);
    memcpy(request.bytes, &control, sizeof(control));
    for (uint32_t offset = 0; offset < length; offset += BLOCK)
        memcpy((uint8_t *)rings->qp.sq.buf + rings->sent++ % rings->qp.sq.wqe_cnt * BLOCK,
               request.bytes + offset, BLOCK);
    atomic_store((_Atomic uint32_t *)&rings->qp.dbrec[MLX5_SND_DBR], htobe32(rings->sent & 0xffff));
    atomic_store((_Atomic uint32_t *)rings->qp.bf.reg + 1, control.qpn_ds);
    return index;
}

static struct mlx5_cqe64 *peek(const struct rings *rings)
{
    const struct mlx5dv_cq *cq = &rings->cq;
    struct mlx5_cqe64 *entry =
        (struct mlx5_cqe64 *)((uint8_t *)cq->buf +
                              (rings->completed % cq->cqe_cnt + 1) * cq->cqe_size) -
        1;
    uint8_t last = be32toh(atomic_load((_Atomic uint32_t *)(entry + 1) - 1)) & 0xff;

    return last >> 4 != MLX5_CQE_INVALID && (last & 1) == rings->completed / cq->cqe_cnt % 2 ? entry
                                                                                             : NULL;
}

static struct mlx5_cqe64 expect_entry(struct rings *rings, uint8_t opcode, uint32_t index)
{
    wait_until(peek(rings));
    struct mlx5_cqe64 entry = *peek(rings);

    atomic_store((_Atomic uint32_t *)rings->cq.dbrec, htobe32(++rings->completed));
    assert_int_equal(mlx5dv_get_cqe_opcode(&entry), opcode);
    assert_int_equal(be16toh(entry.wqe_counter), index & 0xffff);
    assert_int_equal(be32toh(entry.sop_drop_qpn) & 0xffffff, rings->side->qp_num);
    return entry;
}

static void carry_out(struct rings *rings, struct request request)
{
    struct mlx5_cqe64 entry = expect_entry(rings, MLX5_CQE_REQ, post(rings, request));

    assert_int_equal(be32toh(entry.sop_drop_qpn) >> 24, request.opcode);
}

static void write_by_hand(struct rings *rings, uint32_t offset, uint32_t length)
{
    struct request request = remote_request(MLX5_OPCODE_RDMA_WRITE, rings->side->peer, offset);

    add_pointer(&request, rings->side, offset, length);
    carry_out(rings, request);
}

TEST(mlx5_hand_filled_requests_of_every_size_go_round, BOTH)
{
    a->init.cap = (struct ibv_qp_cap){8, 1, 1, 1, 0};
    struct rings rings = connect_rings(a, b);
    uint32_t offset = 0;

    fill(a, 0, a->size, 1);
    for (uint32_t length = 1; length <= 988; offset += length, length += 7) {
        struct request request = remote_request(MLX5_OPCODE_RDMA_WRITE, b, offset);

        add_inline(&request, a->memory + offset, length);
        carry_out(&rings, request);
    }
    assert_true(rings.sent > 4 * rings.qp.sq.wqe_cnt);
    expect_filled(b, 0, offset, 1);
    expect_zeros(b, offset, 64);
}

TEST(mlx5_inline_data_and_pointers_mix_in_any_order, BOTH)
{
    struct rings rings = connect_rings(a, b);
    static const uint32_t lengths[] = {5, 70000, 13, 1, 3000};

    fill(a, 0, a->size, 2);
    for (uint32_t choice = 0; choice < 16; choice++) {
        struct request request = {.opcode = MLX5_OPCODE_SEND};
        uint32_t offset = 0, inlined = (choice & 1) | (choice & 6) << 1;

        for (uint32_t i = 0; i < COUNT(lengths) - (choice >> 3); offset += lengths[i++]) {
            if (inlined >> i & 1)
                add_inline(&request, a->memory + offset, lengths[i]);
            else
                add_pointer(&request, a, offset, lengths[i]);
        }
        memset(b->memory, 0, b->size);
        post_recv(b, .length = b->size);
        carry_out(&rings, request);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, offset);
        expect_filled(b, 0, offset, 2);
    }
}

/* The second needs more room in the core than the QP was made with, while the first is not done. */
TEST(mlx5_large_request_waits_behind_one_that_is_not_done, BOTH)
{
    struct rings rings = connect_rings(a, b);
    struct request first = {.opcode = MLX5_OPCODE_SEND}, second = first;

    fill(a, 0, 100000, 3);
    add_inline(&first, a->memory, 8);
    add_pointer(&first, a, 8, 100000 - 8);
    add_inline(&second, a->memory, 900);
    uint32_t indices[] = {post(&rings, first), post(&rings, second)};

    settle();
    post_recv(b, .length = 100000);
    post_recv(b, .offset = 100000, .length = 900);
    expect_entry(&rings, MLX5_CQE_REQ, indices[0]);
    expect_entry(&rings, MLX5_CQE_REQ, indices[1]);
    expect_filled(b, 0, 100000, 3);
    assert_memory_equal(b->memory + 100000, a->memory, 900);
}

TEST(mlx5_hand_filled_receive_gets_a_message, BOTH)
{
    struct rings rings = connect_rings(a, b);
    struct mlx5_wqe_data_seg *list = rings.qp.rq.buf;

    mlx5dv_set_data_seg(list, 500, a->region.lkey, a->base + 64);
    mlx5dv_set_data_seg(list + 1, 0, MLX5_INVALID_LKEY, 0);
    atomic_store((_Atomic uint32_t *)&rings.qp.dbrec[MLX5_RCV_DBR], htobe32(1));
    fill(b, 0, 300, 4);
    succeed(b, IBV_WR_SEND_WITH_IMM, .length = 300, .immediate = htobe32(0xfeed),
            .flags = IBV_SEND_SOLICITED);
    struct mlx5_cqe64 entry = expect_entry(&rings, MLX5_CQE_RESP_SEND_IMM, 0);

    assert_int_equal(be32toh(entry.byte_cnt), 300);
    assert_int_equal(be32toh(entry.imm_inval_pkey), 0xfeed);
    assert_true(mlx5dv_get_cqe_se(&entry));
    expect_filled(a, 64, 300, 4);
}

TEST(mlx5_thread_domains_have_doorbells_of_their_own, 0)
{
    void *registers[5];

    for (size_t i = 0; i < COUNT(registers); i++) {
        struct ibv_td *domain = ibv_alloc_td(a->context, &(struct ibv_td_init_attr){0});
        struct ibv_pd *pd = a->pd;

        assert_non_null(domain);
        a->pd = ibv_alloc_parent_domain(
            a->context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = domain});
        a->send_cq = ibv_create_cq(a->context, 4, NULL, NULL, 0);
        struct rings rings = connect_rings(a, b);

        a->pd = pd;
        registers[i] = rings.qp.bf.reg;
        assert_true(i == 0 || registers[i] != registers[i - 1]);
        fill(a, 0, 8, (uint32_t)i);
        write_by_hand(&rings, 0, 8);
        expect_filled(b, 0, 8, (uint32_t)i);
    }
}

TEST(mlx5_wide_entries_go_round_a_cq_that_ignores_overrun, 0)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 3,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};
    struct mlx5dv_cq_init_attr wide = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                       .cqe_size = 128};
    uint32_t unseen;

    a->send_cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(a->context, &attr, &wide));
    struct rings rings = connect_rings(a, b);

    assert_int_equal(rings.cq.cqe_size, 128);
    rings.cq.dbrec = &unseen;
    for (uint32_t i = 0; i < 3 * rings.cq.cqe_cnt; i++)
        carry_out(&rings, (struct request){.opcode = MLX5_OPCODE_NOP});
    expect_no_event(a);
}

static void arm_and_expect_event(struct rings *rings, uint32_t record, bool first_completes)
{
    struct request nothing = {.opcode = MLX5_OPCODE_NOP};
    struct ibv_cq *cq;
    void *context;
    uint32_t index = first_completes ? post(rings, nothing) : 0;

    wait_until(!first_completes || peek(rings));
    atomic_store((_Atomic uint32_t *)&rings->cq.dbrec[1], htobe32(record));
    atomic_store((_Atomic uint32_t *)((uint8_t *)rings->cq.cq_uar + MLX5_CQ_DOORBELL) + 1,
                 htobe32(rings->cq.cqn));
    if (!first_completes)
        index = post(rings, nothing);
    assert_int_equal(poll(&(struct pollfd){rings->side->channel->fd, POLLIN, 0}, 1, 30000), 1);
    assert_ok(ibv_get_cq_event(rings->side->channel, &cq, &context));
    ibv_ack_cq_events(cq, 1);
    expect_entry(rings, MLX5_CQE_REQ, index);
}

/* The first record is all zeros. */
TEST(mlx5_hand_armed_cq_notifies_once_for_each_request, 0)
{
    struct rings rings = connect_rings(a, b);

    arm_and_expect_event(&rings, 0, true);
    arm_and_expect_event(&rings, 1U << 28 | 1, false);
    carry_out(&rings, (struct request){.opcode = MLX5_OPCODE_NOP});
    settle();
    assert_false(is_readable(a->channel->fd));
}

TEST(mlx5_hand_filled_request_is_signalled_only_if_it_says_so, 0)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    a->init.sq_sig_all = 1;
    struct rings rings = connect_rings(a, b);

    post(&rings, (struct request){.opcode = MLX5_OPCODE_NOP, .unsignalled = true});
    carry_out(&rings, (struct request){.opcode = MLX5_OPCODE_NOP});
    assert_ok(ibv_query_qp(a->qp, &attr, IBV_QP_CAP, &init));
    assert_true(init.sq_sig_all);
}

TEST(mlx5_hand_read_completion_has_its_time_whoever_polled_before, 0)
{
    const struct request nothing = {.opcode = MLX5_OPCODE_NOP};

    expect_no_completion(a);
    struct rings rings = connect_rings(a, b);

    for (int round = 0; round < 2; round++) {
        assert_int_not_equal(expect_entry(&rings, MLX5_CQE_REQ, post(&rings, nothing)).timestamp,
                             0);
        assert_int_equal(ibv_poll_cq(b->send_cq, 1, &(struct ibv_wc){0}), 0);
    }
}

TEST(mlx5_hand_filled_receive_is_flushed_with_no_doorbell, 0)
{
    struct rings rings = connect_rings(a, b);

    move_to(a, IBV_QPS_ERR);
    for (uint32_t i = 0; i < 2; i++) {
        mlx5dv_set_data_seg((void *)((uint8_t *)rings.qp.rq.buf + i * rings.qp.rq.stride), 0,
                            MLX5_INVALID_LKEY, 0);
        atomic_store((_Atomic uint32_t *)&rings.qp.dbrec[MLX5_RCV_DBR], htobe32(i + 1));
        expect_entry(&rings, MLX5_CQE_RESP_ERR, i);
    }
}

/* With no doorbell, the adapter finds the record only as it writes the next completion. */
static void write_arm_record(struct side *side, void *unused)
{
    struct mlx5dv_cq cq = {0};

    (void)unused;
    assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {side->recv_cq, &cq}}, MLX5DV_OBJ_CQ));
    cq.dbrec[1] = cq.dbrec[0];
}

TEST(mlx5_hand_armed_cq_keeps_a_burst_in_order, APART)
{
    connect_pair(a, b, IBV_QPT_UD);
    expect_delivery(a, b);
    for (int round = 0; round < 10; round++) {
        for (uint32_t i = 0; i < 8; i++)
            post_recv(b, .length = KIB);
        side_call(b, write_arm_record, NULL, 0);
        side_stop(b);
        for (uint32_t i = 0; i < 8; i++)
            succeed(a, IBV_WR_SEND_WITH_IMM, .length = 8, .immediate = i);
        side_continue(b);
        for (uint32_t i = 0; i < 8; i++)
            assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).imm_data, i);
    }
}

/* The request before a corrupt one succeeds, and the one after it is flushed. */
static void expect_refusal(struct side *a, struct side *b, struct request corrupt,
                           const char *cause)
{
    struct rings rings = connect_rings(a, b);
    struct mlx5_err_cqe error;

    write_by_hand(&rings, 0, 8);
    struct mlx5_cqe64 entry = expect_entry(&rings, MLX5_CQE_REQ_ERR, post(&rings, corrupt));

    memcpy(&error, &entry, sizeof(error));
    assert_int_equal(error.syndrome, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    entry = expect_entry(&rings, MLX5_CQE_REQ_ERR, post(&rings, (struct request){0}));
    memcpy(&error, &entry, sizeof(error));
    assert_int_equal(error.syndrome, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    expect_explanation(cause);
}

TEST(mlx5_corrupt_opcode, 0)
{
    expect_refusal(a, b, (struct request){.opcode = MLX5_OPCODE_MMO}, "opcode 0x2f");
}

TEST(mlx5_corrupt_size_cuts_a_segment, 0)
{
    expect_refusal(a, b, remote_request(MLX5_OPCODE_ATOMIC_FA, b, 0), "before its atomic segment");
}

TEST(mlx5_corrupt_inline_data_passes_the_end, 0)
{
    struct request request = {.opcode = MLX5_OPCODE_SEND};

    add_inline(&request, a->memory, 40);
    request.length -= UNIT;
    expect_refusal(a, b, request, "40 inline bytes");
}

TEST(mlx5_corrupt_read_has_inline_data, 0)
{
    struct request request = remote_request(MLX5_OPCODE_RDMA_READ, b, 0);

    add_inline(&request, a->memory, 8);
    expect_refusal(a, b, request, "brings data back");
}
