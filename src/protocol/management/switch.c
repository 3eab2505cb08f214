#include "protocol/management/switch.h"

#include <infiniband/umad_sm.h>

#include "wire/bytes.h"

#define NO_PORT         0xff
#define SM_STATE_MASTER 3
#define ENHANCED_PORT_0 0x08

/* One hop, out of a node by its port `number`. A channel adapter only begins or ends a route. */
static bool hop(struct smp_arrival *at, uint8_t number, bool is_first)
{
    struct hca *hca = at->port->device->hca;
    uint8_t size = at->port->device->switch_size;
    struct port *edge = NULL;
    if (size && number >= 1 && number <= size)
        edge = subnet_port(hca, number - 1U);
    else if (!size && is_first && number == at->port->number && subnet_spans_cluster(hca))
        edge = at->port;
    if (!edge || edge->no_carrier) {
        cause_set("\"%s\" passes nothing on by port %u", at->port->device->description, number);
        return false;
    }
    *at = size
              ? (struct smp_arrival){edge, edge->number}
              : (struct smp_arrival){subnet_switch(hca), (uint8_t)(subnet_index_of(edge->lid) + 1)};
    return true;
}

/* IBA 14.2.2 */
bool switch_carry(struct smp_arrival *arrival, uint16_t source_lid, const struct mad_header *header,
                  uint8_t mad[MAD_SIZE])
{
    const uint8_t *route = mad + offsetof(struct umad_smp, initial_path);
    uint8_t *way_back = mad + offsetof(struct umad_smp, return_path);
    bool directed = header->management_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
    uint8_t hop_count = directed ? (uint8_t)header->class_specific : 0;
    arrival->entrance = (uint8_t)(subnet_index_of(source_lid) + 1);
    if (hop_count >= UMAD_SMP_MAX_HOPS) {
        cause_set("it has %u hops", hop_count);
        return false;
    }
    for (uint8_t i = 1; i <= hop_count; i++) {
        if (!hop(arrival, route[i], i == 1))
            return false;
        way_back[i] = arrival->entrance;
    }
    return hop_count == 0 ||
           subnet_connects(arrival->port->device->hca, source_lid, arrival->port->lid);
}

/* A fault that is injected into this process's port is not the link's. */
static enum ibv_port_state link_state(const struct port *peer)
{
    return peer->state == IBV_PORT_DOWN && !peer->no_carrier ? IBV_PORT_ACTIVE : peer->state;
}

/* Both ends of a link show the same, apart from their addresses and from which end is disabled. */
void switch_port_info(struct hca *hca, uint8_t number, uint8_t info[SMP_DATA_SIZE])
{
    sma_port_info(subnet_switch(hca), info);
    if (number == 0)
        return;
    const struct port *peer = subnet_port(hca, number - 1U);
    bool disabled = cluster_port_at(hca->settings.cluster, peer->place)->disabled_at_switch;
    uint8_t physical = disabled           ? PHYSICAL_DISABLED
                       : peer->no_carrier ? PHYSICAL_POLLING
                                          : PHYSICAL_LINK_UP;
    sma_put_link_state(info, link_state(peer), physical);
}

/* IBA 14.2.5.4 */
void switch_info(const struct hca *hca, uint8_t info[SWITCH_INFO_SIZE])
{
    put_be16(info, LID_MULTICAST);
    put_be16(info + 6, (uint16_t)(((subnet_switch_size(hca) + 1) << SUBNET_LMC) - 1));
    info[16] = ENHANCED_PORT_0;
}

/* IBA 14.2.5.13 */
void switch_manager_info(struct hca *hca, uint8_t info[SM_INFO_SIZE])
{
    put_be64(info, subnet_switch(hca)->guid);
    put_be32(info + 16, (uint32_t)(hca_now(hca) / SECOND));
    info[20] = SM_STATE_MASTER;
}

static uint16_t serve_port_info(const struct smp_arrival *arrival, bool set, uint8_t number,
                                uint8_t *data)
{
    struct hca *hca = arrival->port->device->hca;
    enum ibv_port_state states[2];
    if (number > subnet_switch_size(hca) ||
        (set && (number == 0 ||
                 !sma_read_states(data, link_state(subnet_port(hca, number - 1U)), states))))
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    for (size_t i = 0; set && i < ARRAY_SIZE(states); i++)
        if (states[i] != IBV_PORT_NOP)
            subnet_publish_switch_port(subnet_port(hca, number - 1U), states[i]);
    memset(data, 0, SMP_DATA_SIZE);
    switch_port_info(hca, number, data);
    data[PORT_INFO_LOCAL_PORT] = arrival->entrance;
    return 0;
}

static uint16_t get_forwarding_table(const struct hca *hca, uint32_t block, uint8_t *data)
{
    if (block >= LID_MULTICAST / SMP_DATA_SIZE)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    for (uint32_t i = 0; i < SMP_DATA_SIZE; i++) {
        uint16_t lid = (uint16_t)(block * SMP_DATA_SIZE + i);
        data[i] = subnet_find_lid(hca, lid).host ? (uint8_t)(subnet_index_of(lid) + 1)
                  : lid == SWITCH_LID            ? 0
                                                 : NO_PORT;
    }
    return 0;
}

uint16_t switch_serve(const struct smp_arrival *arrival, const struct mad_header *header,
                      uint8_t mad[MAD_SIZE])
{
    struct hca *hca = arrival->port->device->hca;
    uint8_t *data = mad + offsetof(struct umad_smp, data);
    bool set = header->method == UMAD_METHOD_SET;
    if (header->class_version != 1)
        return UMAD_STATUS_BAD_VERSION;
    if (header->attribute == UMAD_SM_ATTR_PORT_INFO)
        return serve_port_info(arrival, set, (uint8_t)header->attribute_modifier, data);
    if (set)
        return UMAD_STATUS_ATTR_NOT_SUPPORTED;
    memset(data, 0, SMP_DATA_SIZE);
    switch (header->attribute) {
    case UMAD_SM_ATTR_NODE_INFO:
        sma_node_info(arrival->port, data);
        data[NODE_INFO_LOCAL_PORT] = arrival->entrance;
        return 0;
    case UMAD_SM_ATTR_SWITCH_INFO:
        switch_info(hca, data);
        return 0;
    case UMAD_SM_ATTR_SM_INFO:
        switch_manager_info(hca, data);
        return 0;
    case UMAD_SM_ATTR_LINEAR_FT:
        return get_forwarding_table(hca, header->attribute_modifier, data);
    default:
        return sma_serve(arrival->port, header, mad);
    }
}
