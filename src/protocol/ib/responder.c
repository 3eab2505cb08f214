/* The responder's side of a connection: keeping requests in sequence, and answering them. */
#include <unistd.h>

#include "core/strict/strict.h"
#include "core/xrc.h"
#include "diagnostics/explain.h"
#include "protocol/ib/connection.h"

static struct answer *answer_at(struct connection *connection, uint32_t index)
{
    return &connection->answers[(connection->answer_first + index) % MAX_ANSWERS];
}

static void drop_first_answer(struct connection *connection)
{
    connection->answer_first = (uint8_t)((connection->answer_first + 1) % MAX_ANSWERS);
    connection->answer_count--;
}

static void owe_nak(struct connection *connection, uint8_t syndrome, uint32_t psn)
{
    connection->nak_owed = syndrome;
    connection->nak_psn = psn;
    connection->ack_owed = false;
    connection->discarding = true;
    connection_wait(connection, connection->route.link);
}

/* Refuses a request for good, with the current cause. */
static COLD void refuse_request(struct connection *connection, enum verdict verdict, uint32_t psn)
{
    static const uint8_t codes[] = {[VERDICT_INVALID] = NAK_INVALID_REQUEST,
                                    [VERDICT_ACCESS] = NAK_REMOTE_ACCESS,
                                    [VERDICT_OPERATION] = NAK_REMOTE_OPERATION};
    struct qp *qp = connection->qp;
    if (connection->route.link && connection->route.link->same_host)
        ib_notify(connection->ib, &(struct packet){.source_qp = qp->attr.dest_qp_num,
                                                   .destination_qp = qp->number});
    owe_nak(connection, SYNDROME_NAK | codes[verdict], psn);
    if (qp->state != IBV_QPS_ERR)
        responder_fail(qp, verdict);
    if (qp->target)
        xrc_store(qp, false);
}

static enum send_result send_response(struct connection *connection, struct packet *packet,
                                      struct buffer *payload)
{
    enum send_result result = route_send(&connection->route, packet, payload, UINT32_MAX);
    if (result == SEND_BLOCKED)
        connection_wait_for_room(connection, &connection->route);
    return result;
}

static void begin_response(const struct connection *connection, uint8_t operation, uint32_t psn,
                           uint32_t msn, struct packet *packet)
{
    packet->fragment =
        (struct fragment){.operation = operation, .flags = FRAGMENT_FIRST | FRAGMENT_LAST};
    connection_address(connection, packet);
    packet->psn = psn;
    packet->msn = msn & PSN_MASK;
}

/* Sends a packet of the first answer. Returns false if the link has no room. */
static bool send_answer(struct connection *connection)
{
    struct qp *qp = connection->qp;
    struct answer *answer = answer_at(connection, 0);
    struct packet packet;
    struct buffer payload;
    enum verdict verdict = VERDICT_DONE;
    begin_response(connection,
                   answer->atomic ? OPERATION_ATOMIC_ACKNOWLEDGE : OPERATION_READ_RESPONSE,
                   answer->psn, answer->msn, &packet);
    if (answer->atomic) {
        packet.fragment.operand = answer->address;
        payload.length = payload.count = 0;
    } else {
        struct fragment read = {.address = answer->address,
                                .rkey = answer->rkey,
                                .total = answer->length,
                                .srq_number = answer->srq_number};
        verdict = responder_read(qp, &read, &payload);
        if (answer->begun)
            packet.fragment.flags = FRAGMENT_LAST;
    }
    enum send_result result = verdict ? SEND_FAULT : send_response(connection, &packet, &payload);
    if (result == SEND_BLOCKED)
        return false;
    if (unlikely(result == SEND_FAULT)) {
        connection->answer_count = 0;
        refuse_request(connection, verdict ? verdict : VERDICT_ACCESS, answer->psn);
    } else if (packet.fragment.flags & FRAGMENT_LAST || result == SEND_LOST) {
        drop_first_answer(connection);
    } else {
        answer->begun = true;
        answer->address += payload.length;
        answer->length -= payload.length;
        answer->psn = psn_add(answer->psn, packets_for(payload.length, qp->mtu));
    }
    return true;
}

void ib_respond(struct connection *connection)
{
    while (connection->answer_count > 0)
        if (!send_answer(connection))
            return;
    bool nak = connection->nak_owed != NO_NAK;
    if (!nak && !connection->ack_owed)
        return;
    struct qp *qp = connection->qp;
    if (unlikely(qp->object.strict))
        strict_settle(qp);
    struct packet packet;
    struct buffer nothing;
    nothing.length = nothing.count = 0;
    begin_response(connection, OPERATION_ACKNOWLEDGE,
                   nak ? connection->nak_psn : psn_add(qp->attr.rq_psn, PSN_MASK),
                   qp->inbound.messages, &packet);
    if (nak)
        packet.syndrome = connection->nak_owed;
    if (send_response(connection, &packet, &nothing) == SEND_BLOCKED)
        return;
    connection->nak_owed = NO_NAK;
    connection->ack_owed = false;
}

