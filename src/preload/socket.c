/* socket(), for the program and for the library itself, and the calls that send and receive, which
 * reach a front end when the socket is one of RDMA netlink. */
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "frontend/netlink/rdma_netlink.h"
#include "preload/emulated_call.h"
#include "preload/interpose.h"

EXPORT int socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
        return libc_result(rdma_netlink_open(type));
    return REAL(socket)(domain, type, protocol);
}

/* The linker sends the library's own calls here. The device's sockets must be the kernel's, even
 * when librspreload turns the program's into RDMA connections over this very device. */
int __wrap_socket(int domain, int type, int protocol);

int __wrap_socket(int domain, int type, int protocol)
{
    return (int)syscall(SYS_socket, domain, type, protocol);
}

struct transfer {
    struct emulated_call base;
    bool sends;
    int flags;
    struct msghdr *message;
};

static bool is_served(const struct emulated_operations *operations,
                      const struct emulated_call *base)
{
    (void)base;
    return operations == &rdma_netlink_operations;
}

static ssize_t perform(const struct emulated_file *file, const struct emulated_call *base)
{
    const struct transfer *transfer = (const struct transfer *)base;
    if (transfer->sends)
        return rdma_netlink_send(file->state, base->fd, transfer->message);
    return rdma_netlink_receive(file->state, base->fd, transfer->message, transfer->flags);
}

/* Returns false if the call is the real descriptor's. */
static bool serve(struct transfer *transfer)
{
    transfer->base.is_served = is_served;
    transfer->base.perform = perform;
    return emulated_call_serve(&transfer->base);
}

/* The same for one buffer. `name` and `name_size` are those of recvfrom(). */
static OUT_OF_LINE bool serve_buffer(struct transfer *transfer, struct iovec part, void *name,
                                     socklen_t *name_size)
{
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (name && name_size) {
        message.msg_name = name;
        message.msg_namelen = *name_size;
    }
    transfer->message = &message;
    bool served = serve(transfer);
    transfer->message = NULL;
    if (served && transfer->base.result >= 0 && name && name_size)
        *name_size = message.msg_namelen;
    return served;
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct transfer transfer = {{.fd = fd}, true, flags, (struct msghdr *)message};
    if (emulated_may_be(fd) && serve(&transfer))
        return transfer.base.result;
    return REAL(sendmsg)(fd, message, flags);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
                      __CONST_SOCKADDR_ARG name, socklen_t name_size)
{
    struct transfer transfer = {{.fd = fd}, true, flags, NULL};
    if (emulated_may_be(fd) &&
        serve_buffer(&transfer, (struct iovec){(void *)buffer, length}, NULL, NULL))
        return transfer.base.result;
    return REAL(sendto)(fd, buffer, length, flags, name, name_size);
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    struct transfer transfer = {{.fd = fd}, true, flags, NULL};
    if (emulated_may_be(fd) &&
        serve_buffer(&transfer, (struct iovec){(void *)buffer, length}, NULL, NULL))
        return transfer.base.result;
    return REAL(send)(fd, buffer, length, flags);
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    struct transfer transfer = {{.fd = fd}, false, flags, message};
    if (emulated_may_be(fd) && serve(&transfer))
        return transfer.base.result;
    return REAL(recvmsg)(fd, message, flags);
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG name,
                        socklen_t *name_size)
{
    struct transfer transfer = {{.fd = fd}, false, flags, NULL};
    if (emulated_may_be(fd) &&
        serve_buffer(&transfer, (struct iovec){buffer, length}, name.__sockaddr__, name_size))
        return transfer.base.result;
    return REAL(recvfrom)(fd, buffer, length, flags, name, name_size);
}

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
    struct transfer transfer = {{.fd = fd}, false, flags, NULL};
    if (emulated_may_be(fd) && serve_buffer(&transfer, (struct iovec){buffer, length}, NULL, NULL))
        return transfer.base.result;
    return REAL(recv)(fd, buffer, length, flags);
}

EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags)
{
    if (emulated_may_be(fd) && length <= room)
        return recv(fd, buffer, length, flags);
    return REAL(__recv_chk)(fd, buffer, length, room, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
                              __SOCKADDR_ARG name, socklen_t *name_size)
{
    if (emulated_may_be(fd) && length <= room)
        return recvfrom(fd, buffer, length, flags, name, name_size);
    return REAL(__recvfrom_chk)(fd, buffer, length, room, flags, name, name_size);
}
