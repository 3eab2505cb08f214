#include "frontend/uverbs/area.h"

#include <errno.h>

#include "diagnostics/explain.h"
#include "os/memory.h"

int area_open(struct ring_area *area, struct hca *hca, uint64_t address, uint64_t length)
{
    int error = memory_populate(address, length, true);
    if (error)
        return error;
    area->bytes = (uint8_t *)(uintptr_t)address;
    area->pin = pin_create(hca, &(struct extent){address, length}, 1, true);
    return area->pin ? 0 : -ENOMEM;
}

void area_copy(const struct ring_area *area, size_t offset, void *ours, size_t length, bool writes)
{
    full_fence();
    enum reach reach = pin_copy(area->pin, offset, ours, length, writes);
    full_fence();
    if (reach == REACH_FAILED && !writes)
        memset(ours, 0, length);
    if (reach == REACH_PLAIN || atomic_exchange(&area->pin->explained, true))
        return;
    if (reach != REACH_FAILED)
        cause_set("it was unmapped or protected before its queue was destroyed; as an adapter "
                  "would, the device goes on with the old pages");
    explain("the ring or record at %p was used", (void *)area->bytes);
}
