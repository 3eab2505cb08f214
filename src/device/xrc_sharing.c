/* Every process that has an XRC domain open holds the socket with its name, and any of them passes
 * its descriptors to a newcomer. A claim on a target is a lock on one byte of the domain's memfd,
 * so it ends with its process however that goes. */
#include "device/xrc_sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/transport.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"
#include "transport/acceptor.h"
#include "transport/node.h"

#define ANSWER_MILLISECONDS 30000
/* A try fails only if a process opens or closes the domain at the same moment. */
#define TRIES 64

struct held_domain {
    struct xrc_domain core;
    dev_t file_device;
    ino_t file_inode;
    int file_fd;   /* Keeps the inode from being reused. -1 for a private domain. */
    int memory_fd; /* The only one in this process: closing another would drop the locks. */
    int node_fd;
    int name_fd; /* Where other processes ask for the domain. */
    struct acceptor acceptor;
};

static struct held_domain *held(const struct xrc_domain *domain)
{
    return container_of(domain, struct held_domain, core);
}

static int answer_newcomer(struct acceptor *acceptor)
{
    const struct held_domain *domain = container_of(acceptor, struct held_domain, acceptor);
    int fd = rendezvous_accept(domain->name_fd, NULL);
    if (fd < 0)
        return fd;
    int fds[] = {domain->memory_fd, domain->node_fd, domain->name_fd};
    rendezvous_send(fd, &domain->core.node, sizeof(domain->core.node), fds, ARRAY_SIZE(fds));
    fd_close(fd);
    return 0;
}

static int found(struct hca *hca, struct held_domain *domain)
{
    domain->memory_fd = memory_create_shared("softhca-xrcd", sizeof(struct shared_domain));
    if (domain->memory_fd < 0)
        return domain->memory_fd;
    domain->node_fd = node_claim(hca, true, &domain->core.node);
    return domain->node_fd < 0 ? domain->node_fd : 0;
}

/* -EAGAIN: the last holder closed the domain before answering. */
static int await_descriptors(struct hca *hca, struct held_domain *domain, int socket)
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
    ssize_t length =
        rendezvous_receive(socket, &domain->core.node, sizeof(domain->core.node), fds, 3);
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

static int join_or_found(struct hca *hca, struct held_domain *domain, int flags)
{
    char name[48];
    snprintf(name, sizeof(name), "x%u/%" PRIx64 ".%" PRIx64, domain->core.context.device->index,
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

static int attach(struct hca *hca, struct held_domain *domain)
{
    domain->core.shared = memory_map_shared(domain->memory_fd, sizeof(struct shared_domain));
    if (!domain->core.shared)
        return -ENOMEM;
    int error = domain->name_fd >= 0 ? acceptor_open(&domain->acceptor, hca, domain->name_fd) : 0;
    if (!error && hca->ops->share_node)
        error = hca->ops->share_node(hca, domain->core.node, domain->node_fd);
    return error;
}

static void close_domain(struct xrc_domain *core)
{
    struct held_domain *domain = held(core);
    struct hca *hca = core->context.hca;
    xrc_domain_end(core);
    /* A forked child has lost the memory, and its descriptors' numbers may be in other use. */
    if (core->shared) {
        if (hca->ops->share_node)
            hca->ops->share_node(hca, core->node, -1);
        acceptor_close(&domain->acceptor);
        munmap(core->shared, sizeof(*core->shared));
    }
    if (!core->inherited) {
        fd_close(domain->name_fd);
        fd_close(domain->node_fd);
        fd_close(domain->memory_fd);
        fd_close(domain->file_fd);
    }
    free(domain);
}

static struct xrc_domain *find_domain(const struct device *device, const struct stat *file)
{
    list_for_each (struct xrc_domain, core, &device->hca->xrcds, link) {
        const struct held_domain *domain = held(core);
        if (domain->file_fd >= 0 && core->context.device == device &&
            domain->file_device == file->st_dev && domain->file_inode == file->st_ino)
            return core;
    }
    return NULL;
}

static int open_anew(struct device *device, int fd, const struct stat *file, int flags,
                     struct xrc_domain **result)
{
    struct hca *hca = device->hca;
    struct held_domain *domain = malloc(sizeof(*domain));
    if (!domain)
        return refuse(ENOMEM, "there is no memory for another XRC domain");
    *domain = (struct held_domain){
        .file_device = file->st_dev,
        .file_inode = file->st_ino,
        .file_fd = fd < 0 ? -1 : fd_keep(fcntl(fd, F_DUPFD_CLOEXEC, 0)),
        .memory_fd = -1,
        .node_fd = -1,
        .name_fd = -1,
        .acceptor = {.admit = answer_newcomer, .caller = "a newcomer to an XRC domain"}};
    int error =
        fd >= 0 && domain->file_fd < 0 ? refuse_errno("keeping the XRC domain's file open") : 0;
    int shortage = xrc_domain_init(&domain->core, device);
    if (!error && !(error = shortage))
        error = fd < 0 ? found(hca, domain) : join_or_found(hca, domain, flags);
    /* Another thread may have opened it while this one waited. */
    *result = fd < 0 || error ? NULL : find_domain(device, file);
    if (!error && !*result && !(error = attach(hca, domain))) {
        list_append(&hca->xrcds, &domain->core.link);
        *result = &domain->core;
        return 0;
    }
    close_domain(&domain->core);
    if (*result)
        xrc_renew_claims(*result);
    return error;
}

static int open_domain(struct device *device, int fd, int flags, struct xrc_domain **domain)
{
    struct stat file = {0};
    if (fd != -1 && fstat(fd, &file) != 0)
        return refuse(EBADF, "descriptor %d is not open", fd);
    if (fd == -1 && !(flags & O_CREAT))
        return refuse(EINVAL, "an XRC domain with no file needs O_CREAT");
    *domain = fd < 0 ? NULL : find_domain(device, &file);
    if (*domain)
        return flags & O_EXCL ? refuse_existing() : 0;
    int error = hca_start(device->hca);
    return error ? error : open_anew(device, fd, &file, flags, domain);
}

static bool claim(const struct xrc_domain *domain, uint32_t index, enum xrc_claim kind)
{
    static const short types[] = {
        [XRC_UNCLAIMED] = F_UNLCK, [XRC_SHARED] = F_RDLCK, [XRC_EXCLUSIVE] = F_WRLCK};
    struct flock lock = {.l_type = types[kind], .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
    return !domain->inherited && fcntl(held(domain)->memory_fd, F_SETLK, &lock) == 0;
}

static bool is_shared_elsewhere(const struct xrc_domain *domain, uint32_t index)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
    return !domain->inherited && fcntl(held(domain)->memory_fd, F_GETLK, &lock) == 0 &&
           lock.l_type == F_RDLCK;
}

const struct xrc_sharing xrc_sharing = {open_domain, close_domain, claim, is_shared_elsewhere};
