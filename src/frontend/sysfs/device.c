/* The files of a device. */
#include <stdio.h>

#include "core/hca.h"
#include "frontend/sysfs/tables.h"

static int print_guid(char *text, uint64_t guid)
{
    return sysfs_print(text, "%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48), (uint16_t)(guid >> 32),
                       (uint16_t)(guid >> 16), (uint16_t)guid);
}

static int show_node_guid(const struct sysfs_place *place, char *text)
{
    return print_guid(text, place->device->guid);
}

static int show_system_image_guid(const struct sysfs_place *place, char *text)
{
    return print_guid(text, place->device->system_image_guid);
}

static int show_node_type(const struct sysfs_place *place, char *text)
{
    if (hca_is_iwarp(place->device->hca))
        return sysfs_print(text, "%d: RNIC", IBV_NODE_RNIC);
    return sysfs_print(text, "%d: CA", IBV_NODE_CA);
}

static int show_description(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%s", place->device->description);
}

static struct ibv_device_attr attributes_of(const struct sysfs_place *place)
{
    struct ibv_device_attr_ex attr = {0};
    device_query(place->device, &attr);
    return attr.orig_attr;
}

static int show_firmware(const struct sysfs_place *place, char *text)
{
    struct ibv_device_attr attr = attributes_of(place);
    return sysfs_print(text, "%s", attr.fw_ver);
}

static int show_hardware(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%x", attributes_of(place).hw_ver);
}

static bool each_port(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    if (n >= place->device->port_count)
        return false;
    place->port = &place->device->ports[n];
    return sysfs_name_member(name, "", place->port->number);
}

static const struct sysfs_entry ports[] = {{.member = each_port, .children = sysfs_port_files},
                                           {0}};

const struct sysfs_entry sysfs_device_files[] = {
    {"board_id", .text = "softhca"},
    {"device", .link = sysfs_link_to_card},
    {"fw_ver", .show = show_firmware},
    {"hca_type", .text = "softhca"},
    {"hw_rev", .show = show_hardware},
    {"node_desc", .show = show_description},
    {"node_guid", .show = show_node_guid},
    {"node_type", .show = show_node_type},
    {"ports", .children = ports},
    {"sys_image_guid", .show = show_system_image_guid},
    {0},
};
