#include "os/adapters.h"

#define ENTRY(NAME, word, ...) [ABI_##NAME] = {.name = #word, __VA_ARGS__},

const struct adapter_model adapter_table[ABI_COUNT] = {
    [ABI_NATIVE] = {.name = "native",
                    .oldest_version = 1,
                    .newest_version = 1,
                    .links = 1U << LINK_ROCE | 1U << LINK_IB | 1U << LINK_IWARP,
                    .driver_id = RDMA_DRIVER_UNKNOWN,
                    .vendor_id = SOFTHCA_OUI,
                    .pci = {0x5348, 0x5348, 0x5348, 0x5348, 0x020000}},
    FOR_EACH_ADAPTER(ENTRY)};
