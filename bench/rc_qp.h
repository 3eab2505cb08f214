/* Makes and connects the RC QPs of the benchmark's own programs, whose peers are on this host. */
#pragma once

#include "../tests/support/qp_setup.h"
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
    struct ibv_qp_attr attr = qp_setup_defaults();
    attr.path_mtu = mtu;
    attr.dest_qp_num = peer;
    require(qp_setup_own_address(qp->context, &attr.ah_attr) && qp_setup(qp, attr) == 0,
            "connecting a QP");
}
