/* Opening and closing XRC domains. Every process that has a domain open holds the socket with its
 * name, and any of them passes its descriptors to a newcomer. */
#include "core/xrc_domain.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/node.h"
#include "core/transport.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"

#define ANSWER_MILLISECONDS 30000
/* A try fails only if a process opens or closes the domain at the same moment. */
#define TRIES 64

static int answer_newcomer(struct acceptor *acceptor)
{
    const struct xrc_domain *domain = container_of(acceptor, struct xrc_domain, acceptor);
    int fd = rendezvous_accept(domain->name_fd, NULL);
    if (fd < 0)
        return fd;
    int fds[] = {domain->memory_fd, domain->node_fd, domain->name_fd};
    rendezvous_send(fd, &domain->node, sizeof(domain->node), fds, ARRAY_SIZE(fds));
    fd_close(fd);
    return 0;
}

static int found(struct hca *hca, struct xrc_domain *domain)
{
    domain->memory_fd = memory_create_shared("softhca-xrcd", sizeof(struct shared_domain));
    if (domain->memory_fd < 0)
        return domain->memory_fd;
    domain->node_fd = node_claim(hca, true, &domain->node);
    return domain->node_fd < 0 ? domain->node_fd : 0;
}

/* -EAGAIN: the last holder closed the domain before answering. */
static int await_descriptors(struct hca *hca, struct xrc_domain *domain, int socket)
{
    int fds[3], ready;
    hca_unlock(hca);
    do
        ready = poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, ANSWER_MILLISECONDS);
    while (ready < 0 && errno == EINTR);
    hca_lock(hca);
    if (ready == 0)
        return refuse(ETIMEDOUT,
                      "no process that has the XRC domain open answers; are all stopped?");
    ssize_t length = rendezvous_receive(socket, &domain->node, sizeof(domain->node), fds, 3);
    if (length == -EPROTO)
        return refuse(EPROTO, "another process has the XRC domain open, but %s", cause_text());
    if (length <= 0)
        return is_shortage((int)length) ? (int)length : -EAGAIN;
    domain->memory_fd = fds[0];
    domain->node_fd = fds[1];
    domain->name_fd = fds[2];
    return fds[2] >= 0 ? 0 : refuse(EMFILE, "there are no descriptors left for the XRC domain");
}

static int refuse_existing(void)
{
    return refuse(EINVAL, "the file already has an XRC domain, and O_EXCL was given");
}

static int join_or_found(struct hca *hca, struct xrc_domain *domain, int flags)
{
    char name[48];
    snprintf(name, sizeof(name), "x%u/%" PRIx64 ".%" PRIx64, domain->context.device->index,
             (uint64_t)domain->file_device, (uint64_t)domain->file_inode);
    for (int tries = 0; tries < TRIES; tries++) {
        int error = rendezvous_connect(hca->settings.fabric, name, NULL);
        if (error >= 0) {
            int socket = error;
            error = flags & O_EXCL ? refuse_existing() : await_descriptors(hca, domain, socket);
            fd_close(socket);
        } else if (error == -ECONNREFUSED) {
            if (!(flags & O_CREAT))
                return refuse(EAGAIN, "the file has no XRC domain, and O_CREAT was not given");
            domain->name_fd = error = rendezvous_claim(hca->settings.fabric, name);
            if (error >= 0)
                return found(hca, domain);
        }
        if (error != -EAGAIN && error != -EADDRINUSE)
            return error;
    }
    return refuse(EBUSY, "other processes keep opening and closing the XRC domain");
}

static int attach(struct hca *hca, struct xrc_domain *domain)
{
    domain->targets = calloc(NODE_SIZE, sizeof(struct xrc_target *));
    if (!domain->targets)
        return refuse(ENOMEM, "there is no memory for another XRC domain");
    domain->shared = memory_map_shared(domain->memory_fd, sizeof(*domain->shared));
    if (!domain->shared)
        return -ENOMEM;
    int error = domain->name_fd >= 0 ? acceptor_open(&domain->acceptor, hca, domain->name_fd) : 0;
    if (!error && hca->ops->share_node)
        error = hca->ops->share_node(hca, domain->node, domain->node_fd);
    return error;
}

