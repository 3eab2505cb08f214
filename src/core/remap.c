#include "core/remap.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/hca.h"
#include "os/memory.h"
#include "os/pages.h"
#include "os/system.h"

/* A holder of an engine's lock that takes longer, and sleeps, is waiting for the allocator that
 * called us. One that runs may be copying gigabytes, or else spins on that allocator's lock. */
#define PATIENCE    SECOND
#define MOST_ROUNDS 30

/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes no parentheses. */
#define for_each_span(span, start, end)                                                            \
    for (struct interval_cursor cursor_ = {0}, *once_ = &cursor_; once_; once_ = NULL)             \
        for (struct span * span; (span = next_span(start, end, &cursor_));)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The time for which the device is kept away from the program's memory. */
struct pause {
    sigset_t signals;
    int saved_errno;
    uint32_t locked; /* A bit for each engine whose lock it took. */
};

static bool acquire(struct lock *lock, uint64_t patience)
{
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (lock_acquire_within(lock, patience))
            return true;
        int32_t holder = lock_is_held(lock) ? 0 : lock_holder(lock);
        char state = holder ? system_thread_state(getpid(), holder) : 0;
        if (state != 'R' && state != 'D')
            break;
    }
    return false;
}

/* Where a lock cannot be had, its holder is this thread, or is stuck behind it in malloc or free.
 * Either way it stands still. */
static void pause_begin(struct pause *pause)
{
    sigset_t all;
    sigfillset(&all);
    pause->saved_errno = errno;
    pthread_sigmask(SIG_BLOCK, &all, &pause->signals);
    struct engines *engines = &spans_adapter()->engines;
    uint64_t patience = PATIENCE;
    pause->locked = 0;
    engines_for_each (engine, engines, engines->started) {
        if (acquire(&engine->own_lock, patience))
            pause->locked |= 1U << engine->index;
        else if (!lock_is_held(&engine->own_lock))
            patience = PATIENCE / 10;
    }
    spans_lock();
}

static void pause_end(const struct pause *pause)
{
    spans_unlock();
    engines_for_each (engine, &spans_adapter()->engines, pause->locked)
        lock_release(&engine->own_lock);
    pthread_sigmask(SIG_SETMASK, &pause->signals, NULL);
    errno = pause->saved_errno;
}

static struct span *next_span(uint64_t start, uint64_t end, struct interval_cursor *cursor)
{
    struct interval *found = start < end ? intervals_next(&span_index, start, end, cursor) : NULL;
    return found ? container_of(found, struct span, interval) : NULL;
}

/* A range that wraps round is one that the kernel refuses, and comes out empty. */
static uint64_t end_of(uint64_t start, uint64_t length)
{
    return length == 0 || start + length < start ? 0 : page_ceiling(start + length);
}

bool remap_matters(uint64_t start, uint64_t length)
{
    return remap_has_pins() && spans_overlap(page_floor(start), end_of(start, length));
}

static void cut_spans(uint64_t address, uint64_t change)
{
    for_each_span (span, address, address + 1)
        if (span->address < address && span->change == change)
            span_cut(span, address);
}

/* The first run of pages in [*start, end) that are pinned and not being changed. Returns its end.
 */
static uint64_t find_run(uint64_t *start, uint64_t end)
{
    uint64_t from = *start, run_end = 0;
    for_each_span (span, from, end) {
        if (span->change)
            continue;
        if (run_end == 0)
            *start = max_u64(from, page_floor(span->address));
        else if (page_floor(span->address) > run_end)
            break;
        run_end = max_u64(run_end, page_ceiling(span->address + span->length));
    }
    return min_u64(run_end, end);
}

/* Makes the spans in a run the change's. From here on, no peer uses their addresses. */
static void claim(const struct remap *remap, uint64_t start, uint64_t end)
{
    cut_spans(start, 0);
    cut_spans(end, 0);
    for_each_span (span, start, end) {
        if (span->change)
            continue;
        struct span state = *span;
        state.change = remap->serial;
        state.mirrored = remap->kind == REMAP_TRIM;
        span_become(span, state);
    }
}

/* Takes as much of the first `*length` bytes as goes in one step. NULL if those are lost. */
static struct shelter *make_shelter(enum remap_kind kind, uint64_t address, uint64_t *length)
{
    struct shelter *shelter = shelter_create(NULL, address, *length, false);
    if (!shelter)
        return NULL;
    if (kind == REMAP_UNMAP || kind == REMAP_DISCARD)
        shelter->bytes = pages_move(address, length);
    shelter->length = *length;
    shelter->moved = shelter->bytes;
    if (shelter->moved)
        return shelter;
    shelter->bytes = pages_map(*length);
    if (!shelter->bytes) {
        shelter_release(shelter);
        return NULL;
    }
    /* What has gone already, by a call that no wrapper saw, stays zeros. */
    if (memory_copy(0, address, shelter->bytes, *length, false) != 0)
        pages_force(address, shelter->bytes, *length, false);
    return shelter;
}

static void shelter_run(struct remap *remap, uint64_t start, uint64_t end)
{
    claim(remap, start, end);
    for (uint64_t length; start < end; start += length) {
        length = end - start;
        struct shelter *shelter = make_shelter(remap->kind, start, &length);
        if (!shelter)
            continue;
        shelter->next = remap->shelters;
        remap->shelters = shelter;
        cut_spans(start + length, remap->serial);
        for_each_span (span, start, start + length) {
            struct span state = *span;
            state.shelter = shelter;
            if (span->change == remap->serial &&
                range_contains(start, length, span->address, span->length))
                span_become(span, state);
        }
    }
}

