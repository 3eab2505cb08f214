#include "driving.h"

#include <stdlib.h>

#include "frontend/uverbs/mlx4/mlx4.h"
#include "frontend/uverbs/mlx5/mlx5.h"
#include "frontend/uverbs/pvrdma/format.h"
#include "frontend/uverbs/uverbs.h"
#include "process/mlx5.h"
#include "qedr.h"

#define OWNER_BIT     0x80  /* In the first byte of a send entry of mlx4. */
#define MLX5_REGISTER 0x800 /* In its page of doorbells. */

/* What libibverbs would hold. The provider's part of each call is done before the call. */
static struct verbs_context verbs;
static uint32_t resizes;

uint32_t driving_indirect_key;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    (void)qp, (void)wr, (void)bad;
    return 0;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)qp, (void)wr, (void)bad;
    return 0;
}

static int post_shared(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)srq, (void)wr, (void)bad;
    return 0;
}

static int request_event(struct ibv_cq *cq, int solicited_only)
{
    (void)cq, (void)solicited_only;
    return 0;
}

static struct uverbs_file *uverbs_file(void)
{
    return provider.file->state;
}

uint64_t driving_completions(void)
{
    return uverbs_file()->completions;
}

static void ring_doorbell(enum notice notice, uint32_t offset)
{
    struct uverbs_file *file = uverbs_file();
    if (provider.pvrdma || provider.qedr)
        return;
    if (provider.mlx5 && (notice == BY_DOORBELL || notice == BY_BLUEFLAME))
        file->doorbells[(offset == MLX4_CQ_DOORBELL ? MLX5_CQ_DOORBELL : MLX5_REGISTER) +
                        sizeof(uint32_t)] = 1;
    else if (notice == BY_DOORBELL)
        file->doorbells[offset] = 1;
    else if (notice == BY_BLUEFLAME)
        file->doorbells[file->page_size + offsetof(struct mlx4_wqe_ctrl_seg, bf_qpn)] = 1;
}

/* Stores a position in word `index` of the queue's record. */
static void publish(const struct queue *queue, uint32_t index, uint32_t position)
{
    uint32_t word = provider.pvrdma ? position % (2 * queue->count) : htobe32(position);
    if (queue->record)
        arena_put(queue->record + index * sizeof(word), BYTES_OF(word));
}

static uint64_t entry_at(const struct queue *queue, uint32_t position)
{
    return queue->entries + position % queue->count * queue->stride;
}

/* Writes one entry, and returns the bytes that did not fit. */
static struct bytes append(struct queue *queue, struct bytes entry)
{
    size_t part = min_u64(entry.size, queue->stride);
    arena_put(entry_at(queue, queue->position++), (struct bytes){entry.data, part});
    return (struct bytes){entry.data + part, entry.size - part};
}

/* The adapter parses a copy in a longer buffer, where reading beyond the request would not show. */
static void parse_alone(struct bytes entry)
{
    struct mlx4_wqe_ctrl_seg control;
    struct send_work work;
    bytes_fill(entry, &control, sizeof(control));
    uint32_t length = max_u32(control.fence_size & MLX4_SIZE_MASK, 1) * SEGMENT_UNIT;
    uint8_t *copy = malloc(length);
    fuzz_require(copy);
    bytes_fill(entry, copy, length);
    if (mlx4_parse_send(copy, length, 0, (struct mlx4_queue_kind){provider.type, false}, &work) ==
        0)
        fuzz_require(work.wr.num_sge <= WORK_MAX_SGE);
    free(copy);
}

static void append_send(struct queue *queue, struct bytes entry)
{
    uint32_t first = queue->position;
    if (!provider.pvrdma)
        parse_alone(entry);
    entry = append(queue, entry);
    if (!provider.pvrdma) {
        while (entry.size > 0 && queue->position - first < queue->count)
            entry = append(queue, entry);
        uint8_t byte = *(const uint8_t *)arena_at(entry_at(queue, first)) & ~OWNER_BIT;
        arena_fill(entry_at(queue, first), byte | (first & queue->count ? OWNER_BIT : 0), 1);
    }
    publish(queue, 0, queue->position);
}

static void append_mlx5_send(struct queue *queue, struct bytes entry)
{
    uint32_t first = queue->position;
    do
        entry = append(queue, entry);
    while (entry.size > 0 && queue->position - first < queue->count);
    publish(queue, 0, queue->position);
}

static void send_entry(int side, struct bytes entry, enum notice notice)
{
    struct queue *queue = &provider.sends[side];
    if (queue->count == 0)
        return;
    (provider.qedr ? qedr_post : provider.mlx5 ? append_mlx5_send : append_send)(queue, entry);
    ring_doorbell(notice, MLX4_SEND_DOORBELL);
    struct ibv_qp qp = {&verbs.context, .handle = provider.qps[side].qp_handle};
    if (notice == BY_CALL)
        ibv_post_send(&qp, NULL, NULL);
}

