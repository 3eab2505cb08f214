/*
 * WRITE, READ and atomics that succeed. A transport may treat the first use of a key differently
 * from later ones, so each is tried with a new key and again with the same.
 */
#include "harness/harness.h"

TEST(rc_write_places_every_size, BOTH | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t length = 0; length < 2 * MIB; length = next_size(a, length)) {
        struct region target = register_region(b, 5, length + 16, FULL_ACCESS);

        for (uint32_t use = 0; use < 2; use++) {
            fill(a, 3, length, length + use);
            post_send(a, IBV_WR_RDMA_WRITE, .offset = 3, .length = length, .remote_offset = 5,
                      .rkey = target.rkey);
            assert_int_equal(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
            expect_zeros(b, 0, 5);
            expect_filled(b, 5, length, length + use);
            expect_zeros(b, 5 + length, 16);
        }
    }
    expect_no_completion(b);
}

TEST(rc_read_fetches_every_size, BOTH | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t length = 0; length < 2 * MIB; length = next_size(a, length)) {
        struct region source = register_region(b, 5, length + 16, IBV_ACCESS_REMOTE_READ);

        for (uint32_t use = 0; use < 2; use++) {
            fill(b, 5, length + 16, length + use);
            post_send(a, IBV_WR_RDMA_READ, .offset = 3, .length = length, .remote_offset = 5,
                      .rkey = source.rkey);
            struct ibv_wc wc = expect_send(a, IBV_WC_SUCCESS);

            assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
            assert_int_equal(wc.byte_len, length);
            expect_zeros(a, 0, 3);
            expect_filled(a, 3, length, length + use);
            expect_zeros(a, 3 + length, 16);
        }
    }
    expect_no_completion(b);
}

static void write_with_immediate(struct side *a, struct side *b, uint32_t largest)
{
    for (uint32_t length = 0; length <= largest; length = next_size(a, length)) {
        fill(a, 0, length, length);
        post_recv(b, .id = length, .length = 8);
        post_send(a, IBV_WR_RDMA_WRITE_WITH_IMM, .length = length, .remote_offset = 8,
                  .immediate = ~length);
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_int_equal(wc.wr_id, length);
        assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
        assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
        assert_int_equal(wc.imm_data, ~length);
        assert_int_equal(wc.byte_len, length);
        assert_int_equal(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
        expect_zeros(b, 0, 8);
        expect_filled(b, 8, length, length);
    }
}

TEST(rc_write_with_immediate_takes_a_receive_but_not_its_buffer, BOTH | ROOMY | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    write_with_immediate(a, b, 2 * MIB);
}

TEST(uc_write_with_immediate_takes_a_receive_but_not_its_buffer, BOTH | ROOMY | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    write_with_immediate(a, b, variant_has(SAME_HOST) ? 2 * MIB : 16 * KIB);
}

TEST(uc_write_lands_before_a_later_send, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    for (uint32_t use = 0; use < 3; use++) {
        fill(a, 0, 10000, use);
        succeed(a, IBV_WR_RDMA_WRITE, .length = 10000);
        expect_delivery(a, b);
        expect_filled(b, 0, 10000, use);
    }
}

TEST(write_gathers_and_read_scatters, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t unit = 1; unit <= 10000; unit *= 10) {
        fill(a, 50000, 2 * unit, unit);
        fill(a, 1, 3 * unit, 3 * unit);
        succeed(a, IBV_WR_RDMA_WRITE, .count = 3,
                .pieces = {{50000, 2 * unit}, {9, 0}, {1, 3 * unit}});
        expect_filled(b, 0, 5 * unit, unit);
        if (a->device.max_sge_rd < 2)
            continue;
        succeed(a, IBV_WR_RDMA_READ, .count = 2, .pieces = {{200000, unit}, {100001, 4 * unit}});
        expect_filled(a, 200000, unit, unit);
        expect_filled(a, 100001, 4 * unit, 2 * unit);
    }
}

TEST(write_takes_inline_data, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t use = 0; use < 3; use++) {
        fill(a, 0, 60, use);
        post_send(a, IBV_WR_RDMA_WRITE, .length = 60, .lkey = 0xbad, .flags = IBV_SEND_INLINE);
        fill(a, 0, 60, 100);
        expect_send(a, IBV_WC_SUCCESS);
        expect_filled(b, 0, 60, use);
    }
}

