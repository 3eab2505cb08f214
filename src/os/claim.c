#include "os/claim.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/libc.h"
#include "os/rendezvous.h"

/* Binds or connects a new datagram socket to the name. */
static int open_named(uid_t user, const char *fabric, const char *name, bool take)
{
    int fd = fd_keep(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return refuse_errno("socket");
    struct sockaddr_un address;
    socklen_t length = rendezvous_address(&address, user, fabric, name);
    const struct sockaddr *any = (const struct sockaddr *)&address;
    if ((take ? bind(fd, any, length) : connect(fd, any, length)) == 0)
        return fd;
    int error = take                    ? refuse_errno("bind")
                : errno == ECONNREFUSED ? -ECONNREFUSED
                                        : refuse_errno("connect");
    fd_close(fd);
    return error;
}

static uid_t own_user(void)
{
    uid_t users[RENDEZVOUS_MAX_USERS];
    rendezvous_users(users);
    return users[0];
}

int claim_take(const char *fabric, const char *name)
{
    int fd = open_named(own_user(), fabric, name, true);
    if (fd >= 0)
        shutdown(fd, SHUT_RD); /* Nobody may leave datagrams with it. */
    return fd;
}

int claim_probe_under(uid_t user, const char *fabric, const char *name)
{
    int fd = open_named(user, fabric, name, false);
    fd_close(fd);
    return is_shortage(fd) ? fd : fd >= 0;
}

int claim_probe(const char *fabric, const char *name)
{
    return claim_probe_under(own_user(), fabric, name);
}

static int list_from(const char *path, const char *fabric, const char *prefix,
                     void (*visit)(void *argument, const char *rest), void *argument)
{
    uid_t users[RENDEZVOUS_MAX_USERS];
    size_t count = rendezvous_users(users);
    struct sockaddr_un starts[RENDEZVOUS_MAX_USERS];
    for (size_t i = 0; i < count; i++) {
        rendezvous_address(&starts[i], users[i], fabric, prefix);
        starts[i].sun_path[0] = '@';
    }
    FILE *sockets = REAL(fopen)(path, "re");
    if (!sockets)
        return refuse_errno("opening /proc/net/unix");
    for (char line[256]; fgets(line, sizeof(line), sockets);) {
        line[strcspn(line, "\n")] = 0;
        const char *name = strchr(line, '@');
        for (size_t i = 0; name && i < count; i++)
            if (strncmp(name, starts[i].sun_path, strlen(starts[i].sun_path)) == 0)
                visit(argument, name + strlen(starts[i].sun_path));
    }
    fclose(sockets);
    return 0;
}

int claim_list(const char *fabric, const char *prefix,
               void (*visit)(void *argument, const char *rest), void *argument)
{
    return list_from("/proc/thread-self/net/unix", fabric, prefix, visit, argument);
}

int claim_list_with(pid_t thread, const char *fabric, const char *prefix,
                    void (*visit)(void *argument, const char *rest), void *argument)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/net/unix", thread);
    return list_from(path, fabric, prefix, visit, argument);
}
