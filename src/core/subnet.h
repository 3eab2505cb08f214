/* The InfiniBand subnet. Outside a cluster it is this host's ports. In one it is the ports of every
 * host, behind a switch, and what management sets is kept in the cluster's shared state.
 *
 * Each port has an index, and the four LIDs from 4 * (index + 1). In a cluster it is on the
 * switch's port number index + 1, and the switch's own port has the index after the last. */
#pragma once

#include "core/hca.h"
#include "core/modify.h"

#define SUBNET_LMC 2
#define SWITCH_LID 1

static inline bool subnet_spans_cluster(const struct hca *hca)
{
    return hca->settings.link == LINK_IB && hca->devices[0].ports[0].place.host;
}

static inline uint32_t subnet_index_of(uint16_t lid)
{
    return (uint32_t)(lid >> SUBNET_LMC) - 1;
}

/* How many ports the switch has, besides its own. */
static inline uint32_t subnet_switch_size(const struct hca *hca)
{
    const struct cluster_plan *plan = hca->settings.cluster->plan;
    return plan->host_count * cluster_rail_count(plan);
}

/* These give nowhere unless the subnet spans a cluster, and for its switch. */
struct cluster_place subnet_find_lid(const struct hca *hca, uint16_t lid);
struct cluster_place subnet_find_gid(const struct hca *hca, const union ibv_gid *gid);

uint16_t subnet_lid_at(const struct hca *hca, struct cluster_place place);
union ibv_gid subnet_gid_at(const struct hca *hca, struct cluster_place place);

/* The port that this host has on a rail. */
struct port *subnet_own_port(const struct hca *hca, uint32_t rail);

/* Whether the LID is one of a cluster's, and not of this host. */
bool subnet_is_elsewhere(const struct hca *hca, uint16_t lid);

/* Whether the links between two LIDs are up, and no fault of the cluster's cuts them. If not, gives
 * a cause. */
bool subnet_connects(const struct hca *hca, uint16_t from, uint16_t to);

/* Whether a QP number may be at a LID. One that is on another host is not, and gives a cause. */
bool subnet_has_qp_at(const struct hca *hca, uint16_t lid, uint32_t qp_number);

/* Gives a new device the addresses and the state that it has on a host of the cluster. */
void subnet_place_device(struct device *device, uint32_t host);

/* Brings a device of a cluster's subnet up to date, and raises the events that follow. */
void subnet_follow(struct device *device);

/* For core/modify.c, in such a subnet: each makes a change known to all, and follows it. */
void subnet_publish_port(struct port *port, const struct port_change *change);
void subnet_publish_description(struct device *device, const char *description);

/* The same for the switch's end of the link to `port`. DOWN disables that end alone, and any
 * other state is that of both. */
void subnet_publish_switch_port(struct port *port, enum ibv_port_state state);

/* Makes room for images of the other hosts' devices and of the switch, which subnet_port needs. */
int subnet_prepare_images(struct hca *hca);
void subnet_free_images(struct hca *hca);

/* All indexes are below this. */
uint32_t subnet_index_limit(const struct hca *hca);

/* The port with that index, as it is now, or NULL. */
struct port *subnet_port(struct hca *hca, uint32_t index);

static inline struct port *subnet_switch(struct hca *hca)
{
    return subnet_port(hca, subnet_switch_size(hca));
}
