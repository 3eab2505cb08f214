/* A stream's buffers, and the ways in which it ends. */
#include <errno.h>
#include <stdlib.h>

#include "diagnostics/explain.h"
#include "protocol/iwarp/parts.h"

#define REQUEST_PATIENCE (10 * SECOND)
#define REPLY_PATIENCE   (60 * SECOND) /* It includes the time that the peer's program takes. */
#define CLOSE_PATIENCE   (10 * SECOND)

/* RFC 5044 has the responder wait for the initiator's first FPDU. Programs written on Linux's siw,
 * which neither waits nor sends a ready-to-receive message, rely on sending first, so the wait is
 * only long enough for the initiator to have acted on the reply. */
#define FIRST_PATIENCE (500 * MILLISECOND)

#define DEFAULT_MSS 1460

int stream_init(struct stream *stream, struct hca *hca,
                void (*report)(struct stream *stream, const struct cm_event *event))
{
    *stream = (struct stream){
        .report = report,
        .hca = hca,
        .input.bytes = malloc(STREAM_INPUT_SIZE),
        .output.bytes = malloc(STREAM_OUTPUT_SIZE),
        .sender.writer.crc = true,
        .sender.mss = DEFAULT_MSS,
        .sender.reads =
            calloc(hca->settings.limits.max_qp_rd_atom + 1, sizeof(*stream->sender.reads)),
    };
    if (stream->input.bytes && stream->output.bytes && stream->sender.reads)
        return 0;
    stream_destroy(stream);
    return refuse(ENOMEM, "there is no memory for a connection's buffers");
}

void stream_disown(struct stream *stream)
{
    stream_detach(stream);
    stream->state = STREAM_ENDED;
}

void stream_destroy(struct stream *stream)
{
    stream_detach(stream);
    free(stream->input.bytes);
    free(stream->output.bytes);
    free(stream->sender.reads);
}

struct qp *stream_detach(struct stream *stream)
{
    struct qp *qp = stream->qp;
    if (qp)
        qp->transport_state = NULL;
    stream->qp = NULL;
    return qp;
}

/* As Linux's iWARP connection manager translates them. */
static enum rdma_cm_event_type event_for_failure(int error)
{
    switch (error) {
    case ECONNREFUSED:
    case ECONNRESET:
        return RDMA_CM_EVENT_REJECTED;
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH:
        return RDMA_CM_EVENT_UNREACHABLE;
    default:
        return RDMA_CM_EVENT_CONNECT_ERROR;
    }
}

void stream_end(struct stream *stream, int error)
{
    enum stream_state state = stream->state;
    struct qp *qp = stream_detach(stream);
    stream->state = STREAM_ENDED;
    if (qp && qp->state >= IBV_QPS_RTS && qp->state != IBV_QPS_ERR)
        qp_enter(qp, IBV_QPS_ERR, IBV_QP_STATE);

    struct cm_event event = {.type = RDMA_CM_EVENT_CONNECT_ERROR, .status = -error};
    if (state == STREAM_AWAITING_REPLY)
        event.type = event_for_failure(error);
    else if (state >= STREAM_AWAITING_FIRST)
        event = (struct cm_event){.type = RDMA_CM_EVENT_DISCONNECTED};

    if (state == STREAM_AWAITING_REQUEST && error)
        explain("dropped a TCP connection");
    else if (state != STREAM_AWAITING_REQUEST && state != STREAM_ENDED)
        stream->report(stream, &event);
}

void stream_fail(struct stream *stream, enum ibv_event_type event, int error)
{
    qp_fail(stream_detach(stream), event);
    stream_end(stream, error);
}

static void nudge(struct stream *stream)
{
    if (!stream->qp || stream->state != STREAM_OPEN || stream->nudges == 0)
        return;
    stream->nudges--;
    if (stream->sender.offset == 0 && stream->output.end == 0)
        sender_put_ready(stream, MPA_READY_BY_WRITE);
}

