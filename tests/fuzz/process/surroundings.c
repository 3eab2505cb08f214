#include "surroundings.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "os/fd.h"
#include "os/neighbour.h"
#include "transport/node.h"
#include "transport/roce/roce.h"

__typeof__(host_scan) __wrap_host_scan;
__typeof__(roce_create) __wrap_roce_create;
__typeof__(node_connect) __wrap_node_connect, __real_node_connect;
__typeof__(host_monitor_open) __wrap_host_monitor_open;
__typeof__(routing_find) __wrap_routing_find;
__typeof__(routing_defaults_to_ipv6_only) __wrap_routing_defaults_to_ipv6_only;
__typeof__(neighbour_is_known) __wrap_neighbour_is_known;
__typeof__(neighbour_probe_start) __wrap_neighbour_probe_start;
__typeof__(neighbour_probe_result) __wrap_neighbour_probe_result;
__typeof__(neighbour_wait) __wrap_neighbour_wait;

#define INTERFACE 2

/* By descriptor: the last byte of the address. */
static uint8_t probed[1024];

struct in6_addr surroundings_address(int family, uint8_t last_byte)
{
    if (family == AF_INET)
        return (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 198, 51, 100, last_byte}};
    return (struct in6_addr){.s6_addr = {0x20, 0x01, 0x0d, 0xb8, [15] = last_byte}};
}

void surroundings_describe(struct host *host)
{
    static struct host_interface interface = {.name = "eth0", .index = INTERFACE, .mtu = 1500};
    static struct host_address addresses[3];
    const struct in6_addr link_local = {.s6_addr = {0xfe, 0x80, [15] = ADDRESS_LISTED}};
    addresses[0] =
        (struct host_address){surroundings_address(AF_INET, ADDRESS_LISTED), 24, interface};
    addresses[1] =
        (struct host_address){surroundings_address(AF_INET6, ADDRESS_LISTED), 32, interface};
    addresses[2] = (struct host_address){link_local, 64, interface};
    *host = (struct host){"",         interface, addresses[0].ip, 1, ARRAY_SIZE(addresses),
                          &interface, addresses};
}

int __wrap_host_monitor_open(void)
{
    return -EACCES;
}

int __wrap_host_scan(struct host *host, const char *netdev)
{
    (void)netdev;
    surroundings_describe(host);
    return 0;
}

int __wrap_roce_create(struct ib_transport *ib, roce_bounce_handler *bounced, struct roce **roce)
{
    (void)ib, (void)bounced;
    *roce = NULL;
    return 0;
}

/* The fabric has no other process, and finding that out takes a socket for each node. */
int __wrap_node_connect(const struct hca *hca, uint32_t node, pid_t *pid)
{
    bool may_exist = node == hca->node || !list_is_empty(&hca->xrcds);
    return may_exist ? __real_node_connect(hca, node, pid) : -ECONNREFUSED;
}

int __wrap_routing_find(struct ip_route *route)
{
    if (route->destination.s6_addr[15] == ADDRESS_UNROUTED)
        return refuse(ENETUNREACH, "there is no route");
    if (address_is_wildcard(&route->source))
        route->source = surroundings_address(address_family(&route->destination), ADDRESS_LISTED);
    route->interface = INTERFACE;
    route->next_hop = route->destination;
    route->hop_limit = DEFAULT_HOP_LIMIT;
    route->local = route->destination.s6_addr[15] == ADDRESS_UNLISTED;
    return 0;
}

bool __wrap_routing_defaults_to_ipv6_only(void)
{
    return false;
}

bool __wrap_neighbour_is_known(const struct ip_route *route, uint8_t mac[MAC_SIZE])
{
    (void)route, (void)mac;
    return false;
}

int __wrap_neighbour_wait(const struct ip_route *route, uint64_t timeout)
{
    (void)timeout;
    return route->destination.s6_addr[15] == ADDRESS_ANSWERS ? 0 : neighbour_refuse_silent(route);
}

int __wrap_neighbour_probe_start(const struct ip_route *route)
{
    int probe = fd_keep(eventfd(0, EFD_CLOEXEC));
    if (probe < 0)
        return refuse_errno("eventfd");
    probed[probe % ARRAY_SIZE(probed)] = route->destination.s6_addr[15];
    return probe;
}

int __wrap_neighbour_probe_result(int probe)
{
    uint8_t behaviour = probed[probe % ARRAY_SIZE(probed)];
    if (behaviour == ADDRESS_ANSWERS)
        return 0;
    return behaviour == ADDRESS_ABSENT ? -EHOSTUNREACH : -EINPROGRESS;
}
