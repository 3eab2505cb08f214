/* Taking other processes' calls: the rings that they pass, their bells and their hang-ups. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"
#include "os/system.h"
#include "transport/local/state.h"

/* A greeting, a bell and a farewell for every ring that one process can have to another. */
#define MOST_MESSAGES (3 * ENGINE_COUNT * ENGINE_COUNT)

static void drop_inbound(struct inbound_ring *inbound, bool forked)
{
    if (!forked) {
        grants_end(inbound);
        munmap(inbound->ring.memory, sizeof(struct ring_memory));
    }
    struct inbound_ring **place = &inbound->local->inbounds_of[inbound->node];
    while (*place != inbound)
        place = &(*place)->next_of_node;
    *place = inbound->next_of_node;
    poller_forget(inbound);
    list_remove(&inbound->link);
    list_remove(&inbound->caller_link);
    free(inbound);
}

static void drop_caller(struct caller *caller, bool forked)
{
    list_for_each (struct inbound_ring, inbound, &caller->rings, caller_link)
        drop_inbound(inbound, forked);
    if (!forked) {
        loop_unwatch(&hca_control(caller->owner->hca)->loop, &caller->watch);
        fd_close(caller->watch.fd);
    }
    list_remove(&caller->link);
    free(caller);
}

void accepting_drop(struct caller *caller)
{
    drop_caller(caller, false);
}

void accepting_cut_off(struct inbound_ring *inbound)
{
    inbound->broken = true;
    poller_forget(inbound);
    shutdown(inbound->caller->watch.fd, SHUT_RDWR);
}

void accepting_report_death(struct local_node *node, uint32_t number)
{
    if (!node->on_death || number == 0 || number == node->hca->node || node->callees[number])
        return;
    list_for_each (const struct caller, caller, &node->callers, link)
        if (caller->node == number)
            return;
    node->on_death(node->death_argument, number);
}

static struct inbound_ring *find_ring(const struct caller *caller, struct ring_name name)
{
    list_for_each (struct inbound_ring, inbound, &caller->rings, caller_link)
        if (!inbound->retired && lane_engine(inbound->lane) == name.from_engine &&
            inbound->local->engine->index == name.to_engine)
            return inbound;
    return NULL;
}

static bool check_greeting(const struct caller *caller, const struct greeting *greeting,
                           ssize_t length)
{
    if (length != sizeof(*greeting))
        cause_set("the greeting has %zd bytes", length);
    else if (greeting->link != caller->owner->hca->settings.link)
        cause_set("the two run with different --link options");
    else if (greeting->node < NODE_FIRST || greeting->node > NODE_LAST ||
             (caller->node && greeting->node != caller->node))
        cause_set("the greeting names node %u", greeting->node);
    else if (greeting->ring.from_engine >= ENGINE_COUNT ||
             greeting->ring.to_engine >= ENGINE_COUNT || find_ring(caller, greeting->ring))
        cause_set("the greeting names a ring that cannot be");
    else
        return true;
    return false;
}

/* A ring may lead to an engine that has had no QP yet. */
static struct local *local_for(struct local_node *node, uint32_t index)
{
    struct hca *hca = node->hca;
    if (!node->engines[index] && hca->ops->transport_on)
        hca->ops->transport_on(&node->engines[0]->ib->transport,
                               engines_start(&hca->engines, index));
    else if (!node->engines[index])
        cause_set("pid %d has no engine %u", getpid(), index);
    return node->engines[index];
}

static void welcome(struct inbound_ring *inbound)
{
    struct local *local = inbound->local;
    struct ring_memory *memory = inbound->ring.memory;
    inbound->epoch = system_random();
    atomic_store(&memory->epoch, inbound->epoch);
    atomic_store(&memory->interests, inbound->by_shared_node ? 0 : local->node->interests);
    atomic_store(&memory->can_pull, references_probe(inbound));
    inbound->next_of_node = local->inbounds_of[inbound->node];
    local->inbounds_of[inbound->node] = inbound;
    list_append(&local->inbounds, &inbound->link);
    list_append(&inbound->caller->rings, &inbound->caller_link);
    poller_wake(inbound);
    /* The ring may have something in it already. */
    loop_wake(&local->engine->loop);
}