static OUT_OF_LINE void queue_answer(struct connection *connection, const struct packet *request,
                                     uint64_t original, bool repeated)
{
    const struct fragment *fragment = &request->fragment;
    bool atomic = fragment->operation != OPERATION_READ;
    *answer_at(connection, connection->answer_count++) =
        (struct answer){.address = atomic ? original : fragment->address,
                        .rkey = fragment->rkey,
                        .length = fragment->total,
                        .srq_number = fragment->srq_number,
                        .psn = request->psn,
                        .msn = connection->qp->inbound.messages,
                        .atomic = atomic,
                        .repeated = repeated};
    /* At once, so that a READ sees memory as it is before the requests that follow it. */
    bool overtaken = !atomic && qp_lets_reads_be_overtaken(connection->qp);
    while (!overtaken && connection->answer_count > 0 && send_answer(connection))
        continue;
    connection_wait(connection, connection->route.link);
}

static bool wants_answer(const struct packet *packet)
{
    return packet->fragment.operation == OPERATION_READ ||
           operation_is_atomic(packet->fragment.operation);
}

/* IBA 9.7.5.1: a repeated READ runs again, an atomic gets its saved answer, the rest an ACK. */
static void take_duplicate(struct connection *connection, const struct packet *packet)
{
    const struct qp *qp = connection->qp;
    port_tally(qp->port, COUNTER_DUPLICATE_REQUESTS, 1);
    if (!wants_answer(packet)) {
        connection->ack_owed = true;
        connection_wait(connection, connection->route.link);
        return;
    }
    /* The requester has gone back, and will ask again for whatever follows. */
    while (connection->answer_count > 0 &&
           psn_distance(answer_at(connection, connection->answer_count - 1U)->psn, packet->psn) >=
               0)
        connection->answer_count--;
    if (connection->answer_count == MAX_ANSWERS)
        return;
    if (packet->fragment.operation == OPERATION_READ) {
        if (qp->established &&
            psn_distance(psn_add(packet->psn, packet_span(packet, qp)), qp->attr.rq_psn) <= 0)
            queue_answer(connection, packet, 0, true);
        return;
    }
    for (uint32_t age = 1; age <= MAX_ANSWERS; age++) {
        uint32_t i = (connection->result_next + MAX_ANSWERS - age) % MAX_ANSWERS;
        if (connection->results[i].valid && connection->results[i].psn == packet->psn) {
            queue_answer(connection, packet, connection->results[i].value, true);
            return;
        }
    }
}

static void report_gap(struct connection *connection)
{
    port_tally(connection->qp->port, COUNTER_OUT_OF_SEQUENCE, 1);
    owe_nak(connection, SYNDROME_NAK | NAK_SEQUENCE, connection->qp->attr.rq_psn);
}

static COLD void take_out_of_sequence(struct connection *connection, const struct packet *packet)
{
    const struct qp *qp = connection->qp;
    bool behind = psn_distance(packet->psn, qp->attr.rq_psn) < 0;
    if (!qp->established && !connection->discarding) {
        cause_set("the PSNs differ: the request has %#x, and QP %#x in pid %d has rq_psn %#x; "
                  "set it to the peer's sq_psn",
                  packet->psn, qp->number, getpid(), qp->attr.rq_psn);
        ib_notify(connection->ib, packet);
    }
    if (behind) {
        take_duplicate(connection, packet);
        return;
    }
    if (!connection->discarding)
        report_gap(connection);
    if (!connection->refused)
        reorder_keep(connection, packet);
}

/* The network may have repeated a request that the requester has long had its answer to. */
static bool make_room_for_answer(struct connection *connection)
{
    uint32_t depth = max_u32(connection->qp->attr.max_dest_rd_atomic, 1);
    while (connection->answer_count >= depth && answer_at(connection, 0)->repeated)
        drop_first_answer(connection);
    return connection->answer_count < depth;
}

static enum verdict run_request(struct connection *connection, const struct packet *packet,
                                uint64_t *original)
{
    struct qp *qp = connection->qp;
    if (unlikely(packet->fragment.operation == OPERATION_UNSUPPORTED))
        cause_set("a request has an opcode that the device lacks, such as FLUSH");
    else if (unlikely(connection->answer_count > 0) && wants_answer(packet) &&
             !make_room_for_answer(connection))
        cause_set(
            "more READs and atomics are outstanding than the max_dest_rd_atomic of %u of QP %#x",
            qp->attr.max_dest_rd_atomic, qp->number);
    else if (likely(packet_fits_mtu(packet, qp)))
        return responder_take(qp, &packet->fragment, original);
    qp->inbound.flaw = FLAW_LENGTH;
    return VERDICT_INVALID;
}

