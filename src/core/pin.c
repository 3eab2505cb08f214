#include "core/pin.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "core/spans.h"
#include "os/lock.h"
#include "os/memory.h"
#include "os/pages.h"

#define POOL_STEP (64U * 1024)

/* Never given back, and never of another type, so that the index can be read without a lock. */
struct pool {
    size_t size, link_offset;
    void *first_free;
};

struct intervals span_index;

static struct pool span_pool = {sizeof(struct span), offsetof(struct span, next), NULL};
static struct pool shelter_pool = {sizeof(struct shelter), offsetof(struct shelter, next), NULL};
static struct lock lock = LOCK_LEAF_INITIALIZER;
static struct hca *_Atomic adapter;
static uint64_t pin_count;

void spans_lock(void)
{
    lock_acquire(&lock);
}

void spans_unlock(void)
{
    lock_release(&lock);
}

/* A thread that forks holds the adapter's locks, so another thread can only have been looking. */
static void free_lock_in_child(void)
{
    lock_init_leaf(&lock);
}

bool spans_overlap(uint64_t start, uint64_t end)
{
    if (start >= end)
        return false;
    enum glance glance = intervals_glance(&span_index, start, end);
    if (unlikely(glance == GLANCE_CHANGING)) {
        /* If it still is, this is a signal handler that has interrupted the change. */
        spans_lock();
        glance = intervals_glance(&span_index, start, end);
        spans_unlock();
    }
    return glance == GLANCE_SOME;
}

struct hca *spans_adapter(void)
{
    return adapter;
}

static void pool_give(struct pool *pool, void *item)
{
    memcpy((uint8_t *)item + pool->link_offset, &pool->first_free, sizeof(void *));
    pool->first_free = item;
}

static void *pool_take(struct pool *pool)
{
    uint8_t *fresh = pool->first_free ? NULL : pages_map(POOL_STEP);
    for (size_t i = POOL_STEP / pool->size; fresh && i > 0; i--)
        pool_give(pool, fresh + (i - 1) * pool->size);
    uint8_t *item = pool->first_free;
    if (item)
        memcpy(&pool->first_free, item + pool->link_offset, sizeof(void *));
    return item;
}

struct shelter *shelter_create(uint8_t *bytes, uint64_t address, uint64_t length, bool moved)
{
    struct shelter *shelter = pool_take(&shelter_pool);
    if (shelter)
        *shelter = (struct shelter){.bytes = bytes,
                                    .address = address,
                                    .length = length,
                                    .users = 1,
                                    .moved = moved,
                                    .written_start = UINT64_MAX};
    return shelter;
}

void shelter_release(struct shelter *shelter)
{
    if (!shelter || --shelter->users > 0)
        return;
    if (shelter->bytes)
        pages_unmap(shelter->bytes, shelter->length);
    pool_give(&shelter_pool, shelter);
}

/* Leaves alone the links, which a glance may be reading. */
static void set_state(struct span *span, const struct span *state)
{
    bool keeps_place = span->at_home && state->at_home && span->address == state->address &&
                       span->length == state->length;
    if (span->at_home && !keeps_place)
        intervals_remove(&span_index, &span->interval);
    if (state->shelter)
        state->shelter->users++;
    shelter_release(span->shelter);
    span->pin->strays += (uint32_t)span_is_stray(state) - (uint32_t)span_is_stray(span);
    span->address = state->address;
    span->length = state->length;
    span->shelter = state->shelter;
    span->change = state->change;
    span->at_home = state->at_home;
    span->mirrored = state->mirrored;
    span->followed = state->followed;
    if (span->at_home && !keeps_place)
        intervals_add(&span_index, &span->interval, span->address, span->address + span->length);
}

/* Puts a new span at `*link`. */
static struct span *span_add(struct pin *pin, struct span **link, const struct span *state)
{
    struct span *span = pool_take(&span_pool);
    if (!span)
        return NULL;
    span->pin = pin;
    span->next = *link;
    span->shelter = NULL;
    span->at_home = false;
    pin->strays++;
    set_state(span, state);
    return *link = span;
}

static void drop_spans(struct span **link)
{
    while (*link) {
        struct span *span = *link;
        *link = span->next;
        set_state(span, &(struct span){.at_home = false});
        span->pin->strays--;
        pool_give(&span_pool, span);
    }
}

void span_become(struct span *span, struct span state)
{
    set_state(span, &state);
    pin_review(span->pin);
}

void span_cut(struct span *span, uint64_t address)
{
    struct span head = *span, tail = *span;
    head.length = address - span->address;
    tail.address = address;
    tail.length -= head.length;
    if (span_add(span->pin, &span->next, &tail))
        set_state(span, &head);
}

void pin_review(struct pin *pin)
{
    bool plain = pin->strays == 0 && !pin->scattered && !pin->restricted;
    if (plain == pin->plain)
        return;
    pin->plain = plain;
    if (pin->changed)
        pin->changed(pin->owner);
}

static struct pin *begin_pin(struct hca *hca, bool writable)
{
    if (!adapter && pthread_atfork(NULL, NULL, free_lock_in_child) != 0)
        return NULL;
    adapter = hca;
    struct pin *pin = malloc(sizeof(*pin));
    if (!pin)
        return NULL;
    *pin = (struct pin){.hca = hca, .writable = writable};
    spans_lock();
    pin_count++;
    return pin;
}

