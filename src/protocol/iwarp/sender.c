/* Turns a QP's requests, and the READs of its peer, into FPDUs. Messages are never interleaved.
 *
 * A payload is copied before its CRC is computed: were it sent from where it lies, a program that
 * changed memory under a READ would break the connection. Only a long SEND or WRITE is not, since
 * the copy would be a seventh of its cost, and its program must leave it alone until it completes.
 */
#include "core/requester.h"
#include "core/responder.h"
#include "protocol/iwarp/faults.h"
#include "protocol/iwarp/parts.h"

#define LEAST_LENT_MESSAGE (256U * 1024)
#define LEAST_LENT_SEGMENT 4096

static uint8_t *payload_place_for(const struct stream *stream, enum rdmap_opcode opcode)
{
    return stream->output.bytes + stream->output.end + FPDU_LENGTH_SIZE + rdmap_overhead(opcode);
}

/* How much of a message of `total` bytes goes in its next segment. */
static uint32_t next_length(const struct stream_sender *sender, enum rdmap_opcode opcode,
                            uint32_t total)
{
    uint32_t limit = fpdu_segment_limit(&sender->writer, sender->mss) - rdmap_overhead(opcode);
    return min_u32(total - sender->offset, limit);
}

/* Numbers the segment and frames it. Its payload is in place, or lent from `payload`. Injected
 * faults strike only what the programs have asked for. */
static void put_segment(struct stream *stream, struct rdmap_segment *segment, bool faulty)
{
    struct stream_sender *sender = &stream->sender;
    uint8_t *out = stream->output.bytes + stream->output.end;
    if (!rdmap_is_tagged(segment->opcode)) {
        uint32_t *msn = &sender->msn[rdmap_queue(segment->opcode)];
        segment->msn = *msn + 1;
        *msn += segment->last;
    }
    rdmap_write(out + FPDU_LENGTH_SIZE, segment);
    uint32_t length = rdmap_overhead(segment->opcode) + segment->length;
    if (segment->payload) {
        uint32_t place = stream->output.end + FPDU_LENGTH_SIZE + length - segment->length;
        sender->loans[sender->loan_count++] =
            (struct stream_loan){segment->payload, place, segment->length};
        stream->output.end += (uint32_t)fpdu_seal_apart(&sender->writer, out, length,
                                                        segment->payload, segment->length);
    } else if (unlikely(faulty)) {
        stream->output.end += (uint32_t)stream_seal_faulty(stream, segment, out);
    } else {
        stream->output.end += (uint32_t)fpdu_seal(&sender->writer, out, length);
    }
    sender->offset = segment->last ? 0 : sender->offset + segment->length;

    port_tally(stream->qp->port, COUNTER_SENT_PACKETS, 1);
    port_tally(stream->qp->port, COUNTER_SENT_BYTES, segment->length);
}

void sender_put_ready(struct stream *stream, enum mpa_ready kind)
{
    struct rdmap_segment segment = {.opcode = RDMAP_SEND, .last = true};
    if (kind == MPA_READY_BY_WRITE) {
        segment.opcode = RDMAP_WRITE;
        segment.stag = OWN_STAG;
    } else if (kind == MPA_READY_BY_READ) {
        segment.opcode = RDMAP_READ_REQUEST;
        segment.read.sink_stag = segment.read.source_stag = OWN_STAG;
        completion_note_probe(stream);
    }
    put_segment(stream, &segment, false);
}

void sender_put_terminate(struct stream *stream, const struct terminate *terminate)
{
    struct rdmap_segment segment = {.opcode = RDMAP_TERMINATE, .last = true};
    segment.length =
        (uint32_t)terminate_write(payload_place_for(stream, RDMAP_TERMINATE), terminate);
    put_segment(stream, &segment, false);
}

static enum rdmap_opcode opcode_of(const struct fragment *message)
{
    bool solicited = message->flags & FRAGMENT_SOLICITED;
    if (message->operation == OPERATION_WRITE)
        return RDMAP_WRITE;
    if (message->flags & FRAGMENT_INVALIDATE)
        return solicited ? RDMAP_SEND_SOLICITED_INVALIDATE : RDMAP_SEND_INVALIDATE;
    return solicited ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
}

static bool can_lend(const struct stream_sender *sender, const struct request *request,
                     const struct buffer *part)
{
    return request->length >= LEAST_LENT_MESSAGE && part->length >= LEAST_LENT_SEGMENT &&
           part->count == 1 && buffer_is_direct(part) && !sender->writer.markers &&
           sender->loan_count < STREAM_MAX_LOANS;
}

