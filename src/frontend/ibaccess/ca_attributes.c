/* What an adapter and its ports report, and what of that can be changed. */
#include <string.h>

#include "core/modify.h"
#include "frontend/ibaccess/ca.h"
#include "frontend/ibaccess/translate.h"

struct flag {
    uint32_t core, iba;
};

static const struct flag device_flags[] = {
    {IBV_DEVICE_SYS_IMAGE_GUID, CA_IS_SYSTEM_IMAGE_GUID_SUPPORTED},
    {IBV_DEVICE_PORT_ACTIVE_EVENT, CA_IS_PORT_ACTIVE_EVENT_SUPPORTED},
    {IBV_DEVICE_RC_RNR_NAK_GEN, CA_IS_RNR_NAK_SUPPORTED},
    {IBV_DEVICE_UD_AV_PORT_ENFORCE, CA_IS_AV_PORT_CHECK_SUPPORTED},
    {IBV_DEVICE_CHANGE_PHY_PORT, CA_IS_RC_PORT_CHANGE_SUPPORTED},
    {IBV_DEVICE_BAD_PKEY_CNTR, CA_IS_PKEY_VIOLATION_COUNTER_SUPPORTED},
    {IBV_DEVICE_BAD_QKEY_CNTR, CA_IS_QKEY_VIOLATION_COUNTER_SUPPORTED},
    {IBV_DEVICE_RESIZE_MAX_WR, CA_IS_MODIFY_QDEPTH_SUPPORTED},
    {0},
};

static const struct flag port_flags[] = {
    {IBV_PORT_SM, PORT_IS_SM},
    {1U << 10, PORT_IS_SM_DISABLED}, /* The verbs have no name for this bit of CapabilityMask. */
    {IBV_PORT_SNMP_TUNNEL_SUP, PORT_IS_SNMP_TUNNELING_SUPPORTED},
    {IBV_PORT_DEVICE_MGMT_SUP, PORT_IS_DEVICE_MGMT_SUPPORTED},
    {IBV_PORT_VENDOR_CLASS_SUP, PORT_IS_VENDOR_CLASS_SUPPORTED},
    {0},
};

static uint32_t flags_to_iba(const struct flag *table, uint32_t core)
{
    uint32_t iba = 0;
    for (; table->core; table++)
        iba |= core & table->core ? table->iba : 0;
    return iba;
}

uint32_t ca_port_size(const struct port *port)
{
    size_t tables = port->gid_count * sizeof(IB_GID) + sizeof(port->pkeys);
    return (uint32_t)align_up(sizeof(IB_PORT_ATTRIBUTES) + tables, _Alignof(IB_PORT_ATTRIBUTES));
}

/* The core's widths and speeds are bits, in the order of PortInfo. */
static void describe_link(const struct ibv_port_attr *attr, IB_PORT_ATTRIBUTES *out)
{
    static const uint32_t widths[] = {
        [1] = PORT_WIDTH_1X, [2] = PORT_WIDTH_4X, [4] = PORT_WIDTH_8X, [8] = PORT_WIDTH_12X};
    static const uint32_t speeds[] = {
        [1] = PORT_SPEED_2_5G, [2] = PORT_SPEED_5G,   [4] = PORT_SPEED_10G,
        [8] = PORT_SPEED_10G,  [16] = PORT_SPEED_14G, [32] = PORT_SPEED_25G};
    uint32_t width = widths[min_u32(attr->active_width, 8)];
    uint32_t speed = speeds[min_u32(attr->active_speed, 32)];
    out->ActiveWidth = width & 3U;
    out->ActiveSpeed = speed & 7U;
    out->VirtualLanes = 1 + (attr->max_vl_num <= 1 ? 1 : min_u32(1U << (attr->max_vl_num - 1), 15));
}

