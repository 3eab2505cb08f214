/* Every function that the library imports: how it fails, or why it does not. */
#include "shim.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define CALLER __builtin_return_address(0)

static const char *const left_alone[] = {
    /* The compiler's, the loader's and the sanitizers'. */
    "_ITM_*",
    "__*san_*",
    "Annotate*",
    "__cxa_finalize",
    "__errno_location",
    "__gmon_start__",
    "__stack_chk_*",
    "__tls_get_addr",
    "__sigsetjmp",
    "__pthread_*",
    "__sanitizer_*",
    "__getauxval",
    "_Unwind_*",
    "__gcc_personality_v0",
    "__assert_fail",
    /* Data, and computation in the caller's memory. */
    "__progname",
    "program_invocation_short_name",
    "in6addr_*",
    "mem[cmps]*",
    "bcmp",
    "str*",
    "stp*",
    "__mem*_chk",
    "__str*_chk",
    "*snprintf*",
    "__ctype_*",
    "basename",
    "inet_?to?",
    "sig*",
    "pthread_sigmask",
    "stderr",
    "fileno",
    "secure_getenv",
    "*getpagesize",
    "__curbrk",
    "gnu_get_libc_version",
    "mallinfo2",
    "dlvsym",
    "sysconf",
    "dirfd",
    "tfind",
    "tdelete",
    "dladdr*",
    "dlsym",
    "dlvsym",
    "dlerror",
    "dlclose",
    "dl_iterate_phdr",
    "backtrace",
    "pthread_attr_init",
    "pthread_attr_destroy",
    "pthread_attr_setstacksize",
    "pthread_detach",
    "pthread_cond_*",
    "pthread_mutex_*",
    "pthread_once",
    "pthread_setcancelstate",
    "sem_*",
    /* Its own, whose calls fail in their turn. */
    "opendir",
    /* On a stream in memory, whose opening fails for them. */
    "fprintf",
    "fputc",
    "fwrite",
    "ferror",
    /* Without memory it sorts in place. */
    "qsort_r",
    /* These take nothing that can run out. */
    "closedir",
    "readdir",
    "geteuid",
    "getpid",
    "gettid",
    "gethostname",
    "getrlimit",
    "getcwd",
    "kill",
    "tgkill",
    "lseek",
    "nanosleep",
    "sched_yield",
    "eventfd_read",
    "eventfd_write",
    "shutdown",
    "shmctl",
    "fclose",
    "fgets",
    "getsockopt",
    "readlink",
    "read",
    "write",
    "close",
    "dup3",
    "fstat",
    "fstatfs",
    "stat",
    "access",
    "rmdir",
    "unlink",
    "chmod",
    "pthread_self",
    "pthread_join",
    "pthread_setname_np",
    /* A refusal leaves the thread as it was. */
    "sched_get*",
    "pthread_setaffinity_np",
    "pthread_setschedparam",
};

bool is_left_alone(const char *name)
{
    for (size_t i = 0; i < COUNT(left_alone); i++)
        if (fnmatch(left_alone[i], name, 0) == 0)
            return true;
    return false;
}

int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *owner);

typedef void *pointer;
typedef int comparison(const void *, const void *);

/* X(type, name, parameters, arguments, result of a failure, errno) */
/* clang-format off */
#define ALLOCATING(X)                                                                              \
    X(pointer, malloc, (size_t a), (a), NULL, ENOMEM)                                              \
    X(pointer, calloc, (size_t a, size_t b), (a, b), NULL, ENOMEM)                                 \
    X(pointer, aligned_alloc, (size_t a, size_t b), (a, b), NULL, ENOMEM)                          \
    X(pointer, strdup, (const char *a), (a), NULL, ENOMEM)                                         \
    X(pointer, mmap, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f),        \
      MAP_FAILED, ENOMEM)

#define OPENING(X)                                                                                 \
    X(int, accept4, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d), -1, EMFILE)    \
    X(int, dup, (int a), (a), -1, EMFILE)                                                          \
    X(int, epoll_create1, (int a), (a), -1, EMFILE)                                                \
    X(int, eventfd, (unsigned a, int b), (a, b), -1, EMFILE)                                       \
    X(pointer, fopen, (const char *a, const char *b), (a, b), NULL, EMFILE)                        \
    X(int, memfd_create, (const char *a, unsigned b), (a, b), -1, EMFILE)                          \
    X(pointer, mkdtemp, (char *a), (a), NULL, ENOSPC)                                              \
    X(int, open, (const char *a, int b, mode_t c), (a, b, c), -1, EMFILE)                          \
    X(int, pipe2, (int *a, int b), (a, b), -1, EMFILE)                                             \
    X(ssize_t, recvmsg, (int a, struct msghdr *b, int c), (a, b, c), -1, ENOMEM)                   \
    X(int, socket, (int a, int b, int c), (a, b, c), -1, EMFILE)                                   \
    X(int, socketpair, (int a, int b, int c, int *d), (a, b, c, d), -1, EMFILE)

