/* Takes FPDUs apart, checks DDP's sequence, and hands the segments to the core. Nothing is placed
 * before its CRC has been checked. */
#include <errno.h>
#include <inttypes.h>

#include "core/requester.h"
#include "core/responder.h"
#include "protocol/iwarp/parts.h"

/* The reason to give for each flaw that the responder finds. DDP checks where a WRITE lands, and
 * RDMAP the rest. */
static const enum terminate_reason write_reasons[FLAW_RECEIVE + 1] = {
    [FLAW_KEY] = TERMINATE_TAGGED_INVALID_STAG,  [FLAW_DOMAIN] = TERMINATE_TAGGED_FOREIGN_STAG,
    [FLAW_RIGHTS] = TERMINATE_PROTECTION_RIGHTS, [FLAW_BOUNDS] = TERMINATE_TAGGED_BOUNDS,
    [FLAW_UNMAPPED] = TERMINATE_TAGGED_BOUNDS,   [FLAW_OPERATION] = TERMINATE_OPERATION_OPCODE,
};
static const enum terminate_reason other_reasons[FLAW_RECEIVE + 1] = {
    [FLAW_KEY] = TERMINATE_PROTECTION_INVALID_STAG,
    [FLAW_DOMAIN] = TERMINATE_PROTECTION_FOREIGN_STAG,
    [FLAW_RIGHTS] = TERMINATE_PROTECTION_RIGHTS,
    [FLAW_BOUNDS] = TERMINATE_PROTECTION_BOUNDS,
    [FLAW_UNMAPPED] = TERMINATE_PROTECTION_BOUNDS,
    [FLAW_CANNOT_INVALIDATE] = TERMINATE_PROTECTION_CANNOT_INVALIDATE,
    [FLAW_OPERATION] = TERMINATE_OPERATION_OPCODE,
    [FLAW_LENGTH] = TERMINATE_UNTAGGED_TOO_LONG,
    [FLAW_RECEIVE] = TERMINATE_DDP_CATASTROPHE,
};

static COLD void put_terminate_for(struct stream *stream, const struct rdmap_segment *segment,
                                   enum terminate_reason reason)
{
    uint8_t headers[DDP_UNTAGGED_HEADER_SIZE + RDMAP_READ_REQUEST_SIZE];
    rdmap_write(headers, segment);
    struct terminate terminate = {reason, headers,
                                  rdmap_overhead(segment->opcode) + segment->length};
    sender_put_terminate(stream, &terminate);
}

/* Ends the stream, for the current cause, over a segment that breaks the protocol. */
static COLD void fail_segment(struct stream *stream, const struct rdmap_segment *segment,
                              enum terminate_reason reason)
{
    put_terminate_for(stream, segment, reason);
    stream_fail(stream, IBV_EVENT_QP_REQ_ERR, EPROTO);
}

/* An SRQ that has run empty is reported as adapters do, but stays usable by its other QPs. */
static COLD void fail_for_no_receive(struct stream *stream, const struct rdmap_segment *segment)
{
    struct srq *srq = stream->qp->init.srq;
    if (srq)
        object_raise(&srq->object, IBV_EVENT_SRQ_ERR);
    cause_set("a SEND arrived while %s, and on iWARP that ends the connection: post receives "
              "before the peer can send",
              srq ? "the SRQ was empty" : "no receive was posted");
    fail_segment(stream, segment, TERMINATE_UNTAGGED_NO_BUFFER);
}

void receiver_refuse(struct stream *stream, const struct rdmap_segment *segment,
                     enum verdict verdict)
{
    if (verdict == VERDICT_NOT_READY) {
        fail_for_no_receive(stream, segment);
        return;
    }
    const enum terminate_reason *reasons =
        segment->opcode == RDMAP_WRITE ? write_reasons : other_reasons;
    put_terminate_for(stream, segment, reasons[stream->qp->inbound.flaw]);
    responder_fail(stream_detach(stream), verdict);
    stream_end(stream, EPROTO);
}

static bool respond(struct stream *stream, const struct rdmap_segment *segment,
                    const struct fragment *fragment)
{
    uint64_t unused;
    enum verdict verdict = responder_take(stream->qp, fragment, &unused);
    if (unlikely(verdict != VERDICT_DONE))
        receiver_refuse(stream, segment, verdict);
    return verdict == VERDICT_DONE;
}

/* DDP does not announce a WRITE's length, so to the responder each segment is a WRITE. */
static void take_write(struct stream *stream, const struct rdmap_segment *segment)
{
    struct fragment fragment = {
        .operation = OPERATION_WRITE,
        .flags = FRAGMENT_FIRST | FRAGMENT_LAST,
        .address = segment->offset,
        .rkey = segment->stag,
        .total = segment->length,
        .payload = {.data = segment->payload, .length = segment->length},
    };
    stream->receiver.in_write = !segment->last;
    if (segment->length > 0)
        respond(stream, segment, &fragment);
}

