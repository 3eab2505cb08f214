/* The calls that unmap, replace or protect memory. Pinned pages outlast them (core/remap.h). */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/remap.h"
#include "os/maps.h"
#include "os/pages.h"
#include "preload/interpose.h"

/* Since Linux 6.13. It drops the pages, as MADV_DONTNEED does. */
#define ADVICE_GUARD_INSTALL 102

#if defined(__x86_64__)
#define LIBC_VERSION "GLIBC_2.2.5"
#elif defined(__riscv)
#define LIBC_VERSION "GLIBC_2.27"
#else
#define LIBC_VERSION "GLIBC_2.17"
#endif

/* UCX, libfabric and Open MPI look these functions up with dlsym and patch what they find. That has
 * to be libc's own code, or they would miss what free unmaps. So a wrapper is exported only under
 * versions that are not the default: the loader binds calls to those, and dlsym passes them by. */
#if __has_attribute(symver)
#define WRAPPER(name)                                                                              \
    EXPORT __attribute__((symver(#name "@SOFTHCA_WRAPPERS"),                                       \
                          symver(#name "@" LIBC_VERSION))) __typeof__(name) wrapped_##name
#else
#define WRAPPER(name)                                                                              \
    __asm__(".symver wrapped_" #name ", " #name "@SOFTHCA_WRAPPERS");                              \
    __asm__(".symver wrapped_" #name ", " #name "@" LIBC_VERSION);                                 \
    EXPORT __typeof__(name) wrapped_##name
#endif

/* libsofthca-iba has these wrappers too, for its own adapter, and may come after this library. */
static void chain(enum libc_function function, const char *name)
{
    void *next = dlvsym(RTLD_NEXT, name, LIBC_VERSION);
    if (next && !libc_owns(next))
        atomic_store(&libc_table[function], next);
}

/* An allocator may make its first such call with a lock held that dlsym would need. */
__attribute__((constructor)) static void start(void)
{
    libc_resolve_all();
#define X(name) chain(LIBC_##name, #name);
    X(brk) X(madvise) X(mmap) X(mremap) X(munmap) X(sbrk) X(shmat) X(shmdt)
#undef X
}

/* The kernel refuses an address inside a page, and then nothing is to be moved. */
static void begin(struct remap *remap, enum remap_kind kind, const void *address, size_t length)
{
    uint64_t start = (uintptr_t)address;
    remap_begin(remap, kind, start, remap_has_pins() && start == page_floor(start) ? length : 0);
}

/* ThreadSanitizer maps memory while it starts, when it cannot yet take a call from our code. */
#ifdef __SANITIZE_THREAD__
#define SANITIZER_IS_STARTING (!__atomic_load_n((void **)&libc_table[LIBC_mmap], __ATOMIC_RELAXED))
#else
#define SANITIZER_IS_STARTING false
#endif

WRAPPER(munmap);

EARLY int wrapped_munmap(void *address, size_t length)
{
    if (SANITIZER_IS_STARTING)
        return (int)syscall(SYS_munmap, address, length);
    struct remap remap;
    begin(&remap, REMAP_UNMAP, address, length);
    int result = REAL(munmap)(address, length);
    remap_end(&remap, result == 0);
    return result;
}

WRAPPER(mmap);

EARLY void *wrapped_mmap(void *address, size_t length, int rights, int flags, int fd, off_t offset)
{
    if (SANITIZER_IS_STARTING)
        return (void *)syscall(SYS_mmap, address, length, rights, flags, fd, offset);
    if (!(flags & MAP_FIXED) || flags & MAP_FIXED_NOREPLACE)
        return REAL(mmap)(address, length, rights, flags, fd, offset);
    struct remap remap;
    begin(&remap, REMAP_UNMAP, address, length);
    void *result = REAL(mmap)(address, length, rights, flags, fd, offset);
    remap_end(&remap, result != MAP_FAILED);
    return result;
}

WRAPPER(mmap64);

void *wrapped_mmap64(void *address, size_t length, int rights, int flags, int fd, off64_t offset)
{
    return wrapped_mmap(address, length, rights, flags, fd, offset);
}

WRAPPER(mremap);

/* Pages that move stay the program's, so the device follows them. */
void *wrapped_mremap(void *address, size_t old_length, size_t length, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    void *target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    size_t old_size = page_ceiling(old_length), size = page_ceiling(length);
    bool may_move =
        flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) || (flags & MREMAP_MAYMOVE && size > old_size);
    struct remap replaced, source;
    begin(&replaced, REMAP_UNMAP, target, flags & MREMAP_FIXED ? size : 0);
    if (may_move)
        begin(&source, REMAP_MOVE, address, old_size);
    else
        begin(&source, REMAP_UNMAP, (char *)address + size, old_size - min_u64(size, old_size));
    void *result = REAL(mremap)(address, old_length, length, flags, target);
    remap_end(&replaced, result != MAP_FAILED);
    if (may_move && result != MAP_FAILED)
        remap_end_keeping(&source, size, (uintptr_t)result);
    else
        remap_end(&source, result != MAP_FAILED);
    return result;
}

WRAPPER(madvise);

int wrapped_madvise(void *address, size_t length, int advice)
{
    bool discards =
        advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == ADVICE_GUARD_INSTALL;
    struct remap remap;
    begin(&remap, discards ? REMAP_DISCARD : REMAP_PUNCH, address,
          discards || advice == MADV_REMOVE ? length : 0);
    int result = REAL(madvise)(address, length, advice);
    /* ENOMEM: a part of the range is not mapped, and the rest has taken the advice. */
    bool done = result == 0 || errno == ENOMEM;
    remap_end(&remap, done);
    if (advice == MADV_FREE && done)
        remap_keep_contents((uintptr_t)address, length);
    return result;
}

EXPORT int mprotect(void *address, size_t length, int rights)
{
    remap_protect((uintptr_t)address, length, rights, false);
    int result = REAL(mprotect)(address, length, rights);
    if (result == 0)
        remap_protect((uintptr_t)address, length, rights, true);
    return result;
}

/* Any thread may lack the rights of a key, at any time. */
EXPORT int pkey_mprotect(void *address, size_t length, int rights, int key)
{
    remap_protect((uintptr_t)address, length, key > 0 ? PROT_NONE : rights, false);
    return REAL(pkey_mprotect)(address, length, rights, key);
}

WRAPPER(shmat);

void *wrapped_shmat(int id, const void *address, int flags)
{
    struct shmid_ds segment;
    if (!(flags & SHM_REMAP) || !remap_has_pins() || shmctl(id, IPC_STAT, &segment) != 0)
        return REAL(shmat)(id, address, flags);
    uintptr_t start = (uintptr_t)address;
    struct remap remap;
    begin(&remap, REMAP_UNMAP, (void *)(flags & SHM_RND ? start - start % SHMLBA : start),
          segment.shm_segsz);
    void *result = REAL(shmat)(id, address, flags);
    remap_end(&remap, result != MAP_FAILED);
    return result;
}

/* A segment may have been cut into several mappings, each as far from `address` as its offset.
 * Moving shared pages leaves the program its view of them, so this need not wait for the call. */
static void let_go_of_segment(uint64_t address)
{
    struct maps maps;
    if (!maps_open(&maps))
        return;
    for (uint64_t inode = UINT64_MAX; maps_next(&maps);) {
        if (!maps.is_segment || maps.start - maps.offset != address ||
            (inode != UINT64_MAX && maps.inode != inode))
            continue;
        inode = maps.inode;
        struct remap remap;
        remap_begin(&remap, REMAP_UNMAP, maps.start, maps.end - maps.start);
        remap_end(&remap, true);
    }
    maps_close(&maps);
}

WRAPPER(shmdt);

int wrapped_shmdt(const void *address)
{
    int saved_errno = errno;
    if (remap_has_pins())
        let_go_of_segment((uintptr_t)address);
    errno = saved_errno;
    return REAL(shmdt)(address);
}

static void begin_break(struct remap *remap, uintptr_t current, uintptr_t wanted)
{
    uint64_t start = page_ceiling(wanted), end = page_ceiling(current);
    remap_begin(remap, REMAP_UNMAP, start, start < end ? end - start : 0);
}

WRAPPER(brk);

/* libc reports success for an address that the kernel finds too low, so the break itself tells. */
int wrapped_brk(void *address)
{
    if (!remap_has_pins())
        return REAL(brk)(address);
    struct remap remap;
    begin_break(&remap, (uintptr_t)REAL(sbrk)(0), address ? (uintptr_t)address : UINTPTR_MAX / 2);
    int result = REAL(brk)(address);
    remap_end(&remap, result == 0 && REAL(sbrk)(0) == address);
    return result;
}

WRAPPER(sbrk);

void *wrapped_sbrk(intptr_t increment)
{
    if (increment >= 0 || !remap_has_pins())
        return REAL(sbrk)(increment);
    uintptr_t current = (uintptr_t)REAL(sbrk)(0), wanted = current + (uintptr_t)increment;
    struct remap remap;
    begin_break(&remap, current, wanted);
    void *result = REAL(sbrk)(increment);
    remap_end(&remap, (uintptr_t)REAL(sbrk)(0) == wanted);
    return result;
}