static void close_domain(struct hca *hca, struct xrc_domain *domain)
{
    xrc_free_targets(domain);
    context_close(&domain->context);
    if (domain->shared) {
        if (hca->ops->share_node)
            hca->ops->share_node(hca, domain->node, -1);
        acceptor_close(&domain->acceptor);
        munmap(domain->shared, sizeof(*domain->shared));
    }
    fd_close(domain->name_fd);
    fd_close(domain->node_fd);
    fd_close(domain->memory_fd);
    fd_close(domain->file_fd);
    list_remove(&domain->link);
    free(domain->targets);
    free(domain);
}

static struct xrc_domain *find_domain(const struct device *device, const struct stat *file)
{
    list_for_each (struct xrc_domain, domain, &device->hca->xrcds, link)
        if (domain->file_fd >= 0 && domain->context.device == device &&
            domain->file_device == file->st_dev && domain->file_inode == file->st_ino)
            return domain;
    return NULL;
}

static int open_domain(struct device *device, int fd, const struct stat *file, int flags,
                       struct xrc_domain **result)
{
    struct hca *hca = device->hca;
    struct xrc_domain *domain = malloc(sizeof(*domain));
    if (!domain)
        return refuse(ENOMEM, "there is no memory for another XRC domain");
    *domain = (struct xrc_domain){
        .context.on_event = xrc_pass_event,
        .file_device = file->st_dev,
        .file_inode = file->st_ino,
        .file_fd = fd < 0 ? -1 : fd_keep(fcntl(fd, F_DUPFD_CLOEXEC, 0)),
        .memory_fd = -1,
        .node_fd = -1,
        .name_fd = -1,
        .acceptor = {.admit = answer_newcomer, .caller = "a newcomer to an XRC domain"}};
    context_open(&domain->context, device);
    int error = fd < 0                ? found(hca, domain)
                : domain->file_fd < 0 ? refuse_errno("keeping the XRC domain's file open")
                                      : join_or_found(hca, domain, flags);
    /* Another thread may have opened it while this one waited. */
    *result = fd < 0 || error ? NULL : find_domain(device, file);
    if (!error && !*result && !(error = attach(hca, domain))) {
        list_append(&hca->xrcds, &domain->link);
        *result = domain;
        return 0;
    }
    close_domain(hca, domain);
    if (*result)
        xrc_renew_locks(*result);
    return error;
}

static int acquire_domain(struct device *device, int fd, int flags, struct xrc_domain **domain)
{
    struct stat file = {0};
    if (hca_is_iwarp(device->hca))
        return refuse(EOPNOTSUPP, "iWARP has no XRC");
    if (fd != -1 && fstat(fd, &file) != 0)
        return refuse(EBADF, "descriptor %d is not open", fd);
    if (fd == -1 && !(flags & O_CREAT))
        return refuse(EINVAL, "an XRC domain with no file needs O_CREAT");
    *domain = fd < 0 ? NULL : find_domain(device, &file);
    if (*domain)
        return flags & O_EXCL ? refuse_existing() : 0;
    int error = hca_start(device->hca);
    return error ? error : open_domain(device, fd, &file, flags, domain);
}

int xrcd_open(struct context *context, int fd, int flags, struct xrcd **result)
{
    struct xrcd *xrcd = object_create(context, OBJECT_XRCD, sizeof(*xrcd));
    if (!xrcd)
        return -ENOMEM;
    int error = acquire_domain(context->device, fd, flags, &xrcd->domain);
    if (error || !xrcd->domain) {
        object_destroy(&xrcd->object);
        return error;
    }
    xrcd->domain->openings++;
    *result = xrcd;
    return 0;
}

int xrcd_close(struct xrcd *xrcd)
{
    int error = object_check_unused(&xrcd->object);
    if (error)
        return error;
    if (--xrcd->domain->openings == 0)
        close_domain(object_hca(&xrcd->object), xrcd->domain);
    object_destroy(&xrcd->object);
    return 0;
}

void xrc_after_fork(struct hca *hca)
{
    list_for_each (struct xrc_domain, domain, &hca->xrcds, link) {
        xrc_free_targets(domain);
        domain->shared = NULL;
        domain->file_fd = domain->memory_fd = domain->node_fd = domain->name_fd = -1;
        list_remove(&domain->link);
    }
}
