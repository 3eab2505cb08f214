/* Pinned memory: bytes that the device goes on reaching whatever the program does to its address
 * space, as an adapter reaches the pages that the kernel has pinned for it. core/remap.h keeps them
 * so. A pin is used under any lock of the adapter, and made or ended under all of them. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

struct hca;
struct span;

struct extent {
    uint64_t address, length;
};

struct pin {
    struct hca *hca;
    bool writable;
    /* Loads and stores reach all of it at the address that was pinned. Otherwise use pin_copy. */
    bool plain;
    /* Optional: `plain` has changed. If it has ended, no peer may go on using the address. */
    void (*changed)(void *owner);
    void *owner;
    atomic_bool explained; /* The owner's: the user has heard that it is not where it was. */

    /* The rest belong to pin.c and remap.c. */
    struct span *spans; /* Its bytes, in order. */
    uint32_t strays;    /* How many of them are not simply where they were pinned. */
    bool scattered;     /* It was made of several extents. */
    bool restricted;    /* The program may have taken rights away with mprotect. */
};

/* How the bytes were reached. The later ones are further from what the program may expect. */
enum reach {
    REACH_PLAIN,
    REACH_PROTECTED, /* In spite of mprotect. */
    REACH_MOVED,     /* In pages that are no longer at the address that was pinned. */
    REACH_FAILED,    /* Not at all, for the current cause. */
};

/* Pins the extents, end to end, which must be mapped. NULL, with a cause, stands for ENOMEM. */
struct pin *pin_create(struct hca *hca, const struct extent *extents, uint32_t count,
                       bool writable);

/* Another pin of the same pages, wherever they are by now. It fails in the same way. */
struct pin *pin_duplicate(const struct pin *original);

/* Accepts NULL. */
void pin_destroy(struct pin *pin);

/* Copies from `ours` into the pinned bytes at `offset` if `writes`, and otherwise out of them. */
enum reach pin_copy(struct pin *pin, uint64_t offset, void *ours, uint64_t length, bool writes);

typedef void word_update(uint64_t *word, void *argument);

/* Calls `update` on the aligned word at `offset`, or on a copy that no other update can overtake.
 */
enum reach pin_update(struct pin *pin, uint64_t offset, word_update *update, void *argument);
