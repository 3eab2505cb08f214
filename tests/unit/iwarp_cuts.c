/* One conversation between two iWARP streams, replayed with the TCP stream cut, ended or damaged at
 * every one of its bytes, in each direction. */
#include "iwarp/streams.h"

#define MSS 160 /* So that a few hundred bytes take several segments. */

/* Each end sends these. It takes them from the first half of its memory, or of the peer's for a
 * READ, and they land at the same offset in the second half of the other. The last is a READ, so
 * that the conversation does not end with a probe, whose loss would fail nothing. */
#define HALF (END_MEMORY / 2)
static const struct message {
    enum ibv_wr_opcode opcode;
    uint32_t offset, length;
} messages[] = {
    {IBV_WR_SEND, 0, 301},       {IBV_WR_RDMA_WRITE, 310, 282}, {IBV_WR_RDMA_READ, 600, 303},
    {IBV_WR_SEND, 910, 0},       {IBV_WR_RDMA_READ, 920, 0},    {IBV_WR_RDMA_READ, 930, 1},
    {IBV_WR_RDMA_WRITE, 940, 0}, {IBV_WR_SEND, 950, 136},       {IBV_WR_RDMA_READ, 1090, 2},
};
#define RECEIVES 3

enum mishap {
    MISHAP_CUT,    /* TCP takes and delivers the bytes before `at` apart from the rest. */
    MISHAP_DRIP,   /* It does so with every `at` bytes, in both directions. */
    MISHAP_END,    /* The connection is lost there. */
    MISHAP_DAMAGE, /* That byte is changed. */
};

struct trial {
    enum mishap mishap;
    bool from_active;
    size_t at;
    struct ends *ends;
    bool posted[2];
};

static uint8_t pattern(bool active, uint32_t offset)
{
    return (uint8_t)((offset + active * HALF) * 2654435761U >> 24 | 1);
}

static void prepare(struct end *end, bool active)
{
    for (uint32_t i = 0; i < HALF; i++)
        end->memory[i] = pattern(active, i);
    for (size_t i = 0; i < ARRAY_SIZE(messages); i++)
        if (messages[i].opcode == IBV_WR_SEND)
            end_post_receive(end, HALF + messages[i].offset, messages[i].length);
}

/* What each end's program does about its events. */
static void react(struct trial *trial, struct end *end, struct end *peer, bool active)
{
    if (end->stream.state == STREAM_AWAITING_ANSWER) {
        struct rdma_conn_param parameters = end_parameters(end, "answer");
        assert_string_equal((char *)end->private_data, "question");
        assert_int_equal(stream_accept(&end->stream, &parameters), 0);
    }
    if (end->qp->state != IBV_QPS_RTS || trial->posted[active])
        return;
    trial->posted[active] = true;
    if (active)
        assert_string_equal((char *)end->private_data, "answer");
    for (size_t i = 0; i < ARRAY_SIZE(messages); i++) {
        const struct message *message = &messages[i];
        bool reads = message->opcode == IBV_WR_RDMA_READ;
        end_post_send(end, message->opcode, message->offset + (reads ? HALF : 0), message->length,
                      peer, message->offset + (reads ? 0 : HALF));
    }
}

static bool carry(struct trial *trial, bool active)
{
    struct end *from = active ? &trial->ends->active : &trial->ends->passive;
    struct end *to = active ? &trial->ends->passive : &trial->ends->active;
    bool affected = active == trial->from_active;
    uint8_t bytes[END_MEMORY];
    size_t limit = sizeof(bytes), position = from->sent;
    if (trial->mishap == MISHAP_DRIP)
        limit = trial->at;
    else if (affected && position < trial->at)
        limit = min_u64(limit, trial->at - position);
    else if (affected && trial->mishap == MISHAP_END)
        return false;

    size_t length = end_take(from, bytes, limit);
    if (trial->mishap == MISHAP_DAMAGE && affected && position == trial->at)
        bytes[0] ^= (uint8_t)(1U << trial->at % 8);
    end_give(to, bytes, length);
    react(trial, to, from, !active);
    return length > 0;
}

static void converse(struct trial *trial)
{
    struct ends *ends = trial->ends = ends_create(MSS);
    struct rdma_conn_param parameters = end_parameters(&ends->active, "question");
    prepare(&ends->active, true);
    prepare(&ends->passive, false);
    assert_int_equal(stream_connect(&ends->active.stream, &parameters), 0);
    for (bool moved = true; moved;) {
        moved = carry(trial, true);
        moved |= carry(trial, false);
    }
}

static bool has_arrived(const struct end *end, bool active, const struct message *message)
{
    for (uint32_t i = message->offset; i < message->offset + message->length; i++)
        if (end->memory[HALF + i] != pattern(!active, i))
            return false;
    return true;
}

