/* The PCI card that a device would be, on a bus of our own, and the links that lead to it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/hca.h"
#include "frontend/sysfs/tables.h"
#include "os/libc.h"

#define CONFIGURATION_SIZE 64
#define RESOURCE_COUNT     7
#define NODES              "/sys/devices/system/node/"

static struct pci_identity card_of(const struct sysfs_place *place)
{
    const struct settings *settings = &place->device->hca->settings;
    struct pci_identity card = settings_adapter(settings)->pci;
    if (settings->abi == ABI_NATIVE && settings->link == LINK_IB)
        card.class = 0x020700;
    return card;
}

void sysfs_card_name(const struct device *device, char name[SYSFS_NAME_SIZE])
{
    snprintf(name, SYSFS_NAME_SIZE, SYSFS_PCI_BUS ":%02x.0", device->index + 1);
}

void sysfs_link_into_card(const struct sysfs_place *place, const char *rest, char *target)
{
    char name[SYSFS_NAME_SIZE];
    sysfs_card_name(place->device, name);
    snprintf(target, SYSFS_PATH_SIZE, SYSFS_PCI_ROOT "/%s%s", name, rest);
}

void sysfs_link_to_card(const struct sysfs_place *place, char *target)
{
    sysfs_link_into_card(place, "", target);
}

static void link_to_subsystem(const struct sysfs_place *place, char *target)
{
    (void)place;
    snprintf(target, SYSFS_PATH_SIZE, "/sys/bus/pci");
}

#define SHOW_NUMBER(member, format)                                                                \
    static int show_##member(const struct sysfs_place *place, char *text)                          \
    {                                                                                              \
        return sysfs_print(text, format, card_of(place).member);                                   \
    }
SHOW_NUMBER(vendor, "0x%04x")
SHOW_NUMBER(device, "0x%04x")
SHOW_NUMBER(subsystem_vendor, "0x%04x")
SHOW_NUMBER(subsystem_device, "0x%04x")
SHOW_NUMBER(class, "0x%06x")

static int show_modalias(const struct sysfs_place *place, char *text)
{
    struct pci_identity card = card_of(place);
    return sysfs_print(text, "pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi00", card.vendor, card.device,
                       card.subsystem_vendor, card.subsystem_device, card.class >> 16,
                       card.class >> 8 & 0xff);
}

static int show_uevent(const struct sysfs_place *place, char *text)
{
    struct pci_identity card = card_of(place);
    char name[SYSFS_NAME_SIZE];
    sysfs_card_name(place->device, name);
    return sysfs_print(
        text, "PCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SUBSYS_ID=%04X:%04X\nPCI_SLOT_NAME=%s",
        card.class, card.vendor, card.device, card.subsystem_vendor, card.subsystem_device, name);
}

/* The header of configuration space, which is all that Linux lets an ordinary user read. */
static int show_configuration(const struct sysfs_place *place, char *text)
{
    struct pci_identity card = card_of(place);
    const uint32_t words[CONFIGURATION_SIZE / sizeof(uint32_t)] = {
        [0] = htole32((uint32_t)card.device << 16 | card.vendor),
        [2] = htole32(card.class << 8),
        [11] = htole32((uint32_t)card.subsystem_device << 16 | card.subsystem_vendor),
    };
    memcpy(text, words, sizeof(words));
    return sizeof(words);
}

/* It has no memory and no I/O ports to map. */
static int show_resources(const struct sysfs_place *place, char *text)
{
    (void)place;
    int length = 0;
    for (int i = 0; i < RESOURCE_COUNT; i++)
        length +=
            snprintf(text + length, SYSFS_TEXT_SIZE - length, "0x%016x 0x%016x 0x%016x\n", 0, 0, 0);
    return length;
}

static int copy_hosts_file(const char *path, char *text)
{
    int fd = REAL(open)(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    ssize_t length = REAL(read)(fd, text, SYSFS_TEXT_SIZE - 1);
    REAL(close)(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0 ? (int)length : -EIO;
}

/* The card is beside the first node that has CPUs. -1 if the kernel knows of none. */
static long numa_node(char *scratch)
{
    return copy_hosts_file(NODES "has_cpu", scratch) > 0 ? strtol(scratch, NULL, 10) : -1;
}

static int show_numa_node(const struct sysfs_place *place, char *text)
{
    (void)place;
    return sysfs_print(text, "%ld", numa_node(text));
}

static int copy_nodes_file(const char *name, char *text)
{
    char path[sizeof(NODES) + 40];
    snprintf(path, sizeof(path), NODES "node%ld/%s", numa_node(text), name);
    return copy_hosts_file(path, text);
}

static int show_cpu_map(const struct sysfs_place *place, char *text)
{
    (void)place;
    return copy_nodes_file("cpumap", text);
}

static int show_cpu_list(const struct sysfs_place *place, char *text)
{
    (void)place;
    return copy_nodes_file("cpulist", text);
}

/* Ports that share an interface show it once. */
static bool each_interface(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    struct device *device = place->device;
    hca_lock(device->hca);
    place->port = NULL;
    for (uint8_t i = 0; i < device->port_count && !place->port; i++) {
        uint8_t first = 0;
        while (device->ports[first].interface.index != device->ports[i].interface.index)
            first++;
        if (first == i && n-- == 0)
            place->port = &device->ports[i];
    }
    if (place->port)
        snprintf(name, SYSFS_NAME_SIZE, "%s", place->port->interface.name);
    hca_unlock(device->hca);
    return place->port;
}

static int show_interface_index(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", place->port->interface.index);
}

static int show_interface_mtu(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", place->port->interface.mtu);
}

static int show_interface_port(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", place->port->number - 1);
}

static int show_interface_address(const struct sysfs_place *place, char *text)
{
    const uint8_t *mac = place->port->interface.mac;
    return sysfs_print(text, "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
                       mac[4], mac[5]);
}

static const struct sysfs_entry interface_files[] = {
    {"address", .show = show_interface_address}, {"dev_port", .show = show_interface_port},
    {"device", .link = sysfs_link_to_card},      {"ifindex", .show = show_interface_index},
    {"mtu", .show = show_interface_mtu},         {0},
};

static const struct sysfs_entry interfaces[] = {
    {.member = each_interface, .children = interface_files},
    {0},
};

/* PCIe 4.0 with 16 lanes has room for the port's rate. */
const struct sysfs_entry sysfs_card_files[] = {
    {"class", .show = show_class},
    {"config", .show = show_configuration},
    {"current_link_speed", .text = "16.0 GT/s PCIe"},
    {"current_link_width", .text = "16"},
    {"device", .show = show_device},
    {"infiniband", .children = sysfs_own_device},
    {"infiniband_verbs", .children = sysfs_own_uverbs},
    {"irq", .text = "0"},
    {"local_cpulist", .show = show_cpu_list},
    {"local_cpus", .show = show_cpu_map},
    {"max_link_speed", .text = "16.0 GT/s PCIe"},
    {"max_link_width", .text = "16"},
    {"modalias", .show = show_modalias},
    {"net", .children = interfaces},
    {"numa_node", .show = show_numa_node},
    {"resource", .show = show_resources},
    {"revision", .text = "0x00"},
    {"subsystem", .link = link_to_subsystem},
    {"subsystem_device", .show = show_subsystem_device},
    {"subsystem_vendor", .show = show_subsystem_vendor},
    {"uevent", .show = show_uevent},
    {"vendor", .show = show_vendor},
    {0},
};
