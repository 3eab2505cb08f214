#include "core/interfaces.h"

#include "core/hca.h"

/* The most that IPv6, UDP and the transport headers add to a payload. */
#define ROCE_OVERHEAD 96
/* However many addresses the host has, loopback keeps this many places in a GID table. */
#define LOOPBACK_PLACES 2

static bool port_owns(const struct port *port, uint32_t interface)
{
    for (uint32_t i = 0; i < port->owned_count; i++)
        if (port->owned[i] == interface)
            return true;
    return false;
}

static const struct port *owner_of(const struct hca *hca, uint32_t interface)
{
    const struct port *port;
    for (uint32_t i = 0; (port = hca_port(hca, i)) && !port_owns(port, interface); i++)
        continue;
    return port;
}

static void forget_deleted(struct port *port, const struct host *host)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < port->owned_count; i++)
        if (host_find_interface(host, port->owned[i]))
            port->owned[kept++] = port->owned[i];
    port->owned_count = kept;
}

/* Each device gets one interface before any gets a second, on its next port. */
static struct port *port_with_fewest(const struct hca *hca)
{
    struct port *best = &hca->devices[0].ports[0];
    for (uint32_t number = 0; number < hca->settings.ports; number++)
        for (uint32_t i = 0; i < hca->settings.devices; i++)
            if (hca->devices[i].ports[number].owned_count < best->owned_count)
                best = &hca->devices[i].ports[number];
    return best;
}

/* A cluster's cabling is known, and holds for a process that starts while a link is down. */
static void take_rail(struct port *port, const struct host *host)
{
    if (!port->place.host)
        return;
    const struct rail_name name = cluster_rail_name(port->place.rail);
    for (uint32_t i = 0; i < host->interface_count && !port->owned_count; i++) {
        const struct host_interface *interface = &host->interfaces[i];
        if (strcmp(interface->name, name.text) == 0 &&
            !owner_of(port->device->hca, interface->index)) {
            port->owned[port->owned_count++] = interface->index;
            port->dedicated = true;
        }
    }
}

static void deal_interfaces(const struct hca *hca)
{
    const struct host *host = &hca->host;
    for (uint32_t i = 0; i < hca->settings.devices * hca->settings.ports; i++) {
        forget_deleted(hca_port(hca, i), host);
        take_rail(hca_port(hca, i), host);
    }
    for (uint32_t i = 0; i < host->address_count; i++) {
        const struct host_address *address = &host->addresses[i];
        const struct host_interface *interface = &address->interface;
        if (interface->loopback || interface->no_carrier || IN6_IS_ADDR_LINKLOCAL(&address->ip) ||
            owner_of(hca, interface->index))
            continue;
        struct port *port = port_with_fewest(hca);
        port->dedicated = true;
        if (port->owned_count < ARRAY_SIZE(port->owned))
            port->owned[port->owned_count++] = interface->index;
    }
}

/* Every port has loopback. One that has been dealt nothing has everything, so that it can be used
 * on a host with few interfaces, and the first has whatever has not been dealt. */
static bool port_wants(const struct port *port, const struct host_address *address)
{
    const struct hca *hca = port->device->hca;
    uint32_t interface = address->interface.index;
    if (hca->host.netdev[0])
        return host_admits(&hca->host, address);
    if (port_owns(port, interface))
        return true;
    return !address->interface.down && (!port->dedicated || address->interface.loopback ||
                                        (port == hca_port(hca, 0) && !owner_of(hca, interface)));
}

static int find_entry(const struct port *port, const union ibv_gid *gid, uint32_t interface)
{
    for (uint32_t i = 0; i < port->gid_count; i++)
        if (gid_equal(&port->gids[i].gid, gid) && port_gid_is_used(port, i) &&
            (!interface || port->gids[i].interface.index == interface))
            return (int)i;
    return -1;
}

/* Returns whether there was a place for it. */
static bool add_gid(struct port *port, const struct host_address *address)
{
    uint32_t index = 0, room = GID_TABLE_SIZE;
    room -= address_is_loopback(&address->ip) ? 0 : LOOPBACK_PLACES;
    while (port_gid_is_used(port, index))
        index++;
    if (index >= room)
        return false;
    port->gids[index] = (struct gid_entry){
        .gid = gid_from_ip(&address->ip),
        .type = hca_is_iwarp(port->device->hca) ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2,
        .interface = address->interface,
    };
    port->gid_count = max_u32(port->gid_count, index + 1);
    return true;
}

/* Traffic within the host needs no interface, so a loopback GID outlives its address. */
static bool remove_stale_gids(struct port *port, const struct host *host)
{
    bool changed = false;
    for (uint32_t i = 0; i < port->gid_count; i++) {
        struct gid_entry *entry = &port->gids[i];
        const struct in6_addr ip = gid_to_ip(&entry->gid);
        if (!port_gid_is_used(port, i))
            continue;
        const struct host_address *address = host_find_address(host, &ip, entry->interface.index);
        if (address) {
            entry->interface = address->interface;
        } else if (!address_is_loopback(&ip)) {
            *entry = (struct gid_entry){0};
            changed = true;
        }
    }
    return changed;
}

