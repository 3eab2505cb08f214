/* One iWARP stream against a scripted peer: the handshakes that other adapters use, and segments
 * that break the protocol. */
#include "iwarp/streams.h"

#include <errno.h>

#include "wire/bytes.h"

static int set_up(void **state)
{
    *state = ends_create(1460);
    return 0;
}

static int tear_down(void **state)
{
    ends_destroy(*state);
    return 0;
}

static struct end *end_of(void **state)
{
    return &((struct ends *)*state)->passive;
}

static void give_frame(struct end *end, struct mpa_frame frame)
{
    uint8_t bytes[MPA_MAX_FRAME];
    end_give(end, bytes, mpa_frame_write(bytes, &frame));
}

static struct mpa_frame take_frame(struct end *end, enum mpa_frame_kind kind)
{
    static uint8_t bytes[MPA_MAX_FRAME];
    struct mpa_frame frame;
    size_t length = end_take(end, bytes, sizeof(bytes));
    assert_int_equal(mpa_frame_read(&frame, kind, bytes, length), length);
    return frame;
}

/* Sends a segment with a payload of zeros, after changing its byte `at` by `flip`. */
static void give_altered(struct end *end, struct rdmap_segment segment, size_t at, uint8_t flip)
{
    uint8_t bytes[256] = {0};
    rdmap_write(bytes + FPDU_LENGTH_SIZE, &segment);
    bytes[FPDU_LENGTH_SIZE + at] ^= flip;
    uint32_t length = rdmap_overhead(segment.opcode) + segment.length;
    end_give(end, bytes, fpdu_seal(&(struct fpdu_writer){.crc = true}, bytes, length));
}

#define give_segment(end, ...)                                                                     \
    give_altered(end, (struct rdmap_segment){.opcode = __VA_ARGS__}, 0, 0)

static struct rdmap_segment take_segment(struct end *end, enum rdmap_opcode opcode)
{
    static uint8_t bytes[END_MEMORY];
    struct rdmap_segment segment;
    enum terminate_reason reason;
    uint32_t length = 0;
    size_t size = end_take(end, bytes, sizeof(bytes));
    assert_int_not_equal(size, 0);
    assert_int_equal(fpdu_open(bytes, size, true, &length), size);
    assert_true(rdmap_read(&segment, bytes + FPDU_LENGTH_SIZE, length, &reason));
    assert_int_equal(segment.opcode, opcode);
    return segment;
}

static void expect_silence(struct end *end)
{
    struct stream_batch batch;
    assert_false(stream_output(&end->stream, &batch));
}

static void expect_terminate(struct end *end, enum terminate_reason reason)
{
    struct rdmap_segment segment = take_segment(end, RDMAP_TERMINATE);
    assert_int_equal(get_be16(segment.payload), reason);
    assert_int_equal(segment.msn, 1);
    assert_true(stream_has_said_all(&end->stream));
}

static struct mpa_frame accept_frame(struct end *end, struct mpa_frame request)
{
    struct rdma_conn_param parameters = end_parameters(end, "");
    give_frame(end, request);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_CONNECT_REQUEST);
    assert_int_equal(stream_accept(&end->stream, &parameters), 0);
    return take_frame(end, MPA_REPLY);
}

static struct mpa_frame enhanced(enum mpa_frame_kind kind, uint8_t ready)
{
    return (struct mpa_frame){kind,           2,        .enhanced = true, .peer_to_peer = ready,
                              .ready = ready, .ird = 2, .ord = 2};
}

static struct end *open_end(void **state)
{
    struct end *end = end_of(state);
    accept_frame(end, enhanced(MPA_REQUEST, MPA_READY_BY_WRITE));
    give_segment(end, RDMAP_WRITE, .last = true);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_ESTABLISHED);
    return end;
}

static struct end *connecting_end(void **state)
{
    struct end *end = end_of(state);
    struct rdma_conn_param parameters = end_parameters(end, "hello");
    assert_int_equal(stream_connect(&end->stream, &parameters), 0);
    assert_true(take_frame(end, MPA_REQUEST).peer_to_peer);
    return end;
}

static void expect_completion(struct end *end, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    assert_int_equal(cq_poll(end->cq, 1, &wc), 1);
    assert_int_equal(wc.status, status);
}