static void take_send(struct stream *stream, const struct rdmap_segment *segment)
{
    struct fragment fragment = {
        .operation = OPERATION_SEND,
        .flags = stream->qp->inbound.active ? 0 : FRAGMENT_FIRST,
        .immediate = segment->stag,
        .payload = {.data = segment->payload, .length = segment->length},
    };
    if (segment->last)
        fragment.flags |= FRAGMENT_LAST |
                          (rdmap_invalidates(segment->opcode) ? FRAGMENT_INVALIDATE : 0) |
                          (rdmap_solicits(segment->opcode) ? FRAGMENT_SOLICITED : 0);
    stream->receiver.send_offset =
        segment->last ? 0 : stream->receiver.send_offset + segment->length;
    respond(stream, segment, &fragment);
}

static void take_read_request(struct stream *stream, const struct rdmap_segment *segment)
{
    struct stream_sender *sender = &stream->sender;
    if (sender->read_count == stream->terms.ird) {
        cause_set("the peer has more READs outstanding than the responder_resources of %u",
                  stream->terms.ird);
        fail_segment(stream, segment, TERMINATE_UNTAGGED_NO_BUFFER);
        return;
    }
    struct fragment fragment = read_fragment(&segment->read, 0, segment->read.length);
    if (read_is_probe(&segment->read) || respond(stream, segment, &fragment))
        sender->reads[(sender->first_read + sender->read_count++) % stream->terms.ird] = *segment;
}

/* The oldest READ that awaits its response, after completing what the peer has had before it. */
static struct request *oldest_read(struct stream *stream)
{
    struct send_queue *queue = &stream->qp->sq;
    if (queue->fetches == 0)
        return NULL;
    completion_release(stream, queue->next);
    return stream->qp ? requester_oldest(stream->qp) : NULL;
}

/* A response may fill only the part of its READ's buffer that is next. */
static bool check_response(struct stream *stream, const struct rdmap_segment *segment,
                           const struct request *read)
{
    struct ibv_sge sink = read_sink(read);
    uint32_t offset = stream->receiver.response_offset, left = read->length - offset;
    bool placed = segment->length == 0 ||
                  (segment->stag == sink.lkey && segment->offset == sink.addr + offset);
    if (placed && (segment->last ? segment->length == left : segment->length <= left))
        return true;

    cause_set("the peer's READ response has %u bytes for %#" PRIx64 " with key %#x, but %u are due "
              "at %#" PRIx64 " with key %#x",
              segment->length, segment->offset, segment->stag, left, sink.addr + offset, sink.lkey);
    put_terminate_for(stream, segment,
                      segment->stag == sink.lkey ? TERMINATE_TAGGED_BOUNDS
                                                 : TERMINATE_TAGGED_INVALID_STAG);
    requester_fail(stream_detach(stream), IBV_WC_BAD_RESP_ERR);
    stream_end(stream, EPROTO);
    return false;
}

static void take_response(struct stream *stream, const struct rdmap_segment *segment)
{
    struct stream_receiver *receiver = &stream->receiver;
    if (stream->probe.due && segment->length == 0 && segment->last) {
        completion_take_answer(stream);
        return;
    }
    struct qp *qp = stream->qp;
    const struct request *read = oldest_read(stream);
    if (!read && stream->qp) {
        cause_set("the peer sent a READ response, but no READ is outstanding");
        fail_segment(stream, segment, TERMINATE_OPERATION_OPCODE);
    }
    if (!read || !check_response(stream, segment, read))
        return;

    struct buffer buffer;
    uint32_t offset = receiver->response_offset;
    if (requester_buffer(qp, read, offset, segment->length, &buffer) != FLAW_NONE ||
        !buffer_write(&buffer, segment->payload)) {
        requester_fail(qp, IBV_WC_LOC_PROT_ERR);
        return;
    }
    receiver->response_offset = segment->last ? 0 : offset + segment->length;
    if (segment->last) {
        requester_complete(qp);
        completion_advance(stream);
    }
}

static bool concerns_read(const struct terminate *terminate, const struct request *read)
{
    struct rdmap_segment quoted;
    enum terminate_reason ignored;
    return terminate->segment &&
           rdmap_read(&quoted, terminate->segment, terminate->segment_length, &ignored) &&
           quoted.opcode == RDMAP_READ_REQUEST && quoted.msn == read->first_psn;
}

