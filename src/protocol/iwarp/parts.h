/* What the parts of a stream need of each other: stream.c, startup.c, sender.c, receiver.c and
 * completion.c. */
#pragma once

#include "core/responder.h"
#include "protocol/iwarp/stream.h"

/* Output is made a batch at a time: small enough to stay in the cache between the copy that makes
 * it and the kernel's, and large enough to spread the cost of a system call. With the FPDU that
 * overshoots it, it should still fit two of the kernel's 64 KiB buffers. */
#define STREAM_BATCH (120U * 1024)

/* A batch, the FPDU that overshoots it, and a Terminate. */
#define STREAM_OUTPUT_SIZE (STREAM_BATCH + FPDU_MAX_SIZE + FPDU_MARKER_INTERVAL)
#define STREAM_INPUT_SIZE  (STREAM_BATCH + 2 * FPDU_MAX_SIZE)

/* Linux's siw overlooks FPDUs that arrive just after it has sent its reply, until more come. So a
 * responder that stays silent is sent empty WRITEs, at doubling intervals. No program sees them. */
#define NUDGES      7
#define FIRST_NUDGE (100 * MILLISECOND)

/* Parts the stream from its QP, and returns that so that the caller can fail it. Call stream_end
 * next. */
struct qp *stream_detach(struct stream *stream);

/* Flushes the QP if one is still attached, and reports the event that suits the state. `error` is
 * the errno for a handshake that has failed, with the current cause. */
void stream_end(struct stream *stream, int error);

/* Fails the QP with the current cause and `event`, and ends. */
COLD void stream_fail(struct stream *stream, enum ibv_event_type event, int error);

/* Both take what they can from the start of the input and return its size, or 0 for nothing. */
size_t startup_take(struct stream *stream, const uint8_t *bytes, size_t length);
size_t receiver_take(struct stream *stream, const uint8_t *bytes, size_t length);

void startup_report_established(struct stream *stream, const struct mpa_frame *reply);

/* Whether a message has begun to arrive and has not ended. */
bool receiver_is_in_message(const struct stream *stream);

/* Tells the peer why the responder refused `segment`, fails the QP and ends. */
COLD void receiver_refuse(struct stream *stream, const struct rdmap_segment *segment,
                          enum verdict verdict);

/* Appends whole FPDUs to the output. */
void sender_fill(struct stream *stream);
void sender_put_ready(struct stream *stream, enum mpa_ready kind);
void sender_put_terminate(struct stream *stream, const struct terminate *terminate);

/* Both complete, in order, the SENDs and WRITEs that no READ holds back: all before index `end`, or
 * those that TCP has taken and that await no probe. */
void completion_release(struct stream *stream, uint32_t end);
void completion_advance(struct stream *stream);

void completion_note_sent(struct stream *stream, const struct request *request);
bool completion_wants_probe(const struct stream *stream);
void completion_note_probe(struct stream *stream);
void completion_take_answer(struct stream *stream);

/* As stream_patience and stream_time_out, for the answer to a probe. */
uint64_t completion_patience(const struct stream *stream);
void completion_time_out(struct stream *stream);

/* The key of an empty message is not checked, but some adapters treat 0 as special. */
#define OWN_STAG 1

/* No program has asked for such a READ, so the responder never hears of it. */
static inline bool read_is_probe(const struct rdmap_read_request *read)
{
    return read->length == 0 && read->sink_stag == OWN_STAG;
}

/* Bytes [offset, offset + length) of a READ request, as the responder takes it. */
static inline struct fragment read_fragment(const struct rdmap_read_request *read, uint32_t offset,
                                            uint32_t length)
{
    return (struct fragment){
        .operation = OPERATION_READ,
        .flags = FRAGMENT_FIRST | FRAGMENT_LAST,
        .address = read->source_offset + offset,
        .rkey = read->source_stag,
        .total = length,
    };
}

/* Where the response to a READ goes, in the terms of the wire. */
static inline struct ibv_sge read_sink(const struct request *request)
{
    return request->length ? request->sges[0] : (struct ibv_sge){0};
}
