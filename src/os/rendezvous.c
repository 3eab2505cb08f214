#include "os/rendezvous.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/layout.h"
#include "os/system.h"

/* Begins every message. It is the one thing that no build may change. */
struct stamp {
    uint32_t layout, pointer_bits;
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(RENDEZVOUS_MAX_FDS * sizeof(int))];
};

/* Written once in a process, and then published by `pid`. A forked child begins anew. */
static struct {
    _Atomic pid_t pid;
    uid_t user;
    struct sockaddr_un address;
} home;

static uid_t home_user(void)
{
    return home.pid == getpid() ? home.user : geteuid();
}

size_t rendezvous_users(uid_t users[RENDEZVOUS_MAX_USERS])
{
    size_t count = 0;
    uid_t first = home_user(), now = geteuid();
    users[count++] = first;
    if (now != first)
        users[count++] = now;
    if (now != 0 && first != 0)
        users[count++] = 0;
    return count;
}

void rendezvous_settle(const char *fabric, const char *name)
{
    home.user = home_user();
    rendezvous_address(&home.address, home.user, fabric, name);
    home.pid = getpid();
}

static socklen_t length_of(const struct sockaddr_un *address)
{
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1));
}

socklen_t rendezvous_address(struct sockaddr_un *address, uid_t user, const char *fabric,
                             const char *name)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "softhca/%u/%s/%s", user, fabric,
             name);
    return length_of(address);
}

static int open_socket(void)
{
    int fd = fd_keep(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    return fd >= 0 ? fd : refuse_errno("opening a Unix socket");
}

static int close_with(int fd, int error)
{
    fd_close(fd);
    return error;
}

static int listen_at(const struct sockaddr_un *address)
{
    int fd = open_socket();
    if (fd >= 0 && (bind(fd, (const struct sockaddr *)address, length_of(address)) != 0 ||
                    listen(fd, 4096) != 0))
        return close_with(fd, refuse_errno("claiming a name in the fabric"));
    return fd;
}

int rendezvous_claim(const char *fabric, const char *name)
{
    struct sockaddr_un address;
    rendezvous_address(&address, home_user(), fabric, name);
    return listen_at(&address);
}

static struct sockaddr_un file_address(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    return address;
}

/* Callers are checked as those of an abstract name are, whatever the umask. */
int rendezvous_claim_at(const char *path)
{
    const struct sockaddr_un address = file_address(path);
    int fd = listen_at(&address);
    if (fd >= 0)
        chmod(path, 0666);
    return fd;
}

/* A socket of the wrong type is told so, and the listener sees nothing. */
int rendezvous_is_alive_at(const char *path)
{
    const struct sockaddr_un address = file_address(path);
    int fd = fd_keep(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return refuse_errno("opening a Unix socket");
    bool gone = connect(fd, (const struct sockaddr *)&address, length_of(&address)) != 0 &&
                (errno == ECONNREFUSED || errno == ENOENT);
    return close_with(fd, !gone);
}

/* For a socket that has called, the credentials are those with which its listener began to listen.
 */
static int identify(int fd, struct ucred *peer)
{
    socklen_t size = sizeof(*peer);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size) != 0)
        return close_with(fd, refuse_errno("asking who the peer is"));
    return fd;
}

/* A caller that has changed its user names its socket after the one that it settled with. */
static int name_after_home(int fd)
{
    struct sockaddr_un own = home.address;
    size_t used = 1 + strlen(own.sun_path + 1);
    snprintf(own.sun_path + used, sizeof(own.sun_path) - used, "#%016" PRIx64, system_random());
    return bind(fd, (struct sockaddr *)&own, length_of(&own));
}

static int call(const struct sockaddr_un *address, struct ucred *peer)
{
    int fd = open_socket();
    if (fd < 0)
        return fd;
    if ((home_user() != geteuid() && name_after_home(fd) != 0) ||
        connect(fd, (const struct sockaddr *)address, length_of(address)) != 0)
        return close_with(fd, refuse_errno("connecting to a process of the fabric"));
    return identify(fd, peer);
}

static bool is_own_user(uid_t user)
{
    return user == geteuid() || user == home_user();
}

/* Whether the caller holds the socket that its own is named after, and opened it as our user. */
static bool was_own_user(int fd, pid_t pid)
{
    struct sockaddr_un address = {0};
    socklen_t length = sizeof(address) - 1;
    if (pid == 0 || home.pid != getpid() ||
        getpeername(fd, (struct sockaddr *)&address, &length) != 0)
        return false;
    size_t kind = (size_t)(strrchr(home.address.sun_path + 1, '/') + 1 - home.address.sun_path);
    char *suffix = strchr(address.sun_path + kind, '#');
    if (!suffix || memcmp(address.sun_path, home.address.sun_path, kind) != 0)
        return false;
    *suffix = '\0';
    struct ucred holder = {0};
    int line = call(&address, &holder);
    fd_close(line);
    return line >= 0 && holder.pid == pid && is_own_user(holder.uid);
}

