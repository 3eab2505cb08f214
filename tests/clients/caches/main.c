/* Whether a library's registration cache notices each way of letting go of registered memory.
 * Prints those that it does. A cache that has noticed gives another key. */
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "cache.h"

#define LENGTH    (1UL << 20)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static uint64_t key_of(void *bytes)
{
    return cache_key(memset(bytes, 1, LENGTH), LENGTH);
}

static uint64_t cache(void *bytes)
{
    uint64_t key = key_of(bytes);
    CHECK(key_of(bytes) == key);
    return key;
}

static void *map(void *address)
{
    void *bytes = mmap(address, LENGTH, PROT_READ | PROT_WRITE,
                       ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static void report(const char *way, void *bytes, uint64_t old_key)
{
    if (key_of(bytes) != old_key)
        puts(way);
}

static void change_mappings(void)
{
    void *bytes = map(NULL);
    uint64_t key = cache(bytes);
    CHECK(munmap(bytes, LENGTH) == 0);
    report("munmap", map(bytes), key);

    key = cache(bytes);
    CHECK(mmap(bytes, LENGTH, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == bytes);
    report("mmap", bytes, key);

    key = cache(bytes);
    CHECK(madvise(bytes, LENGTH, MADV_DONTNEED) == 0);
    report("madvise", bytes, key);

    key = cache(bytes);
    CHECK(mremap(bytes, LENGTH, 1024 * LENGTH, MREMAP_MAYMOVE) != MAP_FAILED);
    report("mremap", map(bytes), key);
}

/* The block lies inside its pages, so that new ones can be mapped in their place. */
static void free_blocks(void)
{
    CHECK(mallopt(M_MMAP_THRESHOLD, LENGTH));
    uintptr_t block = (uintptr_t)malloc(64 * LENGTH);
    void *bytes = (void *)align_up(block, LENGTH);
    uint64_t key = cache(bytes);
    free((void *)block);
    report("free", map(bytes), key);

    /* What the library allocates goes into this hole, and not above the block. */
    CHECK(mallopt(M_MMAP_THRESHOLD, 32 * LENGTH));
    static void *volatile edge;
    void *volatile hole = malloc(LENGTH);
    edge = malloc(LENGTH);
    CHECK(edge);
    free(hole);
    block = (uintptr_t)malloc(16 * LENGTH);
    bytes = (void *)align_up(block + 8 * LENGTH, LENGTH);
    key = cache(bytes);
    free((void *)block);
    CHECK((uintptr_t)malloc(16 * LENGTH) <= (uintptr_t)bytes);
    report("trim", bytes, key);
}

int main(void)
{
    cache_open();
    change_mappings();
    free_blocks();
}
