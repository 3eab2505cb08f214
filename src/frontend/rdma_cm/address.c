/* Socket addresses to and from the program, and which port of which device has one. */
#include "frontend/rdma_cm/id.h"

#include <infiniband/ib.h>
#include <string.h>

#include "core/interfaces.h"
#include "core/subnet.h"
#include "os/routing.h"
#include "wire/mad_cm.h"

union user_address {
    union socket_address ip;
    struct sockaddr_ib ib;
};

static uint16_t size_of_family(sa_family_t family)
{
    return family == AF_INET    ? sizeof(struct sockaddr_in)
           : family == AF_INET6 ? sizeof(struct sockaddr_in6)
           : family == AF_IB    ? sizeof(struct sockaddr_ib)
                                : 0;
}

/* A service ID holds a port space and a port. RDMA_PS_IB may name the other spaces too. */
static int take_service_id(struct cm_address *address, enum rdma_port_space *port_space,
                           uint64_t service_id, uint64_t mask)
{
    address->port = (uint16_t)(service_id & mask);
    mask &= RDMA_IB_IP_PS_MASK;
    const enum rdma_port_space spaces[] = {*port_space, RDMA_PS_TCP, RDMA_PS_UDP};
    size_t count = *port_space == RDMA_PS_IB ? ARRAY_SIZE(spaces) : 1;
    for (size_t i = 0; i < count; i++) {
        if (((service_id ^ cm_service_id(spaces[i], 0)) & mask) == 0) {
            *port_space = spaces[i];
            return 0;
        }
    }
    return refuse(EPROTONOSUPPORT, "service ID %#llx is not in port space %#x",
                  (unsigned long long)service_id, *port_space);
}

int address_from_user(struct cm_address *address, enum rdma_port_space *port_space,
                      const void *user, size_t size)
{
    union user_address copy;
    memcpy(&copy.ip.any.sa_family, user, sizeof(sa_family_t));
    sa_family_t family = copy.ip.any.sa_family;
    size_t needed = size_of_family(family);
    if (!needed || (size ? size != needed : needed > sizeof(struct sockaddr_in6)))
        return refuse(EINVAL, "an address of family %u and %zu bytes is not IPv4, IPv6 or AF_IB",
                      family, size);
    memcpy(&copy, user, needed);
    *address = (struct cm_address){.family = family};
    if (family == AF_IB) {
        memcpy(&address->ip, &copy.ib.sib_addr, sizeof(address->ip));
        uint64_t service_id = be64toh(copy.ib.sib_sid), mask = be64toh(copy.ib.sib_sid_mask);
        return take_service_id(address, port_space, service_id,
                               mask || !service_id ? mask : UINT64_MAX);
    }
    address->ip = address_ip(&copy.ip);
    address->port = address_port(&copy.ip);
    if (IN6_IS_ADDR_LINKLOCAL(&address->ip)) {
        address->scope = copy.ip.ipv6.sin6_scope_id;
        if (!address->scope)
            return refuse(EINVAL, "the link-local address %s names no interface",
                          address_format(&address->ip).text);
    }
    return 0;
}

uint16_t address_to_user(const struct cm_address *address, enum rdma_port_space port_space,
                         void *user, size_t room)
{
    union user_address copy;
    memset(&copy, 0, sizeof(copy));
    if (address->family == AF_IB) {
        copy.ib.sib_family = AF_IB;
        copy.ib.sib_pkey = htons(UINT16_MAX);
        copy.ib.sib_sid = htobe64(cm_service_id(port_space, address->port));
        copy.ib.sib_sid_mask = UINT64_MAX;
        memcpy(&copy.ib.sib_addr, &address->ip, sizeof(address->ip));
    } else if (address->family == AF_INET) {
        address_make(&copy.ip, &address->ip, address->port, 0);
    } else {
        copy.ip.ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                             .sin6_port = htons(address->port),
                                             .sin6_addr = address->ip,
                                             .sin6_scope_id = address->scope};
    }
    uint16_t size = size_of_family(address->family);
    if (size <= room)
        memcpy(user, &copy, size);
    return size;
}

static void place(struct cm_endpoint *endpoint, const struct port *port, uint8_t gid_index)
{
    endpoint->device_index = (uint8_t)port->device->index;
    endpoint->port_number = port->number;
    endpoint->gid_index = gid_index;
    struct cm_path *path = &endpoint->path;
    memcpy(&path->source_gid, &port->gids[gid_index].gid, sizeof(path->source_gid));
    path->source_lid = port->lid ? port->lid : LID_PERMISSIVE;
    path->global = !port->lid;
    path->pkey = port->pkeys[0];
}

struct cluster_place address_find_in_subnet(const struct hca *hca, const struct cm_address *address)
{
    const union ibv_gid gid = gid_from_ip(&address->ip);
    if (address->family == AF_IB || !subnet_spans_cluster(hca))
        return subnet_find_gid(hca, &gid);
    return cluster_find_address(hca->settings.cluster->plan, &address->ip);
}

/* On Ethernet an address is a GID. On InfiniBand a cluster's address stands for the port of its
 * rail, and the first port has all others. */
static bool try_to_place(struct cm_endpoint *endpoint)
{
    struct hca *hca = endpoint->hca;
    const struct cm_address *local = &endpoint->local;
    const union ibv_gid gid = gid_from_ip(&local->ip);
    bool is_gid = hca->settings.link != LINK_IB || local->family == AF_IB;
    uint8_t index = 0;
    const struct port *port = is_gid ? interfaces_find_gid(hca, &gid, local->scope, &index) : NULL;
    const struct host_address *own = host_find_address(&hca->host, &local->ip, local->scope);
    const struct cluster_place rail = address_find_in_subnet(hca, local);
    if (!port && own && rail.host)
        port = subnet_own_port(hca, rail.rail);
    if (!port &&
        (address_is_loopback(&local->ip) || (!is_gid && own && host_admits(&hca->host, own)))) {
        port = interfaces_default_port(hca);
        while (index + 1U < port->gid_count && !port_gid_is_used(port, index))
            index++;
    }
    if (port)
        place(endpoint, port, index);
    return port;
}

int address_locate(struct cm_endpoint *endpoint)
{
    if (try_to_place(endpoint))
        return 0;
    const struct cm_address *local = &endpoint->local;
    const char *netdev = endpoint->hca->settings.netdev;
    struct address_text name = address_format(&local->ip);
    if (!address_is_on_this_host(endpoint->hca, local))
        return refuse(EADDRNOTAVAIL, "%s is not an address of this host", name.text);
    if (netdev[0])
        return refuse(ENODEV, "%s is not on the device's interface, %s; --netdev chooses another",
                      name.text, netdev);
    return refuse(ENODEV,
                  "%s has no GID: its interface is down, or the table of %d is full and --netdev "
                  "must choose",
                  name.text, GID_TABLE_SIZE);
}

/* Only the route tells: net.ipv4.ip_nonlocal_bind lets bind() take any address. */
bool address_is_on_this_host(struct hca *hca, const struct cm_address *address)
{
    const union ibv_gid gid = gid_from_ip(&address->ip);
    if (address_is_loopback(&address->ip))
        return true;
    if (address->family == AF_IB)
        return interfaces_find_gid(hca, &gid, 0, &(uint8_t){0});
    struct ip_route route = {.destination = address->ip, .interface = address->scope};
    return host_find_address(&hca->host, &address->ip, address->scope) ||
           (routing_find(&route) == 0 && route.local);
}
