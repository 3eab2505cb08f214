/* Keeps the requests that arrive after a gap, so that a requester need send only what was lost.
 * They run in order once the gap is filled, exactly as if they had been sent again. */
#include <stdlib.h>

#include "protocol/ib/connection.h"

/* More than any window of ours. A power of two. */
#define REORDER_SPAN    512U
#define MOST_KEPT_BYTES (32U << 20)

struct kept_packet {
    struct packet packet;
    uint8_t payload[];
};

struct kept_packets {
    uint32_t count;
    uint32_t passed;                         /* Those before this PSN have been freed. */
    struct kept_packet *slots[REORDER_SPAN]; /* By PSN. */
};

static struct congestion *congestion_of(const struct connection *connection)
{
    return connection->flight.path->congestion;
}

static void discard(struct connection *connection, uint32_t psn)
{
    struct kept_packet **slot = &connection->kept->slots[psn % REORDER_SPAN];
    if (!*slot)
        return;
    congestion_of(connection)->kept_bytes -=
        (uint32_t)sizeof(**slot) + (*slot)->packet.fragment.payload.length;
    connection->kept->count--;
    free(*slot);
    *slot = NULL;
}

void reorder_forget(struct connection *connection)
{
    struct kept_packets *kept = connection->kept;
    if (!kept)
        return;
    for (uint32_t psn = kept->passed; kept->count > 0; psn++)
        discard(connection, psn);
    congestion_of(connection)->kept_bytes -= (uint32_t)sizeof(*kept);
    free(kept);
    connection->kept = NULL;
}

void reorder_keep(struct connection *connection, const struct packet *packet)
{
    const struct qp *qp = connection->qp;
    const struct payload *payload = &packet->fragment.payload;
    /* Other processes move an XRC target's PSN on, and would leave its packets lying here. */
    if (!connection->flight.path || qp->target || payload->pull ||
        (uint32_t)psn_distance(packet->psn, qp->attr.rq_psn) >= REORDER_SPAN ||
        congestion_of(connection)->kept_bytes >= MOST_KEPT_BYTES)
        return;
    if (!connection->kept) {
        if (!(connection->kept = calloc(1, sizeof(*connection->kept))))
            return;
        connection->kept->passed = qp->attr.rq_psn;
        congestion_of(connection)->kept_bytes += (uint32_t)sizeof(*connection->kept);
    }
    struct kept_packet **slot = &connection->kept->slots[packet->psn % REORDER_SPAN];
    if (*slot || !(*slot = malloc(sizeof(**slot) + payload->length)))
        return;
    (*slot)->packet = *packet;
    (*slot)->packet.path = NULL;
    (*slot)->packet.fragment.payload.data = (*slot)->payload;
    if (payload->length > 0)
        memcpy((*slot)->payload, payload->data, payload->length);
    connection->kept->count++;
    congestion_of(connection)->kept_bytes += (uint32_t)sizeof(**slot) + payload->length;
}

const struct packet *reorder_next(struct connection *connection)
{
    struct kept_packets *kept = connection->kept;
    uint32_t expected = connection->qp->attr.rq_psn;
    for (; kept->count > 0 && kept->passed != expected; kept->passed = psn_add(kept->passed, 1))
        discard(connection, kept->passed);
    if (kept->count == 0) {
        reorder_forget(connection);
        return NULL;
    }
    const struct kept_packet *next = kept->slots[expected % REORDER_SPAN];
    return next ? &next->packet : NULL;
}
