/* Bytes of the program's memory whose keys have been checked. All data moves through one of these.
 * A buffer is good only until the lock is released. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "core/mr.h"

#define MAX_SGE 32

struct segment {
    uint8_t *bytes; /* NULL if they cannot be reached directly; then `mr` and `offset` say where. */
    uint32_t length;
    uint32_t key;
    struct mr *mr; /* NULL for the library's own memory, such as inline data. */
    uint64_t offset;
};

struct buffer {
    uint32_t length;
    uint32_t count;
    struct segment segments[MAX_SGE];
};

static inline void buffer_from_memory(struct buffer *buffer, const void *bytes, uint32_t length)
{
    buffer->length = length;
    buffer->count = length > 0;
    buffer->segments[0] = (struct segment){.bytes = (uint8_t *)bytes, .length = length};
}

/* Bytes [offset, offset + length) of a scatter/gather list, which must be that long. */
enum flaw buffer_from_sges(struct buffer *buffer, const struct pd *pd, const struct ibv_sge *sges,
                           uint32_t offset, uint32_t length, uint32_t access);

/* As on hardware, the key of an empty range is not checked. */
enum flaw buffer_from_key(struct buffer *buffer, const struct key_use *use);

/* Makes `part` the bytes [offset, offset + length) of `whole`. They may be the same buffer. */
void buffer_slice(struct buffer *part, const struct buffer *whole, uint32_t offset,
                  uint32_t length);

/* Whether every segment has `bytes`. */
bool buffer_is_direct(const struct buffer *buffer);

/* Whether the pages of a direct buffer are still there to be written. It makes system calls. */
bool buffer_is_mapped(const struct buffer *buffer);

/* Lists a direct buffer for the kernel, and returns the count. With `tail_apart` the last bytes get
 * an element of their own, one more than there are segments. */
uint32_t buffer_to_iovecs(const struct buffer *buffer, struct iovec *iovecs, bool tail_apart);

/* Copy the whole buffer out or in. They fail, with a cause, only at a page that is not mapped.
 * The last bytes are written last, since programs poll them, except under --strict. */
bool buffer_read(const struct buffer *buffer, void *destination);
bool buffer_write(const struct buffer *buffer, const void *source);

/* buffer_write as it is without --strict. */
bool buffer_write_in_order(const struct buffer *buffer, const void *source);

/* How many of `length` bytes, at least 1, count as the last ones. */
static inline uint32_t buffer_tail(uint32_t length)
{
    return length >= 8 ? 8 : length >= 4 ? 4 : 1;
}

/* Runs an atomic operation on a buffer of 8 bytes. Fails, with a cause, unless they are an aligned
 * word. */
bool buffer_update(const struct buffer *buffer, word_update *update, void *argument);

static inline enum placement payload_place(const struct payload *payload,
                                           const struct buffer *destination)
{
    if (payload->pull)
        return payload->pull(payload, destination);
    return buffer_write(destination, payload->data) ? PLACEMENT_DONE : PLACEMENT_FAULT;
}
