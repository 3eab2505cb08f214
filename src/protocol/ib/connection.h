/* What the InfiniBand transport keeps for one QP, and what its files share. */
#pragma once

#include "core/requester.h"
#include "core/responder.h"
#include "protocol/ib/link.h"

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
    struct list waiting; /* In some link's list. */
    uint8_t service;

    /* The requester. unacknowledged <= next <= highest <= qp->attr.sq_psn, which is the first PSN
     * that no request has been given. */
    uint32_t unacknowledged, next, highest;
    uint32_t asked;                /* READ and atomic packets awaiting their answers. */
    uint32_t srq_node;             /* XRC: where the last request went. */
    uint32_t retries, rnr_retries; /* Used since the last progress. */
    bool progressed;               /* Since the timer was started. */
    bool retrying;                 /* No progress since going back. */
    bool paused;                   /* The timer is an RNR delay. */
    bool reading_late;             /* A READ is out whose data may be fetched after it has run. */
    struct timer timer;
    uint32_t charged, charged_in; /* To the link's budget, and in which epoch. */
    struct list in_line;

    /* The responder. It expects qp->attr.rq_psn. */
    bool ack_owed;
    bool discarding; /* It has asked for a packet again, and ignores later ones. */
    uint8_t nak_owed;
    uint8_t answer_first, answer_count, result_next;
    uint32_t nak_psn;
    struct answer answers[MAX_ANSWERS];
    /* So that a repeated atomic is answered without running twice. */
    struct {
        uint64_t value;
        uint32_t psn;
        bool valid;
    } results[MAX_ANSWERS];
};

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

/* Looks for the route afresh. If there is none, gives a cause. */
void connection_find_route(struct connection *connection);

/* Puts the QP on a link's list, for the next ib_serve. */
void connection_wait(struct connection *connection, struct link *link);

/* Tells a sender on this host the current cause. */
COLD void ib_notify(struct ib_transport *ib, const struct packet *about);

/* Whether the payload is cut as this QP's path MTU demands. If not, gives a cause. */
bool packet_fits_mtu(const struct packet *packet, const struct qp *qp);

/* requester.c: sending them. */
void ib_send_requests(struct connection *connection);

/* The bytes that one READ packet asks for at most. */
uint32_t read_part(const struct connection *connection);

/* completer.c: what the requester makes of answers, and of their absence. */
void completer_take(struct connection *connection, const struct packet *packet);
void completer_await(struct connection *connection);
void completer_time_out(struct timer *timer, uint64_t now);

/* The current cause is why a request will get no answer. */
COLD void completer_note_loss(struct connection *connection);

/* responder.c: the responder's side. */
void ib_take_reliable(struct connection *connection, const struct packet *packet);
void ib_take_unreliable(struct connection *connection, const struct packet *packet);
void ib_respond(struct connection *connection);

/* budget.c */

/* How many packets the link lets the QP send. If not `needed`, it is put in line and gets 0. */
uint32_t budget_room(struct connection *connection, uint32_t needed);

/* Call whenever `next` or `unacknowledged` has moved. */
void budget_update(struct connection *connection);
void budget_release(struct connection *connection);
void budget_serve(struct budget *budget);

/* faults.c */

/* Sends one packet of at most the MTU as hca->faults would have it. The route has a link. */
COLD enum send_result route_send_faulty(struct route *route, const struct packet *packet,
                                        const struct buffer *payload);

/* datagrams.c */
void datagrams_send(struct connection *connection);
void datagrams_take(struct ib_transport *ib, const struct packet *packet);

/* admission.c */

/* Returns the QP if it exists and can take this packet, and otherwise counts it and gives a cause.
 */
struct qp *admission_find(struct ib_transport *ib, const struct packet *packet);
bool admission_check(struct qp *qp, const struct packet *packet);
