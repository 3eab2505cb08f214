/* What a command can do from inside a cluster. Failures are a negative errno, with a cause. */
#pragma once

#include <sched.h>

#include "device/control_client.h"
#include "os/cluster.h"

/* What each host has of its own. With its own IPC, libraries do not take it for a neighbour that
 * they could share memory with. */
#define HOST_NAMESPACES (CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS)

#define KEEPER_SOCKET CLUSTER_FOLDER "/keeper"

/* The host that has this name, number or address. */
int member_find_host(const struct cluster *cluster, const char *name, uint32_t *host);

/* Whether this process is on a host, or beside the keeper as the supervisor is. A network that a
 * program has made for itself is no part of the cluster. */
bool member_is_in(const struct cluster *cluster);

/* Moves this process to a host, in the same working directory. */
int member_enter(const struct cluster_plan *plan, uint32_t host);

/* control_ask, on `only_host` or, if that is 0, on each host in turn. `current` is kept at the host
 * that is being asked. Returns how many processes were. Outside a cluster it asks this host. */
int member_ask(const struct cluster_plan *plan, uint32_t only_host, struct control_client *client,
               uint32_t *current);

/* Gives the keeper fault rules, and returns once they are in force. */
int member_tell_keeper(const char *rules);

/* Saves the variables that give a program the device, for a process that has lost them. */
int member_save_environment(void);
int member_restore_environment(void);
