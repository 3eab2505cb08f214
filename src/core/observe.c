#include "core/observe.h"

#include <stdarg.h>

#include "base/random.h"
#include "core/fault.h"
#include "diagnostics/status.h"

static void write_record(union trace_record record)
{
    struct journal *journal = journal_traced;
    uint64_t written = atomic_load_explicit(&journal->written, memory_order_relaxed);
    journal->records[written % JOURNAL_RECORDS] = record;
    atomic_store_explicit(&journal->written, written + 1, memory_order_release);
}

static struct totals *totals_of(const struct qp *qp)
{
    return &journal_own->totals[qp->engine->index];
}

static void count_message(const struct qp *qp, struct flow_totals *flow, uint8_t operation,
                          uint32_t length)
{
    enum fault_operation verb = fault_operation_of(operation);
    uint32_t class = 0;
    if (verb >= JOURNAL_VERBS)
        return;
    while (length > size_class_limit(class))
        class ++;
    totals_of(qp)->sizes[class]++;
    flow->messages[verb]++;
    flow->bytes[verb] += length;
}

static void count_failure(const struct qp *qp, enum ibv_wc_status status)
{
    if (status == IBV_WC_WR_FLUSH_ERR) {
        totals_of(qp)->flushes++;
        return;
    }
    totals_of(qp)->errors++;
    observe_note(qp->hca, TRACK_QP, qp->number, status_name(status), "%s", cause_text());
}

/* What both ends can tell of a message: who sends it, to whom, and where it ends in their sequence.
 */
static uint64_t label(uint32_t source, uint32_t destination, uint32_t place)
{
    uint64_t state = (uint64_t)source << 32 | destination;
    state = random_next(&state) ^ place;
    return random_next(&state);
}

static bool takes_receive(uint8_t operation, uint8_t fragment_flags)
{
    return operation == OPERATION_SEND || fragment_flags & FRAGMENT_IMMEDIATE;
}

void observe_posts(struct qp *qp)
{
    for (; qp->traced.posted != qp->sq.posted; qp->traced.posted++) {
        const struct request *request = send_queue_at(&qp->sq, qp->traced.posted);
        write_record((union trace_record){.kind = TRACE_POSTED,
                                          .opcode = request->opcode,
                                          .track = qp->number,
                                          .time = hca_now(qp->hca),
                                          .value = request->wr_id,
                                          .serial = qp->traced.posted + 1,
                                          .length = request->length});
    }
}

void observe_sent(struct qp *qp)
{
    const struct request *request = send_queue_at(&qp->sq, qp->sq.next);
    if (!takes_receive(request->operation, opcode_facts[request->opcode].fragment_flags) ||
        qp->init.type == IBV_QPT_RAW_PACKET)
        return;
    union trace_record record = {
        .kind = TRACE_SENT, .track = qp->number, .serial = qp->sq.next + 1};
    if (hca_rules(qp->hca)->streams)
        record.value = label(qp->traced.own_end, qp->traced.other_end, ++qp->traced.sends);
    else if (qp->init.type == IBV_QPT_UD)
        record.value = label(qp->number, 0, qp->attr.sq_psn);
    else
        record.value = label(qp->number, qp->attr.dest_qp_num,
                             psn_add(request->first_psn, packets_for(request->length, qp->mtu)));
    write_record(record);
}

void observe_completion(struct qp *qp, enum ibv_wc_status status)
{
    const struct request *request = send_queue_at(&qp->sq, qp->sq.done);
    if (journal_traced) {
        observe_posts(qp);
        write_record((union trace_record){.kind = TRACE_COMPLETED,
                                          .status = (uint8_t)status,
                                          .track = qp->number,
                                          .time = hca_now(qp->hca),
                                          .serial = qp->sq.done + 1});
    }
    if (status == IBV_WC_SUCCESS)
        count_message(qp, &totals_of(qp)->sent, request->operation, request->length);
    else
        count_failure(qp, status);
}

void observe_receive_post(const struct receive_queue *queue, const struct receive *receive)
{
    bool own = queue->owner->kind == OBJECT_QP;
    write_record((union trace_record){.kind = TRACE_RECEIVE_POSTED,
                                      .track_kind = own ? TRACK_QP : TRACK_DEVICE,
                                      .track = own ? ((const struct qp *)queue->owner)->number
                                                   : queue->owner->context->device->index,
                                      .time = hca_now(queue->hca),
                                      .value = receive->wr_id,
                                      .length = receive->length,
                                      .queue = queue->owner->handle});
}

void observe_receive(struct qp *qp, struct cqe *cqe)
{
    const struct receive_queue *queue = qp->inbound.srq ? &qp->inbound.srq->queue : &qp->rq;
    if (journal_traced) {
        cqe->send_mark = ++qp->traced.receives;
        write_record((union trace_record){.kind = TRACE_RECEIVED,
                                          .status = (uint8_t)cqe->wc.status,
                                          .track = qp->number,
                                          .time = hca_now(qp->hca),
                                          .value = cqe->wc.wr_id,
                                          .serial = cqe->send_mark,
                                          .length = cqe->wc.byte_len,
                                          .queue = queue->owner->handle,
                                          .left = queue->count});
    }
    if (cqe->wc.status != IBV_WC_SUCCESS)
        count_failure(qp, cqe->wc.status);
}

