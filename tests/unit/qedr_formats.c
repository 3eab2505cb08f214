/* The entries of qedr's rings, against bytes laid out by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>

#include "base/random.h"
#include "frontend/uverbs/qedr/format.h"

#define ROUNDS 20000

static int parse(const uint8_t *bytes, struct send_work *work)
{
    return qedr_parse_send(bytes, qedr_send_elements(bytes), 7, work);
}

static void write_with_immediate_data_has_its_fields(void **state)
{
    (void)state;
    const uint8_t bytes[48] = {
        0x44,        0x33,        0x22,        0x11,     [8] = 0x21, [12] = 4,    0x0b,       3,
        [16] = 0x10, [23] = 0x70, [24] = 0x99, [32] = 5, [36] = 1,   [43] = 0x60, [44] = 0x88};
    struct send_work work;
    assert_int_equal(parse(bytes, &work), 0);
    assert_int_equal(work.wr.wr_id, 7);
    assert_int_equal(work.wr.opcode, IBV_WR_RDMA_WRITE_WITH_IMM);
    assert_int_equal(work.wr.send_flags, IBV_SEND_SIGNALED | IBV_SEND_FENCE | IBV_SEND_SOLICITED);
    assert_int_equal(be32toh(work.wr.imm_data), 0x11223344);
    assert_int_equal(work.wr.qp_type.xrc.remote_srqn, 0x21);
    assert_int_equal(work.wr.wr.rdma.remote_addr, 0x7000000000000010);
    assert_int_equal(work.wr.wr.rdma.rkey, 0x99);
    assert_int_equal(work.wr.num_sge, 1);
    assert_memory_equal(work.sges, (&(struct ibv_sge){0x6000000000000001, 5, 0x88}), 16);
}

static void inline_data_is_swapped_in_words_and_must_fill_its_elements(void **state)
{
    (void)state;
    uint8_t bytes[48] = {[4] = 9, [13] = 0x10, 3};
    struct send_work work;
    for (int i = 0; i < 9; i++)
        bytes[32 + (__BYTE_ORDER == __LITTLE_ENDIAN ? i ^ 7 : i)] = (uint8_t)('a' + i);
    assert_int_equal(parse(bytes, &work), 0);
    assert_int_equal(work.sges[0].length, 9);
    assert_memory_equal(work.data, "abcdefghi", 9);
    bytes[4] = 17;
    assert_int_equal(parse(bytes, &work), -EINVAL);
}

static void atomics_take_their_operands_from_the_third_element(void **state)
{
    (void)state;
    uint8_t bytes[64] = {[12] = 6, [14] = 4, [32] = 1, [40] = 2, [48] = 8};
    struct send_work work;
    assert_int_equal(parse(bytes, &work), 0);
    assert_int_equal(work.wr.opcode, IBV_WR_ATOMIC_CMP_AND_SWP);
    assert_int_equal(work.wr.wr.atomic.compare_add, 1);
    assert_int_equal(work.wr.wr.atomic.swap, 2);
    assert_int_equal(work.sges[0].length, 8);
    bytes[12] = 7;
    assert_int_equal(parse(bytes, &work), 0);
    assert_int_equal(work.wr.opcode, IBV_WR_ATOMIC_FETCH_AND_ADD);
    assert_int_equal(work.wr.wr.atomic.compare_add, 2);
}

static void receive_counts_its_entries_above_the_first_key(void **state)
{
    (void)state;
    const uint8_t two[32] = {[8] = 4, [12] = 0xff, 0xff, 0xff, 0x0b, [24] = 6, [28] = 9};
    const uint8_t blank[16] = {[15] = 0x04};
    struct receive_work work;
    assert_int_equal(qedr_receive_elements(two, false), 2);
    assert_int_equal(qedr_parse_receive(two, 2, 3, &work), 0);
    assert_int_equal(work.wr.wr_id, 3);
    assert_int_equal(work.sges[0].lkey, 0x3ffffff);
    assert_memory_equal(&work.sges[1], (&(struct ibv_sge){0, 6, 9}), 16);
    assert_int_equal(qedr_parse_receive(blank, qedr_receive_elements(blank, false), 4, &work), 0);
    assert_int_equal(work.wr.num_sge, 0);
}

static void completions_have_the_adapters_layout(void **state)
{
    (void)state;
    struct qedr_completion entry;
    const uint8_t send[32] = {0x01, 0x00, [8] = 0xab, [31] = 10};
    qedr_format_completion(&entry,
                           &(struct cqe){.wc = {.wr_id = 0x30000, .status = IBV_WC_RETRY_EXC_ERR}},
                           QEDR_OF_SEND, 0xab);
    assert_memory_equal(&entry, send, sizeof(send));

    const uint8_t shared[32] = {0x05, [8] = 0xab, [16] = 0x78, [20] = 9, [28] = 0x21, [30] = 0x36};
    const struct cqe cqe = {.wc = {.wr_id = 5,
                                   .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                                   .byte_len = 9,
                                   .imm_data = htobe32(0x78),
                                   .wc_flags = IBV_WC_WITH_IMM},
                            .srq_number = 0x21};
    qedr_format_completion(&entry, &cqe, QEDR_OF_XRC_SRQ, 0xab);
    assert_memory_equal(&entry, shared, sizeof(shared));
}

/* libqedr reports a receive whose status is above 7 as a success. */
static void no_failed_receive_has_a_status_that_the_provider_lacks(void **state)
{
    (void)state;
    for (enum ibv_wc_status status = 1; status <= IBV_WC_GENERAL_ERR; status++) {
        struct qedr_completion entry;
        qedr_format_completion(&entry, &(struct cqe){.wc.status = status}, QEDR_OF_RECEIVE, 1);
        assert_in_range(entry.status, 1, 7);
    }
}

