/* Completion queues, and the completions taken from them. */
#include "core/qp.h"
#include "frontend/ibaccess/callback.h"

static struct cq *find_cq(IB_HANDLE value)
{
    return handle_find_object(value, OBJECT_CQ, NULL);
}

static int create(struct ca *ca, uint32_t capacity, void *context, IB_HANDLE *CqHandle,
                  uint32 *granted)
{
    if (!ca || MISSING(CqHandle))
        return -EINVAL;
    struct handle *handle = handle_create(ca, OBJECT_CQ, context);
    if (!handle)
        return -ENOMEM;
    struct cq_attr attr = {.capacity = capacity, .notify = callback_on_completion};
    struct cq *cq = NULL;
    int result = cq_create(&ca->context, &attr, &cq);
    if (result == 0)
        OUTPUT(granted, cq->attr.capacity);
    return handle_publish(handle, result, cq, CqHandle);
}

EXPORT FSTATUS iba_create_cq(IB_HANDLE CaHandle, uint32 CqReqSize, void *Context,
                             IB_HANDLE *CqHandle, uint32 *CqSize)
{
    return CALL(create(handle_find_ca(CaHandle), CqReqSize, Context, CqHandle, CqSize));
}

static int resize(struct cq *cq, uint32_t capacity, uint32 *granted)
{
    int dropped = cq ? cq_resize_dropping(cq, capacity) : -EINVAL;
    if (dropped < 0)
        return dropped;
    OUTPUT(granted, cq->attr.capacity);
    return dropped ? refuse(EOVERFLOW, "%d completions did not fit and were dropped", dropped) : 0;
}

EXPORT FSTATUS iba_resize_cq(IB_HANDLE CqHandle, uint32 CqReqSize, uint32 *CqSize)
{
    return CALL(resize(find_cq(CqHandle), CqReqSize, CqSize));
}

EXPORT FSTATUS iba_set_cq_context(IB_HANDLE CqHandle, void *Context)
{
    return CALL(handle_set_context(CqHandle, OBJECT_CQ, Context));
}

EXPORT FSTATUS iba_set_cq_compl_handler(IB_HANDLE CqHandle,
                                        IB_COMPLETION_CALLBACK CompletionCallback)
{
    return CALL(handle_set_callback(CqHandle, OBJECT_CQ, CompletionCallback));
}

static int query(const struct cq *cq, uint32 *capacity, void **context)
{
    if (!cq)
        return -EINVAL;
    OUTPUT(capacity, cq->attr.capacity);
    OUTPUT(context, handle_of(cq)->context);
    return 0;
}

EXPORT FSTATUS iba_query_cq(IB_HANDLE CqHandle, uint32 *CqSize, void **Context)
{
    return CALL(query(find_cq(CqHandle), CqSize, Context));
}

static int destroy(struct handle *handle)
{
    int result = handle ? cq_destroy((struct cq *)handle->object) : -EINVAL;
    if (result == 0)
        callback_retire(handle);
    return result;
}

EXPORT FSTATUS iba_destroy_cq(IB_HANDLE CqHandle)
{
    return CALL(destroy(handle_find(CqHandle, OBJECT_CQ, NULL)));
}

static IB_WC_STATUS status_to_iba(enum ibv_wc_status status)
{
    static const uint8_t statuses[] = {
        [IBV_WC_LOC_LEN_ERR] = WRStatusLocalLength,
        [IBV_WC_LOC_QP_OP_ERR] = WRStatusLocalOp,
        [IBV_WC_LOC_PROT_ERR] = WRStatusLocalProtection,
        [IBV_WC_WR_FLUSH_ERR] = WRStatusWRFlushed,
        [IBV_WC_MW_BIND_ERR] = WRStatusMWBind,
        [IBV_WC_BAD_RESP_ERR] = WRStatusBadResponse,
        [IBV_WC_LOC_ACCESS_ERR] = WRStatusLocalAccess,
        [IBV_WC_REM_INV_REQ_ERR] = WRStatusRemoteInvalidReq,
        [IBV_WC_REM_ACCESS_ERR] = WRStatusRemoteAccess,
        [IBV_WC_REM_OP_ERR] = WRStatusRemoteOp,
        [IBV_WC_RETRY_EXC_ERR] = WRStatusTimeoutRetry,
        [IBV_WC_RNR_RETRY_EXC_ERR] = WRStatusRnRRetry,
        [IBV_WC_REM_ABORT_ERR] = WRStatusRemoteAborted,
    };
    if (likely(status == IBV_WC_SUCCESS))
        return WRStatusSuccess;
    return status < ARRAY_SIZE(statuses) && statuses[status] ? statuses[status] : WRStatusTransport;
}

static IB_WC_TYPE send_type_to_iba(enum ibv_wc_opcode opcode)
{
    static const uint8_t types[] = {
        [IBV_WC_SEND] = WCTypeSend,          [IBV_WC_RDMA_WRITE] = WCTypeRdmaWrite,
        [IBV_WC_RDMA_READ] = WCTypeRdmaRead, [IBV_WC_COMP_SWAP] = WCTypeCompareSwap,
        [IBV_WC_FETCH_ADD] = WCTypeFetchAdd, [IBV_WC_BIND_MW] = WCTypeMWBind,
    };
    return opcode < ARRAY_SIZE(types) ? types[opcode] : WCTypeSend;
}

