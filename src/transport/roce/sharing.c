#include "transport/roce/sharing.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"
#include "transport/roce/steering.h"
#include "transport/roce/udp.h"

#define NAME_SIZE 32

static int found(struct sharing *sharing, const struct settings *settings)
{
    /* SO_REUSEPORT would join any group of this user's, so first see that there is none. */
    int *fds = sharing->fds, alone = udp_listen(settings, &in6addr_any, false);
    if (alone < 0)
        return alone;
    fd_close(alone);
    if ((fds[SHARED_MANAGEMENT] = udp_listen(settings, &in6addr_any, true)) < 0)
        return fds[SHARED_MANAGEMENT];
    udp_prepare_to_read(fds[SHARED_MANAGEMENT]);
    if ((fds[SHARED_TABLE] = memory_create_shared("softhca-port", sizeof(struct steering_table))) <
        0)
        return fds[SHARED_TABLE];
    fds[SHARED_BELL] = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return fds[SHARED_BELL] < 0 ? refuse_errno("eventfd") : 0;
}

static int take_answer(struct sharing *sharing)
{
    char byte;
    ssize_t length = rendezvous_receive(sharing->request, &byte, 1, sharing->fds, SHARED_COUNT);
    if (length == -EAGAIN)
        return -EINPROGRESS;
    fd_close(sharing->request);
    sharing->request = -1;
    if (length == -EPROTO)
        return refuse(EPROTO, "another process has it, but %s", cause_text());
    if (length <= 0)
        return -EAGAIN;
    for (int i = 0; i < SHARED_COUNT; i++) {
        if (sharing->fds[i] < 0) {
            sharing_leave(sharing);
            return refuse(EMFILE, "this process has too many open files");
        }
    }
    return 0;
}

static int ask(struct sharing *sharing, const struct settings *settings, const char *name)
{
    pid_t pid;
    int request = rendezvous_connect(settings->fabric, name, &pid);
    if (request < 0)
        return request;
    sharing->request = request;
    return -EINPROGRESS;
}

/* Sockets on one interface would collide with a fabric's sockets for all of them, so that is asked
 * first. Fabrics on different interfaces can each have the port. */
static int ask_or_claim(struct sharing *sharing, const struct settings *settings)
{
    char name[NAME_SIZE];
    int length = snprintf(name, sizeof(name), "udp/%u", settings->udp_port);
    int result = ask(sharing, settings, name);
    if (result == -ECONNREFUSED && settings->netdev[0]) {
        snprintf(name + length, sizeof(name) - length, "/%s", settings->netdev);
        result = ask(sharing, settings, name);
    }
    if (result != -ECONNREFUSED)
        return result;
    result = rendezvous_claim(settings->fabric, name);
    return result == -EADDRINUSE ? -EAGAIN : result;
}

static int found_or_ask(struct sharing *sharing, const struct settings *settings)
{
    if (sharing->request >= 0)
        return take_answer(sharing);
    int listener = ask_or_claim(sharing, settings);
    if (listener < 0)
        return listener;
    sharing->fds[SHARED_LISTENER] = listener;
    int error = found(sharing, settings);
    if (error)
        sharing_leave(sharing);
    return error;
}

int sharing_join(struct sharing *sharing, const struct settings *settings)
{
    int error = found_or_ask(sharing, settings);
    if (error)
        return error;
    sharing->table = memory_map_shared(sharing->fds[SHARED_TABLE], sizeof(*sharing->table));
    if (sharing->table)
        return 0;
    sharing_leave(sharing);
    return -ENOMEM;
}

int sharing_admit(const struct sharing *sharing)
{
    pid_t pid;
    int newcomer = rendezvous_accept(sharing->fds[SHARED_LISTENER], &pid);
    if (newcomer < 0)
        return newcomer;
    rendezvous_send(newcomer, "", 1, sharing->fds, SHARED_COUNT);
    fd_close(newcomer);
    return 0;
}

void sharing_leave(struct sharing *sharing)
{
    if (sharing->table)
        munmap(sharing->table, sizeof(*sharing->table));
    for (int i = SHARED_COUNT - 1; i >= 0; i--)
        fd_close(sharing->fds[i]);
    fd_close(sharing->request);
    *sharing = SHARING_CLOSED;
}
