/* The agents of a subnet take any request, and segments are joined in any order. A Get may change
 * nothing, and a table must be whole records that survive being cut and joined. */
#include "parts.h"

#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <stdlib.h>
#include <string.h>

#include "core/transport.h"
#include "protocol/management/pma.h"
#include "protocol/management/sa.h"
#include "protocol/management/sma.h"
#include "simulation/members.h"
#include "wire/bytes.h"
#include "wire/rmpp.h"

#define DEVICES 2
#define PORTS   2
#define SA_DATA offsetof(struct umad_sa_packet, data)

enum kind {
    REQUEST, /* To port `target`. */
    SEGMENT,
    KINDS
};

static struct hca hca;
static struct rmpp_assembly assembly;

static bool check_and_join(struct hca *owner, const struct member *member)
{
    fuzz_require(gid_is_multicast(&member->group) && member->join_state);
    return member_registry.join(owner, member);
}

static void check_survives_cutting(const uint8_t *message, uint32_t length)
{
    struct rmpp_assembly joined = {0};
    uint8_t segment[MAD_SIZE];
    uint32_t count = rmpp_segment_count(message, length);
    for (uint32_t index = 0; index < count; index++) {
        rmpp_cut(message, length, index, segment);
        fuzz_require(rmpp_assemble(&joined, segment) == (index + 1 == count));
    }
    fuzz_require(joined.message && joined.length == length);
    fuzz_require(memcmp(joined.message + RMPP_HEADER_END, message + RMPP_HEADER_END,
                        length - RMPP_HEADER_END) == 0);
    free(joined.message);
}

static void check_answers(const struct mad_header *request, const uint8_t *response)
{
    struct mad_header header;
    fuzz_require(mad_header_decode(&header, response) == 0 && mad_is_response(&header));
    fuzz_require(header.transaction_id == request->transaction_id &&
                 header.management_class == request->management_class &&
                 header.attribute == request->attribute);
}

static void ask_administrator(const struct mad_header *header, const uint8_t *request)
{
    const struct sa_registry registry = {member_registry.list, check_and_join,
                                         member_registry.leave};
    uint32_t length, before = members_count();
    uint8_t *response = sa_serve(&hca, &registry, header, request, &length);
    fuzz_require(response);
    check_answers(header, response);
    repeat_note(response, length);
    bool refused = get_be16(response + offsetof(struct umad_hdr, status));
    bool writes = header->method == UMAD_METHOD_SET || header->method == UMAD_SA_METHOD_DELETE;
    fuzz_require((members_count() != before) == (writes && !refused));
    if (rmpp_is_active(response)) {
        uint32_t size = 8 * get_be16(response + offsetof(struct umad_sa_packet, attr_offset));
        fuzz_require(length >= SA_DATA &&
                     (size ? (length - SA_DATA) % size : length - SA_DATA) == 0);
        check_survives_cutting(response, length);
    } else {
        fuzz_require(length == MAD_SIZE);
    }
    free(response);
}

static void ask_port(struct port *port, const struct mad_header *header, uint8_t *mad)
{
    static struct port before[PORTS];
    const struct device *device = port->device;
    memcpy(before, device->ports, sizeof(before));
    uint16_t status = header->management_class == UMAD_CLASS_PERF_MGMT
                          ? pma_serve(port, header, mad, &port->counters)
                          : sma_serve(port, header, mad);
    mad_make_response(mad, status);
    check_answers(header, mad);
    repeat_note(mad, MAD_SIZE);
    if (status || header->method == UMAD_METHOD_GET)
        fuzz_require(memcmp((uint8_t *)before, (uint8_t *)device->ports, sizeof(before)) == 0);
    for (int i = 0; i < PORTS; i++)
        fuzz_require(device->ports[i].lid == before[i].lid);
    fuzz_require(memchr(device->description, 0, sizeof(device->description)));
}

static void add_segment(const uint8_t *mad)
{
    int result = rmpp_is_active(mad) ? rmpp_assemble(&assembly, mad) : 0;
    if (result == 0)
        return;
    if (result > 0) {
        fuzz_require(assembly.length >= rmpp_data_offset(assembly.message[1]));
        check_survives_cutting(assembly.message, assembly.length);
        repeat_note(assembly.message, assembly.length);
    }
    free(assembly.message);
    assembly = (struct rmpp_assembly){0};
}

static void take(const struct move *move)
{
    uint8_t mad[MAD_SIZE];
    struct mad_header header;
    bytes_fill(move->body, mad, sizeof(mad));
    if (mad_header_decode(&header, mad))
        return;
    if (move->kind == SEGMENT)
        add_segment(mad);
    else if (header.management_class == UMAD_CLASS_SUBN_ADM && !mad_is_response(&header))
        ask_administrator(&header, mad);
    else if (header.method == UMAD_METHOD_GET || header.method == UMAD_METHOD_SET)
        ask_port(&hca.devices[move->target / PORTS % DEVICES].ports[move->target % PORTS], &header,
                 mad);
}

static void start(void)
{
    static const struct hca_ops no_transports;
    struct settings settings;
    settings_init(&settings);
    settings.link = LINK_IB;
    settings.devices = DEVICES;
    settings.ports = PORTS;
    fuzz_require(hca_init(&hca, &no_transports, &settings, &(struct host){0}, NULL, 1) == 0);
    for (int counter = 0; counter < COUNTER_COUNT; counter++)
        port_tally(hca.devices[0].ports, counter, UINT64_C(1) << 3 * counter % 64);
    members_clear();
    assembly = (struct rmpp_assembly){0};
}

