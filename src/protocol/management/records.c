/* Node, port, path, link, switch and manager records (IBA 15.2.5). */
#include "protocol/management/query.h"

#include <infiniband/sa.h>

#include "protocol/management/switch.h"
#include "wire/bytes.h"

enum {
    NODE_LID,
    NODE_DESCRIPTION = 14
};
enum {
    PORT_CAPABILITIES = 7
};

enum {
    PATH_DESTINATION_GID = 2,
    PATH_SOURCE_GID,
    PATH_DESTINATION_LID,
    PATH_SOURCE_LID,
    PATH_FLOW_LABEL = 8,
    PATH_HOP_LIMIT,
    PATH_TRAFFIC_CLASS,
    PATH_REVERSIBLE,
    PATH_COUNT,
    PATH_PKEY,
    PATH_SERVICE_LEVEL = 15,
    PATH_MTU_SELECTOR,
    PATH_RATE_SELECTOR = 18,
    PATH_LIFETIME_SELECTOR = 20,
};

uint8_t query_nodes(struct query *query)
{
    enum {
        INFO = 4,
        DESCRIPTION = INFO + NODE_INFO_SIZE,
        SIZE = 112
    };
    static const uint8_t widths[] = {16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 0};
    static const struct record_kind kind = {SIZE, widths, COMPONENT(NODE_LID)};
    query->kind = &kind;
    for (uint32_t index = 0; index < subnet_index_limit(query->hca); index++) {
        const struct port *port = query_port(query, index);
        if (!port || (query_names(query, NODE_LID) && !port_has_lid(port, get_be16(query->wanted))))
            continue;
        uint8_t record[SIZE] = {0};
        put_be16(record, port->lid);
        sma_node_info(port, record + INFO);
        memcpy(record + DESCRIPTION, port->device->description, NODE_DESCRIPTION_SIZE);
        if (!query_names(query, NODE_DESCRIPTION) ||
            !memcmp(record + DESCRIPTION, query->wanted + DESCRIPTION, NODE_DESCRIPTION_SIZE))
            query_offer(query, record);
    }
    return 0;
}

uint8_t query_ports(struct query *query)
{
    enum {
        INFO = 4,
        CAPABILITIES = INFO + 20,
        SIZE = 72
    };
    static const uint8_t widths[] = {16, 8, 8, 64, 64, 16, 16, 32, 16, 16,
                                     8,  8, 8, 8,  4,  4,  4,  4,  0};
    static const struct record_kind kind = {SIZE, widths, COMPONENT(PORT_CAPABILITIES)};
    query->kind = &kind;
    uint32_t needed =
        query_names(query, PORT_CAPABILITIES) ? get_be32(query->wanted + CAPABILITIES) : 0;
    for (uint32_t index = 0; index < subnet_index_limit(query->hca); index++) {
        const struct port *port = query_port(query, index);
        if (!port || (port->capabilities & needed) != needed)
            continue;
        uint8_t record[SIZE] = {0};
        put_be16(record, port->lid);
        record[2] = port->number;
        sma_port_info(port, record + INFO);
        query_offer(query, record);
        for (uint32_t number = 1; number <= port->device->switch_size && !needed; number++) {
            record[2] = (uint8_t)number;
            memset(record + INFO, 0, SMP_DATA_SIZE);
            switch_port_info(query->hca, record[2], record + INFO);
            query_offer(query, record);
        }
    }
    return 0;
}

/* A path may use any of a port's LIDs. */
static __be16 lid_for(const struct query *query, uint32_t component, __be16 wanted,
                      const struct port *port)
{
    return query_names(query, component) && port_has_lid(port, be16toh(wanted))
               ? wanted
               : htobe16(port->lid);
}

