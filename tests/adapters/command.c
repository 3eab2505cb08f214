/* Commands that no stock provider sends, written straight to the uverbs file. */
#include "adapters.h"

#include <fcntl.h>
#include <rdma/mlx4-abi.h>
#include <sys/mman.h>

#define RING_BYTES (64 * KIB)

int send_command(int fd, uint32_t number, const void *request, size_t size, size_t response_size)
{
    struct {
        struct ib_uverbs_cmd_hdr header;
        uint8_t body[256];
    } command = {.header = {number, (uint16_t)(size / 4 + 2), (uint16_t)(response_size / 4)}};

    memcpy(command.body, request, size);
    return write(fd, &command, sizeof(command.header) + size) < 0 ? errno : 0;
}

unsigned abi_version(void)
{
    char text[16] = "";
    int fd = open("/sys/class/infiniband_verbs/uverbs0/abi_version", O_RDONLY | O_CLOEXEC);

    assert_true(read(fd, text, sizeof(text) - 1) > 0);
    close(fd);
    return (unsigned)strtoul(text, NULL, 10);
}

static int open_uverbs(void)
{
    int fd = open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC);

    assert_true(fd >= 0);
    return fd;
}

static int get_context(int fd, void *response, size_t size)
{
    return send_command(fd, IB_USER_VERBS_CMD_GET_CONTEXT, &(uint64_t){(uintptr_t)response},
                        sizeof(uint64_t), size);
}

TEST(mlx4_context_has_the_layout_of_its_version, 0)
{
    /* Two words for every driver, then two or four of mlx4's, then one that is not ours. */
    uint32_t words[7];
    bool newest = abi_version() == 4;
    uint32_t *driver = words + 2;

    memset(words, 0xee, sizeof(words));
    assert_ok(get_context(open_uverbs(), words, newest ? 24 : 16));
    if (newest) {
        assert_int_equal(*driver++, MLX4_USER_DEV_CAP_LARGE_CQE);
        assert_int_equal(words[5], 64);
    }
    struct mlx4_ib_alloc_ucontext_resp_v3 shared;

    memcpy(&shared, driver, sizeof(shared));
    assert_int_equal(shared.qp_tab_size, 32768);
    assert_int_equal(shared.bf_reg_size, 512);
    assert_int_equal(shared.bf_regs_per_page, 8);
    assert_int_equal(words[newest ? 6 : 4], 0xeeeeeeee);
}

TEST(mlx4_context_is_of_version_3_for_a_provider_that_has_room_for_no_more, 0)
{
    struct {
        uint8_t shared[sizeof(struct ib_uverbs_get_context_resp)];
        struct mlx4_ib_alloc_ucontext_resp_v3 driver;
    } answer;
    uint8_t *ring =
        mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint32_t made[4];
    struct ib_uverbs_create_cq shared = {(uintptr_t)made, .cqe = 3, .comp_channel = -1};
    struct mlx4_ib_create_cq driver = {(uintptr_t)ring, (uintptr_t)ring + RING_BYTES - 8};
    uint8_t request[sizeof(shared) + sizeof(driver)];
    int fd = open_uverbs();

    assert_ok(get_context(fd, &answer, sizeof(answer)));
    assert_int_equal(answer.driver.qp_tab_size, 32768);
    assert_int_equal(answer.driver.bf_reg_size, 512);
    assert_int_equal(answer.driver.bf_regs_per_page, 8);

    /* Such a provider knows only completions of 32 bytes, whose last has the owner bit. */
    memcpy(mempcpy(request, &shared, sizeof(shared)), &driver, sizeof(driver));
    assert_ok(
        send_command(fd, IB_USER_VERBS_CMD_CREATE_CQ, request, sizeof(request), sizeof(made)));
    for (uint32_t i = 0; i < 8; i++)
        assert_int_equal(ring[32 * i + 31], i < 4 ? MLX4_CQE_OWNER_MASK : 0);
}

TEST(both_find_no_object_to_destroy_by_an_unknown_handle, 0)
{
    create_srq(a, 1);
    create_qp(a, IBV_QPT_RC);
    uint32_t *const handles[] = {&a->pd->handle, &a->region.mr->handle, &a->send_cq->handle,
                                 &a->srq->handle, &a->qp->handle};

    for (size_t i = 0; i < COUNT(handles); i++)
        *handles[i] += 1000;
    assert_int_equal(ibv_dealloc_pd(a->pd), ENOENT);
    assert_int_equal(ibv_dereg_mr(a->region.mr), ENOENT);
    assert_int_equal(ibv_destroy_cq(a->send_cq), ENOENT);
    assert_int_equal(ibv_destroy_srq(a->srq), ENOENT);
    assert_int_equal(ibv_destroy_qp(a->qp), ENOENT);
}

TEST(mlx4_xrc_domain_has_a_number_for_older_providers, 0)
{
    uint32_t response[3] = {0xee, 0xee, 0xee};
    struct ib_uverbs_open_xrcd request = {(uintptr_t)response, UINT32_MAX, O_CREAT};

    assert_ok(send_command(a->context->cmd_fd, IB_USER_VERBS_CMD_OPEN_XRCD, &request,
                           sizeof(request), sizeof(response)));
    assert_int_equal(response[1], response[0]);
    assert_int_equal(response[2], 0);
}

