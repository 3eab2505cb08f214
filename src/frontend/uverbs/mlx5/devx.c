/* DEVX hands a program the firmware's own commands, through ioctl(). The adapter has just two,
 * since libmlx5 has no other way to make and destroy an indirect key. */
#include <errno.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "core/indirect.h"
#include "diagnostics/explain.h"
#include "frontend/uverbs/mlx5/mlx5.h"
#include "os/memory.h"
#include "wire/bytes.h"

#define MAX_ATTRIBUTES 3

#define COMMAND_QUERY_CAPABILITIES 0x100
#define COMMAND_CREATE_KEY         0x200

/* Of the fields of a key, in the layout that a UMR request has too. */
#define MODE_MASK        0x3U /* In access_flags. */
#define MODE_INDIRECT    0x2U
#define HAS_SIGNATURE    (1U << 30) /* In flags_pd. */
#define PEERS_INVALIDATE (1U << 24)
#define PD_MASK          0xffffffU

struct create_key {
    uint8_t header[16]; /* It begins with the opcode. */
    struct mlx5_wqe_mkey_context_seg fields;
};

struct key_created {
    uint8_t status[8];
    uint8_t index[4];
};

/* One call of ioctl(). */
struct method {
    uint64_t address;
    struct ib_uverbs_attr attributes[MAX_ATTRIBUTES]; /* Any that it lacks are zeros. */
};

static struct ib_uverbs_attr *attribute(struct method *method, uint16_t id)
{
    for (size_t i = 0; i < MAX_ATTRIBUTES; i++)
        if (method->attributes[i].attr_id == id)
            return &method->attributes[i];
    return NULL;
}

static int refuse_devx(void)
{
    return refuse(EOPNOTSUPP, "the mlx5 adapter has no DEVX; use the verbs and the rest of mlx5dv");
}

/* The firmware's command that a method carries, or 0. */
static uint16_t opcode_in(const struct ib_uverbs_attr *in)
{
    uint8_t opcode[2];
    return in && in->len > sizeof(in->data) && !memory_read(0, opcode, in->data, sizeof(opcode))
               ? get_be16(opcode)
               : 0;
}

static int make_key(struct uverbs_file *file, const struct mlx5_wqe_mkey_context_seg *fields,
                    struct key_created *created, uint64_t *handle)
{
    uint32_t flags = be32toh(fields->flags_pd);
    if ((fields->access_flags & MODE_MASK) != MODE_INDIRECT ||
        !(fields->free & MLX5_WQE_MKEY_CONTEXT_FREE) || flags & HAS_SIGNATURE)
        return refuse(EOPNOTSUPP, "the mlx5 adapter makes only indirect keys that are not yet "
                                  "valid, and neither sign nor encrypt");
    struct pd *pd = handle_find_core(file, OBJECT_PD, flags & PD_MASK);
    if (!pd)
        return -EINVAL;
    struct uverbs_object *object = handle_create(file, sizeof(*object), 0);
    if (!object)
        return -ENOMEM;
    struct mr *mr = NULL;
    int error = indirect_create(pd, be32toh(fields->translations_octword_size),
                                flags & PEERS_INVALIDATE, &mr);
    if (!error) {
        put_be32(created->index, mr->key.lkey >> 8);
        *handle = object->handle;
    }
    return handle_finish(object, error, mr);
}

/* The handle goes back in its attribute. */
static int answer(const struct method *method, const struct ib_uverbs_attr *handle,
                  const struct ib_uverbs_attr *out, const struct key_created *created)
{
    uint64_t address = method->address + sizeof(struct ib_uverbs_ioctl_hdr) +
                       (size_t)(handle - method->attributes) * sizeof(*handle);
    int error = memory_write(0, out->data, created, sizeof(*created));
    return error ? error : memory_write(0, address, handle, sizeof(*handle));
}

static int create(struct uverbs_file *file, struct method *method)
{
    struct ib_uverbs_attr *handle = attribute(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE);
    const struct ib_uverbs_attr *in = attribute(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
    const struct ib_uverbs_attr *out = attribute(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT);
    if (opcode_in(in) != COMMAND_CREATE_KEY)
        return refuse_devx();
    struct create_key request;
    struct key_created created = {0};
    if (!handle || !out || in->len < sizeof(request) || out->len < sizeof(created))
        return refuse(EINVAL, "the command that makes a key is cut short");
    /* Answering first shows that no key will be made that cannot be named. */
    int error = memory_read(0, &request, in->data, sizeof(request));
    if (!error)
        error = answer(method, handle, out, &created);
    if (error)
        return error;
    uint64_t number = 0;
    hca_lock(file_hca(file));
    error = make_key(file, &request.fields, &created, &number);
    hca_unlock(file_hca(file));
    handle->data = number;
    return error ? error : answer(method, handle, out, &created);
}

static int destroy(struct uverbs_file *file, struct method *method)
{
    const struct ib_uverbs_attr *handle = attribute(method, MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE);
    if (!handle)
        return refuse(EINVAL, "the command names no object");
    hca_lock(file_hca(file));
    struct uverbs_object *object = handle_find(file, OBJECT_MR, (uint32_t)handle->data);
    int error = object ? mr_deregister(container_of(object->core, struct mr, object)) : -ENOENT;
    if (!error)
        handle_destroy(object);
    hca_unlock(file_hca(file));
    return error;
}

int mlx5_ioctl(struct uverbs_file *file, uint64_t address)
{
    struct ib_uverbs_ioctl_hdr header;
    int error = memory_read(0, &header, address, sizeof(header));
    if (error || header.object_id < MLX5_IB_OBJECT_DEVX)
        return error ? error : -ENOTTY;
    struct method method = {.address = address};
    error = memory_read(0, method.attributes, address + sizeof(header),
                        min_u32(header.num_attrs, MAX_ATTRIBUTES) * sizeof(*method.attributes));
    if (error)
        return error;
    /* The provider asks this of every device, and does without. */
    if (header.object_id == MLX5_IB_OBJECT_DEVX && header.method_id == MLX5_IB_METHOD_DEVX_OTHER &&
        opcode_in(attribute(&method, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN)) == COMMAND_QUERY_CAPABILITIES)
        return -EOPNOTSUPP;

    bool of_object = header.object_id == MLX5_IB_OBJECT_DEVX_OBJ;
    if (of_object && header.method_id == MLX5_IB_METHOD_DEVX_OBJ_CREATE)
        error = create(file, &method);
    else if (of_object && header.method_id == MLX5_IB_METHOD_DEVX_OBJ_DESTROY)
        error = destroy(file, &method);
    else
        error = refuse_devx();
    if (error)
        explain_call("a DEVX command", error);
    return error;
}
