/* What the InfiniBand transport keeps for one QP, and what its files share. */
#pragma once

#include "core/pacer.h"
#include "core/requester.h"
#include "core/responder.h"
#include "protocol/ib/congestion.h"

/* The most READs and atomics that a responder can have accepted and not yet answered. */
#define MAX_ANSWERS     16
#define UNROUTED_WINDOW 1024
#define NO_NAK          0xff

/* A READ or atomic that is to be answered. A READ's place moves on as it is. */
struct answer {
    uint64_t address; /* For an atomic, the old value. */
    uint32_t rkey, length, srq_number;
    uint32_t psn, msn;
    bool atomic, begun, repeated;
};

struct connection {
    struct qp *qp;
    struct ib_transport *ib;
    struct route route;
    struct list waiting;  /* In some link's list. */
    struct list for_room; /* In `line`, which a link has named. */
    const struct list *line;
    uint8_t service;

    /* The requester. unacknowledged <= next <= highest <= qp->attr.sq_psn, which is the first PSN
     * that no request has been given. */
    uint32_t unacknowledged, next, highest;
    uint32_t asked;                /* READ and atomic packets awaiting their answers. */
    uint32_t srq_node;             /* XRC: where the last request went. */
    uint32_t retries, rnr_retries; /* Used since the last progress. */
    bool progressed;               /* Since the timer was started. */
    bool retrying;                 /* No progress since going back. */
    bool excused;                  /* The next gap is of our own making. */
    bool paused;                   /* The timer is an RNR delay. */
    bool reading_late;             /* A READ is out whose data may be fetched after it has run. */
    bool promised;                 /* The peer will say when it has a receive. */
    uint64_t pause_ends;           /* When the RNR delay has run, though the timer may go on. */
    uint32_t last_lane;            /* UD: where the last datagram went. */
    uint32_t since_other_lane;     /* UD: counts down from the last one that went elsewhere. */
    struct timer timer;

    /* The responder. It expects qp->attr.rq_psn. */
    bool ack_owed;
    bool discarding; /* It has asked for a packet again, and does not answer later ones. */
    bool refused;    /* That packet came and could not run, so all later ones will come again. */
    uint8_t nak_owed;
    uint8_t answer_first, answer_count, result_next;
    uint32_t nak_psn;
    struct kept_packets *kept; /* Requests that came after a gap, or NULL. */

    struct flight flight;
    struct pacer request_pacer, response_pacer;

    struct answer answers[MAX_ANSWERS];
    /* So that a repeated atomic is answered without running twice. */
    struct {
        uint64_t value;
        uint32_t psn;
        bool valid;
    } results[MAX_ANSWERS];

    /* protocol/ib/dc.h */
    struct dc_header dc;                 /* The run, and at an initiator its key. */
    uint64_t dc_busy_since;              /* An initiator last had nothing unacknowledged. */
    struct dc_responders *dc_responders; /* A target's, or NULL. */
};

void dc_describe(const struct connection *connection, struct dc_header *header);

/* Starts a packet to the QP's peer: all but its fragment and its PSN. */
static inline void connection_address(const struct connection *connection, struct packet *packet)
{
    const struct qp *qp = connection->qp;
    packet->service = connection->service;
    packet->ack_request = false;
    packet->migrated = qp->attr.path_mig_state == IBV_MIG_MIGRATED;
    packet->syndrome = SYNDROME_ACK | SYNDROME_VALUE;
    packet->pkey = qp->pkey;
    packet->mtu = qp->mtu;
    packet->destination_qp = qp->attr.dest_qp_num;
    packet->source_qp = qp->number;
    packet->msn = packet->qkey = 0;
    packet->path = &qp->path;
    if (unlikely(connection->service == SERVICE_DC))
        dc_describe(connection, &packet->dc);
}

/* How many PSNs have been sent since it last went back, and are not acknowledged. */
static inline uint32_t connection_outstanding(const struct connection *connection)
{
    return (uint32_t)psn_distance(connection->next, connection->unacknowledged);
}

