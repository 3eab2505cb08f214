#include <errno.h>
#include <stdlib.h>

#include "diagnostics/explain.h"
#include "transport/roce/state.h"
#include "transport/roce/udp.h"

/* Linux's usual limit gives a socket twice 208 KiB, and charges a packet for the whole of its
 * buffer: the next power of two, and some more. The window has to fit. */
#define PEER_BUFFER     (2 * 208 * 1024)
#define PACKET_OVERHEAD 640

/* Each takes one of the descriptors that the program may need. */
#define MAX_GROUPS 256

struct membership {
    struct list link;
    union ibv_gid group;
    struct reader reader;
};

int roce_create(struct ib_transport *ib, roce_bounce_handler *bounced, struct roce **created)
{
    struct roce *roce = malloc(sizeof(*roce));
    if (!roce)
        return refuse(ENOMEM, "there is no memory to start the device");
    *roce = (struct roce){.hca = ib->hca,
                          .bounced = bounced,
                          .sharing = SHARING_CLOSED,
                          .admission.fd = -1,
                          .vacancy.fd = -1,
                          .management.watch.fd = -1};
    list_init(&roce->groups);
    if (!endpoint_get(roce, ib)) {
        free(roce);
        return -ENOMEM;
    }
    *created = roce;
    return 0;
}

static void membership_end(struct membership *membership, bool forked)
{
    membership->reader.endpoint->roce->group_count--;
    if (!forked)
        reader_close(&membership->reader);
    list_remove(&membership->link);
    free(membership);
}

void roce_destroy(struct roce *roce, bool forked)
{
    list_for_each (struct membership, membership, &roce->groups, link)
        membership_end(membership, forked);
    timer_stop(&hca_control(roce->hca)->timers, &roce->retirement);
    if (!forked)
        reader_close(&roce->management);
    for (uint32_t i = 0; i < ENGINE_COUNT; i++)
        if (roce->endpoints[i])
            endpoint_destroy(roce->endpoints[i], forked);
    if (!forked)
        roce_close_port(roce);
    loop_remove_poller(&roce->petition);
    free(roce);
}

struct link *roce_link(struct roce *roce)
{
    return &roce->endpoints[0]->link;
}

void roce_expect_packets(struct roce *roce, struct ib_transport *ib, bool open_port)
{
    struct endpoint *endpoint = endpoint_get(roce, ib);
    if (!endpoint) {
        explain("only this host can be reached");
        return;
    }
    endpoint->receives = true;
    if (!open_port || roce_open(roce) == 0)
        endpoint_open(endpoint);
}

/* Room comes back a burst at a time, so a window of whole bursts keeps them whole. */
static uint32_t window_for(uint32_t mtu)
{
    uint32_t window = PEER_BUFFER / (2 * mtu + PACKET_OVERHEAD);
    uint32_t burst = BURST_MAX / (BTH_SIZE + mtu + ICRC_SIZE);
    return window >= 3 * burst ? window - window % burst : window;
}

int roce_route(struct roce *roce, struct ib_transport *ib, const struct path *path,
               struct route *route)
{
    bool ipv4 = gid_is_ipv4(&path->destination);
    if (ipv4 != gid_is_ipv4(&path->source))
        return refuse(EINVAL,
                      "the source GID %s and the destination %s are of different IP versions",
                      gid_text(&path->source).text, gid_text(&path->destination).text);
    struct endpoint *endpoint = endpoint_get(roce, ib);
    if (!endpoint)
        return -ENOMEM;
    /* The control engine often sends nothing but MADs, whose answers come to QP1's socket. */
    endpoint->receives |= ib->engine->queues > 0;
    int result = roce_open(roce);
    if (result == 0)
        result = endpoint_open(endpoint);
    /* While admission is pending, retransmission will make up for the answers that are missed. */
    if (result == 0 || result == -EINPROGRESS)
        result = sender_open(endpoint, ipv4);
    if (result < 0)
        return result;
    route->link = &endpoint->link;
    route->window = window_for(mtu_bytes(route->port->active_mtu));
    route->with_path = true;
    return 0;
}

int roce_join(struct roce *roce, const union ibv_gid *group)
{
    if (roce->group_count == MAX_GROUPS)
        return refuse(ENOSPC, "a process hears other hosts in at most %d groups", MAX_GROUPS);
    struct membership *membership = calloc(1, sizeof(*membership));
    if (!membership)
        return refuse(ENOMEM, "there is no memory for a multicast group");
    struct in6_addr ip = gid_to_ip(group);
    int fd = udp_join(&roce->hca->settings, &ip, &roce->hca->host);
    int result = reader_open(&membership->reader, roce->endpoints[0], fd);
    if (result < 0) {
        free(membership);
        return result;
    }
    membership->group = *group;
    roce->group_count++;
    list_append(&roce->groups, &membership->link);
    return 0;
}

void roce_leave(struct roce *roce, const union ibv_gid *group)
{
    list_for_each (struct membership, membership, &roce->groups, link)
        if (gid_equal(&membership->group, group))
            membership_end(membership, false);
}