#define OTHERS(X)                                                                                  \
    X(int, __register_atfork, (void (*a)(void), void (*b)(void), void (*c)(void), void *d),        \
      (a, b, c, d), ENOMEM, ENOMEM)                                                                \
    X(ssize_t, __getdelim, (char **a, size_t *b, int c, FILE *d), (a, b, c, d), -1, ENOMEM)        \
    X(ssize_t, getline, (char **a, size_t *b, FILE *c), (a, b, c), -1, ENOMEM)                     \
    X(int, bind, (int a, const struct sockaddr *b, socklen_t c), (a, b, c), -1, ENOMEM)            \
    X(int, connect, (int a, const struct sockaddr *b, socklen_t c), (a, b, c), -1, ENOMEM)         \
    X(int, epoll_wait, (int a, struct epoll_event *b, int c, int d), (a, b, c, d), -1, EINTR)      \
    X(pointer, fdopen, (int a, const char *b), (a, b), NULL, ENOMEM)                               \
    X(pointer, fdopendir, (int a), (a), NULL, ENOMEM)                                              \
    X(int, ftruncate, (int a, off_t b), (a, b), -1, ENOMEM)                                        \
    X(int, getpeername, (int a, struct sockaddr *b, socklen_t *c), (a, b, c), -1, ENOBUFS)         \
    X(ssize_t, getrandom, (void *a, size_t b, unsigned c), (a, b, c), -1, EAGAIN)                  \
    X(int, getsockname, (int a, struct sockaddr *b, socklen_t *c), (a, b, c), -1, ENOBUFS)         \
    X(int, ioctl, (int a, unsigned long b, void *c), (a, b, c), -1, ENOMEM)                        \
    X(int, listen, (int a, int b), (a, b), -1, ENOMEM)                                             \
    X(int, madvise, (void *a, size_t b, int c), (a, b, c), -1, ENOMEM)                             \
    X(int, mprotect, (void *a, size_t b, int c), (a, b, c), -1, ENOMEM)                            \
    X(pointer, open_memstream, (char **a, size_t *b), (a, b), NULL, ENOMEM)                        \
    X(int, poll, (struct pollfd *a, nfds_t b, int c), (a, b, c), -1, ENOMEM)                       \
    X(int, prctl, (int a, long b, long c, long d, long e), (a, b, c, d, e), -1, ENOMEM)            \
    X(ssize_t, pread, (int a, void *b, size_t c, off_t d), (a, b, c, d), -1, ENOMEM)               \
    X(ssize_t, process_vm_readv,                                                                   \
      (pid_t a, const struct iovec *b, size_t c, const struct iovec *d, size_t e, size_t f),       \
      (a, b, c, d, e, f), -1, ENOMEM)                                                              \
    X(ssize_t, process_vm_writev,                                                                  \
      (pid_t a, const struct iovec *b, size_t c, const struct iovec *d, size_t e, size_t f),       \
      (a, b, c, d, e, f), -1, ENOMEM)                                                              \
    X(int, pthread_create, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d),   \
      (a, b, c, d), EAGAIN, EAGAIN)                                                                \
    X(int, pthread_key_create, (pthread_key_t *a, void (*b)(void *)), (a, b), EAGAIN, EAGAIN)      \
    X(int, pthread_setspecific, (pthread_key_t a, const void *b), (a, b), ENOMEM, ENOMEM)          \
    X(ssize_t, pwrite, (int a, const void *b, size_t c, off_t d), (a, b, c, d), -1, ENOMEM)        \
    X(ssize_t, recv, (int a, void *b, size_t c, int d), (a, b, c, d), -1, ENOMEM)                  \
    X(ssize_t, send, (int a, const void *b, size_t c, int d), (a, b, c, d), -1, ENOBUFS)           \
    X(ssize_t, sendmsg, (int a, const struct msghdr *b, int c), (a, b, c), -1, ENOMEM)             \
    X(ssize_t, sendto,                                                                             \
      (int a, const void *b, size_t c, int d, const struct sockaddr *e, socklen_t f),              \
      (a, b, c, d, e, f), -1, ENOBUFS)                                                             \
    X(int, setsockopt, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e), -1,     \
      ENOMEM)                                                                                      \
    X(pointer, tsearch, (const void *a, void **b, comparison *c), (a, b, c), NULL, ENOMEM)         \
    X(ssize_t, writev, (int a, const struct iovec *b, int c), (a, b, c), -1, ENOSPC)

#define BY_HAND(X)                                                                                 \
    X(asprintf) X(clock_gettime) X(epoll_ctl) X(fcntl) X(free) X(freeifaddrs) X(getifaddrs)        \
    X(dlopen) X(munmap) X(ppoll) X(realloc) X(reallocarray) X(syscall)
