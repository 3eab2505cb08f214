/* Only a signalled request has a completion, unless it fails. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    struct request *request = prepare(IBV_WR_RDMA_WRITE, 64);
    request->wr.send_flags = fixed ? IBV_SEND_SIGNALED : 0;
    post(request);
    complete(&a);
}
