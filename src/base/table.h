/* Gives objects small numbers, and finds them by number. Memory grows with use. A freed number is
 * reused as late as is cheap, so that a stale one can be told from a wrong one. */
#pragma once

#include "base/util.h"

struct table_slot {
    void *item;
    uint32_t next_free;
    uint32_t epitaph; /* What the last item left behind. */
};

/* A zeroed table is empty. */
struct table {
    struct table_slot *slots;
    uint32_t allocated, used;
    uint32_t free_count, free_first, free_last;
};

/* Returns the item's index, which is below `limit`, or -ENOMEM with a cause. */
int table_add(struct table *table, void *item, uint32_t limit);
void table_remove(struct table *table, uint32_t index, uint32_t epitaph);
void table_free(struct table *table);

static inline bool table_has_room(const struct table *table, uint32_t limit)
{
    return table->used - table->free_count < limit;
}

static inline void *table_get(const struct table *table, uint32_t index)
{
    return index < table->used ? table->slots[index].item : NULL;
}

/* The epitaph of the item last removed from `index`, or 0. */
static inline uint32_t table_epitaph(const struct table *table, uint32_t index)
{
    return index < table->used ? table->slots[index].epitaph : 0;
}
