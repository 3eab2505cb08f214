/* iba_modify_qp and its short forms. The core's table says which transitions take what. */
#include "core/qp_states.h"
#include "frontend/ibaccess/qp.h"
#include "frontend/ibaccess/translate.h"

/* Where the core has one bit for several, those not given keep their values. FlowControl has no
 * bit, since the adapter never waits for credits. */
static const struct {
    uint32_t iba;
    int core;
} masks[] = {
    {IBA_QP_DEPTHS, IBV_QP_CAP},
    {IB_QP_ATTR_PORTGUID, IBV_QP_PORT},
    {IB_QP_ATTR_QKEY, IBV_QP_QKEY},
    {IB_QP_ATTR_PKEYINDEX, IBV_QP_PKEY_INDEX},
    {IB_QP_ATTR_ACCESSCONTROL, IBV_QP_ACCESS_FLAGS},
    {IB_QP_ATTR_RECVPSN, IBV_QP_RQ_PSN},
    {IB_QP_ATTR_DESTQPNUMBER, IBV_QP_DEST_QPN},
    {IB_QP_ATTR_PATHMTU, IBV_QP_PATH_MTU},
    {IB_QP_ATTR_DESTAV, IBV_QP_AV},
    {IB_QP_ATTR_RESPONDERRESOURCES, IBV_QP_MAX_DEST_RD_ATOMIC},
    {IB_QP_ATTR_MINRNRTIMER, IBV_QP_MIN_RNR_TIMER},
    {IBA_QP_ALT_PATH | IB_QP_ATTR_ALTLOCALACKTIMEOUT, IBV_QP_ALT_PATH},
    {IB_QP_ATTR_SENDPSN, IBV_QP_SQ_PSN},
    {IB_QP_ATTR_INITIATORDEPTH, IBV_QP_MAX_QP_RD_ATOMIC},
    {IB_QP_ATTR_LOCALACKTIMEOUT, IBV_QP_TIMEOUT},
    {IB_QP_ATTR_RETRYCOUNT, IBV_QP_RETRY_CNT},
    {IB_QP_ATTR_RNRRETRYCOUNT, IBV_QP_RNR_RETRY},
    {IB_QP_ATTR_APMSTATE, IBV_QP_PATH_MIG_STATE},
    {IB_QP_ATTR_ENABLESQDASYNCEVENT, IBV_QP_EN_SQD_ASYNC_NOTIFY},
};

static uint32_t attributes_of(const struct qp *qp)
{
    if (type_is_special(handle_of(qp)->qp.type))
        return QP_ATTR_GSI;
    if (qp->init.type == IBV_QPT_UD)
        return QP_ATTR_UD;
    return qp->init.type == IBV_QPT_UC ? QP_ATTR_UC : QP_ATTR_RC;
}

