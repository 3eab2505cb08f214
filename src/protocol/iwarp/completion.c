/* When SENDs and WRITEs complete.
 *
 * The protocol lets them complete once TCP has their bytes. But an adapter places a WRITE as it
 * arrives, and programs count on that: they see the completion, and tell the target by other means.
 * Here placing takes a thread, which may not have run yet. So a signalled WRITE is followed by a
 * probe, an empty READ that no program sees, and completes with the answer.
 *
 * A probe only delays. The WRITE succeeds without an answer if the peer stalls or ends the stream.
 */
#include "core/requester.h"
#include "protocol/iwarp/parts.h"

#define PROBE_PATIENCE SECOND

static bool probes(const struct stream *stream)
{
    return stream->terms.may_probe && stream->state == STREAM_OPEN && !stream->probe.overdue;
}

static bool needs_probe(const struct request *request)
{
    return request->operation == OPERATION_WRITE && request->flags & IBV_SEND_SIGNALED;
}

static void complete(struct stream *stream, uint32_t end, bool placed)
{
    struct qp *qp = stream->qp;
    while (stream->qp && (int32_t)(end - qp->sq.done) > 0) {
        const struct request *request = requester_oldest(qp);
        if (request_fetches(request) || (!placed && needs_probe(request)))
            return;
        requester_complete(qp);
    }
}

void completion_release(struct stream *stream, uint32_t end)
{
    complete(stream, end, true);
}

void completion_advance(struct stream *stream)
{
    complete(stream, stream->sender.taken, !probes(stream));
}

/* A READ of the program's shows as much as a probe. */
void completion_note_sent(struct stream *stream, const struct request *request)
{
    if (request_fetches(request) || needs_probe(request))
        stream->probe.wanted = needs_probe(request);
}

/* A probe waits for the READs before it, so that the next response is its answer. */
bool completion_wants_probe(const struct stream *stream)
{
    return stream->probe.wanted && !stream->probe.due && stream->qp->sq.fetches == 0 &&
           probes(stream);
}

void completion_note_probe(struct stream *stream)
{
    stream->probe =
        (struct stream_probe){.due = true, .odd = !stream->probe.odd, .end = stream->qp->sq.next};
}

void completion_take_answer(struct stream *stream)
{
    stream->probe.due = stream->probe.overdue = false;
    completion_release(stream, stream->probe.end);
    completion_advance(stream);
}

/* The nanosecond makes each probe's value differ from the last one's, so its time starts afresh. */
uint64_t completion_patience(const struct stream *stream)
{
    return stream->probe.due && probes(stream) ? PROBE_PATIENCE + stream->probe.odd : NEVER;
}

void completion_time_out(struct stream *stream)
{
    stream->probe.overdue = stream->probe.due;
    completion_advance(stream);
}
