#include "core/subnet.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/transport.h"

/* A GUID is the maker's OUI, zeros, the host's number, the device's and the port's. */
#define GUID_MAKER_MASK (~UINT64_C(0) << 40)
#define HOST_SHIFT      8
#define DEVICE_SHIFT    4

_Static_assert(sizeof(((struct cluster_port *)0)->pkeys) == sizeof(((struct port *)0)->pkeys) &&
                   sizeof(((struct cluster_port *)0)->description) == NODE_DESCRIPTION_SIZE,
               "the cluster holds what a port and a device do");
_Static_assert(NODE_LAST < CLUSTER_MAX_NODES, "the cluster holds every node");

static const struct cluster_plan *plan_of(const struct hca *hca)
{
    return hca->settings.cluster->plan;
}

static struct cluster_port *shared_of(const struct port *port)
{
    return cluster_port_at(port->device->hca->settings.cluster, port->place);
}

static struct cluster_place place_of(const struct hca *hca, uint32_t index)
{
    uint32_t rails = cluster_rail_count(plan_of(hca));
    return index < subnet_switch_size(hca)
               ? (struct cluster_place){index / rails + 1, index % rails}
               : (struct cluster_place){0};
}

struct cluster_place subnet_find_lid(const struct hca *hca, uint16_t lid)
{
    return subnet_spans_cluster(hca) ? place_of(hca, subnet_index_of(lid))
                                     : (struct cluster_place){0};
}

uint16_t subnet_lid_at(const struct hca *hca, struct cluster_place place)
{
    return (uint16_t)((cluster_port_index(plan_of(hca), place.host, place.rail) + 1) << SUBNET_LMC);
}

static uint64_t device_guid(const struct hca *hca, uint32_t host, uint32_t index)
{
    return (hca->devices[0].guid & GUID_MAKER_MASK) | host << HOST_SHIFT | index << DEVICE_SHIFT;
}

union ibv_gid subnet_gid_at(const struct hca *hca, struct cluster_place place)
{
    uint32_t devices = hca->settings.devices;
    union ibv_gid gid = hca->devices[0].ports[0].gids[0].gid;
    gid.global.interface_id =
        htobe64(device_guid(hca, place.host, place.rail % devices) + place.rail / devices + 1);
    return gid;
}

struct cluster_place subnet_find_gid(const struct hca *hca, const union ibv_gid *gid)
{
    struct cluster_place place = {.host = gid->raw[14]};
    if (!subnet_spans_cluster(hca) || place.host < 1 || place.host > plan_of(hca)->host_count)
        return (struct cluster_place){0};
    for (; place.rail < cluster_rail_count(plan_of(hca)); place.rail++) {
        const union ibv_gid own = subnet_gid_at(hca, place);
        if (gid_equal(&own, gid))
            return place;
    }
    return (struct cluster_place){0};
}

static struct port *port_on_rail(const struct hca *hca, const struct device *devices, uint32_t rail)
{
    return &devices[rail % hca->settings.devices].ports[rail / hca->settings.devices];
}

struct port *subnet_own_port(const struct hca *hca, uint32_t rail)
{
    return port_on_rail(hca, hca->devices, rail);
}

bool subnet_is_elsewhere(const struct hca *hca, uint16_t lid)
{
    uint32_t host = subnet_find_lid(hca, lid).host;
    return host ? host != hca->settings.cluster->host
                : lid == SWITCH_LID && subnet_spans_cluster(hca);
}

static bool is_up(const struct cluster_port *shared)
{
    return !shared->disabled && !shared->disabled_at_switch;
}

