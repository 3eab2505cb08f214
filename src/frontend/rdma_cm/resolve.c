/* Binding, and resolving a destination to the port and source address that reach it. */
#include "frontend/rdma_cm/id.h"

#include <string.h>

#include "core/subnet.h"
#include "device/cm_ports.h"
#include "device/network.h"

static struct cm_address wildcard_of(const struct cm_address *like)
{
    struct cm_address address = {.family = like->family, .scope = like->scope};
    if (IN6_IS_ADDR_V4MAPPED(&like->ip))
        address.ip = address_map((struct in_addr){INADDR_ANY});
    return address;
}

static struct in6_addr loopback_of(const struct in6_addr *like)
{
    return IN6_IS_ADDR_V4MAPPED(like) ? address_map((struct in_addr){htonl(INADDR_LOOPBACK)})
                                      : in6addr_loopback;
}

static bool is_mapped(const struct cm_address *address)
{
    return address->family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->ip);
}

static int refuse_mapped(int error, const struct cm_address *address)
{
    return refuse(error, "rdma_cm takes no IPv4-mapped address: give %s as AF_INET",
                  address_format(&address->ip).text);
}

static int id_bind(struct id *id, const struct cm_address *address)
{
    struct cm_endpoint *endpoint = &id->endpoint;
    if (id->state != ID_IDLE)
        return id_refuse_state(id);
    if (address->family == AF_IB && hca_is_iwarp(endpoint->hca))
        return refuse(EAFNOSUPPORT, "iWARP has no AF_IB addresses");
    if (is_mapped(address))
        return refuse_mapped(EADDRNOTAVAIL, address);
    endpoint->local = *address;
    if (!id->family_only_set && address->family == AF_INET6 &&
        (address->port || address_is_wildcard(&address->ip)))
        endpoint->family_only = routing_defaults_to_ipv6_only();
    /* As on Linux, loopback names no device. libfabric binds to it to ask for every interface. */
    bool names_device = !address_is_wildcard(&address->ip) && !address_is_loopback(&address->ip);
    int error = names_device ? address_locate(endpoint) : 0;
    if (!error)
        error = cm_ports_bind(endpoint);
    if (!error && id->channel->manager->bind)
        error = id->channel->manager->bind(endpoint);
    if (error) {
        cm_ports_release(endpoint);
        endpoint->local = (struct cm_address){0};
        endpoint->port_number = 0;
        return error;
    }
    id->state = ID_BOUND;
    return 0;
}

int id_bind_wildcard(struct id *id)
{
    return id_bind(id, &(struct cm_address){AF_INET, address_map((struct in_addr){0}), 0, 0});
}

static int bind_to_user_address(struct id *id, const void *user, size_t size)
{
    if (id->state != ID_IDLE)
        return id_refuse_state(id);
    device_refresh(id->endpoint.hca->devices);
    struct cm_address address;
    int error = address_from_user(&address, &id->endpoint.port_space, user, size);
    return error ? error : id_bind(id, &address);
}

int command_bind_ip(struct call *call)
{
    return bind_to_user_address(call->id, &call->in.bind_ip.addr, 0);
}

int command_bind(struct call *call)
{
    const struct rdma_ucm_bind *in = &call->in.bind;
    if (in->reserved || !in->addr_size)
        return refuse(EINVAL, "the address is empty, or a reserved field is set");
    return bind_to_user_address(call->id, &in->addr, in->addr_size);
}

void id_finish_resolving(struct id *id, int status)
{
    list_remove(&id->neighbour_link);
    id->state = status ? ID_BOUND : ID_ADDRESS_RESOLVED;
    if (!status)
        path_set_destination(&id->endpoint);
    event_report_status(id, status ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED,
                        status);
}

/* Narrows a wildcard `source` to the address that reaches `destination`. */
static int find_source(struct hca *hca, const struct cm_address *destination, bool on_this_host,
                       struct cm_address *source)
{
    if (!address_is_wildcard(&source->ip))
        return 0;
    if (on_this_host) {
        source->ip = destination->ip;
        return 0;
    }
    if (destination->family == AF_IB) {
        source->ip = gid_to_ip(&hca->devices[0].ports[0].gids[0].gid);
        return 0;
    }
    struct ip_route route = {.destination = destination->ip, .interface = destination->scope};
    int error = routing_find(&route);
    if (!error && address_is_wildcard(&route.source))
        return refuse(EADDRNOTAVAIL, "this host has no address from which to reach %s",
                      address_format(&destination->ip).text);
    if (!error)
        source->ip = route.source;
    return error;
}

static int check_reach(const struct hca *hca, const struct cm_address *destination)
{
    if (subnet_spans_cluster(hca))
        return address_find_in_subnet(hca, destination).host
                   ? 0
                   : refuse(EHOSTUNREACH, "no host of the cluster has that address");
    if (hca->settings.link == LINK_IB)
        return refuse(EHOSTUNREACH, "--link ib reaches only this host, except with the fabric, "
                                    "devices and ports of a `softhca cluster --link ib`; --link "
                                    "roce reaches others");
    if (hca->settings.local)
        return refuse(EHOSTUNREACH, "--local reaches only this host");
    return 0;
}

