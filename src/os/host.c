#include "os/host.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "os/address.h"
#include "os/fd.h"
#include "os/netlink.h"

#define ETHERNET_MTU 1500
#define LOOPBACK_MTU 65536
/* IFF_LOWER_UP, which only the kernel's header has, and that clashes with libc's. */
#define FLAG_CARRIER  (1U << 16)
#define SCAN_ATTEMPTS 8

/* The classes of address, in the order in which they are listed. */
enum rank {
    RANK_PRIMARY, /* IPv4, on the interface of the default route. */
    RANK_IPV4,
    RANK_IPV6,
    RANK_LINK_LOCAL,
    RANK_LOOPBACK_IPV4,
    RANK_LOOPBACK_IPV6,
    RANK_DOWN,
    RANK_COUNT,
};

const struct host_interface *host_find_interface(const struct host *host, uint32_t index)
{
    for (uint32_t i = 0; i < host->interface_count; i++)
        if (host->interfaces[i].index == index)
            return &host->interfaces[i];
    return NULL;
}

const struct host_address *host_find_address(const struct host *host, const struct in6_addr *ip,
                                             uint32_t interface)
{
    for (uint32_t i = 0; i < host->address_count; i++) {
        const struct host_address *address = &host->addresses[i];
        if (IN6_ARE_ADDR_EQUAL(&address->ip, ip) &&
            (!interface || address->interface.index == interface))
            return address;
    }
    return NULL;
}

/* Returns an array of `count` items with room for one more, or NULL. */
static void *grow(void *items, uint32_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    void *grown = reallocarray(items, count ? 2 * (size_t)count : 1, size);
    if (!grown)
        cause_set("there is no memory to list the host's network");
    return grown;
}

static void remove_address(struct host *host, uint32_t i)
{
    memmove(&host->addresses[i], &host->addresses[i + 1],
            (--host->address_count - i) * sizeof(*host->addresses));
}

static bool is_netdev(const struct host *host, const struct host_interface *interface)
{
    return strcmp(interface->name, host->netdev) == 0;
}

bool host_admits(const struct host *host, const struct host_address *address)
{
    return !host->netdev[0] || is_netdev(host, &address->interface);
}

static struct host_interface describe_interface(const struct ifinfomsg *link,
                                                struct netlink_span attributes)
{
    struct host_interface interface = {
        .index = (uint32_t)link->ifi_index,
        .mtu = ETHERNET_MTU,
        .down = !(link->ifi_flags & IFF_UP),
        .no_carrier = !(link->ifi_flags & FLAG_CARRIER),
        .loopback = link->ifi_flags & IFF_LOOPBACK,
        .no_neighbours = link->ifi_flags & (IFF_NOARP | IFF_POINTOPOINT | IFF_LOOPBACK),
    };
    netlink_get_text(attributes, IFLA_IFNAME, interface.name, sizeof(interface.name));
    netlink_get(attributes, IFLA_MTU, &interface.mtu, sizeof(interface.mtu));
    netlink_get(attributes, IFLA_ADDRESS, interface.mac, sizeof(interface.mac));
    return interface;
}

/* The kernel announces the end of an interface's addresses by itself. */
static int apply_link(struct host *host, const struct nlmsghdr *message)
{
    struct ifinfomsg link;
    struct netlink_span attributes = netlink_read(message, &link, sizeof(link));
    /* A bridge tells of its ports in messages of the same type. */
    if (!attributes.bytes || link.ifi_family != AF_UNSPEC)
        return 0;
    struct host_interface interface = describe_interface(&link, attributes);
    const struct host_interface *known = host_find_interface(host, interface.index);
    if (message->nlmsg_type == RTM_DELLINK) {
        interface.down = interface.no_carrier = true;
        if (known)
            host->interfaces[known - host->interfaces] = host->interfaces[--host->interface_count];
    } else if (known) {
        host->interfaces[known - host->interfaces] = interface;
    } else {
        struct host_interface *grown =
            grow(host->interfaces, host->interface_count, sizeof(*grown));
        if (!grown)
            return -ENOMEM;
        host->interfaces = grown;
        grown[host->interface_count++] = interface;
    }
    for (uint32_t i = 0; i < host->address_count; i++)
        if (host->addresses[i].interface.index == interface.index)
            host->addresses[i].interface = interface;
    if (host->interface.index == interface.index || is_netdev(host, &interface))
        host->interface = interface;
    return 0;
}