/* clang-format on */

static bool opening_fails(const char *call, int error)
{
    call_may_open(call, NO_DESCRIPTOR);
    return call_fails(call, error);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists. */
#define X(type, name, parameters, arguments, failed, error)                                        \
    static type shim_##name parameters                                                             \
    {                                                                                              \
        type result = call_fails(#name, error) ? failed : name arguments;                          \
        if (result != failed)                                                                      \
            ledger_add(result, CALLER);                                                            \
        return result;                                                                             \
    }
ALLOCATING(X)
#undef X

#define X(type, name, parameters, arguments, failed, error)                                        \
    static type shim_##name parameters                                                             \
    {                                                                                              \
        type result = opening_fails(#name, error) ? failed : name arguments;                       \
        call_may_open(#name, LAST_DESCRIPTOR);                                                     \
        return result;                                                                             \
    }
OPENING(X)
#undef X

#define X(type, name, parameters, arguments, failed, error)                                        \
    static type shim_##name parameters                                                             \
    {                                                                                              \
        return call_fails(#name, error) ? failed : name arguments;                                 \
    }
OTHERS(X)
#undef X
/* NOLINTEND(bugprone-macro-parentheses) */

static void *resize(void *block, size_t count, size_t size, const void *caller)
{
    if (call_fails("realloc", ENOMEM))
        return NULL;
    ledger_remove(block);
    block = reallocarray(block, count, size);
    ledger_add(block, caller);
    return block;
}

static void *shim_realloc(void *block, size_t size)
{
    return resize(block, 1, size, CALLER);
}

static void *shim_reallocarray(void *block, size_t count, size_t size)
{
    return resize(block, count, size, CALLER);
}

__attribute__((format(printf, 2, 3))) static int shim_asprintf(char **text, const char *format, ...)
{
    if (call_fails("asprintf", ENOMEM))
        return -1;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(text, format, arguments);
    va_end(arguments);
    ledger_add(*text, CALLER);
    return length;
}

static void shim_free(void *block)
{
    ledger_remove(block);
    free(block);
}

/* Only a real failure leaves a reason for dlerror(). */
static void *shim_dlopen(const char *name, int flags)
{
    call_may_open("dlopen", NO_DESCRIPTOR);
    return dlopen(name, flags);
}

static int shim_munmap(void *address, size_t size)
{
    ledger_remove(address);
    return munmap(address, size);
}

static int shim_getifaddrs(struct ifaddrs **list)
{
    if (opening_fails("getifaddrs", ENOMEM) || getifaddrs(list) != 0)
        return -1;
    ledger_add(*list, CALLER);
    return 0;
}

static void shim_freeifaddrs(struct ifaddrs *list)
{
    ledger_remove(list);
    freeifaddrs(list);
}

/* Only adding allocates, and only for a descriptor that is not in the set. */
static int shim_epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
    int result = epoll_ctl(set, operation, fd, event);
    if (result != 0 || operation != EPOLL_CTL_ADD || !call_fails("epoll_ctl", ENOMEM))
        return result;
    epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL);
    return -1;
}

static int shim_fcntl(int fd, int command, long argument)
{
    bool locks = command == F_SETLK || command == F_OFD_SETLK;
    if (command == F_DUPFD_CLOEXEC ? opening_fails("fcntl", EMFILE)
                                   : locks && call_fails("fcntl", ENOLCK))
        return -1;
    return fcntl(fd, command, argument);
}

static long shim_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    bool opens = number == SYS_socket;
    bool takes_nothing =
        number == SYS_clock_nanosleep || number == SYS_futex || number == SYS_msync;
    if (opens ? opening_fails("socket", EMFILE) : !takes_nothing && call_fails("syscall", ENOMEM))
        return -1;
    long result = syscall(number, a, b, c, d, e, f);
    if (opens)
        call_may_open("socket", LAST_DESCRIPTOR);
    return result;
}

static int shim_clock_gettime(clockid_t clock, struct timespec *time)
{
    return clock_read(clock, time);
}

static int shim_ppoll(struct pollfd *set, nfds_t count, const struct timespec *limit,
                      const sigset_t *signals)
{
    if (call_fails("ppoll", ENOMEM))
        return -1;
    return count == 1 && !signals ? clock_sleep(set, limit) : ppoll(set, count, limit, signals);
}

void *replacement_for(const char *name)
{
#define BY_NAME(name)      {#name, (void *)shim_##name},
#define X(type, name, ...) BY_NAME(name)
    static const struct {
        const char *name;
        void *function;
    } replacements[] = {ALLOCATING(X) OPENING(X) OTHERS(X) BY_HAND(BY_NAME)};
    for (size_t i = 0; i < COUNT(replacements); i++)
        if (strcmp(replacements[i].name, name) == 0)
            return replacements[i].function;
    return NULL;
}
