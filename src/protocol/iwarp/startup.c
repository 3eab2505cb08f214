/* A stream's start: the exchange of MPA frames, and the QP's move to RTS. */
#include <errno.h>

#include "protocol/iwarp/parts.h"

static uint16_t max_depth(const struct stream *stream)
{
    return (uint16_t)stream->hca->settings.limits.max_qp_rd_atom;
}

static void put_frame(struct stream *stream, const struct mpa_frame *frame)
{
    struct stream_bytes *output = &stream->output;
    output->end += (uint32_t)mpa_frame_write(output->bytes + output->end, frame);
}

/* rdma_cm counts private data in a byte, so the program sees no more than 255 of MPA's 512. */
static void report(struct stream *stream, enum rdma_cm_event_type type, int status,
                   const struct iwarp_wishes *wishes)
{
    struct cm_event event = {
        .type = type,
        .status = status,
        .parameters.private_data = wishes->private_data,
        .parameters.private_data_len = (uint8_t)min_u32(wishes->private_length, UINT8_MAX),
        .parameters.responder_resources = (uint8_t)wishes->ird,
        .parameters.initiator_depth = (uint8_t)wishes->ord,
    };
    stream->report(stream, &event);
}

void startup_report_established(struct stream *stream, const struct mpa_frame *reply)
{
    struct iwarp_wishes agreed = {
        .ird = stream->terms.ird,
        .ord = stream->terms.ord,
        .private_data = reply ? reply->private_data : NULL,
        .private_length = reply ? reply->private_length : 0,
    };
    report(stream, RDMA_CM_EVENT_ESTABLISHED, 0, &agreed);
}

static struct iwarp_wishes wishes_of(const struct rdma_conn_param *parameters)
{
    return (struct iwarp_wishes){
        .ird = parameters->responder_resources,
        .ord = parameters->initiator_depth,
        .private_data = parameters->private_data,
        .private_length = parameters->private_data_len,
    };
}

static int attach(struct stream *stream, const struct rdma_conn_param *parameters)
{
    struct qp *qp = qp_find(stream->hca, parameters->qp_num);
    if (!qp)
        return refuse(EINVAL, "an iWARP connection needs its QP, and this process has no QP %#x",
                      parameters->qp_num);
    if (qp->transport_state)
        return refuse(EINVAL, "QP %#x already has a connection", qp->number);
    if (qp->state > IBV_QPS_RTR)
        return refuse(EINVAL, "QP %#x is in %s; move it to RESET before connecting it", qp->number,
                      qp_state_name(qp->state));
    if (max_u32(parameters->responder_resources, parameters->initiator_depth) > max_depth(stream))
        return refuse(EINVAL, "responder_resources %u and initiator_depth %u must be at most %u",
                      parameters->responder_resources, parameters->initiator_depth,
                      max_depth(stream));
    stream->qp = qp;
    qp->transport_state = stream;
    return 0;
}

/* On iWARP it is the connection, not the program, that makes a QP ready to send. */
static void start_qp(struct stream *stream)
{
    struct qp *qp = stream->qp;
    stream->sender.taken = qp->sq.next;
    qp_connect_stream(qp, (uint8_t)stream->terms.ord, (uint8_t)stream->terms.ird);
}

int stream_connect(struct stream *stream, const struct rdma_conn_param *parameters)
{
    int error = attach(stream, parameters);
    if (error)
        return error;
    struct iwarp_wishes wishes = wishes_of(parameters);
    if (wishes.private_length)
        wishes.private_data =
            memcpy(stream->request_data, wishes.private_data, wishes.private_length);
    stream->request = handshake_request(&wishes, 2);
    stream->state = STREAM_AWAITING_REPLY;
    put_frame(stream, &stream->request);
    return 0;
}

