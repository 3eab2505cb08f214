/* open() and its kin. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "preload/interpose.h"
#include "preload/path.h"

static mode_t mode_argument(int flags, va_list arguments)
{
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    return creates ? va_arg(arguments, mode_t) : 0;
}

EXPORT int open(const char *name, int flags, ...)
{
    struct tree_path path;
    if (path_is_ours_following(&path, AT_FDCWD, &name, !(flags & O_NOFOLLOW)))
        return libc_result(path_open(&path, flags));
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = mode_argument(flags, arguments);
    va_end(arguments);
    return REAL(open)(name, flags, mode);
}
EXPORT_ALIAS(open, open64);

EXPORT int openat(int directory, const char *name, int flags, ...)
{
    struct tree_path path;
    if (path_is_ours_following(&path, directory, &name, !(flags & O_NOFOLLOW)))
        return libc_result(path_open(&path, flags));
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = mode_argument(flags, arguments);
    va_end(arguments);
    return REAL(openat)(directory, name, flags, mode);
}
EXPORT_ALIAS(openat, openat64);

EXPORT int __open_2(const char *name, int flags)
{
    struct tree_path path;
    if (path_is_ours_following(&path, AT_FDCWD, &name, !(flags & O_NOFOLLOW)))
        return libc_result(path_open(&path, flags));
    return REAL(__open_2)(name, flags);
}
EXPORT_ALIAS(__open_2, __open64_2);

EXPORT int __openat_2(int directory, const char *name, int flags)
{
    struct tree_path path;
    if (path_is_ours_following(&path, directory, &name, !(flags & O_NOFOLLOW)))
        return libc_result(path_open(&path, flags));
    return REAL(__openat_2)(directory, name, flags);
}
EXPORT_ALIAS(__openat_2, __openat64_2);

EXPORT FILE *fopen(const char *name, const char *mode)
{
    struct tree_path path;
    if (!path_is_ours(&path, AT_FDCWD, &name))
        return REAL(fopen)(name, mode);
    /* A stream's writes stay inside libc, where they would never reach a device. */
    if (!path.error && path.file.entry->major)
        return libc_null(-EOPNOTSUPP);
    int flags = mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;
    int fd = path_open(&path, flags | (strchr(mode, 'e') ? O_CLOEXEC : 0));
    if (fd < 0)
        return libc_null(fd);
    /* So does its close(). */
    emulated_detach(fd, fd);
    FILE *stream = fdopen(fd, mode);
    if (!stream)
        REAL(close)(fd);
    return stream;
}
EXPORT_ALIAS(fopen, fopen64);
