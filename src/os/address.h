/* Socket addresses, to and from the one form that the device uses: an IPv6 address, in which an
 * IPv4 one is mapped, as it is in a GID. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/util.h"

#define ROCE_UDP_PORT     4791
#define DISCARD_PORT      9
#define DEFAULT_HOP_LIMIT 64

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

static inline struct in6_addr address_map(struct in_addr ipv4)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), ipv4.s_addr}};
}

static inline uint8_t address_family(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? AF_INET : AF_INET6;
}

static inline bool address_is_wildcard(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_UNSPECIFIED(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr32[3] == 0);
}

static inline bool address_is_loopback(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 127);
}

static inline bool address_is_multicast(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? ip->s6_addr[12] >> 4 == 0xe : IN6_IS_ADDR_MULTICAST(ip);
}

static inline struct in6_addr address_ip(const union socket_address *address)
{
    return address->any.sa_family == AF_INET ? address_map(address->ipv4.sin_addr)
                                             : address->ipv6.sin6_addr;
}

static inline uint16_t address_port(const union socket_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port
                                                   : address->ipv6.sin6_port);
}

/* Fills in an address of the family of `ip`, and returns its size. `interface` matters only to a
 * link-local address. */
socklen_t address_make(union socket_address *address, const struct in6_addr *ip, uint16_t port,
                       uint32_t interface);

/* For a message: `address_format(&ip).text`. IPv4 is dotted. */
struct address_text address_format(const struct in6_addr *ip);