/* A SEND or WRITE that TCP has taken succeeds, so only a READ can carry the error. */
static COLD void take_terminate(struct stream *stream, const struct rdmap_segment *segment)
{
    struct terminate terminate = {.reason = TERMINATE_OPERATION_UNSPECIFIED};
    terminate_read(&terminate, segment->payload, segment->length);
    completion_release(stream, stream->sender.taken);
    if (!stream->qp)
        return;
    const struct request *read = requester_oldest(stream->qp);
    bool fails_read = read && request_fetches(read) && concerns_read(&terminate, read);
    bool denied = terminate_denies_access(terminate.reason);

    terminate_set_cause(&terminate);
    struct qp *qp = stream_detach(stream);
    if (fails_read)
        requester_fail(qp, denied ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR);
    else
        qp_fail(qp, denied ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL);
    stream_end(stream, EPROTO);
}

/* TCP keeps the order, so an untagged segment must follow on from the last of its queue. */
static bool check_sequence(struct stream *stream, const struct rdmap_segment *segment)
{
    enum ddp_queue queue = rdmap_queue(segment->opcode);
    uint32_t *msn = &stream->receiver.msn[queue];
    uint32_t offset = queue == DDP_QUEUE_SEND ? stream->receiver.send_offset : 0;
    if (likely(segment->msn == *msn + 1 && segment->offset == offset)) {
        *msn += segment->last;
        return true;
    }
    cause_set("the peer sent %s number %u at offset %" PRIu64 ", but number %u at offset %u is due",
              rdmap_opcode_name(segment->opcode), segment->msn, segment->offset, *msn + 1, offset);
    fail_segment(stream, segment,
                 segment->msn == *msn + 1 ? TERMINATE_UNTAGGED_OFFSET : TERMINATE_UNTAGGED_MSN);
    return false;
}

static void take_ready(struct stream *stream, const struct rdmap_segment *segment)
{
    uint8_t ready = stream->terms.ready;
    enum rdmap_opcode expected = ready == MPA_READY_BY_WRITE  ? RDMAP_WRITE
                                 : ready == MPA_READY_BY_READ ? RDMAP_READ_REQUEST
                                                              : RDMAP_SEND;
    if (segment->opcode != expected || !segment->last || segment->length || segment->read.length) {
        cause_set("the peer's first message is not the empty %s that was agreed on",
                  rdmap_opcode_name(expected));
        fail_segment(stream, segment, TERMINATE_MPA_NO_READY_MESSAGE);
        return;
    }
    stream->state = STREAM_OPEN;
    startup_report_established(stream, NULL);
    if (expected == RDMAP_READ_REQUEST)
        take_read_request(stream, segment);
}

static void take_segment(struct stream *stream, const struct rdmap_segment *segment)
{
    port_tally(stream->qp->port, COUNTER_RECEIVED_PACKETS, 1);
    port_tally(stream->qp->port, COUNTER_RECEIVED_BYTES, segment->length);
    stream->nudges = 0;
    if (unlikely(stream->state == STREAM_AWAITING_FIRST))
        stream->state = STREAM_OPEN;

    if (unlikely(segment->opcode == RDMAP_TERMINATE))
        take_terminate(stream, segment);
    else if (!rdmap_is_tagged(segment->opcode) && !check_sequence(stream, segment))
        return;
    else if (unlikely(stream->state == STREAM_AWAITING_READY))
        take_ready(stream, segment);
    else if (segment->opcode == RDMAP_WRITE)
        take_write(stream, segment);
    else if (segment->opcode == RDMAP_READ_RESPONSE)
        take_response(stream, segment);
    else if (segment->opcode == RDMAP_READ_REQUEST)
        take_read_request(stream, segment);
    else
        take_send(stream, segment);
}

size_t receiver_take(struct stream *stream, const uint8_t *bytes, size_t length)
{
    struct terminate terminate = {.reason = TERMINATE_MPA_CRC};
    int size = fpdu_open(bytes, length, true, &terminate.segment_length);
    if (size == 0)
        return 0;
    if (likely(size > 0)) {
        struct rdmap_segment segment;
        terminate.segment = bytes + FPDU_LENGTH_SIZE;
        if (rdmap_read(&segment, terminate.segment, terminate.segment_length, &terminate.reason)) {
            take_segment(stream, &segment);
            return (size_t)size;
        }
    }
    port_tally(stream->qp->port, COUNTER_RECEIVE_ERRORS, 1);
    sender_put_terminate(stream, &terminate);
    stream_fail(stream, IBV_EVENT_QP_FATAL, EPROTO);
    return 0;
}

bool receiver_is_in_message(const struct stream *stream)
{
    return stream->receiver.in_write || stream->qp->inbound.active;
}
