#include <errno.h>
#include <stdlib.h>

#include "os/fd.h"
#include "os/memory.h"
#include "os/system.h"
#include "transport/local/state.h"
#include "transport/node.h"

/* As many PSNs as can be compared with room to spare: the ring is what holds a sender back. */
#define WINDOW (1U << 21)

static int add_engine(struct local_node *node, struct ib_transport *ib)
{
    struct local *local = aligned_alloc(_Alignof(struct local), sizeof(*local));
    if (!local)
        return refuse(ENOMEM, "there is no memory to start an engine");
    *local = (struct local){.link = {.ops = &local_link_ops, .same_host = true},
                            .ib = ib,
                            .hca = ib->hca,
                            .engine = ib->engine,
                            .node = node,
                            .tidy.fire = retiring_run,
                            .secret = system_random()};
    list_init(&local->link.waiting);
    list_init(&local->inbounds);
    list_init(&local->outbounds);
    list_init(&local->unread);
    list_init(&local->congested);
    poller_init(local);
    ib->same_host = &local->link;
    node->engines[ib->engine->index] = local;
    return 0;
}

int local_add_engine(struct local *first, struct ib_transport *ib)
{
    return add_engine(first->node, ib);
}

int local_open(struct ib_transport *ib, struct local **result)
{
    struct local_node *node = calloc(1, sizeof(*node));
    if (!node)
        return refuse(ENOMEM, "there is no memory to start the device");
    node->hca = ib->hca;
    node->token = system_random();
    lock_init_leaf(&node->calling);
    list_init(&node->callers);
    list_init(&node->listeners);

    uint32_t number;
    int fd = node_claim(ib->hca, false, &number);
    int error = fd < 0 ? fd : accepting_listen(node, &node->own, number, fd);
    if (!error && (error = add_engine(node, ib)))
        accepting_close(node, false);
    if (error) {
        fd_close(fd);
        free(node);
        return error;
    }
    if (ib->hca->settings.allow_ptrace)
        memory_allow_peers();
    ib->hca->node = number;
    *result = node->engines[0];
    return 0;
}

void local_close(struct local *first, bool forked)
{
    struct local_node *node = first->node;
    calling_close(node, forked);
    accepting_close(node, forked);
    if (!forked)
        fd_close(node->own.acceptor.watch.fd);
    for (uint32_t i = 0; i < ENGINE_COUNT; i++) {
        struct local *local = node->engines[i];
        if (!local)
            continue;
        timer_stop(&local->engine->timers, &local->retry);
        timer_stop(&local->engine->timers, &local->tidy);
        loop_remove_poller(&local->poller);
        local->ib->same_host = NULL;
        free(local);
    }
    node->hca->node = 0;
    free(node);
}

struct local *local_on(const struct ib_transport *ib)
{
    return local_of(ib->same_host);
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
    local->node->handlers[kind].handler = handler;
    local->node->handlers[kind].argument = argument;
}

void local_on_death(struct local *local, void (*handler)(void *argument, uint32_t node),
                    void *argument)
{
    local->node->on_death = handler;
    local->node->death_argument = argument;
}

void local_revoke(struct local *local, uint32_t key)
{
    for_each_local (engine, local->node) {
        grants_recall_key(engine, key);
        list_for_each (struct outbound, outbound, &engine->outbounds, link)
            references_withdraw_key(outbound, key);
    }
}
