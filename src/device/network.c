#include "device/network.h"

#include <errno.h>

#include "core/interfaces.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/neighbour.h"

#define RETRY_INTERVAL SECOND

/* Under hca_lock(). */
static struct {
    struct hca *hca;      /* NULL until the background thread follows the host. */
    struct watch monitor; /* Open exactly while hca->host is kept current. */
    struct timer retry;
} network = {.monitor.fd = -1};

static void follow(struct host *host)
{
    interfaces_follow(container_of(host, struct hca, host));
}

static void close_monitor(void)
{
    if (network.hca && network.monitor.fd >= 0)
        loop_unwatch(&hca_control(network.hca)->loop, &network.monitor);
    fd_close(network.monitor.fd);
    network.monitor.fd = -1;
}

static int open_monitor(struct hca *hca)
{
    int fd = host_monitor_open();
    if (fd < 0)
        return fd;
    network.monitor.fd = fd;
    int error = network.hca ? loop_watch(&hca_control(hca)->loop, &network.monitor, EPOLLIN) : 0;
    if (!error)
        error = host_rescan(&hca->host);
    if (error)
        close_monitor();
    else
        interfaces_follow(hca);
    return error;
}

/* A monitor that has overflowed has missed something, so we start afresh. Where a sandbox denies
 * one, the host stays as it was first seen. */
void network_refresh(struct hca *hca)
{
    if (network.monitor.fd >= 0 && host_monitor_read(network.monitor.fd, &hca->host, follow) == 0)
        return;
    close_monitor();
    if (!is_shortage(open_monitor(hca)))
        return;
    explain("changes to the host's network will be seen late");
    if (network.hca)
        timer_start(&hca_control(hca)->timers, &network.retry, hca_now(hca) + RETRY_INTERVAL);
}

static void refresh_in_background(void)
{
    hca_lock(network.hca);
    network_refresh(network.hca);
    hca_unlock(network.hca);
}

static void monitor_ready(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    refresh_in_background();
}

static void retry(struct timer *timer, uint64_t now)
{
    (void)timer;
    (void)now;
    refresh_in_background();
}

int network_start(struct hca *hca)
{
    network.hca = hca;
    network.monitor.ready = monitor_ready;
    network.retry.fire = retry;
    if (network.monitor.fd >= 0)
        return loop_watch(&hca_control(hca)->loop, &network.monitor, EPOLLIN);
    int error = open_monitor(hca);
    return is_shortage(error) ? error : 0;
}

void network_stop(struct hca *hca, bool forked)
{
    if (forked)
        network.hca = NULL;
    else
        timer_stop(&hca_control(hca)->timers, &network.retry);
    close_monitor();
    network.hca = NULL;
}

int network_route(const struct port *port, uint8_t gid_index, const struct in6_addr *destination,
                  struct ip_route *route)
{
    const struct gid_entry *source;
    int error = port_gid(port, gid_index, &source);
    if (error)
        return error;
    *route = (struct ip_route){.destination = *destination,
                               .source = gid_to_ip(&source->gid),
                               .interface = interfaces_egress(port, &source->gid, destination)};
    if (address_is_loopback(&route->source) && !address_is_loopback(destination))
        return refuse(IN6_IS_ADDR_V4MAPPED(destination) ? EINVAL : ENETUNREACH,
                      "GID index %u is the loopback address %s, which cannot reach %s on another "
                      "host; `ibv_devinfo -v` lists the others",
                      gid_index, gid_text(&source->gid).text, address_format(destination).text);
    if (route->interface && source->interface.down)
        return refuse(ENETUNREACH, "GID index %u is on %s, which is down", gid_index,
                      source->interface.name);
    error = routing_find(route);
    const struct host_interface *interface =
        host_find_interface(&port->device->hca->host, route->interface);
    if (!route->mtu || (interface && interface->mtu < route->mtu))
        route->mtu = (interface ? interface : &source->interface)->mtu;
    return error;
}

bool network_can_send(const struct hca *hca, const struct ip_route *route)
{
    const struct host_interface *interface = host_find_interface(&hca->host, route->interface);
    return route->local || (interface && interface->no_neighbours) ||
           neighbour_is_known(route, NULL);
}

int network_resolve(const struct port *port, uint8_t gid_index, struct path *path)
{
    struct hca *hca = port->device->hca;
    const struct in6_addr destination = gid_to_ip(&path->destination);
    if (hca->settings.local || address_is_multicast(&destination))
        return 0;
    if (address_is_loopback(&destination) || host_find_address(&hca->host, &destination, 0)) {
        path->hop_limit = DEFAULT_HOP_LIMIT;
        return 0;
    }
    struct ip_route route;
    int error = network_route(port, gid_index, &destination, &route);
    if (error)
        return error;
    path->hop_limit = route.hop_limit;
    if (network_can_send(hca, &route))
        return 0;
    hca_unlock(hca);
    error = neighbour_wait(&route, NEIGHBOUR_PATIENCE);
    hca_lock(hca);
    return error;
}
