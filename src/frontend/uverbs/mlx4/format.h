/* The entries of an mlx4 adapter's rings, as pure functions of their bytes. */
#pragma once

#include <infiniband/mlx4dv.h>

#include "core/cq.h"
#include "frontend/uverbs/mellanox/segments.h"

#define MLX4_SIZE_MASK 0x3fU
#define MLX4_MAX_WQE   1024U

/* The size of a request, from the byte that has it below the fence bit. The provider lets a request
 * fill a block of the largest size, and then carries into that bit. */
static inline uint32_t mlx4_units(uint8_t fence_size)
{
    return fence_size == MLX4_WQE_CTRL_FENCE ? MLX4_MAX_WQE / SEGMENT_UNIT
                                             : fence_size & MLX4_SIZE_MASK;
}

/* The provider takes a receive completion to be an XRC one if its QP number has this bit. */
#define MLX4_XRC_TARGET (1U << 23)

/* What the meaning of a send entry depends on. */
struct mlx4_queue_kind {
    enum ibv_qp_type type;
    bool ethernet;
};

/* Decodes the `length` bytes of the send entry at `index`, at least one unit. Fails with -EINVAL
 * and a cause, and even then sets the wr_id. */
int mlx4_parse_send(const uint8_t *bytes, uint32_t length, uint32_t index,
                    struct mlx4_queue_kind kind, struct send_work *work);

/* Encodes all of a completion but its owner bit. */
void mlx4_format_completion(struct mlx4_cqe *entry, const struct cqe *cqe, bool ethernet,
                            bool timestamp);
