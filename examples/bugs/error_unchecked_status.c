/* A completion does not mean success, and a SEND that failed brings no message. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    post_receive(0, 64);
    post(prepare(IBV_WR_SEND, 64));
    struct ibv_wc wc = next_completion(&a);
    CHECK(!fixed || wc.status == IBV_WC_SUCCESS);
    complete(&b);
}
