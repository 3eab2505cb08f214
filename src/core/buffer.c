#include "core/buffer.h"

#include <stdatomic.h>

#include "core/indirect.h"
#include "core/strict/strict.h"
#include "os/memory.h"

static inline enum flaw append(struct buffer *buffer, const struct key_use *use)
{
    const struct hca *hca = object_hca(&use->pd->object);
    const struct key *key = key_check(hca, use);
    if (unlikely(!key))
        return key_diagnose(hca, use);
    struct mr *mr = key->mr;
    uint64_t offset = key->mr_offset + (use->address - key->iova);
    buffer->segments[buffer->count++] = (struct segment){
        .bytes = mr->backing == MR_DIRECT ? (uint8_t *)(mr->only_extent.address + offset) : NULL,
        .length = (uint32_t)use->length,
        .key = use->key,
        .mr = mr,
        .offset = offset};
    return FLAW_NONE;
}

enum flaw buffer_from_sges(struct buffer *buffer, const struct pd *pd, const struct ibv_sge *sges,
                           uint32_t offset, uint32_t length, uint32_t access)
{
    buffer->length = length;
    buffer->count = 0;
    for (; length > 0; sges++) {
        if (offset >= sges->length) {
            offset -= sges->length;
            continue;
        }
        uint32_t part = min_u32(length, sges->length - offset);
        struct key_use use = {sges->lkey, access, sges->addr + offset, part, pd, NULL};
        enum flaw flaw = append(buffer, &use);
        if (unlikely(flaw))
            return flaw;
        length -= part;
        offset = 0;
    }
    return FLAW_NONE;
}

enum flaw buffer_from_key(struct buffer *buffer, const struct key_use *use)
{
    buffer->length = (uint32_t)use->length;
    buffer->count = 0;
    return use->length > 0 ? append(buffer, use) : FLAW_NONE;
}

void buffer_slice(struct buffer *part, const struct buffer *whole, uint32_t offset, uint32_t length)
{
    uint32_t count = 0;
    for (uint32_t i = 0, rest = length; rest > 0; i++) {
        struct segment segment = whole->segments[i];
        if (offset >= segment.length) {
            offset -= segment.length;
            continue;
        }
        segment.bytes = segment.bytes ? segment.bytes + offset : NULL;
        segment.offset += offset;
        segment.length = min_u32(rest, segment.length - offset);
        part->segments[count++] = segment;
        rest -= segment.length;
        offset = 0;
    }
    part->count = count;
    part->length = length;
}

bool buffer_is_direct(const struct buffer *buffer)
{
    for (uint32_t i = 0; i < buffer->count; i++)
        if (!buffer->segments[i].bytes)
            return false;
    return true;
}

bool buffer_is_mapped(const struct buffer *buffer)
{
    for (uint32_t i = 0; i < buffer->count; i++)
        if (memory_populate((uintptr_t)buffer->segments[i].bytes, buffer->segments[i].length, true))
            return false;
    return true;
}

uint32_t buffer_to_iovecs(const struct buffer *buffer, struct iovec *iovecs, bool tail_apart)
{
    uint32_t count = buffer->count;
    for (uint32_t i = 0; i < count; i++)
        iovecs[i] = (struct iovec){buffer->segments[i].bytes, buffer->segments[i].length};
    if (!tail_apart || count == 0)
        return count;
    struct iovec *last = &iovecs[count - 1];
    uint32_t tail = buffer_tail((uint32_t)last->iov_len);
    if (last->iov_len <= tail)
        return count;
    last->iov_len -= tail;
    iovecs[count] = (struct iovec){(uint8_t *)last->iov_base + last->iov_len, tail};
    return count + 1;
}

/* The part of a region from `offset` to the end of the extent that it lies in. */
static struct extent locate(const struct mr *mr, uint64_t offset)
{
    const struct extent *extent = mr->extents;
    for (; offset >= extent->length; extent++)
        offset -= extent->length;
    return (struct extent){extent->address + offset, extent->length - offset};
}

static bool copy_region(struct mr *mr, uint64_t offset, uint8_t *bytes, uint32_t length,
                        bool into_region)
{
    if (mr->backing == MR_NULL) {
        if (!into_region)
            memset(bytes, 0, length);
        return true;
    }
    while (length > 0) {
        struct extent extent = locate(mr, offset);
        uint32_t part = (uint32_t)min_u64(length, extent.length);
        if (into_region && mr->object.strict)
            strict_note_write(mr, (struct extent){extent.address, part});
        if (mr->pin ? !mr_note_reach(mr, pin_copy(mr->pin, offset, bytes, part, into_region),
                                     extent.address)
                    : memory_copy(mr->owner, extent.address, bytes, part, into_region) != 0)
            return false;
        offset += part;
        bytes += part;
        length -= part;
    }
    return true;
}

