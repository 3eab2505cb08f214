/* How the processes of one user, host and fabric find each other: abstract Unix sockets named
 * softhca/UID/FABRIC/NAME. Binding a name claims it until the last descriptor closes.
 * Every socket here is non-blocking and kept (os/fd.h). Failures are a negative errno. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include "base/util.h"

#define RENDEZVOUS_MAX_FDS 8

/* A process that gives up root, as daemons do, keeps its names and its peers, and is also one of
 * its new user's processes. So names are looked for under up to three users: the one that it began
 * as, the one that it is, and root, whose process counts only if it has become this user. */
#define RENDEZVOUS_MAX_USERS 3

/* Returns how many. The first is the user under which this process claims names. */
size_t rendezvous_users(uid_t users[RENDEZVOUS_MAX_USERS]);

/* Fixes that first user for this process, which holds the socket `name` until it ends. The name is
 * KIND/NUMBER, and sockets of that kind are never shared, so one proves who its holder was. */
void rendezvous_settle(const char *fabric, const char *name);

/* Fills in the address of `name` under `user`, and returns its length. */
socklen_t rendezvous_address(struct sockaddr_un *address, uid_t user, const char *fabric,
                             const char *name);

/* Returns a listening SOCK_SEQPACKET socket, or -EADDRINUSE if the name is claimed. */
int rendezvous_claim(const char *fabric, const char *name);

/* Connects without waiting for the owner to accept. -ECONNREFUSED: nobody has the name. -EACCES:
 * another user has. -EAGAIN: its backlog is full. `pid` is 0 if it is in another namespace. */
int rendezvous_connect(const char *fabric, const char *name, pid_t *pid);

/* The same two for a socket in the file system, which processes of other hosts can reach. Its file
 * outlives it, and rendezvous_is_alive_at tells whether it has: 1, 0 or a negative errno. */
int rendezvous_claim_at(const char *path);
int rendezvous_connect_at(const char *path, pid_t *pid);
int rendezvous_is_alive_at(const char *path);

/* Accepts a connection of this user, turning others away. -EAGAIN: there is none. */
int rendezvous_accept(int listener, pid_t *pid);

/* Sends one message, with descriptors. Never raises SIGPIPE. */
int rendezvous_send(int socket, const void *data, size_t length, const int *fds, size_t fd_count);

/* Returns a message's length, 0 at hang-up, or -EAGAIN. Of `fds`, those not sent become -1.
 * -EPROTO: the sender has another layout (layout.h), and any answer will tell it the same. */
ssize_t rendezvous_receive(int socket, void *data, size_t size, int *fds, size_t fd_count);

/* The same, but leaves the message and its descriptors to be received. */
ssize_t rendezvous_peek(int socket, void *data, size_t size);
