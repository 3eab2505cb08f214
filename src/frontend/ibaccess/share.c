#include "frontend/ibaccess/share.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "frontend/ibaccess/layout.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"
#include "transport/acceptor.h"

#define ANSWER_MILLISECONDS 5000

/* Either end of a connection. */
struct share {
    struct watch watch; /* Its descriptor is -1 once the other end is gone. */
    struct list link;
    struct mr *mr; /* The borrower's. */
    int lock;      /* The borrower's copy of the owner's `own_lock`, or -1. */
    bool watched;
};

/* The question is a handle. The extents come with the answer in a memfd, and so does the lock of
 * atomics. If the region is itself borrowed, so does the connection to its owner. */
struct answer {
    int32_t error;
    uint32_t extent_count;
    uint32_t access; /* IBV_ACCESS_ON_DEMAND, or 0. */
};

enum {
    FD_EXTENTS,
    FD_LOCK,
    FD_OWNER,
    FD_COUNT
};

struct socket_name {
    char text[24];
};

static struct list shares = {&shares, &shares};
static struct acceptor acceptor;
static int own_lock = -1; /* Made when this process first lends its memory. */

static struct socket_name socket_name(uint32_t node)
{
    struct socket_name name;
    snprintf(name.text, sizeof(name.text), "ibaccess/%u", node);
    return name;
}

static void disconnect(struct share *share)
{
    if (share->watched)
        loop_unwatch(&hca_control(call_hca())->loop, &share->watch);
    fd_close(share->watch.fd);
    fd_close(share->lock);
    share->watch.fd = share->lock = -1;
    share->watched = false;
}

void share_destroy(struct share *share)
{
    if (!share)
        return;
    disconnect(share);
    list_remove(&share->link);
    free(share);
}

/* Takes over `fd`, even if it fails. */
static int share_create(int fd, uint32_t events, void (*ready)(struct watch *, uint32_t),
                        struct share **created)
{
    struct share *share = calloc(1, sizeof(*share));
    if (!share) {
        fd_close(fd);
        return refuse(ENOMEM, "no memory to share a region");
    }
    share->watch = (struct watch){.fd = fd, .ready = ready};
    share->lock = -1;
    list_append(&shares, &share->link);
    int result = loop_watch(&hca_control(call_hca())->loop, &share->watch, events);
    share->watched = result == 0;
    if (result < 0)
        share_destroy(share);
    else
        *created = share;
    return result;
}

void share_after_fork(void)
{
    acceptor.hca = NULL;
    own_lock = -1;
    list_for_each (struct share, share, &shares, link) {
        share->watch.fd = share->lock = -1;
        share->watched = false;
    }
}

static int lock_of(const struct mr *mr)
{
    const struct share *share = handle_of(mr)->share;
    return share ? share->lock : own_lock;
}

int share_exclude_atomics(const struct mr *mr, bool excluded)
{
    int fd = lock_of(mr);
    const struct flock whole = {.l_type = excluded ? F_WRLCK : F_UNLCK};
    /* Linux looks for deadlocks between processes, not threads, and this lock's holder waits for
     * nothing. */
    while (fd >= 0 && fcntl(fd, F_SETLKW, &whole) < 0)
        if (errno != EINTR && errno != EDEADLK)
            return refuse_errno("locking a shared region for an atomic");
    return 0;
}

static const struct mr *find_lendable(IB_HANDLE value)
{
    const struct handle *handle = handle_find(value, OBJECT_MR, NULL);
    if (handle && handle->share && handle->share->watch.fd < 0) {
        cause_set("the process that owned the memory of region %p has ended", value);
        return NULL;
    }
    return handle ? (const struct mr *)handle->object : NULL;
}

/* Returns a descriptor. */
static int write_extents(const struct mr *mr)
{
    size_t size = mr->extent_count * sizeof(struct extent);
    int fd = memory_create_shared("softhca-extents", size);
    if (fd < 0 || pwrite(fd, mr->extents, size, 0) == (ssize_t)size)
        return fd;
    fd_close(fd);
    return refuse(ENOMEM, "there is no memory for its list of buffers");
}

