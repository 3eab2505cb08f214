#include "core/ah.h"

#include <errno.h>

#include "core/strict/strict.h"
#include "wire/grh.h"
#include "wire/path.h"

int ah_create(struct pd *pd, const struct ibv_ah_attr *attr, struct ah **result)
{
    const struct hca *hca = object_hca(&pd->object);
    if (!hca_has_qp_type(hca, IBV_QPT_UD))
        return refuse(EOPNOTSUPP, "%s has no datagrams, and so no address handles",
                      hca_rules(hca)->name);
    if (hca_require(hca, FEATURE_UD))
        return -EOPNOTSUPP;
    struct ah *ah = object_create(pd->object.context, OBJECT_AH, sizeof(*ah));
    if (!ah)
        return -ENOMEM;
    ah->pd = pd;
    object_hold(&pd->object);
    int error = ah_modify(ah, attr);
    if (error)
        ah_destroy(ah);
    else
        *result = ah;
    return error;
}

int ah_modify(struct ah *ah, const struct ibv_ah_attr *attr)
{
    struct ibv_ah_attr routed = *attr;
    struct path path;
    int error = port_route(&ah->object, &routed);
    if (!error)
        error = port_resolve(ah->object.context->device, &routed, &path);
    if (error)
        return error;
    if (path_is_multicast(&path))
        hca_serialize(object_hca(&ah->object));
    ah->attr = routed;
    ah->path = path;
    return 0;
}

void ah_destroy(struct ah *ah)
{
    if (ah->object.strict)
        strict_destroy_ah(ah);
    object_drop(&ah->pd->object);
    object_destroy(&ah->object);
}

/* A reply to a multicast comes from any address of the sender's family. */
static int reply_gid_index(const struct port *port, const struct path *received)
{
    if (!gid_is_multicast(&received->destination))
        return port_find_gid(port, &received->destination);
    for (uint32_t i = 0; i < port->gid_count; i++)
        if (port_gid_is_used(port, i) &&
            gid_is_ipv4(&port->gids[i].gid) == gid_is_ipv4(&received->source))
            return (int)i;
    return -1;
}

int ah_attr_for_reply(const struct device *device, uint8_t port_number, const struct ibv_wc *wc,
                      const void *grh, struct ibv_ah_attr *attr)
{
    const struct port *port = device_port(device, port_number);
    if (!port)
        return -EINVAL;
    *attr = (struct ibv_ah_attr){.dlid = wc->slid,
                                 .sl = wc->sl,
                                 .src_path_bits = wc->dlid_path_bits,
                                 .port_num = port_number};
    if (!(wc->wc_flags & IBV_WC_GRH))
        return 0;
    struct path received;
    if (!grh || !grh_decode(grh, device->hca->settings.link != LINK_IB, &received))
        return refuse(EINVAL, "the GRH is not the first 40 bytes of a received datagram");
    int index = reply_gid_index(port, &received);
    if (index < 0)
        return refuse(EINVAL, "the datagram was for %s, which is not a GID of port %u",
                      gid_text(&received.destination).text, port_number);
    attr->is_global = 1;
    attr->grh = (struct ibv_global_route){.dgid = received.source,
                                          .flow_label = received.flow_label,
                                          .sgid_index = (uint8_t)index,
                                          .hop_limit = received.hop_limit,
                                          .traffic_class = received.traffic_class};
    return 0;
}
