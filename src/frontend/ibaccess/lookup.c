/* Finding and describing adapters and ports that are not open: by GUID, number, GID or load. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "frontend/ibaccess/ca.h"
#include "frontend/ibaccess/translate.h"

/* Where to look: consecutive adapters, or none. */
struct scope {
    struct device *first;
    uint32_t count;
};

/* What a caller wants to know of the port that is found. */
struct outputs {
    EUI64 *ca_guid, *port_guid;
    IB_PORT_ATTRIBUTES **port;
    IB_CA_ATTRIBUTES *ca_with_ports;
    IB_CA_ATTRIBUTES **ca_alone;
    uint8 *ack_delay;
};

static uint32_t uses[MAX_DEVICES];

static struct scope scope_of(struct device *first, uint32_t count)
{
    for (uint32_t i = 0; first && i < count; i++)
        device_refresh(&first[i]);
    return (struct scope){first, first ? count : 0};
}

static struct scope everywhere(void)
{
    return scope_of(call_hca()->devices, call_hca()->settings.devices);
}

static struct scope within(EUI64 ca_guid)
{
    return scope_of(ca_find_device(ca_guid), 1);
}

static uint32_t port_count(struct scope scope)
{
    return scope.count * call_hca()->settings.ports;
}

static struct port *port_at(struct scope scope, uint32_t index)
{
    uint32_t each = call_hca()->settings.ports;
    return &scope.first[index / each].ports[index % each];
}

static struct port *first_active(struct scope scope)
{
    for (uint32_t i = 0; i < port_count(scope); i++)
        if (port_at(scope, i)->state == IBV_PORT_ACTIVE)
            return port_at(scope, i);
    return NULL;
}

static struct port *port_with_guid(EUI64 guid)
{
    const struct scope scope = everywhere();
    for (uint32_t i = 0; i < port_count(scope); i++)
        if (port_at(scope, i)->guid == guid)
            return port_at(scope, i);
    cause_set("no port has the GUID %016" PRIx64, guid);
    return NULL;
}

EXPORT int MemoryDeallocate(void *Memory)
{
    free(Memory);
    return 0;
}

static int list_guids(uint32 *CaCount, EUI64 **CaGuidList)
{
    if (MISSING(CaCount) || MISSING(CaGuidList))
        return -EINVAL;
    const struct scope scope = everywhere();
    *CaCount = scope.count;
    *CaGuidList = calloc(MAX_DEVICES, sizeof(**CaGuidList));
    if (!*CaGuidList)
        return refuse(ENOMEM, "there is no memory for a list of GUIDs");
    for (uint32_t i = 0; i < scope.count; i++)
        (*CaGuidList)[i] = scope.first[i].guid;
    return 0;
}

EXPORT FSTATUS iba_get_caguids_alloc(uint32 *CaCount, EUI64 **CaGuidList)
{
    return CALL(list_guids(CaCount, CaGuidList));
}

static int query_ca(struct device *device, IB_CA_ATTRIBUTES *attributes)
{
    return device ? ca_query(device, attributes, sizeof(*attributes)) : -ENODEV;
}

EXPORT FSTATUS iba_query_ca_by_guid(EUI64 CaGuid, IB_CA_ATTRIBUTES *CaAttributes)
{
    return CALL(query_ca(ca_find_device(CaGuid), CaAttributes));
}

/* Each query catches up with the network, so the tables may have grown since the one before. */
static int query_ca_allocating(struct device *device, IB_CA_ATTRIBUTES *CaAttributes)
{
    if (MISSING(CaAttributes))
        return -EINVAL;
    *CaAttributes = (IB_CA_ATTRIBUTES){0};
    int result;
    while ((result = query_ca(device, CaAttributes)) == FINSUFFICIENT_MEMORY) {
        free(CaAttributes->PortAttributesList);
        CaAttributes->PortAttributesList = malloc(CaAttributes->PortAttributesListSize);
        if (!CaAttributes->PortAttributesList)
            return refuse(ENOMEM, "there is no memory for a list of ports");
    }
    return result;
}

EXPORT FSTATUS iba_query_ca_by_guid_alloc(EUI64 CaGuid, IB_CA_ATTRIBUTES *CaAttributes)
{
    return CALL(query_ca_allocating(ca_find_device(CaGuid), CaAttributes));
}

