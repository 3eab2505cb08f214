/* A sender that is asked to copy the start of its own large message, by a receiver that may have
 * overwritten the ring. Both are in this process. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "simulation/network.h"
#include "transport/local/state.h"

#include <cmocka.h>

#define LENGTH (256 * 1024)
#define KEY    0x1200

static uint8_t message[LENGTH], unsent[LENGTH], received[LENGTH];
static struct local *locals[2]; /* The sender's and the receiver's. */
static struct inbound_ring *inbound;
static struct reference *reference; /* As the receiver sees it. */

static struct outbound *call(struct local *from, struct local *to)
{
    struct outbound *outbound;
    assert_int_equal(calling_connect(from, lane_make(to->hca->node, 0), &outbound), 0);
    accepting_catch_up(to->node);
    return outbound;
}

static int send_reference(void **state)
{
    (void)state;
    memset(message, 1, LENGTH);
    memset(unsent, 2, LENGTH);
    memset(received, 0, LENGTH);
    network_start(&(struct weather){0}, 1);
    for (size_t i = 0; i < 2; i++) {
        struct hca *hca = &network.stations[i].hca;
        snprintf(hca->settings.fabric, sizeof(hca->settings.fabric), "shared-copy-%d", getpid());
        assert_int_equal(loop_open(&hca_control(hca)->loop), 0);
        assert_int_equal(local_open(&network.stations[i].ib, &locals[i]), 0);
    }
    call(locals[1], locals[0]);
    struct buffer payload;
    buffer_from_memory(&payload, message, LENGTH);
    payload.segments[0].key = KEY;
    assert_int_equal(
        sending_write(call(locals[0], locals[1]), &(struct packet){0}, &payload, RECORD_REFERENCE),
        SEND_DONE);
    inbound = container_of(locals[1]->inbounds.next, struct inbound_ring, link);
    reference =
        (struct reference *)&inbound->ring.memory->bytes[record_payload_offset(RECORD_REFERENCE)];
    return 0;
}

static int stop(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2; i++) {
        local_close(locals[i], false);
        loop_close(&hca_control(&network.stations[i].hca)->loop);
    }
    network_stop();
    return 0;
}

static void expect_help(bool expected)
{
    if (!references_probe(inbound))
        skip();
    struct buffer destination;
    buffer_from_memory(&destination, received, LENGTH);
    struct offer_record *offer = assist_offer(inbound, reference, &destination, LENGTH / 2);
    assert_non_null(offer);
    hca_poll(locals[0]->hca);
    assert_int_equal(assist_settle(inbound, offer), expected);
    assert_int_equal(received[0], expected);
    assert_int_equal(received[LENGTH / 2 - 1], expected);
    assert_int_equal(received[LENGTH / 2], 0);
}

static void copies_what_it_sent(void **state)
{
    (void)state;
    expect_help(true);
}

static void does_not_follow_another_address(void **state)
{
    (void)state;
    reference->pieces[0].address = (uintptr_t)unsent;
    expect_help(false);
}

static void does_not_copy_after_withdrawing(void **state)
{
    (void)state;
    local_revoke(locals[0], KEY);
    assert_true(atomic_exchange(&reference->withdrawn, 0));
    expect_help(false);
}

static void does_not_copy_what_has_been_read(void **state)
{
    (void)state;
    inbound->ring.position += CACHE_LINE;
    ring_publish(&inbound->ring);
    expect_help(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(copies_what_it_sent, send_reference, stop),
        cmocka_unit_test_setup_teardown(does_not_follow_another_address, send_reference, stop),
        cmocka_unit_test_setup_teardown(does_not_copy_after_withdrawing, send_reference, stop),
        cmocka_unit_test_setup_teardown(does_not_copy_what_has_been_read, send_reference, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
