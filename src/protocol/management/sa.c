#include "protocol/management/query.h"

#include <stdlib.h>

#include "wire/bytes.h"
#include "wire/rmpp.h"

#define CLASS_STATUS_SHIFT 8

static bool bits_equal(const uint8_t *a, const uint8_t *b, uint32_t first, uint32_t count)
{
    for (uint32_t at = first, step; at < first + count; at += step) {
        step = min_u32(first + count - at, 64);
        if (mad_bits_load(a, at, step) != mad_bits_load(b, at, step))
            return false;
    }
    return true;
}

static bool matches(const struct query *query, const uint8_t *record)
{
    const struct record_kind *kind = query->kind;
    for (uint32_t component = 0, at = 0; kind->widths[component]; at += kind->widths[component++])
        if (query_names(query, component) && !(kind->judged & COMPONENT(component)) &&
            !bits_equal(record, query->wanted, at, kind->widths[component]))
            return false;
    return true;
}

void query_offer(struct query *query, const uint8_t *record)
{
    if (!matches(query, record))
        return;
    size_t size = query->kind->size, used = SA_DATA_OFFSET + query->count * size;
    uint8_t *grown = used + size <= RMPP_MESSAGE_MAX
                         ? realloc(query->response, max_u64(used + size, MAD_SIZE))
                         : NULL;
    if (!grown) {
        query->out_of_memory = true;
        return;
    }
    memcpy(grown + used, record, size);
    query->response = grown;
    query->count++;
}

struct port *query_port(const struct query *query, uint32_t index)
{
    struct port *port = subnet_port(query->hca, index);
    return port && !port->no_carrier ? port : NULL;
}

/* The codes that the subnet can give for one quality, from the least to the greatest, and where
 * its own is among them. `order` places any code on a common scale. */
struct scale {
    uint8_t first, last, own;
    uint32_t (*order)(uint8_t code);
};

static uint32_t numeric_order(uint8_t code)
{
    return code;
}

static uint32_t rate_order(uint8_t code)
{
    return rate_bits(code) ? (uint32_t)(rate_bits(code) / 1000000) : UINT32_MAX;
}

static bool satisfies(const struct scale *scale, uint8_t code, uint8_t wanted)
{
    uint32_t have = scale->order(code), bound = scale->order(umad_sa_get_rate_mtu_or_life(wanted));
    switch (wanted >> UMAD_SA_SELECTOR_SHIFT) {
    case UMAD_SA_SELECTOR_GREATER_THAN:
        return have > bound;
    case UMAD_SA_SELECTOR_LESS_THAN:
        return have < bound;
    case UMAD_SA_SELECTOR_EXACTLY:
        return have == bound;
    default:
        return true;
    }
}

/* The subnet's own value, or else the greatest below it that satisfies; 0 if none does. */
static uint8_t choose(const struct scale *scale, uint8_t wanted)
{
    uint8_t best = 0;
    for (uint8_t code = scale->first; code <= scale->last; code++)
        if (scale->order(code) <= scale->order(scale->own) && satisfies(scale, code, wanted) &&
            (!best || scale->order(code) > scale->order(best)))
            best = code;
    return best;
}

bool query_choose_qualities(const struct query *query, const struct qualities *where,
                            enum ibv_mtu largest_mtu, uint8_t *record)
{
    const struct scale scales[] = {
        {IBV_MTU_256, IBV_MTU_4096, (uint8_t)largest_mtu, numeric_order},
        {IBV_RATE_2_5_GBPS, RATE_800_GBPS, query->hca->devices[0].speed->rate, rate_order},
        {SUBNET_LIFETIME, SUBNET_LIFETIME, SUBNET_LIFETIME, numeric_order},
    };
    for (size_t i = 0; i < ARRAY_SIZE(scales); i++) {
        uint8_t wanted = query->wanted[where->offsets[i]], code = scales[i].own;
        if (!query_names(query, where->selectors[i]))
            wanted = SELECTED_EXACTLY | umad_sa_get_rate_mtu_or_life(wanted);
        if (query_names(query, where->selectors[i] + 1U))
            code = choose(&scales[i], wanted);
        if (!code)
            return false;
        record[where->offsets[i]] = SELECTED_EXACTLY | code;
    }
    return true;
}

