/* Device memory: a small heap that programs reach only by copying, or through a region. */
#pragma once

#include "core/mr.h"

#define DEVICE_MEMORY_SIZE (256U * 1024)

struct dm {
    struct object object;
    uint8_t *bytes;
    uint64_t length;
    bool borrowed; /* The bytes are the front end's. */
};

/* `bytes` is NULL, or memory of the front end's that is to be used, and outlives it. */
int dm_create(struct context *context, uint64_t length, uint32_t log_alignment, uint8_t *bytes,
              struct dm **dm);
int dm_destroy(struct dm *dm);
int dm_read(const struct dm *dm, uint64_t offset, void *destination, uint64_t length);
int dm_write(struct dm *dm, uint64_t offset, const void *source, uint64_t length);
int dm_register(struct dm *dm, struct pd *pd, uint64_t offset, uint64_t length, uint32_t access,
                struct mr **mr);
