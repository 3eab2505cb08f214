#include "transport/roce/udp.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/fd.h"

/* The kernel grants twice this, or twice net.core.rmem_max. The window does not count on more than
 * the usual limit allows; the rest absorbs datagrams, and many senders at once. */
#define BUFFER_WANTED (4 << 20)

#define CLOSINGS_BATCH 1024

static int set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value));
}

static int open_socket(int family)
{
    int fd = fd_keep(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    return fd < 0 ? refuse_errno("opening a UDP socket") : fd;
}

static int fail(int fd, const char *what)
{
    fd_close(fd);
    return refuse_errno(what);
}

int udp_listen(const struct settings *settings, const struct in6_addr *ip, bool shared)
{
    union socket_address address;
    socklen_t size = address_make(&address, ip, settings->udp_port, 0);
    int fd = open_socket(address.any.sa_family);
    if (fd == -EAFNOSUPPORT && IN6_IS_ADDR_UNSPECIFIED(ip)) {
        struct in6_addr any = address_map((struct in_addr){INADDR_ANY});
        size = address_make(&address, &any, settings->udp_port, 0);
        fd = open_socket(AF_INET);
    }
    if (fd < 0)
        return fd;

    /* Options of the other family fail, harmlessly. Without the two for multicast, every socket of
     * the port would get a copy for each group that anyone has joined. */
    set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0);
    set(fd, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);
    if (set(fd, SOL_SOCKET, SO_REUSEPORT, shared) < 0)
        return fail(fd, "sharing the UDP port");
    if (settings->netdev[0] && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, settings->netdev,
                                          (socklen_t)strlen(settings->netdev)) < 0)
        return fail(fd, "binding a socket to the interface");
    return bind(fd, &address.any, size) < 0 ? fail(fd, "bind") : fd;
}

void udp_prepare_to_read(int fd)
{
    set(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_WANTED);
    set(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
    set(fd, IPPROTO_UDP, UDP_GRO, 1);
    set(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1); /* RoCE's UDP checksum is usually 0. */
    if (set(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) < 0)
        set(fd, IPPROTO_IP, IP_PKTINFO, 1);
    set(fd, IPPROTO_IP, IP_RECVTOS, 1);
    set(fd, IPPROTO_IP, IP_RECVTTL, 1);
    set(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
    set(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1);
}

static int add_membership(int fd, const struct in6_addr *group, uint32_t interface)
{
    struct group_req request;
    union socket_address address;
    memset(&request, 0, sizeof(request));
    request.gr_interface = interface;
    memcpy(&request.gr_group, &address, address_make(&address, group, 0, interface));
    return setsockopt(fd, IN6_IS_ADDR_V4MAPPED(group) ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP,
                      &request, sizeof(request));
}

int udp_join(const struct settings *settings, const struct in6_addr *group, const struct host *host)
{
    uint32_t interface = host->interface.index;
    union socket_address address;
    socklen_t size = address_make(&address, group, settings->udp_port, 0);
    int fd = open_socket(address.any.sa_family);
    if (fd < 0)
        return fd;
    if (address.any.sa_family == AF_INET6)
        address.ipv6.sin6_scope_id = interface;
    set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    udp_prepare_to_read(fd);
    if (bind(fd, &address.any, size) < 0 || add_membership(fd, group, interface) < 0)
        return fail(fd, "joining the IP multicast group");
    for (uint32_t i = 0; i < host->address_count; i++)
        if (host_admits(host, &host->addresses[i]))
            add_membership(fd, group, host->addresses[i].interface.index);
    return fd;
}

int udp_open_sender(bool ipv4, bool loop_multicast, uint16_t *port)
{
    union socket_address address = {.ipv6.sin6_family = ipv4 ? AF_INET : AF_INET6};
    socklen_t size = sizeof(address);
    int fd = open_socket(address.any.sa_family);
    if (fd < 0)
        return fd;
    int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    set(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_WANTED);
    set(fd, level, ipv4 ? IP_RECVERR : IPV6_RECVERR, 1);
    set(fd, level, ipv4 ? IP_MULTICAST_LOOP : IPV6_MULTICAST_LOOP, loop_multicast);
    if (set(fd, level, ipv4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_DO) < 0 ||
        bind(fd, &address.any, size) < 0 || getsockname(fd, &address.any, &size) < 0)
        return fail(fd, "setting up a UDP socket");
    *port = address_port(&address);
    return fd;
}

bool udp_has_unsent(int fd)
{
    int bytes = 0;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

uint32_t udp_route_mtu(const struct in6_addr *ip, uint32_t interface)
{
    union socket_address address;
    socklen_t size = address_make(&address, ip, 0, interface);
    bool ipv4 = address.any.sa_family == AF_INET;
    int fd = open_socket(address.any.sa_family), mtu = 0;
    if (fd >= 0 && connect(fd, &address.any, size) == 0)
        getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU, &mtu,
                   &(socklen_t){sizeof(mtu)});
    fd_close(fd);
    return (uint32_t)mtu;
}

int udp_watch_closings(uint16_t port)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS,
                 sizeof(struct nlmsghdr) + offsetof(struct inet_diag_msg, id.idiag_sport)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, port, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter;
    memset(&filter, 0, sizeof(filter));
    filter.len = ARRAY_SIZE(code);
    filter.filter = code;
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = 1U << (SKNLGRP_INET_UDP_DESTROY - 1) |
                                              1U << (SKNLGRP_INET6_UDP_DESTROY - 1)};
    int fd =
        fd_keep(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
        bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0)
        return fail(fd, "watching the sockets of the UDP port");
    return fd;
}

/* libc's wrapper is a cancellation point, and the caller holds a lock. */
uint32_t udp_count_closings(int fd)
{
    uint32_t count = 0;
    while (count < CLOSINGS_BATCH && syscall(SYS_recvfrom, fd, NULL, 0, 0, NULL, NULL) >= 0)
        count++;
    return count < CLOSINGS_BATCH && errno == ENOBUFS ? UINT32_MAX : count;
}
