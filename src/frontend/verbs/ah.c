/* Address handles, and the Ethernet address behind a GID. */
#include <stdlib.h>

#include "core/interfaces.h"
#include "frontend/verbs/objects.h"
#include "os/neighbour.h"

#define NO_VLAN 0xffff

struct ibv_ah *verbs_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct user_ah *ah = wrapper_allocate("ibv_create_ah", sizeof(*ah));
    if (!ah)
        return NULL;
    struct hca *hca = context_lock(pd->context);
    int error = ah_create(USER(pd, pd)->core, attr, &ah->core);
    if (!error)
        ah->public = (struct ibv_ah){pd->context, pd, wrapper_adopt(ah, &ah->core->object)};
    hca_unlock(hca);
    return end_with_object("ibv_create_ah", error, ah);
}

int verbs_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                          struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
    struct hca *hca = context_lock(context);
    int error = ah_attr_for_reply(core_context(context)->device, port, wc, grh, attr);
    hca_unlock(hca);
    return end_with_minus_one("ibv_init_ah_from_wc", error);
}

struct ibv_ah *verbs_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                       uint8_t port)
{
    struct ibv_ah_attr attr;
    if (verbs_init_ah_from_wc(pd->context, port, wc, grh, &attr))
        return NULL;
    return verbs_create_ah(pd, &attr);
}

int verbs_destroy_ah(struct ibv_ah *ah)
{
    struct hca *hca = context_lock(ah->context);
    ah_destroy(USER(ah, ah)->core);
    hca_unlock(hca);
    wrapper_retire(hca, OBJECT_AH, ah);
    return 0;
}

/* Gives the interface that has the destination if that is this host, and otherwise the route to
 * the destination and the source's interface. */
static int find_route(const struct device *device, const struct ibv_ah_attr *attr,
                      struct ip_route *route, struct host_interface *interface)
{
    const struct port *port = device_port(device, attr->port_num);
    if (!port)
        return -EINVAL;
    if (device->hca->settings.link == LINK_IB)
        return refuse(EINVAL, "an InfiniBand port has no Ethernet addresses");
    device_refresh(device);
    uint8_t index = attr->grh.sgid_index;
    const struct port *owner = interfaces_find_gid(device->hca, &attr->grh.dgid, 0, &index);
    const struct gid_entry *entry = NULL;
    int error = port_gid(owner ? owner : port, index, &entry);
    if (error)
        return error;
    *interface = entry->interface;
    *route = (struct ip_route){.destination = gid_to_ip(&attr->grh.dgid), .local = owner};
    route->interface = interfaces_egress(port, &entry->gid, &route->destination);
    return owner ? 0 : routing_find(route);
}

static int find_mac(const struct ip_route *route, uint8_t *mac)
{
    int error = neighbour_is_known(route, mac) ? 0 : neighbour_wait(route, 3 * SECOND);
    if (!error && !neighbour_is_known(route, mac))
        error = neighbour_refuse_silent(route);
    return error;
}

/* Unlike its kin, this returns the negative errno. */
int verbs_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
                                  uint8_t *mac, uint16_t *vlan)
{
    struct host_interface interface = {0};
    struct ip_route route = {0};
    struct hca *hca = context_lock(context);
    int error = find_route(core_context(context)->device, attr, &route, &interface);
    hca_unlock(hca);

    if (!error && route.local)
        memcpy(mac, interface.mac, sizeof(interface.mac));
    else if (!error)
        error = find_mac(&route, mac);
    if (!error && vlan)
        *vlan = neighbour_vlan(interface.name, NO_VLAN);
    if (error == -ENETUNREACH || error == -ETIMEDOUT)
        error = -EHOSTUNREACH;
    return -end_with_errno("ibv_resolve_eth_l2_from_gid", error);
}