static OUT_OF_LINE bool copy_guarded(struct mr *mr, uint64_t offset, uint8_t *bytes,
                                     uint32_t length, bool into_region)
{
    for (uint32_t done = 0; done < length;) {
        struct place place = {mr, offset + done, length - done};
        if (!indirect_resolve(&place, into_region) ||
            !copy_region(place.mr, place.offset, bytes + done, place.length, into_region))
            return false;
        done += place.length;
    }
    return true;
}

bool buffer_read(const struct buffer *buffer, void *destination)
{
    uint8_t *bytes = destination;
    for (uint32_t i = 0; i < buffer->count; i++) {
        const struct segment *segment = &buffer->segments[i];
        if (likely(segment->bytes))
            memcpy(bytes, segment->bytes, segment->length);
        else if (!copy_guarded(segment->mr, segment->offset, bytes, segment->length, false))
            return false;
        bytes += segment->length;
    }
    return true;
}

/* Ends with one store, so that a polled counter is never seen half written. */
static inline void write_in_order(uint8_t *destination, const uint8_t *source, uint32_t length)
{
    uint32_t tail = buffer_tail(length), head = length - tail;
    if (head > 0)
        memcpy(destination, source, head);
    release_fence();
    if (tail == 8)
        memcpy(destination + head, source + head, 8);
    else if (tail == 4)
        memcpy(destination + head, source + head, 4);
    else
        destination[head] = source[head];
}

static bool write_guarded(const struct segment *segment, const uint8_t *source)
{
    uint32_t tail = buffer_tail(segment->length), head = segment->length - tail;
    return copy_guarded(segment->mr, segment->offset, (uint8_t *)source, head, true) &&
           copy_guarded(segment->mr, segment->offset + head, (uint8_t *)source + head, tail, true);
}

inline bool buffer_write_in_order(const struct buffer *buffer, const void *source)
{
    const uint8_t *bytes = source;
    for (uint32_t i = 0; i < buffer->count; i++) {
        const struct segment *segment = &buffer->segments[i];
        if (likely(segment->bytes))
            write_in_order(segment->bytes, bytes, segment->length);
        else if (!write_guarded(segment, bytes))
            return false;
        bytes += segment->length;
    }
    return true;
}

bool buffer_write(const struct buffer *buffer, const void *source)
{
    const struct segment *first = &buffer->segments[0];
    if (buffer->count > 0 && unlikely(!first->bytes) && first->mr->object.strict)
        return strict_write(buffer, source);
    return buffer_write_in_order(buffer, source);
}

/* A comparison that fails stores nothing, so it cannot undo a store of the owner's. */
static bool update_borrowed(pid_t owner, uint64_t address, word_update *update, void *argument)
{
    uint64_t before;
    if (memory_read(owner, &before, address, sizeof(before)) != 0)
        return false;
    uint64_t after = before;
    update(&after, argument);
    return after == before || memory_write(owner, address, &after, sizeof(after)) == 0;
}

static bool update_word(const struct segment *segment, word_update *update, void *argument)
{
    struct place place = {segment->mr, segment->offset, 8};
    if (!indirect_resolve(&place, true))
        return false;
    struct mr *mr = place.mr;
    struct extent word = mr->extents ? locate(mr, place.offset) : (struct extent){0};
    if (place.length < 8 || word.length < 8 || word.address % 8 != 0) {
        cause_set("the 8 bytes under key %#x are not an aligned word", segment->key);
        return false;
    }
    if (mr->object.strict)
        strict_note_write(mr, (struct extent){word.address, 8});
    if (unlikely(mr->owner))
        return update_borrowed(mr->owner, word.address, update, argument);
    if (mr->backing == MR_PINNED)
        return mr_note_reach(mr, pin_update(mr->pin, place.offset, update, argument), word.address);
    if (mr->backing != MR_DIRECT && memory_populate(word.address, 8, true) != 0)
        return false;
    update((uint64_t *)word.address, argument);
    return true;
}

bool buffer_update(const struct buffer *buffer, word_update *update, void *argument)
{
    const struct mr *mr = buffer->segments[0].mr;
    const struct context *context = mr->object.context;
    if (context->exclude_atomics && context->exclude_atomics(mr, true) < 0)
        return false;
    bool done = update_word(&buffer->segments[0], update, argument);
    if (context->exclude_atomics)
        context->exclude_atomics(mr, false);
    return done;
}
