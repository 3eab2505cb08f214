/* Requests that break a key's rules, and what each side of the connection then sees. */
#include "harness/harness.h"

static const struct work remote_operations[] = {
    {.opcode = IBV_WR_RDMA_WRITE, .length = 8}, {.opcode = IBV_WR_RDMA_WRITE, .length = 20000},
    {.opcode = IBV_WR_RDMA_READ, .length = 8},  {.opcode = IBV_WR_RDMA_READ, .length = 20000},
    {.opcode = ATOMIC_ADD, .compare_add = 1},   {.opcode = ATOMIC_SWAP, .swap = 1},
};

#define START  (64 * KIB)
#define LENGTH (32 * KIB)

/* Changes `work`, or the state of `b`, so that `work` is no longer allowed in `region`. */
typedef void violation(struct side *b, struct region region, struct work *work);

static unsigned right_for(enum ibv_wr_opcode opcode)
{
    if (opcode == IBV_WR_RDMA_WRITE)
        return IBV_ACCESS_REMOTE_WRITE;
    return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

static void attempt(struct side *a, struct side *b, struct work work, violation *violate, int uses,
                    enum ibv_wc_status status, enum ibv_event_type event)
{
    struct region region = register_region(b, START, LENGTH, FULL_ACCESS);

    connect_pair(a, b, IBV_QPT_RC);
    work.rkey = region.rkey;
    work.remote_offset = START;
    for (int i = 0; i < uses; i++) {
        assert_ok(post_send_work(a, work));
        expect_send(a, IBV_WC_SUCCESS);
    }
    fill(a, 0, LENGTH, 1);
    memset(b->memory, 0, 2 * START);
    violate(b, region, &work);
    post_recv(b, .id = 7, .length = 8);
    assert_ok(post_send_work(a, work));
    expect_send(a, status);
    expect_state(a, IBV_QPS_ERR);
    assert_ptr_equal(expect_event(b, event).element.qp, b->qp);
    assert_int_equal(expect_recv(b, IBV_WC_WR_FLUSH_ERR).wr_id, 7);
    expect_state(b, IBV_QPS_ERR);
    expect_filled(a, 0, LENGTH, 1);
    expect_zeros(b, 0, 2 * START);
}

/* Tries each operation, on a key that is new and on one that has been used. */
static void expect_rejection(struct side *a, struct side *b, violation *violate,
                             enum ibv_wc_status status, enum ibv_event_type event)
{
    for (size_t i = 0; i < COUNT(remote_operations); i++) {
        attempt(a, b, remote_operations[i], violate, 0, status, event);
        attempt(a, b, remote_operations[i], violate, 2, status, event);
    }
}

#define VIOLATION(name)                                                                            \
    static void name(__attribute__((unused)) struct side *b,                                       \
                     __attribute__((unused)) struct region region,                                 \
                     __attribute__((unused)) struct work *work)

#define ACCESS_ERROR(name)                                                                         \
    static violation name;                                                                         \
    TEST(remote_access_fails_##name, BOTH | IB)                                                    \
    {                                                                                              \
        expect_rejection(a, b, name, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);              \
    }                                                                                              \
    VIOLATION(name)

ACCESS_ERROR(with_an_unknown_key)
{
    work->rkey ^= 0x5a5a5a00;
}

ACCESS_ERROR(with_a_wrong_key_byte)
{
    work->rkey ^= 1;
}

ACCESS_ERROR(before_the_region)
{
    work->remote_offset -= 8;
}

ACCESS_ERROR(past_the_region)
{
    work->remote_offset += LENGTH - work->length + 8;
}

ACCESS_ERROR(when_the_range_wraps)
{
    work->remote_address = UINT64_MAX - 7;
}

ACCESS_ERROR(without_the_right)
{
    work->rkey = register_region(b, START, LENGTH, FULL_ACCESS & ~right_for(work->opcode)).rkey;
}

ACCESS_ERROR(in_another_pd)
{
    work->rkey = register_in_other_pd(b).rkey;
}

ACCESS_ERROR(after_deregistration)
{
    deregister(b, region);
}

ACCESS_ERROR(when_the_memory_is_registered_anew)
{
    deregister(b, region);
    register_region(b, START, LENGTH, FULL_ACCESS);
}

VIOLATION(disable_on_the_qp)
{
    b->attr.qp_access_flags = REMOTE_ACCESS & ~right_for(work->opcode);
    assert_ok(modify(b, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
    b->attr.qp_access_flags = REMOTE_ACCESS;
}

TEST(operation_that_the_qp_does_not_enable_is_an_invalid_request, BOTH | IB)
{
    expect_rejection(a, b, disable_on_the_qp, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
}

VIOLATION(misalign)
{
    work->remote_offset += 4;
}

/* The specification lists it among the responder's access violations. */
TEST(misaligned_atomic_is_an_invalid_request, BOTH | IB)
{
    attempt(a, b, (struct work){.opcode = ATOMIC_ADD, .compare_add = 1}, misalign, 1,
            IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

TEST(remote_access_may_reach_the_first_and_last_byte, BOTH)
{
    struct region region = register_region(b, 1001, 999, FULL_ACCESS);

    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 999, 1);
    for (uint32_t use = 0; use < 2; use++) {
        succeed(a, IBV_WR_RDMA_WRITE, .length = 999, .remote_offset = 1001, .rkey = region.rkey);
        succeed(a, IBV_WR_RDMA_READ, .offset = 5000 + use, .length = 1, .remote_offset = 1999,
                .rkey = region.rkey);
        expect_filled(a, 5000 + use, 1, 999);
    }
}

static void expect_local_error(struct side *a, struct side *b, struct work work)
{
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_RDMA_READ, .length = 8, .offset = START - 8);
    post_recv(b, .length = LENGTH);
    work.id = 9;
    work.unsignalled = true; /* An error completes all the same. */
    assert_ok(post_send_work(a, work));
    struct ibv_wc wc = expect_send(a, IBV_WC_LOC_PROT_ERR);

    assert_int_equal(wc.wr_id, 9);
    assert_int_equal(wc.qp_num, a->qp_num);
    expect_state(a, IBV_QPS_ERR);
}

TEST(bad_local_key_range_or_pd_is_a_protection_error, BOTH | IB)
{
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                          IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct region gone = register_region(a, START, LENGTH, FULL_ACCESS);
    uint32_t lkey = register_region(a, START, LENGTH, FULL_ACCESS).lkey;
    const struct work faults[] = {
        {.offset = START, .lkey = lkey ^ 0x5a5a5a00},
        {.offset = START, .lkey = lkey ^ 1},
        {.offset = START, .lkey = gone.lkey},
        {.offset = START, .lkey = register_in_other_pd(a).lkey},
        {.offset = START - 1, .lkey = lkey},
        {.offset = START + LENGTH - 7, .lkey = lkey},
        {.address = UINT64_MAX - 3, .lkey = lkey},
    };

    deregister(a, gone);
    fill(a, START, LENGTH, 1);
    for (size_t i = 0; i < COUNT(opcodes) * COUNT(faults); i++) {
        struct work work = faults[i / COUNT(opcodes)];

        work.opcode = opcodes[i % COUNT(opcodes)];
        work.length = 8;
        expect_local_error(a, b, work);
    }
    expect_filled(a, START, LENGTH, 1);
    expect_zeros(b, 0, LENGTH);
    expect_no_completion(b);
    expect_no_event(a);
    expect_state(b, IBV_QPS_RTS);
}

TEST(read_and_atomic_need_local_write_access, BOTH | IB)
{
    uint32_t lkey = register_region(a, 0, KIB, 0).lkey;

    fill(b, 0, 8, 1);
    expect_local_error(a, b, (struct work){.opcode = IBV_WR_RDMA_READ, .length = 8, .lkey = lkey});
    expect_local_error(a, b, (struct work){.opcode = ATOMIC_ADD, .lkey = lkey});
    expect_zeros(a, 0, 8);
}

TEST(sending_needs_no_access_right, 0)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 8, 1);
    post_recv(b, .length = 8);
    succeed(a, IBV_WR_SEND, .length = 8, .lkey = register_region(a, 0, 8, 0).lkey);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_filled(b, 0, 8, 1);
}

TEST(bad_receive_buffer_fails_on_both_sides, BOTH | IB)
{
    const struct work faults[] = {
        {.length = LENGTH, .lkey = b->region.lkey ^ 0x5a5a5a00},
        {.length = LENGTH, .lkey = register_region(b, 0, LENGTH, 0).lkey},
        {.length = LENGTH, .lkey = register_region(b, 0, 4, FULL_ACCESS).lkey},
        {.length = LENGTH, .lkey = register_in_other_pd(b).lkey},
    };

    fill(a, 0, LENGTH, 1);
    for (size_t i = 0; i < 2 * COUNT(faults); i++) {
        connect_pair(a, b, IBV_QPT_RC);
        assert_ok(post_recv_work(b, faults[i / 2]));
        perform(a, IBV_WC_REM_OP_ERR, IBV_WR_SEND, .length = i % 2 ? LENGTH : 8);
        assert_int_equal(expect_recv(b, IBV_WC_LOC_PROT_ERR).qp_num, b->qp_num);
        expect_state(a, IBV_QPS_ERR);
        expect_state(b, IBV_QPS_ERR);
        expect_zeros(b, 4, LENGTH);
    }
}

TEST(short_receive_buffer_fails_on_both_sides, BOTH | IB)
{
    fill(a, 0, 2 * START, 1);
    for (uint32_t room = 0; room <= START; room = next_size(a, room)) {
        connect_pair(a, b, IBV_QPT_RC);
        post_recv(b, .id = 1, .length = room, .no_sge = room == 0);
        post_recv(b, .id = 2, .length = 2 * START);
        perform(a, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND, .length = room + 1);
        assert_int_equal(expect_recv(b, IBV_WC_LOC_LEN_ERR).wr_id, 1);
        assert_int_equal(expect_recv(b, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
        expect_zeros(b, room, KIB);
    }
    expect_no_event(b);
}

TEST(uc_drops_a_write_with_a_bad_key_and_carries_on, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    fill(a, 0, 10000, 1);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 10000, .rkey = b->region.rkey ^ 1);
    expect_delivery(a, b);
    expect_zeros(b, 0, 10000);
    expect_state(b, IBV_QPS_RTS);
}

TEST(uc_short_receive_buffer_fails_only_the_receive, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    post_recv(b, .length = 7);
    succeed(a, IBV_WR_SEND, .length = 8);
    expect_recv(b, IBV_WC_LOC_LEN_ERR);
    expect_state(a, IBV_QPS_RTS);
}

TEST(refused_write_with_immediate_fails_its_receive_if_it_is_one_packet, BOTH | IB)
{
    struct region closed = register_region(b, 0, b->size, IBV_ACCESS_LOCAL_WRITE);

    for (uint32_t extra = 0; extra < 2; extra++) {
        connect_pair(a, b, IBV_QPT_RC);
        post_recv(b, .id = 1, .length = 8);
        post_recv(b, .id = 2, .length = 8);
        perform(a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE_WITH_IMM, .length = a->mtu + extra,
                .rkey = closed.rkey);
        expect_recv(b, extra ? IBV_WC_WR_FLUSH_ERR : IBV_WC_LOC_ACCESS_ERR);
        assert_int_equal(expect_recv(b, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
        if (extra)
            expect_event(b, IBV_EVENT_QP_ACCESS_ERR);
        expect_no_event(b);
    }
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 8, .rkey = closed.rkey);
    expect_event(b, IBV_EVENT_QP_ACCESS_ERR);
}