#define GIVEN(name, field, otherwise)                                                              \
    (wanted->Attrs & IB_QP_ATTR_##name ? wanted->field : (otherwise))

static void read_numbers(const IB_QP_ATTRIBUTES_MODIFY *wanted, struct ibv_qp_attr *attr)
{
    attr->cap.max_send_wr = GIVEN(SENDQDEPTH, SendQDepth, attr->cap.max_send_wr);
    attr->cap.max_recv_wr = GIVEN(RECVQDEPTH, RecvQDepth, attr->cap.max_recv_wr);
    attr->cap.max_send_sge = GIVEN(SENDDSLISTDEPTH, SendDSListDepth, attr->cap.max_send_sge);
    attr->cap.max_recv_sge = GIVEN(RECVDSLISTDEPTH, RecvDSListDepth, attr->cap.max_recv_sge);
    attr->alt_pkey_index = GIVEN(ALTPKEYINDEX, AltPkeyIndex, attr->alt_pkey_index);
    attr->alt_timeout = GIVEN(ALTLOCALACKTIMEOUT, AltLocalAckTimeout, attr->alt_timeout);
    attr->qkey = wanted->Qkey;
    attr->pkey_index = wanted->PkeyIndex;
    attr->rq_psn = wanted->RecvPSN;
    attr->dest_qp_num = wanted->DestQPNumber;
    attr->path_mtu = wanted->PathMTU;
    attr->max_dest_rd_atomic = wanted->ResponderResources;
    attr->min_rnr_timer = wanted->MinRnrTimer;
    attr->sq_psn = wanted->SendPSN;
    attr->max_rd_atomic = wanted->InitiatorDepth;
    attr->timeout = wanted->LocalAckTimeout;
    attr->retry_cnt = wanted->RetryCount;
    attr->rnr_retry = wanted->RnrRetryCount;
    attr->path_mig_state = GIVEN(APMSTATE, APMState, APMStateMigrated) - APMStateMigrated;
    attr->en_sqd_async_notify = wanted->EnableSQDAsyncEvent != 0;
}

static bool read_port(const struct qp *qp, EUI64 guid, uint8_t *number)
{
    const struct port *port = port_from_guid(qp->object.context->device, guid);
    if (port)
        *number = port->number;
    return port != NULL;
}

/* What is not given of the first alternate path is as on the primary one. */
static int read_paths(const struct qp *qp, const IB_QP_ATTRIBUTES_MODIFY *wanted,
                      struct ibv_qp_attr *attr)
{
    if (wanted->Attrs & IB_QP_ATTR_PORTGUID && !read_port(qp, wanted->PortGUID, &attr->port_num))
        return -EINVAL;
    if (!qp->has_alternate)
        attr->alt_port_num = attr->port_num;
    if (wanted->Attrs & IB_QP_ATTR_ALTPORTGUID &&
        !read_port(qp, wanted->AltPortGUID, &attr->alt_port_num))
        return -EINVAL;
    if (wanted->Attrs & IB_QP_ATTR_DESTAV)
        attr->ah_attr = address_from_iba(&wanted->DestAV, attr->port_num);
    attr->ah_attr.port_num = attr->port_num;
    if (!qp->has_alternate)
        attr->alt_ah_attr = attr->ah_attr;
    if (wanted->Attrs & IB_QP_ATTR_ALTDESTAV)
        attr->alt_ah_attr = address_from_iba(&wanted->AltDestAV, attr->alt_port_num);
    attr->alt_ah_attr.port_num = attr->alt_port_num;
    return 0;
}

/* Returns the core's mask. */
static int translate(struct qp *qp, const IB_QP_ATTRIBUTES_MODIFY *wanted, struct ibv_qp_attr *attr)
{
    if (wanted->RequestState > QPStateError)
        return refuse(EINVAL, "RequestState %u is not defined", wanted->RequestState);
    uint32_t foreign = wanted->Attrs & ~attributes_of(qp);
    if (foreign)
        return refuse(EINVAL, "Attrs has %#x, which this type of QP lacks", foreign);
    qp_query(qp, attr);
    read_numbers(wanted, attr);
    int access = access_from_iba(GIVEN(ACCESSCONTROL, AccessControl, (IB_ACCESS_CONTROL){0}));
    if (access < 0 || read_paths(qp, wanted, attr) < 0)
        return -EINVAL;
    attr->qp_access_flags = access & REMOTE_RIGHTS;
    if (wanted->RequestState != QPStateNoTransition)
        attr->qp_state = wanted->RequestState - QPStateReset;

    int mask = wanted->RequestState == QPStateNoTransition ? 0 : IBV_QP_STATE;
    for (size_t i = 0; i < ARRAY_SIZE(masks); i++)
        mask |= wanted->Attrs & masks[i].iba ? masks[i].core : 0;
    if (GIVEN(APMSTATE, APMState, APMStateNoTransition) == APMStateNoTransition)
        mask &= ~IBV_QP_PATH_MIG_STATE;
    if (handle_of(qp)->qp.port && attr->qp_state == IBV_QPS_INIT) {
        attr->port_num = handle_of(qp)->qp.port;
        mask |= IBV_QP_PORT;
    }
    /* The route follows from the port and the MTU, as well as from the address. */
    if (qp->state == IBV_QPS_SQD && qp->init.type != IBV_QPT_UD &&
        mask & (IBV_QP_PORT | IBV_QP_PATH_MTU))
        mask |= IBV_QP_AV;
    return mask;
}

/* IbAccess changes a drained QP on its way back to RTS, and the core while it stays in SQD. */
static int resume(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    int result = qp_modify(qp, attr, mask & ~IBV_QP_STATE);
    return result < 0 ? result : qp_modify(qp, attr, IBV_QP_STATE);
}

/* IbAccess resizes a QP on its way to INIT, and the core once it is there. */
static int initialize_and_resize(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    int result = qp_modify(qp, attr, mask & ~IBV_QP_CAP);
    if (result < 0)
        return result;
    result = qp_modify(qp, attr, IBV_QP_CAP);
    if (result < 0)
        qp_enter(qp, IBV_QPS_RESET, 0);
    return result;
}

static int apply(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    if (qp->state == IBV_QPS_SQD && attr->qp_state == IBV_QPS_RTS && !qp->draining)
        return resume(qp, attr, mask);
    if (qp->state == IBV_QPS_RESET && attr->qp_state == IBV_QPS_INIT && mask & IBV_QP_CAP)
        return initialize_and_resize(qp, attr, mask);
    return qp_modify(qp, attr, mask);
}

static int modify(struct qp *qp, const IB_QP_ATTRIBUTES_MODIFY *QpModifyAttributes,
                  IB_QP_ATTRIBUTES_QUERY *out)
{
    if (!qp || MISSING(QpModifyAttributes))
        return -EINVAL;
    struct ibv_qp_attr attr;
    int mask = translate(qp, QpModifyAttributes, &attr);
    if (mask < 0)
        return mask;
    int result = apply(qp, &attr, mask);
    if (result < 0 && qp->draining && attr.qp_state == IBV_QPS_RTS)
        return refuse(ERROR_STATE, "the send queue of QP %#x is still draining", qp->number);
    if (result < 0)
        return qp_transition_exists(qp, attr.qp_state) ? result : -ERROR_STATE;

    struct handle *handle = handle_of(qp);
    uint32_t given = QpModifyAttributes->Attrs;
    handle->qp.attributes = attr.qp_state == IBV_QPS_RESET ? 0 : handle->qp.attributes | given;
    if (given & IB_QP_ATTR_FLOWCONTROL)
        handle->qp.flow_control = QpModifyAttributes->FlowControl;
    qp_describe(qp, out);
    return 0;
}

EXPORT FSTATUS iba_modify_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_MODIFY *QpModifyAttributes,
                             IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    return CALL(modify(qp_from_handle(QpHandle), QpModifyAttributes, QpAttributes));
}