static void note_arrival(const struct qp *qp, uint64_t message)
{
    write_record((union trace_record){.kind = TRACE_ARRIVED,
                                      .track = qp->number,
                                      .value = message,
                                      .serial = qp->traced.receives});
}

void observe_fragment(struct qp *qp, const struct fragment *fragment, uint32_t offset)
{
    if (!(fragment->flags & FRAGMENT_LAST))
        return;
    uint8_t operation = fragment->operation;
    count_message(qp, &totals_of(qp)->received, operation,
                  operation == OPERATION_READ      ? fragment->total
                  : operation_is_atomic(operation) ? 8
                                                   : offset);
    if (!journal_traced || !takes_receive(operation, fragment->flags))
        return;
    if (hca_rules(qp->hca)->streams) {
        note_arrival(qp, label(qp->traced.other_end, qp->traced.own_end, qp->traced.receives));
        return;
    }
    /* A reliable transport moves rq_psn only once the fragment has been accepted. */
    uint32_t span = qp_is_reliable(qp) ? packets_for(fragment->payload.length, qp->mtu) : 0;
    note_arrival(qp, label(qp->attr.dest_qp_num, qp->number, psn_add(qp->attr.rq_psn, span)));
}

void observe_datagram(struct qp *qp, uint32_t length, uint32_t source_qp, uint32_t psn)
{
    count_message(qp, &totals_of(qp)->received, OPERATION_SEND, length);
    if (journal_traced && qp->init.type == IBV_QPT_UD)
        note_arrival(qp, label(source_qp, 0, psn_add(psn, 1)));
}

void observe_poll(const struct cq *cq, const struct cqe *cqe)
{
    write_record(
        (union trace_record){.kind = cqe->is_send ? TRACE_SEND_POLLED : TRACE_RECEIVE_POLLED,
                             .track = cqe->wc.qp_num,
                             .time = hca_now(object_hca(&cq->object)),
                             .serial = cqe->send_mark});
}

void observe_resources(struct hca *hca)
{
    _Static_assert((int)JOURNAL_OBJECTS == OBJECT_KINDS, "a journal has a peak for each kind");
    for (int kind = 0; kind < OBJECT_KINDS; kind++)
        hca->peaks[kind] = max_u32(hca->peaks[kind], hca->counts[kind]);
    hca->peak_locked_bytes = max_u64(hca->peak_locked_bytes, hca->locked_bytes);
    if (!journal_own)
        return;
    memcpy(journal_own->peaks, hca->peaks, sizeof(hca->peaks));
    journal_own->peak_registered = hca->peak_locked_bytes;
}

void observe_retry(struct qp *qp, bool not_ready)
{
    qp->retries++;
    qp_note_stall(qp);
    qp->stall.not_ready = not_ready;
    if (journal_own)
        totals_of(qp)->retries++;
    observe_note(qp->hca, TRACK_QP, qp->number, "retry", "%s",
                 not_ready ? "the peer has no receive posted"
                           : "a packet or its answer is missing");
}

void observe_note(const struct hca *hca, enum track_kind kind, uint32_t track, const char *name,
                  const char *detail, ...)
{
    if (!journal_traced)
        return;
    char text[CAUSE_SIZE + 64];
    size_t length = (size_t)snprintf(text, sizeof(text), "%.60s", name) + 1;
    va_list arguments;
    va_start(arguments, detail);
    vsnprintf(text + length, sizeof(text) - length, detail, arguments);
    va_end(arguments);
    length += strlen(text + length);
    write_record((union trace_record){.kind = TRACE_NOTE,
                                      .track_kind = (uint8_t)kind,
                                      .track = track,
                                      .time = hca_now(hca),
                                      .length = (uint32_t)length});
    union trace_record part = {.text_kind = TRACE_TEXT};
    for (size_t at = 0; at < length; at += sizeof(part.text)) {
        memcpy(part.text, text + at, min_u64(length - at, sizeof(part.text)));
        write_record(part);
    }
}

void observe_state(const struct qp *qp)
{
    char name[32];
    snprintf(name, sizeof(name), "state %s", qp_state_name(qp->state));
    observe_note(qp->hca, TRACK_QP, qp->number, name, qp->attr.dest_qp_num ? "%s, to QP %#x" : "%s",
                 qp_type_name(qp->init.type), qp->attr.dest_qp_num);
}

void observe_event(const struct context *context, const struct event *event)
{
    const struct object *object = event->object;
    if (object && object->kind == OBJECT_QP)
        observe_note(context->hca, TRACK_QP, ((const struct qp *)object)->number,
                     event_name(event->type), "an asynchronous event");
    else
        observe_note(context->hca, TRACK_DEVICE, context->device->index, event_name(event->type),
                     "of %s %u", object ? object_kind_name(object->kind) : "port",
                     object ? object->handle : event->port);
}
