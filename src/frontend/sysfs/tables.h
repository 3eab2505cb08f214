/* The tables that describe the tree. To add a file, add an entry to one of them. The names and
 * formats are those of the kernel's Documentation/ABI/stable/sysfs-class-infiniband. */
#pragma once

#include "frontend/sysfs/tree.h"

/* Our cards have a PCI domain to themselves, numbered with the letters "SH". */
#define SYSFS_PCI_DOMAIN "5348"
#define SYSFS_PCI_BUS    SYSFS_PCI_DOMAIN ":00"
#define SYSFS_PCI_ROOT   "/sys/devices/pci" SYSFS_PCI_BUS

/* Files of ours in a directory of the host's, where they hide any of the same name. */
struct sysfs_graft {
    const char *directory; /* A "*" in it stands for the name of a network interface. */
    const struct sysfs_entry *entries;
};

/* roots.c. The path of each of their entries satisfies sysfs_may_hold(). */
extern const struct sysfs_graft sysfs_grafts[];

/* roots.c: the one directory in a card's infiniband/, and the one in its infiniband_verbs/. */
extern const struct sysfs_entry sysfs_own_device[], sysfs_own_uverbs[];

/* device.c: what /sys/class/infiniband/softhcaN leads to. */
extern const struct sysfs_entry sysfs_device_files[];

/* card.c: what its device/ leads to. */
extern const struct sysfs_entry sysfs_card_files[];
void sysfs_card_name(const struct device *device, char name[SYSFS_NAME_SIZE]);
void sysfs_link_to_card(const struct sysfs_place *place, char *target);
void sysfs_link_into_card(const struct sysfs_place *place, const char *rest, char *target);

/* port.c: ports/N. */
extern const struct sysfs_entry sysfs_port_files[];

/* counters.c: ports/N/counters and ports/N/hw_counters. */
extern const struct sysfs_entry sysfs_port_counters[], sysfs_transport_counters[];

/* For a family's member(): writes "STEMnumber", and returns true. */
bool sysfs_name_member(char name[SYSFS_NAME_SIZE], const char *stem, uint32_t number);
