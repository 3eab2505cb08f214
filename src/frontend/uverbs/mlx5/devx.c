/* DEVX hands a program the firmware's own commands, through ioctl(). The adapter has just two,
 * since libmlx5 has no other way to make and destroy an indirect key. */
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "core/indirect.h"
#include "diagnostics/explain.h"
#include "frontend/uverbs/mlx5/mlx5.h"
#include "wire/bytes.h"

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

static int refuse_devx(void)
{
    return refuse(EOPNOTSUPP, "the mlx5 adapter has no DEVX; use the verbs and the rest of mlx5dv");
}

/* The firmware's command that a method carries, or 0. */
static uint16_t opcode_in(const struct method *method, uint16_t id)
{
    uint8_t opcode[2];
    return method_read(method, id, 0, opcode, sizeof(opcode)) ? 0 : get_be16(opcode);
}

static int make_key(struct uverbs_file *file, const struct mlx5_wqe_mkey_context_seg *fields,
                    struct mr **mr)
{
    uint32_t flags = be32toh(fields->flags_pd);
    if ((fields->access_flags & MODE_MASK) != MODE_INDIRECT ||
        !(fields->free & MLX5_WQE_MKEY_CONTEXT_FREE) || flags & HAS_SIGNATURE)
        return refuse(EOPNOTSUPP, "the mlx5 adapter makes only indirect keys that are not yet "
                                  "valid, and neither sign nor encrypt");
    struct pd *pd = handle_find_core(file, OBJECT_PD, flags & PD_MASK);
    return pd ? indirect_create(pd, be32toh(fields->translations_octword_size),
                                flags & PEERS_INVALIDATE ? INDIRECT_PEERS_INVALIDATE : 0, mr)
              : -EINVAL;
}

int mlx5_devx_create(const struct method *method)
{
    if (opcode_in(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN) != COMMAND_CREATE_KEY)
        return refuse_devx();
    struct create_key request;
    struct uverbs_object *object;
    int error =
        method_read(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, 0, &request, sizeof(request));
    if (error ||
        (error = method_create_handle(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, &object)))
        return error;
    struct mr *mr = NULL;
    error = make_key(method->file, &request.fields, &mr);
    if (!error) {
        struct key_created created = {0};
        put_be32(created.index, mr->key.lkey >> 8);
        error =
            method_answer(method, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, &created, sizeof(created));
        if (error)
            mr_deregister(mr);
    }
    return handle_finish(object, error, mr);
}

int mlx5_devx_destroy(const struct method *method)
{
    struct uverbs_object *object =
        method_find(method, MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE, OBJECT_MR);
    int error = object ? mr_deregister(container_of(object->core, struct mr, object)) : -ENOENT;
    if (!error)
        handle_destroy(object);
    return error;
}

int mlx5_devx_other(const struct method *method)
{
    /* The provider asks for the capabilities of every device, and does without. */
    if (opcode_in(method, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN) != COMMAND_QUERY_CAPABILITIES)
        explain_call("a DEVX command", refuse_devx());
    return -EOPNOTSUPP;
}
