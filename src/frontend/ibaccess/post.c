/* Posting work requests. One of the older form is first rewritten in the newer. */
#include "device/special_qp.h"
#include "frontend/ibaccess/window.h"

/* Returns how many segments there are. */
static int read_segments(const IB_WORK_REQ2 *request, struct ibv_sge sges[MAX_SGE])
{
    const IB_LOCAL_DATASEGMENT *DSList = request->DSList;
    uint32_t count = request->DSListDepth;
    if (count > MAX_SGE)
        return refuse(EINVAL, "DSListDepth is %u, and no QP takes over %u", count, MAX_SGE);
    if (count > 0 && MISSING(DSList))
        return -EINVAL;
    for (uint32_t i = 0; i < count; i++)
        sges[i] = (struct ibv_sge){DSList[i].Address, DSList[i].Length, DSList[i].Lkey};
    return (int)count;
}

/* Keeps the first `length` bytes of the segments, and returns how many segments those take. A list
 * that is too long for the QP stays so, for the core to refuse. */
static int trim_segments(const struct qp *qp, struct ibv_sge *sges, int count, uint32_t length)
{
    uint32_t rest = length;
    int needed = 0;
    for (int i = 0; i < count; i++) {
        needed += rest > 0;
        sges[i].length = min_u32(sges[i].length, rest);
        rest -= sges[i].length;
    }
    if (rest > 0)
        return refuse(EINVAL, "MessageLen is %u, and the segments hold only %u bytes", length,
                      length - rest);
    return (uint32_t)count > qp->attr.cap.max_send_sge ? count : needed;
}

static int read_opcode(IB_WR_OP operation, bool immediate)
{
    if (operation == WROpSend)
        return immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    if (operation == WROpRdmaWrite)
        return immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    if (operation == WROpRdmaRead)
        return IBV_WR_RDMA_READ;
    if (operation == WROpFetchAdd)
        return IBV_WR_ATOMIC_FETCH_AND_ADD;
    if (operation == WROpCompareSwap)
        return IBV_WR_ATOMIC_CMP_AND_SWP;
    return refuse(EINVAL, "Operation %u is not a send, RDMA or atomic", operation);
}

static int read_flags(IB_SEND_OPTIONS options)
{
    if (options.s.Reserved1 || options.s.Reserved2)
        return refuse(EINVAL, "Options %#x has reserved bits set", options.AsUINT16);
    return (options.s.Fence ? IBV_SEND_FENCE : 0) |
           (options.s.SignaledCompletion ? IBV_SEND_SIGNALED : 0) |
           (options.s.SolicitedEvent ? IBV_SEND_SOLICITED : 0) |
           (options.s.InlineData ? IBV_SEND_INLINE : 0);
}

static bool is_atomic(IB_WR_OP operation)
{
    return operation == WROpFetchAdd || operation == WROpCompareSwap;
}

static void read_connected(const IB_WORK_REQ2 *request, struct ibv_send_wr *wr)
{
    if (!is_atomic(request->Operation)) {
        wr->imm_data = htobe32(request->Req.SendRC.ImmediateData);
        wr->wr.rdma.remote_addr = request->Req.SendRC.RemoteDS.Address;
        wr->wr.rdma.rkey = request->Req.SendRC.RemoteDS.Rkey;
        return;
    }
    const struct _IB_ATOMIC_RC2 *atomic = &request->Req.AtomicRC;
    bool adds = request->Operation == WROpFetchAdd;
    wr->wr.atomic.remote_addr = atomic->RemoteDS.Address;
    wr->wr.atomic.rkey = atomic->RemoteDS.Rkey;
    wr->wr.atomic.compare_add = adds ? atomic->SwapAddOperand : atomic->CompareOperand;
    wr->wr.atomic.swap = adds ? 0 : atomic->SwapAddOperand;
}

static int read_datagram(const struct qp *qp, const struct _IB_SEND_UD2 *datagram,
                         struct ibv_send_wr *wr, struct request_objects *objects)
{
    wr->imm_data = htobe32(datagram->ImmediateData);
    wr->wr.ud.remote_qpn = datagram->QPNumber;
    wr->wr.ud.remote_qkey = datagram->Qkey;
    objects->ah = handle_find_object(datagram->AVHandle, OBJECT_AH, handle_of(qp)->ca);
    return objects->ah ? 0 : -EINVAL;
}

static int enqueue_send(struct qp *qp, const IB_WORK_REQ2 *request)
{
    /* A request for another queue may end before the options, which every send begins with. */
    if (read_opcode(request->Operation, false) < 0)
        return -EINVAL;
    IB_SEND_OPTIONS options = request->Req.SendRC.Options;
    struct ibv_sge sges[MAX_SGE];
    int count = read_segments(request, sges);
    if (count >= 0 && request->MessageLen > 0)
        count = trim_segments(qp, sges, count, request->MessageLen);
    int flags = read_flags(options);
    if (count < 0 || flags < 0)
        return -EINVAL;
    struct ibv_send_wr wr = {
        .wr_id = request->WorkReqId,
        .sg_list = sges,
        .num_sge = count,
        .opcode = read_opcode(request->Operation, options.s.ImmediateData),
        .send_flags = flags,
    };
    struct request_objects objects = {0};
    if (qp->init.type != IBV_QPT_UD)
        read_connected(request, &wr);
    else if (read_datagram(qp, &request->Req.SendUD, &wr, &objects) < 0)
        return -EINVAL;
    int result = qp_enqueue(qp, &wr, &objects);
    if (result == 0 && handle_of(qp)->qp.type == QPTypeGSI)
        special_qp_set_pkey(qp, request->Req.SendUD.PkeyIndex);
    return result;
}

