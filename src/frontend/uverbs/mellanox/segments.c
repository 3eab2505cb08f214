#include "frontend/uverbs/mellanox/segments.h"

#include <errno.h>
#include <infiniband/mlx5dv.h>

#include "wire/bytes.h"

#define LONGEST_SEGMENT (1U << 31) /* What a byte count of 0 stands for in a send. */

static const uint8_t syndromes[] = {
    [IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
    [IBV_WC_LOC_QP_OP_ERR] = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
    [IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
    [IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
    [IBV_WC_MW_BIND_ERR] = MLX5_CQE_SYNDROME_MW_BIND_ERR,
    [IBV_WC_BAD_RESP_ERR] = MLX5_CQE_SYNDROME_BAD_RESP_ERR,
    [IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
    [IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
    [IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
    [IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
    [IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
    [IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
    [IBV_WC_REM_ABORT_ERR] = MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
};

uint8_t syndrome_of(enum ibv_wc_status status)
{
    return status < ARRAY_SIZE(syndromes) ? syndromes[status] : 0;
}

int segment_take(struct cursor *cursor, void *segment, uint32_t size, const char *name)
{
    if (size > cursor->length - cursor->offset)
        return refuse(EINVAL, "the request's %u bytes end before its %s segment does",
                      cursor->length, name);
    memcpy(segment, cursor->bytes + cursor->offset, size);
    cursor->offset += size;
    return 0;
}

static int take_rdma(struct cursor *cursor, struct ibv_send_wr *wr)
{
    struct mlx5_wqe_raddr_seg remote;
    if (segment_take(cursor, &remote, sizeof(remote), "remote address"))
        return -EINVAL;
    wr->wr.rdma.remote_addr = be64toh(remote.raddr);
    wr->wr.rdma.rkey = be32toh(remote.rkey);
    return 0;
}

static int take_atomic(struct cursor *cursor, struct ibv_send_wr *wr)
{
    struct {
        struct mlx5_wqe_raddr_seg remote;
        struct mlx5_wqe_atomic_seg operands;
    } segment;
    if (segment_take(cursor, &segment, sizeof(segment), "atomic"))
        return -EINVAL;
    bool swaps = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    wr->wr.atomic.remote_addr = be64toh(segment.remote.raddr);
    wr->wr.atomic.rkey = be32toh(segment.remote.rkey);
    wr->wr.atomic.swap = be64toh(segment.operands.swap_add);
    wr->wr.atomic.compare_add = swaps ? be64toh(segment.operands.compare) : wr->wr.atomic.swap;
    return 0;
}

int segment_take_remote(struct cursor *cursor, struct ibv_send_wr *wr)
{
    switch (wr->opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return take_atomic(cursor, wr);
    case IBV_WR_RDMA_READ:
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return take_rdma(cursor, wr);
    default:
        return 0;
    }
}

static struct ibv_sge parse_pointer(const uint8_t *bytes)
{
    return (struct ibv_sge){.length =
                                get_be32(bytes + offsetof(struct mlx5_wqe_data_seg, byte_count)),
                            .lkey = get_be32(bytes + offsetof(struct mlx5_wqe_data_seg, lkey)),
                            .addr = get_be64(bytes + offsetof(struct mlx5_wqe_data_seg, addr))};
}

int segment_take_pointer(struct cursor *cursor, struct send_work *work)
{
    if (work->wr.num_sge == WORK_MAX_SGE)
        return refuse(EINVAL, "the request has more than %u data segments", WORK_MAX_SGE);
    struct ibv_sge sge = parse_pointer(cursor->bytes + cursor->offset);
    if (sge.length == 0)
        sge.length = LONGEST_SEGMENT;
    work->sges[work->wr.num_sge++] = sge;
    cursor->offset += SEGMENT_UNIT;
    return 0;
}

void segments_parse_receive(const uint8_t *bytes, uint32_t limit, struct receive_work *work)
{
    uint32_t count = 0;
    for (; count < limit; count++) {
        work->sges[count] = parse_pointer(bytes + count * SEGMENT_UNIT);
        if (work->sges[count].lkey == MLX5_INVALID_LKEY && work->sges[count].length == 0)
            break;
    }
    work->wr.num_sge = (int)count;
}
