/* UDP sockets with the options that RoCE needs. All are non-blocking and kept (os/fd.h), and a
 * failure is a negative errno with a cause. */
#pragma once

#include "os/address.h"
#include "os/host.h"
#include "os/settings.h"

/* Binds the RoCE port of `ip`. in6addr_any stands for every address of both families. */
int udp_listen(const struct settings *settings, const struct in6_addr *ip, bool shared);

/* Makes such a socket fit for inbox_read. */
void udp_prepare_to_read(int fd);

/* A socket that gets the packets of a multicast group, prepared to be read. */
int udp_join(const struct settings *settings, const struct in6_addr *group,
             const struct host *host);

/* A socket to send from, with a port of its own. It is never connected and never fragments: only
 * then is the IPv4 identification known, being 0, 1, 2... within each send. */
int udp_open_sender(bool ipv4, bool loop_multicast, uint16_t *port);

/* Whether packets that were sent on the socket are still in a queue of this host. */
bool udp_has_unsent(int fd);

/* The MTU of the route to `ip`, or 0. Sends nothing. */
uint32_t udp_route_mtu(const struct in6_addr *ip, uint32_t interface);

/* A netlink socket on which the kernel announces each socket of this UDP port that is closed. */
int udp_watch_closings(uint16_t port);

/* Reads the announcements and returns how many there were, or UINT32_MAX if some were dropped. */
uint32_t udp_count_closings(int fd);
