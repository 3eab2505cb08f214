/* What the files that interpose libc share. */
#pragma once

#include <errno.h>
#include <sys/socket.h>
#include <sys/types.h>

#include "os/libc.h"

_Static_assert(sizeof(long) == 8, "the large-file functions must be the same as the plain ones");

/* Exports `function` under a second name, whose declared types may differ in name only. */
#define EXPORT_ALIAS(function, name)                                                               \
    EXPORT extern __typeof__(function) name##_alias __asm__(#name)                                 \
        __attribute__((alias(#function), COPY_ATTRIBUTES(function)))

#if __has_attribute(copy)
#define COPY_ATTRIBUTES(function) copy(function)
#else
#define COPY_ATTRIBUTES(function)
#endif

/* For what a sanitizer's own start calls, before instrumented code can run. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

/* Turns a negative errno into libc's convention. */
static inline int libc_result(int result)
{
    if (result >= 0)
        return result;
    errno = -result;
    return -1;
}

static inline void *libc_null(int result)
{
    errno = -result;
    return NULL;
}

/* What _FORTIFY_SOURCE calls. glibc declares these only when it is on. */
int __open_2(const char *name, int flags);
int __openat_2(int directory, const char *name, int flags);
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __readlink_chk(const char *name, char *target, size_t length, size_t room);
ssize_t __readlinkat_chk(int directory, const char *name, char *target, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
                       __SOCKADDR_ARG name, socklen_t *name_size);
char *__getcwd_chk(char *buffer, size_t size, size_t room);
char *__realpath_chk(const char *name, char *resolved, size_t room);
