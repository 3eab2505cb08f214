/* The ring between two processes, with both ends in this one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/random.h"
#include "transport/local/ring.h"

#define DATA 1

static struct ring_memory memory;
static struct ring producer, consumer;

static int reset(void **state)
{
    (void)state;
    memset(&memory, 0, sizeof(memory));
    producer = consumer = (struct ring){.memory = &memory};
    return 0;
}

/* Each later line of the record starts with the stamp that the next lap expects there. */
static bool put(uint32_t lines, uint8_t label)
{
    struct record *record = ring_reserve(&producer, lines * CACHE_LINE);
    if (!record)
        return false;
    for (uint32_t line = 1; line < lines; line++) {
        uint64_t position = producer.position + line * CACHE_LINE;
        ring_at(&producer, position)->stamp = ring_stamp(position + RING_SIZE);
    }
    ring_commit(&producer, record, lines * CACHE_LINE, DATA, label);
    return true;
}

/* The next record's label, or -1. */
static int take(void)
{
    for (const struct record *record; (record = ring_peek(&consumer));) {
        uint32_t size = ring_record_size(record, consumer.position);
        assert_int_not_equal(size, 0);
        consumer.position += size;
        ring_publish(&consumer);
        if (record->kind == DATA)
            return record->flags;
    }
    return -1;
}

static void old_payload_is_never_taken_for_a_record(void **state)
{
    (void)state;
    uint64_t seed = 2;
    uint32_t sent = 0, received = 0;
    while (producer.position < 200 * RING_SIZE) {
        for (uint32_t burst = random_below(&seed, 12); burst > 0; burst--)
            sent += put(1 + random_below(&seed, RING_MAX_RECORD / CACHE_LINE), (uint8_t)sent);
        for (int label; (label = take()) >= 0; received++)
            assert_int_equal(label, received % 256);
        assert_int_equal(received, sent);
    }
}

static void a_full_ring_refuses_until_the_consumer_moves(void **state)
{
    (void)state;
    uint32_t count = 0;
    while (put(1, 0))
        count++;
    assert_int_equal(count, (RING_SIZE - RING_SPARE) / CACHE_LINE - 1);
    assert_int_equal(take(), 0);
    assert_true(put(1, 0));
    assert_false(put(1, 0));
    for (; ring_open_spare(&producer, CACHE_LINE); count++)
        assert_true(put(1, 0) && !put(1, 0));
    assert_int_equal(count, RING_SIZE / CACHE_LINE - 1);
    while (take() == 0)
        count--;
    assert_int_equal(count, 0);
}

static void light_traffic_stays_within_the_first_pages(void **state)
{
    (void)state;
    for (uint32_t sent = 0; sent < 100000; sent += 8) {
        for (uint32_t i = 0; i < 8; i++)
            assert_true(put(1 + i % 2, (uint8_t)(sent + i)));
        for (uint32_t i = 0; i < 8; i++)
            assert_int_equal(take(), (sent + i) % 256);
    }
    for (uint32_t i = RING_SHORTEST_LAP + CACHE_LINE; i < RING_SIZE; i++)
        assert_int_equal(memory.bytes[i], 0);
}

static void an_impossible_tail_is_ignored(void **state)
{
    (void)state;
    assert_true(put(2, 0));
    memory.tail = 3 * CACHE_LINE;
    assert_int_equal(ring_tail(&producer), 0);
    memory.tail = 1;
    assert_int_equal(ring_tail(&producer), 0);
    memory.tail = 2 * CACHE_LINE;
    assert_int_equal(ring_tail(&producer), 2 * CACHE_LINE);
    memory.tail = 0;
    assert_int_equal(ring_tail(&producer), 2 * CACHE_LINE);
}

static void a_record_cannot_reach_past_the_end(void **state)
{
    (void)state;
    struct record record = {.lines = 2};
    assert_int_equal(ring_record_size(&record, RING_SIZE - 2 * CACHE_LINE), 2 * CACHE_LINE);
    assert_int_equal(ring_record_size(&record, RING_SIZE - CACHE_LINE), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(old_payload_is_never_taken_for_a_record, reset),
        cmocka_unit_test_setup(a_full_ring_refuses_until_the_consumer_moves, reset),
        cmocka_unit_test_setup(light_traffic_stays_within_the_first_pages, reset),
        cmocka_unit_test_setup(an_impossible_tail_is_ignored, reset),
        cmocka_unit_test_setup(a_record_cannot_reach_past_the_end, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
