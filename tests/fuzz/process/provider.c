#include "provider.h"

#include <fcntl.h>
#include <rdma/mlx4-abi.h>
#include <rdma/mlx5-abi.h>
#include <rdma/qedr-abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <rdma/vmw_pvrdma-abi.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../support/dc_setup.h"
#include "mlx5.h"
#include "repeat.h"

#define ANSWER_SIZE        304
#define DRIVER_ANSWER_SIZE 16
#define PAGE               4096
#define RECORD_OFFSET      (PLOT_SIZE - 64) /* Of mlx4 and mlx5. */
#define DEPTH              4
#define SGES               3
#define COMPLETIONS        16

#define EVERY_RIGHT                                                                                \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |                   \
     IBV_ACCESS_REMOTE_ATOMIC)

struct headers {
    struct ib_uverbs_cmd_hdr first;
    struct ib_uverbs_ex_cmd_hdr second;
};

struct provider provider;

ssize_t provider_write(const struct process_file *file, struct bytes command)
{
    /* A plain request opens with its response's address, as the second header does. */
    struct headers headers;
    bytes_fill(command, &headers, sizeof(headers));
    size_t room = headers.first.command & IB_USER_VERBS_CMD_FLAG_EXTENDED
                      ? 8 * (headers.first.out_words + headers.second.provider_out_words)
                      : 4 * headers.first.out_words;
    uint8_t *copy = malloc(command.size);
    fuzz_require(copy);
    bytes_fill(command, copy, command.size);
    arena_expect((struct bytes){copy, command.size}, headers.second.response, room);
    ssize_t result = file->operations->write(file->state, file->fd, copy, command.size);
    arena_expect(NO_BYTES, 0, 0);
    free(copy);
    fuzz_require(result < 0 || result == (ssize_t)command.size);
    repeat_note_number(result);
    repeat_note(arena_at(ANSWER), ANSWER_SIZE + DRIVER_ANSWER_SIZE);
    return result;
}

int provider_ioctl(const struct process_file *file, struct bytes call)
{
    call.size = min_u64(call.size, ANSWER_SIZE);
    if (call.size > 0)
        arena_put(ANSWER, call);
    arena_expect(NO_BYTES, ARENA, ARENA_SIZE); /* Its attributes may point anywhere. */
    int result = file->operations->ioctl(file->state, file->fd, RDMA_VERBS_IOCTL, (void *)ANSWER);
    arena_expect(NO_BYTES, 0, 0);
    repeat_note(arena_at(ANSWER), ANSWER_SIZE);
    return result;
}

const void *provider_command(uint32_t number, struct bytes request, struct bytes for_driver)
{
    struct headers headers = {{number, (uint16_t)(request.size / 8), ANSWER_SIZE / 8},
                              {ANSWER, (uint16_t)(for_driver.size / 8), DRIVER_ANSWER_SIZE / 8, 0}};
    size_t size = sizeof(headers);
    if (!(number & IB_USER_VERBS_CMD_FLAG_EXTENDED)) {
        size = sizeof(headers.first);
        headers.first.in_words = (uint16_t)((size + request.size + for_driver.size) / 4);
        headers.first.out_words = ANSWER_SIZE / 4;
    }
    uint8_t bytes[256];
    memcpy(bytes, &headers, size);
    memcpy(bytes + size, request.data, request.size);
    memcpy(bytes + size + request.size, for_driver.data, for_driver.size);
    const struct bytes command = {bytes, size + request.size + for_driver.size};
    if (provider.observe)
        provider.observe(command);
    provider.result = provider_write(provider.file, command);
    return arena_at(ANSWER);
}

/* Copies the answer of a command that must have succeeded. */
static void keep(void *object, size_t size, const void *answer)
{
    fuzz_require(provider.result > 0);
    memcpy(object, answer, size);
}

#define KEEP(object, answer) keep(&(object), sizeof(object), answer)

/* A ring of pvrdma follows a page that has two records, and the second is that of receives. */
static struct queue queue_in(uint64_t plot, uint32_t count, uint32_t stride)
{
    if (provider.qedr && plot == PLOT(1))
        return (struct queue){plot, .count = PAGE / 32, .stride = 32};
    if (provider.qedr)
        return (struct queue){plot, plot + RECORD_OFFSET, .count = PAGE / 16, .stride = 16};
    if (provider.pvrdma)
        return (struct queue){plot + PAGE, plot + sizeof(uint64_t), .count = count,
                              .stride = stride};
    return (struct queue){plot, plot + RECORD_OFFSET, .count = count, .stride = stride};
}