/* Both return false, with a cause, if the request's own memory is at fault. */
static bool put_data(struct stream *stream, const struct request *request)
{
    uint32_t offset = stream->sender.offset;
    struct fragment message;
    requester_describe(request, &message);

    struct rdmap_segment segment = {.opcode = opcode_of(&message), .offset = offset};
    segment.length = next_length(&stream->sender, segment.opcode, request->length);
    segment.last = offset + segment.length == request->length;
    if (segment.opcode == RDMAP_WRITE) {
        segment.stag = message.rkey;
        segment.offset += message.address;
    } else if (rdmap_invalidates(segment.opcode)) {
        segment.stag = message.immediate;
    }

    /* All the rest is checked, so that nothing is sent of a message that cannot be sent whole. */
    struct buffer buffer;
    if (requester_buffer(stream->qp, request, offset, request->length - offset, &buffer))
        return false;
    if (!segment.last)
        buffer_slice(&buffer, &buffer, 0, segment.length);
    if (likely(!stream->hca->faults) && can_lend(&stream->sender, request, &buffer))
        segment.payload = buffer.segments[0].bytes;
    else if (!buffer_read(&buffer, payload_place_for(stream, segment.opcode)))
        return false;
    put_segment(stream, &segment, stream->hca->faults);
    return true;
}

static bool put_read_request(struct stream *stream, struct request *request)
{
    struct buffer buffer;
    if (requester_buffer(stream->qp, request, 0, request->length, &buffer) != FLAW_NONE)
        return false;
    struct ibv_sge sink = read_sink(request);
    struct rdmap_segment segment = {
        .opcode = RDMAP_READ_REQUEST,
        .last = true,
        .read.sink_stag = sink.lkey,
        .read.sink_offset = sink.addr,
        .read.source_stag = request->remote.rkey,
        .read.source_offset = request->remote.address,
        .read.length = request->length,
    };
    put_segment(stream, &segment, stream->hca->faults);
    request->first_psn = segment.msn;
    return true;
}

/* Puts the next `length` bytes of a READ's response in their place. */
static enum verdict fetch(struct stream *stream, const struct rdmap_read_request *read,
                          uint32_t length)
{
    struct buffer buffer;
    struct fragment part = read_fragment(read, stream->sender.offset, length);
    enum verdict verdict = responder_read(stream->qp, &part, &buffer);
    if (verdict != VERDICT_DONE ||
        buffer_read(&buffer, payload_place_for(stream, RDMAP_READ_RESPONSE)))
        return verdict;
    stream->qp->inbound.flaw = FLAW_UNMAPPED;
    return VERDICT_ACCESS;
}

/* Both return whether there was anything to do. */
static bool put_request(struct stream *stream)
{
    struct qp *qp = stream->qp;
    struct request *request = requester_next(qp);
    if (!stream->qp)
        return false;
    bool reads = request && request_fetches(request);
    if (!reads && stream->sender.offset == 0 && completion_wants_probe(stream)) {
        sender_put_ready(stream, MPA_READY_BY_READ);
        return true;
    }
    /* A probe holds one of the peer's places for READs. */
    if (!request || (reads && stream->probe.due && qp->sq.fetches + 1 >= stream->terms.ord))
        return false;
    stream->sender.responding = false;
    if (!(reads ? put_read_request(stream, request) : put_data(stream, request))) {
        request_doom(qp, request, IBV_WC_LOC_PROT_ERR);
    } else if (stream->sender.offset == 0) {
        completion_note_sent(stream, request);
        requester_advance(qp);
    }
    return true;
}

static bool put_response(struct stream *stream)
{
    struct stream_sender *sender = &stream->sender;
    if (sender->read_count == 0)
        return false;
    const struct rdmap_segment *asked = &sender->reads[sender->first_read];
    struct rdmap_segment segment = {
        .opcode = RDMAP_READ_RESPONSE,
        .stag = asked->read.sink_stag,
        .offset = asked->read.sink_offset + sender->offset,
        .length = next_length(sender, RDMAP_READ_RESPONSE, asked->read.length),
    };
    segment.last = sender->offset + segment.length == asked->read.length;

    bool probe = read_is_probe(&asked->read);
    enum verdict verdict = probe ? VERDICT_DONE : fetch(stream, &asked->read, segment.length);
    if (verdict != VERDICT_DONE) {
        receiver_refuse(stream, asked, verdict);
        return true;
    }
    put_segment(stream, &segment, stream->hca->faults && !probe);
    sender->responding = true;
    if (segment.last) {
        sender->first_read = (sender->first_read + 1) % stream->terms.ird;
        sender->read_count--;
    }
    return true;
}

/* Between messages, requests and responses take turns. */
static bool put_next(struct stream *stream)
{
    struct stream_sender *sender = &stream->sender;
    if (sender->offset > 0)
        return sender->responding ? put_response(stream) : put_request(stream);
    if (!sender->responding && put_response(stream))
        return true;
    return put_request(stream) || (stream->qp && put_response(stream));
}

void sender_fill(struct stream *stream)
{
    while (stream->qp && stream->output.end < STREAM_BATCH && put_next(stream))
        ;
}
