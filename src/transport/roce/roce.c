#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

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

int roce_create(struct ib_transport *ib, struct local *local, roce_bounce_handler *bounced,
                struct roce **created)
{
    /* Mapped, not allocated, so that the large buffers cost nothing until they are used. */
    struct roce *roce =
        mmap(NULL, sizeof(*roce), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (roce == MAP_FAILED)
        return refuse_errno("mmap");
    roce->link.ops = &roce_link_ops;
    list_init(&roce->link.waiting);
    congestion_init(&roce->congestion, &roce->link, ib->hca);
    roce->ib = ib;
    roce->hca = ib->hca;
    roce->local = local;
    roce->bounced = bounced;
    roce->sharing = SHARING_CLOSED;
    roce->admission.fd = roce->own.watch.fd = roce->management.watch.fd = -1;
    roce->senders[0].watch.fd = roce->senders[1].watch.fd = -1;
    list_init(&roce->groups);
    inbox_init(&roce->inbox, ib->hca->settings.udp_port);
    ib->wire = &roce->link;
    *created = roce;
    return 0;
}

static void membership_end(struct membership *membership, bool forked)
{
    membership->reader.roce->group_count--;
    if (!forked)
        reader_close(&membership->reader);
    list_remove(&membership->link);
    free(membership);
}

void roce_destroy(struct roce *roce, bool forked)
{
    list_for_each (struct membership, membership, &roce->groups, link)
        membership_end(membership, forked);
    if (!forked) {
        congestion_stop(&roce->congestion);
        sender_close(&roce->senders[0]);
        sender_close(&roce->senders[1]);
        roce_close_port(roce);
    }
    loop_remove_poller(&roce->poller);
    roce->ib->wire = NULL;
    munmap(roce, sizeof(*roce));
}

struct link *roce_link(struct roce *roce)
{
    return &roce->link;
}

void roce_release_acks(struct roce *roce)
{
    ib_serve(&roce->link);
}

/* Room comes back a burst at a time, so a window of whole bursts keeps them whole. */
static uint32_t window_for(uint32_t mtu)
{
    uint32_t window = PEER_BUFFER / (2 * mtu + PACKET_OVERHEAD);
    uint32_t burst = BURST_MAX / (BTH_SIZE + mtu + ICRC_SIZE);
    return window >= 3 * burst ? window - window % burst : window;
}

int roce_route(struct roce *roce, const struct path *path, struct route *route)
{
    bool ipv4 = gid_is_ipv4(&path->destination);
    if (ipv4 != gid_is_ipv4(&path->source))
        return refuse(EINVAL,
                      "the source GID %s and the destination %s are of different IP versions",
                      gid_text(&path->source).text, gid_text(&path->destination).text);
    /* While admission is pending, retransmission will make up for the answers that are missed. */
    int result = roce_open(roce);
    if (result == 0 || result == -EINPROGRESS)
        result = sender_open(roce, ipv4);
    if (result < 0)
        return result;
    route->link = &roce->link;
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
    int result = reader_open(&membership->reader, roce, fd);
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
