/* The entries of an mlx5 adapter's rings, as functions of their bytes. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "core/cq.h"
#include "frontend/uverbs/mellanox/segments.h"

/* A request takes whole blocks of the send ring. */
#define MLX5_BLOCK     64U
#define MLX5_MAX_WQE   1024U
#define MLX5_SIZE_MASK 0x7fU

/* What the meaning of a send entry depends on. */
struct mlx5_queue_kind {
    enum ibv_qp_type type;
    bool ethernet;
    uint8_t port;
};

/* Decodes the request at `index`, whose `length` bytes, at least one unit, are in work->data. Its
 * inline data stays there. Fails with -EINVAL and a cause, and even then sets the wr_id. */
int mlx5_parse_send(uint32_t length, uint32_t index, struct mlx5_queue_kind kind,
                    struct send_work *work);

/* Takes an address vector, of which `av` gets the parts that `address` has no place for. */
int mlx5_take_address(struct cursor *cursor, struct mlx5_queue_kind kind,
                      struct ibv_ah_attr *address, struct mlx5_wqe_av *av);

/* Encodes all of a completion but its owner bit. `user_index` is the provider's for its queue. */
void mlx5_format_completion(struct mlx5_cqe64 *entry, const struct cqe *cqe, uint32_t user_index);

/* dc.c: decodes what follows the control segment of a DCI's request, up to its data. */
int mlx5_parse_dc(struct cursor *cursor, struct mlx5_queue_kind kind, struct send_work *work);

/* key_requests.c: decodes the rest of a UMR request about `key`. */
int mlx5_parse_key_request(struct cursor *cursor, uint32_t key, struct send_work *work);

/* Turns a change of a key that proves to be a window's into a bind. */
int mlx5_change_to_bind(struct send_work *work);