static void post_entry(int side, struct bytes entry, enum notice notice)
{
    struct queue *queue = provider.shared.count ? &provider.shared : &provider.receives[side];
    if (provider.qedr) {
        qedr_post(queue, entry);
    } else {
        append(queue, entry);
        publish(queue, 0, queue->position);
    }
    struct ibv_qp qp = {&verbs.context, .handle = provider.qps[side].qp_handle};
    struct ibv_srq srq = {&verbs.context, .handle = provider.srq.srq_handle};
    if (notice == BY_CALL && provider.shared.count)
        ibv_post_srq_recv(&srq, NULL, NULL);
    else if (notice == BY_CALL)
        ibv_post_recv(&qp, NULL, NULL);
}

static const struct queue *const queues[] = {&provider.completions, &provider.shared,
                                             &provider.sends[0],    &provider.sends[1],
                                             &provider.receives[0], &provider.receives[1]};

/* The adapter never reads a completion, so those are left for checking. */
static void scribble(const struct move *move)
{
    const struct queue *queue = queues[move->target % ARRAY_SIZE(queues)];
    uint64_t address = queue->record, room = address ? sizeof(uint64_t) : 0;
    if (move->option != SCRIBBLE_ON_RECORD && queue != &provider.completions && queue->count) {
        uint32_t size = queue->count * queue->stride, offset = move->option * SEGMENT_UNIT % size;
        address = queue->entries + offset;
        room = size - offset;
    }
    if (provider.qedr && move->option == SCRIBBLE_ON_RECORD)
        qedr_scribble(queue, move->body);
    if (room > 0)
        arena_put(address, (struct bytes){move->body.data, min_u64(move->body.size, room)});
    ring_doorbell(BY_DOORBELL, MLX4_SEND_DOORBELL);
}

static void check_pvrdma_completion(const struct pvrdma_cqe *entry)
{
    fuzz_require(entry->qp == 0 || entry->qp == pvrdma_qp_handle(provider.qps[0].qpn) ||
                 entry->qp == pvrdma_qp_handle(provider.qps[1].qpn));
    fuzz_require(entry->status <= PVRDMA_WC_GENERAL_ERR);
    fuzz_require(entry->status || entry->opcode <= PVRDMA_WC_FETCH_ADD ||
                 entry->opcode == PVRDMA_WC_RECV || entry->opcode == PVRDMA_WC_RECV_RDMA_WITH_IMM);
}

/* The provider finds the SRQ of an XRC receive by its number. */
static void check_mlx4_completion(const struct mlx4_cqe *entry)
{
    uint32_t number = be32toh(entry->vlan_my_qpn);
    if (number & MLX4_XRC_TARGET)
        fuzz_require(be32toh(entry->g_mlpath_rqpn) == provider.srq.srqn);
    else
        fuzz_require(number == 0 || number == provider.qps[0].qpn || number == provider.qps[1].qpn);
}

/* The provider finds the queue by its own index, which it does not check. */
static void check_mlx5_completion(const struct mlx5_cqe64 *entry)
{
    uint32_t index = be32toh(entry->srqn_uidx), opcode = entry->op_own >> 4;
    fuzz_require(opcode == MLX5_CQE_INVALID || opcode == MLX5_CQE_RESIZE_CQ || index == 1 ||
                 index == 2 || (index == MLX5_SRQ_INDEX && provider.type == IBV_QPT_XRC_SEND));
}

static void check_completions(void)
{
    const struct queue *queue = &provider.completions;
    if (provider.qedr)
        qedr_consume(UINT32_MAX);
    for (uint32_t i = 0; i < queue->count && !provider.qedr; i++) {
        uint64_t end = entry_at(queue, i) + queue->stride;
        if (provider.pvrdma)
            check_pvrdma_completion(arena_at(end - sizeof(struct pvrdma_cqe)));
        else if (provider.mlx5)
            check_mlx5_completion(arena_at(end - sizeof(struct mlx5_cqe64)));
        else
            check_mlx4_completion(arena_at(end - sizeof(struct mlx4_cqe)));
    }
}

static void read_events(void)
{
    for (const struct process_file *file = provider.file + 1;
         file < process.files + process.file_count; file++)
        process_read(file, sizeof(struct ib_uverbs_async_event_desc), NULL);
}

