/* Mellanox ConnectX-5, as libmlx5 and the programs of mlx5dv drive it. */
#pragma once

#include <rdma/mlx5-abi.h>

#include "frontend/uverbs/mellanox/queues.h"
#include "frontend/uverbs/method.h"
#include "frontend/uverbs/mlx5/format.h"

/* In blocks of a send ring, and in entries of a receive ring or an SRQ's. */
#define MLX5_MAX_RING    (1U << 15)
#define MLX5_MAX_RECEIVE 512U

/* A completion names its queue by the index that the provider chose for it. */
struct mlx5_qp {
    struct uverbs_qp base;
    uint32_t user_index;
    bool signed_receives; /* A signature comes before each scatter list. */
};

struct mlx5_srq {
    struct uverbs_srq base;
    uint32_t user_index;
};

static inline struct mlx5_qp *mlx5_qp_of(struct uverbs_qp *qp)
{
    return container_of(qp, struct mlx5_qp, base);
}

/* The rest are operations of struct driver, unless they say otherwise. */

/* doorbells.c */
#define MLX5_MEMORY_PAGES   256U /* Of device memory, which follows the doorbells. */
#define MLX5_DOORBELL_PAGES ((MLX5_IB_MMAP_DEVICE_MEM << 8) + MLX5_MEMORY_PAGES)
/* What mmap() reaches by a kind and an index. */
uint8_t *mlx5_page_at(const struct uverbs_file *file, enum mlx5_ib_mmap_cmd kind, uint32_t index);
int mlx5_check_context(const struct driver_data *data);
void mlx5_describe_context(struct uverbs_file *file, struct driver_data *data);
bool mlx5_take_doorbells(const struct uverbs_file *file);
/* Gives a QP the register that its request names, or the context's. */
int mlx5_assign_register(struct uverbs_file *file, const struct mlx5_ib_create_qp *request,
                         struct mlx5_ib_create_qp_resp *response);

/* completions.c */
int mlx5_map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);
int mlx5_resize_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);
bool mlx5_complete(struct uverbs_cq *cq, const struct cqe *cqe);
bool mlx5_take_arm(struct uverbs_cq *cq);

/* dc.c */
#define MLX5_DC_FLAGS (MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI)
/* The part of interpret_qp that gives a QP of IBV_QPT_DRIVER its type in the core. */
int mlx5_interpret_dc(struct qp_init *init, const struct mlx5_ib_create_qp *request);
void mlx5_answer_modify(const struct qp *qp, struct driver_data *data);

/* devx.c */
method_handler mlx5_devx_create, mlx5_devx_destroy, mlx5_devx_other;

/* methods.c */
extern const struct method_entry mlx5_methods[];
