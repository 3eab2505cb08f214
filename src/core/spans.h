/* Where each piece of pinned memory is: what pin.c and remap.c share. An address space belongs to
 * the process, and so does this. None of it calls malloc, from inside which it may be called. */
#pragma once

#include "base/intervals.h"
#include "core/pin.h"

/* A mapping of our own, with pages that the program has let go or is about to. */
struct shelter {
    uint8_t *bytes;
    uint64_t address, length; /* Where they came from. */
    uint64_t users;           /* Spans, and the change that made it until that has ended. */
    bool moved;               /* It has the very pages, and not copies. */
    /* Only that change uses the rest. */
    bool stays; /* The program has not had the pages back. */
    struct shelter *next;
    uint64_t written_start, written_end; /* The addresses that the device has written to. */
};

/* A run of a pin's bytes that lie together. */
struct span {
    struct interval interval; /* In the index, while `at_home`. */
    struct span *next;
    struct pin *pin;
    uint64_t address, length; /* Where the program has the bytes, or last had them. */
    struct shelter *shelter;  /* Where they are instead. Neither here nor at home, they are lost. */
    uint64_t change;          /* The serial number of a change that is under way, or 0. */
    bool at_home;
    bool mirrored; /* During the change the program's pages still count, while they last. */
    bool followed; /* The program has moved the pages to `address`. */
};

/* The spans that are at home, by their addresses. */
extern struct intervals span_index;

/* Guards all of the above, except for a glance at the index. It is a leaf lock, which a signal
 * handler on its holder's thread passes. A change also needs all the adapter's locks. */
void spans_lock(void);
void spans_unlock(void);

/* Whether any span at home overlaps the range. Takes the lock only while the index is changing. */
bool spans_overlap(uint64_t start, uint64_t end);

/* The adapter that has pins, if there has ever been one. Needs no lock. */
struct hca *spans_adapter(void);

static inline bool span_is_stray(const struct span *span)
{
    return !span->at_home || span->change || span->followed;
}

/* Gives a span the state of `state`, and its pin the news. */
void span_become(struct span *span, struct span state);

/* Cuts a span in two at an address inside it. Without memory for that it stays whole. */
void span_cut(struct span *span, uint64_t address);

/* Works out whether the pin is plain, and tells its owner of a change. */
void pin_review(struct pin *pin);

/* A shelter with one user, which takes over the mapping. NULL if there is no memory. */
struct shelter *shelter_create(uint8_t *bytes, uint64_t address, uint64_t length, bool moved);
void shelter_release(struct shelter *shelter);
