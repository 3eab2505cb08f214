/* Indirect keys, and the DEVX that libmlx5 needs to make them. */
#include <infiniband/mlx5dv.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

static struct mlx5dv_mkey *make_key(struct side *side, uint32_t flags)
{
    struct mlx5dv_mkey_init_attr attr = {side->pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | flags,
                                         16};
    struct mlx5dv_mkey *key = mlx5dv_create_mkey(&attr);

    assert_non_null(key);
    return key;
}

/* Side `a` gets a QP that can configure keys. */
static void connect_for_keys(struct side *a, struct side *b)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = a->send_cq,
        .recv_cq = a->recv_cq,
        .cap = {16, 16, 2, 2, 256},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = a->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_LOCAL_INV};
    struct mlx5dv_qp_init_attr vendor = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                         .send_ops_flags = MLX5DV_QP_EX_WITH_MR_LIST |
                                                           MLX5DV_QP_EX_WITH_MR_INTERLEAVED};

    a->qp = mlx5dv_create_qp(a->context, &attr, &vendor);
    assert_non_null(a->qp);
    a->qp_num = a->qp->qp_num;
    a->init.qp_type = IBV_QPT_RC;
    create_qp(b, IBV_QPT_RC);
    aim_at(a, b);
    aim_at(b, a);
    advance_to(a, IBV_QPS_RTS);
    advance_to(b, IBV_QPS_RTS);
}

static struct mlx5dv_qp_ex *start(struct side *side)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);

    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    return mlx5dv_qp_ex_from_ibv_qp_ex(qp);
}

static void finish(struct side *side)
{
    assert_ok(ibv_wr_complete(ibv_qp_to_qp_ex(side->qp)));
    assert_int_equal(expect_send(side, IBV_WC_SUCCESS).opcode, MLX5DV_WC_UMR);
}

static void set_list(struct side *side, struct mlx5dv_mkey *key, uint32_t access,
                     struct ibv_sge *list, uint16_t count)
{
    mlx5dv_wr_mr_list(start(side), key, access, count, list);
    finish(side);
}

/* A key for the side's first 64 bytes. */
static struct mlx5dv_mkey *plain_key(struct side *side, uint32_t flags, uint32_t access)
{
    struct mlx5dv_mkey *key = make_key(side, flags);

    set_list(side, key, access, &(struct ibv_sge){side->base, 64, side->region.lkey}, 1);
    return key;
}

#define THROUGH(key) .rkey = (key)->rkey, .zero_based = true

TEST(mlx5_list_joins_pieces_for_a_peer, BOTH)
{
    connect_for_keys(a, b);
    struct mlx5dv_mkey *key = make_key(a, 0);
    struct region other = register_region(a, 0, 8, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_sge list[] = {{a->base + 100000, 70000, a->region.lkey},
                             {a->base, 8, other.lkey},
                             {a->base + 4097, 3, a->region.lkey}};

    set_list(a, key, FULL_ACCESS, list, COUNT(list));
    fill(b, 0, 70011, 1);
    succeed(b, IBV_WR_RDMA_WRITE, .length = 70011, THROUGH(key));
    expect_filled(a, 100000, 70000, 1);
    assert_memory_equal(a->memory, b->memory + 70000, 8);
    assert_memory_equal(a->memory + 4097, b->memory + 70008, 3);
    expect_zeros(a, 8, 4089);

    succeed(b, IBV_WR_RDMA_READ, .offset = 100000, .length = 70011, THROUGH(key));
    expect_filled(b, 100000, 70011, 1);
    uint64_t before = *word_at(a, 0);

    succeed(b, ATOMIC_ADD, .compare_add = 5, .remote_address = 70000, THROUGH(key));
    assert_int_equal(*word_at(a, 0), before + 5);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_READ, .length = 70012, THROUGH(key));
}

TEST(mlx5_pattern_gathers_a_message, BOTH)
{
    enum {
        REPEATS = 300,
        HEAD = 8,
        BODY = 100,
        GAP = 28,
        BODIES = 10000
    };
    connect_for_keys(a, b);
    struct mlx5dv_mkey *key = make_key(a, 0);
    struct mlx5dv_mr_interleaved pattern[] = {{a->base, HEAD, 0, a->region.lkey},
                                              {a->base + BODIES, BODY, GAP, a->region.lkey}};

    mlx5dv_wr_mr_interleaved(start(a), key, 0, REPEATS, COUNT(pattern), pattern);
    finish(a);
    fill(a, 0, a->size, 2);
    post_recv(b, .length = b->size);
    struct ibv_sge all = {0, REPEATS * (HEAD + BODY), key->lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &all, .num_sge = 1, .opcode = IBV_WR_SEND};

    assert_ok(ibv_post_send(a->qp, &wr, &bad));
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, all.length);
    for (size_t i = 0; i < REPEATS; i++) {
        const uint8_t *got = b->memory + i * (HEAD + BODY);

        assert_memory_equal(got, a->memory + i * HEAD, HEAD);
        assert_memory_equal(got + HEAD, a->memory + BODIES + i * (BODY + GAP), BODY);
    }
}

TEST(mlx5_key_permits_nothing_until_it_is_configured, 0)
{
    connect_for_keys(a, b);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_READ, .length = 1, THROUGH(make_key(a, 0)));
}

