/* Where the tree joins the host's, the device nodes, and the classes that describe those. */
#include <netinet/in.h> /* Before the kernel's headers, which would define its types otherwise. */
#include <rdma/ib_user_mad.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>
#include <unistd.h>

#include "core/interfaces.h"
#include "device/chardev.h"
#include "device/device.h"
#include "diagnostics/explain.h"
#include "frontend/sysfs/tables.h"
#include "os/libc.h"

#define QUOTE(number)   #number
#define TEXT_OF(number) QUOTE(number)

/* Records the nth device in `place`, or returns false. */
static bool select_device(struct sysfs_place *place, uint32_t n)
{
    struct hca *hca;
    if (device_get(&hca)) {
        explain("there is no device");
        return false;
    }
    if (n >= hca->settings.devices)
        return false;
    place->device = &hca->devices[n];
    place->index = n;
    return true;
}

bool sysfs_name_member(char name[SYSFS_NAME_SIZE], const char *stem, uint32_t number)
{
    snprintf(name, SYSFS_NAME_SIZE, "%s%u", stem, number);
    return true;
}

static bool each_device(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    if (!select_device(place, n))
        return false;
    snprintf(name, SYSFS_NAME_SIZE, "%s", place->device->name);
    return true;
}

static bool each_uverbs(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return select_device(place, n) && sysfs_name_member(name, "uverbs", n);
}

/* InfiniBand and RoCE have QP1, and only InfiniBand has a subnet manager. */
static bool select_managed_port(struct sysfs_place *place, uint32_t n)
{
    if (!select_device(place, 0) || hca_is_iwarp(place->device->hca))
        return false;
    place->port = hca_port(place->device->hca, n);
    if (!place->port)
        return false;
    place->device = place->port->device;
    place->index = n;
    return true;
}

static bool each_umad(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return select_managed_port(place, n) && sysfs_name_member(name, "umad", n);
}

static bool each_issm(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return select_managed_port(place, n) && place->port->lid && sysfs_name_member(name, "issm", n);
}

static int show_port_number(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", place->port->number);
}

static int show_device_name(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%s", place->device->name);
}

static int show_uverbs_number(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u:%u", INFINIBAND_MAJOR, UVERBS_MINOR + place->device->index);
}

static int show_driver_version(const struct sysfs_place *place, char *text)
{
    return sysfs_print(text, "%u", settings_abi_version(&place->device->hca->settings));
}

static const struct sysfs_entry uverbs_files[] = {
    {"abi_version", .show = show_driver_version},
    {"dev", .show = show_uverbs_number},
    {"ibdev", .show = show_device_name},
    {"device", .link = sysfs_link_to_card},
    {0},
};

static bool own_device(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return n == 0 && each_device(place, place->device->index, name);
}

static bool own_uverbs(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return n == 0 && each_uverbs(place, place->device->index, name);
}

const struct sysfs_entry sysfs_own_device[] = {
    {.member = own_device, .children = sysfs_device_files},
    {0},
};

const struct sysfs_entry sysfs_own_uverbs[] = {
    {.member = own_uverbs, .children = uverbs_files},
    {0},
};

static void link_to_device(const struct sysfs_place *place, char *target)
{
    char rest[SYSFS_NAME_SIZE];
    snprintf(rest, sizeof(rest), "/infiniband/%s", place->device->name);
    sysfs_link_into_card(place, rest, target);
}

static void link_to_uverbs(const struct sysfs_place *place, char *target)
{
    char rest[SYSFS_NAME_SIZE];
    snprintf(rest, sizeof(rest), "/infiniband_verbs/uverbs%u", place->device->index);
    sysfs_link_into_card(place, rest, target);
}

static const struct sysfs_entry verbs_class[] = {
    {"abi_version", .text = TEXT_OF(IB_USER_VERBS_ABI_VERSION)},
    {.member = each_uverbs, .link = link_to_uverbs},
    {0},
};

static const struct sysfs_entry device_class[] = {
    {.member = each_device, .link = link_to_device},
    {0},
};

static const struct sysfs_entry mad_files[] = {
    {"ibdev", .show = show_device_name},
    {"port", .show = show_port_number},
    {0},
};

static const struct sysfs_entry mad_class[] = {
    {"abi_version", .text = TEXT_OF(IB_USER_MAD_ABI_VERSION)},
    {.member = each_issm, .children = mad_files},
    {.member = each_umad, .children = mad_files},
    {0},
};

