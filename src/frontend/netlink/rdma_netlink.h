/* NETLINK_RDMA, by which iproute2's `rdma`, rdma-core and UCX ask the kernel about its devices.
 * Such a socket is an emulated file that stands on a real netlink socket, so that only sending and
 * receiving are ours. These return a negative errno on failure. */
#pragma once

#include <sys/socket.h>

#include "os/emulated.h"

extern const struct emulated_operations rdma_netlink_operations;

/* `type` is that of socket(), with its flags. */
int rdma_netlink_open(int type);

ssize_t rdma_netlink_send(void *state, int fd, const struct msghdr *message);
ssize_t rdma_netlink_receive(void *state, int fd, struct msghdr *message, int flags);
