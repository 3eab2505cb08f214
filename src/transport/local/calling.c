/* Calling other processes. A sender connects to the receiver's node and passes it a ring, without
 * waiting for an answer. The socket then serves as the bell, and its hang-up as news of a death. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"
#include "transport/local/state.h"
#include "transport/node.h"

#define BELL_RETRY (20 * MILLISECOND)

static void free_outbound(struct outbound *outbound, bool forked)
{
    if (!forked && outbound->ring.memory)
        munmap(outbound->ring.memory, sizeof(struct ring_memory));
    free(outbound->grants);
    free(outbound->seals);
    free(outbound);
}

static void drop_outbound(struct outbound *outbound, bool forked)
{
    struct local *local = outbound->local;
    if (!forked)
        local->link.ops->flush(&local->link);
    full_ring_end(outbound);
    if (!forked && !list_is_empty(&local->link.waiting))
        loop_wake(&local->engine->loop);
    timer_stop(&local->engine->timers, &outbound->bell_retry);
    struct outbound **place = &local->outbounds_of[outbound->node];
    while (*place != outbound)
        place = &(*place)->next_of_node;
    *place = outbound->next_of_node;
    list_remove(&outbound->link);
    list_remove(&outbound->unread_link);
    free_outbound(outbound, forked);
}

static void drop_callee(struct callee *callee, bool forked)
{
    struct local_node *owner = callee->owner;
    for_each_local (local, owner)
        while (local->outbounds_of[callee->node])
            drop_outbound(local->outbounds_of[callee->node], forked);
    if (!forked) {
        loop_unwatch(&hca_control(owner->hca)->loop, &callee->watch);
        fd_close(callee->watch.fd);
    }
    owner->callees[callee->node] = NULL;
    free(callee);
}

/* The ring is made again with the next packet for it. */
static void drop_refused_ring(const struct callee *callee, struct ring_name name)
{
    const struct local *local = callee->owner->engines[name.from_engine % ENGINE_COUNT];
    uint32_t lane = lane_make(callee->node, name.to_engine % ENGINE_COUNT);
    struct outbound *outbound = local ? local_outbound(local, lane) : NULL;
    if (outbound)
        drop_outbound(outbound, false);
}

static void callee_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct callee *callee = container_of(watch, struct callee, watch);
    struct local_node *owner = callee->owner;
    uint32_t node = callee->node;
    struct refusal refusal;
    ssize_t length = rendezvous_receive(watch->fd, &refusal, sizeof(refusal), NULL, 0);
    /* A socket closed with unread bells reports that first, and then what was sent to us. */
    if (length == -ECONNRESET)
        length = rendezvous_receive(watch->fd, &refusal, sizeof(refusal), NULL, 0);
    if (length == -EAGAIN || is_shortage((int)length))
        return;
    ssize_t text = length - (ssize_t)offsetof(struct refusal, cause);
    if (text > 0)
        cause_set("%.*s", (int)text, refusal.cause);
    if (text > 0 || length == -EPROTO)
        explain("pid %d refused this process", callee->pid);
    if (text > 0 && !refusal.final) {
        drop_refused_ring(callee, refusal.ring);
        return;
    }
    drop_callee(callee, false);
    if (text <= 0 && length != -EPROTO) {
        accepting_catch_up(owner);
        accepting_report_death(owner, node);
    }
}

static int explain_absence(const struct hca *hca, uint32_t node, int error)
{
    if (error == -ECONNREFUSED)
        cause_set("no process of user %u in fabric \"%s\" has the numbers %#x to %#x: the peer has "
                  "exited, or is of another user or fabric",
                  geteuid(), hca->settings.fabric, node << NODE_SHIFT,
                  ((node + 1) << NODE_SHIFT) - 1);
    return error;
}

static int call(struct local_node *owner, uint32_t node)
{
    pid_t pid;
    int fd = node_connect(owner->hca, node, &pid);
    if (fd < 0)
        return explain_absence(owner->hca, node, fd);
    struct callee *callee = malloc(sizeof(*callee));
    if (!callee) {
        fd_close(fd);
        return refuse(ENOMEM, "there is no memory for another peer");
    }
    *callee = (struct callee){owner, node, pid, {.fd = fd, .ready = callee_ready}};
    /* This only adds to an epoll set, so it is safe without the control engine's lock. */
    int error = loop_watch(&hca_control(owner->hca)->loop, &callee->watch, EPOLLIN);
    if (error) {
        fd_close(fd);
        free(callee);
        return error;
    }
    owner->callees[node] = callee;
    return 0;
}

