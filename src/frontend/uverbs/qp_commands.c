/* Commands that make and destroy queue pairs, and attach them to groups. */
#include "core/multicast.h"
#include "core/uverbs_rules.h"
#include "core/xrc.h"
#include "frontend/uverbs/command.h"
#include "frontend/uverbs/long_lists.h"
#include "frontend/uverbs/rings.h"
#include "frontend/uverbs/scaling.h"
#include "frontend/uverbs/scan.h"

static int check_request(const struct driver *driver, const struct ib_uverbs_ex_create_qp *request)
{
    if (request->qp_type >= 32 ? request->qp_type != IBV_QPT_DRIVER || !driver->own_qp_types
                               : !(driver->qp_types & 1U << request->qp_type))
        return refuse(EOPNOTSUPP, "the %s adapter has no QP of type %u", driver->name,
                      request->qp_type);
    if (request->comp_mask & ~IB_UVERBS_CREATE_QP_MASK_IND_TABLE ||
        request->create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)
        return refuse(EOPNOTSUPP, "the %s adapter has no QP with flags %#x and comp_mask %#x",
                      driver->name, request->create_flags, request->comp_mask);
    if (request->max_send_wr > driver->max_qp_wr || request->max_recv_wr > driver->max_qp_wr ||
        request->max_send_sge > MAX_SGE || request->max_recv_sge > MAX_SGE)
        return refuse(EINVAL, "a queue of the %s adapter has at most %u requests of %u entries",
                      driver->name, driver->max_qp_wr, MAX_SGE);
    return 0;
}

static int find_objects(const struct uverbs_file *file,
                        const struct ib_uverbs_ex_create_qp *request, struct qp_init *init)
{
    if (init->type == IBV_QPT_XRC_RECV) {
        init->xrcd = handle_find_core(file, OBJECT_XRCD, request->pd_handle);
        return init->xrcd ? 0 : -EINVAL;
    }
    init->pd = handle_find_core(file, OBJECT_PD, request->pd_handle);
    if (request->comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE)
        return init->pd ? 0 : -EINVAL;
    init->send_cq = handle_find_core(file, OBJECT_CQ, request->send_cq_handle);
    if (!init->pd || !init->send_cq)
        return -EINVAL;
    if (init->type == IBV_QPT_XRC_SEND)
        return 0;
    init->receive_cq = handle_find_core(file, OBJECT_CQ, request->recv_cq_handle);
    if (request->is_srq)
        init->srq = handle_find_core(file, OBJECT_SRQ, request->srq_handle);
    return init->receive_cq && (init->srq || !request->is_srq) ? 0 : -EINVAL;
}

/* Finds the QP's rings, and turns `init->cap` from what was asked into what the core needs. */
static int map_rings(struct call *call, struct uverbs_qp *qp, struct qp_init *init)
{
    const struct limits *limits = &file_hca(call->file)->settings.limits;
    const struct ibv_qp_cap asked = init->cap;
    struct ibv_qp_cap *granted = &qp->granted;
    *granted = asked;
    int error = call->file->driver->map_qp(qp, init, granted, &call->driver);
    if (error)
        return error;
    init->cap = (struct ibv_qp_cap){
        core_size(asked.max_send_wr, qp->sends.depth, limits->max_qp_wr),
        core_size(asked.max_recv_wr, qp->receives.depth, limits->max_qp_wr),
        core_size(asked.max_send_sge, granted->max_send_sge, limits->max_sge),
        core_size(asked.max_recv_sge, granted->max_recv_sge, limits->max_sge),
        core_size(asked.max_inline_data, granted->max_inline_data, limits->max_inline)};
    return 0;
}

int queue_pair_adopt(struct call *call, struct uverbs_qp *qp, struct qp *core)
{
    int error = rings_attach(&core->rq, rings_refill_qp, qp->granted.max_recv_sge);
    if (!error && call->file->driver->accept_qp)
        error = call->file->driver->accept_qp(core, &call->driver);
    if (error) {
        qp_destroy(core);
        return error;
    }
    core->on_connected = rings_on_connected;
    scan_start(call->file);
    return 0;
}

static int finish(struct call *call, struct uverbs_qp *qp, int error, struct qp *core)
{
    error = error ? error : queue_pair_adopt(call, qp, core);
    if (!error) {
        const struct ibv_qp_cap *cap = &qp->granted;
        *(struct ib_uverbs_create_qp_resp *)call->response = (struct ib_uverbs_create_qp_resp){
            .qp_handle = qp->object.handle,
            .qpn = core->init.type == QPT_DC_TARGET ? 0 : core->number,
            .max_send_wr = cap->max_send_wr,
            .max_recv_wr = cap->max_recv_wr,
            .max_send_sge = cap->max_send_sge,
            .max_recv_sge = cap->max_recv_sge,
            .max_inline_data = cap->max_inline_data};
    }
    return handle_finish(&qp->object, error, core);
}