/* Returns false, with a cause, if something has run out. */
static bool adopt_ring(struct caller *caller, const struct greeting *greeting, int memory)
{
    if (memory < 0) {
        cause_set("pid %d has no descriptor left for shared memory", getpid());
        return false;
    }
    struct local *local = local_for(caller->owner, greeting->ring.to_engine);
    if (!local)
        return false;
    struct inbound_ring *inbound =
        aligned_alloc(2 * CACHE_LINE, align_up(sizeof(*inbound), 2 * CACHE_LINE));
    if (!inbound) {
        cause_set("there is no memory for another peer");
        return false;
    }
    *inbound =
        (struct inbound_ring){.ring.memory = memory_map_shared(memory, sizeof(struct ring_memory)),
                              .by_shared_node = caller->by_shared_node,
                              .local = local,
                              .caller = caller,
                              .lane = lane_make(greeting->node, greeting->ring.from_engine),
                              .node = greeting->node,
                              .pid = caller->pid,
                              .token_address = greeting->token_address,
                              .token = greeting->token};
    if (!inbound->ring.memory) {
        free(inbound);
        return false;
    }
    caller->node = greeting->node;
    welcome(inbound);
    return true;
}

static void send_refusal(const struct caller *caller, struct ring_name ring, bool final)
{
    struct refusal refusal = {.ring = ring, .final = final};
    size_t length = strnlen(cause_text(), sizeof(refusal.cause));
    memcpy(refusal.cause, cause_text(), length);
    explain("pid %d was refused", caller->pid);
    rendezvous_send(caller->watch.fd, &refusal, offsetof(struct refusal, cause) + length, NULL, 0);
}

static void hang_up(struct caller *caller)
{
    struct local_node *node = caller->owner;
    uint32_t number = caller->node;
    bool broken = false;
    list_for_each (struct inbound_ring, inbound, &caller->rings, caller_link)
        broken |= inbound->broken;
    list_for_each (struct inbound_ring, inbound, &caller->rings, caller_link)
        receiving_drain(inbound);
    accepting_drop(caller);
    if (!broken)
        accepting_report_death(node, number);
}

/* A bell is most of what comes, and troubles no engine but its ring's. */
static void take_bell(const struct caller *caller, struct ring_name name)
{
    struct inbound_ring *inbound = find_ring(caller, name);
    if (!inbound)
        return;
    struct engine *engine = inbound->local->engine;
    engine_lock(engine);
    poller_wake(inbound);
    engine_unlock(engine);
    /* The control engine is in its turn now. A second one would find that the program has not
     * polled since, and so have every message ring a bell. */
    if (engine != hca_control(caller->owner->hca))
        engine->loop.called = true;
}

/* The ring may be in use further up the stack, so it goes later. */
static void take_farewell(const struct caller *caller, struct ring_name name)
{
    struct local_node *node = caller->owner;
    struct inbound_ring *inbound = find_ring(caller, name);
    if (!inbound)
        return;
    inbound->retired = node->has_retired = true;
    retiring_schedule(node->engines[0]);
}

void accepting_drop_retired(struct local_node *node)
{
    node->has_retired = false;
    list_for_each (struct caller, caller, &node->callers, link)
        list_for_each (struct inbound_ring, inbound, &caller->rings, caller_link)
            if (inbound->retired && !inbound->broken)
                drop_inbound(inbound, false);
}

/* Takes one message. Returns whether there was one, and the caller is still there. A hang-up is
 * left for the loop unless `from_loop`, since its rings may be in use further up the stack. */
