/* What a reliable requester makes of acknowledgements and answers, and of their absence. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/observe.h"
#include "diagnostics/explain.h"
#include "protocol/ib/connection.h"

#define RETRY_FOREVER 7
/* 4 ms. A peer that has to be scheduled cannot be held to less, and adapters have floors too. */
#define SHORTEST_TIMEOUT 10
/* 268 ms, the floor of ConnectX adapters. On a shaped link nothing shows that a peer is only slow.
 */
#define SHORTEST_SHAPED_TIMEOUT 16
/* A peer that has promised to tell of a receive may have been destroyed since. */
#define PROMISE_KEPT_WITHIN (100 * MILLISECOND)

/* IBA table 45, in units of 10 microseconds. */
static uint64_t rnr_delay(uint32_t code)
{
    static const uint32_t delays[32] = {65536, 1,    2,    3,     4,     6,     8,     12,
                                        16,    24,   32,   48,    64,    96,    128,   192,
                                        256,   384,  512,  768,   1024,  1536,  2048,  3072,
                                        4096,  6144, 8192, 12288, 16384, 24576, 32768, 49152};
    return delays[code] * 10 * MICROSECOND;
}

/* The timer is not moved at each acknowledgement: it looks for progress when it fires. So a timeout
 * takes one to two periods, where IBA 9.7.6.1.3 allows one to four, and traffic reads no clock. */
void completer_await(struct connection *connection)
{
    struct qp *qp = connection->qp;
    if (!connection_is_awaiting(connection) || qp->attr.timeout == 0)
        return;
    connection->progressed = false;
    uint32_t shortest = qp->hca->delay_line && !connection->flight.path ? SHORTEST_SHAPED_TIMEOUT
                                                                        : SHORTEST_TIMEOUT;
    uint64_t period = timeout_duration(max_u32(qp->attr.timeout, shortest));
    if (connection->flight.path)
        period = recovery_period(connection, period);
    /* Rounded, so that the timers of many QPs fire together and wake the device's thread once. */
    uint64_t deadline = align_up(hca_now(qp->hca) + period, period / 8);
    timer_start(&qp->engine->timers, &connection->timer, deadline);
}

void completer_note_loss(struct connection *connection)
{
    struct qp *qp = connection->qp;
    if (connection->service == SERVICE_UC)
        explain("a message from QP %#x was dropped", qp->number);
    else if (qp->attr.timeout == 0 && !qp->peer_cause)
        explain("QP %#x has no timeout, and may wait for ever", qp->number);
    qp_keep_cause(&qp->peer_cause);
}

void completer_go_back(struct connection *connection)
{
    observe_retry(connection->qp, connection->paused);
    requester_rewind(connection->qp);
    connection->next = connection->unacknowledged;
    connection->asked = 0;
    connection->flight.repairing = connection->flight.written_off = false;
    connection->flight.ambiguous = true;
    if (connection->flight.path)
        congestion_update(connection);
    connection_wait(connection, connection->route.link);
}

/* Fails the oldest request, for the cause that the peer gave or else for the current one. */
static void give_up(struct connection *connection, enum ibv_wc_status status)
{
    if (connection->qp->peer_cause)
        cause_set("%s", connection->qp->peer_cause);
    requester_fail(connection->qp, status);
}

static void describe_silence(const struct connection *connection)
{
    const struct qp *qp = connection->qp;
    struct link *link = connection->route.link;
    bool dynamic = connection->service == SERVICE_DC;
    cause_set("check that it exists, is in RTR%s",
              dynamic ? "" : " or RTS, and is connected to this QP and its PSN");
    if (link && link->ops->explain_silence)
        link->ops->explain_silence(link, &connection->route, &qp->path);
    if (dynamic)
        cause_set("%s; or it is no DC target of softhca's with the DC key %#" PRIx64, cause_text(),
                  connection->dc.key);
    cause_set("QP %#x did not answer in %u tries; %s", qp->attr.dest_qp_num, qp->attr.retry_cnt + 1,
              cause_text());
}

static COLD void retry(struct connection *connection)
{
    struct qp *qp = connection->qp;
    if (connection->retries < qp->attr.retry_cnt || qp->hca->settings.patient) {
        connection->retries++;
        /* What was sent may only be late, and a whole window again would make that worse. */
        if (connection->flight.path) {
            observe_retry(qp, false);
            recovery_probe(connection, hca_now(qp->hca));
            return;
        }
    } else if (qp->attr.path_mig_state == IBV_MIG_ARMED) {
        connection->retries = 0;
        qp_migrate(qp);
    } else {
        describe_silence(connection);
        give_up(connection, IBV_WC_RETRY_EXC_ERR);
        return;
    }
    connection->retrying = true;
    completer_go_back(connection);
}

/* For a gap among the answers, which every later one shows again. */
static void retry_once(struct connection *connection)
{
    if (connection->excused)
        completer_go_back(connection);
    else if (!connection->retrying)
        retry(connection);
    connection->excused = false;
}