void remap_begin(struct remap *remap, enum remap_kind kind, uint64_t start, uint64_t length)
{
    static uint64_t last_serial;
    remap->serial = 0;
    remap->start = remap->end = start;
    if (!remap_matters(start, length))
        return;
    struct pause pause;
    pause_begin(&pause);
    *remap = (struct remap){++last_serial, page_floor(start), end_of(start, length), kind, NULL};
    for (uint64_t at = remap->start, end; (end = find_run(&at, remap->end)); at = end) {
        bool leaves = true;
        if (kind == REMAP_DISCARD)
            end = at + pages_alike(at, end - at, &leaves);
        if (leaves)
            shelter_run(remap, at, end);
    }
    pause_end(&pause);
}

/* Gives the program what lies below `limit`, `shift` bytes further on. Returns whether it could. */
static bool hand_back(const struct remap *remap, struct shelter *shelter, uint64_t limit,
                      uint64_t shift)
{
    if (shelter->moved) {
        if (!pages_move_back(shelter->bytes, shelter->address, shelter->length))
            return false;
        shelter->bytes = NULL;
        return true;
    }
    /* A call that fails may have unmapped the range all the same. */
    if (!memory_is_mapped(shelter->address + shift, 1))
        return false;
    uint64_t start = shelter->written_start, end = min_u64(shelter->written_end, limit);
    if (start < end && remap->kind != REMAP_TRIM)
        pages_force(start + shift, shelter->bytes + (start - shelter->address), end - start, true);
    return true;
}

/* The program has what lay below `limit`, `shift` bytes further on, and has let the rest go. */
static void settle(struct remap *remap, uint64_t limit, uint64_t shift)
{
    for (struct shelter *shelter = remap->shelters; shelter; shelter = shelter->next) {
        shelter->stays = shelter->address >= limit || !hand_back(remap, shelter, limit, shift);
        if (shelter->stays && shelter->moved)
            pages_open(shelter->bytes, shelter->length);
    }
    cut_spans(limit, remap->serial);
    for_each_span (span, remap->start, remap->end) {
        if (span->change != remap->serial)
            continue;
        struct span state = *span;
        state.change = 0;
        state.at_home =
            span->address + span->length <= limit && !(span->shelter && span->shelter->stays);
        if (state.at_home) {
            state.shelter = NULL;
            state.address += shift;
            state.followed |= shift != 0;
        }
        span_become(span, state);
    }
    for (struct shelter *shelter = remap->shelters, *next; shelter; shelter = next) {
        next = shelter->next;
        shelter_release(shelter);
    }
}

void remap_end_keeping(struct remap *remap, uint64_t kept, uint64_t address)
{
    if (!remap->serial)
        return;
    struct pause pause;
    pause_begin(&pause);
    uint64_t limit = remap->start + page_ceiling(min_u64(kept, remap->end - remap->start));
    settle(remap, limit, kept > 0 ? address - remap->start : 0);
    pause_end(&pause);
}

/* Every page of a shelter has just been read, so one that is not resident has been taken away. */
static uint64_t first_page_gone(const struct shelter *shelter)
{
    uint64_t low = shelter->address, high = low + shelter->length;
    while (low < high) {
        uint64_t middle = page_floor(low + (high - low) / 2);
        if (page_is_resident(middle))
            low = page_ceiling(middle + 1);
        else
            high = middle;
    }
    return low < shelter->address + shelter->length ? low : UINT64_MAX;
}

bool remap_end_trim(struct remap *remap)
{
    if (!remap->serial)
        return false;
    struct pause pause;
    pause_begin(&pause);
    uint64_t limit = remap->end;
    for (const struct shelter *shelter = remap->shelters; shelter; shelter = shelter->next)
        limit = min_u64(limit, first_page_gone(shelter));
    settle(remap, limit, 0);
    pause_end(&pause);
    return limit < remap->end;
}

void remap_notice_loss(uint64_t start, uint64_t length)
{
    struct remap remap;
    remap_begin(&remap, REMAP_TRIM, start, length);
    remap_end_trim(&remap);
}

static bool pin_lies_in(const struct pin *pin, uint64_t start, uint64_t end)
{
    for (const struct span *span = pin->spans; span; span = span->next)
        if (!range_contains(start, end - start, span->address, span->length))
            return false;
    return true;
}

/* The pages stay where they are, since the program may come back to them. */
void remap_protect(uint64_t start, uint64_t length, int rights, bool done)
{
    if (!remap_matters(start, length))
        return;
    struct pause pause;
    pause_begin(&pause);
    uint64_t end = end_of(start, length);
    for_each_span (span, start, end) {
        struct pin *pin = span->pin;
        int needed = PROT_READ | (pin->writable ? PROT_WRITE : 0);
        if ((rights & needed) != needed)
            pin->restricted = true;
        else if (done && pin->restricted && pin_lies_in(pin, start, end))
            pin->restricted = false;
        pin_review(pin);
    }
    pause_end(&pause);
}

void remap_keep_contents(uint64_t start, uint64_t length)
{
    if (!remap_matters(start, length))
        return;
    struct pause pause;
    pause_begin(&pause);
    for (uint64_t at = start, end; (end = find_run(&at, end_of(start, length))); at = end)
        pages_dirty(at, end - at);
    pause_end(&pause);
}
