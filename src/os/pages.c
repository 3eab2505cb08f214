#include "os/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "os/fd.h"
#include "os/memory.h"

#define FAR_SIZE  (UINT64_C(1) << 36)
#define HUGE_PAGE (UINT64_C(2) << 20)

/* Bits of an entry of /proc/PID/pagemap. */
#define PAGE_EXISTS (UINT64_C(3) << 62)
#define PAGE_SHARED (UINT64_C(1) << 61)

/* A userfaultfd, and the process that it belongs to. */
static struct {
    int fd;
    pid_t pid;
} probe;

/* The kernel would choose a hole that the program has left, and may fill again with MAP_FIXED. It
 * moves whole page tables if both places lie equally far into a huge page, as `like` does. */
static uint64_t far_hint(uint64_t length, uint64_t like)
{
    static uint64_t used;
    uint64_t base = (((uintptr_t)far_hint - 3 * FAR_SIZE) & ~(HUGE_PAGE - 1));
    if (used + length > FAR_SIZE)
        used = 0;
    if (length >= HUGE_PAGE)
        used = align_up(used, HUGE_PAGE) + like % HUGE_PAGE;
    used += length;
    return base < (uintptr_t)far_hint ? base + used - length : 0;
}

static uint8_t *place_of(long result)
{
    return result == -1 ? NULL : (uint8_t *)result;
}

uint8_t *pages_map(uint64_t length)
{
    return place_of(syscall(SYS_mmap, far_hint(length, 0), length, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L));
}

void pages_unmap(uint8_t *place, uint64_t length)
{
    syscall(SYS_munmap, place, length);
}

void pages_rest(void)
{
    if (probe.pid && probe.pid == getpid())
        fd_close(probe.fd);
    probe.pid = 0;
}

static bool open_probe(void)
{
    if (probe.pid == getpid())
        return true;
    long fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (fd < 0 && errno == EINVAL)
        fd = syscall(SYS_userfaultfd, O_CLOEXEC);
    probe.fd = fd_keep((int)fd);
    if (probe.fd < 0)
        return false;
    probe.pid = getpid();
    syscall(SYS_ioctl, probe.fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API});
    return true;
}

/* Whether the program watches the range with userfaultfd, as libfabric does. Moving such pages, and
 * unmapping them later, would wait for a thread of the program's that may be waiting for us. The
 * kernel lets only one descriptor watch a range, so trying it tells. */
static bool may_be_watched(uint64_t address, uint64_t length)
{
    if (!open_probe())
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    struct uffdio_register request = {{address, length}, UFFDIO_REGISTER_MODE_MISSING, 0};
    if (syscall(SYS_ioctl, probe.fd, UFFDIO_REGISTER, &request) != 0)
        return errno == EBUSY;
    syscall(SYS_ioctl, probe.fd, UFFDIO_UNREGISTER, &request.range);
    return false;
}

/* A move would unlock the rest of the mapping too. */
static bool is_locked(uint64_t address, uint64_t length)
{
    return syscall(SYS_msync, address, length, MS_ASYNC | MS_INVALIDATE) != 0 && errno == EBUSY;
}

uint8_t *pages_move(uint64_t address, uint64_t *length)
{
    while (!may_be_watched(address, *length) && !is_locked(address, *length)) {
        uint8_t *place = place_of(syscall(SYS_mremap, address, *length, *length,
                                          (long)(MREMAP_MAYMOVE | MREMAP_DONTUNMAP),
                                          far_hint(*length, address)));
        /* EFAULT: the range reaches past the end of a mapping. */
        if (place || errno != EFAULT || *length == (uint64_t)getpagesize())
            return place;
        *length = page_ceiling(*length / 2);
    }
    return NULL;
}

bool pages_move_back(uint8_t *place, uint64_t address, uint64_t length)
{
    return memory_is_mapped(address, length) &&
           place_of(syscall(SYS_mremap, place, length, length,
                            (long)(MREMAP_MAYMOVE | MREMAP_FIXED), address));
}

