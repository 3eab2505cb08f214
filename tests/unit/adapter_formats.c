/* The parsers of the adapters' rings read nothing beyond an entry, whatever is in it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/random.h"
#include "frontend/uverbs/mlx4/format.h"
#include "frontend/uverbs/pvrdma/format.h"

#define ROUNDS 20000

static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND};

/* Exactly `length` bytes, so that a sanitizer sees any overrun. Most are 0, as in a real entry. */
static uint8_t *random_entry(uint64_t *seed, uint32_t length)
{
    uint8_t *bytes = calloc(1, length);
    assert_non_null(bytes);
    for (uint32_t i = 0; i < length; i++) {
        uint64_t draw = random_next(seed);
        if (draw % 4 == 0)
            bytes[i] = draw & 4 ? (uint8_t)(draw >> 8) % 32 : 0x80;
    }
    return bytes;
}

static void expect_sound(const struct send_work *work, uint32_t length)
{
    assert_ptr_equal(work->wr.sg_list, work->sges);
    assert_in_range(work->wr.num_sge, 0, min_u32(WORK_MAX_SGE, length / sizeof(struct ibv_sge)));
}

static void mlx4_sends_stay_within_their_entry(void **state)
{
    (void)state;
    uint64_t seed = 1;
    uint32_t accepted = 0, inlined = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        uint32_t units = 1 + (uint32_t)(random_next(&seed) % (round % 2 ? 6 : MLX4_SIZE_MASK));
        uint8_t *bytes = random_entry(&seed, units * SEGMENT_UNIT);
        if (round % 8)
            bytes[offsetof(struct mlx4_wqe_ctrl_seg, fence_size)] = (uint8_t)units;
        if (round % 3 == 0)
            bytes[3] = MLX4_OPCODE_SEND;
        struct send_work work;
        struct mlx4_queue_kind kind = {types[random_next(&seed) % 4], round & 16};
        int error = mlx4_parse_send(bytes, units * SEGMENT_UNIT, round, kind, &work);
        assert_int_equal((uint16_t)work.wr.wr_id, round);
        if (!error) {
            accepted++;
            expect_sound(&work, units * SEGMENT_UNIT);
        }
        if (!error && work.wr.send_flags & IBV_SEND_INLINE) {
            inlined++;
            assert_in_range(work.sges[0].length, 1, (units - 1) * SEGMENT_UNIT);
        }
        free(bytes);
    }
    assert_in_range(accepted, ROUNDS / 10, ROUNDS - ROUNDS / 10);
    assert_true(inlined > 0);
}

static void mlx4_byte_count_of_zero_is_two_gibibytes(void **state)
{
    (void)state;
    const uint8_t bytes[2 * SEGMENT_UNIT] = {[3] = MLX4_OPCODE_SEND, [7] = 2};
    struct mlx4_queue_kind kind = {.type = IBV_QPT_RC};
    struct send_work work;
    assert_int_equal(mlx4_parse_send(bytes, sizeof(bytes), 0, kind, &work), 0);
    assert_int_equal(work.sges[0].length, 1U << 31);
}

static void pvrdma_requests_stay_within_their_entry(void **state)
{
    (void)state;
    uint64_t seed = 2;
    uint32_t sends = 0, receives = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        uint32_t length = 128U << round % 4;
        uint8_t *bytes = random_entry(&seed, length);
        struct send_work send;
        struct receive_work receive;
        if (pvrdma_parse_send(bytes, length, types[random_next(&seed) % 4], &send) == 0) {
            sends++;
            expect_sound(&send, length - (uint32_t)sizeof(struct pvrdma_sq_wqe_hdr));
            assert_in_range(send.wr.opcode, 0, IBV_WR_ATOMIC_FETCH_AND_ADD);
        }
        if (pvrdma_parse_receive(bytes, length, &receive) == 0) {
            receives++;
            assert_in_range(receive.wr.num_sge, 0, min_u32(MAX_SGE, length / 16 - 1));
        }
        assert_memory_equal(&send.wr.wr_id, bytes, sizeof(uint64_t));
        assert_memory_equal(&receive.wr.wr_id, bytes, sizeof(uint64_t));
        free(bytes);
    }
    assert_in_range(sends, ROUNDS / 20, receives);
    assert_in_range(receives, sends, ROUNDS - ROUNDS / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mlx4_sends_stay_within_their_entry),
        cmocka_unit_test(mlx4_byte_count_of_zero_is_two_gibibytes),
        cmocka_unit_test(pvrdma_requests_stay_within_their_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
