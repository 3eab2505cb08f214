/* A timeout of 0 is endless, so a request that came too early is never sent again. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start(argc, argv, IBV_QPT_RC);
    a.attr.timeout = 0;
    connect_end(&a);
    if (fixed)
        connect_end(&b);
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    complete(&a);
}