static inline bool connection_is_awaiting(const struct connection *connection)
{
    enum ibv_qp_state state = connection->qp->state;
    return connection->unacknowledged != connection->highest &&
           (state == IBV_QPS_RTS || state == IBV_QPS_SQD);
}

/* The PSN after the last of a request that has been given its PSNs. */
static inline uint32_t request_end_psn(const struct request *request, const struct qp *qp)
{
    return psn_add(request->first_psn, packets_for(request->length, qp->mtu));
}

/* How many PSNs a packet takes at a QP. */
static inline uint32_t packet_span(const struct packet *packet, const struct qp *qp)
{
    const struct fragment *fragment = &packet->fragment;
    return packets_for(fragment->operation == OPERATION_READ ? fragment->total
                                                             : fragment->payload.length,
                       qp->mtu);
}

/* transport.c */

/* Sends as much of `payload` as the link takes at once, within `limit` packets, leaving the packet
 * and the buffer cut to that. */
enum send_result route_send(struct route *route, struct packet *packet, struct buffer *payload,
                            uint32_t limit);
void route_flush(const struct route *route);

/* Gives a QP its state. connection_stop takes it out of every list, and its timers with it. */
void connection_start(struct connection *connection, struct qp *qp, struct ib_transport *ib);
void connection_stop(struct connection *connection);

/* Sends what is still owed, if it can, and takes back whatever the link has of the QP's. */
void connection_settle(struct connection *connection);

/* Looks for the route afresh. If there is none, gives a cause. */
void connection_find_route(struct connection *connection);

/* Puts the QP on a link's list, for the next ib_serve. */
void connection_wait(struct connection *connection, struct link *link);

/* Sends what the QP owes or can now send. The caller flushes. */
void connection_serve(struct connection *connection);

/* In the syndrome of an OPERATION_NOTICE. */
enum notice {
    NOTICE_CAUSE,
    NOTICE_PROMISE, /* The cause of an RNR NAK, which NOTICE_READY will follow. */
    NOTICE_READY,   /* A receive has been posted. It has no cause. */
};

COLD void ib_send_notice(struct ib_transport *ib, const struct packet *about, enum notice kind);

/* Tells a sender on this host the current cause. */
static inline void ib_notify(struct ib_transport *ib, const struct packet *about)
{
    ib_send_notice(ib, about, NOTICE_CAUSE);
}

/* Whether the payload is cut as this QP's path MTU demands. If not, gives a cause. */
bool packet_fits_mtu(const struct packet *packet, const struct qp *qp);

/* requester.c: sending them. */
void ib_send_requests(struct connection *connection);

/* The request that a PSN belongs to, which is from `unacknowledged` to before `next`. */
const struct request *requester_find(const struct connection *connection, uint32_t psn);

/* Sends again the one packet with such a PSN. Of a READ, asks for that packet alone. */
enum send_result requester_resend(struct connection *connection, uint32_t psn, bool ack_request);

/* The bytes that one READ packet asks for at most. */
uint32_t read_part(const struct connection *connection);

/* completer.c: what the requester makes of answers, and of their absence. */
void completer_take(struct connection *connection, const struct packet *packet);
void completer_go_back(struct connection *connection);
void completer_await(struct connection *connection);
void completer_time_out(struct timer *timer, uint64_t now);

/* The current cause is why a request will get no answer. */
COLD void completer_note_loss(struct connection *connection);

/* responder.c: the responder's side. */
void ib_take_reliable(struct connection *connection, const struct packet *packet);
void ib_take_unreliable(struct connection *connection, const struct packet *packet);
void ib_respond(struct connection *connection);

/* congestion.c. The first three take any QP, and the others need connection->flight.path. */

/* Gives a QP that has just been routed its path, if its link has congestion control. */
int congestion_join(struct connection *connection);
void congestion_leave(struct connection *connection);

/* The QP will send no more requests. */
void congestion_halt(struct connection *connection);

/* How many packets the QP may send. If the path lacks room for `needed`, the QP stands in line and
 * gets 0. */
uint32_t congestion_room(struct connection *connection, uint32_t needed);

/* The link has refused a packet, so the QP stands in line. */
void congestion_note_blocked(struct connection *connection);

