/* ibv_reg_mr can fail, most often at the limit of locked memory. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    struct ibv_mr *mr = ibv_reg_mr(a.pd, a.buffer, 64, 0);
    CHECK(!fixed || mr);
    struct request *request = prepare(IBV_WR_RDMA_WRITE, 64);
    request->sge.lkey = mr->lkey; /* NOLINT(clang-analyzer-core.NullDereference): the mistake. */
    post(request);
    complete(&a);
    CHECK(ibv_dereg_mr(mr) == 0);
}