void ib_excuse_loss(struct ib_transport *ib, uint32_t qp_number)
{
    const struct qp *qp = qp_find(ib->hca, qp_number);
    if (qp && qp->transport == &ib->transport)
        ((struct connection *)qp->transport_state)->excused = true;
}

static bool timeout_counts(struct connection *connection, uint64_t now)
{
    struct link *link = connection->route.link;
    if (connection->flight.path)
        return recovery_timeout_counts(connection, now);
    return !link || !link->ops->is_slow || !link->ops->is_slow(link, &connection->route);
}

void completer_time_out(struct timer *timer, uint64_t now)
{
    struct connection *connection = container_of(timer, struct connection, timer);
    if (connection_is_awaiting(connection))
        qp_note_stall(connection->qp);
    if (connection->paused) {
        connection->paused = false;
    } else if (connection_is_awaiting(connection) && !connection->progressed &&
               timeout_counts(connection, now)) {
        port_tally(connection->qp->port, COUNTER_ACK_TIMEOUTS, 1);
        retry(connection);
    }
    ib_send_requests(connection);
    if (connection->flight.path)
        ib_serve(connection->route.link);
    else
        route_flush(&connection->route);
}

static void advance_to(struct connection *connection, uint32_t psn)
{
    struct qp *qp = connection->qp;
    connection->unacknowledged = psn;
    connection->retries = connection->rnr_retries = 0;
    connection->progressed = true;
    connection->retrying = false;
    if (unlikely(qp->peer_cause)) {
        free(qp->peer_cause);
        qp->peer_cause = NULL;
    }
}

/* Everything before `psn` has run. Returns false if that passes a READ or atomic whose answer has
 * not come. `psn` is from unacknowledged to highest. */
static bool acknowledge(struct connection *connection, uint32_t psn)
{
    struct qp *qp = connection->qp;
    while (connection->unacknowledged != psn) {
        const struct request *request = requester_oldest(qp);
        if (request_fetches(request))
            return false;
        uint32_t end = request_end_psn(request, qp);
        bool whole = psn_distance(psn, end) >= 0;
        advance_to(connection, whole ? end : psn);
        if (whole)
            requester_complete(qp);
    }
    return true;
}

static COLD void take_rnr(struct connection *connection, uint32_t code)
{
    struct qp *qp = connection->qp;
    uint64_t least = rnr_delay(code), now = hca_now(qp->hca);
    bool will_be_told = connection->promised && qp->attr.rnr_retry == RETRY_FOREVER;
    uint64_t delay = max_u64(least, will_be_told ? PROMISE_KEPT_WITHIN : 1);
    port_tally(qp->port, COUNTER_RNR_NAKS_RECEIVED, 1);
    if (connection->paused)
        return;
    bool exhausted =
        qp->attr.rnr_retry != RETRY_FOREVER && connection->rnr_retries >= qp->attr.rnr_retry;
    bool stuck = connection->rnr_retries == 2 * SECOND / delay;
    if ((exhausted || stuck) && qp->peer_cause)
        cause_set("%s", qp->peer_cause);
    else if (exhausted || stuck)
        cause_set("QP %#x has no receive posted", qp->attr.dest_qp_num);
    if (exhausted) {
        cause_set("%s, and rnr_retry is %u; post the receive first, or set rnr_retry to 7",
                  cause_text(), qp->attr.rnr_retry);
        requester_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
        return;
    }
    if (stuck)
        explain("QP %#x has been retrying for seconds", qp->number);
    connection->rnr_retries++;
    connection->retries = 0;
    connection->paused = true;
    connection->promised = false;
    connection->pause_ends = now + least;
    completer_go_back(connection);
    timer_start(&qp->engine->timers, &connection->timer, now + delay);
}

static void take_nak(struct connection *connection, uint32_t code)
{
    static const struct {
        enum ibv_wc_status status;
        const char *likely_cause;
    } errors[] = {
        [NAK_INVALID_REQUEST] = {IBV_WC_REM_INV_REQ_ERR,
                                 "invalid: its receive is too short, its QP does not allow the "
                                 "operation, or the path MTUs differ"},
        [NAK_REMOTE_ACCESS] = {IBV_WC_REM_ACCESS_ERR,
                               "forbidden: check the rkey, the range and the region's rights"},
        [NAK_REMOTE_OPERATION] = {IBV_WC_REM_OP_ERR, "impossible: check the keys of its receive"},
    };
    struct qp *qp = connection->qp;
    if (code == NAK_SEQUENCE) {
        port_tally(qp->port, COUNTER_SEQUENCE_NAKS_RECEIVED, 1);
        if (connection->paused)
            return;
        if (connection->flight.path)
            recovery_take_nak(connection);
        else
            retry_once(connection);
    } else if (code < ARRAY_SIZE(errors)) {
        cause_set("QP %#x refused it as %s", qp->attr.dest_qp_num, errors[code].likely_cause);
        give_up(connection, errors[code].status);
    }
}

