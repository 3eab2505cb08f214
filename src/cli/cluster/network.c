/* The cluster's Ethernet: for each rail a bridge in the keeper's network, and a veth pair from it
 * to each host. Nothing leads anywhere else. */
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/ethernet.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/cause.h"
#include "cli/cluster/keeper.h"
#include "os/system.h"

#define LOOPBACK_INDEX 1
#define LINK_TIMEOUT   (10 * SECOND)

struct request {
    _Alignas(struct nlmsghdr) char bytes[512];
};

/* The kernel reports a veth's carrier at once only if its two ends have different indexes. They
 * also keep clear of the tunnel interfaces that it may put in every new network. */
static int interface_index(uint32_t rail)
{
    return 20 + (int)rail;
}

static int bridge_index(uint32_t rail)
{
    return 60 + (int)rail;
}

static int port_index(const struct keeper *keeper, uint32_t host, uint32_t rail)
{
    return 100 + (int)cluster_port_index(&keeper->plan, host, rail);
}

static void put_mac(struct nlmsghdr *message, uint16_t type, uint32_t host, uint32_t rail)
{
    mnl_attr_put(message, type, ETH_ALEN, (uint8_t[]){2, 0, 0, 0, (uint8_t)rail, (uint8_t)host});
}

static void put_ip(struct nlmsghdr *message, uint16_t type, struct in6_addr ip)
{
    size_t skipped = IN6_IS_ADDR_V4MAPPED(&ip) ? sizeof(ip) - sizeof(struct in_addr) : 0;
    mnl_attr_put(message, type, sizeof(ip) - skipped, ip.s6_addr + skipped);
}

static struct nlmsghdr *begin(struct request *request, uint16_t type, uint16_t flags,
                              const void *header, size_t size)
{
    *request = (struct request){0};
    struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

static struct nlmsghdr *begin_link(struct request *request, uint16_t type, uint16_t flags,
                                   int index, unsigned raised)
{
    const struct ifinfomsg link = {.ifi_index = index, .ifi_flags = raised, .ifi_change = raised};
    return begin(request, type, flags, &link, sizeof(link));
}

static int ask(struct mnl_socket *socket, const struct nlmsghdr *message, const char *what,
               mnl_cb_t take, void *argument)
{
    _Alignas(struct nlmsghdr) char answer[8192];
    int result = mnl_socket_sendto(socket, message, message->nlmsg_len) < 0 ? -1 : MNL_CB_OK;
    while (result == MNL_CB_OK) {
        ssize_t length = mnl_socket_recvfrom(socket, answer, sizeof(answer));
        result = length < 0 ? -1 : mnl_cb_run(answer, (size_t)length, 0, 0, take, argument);
    }
    return result < 0 ? refuse_errno(what) : 0;
}

static int tell(struct mnl_socket *socket, const struct nlmsghdr *message, const char *what)
{
    return ask(socket, message, what, NULL, NULL);
}

int network_open(struct keeper *keeper, uint32_t host)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    keeper->netlink[host] = socket;
    return socket ? 0 : refuse_errno("opening a netlink socket");
}

/* A link-local address would appear a second later, and change the GID table under a program. The
 * request against it fails only on a kernel without IPv6. */
static int bring_up(struct mnl_socket *socket, int index)
{
    struct request request;
    struct nlmsghdr *message = begin_link(&request, RTM_SETLINK, 0, index, 0);
    struct nlattr *families = mnl_attr_nest_start(message, IFLA_AF_SPEC);
    struct nlattr *ipv6 = mnl_attr_nest_start(message, AF_INET6);
    mnl_attr_put_u8(message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(message, ipv6);
    mnl_attr_nest_end(message, families);
    if (index != LOOPBACK_INDEX)
        tell(socket, message, "turning link-local addresses off");
    return tell(socket, begin_link(&request, RTM_SETLINK, 0, index, IFF_UP), "bringing a link up");
}

static int make_bridge(const struct keeper *keeper, uint32_t rail)
{
    struct request request;
    struct nlmsghdr *message =
        begin_link(&request, RTM_NEWLINK, NLM_F_CREATE, bridge_index(rail), 0);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "bridge");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    mnl_attr_put_u8(message, IFLA_BR_MCAST_SNOOPING, 0);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    int error = tell(keeper->netlink[0], message, "making a switch with the module \"bridge\"");
    return error ? error : bring_up(keeper->netlink[0], bridge_index(rail));
}

static int make_cable(const struct keeper *keeper, uint32_t host, uint32_t rail)
{
    const struct rail_name name = cluster_rail_name(rail);
    struct request request;
    struct nlmsghdr *message =
        begin_link(&request, RTM_NEWLINK, NLM_F_CREATE, port_index(keeper, host, rail), 0);
    mnl_attr_put_u32(message, IFLA_MTU, keeper->mtu);
    mnl_attr_put_u32(message, IFLA_MASTER, (uint32_t)bridge_index(rail));
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(message, sizeof(*link));
    link->ifi_index = interface_index(rail);
    mnl_attr_put_strz(message, IFLA_IFNAME, name.text);
    mnl_attr_put_u32(message, IFLA_MTU, keeper->mtu);
    put_mac(message, IFLA_ADDRESS, host, rail);
    mnl_attr_put_u32(message, IFLA_NET_NS_PID, (uint32_t)keeper->plan.hosts[host].holder);
    mnl_attr_nest_end(message, peer);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    int error = tell(keeper->netlink[0], message, "making a link with the module \"veth\"");
    return error ? error : bring_up(keeper->netlink[0], port_index(keeper, host, rail));
}

