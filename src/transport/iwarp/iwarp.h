/* iWARP over the kernel's TCP: the transport of every QP with --link iwarp. A QP gets its
 * connection from the manager (manager.h). */
#pragma once

#include "core/transport.h"

struct iwarp_connection;

struct iwarp_transport {
    struct transport transport;
    struct hca *hca;
    struct poller poller;    /* In the loop while there are connections. */
    struct list connections; /* Including those that are still closing after their endpoint. */
    struct iwarp_connection *busiest; /* The last to receive anything, or NULL. */
    uint32_t polls;
};

void iwarp_transport_init(struct iwarp_transport *iwarp, struct hca *hca);

/* Before the process exits. A request is complete once TCP has it, but a socket that has lost its
 * process answers the peer's next byte with a reset, and drops what it had yet to deliver. This
 * waits for that, unless nothing moves for `patience`. */
void iwarp_transport_deliver(const struct iwarp_transport *iwarp, uint64_t patience);

/* In a forked child, where the connections stay the parent's. */
void iwarp_transport_disown(struct iwarp_transport *iwarp);

static inline struct iwarp_transport *iwarp_of(struct hca *hca)
{
    return container_of(hca->ops->transport_for(hca, IBV_QPT_RC), struct iwarp_transport,
                        transport);
}

/* The address at the other end of a QP's connection, or zeros. */
union ibv_gid iwarp_peer(const struct qp *qp);