static void responder_of_revision_1_waits_for_the_first_fpdu(void **state)
{
    struct end *end = end_of(state);
    struct mpa_frame reply = accept_frame(end, (struct mpa_frame){MPA_REQUEST, .revision = 1});
    assert_true(reply.revision == 1 && reply.crc && !reply.enhanced && !reply.markers);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_ESTABLISHED);
    end_post_send(end, IBV_WR_SEND, 0, 8, end, 0);
    expect_silence(end);
    give_segment(end, RDMAP_WRITE, .last = true);
    take_segment(end, RDMAP_SEND);
}

static void responder_sends_first_to_an_initiator_that_stays_silent(void **state)
{
    struct end *end = end_of(state);
    assert_false(accept_frame(end, enhanced(MPA_REQUEST, 0)).peer_to_peer);
    end_post_send(end, IBV_WR_SEND, 0, 8, end, 0);
    assert_true(stream_patience(&end->stream) < SECOND);
    stream_time_out(&end->stream);
    take_segment(end, RDMAP_SEND);
}

static void ready_send_takes_a_number_but_no_receive(void **state)
{
    struct end *end = end_of(state);
    end_post_receive(end, 0, 8);
    assert_int_equal(accept_frame(end, enhanced(MPA_REQUEST, MPA_READY_BY_SEND)).ready,
                     MPA_READY_BY_SEND);
    give_segment(end, RDMAP_SEND, .last = true, .msn = 1);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_ESTABLISHED);
    assert_int_equal(end->cq->count, 0);
    give_segment(end, RDMAP_SEND, .last = true, .msn = 2, .length = 8);
    expect_completion(end, IBV_WC_SUCCESS);
}

static void ready_read_is_answered(void **state)
{
    struct end *end = end_of(state);
    accept_frame(end, enhanced(MPA_REQUEST, MPA_READY_BY_READ));
    give_segment(end, RDMAP_READ_REQUEST, .last = true, .msn = 1, .read.sink_stag = 7);
    assert_int_equal(take_segment(end, RDMAP_READ_RESPONSE).stag, 7);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_ESTABLISHED);
}

static void another_first_message_than_the_agreed_one_is_refused(void **state)
{
    struct end *end = end_of(state);
    accept_frame(end, enhanced(MPA_REQUEST, MPA_READY_BY_WRITE));
    give_segment(end, RDMAP_SEND, .last = true, .msn = 1);
    expect_terminate(end, TERMINATE_MPA_NO_READY_MESSAGE);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_CONNECT_ERROR);
}

static void ready_message_that_never_comes_times_out(void **state)
{
    struct end *end = end_of(state);
    accept_frame(end, enhanced(MPA_REQUEST, MPA_READY_BY_WRITE));
    assert_int_not_equal(stream_patience(&end->stream), NEVER);
    stream_time_out(&end->stream);
    assert_int_equal(end->event.status, -ETIMEDOUT);
    assert_int_equal(end->qp->state, IBV_QPS_ERR);
}

static void unstated_depths_are_left_to_the_programs(void **state)
{
    struct mpa_frame request = enhanced(MPA_REQUEST, 0);
    request.ird = request.ord = MPA_DEPTH_UNSTATED;
    struct mpa_frame reply = accept_frame(end_of(state), request);
    assert_true(reply.ird == MPA_DEPTH_UNSTATED && reply.ord == MPA_DEPTH_UNSTATED);
    assert_int_equal(end_of(state)->qp->attr.max_rd_atomic, 2);
}

static void initiator_says_that_it_is_ready_by_a_read_if_asked_to(void **state)
{
    struct end *end = connecting_end(state);
    struct mpa_frame reply = enhanced(MPA_REPLY, MPA_READY_BY_READ);
    reply.ird = 1;
    give_frame(end, reply);
    assert_int_equal(take_segment(end, RDMAP_READ_REQUEST).read.length, 0);
    end_post_send(end, IBV_WR_RDMA_READ, 0, 8, end, 0);
    expect_silence(end);
    give_segment(end, RDMAP_READ_RESPONSE, .last = true);
    struct rdmap_segment read = take_segment(end, RDMAP_READ_REQUEST);
    assert_int_equal(read.msn, 2);
    assert_int_equal(end->cq->count, 0);
    give_segment(end, RDMAP_READ_RESPONSE, .last = true, .stag = read.read.sink_stag,
                 .offset = read.read.sink_offset, .length = 8);
    expect_completion(end, IBV_WC_SUCCESS);
}

