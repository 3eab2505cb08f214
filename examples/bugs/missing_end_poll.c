/* A provider holds the CQ's lock from ibv_start_poll to ibv_end_poll. */
#include "pair.h"

static void take_one(struct ibv_cq_ex *cq, bool fixed)
{
    int status;
    while ((status = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) == ENOENT)
        continue;
    CHECK(status == 0);
    if (cq->status != IBV_WC_SUCCESS && !fixed)
        return;
    ibv_end_poll(cq);
}

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    struct ibv_cq_ex *cq = ibv_create_cq_ex(a.pd->context, &(struct ibv_cq_init_attr_ex){.cqe = 4});
    CHECK(cq && ibv_destroy_qp(b.qp) == 0 && ibv_destroy_cq(b.cq) == 0);
    b.cq = ibv_cq_ex_to_cq(cq);
    open_qp(&b, IBV_QPT_RC);
    post_receive(0, 64);
    post_receive(64, 64);
    CHECK(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    take_one(cq, fixed);
    take_one(cq, fixed);
}