/* On Linux no RoCE device has a loopback address, so only loopback can be reached from one. IPv4's
 * routing refuses another host before any device is looked for. */
static int check_source(const struct cm_endpoint *endpoint, bool on_this_host)
{
    const struct cm_address *source = &endpoint->local;
    if (endpoint->hca->settings.link != LINK_ROCE || source->family == AF_IB ||
        !address_is_loopback(&source->ip) || address_is_loopback(&endpoint->remote.ip) ||
        (source->family == AF_INET && !on_this_host))
        return 0;
    return refuse(ENODEV, "the source %s is a loopback address, and the destination is not",
                  address_format(&source->ip).text);
}

static int route_to_other_host(struct id *id, uint32_t timeout_ms)
{
    const struct cm_endpoint *endpoint = &id->endpoint;
    int status = check_reach(endpoint->hca, &endpoint->remote);
    if (status || endpoint->remote.family == AF_IB || subnet_spans_cluster(endpoint->hca)) {
        id_finish_resolving(id, status);
        return 0;
    }
    int error = network_route(endpoint_port(endpoint), endpoint->gid_index, &endpoint->remote.ip,
                              &id->route);
    return error ? error : neighbour_await(id, timeout_ms * MILLISECOND);
}

/* What Linux finds out at once fails the call. The rest is an event. */
static int resolve(struct id *id, struct cm_address source, struct cm_address destination,
                   uint32_t timeout_ms)
{
    struct cm_endpoint *endpoint = &id->endpoint;
    struct hca *hca = endpoint->hca;
    if (address_is_wildcard(&destination.ip))
        destination.ip = address_is_wildcard(&source.ip) ? loopback_of(&source.ip) : source.ip;
    bool on_this_host = address_is_on_this_host(hca, &destination);
    int error = find_source(hca, &destination, on_this_host, &source);
    if (error)
        return error;

    const struct cm_address bound = endpoint->local;
    endpoint->remote = destination;
    endpoint->local = source;
    int status = check_source(endpoint, on_this_host);
    if (!status)
        status = address_locate(endpoint);
    if (status) {
        endpoint->local = bound;
        event_report_status(id, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
        return 0;
    }
    if (id->state == ID_IDLE && (error = id_bind(id, &source)))
        return error;
    id->route = (struct ip_route){0};
    if (doom_resolution(id, FAULT_ADDR_ERROR)) {
        id_finish_resolving(id, -ETIMEDOUT);
        return 0;
    }
    if (!on_this_host && !address_is_multicast(&destination.ip))
        return route_to_other_host(id, timeout_ms);
    id_finish_resolving(id, 0);
    return 0;
}

/* `user_source` is NULL if the program gives none. */
static int resolve_user_addresses(struct id *id, const void *user_source, size_t source_size,
                                  const void *user_destination, size_t destination_size,
                                  uint32_t timeout_ms)
{
    struct cm_endpoint *endpoint = &id->endpoint;
    if (id->state != ID_IDLE && id->state != ID_BOUND)
        return id_refuse_state(id);
    device_refresh(endpoint->hca->devices);
    struct cm_address destination;
    int error =
        address_from_user(&destination, &endpoint->port_space, user_destination, destination_size);
    if (!error && user_source && id->state == ID_IDLE)
        error = bind_to_user_address(id, user_source, source_size);
    if (error)
        return error;
    struct cm_address source = id->state == ID_BOUND ? endpoint->local : wildcard_of(&destination);
    if (source.family != destination.family)
        return refuse(EINVAL, "the source address has family %u, and the destination %u",
                      source.family, destination.family);
    if (is_mapped(&destination))
        return refuse_mapped(ENETUNREACH, &destination);
    source.scope = source.scope ? source.scope : destination.scope;
    return resolve(id, source, destination, timeout_ms);
}

int command_resolve_ip(struct call *call)
{
    const struct rdma_ucm_resolve_ip *in = &call->in.resolve_ip;
    return resolve_user_addresses(call->id, in->src_addr.sin6_family ? &in->src_addr : NULL, 0,
                                  &in->dst_addr, 0, in->timeout_ms);
}

int command_resolve_addr(struct call *call)
{
    const struct rdma_ucm_resolve_addr *in = &call->in.resolve_addr;
    if (in->reserved || !in->dst_size)
        return refuse(EINVAL, "the destination is empty, or a reserved field is set");
    return resolve_user_addresses(call->id, in->src_size ? &in->src_addr : NULL, in->src_size,
                                  &in->dst_addr, in->dst_size, in->timeout_ms);
}

/* The subnet administrator takes no registrations, so it has no service to find. */
int command_resolve_ib_service(struct call *call)
{
    struct id *id = call->id;
    int error = id->state == ID_BOUND ? id_require_device(id) : id_refuse_state(id);
    if (error)
        return error;
    if (id->endpoint.hca->settings.link != LINK_IB)
        return refuse(EOPNOTSUPP,
                      "only InfiniBand has a subnet administrator to ask for a service");
    cause_set("no service is registered with the subnet administrator");
    event_report_status(id, (enum rdma_cm_event_type)EVENT_ADDRINFO_ERROR, -ENOENT);
    return 0;
}
