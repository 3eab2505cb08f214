/* Multicast among UD queue pairs. */
#include "harness/harness.h"

#define MULTICAST_QP 0xffffff

struct group {
    union ibv_gid gid;
    uint16_t lid;
    bool attach;
};

/* On RoCE, an address of 239.255.0.0/16, whose scope is local. */
static struct group group_number(uint8_t number)
{
    if (variant_has(LIDS))
        return (struct group){.gid.raw = {0xff, 0x12, [15] = number}, .lid = 0xc000 + number};
    return (struct group){.gid.raw = {[10] = 0xff, 0xff, 239, 255, 0, number}};
}

static void change_here(struct side *side, void *argument)
{
    const struct group *group = argument;

    assert_ok(
        (group->attach ? ibv_attach_mcast : ibv_detach_mcast)(side->qp, &group->gid, group->lid));
}

static void set_member(struct side *side, uint8_t number, bool member)
{
    struct group group = group_number(number);

    need(MULTICAST);
    group.attach = member;
    side_call(side, change_here, &group, sizeof(group));
}

static void make_ready(struct side *side)
{
    side->peer = side;
    advance_to(side, IBV_QPS_RTS);
    for (uint32_t i = 0; i < 4; i++)
        post_recv(side, .offset = KIB, .length = KIB);
}

static void new_member(struct side *side, uint8_t number)
{
    create_qp(side, IBV_QPT_UD);
    make_ready(side);
    set_member(side, number, true);
}

static void multicast(struct side *side, uint8_t number, uint32_t length)
{
    struct group group = group_number(number);
    struct ibv_ah_attr address = {
        .grh = {.dgid = group.gid, .sgid_index = side->gid_index, .hop_limit = 1},
        .dlid = group.lid,
        .is_global = 1,
        .port_num = 1};

    side->ah = ibv_create_ah(side->pd, &address);
    assert_non_null(side->ah);
    fill(side, 0, length, length);
    succeed(side, IBV_WR_SEND, .length = length, .qp_num = MULTICAST_QP);
}

static uint32_t expect_copy(struct side *side, const struct side *sender, uint32_t length)
{
    struct ibv_wc wc = expect_recv(side, IBV_WC_SUCCESS);

    assert_int_equal(wc.byte_len, GRH_SIZE + length);
    assert_int_equal(wc.src_qp, sender->qp_num);
    assert_true(wc.wc_flags & IBV_WC_GRH);
    expect_filled(side, KIB + GRH_SIZE, length, length);
    return wc.qp_num;
}

TEST(multicast_gives_each_member_one_copy, BOTH | IB)
{
    uint32_t numbers = 0;

    new_member(a, 2);
    for (int i = 0; i < 3; i++) {
        new_member(b, 1);
        numbers += b->qp_num;
    }
    set_member(b, 1, true); /* Attaching twice is attaching once. */
    multicast(a, 1, 100);
    for (int i = 0; i < 3; i++)
        numbers -= expect_copy(b, a, 100);
    assert_int_equal(numbers, 0);
    expect_no_completion(b);
    expect_no_completion(a);
}

TEST(multicast_reaches_several_processes_and_survives_one, BARE | IB)
{
    struct side *members[3];

    for (size_t i = 0; i < COUNT(members); i++) {
        members[i] = side_open(true, 256 * KIB);
        new_member(members[i], 1);
    }
    a = side_open(false, 256 * KIB);
    new_member(a, 2);
    for (uint32_t first = 0; first < COUNT(members); first++) {
        multicast(a, 1, 100 + first);
        for (size_t i = first; i < COUNT(members); i++)
            expect_copy(members[i], a, 100 + first);
        side_kill(members[first]);
    }
    side_close(a);
}

TEST(member_that_pauses_loses_no_datagram_that_has_a_receive, APART | IB | SAME_HOST)
{
    const uint32_t count = 400; /* More than a ring holds. */

    b->init.cap.max_recv_wr = 2 * count;
    new_member(a, 2);
    new_member(b, 1);
    for (uint32_t i = 0; i < count; i++)
        post_recv(b, .length = KIB);
    multicast(a, 1, a->mtu < 900 ? a->mtu : 900);
    expect_recv(b, IBV_WC_SUCCESS);
    side_stop(b);
    for (uint32_t i = 1; i < count; i++)
        multicast(a, 1, a->mtu < 900 ? a->mtu : 900);
    side_continue(b);
    for (uint32_t i = 1; i < count; i++)
        expect_recv(b, IBV_WC_SUCCESS);
}

TEST(membership_takes_effect_when_the_call_returns, BOTH | IB)
{
    new_member(a, 3);
    new_member(b, 1);
    multicast(a, 1, 10);
    expect_copy(b, a, 10);
    set_member(b, 1, false);
    set_member(b, 2, true);
    multicast(a, 1, 20);
    multicast(a, 2, 30);
    expect_copy(b, a, 30);
    expect_no_completion(b);
}

TEST(sender_gets_its_own_multicast, IB)
{
    new_member(a, 1);
    multicast(a, 1, 100);
    expect_copy(a, a, 100);
    expect_no_completion(a);
}

TEST(sender_may_block_its_own_multicast, BOTH | IB)
{
    need(MULTICAST);
    struct ibv_qp_init_attr_ex init = {.send_cq = a->send_cq,
                                       .recv_cq = a->recv_cq,
                                       .cap = a->init.cap,
                                       .qp_type = IBV_QPT_UD,
                                       .comp_mask =
                                           IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
                                       .pd = a->pd,
                                       .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB};

    create_qp_ex(a, &init);
    make_ready(a);
    set_member(a, 1, true);
    new_member(b, 1);
    multicast(a, 1, 100);
    expect_copy(b, a, 100);
    expect_no_completion(a);
}

TEST(attaching_needs_a_ud_qp_and_a_multicast_address, IB)
{
    need(MULTICAST);
    struct group group = group_number(1);

    create_qp(a, IBV_QPT_RC);
    assert_int_equal(ibv_attach_mcast(a->qp, &group.gid, group.lid), EINVAL);
    create_qp(a, IBV_QPT_UD);
    assert_int_equal(ibv_attach_mcast(a->qp, &a->gid, group.lid), EINVAL);
    assert_int_equal(ibv_detach_mcast(a->qp, &group.gid, group.lid), EINVAL);
    if (variant_has(LIDS))
        assert_int_equal(ibv_attach_mcast(a->qp, &group.gid, a->port.lid), EINVAL);
    assert_ok(ibv_attach_mcast(a->qp, &group.gid, group.lid));
    assert_int_equal(ibv_detach_mcast(a->qp, &group.gid, group.lid + 1), EINVAL);
}

TEST(connected_qp_takes_no_creation_flags, 0)
{
    need(CREATION_FLAGS);
    struct ibv_qp_init_attr_ex init = {
        .send_cq = a->send_cq,
        .recv_cq = a->recv_cq,
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
        .pd = a->pd,
        .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
    };

    assert_refused(ibv_create_qp_ex(a->context, &init), EINVAL);
}

TEST(attached_qp_cannot_be_destroyed, IB)
{
    new_member(a, 1);
    assert_int_equal(ibv_destroy_qp(a->qp), EBUSY);
    set_member(a, 1, false);
    destroy_qp(a);
}