static COLD void reject_answer(struct qp *qp, const struct request *request,
                               const struct packet *packet)
{
    cause_set("the peer answered a %s of %u bytes with a %s of %u", request_name(request->opcode),
              request->length, operation_name(packet->fragment.operation),
              packet->fragment.payload.length);
    requester_fail(qp, IBV_WC_BAD_RESP_ERR);
}

/* Takes the next data for the oldest request. */
static void take_answer(struct connection *connection, const struct packet *packet)
{
    struct qp *qp = connection->qp;
    const struct request *request = requester_oldest(qp);
    bool atomic = packet->fragment.operation == OPERATION_ATOMIC_ACKNOWLEDGE;
    struct payload payload = packet->fragment.payload;
    if (atomic)
        payload = (struct payload){.data = &packet->fragment.operand, .length = 8};
    if (unlikely(!atomic && !packet_fits_mtu(packet, qp))) {
        requester_fail(qp, IBV_WC_BAD_RESP_ERR);
        return;
    }
    uint32_t offset = ((packet->psn - request->first_psn) & PSN_MASK) * qp->mtu;
    uint32_t span = packets_for(payload.length, qp->mtu), rest = request->length - offset;
    if (unlikely(atomic ? !operation_is_atomic(request->operation)
                        : request->operation != OPERATION_READ) ||
        unlikely(payload.length != min_u64(rest, (uint64_t)span * qp->mtu)) ||
        unlikely(psn_distance(psn_add(packet->psn, span), connection->highest) > 0)) {
        reject_answer(qp, request, packet);
        return;
    }
    struct buffer buffer;
    enum placement placement =
        requester_buffer(qp, request, offset, payload.length, &buffer)
            ? PLACEMENT_FAULT
            : payload_place(atomic ? &payload : &packet->fragment.payload, &buffer);
    if (unlikely(placement == PLACEMENT_FAULT)) {
        requester_fail(qp, IBV_WC_LOC_PROT_ERR);
    } else if (unlikely(placement == PLACEMENT_WITHDRAWN)) {
        qp_keep_cause(&qp->peer_cause);
        completer_go_back(connection);
    } else {
        bool last = payload.length == rest;
        if (connection->asked > 0 &&
            (last || (offset + payload.length) % read_part(connection) == 0))
            connection->asked--;
        advance_to(connection, psn_add(packet->psn, span));
        if (last)
            requester_complete(qp);
    }
}

static void take_notice(struct connection *connection, const struct payload *text)
{
    char copy[CAUSE_SIZE];
    uint32_t length = text->pull ? 0 : min_u32(text->length, sizeof(copy) - 1);
    if (length == 0)
        return;
    memcpy(copy, text->data, length);
    cause_set("%.*s", (int)length, copy);
    qp_keep_cause(&connection->qp->peer_cause);
}

void completer_take(struct connection *connection, const struct packet *packet)
{
    struct qp *qp = connection->qp;
    uint8_t operation = packet->fragment.operation, kind = packet->syndrome & SYNDROME_KIND;
    if (unlikely(operation == OPERATION_NOTICE)) {
        take_notice(connection, &packet->fragment.payload);
        connection_take_readiness(connection, packet->syndrome);
        return;
    }
    if (unlikely(!connection_is_awaiting(connection) ||
                 psn_distance(packet->psn, connection->unacknowledged) < 0 ||
                 psn_distance(packet->psn, connection->highest) >= 0)) {
        if (connection->flight.path)
            recovery_note_echo(connection, packet);
        return;
    }
    bool plain = operation == OPERATION_ACKNOWLEDGE && kind == SYNDROME_ACK;
    /* What the peer has just said is about this packet, and outlasts the progress before it. */
    char *said = qp->peer_cause;
    if (!plain)
        qp->peer_cause = NULL;
    uint32_t before = connection->unacknowledged;
    bool in_step = acknowledge(connection, psn_add(packet->psn, plain));
    if (!plain)
        qp->peer_cause = said;

    if (unlikely(!in_step) && connection->flight.path)
        recovery_take_stray(connection, packet->psn);
    else if (unlikely(!in_step))
        retry_once(connection);
    else if (operation != OPERATION_ACKNOWLEDGE)
        take_answer(connection, packet);
    else if (kind == SYNDROME_RNR)
        take_rnr(connection, packet->syndrome & SYNDROME_VALUE);
    else if (kind == SYNDROME_NAK)
        take_nak(connection, packet->syndrome & SYNDROME_VALUE);

    /* A late answer can cover what was being sent again. */
    if (unlikely(psn_distance(connection->unacknowledged, connection->next) > 0))
        completer_go_back(connection);
    if (unlikely(connection->flight.path))
        recovery_note_answer(connection, packet, before);
    if (qp->sq.next != qp->sq.posted)
        connection_wait(connection, connection->route.link);
}
