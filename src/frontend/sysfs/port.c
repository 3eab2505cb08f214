/* The files of a port. */
#include <errno.h>
#include <stdio.h>

#include "core/hca.h"
#include "frontend/sysfs/tables.h"

static struct ibv_port_attr attributes_of(const struct sysfs_place *place)
{
    struct ibv_port_attr attr = {0};
    port_query(place->port, &attr);
    return attr;
}

static int print_state(char *text, unsigned state, const char *const *names, size_t count)
{
    return sysfs_print(text, "%u: %s", state, state < count ? names[state] : "UNKNOWN");
}

static int show_state(const struct sysfs_place *place, char *text)
{
    static const char *const names[] = {"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
    return print_state(text, attributes_of(place).state, names, ARRAY_SIZE(names));
}

static int show_physical_state(const struct sysfs_place *place, char *text)
{
    static const char *const names[] = {
        "<unknown>", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"};
    return print_state(text, attributes_of(place).phys_state, names, ARRAY_SIZE(names));
}

static int show_lid(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "0x%x", attributes_of(place).lid);
}

static int show_lmc(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", attributes_of(place).lmc);
}

static int show_sm_lid(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "0x%x", attributes_of(place).sm_lid);
}

static int show_sm_sl(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", attributes_of(place).sm_sl);
}

static int show_capabilities(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "0x%08x", attributes_of(place).port_cap_flags);
}

static int show_link_layer(const struct sysfs_place *place, char *text)
{
    bool is_ethernet = attributes_of(place).link_layer == IBV_LINK_LAYER_ETHERNET;
    return sysfs_print(text, is_ethernet ? "Ethernet" : "InfiniBand");
}

static int show_rate(const struct sysfs_place *place, char *text)
{
    const struct link_speed *speed = place->device->speed;
    unsigned tenths = (unsigned)(rate_bits(speed->rate) / 100000000);
    return sysfs_print(text, "%u%s Gb/sec (%s)", tenths / 10, tenths % 10 ? ".5" : "", speed->name);
}

static bool each_gid(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    place->index = n;
    return n < GID_TABLE_SIZE && sysfs_name_member(name, "", n);
}

/* An unused entry reads as zeros, while its attributes fail with EINVAL. */
static int show_gid(const struct sysfs_place *place, char *text)
{
    const struct gid_entry *entry;
    union ibv_gid gid = {0};
    if (port_gid(place->port, place->index, &entry) == 0)
        gid = entry->gid;
    char groups[sizeof("0000:") * 8];
    for (int i = 0, length = 0; i < 16; i += 2)
        length += snprintf(groups + length, sizeof(groups) - length, "%s%02x%02x", i ? ":" : "",
                           gid.raw[i], gid.raw[i + 1]);
    return sysfs_print(text, "%s", groups);
}

static int show_gid_type(const struct sysfs_place *place, char *text)
{
    const struct gid_entry *entry;
    if (port_gid(place->port, place->index, &entry))
        return -EINVAL;
    return sysfs_print(text, entry->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
}

static int show_gid_interface(const struct sysfs_place *place, char *text)
{
    const struct gid_entry *entry;
    if (port_gid(place->port, place->index, &entry) || !entry->interface.name[0])
        return -EINVAL;
    return sysfs_print(text, "%s", entry->interface.name);
}

static bool each_pkey(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    place->index = n;
    return n < PKEY_TABLE_SIZE && sysfs_name_member(name, "", n);
}

static int show_pkey(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "0x%04x", place->port->pkeys[place->index]);
}

static const struct sysfs_entry gids[] = {{.member = each_gid, .show = show_gid}, {0}};
static const struct sysfs_entry gid_types[] = {{.member = each_gid, .show = show_gid_type}, {0}};
static const struct sysfs_entry gid_interfaces[] = {
    {.member = each_gid, .show = show_gid_interface}, {0}};
static const struct sysfs_entry gid_attributes[] = {
    {"ndevs", .children = gid_interfaces}, {"types", .children = gid_types}, {0}};
static const struct sysfs_entry pkeys[] = {{.member = each_pkey, .show = show_pkey}, {0}};

const struct sysfs_entry sysfs_port_files[] = {
    {"cap_mask", .show = show_capabilities},
    {"counters", .children = sysfs_port_counters},
    {"gid_attrs", .children = gid_attributes},
    {"gids", .children = gids},
    {"hw_counters", .children = sysfs_transport_counters},
    {"lid", .show = show_lid},
    {"lid_mask_count", .show = show_lmc},
    {"link_layer", .show = show_link_layer},
    {"phys_state", .show = show_physical_state},
    {"pkeys", .children = pkeys},
    {"rate", .show = show_rate},
    {"sm_lid", .show = show_sm_lid},
    {"sm_sl", .show = show_sm_sl},
    {"state", .show = show_state},
    {0},
};