/* Returns how sending the answer went. */
static int lend(int socket, IB_HANDLE value)
{
    const struct mr *mr = find_lendable(value);
    if (mr && lock_of(mr) < 0)
        own_lock = memory_create_shared("softhca-atomics", 0);
    int fds[FD_COUNT] = {[FD_LOCK] = mr ? lock_of(mr) : -1};
    fds[FD_EXTENTS] = fds[FD_LOCK] < 0 ? -1 : write_extents(mr);
    if (fds[FD_EXTENTS] < 0) {
        struct answer refusal = {.error = mr ? ENOMEM : EINVAL};
        if (mr)
            explain("region %p cannot be lent", value);
        return rendezvous_send(socket, &refusal, sizeof(refusal), NULL, 0);
    }
    const struct share *owner = handle_of(mr)->share;
    fds[FD_OWNER] = owner ? owner->watch.fd : -1;
    struct answer answer = {0, mr->extent_count, mr->key.access & IBV_ACCESS_ON_DEMAND};
    int result = rendezvous_send(socket, &answer, sizeof(answer), fds, owner ? FD_COUNT : FD_OWNER);
    fd_close(fds[FD_EXTENTS]);
    return result;
}

static void on_question(struct watch *watch, uint32_t events)
{
    (void)events;
    IB_HANDLE value;
    ssize_t length = rendezvous_receive(watch->fd, &value, sizeof(value), NULL, 0);
    if (length == -EAGAIN || is_shortage((int)length))
        return;
    int result = -ECONNRESET;
    if (length == -EPROTO)
        result = rendezvous_send(watch->fd, &(struct answer){.error = EPROTO},
                                 sizeof(struct answer), NULL, 0);
    else if (length == sizeof(value))
        result = lend(watch->fd, value);
    if (is_shortage(result))
        explain("a borrower of a region gets no answer");
    /* Hanging up spares it the wait. */
    if (result < 0)
        share_destroy(container_of(watch, struct share, watch));
}

static int admit_borrower(struct acceptor *entrance)
{
    struct share *share;
    int fd = rendezvous_accept(entrance->watch.fd, NULL);
    return fd < 0 ? fd : share_create(fd, EPOLLIN, on_question, &share);
}

int share_listen(void)
{
    struct hca *hca = call_hca();
    if (acceptor.hca)
        return 0;
    int fd = rendezvous_claim(hca->settings.fabric, socket_name(hca->node).text);
    if (fd < 0)
        return fd;
    acceptor = (struct acceptor){.admit = admit_borrower, .caller = "a borrower of a region"};
    int result = acceptor_open(&acceptor, hca, fd);
    if (result < 0)
        fd_close(fd);
    return result;
}

static void on_owner_gone(struct watch *watch, uint32_t events)
{
    (void)events;
    struct share *share = container_of(watch, struct share, watch);
    disconnect(share);
    if (share->mr)
        mr_lose_owner(share->mr);
}

void share_attach(struct share *share, struct mr *mr)
{
    if (!share)
        return;
    handle_of(mr)->share = share;
    share->mr = mr;
    if (share->watch.fd < 0)
        mr_lose_owner(mr);
}

/* Takes over `socket`, a connection to the process whose memory it is, and that process's `lock`.
 */
static int follow_owner(int socket, int lock, struct mr_attr *attr, struct share **share)
{
    struct ucred owner = {0};
    socklen_t size = sizeof(owner);
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &owner, &size);
    attr->owner = owner.pid;
    int result = share_create(socket, EPOLLRDHUP, on_owner_gone, share);
    if (result < 0) {
        fd_close(lock);
        return result;
    }
    (*share)->lock = lock;
    return owner.pid ? 0 : refuse(EPERM, "the region's memory is in another pid namespace");
}

