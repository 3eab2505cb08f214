/* Commands about shared receive queues. */
#include "frontend/uverbs/command.h"
#include "frontend/uverbs/rings.h"
#include "frontend/uverbs/scan.h"

static int create(struct call *call, const struct ib_uverbs_create_xsrq *request, struct xrcd *xrcd,
                  struct cq *cq)
{
    struct uverbs_file *file = call->file;
    const struct driver *driver = file->driver;
    struct pd *pd = handle_find_core(file, OBJECT_PD, request->pd_handle);
    if (!pd)
        return -EINVAL;
    if (request->max_wr > driver->max_srq_wr || request->max_sge > driver->max_srq_sge)
        return refuse(EINVAL,
                      "an SRQ of the %s adapter has at most %u receives of %u entries, "
                      "not %u of %u",
                      driver->name, driver->max_srq_wr, driver->max_srq_sge, request->max_wr,
                      request->max_sge);
    struct uverbs_srq *srq =
        handle_create(file, max_u64(sizeof(*srq), driver->srq_size), request->user_handle);
    if (!srq)
        return -ENOMEM;

    struct ibv_srq_attr granted = {request->max_wr, request->max_sge, request->srq_limit};
    struct ibv_srq_attr asked = granted;
    if (driver->interpret_srq)
        driver->interpret_srq(file, &asked);
    struct srq *core = NULL;
    int error = driver->map_srq(srq, &granted, &call->driver);
    if (!error) {
        const struct limits *limits = &file_hca(file)->settings.limits;
        /* Linux makes an SRQ for no receives too. */
        struct ibv_srq_attr attr = {
            core_size(max_u32(asked.max_wr, 1), granted.max_wr, limits->max_srq_wr),
            core_size(asked.max_sge, granted.max_sge, limits->max_sge), granted.srq_limit};
        error = srq_create(pd, &attr, xrcd, cq, &core);
    }
    if (!error && (error = rings_attach(&core->queue, rings_refill_srq, granted.max_sge)))
        srq_destroy(core);
    if (!error) {
        if (xrcd)
            scan_start(file);
        srq->granted = granted;
        *(struct ib_uverbs_create_srq_resp *)call->response = (struct ib_uverbs_create_srq_resp){
            srq->object.handle, granted.max_wr, granted.max_sge, core->number};
        call_return_number(call, core->number);
        if (driver->accept_srq)
            driver->accept_srq(srq, core, &call->driver);
    }
    return handle_finish(&srq->object, error, core);
}

int command_create_srq(struct call *call)
{
    const struct ib_uverbs_create_srq *plain = call->request;
    struct ib_uverbs_create_xsrq request = {.user_handle = plain->user_handle,
                                            .pd_handle = plain->pd_handle,
                                            .max_wr = plain->max_wr,
                                            .max_sge = plain->max_sge,
                                            .srq_limit = plain->srq_limit};
    return create(call, &request, NULL, NULL);
}

int command_create_xsrq(struct call *call)
{
    const struct ib_uverbs_create_xsrq *request = call->request;
    if (request->srq_type == IBV_SRQT_BASIC)
        return create(call, request, NULL, NULL);
    if (request->srq_type != IBV_SRQT_XRC)
        return refuse(EOPNOTSUPP, "the %s adapter has no SRQ of type %u", call->file->driver->name,
                      request->srq_type);
    struct xrcd *xrcd = handle_find_core(call->file, OBJECT_XRCD, request->xrcd_handle);
    struct cq *cq = handle_find_core(call->file, OBJECT_CQ, request->cq_handle);
    return xrcd && cq ? create(call, request, xrcd, cq) : -EINVAL;
}

int command_modify_srq(struct call *call)
{
    const struct ib_uverbs_modify_srq *request = call->request;
    struct srq *srq = handle_find_core(call->file, OBJECT_SRQ, request->srq_handle);
    if (!srq)
        return -EINVAL;
    if (request->attr_mask & IBV_SRQ_MAX_WR)
        return refuse(EINVAL, "the %s adapter cannot resize an SRQ", call->file->driver->name);
    return srq_modify(srq, &(struct ibv_srq_attr){.srq_limit = request->srq_limit},
                      (int)request->attr_mask);
}

int command_query_srq(struct call *call)
{
    const struct ib_uverbs_query_srq *request = call->request;
    struct uverbs_srq *srq = handle_find(call->file, OBJECT_SRQ, request->srq_handle);
    struct ibv_srq_attr attr;
    int error = srq ? srq_query(core_srq(srq), &attr) : -EINVAL;
    if (!error)
        *(struct ib_uverbs_query_srq_resp *)call->response =
            (struct ib_uverbs_query_srq_resp){.max_wr = srq->granted.max_wr,
                                              .max_sge = srq->granted.max_sge,
                                              .srq_limit = attr.srq_limit};
    return error;
}

int command_destroy_srq(struct call *call)
{
    const struct ib_uverbs_destroy_srq *request = call->request;
    struct ib_uverbs_destroy_srq_resp *response = call->response;
    struct uverbs_srq *srq = handle_find(call->file, OBJECT_SRQ, request->srq_handle);
    int error = srq ? srq_destroy(core_srq(srq)) : handle_absence(call->file, request->srq_handle);
    if (error)
        return error;
    response->events_reported = srq->object.events_read;
    handle_destroy(&srq->object);
    return 0;
}