void ca_describe_port(const struct port *port, IB_PORT_ATTRIBUTES *out)
{
    struct ibv_port_attr attr;
    port_query(port, &attr);
    IB_GID *gids = (IB_GID *)(out + 1);
    *out = (IB_PORT_ATTRIBUTES){
        .GIDTable = gids,
        .PkeyTable = (void *)((char *)gids + port->gid_count * sizeof(IB_GID)),
        .GUID = port->guid,
        .PortState = (IB_PORT_STATE)attr.state,
        .Capabilities = flags_to_iba(port_flags, attr.port_cap_flags),
        .QkeyViolationCounter = attr.qkey_viol_cntr,
        .PkeyViolationCounter = (uint16_t)min_u32(attr.bad_pkey_cntr, UINT16_MAX),
        .NumPkeys = PKEY_TABLE_SIZE,
        .NumGIDs = (uint8_t)port->gid_count,
        .Address = {attr.lid, attr.lmc},
        .SMAddress = {attr.sm_lid, attr.sm_sl},
        .SubnetTimeout = attr.subnet_timeout,
        .RespTimeValue = PORT_RESPONSE_TIME,
        .NeighborMTU = mtu_bytes(attr.active_mtu),
        .MaxMTU = mtu_bytes(attr.max_mtu),
        .MaxMessageLen = attr.max_msg_sz,
    };
    describe_link(&attr, out);
    for (uint32_t i = 0; i < port->gid_count; i++)
        gids[i] = gid_to_iba(&port->gids[i].gid);
    memcpy(out->PkeyTable, port->pkeys, sizeof(port->pkeys));
}

static void describe_ports(const struct device *device, IB_PORT_ATTRIBUTES *out)
{
    for (uint32_t i = 0; i < device->port_count; i++, out = out->Next) {
        ca_describe_port(&device->ports[i], out);
        if (i + 1 < device->port_count)
            out->Next = (void *)((char *)out + ca_port_size(&device->ports[i]));
    }
}

IB_CA_ATTRIBUTES ca_describe(const struct device *device)
{
    struct ibv_device_attr_ex extended;
    device_query(device, &extended);
    const struct ibv_device_attr *attr = &extended.orig_attr;
    const struct limits *limits = &device->hca->settings.limits;
    return (IB_CA_ATTRIBUTES){
        .GUID = device->guid,
        .SystemImageGuid = device->system_image_guid,
        .VendorId = attr->vendor_id,
        .DeviceId = (uint16_t)attr->vendor_part_id,
        .DeviceRevision = (uint16_t)attr->hw_ver,
        .QueuePairs = attr->max_qp,
        .WorkReqs = attr->max_qp_wr,
        .DSListDepth = attr->max_sge,
        .CompletionQueues = attr->max_cq,
        .WorkCompletions = attr->max_cqe,
        .MemoryRegions = attr->max_mr,
        .NodeType = IBV_NODE_CA,
        .MemRegionSize = attr->max_mr_size,
        .MemoryWindows = attr->max_mw,
        .ProtectionDomains = attr->max_pd,
        .MemRegionPageSizes = page_size() >> IB_MR_PAGESIZE_MIN_LOG2,
        .Ports = device->port_count,
        .Partitions = attr->max_pkeys,
        .MaxMTU = limits->max_mtu,
        .MaxMessageLen = limits->max_msg_size,
        .Capabilities = flags_to_iba(device_flags, attr->device_cap_flags) | CA_IS_AV_SOFT |
                        CA_IS_QP_MODIFY_NO_TRANSITION_SUPPORTED | CA_IS_PORT_SHUTDOWN_SUPPORTED,
        .AtomicityLevel = (IB_CA_ATOMIC_LVL)attr->atomic_cap,
        .LocalCaAckDelay = attr->local_ca_ack_delay,
        .MaxQPInitiatorDepth = (uint8_t)attr->max_qp_init_rd_atom,
        .MaxQPResponderResources = (uint8_t)attr->max_qp_rd_atom,
        .MaxRearmNumWC = UINT16_MAX,
        .MaxCAResponderResources = attr->max_res_rd_atom,
        .MCastGroups = attr->max_mcast_grp,
        .MCastQPs = attr->max_total_mcast_qp_attach,
        .MCastGroupQPs = attr->max_mcast_qp_attach,
        .AddressVectors = attr->max_ah,
        .PathMigrationLevel =
            attr->device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG ? CAPathMigAuto : CAPathMigNone,
    };
}