/* Abstract names have no permissions, so these checks are all that keeps other users out. */
static int admit(int fd, struct ucred peer, bool has_called, pid_t *pid)
{
    if (!is_own_user(peer.uid) &&
        !(has_called ? was_own_user(fd, peer.pid)
                     : peer.uid == 0 && system_user_of(peer.pid) == geteuid()))
        return close_with(fd,
                          refuse(EACCES, "the peer runs as user %u, and this process as user %u",
                                 peer.uid, geteuid()));
    if (pid)
        *pid = peer.pid;
    return fd;
}

int rendezvous_connect(const char *fabric, const char *name, pid_t *pid)
{
    uid_t users[RENDEZVOUS_MAX_USERS];
    for (size_t i = 0, count = rendezvous_users(users); i < count; i++) {
        struct sockaddr_un address;
        struct ucred peer = {0};
        rendezvous_address(&address, users[i], fabric, name);
        int fd = call(&address, &peer);
        fd = fd < 0 ? fd : admit(fd, peer, false, pid);
        /* What root's own processes hold is no concern of ours. */
        if (fd != -ECONNREFUSED && (i == 0 || fd >= 0 || is_shortage(fd)))
            return fd;
    }
    errno = ECONNREFUSED;
    return refuse_errno("connecting to a process of the fabric");
}

int rendezvous_connect_at(const char *path, pid_t *pid)
{
    const struct sockaddr_un address = file_address(path);
    struct ucred peer = {0};
    int fd = call(&address, &peer);
    return fd == -ENOENT ? -ECONNREFUSED : fd < 0 ? fd : admit(fd, peer, false, pid);
}

int rendezvous_accept(int listener, pid_t *pid)
{
    for (int strangers = 0; strangers < 64; strangers++) {
        int fd = fd_keep(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (fd < 0)
            return errno == EAGAIN ? -EAGAIN : refuse_errno("accepting a process of the fabric");
        struct ucred peer;
        fd = identify(fd, &peer);
        fd = fd < 0 ? fd : admit(fd, peer, true, pid);
        if (fd != -EACCES)
            return fd;
    }
    return -EAGAIN;
}

static struct stamp own_stamp(void)
{
    return (struct stamp){fabric_layout, sizeof(void *) * CHAR_BIT};
}

/* Given what recvmsg returned, returns the length of the message behind the stamp. */
static ssize_t unstamp(ssize_t length, struct stamp theirs)
{
    struct stamp ours = own_stamp();
    if (length < 0)
        return errno == EAGAIN ? -EAGAIN : refuse_errno("receiving from a process of the fabric");
    if (length == 0)
        return 0;
    if (length >= (ssize_t)sizeof(ours) && memcmp(&theirs, &ours, sizeof(ours)) == 0)
        return length - (ssize_t)sizeof(ours);
    return refuse(EPROTO,
                  "it runs a build of softhca with shared-memory layout %u (%u-bit), and this "
                  "process one with layout %u (%u-bit); use one build for both, or give each its "
                  "own --fabric",
                  theirs.layout, theirs.pointer_bits, ours.layout, ours.pointer_bits);
}

int rendezvous_send(int socket, const void *data, size_t length, const int *fds, size_t fd_count)
{
    union control control = {0};
    struct stamp stamp = own_stamp();
    struct iovec parts[] = {{&stamp, sizeof(stamp)}, {(void *)data, length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
    if (fd_count > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    if (sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0)
        return 0;
    return errno == EAGAIN ? -EAGAIN : refuse_errno("sending to a process of the fabric");
}

ssize_t rendezvous_receive(int socket, void *data, size_t size, int *fds, size_t fd_count)
{
    union control control = {0};
    struct stamp stamp = {0};
    struct iovec parts[] = {{&stamp, sizeof(stamp)}, {data, size}};
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = ARRAY_SIZE(parts),
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    for (size_t i = 0; i < fd_count; i++)
        fds[i] = -1;
    ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    length = unstamp(length, stamp);
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return length;
    for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
        int fd;
        memcpy(&fd, control.bytes + CMSG_LEN(i * sizeof(int)), sizeof(fd));
        if (length > 0 && i < fd_count)
            fds[i] = fd_keep(fd);
        else
            close(fd);
    }
    return length;
}

ssize_t rendezvous_peek(int socket, void *data, size_t size)
{
    struct stamp stamp = {0};
    struct iovec parts[] = {{&stamp, sizeof(stamp)}, {data, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
    ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_PEEK);
    return unstamp(length, stamp);
}
