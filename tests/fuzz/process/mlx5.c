#include "mlx5.h"

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "wire/bytes.h"

#define BLOCKS      16
#define KEY_ENTRIES 8

/* A call with all that it points to. It lies at ANSWER. */
struct method {
    _Alignas(uint64_t) uint8_t header[sizeof(struct ib_uverbs_ioctl_hdr)];
    struct ib_uverbs_attr attributes[8];
    struct {
        uint8_t opcode[16];
        struct mlx5_wqe_mkey_context_seg fields;
    } in;
    uint8_t out[16];
};

struct bytes mlx5_describe_cq(uint64_t plot, uint64_t record, uint32_t stride)
{
    static struct mlx5_ib_create_cq request;
    request = (struct mlx5_ib_create_cq){.buf_addr = plot, .db_addr = record, .cqe_size = stride};
    return BYTES_OF(request);
}

struct bytes mlx5_describe_srq(uint64_t plot, uint64_t record)
{
    static struct mlx5_ib_create_srq request;
    request =
        (struct mlx5_ib_create_srq){.buf_addr = plot, .db_addr = record, .uidx = MLX5_SRQ_INDEX};
    return BYTES_OF(request);
}

struct bytes mlx5_lay_out_qp(int side, uint64_t plot, uint64_t record, uint32_t depth)
{
    static struct mlx5_ib_create_qp request;
    bool dynamic = provider.type == IBV_QPT_DRIVER;
    uint32_t receives = provider.shared.count > 0 ? 0 : depth;
    request = (struct mlx5_ib_create_qp){.buf_addr = plot,
                                         .db_addr = record,
                                         .sq_wqe_count = BLOCKS,
                                         .rq_wqe_count = receives,
                                         .rq_wqe_shift = 6,
                                         .flags = dynamic ? MLX5_QP_FLAG_TYPE_DCI : 0,
                                         .uidx = 1 + side};
    if (dynamic && side == 1)
        request = (struct mlx5_ib_create_qp){
            .flags = MLX5_QP_FLAG_TYPE_DCT, .uidx = 1 + side, .access_key = MLX5_DC_KEY};
    provider.receives[side] = (struct queue){plot, record, .count = receives, .stride = 64};
    provider.sends[side] = (struct queue){plot + 64 * receives, record + sizeof(uint32_t),
                                          .count = BLOCKS, .stride = 64};
    return BYTES_OF(request);
}

static struct method *begin_method(uint16_t object, uint16_t id, uint16_t attribute_count)
{
    static struct method method;
    const struct ib_uverbs_ioctl_hdr header = {
        .object_id = object, .method_id = id, .num_attrs = attribute_count};
    memset(&method, 0, sizeof(method));
    memcpy(method.header, &header, sizeof(header));
    return &method;
}

struct bytes mlx5_key_creation(void)
{
    struct method *method =
        begin_method(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, 3);
    method->attributes[0].attr_id = MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE;
    method->attributes[1] = (struct ib_uverbs_attr){.attr_id = MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN,
                                                    .len = sizeof(method->in),
                                                    .data = ANSWER + offsetof(struct method, in)};
    method->attributes[2] = (struct ib_uverbs_attr){.attr_id = MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT,
                                                    .len = sizeof(method->out),
                                                    .data = ANSWER + offsetof(struct method, out)};
    put_be16(method->in.opcode, 0x200);
    method->in.fields =
        (struct mlx5_wqe_mkey_context_seg){.free = MLX5_WQE_MKEY_CONTEXT_FREE,
                                           .access_flags = 2, /* A list of other keys. */
                                           .flags_pd = htobe32(provider.pd),
                                           .translations_octword_size = htobe32(KEY_ENTRIES)};
    return BYTES_OF(*method);
}

struct bytes mlx5_key_destruction(uint32_t handle)
{
    struct method *method =
        begin_method(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, 1);
    method->attributes[0] =
        (struct ib_uverbs_attr){.attr_id = MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE, .data = handle};
    return BYTES_OF(*method);
}

static struct bytes describe_method(uint16_t object, uint16_t id,
                                    const struct ib_uverbs_attr *attributes, size_t count)
{
    struct method *method = begin_method(object, id, (uint16_t)count);
    memcpy(method->attributes, attributes, count * sizeof(*attributes));
    return BYTES_OF(*method);
}

#define NUMBER(id, value)                                                                          \
    {                                                                                              \
        .attr_id = (id), .data = (value)                                                           \
    }
#define OUTPUT(id)                                                                                 \
    {                                                                                              \
        .attr_id = (id), .len = 16, .data = ANSWER + offsetof(struct method, out)                  \
    }

struct bytes mlx5_memory_allocation(void)
{
    const struct ib_uverbs_attr list[] = {
        NUMBER(UVERBS_ATTR_ALLOC_DM_HANDLE, 0), NUMBER(UVERBS_ATTR_ALLOC_DM_LENGTH, 5000),
        NUMBER(UVERBS_ATTR_ALLOC_DM_ALIGNMENT, 0), OUTPUT(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET),
        OUTPUT(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX)};
    return describe_method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, list, ARRAY_SIZE(list));
}

struct bytes mlx5_memory_registration(uint32_t memory)
{
    const struct ib_uverbs_attr list[] = {
        NUMBER(UVERBS_ATTR_REG_DM_MR_HANDLE, 0),
        NUMBER(UVERBS_ATTR_REG_DM_MR_OFFSET, 8),
        NUMBER(UVERBS_ATTR_REG_DM_MR_LENGTH, 64),
        NUMBER(UVERBS_ATTR_REG_DM_MR_PD_HANDLE, provider.pd),
        NUMBER(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS, IBV_ACCESS_ZERO_BASED),
        NUMBER(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, memory),
        OUTPUT(UVERBS_ATTR_REG_DM_MR_RESP_LKEY),
        OUTPUT(UVERBS_ATTR_REG_DM_MR_RESP_RKEY)};
    return describe_method(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, list, ARRAY_SIZE(list));
}

struct bytes mlx5_memory_release(uint32_t memory)
{
    const struct ib_uverbs_attr list[] = {NUMBER(UVERBS_ATTR_FREE_DM_HANDLE, memory)};
    return describe_method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, list, ARRAY_SIZE(list));
}

struct bytes mlx5_advice(void)
{
    const struct ib_uverbs_attr list[] = {NUMBER(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, provider.pd),
                                          NUMBER(UVERBS_ATTR_ADVISE_MR_ADVICE, 0),
                                          NUMBER(UVERBS_ATTR_ADVISE_MR_FLAGS, 0),
                                          OUTPUT(UVERBS_ATTR_ADVISE_MR_SGE_LIST)};
    return describe_method(UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, list, ARRAY_SIZE(list));
}

struct bytes mlx5_port_query(void)
{
    const struct ib_uverbs_attr list[] = {NUMBER(MLX5_IB_ATTR_QUERY_PORT_PORT_NUM, 1),
                                          OUTPUT(MLX5_IB_ATTR_QUERY_PORT)};
    return describe_method(UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT, list, ARRAY_SIZE(list));
}

uint32_t mlx5_made_key(void)
{
    return get_be32(((const struct method *)arena_at(ANSWER))->out + 8) << 8;
}

uint32_t mlx5_made_handle(void)
{
    return (uint32_t)((const struct method *)arena_at(ANSWER))->attributes[0].data;
}