/* Makes an RC QP whose rings the provider does not know. */
static int create_own_qp(struct side *side, struct ibv_qp_cap cap, struct mlx4_ib_create_qp *driver,
                         struct ib_uverbs_create_qp_resp *response)
{
    struct ib_uverbs_create_qp shared = {.response = (uintptr_t)response,
                                         .pd_handle = side->pd->handle,
                                         .send_cq_handle = side->send_cq->handle,
                                         .recv_cq_handle = side->send_cq->handle,
                                         .max_send_wr = cap.max_send_wr,
                                         .max_send_sge = cap.max_send_sge,
                                         .max_recv_wr = 1,
                                         .max_recv_sge = 1,
                                         .qp_type = IBV_QPT_RC};
    uint8_t request[sizeof(shared) + sizeof(*driver)];

    if (!driver->buf_addr) {
        driver->buf_addr = (uintptr_t)mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        driver->db_addr = driver->buf_addr + RING_BYTES - 8;
    }
    memcpy(request, &shared, sizeof(shared));
    memcpy(request + sizeof(shared), driver, sizeof(*driver));
    return send_command(side->context->cmd_fd, IB_USER_VERBS_CMD_CREATE_QP, request,
                        sizeof(request), sizeof(*response));
}

static void connect_own_qp(struct side *a, struct side *b, uint32_t handle)
{
    create_qp(b, IBV_QPT_RC);
    aim_at(b, a);
    advance_to(b, IBV_QPS_RTS);
    struct ib_uverbs_modify_qp request = {
        .dest = {.dlid = b->port.lid, .hop_limit = 1, .is_global = 1, .port_num = 1},
        .qp_handle = handle,
        .sq_psn = a->attr.sq_psn,
        .dest_qp_num = b->qp_num,
        .path_mtu = IBV_MTU_1024,
        .port_num = 1,
        .timeout = 18};

    memcpy(request.dest.dgid, b->gid.raw, sizeof(b->gid.raw));
    for (request.qp_state = IBV_QPS_INIT; request.qp_state <= IBV_QPS_RTS; request.qp_state++) {
        request.attr_mask = required_mask(IBV_QPT_RC, request.qp_state);
        assert_ok(send_command(a->context->cmd_fd, IB_USER_VERBS_CMD_MODIFY_QP, &request,
                               sizeof(request), 0));
    }
}

static struct hand connect_own_ring(struct side *a, struct side *b, struct ibv_qp_cap cap,
                                    struct mlx4_ib_create_qp driver)
{
    struct ib_uverbs_create_qp_resp response;
    struct hand hand = hand_take(a);

    assert_ok(create_own_qp(a, cap, &driver, &response));
    a->qp_num = response.qpn;
    hand.qp = (struct mlx4dv_qp){.sdb = (void *)((uint8_t *)hand.cq.cq_uar + MLX4_SEND_DOORBELL),
                                 .doorbell_qpn = htobe32(response.qpn << 8),
                                 .sq = {1U << driver.log_sq_bb_count, driver.log_sq_stride, 0},
                                 .buf.buf = (void *)(uintptr_t)driver.buf_addr};
    for (uint32_t i = 0; i < hand.qp.sq.wqe_cnt; i++)
        ((uint8_t *)hand.qp.buf.buf)[i << driver.log_sq_stride] = 0x80;
    connect_own_qp(a, b, response.qp_handle);
    return hand;
}

/* Writes `count` words, each from a segment of its own. */
static void write_words(struct hand *hand, uint32_t count, uint32_t seed)
{
    struct side *side = hand->side;
    struct entry entry = {.opcode = MLX4_OPCODE_RDMA_WRITE};
    uint32_t index = hand->sent;

    fill(side, 0, count * 8, seed);
    entry_add_remote(&entry, side->peer, 0);
    for (uint32_t i = 0; i < count; i++)
        entry_add_data(&entry, side, i * 8, 8);
    hand_post(hand, &entry);
    hand_expect_send(hand, MLX4_OPCODE_RDMA_WRITE, index);
    expect_filled(side->peer, 0, count * 8, seed);
}

TEST(mlx4_prefetching_takes_headroom_unless_turned_off, 0)
{
    struct ib_uverbs_create_qp_resp response;
    struct ibv_qp_cap cap = {.max_send_wr = 4, .max_send_sge = 1};
    struct mlx4_ib_create_qp driver = {.log_sq_bb_count = 6, .log_sq_stride = 6};

    assert_ok(create_own_qp(a, cap, &driver, &response));
    assert_int_equal(response.max_send_wr, 64 - 33);
    driver.sq_no_prefetch = 1;
    assert_ok(create_own_qp(a, cap, &driver, &response));
    assert_int_equal(response.max_send_wr, abi_version() == 2 ? 64 - 33 : 64);

    driver = (struct mlx4_ib_create_qp){.log_sq_bb_count = 2, .log_sq_stride = 6};
    assert_int_equal(create_own_qp(a, cap, &driver, &response), EINVAL);
    driver.sq_no_prefetch = 1;
    if (abi_version() == 2) {
        assert_int_equal(create_own_qp(a, cap, &driver, &response), EINVAL);
        return;
    }
    struct hand hand = connect_own_ring(a, b, cap, driver);

    for (uint32_t i = 0; i < 10; i++)
        write_words(&hand, 2, i);
}