/* Exactly as many bytes as a parser may read, so that a sanitizer sees any overrun. */
static uint8_t *noise(uint64_t *seed, uint32_t elements, uint32_t most)
{
    size_t size = (size_t)(elements > most ? 1 : elements) * QEDR_ELEMENT;
    uint8_t *bytes = calloc(1, size);
    assert_non_null(bytes);
    for (size_t i = 0; i < size; i++)
        if (random_next(seed) % 4 == 0)
            bytes[i] = random_next(seed) % 32;
    return bytes;
}

static void requests_stay_within_their_elements(void **state)
{
    (void)state;
    uint64_t seed = 3;
    uint32_t sends = 0, receives = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        uint32_t count = 1 + (uint32_t)(random_next(&seed) % (round % 8 ? 7 : UINT8_MAX));
        struct send_work send;
        struct receive_work receive;
        uint8_t *bytes = noise(&seed, count, QEDR_SEND_ELEMENTS);
        if (qedr_parse_send(bytes, count, round, &send) == 0) {
            sends++;
            assert_in_range(send.wr.num_sge, 0, min_u32(QEDR_MAX_SGE, count - 1));
        }
        assert_int_equal(send.wr.wr_id, round);
        free(bytes);

        bool shared = round % 2;
        bytes = noise(&seed, count, QEDR_MAX_SGE + shared);
        if (shared ? !qedr_parse_shared_receive(bytes, count, &receive)
                   : !qedr_parse_receive(bytes, count, round, &receive)) {
            receives++;
            assert_in_range(receive.wr.num_sge, 0, min_u32(QEDR_MAX_SGE, count - shared));
        }
        free(bytes);
    }
    assert_in_range(sends, ROUNDS / 10, ROUNDS - ROUNDS / 10);
    assert_in_range(receives, ROUNDS / 10, ROUNDS - ROUNDS / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(write_with_immediate_data_has_its_fields),
        cmocka_unit_test(inline_data_is_swapped_in_words_and_must_fill_its_elements),
        cmocka_unit_test(atomics_take_their_operands_from_the_third_element),
        cmocka_unit_test(receive_counts_its_entries_above_the_first_key),
        cmocka_unit_test(completions_have_the_adapters_layout),
        cmocka_unit_test(no_failed_receive_has_a_status_that_the_provider_lacks),
        cmocka_unit_test(requests_stay_within_their_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