static int query_port(const struct port *port, IB_PORT_ATTRIBUTES *PortAttributes,
                      uint32 *ByteCount)
{
    if (MISSING(ByteCount))
        return -EINVAL;
    if (!port)
        return -ENODEV;
    uint32_t room = *ByteCount;
    *ByteCount = ca_port_size(port);
    if (room < *ByteCount)
        return FINSUFFICIENT_MEMORY;
    if (MISSING(PortAttributes))
        return -EINVAL;
    ca_describe_port(port, PortAttributes);
    return 0;
}

EXPORT FSTATUS iba_query_port_by_guid(EUI64 PortGuid, IB_PORT_ATTRIBUTES *PortAttributes,
                                      uint32 *ByteCount)
{
    return CALL(query_port(port_with_guid(PortGuid), PortAttributes, ByteCount));
}

/* Leaves nothing allocated if it fails, as it does if `port` is NULL. */
static int report(const struct port *port, struct outputs out)
{
    OUTPUT(out.port, NULL);
    OUTPUT(out.ca_alone, NULL);
    if (!port)
        return -ENODEV;
    IB_PORT_ATTRIBUTES *attributes = out.port ? malloc(ca_port_size(port)) : NULL;
    IB_CA_ATTRIBUTES *adapter = out.ca_alone ? malloc(sizeof(*adapter)) : NULL;
    int result = 0;
    if (attributes)
        ca_describe_port(port, attributes);
    if ((out.port && !attributes) || (out.ca_alone && !adapter))
        result = refuse(ENOMEM, "there is no memory for the attributes");
    else if (out.ca_with_ports)
        result = query_ca_allocating(port->device, out.ca_with_ports);
    if (result < 0) {
        free(attributes);
        free(adapter);
        return result;
    }
    OUTPUT(adapter, ca_describe(port->device));
    OUTPUT(out.port, attributes);
    OUTPUT(out.ca_alone, adapter);
    OUTPUT(out.ca_guid, port->device->guid);
    OUTPUT(out.port_guid, port->guid);
    OUTPUT(out.ack_delay, ca_describe(port->device).LocalCaAckDelay);
    return 0;
}

EXPORT FSTATUS iba_query_port_by_guid_alloc(EUI64 PortGuid, IB_PORT_ATTRIBUTES **PortAttributes)
{
    const struct outputs out = {.port = PortAttributes};
    return CALL(MISSING(PortAttributes) ? -EINVAL : report(port_with_guid(PortGuid), out));
}

EXPORT FSTATUS iba_get_ca_for_port(EUI64 PortGuid, EUI64 *CaGuid)
{
    const struct outputs out = {.ca_guid = CaGuid};
    return CALL(MISSING(CaGuid) ? -EINVAL : report(port_with_guid(PortGuid), out));
}

static struct port *port_numbered(struct scope scope, uint32_t number, uint32 *count)
{
    OUTPUT(count, port_count(scope));
    struct port *port = number == 0                   ? first_active(scope)
                        : number <= port_count(scope) ? port_at(scope, number - 1)
                                                      : NULL;
    if (!port && scope.count > 0 && number == 0)
        cause_set("no port is active");
    else if (!port && scope.count > 0)
        cause_set("there is no port %u: the last is %u", number, port_count(scope));
    return port;
}

EXPORT FSTATUS iba_get_ca_portguid(EUI64 CaGuid, uint32 Port, EUI64 *PortGuid,
                                   IB_CA_ATTRIBUTES *CaAttributes,
                                   IB_PORT_ATTRIBUTES **PortAttributes, uint32 *PortCount)
{
    const struct outputs out = {
        .port_guid = PortGuid, .port = PortAttributes, .ca_with_ports = CaAttributes};
    return CALL(report(port_numbered(within(CaGuid), Port, PortCount), out));
}

static struct scope scope_numbered(uint32_t number, uint32 *count)
{
    const struct scope all = everywhere();
    OUTPUT(count, all.count);
    if (number <= all.count)
        return number == 0 ? all : (struct scope){&all.first[number - 1], 1};
    cause_set("there is no adapter %u: the last is %u", number, all.count);
    return (struct scope){0};
}

EXPORT FSTATUS iba_get_portguid(uint32 Ca, uint32 Port, EUI64 *CaGuid, EUI64 *PortGuid,
                                IB_CA_ATTRIBUTES *CaAttributes, IB_PORT_ATTRIBUTES **PortAttributes,
                                uint32 *CaCount, uint32 *PortCount)
{
    const struct outputs out = {CaGuid, PortGuid, PortAttributes, .ca_with_ports = CaAttributes};
    return CALL(report(port_numbered(scope_numbered(Ca, CaCount), Port, PortCount), out));
}

