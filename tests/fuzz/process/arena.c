#include "arena.h"

#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/memory.h"

__typeof__(memory_populate) __wrap_memory_populate;
__typeof__(memory_read) __wrap_memory_read;
__typeof__(memory_write) __wrap_memory_write;

struct range {
    uint64_t address, size;
};

/* The same pages as at ARENA, where the sanitizer guards all that the adapter was not given. */
static uint8_t *view;
static uint8_t expected[ARENA_SIZE];

static struct range writable[1024], command_range, answer_range;
static size_t writable_count;
static const struct range whole = {ARENA, ARENA_SIZE};

static bool holds(struct range range, uint64_t address, uint64_t size)
{
    return address >= range.address && size <= range.size &&
           address - range.address <= range.size - size;
}

static void map(void)
{
    const int rights = PROT_READ | PROT_WRITE;
    int fd = memfd_create("arena", MFD_CLOEXEC);
    fuzz_require(fd >= 0 && ftruncate(fd, ARENA_SIZE) == 0);
    fuzz_require(mmap((void *)ARENA, ARENA_SIZE, rights, MAP_SHARED | MAP_FIXED_NOREPLACE, fd, 0) ==
                 (void *)ARENA);
    view = mmap(NULL, ARENA_SIZE, rights, MAP_SHARED, fd, 0);
    fuzz_require(view != MAP_FAILED && close(fd) == 0);
}

void arena_clear(void)
{
    if (!view)
        map();
    ASAN_POISON_MEMORY_REGION((void *)ARENA, ARENA_SIZE);
    arena_fill(ARENA, 0, ARENA_SIZE);
    writable_count = 0;
}

const void *arena_at(uint64_t address)
{
    fuzz_require(holds(whole, address, 0));
    return view + (address - ARENA);
}

void arena_put(uint64_t address, struct bytes bytes)
{
    fuzz_require(holds(whole, address, bytes.size));
    memcpy(view + (address - ARENA), bytes.data, bytes.size);
    memcpy(expected + (address - ARENA), bytes.data, bytes.size);
}

void arena_fill(uint64_t address, uint8_t value, size_t size)
{
    fuzz_require(holds(whole, address, size));
    memset(view + (address - ARENA), value, size);
    memset(expected + (address - ARENA), value, size);
}

void arena_expect(struct bytes command, uint64_t answer, size_t answer_size)
{
    command_range = (struct range){(uintptr_t)command.data, command.size};
    answer_range = (struct range){answer, answer_size};
}

static void accept_changes(struct range range)
{
    memcpy(expected + (range.address - ARENA), arena_at(range.address), range.size);
}

void arena_freeze(uint64_t address)
{
    for (struct range *range = writable; range < writable + writable_count; range++) {
        if (range->address == address) {
            accept_changes(*range);
            range->size = 0;
        }
    }
}

void arena_check(void)
{
    for (size_t i = 0; i < writable_count; i++)
        accept_changes(writable[i]);
    fuzz_require(memcmp(view, expected, ARENA_SIZE) == 0);
}

static int refuse_address(void)
{
    return refuse(EFAULT, "the program has no such memory");
}

int __wrap_memory_populate(uint64_t address, uint64_t length, bool is_writable)
{
    if (length == 0)
        return 0;
    if (!holds(whole, address, length))
        return refuse_address();
    ASAN_UNPOISON_MEMORY_REGION((void *)address, length);
    if (is_writable) {
        fuzz_require(writable_count < ARRAY_SIZE(writable));
        writable[writable_count++] = (struct range){address, length};
    }
    return 0;
}

int __wrap_memory_read(pid_t owner, void *destination, uint64_t address, size_t length)
{
    fuzz_require(owner == 0);
    if (holds(whole, address, length))
        memcpy(destination, arena_at(address), length);
    else if (command_range.size > 0 && holds(command_range, address, 0))
        memcpy(destination, (const void *)address, length);
    else
        return refuse_address();
    return 0;
}

int __wrap_memory_write(pid_t owner, uint64_t address, const void *source, size_t length)
{
    fuzz_require(owner == 0);
    if (!holds(whole, address, length))
        return refuse_address();
    /* An indirect key's memory is reached in this way too. */
    bool allowed = holds(answer_range, address, length);
    for (size_t i = 0; i < writable_count && answer_range.size == 0; i++)
        allowed |= holds(writable[i], address, length);
    fuzz_require(allowed);
    arena_put(address, (struct bytes){source, length});
    return 0;
}
