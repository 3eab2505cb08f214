/* The responder: checks and executes incoming requests, fragment by fragment, in order.
 * Sequence numbers and acknowledgements are the transport's business. */
#pragma once

#include "core/qp.h"

/* Every verdict but DONE comes with a cause. The last three also set qp->inbound.flaw. */
enum verdict {
    VERDICT_DONE,
    VERDICT_NOT_READY, /* No receive is posted. The same fragment may be offered again. */
    VERDICT_WITHDRAWN, /* Its payload was. The same fragment may be offered again. */
    VERDICT_INVALID,   /* The classes of IBA 9.9.3: invalid request, */
    VERDICT_ACCESS,    /* remote access error, */
    VERDICT_OPERATION, /* and remote operational error. */
};

/* Takes a fragment on a connected QP. A READ is only checked: answer it with responder_read.
 * An atomic leaves the old value in `original`. After one of the last three verdicts, a reliable
 * transport tells its peer and calls responder_fail; an unreliable one calls responder_abandon. */
enum verdict responder_take(struct qp *qp, const struct fragment *fragment, uint64_t *original);

/* Checks part of what a READ asks for, at the time of sending it. Takes a READ fragment. */
enum verdict responder_read(struct qp *qp, const struct fragment *read, struct buffer *buffer);

/* Rises with each fragment that responder_take accepts, until the count of messages wraps round. */
static inline uint64_t responder_progress(const struct qp *qp)
{
    return (uint64_t)qp->inbound.messages << 32 | (qp->inbound.active ? qp->inbound.offset : 0);
}

/* Reports the verdict with the current cause, by a completion or an event, and enters ERR. */
COLD void responder_fail(struct qp *qp, enum verdict verdict);

/* Drops the message that is arriving. If its receive was too short, that one fails. After any
 * other fault of the receive, this is responder_fail. */
void responder_abandon(struct qp *qp);

/* What a completion says of a datagram or frame, beyond its payload. */
struct datagram {
    const uint8_t *grh;      /* UD: what goes in the first 40 bytes, or NULL to leave them. */
    const struct path *path; /* That it came by, if a UD QP sent it. */
    uint32_t source_qp, psn;
    uint16_t source_lid, pkey_index;
    uint8_t service_level, path_bits;
    uint32_t wc_flags;
    uint32_t flow_tag;
    bool has_flow_tag;
};

/* Delivers a whole message to a UD or raw packet QP, or drops it and says why. */
void responder_take_datagram(struct qp *qp, const struct fragment *fragment,
                             const struct datagram *datagram);

/* Completes the receive in use, and the QP's own, with IBV_WC_WR_FLUSH_ERR. */
void responder_flush(struct qp *qp);
