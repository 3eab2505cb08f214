/* Closing and duplicating descriptors. The library's own are spared, and emulated files are
 * followed from number to number. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

#include "os/emulated.h"
#include "os/fd.h"
#include "os/output.h"
#include "preload/interpose.h"

static void forget(unsigned first, unsigned last)
{
    if (first <= STDERR_FILENO && STDERR_FILENO <= last)
        output_note_stderr(false);
    emulated_detach(first, last);
}

/* To the program, a kept descriptor is not open. */
EXPORT int close(int fd)
{
    if (unlikely(fd_is_kept(fd)))
        return libc_result(-EBADF);
    if (fd == STDERR_FILENO || emulated_may_be(fd))
        forget(fd, fd);
    return REAL(close)(fd);
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    if (first > last || (flags & ~CLOSE_RANGE_UNSHARE))
        return REAL(close_range)(first, last, flags);
    /* A sandbox may deny the call, and then nothing is closed. No descriptor has this number. */
    if (REAL(close_range)(UINT_MAX, UINT_MAX, flags))
        return -1;
    forget(first, last);
    for (int kept; (kept = fd_next_kept(first, last)) >= 0; first = kept + 1)
        if ((unsigned)kept > first)
            REAL(close_range)(first, kept - 1, 0);
    return first > last ? 0 : REAL(close_range)(first, last, 0);
}

EXPORT void closefrom(int first)
{
    first = first < 0 ? 0 : first;
    forget(first, UINT_MAX);
    for (int kept; (kept = fd_next_kept(first, UINT_MAX)) >= 0; first = kept + 1)
        for (int fd = first; fd < kept; fd++)
            REAL(close)(fd);
    REAL(closefrom)(first);
}

/* Returns `copy`, the result of duplicating `fd`. */
static int follow(int fd, int copy)
{
    if (copy == STDERR_FILENO)
        output_note_stderr(true);
    if (copy >= 0 && copy != fd && (emulated_may_be(fd) || emulated_may_be(copy)))
        emulated_duplicate(fd, copy);
    return copy;
}

EXPORT int dup(int fd)
{
    return follow(fd, REAL(dup)(fd));
}

/* EBUSY is also what Linux answers for a number that is taken but not yet open. */
EXPORT int dup2(int fd, int copy)
{
    return fd_is_kept(copy) ? libc_result(-EBUSY) : follow(fd, REAL(dup2)(fd, copy));
}

EXPORT int dup3(int fd, int copy, int flags)
{
    return fd_is_kept(copy) ? libc_result(-EBUSY) : follow(fd, REAL(dup3)(fd, copy, flags));
}

EXPORT int fcntl(int fd, int command, ...)
{
    /* As in libc: an integer, or no argument at all, passes unharmed as a pointer. */
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    int result = REAL(fcntl)(fd, command, argument);
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? follow(fd, result) : result;
}
EXPORT_ALIAS(fcntl, fcntl64);
