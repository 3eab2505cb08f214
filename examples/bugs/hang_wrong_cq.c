/* A completion comes to the CQ of the QP that the request was posted to. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    complete(fixed ? &a : &b);
}
