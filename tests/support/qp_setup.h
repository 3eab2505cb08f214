/* How every test and benchmark takes a QP from RESET to RTS. It knows only the public verbs API,
 * and so is no copy of the product's own table of transitions. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define QP_SETUP_QKEY 0x11223344U

/* The attributes that a QP requires to enter `state` from the one before. */
static inline int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int requester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
    bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;

    if (type == IBV_QPT_RAW_PACKET)
        return IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0);
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return IBV_QP_STATE | (type == IBV_QPT_UD ? 0 : path) | (responds ? responder : 0);
    case IBV_QPS_RTS:
        return IBV_QP_STATE | IBV_QP_SQ_PSN | (responds || requests ? IBV_QP_TIMEOUT : 0) |
               (requests ? requester : 0);
    default:
        return IBV_QP_STATE;
    }
}

/* Attributes that suit any type of QP on port 1. A connected one still needs `ah_attr` and
 * `dest_qp_num`. */
static inline struct ibv_qp_attr qp_setup_defaults(void)
{
    return (struct ibv_qp_attr){
        .port_num = 1,
        .qkey = QP_SETUP_QKEY,
        .qp_access_flags =
            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
        .path_mtu = IBV_MTU_1024,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 1,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
}

/* The address of the context's port 1, on either link layer. Returns whether it could be found. */
static inline bool qp_setup_own_address(struct ibv_context *context, struct ibv_ah_attr *address)
{
    struct ibv_port_attr port = {0};

    *address = (struct ibv_ah_attr){.grh.hop_limit = 64, .is_global = 1, .port_num = 1};
    if (ibv_query_port(context, 1, &port) || ibv_query_gid(context, 1, 0, &address->grh.dgid))
        return false;
    address->dlid = port.lid;
    return true;
}

/* Stands in for ibv_modify_qp, for a QP that is reached in another way. */
typedef int qp_setup_modify(void *qp, struct ibv_qp_attr *attr, int mask);

/* Takes a QP through each state after `from`, up to `to`. Returns the first failure, or 0. */
static inline int qp_setup_walk(qp_setup_modify *modify, void *qp, enum ibv_qp_type type,
                                struct ibv_qp_attr *attr, enum ibv_qp_state from,
                                enum ibv_qp_state to)
{
    int error = 0;

    for (enum ibv_qp_state state = from + 1; state <= to && !error; state++) {
        attr->qp_state = state;
        error = modify(qp, attr, required_mask(type, state));
    }
    return error;
}

static inline int qp_setup_modify_by_verb(void *qp, struct ibv_qp_attr *attr, int mask)
{
    return ibv_modify_qp(qp, attr, mask);
}

/* Makes a new QP ready: in RTS, or in RTR if it is an XRC target. Returns 0 or an errno. */
static inline int qp_setup(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
    return qp_setup_walk(qp_setup_modify_by_verb, qp, qp->qp_type, &attr, IBV_QPS_RESET,
                         qp->qp_type == IBV_QPT_XRC_RECV ? IBV_QPS_RTR : IBV_QPS_RTS);
}