static const struct sysfs_entry cm_class[] = {
    {"abi_version", .text = TEXT_OF(RDMA_USER_CM_ABI_VERSION)},
    {"dev", .text = TEXT_OF(MISC_MAJOR) ":" TEXT_OF(RDMA_CM_MINOR)},
    {0},
};

/* preload/nodes.c says which front end opens each. */
static const struct sysfs_entry nodes[] = {
    {"rdma_cm", .major = MISC_MAJOR, .first_minor = RDMA_CM_MINOR},
    {.member = each_issm, .major = INFINIBAND_MAJOR, .first_minor = ISSM_MINOR},
    {.member = each_umad, .major = INFINIBAND_MAJOR, .first_minor = UMAD_MINOR},
    {.member = each_uverbs, .major = INFINIBAND_MAJOR, .first_minor = UVERBS_MINOR},
    {0},
};

static bool each_card(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    if (!select_device(place, n))
        return false;
    sysfs_card_name(place->device, name);
    return true;
}

static void link_to_bus(const struct sysfs_place *place, char *target)
{
    (void)place;
    snprintf(target, SYSFS_PATH_SIZE, SYSFS_PCI_ROOT "/pci_bus/" SYSFS_PCI_BUS);
}

static const struct sysfs_entry nothing[] = {{0}};
static const struct sysfs_entry buses[] = {{SYSFS_PCI_BUS, .children = nothing}, {0}};

static const struct sysfs_entry pci_root[] = {
    {.member = each_card, .children = sysfs_card_files},
    {"pci_bus", .children = buses},
    {0},
};

/* Records the device that has the network interface of `place`, or returns false. */
static bool select_device_of_interface(struct sysfs_place *place)
{
    if (!select_device(place, 0))
        return false;
    struct hca *hca = place->device->hca;
    hca_lock(hca);
    device_refresh(place->device);
    const struct port *port = interfaces_find_name(hca, place->interface);
    hca_unlock(hca);
    return port && select_device(place, port->device->index);
}

static bool has_real_card(const struct sysfs_place *place)
{
    char path[SYSFS_NAME_SIZE];
    snprintf(path, sizeof(path), "/sys/class/net/%s/device", place->interface);
    return REAL(access)(path, F_OK) == 0;
}

static bool select_if(bool wanted, struct sysfs_place *place, char name[SYSFS_NAME_SIZE],
                      const char *text)
{
    snprintf(name, SYSFS_NAME_SIZE, "%s", text);
    return wanted && select_device_of_interface(place);
}

/* A virtual interface gets our card. A real one keeps its own, and that gets our device. */
static bool card_of_interface(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return select_if(n == 0 && !has_real_card(place), place, name, "device");
}

static bool device_on_real_card(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return select_if(n == 0 && has_real_card(place), place, name, "infiniband");
}

static bool uverbs_on_real_card(struct sysfs_place *place, uint32_t n, char name[SYSFS_NAME_SIZE])
{
    return select_if(n == 0 && has_real_card(place), place, name, "infiniband_verbs");
}

static const struct sysfs_entry in_interface[] = {
    {.member = card_of_interface, .link = sysfs_link_to_card},
    {0},
};

static const struct sysfs_entry in_real_card[] = {
    {.member = device_on_real_card, .children = sysfs_own_device},
    {.member = uverbs_on_real_card, .children = sysfs_own_uverbs},
    {0},
};

static const struct sysfs_entry classes[] = {
    {"infiniband", .children = device_class},
    {"infiniband_mad", .children = mad_class},
    {"infiniband_verbs", .children = verbs_class},
    {0},
};

#define ONLY(...) ((const struct sysfs_entry[]){{__VA_ARGS__}, {0}})

const struct sysfs_graft sysfs_grafts[] = {
    {"/dev", ONLY("infiniband", .children = nodes)},
    {"/sys/bus/pci/devices", ONLY(.member = each_card, .link = sysfs_link_to_card)},
    {"/sys/class", classes},
    {"/sys/class/misc", ONLY("rdma_cm", .children = cm_class)},
    {"/sys/class/net/*", in_interface},
    {"/sys/class/net/*/device", in_real_card},
    {"/sys/class/pci_bus", ONLY(SYSFS_PCI_BUS, .link = link_to_bus)},
    {"/sys/devices", ONLY("pci" SYSFS_PCI_BUS, .children = pci_root)},
    {"/sys/devices/virtual/net/*", in_interface},
    {0},
};