static int borrow_own(IB_HANDLE value, struct mr_attr *attr, struct share **share)
{
    const struct mr *mr = find_lendable(value);
    if (!mr)
        return -EINVAL;
    struct extent *extents = layout_allocate(attr, mr->extent_count);
    if (!extents)
        return -ENOMEM;
    memcpy(extents, mr->extents, mr->extent_count * sizeof(*extents));
    attr->pages = mr->pin;
    attr->access = mr->key.access & IBV_ACCESS_ON_DEMAND;
    if (!handle_of(mr)->share)
        return 0;
    int socket = fd_keep(dup(handle_of(mr)->share->watch.fd));
    int lock = socket < 0 ? -1 : fd_keep(dup(lock_of(mr)));
    if (lock >= 0)
        return follow_owner(socket, lock, attr, share);
    int result = refuse_errno("dup");
    fd_close(socket);
    return result;
}

static int ask(int socket, IB_HANDLE value, struct answer *answer, int fds[FD_COUNT])
{
    int result = rendezvous_send(socket, &value, sizeof(value), NULL, 0);
    if (result < 0)
        return result;
    hca_unlock(call_hca());
    struct pollfd event = {.fd = socket, .events = POLLIN};
    while ((result = poll(&event, 1, ANSWER_MILLISECONDS)) < 0 && errno == EINTR)
        continue;
    if (result < 0)
        result = refuse_errno("waiting for the region's owner");
    hca_lock(call_hca());
    ssize_t length =
        result < 0 ? result : rendezvous_receive(socket, answer, sizeof(*answer), fds, FD_COUNT);
    if (is_shortage((int)length))
        return (int)length;
    if (length == -EAGAIN)
        return refuse(ETIMEDOUT, "the process of handle %p does not answer: is it stopped?", value);
    if (length == -EPROTO)
        return refuse(EINVAL, "another process has handle %p, but %s", value, cause_text());
    if (length != sizeof(*answer) || answer->error == EINVAL)
        return refuse(EINVAL, "handle %p is not of a region that is still registered", value);
    if (answer->error)
        return refuse(ENOMEM, "the owner has no memory or descriptor to pass region %p", value);
    if (fds[FD_EXTENTS] < 0 || fds[FD_LOCK] < 0)
        return refuse(EMFILE, "there is no descriptor left for region %p", value);
    return 0;
}

static int read_extents(int fd, const struct answer *answer, struct mr_attr *attr)
{
    struct extent *extents = layout_allocate(attr, answer->extent_count);
    if (!extents)
        return -ENOMEM;
    size_t size = answer->extent_count * sizeof(*extents);
    ssize_t length = pread(fd, extents, size, 0);
    if (length < 0)
        return refuse_errno("reading the region's list of buffers");
    if (length != (ssize_t)size)
        return refuse(EIO, "the region's list of %u buffers is cut short", answer->extent_count);
    attr->access = answer->access & IBV_ACCESS_ON_DEMAND;
    return 0;
}

int share_borrow(IB_HANDLE value, struct mr_attr *attr, struct share **share)
{
    const struct hca *hca = call_hca();
    uint32_t node = handle_node(value);
    if (node == hca->node || node < NODE_FIRST || node > NODE_LAST)
        return borrow_own(value, attr, share);
    pid_t pid;
    int socket = rendezvous_connect(hca->settings.fabric, socket_name(node).text, &pid);
    if (socket == -ECONNREFUSED)
        return refuse(EINVAL, "handle %p is from no running process of this fabric", value);
    if (socket < 0)
        return socket;

    struct answer answer = {0};
    int fds[FD_COUNT] = {-1, -1, -1};
    int result = ask(socket, value, &answer, fds);
    if (result == 0)
        result = read_extents(fds[FD_EXTENTS], &answer, attr);
    fd_close(fds[FD_EXTENTS]);
    if (fds[FD_OWNER] >= 0) {
        fd_close(socket);
        socket = fds[FD_OWNER];
    }
    if (result == 0)
        return follow_owner(socket, fds[FD_LOCK], attr, share);
    fd_close(fds[FD_LOCK]);
    fd_close(socket);
    return result;
}