static bool take_message(struct caller *caller, bool from_loop)
{
    struct hca *hca = caller->owner->hca;
    struct greeting greeting = {0};
    int memory;
    ssize_t length = rendezvous_receive(caller->watch.fd, &greeting, sizeof(greeting), &memory, 1);
    if (length == -EAGAIN || is_shortage((int)length))
        return false;
    if (length == sizeof(greeting.ring) || length == sizeof(struct farewell)) {
        fd_close(memory);
        (length == sizeof(struct farewell) ? take_farewell : take_bell)(caller, greeting.ring);
        if (!from_loop)
            loop_interrupt(&hca_control(hca)->loop);
        return true;
    }
    hca_lock(hca);
    bool valid = length > 0 && check_greeting(caller, &greeting, length);
    if (valid ? !adopt_ring(caller, &greeting, memory) : length > 0 || length == -EPROTO)
        send_refusal(caller, greeting.ring, !valid);
    fd_close(memory);
    if (!valid && from_loop)
        hang_up(caller);
    else if (!valid)
        shutdown(caller->watch.fd, SHUT_RDWR);
    hca_unlock(hca);
    return valid;
}

static void caller_ready(struct watch *watch, uint32_t events)
{
    struct caller *caller = container_of(watch, struct caller, watch);
    uint32_t limit = events & (EPOLLHUP | EPOLLERR) ? MOST_MESSAGES : 1;
    while (limit-- > 0 && take_message(caller, true))
        continue;
}

static void take_waiting(struct caller *caller)
{
    for (uint32_t i = 0; i < MOST_MESSAGES && take_message(caller, false); i++)
        continue;
}

static int admit(struct acceptor *acceptor)
{
    struct listener *listener = container_of(acceptor, struct listener, acceptor);
    struct local_node *node = listener->owner;
    pid_t pid;
    int fd = rendezvous_accept(acceptor->watch.fd, &pid);
    if (fd < 0)
        return fd;
    struct caller *caller = malloc(sizeof(*caller));
    if (!caller) {
        fd_close(fd);
        return refuse(ENOMEM, "there is no memory for another peer");
    }
    *caller = (struct caller){.owner = node,
                              .pid = pid,
                              .by_shared_node = listener != &node->own,
                              .watch = {.fd = fd, .unguarded = true, .ready = caller_ready}};
    list_init(&caller->rings);
    list_append(&node->callers, &caller->link);
    int error = loop_watch(&hca_control(node->hca)->loop, &caller->watch, EPOLLIN);
    if (error)
        accepting_drop(caller);
    else
        take_waiting(caller);
    return error;
}

void accepting_catch_up(struct local_node *node)
{
    hca_lock(node->hca);
    acceptor_serve(&node->own.acceptor);
    /* The first message of a caller may have come after its call, and our own come at any time. */
    list_for_each (struct caller, caller, &node->callers, link)
        if (caller->node == 0 || caller->node == node->hca->node)
            take_waiting(caller);
    hca_unlock(node->hca);
}

int accepting_listen(struct local_node *node, struct listener *listener, uint32_t number, int fd)
{
    *listener = (struct listener){
        .owner = node, .node = number, .acceptor = {.admit = admit, .caller = "a peer"}};
    int error = acceptor_open(&listener->acceptor, node->hca, fd);
    if (!error)
        list_append(&node->listeners, &listener->link);
    return error;
}

static void stop_listening(struct listener *listener, bool forked)
{
    if (!forked)
        acceptor_close(&listener->acceptor);
    list_remove(&listener->link);
    if (listener != &listener->owner->own)
        free(listener);
}

int local_share_node(struct local *local, uint32_t number, int fd)
{
    if (fd < 0) {
        list_for_each (struct listener, listener, &local->node->listeners, link)
            if (listener->node == number)
                stop_listening(listener, false);
        return 0;
    }
    struct listener *listener = malloc(sizeof(*listener));
    if (!listener)
        return refuse(ENOMEM, "there is no memory for another XRC domain");
    int error = accepting_listen(local->node, listener, number, fd);
    if (error)
        free(listener);
    return error;
}

void accepting_close(struct local_node *node, bool forked)
{
    list_for_each (struct caller, caller, &node->callers, link)
        drop_caller(caller, forked);
    list_for_each (struct listener, listener, &node->listeners, link)
        stop_listening(listener, forked);
}