static int enter(struct qp *qp, IB_QP_STATE state, uint32_t zeroed, IB_QP_ATTRIBUTES_QUERY *out)
{
    return modify(qp, &(IB_QP_ATTRIBUTES_MODIFY){.RequestState = state, .Attrs = zeroed}, out);
}

EXPORT FSTATUS iba_reset_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    return CALL(enter(qp_from_handle(QpHandle), QPStateReset, 0, QpAttributes));
}

EXPORT FSTATUS iba_error_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    return CALL(enter(qp_from_handle(QpHandle), QPStateError, 0, QpAttributes));
}

EXPORT FSTATUS iba_sendq_drain_qp(IB_HANDLE QpHandle, boolean EnableSQDAsyncEvent,
                                  IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    IB_QP_ATTRIBUTES_MODIFY wanted = {
        .RequestState = QPStateSendQDrain,
        .Attrs = IB_QP_RTS_TO_SQD_MAND,
        .EnableSQDAsyncEvent = EnableSQDAsyncEvent,
    };
    return CALL(modify(qp_from_handle(QpHandle), &wanted, QpAttributes));
}

static int initialize(struct qp *qp, EUI64 port_guid, uint16_t pkey_index, IB_ACCESS_CONTROL rights,
                      IB_Q_KEY qkey, IB_QP_ATTRIBUTES_QUERY *out)
{
    if (!qp)
        return -EINVAL;
    IB_QP_ATTRIBUTES_MODIFY wanted = {
        .RequestState = QPStateInit,
        .Attrs = IB_QP_RESET_TO_INIT_MAND & attributes_of(qp),
        .PortGUID = port_guid,
        .PkeyIndex = pkey_index,
        .AccessControl = rights,
        .Qkey = qkey,
    };
    return modify(qp, &wanted, out);
}

EXPORT FSTATUS iba_init_qp(IB_HANDLE QpHandle, EUI64 PortGuid, uint16 PkeyIndex,
                           IB_ACCESS_CONTROL AccessControl, IB_Q_KEY Qkey,
                           IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    return CALL(initialize(qp_from_handle(QpHandle), PortGuid, PkeyIndex, AccessControl, Qkey,
                           QpAttributes));
}

static int make_ready(struct qp *qp, EUI64 port_guid, uint16_t pkey_index, IB_Q_KEY qkey,
                      IB_QP_ATTRIBUTES_QUERY *out)
{
    if (qp && qp->init.type != IBV_QPT_UD)
        return refuse(EINVAL, "QP %#x is %s, not UD", qp->number, qp_type_name(qp->init.type));
    int result = initialize(qp, port_guid, pkey_index, (IB_ACCESS_CONTROL){0}, qkey, NULL);
    if (result == 0)
        result = enter(qp, QPStateReadyToRecv, 0, NULL);
    return result < 0 ? result : enter(qp, QPStateReadyToSend, IB_QP_ATTR_SENDPSN, out);
}

EXPORT FSTATUS iba_ready_ud_qp(IB_HANDLE QpHandle, EUI64 PortGuid, uint16 PkeyIndex, IB_Q_KEY Qkey,
                               IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    return CALL(make_ready(qp_from_handle(QpHandle), PortGuid, PkeyIndex, Qkey, QpAttributes));
}

static int reinitialize(struct qp *qp, IB_QP_ATTRIBUTES_QUERY *out)
{
    if (!qp)
        return -EINVAL;
    IB_QP_ATTRIBUTES_QUERY old;
    qp_describe(qp, &old);
    if (!(old.Attrs & IB_QP_ATTR_PKEYINDEX))
        return refuse(ERROR_STATE,
                      "the QP has not been initialized, so it has no settings to keep");
    int result = enter(qp, QPStateReset, 0, NULL);
    if (result < 0)
        return result;
    return initialize(qp, old.PortGUID, old.PkeyIndex, old.AccessControl, old.Qkey, out);
}

EXPORT FSTATUS iba_reinit_qp(IB_HANDLE QpHandle, IB_QP_ATTRIBUTES_QUERY *QpAttributes)
{
    return CALL(reinitialize(qp_from_handle(QpHandle), QpAttributes));
}
