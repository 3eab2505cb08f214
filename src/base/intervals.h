/* A set of address ranges that may overlap, as a treap in which each node knows the highest end
 * below it. It allocates nothing.
 *
 * Its owner lets one thread at a time change or walk it. intervals_glance needs no lock, provided
 * that the memory of a node is never put to another use. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

struct interval {
    _Atomic uint64_t start, end, highest_end;
    struct interval *_Atomic left, *_Atomic right;
};

/* A zeroed one is empty. */
struct intervals {
    struct interval *_Atomic root;
    _Atomic uint64_t version; /* Odd while it is being changed. */
};

/* A place in the set's order, which stays good while nodes come and go. Zero is before them all. */
struct interval_cursor {
    uint64_t start;
    uintptr_t node;
};

enum glance {
    GLANCE_NONE,
    GLANCE_SOME,
    GLANCE_CHANGING,
};

void intervals_add(struct intervals *set, struct interval *node, uint64_t start, uint64_t end);
void intervals_remove(struct intervals *set, struct interval *node);

/* The next node that overlaps [start, end), in the order of their starts, or NULL. */
struct interval *intervals_next(const struct intervals *set, uint64_t start, uint64_t end,
                                struct interval_cursor *cursor);

/* Whether any node overlaps [start, end). */
enum glance intervals_glance(const struct intervals *set, uint64_t start, uint64_t end);

static inline uint64_t intervals_version(const struct intervals *set)
{
    return atomic_load_explicit(&set->version, memory_order_acquire);
}

static inline bool intervals_are_empty(const struct intervals *set)
{
    return !atomic_load_explicit(&set->root, memory_order_relaxed);
}