static void describe_receive(const struct ibv_wc *wc, union _IB_WC_REQ *out)
{
    /* A QP takes its completions with it when it is destroyed. */
    const struct qp *qp = qp_find(call_hca(), wc->qp_num);
    IB_SEND_OPTIONS options = {.s.ImmediateData = (wc->wc_flags & IBV_WC_WITH_IMM) != 0};
    uint32_t immediate = options.s.ImmediateData ? be32toh(wc->imm_data) : 0;
    if (qp->init.type != IBV_QPT_UD) {
        out->RecvRC.Options = options;
        out->RecvRC.ImmediateData = immediate;
        out->RecvRC.RemoteOp =
            wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? WCRemoteOpRdmaWrite : WCRemoteOpSend;
        return;
    }
    out->RecvUD = (struct _IB_WC_RECV_UD){
        .Options = options,
        .Flags.s.GlobalRoute = (wc->wc_flags & IBV_WC_GRH) != 0,
        .ImmediateData = immediate,
        .SrcQPNumber = wc->src_qp,
        .SrcLID = wc->slid,
        .PkeyIndex = wc->pkey_index,
        .ServiceLevel = wc->sl,
        .DestPathBits = wc->dlid_path_bits,
    };
}

static int take(struct cq *cq, IB_WORK_COMPLETION *WorkCompletion)
{
    if (!cq || MISSING(WorkCompletion))
        return -EINVAL;
    struct cqe cqe;
    int count = cq_poll_entry(cq, &cqe);
    if (count <= 0)
        return count < 0 ? count : FNOT_DONE;
    *WorkCompletion = (IB_WORK_COMPLETION){
        .WorkReqId = cqe.wc.wr_id,
        .WcType = cqe.is_send ? send_type_to_iba(cqe.wc.opcode) : WCTypeRecv,
        .Status = status_to_iba(cqe.wc.status),
        .Length = cqe.wc.byte_len,
    };
    if (!cqe.is_send && cqe.wc.status == IBV_WC_SUCCESS)
        describe_receive(&cqe.wc, &WorkCompletion->Req);
    return FSUCCESS;
}

EXPORT FSTATUS iba_poll_cq(IB_HANDLE CqHandle, IB_WORK_COMPLETION *WorkCompletion)
{
    return CALL(take(find_cq(CqHandle), WorkCompletion));
}

static int peek(struct cq *cq, uint32_t count)
{
    if (!cq)
        return -EINVAL;
    if (count > cq->attr.capacity)
        return refuse(ENOMEM, "NumWC is %u, and the CQ holds %u", count, cq->attr.capacity);
    if (cq_ready(cq) < count)
        hca_poll(call_hca());
    return cq_ready(cq) >= count ? FSUCCESS : FNOT_DONE;
}

EXPORT FSTATUS iba_peek_cq(IB_HANDLE CqHandle, uint32 NumWC)
{
    return CALL(peek(find_cq(CqHandle), NumWC));
}

static int check_selection(IB_CQ_EVENT_SELECT selection)
{
    if (selection != CQEventSelNextWC && selection != CQEventSelNextSolicited)
        return refuse(EINVAL, "EventSelect %u is not defined", selection);
    return 0;
}

static int arm(struct cq *cq, IB_CQ_EVENT_SELECT selection, uint32_t count)
{
    if (!cq || check_selection(selection) < 0)
        return -EINVAL;
    if (count == 0)
        return refuse(EINVAL, "NumWC is 0");
    cq_arm(cq, selection == CQEventSelNextWC ? CQ_ANY : CQ_SOLICITED, count);
    return 0;
}

EXPORT FSTATUS iba_rearm_cq(IB_HANDLE CqHandle, IB_CQ_EVENT_SELECT EventSelect)
{
    return CALL(arm(find_cq(CqHandle), EventSelect, 1));
}

EXPORT FSTATUS iba_rearm_n_cq(IB_HANDLE CqHandle, uint16 NumWC)
{
    return CALL(arm(find_cq(CqHandle), CQEventSelNextWC, NumWC));
}

static int take_and_arm(struct cq *cq, IB_CQ_EVENT_SELECT selection, IB_WORK_COMPLETION *completion)
{
    if (check_selection(selection) < 0)
        return -EINVAL;
    int result = take(cq, completion);
    if (result < 0 || cq_ready(cq) > 0)
        return result;
    /* Arming serves the adapter, and may bring completions that no callback need announce. */
    arm(cq, selection, 1);
    if (result == FNOT_DONE && cq_ready(cq) > 0)
        result = take(cq, completion);
    if (result != FSUCCESS)
        return result;
    return cq_ready(cq) > 0 ? FPOLL_NEEDED : FCOMPLETED;
}

EXPORT FSTATUS iba_poll_and_rearm_cq(IB_HANDLE CqHandle, IB_CQ_EVENT_SELECT EventSelect,
                                     IB_WORK_COMPLETION *WorkCompletion)
{
    return CALL(take_and_arm(find_cq(CqHandle), EventSelect, WorkCompletion));
}
