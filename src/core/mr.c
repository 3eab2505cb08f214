#include "core/mr.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/mw.h"
#include "core/observe.h"
#include "core/strict/strict.h"
#include "diagnostics/explain.h"
#include "os/memory.h"

#define ACCESS_KNOWN                                                                               \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |                   \
     IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |                       \
     IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

/* A region's memory, checked and ready to be put in place. */
struct translation {
    struct extent *extents; /* NULL for a single one. */
    struct pin *pin;
    uint64_t iova, length, locked_bytes;
};

/* IBV_ACCESS_FLUSH_GLOBAL and IBV_ACCESS_FLUSH_PERSISTENT, which older headers lack. */
#define ACCESS_FLUSH (1U << 8 | 1U << 9)

/* A window can add the right to write, so Linux pins the pages under one as writable. */
static bool needs_writable_pages(uint32_t access)
{
    return access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

int mr_check_range(uint64_t address, uint64_t length, uint64_t iova, uint32_t access)
{
    uint64_t page = (uint64_t)getpagesize(), offset = address % page;
    if (offset != iova % page)
        return refuse(EINVAL,
                      "the address %#" PRIx64 " and the iova %#" PRIx64
                      " must lie equally far into their pages",
                      address, iova);
    if (length == 0 && offset == 0)
        return refuse(EINVAL, "0 bytes at %#" PRIx64 " touch no page", address);
    if (access & IBV_ACCESS_ON_DEMAND || length == UINT64_MAX)
        return 0;
    if (length / page > UINT32_MAX || address + length > -page)
        return refuse(EINVAL, "%" PRIu64 " bytes at %#" PRIx64 " are more than can be pinned",
                      length, address);
    /* An empty range inside a page still pins that page. */
    return length == 0 ? memory_populate(address, 1, needs_writable_pages(access)) : 0;
}

static int check_access(const struct hca *hca, uint32_t access)
{
    if (access & IBV_ACCESS_ON_DEMAND && hca_require(hca, FEATURE_ODP))
        return -EOPNOTSUPP;
    if (access & ACCESS_FLUSH)
        return refuse(EOPNOTSUPP, "the device has no FLUSH operation for a region to allow");
    if (access & ~(uint32_t)ACCESS_KNOWN)
        return refuse(EINVAL, "access flags %#x are unknown", access & ~(uint32_t)ACCESS_KNOWN);
    if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
        !(access & IBV_ACCESS_LOCAL_WRITE))
        return refuse(EINVAL, "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
    return 0;
}

static int measure(const struct mr_attr *attr, struct translation *translation)
{
    uint64_t page = (uint64_t)getpagesize();
    *translation =
        (struct translation){.iova = attr->access & IBV_ACCESS_ZERO_BASED ? 0 : attr->iova};
    for (uint32_t i = 0; i < attr->extent_count; i++) {
        struct extent extent = attr->extents[i];
        if (extent.address + extent.length < extent.address ||
            __builtin_add_overflow(translation->length, extent.length, &translation->length))
            return refuse(EINVAL, "%" PRIu64 " bytes at %#" PRIx64 " wrap round the address space",
                          extent.length, extent.address);
        if (attr->access & IBV_ACCESS_ON_DEMAND)
            continue;
        if (extent.length == UINT64_MAX)
            return refuse(EINVAL, "the whole address space needs IBV_ACCESS_ON_DEMAND");
        translation->locked_bytes += align_up(extent.address % page + extent.length, page);
    }
    if (translation->length > 0 &&
        translation->iova + (translation->length - 1) < translation->iova)
        return refuse(EINVAL, "%" PRIu64 " bytes at iova %#" PRIx64 " wrap round the address space",
                      translation->length, translation->iova);
    return 0;
}

static int populate(struct hca *hca, const struct extent *extents, uint32_t count, bool writable)
{
    int error = 0;
    hca_unlock(hca);
    for (uint32_t i = 0; i < count && !error; i++)
        error = memory_populate(extents[i].address, extents[i].length, writable);
    hca_lock(hca);
    return error;
}

static void discard(const struct translation *translation)
{
    free(translation->extents);
    pin_destroy(translation->pin);
}

/* `released` is the locked memory that this registration replaces. */
static int reserve(const struct hca *hca, const struct mr_attr *attr, uint64_t released,
                   struct translation *translation)
{
    uint64_t locked = hca->locked_bytes - released, budget = hca->settings.limits.locked_memory;
    if (translation->locked_bytes > budget - locked)
        return refuse(ENOMEM,
                      "%" PRIu64 " more bytes would pass the locked_memory limit of %" PRIu64
                      ", of which %" PRIu64 " are registered",
                      translation->locked_bytes, budget, locked);
    if (attr->extent_count > 1) {
        translation->extents = reallocarray(NULL, attr->extent_count, sizeof(struct extent));
        if (!translation->extents)
            return refuse(ENOMEM, "there is no memory for a list of %u pages", attr->extent_count);
        memcpy(translation->extents, attr->extents, attr->extent_count * sizeof(struct extent));
    }
    return 0;
}

static int translate(struct hca *hca, const struct mr_attr *attr, uint64_t released,
                     struct translation *translation)
{
    int error = check_access(hca, attr->access);
    if (!error)
        error = measure(attr, translation);
    if (error)
        return error;
    bool writable = needs_writable_pages(attr->access);
    if (!attr->owner && !(attr->access & IBV_ACCESS_ON_DEMAND)) {
        /* As in Linux, pages that were pinned for reading are pinned anew for writing. */
        bool reuses = attr->pages && (attr->pages->writable || !writable);
        if (!reuses && (error = populate(hca, attr->extents, attr->extent_count, writable)))
            return error;
        translation->pin = reuses ? pin_duplicate(attr->pages)
                                  : pin_create(hca, attr->extents, attr->extent_count, writable);
        if (!translation->pin)
            return -ENOMEM;
    }
    error = reserve(hca, attr, released, translation);
    if (error)
        discard(translation);
    return error;
}

static void drop_translation(struct mr *mr)
{
    object_hca(&mr->object)->locked_bytes -= mr->locked_bytes;
    if (mr->extents != &mr->only_extent)
        free(mr->extents);
    pin_destroy(mr->pin);
}

/* --strict looks at every use of memory, so nothing is direct there. */
static void choose_backing(struct mr *mr)
{
    bool direct = mr->pin && mr->pin->plain && !object_hca(&mr->object)->settings.strict;
    mr->backing = direct ? MR_DIRECT : mr->pin ? MR_PINNED : MR_GUARDED;
}

static void revoke_windows(struct mr *mr)
{
    list_for_each (struct context, context, &mr->object.context->device->contexts, link)
        list_for_each (struct mw, mw, &context->objects[OBJECT_MW], object.link)
            if (mw->key.mr == mr)
                key_revoke(context->hca, &mw->key);
}

/* The keys stay good, but whatever peers have been told of the address is taken back. */
static void follow_pin(void *owner)
{
    struct mr *mr = owner;
    bool was_direct = mr->backing == MR_DIRECT;
    choose_backing(mr);
    if (!was_direct)
        return;
    key_revoke(object_hca(&mr->object), &mr->key);
    if (mr->object.users > 0)
        revoke_windows(mr);
}

bool mr_note_reach(struct mr *mr, enum reach reach, uint64_t address)
{
    if (reach == REACH_PLAIN)
        return true;
    if (mr->object.strict) {
        strict_report_reach(mr, reach, address);
    } else if (reach != REACH_FAILED && !atomic_exchange(&mr->pin->explained, true)) {
        cause_set(
            reach == REACH_MOVED
                ? "the memory at %#" PRIx64 " was unmapped, moved or freed while registered; "
                  "as on an adapter, traffic goes on to the old pages. Is the registration stale?"
                : "the memory at %#" PRIx64 " was protected while registered; as on an "
                  "adapter, traffic goes on regardless",
            address);
        explain("the region with lkey %#x was used", mr->key.lkey);
    }
    return reach != REACH_FAILED;
}

static void install(struct mr *mr, const struct mr_attr *attr,
                    const struct translation *translation)
{
    struct hca *hca = object_hca(&mr->object);
    if (attr->extent_count == 1)
        mr->only_extent = attr->extents[0];
    drop_translation(mr);
    mr->extents = translation->extents ? translation->extents : &mr->only_extent;
    mr->extent_count = attr->extent_count;
    mr->owner = attr->owner;
    mr->locked_bytes = translation->locked_bytes;
    hca->locked_bytes += mr->locked_bytes;
    mr->pin = translation->pin;
    if (mr->pin) {
        mr->pin->changed = follow_pin;
        mr->pin->owner = mr;
    }
    choose_backing(mr);
    mr->key.access = attr->access;
    mr->key.iova = translation->iova;
    mr->key.length = translation->length;
    mr->key.mr = mr;
    observe_resources(hca);
    if (mr->object.strict)
        strict_check_memlock(hca);
}

int mr_create_empty(struct pd *pd, bool internal, struct mr **result)
{
    struct context *context = pd->object.context;
    struct mr *mr = internal ? object_create_internal(context, OBJECT_MR, sizeof(*mr))
                             : object_create(context, OBJECT_MR, sizeof(*mr));
    if (!mr)
        return -ENOMEM;
    int error = key_add(object_hca(&pd->object), &mr->key);
    if (error) {
        object_destroy(&mr->object);
        return error;
    }
    mr->key.pd = pd;
    object_hold(&pd->object);
    *result = mr;
    return 0;
}

int mr_register(struct pd *pd, const struct mr_attr *attr, struct mr **mr)
{
    struct translation translation;
    /* Held, so that it outlasts the time without the lock. */
    object_hold(&pd->object);
    int error = translate(object_hca(&pd->object), attr, 0, &translation);
    object_drop(&pd->object);
    if (error)
        return error;
    error = mr_create_empty(pd, false, mr);
    if (error) {
        discard(&translation);
        return error;
    }
    install(*mr, attr, &translation);
    return 0;
}

static int check_reregistration(const struct mr *mr, int flags, const struct pd *pd)
{
    if (flags == 0 || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
        return refuse(EINVAL, "flags %#x do not say what to change", flags);
    if (mr->dm || mr->backing == MR_NULL || mr->backing == MR_INDIRECT)
        return refuse(EOPNOTSUPP,
                      "a null, indirect or device-memory region cannot be registered again");
    if (!pd)
        return refuse(EINVAL, "no new PD is given");
    int error = object_check_context(&pd->object, mr->object.context);
    return error ? error : object_check_unused(&mr->object);
}

int mr_reregister(struct mr *mr, int flags, struct pd *pd, const struct mr_attr *attr)
{
    struct hca *hca = object_hca(&mr->object);
    if (!(flags & IBV_REREG_MR_CHANGE_PD))
        pd = mr->key.pd;
    int error = check_reregistration(mr, flags, pd);
    if (error)
        return error;
    struct mr_attr merged = {mr->extents, mr->extent_count, mr->owner, mr->pin, mr->key.iova, 0};
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
        merged = *attr;
    merged.access = flags & IBV_REREG_MR_CHANGE_ACCESS ? attr->access : mr->key.access;

    struct translation translation;
    object_hold(&pd->object);
    error = translate(hca, &merged, mr->locked_bytes, &translation);
    if (error) {
        object_drop(&pd->object);
        return error;
    }
    key_revoke(hca, &mr->key);
    object_drop(&mr->key.pd->object);
    mr->key.pd = pd;
    install(mr, &merged, &translation);
    return 0;
}

struct mr *mr_find(const struct hca *hca, uint32_t lkey)
{
    const struct key *key = key_find(hca, lkey);
    if (key && !key->mw && key->lkey == lkey)
        return key->mr;
    cause_set("no region has the lkey %#x", lkey);
    return NULL;
}

void mr_lose_owner(struct mr *mr)
{
    mr->owner = OWNER_GONE;
}

int mr_register_null(struct pd *pd, struct mr **result)
{
    int error = mr_create_empty(pd, false, result);
    if (error)
        return error;
    struct mr *mr = *result;
    mr->backing = MR_NULL;
    mr->key.access = IBV_ACCESS_LOCAL_WRITE;
    mr->key.length = UINT64_MAX;
    mr->key.mr = mr;
    return 0;
}

int mr_deregister(struct mr *mr)
{
    int error = object_check_unused(&mr->object);
    if (error)
        return error;
    if (mr->object.strict)
        strict_deregister(mr);
    key_remove(object_hca(&mr->object), &mr->key);
    drop_translation(mr);
    object_drop(&mr->key.pd->object);
    object_drop((struct object *)mr->dm);
    free(mr->indirection);
    object_destroy(&mr->object);
    return 0;
}

/* Finds the pages that one element of an advice names. */
static int locate_advice(struct pd *pd, const struct ibv_sge *sge, bool writable,
                         struct extent *extent)
{
    struct hca *hca = object_hca(&pd->object);
    struct key_use use = {.key = sge->lkey,
                          .access = writable ? IBV_ACCESS_LOCAL_WRITE : 0,
                          .address = sge->addr,
                          .length = sge->length,
                          .pd = pd};
    const struct key *key = key_check(hca, &use);
    if (!key) {
        enum flaw flaw = key_diagnose(hca, &use);
        return flaw == FLAW_KEY ? -ENOENT : flaw == FLAW_BOUNDS ? -EFAULT : -EPERM;
    }
    if (!(key->access & IBV_ACCESS_ON_DEMAND) || key->mr->extent_count != 1)
        return refuse(EINVAL, "lkey %#x was not registered with IBV_ACCESS_ON_DEMAND", sge->lkey);
    *extent = (struct extent){key->mr->extents[0].address + (sge->addr - key->iova), sge->length};
    return 0;
}

int mr_advise(struct pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
              const struct ibv_sge *sges, uint32_t count)
{
    if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return refuse(EOPNOTSUPP, "advice %u is unknown", advice);
    if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
        return refuse(EINVAL, "flags %#x are unknown", flags);
    bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    for (uint32_t i = 0; i < count; i++) {
        struct extent extent;
        int error = locate_advice(pd, &sges[i], writable, &extent);
        if (error)
            return error;
        if (advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
            error = populate(object_hca(&pd->object), &extent, 1, writable);
        /* Without the flag it is only a hint, whose failure nobody would hear of. */
        if (error && flags & IBV_ADVISE_MR_FLAG_FLUSH)
            return error;
    }
    return 0;
}