/* Call whenever `next` or `unacknowledged` has moved. */
void congestion_update(struct connection *connection);
void congestion_grow(struct connection *connection, uint32_t acknowledged);
void congestion_shrink(struct path_window *path, uint64_t now);

/* Gives the room that an unanswered QP holds to the others. */
void congestion_write_off(struct connection *connection, bool path_is_silent);

/* Gives turns to the QPs for which there is room. */
void congestion_serve(struct congestion *congestion);

/* recovery.c. These need connection->flight.path. */

/* The QP has just sent the packets from `first` to before `next`. */
void recovery_note_sent(struct connection *connection, uint32_t first);

/* An answer has been taken, before which `unacknowledged` was `before`. */
void recovery_note_answer(struct connection *connection, const struct packet *answer,
                          uint32_t before);

/* An answer has come to nothing that is awaited. If it is to a packet that was sent twice, it shows
 * that the peer is working through its queue. */
void recovery_note_echo(struct connection *connection, const struct packet *answer);

/* The peer has reported that the oldest unacknowledged packet is missing. */
void recovery_take_nak(struct connection *connection);

/* An answer with this PSN has come while an earlier READ or atomic still lacks its own. */
void recovery_take_stray(struct connection *connection, uint32_t psn);

/* Sends what a repair has yet to. Returns false if the link has no room. */
bool recovery_repair(struct connection *connection);

/* How long the next try lasts, given the QP's own timeout. */
uint64_t recovery_period(const struct connection *connection, uint64_t period);

/* Whether a whole timeout without progress should cost the QP a retry. */
bool recovery_timeout_counts(struct connection *connection, uint64_t now);

/* Sends the oldest and the newest unacknowledged packets again. */
void recovery_probe(struct connection *connection, uint64_t now);

void recovery_probe_due(struct timer *timer, uint64_t now);
void recovery_alarm(struct timer *timer, uint64_t now);

/* Makes sure that the probes are run and the link served at about this time. */
void recovery_set_alarm(struct congestion *congestion, uint64_t deadline);

/* reorder.c */

/* Keeps a copy of a request that is ahead of the expected one, if the QP may and there is room. */
void reorder_keep(struct connection *connection, const struct packet *packet);

/* The kept request that is now expected, or NULL. It lasts until the next call for this QP. */
const struct packet *reorder_next(struct connection *connection);
void reorder_forget(struct connection *connection);

/* faults.c */

/* Sends one packet of at most the MTU as hca->faults would have it. The route has a link. */
COLD enum send_result route_send_faulty(struct route *route, const struct packet *packet,
                                        const struct buffer *payload);

/* shaping.c */

/* For route->paced: how many packets may leave together, of `length` bytes that need several. */
uint32_t route_paced_run(const struct route *route, const struct packet *packet, uint32_t length);

/* For route->paced: books a packet or such a run, or sets route->awaits_pacer and returns false. */
bool route_pace(struct route *route, struct packet *packet);

/* Adds to the window what is on its way on a link with a delay. */
void route_widen_for_delay(struct route *route);

/* Puts a packet in hca->delay_line, and then gives it to ib_receive_now (admission.c). */
void ib_receive_later(struct ib_transport *ib, const struct packet *packet);
void ib_receive_now(struct ib_transport *ib, const struct packet *packet);

/* waiting.c */

/* Call after SEND_BLOCKED on a route. */
void connection_wait_for_room(struct connection *connection, struct route *route);

/* A request has found no receive, for the current cause. */
COLD void connection_note_starved(struct connection *connection, const struct packet *request);

/* The transport's `announce_receive`, and what the requester makes of the notices. */
bool connection_announce_receive(struct qp *qp);
void connection_take_readiness(struct connection *connection, enum notice notice);

/* datagrams.c */
void datagrams_send(struct connection *connection);
void datagrams_take(struct ib_transport *ib, const struct packet *packet);

/* admission.c */

/* Returns the QP if it exists and can take this packet, and otherwise counts it and gives a cause.
 */
struct qp *admission_find(struct ib_transport *ib, const struct packet *packet);
bool admission_check(struct qp *qp, const struct packet *packet);
