/* The completion rings. */
#include <errno.h>

#include "frontend/uverbs/mlx5/mlx5.h"

static const struct entry_format format = {.size = sizeof(struct mlx5_cqe64),
                                           .owner_bit = MLX5_CQE_OWNER_MASK,
                                           .unused = MLX5_CQE_INVALID << 4,
                                           .resize = MLX5_CQE_RESIZE_CQ << 4};

int mlx5_map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data)
{
    struct mlx5_ib_create_cq request;
    int error = driver_request(data, &request, offsetof(struct mlx5_ib_create_cq, uar_page_index));
    if (error)
        return error;
    if (request.cqe_size != format.size && request.cqe_size != 2 * format.size)
        return refuse(EINVAL, "a completion has 64 or 128 bytes, not %u", request.cqe_size);
    if (request.cqe_comp_en || request.flags)
        return refuse(EOPNOTSUPP, "the mlx5 adapter neither compresses nor pads completions");
    /* The number goes into a doorbell, where 0 would pass for silence. */
    ((struct mlx5_ib_create_cq_resp *)data->response)->cqn = cq->object.handle + 1;
    return mellanox_cq_map(cq, &format, capacity, request.buf_addr, request.cqe_size,
                           request.db_addr);
}

int mlx5_resize_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data)
{
    struct mlx5_ib_resize_cq request;
    int error = driver_request(data, &request, sizeof(request));
    if (!error && request.cqe_size != cq->ring.stride)
        error = refuse(EINVAL, "the CQ's entries have %u bytes, and cannot get %u", cq->ring.stride,
                       request.cqe_size);
    return error ? error : mellanox_cq_resize(cq, capacity, request.buf_addr);
}

/* An XRC receive carries its SRQ's index, plus 1. All else is named by its QP's. */
static uint32_t user_index_of(const struct uverbs_file *file, const struct cqe *cqe)
{
    uint32_t detail = (uint32_t)(cqe->wc.wr_id >> 32);
    if (!cqe->is_send && detail)
        return detail - 1;
    const struct qp *qp = qp_find(file_hca(file), cqe->wc.qp_num);
    return qp && qp->object.owner ? mlx5_qp_of(qp->object.owner)->user_index : 0;
}

bool mlx5_complete(struct uverbs_cq *cq, const struct cqe *cqe)
{
    /* A program that armed the CQ by itself has its event now, and not at the next scan. */
    mlx5_take_arm(cq);
    struct mlx5_cqe64 entry;
    mlx5_format_completion(&entry, cqe, user_index_of(cq->object.file, cqe));
    return mellanox_cq_append(cq, &entry);
}

bool mlx5_take_arm(struct uverbs_cq *cq)
{
    uint32_t record;
    if (!mellanox_cq_take_record(cq, &record))
        return false;
    mellanox_cq_arm(cq, record, record & MLX5_CQ_DB_REQ_NOT_SOL ? CQ_SOLICITED : CQ_ANY);
    return true;
}