void stream_abort(struct stream *stream)
{
    nudge(stream);
    if (stream->state == STREAM_AWAITING_ANSWER)
        stream_reject(stream, NULL, 0);
    cause_set("the program gave the connection up before it was established");
    stream_end(stream, stream->state == STREAM_AWAITING_REQUEST ? 0 : ECONNABORTED);
}

void stream_close(struct stream *stream)
{
    if (stream->state == STREAM_OPEN || stream->state == STREAM_AWAITING_FIRST) {
        nudge(stream);
        stream->state = STREAM_CLOSING;
        if (stream->qp->state == IBV_QPS_RTS)
            qp_enter(stream->qp, IBV_QPS_SQD, IBV_QP_STATE);
        completion_advance(stream);
    } else if (stream->state != STREAM_CLOSING) {
        stream_abort(stream);
    }
}

/* The RDMA verbs' Closing is SQD, and their Terminate is SQE. The core enters ERR with no mask when
 * the QP has failed, rather than been moved there. */
void stream_qp_modified(struct stream *stream, int mask)
{
    enum ibv_qp_state state = stream->qp->state;
    if (state == IBV_QPS_SQD) {
        stream_close(stream);
    } else if (state == IBV_QPS_RESET || state == IBV_QPS_SQE || state == IBV_QPS_ERR) {
        bool failed = state == IBV_QPS_SQE || (state == IBV_QPS_ERR && !(mask & IBV_QP_STATE));
        if (failed && stream->state >= STREAM_AWAITING_READY)
            sender_put_terminate(stream, &(struct terminate){TERMINATE_LOCAL_CATASTROPHE, NULL, 0});
        if (stream->state < STREAM_AWAITING_FIRST)
            cause_set("the QP entered %s before it was connected", qp_state_name(state));
        stream_end(stream, ECONNABORTED);
    }
}

void stream_forget_qp(struct stream *stream)
{
    stream_detach(stream);
    stream_abort(stream);
}

struct iovec stream_input(struct stream *stream)
{
    struct stream_bytes *input = &stream->input;
    if (input->start == input->end || input->start > STREAM_BATCH) {
        memmove(input->bytes, input->bytes + input->start, input->end - input->start);
        input->end -= input->start;
        input->start = 0;
    }
    return (struct iovec){input->bytes + input->end, STREAM_INPUT_SIZE - input->end};
}

void stream_received(struct stream *stream, size_t length)
{
    struct stream_bytes *input = &stream->input;
    input->end += (uint32_t)length;
    while (input->start < input->end && stream->state != STREAM_ENDED) {
        const uint8_t *bytes = input->bytes + input->start;
        size_t available = input->end - input->start;
        size_t taken = stream->state >= STREAM_AWAITING_READY
                           ? receiver_take(stream, bytes, available)
                           : startup_take(stream, bytes, available);
        if (taken == 0)
            break;
        input->start += (uint32_t)taken;
    }
    if (stream->state == STREAM_ENDED)
        input->start = input->end;
}

bool stream_output(struct stream *stream, struct stream_batch *batch)
{
    struct stream_bytes *output = &stream->output;
    if (output->end == 0 && (stream->state == STREAM_OPEN || stream->state == STREAM_CLOSING))
        sender_fill(stream);

    uint32_t at = output->start;
    batch->length = output->end - at;
    batch->count = 0;
    for (uint32_t i = 0; i < stream->sender.loan_count; i++) {
        const struct stream_loan *loan = &stream->sender.loans[i];
        batch->parts[batch->count++] = (struct iovec){output->bytes + at, loan->place - at};
        batch->parts[batch->count++] = (struct iovec){(void *)loan->bytes, loan->length};
        at = loan->place + loan->length;
    }
    batch->parts[batch->count++] = (struct iovec){output->bytes + at, output->end - at};
    return batch->length > 0;
}

