/* Device memory, and the regions in it. */
#include <stdlib.h>

#include "frontend/verbs/objects.h"

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *source, size_t length)
{
    struct hca *hca = context_lock(dm->context);
    int error = dm_write(USER(dm, dm)->core, offset, source, length);
    hca_unlock(hca);
    return end_with_errno("ibv_memcpy_to_dm", error);
}

static int copy_from_dm(void *destination, struct ibv_dm *dm, uint64_t offset, size_t length)
{
    struct hca *hca = context_lock(dm->context);
    int error = dm_read(USER(dm, dm)->core, offset, destination, length);
    hca_unlock(hca);
    return end_with_errno("ibv_memcpy_from_dm", error);
}

void user_dm_describe(struct user_dm *dm, struct ibv_context *context)
{
    dm->public = (struct ibv_dm){
        .context = context,
        .memcpy_to_dm = copy_to_dm,
        .memcpy_from_dm = copy_from_dm,
        .comp_mask = IBV_DM_MASK_HANDLE,
        .handle = dm->core->object.handle,
    };
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
    struct user_dm *dm = wrapper_allocate("ibv_alloc_dm", sizeof(*dm));
    if (!dm)
        return NULL;
    struct hca *hca = context_lock(context);
    int error = mask_check("comp_mask", attr->comp_mask, 0);
    if (!error)
        error =
            dm_create(core_context(context), attr->length, attr->log_align_req, NULL, &dm->core);
    if (!error) {
        wrapper_adopt(dm, &dm->core->object);
        user_dm_describe(dm, context);
    }
    hca_unlock(hca);
    return end_with_object("ibv_alloc_dm", error, dm);
}

static int free_dm(struct ibv_dm *dm)
{
    struct hca *hca = context_lock(dm->context);
    int error = dm_destroy(USER(dm, dm)->core);
    hca_unlock(hca);
    if (!error)
        free(dm);
    return end_with_errno("ibv_free_dm", error);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
                                size_t length, unsigned access)
{
    struct user_mr *mr = wrapper_allocate("ibv_reg_dm_mr", sizeof(*mr));
    if (!mr)
        return NULL;
    struct hca *hca = context_lock(pd->context);
    int error =
        dm_register(USER(dm, dm)->core, USER(pd, pd)->core, offset, length, access, &mr->core);
    if (!error) {
        wrapper_adopt(mr, &mr->core->object);
        user_mr_describe(mr, pd, NULL);
    }
    hca_unlock(hca);
    return end_with_object("ibv_reg_dm_mr", error, mr);
}

void device_memory_install(struct verbs_context *verbs)
{
    verbs->alloc_dm = alloc_dm;
    verbs->free_dm = free_dm;
    verbs->reg_dm_mr = reg_dm_mr;
}
