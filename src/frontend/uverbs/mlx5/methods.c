/* What libmlx5 asks for by ioctl() alone. */
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "core/dm.h"
#include "diagnostics/explain.h"
#include "frontend/uverbs/mlx5/mlx5.h"

/* These are newer than the kernel headers of Debian 12. */
#define METHOD_QUERY_PORT_SPEED 7
#define ATTR_SPEED_PORT         0
#define ATTR_SPEED_ANSWER       1
#define METHOD_FIND_DATA_DIRECT (MLX5_IB_METHOD_QUERY_PORT + 1)

/* A flag for each page of device memory. A forked child shares those pages and may allocate too, so
 * the flags are beside them, in a page that the provider has no use for. */
static atomic_bool *taken_pages(const struct uverbs_file *file)
{
    return (atomic_bool *)mlx5_page_at(file, MLX5_IB_MMAP_CLOCK_INFO, UINT8_MAX);
}

static void free_pages(const struct uverbs_file *file, uint32_t first, uint64_t length)
{
    for (uint32_t page = 0; page * file->page_size < length; page++)
        taken_pages(file)[first + page] = false;
}

/* Returns the first of them, or MLX5_MEMORY_PAGES. */
static uint32_t take_pages(const struct uverbs_file *file, uint64_t length)
{
    uint32_t first = 0, end = 0;
    for (; (end - first) * file->page_size < length; end++) {
        if (end < MLX5_MEMORY_PAGES && !atomic_exchange(&taken_pages(file)[end], true))
            continue;
        free_pages(file, first, (end - first) * file->page_size);
        if (end == MLX5_MEMORY_PAGES)
            return end;
        first = end + 1;
    }
    return first;
}

static int create_dm(const struct method *method, uint16_t page, uint64_t length)
{
    struct uverbs_file *file = method->file;
    struct uverbs_object *object;
    int error = method_answer(method, MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, &page, sizeof(page));
    if (!error)
        error = method_answer(method, MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET,
                              &(uint64_t){page * file->page_size}, sizeof(uint64_t));
    if (error || (error = method_create_handle(method, UVERBS_ATTR_ALLOC_DM_HANDLE, &object)))
        return error;
    struct dm *dm = NULL;
    error = dm_create(&file->context, length,
                      (uint32_t)method_number(method, UVERBS_ATTR_ALLOC_DM_ALIGNMENT),
                      mlx5_page_at(file, MLX5_IB_MMAP_DEVICE_MEM, page), &dm);
    return handle_finish(object, error, dm);
}

/* The provider maps the pages, and copies to and from them by itself. */
static int alloc_dm(const struct method *method)
{
    struct uverbs_file *file = method->file;
    uint64_t type = method_number(method, MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE);
    if (type != UINT64_MAX && type != MLX5_IB_UAPI_DM_TYPE_MEMIC)
        return refuse(EOPNOTSUPP, "the mlx5 adapter has no device memory for steering");
    uint64_t length = method_number(method, UVERBS_ATTR_ALLOC_DM_LENGTH);
    uint64_t room = min_u64(length, DEVICE_MEMORY_SIZE);
    uint32_t page = take_pages(file, room);
    if (page == MLX5_MEMORY_PAGES)
        return refuse(ENOMEM,
                      "each allocation takes whole pages, and too few of a context's %u are free",
                      MLX5_MEMORY_PAGES);
    int error = create_dm(method, (uint16_t)page, length);
    if (error)
        free_pages(file, page, room);
    return error;
}

static int free_dm(const struct method *method)
{
    const struct uverbs_file *file = method->file;
    struct uverbs_object *object = method_find(method, UVERBS_ATTR_FREE_DM_HANDLE, OBJECT_DM);
    if (!object)
        return -ENOENT;
    struct dm *dm = container_of(object->core, struct dm, object);
    size_t offset = (size_t)(dm->bytes - mlx5_page_at(file, MLX5_IB_MMAP_DEVICE_MEM, 0));
    uint64_t length = dm->length;
    int error = dm_destroy(dm);
    if (error)
        return error;
    free_pages(file, (uint32_t)(offset / file->page_size), length);
    handle_destroy(object);
    return 0;
}

static bool names_port(const struct method *method, uint16_t attribute)
{
    uint64_t port = method_number(method, attribute);
    return device_port(method->file->context.device, (uint8_t)min_u64(port, UINT8_MAX));
}

/* All that it could tell is about a switch in the card. */
static int query_port(const struct method *method)
{
    if (!names_port(method, MLX5_IB_ATTR_QUERY_PORT_PORT_NUM))
        return -EINVAL;
    struct mlx5_ib_uapi_query_port nothing = {0};
    return method_answer(method, MLX5_IB_ATTR_QUERY_PORT, &nothing.flags, sizeof(nothing.flags));
}

static int query_port_speed(const struct method *method)
{
    if (!names_port(method, ATTR_SPEED_PORT))
        return -EINVAL;
    uint64_t speed = link_speed_in_units(method->file->context.device->speed);
    return method_answer(method, ATTR_SPEED_ANSWER, &speed, sizeof(speed));
}

/* Libraries ask whether the card has a second path to a GPU, as some later ones do. */
static int find_data_direct(const struct method *method)
{
    (void)method;
    return -ENODEV;
}

/* Libraries ask whether dma-buf works by registering descriptor -1, which is no mistake. */
static int reg_dmabuf_mr(const struct method *method)
{
    if ((int32_t)method_number(method, UVERBS_ATTR_REG_DMABUF_MR_FD) >= 0)
        explain_call("ibv_reg_dmabuf_mr",
                     refuse(EOPNOTSUPP, "the mlx5 adapter has no dma-buf regions"));
    return -EOPNOTSUPP;
}

const struct method_entry mlx5_methods[] = {
    {UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, NULL, reg_dmabuf_mr},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, "ibv_advise_mr", method_advise_mr},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, "ibv_reg_dm_mr", method_reg_dm_mr},
    {UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, "ibv_alloc_dm", alloc_dm},
    {UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, "ibv_free_dm", free_dm},
    {UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT, "mlx5dv_query_port", query_port},
    {UVERBS_OBJECT_DEVICE, METHOD_QUERY_PORT_SPEED, "ibv_query_port_speed", query_port_speed},
    {UVERBS_OBJECT_DEVICE, METHOD_FIND_DATA_DIRECT, NULL, find_data_direct},
    {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, NULL, mlx5_devx_other},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, "a DEVX command", mlx5_devx_create},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, "a DEVX command", mlx5_devx_destroy},
    {0}};