/* Except on qedr, the request for an SRQ has the layout of that for a CQ. */
static struct bytes describe_ring(uint64_t plot)
{
    static struct mlx4_ib_create_cq mlx4;
    static struct pvrdma_create_cq pvrdma;
    static struct qedr_create_cq_ureq qedr_cq = {PLOT(1), PAGE};
    static struct qedr_create_srq_ureq qedr_srq = {PLOT(2) + RECORD_OFFSET, PLOT(2), PAGE};
    if (provider.qedr)
        return plot == PLOT(1) ? BYTES_OF(qedr_cq) : BYTES_OF(qedr_srq);
    if (provider.mlx5)
        return plot == PLOT(1)
                   ? mlx5_describe_cq(plot, plot + RECORD_OFFSET, provider.completions.stride)
                   : mlx5_describe_srq(plot, plot + RECORD_OFFSET);
    mlx4 = (struct mlx4_ib_create_cq){plot, plot + RECORD_OFFSET};
    pvrdma = (struct pvrdma_create_cq){plot, PLOT_SIZE, 0};
    return provider.pvrdma ? BYTES_OF(pvrdma) : BYTES_OF(mlx4);
}

static void make_cq(uint32_t options)
{
    int32_t channel;
    KEEP(channel, PLAIN(CREATE_COMP_CHANNEL, create_comp_channel, ANSWER));
    uint32_t adapter = options & ADAPTER_MASK,
             capacity = provider.qedr ? DEPTH : COMPLETIONS - !provider.pvrdma;
    const struct ib_uverbs_create_cq plain = {ANSWER, 1, capacity, .comp_channel = channel};
    const struct ib_uverbs_ex_create_cq extended = {
        1, capacity, .comp_channel = channel,
        .flags = provider.pvrdma || provider.qedr ? 0 : IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION};
    uint32_t stride = adapter == MLX4_VERSION_4 || adapter == PVRDMA ? 64 : 32;
    if (provider.mlx5)
        stride = options & BLOCKS_OF_128 ? 128 : 64;
    provider.completions = queue_in(PLOT(1), COMPLETIONS, stride);
    if (options & TIMESTAMPS)
        provider_command(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_CQ,
                         BYTES_OF(extended), describe_ring(PLOT(1)));
    else
        provider_command(IB_USER_VERBS_CMD_CREATE_CQ, BYTES_OF(plain), describe_ring(PLOT(1)));
    KEEP(provider.cq, arena_at(ANSWER));
}

static void make_regions(void)
{
    arena_fill(OPEN_MEMORY, 'o', REGION_SIZE);
    arena_fill(READABLE_MEMORY, 'r', REGION_SIZE);
    arena_fill(READABLE_MEMORY, 'R', sizeof(uint64_t)); /* So that a copy within it shows. */
    KEEP(provider.open, PLAIN(REG_MR, reg_mr, ANSWER, OPEN_MEMORY, REGION_SIZE, OPEN_MEMORY,
                              provider.pd, EVERY_RIGHT | IBV_ACCESS_MW_BIND));
    KEEP(provider.readable,
         PLAIN(REG_MR, reg_mr, ANSWER, READABLE_MEMORY, REGION_SIZE, READABLE_MEMORY, provider.pd,
               IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND));
    for (uint8_t i = 0; !provider.pvrdma && !provider.qedr && i < ARRAY_SIZE(provider.windows); i++)
        KEEP(provider.windows[i], PLAIN(ALLOC_MW, alloc_mw, ANSWER, provider.pd,
                                        .mw_type = (uint8_t)(IBV_MW_TYPE_1 + i)));
}

static void make_srq(void)
{
    uint32_t capacity = DEPTH - !provider.pvrdma;
    const struct ib_uverbs_create_srq plain = {ANSWER, 2, provider.pd, capacity, SGES, 0};
    const struct ib_uverbs_create_xsrq extended = {
        ANSWER, 2, IBV_SRQT_XRC, provider.pd, capacity, SGES, 0, 0, provider.xrcd, provider.cq};
    if (provider.type == IBV_QPT_XRC_SEND)
        provider_command(IB_USER_VERBS_CMD_CREATE_XSRQ, BYTES_OF(extended), describe_ring(PLOT(2)));
    else
        provider_command(IB_USER_VERBS_CMD_CREATE_SRQ, BYTES_OF(plain), describe_ring(PLOT(2)));
    KEEP(provider.srq, arena_at(ANSWER));
    provider.shared = queue_in(PLOT(2), DEPTH, 64);
}

