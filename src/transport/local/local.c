#include <errno.h>
#include <stdlib.h>

#include "core/node.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/system.h"
#include "transport/local/state.h"

/* As many PSNs as can be compared with room to spare: the ring is what holds a sender back. */
#define WINDOW (1U << 21)

int local_open(struct ib_transport *ib, struct local **result)
{
    struct local *local = calloc(1, sizeof(*local));
    if (!local)
        return refuse(ENOMEM, "there is no memory to start the device");
    local->link = (struct link){.ops = &local_link_ops, .same_host = true};
    local->ib = ib;
    local->hca = ib->hca;
    local->token = system_random();
    local->secret = system_random();
    list_init(&local->link.waiting);
    list_init(&local->inbounds);
    list_init(&local->strangers);
    list_init(&local->outbounds);
    list_init(&local->listeners);

    uint32_t node;
    int fd = node_claim(ib->hca, false, &node);
    int error = fd < 0 ? fd : peers_listen(local, &local->own, node, fd);
    if (error) {
        fd_close(fd);
        free(local);
        return error;
    }
    memory_allow_peers();
    receiving_init(local);
    ib->hca->node = node;
    ib->same_host = &local->link;
    *result = local;
    return 0;
}

void local_close(struct local *local, bool forked)
{
    struct hca *hca = local->hca;
    peers_close(local, forked);
    if (!forked)
        fd_close(local->own.acceptor.watch.fd);
    timer_stop(&hca->timers, &local->retry);
    loop_remove_poller(&local->poller);
    local->ib->same_host = NULL;
    hca->node = 0;
    free(local);
}

struct link *local_link(struct local *local)
{
    return &local->link;
}

void local_route(struct local *local, struct route *route)
{
    route->link = &local->link;
    route->window = WINDOW;
}

void local_set_handler(struct local *local, enum local_message kind, local_handler *handler,
                       void *argument)
{
    local->handlers[kind].handler = handler;
    local->handlers[kind].argument = argument;
}

void local_on_death(struct local *local, void (*handler)(void *argument, uint32_t node),
                    void *argument)
{
    local->on_death = handler;
    local->death_argument = argument;
}

void local_revoke(struct local *local, uint32_t key)
{
    grants_recall_key(local, key);
    list_for_each (struct outbound, outbound, &local->outbounds, link)
        references_withdraw_key(outbound, key);
}
