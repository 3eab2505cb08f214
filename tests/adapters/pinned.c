/* The rings are pinned, as the kernel's driver pins them. */
#include "adapters.h"

#include <sys/mman.h>

TEST(mlx4_rings_are_reached_through_mprotect_and_outlast_munmap, BOTH)
{
    a->recv_cq = a->send_cq;
    connect_pair(a, b, IBV_QPT_RC);
    struct hand hand = hand_take(a);
    struct mlx4dv_qp *qp = &hand.qp;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    hand_receive(&hand, 0, 300);
    hand_receive(&hand, 300, 300);
    fill(b, 0, 600, 1);
    assert_ok(mprotect(hand.cq.buf.buf, hand.cq.buf.length, PROT_READ));
    succeed(b, IBV_WR_SEND, .length = 300);
    assert_int_equal(be32toh(hand_complete(&hand).byte_cnt), 300);

    assert_ptr_equal(mmap(qp->buf.buf, qp->buf.length, PROT_NONE, flags, -1, 0), qp->buf.buf);
    assert_ptr_equal(mmap(hand.cq.buf.buf, hand.cq.buf.length, PROT_NONE, flags, -1, 0),
                     hand.cq.buf.buf);
    succeed(b, IBV_WR_SEND, .offset = 300, .length = 300);
    expect_filled(a, 0, 600, 1);
    expect_explanation("before its queue was destroyed");
}
