/* Makes and connects the RC QPs of the benchmark's own programs, whose peers are on this host. */
#pragma once

#include <infiniband/verbs.h>

#include "timing.h"

static inline struct ibv_qp *create_rc_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    require(qp != NULL, "ibv_create_qp");
    return qp;
}

/* With perftest's timeout and retries. */
static inline void connect_rc_qp(struct ibv_qp *qp, uint32_t peer, enum ibv_mtu mtu)
{
    static const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                                IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                                IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    struct ibv_qp_attr attr = {.path_mtu = mtu,
                               .dest_qp_num = peer,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                               .ah_attr = {.is_global = 1, .port_num = 1},
                               .min_rnr_timer = 1,
                               .port_num = 1,
                               .timeout = 14,
                               .retry_cnt = 7,
                               .rnr_retry = 7};
    require(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0, "ibv_query_gid");
    for (int step = 0; step < 3; step++) {
        attr.qp_state = IBV_QPS_INIT + step;
        require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]) == 0, "ibv_modify_qp");
    }
}
