#include "core/port.h"

#include <errno.h>
#include <string.h>

#include "core/subnet.h"
#include "core/transport.h"

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)

/* Full and limited members of three partitions, so that a program can try each case. */
static const uint16_t default_pkeys[] = {0xffff, 0x7fff, 0x8001, 0x0001, 0x8002, 0x0002};

void port_init(struct port *port, struct device *device, uint8_t number)
{
    const struct settings *settings = &device->hca->settings;
    *port = (struct port){.device = device,
                          .number = number,
                          .state = IBV_PORT_ACTIVE,
                          .chosen_state = IBV_PORT_ACTIVE,
                          .guid = device->guid + number,
                          .capabilities = IBV_PORT_CM_SUP};
    if (cluster_has_ports_of(settings))
        port->place =
            (struct cluster_place){settings->cluster->host,
                                   cluster_rail_of(settings->cluster->plan, device->index, number)};
    memcpy(port->pkeys, default_pkeys, sizeof(default_pkeys));
    if (settings->link != LINK_IB) {
        port->capabilities |= IBV_PORT_IP_BASED_GIDS;
        return;
    }
    port->capabilities |=
        IBV_PORT_AUTO_MIGR_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP;
    if (link_speed_is_past_edr(device->speed))
        port->capabilities |= IBV_PORT_CAP_MASK2_SUP;
    port->active_mtu = mtu_within(settings->limits.max_mtu);
    port->lmc = SUBNET_LMC;
    port->lid = (uint16_t)((device->index * MAX_PORTS + number) << SUBNET_LMC);
    port->gid_count = 1;
    port->gids[0].type = IBV_GID_TYPE_IB;
    port->gids[0].gid.global.subnet_prefix = htobe64(LINK_LOCAL_PREFIX);
    port->gids[0].gid.global.interface_id = htobe64(port->guid);
}

struct port *device_port(const struct device *device, uint32_t number)
{
    if (number >= 1 && number <= device->port_count)
        return &device->ports[number - 1];
    cause_set("there is no port %u: those of %s are numbered 1 to %u", number, device->name,
              device->port_count);
    return NULL;
}

static uint32_t saturate_16(uint64_t count)
{
    return (uint32_t)min_u64(count, UINT16_MAX);
}

struct counters port_counters(const struct port *port)
{
    struct counters counters = port->counters;
    for (uint32_t engine = 0; engine < ENGINE_COUNT; engine++)
        for (int counter = 0; counter <= COUNTER_RECEIVED_BYTES; counter++)
            counters.values[counter] += port->traffic[engine][counter];
    return counters;
}

void port_clear_counter(struct port *port, enum counter counter)
{
    port->counters.values[counter] -= port_counters(port).values[counter];
}

static uint8_t physical_state(const struct port *port)
{
    if (port->state != IBV_PORT_DOWN)
        return PHYSICAL_LINK_UP;
    return port->disabled || (port->no_carrier && port->interface.down && !port->lid)
               ? PHYSICAL_DISABLED
               : PHYSICAL_POLLING;
}

void port_query(const struct port *port, struct ibv_port_attr *attr)
{
    const struct hca *hca = port->device->hca;
    enum link_kind link = hca->settings.link;
    *attr = (struct ibv_port_attr){
        .state = port->state,
        .max_mtu = mtu_within(hca->settings.limits.max_mtu),
        .active_mtu = port->active_mtu,
        .gid_tbl_len = GID_TABLE_SIZE,
        .port_cap_flags = port->capabilities,
        .max_msg_sz = hca->settings.limits.max_msg_size,
        .bad_pkey_cntr = saturate_16(port->counters.values[COUNTER_BAD_PKEY]),
        .qkey_viol_cntr = saturate_16(port->counters.values[COUNTER_BAD_QKEY]),
        .pkey_tbl_len = PKEY_TABLE_SIZE,
        .lid = port->lid,
        .sm_lid = subnet_spans_cluster(hca) ? SWITCH_LID : hca->devices[0].ports[0].lid,
        .lmc = port->lmc,
        .max_vl_num = 1,
        .subnet_timeout = link == LINK_IB ? 18 : 0,
        .active_width = port_speed(port)->width,
        .active_speed = port_speed(port)->speed,
        .phys_state = physical_state(port),
        .link_layer = link == LINK_IB ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = link == LINK_ROCE ? IBV_QPF_GRH_REQUIRED : 0,
        .port_cap_flags2 = port->capabilities & IBV_PORT_CAP_MASK2_SUP
                               ? IBV_PORT_LINK_SPEED_HDR_SUP | IBV_PORT_LINK_SPEED_NDR_SUP
                               : 0,
    };
}

int port_gid(const struct port *port, uint32_t index, const struct gid_entry **entry)
{
    if (index >= GID_TABLE_SIZE)
        return refuse(EINVAL, "GID index %u is beyond the table of %u", index, GID_TABLE_SIZE);
    if (!port_gid_is_used(port, index))
        return refuse(ENODATA, "GID index %u is not in use; index 0 is %s", index,
                      port_gid_is_used(port, 0) ? gid_text(&port->gids[0].gid).text : "not either");
    *entry = &port->gids[index];
    return 0;
}

