/* SEND on connected queue pairs, and what is common to all work requests. */
#include "harness/harness.h"

static void send_every_size(struct side *a, struct side *b, uint32_t largest)
{
    for (uint32_t length = 0; length <= largest; length = next_size(a, length)) {
        fill(a, 3, length, length);
        post_recv(b, .id = length, .offset = 5, .length = length + 16);
        post_send(a, IBV_WR_SEND, .id = ~length, .offset = 3, .length = length);
        struct ibv_wc received = expect_recv(b, IBV_WC_SUCCESS);
        struct ibv_wc sent = expect_send(a, IBV_WC_SUCCESS);

        assert_int_equal(sent.wr_id, ~length);
        assert_int_equal(sent.opcode, IBV_WC_SEND);
        assert_int_equal(sent.qp_num, a->qp_num);
        assert_int_equal(received.wr_id, length);
        assert_int_equal(received.opcode, IBV_WC_RECV);
        assert_int_equal(received.byte_len, length);
        assert_int_equal(received.qp_num, b->qp_num);
        assert_false(received.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV));
        expect_zeros(b, 0, 5);
        expect_filled(b, 5, length, length);
        expect_zeros(b, 5 + length, 16);
    }
}

TEST(rc_send_delivers_every_size, BOTH | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    send_every_size(a, b, 2 * MIB);
}

/* A wire may drop what does not fit a socket's buffer, and UC does not send it again. */
TEST(uc_send_delivers_every_size, BOTH | ROOMY | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    send_every_size(a, b, variant_has(SAME_HOST) ? 2 * MIB : 16 * KIB);
}

static void send_with_immediate(struct side *a, struct side *b)
{
    const uint32_t lengths[] = {0, 8, 2 * a->mtu + 1};

    for (uint32_t i = 0; i < COUNT(lengths); i++) {
        fill(a, 0, lengths[i], i);
        post_recv(b, .length = lengths[i]);
        succeed(a, IBV_WR_SEND_WITH_IMM, .length = lengths[i], .immediate = 0x01020304 + i);
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_int_equal(wc.opcode, IBV_WC_RECV);
        assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
        assert_int_equal(wc.imm_data, 0x01020304 + i);
        assert_int_equal(wc.byte_len, lengths[i]);
        expect_filled(b, 0, lengths[i], i);
    }
}

TEST(rc_send_carries_immediate_data, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    send_with_immediate(a, b);
}

TEST(uc_send_carries_immediate_data, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_UC);
    send_with_immediate(a, b);
}

TEST(send_needs_no_sge_on_either_side, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .no_sge = true);
    succeed(a, IBV_WR_SEND, .no_sge = true);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, 0);
}

TEST(send_gathers_and_scatters_at_different_boundaries, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t unit = 1; unit <= 10000; unit *= 10) {
        fill(a, 200000, 3 * unit, 0);
        fill(a, 1, unit, 3 * unit);
        fill(a, 100001, 5 * unit, 4 * unit);
        post_recv(b, .count = 4,
                  .pieces = {{150000, 2 * unit}, {7, 6 * unit}, {100000, 2 * unit}, {250000, 8}});
        succeed(a, IBV_WR_SEND, .count = 4,
                .pieces = {{200000, 3 * unit}, {1, unit}, {50, 0}, {100001, 5 * unit}});
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, 9 * unit);
        expect_filled(b, 150000, 2 * unit, 0);
        expect_filled(b, 7, 6 * unit, 2 * unit);
        expect_filled(b, 100000, unit, 8 * unit);
        expect_zeros(b, 100000 + unit, unit);
        expect_zeros(b, 250000, 8);
    }
}

TEST(inline_data_is_copied_when_posted_and_needs_no_key, BOTH | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 64, 1);
    post_send(a, IBV_WR_SEND, .count = 2, .pieces = {{0, 20}, {20, 44}}, .lkey = 0xbad,
              .flags = IBV_SEND_INLINE);
    fill(a, 0, 64, 2);
    post_recv(b, .length = 64);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_send(a, IBV_WC_SUCCESS);
    expect_filled(b, 0, 64, 1);
}

TEST(inline_data_may_fill_the_reported_capacity_and_no_more, 0)
{
    uint32_t asked = has(OWN_LIMITS) ? 300 : 200;

    a->init.cap.max_inline_data = asked;
    connect_pair(a, b, IBV_QPT_RC);
    uint32_t most = a->init.cap.max_inline_data;

    assert_true(most >= asked);
    fill(a, 0, most + 1, 1);
    post_recv(b, .length = most + 1);
    if (has(INLINE_CHECKS))
        assert_int_not_equal(try_send(a, IBV_WR_SEND, .length = most + 1, .flags = IBV_SEND_INLINE),
                             0);
    succeed(a, IBV_WR_SEND, .length = most, .flags = IBV_SEND_INLINE);
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, most);
    expect_filled(b, 0, most, 1);
}