bool stream_fall_back(struct stream *stream)
{
    struct mpa_frame *request = &stream->request;
    if (stream->state != STREAM_AWAITING_REPLY || request->revision == 1 || stream->input.end > 0 ||
        stream->output.end > 0)
        return false;
    struct iwarp_wishes wishes = {request->ird, request->ord, request->private_data,
                                  request->private_length};
    *request = handshake_request(&wishes, 1);
    put_frame(stream, request);
    return true;
}

static int check_answerable(const struct stream *stream)
{
    if (stream->state == STREAM_ENDED)
        return refuse(ECONNRESET, "the connection has already ended");
    if (stream->state != STREAM_AWAITING_ANSWER)
        return refuse(EINVAL, "there is no connection request to answer");
    return 0;
}

int stream_accept(struct stream *stream, const struct rdma_conn_param *parameters)
{
    int error = check_answerable(stream);
    if (!error)
        error = attach(stream, parameters);
    if (error)
        return error;

    struct iwarp_wishes wishes = wishes_of(parameters);
    struct mpa_frame reply = handshake_accept(&stream->request, &wishes, &stream->terms);
    put_frame(stream, &reply);
    stream->sender.writer.markers = stream->terms.markers;
    stream->state = stream->terms.ready ? STREAM_AWAITING_READY : STREAM_AWAITING_FIRST;
    start_qp(stream);
    if (!stream->terms.ready)
        startup_report_established(stream, NULL);
    return 0;
}

int stream_reject(struct stream *stream, const void *private_data, uint8_t length)
{
    int error = check_answerable(stream);
    if (error)
        return error;
    struct iwarp_wishes wishes = {.private_data = private_data, .private_length = length};
    struct mpa_frame reply = handshake_reject(&stream->request, &wishes);
    put_frame(stream, &reply);
    stream->state = STREAM_ENDED;
    return 0;
}

static void take_request(struct stream *stream, const struct mpa_frame *request)
{
    struct iwarp_wishes suggested = handshake_suggest(request, max_depth(stream));
    stream->request = *request;
    stream->request.private_data = NULL;
    stream->state = STREAM_AWAITING_ANSWER;
    report(stream, RDMA_CM_EVENT_CONNECT_REQUEST, 0, &suggested);
}

static void take_rejection(struct stream *stream, const struct mpa_frame *reply)
{
    struct iwarp_wishes said = {0, 0, reply->private_data, reply->private_length};
    stream_detach(stream);
    stream->state = STREAM_ENDED;
    cause_set("the peer rejected the connection");
    report(stream, RDMA_CM_EVENT_REJECTED, -ECONNREFUSED, &said);
}

static void take_acceptance(struct stream *stream, const struct mpa_frame *reply)
{
    struct terminate terminate = {0};
    bool agreed = handshake_conclude(&stream->request, reply, max_depth(stream), &stream->terms,
                                     &terminate.reason);
    stream->sender.writer.markers = stream->terms.markers;
    if (!agreed) {
        sender_put_terminate(stream, &terminate);
        stream_end(stream, EPROTO);
        return;
    }
    if (stream->terms.ready)
        sender_put_ready(stream, stream->terms.ready);
    stream->nudges = NUDGES;
    stream->state = STREAM_OPEN;
    start_qp(stream);
    startup_report_established(stream, reply);
}

size_t startup_take(struct stream *stream, const uint8_t *bytes, size_t length)
{
    struct mpa_frame frame;
    enum mpa_frame_kind kind = stream->state == STREAM_AWAITING_REPLY ? MPA_REPLY : MPA_REQUEST;
    int size = stream->state == STREAM_AWAITING_ANSWER
                   ? refuse(EPROTO, "the peer sent data before its MPA request was answered")
                   : mpa_frame_read(&frame, kind, bytes, length);
    if (size < 0)
        stream_end(stream, -size);
    if (size <= 0)
        return 0;

    if (kind == MPA_REQUEST)
        take_request(stream, &frame);
    else if (frame.reject)
        take_rejection(stream, &frame);
    else
        take_acceptance(stream, &frame);
    return (size_t)size;
}