static void silent_responder_is_nudged_until_it_is_heard(void **state)
{
    struct end *end = connecting_end(state);
    give_frame(end, enhanced(MPA_REPLY, MPA_READY_BY_WRITE));
    take_segment(end, RDMAP_WRITE);
    uint64_t first = stream_patience(&end->stream);
    stream_time_out(&end->stream);
    assert_int_equal(take_segment(end, RDMAP_WRITE).length, 0);
    assert_int_equal(stream_patience(&end->stream), 2 * first);
    give_segment(end, RDMAP_WRITE, .last = true);
    assert_int_equal(stream_patience(&end->stream), NEVER);
    assert_int_equal(end->cq->count, 0);
}

static void reply_that_needs_too_many_reads_is_refused(void **state)
{
    struct end *end = connecting_end(state);
    struct mpa_frame reply = enhanced(MPA_REPLY, MPA_READY_BY_WRITE);
    reply.ord = 1000;
    give_frame(end, reply);
    expect_terminate(end, TERMINATE_MPA_INSUFFICIENT_IRD);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_CONNECT_ERROR);
}

static void rejection_carries_private_data_and_leaves_the_qp_usable(void **state)
{
    struct end *end = connecting_end(state);
    struct mpa_frame reply = enhanced(MPA_REPLY, 0);
    reply.reject = true;
    reply.private_data = (const uint8_t *)"busy";
    reply.private_length = 4;
    give_frame(end, reply);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_REJECTED);
    assert_string_equal((char *)end->private_data, "busy");
    assert_int_equal(end->qp->state, IBV_QPS_INIT);
    assert_null(end->qp->transport_state);
}

static void initiator_falls_back_to_revision_1_once(void **state)
{
    struct end *end = connecting_end(state);
    assert_true(stream_fall_back(&end->stream));
    struct mpa_frame request = take_frame(end, MPA_REQUEST);
    assert_true(request.revision == 1 && request.private_length == 5);
    assert_memory_equal(request.private_data, "hello", 5);
    assert_false(stream_fall_back(&end->stream));
}

static void reply_that_never_comes_is_unreachable(void **state)
{
    struct end *end = connecting_end(state);
    stream_time_out(&end->stream);
    assert_int_equal(end->event.type, RDMA_CM_EVENT_UNREACHABLE);
}

static void malformed_segments_are_terminated_with_their_reason(void **state)
{
    static const struct {
        enum rdmap_opcode opcode;
        uint8_t at, flip;
        enum terminate_reason reason;
    } cases[] = {
        {RDMAP_SEND, 0, 0x03, TERMINATE_UNTAGGED_VERSION},
        {RDMAP_WRITE, 0, 0x03, TERMINATE_TAGGED_VERSION},
        {RDMAP_SEND, 1, 0xc0, TERMINATE_OPERATION_VERSION},
        {RDMAP_SEND, 1, 0x08, TERMINATE_OPERATION_OPCODE},
        {RDMAP_SEND, 0, 0x80, TERMINATE_OPERATION_OPCODE},
        {RDMAP_WRITE, 0, 0x80, TERMINATE_DDP_CATASTROPHE},
        {RDMAP_SEND, 9, 0x04, TERMINATE_UNTAGGED_QUEUE},
        {RDMAP_SEND, 13, 0x02, TERMINATE_UNTAGGED_MSN},
        {RDMAP_SEND, 17, 0x01, TERMINATE_UNTAGGED_OFFSET},
        {RDMAP_READ_REQUEST, 13, 0x01, TERMINATE_UNTAGGED_MSN},
        {RDMAP_READ_REQUEST, 0, 0x40, TERMINATE_OPERATION_UNSPECIFIED},
        {RDMAP_READ_RESPONSE, 0, 0, TERMINATE_OPERATION_OPCODE},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct end *end = open_end(state);
        end_post_receive(end, 0, 8);
        give_altered(end, (struct rdmap_segment){cases[i].opcode, .last = true, .msn = 1},
                     cases[i].at, cases[i].flip);
        expect_terminate(end, cases[i].reason);
        expect_completion(end, IBV_WC_WR_FLUSH_ERR);
        assert_int_equal(end->event.type, RDMA_CM_EVENT_DISCONNECTED);
        tear_down(state);
        set_up(state);
    }
}

