#include "os/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/libc.h"
#include "os/system.h"

#define PATIENCE SECOND

static atomic_bool stderr_is_closed;
static atomic_bool stderr_is_stuck; /* Its reader kept the last line waiting in vain. */

__attribute__((constructor)) static void look_at_stderr(void)
{
    int saved_errno = errno;
    output_note_stderr(REAL(fcntl)(STDERR_FILENO, F_GETFD) >= 0);
    errno = saved_errno;
}

void output_note_stderr(bool is_open)
{
    stderr_is_closed = !is_open;
}

/* The kernel sends SIGPIPE and SIGXFSZ to the writing thread, which takes them back before it
 * unblocks them. With SIGTTOU blocked, a terminal does not stop a background job for writing. */
ssize_t output_write_once(int fd, const struct iovec *parts, size_t count)
{
    sigset_t signals, before, pending;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    sigaddset(&signals, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    /* Only a signal that was blocked can be waiting for the program. */
    sigemptyset(&pending);
    if (sigismember(&before, SIGPIPE) || sigismember(&before, SIGXFSZ))
        sigpending(&pending);
    ssize_t written = writev(fd, parts, (int)count);
    written = written < 0 ? -errno : written;
    int raised = written == -EPIPE ? SIGPIPE : written == -EFBIG ? SIGXFSZ : 0;
    if (raised && !sigismember(&pending, raised)) {
        sigemptyset(&signals);
        sigaddset(&signals, raised);
        sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return written;
}

static int write_within(int fd, const char *data, size_t length, uint64_t patience)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    uint64_t deadline = system_now() + patience;
    ssize_t written = 0;
    while (length > 0 && written >= 0) {
        bool has_room = poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, patience > 0) != 0;
        written = has_room ? output_write_once(fd, &(struct iovec){(void *)data, length}, 1) : 0;
        if (written > 0) {
            data += written;
            length -= (size_t)written;
        } else if (written == 0 || written == -EAGAIN || written == -EINTR) {
            written = system_now() < deadline ? 0 : -EAGAIN;
        }
    }
    pthread_setcancelstate(cancel_state, NULL);
    return written < 0 ? (int)written : 0;
}

int output_write(int fd, const void *data, size_t length)
{
    return write_within(fd, data, length, PATIENCE);
}

void output_to_stderr(const char *line)
{
    /* fclose closes the descriptor without passing through close(). */
    if (stderr_is_closed || fileno(stderr) < 0)
        return;
    uint64_t patience = stderr_is_stuck ? 0 : PATIENCE;
    stderr_is_stuck = write_within(STDERR_FILENO, line, strlen(line), patience) == -EAGAIN;
}

int output_check_size(size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return 0;
    return refuse(EFBIG,
                  "the device needs a memory file of %zu bytes, and the file size limit "
                  "(ulimit -f) is %zu bytes",
                  size, (size_t)limit.rlim_cur);
}