/* VLANs share the link-local address of their parent, and each has an entry for it, as on Linux. */
static bool add_new_gids(struct port *port, const struct host *host)
{
    bool changed = false;
    for (uint32_t i = 0; i < host->address_count; i++) {
        const struct host_address *address = &host->addresses[i];
        const union ibv_gid gid = gid_from_ip(&address->ip);
        uint32_t scope = IN6_IS_ADDR_LINKLOCAL(&address->ip) ? address->interface.index : 0;
        if (find_entry(port, &gid, scope) < 0 && port_wants(port, address))
            changed |= add_gid(port, address);
    }
    if (!port->gid_count)
        add_gid(port, &(struct host_address){.ip = host->primary, .interface = host->interface});
    return changed;
}

static const struct host_interface *main_interface(const struct port *port, const struct host *host)
{
    if (port->owned_count)
        return host_find_interface(host, port->owned[0]);
    for (uint32_t i = 0; i < port->gid_count && !host->netdev[0]; i++)
        if (port_gid_is_used(port, i))
            return &port->gids[i].interface;
    return &host->interface;
}

static bool has_carrier(const struct port *port, const struct host *host)
{
    if (host->netdev[0])
        return !host->interface.no_carrier;
    for (uint32_t i = 0; i < port->owned_count; i++)
        if (!host_find_interface(host, port->owned[i])->no_carrier)
            return true;
    return !port->dedicated;
}

enum ibv_mtu interfaces_path_mtu(const struct hca *hca, uint32_t bytes)
{
    uint32_t room = max_u32(bytes, ROCE_OVERHEAD) - ROCE_OVERHEAD;
    return mtu_within(min_u32(room, hca->settings.limits.max_mtu));
}

void interfaces_follow(struct hca *hca)
{
    const struct host *host = &hca->host;
    bool ethernet = hca->settings.link != LINK_IB;
    if (ethernet && hca_port(hca, 1) && !host->netdev[0])
        deal_interfaces(hca);
    struct port *port;
    for (uint32_t i = 0; (port = hca_port(hca, i)); i++) {
        port->interface = host->interface;
        if (!ethernet)
            continue;
        port->dedicated |= host->netdev[0] != '\0';
        bool changed = remove_stale_gids(port, host);
        changed |= add_new_gids(port, host);
        port->interface = *main_interface(port, host);
        port->active_mtu = interfaces_path_mtu(hca, port->interface.mtu);
        port_set_carrier(port, has_carrier(port, host));
        if (changed)
            device_raise(port->device, IBV_EVENT_GID_CHANGE, port->number);
    }
}

struct port *interfaces_find_gid(const struct hca *hca, const union ibv_gid *gid,
                                 uint32_t interface, uint8_t *index)
{
    struct port *best = NULL, *port;
    int best_merit = -1;
    for (uint32_t i = 0; (port = hca_port(hca, i)); i++) {
        int found = find_entry(port, gid, interface);
        if (found < 0)
            continue;
        int merit =
            port_owns(port, port->gids[found].interface.index) ? 2 : port->state == IBV_PORT_ACTIVE;
        if (merit > best_merit) {
            best = port;
            best_merit = merit;
            *index = (uint8_t)found;
        }
    }
    return best;
}

bool interfaces_have_address(const struct hca *hca, uint16_t lid, const union ibv_gid *gid)
{
    const struct in6_addr ip = gid_to_ip(gid);
    const struct port *port;
    for (uint32_t i = 0; (port = hca_port(hca, i)); i++)
        if (port->lid ? port_has_lid(port, lid) : port_find_gid(port, gid) >= 0)
            return true;
    return host_find_address(&hca->host, &ip, 0) || address_is_loopback(&ip);
}

struct port *interfaces_find_name(const struct hca *hca, const char *name)
{
    struct port *port;
    for (uint32_t i = 0; (port = hca_port(hca, i)); i++) {
        for (uint32_t j = 0; j < port->gid_count; j++) {
            const struct gid_entry *entry = &port->gids[j];
            if (!entry->interface.loopback && strcmp(entry->interface.name, name) == 0)
                return interfaces_find_gid(hca, &entry->gid, entry->interface.index, &(uint8_t){0});
        }
        if (!port->interface.loopback && strcmp(port->interface.name, name) == 0)
            return port;
    }
    return NULL;
}

uint32_t interfaces_bound_egress(const struct port *port, const union ibv_gid *source,
                                 const struct in6_addr *destination)
{
    const struct in6_addr ip = gid_to_ip(source);
    int index = port_find_gid(port, source);
    if (index < 0)
        return 0;
    const struct host_interface *interface = &port->gids[index].interface;
    bool bound = interfaces_need_link(&ip, destination) ||
                 (!interface->loopback && !address_is_loopback(destination) &&
                  !host_find_address(&port->device->hca->host, destination, 0));
    return bound ? interface->index : 0;
}

struct port *interfaces_default_port(const struct hca *hca)
{
    struct port *port;
    for (uint32_t i = 0; (port = hca_port(hca, i)); i++)
        if (port->state == IBV_PORT_ACTIVE)
            return port;
    return hca_port(hca, 0);
}
