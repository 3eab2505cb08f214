/* Keeps pinned pages while the program changes its address space. The wrapper of such a call puts
 * it between remap_begin and remap_end.
 *
 * No lock is held during the call itself, since a registration cache that watches it may deregister
 * from there. These may be called with any lock held, ours or an allocator's, and from a signal
 * handler. They keep errno, and take no lock unless the range has pinned pages. Ranges are rounded
 * out to pages. */
#pragma once

#include "core/spans.h"

/* What the call will do to the range. */
enum remap_kind {
    REMAP_UNMAP,   /* Unmap or replace it. */
    REMAP_DISCARD, /* Drop its anonymous pages. */
    REMAP_PUNCH,   /* Drop its pages from every mapping of them. */
    REMAP_MOVE,    /* Perhaps move it, and unmap an end. The device works on a copy meanwhile. */
    REMAP_TRIM,    /* Perhaps unmap an end, while other threads use the rest. */
};

struct remap {
    uint64_t serial; /* 0 if the range has no pinned page. */
    uint64_t start, end;
    enum remap_kind kind;
    struct shelter *shelters;
};

/* Whether the range has a pinned page. */
bool remap_matters(uint64_t start, uint64_t length);

void remap_begin(struct remap *remap, enum remap_kind kind, uint64_t start, uint64_t length);

/* The first `kept` bytes are still the program's, and now start at `address`. */
void remap_end_keeping(struct remap *remap, uint64_t kept, uint64_t address);

/* `done`: the call has taken all of the range. Otherwise it has changed nothing. */
static inline void remap_end(struct remap *remap, bool done)
{
    remap_end_keeping(remap, done ? 0 : remap->end - remap->start, remap->start);
}

/* For REMAP_TRIM: finds out how much is gone. Returns whether that was any pinned page. */
bool remap_end_trim(struct remap *remap);

/* The range may have been unmapped without warning. The device then gets zeros in its place. */
void remap_notice_loss(uint64_t start, uint64_t length);

/* Call before the range is given `rights` (PROT_*), and again with `done` if it has been. */
void remap_protect(uint64_t start, uint64_t length, int rights, bool done);

/* Call after MADV_FREE, which frees no pinned page. */
void remap_keep_contents(uint64_t start, uint64_t length);

static inline bool remap_has_pins(void)
{
    return !intervals_are_empty(&span_index);
}

/* Differs whenever pinned memory does. */
static inline uint64_t remap_version(void)
{
    return intervals_version(&span_index);
}
