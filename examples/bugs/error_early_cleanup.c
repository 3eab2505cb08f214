/* When one post fails, the earlier requests are still using their memory. It needs --strict. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    struct ibv_send_wr *bad;
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    int error = ibv_post_send(a.qp, &prepare(IBV_WR_RDMA_READ, 64)->wr, &bad);
    if (!error || fixed)
        complete(&a);
    if (!error)
        complete(&a);
    CHECK(ibv_dereg_mr(a.mr) == 0);
    a.mr = NULL;
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
