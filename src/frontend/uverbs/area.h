/* A ring, or its record, in the program's memory. It is pinned, as a driver's kernel half pins it.
 */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "core/pin.h"

struct ring_area {
    uint8_t *bytes;
    struct pin *pin; /* NULL if there is no such area. */
};

/* Fails with a cause unless the memory is mapped for writing. */
int area_open(struct ring_area *area, struct hca *hca, uint64_t address, uint64_t length);

/* For an area whose pin is not plain. What cannot be reached reads as zeros. */
COLD void area_copy(const struct ring_area *area, size_t offset, void *ours, size_t length,
                    bool writes);

/* The bytes, in their place or else in `scratch`. */
static inline const uint8_t *area_view(const struct ring_area *area, size_t offset, size_t length,
                                       uint8_t *scratch)
{
    if (likely(area->pin->plain))
        return area->bytes + offset;
    area_copy(area, offset, scratch, length, false);
    return scratch;
}

static inline void area_read(const struct ring_area *area, size_t offset, void *destination,
                             size_t length)
{
    if (likely(area->pin->plain))
        memcpy(destination, area->bytes + offset, length);
    else
        area_copy(area, offset, destination, length, false);
}

static inline void area_write(const struct ring_area *area, size_t offset, const void *source,
                              size_t length)
{
    if (likely(area->pin->plain))
        memcpy(area->bytes + offset, source, length);
    else
        area_copy(area, offset, (void *)source, length, true);
}

/* The program stores a word after the entries that it tells of, and this acquires them. */
static inline uint32_t area_load(const struct ring_area *area, size_t offset)
{
    if (likely(area->pin->plain))
        return atomic_load_explicit((_Atomic uint32_t *)(area->bytes + offset),
                                    memory_order_acquire);
    uint32_t word;
    area_copy(area, offset, &word, sizeof(word), false);
    return word;
}

static inline uint32_t area_exchange(const struct ring_area *area, size_t offset, uint32_t word)
{
    if (likely(area->pin->plain))
        return atomic_exchange((_Atomic uint32_t *)(area->bytes + offset), word);
    uint32_t old = area_load(area, offset);
    area_copy(area, offset, &word, sizeof(word), true);
    return old;
}

/* Releases what has been written so far to a program that then reads the word. */
static inline void area_store(const struct ring_area *area, size_t offset, uint32_t word)
{
    if (likely(area->pin->plain))
        atomic_store_explicit((_Atomic uint32_t *)(area->bytes + offset), word,
                              memory_order_release);
    else
        area_copy(area, offset, &word, sizeof(word), true);
}