int ca_query(struct device *device, void *CaAttributes, size_t size)
{
    if (MISSING(CaAttributes))
        return -EINVAL;
    device_refresh(device);
    IB_CA_ATTRIBUTES given, answer = ca_describe(device);
    memcpy(&given, CaAttributes, sizeof(given));
    answer.PortAttributesList = given.PortAttributesList;
    for (uint32_t i = 0; i < device->port_count; i++)
        answer.PortAttributesListSize += ca_port_size(&device->ports[i]);
    memset(CaAttributes, 0, size);
    memcpy(CaAttributes, &answer, sizeof(answer));
    if (!given.PortAttributesList || given.PortAttributesListSize < answer.PortAttributesListSize)
        return FINSUFFICIENT_MEMORY;
    describe_ports(device, given.PortAttributesList);
    return 0;
}

static int query(const struct ca *ca, void *attributes, size_t size, void **context)
{
    int result = ca ? ca_query(ca->context.device, attributes, size) : -EINVAL;
    if (result >= 0)
        OUTPUT(context, ca->handle.context);
    return result;
}

EXPORT FSTATUS iba_query_ca(IB_HANDLE CaHandle, IB_CA_ATTRIBUTES *CaAttributes, void **Context)
{
    return CALL(query(handle_find_ca(CaHandle), CaAttributes, sizeof(*CaAttributes), Context));
}

EXPORT FSTATUS iba_query_ca2(IB_HANDLE CaHandle, IB_CA_ATTRIBUTES2 *CaAttributes, void **Context)
{
    return CALL(query(handle_find_ca(CaHandle), CaAttributes, sizeof(*CaAttributes), Context));
}

static int check_ports(const struct device *device, const IB_PORT_ATTRIBUTES *wanted)
{
    for (uint32_t count = 0; wanted; wanted = wanted->Next) {
        if (++count > device->port_count)
            return refuse(EINVAL, "the list has more ports than %s", device->name);
        const struct port *port = port_from_guid(device, wanted->GUID);
        if (!port)
            return -EINVAL;
        IB_PORT_STATE state = wanted->PortState;
        if (state != PortStateNop && state != PortStateDown && state != PortStateActive &&
            state != (IB_PORT_STATE)port->state)
            return refuse(EINVAL, "PortState %u is neither down nor active", state);
        if (wanted->Capabilities & ~flags_to_iba(port_flags, UINT32_MAX))
            return refuse(EINVAL, "Capabilities %#x has unknown bits set", wanted->Capabilities);
        if (wanted->InitTypeReply)
            return refuse(EOPNOTSUPP, "the adapter does not support InitTypeReply");
    }
    return 0;
}

static void modify_port(struct port *port, const IB_PORT_ATTRIBUTES *wanted)
{
    struct port_change change = {
        .state = (enum ibv_port_state)wanted->PortState,
        .reset_qkey_violations = wanted->QkeyViolationCounter == 0,
    };
    for (const struct flag *flag = port_flags; flag->core; flag++) {
        if (wanted->Capabilities & flag->iba)
            change.set_capabilities |= flag->core;
        else
            change.clear_capabilities |= flag->core;
    }
    port_modify(port, &change);
}

static int modify(const struct ca *ca, const IB_CA_ATTRIBUTES *CaAttributes)
{
    if (!ca || MISSING(CaAttributes))
        return -EINVAL;
    struct device *device = ca->context.device;
    const IB_PORT_ATTRIBUTES *wanted = CaAttributes->PortAttributesList;
    int result = check_ports(device, wanted);
    if (result < 0)
        return result;
    const uint64_t system_image_guid = CaAttributes->SystemImageGuid;
    device_modify(device, NULL, &system_image_guid);
    for (; wanted; wanted = wanted->Next)
        modify_port(port_from_guid(device, wanted->GUID), wanted);
    return 0;
}

EXPORT FSTATUS iba_modify_ca(IB_HANDLE CaHandle, IB_CA_ATTRIBUTES *CaAttributes)
{
    return CALL(modify(handle_find_ca(CaHandle), CaAttributes));
}
