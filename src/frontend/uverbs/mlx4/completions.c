/* The completion rings. */
#include "frontend/uverbs/mlx4/mlx4.h"

static const struct entry_format format = {.size = sizeof(struct mlx4_cqe),
                                           .owner_bit = MLX4_CQE_OWNER_MASK,
                                           .resize = MLX4_CQE_OPCODE_RESIZE};

int mlx4_map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data)
{
    struct mlx4_ib_create_cq request;
    int error = driver_request(data, &request, sizeof(request));
    return error ? error
                 : mellanox_cq_map(cq, &format, capacity, request.buf_addr,
                                   mlx4_completion_size(cq->object.file), request.db_addr);
}

int mlx4_resize_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data)
{
    struct mlx4_ib_resize_cq request;
    int error = driver_request(data, &request, sizeof(request));
    return error ? error : mellanox_cq_resize(cq, capacity, request.buf_addr);
}

bool mlx4_complete(struct uverbs_cq *cq, const struct cqe *cqe)
{
    struct mlx4_cqe entry;
    mlx4_format_completion(&entry, cqe, mlx4_is_ethernet(cq->object.file),
                           core_cq(cq)->attr.timestamps);
    return mellanox_cq_append(cq, &entry);
}

bool mlx4_take_arm(struct uverbs_cq *cq)
{
    uint32_t record;
    if (!mellanox_cq_take_record(cq, &record) ||
        !(record & (MLX4_CQ_DB_REQ_NOT | MLX4_CQ_DB_REQ_NOT_SOL)))
        return false;
    mellanox_cq_arm(cq, record, record & MLX4_CQ_DB_REQ_NOT ? CQ_ANY : CQ_SOLICITED);
    return true;
}