TEST(unsignalled_requests_give_no_completion, BOTH)
{
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .length = 8);
    post_send(a, IBV_WR_SEND, .id = 1, .length = 8, .unsignalled = true);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 2, .length = 8, .unsignalled = true);
    post_send(a, IBV_WR_RDMA_READ, .id = 3, .offset = 8, .length = 8, .unsignalled = true);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 4, .length = 8);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 4);
    expect_no_completion(a);
}

TEST(sq_sig_all_signals_every_request, 0)
{
    a->init.sq_sig_all = 1;
    connect_pair(a, b, IBV_QPT_RC);
    post_send(a, IBV_WR_RDMA_WRITE, .id = 1, .length = 8, .unsignalled = true);
    assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 1);
}

TEST(messages_of_mixed_sizes_keep_their_order, BOTH | ROOMY)
{
    const uint32_t lengths[] = {40000, 1, 9000, 0, 300, 33000, 64};
    const uint32_t stride = 40 * KIB, count = 100;

    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, stride + count, 0);
    for (uint32_t i = 0; i < count; i++)
        post_recv(b, .id = i, .offset = i * stride, .length = stride);
    for (uint32_t i = 0; i < count; i++)
        post_send(a, IBV_WR_SEND, .id = i, .offset = i, .length = lengths[i % COUNT(lengths)]);
    for (uint32_t i = 0; i < count; i++) {
        struct ibv_wc wc = expect_recv(b, IBV_WC_SUCCESS);

        assert_int_equal(wc.wr_id, i);
        assert_int_equal(wc.byte_len, lengths[i % COUNT(lengths)]);
        expect_filled(b, i * stride, wc.byte_len, i);
        assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
    }
}

TEST(both_directions_stream_more_than_any_ring_holds, BOTH | ROOMY)
{
    struct side *sides[] = {a, b};
    const uint32_t length = 7000, count = 128;

    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t round = 0; round < 3; round++) {
        for (uint32_t s = 0; s < 2; s++)
            fill(sides[s], 0, count * length, round + s);
        for (uint32_t i = 0; i < 2 * count; i++)
            post_recv(sides[i % 2], .offset = MIB + i / 2 * length, .length = length);
        for (uint32_t i = 0; i < 2 * count; i++)
            post_send(sides[i % 2], IBV_WR_SEND, .offset = i / 2 * length, .length = length);
        for (uint32_t i = 0; i < 2 * count; i++) {
            expect_send(sides[i % 2], IBV_WC_SUCCESS);
            expect_recv(sides[i % 2], IBV_WC_SUCCESS);
        }
        for (uint32_t s = 0; s < 2; s++)
            expect_filled(sides[1 - s], MIB, count * length, round + s);
    }
}

TEST(qp_may_connect_to_itself, IB)
{
    create_qp(a, IBV_QPT_RC);
    aim_at(a, a);
    advance_to(a, IBV_QPS_RTS);
    expect_delivery(a, a);
    fill(a, 0, 20000, 1);
    succeed(a, IBV_WR_RDMA_WRITE, .length = 20000, .remote_offset = 30000);
    succeed(a, IBV_WR_RDMA_READ, .offset = 60000, .length = 20000, .remote_offset = 30000);
    expect_filled(a, 60000, 20000, 1);
}

TEST(message_of_one_gibibyte_is_sent_written_and_read, BARE | LARGE)
{
    const uint32_t size = 1024 * MIB, step = 64 * MIB - 4 * KIB;
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

    b = side_open(true, size);
    a = side_open(false, size);
    assert_true(a->port.max_msg_sz >= size);
    connect_pair(a, b, IBV_QPT_RC);
    post_recv(b, .length = size);
    for (uint32_t i = 0; i < COUNT(opcodes); i++) {
        struct side *source = opcodes[i] == IBV_WR_RDMA_READ ? b : a;

        for (uint32_t at = 0; at < size; at += step)
            fill(source, at, 64 * KIB, at + i);
        succeed(a, opcodes[i], .length = size);
        for (uint32_t at = 0; at < size; at += step)
            expect_filled(source->peer, at, 64 * KIB, at + i);
    }
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, size);
    side_close(a);
    side_close(b);
}