struct cluster_place port_find_peer(const struct port *port, const union ibv_gid *gid, uint16_t lid)
{
    const struct hca *hca = port->device->hca;
    if (lid || !hca->settings.cluster)
        return subnet_find_lid(hca, lid);
    const struct in6_addr ip = gid_to_ip(gid);
    return cluster_find_address(hca->settings.cluster->plan, &ip);
}

int port_find_gid(const struct port *port, const union ibv_gid *gid)
{
    for (uint32_t i = 0; i < port->gid_count; i++)
        if (gid_equal(&port->gids[i].gid, gid) && port_gid_is_used(port, i))
            return (int)i;
    return -1;
}

int port_find_pkey(const struct port *port, uint16_t pkey)
{
    for (int i = 0; i < PKEY_TABLE_SIZE; i++)
        if (pkeys_match(port->pkeys[i], pkey))
            return i;
    return -1;
}

void device_refresh(const struct device *device)
{
    if (device->hca->ops->refresh)
        device->hca->ops->refresh(device->hca);
    if (subnet_spans_cluster(device->hca))
        subnet_follow(&device->hca->devices[device->index]);
}

bool device_can_go_down(const struct device *device)
{
    for (uint8_t i = 0; i < device->port_count; i++)
        if (device->ports[i].dedicated)
            return true;
    return subnet_spans_cluster(device->hca);
}

static void update_state(struct port *port)
{
    bool was_active = port->state == IBV_PORT_ACTIVE;
    port->state = port->no_carrier ? IBV_PORT_DOWN : port->chosen_state;
    if (port->state == IBV_PORT_ARMED && port->device->hca->node)
        hca_serialize(port->device->hca); /* For port_activate_by_packet. */
    if (was_active == (port->state == IBV_PORT_ACTIVE))
        return;
    if (was_active)
        hca_recall_grants(port->device->hca);
    device_raise(port->device, was_active ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE,
                 port->number);
}

void port_set_state(struct port *port, enum ibv_port_state state)
{
    port->chosen_state = state;
    update_state(port);
}

void port_set_carrier(struct port *port, bool carrier)
{
    port->no_carrier = !carrier;
    update_state(port);
}

static int resolve_global(const struct port *port, const struct ibv_global_route *grh,
                          struct path *path)
{
    const struct gid_entry *source = NULL;
    int error = port_gid(port, grh->sgid_index, &source);
    if (error)
        return error;
    path->global = true;
    path->source = source->gid;
    path->destination = grh->dgid;
    path->flow_label = grh->flow_label & 0xfffff;
    path->traffic_class = grh->traffic_class;
    path->hop_limit = grh->hop_limit;
    return 0;
}

static int resolve_roce(const struct port *port, const struct ibv_ah_attr *attr, struct path *path)
{
    if (!attr->is_global)
        return refuse(EINVAL, "a RoCE port needs an address with a GRH: set is_global and choose a "
                              "GID index such as 0, or run with --link ib to address by LID");
    int error = resolve_global(port, &attr->grh, path);
    if (error)
        return error;
    if (gid_is_zero(&path->destination))
        return refuse(gid_is_ipv4(&path->source) ? EINVAL : ENETUNREACH,
                      "the destination GID is all zeros");
    if (gid_is_ipv4(&path->source) != gid_is_ipv4(&path->destination) &&
        !gid_is_multicast(&path->destination))
        return refuse(EINVAL, "GID index %u is %s, of another IP version than the destination %s",
                      attr->grh.sgid_index, gid_text(&path->source).text,
                      gid_text(&path->destination).text);
    return 0;
}

int port_resolve(const struct device *device, const struct ibv_ah_attr *attr, struct path *path)
{
    const struct port *port = device_port(device, attr->port_num);
    if (!port)
        return -EINVAL;
    bool slower = rate_bits(attr->static_rate) < rate_bits(port_speed(port)->rate);
    *path = (struct path){.service_level = attr->sl & 0xf,
                          .static_rate = slower ? attr->static_rate : 0};
    if (device->hca->settings.link != LINK_IB)
        return resolve_roce(port, attr, path);
    path->destination_lid = attr->dlid;
    path->source_lid = (uint16_t)(port->lid | port_path_bits(port, attr->src_path_bits));
    return attr->is_global ? resolve_global(port, &attr->grh, path) : 0;
}

int port_route(struct object *user, struct ibv_ah_attr *attr)
{
    const struct device *device = user->context->device;
    struct hca *hca = device->hca;
    if (hca->settings.link != LINK_ROCE || !hca->ops->resolve)
        return 0;
    device_refresh(device);
    struct path path;
    if (port_resolve(device, attr, &path))
        return 0;
    object_hold(user);
    int error = hca->ops->resolve(device_port(device, attr->port_num), attr->grh.sgid_index, &path);
    object_drop(user);
    attr->grh.hop_limit = path.hop_limit;
    return error;
}