bool subnet_connects(const struct hca *hca, uint16_t from, uint16_t to)
{
    const struct cluster *cluster = hca->settings.cluster;
    const struct cluster_place ends[] = {subnet_find_lid(hca, from), subnet_find_lid(hca, to)};
    if (subnet_index_of(from) == subnet_index_of(to) || to == LID_PERMISSIVE ||
        from == LID_PERMISSIVE)
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        if (ends[i].host && !is_up(cluster_port_at(cluster, ends[i]))) {
            cause_set("the link of LID %u, on host%u, is disabled", i ? to : from, ends[i].host);
            return false;
        }
    }
    if (!ends[0].host || !cluster_is_cut(cluster->state, ends[0], ends[1]))
        return true;
    cause_set("an injected fault keeps host%u from host%u", ends[0].host, ends[1].host);
    return false;
}

bool subnet_has_qp_at(const struct hca *hca, uint16_t lid, uint32_t qp_number)
{
    if (!subnet_spans_cluster(hca))
        return true;
    uint32_t host = cluster_node_at(hca->settings.cluster, node_of(qp_number)).host;
    if (!host || host == subnet_find_lid(hca, lid).host)
        return true;
    cause_set("QP %#x is on host%u, whose first LID is %u, and the path leads to LID %u", qp_number,
              host, subnet_lid_at(hca, (struct cluster_place){host, 0}), lid);
    return false;
}

static void set_guid(struct port *port, uint64_t guid)
{
    port->guid = guid;
    port->gids[0].gid.global.interface_id = htobe64(guid);
}

void subnet_place_device(struct device *device, uint32_t host)
{
    const struct hca *hca = device->hca;
    device->guid = device_guid(hca, host, device->index);
    device->system_image_guid = device_guid(hca, host, 0);
    snprintf(device->description, sizeof(device->description), "host%u %s", host, device->name);
    for (struct port *port = device->ports; port < device->ports + device->port_count; port++) {
        port->place.host = host;
        port->lid = subnet_lid_at(hca, port->place);
        port->seen.downs = shared_of(port)->downs;
        set_guid(port, device->guid + port->number);
    }
    subnet_follow(device);
}

static bool has_changed(uint32_t *seen, uint32_t count)
{
    bool changed = *seen != count;
    *seen = count;
    return changed;
}

static enum ibv_port_state state_when_up(const struct cluster_port *shared)
{
    uint8_t state = shared->early_state;
    return state == IBV_PORT_INIT || state == IBV_PORT_ARMED ? state : IBV_PORT_ACTIVE;
}

static void follow_port(struct port *port)
{
    const struct cluster_port *shared = shared_of(port);
    port_apply(port, &(struct port_change){
                         .reset_pkey_violations =
                             has_changed(&port->seen.pkey_resets, shared->pkey_counter_resets),
                         .reset_qkey_violations =
                             has_changed(&port->seen.qkey_resets, shared->qkey_counter_resets),
                         .pkeys = shared->has_pkeys ? shared->pkeys : NULL});
    port->disabled = shared->disabled;
    bool up = is_up(shared);
    if (has_changed(&port->seen.downs, shared->downs) || !up)
        port_set_carrier(port, false);
    /* Unless an injected fault keeps it down. */
    if (port->chosen_state != IBV_PORT_DOWN)
        port_set_state(port, state_when_up(shared));
    port_set_carrier(port, up);
}

void subnet_follow(struct device *device)
{
    const struct cluster_port *first = shared_of(&device->ports[0]);
    if (first->has_description)
        memcpy(device->description, first->description, NODE_DESCRIPTION_SIZE);
    for (uint8_t i = 0; i < device->port_count; i++)
        follow_port(&device->ports[i]);
}

static void announce(struct port *port)
{
    struct hca *hca = port->device->hca;
    subnet_follow(port->device);
    if (hca->ops->announce_change)
        hca->ops->announce_change(hca, port->place.host);
}

/* A link that was not up does not go down again. */
static void set_link_state(struct cluster_port *shared, atomic_bool *end, enum ibv_port_state state)
{
    if (state == IBV_PORT_NOP)
        return;
    bool was_up = is_up(shared);
    if (state != IBV_PORT_DOWN)
        shared->early_state = state == IBV_PORT_ACTIVE ? 0 : (uint8_t)state;
    *end = state == IBV_PORT_DOWN;
    shared->downs += was_up && state == IBV_PORT_DOWN;
}

