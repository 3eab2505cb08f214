/* A ring of records in shared memory, with one producer and one consumer. Neither ever waits for
 * the other, and neither trusts what the other has written. It does no I/O.
 *
 * A record is whole cache lines, and its first word is a stamp made from its position, so the
 * consumer polls the very line that brings the message.
 *
 * A lap ends early, with padding, if the consumer is keeping up. So a ring touches only as many
 * pages as its traffic needs, and a light one stays in the cache. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

#define RING_SIZE       (256U * 1024)
#define RING_MAX_RECORD (RING_SIZE / 4)
/* Room that ordinary records leave free; see ring_open_spare. */
#define RING_SPARE (32 * CACHE_LINE)
/* With the header, this much fills four pages. */
#define RING_SHORTEST_LAP (16U * 1024 - 4 * RING_APART)
/* Two lines, because CPUs fetch them in pairs. */
#define RING_APART     128
#define RING_LOOKAHEAD (8 * CACHE_LINE)

struct record {
    _Atomic uint32_t stamp; /* Released by ring_commit, acquired by ring_peek. */
    uint16_t lines;
    uint8_t kind;
    uint8_t flags;
};

/* The kind of a record that only fills the end of the ring. */
#define RECORD_PADDING 0

enum wish {
    WISH_BELL = 1 << 0, /* Nobody is polling. The producer clears this, and rings the bell. */
    WISH_FENCE =
        1 << 1, /* The consumer may sleep with no second look, so fence before reading this. */
};

struct ring_memory {
    /* The consumer's. `tail` is released by ring_publish and acquired by ring_tail. */
    _Alignas(RING_APART) _Atomic uint64_t tail;
    _Atomic uint32_t copying; /* It is at work on a large message. */
    /* The consumer's too, but seldom written. */
    _Alignas(RING_APART) _Atomic uint32_t wishes; /* enum wish */
    _Atomic uint32_t can_pull;                    /* It can read the producer's memory. */
    _Atomic uint64_t interests;                   /* In broadcasts; see broadcast.c. */
    _Atomic uint64_t epoch;                       /* Of its grants; see grants.c. */
    /* The producer's: its thread that is using a grant, or 0. */
    _Alignas(RING_APART) _Atomic int32_t borrower;
    /* The producer's: it has answers that are waiting for room. */
    _Alignas(RING_APART) _Atomic uint32_t owes_answers;
    _Alignas(RING_APART) uint8_t bytes[RING_SIZE];
};

/* Either end. Positions count bytes, and only rise. */
struct ring {
    struct ring_memory *memory;
    uint64_t position;
    uint64_t known_tail;  /* The producer's last look. */
    uint64_t clear_until; /* The producer's: records can be written up to here without a look. */
};

static inline uint32_t ring_stamp(uint64_t position)
{
    return (uint32_t)(position / CACHE_LINE) | UINT32_C(1) << 31;
}

static inline struct record *ring_at(const struct ring *ring, uint64_t position)
{
    return (struct record *)&ring->memory->bytes[position % RING_SIZE];
}

/* The size of the record at `position`, or 0 if it claims an impossible one. */
static inline uint32_t ring_record_size(const struct record *record, uint64_t position)
{
    uint32_t size = *(const volatile uint16_t *)&record->lines * CACHE_LINE;
    return size <= RING_SIZE - position % RING_SIZE ? size : 0;
}

/* For the producer: how far the consumer has got. */
uint64_t ring_tail(struct ring *ring);

/* Whether ring_reserve would succeed. It changes nothing that the consumer sees. */
bool ring_has_room(struct ring *ring, uint32_t size);

/* The slow part of ring_reserve. */
bool ring_make_room(struct ring *ring, uint32_t size);

/* Lets the next ring_reserve, of this size, have spare room. False if even that is taken. */
bool ring_open_spare(struct ring *ring, uint32_t size);

/* Room for a record of `size` bytes, its header included, or NULL if the ring is full. */
static inline struct record *ring_reserve(struct ring *ring, uint32_t size)
{
    size = (uint32_t)align_up(size, CACHE_LINE);
    bool fits = ring->position + size <= ring->clear_until;
    return likely(fits) || ring_make_room(ring, size) ? ring_at(ring, ring->position) : NULL;
}

static inline void ring_commit(struct ring *ring, struct record *record, uint32_t size,
                               uint8_t kind, uint8_t flags)
{
    uint64_t next = ring->position + align_up(size, CACHE_LINE);
    /* The line after it may hold old payload, or a header from long ago, that looks like the next
     * stamp. */
    struct record *following = ring_at(ring, next);
    if (unlikely(atomic_load_explicit(&following->stamp, memory_order_relaxed) == ring_stamp(next)))
        atomic_store_explicit(&following->stamp, 0, memory_order_relaxed);
    record->lines = (uint16_t)((next - ring->position) / CACHE_LINE);
    record->kind = kind;
    record->flags = flags;
    atomic_store_explicit(&record->stamp, ring_stamp(ring->position), memory_order_release);
    ring->position = next;
    /* Takes a line from the consumer's cache now, so that a later record need not wait for it. */
    prefetch_for_writing(ring_at(ring, next + RING_LOOKAHEAD));
}

/* For the consumer: the next record, or NULL. Move `position` past it when done with it. */
static inline struct record *ring_peek(const struct ring *ring)
{
    struct record *record = ring_at(ring, ring->position);
    uint32_t stamp = atomic_load_explicit(&record->stamp, memory_order_acquire);
    return stamp == ring_stamp(ring->position) ? record : NULL;
}

/* Gives the producer back the records that have been passed. */
static inline void ring_publish(const struct ring *ring)
{
    atomic_store_explicit(&ring->memory->tail, ring->position, memory_order_release);
}
