/* The next hop of a route: whether it answers ARP or neighbour discovery, and with what address. */
#pragma once

#include "os/routing.h"

#define MAC_SIZE 6

/* How long Linux's verbs wait for a next hop. */
#define NEIGHBOUR_PATIENCE SECOND

/* Whether the kernel has its address. Sends nothing. `mac` may be NULL. */
bool neighbour_is_known(const struct ip_route *route, uint8_t mac[MAC_SIZE]);

/* Has the kernel look for it, by sending an empty datagram to the destination's discard port: only
 * traffic makes it do that for an ordinary user. Returns a kept descriptor. */
int neighbour_probe_start(const struct ip_route *route);

/* 0 once the next hop has answered, -EINPROGRESS until then, or -EHOSTUNREACH. */
int neighbour_probe_result(int probe);

/* Probes, and sleeps until the answer. Fails with -ETIMEDOUT after `timeout`. Hold no lock. */
int neighbour_wait(const struct ip_route *route, uint64_t timeout);

/* Records that the next hop has not answered, and returns -ETIMEDOUT. */
int neighbour_refuse_silent(const struct ip_route *route);

/* The VLAN ID of an interface, or `none` if it is not a VLAN. */
uint16_t neighbour_vlan(const char *interface, uint16_t none);