static struct pin *finish_pin(struct pin *pin, bool whole)
{
    if (pin) {
        pin_review(pin);
        spans_unlock();
    }
    if (pin && whole)
        return pin;
    pin_destroy(pin);
    cause_set("there is no memory to keep track of more pages");
    return NULL;
}

struct pin *pin_create(struct hca *hca, const struct extent *extents, uint32_t count, bool writable)
{
    struct pin *pin = begin_pin(hca, writable);
    bool whole = pin;
    for (uint32_t i = count; whole && i > 0; i--) {
        struct span state = {
            .address = extents[i - 1].address, .length = extents[i - 1].length, .at_home = true};
        whole = state.length == 0 || span_add(pin, &pin->spans, &state);
        pin->scattered = count != 1;
    }
    return finish_pin(pin, whole);
}

struct pin *pin_duplicate(const struct pin *original)
{
    struct pin *pin = begin_pin(original->hca, original->writable);
    if (!pin)
        return finish_pin(NULL, false);
    pin->scattered = original->scattered;
    pin->restricted = original->restricted;
    const struct span *span = original->spans;
    for (struct span **link = &pin->spans; span && span_add(pin, link, span); span = span->next)
        link = &(*link)->next;
    return finish_pin(pin, !span);
}

void pin_destroy(struct pin *pin)
{
    if (!pin)
        return;
    spans_lock();
    drop_spans(&pin->spans);
    if (--pin_count == 0)
        pages_rest();
    spans_unlock();
    free(pin);
}

/* The span with the byte at `*offset`, which becomes its offset in that span. */
static const struct span *locate(const struct pin *pin, uint64_t *offset)
{
    const struct span *span = pin->spans;
    for (; *offset >= span->length; span = span->next)
        *offset -= span->length;
    return span;
}

static uint8_t *sheltered_at(const struct span *span, uint64_t address)
{
    return span->shelter->bytes + (address - span->shelter->address);
}

/* The kernel copies, so that even what no wrapper has seen is an error and not a signal. */
static enum reach copy_at(uint64_t address, void *ours, uint64_t length, bool writes)
{
    if (memory_copy(0, address, ours, length, writes) == 0)
        return REACH_PLAIN;
    return pages_force(address, ours, length, writes) ? REACH_PROTECTED : REACH_FAILED;
}

/* While the program's call is under way, nothing has happened to its memory yet. */
static enum reach copy_during_change(const struct span *span, uint64_t address, void *ours,
                                     uint64_t length, bool writes)
{
    struct shelter *shelter = span->shelter;
    if (span->mirrored && copy_at(address, ours, length, writes) != REACH_FAILED && !writes)
        return REACH_PLAIN;
    if (writes) {
        shelter->written_start = min_u64(shelter->written_start, address);
        shelter->written_end = max_u64(shelter->written_end, address + length);
    }
    enum reach reach = copy_at((uintptr_t)sheltered_at(span, address), ours, length, writes);
    return reach == REACH_FAILED ? reach : REACH_PLAIN;
}

static enum reach copy_span(const struct span *span, uint64_t address, void *ours, uint64_t length,
                            bool writes)
{
    if (span->shelter && span->change)
        return copy_during_change(span, address, ours, length, writes);
    if (!span->shelter && (span->change || !span->at_home)) {
        cause_set("the memory at %#" PRIx64 " was unmapped, and its pages could not be kept",
                  address);
        return REACH_FAILED;
    }
    enum reach reach = copy_at(span->shelter ? (uintptr_t)sheltered_at(span, address) : address,
                               ours, length, writes);
    return reach != REACH_FAILED && span_is_stray(span) ? REACH_MOVED : reach;
}

enum reach pin_copy(struct pin *pin, uint64_t offset, void *ours, uint64_t length, bool writes)
{
    enum reach worst = REACH_PLAIN;
    if (length == 0)
        return worst;
    spans_lock();
    const struct span *span = locate(pin, &offset);
    for (uint64_t done = 0; done < length && worst != REACH_FAILED; span = span->next, offset = 0) {
        uint64_t part = min_u64(length - done, span->length - offset);
        enum reach reach =
            copy_span(span, span->address + offset, (uint8_t *)ours + done, part, writes);
        worst = reach > worst ? reach : worst;
        done += part;
    }
    spans_unlock();
    return worst;
}

/* The word, if the program or another process may be updating it too, and it takes a store. */
static uint64_t *open_word(const struct pin *pin, const struct span *span, uint64_t offset)
{
    uint64_t address = span->address + offset;
    if (span->change || (span->at_home ? pin->restricted : !span->shelter))
        return NULL;
    address = span->at_home ? address : (uintptr_t)sheltered_at(span, address);
    return pages_dirty(page_floor(address), 1) ? (uint64_t *)address : NULL;
}

enum reach pin_update(struct pin *pin, uint64_t offset, word_update *update, void *argument)
{
    spans_lock();
    uint64_t within = offset, copy = 0;
    const struct span *span = locate(pin, &within);
    uint64_t *word = open_word(pin, span, within);
    enum reach reach = span_is_stray(span) ? REACH_MOVED : REACH_PLAIN;
    if (word) {
        update(word, argument);
    } else if ((reach = pin_copy(pin, offset, &copy, sizeof(copy), false)) != REACH_FAILED) {
        update(&copy, argument);
        reach = pin_copy(pin, offset, &copy, sizeof(copy), true);
    }
    spans_unlock();
    return reach;
}
