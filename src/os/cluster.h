/* What the processes of a cluster (`softhca cluster`) know of it: a plan that never changes, and a
 * little state that they share. Both are files in a folder that only the cluster's hosts have.
 *
 * Hosts are numbered from 1. Each has one rail for each port of each device. A rail is a network
 * interface with a subnet of its own, and on InfiniBand also a port of the one switch. */
#pragma once

#include <limits.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/types.h>

#include "os/settings.h"

#define CLUSTER_FOLDER  "/run/softhca"
#define CLUSTER_PLAN    CLUSTER_FOLDER "/plan"
#define CLUSTER_STATE   CLUSTER_FOLDER "/state"
#define CLUSTER_SCRATCH CLUSTER_FOLDER "/tmp" /* Any process may make files here. */

#define CLUSTER_MAX_HOSTS 254
#define CLUSTER_MAX_NODES 512

struct cluster_plan {
    uint32_t host_count, devices, ports;
    enum link_kind link;
    char fabric[FABRIC_NAME_MAX + 1];
    uint32_t captured_host; /* Unless 0, only this host writes to `capture`. */
    char capture[PATH_MAX];
    struct {
        pid_t holder;               /* A thread that lives in the host's namespaces. */
        uint64_t network;           /* The inode of its network namespace. */
    } hosts[CLUSTER_MAX_HOSTS + 1]; /* The first is no host, and has the keeper's network. */
};

/* When a port's link will have carried all that it has been given, in each direction. */
struct link_load {
    _Atomic uint64_t sends_until, receives_until;
};

/* One rail of one host. Any process writes these. */
struct cluster_port {
    _Alignas(CACHE_LINE) struct link_load load;
    /* The rest is what management has set on InfiniBand. Zeros stand for the defaults. */
    atomic_bool disabled, disabled_at_switch;
    atomic_bool has_pkeys, has_description; /* Each is released after what it stands for. */
    /* How often each has happened, so that no process misses one. */
    _Atomic uint32_t downs, pkey_counter_resets, qkey_counter_resets;
    _Atomic uint8_t early_state; /* INIT or ARMED, while the link is held short of ACTIVE. */
    uint16_t pkeys[16];
    char description[64]; /* Of the device, kept with its first port. */
};

/* The process that last claimed a node number on InfiniBand. All zeros: none has. */
union cluster_node {
    uint64_t word;
    struct {
        pid_t pid;
        uint32_t host : 8, random : 24;
    };
};

struct cluster_state {
    /* Only the cluster's first process writes these. The last two are sets of rails. */
    atomic_bool has_cuts;
    atomic_bool crashed[CLUSTER_MAX_HOSTS + 1];
    _Atomic uint32_t isolated[CLUSTER_MAX_HOSTS + 1];
    _Atomic uint32_t cut[CLUSTER_MAX_HOSTS + 1][CLUSTER_MAX_HOSTS + 1];

    _Atomic uint64_t nodes[CLUSTER_MAX_NODES]; /* union cluster_node */
    struct cluster_port ports[CLUSTER_MAX_HOSTS];
};

struct cluster {
    const struct cluster_plan *plan; /* NULL outside a cluster. */
    struct cluster_state *state;
    uint32_t host; /* The caller's, or 0 if its network is none of the hosts'. */
};

/* Where a port is. Host 0 is nowhere. */
struct cluster_place {
    uint32_t host, rail;
};

/* Maps the cluster that this process is in, for good. Outside one it succeeds, with no plan. */
int cluster_open(struct cluster *cluster);

/* For the device, once: if this process is on a host of a cluster, fits the settings to that. */
int cluster_join(struct settings *settings);

/* Reads "host3", or just "3". Fails with -EINVAL and a cause. */
int cluster_parse_host(const char *text, uint32_t *host);

/* -EINVAL, with a cause, unless there is a cluster and it has this host. */
int cluster_check_host(const struct cluster_plan *plan, uint32_t host);

static inline uint32_t cluster_rail_count(const struct cluster_plan *plan)
{
    return plan->devices * plan->ports;
}

/* The first ports of all devices come first, as interfaces are dealt (core/interfaces.h). */
static inline uint32_t cluster_rail_of(const struct cluster_plan *plan, uint32_t device,
                                       uint32_t port_number)
{
    return (port_number - 1) * plan->devices + device;
}

/* The interface that each host has on a rail. */
struct rail_name {
    char text[16];
};
struct rail_name cluster_rail_name(uint32_t rail);

/* The rails share 256 IPv4 addresses equally. */
static inline uint32_t cluster_subnet_size(uint32_t rail_count)
{
    return 256 / power_of_two(rail_count);
}

/* Numbers the ports of all hosts from 0. */
static inline uint32_t cluster_port_index(const struct cluster_plan *plan, uint32_t host,
                                          uint32_t rail)
{
    return (host - 1) * cluster_rail_count(plan) + rail;
}

static inline struct cluster_port *cluster_port_at(const struct cluster *cluster,
                                                   struct cluster_place place)
{
    return &cluster->state->ports[cluster_port_index(cluster->plan, place.host, place.rail)];
}

static inline union cluster_node cluster_node_at(const struct cluster *cluster, uint32_t node)
{
    return (union cluster_node){atomic_load(&cluster->state->nodes[node % CLUSTER_MAX_NODES])};
}

/* Whether the ports of a process with these settings are the rails of a cluster's host. */
static inline bool cluster_has_ports_of(const struct settings *settings)
{
    const struct cluster_plan *plan = settings->cluster ? settings->cluster->plan : NULL;
    return plan && plan->link == settings->link && plan->devices == settings->devices &&
           plan->ports == settings->ports &&
           (plan->link != LINK_IB || strcmp(plan->fabric, settings->fabric) == 0);
}

/* A host's address of `family` on a rail. An IPv4 address is mapped. */
struct in6_addr cluster_address(const struct cluster_plan *plan, uint32_t host, uint32_t rail,
                                int family);

struct cluster_place cluster_find_address(const struct cluster_plan *plan,
                                          const struct in6_addr *ip);

/* Whether a fault keeps two ports apart. */
bool cluster_is_cut(const struct cluster_state *state, struct cluster_place a,
                    struct cluster_place b);
