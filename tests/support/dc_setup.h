/* How tests take a DC initiator to RTS, and a DC target to RTR. */
#pragma once

#include "qp_setup.h"

#define DC_SETUP_ACCESS                                                                            \
    (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static inline struct ibv_qp_attr dc_setup_defaults(void)
{
    struct ibv_qp_attr attr = qp_setup_defaults();
    attr.qp_access_flags = DC_SETUP_ACCESS;
    attr.ah_attr = (struct ibv_ah_attr){.grh.hop_limit = 64, .is_global = 1, .port_num = 1};
    return attr;
}

/* The attributes with which it enters `state` from the one before. */
static inline int dc_setup_mask(bool target, enum ibv_qp_state state)
{
    if (state == IBV_QPS_INIT)
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (target ? IBV_QP_ACCESS_FLAGS : 0);
    if (state == IBV_QPS_RTR)
        return IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV | (target ? IBV_QP_MIN_RNR_TIMER : 0);
    return required_mask(IBV_QPT_RC, state);
}

/* Returns the first error of `modify`. */
static inline int dc_setup_walk(int (*modify)(void *qp, struct ibv_qp_attr *attr, int mask),
                                void *qp, bool target, struct ibv_qp_attr *attr)
{
    int error = 0;
    for (attr->qp_state = IBV_QPS_INIT;
         !error && attr->qp_state <= (target ? IBV_QPS_RTR : IBV_QPS_RTS); attr->qp_state++)
        error = modify(qp, attr, dc_setup_mask(target, attr->qp_state));
    return error;
}
