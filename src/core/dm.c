#include "core/dm.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LOG_ALIGNMENT 12

int dm_create(struct context *context, uint64_t length, uint32_t log_alignment, uint8_t *bytes,
              struct dm **result)
{
    struct hca *hca = context->hca;
    if (length == 0 || length > DEVICE_MEMORY_SIZE)
        return refuse(EINVAL,
                      "the length %" PRIu64 " is not from 1 to the device's max_dm_size of %u",
                      length, DEVICE_MEMORY_SIZE);
    if (log_alignment > MAX_LOG_ALIGNMENT)
        return refuse(EINVAL, "log_align_req %u is above %u", log_alignment, MAX_LOG_ALIGNMENT);
    if (length > DEVICE_MEMORY_SIZE - hca->device_memory_bytes)
        return refuse(ENOMEM, "%" PRIu64 " bytes of the device's max_dm_size of %u are in use",
                      hca->device_memory_bytes, DEVICE_MEMORY_SIZE);
    struct dm *dm = object_create(context, OBJECT_DM, sizeof(*dm));
    if (!dm)
        return -ENOMEM;
    /* Programs see only offsets from 0, which have every alignment. */
    dm->borrowed = bytes;
    dm->bytes = bytes ? memset(bytes, 0, length) : calloc(1, length);
    if (!dm->bytes) {
        object_destroy(&dm->object);
        return refuse(ENOMEM, "there is no memory for %" PRIu64 " bytes", length);
    }
    dm->length = length;
    hca->device_memory_bytes += length;
    *result = dm;
    return 0;
}

int dm_destroy(struct dm *dm)
{
    int error = object_check_unused(&dm->object);
    if (error)
        return error;
    object_hca(&dm->object)->device_memory_bytes -= dm->length;
    if (!dm->borrowed)
        free(dm->bytes);
    object_destroy(&dm->object);
    return 0;
}

static int check_range(const struct dm *dm, uint64_t offset, uint64_t length, int error)
{
    if (range_contains(0, dm->length, offset, length))
        return 0;
    return refuse(error,
                  "%" PRIu64 " bytes at offset %" PRIu64 " lie outside %" PRIu64
                  " bytes of device memory",
                  length, offset, dm->length);
}

static int check_copy(const struct dm *dm, uint64_t offset, uint64_t length)
{
    int error = check_range(dm, offset, length, EFAULT);
    if (!error && (offset | length) % 4 != 0)
        return refuse(EINVAL,
                      "device memory is copied in aligned words of 4 bytes, not %" PRIu64
                      " bytes at offset %" PRIu64,
                      length, offset);
    return error;
}

int dm_read(const struct dm *dm, uint64_t offset, void *destination, uint64_t length)
{
    int error = check_copy(dm, offset, length);
    if (!error && length > 0)
        memcpy(destination, dm->bytes + offset, length);
    return error;
}

int dm_write(struct dm *dm, uint64_t offset, const void *source, uint64_t length)
{
    int error = check_copy(dm, offset, length);
    if (!error && length > 0)
        memcpy(dm->bytes + offset, source, length);
    return error;
}

int dm_register(struct dm *dm, struct pd *pd, uint64_t offset, uint64_t length, uint32_t access,
                struct mr **mr)
{
    if (!(access & IBV_ACCESS_ZERO_BASED) || access & IBV_ACCESS_ON_DEMAND)
        return refuse(EINVAL,
                      "a region of device memory is IBV_ACCESS_ZERO_BASED, and not on demand");
    int error = check_range(dm, offset, length, EINVAL);
    if (!error)
        error = object_check_context(&dm->object, pd->object.context);
    if (error)
        return error;
    struct extent extent = {(uintptr_t)dm->bytes + offset, length};
    object_hold(&dm->object);
    error = mr_register(
        pd, &(struct mr_attr){.extents = &extent, .extent_count = 1, .access = access}, mr);
    if (error)
        object_drop(&dm->object);
    else
        (*mr)->dm = dm;
    return error;
}
