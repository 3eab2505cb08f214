/* Memory regions, and the buffers that ibv_alloc_buf makes for them. */
#include <stdlib.h>
#include <sys/mman.h>

#include "frontend/verbs/objects.h"

struct verbs_buf {
    struct ibv_pd *pd;
    void *address;
    size_t size;
};

void user_mr_describe(struct user_mr *mr, struct ibv_pd *pd, void *address)
{
    mr->public = (struct ibv_mr){
        .context = pd->context,
        .pd = pd,
        .addr = address,
        .length = mr->core->key.length,
        .handle = mr->core->object.handle,
        .lkey = mr->core->key.lkey,
        .rkey = mr->core->key.rkey,
    };
}

/* Registers the null region if there is no `attr`. */
static struct ibv_mr *register_region(const char *function, struct ibv_pd *pd, void *address,
                                      const struct mr_attr *attr)
{
    struct user_mr *mr = wrapper_allocate(function, sizeof(*mr));
    if (!mr)
        return NULL;
    struct pd *core = USER(pd, pd)->core;
    struct hca *hca = context_lock(pd->context);
    int error = attr ? mr_register(core, attr, &mr->core) : mr_register_null(core, &mr->core);
    if (!error) {
        wrapper_adopt(mr, &mr->core->object);
        user_mr_describe(mr, pd, address);
    }
    hca_unlock(hca);
    return end_with_object(function, error, mr);
}

struct ibv_mr *verbs_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                  unsigned access)
{
    if (end_with_errno("ibv_reg_mr", mr_check_range((uintptr_t)address, length, iova, access)))
        return NULL;
    struct extent extent = {(uintptr_t)address, length};
    struct mr_attr attr = {.extents = &extent, .extent_count = 1, .iova = iova, .access = access};
    return register_region("ibv_reg_mr", pd, address, &attr);
}

struct ibv_mr *verbs_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                 int access)
{
    return verbs_reg_mr_iova2(pd, address, length, iova, access);
}

struct ibv_mr *verbs_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    return verbs_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
    return register_region("ibv_alloc_null_mr", pd, NULL, NULL);
}

static int check_init_attr(const struct ibv_pd *pd, const struct verbs_mr_init_attr *attr)
{
    int error =
        mask_check("comp_mask", attr->comp_mask, VERBS_MR_IOVA | VERBS_MR_ADDRESS | VERBS_MR_BUF);
    if (error)
        return error;
    if (!(attr->comp_mask & VERBS_MR_ADDRESS))
        return refuse(EINVAL, "comp_mask needs IBV_REG_MR_MASK_ADDR");
    if (!(attr->comp_mask & VERBS_MR_BUF))
        return 0;
    const struct verbs_buf *buf = attr->buf;
    if (buf->pd != pd)
        return refuse(EINVAL, "the buffer was allocated for another PD");
    if (!range_contains((uintptr_t)buf->address, buf->size, (uintptr_t)attr->address, attr->length))
        return refuse(EINVAL, "%zu bytes at %p are outside the buffer of %zu at %p", attr->length,
                      attr->address, buf->size, buf->address);
    return 0;
}

struct ibv_mr *verbs_reg_mr_ex(struct ibv_pd *pd, struct verbs_mr_init_attr *attr)
{
    if (end_with_errno("ibv_reg_mr_ex", check_init_attr(pd, attr)))
        return NULL;
    uint64_t iova = attr->comp_mask & VERBS_MR_IOVA ? attr->iova : (uintptr_t)attr->address;
    return verbs_reg_mr_iova2(pd, attr->address, attr->length, iova, attr->access);
}

/* What libibverbs refuses before it asks the device, and reports apart. */
static int check_rereg_input(int flags, const struct ibv_pd *pd, const void *address, size_t length,
                             int access)
{
    if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
        return refuse(EINVAL, "flags %#x have unknown bits", flags);
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!address || !length))
        return refuse(EINVAL, "the new range, %zu bytes at %p, is empty", length, address);
    if ((flags & IBV_REREG_MR_CHANGE_PD) && !pd)
        return refuse(EINVAL, "IBV_REREG_MR_CHANGE_PD comes without a PD");
    if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
        return refuse(EINVAL, "access %#x comes without IBV_REREG_MR_CHANGE_ACCESS", access);
    return 0;
}

int verbs_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
                   int access)
{
    if (end_with_errno("ibv_rereg_mr", check_rereg_input(flags, pd, address, length, access)))
        return IBV_REREG_MR_ERR_INPUT;
    struct extent extent = {(uintptr_t)address, length};
    struct mr_attr attr = {
        .extents = &extent, .extent_count = 1, .iova = extent.address, .access = access};
    bool new_pd = flags & IBV_REREG_MR_CHANGE_PD;

    struct hca *hca = context_lock(mr->context);
    struct mr *core = USER(mr, mr)->core;
    int error = mr_reregister(core, flags, new_pd ? USER(pd, pd)->core : core->key.pd, &attr);
    if (!error)
        user_mr_describe(USER(mr, mr), new_pd ? pd : mr->pd,
                         flags & IBV_REREG_MR_CHANGE_TRANSLATION ? address : mr->addr);
    hca_unlock(hca);
    return end_with_errno("ibv_rereg_mr", error) ? IBV_REREG_MR_ERR_CMD : 0;
}

int verbs_dereg_mr(struct ibv_mr *mr)
{
    struct hca *hca = context_lock(mr->context);
    int error = mr_deregister(USER(mr, mr)->core);
    hca_unlock(hca);
    if (!error)
        wrapper_retire(hca, OBJECT_MR, mr);
    return end_with_errno("ibv_dereg_mr", error);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                     struct ibv_sge *sges, uint32_t count)
{
    struct hca *hca = context_lock(pd->context);
    int error = mr_advise(USER(pd, pd)->core, advice, flags, sges, count);
    hca_unlock(hca);
    return end_with_errno("ibv_advise_mr", error);
}

void *verbs_alloc_buf(struct ibv_pd *pd, size_t size, struct verbs_buf **handle)
{
    struct verbs_buf *buf = wrapper_allocate("ibv_alloc_buf", sizeof(*buf));
    if (!buf)
        return NULL;
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
        return end_with_object("ibv_alloc_buf", refuse_errno("mmap"), buf);
    *buf = (struct verbs_buf){pd, address, size};
    *handle = buf;
    return address;
}

void verbs_free_buf(struct verbs_buf *buf)
{
    munmap(buf->address, buf->size);
    free(buf);
}

struct ibv_mr *verbs_reg_buf_mr(struct ibv_pd *pd, struct verbs_buf *buf, void *address,
                                size_t length, int access)
{
    struct verbs_mr_init_attr attr = {
        .length = length,
        .access = access,
        .comp_mask = VERBS_MR_ADDRESS | VERBS_MR_BUF,
        .address = address,
        .buf = buf,
    };
    return verbs_reg_mr_ex(pd, &attr);
}

int verbs_export_buf_dmabuf_fd(struct verbs_buf *buf)
{
    return end_with_minus_one("ibv_export_buf_dmabuf_fd",
                              refuse(ENODATA, "the buffer at %p is no dma-buf", buf->address));
}

void region_install(struct verbs_context *verbs)
{
    verbs->alloc_null_mr = alloc_null_mr;
    verbs->advise_mr = advise_mr;
}