/* A system may have IPv6 left out or turned off. The hosts then have only IPv4. */
static int spare_ipv6(int family, int error)
{
    bool is_absent =
        error == -EOPNOTSUPP || error == -EAFNOSUPPORT || error == -EACCES || error == -EINVAL;
    return family == AF_INET6 && is_absent ? 0 : error;
}

static int add_address(const struct keeper *keeper, uint32_t host, uint32_t rail, int family)
{
    int host_bits = __builtin_ctz(cluster_subnet_size(cluster_rail_count(&keeper->plan)));
    const struct ifaddrmsg address = {
        .ifa_family = (uint8_t)family,
        .ifa_prefixlen = (uint8_t)(family == AF_INET ? 32 - host_bits : 64),
        .ifa_flags = family == AF_INET ? 0 : IFA_F_NODAD,
        .ifa_index = (uint32_t)interface_index(rail),
    };
    struct request request;
    struct nlmsghdr *message =
        begin(&request, RTM_NEWADDR, NLM_F_CREATE, &address, sizeof(address));
    put_ip(message, IFA_LOCAL, cluster_address(&keeper->plan, host, rail, family));
    return spare_ipv6(family, tell(keeper->netlink[host], message, "giving a host its address"));
}

/* A frame for the sender's own MAC address goes no further than the switch. */
static int set_neighbour(const struct keeper *keeper, uint32_t from, uint32_t to, uint32_t rail,
                         bool open, int family)
{
    const struct ndmsg neighbour = {.ndm_family = (uint8_t)family,
                                    .ndm_ifindex = interface_index(rail),
                                    .ndm_state = NUD_PERMANENT};
    struct request request;
    struct nlmsghdr *message =
        begin(&request, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &neighbour, sizeof(neighbour));
    put_ip(message, NDA_DST, cluster_address(&keeper->plan, to, rail, family));
    put_mac(message, NDA_LLADDR, open ? to : from, rail);
    return spare_ipv6(family, tell(keeper->netlink[from], message, "setting a host's neighbour"));
}

int network_set_path(const struct keeper *keeper, uint32_t from, uint32_t to, uint32_t rail,
                     bool open)
{
    int error = set_neighbour(keeper, from, to, rail, open, AF_INET);
    return error ? error : set_neighbour(keeper, from, to, rail, open, AF_INET6);
}

int network_set_port(const struct keeper *keeper, uint32_t host, uint32_t rail, bool open)
{
    struct request request;
    struct nlmsghdr *message =
        begin_link(&request, RTM_SETLINK, 0, port_index(keeper, host, rail), 0);
    mnl_attr_put_u32(message, IFLA_MASTER, open ? (uint32_t)bridge_index(rail) : 0);
    return tell(keeper->netlink[0], message, "setting a port of the switch");
}

static int note_running(const struct nlmsghdr *message, void *running)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
    *(bool *)running = link->ifi_flags & IFF_RUNNING;
    return MNL_CB_OK;
}

static int await_running(struct mnl_socket *socket, int index)
{
    for (uint64_t end = system_now() + LINK_TIMEOUT; system_now() < end; poll(NULL, 0, 1)) {
        struct request request;
        bool running = false;
        int error = ask(socket, begin_link(&request, RTM_GETLINK, 0, index, 0), "asking for a link",
                        note_running, &running);
        if (error || running)
            return error;
    }
    return refuse(ETIMEDOUT, "a link of the cluster has not come up");
}

static int plug_in(const struct keeper *keeper, uint32_t host, uint32_t rail)
{
    int error = make_cable(keeper, host, rail);
    if (!error)
        error = bring_up(keeper->netlink[host], interface_index(rail));
    if (!error)
        error = add_address(keeper, host, rail, AF_INET);
    return error ? error : add_address(keeper, host, rail, AF_INET6);
}

/* Linux keeps about a thousand learnt neighbours over all namespaces, which 33 hosts would use up.
 * Permanent ones are not counted. */
static int introduce(const struct keeper *keeper, uint32_t host, uint32_t rail)
{
    int error = await_running(keeper->netlink[0], port_index(keeper, host, rail));
    if (!error)
        error = await_running(keeper->netlink[host], interface_index(rail));
    for (uint32_t other = 1; other <= keeper->plan.host_count && !error; other++)
        if (other != host)
            error = network_set_path(keeper, host, other, rail, true);
    return error;
}

int network_make(const struct keeper *keeper)
{
    uint32_t host_count = keeper->plan.host_count;
    int error = 0;
    for (uint32_t host = 1; host <= host_count && !error; host++)
        error = bring_up(keeper->netlink[host], LOOPBACK_INDEX);
    for (uint32_t rail = 0; rail < cluster_rail_count(&keeper->plan) && !error; rail++) {
        error = make_bridge(keeper, rail);
        for (uint32_t host = 1; host <= host_count && !error; host++)
            error = plug_in(keeper, host, rail);
        for (uint32_t host = 1; host <= host_count && !error; host++)
            error = introduce(keeper, host, rail);
    }
    return error;
}