static void more_reads_than_agreed_are_terminated(void **state)
{
    struct end *end = open_end(state);
    for (uint32_t msn = 1; msn <= 3; msn++)
        give_segment(end, RDMAP_READ_REQUEST, .last = true, .msn = msn);
    expect_terminate(end, TERMINATE_UNTAGGED_NO_BUFFER);
}

static void read_response_may_fill_only_its_own_buffer(void **state)
{
    struct end *end = open_end(state);
    end->memory[8] = 1;
    end_post_send(end, IBV_WR_RDMA_READ, 0, 8, end, 0);
    struct rdmap_read_request read = take_segment(end, RDMAP_READ_REQUEST).read;
    give_segment(end, RDMAP_READ_RESPONSE, .last = true, .stag = read.sink_stag,
                 .offset = read.sink_offset + 1, .length = 8);
    expect_terminate(end, TERMINATE_TAGGED_BOUNDS);
    expect_completion(end, IBV_WC_BAD_RESP_ERR);
    assert_int_equal(end->memory[8], 1);
}

static void read_of_a_region_that_goes_before_its_response_is_terminated(void **state)
{
    struct end *end = open_end(state);
    give_segment(end, RDMAP_READ_REQUEST, .last = true, .msn = 1, .read.length = 8,
                 .read.source_stag = end->mr->key.rkey,
                 .read.source_offset = (uintptr_t)end->memory);
    assert_int_equal(mr_deregister(end->mr), 0);
    expect_terminate(end, TERMINATE_PROTECTION_INVALID_STAG);
}

static void long_write_no_longer_needs_what_tcp_has_been_offered(void **state)
{
    static uint8_t source[1 << 20], wire[1 << 18];
    struct end *end = open_end(state);
    struct extent extent = {(uintptr_t)source, sizeof(source)};
    struct mr *mr;
    assert_int_equal(
        mr_register(end->qp->init.pd, &(struct mr_attr){&extent, 1, .iova = extent.address}, &mr),
        0);
    struct ibv_sge sge = {extent.address, sizeof(source), mr->key.lkey};
    struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    assert_int_equal(qp_post_send(end->qp, &wr, &(struct request_objects){0}), 0);
    end->stream.sender.mss = 8948;

    memset(source, 0x5a, sizeof(source));
    size_t length = end_take(end, wire, 20001), at = 0;
    stream_abort(&end->stream);
    memset(source, 0, sizeof(source));
    length += end_take(end, wire + length, sizeof(wire) - length);
    assert_true(length > 100000);
    for (uint32_t segment; at < length;) {
        int size = fpdu_open(wire + at, length - at, true, &segment);
        assert_int_equal(size, 8948);
        assert_int_equal(wire[at + FPDU_LENGTH_SIZE + segment - 1], 0x5a);
        at += (size_t)size;
    }
}

/* Posts a WRITE, and takes it and the probe that follows it. */
static void write_and_probe(struct end *end)
{
    uint8_t bytes[END_MEMORY];
    uint32_t length;
    struct rdmap_segment probe;
    enum terminate_reason reason;
    end_post_send(end, IBV_WR_RDMA_WRITE, 0, 8, end, 0);
    size_t size = end_take(end, bytes, sizeof(bytes));
    size_t first = (size_t)fpdu_open(bytes, size, true, &length);
    assert_int_equal(fpdu_open(bytes + first, size - first, true, &length), size - first);
    assert_true(rdmap_read(&probe, bytes + first + FPDU_LENGTH_SIZE, length, &reason));
    assert_true(probe.opcode == RDMAP_READ_REQUEST && probe.read.length == 0);
    assert_int_equal(end->cq->count, 0);
}

