/* A CQ that is armed for solicited completions wakes only for a sender that asks. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    post_receive(0, 64);
    CHECK(ibv_req_notify_cq(b.cq, 1) == 0);
    struct request *request = prepare(IBV_WR_SEND, 64);
    request->wr.send_flags |= fixed ? IBV_SEND_SOLICITED : 0;
    post(request);
    await_event(&b);
    complete(&b);
    complete(&a);
}
