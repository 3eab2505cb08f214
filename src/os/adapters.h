/* The adapters that --abi can play. Each is one entry here and one folder of frontend/uverbs, which
 * defines `const struct driver NAME_driver`. */
#pragma once

#include <rdma/ib_user_ioctl_verbs.h>

#include "base/util.h"

enum link_kind {
    LINK_ROCE,
    LINK_IB,
    LINK_IWARP,
};

/* Stock providers, and UCX, claim a card by these numbers. */
struct pci_identity {
    uint16_t vendor, device, subsystem_vendor, subsystem_device;
    uint32_t class;
};

struct adapter_model {
    const char *name;
    uint32_t oldest_version, newest_version; /* Of its driver's ABI. */
    uint32_t links;                          /* A bit for each enum link_kind. */
    uint32_t vendor_id; /* What ibv_query_device reports: the maker's OUI, or its PCI vendor ID. */
    struct pci_identity pci;
    enum rdma_driver_id driver_id;
    /* The rest are for an adapter that differs from the core in these, and otherwise 0. */
    uint32_t max_sge, max_inline, max_mr, max_srq;
    uint32_t key_bits;
    bool short_srq_numbers; /* Its provider has 12 bits for an XRC SRQ's (core/hca.h). */
    bool reports_empty_srq; /* With IBV_EVENT_SRQ_ERR on any link, and not only on iWARP. */
};

/* A locally administered OUI, which no vendor can be assigned. */
#define SOFTHCA_OUI 0x025348U

/* clang-format off */
#define FOR_EACH_ADAPTER(ENTRY)                                                                    \
    ENTRY(MLX4, mlx4, .oldest_version = 2, .newest_version = 4,                                    \
          .links = 1U << LINK_ROCE | 1U << LINK_IB, .driver_id = RDMA_DRIVER_MLX4,                 \
          .vendor_id = 0x02c9, .pci = {0x15b3, 0x1004, 0x15b3, 0x0050, 0x028000})                  \
    ENTRY(MLX5, mlx5, .oldest_version = 1, .newest_version = 1,                                    \
          .links = 1U << LINK_ROCE | 1U << LINK_IB, .driver_id = RDMA_DRIVER_MLX5,                 \
          .vendor_id = 0x02c9, .pci = {0x15b3, 0x1017, 0x15b3, 0x0020, 0x020000})                  \
    ENTRY(PVRDMA, pvrdma, .oldest_version = 3, .newest_version = 3,                                \
          .links = 1U << LINK_ROCE, .driver_id = RDMA_DRIVER_VMW_PVRDMA,                           \
          .vendor_id = 0x15ad, .pci = {0x15ad, 0x0820, 0x15ad, 0x0001, 0x0c0600})                  \
    ENTRY(QEDR, qedr, .oldest_version = 8, .newest_version = 8,                                    \
          .links = 1U << LINK_ROCE | 1U << LINK_IWARP, .driver_id = RDMA_DRIVER_QEDR,              \
          .vendor_id = 0x1077, .pci = {0x1077, 0x8070, 0x1077, 0x0001, 0x020000},                  \
          .max_sge = 4, .max_inline = 256, .max_mr = (1 << 17) - 1, .max_srq = 8192,               \
          .key_bits = 26, .short_srq_numbers = true, .reports_empty_srq = true)

#define ADAPTER_CONSTANT(NAME, name, ...) ABI_##NAME,
enum adapter_abi {
    ABI_NATIVE, /* softhca's own device, which no provider claims. */
    FOR_EACH_ADAPTER(ADAPTER_CONSTANT)
    ABI_COUNT
};
/* clang-format on */

/* Their names, each after a space. */
#define ADAPTER_WORD(NAME, name, ...) " " #name
#define ADAPTER_NAMES                 FOR_EACH_ADAPTER(ADAPTER_WORD)

extern const struct adapter_model adapter_table[ABI_COUNT];