static struct bytes lay_out_pvrdma_qp(int side)
{
    static struct pvrdma_create_qp request;
    uint64_t plot = PLOT(3 + side), receives = plot + PAGE + PAGE / 2;
    request = (struct pvrdma_create_qp){receives, plot, PAGE / 2, PAGE + PAGE / 2, 0};
    provider.sends[side] = (struct queue){plot + PAGE, plot, .count = DEPTH, .stride = 128};
    provider.receives[side] =
        (struct queue){receives, plot + sizeof(uint64_t), .count = DEPTH, .stride = 64};
    return BYTES_OF(request);
}

static struct bytes lay_out_mlx4_qp(int side, uint32_t options)
{
    static struct mlx4_ib_create_qp request;
    uint64_t plot = PLOT(3 + side);
    uint8_t log_stride = options & BLOCKS_OF_256 ? 8 : options & BLOCKS_OF_128 ? 7 : 6;
    /* Version 2 always prefetches, for which a ring of one page has room. */
    uint8_t log_count = (options & ADAPTER_MASK) == MLX4_VERSION_2 ? 12 - log_stride : 3;
    request =
        (struct mlx4_ib_create_qp){plot, plot + RECORD_OFFSET, log_count, log_stride, 1, 0, 0};
    provider.sends[side] =
        (struct queue){plot, .count = 1U << log_count, .stride = 1U << log_stride};
    provider.receives[side] = (struct queue){plot + (1U << (log_count + log_stride)),
                                             request.db_addr, .count = DEPTH, .stride = 64};
    return BYTES_OF(request);
}

static struct bytes lay_out_qedr_qp(int side)
{
    static struct qedr_create_qp_ureq request;
    uint64_t plot = PLOT(3 + side), pointer = PROVIDER_POINTER(side);
    request = (struct qedr_create_qp_ureq){
        (uint32_t)(pointer >> 32), (uint32_t)pointer, plot, PAGE, plot + PAGE, PAGE};
    provider.sends[side] = (struct queue){plot, .count = PAGE / 16, .stride = 16};
    provider.receives[side] = (struct queue){plot + PAGE, .count = PAGE / 16, .stride = 16};
    return BYTES_OF(request);
}

static bool is_target(int side)
{
    return side == 1 && (provider.type == IBV_QPT_XRC_SEND || provider.type == IBV_QPT_DRIVER);
}

/* The first is made by the plain command, and the second by the extended one. */
static void make_qp(int side, uint32_t options)
{
    bool of_domain = is_target(side) && provider.type == IBV_QPT_XRC_SEND;
    uint32_t receives = provider.type == IBV_QPT_DRIVER ? 0 : DEPTH;
    uint64_t plot = PLOT(3 + side);
    struct bytes rings = provider.qedr   ? lay_out_qedr_qp(side)
                         : provider.mlx5 ? mlx5_lay_out_qp(side, plot, plot + RECORD_OFFSET, DEPTH)
                         : provider.pvrdma ? lay_out_pvrdma_qp(side)
                                           : lay_out_mlx4_qp(side, options);
    struct {
        uint64_t response;
        struct ib_uverbs_ex_create_qp qp;
    } request = {ANSWER,
                 {3 + side, of_domain ? provider.xrcd : provider.pd, provider.cq, provider.cq,
                  provider.srq.srq_handle, DEPTH, receives, SGES, receives ? SGES : 0, 32,
                  .qp_type = (uint8_t)(of_domain ? IBV_QPT_XRC_RECV : provider.type),
                  .is_srq = provider.shared.count > 0}};
    if (side == 0)
        provider_command(IB_USER_VERBS_CMD_CREATE_QP,
                         (struct bytes){(uint8_t *)&request, sizeof(struct ib_uverbs_create_qp)},
                         rings);
    else
        provider_command(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_QP,
                         BYTES_OF(request.qp), rings);
    KEEP(provider.qps[side], arena_at(ANSWER));
    if (provider.shared.count > 0)
        provider.receives[side] = (struct queue){0};
    if (is_target(side))
        provider.sends[side] = (struct queue){0};
}