/* On a point-to-point link IFA_ADDRESS is the peer's. */
static bool read_ip(struct netlink_span attributes, uint8_t family, struct in6_addr *ip)
{
    return (family == AF_INET || family == AF_INET6) &&
           (netlink_get_ip(attributes, IFA_LOCAL, ip) ||
            netlink_get_ip(attributes, IFA_ADDRESS, ip));
}

/* An interface can have one IPv4 address twice, with two prefix lengths. */
static uint32_t index_of(const struct host *host, const struct in6_addr *ip,
                         const struct ifaddrmsg *about)
{
    uint32_t i = 0;
    while (i < host->address_count && (!IN6_ARE_ADDR_EQUAL(&host->addresses[i].ip, ip) ||
                                       host->addresses[i].interface.index != about->ifa_index ||
                                       host->addresses[i].prefix_length != about->ifa_prefixlen))
        i++;
    return i;
}

static int apply_address(struct host *host, const struct nlmsghdr *message)
{
    struct ifaddrmsg about;
    struct in6_addr ip;
    struct netlink_span attributes = netlink_read(message, &about, sizeof(about));
    if (!attributes.bytes || !read_ip(attributes, about.ifa_family, &ip))
        return 0;
    /* A dump names each address once, and a host can have very many. */
    uint32_t i =
        message->nlmsg_flags & NLM_F_MULTI ? host->address_count : index_of(host, &ip, &about);
    if (message->nlmsg_type == RTM_DELADDR && i < host->address_count)
        remove_address(host, i);
    const struct host_interface *interface = host_find_interface(host, about.ifa_index);
    if (message->nlmsg_type == RTM_DELADDR || i < host->address_count || !interface)
        return 0;
    struct host_address *grown = grow(host->addresses, host->address_count, sizeof(*grown));
    if (!grown)
        return -ENOMEM;
    host->addresses = grown;
    grown[host->address_count++] = (struct host_address){ip, about.ifa_prefixlen, *interface};
    return 0;
}

static int apply(const struct nlmsghdr *message, void *host)
{
    if (message->nlmsg_type == RTM_NEWLINK || message->nlmsg_type == RTM_DELLINK)
        return apply_link(host, message);
    if (message->nlmsg_type == RTM_NEWADDR || message->nlmsg_type == RTM_DELADDR)
        return apply_address(host, message);
    return 0;
}

struct default_route {
    uint32_t interface, metric;
};

static int consider_route(const struct nlmsghdr *message, void *argument)
{
    struct default_route *best = argument, found = {0};
    struct rtmsg route;
    struct netlink_span attributes = netlink_read(message, &route, sizeof(route));
    if (!attributes.bytes || route.rtm_table != RT_TABLE_MAIN || route.rtm_type != RTN_UNICAST ||
        route.rtm_dst_len)
        return 0;
    netlink_get(attributes, RTA_OIF, &found.interface, sizeof(found.interface));
    netlink_get(attributes, RTA_PRIORITY, &found.metric, sizeof(found.metric));
    struct netlink_span hops = netlink_find(attributes, RTA_MULTIPATH);
    if (hops.size >= sizeof(struct rtnexthop))
        memcpy(&found.interface, hops.bytes + offsetof(struct rtnexthop, rtnh_ifindex),
               sizeof(found.interface));
    if (!best->interface || found.metric < best->metric)
        *best = found;
    return 0;
}

static int dump(uint16_t type, uint8_t family, netlink_visitor *visit, void *argument)
{
    struct netlink_message question;
    /* This is the longest of the fixed parts, and each begins with the family. */
    const struct ifinfomsg fixed = {.ifi_family = family};
    netlink_start(&question, type, NLM_F_REQUEST | NLM_F_DUMP, &fixed, sizeof(fixed));
    return netlink_ask(&question, visit, argument);
}

static enum rank rank_of(const struct host_address *address, uint32_t default_interface)
{
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(&address->ip);
    if (address->interface.down)
        return RANK_DOWN;
    if (address_is_loopback(&address->ip))
        return ipv4 ? RANK_LOOPBACK_IPV4 : RANK_LOOPBACK_IPV6;
    if (ipv4)
        return address->interface.index == default_interface ? RANK_PRIMARY : RANK_IPV4;
    return IN6_IS_ADDR_LINKLOCAL(&address->ip) ? RANK_LINK_LOCAL : RANK_IPV6;
}

