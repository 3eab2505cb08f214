/* The host's routes. The kernel is asked each time, since only it knows its rules and caches. */
#pragma once

#include "os/address.h"

struct ip_route {
    /* The question. A wildcard source and an interface of 0 leave the choice to the kernel. */
    struct in6_addr destination, source;
    uint32_t interface;

    /* The rest of the answer. */
    struct in6_addr next_hop;
    uint32_t mtu; /* 0 if it is the interface's. */
    uint8_t hop_limit;
    bool local; /* The destination is this host. */
};

/* Completes `route`, and sends nothing. Fails as connect() does, as with -ENETUNREACH. */
int routing_find(struct ip_route *route);

/* Whether an IPv6 wildcard stands for IPv6 alone, unless a program says otherwise. */
bool routing_defaults_to_ipv6_only(void);
