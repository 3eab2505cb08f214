/* Arming a CQ asks for one event. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    for (int round = 0; round < 2; round++) {
        if (round == 0 || fixed)
            CHECK(ibv_req_notify_cq(a.cq, 0) == 0);
        post(prepare(IBV_WR_RDMA_WRITE, 64));
        await_event(&a);
        complete(&a);
    }
}
