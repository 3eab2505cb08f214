/* The names of statuses and other values. */
#include <iba/vpi_export.h>

#include "base/util.h"

#define NAME(value) [value] = #value

#define LOOK_UP(names, value, otherwise)                                                           \
    ((size_t)(value) < ARRAY_SIZE(names) && (names)[value] ? (names)[value] : (otherwise))

EXPORT const char *iba_fstatus_msg(FSTATUS Status)
{
    static const char *const names[] = {
        NAME(FSUCCESS),
        NAME(FERROR),
        NAME(FINVALID_STATE),
        NAME(FINVALID_OPERATION),
        NAME(FINVALID_SETTING),
        NAME(FINVALID_PARAMETER),
        NAME(FINSUFFICIENT_RESOURCES),
        NAME(FINSUFFICIENT_MEMORY),
        NAME(FCOMPLETED),
        NAME(FNOT_DONE),
        NAME(FPENDING),
        NAME(FTIMEOUT),
        NAME(FCANCELED),
        NAME(FREJECT),
        NAME(FOVERRUN),
        NAME(FPROTECTION),
        NAME(FNOT_FOUND),
        NAME(FUNAVAILABLE),
        NAME(FBUSY),
        NAME(FDISCONNECT),
        NAME(FDUPLICATE),
        NAME(FPOLL_NEEDED),
    };
    return LOOK_UP(names, GET_STATUS(Status), "unknown status");
}

EXPORT const char *iba_wc_status_msg(IB_WC_STATUS Status)
{
    static const char *const names[] = {
        NAME(WRStatusSuccess),
        NAME(WRStatusLocalLength),
        NAME(WRStatusLocalOp),
        NAME(WRStatusLocalProtection),
        NAME(WRStatusTransport),
        NAME(WRStatusWRFlushed),
        NAME(WRStatusRemoteConsistency),
        NAME(WRStatusMWBind),
        NAME(WRStatusRemoteAccess),
        NAME(WRStatusRemoteOp),
        NAME(WRStatusRemoteInvalidReq),
        NAME(WRStatusSeqErrRetry),
        NAME(WRStatusRnRRetry),
        NAME(WRStatusTimeoutRetry),
        NAME(WRStatusBadResponse),
        NAME(WRStatusInvalidLocalEEC),
        NAME(WRStatusInvalidLocalEECState),
        NAME(WRStatusInvalidLocalEECOp),
        NAME(WRStatusLocalRDDViolation),
        NAME(WRStatusRemoteInvalidRDReq),
        NAME(WRStatusLocalAccess),
        NAME(WRStatusRemoteAborted),
    };
    return LOOK_UP(names, Status, "unknown status");
}

EXPORT const char *iba_qp_type_msg(IB_QP_TYPE Type)
{
    static const char *const names[] = {
        NAME(QPTypeReliableConnected),
        NAME(QPTypeUnreliableConnected),
        NAME(QPTypeReliableDatagram),
        NAME(QPTypeUnreliableDatagram),
        NAME(QPTypeSMI),
        NAME(QPTypeGSI),
        NAME(QPTypeRawDatagram),
        NAME(QPTypeRawIPv6),
        NAME(QPTypeRawEthertype),
    };
    return LOOK_UP(names, Type, "unknown type");
}

EXPORT const char *iba_qp_state_msg(IB_QP_STATE State)
{
    static const char *const names[] = {
        NAME(QPStateNoTransition), NAME(QPStateReset),       NAME(QPStateInit),
        NAME(QPStateReadyToRecv),  NAME(QPStateReadyToSend), NAME(QPStateSendQDrain),
        NAME(QPStateSendQError),   NAME(QPStateError),
    };
    return LOOK_UP(names, State, "unknown state");
}

EXPORT const char *iba_qp_apm_state_msg(IB_QP_APM_STATE State)
{
    static const char *const names[] = {
        NAME(APMStateNoTransition),
        NAME(APMStateMigrated),
        NAME(APMStateRearm),
        NAME(APMStateArmed),
    };
    return LOOK_UP(names, State, "unknown state");
}

EXPORT const char *iba_wr_op_msg(IB_WR_OP Operation)
{
    static const char *const names[] = {
        NAME(WROpSend),   NAME(WROpRdmaWrite), NAME(WROpRecv),        NAME(WROpRdmaRead),
        NAME(WROpMWBind), NAME(WROpFetchAdd),  NAME(WROpCompareSwap), NAME(WROpRecvUnsignaled),
    };
    return LOOK_UP(names, Operation, "unknown operation");
}

EXPORT const char *iba_wc_type_msg(IB_WC_TYPE Type)
{
    static const char *const names[] = {
        NAME(WCTypeSend),   NAME(WCTypeRdmaWrite), NAME(WCTypeRecv),        NAME(WCTypeRdmaRead),
        NAME(WCTypeMWBind), NAME(WCTypeFetchAdd),  NAME(WCTypeCompareSwap),
    };
    return LOOK_UP(names, Type, "unknown type");
}

EXPORT const char *iba_wc_remote_op_msg(IB_WC_REMOTE_OP Operation)
{
    static const char *const names[] = {
        NAME(WCRemoteOpSend),
        NAME(WCRemoteOpRdmaWrite),
    };
    return LOOK_UP(names, Operation, "unknown operation");
}

EXPORT const char *iba_event_record_msg(IB_EVENT_RECORD *EventRecord)
{
    static const char *const types[] = {
        NAME(AsyncEventQP),           NAME(AsyncEventSendQ), NAME(AsyncEventRecvQ),
        NAME(AsyncEventCQ),           NAME(AsyncEventCA),    NAME(AsyncEventPort),
        NAME(AsyncEventPathMigrated), NAME(AsyncEventEE),    NAME(AsyncEventEEPathMigrated),
    };
    static const char *const codes[ARRAY_SIZE(types)][6] = {
        [AsyncEventSendQ] = {NAME(IB_AE_SQ_DOORBELL_OVRFLW), NAME(IB_AE_SQ_WQE_ACCESS),
                             NAME(IB_AE_SQ_ERROR_STATE), NAME(IB_AE_SQ_DRAIN)},
        [AsyncEventRecvQ] = {NAME(IB_AE_RQ_DOORBELL_OVRFLW), NAME(IB_AE_RQ_WQE_ACCESS),
                             NAME(IB_AE_RQ_ERROR_STATE), NAME(IB_AE_RQ_COMM_ESTABLISHED),
                             NAME(IB_AE_RQ_PATH_MIG_ERR)},
        [AsyncEventCQ] = {NAME(IB_AE_CQ_SW_ACCESS_INVALID_CQ), NAME(IB_AE_CQ_ACCESS_ERR),
                          NAME(IB_AE_CQ_OVERRUN), NAME(IB_AE_CQ_INVALID_TPT_ENTRY),
                          NAME(IB_AE_CQ_INVALID_PROT_DOMAIN), NAME(IB_AE_CQ_NO_WRITE_ACCESS)},
        [AsyncEventPort] = {NAME(PortStateDown), NAME(PortStateInit), NAME(PortStateArmed),
                            NAME(PortStateActive)},
        [AsyncEventEE] = {NAME(IB_AE_EE_ERROR_STATE), NAME(IB_AE_EE_COMM_ESTABLISHED),
                          NAME(IB_AE_EE_PATH_MIG_ERR)},
    };
    const char *type = EventRecord ? LOOK_UP(types, EventRecord->EventType, NULL) : NULL;
    return type ? LOOK_UP(codes[EventRecord->EventType], EventRecord->EventCode, type)
                : "unknown event";
}