static void consume(uint32_t left)
{
    check_completions();
    if (provider.qedr)
        qedr_consume(left);
    provider.completions.position = (uint32_t)driving_completions() + resizes - left;
    publish(&provider.completions, provider.pvrdma, provider.completions.position);
    read_events();
}

static void arm(bool solicited, enum notice notice)
{
    static const uint32_t sequence_bit = 1U << 28;
    const struct queue *queue = &provider.completions;
    if (!provider.pvrdma && !provider.qedr) {
        uint32_t before = be32toh(*(const uint32_t *)arena_at(queue->record + sizeof(uint32_t)));
        publish(queue, 1,
                (~before & sequence_bit) | (queue->position & MLX4_CQE_QPN_MASK) |
                    (solicited ? MLX4_CQ_DB_REQ_NOT_SOL : MLX4_CQ_DB_REQ_NOT));
    }
    ring_doorbell(notice, MLX4_CQ_DOORBELL);
    if (notice == BY_CALL)
        ibv_req_notify_cq(&(struct ibv_cq){&verbs.context, .handle = provider.cq}, solicited);
}

/* The CQ goes back and forth between two places, and the one that it leaves is the program's. */
static void resize(uint32_t capacity)
{
    struct queue *queue = &provider.completions;
    /* That of mlx4 is the start of this. */
    const struct mlx5_ib_resize_cq ring = {.buf_addr =
                                               queue->entries == SPARE_RING ? PLOT(1) : SPARE_RING,
                                           .cqe_size = (uint16_t)queue->stride};
    const struct ib_uverbs_resize_cq request = {ANSWER, provider.cq, capacity};
    if (!provider.pvrdma)
        arena_fill(ring.buf_addr, 0, PLOT_SIZE / 2);
    const struct ib_uverbs_resize_cq_resp *answer =
        provider_command(IB_USER_VERBS_CMD_RESIZE_CQ, BYTES_OF(request), BYTES_OF(ring));
    if (provider.result < 0)
        return;
    check_completions();
    arena_freeze(queue->entries);
    queue->entries = ring.buf_addr;
    queue->count = answer->cqe + 1;
    resizes++;
}

static void give_command(int side, const struct move *move)
{
    switch (move->kind) {
    case MODIFY:
        provider_set_state(side, move->option % (IBV_QPS_ERR + 1));
        break;
    case RECONNECT:
        provider_set_state(side, IBV_QPS_RESET);
        provider_connect(side);
        break;
    case RESIZE:
        resize(move->option % (provider.completions.stride > 64 ? 32 : 64));
        break;
    case DEREGISTER:
        PLAIN(DEREG_MR, dereg_mr, provider.open.mr_handle);
        if (provider.result > 0)
            arena_freeze(OPEN_MEMORY);
        break;
    default:
        PLAIN(DESTROY_QP, destroy_qp, ANSWER, provider.qps[side].qp_handle, 0);
        if (provider.result > 0 && provider.sends[side].record)
            arena_freeze(provider.sends[side].record);
    }
}

void driving_take(const struct move *move)
{
    int side = move->target & 1;
    enum notice notice = move->option % NOTICES;
    switch (move->kind) {
    case SEND:
        send_entry(side, move->body, notice);
        break;
    case RECEIVE:
        post_entry(side, move->body, notice);
        break;
    case SCRIBBLE:
        scribble(move);
        break;
    case CONSUME:
        consume(move->option);
        break;
    case ARM:
        arm(side, notice);
        break;
    case WAIT:
        process_wait(1 + move->option % 8);
        break;
    default:
        give_command(side, move);
    }
    process_serve();
}

void driving_start(uint32_t options)
{
    process_start(options);
    fuzz_require(process_open(&uverbs_operations, 0) == 0);
    provider_start(process.files, options);
    bool has_key = provider.mlx5 && provider_ioctl(provider.file, mlx5_key_creation()) == 0;
    driving_indirect_key = has_key ? mlx5_made_key() : 0;
    for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
        /* mlx4 leaves a mark in its CQ's record, so that it can tell a new request for an event. */
        if (queues[i] == &provider.completions)
            continue;
        arena_freeze(queues[i]->entries);
        if (!provider.pvrdma)
            arena_freeze(queues[i]->record);
    }
    verbs = (struct verbs_context){.sz = sizeof(verbs),
                                   .context = {.ops = {.post_send = post_send,
                                                       .post_recv = post_receive,
                                                       .post_srq_recv = post_shared,
                                                       .req_notify_cq = request_event},
                                               .cmd_fd = provider.file->fd,
                                               .abi_compat = __VERBS_ABI_IS_EXTENDED}};
    uverbs_wrap_context(&verbs.context);
    resizes = 0;
}

void driving_stop(void)
{
    check_completions();
    read_events();
    process_stop();
}