static struct ring_name name_of(const struct outbound *outbound)
{
    return (struct ring_name){(uint8_t)outbound->local->engine->index,
                              (uint8_t)lane_engine(outbound->lane)};
}

static int greet(struct outbound *outbound)
{
    struct local *local = outbound->local;
    int memory = memory_create_shared("softhca-ring", sizeof(struct ring_memory));
    if (memory < 0)
        return memory;
    outbound->ring.memory = memory_map_shared(memory, sizeof(struct ring_memory));
    int error = -ENOMEM;
    if (outbound->ring.memory) {
        /* Until the receiver says otherwise. */
        atomic_store(&outbound->ring.memory->interests, UINT64_MAX);
        struct greeting greeting = {.ring = name_of(outbound),
                                    .link = (uint16_t)local->hca->settings.link,
                                    .node = local->hca->node,
                                    .token_address = (uintptr_t)&local->node->token,
                                    .token = local->node->token};
        error =
            rendezvous_send(outbound->callee->watch.fd, &greeting, sizeof(greeting), &memory, 1);
    }
    fd_close(memory);
    /* Linux bounds the descriptors that a user has on their way, and receivers are taking them. */
    return error == -ETOOMANYREFS ? -EAGAIN : error;
}

static void ring_again(struct timer *timer, uint64_t now)
{
    (void)now;
    calling_ring_bell(container_of(timer, struct outbound, bell_retry));
}

static int make_outbound(struct local *local, uint32_t lane, struct callee *callee,
                         struct outbound **result)
{
    struct outbound *outbound =
        aligned_alloc(2 * CACHE_LINE, align_up(sizeof(*outbound), 2 * CACHE_LINE));
    if (!outbound)
        return refuse(ENOMEM, "there is no memory for another peer");
    *outbound = (struct outbound){.next_of_node = local->outbounds_of[callee->node],
                                  .lane = lane,
                                  .node = callee->node,
                                  .pid = callee->pid,
                                  .local = local,
                                  .callee = callee,
                                  .bell_retry.fire = ring_again};
    list_init(&outbound->line);
    list_init(&outbound->backlog);
    int error = greet(outbound);
    if (error) {
        free_outbound(outbound, false);
        return error;
    }
    list_append(&local->outbounds, &outbound->link);
    local->outbounds_of[callee->node] = *result = outbound;
    retiring_schedule(local);
    return 0;
}

COLD int calling_connect(struct local *local, uint32_t lane, struct outbound **result)
{
    struct local_node *owner = local->node;
    uint32_t node = lane_node(lane);
    if (node < NODE_FIRST || node > NODE_LAST)
        return explain_absence(local->hca, node, -ECONNREFUSED);
    lock_acquire(&owner->calling);
    int error = owner->callees[node] ? 0 : call(owner, node);
    struct callee *callee = owner->callees[node];
    lock_release(&owner->calling);
    if (!error)
        error = make_outbound(local, lane, callee, result);
    /* The node has hung up. Once that has been seen, another process may answer there. */
    if (error == -EPIPE || error == -ECONNRESET)
        return -EAGAIN;
    if (!error && node == local->hca->node && lock_is_held(&hca_control(local->hca)->own_lock))
        accepting_catch_up(owner);
    return error;
}

void calling_ring_bell(struct outbound *outbound)
{
    struct local *local = outbound->local;
    struct ring_name name = name_of(outbound);
    int error = rendezvous_send(outbound->callee->watch.fd, &name, sizeof(name), NULL, 0);
    /* The bells that fill the socket may all be for other rings. */
    if (error == -EAGAIN || is_shortage(error))
        timer_start(&local->engine->timers, &outbound->bell_retry,
                    hca_now(local->hca) + BELL_RETRY);
}

bool calling_retire(struct outbound *outbound)
{
    struct farewell farewell = {.ring = name_of(outbound)};
    if (rendezvous_send(outbound->callee->watch.fd, &farewell, sizeof(farewell), NULL, 0) < 0)
        return false;
    drop_outbound(outbound, false);
    return true;
}

void calling_hang_up_on_self(struct local_node *node)
{
    uint32_t own = node->hca->node;
    for_each_local (local, node)
        if (local->outbounds_of[own])
            return;
    if (node->callees[own])
        drop_callee(node->callees[own], false);
}

void calling_close(struct local_node *node, bool forked)
{
    for (uint32_t i = NODE_FIRST; i <= NODE_LAST; i++)
        if (node->callees[i])
            drop_callee(node->callees[i], forked);
}
