#include "core/mw.h"

#include <errno.h>

#include "core/indirect.h"
#include "core/qp.h"

#define REMOTE_WRITING (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

int mw_create(struct pd *pd, enum ibv_mw_type type, struct mw **result)
{
    if (hca_require(object_hca(&pd->object), FEATURE_WINDOWS))
        return -EOPNOTSUPP;
    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
        return refuse(EINVAL, "a window is of type 1 or 2, not %u", type);
    struct mw *mw = object_create(pd->object.context, OBJECT_MW, sizeof(*mw));
    if (!mw)
        return -ENOMEM;
    int error = key_add(object_hca(&pd->object), &mw->key);
    if (error) {
        object_destroy(&mw->object);
        return error;
    }
    mw->type = type;
    mw->key.mw = mw;
    mw->key.pd = pd;
    object_hold(&pd->object);
    *result = mw;
    return 0;
}

void mw_unbind(struct mw *mw)
{
    key_revoke(object_hca(&mw->object), &mw->key);
    object_drop((struct object *)mw->key.mr);
    list_remove(&mw->bound_link);
    mw->key.mr = NULL;
    mw->key.qp = NULL;
}

void mw_destroy(struct mw *mw)
{
    mw_unbind(mw);
    key_remove(object_hca(&mw->object), &mw->key);
    object_drop(&mw->key.pd->object);
    object_destroy(&mw->object);
}

static struct mw *find_window(const struct qp *qp, const struct mw_binding *binding)
{
    const struct key *key = key_find(qp->hca, binding->window_key);
    if (!key || !key->mw)
        cause_set("the window with rkey %#x has been deallocated", binding->window_key);
    else if (key->pd != qp->init.pd)
        cause_set("the window is in another protection domain than QP %#x", qp->number);
    else if (key->mw->type == IBV_MW_TYPE_2 && key->mr)
        cause_set("the type 2 window is still bound, as rkey %#x; invalidate it first", key->rkey);
    else if (key->mw->type == IBV_MW_TYPE_2 && binding->length == 0)
        cause_set("a type 2 window cannot be bound to 0 bytes");
    else if (key->mw->type == IBV_MW_TYPE_1 && binding->access & IBV_ACCESS_ZERO_BASED)
        cause_set("a type 1 window cannot be zero-based");
    else
        return key->mw;
    return NULL;
}

static const struct key *find_region(const struct qp *qp, const struct mw_binding *binding)
{
    struct key_use use = {.key = binding->region_key,
                          .access = IBV_ACCESS_MW_BIND,
                          .address = binding->address,
                          .length = binding->length,
                          .pd = qp->init.pd};
    const struct key *region = key_check(qp->hca, &use);
    if (!region)
        key_diagnose(qp->hca, &use);
    else if (binding->access & REMOTE_WRITING && !(region->access & IBV_ACCESS_LOCAL_WRITE))
        cause_set("a window for remote writing needs a region with IBV_ACCESS_LOCAL_WRITE");
    else if (region->access & IBV_ACCESS_ZERO_BASED)
        cause_set("a window cannot be bound to a zero-based region");
    else
        return region;
    return NULL;
}

bool mw_bind(struct qp *qp, const struct mw_binding *binding)
{
    struct mw *mw = find_window(qp, binding);
    const struct key *region = mw && binding->length > 0 ? find_region(qp, binding) : NULL;
    if (!mw || (binding->length > 0 && !region))
        return false;
    mw_unbind(mw);
    struct key *key = &mw->key;
    key->rkey = (key->rkey & ~KEY_TAG_MASK) | (binding->new_key & KEY_TAG_MASK);
    if (!region)
        return true;
    key->mr = region->mr;
    object_hold(&key->mr->object);
    key->mr_offset = binding->address - region->iova;
    key->iova = binding->access & IBV_ACCESS_ZERO_BASED ? 0 : binding->address;
    key->length = binding->length;
    key->access = binding->access & (REMOTE_WRITING | IBV_ACCESS_REMOTE_READ);
    if (mw->type == IBV_MW_TYPE_2) {
        key->qp = qp;
        list_append(&qp->windows, &mw->bound_link);
    }
    return true;
}

OUT_OF_LINE enum flaw key_invalidate(const struct pd *pd, const struct qp *only_qp, uint32_t number,
                                     bool by_peer)
{
    struct hca *hca = object_hca(&pd->object);
    struct key *key = key_find(hca, number);
    if (!key || (key->rkey != number && (key->mw || key->lkey != number))) {
        cause_set("there is no key %#x to invalidate", number);
        return FLAW_KEY;
    }
    if (key->pd != pd || (only_qp && key->qp && key->qp != only_qp)) {
        cause_set("key %#x belongs to another protection domain or QP", number);
        return FLAW_DOMAIN;
    }
    if (key->mw && key->mw->type == IBV_MW_TYPE_2) {
        mw_unbind(key->mw);
        return FLAW_NONE;
    }
    if (!key->mw && key_region(key)->indirection)
        return indirect_invalidate(key_region(key), by_peer);
    cause_set("key %#x is of a %s, which cannot be invalidated as a type 2 window can", number,
              key->mw ? "type 1 window" : "registered region");
    return FLAW_CANNOT_INVALIDATE;
}