static void write_completes_with_the_answer_to_the_probe_after_it(void **state)
{
    struct end *end = open_end(state);
    write_and_probe(end);
    uint64_t patience = stream_patience(&end->stream);
    end_post_send(end, IBV_WR_RDMA_WRITE, 0, 8, end, 0);
    take_segment(end, RDMAP_WRITE);

    give_segment(end, RDMAP_READ_RESPONSE, .last = true);
    expect_completion(end, IBV_WC_SUCCESS);
    assert_int_equal(end->cq->count, 0);
    take_segment(end, RDMAP_READ_REQUEST);
    assert_int_not_equal(stream_patience(&end->stream), patience);
    give_segment(end, RDMAP_READ_RESPONSE, .last = true);
    expect_completion(end, IBV_WC_SUCCESS);
    expect_silence(end);
    assert_int_equal(stream_patience(&end->stream), NEVER);
}

static void probe_counts_among_the_reads_that_the_peer_serves(void **state)
{
    struct end *end = open_end(state);
    write_and_probe(end);
    end_post_send(end, IBV_WR_RDMA_READ, 0, 0, end, 0);
    end_post_send(end, IBV_WR_RDMA_READ, 0, 0, end, 0);
    take_segment(end, RDMAP_READ_REQUEST);
    expect_silence(end);
    give_segment(end, RDMAP_READ_RESPONSE, .last = true);
    assert_int_equal(end->cq->count, 1);
    take_segment(end, RDMAP_READ_REQUEST);
}

static void peer_that_has_not_said_that_it_serves_reads_is_not_probed(void **state)
{
    const uint16_t depths[] = {0, MPA_DEPTH_UNSTATED};
    for (size_t i = 0; i < ARRAY_SIZE(depths); i++) {
        struct end *end = end_of(state);
        struct mpa_frame request = enhanced(MPA_REQUEST, MPA_READY_BY_WRITE);
        request.ird = depths[i];
        accept_frame(end, request);
        give_segment(end, RDMAP_WRITE, .last = true);
        end_post_send(end, IBV_WR_RDMA_WRITE, 0, 8, end, 0);
        take_segment(end, RDMAP_WRITE);
        expect_completion(end, IBV_WC_SUCCESS);
        tear_down(state);
        set_up(state);
    }
}

static void lose_stream(struct stream *stream)
{
    stream_lost(stream, 0);
}

static void write_succeeds_without_an_answer_if_the_peer_stalls_or_either_end_closes(void **state)
{
    void (*const endings[])(struct stream *) = {stream_time_out, stream_close, lose_stream};
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        struct end *end = open_end(state);
        write_and_probe(end);
        endings[i](&end->stream);
        expect_completion(end, IBV_WC_SUCCESS);
        tear_down(state);
        set_up(state);
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(responder_of_revision_1_waits_for_the_first_fpdu),
        CASE(responder_sends_first_to_an_initiator_that_stays_silent),
        CASE(ready_send_takes_a_number_but_no_receive),
        CASE(ready_read_is_answered),
        CASE(another_first_message_than_the_agreed_one_is_refused),
        CASE(ready_message_that_never_comes_times_out),
        CASE(unstated_depths_are_left_to_the_programs),
        CASE(initiator_says_that_it_is_ready_by_a_read_if_asked_to),
        CASE(silent_responder_is_nudged_until_it_is_heard),
        CASE(reply_that_needs_too_many_reads_is_refused),
        CASE(rejection_carries_private_data_and_leaves_the_qp_usable),
        CASE(initiator_falls_back_to_revision_1_once),
        CASE(reply_that_never_comes_is_unreachable),
        CASE(malformed_segments_are_terminated_with_their_reason),
        CASE(long_write_no_longer_needs_what_tcp_has_been_offered),
        CASE(write_completes_with_the_answer_to_the_probe_after_it),
        CASE(probe_counts_among_the_reads_that_the_peer_serves),
        CASE(peer_that_has_not_said_that_it_serves_reads_is_not_probed),
        CASE(write_succeeds_without_an_answer_if_the_peer_stalls_or_either_end_closes),
        CASE(more_reads_than_agreed_are_terminated),
        CASE(read_response_may_fill_only_its_own_buffer),
        CASE(read_of_a_region_that_goes_before_its_response_is_terminated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
