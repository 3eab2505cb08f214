/* Meeting and losing other processes. A sender calls the receiver's node and passes it a ring,
 * without waiting for an answer. The socket then serves as the bell, and its hang-up as the news
 * of a death. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/node.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/memory.h"
#include "os/rendezvous.h"
#include "os/system.h"
#include "transport/local/state.h"

#define BELL_RETRY (20 * MILLISECOND)

static void close_watch(struct local *local, struct watch *watch)
{
    loop_unwatch(&local->hca->loop, watch);
    fd_close(watch->fd);
}

static void unmap(struct ring *ring)
{
    if (ring->memory)
        munmap(ring->memory, sizeof(*ring->memory));
}

static void drop_outbound(struct outbound *outbound, bool forked)
{
    struct local *local = outbound->local;
    if (!forked) {
        local->link.ops->flush(&local->link);
        close_watch(local, &outbound->watch);
        unmap(&outbound->ring);
    }
    timer_stop(&local->hca->timers, &outbound->bell_retry);
    local->by_node[outbound->node] = NULL;
    list_remove(&outbound->link);
    free(outbound->grants);
    free(outbound->seals);
    free(outbound);
}

void peers_drop_inbound(struct inbound_ring *inbound)
{
    grants_end(inbound);
    close_watch(inbound->local, &inbound->watch);
    unmap(&inbound->ring);
    list_remove(&inbound->link);
    free(inbound);
}

static bool has_inbound(const struct local *local, uint32_t node)
{
    list_for_each (struct inbound_ring, inbound, &local->inbounds, link)
        if (inbound->node == node)
            return true;
    return false;
}

/* Of the two hang-ups, the later one reports the death, when all that was sent has been read. */
static void report_death(struct local *local, uint32_t node)
{
    if (local->on_death && !local->by_node[node] && !has_inbound(local, node))
        local->on_death(local->death_argument, node);
}

static void outbound_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct outbound *outbound = container_of(watch, struct outbound, watch);
    struct local *local = outbound->local;
    uint32_t node = outbound->node;
    char refusal[CAUSE_SIZE];
    ssize_t length = rendezvous_receive(watch->fd, refusal, sizeof(refusal), NULL, 0);
    /* A socket closed with unread bells reports that first, and then what was sent to us. */
    if (length == -ECONNRESET)
        length = rendezvous_receive(watch->fd, refusal, sizeof(refusal), NULL, 0);
    if (length == -EAGAIN || is_shortage((int)length))
        return;
    bool refused = length > 0 || length == -EPROTO;
    if (length > 0)
        cause_set("%.*s", (int)length, refusal);
    if (refused)
        explain("pid %d refused this process", outbound->pid);
    drop_outbound(outbound, false);
    if (!refused) {
        acceptor_serve(&local->own.acceptor);
        report_death(local, node);
    }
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
        struct greeting greeting = {.node = local->hca->node,
                                    .link = local->hca->settings.link,
                                    .token_address = (uintptr_t)&local->token,
                                    .token = local->token};
        error = rendezvous_send(outbound->watch.fd, &greeting, sizeof(greeting), &memory, 1);
    }
    fd_close(memory);
    return error;
}

static int explain_absence(const struct local *local, uint32_t node, int error)
{
    if (error == -ECONNREFUSED)
        cause_set("no process of user %u in fabric \"%s\" has the numbers %#x to %#x: the peer has "
                  "exited, or is of another user or fabric",
                  geteuid(), local->hca->settings.fabric, node << NODE_SHIFT,
                  ((node + 1) << NODE_SHIFT) - 1);
    return error;
}

static void ring_again(struct timer *timer, uint64_t now)
{
    (void)now;
    peers_ring_bell(container_of(timer, struct outbound, bell_retry));
}

COLD int peers_connect(struct local *local, uint32_t node, struct outbound **result)
{
    if (node < NODE_FIRST || node > NODE_LAST)
        return explain_absence(local, node, -ECONNREFUSED);
    pid_t pid;
    int fd = node_connect(local->hca, node, &pid);
    if (fd < 0)
        return explain_absence(local, node, fd);
    struct outbound *outbound = calloc(1, sizeof(*outbound));
    if (!outbound) {
        fd_close(fd);
        return refuse(ENOMEM, "there is no memory for another peer");
    }
    outbound->local = local;
    outbound->node = node;
    outbound->pid = pid;
    outbound->bell_retry.fire = ring_again;
    outbound->watch = (struct watch){.fd = fd, .ready = outbound_ready};
    int error = greet(outbound);
    if (!error)
        error = loop_watch(&local->hca->loop, &outbound->watch, EPOLLIN);
    if (error) {
        drop_outbound(outbound, false);
        return error;
    }
    list_append(&local->outbounds, &outbound->link);
    local->by_node[node] = *result = outbound;
    if (node == local->hca->node)
        acceptor_serve(&local->own.acceptor);
    return 0;
}

