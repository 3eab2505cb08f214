#include "transport/iwarp/tcp.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>

#include "core/hca.h"
#include "os/address.h"
#include "os/fd.h"
#include "os/libc.h"

/* Probes find a host that has vanished, and keep a NAT's mapping alive. */
#define KEEPALIVE_IDLE_SECONDS     60
#define KEEPALIVE_INTERVAL_SECONDS 10

/* The kernel holds a connection that has sent nothing this long, at no cost to us. */
#define DEFER_ACCEPT_SECONDS 10

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

/* An IPv6 socket takes a mapped address as it is. */
static socklen_t make_address(union socket_address *out, sa_family_t family,
                              const struct cm_address *address)
{
    if (family == AF_INET)
        return address_make(out, &address->ip, address->port, 0);
    out->ipv6 = (struct sockaddr_in6){
        .sin6_family = AF_INET6,
        .sin6_port = htons(address->port),
        .sin6_addr = address->ip,
        .sin6_scope_id = address->scope,
    };
    return sizeof(out->ipv6);
}

static struct cm_address read_address(const union socket_address *address)
{
    struct cm_address result = {.ip = address_ip(address), .port = address_port(address)};
    result.family = IN6_IS_ADDR_V4MAPPED(&result.ip) ? AF_INET : AF_INET6;
    if (result.family == AF_INET6)
        result.scope = address->ipv6.sin6_scope_id;
    return result;
}

/* A port is free for rdma_cm even while TCP remembers old connections on it, so the bind allows
 * reuse. Withdrawing that afterwards keeps the port from a second binder. */
int tcp_bind(struct cm_endpoint *endpoint)
{
    struct cm_address *local = &endpoint->local;
    int fd = fd_keep(socket(local->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return refuse_errno("socket");
    if (local->family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, endpoint->family_only);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, local->port != 0);

    union socket_address address;
    socklen_t size = make_address(&address, local->family, local);
    if (bind(fd, &address.any, size) < 0 || getsockname(fd, &address.any, &size) < 0) {
        int error = errno;
        fd_close(fd);
        return refuse(error,
                      "iWARP uses the host's TCP ports, and port %u of %s cannot be bound: %s",
                      local->port, address_format(&local->ip).text, strerror(error));
    }
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, endpoint->reuse_address);
    local->port = address_port(&address);
    return fd;
}

/* An accepted socket inherits all of these. */
static void prepare(int fd, const struct cm_endpoint *endpoint)
{
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, !endpoint->hca->settings.patient);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_option(fd, IPPROTO_IP, IP_TOS, endpoint->type_of_service);
    if (endpoint->local.family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, endpoint->type_of_service);
}

int tcp_listen(int fd, const struct cm_endpoint *endpoint)
{
    prepare(fd, endpoint);
    set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_ACCEPT_SECONDS);
    return listen(fd, SOMAXCONN) < 0 ? refuse_errno("listen") : 0;
}

int tcp_connect(int fd, const struct cm_endpoint *endpoint)
{
    union socket_address address;
    socklen_t size = make_address(&address, endpoint->local.family, &endpoint->remote);
    prepare(fd, endpoint);
    return connect(fd, &address.any, size) == 0 || errno == EINPROGRESS ? 0 : -errno;
}

int tcp_accept(int listener)
{
    int fd = fd_keep(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    return fd < 0 ? -errno : fd;
}

bool tcp_addresses(int fd, struct cm_address *local, struct cm_address *remote)
{
    union socket_address here = {0}, there = {0};
    socklen_t here_size = sizeof(here), there_size = sizeof(there);
    if (getsockname(fd, &here.any, &here_size) < 0 ||
        getpeername(fd, &there.any, &there_size) < 0) {
        refuse_errno("asking for the connection's addresses");
        return false;
    }
    *local = read_address(&here);
    *remote = read_address(&there);
    return true;
}

uint32_t tcp_mss(int fd)
{
    int mss = 0;
    socklen_t size = sizeof(mss);
    return getsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &mss, &size) < 0 ? TCP_MSS : (uint32_t)mss;
}

void tcp_abandon(int fd)
{
    struct linger linger = {.l_onoff = true, .l_linger = 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

uint32_t tcp_undelivered(int fd)
{
    struct tcp_info info;
    socklen_t size = sizeof(info);
    int bytes;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 ||
        (info.tcpi_state != TCP_ESTABLISHED && info.tcpi_state != TCP_FIN_WAIT1) ||
        REAL(ioctl)(fd, SIOCOUTQ, &bytes) < 0)
        return 0;
    /* The FIN counts as a byte. */
    return (uint32_t)(bytes - (bytes > 0 && info.tcpi_state == TCP_FIN_WAIT1));
}
