/* How Ethernet ports follow the host's network: which interfaces each port has, and the GID table,
 * state and MTU that come of them. All of it changes only under hca_lock().
 *
 * A lone port stands for the whole host, and never goes down. Among several, each interface that
 * has a carrier and more than a link-local address is dealt to one port, for as long as it exists.
 * Such a port is dedicated, as all are with --netdev, and is down while it has no carrier. */
#pragma once

#include "core/port.h"

/* Brings every port into line with hca->host, and raises the events of what has changed. */
void interfaces_follow(struct hca *hca);

/* The port of an address of this host, with its GID index, or NULL. Of several that list it, this
 * is the one that has its interface, or else the first that is active. `interface` tells equal
 * link-local addresses apart, and may be 0. */
struct port *interfaces_find_gid(const struct hca *hca, const union ibv_gid *gid,
                                 uint32_t interface, uint8_t *index);

/* Whether a LID, on InfiniBand, or else a GID is an address of this host. */
bool interfaces_have_address(const struct hca *hca, uint16_t lid, const union ibv_gid *gid);

/* The port that has an interface other than loopback, or NULL. */
struct port *interfaces_find_name(const struct hca *hca, const char *name);

/* The first port that is active or, if none is, the first of all. */
struct port *interfaces_default_port(const struct hca *hca);

uint32_t interfaces_bound_egress(const struct port *port, const union ibv_gid *source,
                                 const struct in6_addr *destination);

static inline bool interfaces_need_link(const struct in6_addr *source,
                                        const struct in6_addr *destination)
{
    return address_is_multicast(destination) || IN6_IS_ADDR_LINKLOCAL(destination) ||
           IN6_IS_ADDR_LINKLOCAL(source);
}

/* The interface by which a port's packets must leave, or 0 if the route may choose. Those of a
 * dedicated port keep to the source's interface, even if another is on the same network. Over IPv6
 * Linux takes that only as a choice among equal routes. */
static inline uint32_t interfaces_egress(const struct port *port, const union ibv_gid *source,
                                         const struct in6_addr *destination)
{
    const struct in6_addr ip = gid_to_ip(source);
    return port->dedicated || interfaces_need_link(&ip, destination)
               ? interfaces_bound_egress(port, source, destination)
               : 0;
}

/* The largest path MTU whose packets fit into `bytes` of IP. */
enum ibv_mtu interfaces_path_mtu(const struct hca *hca, uint32_t bytes);