void agents_run(struct bytes input)
{
    start();
    moves_run(input, KINDS, take);
    free(assembly.message);
    hca_destroy(&hca);
}

static void add(uint8_t kind, const uint8_t *mad)
{
    moves_record(&(struct move){kind, .body = {mad, MAD_SIZE}});
}

static void keep(void)
{
    moves_keep();
    moves_begin(FOR_AGENTS);
}

static struct mad_header compose(uint8_t *mad, uint8_t class, uint8_t method, uint16_t attribute)
{
    const struct mad_header header = {.management_class = class,
                                      .class_version =
                                          class == UMAD_CLASS_SUBN_ADM ? UMAD_SA_CLASS_VERSION : 1,
                                      .method = method,
                                      .attribute = attribute};
    mad_header_encode(&header, mad);
    return header;
}

/* A Get, and a Set of what the agent answers. */
static void seed_port(uint8_t class, uint16_t attribute)
{
    uint8_t mad[MAD_SIZE] = {[offsetof(struct umad_smp, data) + 1] = 1};
    const struct mad_header header = compose(mad, class, UMAD_METHOD_GET, attribute);
    add(REQUEST, mad);
    ask_port(hca.devices[0].ports, &header, mad);
    compose(mad, class, UMAD_METHOD_SET, attribute);
    add(REQUEST, mad);
    keep();
}

/* A table, its segments, and a query for exactly its first record. */
static void seed_table(uint16_t attribute)
{
    uint8_t mad[MAD_SIZE] = {0};
    uint32_t length;
    const struct mad_header header =
        compose(mad, UMAD_CLASS_SUBN_ADM, UMAD_SA_METHOD_GET_TABLE, attribute);
    add(REQUEST, mad);
    uint8_t *table = sa_serve(&hca, &member_registry, &header, mad, &length);
    fuzz_require(table);
    for (uint32_t index = 0; index < rmpp_segment_count(table, length); index++) {
        rmpp_cut(table, length, index, mad);
        add(SEGMENT, mad);
    }
    memcpy(mad, table, MAD_SIZE);
    compose(mad, UMAD_CLASS_SUBN_ADM, UMAD_METHOD_GET, attribute);
    put_be64(mad + offsetof(struct umad_sa_packet, comp_mask), UINT64_MAX);
    add(REQUEST, mad);
    keep();
    free(table);
}

static void seed_group(uint8_t first_byte)
{
    static const uint8_t methods[] = {UMAD_METHOD_SET, UMAD_METHOD_SET, UMAD_SA_METHOD_GET_TABLE,
                                      UMAD_SA_METHOD_DELETE};
    struct umad_sa_mcmember_record record = {
        .mgid = {first_byte}, .pkey = 0xffff, .scope_state = 1};
    uint8_t mad[MAD_SIZE] = {0};
    memcpy(record.portgid, &hca.devices[0].ports[0].gids[0].gid, sizeof(record.portgid));
    memcpy(mad + SA_DATA, &record, sizeof(record));
    put_be64(mad + offsetof(struct umad_sa_packet, comp_mask),
             UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
                 UMAD_SA_MCM_COMP_MASK_JOIN_STATE | UMAD_SA_MCM_COMP_MASK_QKEY |
                 UMAD_SA_MCM_COMP_MASK_PKEY);
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
        compose(mad, UMAD_CLASS_SUBN_ADM, methods[i], UMAD_SA_ATTR_MCMEMBER_REC);
        add(REQUEST, mad);
    }
    keep();
}

void agents_seed(void)
{
    static const uint16_t of_ports[] = {UMAD_SM_ATTR_NODE_DESC,  UMAD_SM_ATTR_NODE_INFO,
                                        UMAD_SM_ATTR_GUID_INFO,  UMAD_SM_ATTR_PORT_INFO,
                                        UMAD_SM_ATTR_PKEY_TABLE, UMAD_SM_ATTR_SLVL_TABLE};
    static const uint16_t of_tables[] = {UMAD_ATTR_CLASS_PORT_INFO, UMAD_SA_ATTR_NODE_REC,
                                         UMAD_SA_ATTR_PORT_INFO_REC, UMAD_SA_ATTR_PATH_REC};
    /* ClassPortInfo, PortCounters and PortCountersExtended. */
    static const uint16_t of_counters[] = {UMAD_ATTR_CLASS_PORT_INFO, 0x12, 0x1d};
    start();
    moves_begin(FOR_AGENTS);
    for (size_t i = 0; i < ARRAY_SIZE(of_ports); i++)
        seed_port(i % 2 ? UMAD_CLASS_SUBN_LID_ROUTED : UMAD_CLASS_SUBN_DIRECTED_ROUTE, of_ports[i]);
    for (size_t i = 0; i < ARRAY_SIZE(of_counters); i++)
        seed_port(UMAD_CLASS_PERF_MGMT, of_counters[i]);
    for (size_t i = 0; i < ARRAY_SIZE(of_tables); i++)
        seed_table(of_tables[i]);
    seed_group(0);
    seed_group(0xff);
    hca_destroy(&hca);
}
