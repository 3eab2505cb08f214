/* Some adapters take an element of length 0 for one of 2 GiB. An empty message has no element. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    post_receive(0, 64);
    struct request *request = prepare(IBV_WR_SEND, 0);
    request->wr.num_sge = fixed ? 0 : 1;
    post(request);
    complete(&a);
    complete(&b);
}
