/* How the verbs differ from one kind of link to another. */
#pragma once

#include <infiniband/verbs.h>

#include "os/settings.h"

#define OPCODE(name) (1U << IBV_WR_##name)

/* The preamble, the header, the FCS and the gap. */
#define ETHERNET_OVERHEAD 38

struct link_rules {
    const char *name;
    enum ibv_node_type node_type;
    enum ibv_transport_type transport_type;
    enum ibv_gid_type gid_type;
    uint32_t qp_types; /* A bit for each enum ibv_qp_type. */
    uint32_t opcodes;  /* A bit for each enum ibv_wr_opcode. */
    int read_sges;     /* The most that a READ can have, whatever its QP allows. */
    uint32_t read_sink_access;
    uint32_t overhead; /* The bytes that the link carries with each packet, gaps included. */
    /* A QP is a stream: only a connection takes it to RTS, SQD closes that, and it has no path. */
    bool streams;
};

/* By the `link` setting. */
extern const struct link_rules link_rules[];
