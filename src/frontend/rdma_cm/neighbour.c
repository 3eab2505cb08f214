/* An address on another host is resolved, as on Linux, once the next hop has answered ARP or
 * neighbour discovery. All the identifiers that wait for one next hop share one probe. */
#include "frontend/rdma_cm/id.h"

#include <stdlib.h>

#include "device/network.h"
#include "os/fd.h"
#include "os/neighbour.h"

#define FIRST_LOOK   (100 * MICROSECOND)
#define LONGEST_LOOK (20 * MILLISECOND)

struct neighbour {
    struct list link;
    struct hca *hca;
    struct ip_route route;
    int probe;
    struct list waiting;
    struct timer timer;
    uint64_t interval;
};

static struct list neighbours = {&neighbours, &neighbours};

static void neighbour_free(struct neighbour *neighbour)
{
    list_remove(&neighbour->link);
    free(neighbour);
}

void neighbours_forget(void)
{
    list_for_each (struct neighbour, neighbour, &neighbours, link)
        neighbour_free(neighbour);
}

/* The kernel gives up after 3 s. Linux's rdma_cm asks it again until the program's time is up. */
static int ask_again(struct neighbour *neighbour)
{
    if (neighbour_is_known(&neighbour->route, NULL))
        return 0;
    int probe = neighbour_probe_start(&neighbour->route);
    if (probe < 0)
        return -EHOSTUNREACH;
    fd_close(neighbour->probe);
    neighbour->probe = probe;
    return -EINPROGRESS;
}

static void look(struct timer *timer, uint64_t now)
{
    struct neighbour *neighbour = container_of(timer, struct neighbour, timer);
    int result = neighbour_probe_result(neighbour->probe);
    if (result == -EHOSTUNREACH)
        result = ask_again(neighbour);
    list_for_each (struct id, id, &neighbour->waiting, neighbour_link)
        if (result != -EINPROGRESS || now >= id->resolve_deadline)
            id_finish_resolving(id, result ? neighbour_refuse_silent(&id->route) : 0);
    if (list_is_empty(&neighbour->waiting)) {
        fd_close(neighbour->probe);
        neighbour_free(neighbour);
        return;
    }
    timer_start(&hca_control(neighbour->hca)->timers, timer, now + neighbour->interval);
    neighbour->interval = min_u64(2 * neighbour->interval, LONGEST_LOOK);
}

static int neighbour_find(struct hca *hca, const struct ip_route *route, struct neighbour **found)
{
    list_for_each (struct neighbour, known, &neighbours, link) {
        *found = known;
        if (known->route.interface == route->interface &&
            IN6_ARE_ADDR_EQUAL(&known->route.next_hop, &route->next_hop))
            return 0;
    }
    int error = hca_start(hca);
    int probe = error ? error : neighbour_probe_start(route);
    if (probe < 0)
        return probe;
    struct neighbour *neighbour = *found = malloc(sizeof(*neighbour));
    if (!neighbour) {
        fd_close(probe);
        return refuse(ENOMEM, "there is no memory to resolve an address");
    }
    *neighbour = (struct neighbour){
        .hca = hca, .route = *route, .probe = probe, .timer.fire = look, .interval = FIRST_LOOK};
    list_init(&neighbour->waiting);
    list_append(&neighbours, &neighbour->link);
    timer_start(&hca_control(hca)->timers, &neighbour->timer, hca_now(hca));
    return 0;
}

int neighbour_await(struct id *id, uint64_t timeout)
{
    struct hca *hca = id->endpoint.hca;
    if (network_can_send(hca, &id->route)) {
        id_finish_resolving(id, 0);
        return 0;
    }
    struct neighbour *neighbour = NULL;
    int error = neighbour_find(hca, &id->route, &neighbour);
    if (error)
        return error;
    id->state = ID_RESOLVING;
    id->resolve_deadline = hca_now(hca) + timeout;
    list_append(&neighbour->waiting, &id->neighbour_link);
    return 0;
}
