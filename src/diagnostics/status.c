#include "diagnostics/status.h"

#include "base/util.h"

const char *const status_names[] = {
    "SUCCESS",
    "LOC_LEN_ERR",
    "LOC_QP_OP_ERR",
    "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",
    "WR_FLUSH_ERR",
    "MW_BIND_ERR",
    "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",
    "REM_INV_REQ_ERR",
    "REM_ACCESS_ERR",
    "REM_OP_ERR",
    "RETRY_EXC_ERR",
    "RNR_RETRY_EXC_ERR",
    "LOC_RDD_VIOL_ERR",
    "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",
    "INV_EECN_ERR",
    "INV_EEC_STATE_ERR",
    "FATAL_ERR",
    "RESP_TIMEOUT_ERR",
    "GENERAL_ERR",
    NULL,
};

const char *status_name(enum ibv_wc_status status)
{
    return status_names[status < IBV_WC_GENERAL_ERR ? status : IBV_WC_GENERAL_ERR];
}

#define NAMED(constant) [constant] = #constant

const char *event_name(enum ibv_event_type type)
{
    static const char *const names[] = {NAMED(IBV_EVENT_CQ_ERR),
                                        NAMED(IBV_EVENT_QP_FATAL),
                                        NAMED(IBV_EVENT_QP_REQ_ERR),
                                        NAMED(IBV_EVENT_QP_ACCESS_ERR),
                                        NAMED(IBV_EVENT_COMM_EST),
                                        NAMED(IBV_EVENT_SQ_DRAINED),
                                        NAMED(IBV_EVENT_PATH_MIG),
                                        NAMED(IBV_EVENT_PATH_MIG_ERR),
                                        NAMED(IBV_EVENT_DEVICE_FATAL),
                                        NAMED(IBV_EVENT_PORT_ACTIVE),
                                        NAMED(IBV_EVENT_PORT_ERR),
                                        NAMED(IBV_EVENT_LID_CHANGE),
                                        NAMED(IBV_EVENT_PKEY_CHANGE),
                                        NAMED(IBV_EVENT_SM_CHANGE),
                                        NAMED(IBV_EVENT_SRQ_ERR),
                                        NAMED(IBV_EVENT_SRQ_LIMIT_REACHED),
                                        NAMED(IBV_EVENT_QP_LAST_WQE_REACHED),
                                        NAMED(IBV_EVENT_CLIENT_REREGISTER),
                                        NAMED(IBV_EVENT_GID_CHANGE),
                                        NAMED(IBV_EVENT_WQ_FATAL)};
    return type < ARRAY_SIZE(names) ? names[type] : "an event";
}

const char *cm_event_name(enum rdma_cm_event_type type)
{
    static const char *const names[] = {
        NAMED(RDMA_CM_EVENT_ADDR_RESOLVED),   NAMED(RDMA_CM_EVENT_ADDR_ERROR),
        NAMED(RDMA_CM_EVENT_ROUTE_RESOLVED),  NAMED(RDMA_CM_EVENT_ROUTE_ERROR),
        NAMED(RDMA_CM_EVENT_CONNECT_REQUEST), NAMED(RDMA_CM_EVENT_CONNECT_RESPONSE),
        NAMED(RDMA_CM_EVENT_CONNECT_ERROR),   NAMED(RDMA_CM_EVENT_UNREACHABLE),
        NAMED(RDMA_CM_EVENT_REJECTED),        NAMED(RDMA_CM_EVENT_ESTABLISHED),
        NAMED(RDMA_CM_EVENT_DISCONNECTED),    NAMED(RDMA_CM_EVENT_DEVICE_REMOVAL),
        NAMED(RDMA_CM_EVENT_MULTICAST_JOIN),  NAMED(RDMA_CM_EVENT_MULTICAST_ERROR),
        NAMED(RDMA_CM_EVENT_ADDR_CHANGE),     NAMED(RDMA_CM_EVENT_TIMEWAIT_EXIT)};
    return type < ARRAY_SIZE(names) ? names[type] : "an event";
}
