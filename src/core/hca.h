/* The adapter: everything that one process has of softhca.
 *
 * "The adapter's lock" is the locks of all its engines (engine/engine.h). Every function in core,
 * protocol and transport expects it held, except that posting, polling and handling packets need
 * only the lock of their queue's engine. */
#pragma once

#include "base/table.h"
#include "core/link_rules.h"
#include "core/object.h"
#include "core/port.h"
#include "engine/polling.h"
#include "os/settings_limits.h"

/* Each process of a fabric claims a node number, and its QPs and SRQs are numbered within it. */
#define NODE_SHIFT 15
#define NODE_SIZE  (1U << NODE_SHIFT)
#define NODE_FIRST 1U
#define NODE_LAST  510U

/* A node's numbers are divided among its engines. A lane is one engine of one node, so a QP's
 * number says which lane takes its packets. */
#define LANE_SHIFT 11
#define LANE_SIZE  (1U << LANE_SHIFT)
_Static_assert(NODE_SIZE / LANE_SIZE == ENGINE_COUNT, "each engine has a lane");

/* Where an adapter has only 12 bits for an XRC SRQ's number, its node is in the upper 8. No other
 * XRC SRQ has so low a number. */
#define SHORT_SRQ_SHIFT 4
#define SHORT_SRQ_LIMIT (1U << 12)

/* A number in the node, and the lane, of an XRC SRQ. */
static inline uint32_t srq_home(uint32_t number)
{
    return number < SHORT_SRQ_LIMIT ? number >> SHORT_SRQ_SHIFT << NODE_SHIFT : number;
}

struct hca_ops;

/* A secret permutation between a key and its place in the table, so that keys cannot be guessed. */
struct key_cipher {
    uint32_t last; /* The highest place, which is one below a power of two. */
    uint32_t mask, factors[2], inverses[2];
};

struct hca {
    struct engines engines;
    const struct hca_ops *ops; /* core/transport.h */
    struct strict *strict;     /* NULL without --strict. */
    uint64_t (*clock)(void);
    uint32_t node;                 /* 0 until ops->start has claimed one. */
    uint64_t random;               /* For base/random.h. */
    struct faults *faults;         /* core/fault.h */
    atomic_bool has_had_faults;    /* A hint, for those who hold no lock. */
    struct delay_line *delay_line; /* For arriving packets, if the link is shaped (core/delay.h). */
    struct table qps[ENGINE_COUNT], srqs, short_srqs, keys;
    struct key_cipher cipher;
    struct list groups; /* core/multicast.h */
    struct list flows;  /* core/flow.h */
    struct list xrcds;  /* core/xrc.h */
    uint32_t counts[OBJECT_KINDS], peaks[OBJECT_KINDS];
    uint32_t group_count;
    uint32_t last_handle;
    uint64_t locked_bytes, peak_locked_bytes, device_memory_bytes;
    struct settings settings;
    struct host host;
    struct device *images; /* Of the other devices of a cluster's subnet (core/subnet.h). */
    struct device devices[MAX_DEVICES]; /* settings.devices of them. */
};

/* `entropy` seeds the keys. Needs no lock. */
int hca_init(struct hca *hca, const struct hca_ops *ops, const struct settings *settings,
             const struct host *host, uint64_t (*clock)(void), uint64_t entropy);

/* For an adapter with no contexts left. */
void hca_destroy(struct hca *hca);

static inline void hca_lock(struct hca *hca)
{
    engines_lock(&hca->engines);
}

static inline void hca_unlock(struct hca *hca)
{
    engines_unlock(&hca->engines);
}

static inline struct engine *hca_control(struct hca *hca)
{
    return &hca->engines.all[0];
}

/* From now on threads take turns. That is for whatever lets the data path change keys, or reach
 * from one QP to others that share no queue with it. */
static inline void hca_serialize(struct hca *hca)
{
    engines_serialize(&hca->engines);
}

static inline uint64_t hca_now(const struct hca *hca)
{
    return hca->clock();
}

static inline const struct link_rules *hca_rules(const struct hca *hca)
{
    return &link_rules[hca->settings.link];
}

static inline bool hca_has_qp_type(const struct hca *hca, enum ibv_qp_type type)
{
    return hca_rules(hca)->qp_types >> type & 1;
}

/* -EOPNOTSUPP, with a cause, if --without has taken the feature away. */
static inline int hca_require(const struct hca *hca, enum feature feature)
{
    return feature_require(&hca->settings, feature);
}

/* Whether the program's own call is what posts. A stock provider's has returned by then. */
static inline bool hca_takes_posts(const struct hca *hca)
{
    return hca->settings.abi == ABI_NATIVE;
}

/* For choosing a transport or a connection manager. The core goes by hca_rules. */
static inline bool hca_is_iwarp(const struct hca *hca)
{
    return hca->settings.link == LINK_IWARP;
}

/* The ports of all devices, numbered in turn from 0. NULL past the last. */
static inline struct port *hca_port(const struct hca *hca, uint32_t index)
{
    uint32_t device = index / hca->settings.ports;
    return device < hca->settings.devices ? &hca->devices[device].ports[index % hca->settings.ports]
                                          : NULL;
}

/* Counts a packet that belongs to no port in particular. The first port has those. */
static inline void hca_tally(struct hca *hca, enum counter counter)
{
    port_tally(&hca->devices[0].ports[0], counter, 1);
}

static inline uint32_t node_of(uint32_t number)
{
    return number >> NODE_SHIFT;
}

static inline uint32_t lane_of(uint32_t number)
{
    return number >> LANE_SHIFT;
}

static inline uint32_t lane_make(uint32_t node, uint32_t engine)
{
    return node * ENGINE_COUNT + engine;
}

static inline uint32_t lane_node(uint32_t lane)
{
    return lane / ENGINE_COUNT;
}

static inline uint32_t lane_engine(uint32_t lane)
{
    return lane % ENGINE_COUNT;
}

/* Serves a serial adapter, on behalf of a program that is polling. */
static inline void hca_poll(struct hca *hca)
{
    engine_poll(hca_control(hca));
}

/* Makes sure that the adapter has a node number and a background thread. */
int hca_start(struct hca *hca);

/* From now on, whatever peers do to this process's memory passes through its responder. */
void hca_recall_grants(struct hca *hca);
