/* The real libc functions behind those that the library interposes: `REAL(close)(fd)`.
 * "Real" means next in the search order, so that other preloaded libraries still see the call. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

/* clang-format off */
#define LIBC_FUNCTIONS(X)                                                                          \
    X(access) X(canonicalize_file_name) X(chdir) X(close) X(close_range) X(closedir) X(closefrom)  \
    X(dlopen) X(dup) X(dup2) X(dup3) X(euidaccess) X(faccessat) X(fchdir) X(fcntl) X(fopen)        \
    X(fstat) X(fstatat) X(getxattr) X(glob) X(ioctl) X(lgetxattr) X(listxattr) X(llistxattr)       \
    X(lstat) X(open) X(openat) X(opendir) X(read) X(readdir) X(readlink) X(readlinkat)             \
    X(realpath) X(rewinddir) X(scandir) X(socket) X(stat) X(statx) X(write)                        \
    X(__open_2) X(__openat_2) X(__read_chk) X(__readlink_chk) X(__readlinkat_chk)                  \
    X(__realpath_chk) X(pthread_cancel) X(exit)                                                     \
    X(brk) X(madvise) X(malloc_trim) X(mmap) X(mprotect) X(mremap) X(munmap) X(pkey_mprotect)      \
    X(sbrk) X(shmat) X(shmdt) X(getcwd) X(get_current_dir_name) X(__getcwd_chk)                    \
    X(recv) X(recvfrom) X(recvmsg) X(send) X(sendmsg) X(sendto) X(__recv_chk) X(__recvfrom_chk) \
    OLD_LIBC_FUNCTIONS(X)
#ifdef SOFTHCA_OLD_GLIBC
#define OLD_LIBC_FUNCTIONS(X) X(__xstat) X(__lxstat) X(__fxstat) X(__fxstatat)
#else
#define OLD_LIBC_FUNCTIONS(X)
#endif
/* clang-format on */

enum libc_function {
#define X(name) LIBC_##name,
    LIBC_FUNCTIONS(X)
#undef X
    LIBC_FUNCTION_COUNT
};

extern void *_Atomic libc_table[LIBC_FUNCTION_COUNT];

/* Looks one function up. Other libraries' constructors call us before ours has run. */
COLD void *libc_resolve(enum libc_function function);

/* Looks all of them up, so that none has to be in a signal handler or after vfork. */
void libc_resolve_all(void);

/* Whether a function is glibc's own. */
bool libc_owns(const void *function);

static inline void *libc_get(enum libc_function function)
{
    void *address = atomic_load_explicit(&libc_table[function], memory_order_relaxed);
    return likely(address) ? address : libc_resolve(function);
}

#define REAL(name) ((__typeof__(name) *)libc_get(LIBC_##name))
