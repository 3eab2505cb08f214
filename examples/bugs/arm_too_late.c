/* Only some adapters raise an event for a completion that is in the CQ before it is armed. */
#include <poll.h>

#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    complete(&a);

    if (fixed)
        CHECK(ibv_req_notify_cq(a.cq, 0) == 0);
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    if (!fixed)
        CHECK(ibv_req_notify_cq(a.cq, 0) == 0);
    struct pollfd channel = {.fd = a.channel->fd, .events = POLLIN};
    CHECK(poll(&channel, 1, 30000) == 1);
    complete(&a);
}