void subnet_publish_port(struct port *port, const struct port_change *change)
{
    struct cluster_port *shared = shared_of(port);
    if (!change->state && !change->pkeys && !change->reset_pkey_violations &&
        !change->reset_qkey_violations)
        return;
    shared->pkey_counter_resets += change->reset_pkey_violations;
    shared->qkey_counter_resets += change->reset_qkey_violations;
    if (change->pkeys) {
        memcpy(shared->pkeys, change->pkeys, sizeof(shared->pkeys));
        shared->has_pkeys = true;
    }
    set_link_state(shared, &shared->disabled, change->state);
    announce(port);
}

void subnet_publish_description(struct device *device, const char *description)
{
    struct cluster_port *shared = shared_of(&device->ports[0]);
    memcpy(shared->description, description, sizeof(shared->description));
    shared->has_description = true;
    announce(&device->ports[0]);
}

void subnet_publish_switch_port(struct port *port, enum ibv_port_state state)
{
    set_link_state(shared_of(port), &shared_of(port)->disabled_at_switch, state);
    announce(port);
}

/* The switch's device, and then those of each host, this one's included. */
static uint32_t image_count(const struct hca *hca)
{
    return 1 + plan_of(hca)->host_count * hca->settings.devices;
}

static void make_switch(struct device *device)
{
    struct port *port = &device->ports[0];
    device->guid = device->system_image_guid = device_guid(device->hca, 0, 1);
    device->switch_size = (uint8_t)subnet_switch_size(device->hca);
    snprintf(device->description, sizeof(device->description), "softhca switch");
    port->place = (struct cluster_place){0};
    port->number = port->lmc = 0;
    port->lid = SWITCH_LID;
    port->capabilities &= ~(uint32_t)(IBV_PORT_CM_SUP | IBV_PORT_AUTO_MIGR_SUP);
    port->capabilities |= IBV_PORT_SM;
    set_guid(port, device->guid);
}

int subnet_prepare_images(struct hca *hca)
{
    if (hca->images || !subnet_spans_cluster(hca))
        return 0;
    uint32_t devices = hca->settings.devices;
    hca->images = calloc(image_count(hca), sizeof(*hca->images));
    int error = hca->images ? device_init(&hca->images[0], hca, 0)
                            : refuse(ENOMEM, "there is no memory for an image of the subnet");
    if (!error)
        make_switch(&hca->images[0]);
    for (uint32_t i = 0; !error && i + 1 < image_count(hca); i++)
        if (!(error = device_init(&hca->images[i + 1], hca, i % devices)))
            subnet_place_device(&hca->images[i + 1], i / devices + 1);
    if (error)
        subnet_free_images(hca);
    return error;
}

void subnet_free_images(struct hca *hca)
{
    for (uint32_t i = 0; hca->images && i < image_count(hca); i++)
        free(hca->images[i].ports);
    free(hca->images);
    hca->images = NULL;
}

uint32_t subnet_index_limit(const struct hca *hca)
{
    return subnet_spans_cluster(hca) ? subnet_switch_size(hca) + 1 : MAX_DEVICES * MAX_PORTS;
}

struct port *subnet_port(struct hca *hca, uint32_t index)
{
    if (!subnet_spans_cluster(hca))
        return index / MAX_PORTS < hca->settings.devices && index % MAX_PORTS < hca->settings.ports
                   ? &hca->devices[index / MAX_PORTS].ports[index % MAX_PORTS]
                   : NULL;
    const struct cluster_place place = place_of(hca, index);
    if (!place.host)
        return index == subnet_switch_size(hca) ? hca->images[0].ports : NULL;
    bool own = place.host == hca->settings.cluster->host;
    struct port *port = port_on_rail(
        hca, own ? hca->devices : &hca->images[1 + (place.host - 1) * hca->settings.devices],
        place.rail);
    subnet_follow(port->device);
    return port;
}