EXPORT const char *iba_format_get_portguid_error(uint32 Ca, uint32 Port, uint32 CaCount,
                                                 uint32 PortCount)
{
    static _Thread_local char text[80];
    char owner[24] = "the host";
    if (Ca > 0)
        snprintf(owner, sizeof(owner), "adapter %u", Ca);
    if (CaCount == 0)
        return "the host has no adapter";
    if (Ca > CaCount)
        snprintf(text, sizeof(text), "there is no adapter %u: the last is %u", Ca, CaCount);
    else if (Port > 0)
        snprintf(text, sizeof(text), "%s has no port %u: the last is %u", owner, Port, PortCount);
    else
        snprintf(text, sizeof(text), "%s has no active port", owner);
    return text;
}

static int find_gid(struct scope scope, const IB_GID *Gid, uint8 *index, struct outputs out)
{
    if (MISSING(Gid))
        return -EINVAL;
    const union ibv_gid gid = gid_from_iba(*Gid);
    for (uint32_t i = 0; i < port_count(scope); i++) {
        int found = port_find_gid(port_at(scope, i), &gid);
        if (found >= 0) {
            OUTPUT(index, (uint8)found);
            return report(port_at(scope, i), out);
        }
    }
    if (scope.count > 0)
        cause_set("no port has the GID %s", gid_text(&gid).text);
    return report(NULL, out);
}

EXPORT FSTATUS iba_find_ca_gid(const IB_GID *Gid, EUI64 CaGuid, EUI64 *PortGuid, uint8 *GidIndex,
                               IB_PORT_ATTRIBUTES **PortAttributes, uint8 *LocalCaAckDelay)
{
    const struct outputs out = {
        .port_guid = PortGuid, .port = PortAttributes, .ack_delay = LocalCaAckDelay};
    return CALL(find_gid(within(CaGuid), Gid, GidIndex, out));
}

EXPORT FSTATUS iba_find_ca_gid2(const IB_GID *Gid, EUI64 CaGuid, EUI64 *PortGuid, uint8 *GidIndex,
                                IB_PORT_ATTRIBUTES **PortAttributes,
                                IB_CA_ATTRIBUTES **CaAttributes)
{
    const struct outputs out = {
        .port_guid = PortGuid, .port = PortAttributes, .ca_alone = CaAttributes};
    return CALL(find_gid(within(CaGuid), Gid, GidIndex, out));
}

EXPORT FSTATUS iba_find_gid(const IB_GID *Gid, EUI64 *CaGuid, EUI64 *PortGuid, uint8 *GidIndex,
                            IB_PORT_ATTRIBUTES **PortAttributes, IB_CA_ATTRIBUTES **CaAttributes)
{
    const struct outputs out = {CaGuid, PortGuid, PortAttributes, .ca_alone = CaAttributes};
    return CALL(find_gid(everywhere(), Gid, GidIndex, out));
}

static const struct device *least_used(void)
{
    const struct scope all = everywhere();
    const struct device *best = NULL;
    for (uint32_t i = 0; i < all.count; i++)
        if (first_active((struct scope){&all.first[i], 1}) &&
            (!best || uses[i] < uses[best->index]))
            best = &all.first[i];
    return best;
}

static int select_ca(EUI64 *CaGuid)
{
    if (MISSING(CaGuid))
        return -EINVAL;
    const struct device *device = *CaGuid ? ca_find_device(*CaGuid) : least_used();
    if (!device)
        return *CaGuid ? -ENODEV : refuse(EAGAIN, "no adapter has an active port");
    uses[device->index]++;
    *CaGuid = device->guid;
    return 0;
}

EXPORT FSTATUS iba_select_ca(EUI64 *CaGuid)
{
    return CALL(select_ca(CaGuid));
}

static int deselect_ca(EUI64 guid)
{
    const struct device *device = ca_find_device(guid);
    if (!device)
        return guid ? -ENODEV : -EINVAL;
    if (uses[device->index] == 0)
        return refuse(EOPNOTSUPP, "%s is not selected", device->name);
    uses[device->index]--;
    return 0;
}

EXPORT FSTATUS iba_deselect_ca(EUI64 CaGuid)
{
    return CALL(deselect_ca(CaGuid));
}