/* Protection key 0 is the one that every thread may use. */
static bool protect(uint8_t *place, uint64_t length, long rights)
{
    return syscall(SYS_pkey_mprotect, place, length, rights, 0L) == 0 ||
           syscall(SYS_mprotect, place, length, rights) == 0;
}

void pages_open(uint8_t *place, uint64_t length)
{
    if (!protect(place, length, PROT_READ | PROT_WRITE))
        protect(place, length, PROT_READ);
    /* A child keeps its regions, and so must have what they point to. */
    syscall(SYS_madvise, place, length, (long)MADV_DOFORK);
}

/* Returns how many bytes went. */
static uint64_t access_file(const char *path, uint64_t offset, void *ours, uint64_t length,
                            bool writes)
{
    long fd = syscall(SYS_openat, (long)AT_FDCWD, path, (writes ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
    if (fd < 0)
        return 0;
    uint64_t done = 0;
    for (long count = 1; done < length && count > 0; done += count > 0 ? (uint64_t)count : 0)
        count = syscall(writes ? SYS_pwrite64 : SYS_pread64, fd, (uint8_t *)ours + done,
                        length - done, offset + done);
    syscall(SYS_close, fd);
    return done;
}

/* The kernel forces no write on shared memory, but gives a second view of it. */
static bool copy_by_view(uint64_t address, uint8_t *ours, uint64_t length, bool writes)
{
    uint64_t page = page_floor(address), size = (uint64_t)getpagesize();
    uint8_t *view = may_be_watched(page, size)
                        ? NULL
                        : place_of(syscall(SYS_mremap, page, 0L, size, (long)MREMAP_MAYMOVE));
    if (!view)
        return false;
    uint64_t there = (uintptr_t)view + (address - page);
    bool copied = protect(view, size, writes ? PROT_READ | PROT_WRITE : PROT_READ) &&
                  memory_copy(0, there, ours, length, writes) == 0;
    pages_unmap(view, size);
    return copied;
}

bool pages_force(uint64_t address, void *ours, uint64_t length, bool writes)
{
    for (uint64_t done = 0; done < length;) {
        uint8_t *bytes = (uint8_t *)ours + done;
        uint64_t at = address + done;
        uint64_t part = access_file("/proc/thread-self/mem", at, bytes, length - done, writes);
        if (part == 0) {
            part = min_u64(length - done, page_ceiling(at + 1) - at);
            if (memory_copy(0, at, bytes, part, writes) && !copy_by_view(at, bytes, part, writes))
                return false;
        }
        done += part;
    }
    return true;
}

static bool is_anonymous(uint64_t entry)
{
    return entry & PAGE_EXISTS && !(entry & PAGE_SHARED);
}

/* Where the kernel does not say, they count as anonymous: moving shared pages does no harm. */
uint64_t pages_alike(uint64_t address, uint64_t length, bool *anonymous)
{
    uint64_t entries[128] = {0}, size = (uint64_t)getpagesize();
    *anonymous = true;
    for (uint64_t done = 0; done < length;) {
        uint64_t wanted = min_u64(sizeof(entries), (length - done) / size * sizeof(*entries));
        if (access_file("/proc/thread-self/pagemap", (address + done) / size * sizeof(*entries),
                        entries, wanted, false) != wanted)
            return done > 0 ? done : length;
        if (done == 0)
            *anonymous = is_anonymous(entries[0]);
        for (size_t i = 0; i < wanted / sizeof(*entries); i++, done += size)
            if (is_anonymous(entries[i]) != *anonymous)
                return done;
    }
    return length;
}

bool page_is_resident(uint64_t address)
{
    uint8_t state = 0;
    return syscall(SYS_mincore, address, 1L, &state) == 0 && state & 1;
}

bool pages_dirty(uint64_t address, uint64_t length)
{
    return syscall(SYS_madvise, address, length, (long)MADV_POPULATE_WRITE) == 0;
}