void peers_ring_bell(struct outbound *outbound)
{
    struct hca *hca = outbound->local->hca;
    /* If the socket is full, the bell is already ringing. */
    if (send(outbound->watch.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && is_shortage(-errno))
        timer_start(&hca->timers, &outbound->bell_retry, hca_now(hca) + BELL_RETRY);
}

static bool check_greeting(const struct local *local, const struct greeting *greeting,
                           ssize_t length, int memory)
{
    if (length != sizeof(*greeting))
        cause_set("the greeting has %zd bytes", length);
    else if (greeting->link != local->hca->settings.link)
        cause_set("the two run with different --link options");
    else if (greeting->node < NODE_FIRST || greeting->node > NODE_LAST)
        cause_set("the greeting names node %u", greeting->node);
    else if (memory < 0)
        cause_set("pid %d has no descriptor left for shared memory", getpid());
    else
        return true;
    return false;
}

static void welcome(struct inbound_ring *inbound, const struct greeting *greeting)
{
    struct local *local = inbound->local;
    struct ring_memory *memory = inbound->ring.memory;
    inbound->node = greeting->node;
    inbound->token_address = greeting->token_address;
    inbound->token = greeting->token;
    inbound->epoch = system_random();
    atomic_store(&memory->epoch, inbound->epoch);
    atomic_store(&memory->interests, inbound->by_shared_node ? 0 : local->interests);
    atomic_store(&memory->can_pull, references_probe(inbound));
    atomic_store(&memory->wishes, local_wishes(local));
    /* The program may be the one that accepted, and the ring may have something in it. */
    if (local->hca->loop.listening)
        loop_wake(&local->hca->loop);
    list_remove(&inbound->link);
    list_append(&local->inbounds, &inbound->link);
}

static void read_greeting(struct inbound_ring *inbound)
{
    struct greeting greeting = {0};
    int memory;
    ssize_t length = rendezvous_receive(inbound->watch.fd, &greeting, sizeof(greeting), &memory, 1);
    if (length == -EAGAIN || is_shortage((int)length))
        return;
    if (length > 0 && check_greeting(inbound->local, &greeting, length, memory))
        inbound->ring.memory = memory_map_shared(memory, sizeof(struct ring_memory));
    fd_close(memory);
    if (inbound->ring.memory) {
        welcome(inbound, &greeting);
        return;
    }
    if (length > 0 || length == -EPROTO) {
        explain("pid %d was refused", inbound->pid);
        rendezvous_send(inbound->watch.fd, cause_text(), strlen(cause_text()), NULL, 0);
    }
    peers_drop_inbound(inbound);
}

static void inbound_ready(struct watch *watch, uint32_t events)
{
    struct inbound_ring *inbound = container_of(watch, struct inbound_ring, watch);
    struct local *local = inbound->local;
    uint32_t node = inbound->node;
    char bell;
    if (!inbound->ring.memory) {
        read_greeting(inbound);
    } else if (events & (EPOLLHUP | EPOLLERR) || recv(watch->fd, &bell, 1, MSG_DONTWAIT) == 0) {
        receiving_drain(inbound);
        peers_drop_inbound(inbound);
        report_death(local, node);
    }
}

static int adopt(struct listener *listener, int fd, pid_t pid)
{
    struct local *local = listener->local;
    struct inbound_ring *inbound = calloc(1, sizeof(*inbound));
    if (!inbound) {
        fd_close(fd);
        return refuse(ENOMEM, "there is no memory for another peer");
    }
    inbound->local = local;
    inbound->pid = pid;
    inbound->by_shared_node = listener != &local->own;
    inbound->watch = (struct watch){.fd = fd, .ready = inbound_ready};
    list_append(&local->strangers, &inbound->link);
    int error = loop_watch(&local->hca->loop, &inbound->watch, EPOLLIN);
    if (error)
        peers_drop_inbound(inbound);
    else
        read_greeting(inbound);
    return error;
}

static int admit(struct acceptor *acceptor)
{
    pid_t pid;
    int fd = rendezvous_accept(acceptor->watch.fd, &pid);
    return fd < 0 ? fd : adopt(container_of(acceptor, struct listener, acceptor), fd, pid);
}

int peers_listen(struct local *local, struct listener *listener, uint32_t node, int fd)
{
    *listener = (struct listener){
        .local = local, .node = node, .acceptor = {.admit = admit, .caller = "a peer"}};
    int error = acceptor_open(&listener->acceptor, local->hca, fd);
    if (!error)
        list_append(&local->listeners, &listener->link);
    return error;
}

static void stop_listening(struct listener *listener, bool forked)
{
    struct local *local = listener->local;
    if (!forked)
        acceptor_close(&listener->acceptor);
    list_remove(&listener->link);
    if (listener != &local->own)
        free(listener);
}

int local_share_node(struct local *local, uint32_t node, int fd)
{
    if (fd < 0) {
        list_for_each (struct listener, listener, &local->listeners, link)
            if (listener->node == node)
                stop_listening(listener, false);
        return 0;
    }
    struct listener *listener = malloc(sizeof(*listener));
    if (!listener)
        return refuse(ENOMEM, "there is no memory for another XRC domain");
    int error = peers_listen(local, listener, node, fd);
    if (error)
        free(listener);
    return error;
}

static void drop_inbounds(struct list *inbounds, bool forked)
{
    for (struct list *node; (node = list_pop(inbounds));) {
        struct inbound_ring *inbound = container_of(node, struct inbound_ring, link);
        if (forked)
            free(inbound);
        else
            peers_drop_inbound(inbound);
    }
}

void peers_close(struct local *local, bool forked)
{
    list_for_each (struct outbound, outbound, &local->outbounds, link)
        drop_outbound(outbound, forked);
    drop_inbounds(&local->inbounds, forked);
    drop_inbounds(&local->strangers, forked);
    list_for_each (struct listener, listener, &local->listeners, link)
        stop_listening(listener, forked);
}