/* What TCP has not taken is copied after all, since the program may take its memory away. */
static void end_loans(struct stream *stream)
{
    for (uint32_t i = 0; i < stream->sender.loan_count; i++) {
        const struct stream_loan *loan = &stream->sender.loans[i];
        if (loan->place + loan->length > stream->output.start)
            memcpy(stream->output.bytes + loan->place, loan->bytes, loan->length);
    }
    stream->sender.loan_count = 0;
}

void stream_sent(struct stream *stream, size_t length)
{
    struct stream_bytes *output = &stream->output;
    output->start += (uint32_t)length;
    end_loans(stream);
    if (output->start < output->end)
        return;
    output->start = output->end = 0;
    if (stream->state == STREAM_OPEN || stream->state == STREAM_CLOSING) {
        stream->sender.taken = stream->qp->sq.next;
        completion_advance(stream);
    }
}

bool stream_has_said_all(const struct stream *stream)
{
    if (stream->state == STREAM_CLOSING)
        return stream->qp->sq.done == stream->qp->sq.started;
    return stream->state == STREAM_ENDED;
}

static bool has_work_under_way(const struct stream *stream)
{
    const struct send_queue *queue = &stream->qp->sq;
    return stream->input.start != stream->input.end || receiver_is_in_message(stream) ||
           queue->done != queue->started;
}

void stream_lost(struct stream *stream, int error)
{
    if (stream->state == STREAM_OPEN)
        completion_release(stream, stream->sender.taken);
    const char *how = error ? strerror(error) : "closed by the peer";
    if (stream->state == STREAM_AWAITING_REQUEST && stream->input.end == 0) {
        stream_end(stream, 0);
        return;
    }
    if (stream->state == STREAM_AWAITING_REPLY && error == ECONNREFUSED) {
        cause_set("nothing listens on that TCP port");
    } else if (stream->state < STREAM_AWAITING_FIRST) {
        cause_set("the TCP connection ended during the MPA handshake: %s", how);
    } else if (stream->state != STREAM_ENDED &&
               (has_work_under_way(stream) || (error && error != ECONNRESET && error != EPIPE))) {
        cause_set("the TCP connection ended with work under way: %s", how);
        qp_fail(stream_detach(stream), IBV_EVENT_QP_FATAL);
    }
    stream_end(stream, error ? error : ECONNRESET);
}

uint64_t stream_patience(const struct stream *stream)
{
    bool patient = stream->hca->settings.patient;
    switch (stream->state) {
    case STREAM_AWAITING_REQUEST:
    case STREAM_AWAITING_READY:
        return patient ? NEVER : REQUEST_PATIENCE;
    case STREAM_AWAITING_REPLY:
        return patient ? NEVER : REPLY_PATIENCE;
    case STREAM_AWAITING_FIRST:
        return FIRST_PATIENCE;
    case STREAM_OPEN:
        return stream->nudges ? FIRST_NUDGE << (NUDGES - stream->nudges)
                              : completion_patience(stream);
    case STREAM_CLOSING:
    case STREAM_ENDED:
        return patient ? NEVER : CLOSE_PATIENCE;
    default:
        return NEVER;
    }
}

void stream_time_out(struct stream *stream)
{
    if (stream->state == STREAM_OPEN && stream->nudges == 0) {
        completion_time_out(stream);
        return;
    }
    if (stream->state == STREAM_AWAITING_FIRST || stream->state == STREAM_OPEN) {
        nudge(stream);
        stream->state = STREAM_OPEN;
        return;
    }
    unsigned seconds = (unsigned)(stream_patience(stream) / SECOND);
    if (stream->state == STREAM_CLOSING) {
        cause_set("the peer did not close its side within %u s", seconds);
        qp_fail(stream_detach(stream), IBV_EVENT_QP_FATAL);
    } else {
        cause_set("the peer did not finish the MPA handshake within %u s", seconds);
    }
    stream_end(stream, ETIMEDOUT);
}
