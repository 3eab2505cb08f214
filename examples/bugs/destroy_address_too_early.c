/* An address handle must outlive the sends that use it. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start(argc, argv, IBV_QPT_UD);
    connect_end(&a);
    connect_end(&b);
    post_receive(0, 256);
    struct request *request = prepare(IBV_WR_SEND, 64);
    struct ibv_ah *address = request->wr.wr.ud.ah = ibv_create_ah(a.pd, &a.attr.ah_attr);
    CHECK(address);
    post(request);
    if (fixed)
        complete(&a);
    CHECK(ibv_destroy_ah(address) == 0);
    complete(&b);
}