TEST(empty_write_and_read_ignore_key_and_address, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_RDMA_WRITE, .no_sge = true, .rkey = 0xbad, .remote_address = 1);
    succeed(a, IBV_WR_RDMA_READ, .no_sge = true, .rkey = 0xbad, .remote_address = 1);
    expect_delivery(a, b);
}

TEST(read_sees_the_write_before_it, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t use = 0; use < 3; use++) {
        fill(a, 0, 50000, use);
        post_send(a, IBV_WR_RDMA_WRITE, .length = 50000, .unsignalled = true);
        succeed(a, IBV_WR_RDMA_READ, .offset = 100000, .length = 50000);
        expect_filled(a, 100000, 50000, use);
    }
}

TEST(write_does_not_overtake_a_waiting_send, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
    fill(a, 0, 8, 1);
    post_send(a, IBV_WR_SEND, .id = 1, .length = 8);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
    expect_no_completion(a);
    expect_zeros(b, 0, 8);
    post_recv(b, .offset = 64, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 1);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 2);
    expect_filled(b, 0, 8, 1);
}

TEST(fenced_request_waits_for_the_read_before_it, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t use = 0; use < 3; use++) {
        fill(b, 0, 60000, use);
        post_recv(b, .offset = 100000, .length = 60000);
        post_send(a, IBV_WR_RDMA_READ, .length = 60000, .unsignalled = true);
        succeed(a, IBV_WR_SEND, .length = 60000, .flags = IBV_SEND_FENCE);
        expect_recv(b, IBV_WC_SUCCESS);
        expect_filled(b, 100000, 60000, use);
    }
}

TEST(reads_beyond_the_outstanding_limit_wait_their_turn, BOTH)
{
    const uint32_t length = 5000, count = 40;

    a->attr.max_rd_atomic = b->attr.max_dest_rd_atomic = 2;
    connect_pair(a, b, IBV_QPT_RC);
    fill(b, 0, count * length, 1);
    for (uint32_t i = 0; i < count; i++)
        post_send(a, IBV_WR_RDMA_READ, .id = i, .offset = i * length, .length = length,
                  .remote_offset = i * length);
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
    expect_filled(a, 0, count * length, 1);
}

TEST(fetch_and_add_returns_the_old_value_and_wraps, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    *word_at(b, 8) = 0x0102030405060708;
    post_send(a, ATOMIC_ADD, .remote_offset = 8, .compare_add = 0xff);
    struct ibv_wc wc = expect_send(a, IBV_WC_SUCCESS);

    assert_int_equal(wc.opcode, IBV_WC_FETCH_ADD);
    assert_int_equal(wc.byte_len, 8);
    assert_int_equal(*word_at(a, 0), 0x0102030405060708);
    assert_int_equal(*word_at(b, 8), 0x0102030405060807);
    succeed(a, ATOMIC_ADD, .remote_offset = 8, .compare_add = UINT64_MAX);
    assert_int_equal(*word_at(b, 8), 0x0102030405060806);
    expect_zeros(b, 0, 8);
    expect_zeros(b, 16, 8);
}

TEST(compare_and_swap_swaps_only_on_a_match, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    *word_at(b, 0) = 0x100000005;
    post_send(a, ATOMIC_SWAP, .compare_add = 5, .swap = 9);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
    assert_int_equal(*word_at(a, 0), 0x100000005);
    assert_int_equal(*word_at(b, 0), 0x100000005);
    succeed(a, ATOMIC_SWAP, .offset = 8, .compare_add = 0x100000005, .swap = 0x900000001);
    assert_int_equal(*word_at(a, 8), 0x100000005);
    assert_int_equal(*word_at(b, 0), 0x900000001);
}

TEST(atomic_result_may_land_unaligned, IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(b, 0, 8, 1);
    succeed(a, ATOMIC_ADD, .offset = 3);
    expect_filled(a, 3, 8, 1);
}

TEST(queued_atomics_run_once_each_in_order, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t i = 0; i < 100; i++)
        post_send(a, ATOMIC_ADD, .offset = 8 * i, .compare_add = 1, .unsignalled = i < 99);
    expect_send(a, IBV_WC_SUCCESS);
    for (uint32_t i = 0; i < 100; i++)
        assert_int_equal(*word_at(a, 8 * i), i);
    assert_int_equal(*word_at(b, 0), 100);
}
