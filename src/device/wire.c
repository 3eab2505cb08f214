#include "device/wire.h"

#include <errno.h>

#include "device/gsi.h"
#include "diagnostics/capture.h"
#include "diagnostics/explain.h"
#include "transport/roce/roce.h"
#include "wire/path.h"

static struct adapter *adapter_of_link(struct link *link)
{
    return container_of(link, struct adapter, everywhere);
}

/* A multicast datagram waits for no member, so a full socket loses it. */
static enum send_result send_everywhere(struct link *link, struct route *route,
                                        const struct packet *packet, const struct buffer *payload)
{
    struct adapter *adapter = adapter_of_link(link);
    struct link *near = local_link(adapter->local), *far = roce_link(adapter->roce);
    if (far->ops->send(far, route, packet, payload) == SEND_FAULT)
        return SEND_FAULT;
    return near->ops->send(near, route, packet, payload);
}

static void flush_everywhere(struct link *link)
{
    struct adapter *adapter = adapter_of_link(link);
    struct link *near = local_link(adapter->local), *far = roce_link(adapter->roce);
    near->ops->flush(near);
    far->ops->flush(far);
}

int wire_start(struct adapter *adapter)
{
    static const struct link_ops everywhere = {.send = send_everywhere, .flush = flush_everywhere};
    const struct settings *settings = &adapter->hca.settings;
    if (settings->capture) {
        int error = capture_open(settings->capture,
                                 settings->link == LINK_IB ? CAPTURE_INFINIBAND : CAPTURE_ETHERNET);
        if (error)
            return error;
        local_announce_capture(adapter->local);
    }
    if (settings->link != LINK_ROCE || settings->local)
        return 0;
    adapter->everywhere.ops = &everywhere;
    list_init(&adapter->everywhere.waiting);
    return roce_create(&adapter->ibs[0], gsi_bounced, &adapter->roce);
}

void wire_stop(struct adapter *adapter, bool forked)
{
    if (adapter->roce)
        roce_destroy(adapter->roce, forked);
    adapter->roce = NULL;
    capture_close();
}

void wire_expect_packets(struct adapter *adapter)
{
    if (adapter->roce)
        roce_open(adapter->roce);
}

void wire_expect_xrc(struct adapter *adapter)
{
    if (adapter->roce)
        roce_expect_packets(adapter->roce, &adapter->ibs[0], true);
}

static _Thread_local uint32_t private_qkey;

void wire_keep_private(uint32_t qkey)
{
    private_qkey = qkey;
}

void wire_expect_datagrams(const struct qp *qp)
{
    struct adapter *adapter = adapter_of(qp->hca);
    bool private = private_qkey && qp->attr.qkey == private_qkey && !qp->hca->settings.wire;
    private_qkey = 0;
    if (adapter->roce)
        roce_expect_packets(adapter->roce, &adapter->ibs[qp->engine->index], !private);
}

/* A multicast address has made the adapter serial, so any QP can use the control engine's links.
 * Members on this host get their copies through shared memory, unless all goes by wire. */
static void route_to_group(struct adapter *adapter, const struct path *path, struct route *route)
{
    bool wire = adapter->hca.settings.wire;
    if (!adapter->roce || (!wire && gid_is_loopback(&path->source)) ||
        roce_route(adapter->roce, &adapter->ibs[0], path, route) < 0)
        local_route(adapter->local, route);
    else if (!wire)
        route->link = &adapter->everywhere;
}

void wire_route(struct adapter *adapter, const struct path *path, bool to_this_host,
                struct route *route)
{
    struct roce *roce = adapter->roce;
    struct ib_transport *ib = route->ib ? route->ib : &adapter->ibs[0];
    if (to_this_host) {
        /* Under --wire, a shortage is no reason to leave the wire for good. */
        int error =
            adapter->hca.settings.wire && roce ? roce_route(roce, ib, path, route) : -ENETDOWN;
        if (error == -EADDRINUSE)
            roce_explain_taken_port(roce);
        if (error && !is_shortage(error))
            local_route(local_on(ib), route);
    } else if (gid_is_multicast(&path->destination)) {
        route_to_group(adapter, path, route);
    } else if (roce) {
        if (roce_route(roce, ib, path, route) == -EADDRINUSE)
            roce_explain_taken_port(roce);
    } else {
        cause_set("%s is not an address of this host, and --local keeps to it",
                  gid_text(&path->destination).text);
    }
}

void wire_join(struct adapter *adapter, const union ibv_gid *group)
{
    if (adapter->roce && roce_open(adapter->roce) == 0 && roce_join(adapter->roce, group) < 0)
        explain("a multicast group will hear only this host");
}

void wire_leave(struct adapter *adapter, const union ibv_gid *group)
{
    if (adapter->roce)
        roce_leave(adapter->roce, group);
}
