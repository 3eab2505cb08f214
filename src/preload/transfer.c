/* read(), write() and ioctl(), which reach a front end when the descriptor is an emulated file. */
#include <pthread.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "os/emulated.h"
#include "preload/interpose.h"

struct call {
    enum {
        CALL_READ,
        CALL_WRITE,
        CALL_IOCTL
    } kind;
    int fd;
    void *buffer;
    size_t number; /* The length, or the request. */
    ssize_t result;
};

/* The kernel answers these for every file, before it asks a driver. */
static bool is_generic_request(size_t request)
{
    return request == FIONBIO || request == FIOCLEX || request == FIONCLEX || request == FIOASYNC;
}

static bool is_served(const struct emulated_operations *operations, const struct call *call)
{
    if (call->kind == CALL_IOCTL)
        return operations->ioctl && !is_generic_request(call->number);
    return call->kind == CALL_READ ? operations->read != NULL : operations->write != NULL;
}

static ssize_t perform(const struct emulated_file *file, const struct call *call)
{
    if (file->opener != getpid()) {
        cause_set("it was inherited through fork, and works only in the parent; open the device or "
                  "the event channel after the fork");
        explain("a call on descriptor %d failed with EACCES", call->fd);
        return -EACCES;
    }
    if (call->kind == CALL_READ)
        return file->operations->read(file->state, call->fd, call->buffer, call->number);
    if (call->kind == CALL_WRITE)
        return file->operations->write(file->state, call->fd, call->buffer, call->number);
    return file->operations->ioctl(file->state, call->fd, call->number, call->buffer);
}

static void let_go(void *file)
{
    emulated_put(file);
}

/* Returns false if the call is the real descriptor's. */
static __attribute__((noinline)) bool serve(struct call *call)
{
    struct emulated_file *file = emulated_get(call->fd);
    if (!file)
        return false;
    if (!is_served(file->operations, call)) {
        emulated_put(file);
        return false;
    }
    int saved_errno = errno;
    /* Programs cancel the thread that waits for events. */
    pthread_cleanup_push(let_go, file);
    call->result = perform(file, call);
    pthread_cleanup_pop(true);
    errno = saved_errno;
    if (call->result < 0)
        call->result = libc_result((int)call->result);
    return true;
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    struct call call = {CALL_WRITE, fd, (void *)buffer, length, 0};
    return emulated_may_be(fd) && serve(&call) ? call.result : REAL(write)(fd, buffer, length);
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
    struct call call = {CALL_READ, fd, buffer, length, 0};
    return emulated_may_be(fd) && serve(&call) ? call.result : REAL(read)(fd, buffer, length);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
    struct call call = {CALL_READ, fd, buffer, length, 0};
    if (emulated_may_be(fd) && length <= room && serve(&call))
        return call.result;
    return REAL(__read_chk)(fd, buffer, length, room);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    struct call call = {CALL_IOCTL, fd, va_arg(arguments, void *), request, 0};
    va_end(arguments);
    if (emulated_may_be(fd) && serve(&call))
        return (int)call.result;
    return REAL(ioctl)(fd, request, call.buffer);
}