static uint16_t run_query(struct query *query, uint16_t attribute)
{
    bool reads = query->method == UMAD_METHOD_GET || query->method == UMAD_SA_METHOD_GET_TABLE;
    bool writes = query->method == UMAD_METHOD_SET || query->method == UMAD_SA_METHOD_DELETE;
    uint8_t status;
    if (!reads && !writes)
        return UMAD_STATUS_METHOD_NOT_SUPPORTED;
    if (attribute == UMAD_SA_ATTR_MCMEMBER_REC)
        status = query_members(query);
    else if (reads && attribute == UMAD_SA_ATTR_NODE_REC)
        status = query_nodes(query);
    else if (reads && attribute == UMAD_SA_ATTR_PORT_INFO_REC)
        status = query_ports(query);
    else if (reads && attribute == UMAD_SA_ATTR_PATH_REC)
        status = query_paths(query);
    else if (reads && attribute == UMAD_SA_ATTR_LINK_REC && subnet_spans_cluster(query->hca))
        status = query_links(query);
    else if (reads && attribute == UMAD_SA_ATTR_SWITCH_INFO_REC && subnet_spans_cluster(query->hca))
        status = query_switch(query);
    else if (reads && attribute == UMAD_SA_ATTR_SM_INFO_REC && subnet_spans_cluster(query->hca))
        status = query_manager(query);
    else
        return UMAD_STATUS_ATTR_NOT_SUPPORTED;

    if (query->out_of_memory)
        status = UMAD_SA_STATUS_NO_RESOURCES;
    else if (!status && query->method != UMAD_SA_METHOD_GET_TABLE && query->count != 1)
        status = query->count ? UMAD_SA_STATUS_TOO_MANY_RECORDS : UMAD_SA_STATUS_NO_RECORDS;
    return (uint16_t)(status << CLASS_STATUS_SHIFT);
}

uint8_t *sa_serve(struct hca *hca, const struct sa_registry *registry,
                  const struct mad_header *header, const uint8_t request[MAD_SIZE],
                  uint32_t *length)
{
    const size_t mask_offset = offsetof(struct umad_sa_packet, comp_mask);
    struct query query = {
        .hca = hca,
        .registry = registry,
        .method = header->method,
        .components = get_be64(request + mask_offset),
        .wanted = request + SA_DATA_OFFSET,
        .response = calloc(1, MAD_SIZE),
    };
    if (!query.response)
        return NULL;
    uint16_t status = 0;
    if (header->class_version != UMAD_SA_CLASS_VERSION)
        status = UMAD_STATUS_BAD_VERSION;
    else if (header->attribute == UMAD_ATTR_CLASS_PORT_INFO && header->method == UMAD_METHOD_GET)
        mad_class_port_info(query.response + SA_DATA_OFFSET, UMAD_SA_CLASS_VERSION,
                            UMAD_SA_CAP_MASK_IS_UD_MCAST_SUP |
                                UMAD_SA_CAP_MASK_IS_PORTINFO_CAP_MASK_MATCH_SUP);
    else
        status = run_query(&query, header->attribute);

    uint8_t *response = query.response;
    uint32_t size = query.kind && !status ? query.kind->size : 0;
    memcpy(response, request, MAD_HEADER_SIZE);
    mad_make_response(response, status);
    put_be16(response + offsetof(struct umad_sa_packet, attr_offset), (uint16_t)(size / 8));
    put_be64(response + mask_offset, query.components);
    *length = MAD_SIZE;
    if (header->method == UMAD_SA_METHOD_GET_TABLE) {
        response[offsetof(struct umad_sa_packet, rmpp_hdr.rmpp_rtime_flags)] =
            UMAD_RMPP_FLAG_ACTIVE;
        *length = (uint32_t)SA_DATA_OFFSET + query.count * size;
    }
    return response;
}
