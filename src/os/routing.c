#include "os/routing.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/netlink.h"

/* What a new UDP socket has for an option, once connected to `route` if that is not NULL. */
static int default_option(int family, const struct ip_route *route, int level, int name,
                          int fallback)
{
    int fd = fd_keep(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0)), value = fallback;
    if (fd < 0)
        return fallback;
    union socket_address address;
    if (!route ||
        connect(fd, &address.any,
                address_make(&address, &route->destination, DISCARD_PORT, route->interface)) == 0)
        getsockopt(fd, level, name, &value, &(socklen_t){sizeof(value)});
    fd_close(fd);
    return value;
}

bool routing_defaults_to_ipv6_only(void)
{
    return default_option(AF_INET6, NULL, IPPROTO_IPV6, IPV6_V6ONLY, false);
}

/* IPv4 has one default for the host, and IPv6 one for each interface. */
static int default_hop_limit(const struct ip_route *route)
{
    if (IN6_IS_ADDR_V4MAPPED(&route->destination))
        return default_option(AF_INET, NULL, IPPROTO_IP, IP_TTL, DEFAULT_HOP_LIMIT);
    return default_option(AF_INET6, route, IPPROTO_IPV6, IPV6_UNICAST_HOPS, DEFAULT_HOP_LIMIT);
}

static int take_route(const struct nlmsghdr *message, void *argument)
{
    struct ip_route *route = argument;
    struct rtmsg about = {0};
    struct netlink_span attributes = netlink_read(message, &about, sizeof(about));
    route->local = about.rtm_type == RTN_LOCAL;
    if (address_is_wildcard(&route->source))
        netlink_get_ip(attributes, RTA_PREFSRC, &route->source);
    netlink_get(attributes, RTA_OIF, &route->interface, sizeof(route->interface));

    route->next_hop = route->destination;
    netlink_get_ip(attributes, RTA_GATEWAY, &route->next_hop);
    /* An IPv4 route can have an IPv6 gateway (RFC 8950). */
    struct netlink_span via = netlink_find(attributes, RTA_VIA);
    if (via.size == sizeof(struct rtvia) + sizeof(route->next_hop))
        memcpy(&route->next_hop, via.bytes + sizeof(struct rtvia), sizeof(route->next_hop));

    uint32_t hop_limit = 0;
    struct netlink_span metrics = netlink_find(attributes, RTA_METRICS);
    netlink_get(metrics, RTAX_MTU, &route->mtu, sizeof(route->mtu));
    netlink_get(metrics, RTAX_HOPLIMIT, &hop_limit, sizeof(hop_limit));
    route->hop_limit = (uint8_t)(hop_limit ? (int)hop_limit : default_hop_limit(route));
    return 0;
}

int routing_find(struct ip_route *route)
{
    struct netlink_message question;
    uint8_t bits = IN6_IS_ADDR_V4MAPPED(&route->destination) ? 32 : 128;
    bool has_source = !address_is_wildcard(&route->source);
    const struct rtmsg about = {.rtm_family = address_family(&route->destination),
                                .rtm_dst_len = bits,
                                .rtm_src_len = has_source ? bits : 0};
    netlink_start(&question, RTM_GETROUTE, NLM_F_REQUEST, &about, sizeof(about));
    netlink_put_ip(&question, RTA_DST, &route->destination);
    if (has_source)
        netlink_put_ip(&question, RTA_SRC, &route->source);
    if (route->interface)
        NETLINK_PUT(&question, RTA_OIF, uint32_t, route->interface);
    route->mtu = 0;
    int error = netlink_ask(&question, take_route, route);
    if (!error)
        return 0;
    if (is_shortage(error))
        return refuse(-error, "asking for a route: %s", strerrordesc_np(-error));
    /* A sandbox may have denied the question, and its reason would mislead the program. */
    if (error != -EHOSTUNREACH && error != -EACCES && error != -EINVAL)
        error = -ENETUNREACH;
    return refuse(-error, "this host has no route to %s%s%s",
                  address_format(&route->destination).text, has_source ? " from " : "",
                  has_source ? address_format(&route->source).text : "");
}