/* Whatever happens, no wrong byte is placed, and what is said to have arrived has. Returns how
 * many completions there are, and counts the successful ones. */
static size_t check_end(struct end *end, bool active, size_t *successes)
{
    for (uint32_t i = 0; i < HALF; i++) {
        assert_true(end->memory[i] == pattern(active, i));
        assert_true(end->memory[HALF + i] == 0 || end->memory[HALF + i] == pattern(!active, i));
    }
    struct ibv_wc wcs[32];
    int count = cq_poll(end->cq, ARRAY_SIZE(wcs), wcs);
    *successes = 0;
    for (int i = 0; i < count; i++) {
        *successes += wcs[i].status == IBV_WC_SUCCESS;
        for (size_t m = 0; m < ARRAY_SIZE(messages); m++)
            if (wcs[i].status == IBV_WC_SUCCESS && wcs[i].wr_id == HALF + messages[m].offset) {
                assert_int_equal(wcs[i].byte_len, messages[m].length);
                assert_true(has_arrived(end, active, &messages[m]));
            }
    }
    return (size_t)count;
}

static void expect_success(struct trial trial)
{
    converse(&trial);
    for (int active = 0; active < 2; active++) {
        struct end *end = active ? &trial.ends->active : &trial.ends->passive;
        size_t successes;
        assert_int_equal(check_end(end, active, &successes), ARRAY_SIZE(messages) + RECEIVES);
        assert_int_equal(successes, ARRAY_SIZE(messages) + RECEIVES);
        for (size_t i = 0; i < ARRAY_SIZE(messages); i++)
            assert_true(has_arrived(end, active, &messages[i]));
        assert_int_equal(end->event.type, RDMA_CM_EVENT_ESTABLISHED);
    }
    ends_destroy(trial.ends);
}

/* Every request completes once, and the conversation does not pass for a whole one. */
static void expect_clean_failure(struct trial trial)
{
    bool whole = true;
    converse(&trial);
    for (int active = 0; active < 2; active++) {
        struct end *end = active ? &trial.ends->active : &trial.ends->passive;
        size_t successes;
        stream_lost(&end->stream, 0);
        size_t completions = check_end(end, active, &successes);
        assert_int_equal(completions, trial.posted[active] ? ARRAY_SIZE(messages) + RECEIVES : 0);
        assert_int_equal(end->qp->state, trial.posted[active] ? IBV_QPS_ERR : IBV_QPS_INIT);
        if (active || end->event_count > 0)
            assert_in_set(
                end->event.type,
                ((const LargestIntegralType[]){RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_CONNECT_ERROR,
                                               RDMA_CM_EVENT_DISCONNECTED}),
                3);
        whole &= successes == ARRAY_SIZE(messages) + RECEIVES;
    }
    assert_false(whole);
    ends_destroy(trial.ends);
}

static void at_every_byte(enum mishap mishap, size_t first, void (*expect)(struct trial))
{
    struct trial undisturbed = {0};
    converse(&undisturbed);
    size_t lengths[] = {undisturbed.ends->passive.sent, undisturbed.ends->active.sent};
    ends_destroy(undisturbed.ends);

    for (int active = 0; active < 2; active++) {
        assert_true(lengths[active] > 1000);
        for (size_t at = first; at < lengths[active]; at++)
            expect((struct trial){.mishap = mishap, .from_active = active, .at = at});
    }
}

static void a_cut_at_any_byte_changes_nothing(void **state)
{
    (void)state;
    at_every_byte(MISHAP_CUT, 0, expect_success);
}

static void pieces_of_any_size_change_nothing(void **state)
{
    (void)state;
    for (size_t size = 1; size <= 2 * MSS; size++)
        expect_success((struct trial){.mishap = MISHAP_DRIP, .at = size});
}

static void an_end_at_any_byte_flushes_the_rest(void **state)
{
    (void)state;
    at_every_byte(MISHAP_END, 0, expect_clean_failure);
}

/* The start-up frames have no CRC. */
static void damage_to_any_byte_of_an_fpdu_is_never_placed(void **state)
{
    (void)state;
    at_every_byte(MISHAP_DAMAGE, MPA_HEADER_SIZE + MPA_ENHANCED_SIZE + strlen("question"),
                  expect_clean_failure);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_at_any_byte_changes_nothing),
        cmocka_unit_test(pieces_of_any_size_change_nothing),
        cmocka_unit_test(an_end_at_any_byte_flushes_the_rest),
        cmocka_unit_test(damage_to_any_byte_of_an_fpdu_is_never_placed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
