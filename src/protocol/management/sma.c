#include "protocol/management/sma.h"

#include <infiniband/umad_sm.h>

#include "wire/bytes.h"

/* Where PortInfo has what a Set may change, or may not (IBA 14.2.5.6). */
enum {
    GID_PREFIX = 8,
    LID = 16,
    STATE = 32,
    PHYSICAL_STATE = 33,
    LMC = 34,
    PKEY_VIOLATIONS = 46,
    QKEY_VIOLATIONS = 48,
};

/* FDR and later are extended speeds, with fields of their own. The older ones then say QDR. */
static void put_speed(const struct ibv_port_attr *attr, uint8_t *info)
{
    uint8_t basic = (uint8_t)min_u32(attr->active_speed, SPEED_QDR);
    uint8_t extended = attr->active_speed / SPEED_FDR, basics = (uint8_t)(2 * basic - 1);
    info[STATE] |= (uint8_t)(basics << 4);
    info[35] = (uint8_t)(basic << 4 | basics);
    put_be16(info + 60, attr->port_cap_flags2);
    info[62] = (uint8_t)(extended << 4 | extended);
    info[63] = extended;
}

void sma_node_info(const struct port *port, uint8_t info[NODE_INFO_SIZE])
{
    const struct device *device = port->device;
    struct ibv_device_attr_ex attributes;
    device_query(device, &attributes);
    info[0] = info[1] = UMAD_BASE_VERSION;
    info[2] = device->switch_size ? IBV_NODE_SWITCH : IBV_NODE_CA;
    info[3] = device->switch_size ? device->switch_size : device->port_count;
    put_be64(info + 4, device->system_image_guid);
    put_be64(info + 12, device->guid);
    put_be64(info + 20, port->guid);
    put_be16(info + 28, PKEY_TABLE_SIZE);
    put_be16(info + 30, (uint16_t)device->part_id);
    put_be32(info + 32, attributes.orig_attr.hw_ver);
    put_be32(info + NODE_INFO_LOCAL_PORT,
             (uint32_t)port->number << 24 | (device->vendor_id & 0xffffff));
}

void sma_put_link_state(uint8_t info[SMP_DATA_SIZE], enum ibv_port_state state, uint8_t physical)
{
    info[STATE] = (uint8_t)((info[STATE] & 0xf0) | state);
    info[PHYSICAL_STATE] = (uint8_t)(physical << 4 | PHYSICAL_POLLING);
}

void sma_port_info(const struct port *port, uint8_t info[SMP_DATA_SIZE])
{
    struct ibv_port_attr attr;
    port_query(port, &attr);
    memcpy(info + GID_PREFIX, port->gids[0].gid.raw, 8);
    put_be16(info + LID, attr.lid);
    put_be16(info + 18, attr.sm_lid);
    put_be32(info + 20, attr.port_cap_flags);
    info[PORT_INFO_LOCAL_PORT] = port->number;
    info[29] = info[31] = attr.active_width;
    info[30] = attr.active_width | 1;
    sma_put_link_state(info, attr.state, attr.phys_state);
    info[LMC] = attr.lmc;
    info[36] = (uint8_t)(attr.active_mtu << 4 | attr.sm_sl);
    info[37] = info[43] = (uint8_t)(attr.max_vl_num << 4);
    info[41] = (uint8_t)attr.max_mtu;
    put_be16(info + PKEY_VIOLATIONS, (uint16_t)attr.bad_pkey_cntr);
    put_be16(info + QKEY_VIOLATIONS, (uint16_t)attr.qkey_viol_cntr);
    info[50] = (uint8_t)attr.gid_tbl_len;
    info[51] = attr.subnet_timeout;
    info[52] = PORT_RESPONSE_TIME;
    put_speed(&attr, info);
}

/* IBA 7.2. A link that is told to poll trains again, and the subnet activates it at once. One that
 * is told to go down trains too, and then waits in INIT for whoever told it. */
bool sma_read_states(const uint8_t info[SMP_DATA_SIZE], enum ibv_port_state current,
                     enum ibv_port_state states[2])
{
    uint8_t state = info[STATE] & 0xf, physical = info[PHYSICAL_STATE] >> 4;
    states[0] = states[1] = IBV_PORT_NOP;
    if (state > IBV_PORT_ACTIVE || physical > PHYSICAL_LINK_UP)
        return false;
    if (physical == PHYSICAL_DISABLED || physical == PHYSICAL_POLLING) {
        states[0] = IBV_PORT_DOWN;
        states[1] = physical == PHYSICAL_POLLING ? IBV_PORT_ACTIVE : IBV_PORT_NOP;
        return true;
    }
    if (state == IBV_PORT_NOP || state == current)
        return true;
    if (state == IBV_PORT_DOWN)
        states[0] = IBV_PORT_DOWN;
    states[1] = state == IBV_PORT_DOWN ? IBV_PORT_INIT : state;
    return state == IBV_PORT_DOWN || (state != IBV_PORT_INIT && state == current + 1);
}