TEST(mlx4_reserved_bytes_gain_their_meaning_in_version_4, 0)
{
    struct ib_uverbs_create_qp_resp response;
    struct mlx4_ib_create_qp driver = {
        .log_sq_bb_count = 6, .log_sq_stride = 6, .inl_recv_sz = UINT32_MAX};

    assert_int_equal(create_own_qp(a, (struct ibv_qp_cap){0}, &driver, &response),
                     abi_version() == 4 ? EOPNOTSUPP : 0);
}

TEST(mlx4_request_takes_several_blocks_and_wraps, 0)
{
    struct hand hand =
        connect_own_ring(a, b, (struct ibv_qp_cap){.max_send_wr = 1, .max_send_sge = 18},
                         (struct mlx4_ib_create_qp){.log_sq_bb_count = 6, .log_sq_stride = 6});

    for (uint32_t i = 0; i < 40; i++)
        write_words(&hand, 18, i);
    assert_int_equal(hand.sent, 40 * 5);
}

TEST(mlx4_every_stride_works, 0)
{
    for (uint8_t stride = 6; stride <= 10; stride++) {
        a->send_cq = ibv_create_cq(a->context, 4, NULL, NULL, 0);
        struct mlx4_ib_create_qp driver = {.log_sq_bb_count = 12 - stride, .log_sq_stride = stride};
        struct hand hand = connect_own_ring(a, b, (struct ibv_qp_cap){.max_send_wr = 1}, driver);

        for (uint32_t i = 0; i < 6; i++)
            write_words(&hand, stride == 10 ? 32 : (1U << stride) / UNIT - 2, stride + i);
    }
}

TEST(mlx4_bad_rings_are_refused, 0)
{
    static const struct {
        struct mlx4_ib_create_qp driver;
        int error;
    } cases[] = {
        {{.log_sq_bb_count = 8, .log_sq_stride = 5}, EINVAL},
        {{.log_sq_bb_count = 2, .log_sq_stride = 11}, EINVAL},
        {{.log_sq_bb_count = 200, .log_sq_stride = 6}, EINVAL},
        {{.buf_addr = 4100, .log_sq_bb_count = 6, .log_sq_stride = 6}, EINVAL},
        {{.buf_addr = 4096, .log_sq_bb_count = 6, .log_sq_stride = 6}, EFAULT},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct ib_uverbs_create_qp_resp response;
        struct mlx4_ib_create_qp driver = cases[i].driver;

        assert_int_equal(create_own_qp(a, (struct ibv_qp_cap){0}, &driver, &response),
                         cases[i].error);
    }
}

TEST(both_check_the_framing_of_commands, 0)
{
    int fd = open_uverbs();
    uint32_t response[8];
    uint64_t address = (uintptr_t)response, nowhere = 8;
    const uint32_t alloc_pd = IB_USER_VERBS_CMD_ALLOC_PD;

    assert_int_equal(send_command(fd, alloc_pd, &address, 8, 12), EINVAL);
    assert_ok(get_context(fd, response, sizeof(response)));
    assert_int_equal(get_context(fd, response, sizeof(response)), EINVAL);
    assert_int_equal(send_command(fd, alloc_pd, &address, 4, 12), ENOSPC);
    assert_int_equal(send_command(fd, alloc_pd, &address, 8, 0), ENOSPC);
    assert_int_equal(send_command(fd, alloc_pd, response, 10, 12), EINVAL);
    assert_int_equal(send_command(fd, alloc_pd, &nowhere, 8, 12), EFAULT);
    assert_int_equal(send_command(fd, 200, &address, 8, 12), EOPNOTSUPP);
    assert_int_equal(send_command(fd, IB_USER_VERBS_CMD_FLAG_EXTENDED | 1, &address, 8, 0), EINVAL);
    assert_ok(send_command(fd, alloc_pd, &address, 8, 12));
    assert_ok(close(fd));
}

TEST(both_check_handles, 0)
{
    int fd = a->context->cmd_fd;
    uint32_t handles[] = {a->send_cq->handle, 12345, UINT32_MAX};

    for (size_t i = 0; i < COUNT(handles); i++)
        assert_int_equal(send_command(fd, IB_USER_VERBS_CMD_DEALLOC_PD, &handles[i], 4, 0),
                         i == 0 ? EINVAL : ENOENT);
    assert_int_equal(send_command(fd, IB_USER_VERBS_CMD_DEALLOC_PD, &a->pd->handle, 4, 0), EBUSY);
    assert_non_null(strstr(captured_stderr(), "no PD of this context has the handle 12345"));

    struct ibv_comp_channel impostor = {.context = a->context, .fd = a->context->async_fd};

    assert_refused(ibv_create_cq(a->context, 4, NULL, &impostor, 0), EBADF);
}
