/* The parts of libmlx5's commands that are its own, for provider.c. */
#pragma once

#include "provider.h"

#define MLX5_DC_KEY    UINT64_C(0x1122334455667788)
#define MLX5_SRQ_INDEX 5 /* The provider's index of the SRQ. That of a QP is 1 + its side. */

/* These return the driver's part of the request that makes the object. */
struct bytes mlx5_describe_cq(uint64_t plot, uint64_t record, uint32_t stride);
struct bytes mlx5_describe_srq(uint64_t plot, uint64_t record);
struct bytes mlx5_lay_out_qp(int side, uint64_t plot, uint64_t record, uint32_t depth);

/* Calls of ioctl(), as provider_ioctl takes them, that make an indirect key and destroy one. */
struct bytes mlx5_key_creation(void);
struct bytes mlx5_key_destruction(uint32_t handle);

/* The same for device memory, and for the other methods. */
struct bytes mlx5_memory_allocation(void);
struct bytes mlx5_memory_registration(uint32_t memory);
struct bytes mlx5_memory_release(uint32_t memory);
struct bytes mlx5_advice(void);
struct bytes mlx5_port_query(void);

/* Of what the latest call has made. */
uint32_t mlx5_made_key(void);
uint32_t mlx5_made_handle(void);