bool sma_sets_state(const struct mad_header *header, const uint8_t mad[MAD_SIZE])
{
    const uint8_t *info = mad + offsetof(struct umad_smp, data);
    return header->method == UMAD_METHOD_SET && header->attribute == UMAD_SM_ATTR_PORT_INFO &&
           (info[STATE] & 0xf || info[PHYSICAL_STATE] >> 4);
}

static struct port *subject_of(struct port *port, uint32_t modifier)
{
    return (uint8_t)modifier ? device_port(port->device, (uint8_t)modifier) : port;
}

void sma_presume_state(struct port *port, const struct mad_header *header,
                       const uint8_t mad[MAD_SIZE])
{
    struct port *subject = subject_of(port, header->attribute_modifier);
    const uint8_t *info = mad + offsetof(struct umad_smp, data);
    if (subject && subject->state == IBV_PORT_ACTIVE && (info[STATE] & 0xf) == IBV_PORT_ARMED)
        port_set_state(subject, IBV_PORT_INIT);
}

static uint16_t set_port_info(struct port *port, const uint8_t *info)
{
    enum ibv_port_state states[2];
    if (get_be16(info + LID) != port->lid || (info[LMC] & 7) != port->lmc ||
        memcmp(info + GID_PREFIX, port->gids[0].gid.raw, 8) != 0 ||
        !sma_read_states(info, port->state, states))
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    port_modify(port, &(struct port_change){.state = states[0]});
    port_modify(port, &(struct port_change){
                          .state = states[1],
                          .reset_pkey_violations = get_be16(info + PKEY_VIOLATIONS) == 0,
                          .reset_qkey_violations = get_be16(info + QKEY_VIOLATIONS) == 0});
    return 0;
}

static uint16_t serve_port_info(struct port *port, bool set, uint32_t modifier, uint8_t *data)
{
    struct port *subject = subject_of(port, modifier);
    if (!subject)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    uint16_t status = set ? set_port_info(subject, data) : 0;
    memset(data, 0, SMP_DATA_SIZE);
    sma_port_info(subject, data);
    data[PORT_INFO_LOCAL_PORT] = port->number;
    return status;
}

static uint16_t serve_pkeys(struct port *port, bool set, uint32_t modifier, uint8_t *data)
{
    if ((uint16_t)modifier != 0)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
    uint16_t pkeys[PKEY_TABLE_SIZE];
    for (int i = 0; i < PKEY_TABLE_SIZE; i++)
        pkeys[i] = get_be16(data + 2 * i);
    if (set)
        port_modify(port, &(struct port_change){.pkeys = pkeys});
    memset(data, 0, SMP_DATA_SIZE);
    for (int i = 0; i < PKEY_TABLE_SIZE; i++)
        put_be16(data + 2 * i, port->pkeys[i]);
    return 0;
}

static uint16_t get_fixed(const struct port *port, const struct mad_header *header, uint8_t *data)
{
    memset(data, 0, SMP_DATA_SIZE);
    switch (header->attribute) {
    case UMAD_SM_ATTR_NODE_INFO:
        sma_node_info(port, data);
        return 0;
    case UMAD_SM_ATTR_GUID_INFO:
        if (header->attribute_modifier == 0)
            put_be64(data, port->guid);
        return header->attribute_modifier < GID_TABLE_SIZE / 8 ? 0 : UMAD_STATUS_INVALID_ATTR_VALUE;
    case UMAD_SM_ATTR_SLVL_TABLE: /* Every service level has the one lane, VL0. */
        return 0;
    default:
        return UMAD_STATUS_ATTR_NOT_SUPPORTED;
    }
}

uint16_t sma_serve(struct port *port, const struct mad_header *header, uint8_t mad[MAD_SIZE])
{
    uint8_t *data = mad + offsetof(struct umad_smp, data);
    bool set = header->method == UMAD_METHOD_SET;
    if (header->class_version != 1)
        return UMAD_STATUS_BAD_VERSION;
    switch (header->attribute) {
    case UMAD_SM_ATTR_NODE_DESC:
        if (set)
            device_modify(port->device, (const char *)data, NULL);
        memcpy(data, port->device->description, NODE_DESCRIPTION_SIZE);
        return 0;
    case UMAD_SM_ATTR_PORT_INFO:
        return serve_port_info(port, set, header->attribute_modifier, data);
    case UMAD_SM_ATTR_PKEY_TABLE:
        return serve_pkeys(port, set, header->attribute_modifier, data);
    default:
        return set ? UMAD_STATUS_ATTR_NOT_SUPPORTED : get_fixed(port, header, data);
    }
}
