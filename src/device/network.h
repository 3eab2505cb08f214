/* The adapter's view of the host's network: keeping hca->host current, and routing a path by it. */
#pragma once

#include "core/hca.h"
#include "os/routing.h"

/* The operations of core/transport.h. */
void network_refresh(struct hca *hca);
int network_resolve(const struct port *port, uint8_t gid_index, struct path *path);

/* Has the background thread follow the host, from when the adapter starts. */
int network_start(struct hca *hca);
void network_stop(struct hca *hca, bool forked);

/* The route from one of a port's GIDs, with its MTU filled in. */
int network_route(const struct port *port, uint8_t gid_index, const struct in6_addr *destination,
                  struct ip_route *route);

/* Whether packets can go by a route without waiting for its next hop to answer. */
bool network_can_send(const struct hca *hca, const struct ip_route *route);
