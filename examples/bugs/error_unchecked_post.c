/* A request that was refused has no completion. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    struct ibv_send_wr *bad;
    int error = ibv_post_send(a.qp, &prepare(IBV_WR_RDMA_WRITE, 64)->wr, &bad);
    CHECK(!fixed || error == 0);
    complete(&a);
}
