#include "core/link_rules.h"

#include <limits.h>

#define IB_TRANSPORT                                                                               \
    .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .qp_types = UINT32_MAX,          \
    .opcodes = UINT32_MAX, .read_sges = INT_MAX, .read_sink_access = IBV_ACCESS_LOCAL_WRITE

/* Each packet has IPv4, UDP, a BTH and an ICRC; or an LRH, a BTH and two CRCs; or IPv4 and TCP. */
const struct link_rules link_rules[] = {
    [LINK_ROCE] = {.name = "RoCE",
                   .gid_type = IBV_GID_TYPE_ROCE_V2,
                   .overhead = ETHERNET_OVERHEAD + 44,
                   IB_TRANSPORT},
    [LINK_IB] = {.name = "InfiniBand", .gid_type = IBV_GID_TYPE_IB, .overhead = 26, IB_TRANSPORT},
    [LINK_IWARP] = {.name = "iWARP",
                    .node_type = IBV_NODE_RNIC,
                    .transport_type = IBV_TRANSPORT_IWARP,
                    .gid_type = IBV_GID_TYPE_IB,
                    .qp_types = 1U << IBV_QPT_RC,
                    .opcodes = OPCODE(SEND) | OPCODE(SEND_WITH_INV) | OPCODE(RDMA_WRITE) |
                               OPCODE(RDMA_READ) | OPCODE(BIND_MW) | OPCODE(LOCAL_INV),
                    /* The response to a READ arrives as the peer's tagged write. */
                    .read_sges = 1,
                    .read_sink_access = IBV_ACCESS_REMOTE_WRITE,
                    .overhead = ETHERNET_OVERHEAD + 52,
                    .streams = true},
};
