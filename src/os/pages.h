/* Moving and reaching the program's pages behind its back.
 *
 * These run inside the program's calls to munmap and free, so they allocate nothing, and make their
 * system calls directly: a library that watches the address space must not see them. Addresses and
 * lengths are whole pages unless it says otherwise. One thread at a time may call them. */
#pragma once

#include <unistd.h>

#include "base/util.h"

static inline uint64_t page_floor(uint64_t address)
{
    return address & ~((uint64_t)getpagesize() - 1);
}

static inline uint64_t page_ceiling(uint64_t address)
{
    return align_up(address, (uint64_t)getpagesize());
}

/* New pages of zeros, far from wherever the program has had memory. NULL if there are none. */
uint8_t *pages_map(uint64_t length);
void pages_unmap(uint8_t *place, uint64_t length);

/* Moves pages to such a place, as many of the first `*length` bytes as can go in one step, and sets
 * `*length` to that. The address stays mapped, as it would be after MADV_DONTNEED. NULL: those
 * bytes cannot be moved. */
uint8_t *pages_move(uint64_t address, uint64_t *length);

/* One of these two follows pages_move: the pages go back, or stay and become as open as can be. */
bool pages_move_back(uint8_t *place, uint64_t address, uint64_t length);
void pages_open(uint8_t *place, uint64_t length);

/* Copies any bytes of this process, whatever their protection. Fails if they are not mapped. */
bool pages_force(uint64_t address, void *ours, uint64_t length, bool writes);

/* How many of the first `length` bytes are alike in whether MADV_DONTNEED would lose them. It loses
 * no page of a file or of shared memory. */
uint64_t pages_alike(uint64_t address, uint64_t length, bool *anonymous);

bool page_is_resident(uint64_t address);

/* Marks pages as written, which takes MADV_FREE back. False if they may not be written. */
bool pages_dirty(uint64_t address, uint64_t length);

/* Closes the descriptor that pages_move may have kept. */
void pages_rest(void);
