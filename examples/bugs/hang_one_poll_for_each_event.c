/* One event may stand for several completions. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    for (size_t i = 0; i < 2; i++) {
        post_receive(64 * i, 64);
        post(prepare(IBV_WR_SEND, 64));
        complete(&a);
    }
    struct ibv_wc wc;
    for (int left = 2; left > 0;) {
        CHECK(ibv_req_notify_cq(b.cq, 0) == 0);
        if (!fixed)
            await_event(&b);
        int count = ibv_poll_cq(b.cq, 1, &wc);
        CHECK(count >= 0);
        if (fixed && count == 0)
            await_event(&b);
        left -= count;
    }
}
