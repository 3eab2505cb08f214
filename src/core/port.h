/* Devices and their ports: what they report, their GID and P_Key tables, and their state. */
#pragma once

#include "base/list.h"
#include "core/speed.h"
#include "diagnostics/counters.h"
#include "engine/engine.h"
#include "os/cluster.h"
#include "os/host.h"
#include "os/settings.h"
#include "wire/packet.h"

#define GID_TABLE_SIZE  32
#define PKEY_TABLE_SIZE 16
#define PKEY_FULL       0x8000U
#define LID_PERMISSIVE  0xffffU

/* A port answers a MAD within 4.096 us times 2 to this power. */
#define PORT_RESPONSE_TIME 16

/* PortInfo's physical states. */
enum {
    PHYSICAL_POLLING = 2,
    PHYSICAL_DISABLED,
    PHYSICAL_LINK_UP = 5
};

struct hca;
struct object;

struct gid_entry {
    union ibv_gid gid;
    enum ibv_gid_type type;
    struct host_interface interface; /* Zero on InfiniBand. */
};

struct port {
    struct device *device;
    uint8_t number; /* From 1. */
    bool disabled;  /* By management, at this end of its link in a cluster's subnet. */
    enum ibv_port_state state;
    enum ibv_port_state chosen_state; /* What it is whenever there is a carrier. */
    enum ibv_mtu active_mtu;
    uint64_t guid; /* In host order, like every GUID here. */
    uint16_t lid;  /* The first of 2^lmc; 0 on Ethernet. */
    uint8_t lmc;
    uint32_t capabilities; /* enum ibv_port_cap_flags */
    uint32_t gid_count;
    struct gid_entry gids[GID_TABLE_SIZE];
    uint16_t pkeys[PKEY_TABLE_SIZE];

    struct cluster_place place; /* Nowhere, unless it is a rail of a cluster's host. */

    /* In a cluster's subnet: what subnet_follow has last read. */
    struct {
        uint32_t downs, pkey_resets, qkey_resets;
    } seen;

    /* On Ethernet. core/interfaces.h explains these. */
    struct host_interface interface; /* The one whose name and MTU it shows. */
    bool dedicated, no_carrier;
    uint32_t owned_count;
    uint32_t owned[GID_TABLE_SIZE]; /* The indexes of the interfaces that it was dealt. */

    struct link_load load;    /* Of this process alone, for a port that is nowhere. */
    struct counters counters; /* Read them with port_counters. */
    /* Each engine's share of the counters that every packet moves, well apart from the others'. */
    uint64_t traffic[ENGINE_COUNT][2 * CACHE_LINE / sizeof(uint64_t)];
};

struct device {
    struct hca *hca;
    uint32_t index;
    char name[16];
    char description[65];
    uint64_t guid, system_image_guid;
    uint32_t vendor_id, part_id;
    const struct link_speed *speed;
    struct list contexts;
    uint8_t port_count;
    uint8_t switch_size; /* Only the image of a switch has it: the ports besides its own. */
    struct port *ports;
};

void port_init(struct port *port, struct device *device, uint8_t number);
int device_init(struct device *device, struct hca *hca, uint32_t index);
void device_query(const struct device *device, struct ibv_device_attr_ex *attr);

/* Returns NULL, with a cause, if there is no such port. */
struct port *device_port(const struct device *device, uint32_t number);

void port_query(const struct port *port, struct ibv_port_attr *attr);

/* -EINVAL beyond the table, -ENODATA for an unused entry. */
int port_gid(const struct port *port, uint32_t index, const struct gid_entry **entry);

static inline bool port_gid_is_used(const struct port *port, uint32_t index)
{
    return index < port->gid_count && !gid_is_zero(&port->gids[index].gid);
}

static inline bool port_has_lid(const struct port *port, uint16_t lid)
{
    return lid >> port->lmc == port->lid >> port->lmc;
}

/* Which of a port's LIDs `lid` is. */
static inline uint8_t port_path_bits(const struct port *port, uint16_t lid)
{
    return (uint8_t)(lid & ((1U << port->lmc) - 1));
}

/* The port of a cluster that has a LID or, if that is 0, a GID. */
struct cluster_place port_find_peer(const struct port *port, const union ibv_gid *gid,
                                    uint16_t lid);

static inline const struct link_speed *port_speed(const struct port *port)
{
    return port->device->speed;
}

/* The index of a GID, or -1. */
int port_find_gid(const struct port *port, const union ibv_gid *gid);

/* The index of an entry that admits a packet with `pkey`, or -1. */
int port_find_pkey(const struct port *port, uint16_t pkey);

/* Catches up with the host's network, which the background thread may not have done yet. Whatever
 * reports a GID, a state or an MTU to the program calls this first. */
void device_refresh(const struct device *device);

/* Whether a port of the device goes down when its interfaces do. */
bool device_can_go_down(const struct device *device);

/* These raise the port's event if it goes up or down. */
void port_set_state(struct port *port, enum ibv_port_state state);
void port_set_carrier(struct port *port, bool carrier);

/* Checks an address vector and resolves it against its port. */
int port_resolve(const struct device *device, const struct ibv_ah_attr *attr, struct path *path);

/* What Linux does with a RoCE address before a driver sees it: finds its route, takes that route's
 * hop limit, and waits for the next hop. The lock is given up during that wait, and `user` is kept
 * from being destroyed. An address that port_resolve() refuses is left for it to refuse. */
int port_route(struct object *user, struct ibv_ah_attr *attr);

/* Two P_Keys match if they name one partition and either is a full member (IBA 10.9.3). */
static inline bool pkeys_match(uint16_t a, uint16_t b)
{
    return ((a ^ b) & ~PKEY_FULL) == 0 && ((a | b) & PKEY_FULL) && (a & ~PKEY_FULL);
}

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

static inline enum ibv_mtu mtu_within(uint32_t bytes)
{
    enum ibv_mtu mtu = IBV_MTU_4096;
    while (mtu > IBV_MTU_256 && mtu_bytes(mtu) > bytes)
        mtu--;
    return mtu;
}

struct counters port_counters(const struct port *port);
void port_clear_counter(struct port *port, enum counter counter);

/* Any engine may call it. */
static inline void port_tally(struct port *port, enum counter counter, uint64_t amount)
{
    __atomic_fetch_add(&port->counters.values[counter], amount, __ATOMIC_RELAXED);
}

/* The same for packets and their bytes, at less cost, under the lock of `engine`. */
static inline void port_tally_sent(struct port *port, const struct engine *engine, uint32_t packets,
                                   uint32_t bytes)
{
    port->traffic[engine->index][COUNTER_SENT_PACKETS] += packets;
    port->traffic[engine->index][COUNTER_SENT_BYTES] += bytes;
}

static inline void port_tally_received(struct port *port, const struct engine *engine,
                                       uint32_t packets, uint32_t bytes)
{
    port->traffic[engine->index][COUNTER_RECEIVED_PACKETS] += packets;
    port->traffic[engine->index][COUNTER_RECEIVED_BYTES] += bytes;
}