static COLD void take_refused(struct connection *connection, const struct packet *packet,
                              enum verdict verdict)
{
    connection->refused = true;
    if (verdict != VERDICT_NOT_READY && verdict != VERDICT_WITHDRAWN) {
        refuse_request(connection, verdict, packet->psn);
        return;
    }
    if (verdict == VERDICT_NOT_READY)
        connection_note_starved(connection, packet);
    else
        ib_notify(connection->ib, packet);
    owe_nak(connection,
            verdict == VERDICT_NOT_READY ? SYNDROME_RNR | connection->qp->attr.min_rnr_timer
                                         : SYNDROME_NAK | NAK_SEQUENCE,
            packet->psn);
}

static inline void take_in_sequence(struct connection *connection, const struct packet *packet)
{
    struct qp *qp = connection->qp;
    uint64_t original = 0;
    enum verdict verdict = run_request(connection, packet, &original);
    if (unlikely(verdict)) {
        take_refused(connection, packet, verdict);
        return;
    }
    qp->attr.rq_psn = psn_add(packet->psn, packet_span(packet, qp));
    if (unlikely(qp->target))
        xrc_store(qp, false);
    connection->discarding = connection->refused = false;
    connection->nak_owed = NO_NAK;
    if (!wants_answer(packet)) {
        /* The program may see a whole message and end, so that is acknowledged unasked. */
        connection->ack_owed |= packet->ack_request || packet->fragment.flags & FRAGMENT_LAST;
        connection_wait(connection, connection->route.link);
        return;
    }
    if (packet->fragment.operation != OPERATION_READ) {
        connection->results[connection->result_next].value = original;
        connection->results[connection->result_next].psn = packet->psn;
        connection->results[connection->result_next].valid = true;
        connection->result_next = (uint8_t)((connection->result_next + 1) % MAX_ANSWERS);
    }
    connection->ack_owed = false;
    queue_answer(connection, packet, original, false);
}

/* A gap has been filled. The requester is told at once how far that has brought it. */
static COLD void take_kept(struct connection *connection)
{
    for (const struct packet *packet;
         !connection->refused && (packet = reorder_next(connection));) {
        take_in_sequence(connection, packet);
        connection->ack_owed |= !connection->refused && !wants_answer(packet);
    }
    if (connection->refused)
        reorder_forget(connection);
    else if (connection->kept && connection->ack_owed)
        report_gap(connection);
}

void ib_take_reliable(struct connection *connection, const struct packet *packet)
{
    if (unlikely(!connection->route.link))
        connection_find_route(connection);
    if (unlikely(packet->psn != connection->qp->attr.rq_psn)) {
        take_out_of_sequence(connection, packet);
        return;
    }
    take_in_sequence(connection, packet);
    if (unlikely(connection->kept))
        take_kept(connection);
}

static COLD void note_gap(const struct qp *qp, const struct packet *packet)
{
    port_tally(qp->port, COUNTER_OUT_OF_SEQUENCE, 1);
    /* The first message may start at any PSN. */
    if (!qp->established && packet->fragment.flags & FRAGMENT_FIRST)
        return;
    cause_set("PSN %#x came where %#x was due, and UC sends nothing again", packet->psn,
              qp->attr.rq_psn);
    explain("a message to UC QP %#x was lost", qp->number);
}

/* IBA 9.8.2.2: the start of a message sets the PSN, and a gap loses the message that it is in. */
OUT_OF_LINE void ib_take_unreliable(struct connection *connection, const struct packet *packet)
{
    struct qp *qp = connection->qp;
    bool first = packet->fragment.flags & FRAGMENT_FIRST;
    if (unlikely(packet->psn != qp->attr.rq_psn))
        note_gap(qp, packet);
    if (first || packet->psn != qp->attr.rq_psn)
        qp->inbound.active = false;
    qp->attr.rq_psn = psn_add(packet->psn, packet_span(packet, qp));
    if (!first && !qp->inbound.active)
        return;
    uint64_t unused;
    if (likely(packet_fits_mtu(packet, qp) && !responder_take(qp, &packet->fragment, &unused)))
        return;
    if (qp->inbound.status == IBV_WC_SUCCESS)
        explain("a %s to UC QP %#x was dropped", operation_name(packet->fragment.operation),
                qp->number);
    responder_abandon(qp);
}
