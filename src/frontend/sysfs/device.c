/* The files of a device, and of the card that it would be. */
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
    {"device", .children = sysfs_card_files},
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

static int show_vendor(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "0x%04x", place->device->vendor_id);
}

static int show_part(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "0x%04x", place->device->part_id);
}

static bool its_interface(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    snprintf(name, SYSFS_NAME_SIZE, "%s", place->device->ports[0].interface.name);
    return n == 0;
}

static int show_interface_index(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", place->device->ports[0].interface.index);
}

static int show_interface_mtu(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", place->device->ports[0].interface.mtu);
}

static int show_interface_address(const struct sysfs_place *place, char *text)
{
    const uint8_t *mac = place->device->ports[0].interface.mac;
    return sysfs_print(text, "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
                       mac[4], mac[5]);
}

static const struct sysfs_entry interface_files[] = {
    {"address", .show = show_interface_address},
    {"dev_port", .text = "0"},
    {"ifindex", .show = show_interface_index},
    {"mtu", .show = show_interface_mtu},
    {0},
};

static const struct sysfs_entry interfaces[] = {
    {.member = its_interface, .children = interface_files},
    {0},
};

/* Stock providers claim a card by its modalias, and none claims softhca's own. */
static int show_modalias(const struct sysfs_place *place, char *text)
{
    static const char *const aliases[] = {
        [ABI_NATIVE] = "platform:softhca",
        [ABI_MLX4] = "pci:v000015B3d00001003sv000015B3sd00000050bc02sc80i00",
        [ABI_PVRDMA] = "pci:v000015ADd00000820sv000015ADsd00000001bc0Csc06i00",
    };
    return sysfs_print(text, "%s", aliases[place->device->hca->settings.abi]);
}

const struct sysfs_entry sysfs_card_files[] = {
    {"device", .show = show_part},   {"modalias", .show = show_modalias},
    {"net", .children = interfaces}, {"numa_node", .text = "-1"},
    {"vendor", .show = show_vendor}, {0},
};
