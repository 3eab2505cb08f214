/* Mellanox ConnectX-3, as libmlx4 drives it, in versions 2 to 4 of the kernel's ABI. */
#pragma once

#include <rdma/mlx4-abi.h>

#include "frontend/uverbs/mellanox/queues.h"
#include "frontend/uverbs/mlx4/format.h"

/* Version 4 can announce entries of 64 bytes, whose second half has the fields. */
static inline uint32_t mlx4_completion_size(const struct uverbs_file *file)
{
    return file->version > MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION ? 64 : 32;
}

static inline bool mlx4_is_ethernet(const struct uverbs_file *file)
{
    return file_hca(file)->settings.link == LINK_ROCE;
}

/* completions.c: the operations of struct driver. */
int mlx4_map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);
int mlx4_resize_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);
bool mlx4_complete(struct uverbs_cq *cq, const struct cqe *cqe);
bool mlx4_take_arm(struct uverbs_cq *cq);
