/* Commands that modify and query a queue pair. */
#include "core/uverbs_rules.h"
#include "frontend/uverbs/command.h"
#include "frontend/uverbs/rings.h"

/* What the modify request, the query response and struct ibv_qp_attr all name alike. */
/* clang-format off */
#define SHARED_ATTRIBUTES(X)                                                                       \
    X(qp_state) X(cur_qp_state) X(path_mtu) X(path_mig_state) X(qkey) X(rq_psn) X(sq_psn)          \
    X(dest_qp_num) X(qp_access_flags) X(pkey_index) X(alt_pkey_index) X(max_rd_atomic)             \
    X(max_dest_rd_atomic) X(min_rnr_timer) X(port_num) X(timeout) X(retry_cnt) X(rnr_retry)        \
    X(alt_port_num) X(alt_timeout)

#define SHARED_ADDRESS(X)                                                                          \
    X(dlid, dlid) X(sl, sl) X(src_path_bits, src_path_bits) X(static_rate, static_rate)            \
    X(is_global, is_global) X(port_num, port_num) X(grh.flow_label, flow_label)                    \
    X(grh.sgid_index, sgid_index) X(grh.hop_limit, hop_limit) X(grh.traffic_class, traffic_class)
/* clang-format on */

static void address_decode(struct ibv_ah_attr *attr, const struct ib_uverbs_qp_dest *destination)
{
#define X(ours, theirs) attr->ours = destination->theirs;
    SHARED_ADDRESS(X)
#undef X
    memcpy(attr->grh.dgid.raw, destination->dgid, sizeof(destination->dgid));
}

static void address_encode(struct ib_uverbs_qp_dest *destination, const struct ibv_ah_attr *attr)
{
#define X(ours, theirs) destination->theirs = attr->ours;
    SHARED_ADDRESS(X)
#undef X
    memcpy(destination->dgid, attr->grh.dgid.raw, sizeof(destination->dgid));
}

int command_modify_qp(struct call *call)
{
    const struct ib_uverbs_modify_qp *request = call->request;
    struct uverbs_qp *qp = handle_find(call->file, OBJECT_QP, request->qp_handle);
    if (!qp)
        return -EINVAL;
    if (request->attr_mask & (IBV_QP_CAP | IBV_QP_RATE_LIMIT))
        return refuse(EOPNOTSUPP, "the %s adapter can neither resize a QP nor limit its rate",
                      call->file->driver->name);

    struct ibv_qp_attr attr = {.en_sqd_async_notify = request->en_sqd_async_notify};
#define X(name) attr.name = request->name;
    SHARED_ATTRIBUTES(X)
#undef X
    address_decode(&attr.ah_attr, &request->dest);
    address_decode(&attr.alt_ah_attr, &request->alt_dest);

    /* What the program put in the ring before this call is posted before it, too. */
    rings_take_sends(qp);
    int error = uverbs_check_modify_qp(core_qp(qp), &attr, (int)request->attr_mask);
    __typeof__(rings_modify_qp) *modify = call->file->driver->modify_qp;
    return error ? error : (modify ? modify : rings_modify_qp)(qp, &attr, (int)request->attr_mask);
}

int command_modify_qp_ex(struct call *call)
{
    const struct ib_uverbs_ex_modify_qp *request = call->request;
    struct ib_uverbs_ex_modify_qp_resp *response = call->response;
    int error = command_modify_qp(call);
    if (error)
        return error;
    response->response_length = sizeof(*response);
    if (call->file->driver->answer_modify)
        call->file->driver->answer_modify(
            handle_find_core(call->file, OBJECT_QP, request->base.qp_handle), &call->driver);
    return 0;
}

int command_query_qp(struct call *call)
{
    const struct ib_uverbs_query_qp *request = call->request;
    struct ib_uverbs_query_qp_resp *response = call->response;
    struct uverbs_qp *qp = handle_find(call->file, OBJECT_QP, request->qp_handle);
    if (!qp)
        return -EINVAL;

    struct ibv_qp_attr attr;
    qp_query(core_qp(qp), &attr);
#define X(name) response->name = (__typeof__(response->name))attr.name;
    SHARED_ATTRIBUTES(X)
#undef X
    address_encode(&response->dest, &attr.ah_attr);
    address_encode(&response->alt_dest, &attr.alt_ah_attr);
    response->sq_draining = attr.sq_draining;
    response->sq_sig_all = qp->signal_all;
    response->max_send_wr = qp->granted.max_send_wr;
    response->max_recv_wr = qp->granted.max_recv_wr;
    response->max_send_sge = qp->granted.max_send_sge;
    response->max_recv_sge = qp->granted.max_recv_sge;
    response->max_inline_data = qp->granted.max_inline_data;
    return 0;
}