/* Within a rank the order is the kernel's, which is the same for every process. */
static int sort_addresses(struct host *host, uint32_t default_interface)
{
    struct host_address *sorted = calloc(power_of_two(host->address_count), sizeof(*sorted));
    if (!sorted)
        return refuse(ENOMEM, "there is no memory to list the host's addresses");
    uint32_t count = 0;
    for (enum rank rank = 0; rank < RANK_COUNT; rank++)
        for (uint32_t i = 0; i < host->address_count; i++)
            if (rank_of(&host->addresses[i], default_interface) == rank)
                sorted[count++] = host->addresses[i];
    free(host->addresses);
    host->addresses = sorted;
    return 0;
}

static int list_network(struct host *host)
{
    struct default_route best = {0};
    host->interface_count = host->address_count = 0;
    int error = dump(RTM_GETLINK, AF_UNSPEC, apply, host);
    if (!error)
        error = dump(RTM_GETADDR, AF_UNSPEC, apply, host);
    if (!error)
        error = dump(RTM_GETROUTE, AF_INET, consider_route, &best);
    return error ? error : sort_addresses(host, best.interface);
}

static void choose_primary(struct host *host)
{
    host->primary = address_map((struct in_addr){htonl(INADDR_LOOPBACK)});
    if (!host->netdev[0])
        host->interface = (struct host_interface){"lo", 1, LOOPBACK_MTU, .loopback = true};
    for (uint32_t i = 0; i < host->address_count; i++) {
        const struct host_address *address = &host->addresses[i];
        if (host->netdev[0] ? host_admits(host, address) : !address->interface.down) {
            host->primary = address->ip;
            host->interface = address->interface;
            return;
        }
    }
}

static int scan(struct host *host, const char *netdev)
{
    *host = (struct host){.interface = {.mtu = ETHERNET_MTU, .down = true, .no_carrier = true}};
    snprintf(host->netdev, sizeof(host->netdev), "%s", netdev);
    int error = -EAGAIN;
    for (int attempt = 0; attempt < SCAN_ATTEMPTS && error == -EAGAIN; attempt++)
        error = list_network(host);
    /* What a sandbox denies is done without, but a shortage must not pass for an answer, or this
     * process would see another host than its peers do. */
    if (is_shortage(error)) {
        host_free(host);
        return refuse(-error, "listing the host's network: %s", strerrordesc_np(-error));
    }
    choose_primary(host);
    return 0;
}

void host_free(struct host *host)
{
    free(host->interfaces);
    free(host->addresses);
    memset(host, 0, sizeof(*host));
}

int host_scan(struct host *host, const char *netdev)
{
    int error = scan(host, netdev);
    if (error || !netdev[0] || host->interface.index)
        return error;
    host_free(host);
    return refuse(ENODEV, "this host has no network interface called \"%s\"", netdev);
}

int host_rescan(struct host *host)
{
    struct host now;
    int error = scan(&now, host->netdev);
    if (error)
        return error;
    now.primary = host->primary;
    host_free(host);
    *host = now;
    return 0;
}

int host_monitor_open(void)
{
    const struct sockaddr_nl groups = {
        .nl_family = AF_NETLINK,
        .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
    };
    int fd = fd_keep(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) == 0)
        return fd;
    int error = refuse_errno("watching the host's network");
    fd_close(fd);
    return error;
}

static int read_changes(int monitor, char *buffer, struct host *host,
                        void (*changed)(struct host *host))
{
    for (ssize_t size; (size = recv(monitor, buffer, NETLINK_DATAGRAM_SIZE, 0)) > 0;) {
        struct netlink_span datagram = {buffer, (size_t)size};
        for (const struct nlmsghdr *message; (message = netlink_next(&datagram));) {
            int error = apply(message, host);
            if (error)
                return error;
            changed(host);
        }
    }
    return errno == EAGAIN ? 0 : refuse_errno("hearing of changes to the host's network");
}

int host_monitor_read(int monitor, struct host *host, void (*changed)(struct host *host))
{
    char byte;
    if (recv(monitor, &byte, sizeof(byte), MSG_PEEK) < 0)
        return errno == EAGAIN ? 0 : refuse_errno("hearing of changes to the host's network");
    char *buffer = malloc(NETLINK_DATAGRAM_SIZE);
    int error = buffer ? read_changes(monitor, buffer, host, changed)
                       : refuse(ENOMEM, "there is no memory to follow the host's network");
    free(buffer);
    return error;
}
