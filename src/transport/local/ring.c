#include "transport/local/ring.h"

uint64_t ring_tail(struct ring *ring)
{
    uint64_t tail = atomic_load_explicit(&ring->memory->tail, memory_order_acquire);
    if (tail > ring->known_tail && tail <= ring->position && tail % CACHE_LINE == 0)
        ring->known_tail = tail;
    return ring->known_tail;
}

/* One line always stays free: the one that ring_commit looks at. */
static uint64_t end_of_spare(const struct ring *ring)
{
    return ring->known_tail + RING_SIZE - CACHE_LINE;
}

static uint64_t end_of_room(const struct ring *ring)
{
    return end_of_spare(ring) - RING_SPARE;
}

static uint32_t left_in_lap(const struct ring *ring)
{
    return RING_SIZE - (uint32_t)(ring->position % RING_SIZE);
}

static uint64_t end_of_record(const struct ring *ring, uint32_t size)
{
    return ring->position + (size > left_in_lap(ring) ? left_in_lap(ring) : 0) + size;
}

static void end_lap(struct ring *ring)
{
    ring_commit(ring, ring_at(ring, ring->position), left_in_lap(ring), RECORD_PADDING, 0);
}

bool ring_has_room(struct ring *ring, uint32_t size)
{
    uint64_t end = end_of_record(ring, size);
    if (end > end_of_room(ring))
        ring_tail(ring);
    return end <= end_of_room(ring);
}

/* Until the consumer has passed the padding, only what it has read of this lap is free. So a lap
 * ends early only if that is most of it, and room for many such records. */
static bool may_end_lap(const struct ring *ring, uint32_t size)
{
    uint32_t used = (uint32_t)(ring->position % RING_SIZE);
    return used + size > RING_SHORTEST_LAP && used >= 8 * size &&
           ring->position - ring->known_tail <= used / 4;
}

bool ring_make_room(struct ring *ring, uint32_t size)
{
    ring_tail(ring);
    if (!ring_has_room(ring, size))
        return false;
    if (size > left_in_lap(ring) || may_end_lap(ring, size))
        end_lap(ring);
    /* The next look comes when the lap has doubled. */
    uint32_t used = (uint32_t)(ring->position % RING_SIZE);
    uint32_t lap = min_u32(max_u32(2 * used, max_u32(used + size, RING_SHORTEST_LAP)), RING_SIZE);
    if (used + size <= RING_SHORTEST_LAP)
        lap = RING_SHORTEST_LAP;
    ring->clear_until = min_u64(ring->position - used + lap, end_of_room(ring));
    return true;
}

bool ring_open_spare(struct ring *ring, uint32_t size)
{
    size = (uint32_t)align_up(size, CACHE_LINE);
    if (end_of_record(ring, size) > end_of_spare(ring))
        return false;
    if (size > left_in_lap(ring))
        end_lap(ring);
    ring->clear_until = ring->position + size;
    return true;
}
