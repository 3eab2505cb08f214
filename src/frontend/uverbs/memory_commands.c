/* Commands about domains, regions and windows: the objects that have no ring. */
#include "core/xrc.h"
#include "frontend/uverbs/command.h"

static struct uverbs_object *plain_handle(const struct call *call)
{
    return handle_create(call->file, sizeof(struct uverbs_object), 0);
}

static int destroy_core(struct object *core)
{
    switch (core->kind) {
    case OBJECT_PD:
        return pd_destroy(container_of(core, struct pd, object));
    case OBJECT_MR:
        return mr_deregister(container_of(core, struct mr, object));
    case OBJECT_XRCD:
        return xrcd_close(container_of(core, struct xrcd, object));
    default:
        mw_destroy(container_of(core, struct mw, object));
        return 0;
    }
}

/* Each of these requests is the handle alone. */
static int destroy(const struct call *call, enum object_kind kind)
{
    uint32_t handle = *(const uint32_t *)call->request;
    struct uverbs_object *object = handle_find(call->file, kind, handle);
    int error = object ? destroy_core(object->core) : handle_absence(call->file, handle);
    if (!error)
        handle_destroy(object);
    return error;
}

int command_alloc_pd(struct call *call)
{
    struct ib_uverbs_alloc_pd_resp *response = call->response;
    struct uverbs_object *object = plain_handle(call);
    if (!object)
        return -ENOMEM;
    response->pd_handle = object->handle;
    call_return_number(call, object->handle);
    struct pd *pd = NULL;
    int error = pd_create(&call->file->context, &pd);
    return handle_finish(object, error, pd);
}

int command_dealloc_pd(struct call *call)
{
    return destroy(call, OBJECT_PD);
}

static int check_access(const struct call *call, uint32_t access)
{
    if (access & IBV_ACCESS_ON_DEMAND && !call->file->driver->paging)
        return refuse(EOPNOTSUPP, "the %s adapter has no on-demand paging",
                      call->file->driver->name);
    return 0;
}

int command_reg_mr(struct call *call)
{
    const struct ib_uverbs_reg_mr *request = call->request;
    struct pd *pd = handle_find_core(call->file, OBJECT_PD, request->pd_handle);
    int error = pd ? check_access(call, request->access_flags) : -EINVAL;
    if (!error)
        error =
            mr_check_range(request->start, request->length, request->hca_va, request->access_flags);
    if (error)
        return error;
    struct uverbs_object *object = plain_handle(call);
    if (!object)
        return -ENOMEM;

    struct mr_attr attr = {.extents = &(struct extent){request->start, request->length},
                           .extent_count = 1,
                           .iova = request->hca_va,
                           .access = request->access_flags};
    struct mr *mr = NULL;
    error = mr_register(pd, &attr, &mr);
    if (!error)
        *(struct ib_uverbs_reg_mr_resp *)call->response = (struct ib_uverbs_reg_mr_resp){
            .mr_handle = object->handle, .lkey = mr->key.lkey, .rkey = mr->key.rkey};
    return handle_finish(object, error, mr);
}

int command_rereg_mr(struct call *call)
{
    const struct ib_uverbs_rereg_mr *request = call->request;
    struct ib_uverbs_rereg_mr_resp *response = call->response;
    struct mr *mr = handle_find_core(call->file, OBJECT_MR, request->mr_handle);
    if (!mr)
        return -EINVAL;
    struct pd *pd = request->flags & IBV_REREG_MR_CHANGE_PD
                        ? handle_find_core(call->file, OBJECT_PD, request->pd_handle)
                        : mr->key.pd;
    int error = pd ? check_access(call, request->access_flags) : -EINVAL;
    if (!error && request->flags & IBV_REREG_MR_CHANGE_TRANSLATION)
        error =
            mr_check_range(request->start, request->length, request->hca_va, request->access_flags);
    if (error)
        return error;

    struct mr_attr attr = {.extents = &(struct extent){request->start, request->length},
                           .extent_count = 1,
                           .iova = request->hca_va,
                           .access = request->access_flags};
    response->lkey = mr->key.lkey;
    response->rkey = mr->key.rkey;
    return mr_reregister(mr, (int)request->flags, pd, &attr);
}

int command_dereg_mr(struct call *call)
{
    return destroy(call, OBJECT_MR);
}

int command_alloc_mw(struct call *call)
{
    const struct ib_uverbs_alloc_mw *request = call->request;
    const struct driver *driver = call->file->driver;
    if (!(driver->capabilities & IBV_DEVICE_MEM_WINDOW))
        return refuse(EOPNOTSUPP, "the %s adapter has no memory windows", driver->name);
    struct pd *pd = handle_find_core(call->file, OBJECT_PD, request->pd_handle);
    if (!pd)
        return -EINVAL;
    struct uverbs_object *object = plain_handle(call);
    if (!object)
        return -ENOMEM;

    struct mw *mw = NULL;
    int error = mw_create(pd, request->mw_type, &mw);
    if (!error)
        *(struct ib_uverbs_alloc_mw_resp *)call->response =
            (struct ib_uverbs_alloc_mw_resp){.mw_handle = object->handle, .rkey = mw->key.rkey};
    return handle_finish(object, error, mw);
}

int command_dealloc_mw(struct call *call)
{
    return destroy(call, OBJECT_MW);
}

int command_open_xrcd(struct call *call)
{
    const struct ib_uverbs_open_xrcd *request = call->request;
    struct ib_uverbs_open_xrcd_resp *response = call->response;
    const struct driver *driver = call->file->driver;
    if (!(driver->capabilities & IBV_DEVICE_XRC))
        return refuse(EOPNOTSUPP, "the %s adapter has no XRC", driver->name);
    struct uverbs_object *object = plain_handle(call);
    if (!object)
        return -ENOMEM;
    response->xrcd_handle = object->handle;
    call_return_number(call, object->handle);
    struct xrcd *xrcd = NULL;
    int error = xrcd_open(&call->file->context, (int)request->fd, (int)request->oflags, &xrcd);
    return handle_finish(object, error, xrcd);
}

int command_close_xrcd(struct call *call)
{
    return destroy(call, OBJECT_XRCD);
}
