/* The making of a cluster. Its first process, the keeper, is pid 1 of a namespace of its own, so
 * that everything ends with it. It lives in the network of the switches, and has a thread in each
 * host. The functions here that return an int fail with a negative errno and a cause. */
#pragma once

#include "diagnostics/fault_rule.h"
#include "os/cluster.h"

#define CLUSTER_BIN      CLUSTER_FOLDER "/bin"
#define KEEPER_MAX_RULES 256

struct mnl_socket;

/* A fault of the cluster's own, which is in force from `begins` until `ends`. */
struct outage {
    enum fault_kind kind;
    uint32_t host, peer, rails;
    uint64_t begins, ends;
    bool has_begun;
};

struct keeper {
    struct cluster_plan plan;
    struct cluster_state *state;
    uint32_t mtu;
    struct mnl_socket *netlink[CLUSTER_MAX_HOSTS + 1]; /* The switches', then each host's. */
    uint32_t outage_count;
    struct outage outages[KEEPER_MAX_RULES];
    uint64_t next_change; /* When one of those begins or ends. */
};

/* privilege.c */

/* Makes the caller able to build a cluster, as the user that it is. Its next child is pid 1. */
int privilege_gain(void);

/* Leaves the calling thread, and whatever it runs, only what `softhca on` and `ip` need. */
int privilege_reduce(void);

/* Mounts a new /proc or /sys. */
int privilege_mount(const char *type, const char *path);

/* For pid 1: gives it a network, mounts and a /proc of its own. */
int privilege_isolate(void);

/* Tries all that in a child. */
int privilege_try(void);

/* files.c */

/* Makes CLUSTER_FOLDER, with the shared state, and names the hosts in /etc/hosts. */
int files_make(struct keeper *keeper);

/* Once the hosts exist. */
int files_publish_plan(const struct keeper *keeper);

/* hosts.c */

/* Makes the namespaces of each host, and the thread that holds them. */
int hosts_make(struct keeper *keeper);

/* Returns when the host has no process left. */
void hosts_kill(const struct keeper *keeper, uint32_t host);

/* network.c */

/* Opens keeper->netlink[host] in the calling thread's network. */
int network_open(struct keeper *keeper, uint32_t host);

/* Joins the hosts with a switch for each rail, and returns when every link carries packets. */
int network_make(const struct keeper *keeper);

/* Sets whether packets from one host get to another. Neither is told. */
int network_set_path(const struct keeper *keeper, uint32_t from, uint32_t to, uint32_t rail,
                     bool open);

/* Sets whether the switch passes anything to or from a host, whose link stays up. */
int network_set_port(const struct keeper *keeper, uint32_t host, uint32_t rail, bool open);

/* outages.c */

/* Checks that the hosts and rails of all the rules exist. */
int outages_check(const struct cluster_plan *plan, const struct fault_rules *rules);

/* Checks the rules, and takes those of the cluster's own kinds, and `clear`. */
int outages_add(struct keeper *keeper, const struct fault_rules *rules);

/* Makes the cluster what the outages say that it is now. */
int outages_apply(struct keeper *keeper);

/* keeper.c */

/* What the keeper is to run. */
struct launch {
    const struct settings *settings;
    const struct fault_rules *rules;
    char **argv;
    bool interactive; /* It is a shell that was not asked for by name. */
};

/* Builds the cluster that keeper->plan describes, runs the command, and exits as that does. */
_Noreturn void keeper_run(struct keeper *keeper, const struct launch *launch);
