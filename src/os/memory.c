#include "os/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/maps.h"
#include "os/output.h"

#define SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW)

int memory_create_shared(const char *name, size_t size)
{
    if (output_check_size(size))
        return -EFBIG;
    int fd = fd_keep(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, SIZE_SEALS) == 0)
        return fd;
    int error = refuse_errno("creating shared memory");
    fd_close(fd);
    return error;
}

void *memory_map_shared(int fd, size_t size)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SIZE_SEALS) != SIZE_SEALS || fstat(fd, &status) != 0 ||
        (size_t)status.st_size != size) {
        cause_set("the peer's shared memory is not a sealed segment of %zu bytes", size);
        return NULL;
    }
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) {
        refuse_errno("mapping shared memory");
        return NULL;
    }
    madvise(address, size, MADV_DONTFORK);
    return address;
}

/* Returns -ENOENT if the list of mappings cannot be read. */
static int check_mappings(uint64_t address, uint64_t end, bool writable)
{
    struct maps maps;
    if (!maps_open(&maps))
        return -ENOENT;
    int error = 0;
    while (!error && address < end && maps_next(&maps) && maps.start <= address) {
        if (maps.end <= address)
            continue;
        if (!maps.readable)
            error = refuse(EFAULT, "the page at %#" PRIx64 " is not readable", address);
        else if (writable && !maps.writable)
            error = refuse(EFAULT,
                           "the page at %#" PRIx64 " is read-only, and write access was asked for",
                           address);
        address = maps.end;
    }
    if (!error && address < end)
        error = refuse(EFAULT, "the page at %#" PRIx64 " is not mapped", address);
    maps_close(&maps);
    return error;
}

OUT_OF_LINE int memory_populate(uint64_t address, uint64_t length, bool writable)
{
    uint64_t offset = address % (uint64_t)getpagesize();
    if (length == 0 || madvise((void *)(address - offset), length + offset,
                               writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
        return 0;
    /* Before Linux 5.14 the advice is unknown, which looks the same as wrong rights. */
    bool may_be_unknown = errno == EINVAL || errno == EPERM || errno == ENOSYS;
    bool memory_is_short = errno == ENOMEM;
    int error = check_mappings(address, address + length, writable);
    if (error == -EFAULT)
        return error;
    /* ENOMEM is also what an unmapped page gives. */
    if (memory_is_short && memory_is_mapped(address, length))
        return refuse(ENOMEM, "there is no memory to page in the %" PRIu64 " bytes at %#" PRIx64,
                      length, address);
    return may_be_unknown
               ? 0
               : refuse(EFAULT, "the %" PRIu64 " bytes at %#" PRIx64 " cannot be paged in", length,
                        address);
}

bool memory_is_mapped(uint64_t address, uint64_t length)
{
    uint64_t offset = address % (uint64_t)getpagesize();
    return syscall(SYS_msync, address - offset, length + offset, MS_ASYNC) == 0;
}

/* For sandboxes that deny process_vm_readv. System calls are made directly, because a sanitizer's
 * wrappers would touch the bytes themselves. */
static bool copy_through_pipe(char *destination, const char *source, size_t length)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return false;
    while (length > 0) {
        long count = syscall(SYS_write, ends[1], source, length);
        if (count <= 0 || syscall(SYS_read, ends[0], destination, count) != count)
            break;
        source += count;
        destination += count;
        length -= (size_t)count;
    }
    close(ends[0]);
    close(ends[1]);
    return length == 0;
}

static int copy(long call, pid_t owner, void *ours, uint64_t address, size_t length)
{
    struct iovec here = {ours, length}, there = {(void *)address, length};
    long count = syscall(call, owner ? owner : getpid(), &here, 1, &there, 1, 0);
    if (count == (long)length)
        return 0;
    if (count < 0 && errno != EFAULT) {
        if (owner == OWNER_GONE)
            return refuse(EFAULT, "the process that owned the memory has ended");
        if (owner)
            return refuse(EFAULT, "the memory of pid %d cannot be reached: %m%s", owner,
                          errno == EPERM ? "; under Yama it needs SOFTHCA_ALLOW_PTRACE=1" : "");
        if (call == SYS_process_vm_readv ? copy_through_pipe(ours, there.iov_base, length)
                                         : copy_through_pipe(there.iov_base, ours, length))
            return 0;
    }
    return refuse(EFAULT, "the memory at %#" PRIx64 " is not mapped for %s",
                  address + (count > 0 ? (uint64_t)count : 0),
                  call == SYS_process_vm_readv ? "reading" : "writing");
}

int memory_read(pid_t owner, void *destination, uint64_t address, size_t length)
{
    return copy(SYS_process_vm_readv, owner, destination, address, length);
}

int memory_write(pid_t owner, uint64_t address, const void *source, size_t length)
{
    return copy(SYS_process_vm_writev, owner, (void *)source, address, length);
}

void memory_allow_peers(void)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}