static int enqueue_receive(struct qp *qp, const IB_WORK_REQ2 *request)
{
    if (request->Operation != WROpRecv)
        return refuse(EINVAL, "Operation is %u, not WROpRecv", request->Operation);
    struct ibv_sge sges[MAX_SGE];
    struct ibv_recv_wr wr = {.wr_id = request->WorkReqId, .sg_list = sges}, *bad;
    wr.num_sge = read_segments(request, sges);
    if (wr.num_sge < 0)
        return wr.num_sge;
    int result = qp_post_receive(qp, &wr, &bad);
    return result < 0 && qp->state == IBV_QPS_RESET ? -ERROR_STATE : result;
}

static int post_list(struct qp *qp, bool sends, IB_WORK_REQ2 *WorkRequestList,
                     IB_WORK_REQ2 **failed)
{
    int result = !qp || MISSING(WorkRequestList) ? -EINVAL : 0;
    IB_WORK_REQ2 *request = WorkRequestList;
    while (result == 0 && request) {
        result = sends ? enqueue_send(qp, request) : enqueue_receive(qp, request);
        if (result == 0)
            request = request->Next;
    }
    if (result < 0)
        OUTPUT(failed, request);
    if (sends && request != WorkRequestList)
        qp_progress(qp);
    return result;
}

EXPORT FSTATUS iba_post_send2(IB_HANDLE QpHandle, IB_WORK_REQ2 *WorkRequestList,
                              IB_WORK_REQ2 **FailedWorkRequest)
{
    return CALL(post_list(qp_from_handle(QpHandle), true, WorkRequestList, FailedWorkRequest));
}

EXPORT FSTATUS iba_post_recv2(IB_HANDLE QpHandle, IB_WORK_REQ2 *WorkRequestList,
                              IB_WORK_REQ2 **FailedWorkRequest)
{
    return CALL(post_list(qp_from_handle(QpHandle), false, WorkRequestList, FailedWorkRequest));
}

static void rewrite_send(const struct qp *qp, const IB_WORK_REQ *old, IB_WORK_REQ2 *request)
{
    if (qp->init.type == IBV_QPT_UD) {
        request->Req.SendUD = (struct _IB_SEND_UD2){
            .Options = old->Req.SendUD.Options,
            .PkeyIndex = old->Req.SendUD.PkeyIndex,
            .ImmediateData = old->Req.SendUD.ImmediateData,
            .QPNumber = old->Req.SendUD.QPNumber,
            .Qkey = old->Req.SendUD.Qkey,
            .AVHandle = old->Req.SendUD.AVHandle,
        };
    } else if (is_atomic(old->Operation)) {
        request->Req.AtomicRC = (struct _IB_ATOMIC_RC2){
            .Options = old->Req.AtomicRC.Options,
            .RemoteDS = old->Req.AtomicRC.RemoteDS,
            .SwapAddOperand = old->Req.AtomicRC.SwapAddOperand,
            .CompareOperand = old->Req.AtomicRC.CompareOperand,
        };
    } else {
        request->Req.SendRC = (struct _IB_SEND_CONNECTED2){
            .Options = old->Req.SendRC.Options,
            .ImmediateData = old->Req.SendRC.ImmediateData,
            .RemoteDS = old->Req.SendRC.RemoteDS,
        };
    }
}

static int post_old(struct qp *qp, bool is_send, IB_WORK_REQ *WorkRequest)
{
    if (!qp || MISSING(WorkRequest))
        return -EINVAL;
    if (is_send && WorkRequest->Operation == WROpMWBind)
        return window_post(qp, WorkRequest);
    IB_WORK_REQ2 request = {
        .DSList = WorkRequest->DSList,
        .WorkReqId = WorkRequest->WorkReqId,
        .MessageLen = WorkRequest->MessageLen,
        .DSListDepth = WorkRequest->DSListDepth,
        .Operation = WorkRequest->Operation,
    };
    if (is_send)
        rewrite_send(qp, WorkRequest, &request);
    return post_list(qp, is_send, &request, NULL);
}

EXPORT FSTATUS iba_post_send(IB_HANDLE QpHandle, IB_WORK_REQ *WorkRequest)
{
    return CALL(post_old(qp_from_handle(QpHandle), true, WorkRequest));
}

EXPORT FSTATUS iba_post_recv(IB_HANDLE QpHandle, IB_WORK_REQ *WorkRequest)
{
    return CALL(post_old(qp_from_handle(QpHandle), false, WorkRequest));
}
