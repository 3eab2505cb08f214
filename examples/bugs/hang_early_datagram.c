/* A datagram that finds no receive is dropped, and its sender is not told. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start(argc, argv, IBV_QPT_UD);
    connect_end(&a);
    connect_end(&b);
    post_receive(0, 256);
    if (fixed)
        post_receive(256, 256);
    for (int i = 0; i < 2; i++) {
        post(prepare(IBV_WR_SEND, 64));
        complete(&a);
    }
    complete(&b);
    if (!fixed)
        post_receive(256, 256);
    complete(&b);
}
