/* read(), write() and ioctl(), which reach a front end when the descriptor is an emulated file. */
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "preload/emulated_call.h"
#include "preload/interpose.h"

struct call {
    struct emulated_call base;
    enum {
        CALL_READ,
        CALL_WRITE,
        CALL_IOCTL
    } kind;
    void *buffer;
    size_t number; /* The length, or the request. */
};

/* The kernel answers these for every file, before it asks a driver. */
static bool is_generic_request(size_t request)
{
    return request == FIONBIO || request == FIOCLEX || request == FIONCLEX || request == FIOASYNC;
}

static bool is_served(const struct emulated_operations *operations,
                      const struct emulated_call *base)
{
    const struct call *call = (const struct call *)base;
    if (call->kind == CALL_IOCTL)
        return operations->ioctl && !is_generic_request(call->number);
    return call->kind == CALL_READ ? operations->read != NULL : operations->write != NULL;
}

static ssize_t perform(const struct emulated_file *file, const struct emulated_call *base)
{
    const struct call *call = (const struct call *)base;
    if (call->kind == CALL_READ)
        return file->operations->read(file->state, base->fd, call->buffer, call->number);
    if (call->kind == CALL_WRITE)
        return file->operations->write(file->state, base->fd, call->buffer, call->number);
    return file->operations->ioctl(file->state, base->fd, call->number, call->buffer);
}

static bool serve(int fd, struct call *call)
{
    call->base = (struct emulated_call){fd, is_served, perform, 0};
    return emulated_call_serve(&call->base);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    struct call call = {.kind = CALL_WRITE, (void *)buffer, length};
    return emulated_may_be(fd) && serve(fd, &call) ? call.base.result
                                                   : REAL(write)(fd, buffer, length);
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
    struct call call = {.kind = CALL_READ, buffer, length};
    return emulated_may_be(fd) && serve(fd, &call) ? call.base.result
                                                   : REAL(read)(fd, buffer, length);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
    struct call call = {.kind = CALL_READ, buffer, length};
    if (emulated_may_be(fd) && length <= room && serve(fd, &call))
        return call.base.result;
    return REAL(__read_chk)(fd, buffer, length, room);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    struct call call = {.kind = CALL_IOCTL, va_arg(arguments, void *), request};
    va_end(arguments);
    if (emulated_may_be(fd) && serve(fd, &call))
        return (int)call.base.result;
    return REAL(ioctl)(fd, request, call.buffer);
}