TEST(mlx5_key_has_only_its_own_rights, 0)
{
    connect_for_keys(a, b);
    struct mlx5dv_mkey *key = plain_key(a, 0, IBV_ACCESS_REMOTE_READ);

    succeed(b, IBV_WR_RDMA_READ, .length = 64, THROUGH(key));
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 1, THROUGH(key));
}

/* As fast registration does: one key serves one transfer after another, each under a new tag. */
TEST(mlx5_key_is_invalidated_and_registered_again, 0)
{
    connect_for_keys(a, b);
    struct mlx5dv_mkey *key = plain_key(
        a, MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG | MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE,
        FULL_ACCESS);
    uint32_t first = key->rkey;

    post_recv(a, .length = 8);
    succeed(b, IBV_WR_SEND_WITH_INV, .immediate = key->rkey);
    assert_int_equal(expect_recv(a, IBV_WC_SUCCESS).invalidated_rkey, first);
    key->lkey = key->rkey = ibv_inc_rkey(first);
    set_list(a, key, FULL_ACCESS, &(struct ibv_sge){a->base + 64, 8, a->region.lkey}, 1);
    fill(b, 0, 8, 3);
    succeed(b, IBV_WR_RDMA_WRITE, .length = 8, THROUGH(key));
    expect_filled(a, 64, 8, 3);

    succeed(a, IBV_WR_LOCAL_INV, .immediate = key->rkey, .no_sge = true);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, THROUGH(key));
    expect_explanation("has been invalidated");
}

TEST(mlx5_peer_invalidates_a_key_only_if_allowed, 0)
{
    connect_for_keys(a, b);
    post_recv(a, .length = 8);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_SEND_WITH_INV,
            .immediate = plain_key(a, 0, FULL_ACCESS)->rkey);
    expect_explanation("without the right for a peer to invalidate it");
}

TEST(mlx5_key_over_a_deregistered_region_fails, 0)
{
    connect_for_keys(a, b);
    struct mlx5dv_mkey *key = make_key(a, 0);
    struct region region = register_region(a, 0, 64, IBV_ACCESS_LOCAL_WRITE);

    set_list(a, key, FULL_ACCESS, &(struct ibv_sge){a->base, 64, region.lkey}, 1);
    deregister(a, region);
    fill(b, 0, 64, 4);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 64, THROUGH(key));
    expect_zeros(a, 0, 64);
    expect_explanation("entry 0 of the indirect key");
}

TEST(mlx5_keys_nest_but_not_in_a_circle, 0)
{
    connect_for_keys(a, b);
    struct mlx5dv_mkey *inner = plain_key(a, 0, FULL_ACCESS), *outer = make_key(a, 0);

    set_list(a, outer, FULL_ACCESS, &(struct ibv_sge){16, 8, inner->lkey}, 1);
    fill(b, 0, 8, 5);
    succeed(b, IBV_WR_RDMA_WRITE, .length = 8, THROUGH(outer));
    expect_filled(a, 16, 8, 5);
    set_list(a, outer, FULL_ACCESS, &(struct ibv_sge){0, 8, outer->lkey}, 1);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 8, THROUGH(outer));
    expect_explanation("nested more than 4 deep");
}

TEST(mlx5_key_holds_its_pd, 0)
{
    a->pd = ibv_alloc_pd(a->context);
    struct mlx5dv_mkey *key = make_key(a, 0);

    assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
    assert_ok(mlx5dv_destroy_mkey(key));
    assert_ok(ibv_dealloc_pd(a->pd));
}

TEST(mlx5_devx_is_refused_with_its_cause, 0)
{
    uint8_t create_cq[64] = {0x04}, out[16];

    assert_string_equal(captured_stderr(), "");
    assert_refused(
        mlx5dv_devx_obj_create(a->context, create_cq, sizeof(create_cq), out, sizeof(out)),
        EOPNOTSUPP);
    assert_refused(mlx5dv_devx_umem_reg(a->context, a->memory, 4096, 0), EOPNOTSUPP);
    expect_explanation("a DEVX command failed with EOPNOTSUPP: the mlx5 adapter has no DEVX");
    assert_refused(
        mlx5dv_open_device(a->context->device,
                           &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX}),
        EOPNOTSUPP);
    expect_explanation("without MLX5DV_CONTEXT_FLAGS_DEVX");
    assert_non_null(mlx5dv_open_device(a->context->device, &(struct mlx5dv_context_attr){0}));
}

TEST(mlx5_child_shares_device_memory_with_its_parent, 0)
{
    struct ibv_alloc_dm_attr attr = {.length = 64};
    uint32_t word = 7;
    int status, ends[2];

    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid_t child = fork();

    if (child == 0) {
        struct ibv_dm *own = ibv_alloc_dm(a->context, &attr);

        _exit(!own || ibv_memcpy_to_dm(own, 0, &word, sizeof(word)) || write(ends[1], "", 1) != 1 ||
              read(ends[1], &status, 1) != 1 || ibv_memcpy_from_dm(&word, own, 0, sizeof(word)) ||
              word != 7 || ibv_free_dm(own));
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &status, 1), 1);
    struct ibv_dm *dm = ibv_alloc_dm(a->context, &attr);

    assert_non_null(dm);
    assert_ok(ibv_memcpy_to_dm(dm, 0, &(uint32_t){8}, sizeof(word)));
    assert_int_equal(write(ends[0], "", 1), 1);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(ibv_free_dm(dm));
    close(ends[0]);
}
