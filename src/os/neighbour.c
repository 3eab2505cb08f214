#include "os/neighbour.h"

#include <errno.h>
#include <linux/if_vlan.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>

#include <linux/rtnetlink.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/netlink.h"
#include "os/system.h"

#define FIRST_PAUSE   (50 * MICROSECOND)
#define LONGEST_PAUSE (10 * MILLISECOND)

/* The kernel gives an address only while it would use it. */
static int take_address(const struct nlmsghdr *message, void *mac)
{
    struct ndmsg about;
    struct netlink_span attributes = netlink_read(message, &about, sizeof(about));
    if (mac)
        netlink_get(attributes, NDA_LLADDR, mac, MAC_SIZE);
    return netlink_find(attributes, NDA_LLADDR).bytes ? 0 : -ENOENT;
}

bool neighbour_is_known(const struct ip_route *route, uint8_t mac[MAC_SIZE])
{
    struct netlink_message question;
    const struct ndmsg about = {.ndm_family = address_family(&route->next_hop),
                                .ndm_ifindex = (int)route->interface};
    netlink_start(&question, RTM_GETNEIGH, NLM_F_REQUEST, &about, sizeof(about));
    netlink_put_ip(&question, NDA_DST, &route->next_hop);
    return netlink_ask(&question, take_address, mac) == 0;
}

int neighbour_probe_start(const struct ip_route *route)
{
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(&route->destination);
    int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    int fd = fd_keep(
        socket(address_family(&route->destination), SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd < 0)
        return refuse_errno("opening a socket to look for the next hop");
    setsockopt(fd, level, ipv4 ? IP_RECVERR : IPV6_RECVERR, &(int){1}, sizeof(int));
    setsockopt(fd, level, ipv4 ? IP_UNICAST_IF : IPV6_UNICAST_IF,
               &(uint32_t){htonl(route->interface)}, sizeof(uint32_t));
    /* If a firewall refuses this, or the source is still tentative, nothing is pending, and we go
     * on as if all were well. */
    union socket_address address;
    if (bind(fd, &address.any, address_make(&address, &route->source, 0, route->interface)) == 0)
        sendto(fd, "", 0, MSG_NOSIGNAL, &address.any,
               address_make(&address, &route->destination, DISCARD_PORT, route->interface));
    return fd;
}

/* A datagram is charged to its socket for as long as it waits for a link-layer address. The kernel
 * reports that it has given up before it frees the datagram. */
int neighbour_probe_result(int probe)
{
    int queued = 0, error = 0;
    ioctl(probe, SIOCOUTQ, &queued);
    getsockopt(probe, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error == EHOSTUNREACH)
        return -EHOSTUNREACH;
    return queued && error != ECONNREFUSED ? -EINPROGRESS : 0;
}

int neighbour_refuse_silent(const struct ip_route *route)
{
    const char *protocol = IN6_IS_ADDR_V4MAPPED(&route->next_hop) ? "ARP" : "neighbour discovery";
    if (IN6_ARE_ADDR_EQUAL(&route->next_hop, &route->destination))
        return refuse(ETIMEDOUT, "%s does not answer %s: no host on the link has that address",
                      address_format(&route->destination).text, protocol);
    return refuse(ETIMEDOUT, "%s, the router to %s, does not answer %s",
                  address_format(&route->next_hop).text, address_format(&route->destination).text,
                  protocol);
}

int neighbour_wait(const struct ip_route *route, uint64_t timeout)
{
    int probe = neighbour_probe_start(route), result;
    if (probe < 0)
        return probe;
    uint64_t deadline = system_now() + timeout, pause = FIRST_PAUSE;
    while ((result = neighbour_probe_result(probe)) == -EINPROGRESS && system_now() < deadline) {
        nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL);
        pause = min_u64(2 * pause, LONGEST_PAUSE);
    }
    fd_close(probe);
    /* A router further on may have sent the error. */
    return result && !neighbour_is_known(route, NULL) ? neighbour_refuse_silent(route) : 0;
}

uint16_t neighbour_vlan(const char *interface, uint16_t none)
{
    struct vlan_ioctl_args request = {.cmd = GET_VLAN_VID_CMD};
    snprintf(request.device1, sizeof(request.device1), "%s", interface);
    int fd = fd_keep(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return none;
    uint16_t vlan = ioctl(fd, SIOCGIFVLAN, &request) ? none : (uint16_t)request.u.VID;
    fd_close(fd);
    return vlan;
}