static void modify(int side, enum ibv_qp_state state, uint32_t mask)
{
    const struct port *port = process.hca->devices[0].ports;
    struct ib_uverbs_modify_qp request = {
        .dest = {.dlid = port->lid, .hop_limit = 1, .is_global = !port->lid, .port_num = 1},
        .qp_handle = provider.qps[side].qp_handle,
        .attr_mask = IBV_QP_STATE | mask,
        .qkey = PROVIDER_QKEY,
        .dest_qp_num = provider.qps[!side].qpn,
        .qp_access_flags = EVERY_RIGHT,
        .qp_state = (uint8_t)state,
        .path_mtu = IBV_MTU_1024,
        .en_sqd_async_notify = 1,
        .max_rd_atomic = 2,
        .max_dest_rd_atomic = 2,
        .min_rnr_timer = 1,
        .port_num = 1,
        .timeout = 10,
        .retry_cnt = 1,
        .rnr_retry = 1};
    memcpy(request.dest.dgid, &port->gids[0].gid, sizeof(request.dest.dgid));
    if (provider.type != IBV_QPT_DRIVER || side == 0) {
        provider_command(IB_USER_VERBS_CMD_MODIFY_QP, BYTES_OF(request), NO_BYTES);
        return;
    }
    /* Only now does a DC target get its number. */
    const struct ib_uverbs_ex_modify_qp extended = {.base = request};
    provider_command(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP,
                     BYTES_OF(extended), NO_BYTES);
    const struct mlx5_ib_modify_qp_resp *answer = arena_at(ANSWER + ANSWER_SIZE);
    if (provider.result > 0 && state == IBV_QPS_RTR)
        provider.qps[side].qpn = answer->dctn;
}

void provider_set_state(int side, enum ibv_qp_state state)
{
    modify(side, state, state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0);
}

/* A block of mlx4 starts out with its owner bit set, which makes it the program's. */
static void empty_rings(int side)
{
    struct queue *sends = &provider.sends[side], *receives = &provider.receives[side];
    for (uint32_t i = 0; i < sends->count && !provider.pvrdma && !provider.qedr && !provider.mlx5;
         i++)
        arena_fill(sends->entries + i * sends->stride, UINT8_MAX, sizeof(uint32_t));
    if (sends->record)
        arena_fill(sends->record, 0, sizeof(uint64_t));
    if (receives->record)
        arena_fill(receives->record, 0, sizeof(uint64_t));
    sends->position = receives->position = sends->elements = receives->elements = 0;
}

/* A fuzzer's command may fail, and the walk goes on. */
static int modify_side(void *side, struct ibv_qp_attr *attr, int mask)
{
    modify(*(int *)side, attr->qp_state, mask);
    return 0;
}

void provider_connect(int side)
{
    struct ibv_qp_attr attr = {0};
    empty_rings(side);
    if (provider.type == IBV_QPT_DRIVER)
        dc_setup_walk(modify_side, &side, is_target(side), &attr);
    else
        qp_setup_walk(modify_side, &side, is_target(side) ? IBV_QPT_XRC_RECV : provider.type, &attr,
                      IBV_QPS_RESET, IBV_QPS_RTS);
}

void provider_start(struct process_file *file, uint32_t options)
{
    static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_UC, IBV_QPT_XRC_SEND};
    bool qedr = options & QEDR, mlx5 = !qedr && options & MLX5;
    bool pvrdma = !qedr && !mlx5 && (options & ADAPTER_MASK) == PVRDMA;
    if (qedr && (options & SERVICE_MASK) != EXTENDED)
        options &= ~SERVICE_MASK;
    fuzz_require(getpagesize() == PAGE);
    provider = (struct provider){
        .observe = provider.observe,
        .file = file,
        .pvrdma = pvrdma,
        .qedr = qedr,
        .mlx5 = mlx5,
        .type = types[(options & (pvrdma ? DATAGRAMS : SERVICE_MASK)) / DATAGRAMS]};
    if (mlx5 && options & DYNAMIC)
        provider.type = IBV_QPT_DRIVER;
    PLAIN(GET_CONTEXT, get_context, ANSWER);
    KEEP(provider.pd, PLAIN(ALLOC_PD, alloc_pd, ANSWER));
    make_cq(options);
    make_regions();
    if (provider.type == IBV_QPT_XRC_SEND)
        KEEP(provider.xrcd, PLAIN(OPEN_XRCD, open_xrcd, ANSWER, UINT32_MAX, O_CREAT));
    if (is_target(1) || (options & SHARED_RECEIVES && provider.type != IBV_QPT_UC))
        make_srq();
    for (int side = 0; side < 2; side++)
        make_qp(side, options);
    for (int side = 0; side < 2; side++) {
        provider_connect(side);
        fuzz_require(provider.result > 0);
    }
}