static int create(struct call *call, const struct ib_uverbs_ex_create_qp *request)
{
    struct uverbs_file *file = call->file;
    struct qp_init init = {.type = request->qp_type,
                           .cap = {request->max_send_wr, request->max_recv_wr,
                                   request->max_send_sge, request->max_recv_sge,
                                   request->max_inline_data},
                           .signal_all = request->sq_sig_all,
                           .flags = request->create_flags};
    bool hashes = request->comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE;
    int error = check_request(file->driver, request);
    if (!error && file->driver->interpret_qp && !hashes)
        error = file->driver->interpret_qp(file, &init, &call->driver);
    if (!error)
        error = uverbs_check_create_qp(&init);
    if (!error)
        error = find_objects(file, request, &init);
    if (error)
        return error;
    struct uverbs_qp *qp =
        handle_create(file, max_u64(sizeof(*qp), file->driver->qp_size), request->user_handle);
    if (!qp)
        return -ENOMEM;

    qp->signal_all = request->sq_sig_all;
    struct qp *core = NULL;
    if (hashes)
        error = hashing_join(call, qp, request->rwq_ind_tbl_handle, &init);
    else if (init.type != IBV_QPT_XRC_RECV)
        error = map_rings(call, qp, &init);
    if (!error)
        error = qp_create(&file->context, &init, &core);
    return finish(call, qp, error, core);
}

int command_create_qp(struct call *call)
{
    /* After the response's address, it is the start of the extended request. */
    const struct ib_uverbs_create_qp *plain = call->request;
    struct ib_uverbs_ex_create_qp request = {0};
    memcpy(&request, (const uint8_t *)plain + sizeof(plain->response),
           offsetof(struct ib_uverbs_ex_create_qp, comp_mask));
    return create(call, &request);
}

int command_create_qp_ex(struct call *call)
{
    struct ib_uverbs_ex_create_qp_resp *response = call->response;
    response->response_length = sizeof(*response);
    return create(call, call->request);
}

int command_open_qp(struct call *call)
{
    const struct ib_uverbs_open_qp *request = call->request;
    struct xrcd *xrcd = handle_find_core(call->file, OBJECT_XRCD, request->pd_handle);
    if (!xrcd)
        return -EINVAL;
    if (request->qp_type != IBV_QPT_XRC_RECV)
        return refuse(EINVAL, "only an XRC target can be opened, not type %u", request->qp_type);
    struct uverbs_qp *qp = handle_create(
        call->file, max_u64(sizeof(*qp), call->file->driver->qp_size), request->user_handle);
    if (!qp)
        return -ENOMEM;
    struct qp *core = NULL;
    int error = xrcd_open_qp(xrcd, request->qpn, &core);
    return finish(call, qp, error, core);
}

int queue_pair_destroy(struct uverbs_qp *qp, uint32_t *events_read)
{
    int error = qp->listings > 0 ? refuse(EBUSY, "an indirection table still lists the WQ")
                                 : qp_destroy(core_qp(qp));
    if (error)
        return error;
    long_lists_release(qp, true);
    *events_read = qp->object.events_read;
    handle_destroy(&qp->object);
    return 0;
}

int command_destroy_qp(struct call *call)
{
    const struct ib_uverbs_destroy_qp *request = call->request;
    struct ib_uverbs_destroy_qp_resp *response = call->response;
    struct uverbs_qp *qp = handle_find(call->file, OBJECT_QP, request->qp_handle);
    return qp ? queue_pair_destroy(qp, &response->events_reported)
              : handle_absence(call->file, request->qp_handle);
}

/* The two requests have one layout. */
static int change_group(const struct call *call,
                        int (*change)(struct qp *qp, const union ibv_gid *gid, uint16_t lid))
{
    const struct ib_uverbs_attach_mcast *request = call->request;
    if (!call->file->driver->multicast)
        return refuse(EOPNOTSUPP, "the %s adapter has no multicast", call->file->driver->name);
    struct qp *qp = handle_find_core(call->file, OBJECT_QP, request->qp_handle);
    union ibv_gid gid;
    memcpy(gid.raw, request->gid, sizeof(gid.raw));
    return qp ? change(qp, &gid, request->mlid) : -EINVAL;
}

int command_attach_mcast(struct call *call)
{
    return change_group(call, multicast_attach);
}

int command_detach_mcast(struct call *call)
{
    return change_group(call, multicast_detach);
}