static void offer_path(struct query *query, const struct port *source,
                       const struct port *destination)
{
    static const struct qualities qualities = {
        {offsetof(struct ibv_path_record, mtu), offsetof(struct ibv_path_record, rate),
         offsetof(struct ibv_path_record, packetlifetime)},
        {PATH_MTU_SELECTOR, PATH_RATE_SELECTOR, PATH_LIFETIME_SELECTOR},
    };
    struct ibv_path_record wanted;
    memcpy(&wanted, query->wanted, sizeof(wanted));
    uint32_t flow_mask = (query_names(query, PATH_FLOW_LABEL) ? 0x0fffff00U : 0) |
                         (query_names(query, PATH_HOP_LIMIT) ? 0xffU : 0);
    struct ibv_path_record path = {
        .service_id = query_names(query, 0) || query_names(query, 1) ? wanted.service_id : 0,
        .dgid = destination->gids[0].gid,
        .sgid = source->gids[0].gid,
        .dlid = lid_for(query, PATH_DESTINATION_LID, wanted.dlid, destination),
        .slid = lid_for(query, PATH_SOURCE_LID, wanted.slid, source),
        .flowlabel_hoplimit = wanted.flowlabel_hoplimit & htobe32(flow_mask),
        .tclass = query_names(query, PATH_TRAFFIC_CLASS) ? wanted.tclass : 0,
        .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE,
        .pkey = query_names(query, PATH_PKEY) ? wanted.pkey : htobe16(source->pkeys[0]),
        .qosclass_sl =
            query_names(query, PATH_SERVICE_LEVEL) ? wanted.qosclass_sl & htobe16(0xf) : 0,
    };
    uint16_t pkey = be16toh(path.pkey);
    if (port_find_pkey(source, pkey) >= 0 && port_find_pkey(destination, pkey) >= 0 &&
        query_choose_qualities(query, &qualities, source->active_mtu, (uint8_t *)&path))
        query_offer(query, (const uint8_t *)&path);
}

static const struct port *linked_port(const struct query *query, uint32_t index)
{
    const struct port *port = query_port(query, index);
    return port && port->state != IBV_PORT_DOWN ? port : NULL;
}

/* So that asking for one path does not cost as much as asking for all. */
static bool may_start_at(const struct query *query, const struct port *port)
{
    struct ibv_path_record wanted;
    memcpy(&wanted, query->wanted, sizeof(wanted));
    return (!query_names(query, PATH_SOURCE_LID) || port_has_lid(port, be16toh(wanted.slid))) &&
           (!query_names(query, PATH_SOURCE_GID) || gid_equal(&wanted.sgid, &port->gids[0].gid));
}

uint8_t query_paths(struct query *query)
{
    static const uint8_t widths[] = {32, 32, 128, 128, 16, 16, 1, 0};
    static const struct record_kind kind = {sizeof(struct ibv_path_record), widths, 0};
    query->kind = &kind;
    uint32_t limit = subnet_index_limit(query->hca);
    for (uint32_t from = 0; from < limit; from++) {
        const struct port *source = linked_port(query, from);
        for (uint32_t to = 0; source && may_start_at(query, source) && to < limit; to++) {
            const struct port *destination = linked_port(query, to);
            if (destination)
                offer_path(query, source, destination);
        }
    }
    return 0;
}

static void offer_link(struct query *query, uint16_t from_lid, uint8_t from_port, uint16_t to_lid,
                       uint8_t to_port)
{
    uint8_t record[8] = {[2] = from_port, [3] = to_port};
    put_be16(record, from_lid);
    put_be16(record + 4, to_lid);
    query_offer(query, record);
}

uint8_t query_links(struct query *query)
{
    static const uint8_t widths[] = {16, 8, 8, 16, 0};
    static const struct record_kind kind = {8, widths, 0};
    query->kind = &kind;
    for (uint32_t index = 0; index < subnet_switch_size(query->hca); index++) {
        const struct port *port = query_port(query, index);
        if (!port)
            continue;
        offer_link(query, port->lid, port->number, SWITCH_LID, (uint8_t)(index + 1));
        offer_link(query, SWITCH_LID, (uint8_t)(index + 1), port->lid, port->number);
    }
    return 0;
}

uint8_t query_switch(struct query *query)
{
    static const uint8_t widths[] = {16, 16, 16, 16, 16, 16, 0};
    static const struct record_kind kind = {24, widths, 0};
    uint8_t record[24] = {[1] = SWITCH_LID};
    query->kind = &kind;
    switch_info(query->hca, record + 4);
    query_offer(query, record);
    return 0;
}

uint8_t query_manager(struct query *query)
{
    static const uint8_t widths[] = {16, 16, 64, 64, 32, 4, 4, 0};
    static const struct record_kind kind = {32, widths, 0};
    uint8_t record[32] = {[1] = SWITCH_LID};
    query->kind = &kind;
    switch_manager_info(query->hca, record + 4);
    query_offer(query, record);
    return 0;
}
