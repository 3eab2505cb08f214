/* With an rnr_retry of 7, a SEND waits for ever for its receive. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start(argc, argv, IBV_QPT_RC);
    a.attr.rnr_retry = 7;
    connect_end(&a);
    connect_end(&b);
    if (fixed)
        post_receive(0, 64);
    post(prepare(IBV_WR_SEND, 64));
    complete(&a);
    if (!fixed)
        post_receive(0, 64);
    complete(&b);
}
