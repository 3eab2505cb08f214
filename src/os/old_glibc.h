/* What softhca uses and glibc 2.28 lacks. Only the tarball's build includes this, and does so
 * ahead of every file. */
#pragma once

#include <malloc.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CLOSE_RANGE_UNSHARE  (1U << 1)
#define IPV6_MULTICAST_ALL   29
#define MADV_POPULATE_READ   22
#define MADV_POPULATE_WRITE  23
#define MADV_DONTNEED_LOCKED 24
#define MREMAP_DONTUNMAP     4
#define UDP_SEGMENT          103
#define UDP_GRO              104

#define gettid()                    ((pid_t)syscall(SYS_gettid))
#define tgkill(pid, thread, number) ((int)syscall(SYS_tgkill, pid, thread, number))
#define strerrordesc_np             strerror
#define sigabbrev_np                old_glibc_signal_name
#define strerrorname_np             old_glibc_error_name

struct mallinfo2 {
    size_t keepcost;
};

#define mallinfo2() ((struct mallinfo2){(unsigned)mallinfo().keepcost})

/* The library has these whether libc does or not. */
int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);

const char *old_glibc_error_name(int error);
const char *old_glibc_signal_name(int number);

/* What stands in for a function that the library interposes and libc lacks, or NULL. */
void *old_glibc_substitute(const char *name);

/* A variable that libpthread names only in its table for debuggers, or NULL. */
void *old_glibc_pthread_variable(const char *name);
