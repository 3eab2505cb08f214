/* Private to this folder: one query of the subnet administrator, and the records that match it. */
#pragma once

#include <infiniband/umad_sa.h>

#include "protocol/management/sa.h"

#define SA_DATA_OFFSET offsetof(struct umad_sa_packet, data)

#define COMPONENT(number) (UINT64_C(1) << (number))

/* A selector and a value share a byte. */
#define SELECTED_EXACTLY (UMAD_SA_SELECTOR_EXACTLY << UMAD_SA_SELECTOR_SHIFT)

/* What every path and group has. */
#define SUBNET_LIFETIME 16

struct record_kind {
    uint16_t size;         /* A multiple of 8. */
    const uint8_t *widths; /* Of its first components, in bits, ending with 0. */
    uint64_t judged;       /* Components that are not simply compared. */
};

struct query {
    struct hca *hca;
    const struct sa_registry *registry;
    uint8_t method;
    uint64_t components;
    const uint8_t *wanted; /* The request's record. */

    const struct record_kind *kind;
    uint8_t *response;
    uint32_t count;
    bool out_of_memory;
};

static inline bool query_names(const struct query *query, uint32_t component)
{
    return query->components & COMPONENT(component);
}

/* Adds a record to the response if it has the components that the query names. */
void query_offer(struct query *query, const uint8_t *record);

/* The port with this index, or NULL if there is none or its link is disabled. */
struct port *query_port(const struct query *query, uint32_t index);

/* Chooses an MTU, a rate and a packet lifetime, each with its selector, into the bytes of `record`
 * at `offsets`. A value's component follows its selector's. Returns false if none will do. */
struct qualities {
    uint8_t offsets[3], selectors[3];
};
bool query_choose_qualities(const struct query *query, const struct qualities *where,
                            enum ibv_mtu largest_mtu, uint8_t *record);

/* Each offers its records, and returns one of UMAD_SA_STATUS_*. */
uint8_t query_nodes(struct query *query);
uint8_t query_ports(struct query *query);
uint8_t query_paths(struct query *query);
uint8_t query_members(struct query *query);

/* These need a switch. */
uint8_t query_links(struct query *query);
uint8_t query_switch(struct query *query);
uint8_t query_manager(struct query *query);
