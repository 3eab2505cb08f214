#include "device/route.h"

#include "core/interfaces.h"
#include "core/subnet.h"
#include "device/wire.h"

static bool lid_exists(const struct hca *hca, uint16_t lid)
{
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        for (uint8_t j = 0; j < hca->devices[i].port_count; j++)
            if (port_has_lid(&hca->devices[i].ports[j], lid))
                return true;
    return lid >= LID_MULTICAST || subnet_is_elsewhere(hca, lid);
}

/* Out of line, so that route_find keeps no frame while the wire is opened, which takes much stack.
 */
static OUT_OF_LINE bool is_own_gid(const struct hca *hca, const union ibv_gid *gid)
{
    return interfaces_find_gid(hca, gid, 0, &(uint8_t){0});
}

void route_find(struct ib_transport *ib, const struct path *path, struct route *route)
{
    struct adapter *adapter = adapter_of(ib->hca);
    const struct hca *hca = &adapter->hca;
    if (hca->settings.link == LINK_IB) {
        if (lid_exists(hca, path->destination_lid))
            local_route(local_on(ib), route);
        else
            cause_set("no port has LID %u; this one has %u", path->destination_lid,
                      route->port->lid);
    } else {
        wire_route(adapter, path, is_own_gid(hca, &path->destination), route);
    }
}
