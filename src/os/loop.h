/* What an engine waits for: descriptors, and sources of traffic that are polled. Either the
 * program's own calls or the background thread run it, always under the engine's lock. The loops
 * of the other engines hang in that of the control engine, which the background thread sleeps on.
 */
#pragma once

#include <stdatomic.h>
#include <sys/epoll.h>

#include "base/list.h"

struct watch {
    int fd;
    /* False: the background thread calls `ready` whenever the descriptor is. True, for busy
     * sockets: it does so only while the program is not polling, so a poller must look at them too.
     */
    bool polled;
    /* `ready` needs only the lock of the loop's own engine, as it does if `polled`. In the control
     * engine's loop the others are called between the loop's `guard` and `unguard`. */
    bool unguarded;
    void (*ready)(struct watch *watch, uint32_t events);
};

struct poller {
    struct list link;
    /* Handles a batch of what has arrived, without blocking. Returns whether there was any. */
    bool (*poll)(struct poller *poller);
    /* Optional. With `on`, nobody may poll from now on: have traffic make a watch ready. */
    void (*listen)(struct poller *poller, bool on);
    /* Optional. The program has been polling in vain for some microseconds. */
    void (*stalled)(struct poller *poller);
    /* Polling costs a system call, so it is skipped before a receive is posted. */
    bool costly;
};

/* Events that are being dispatched. */
struct loop_batch {
    struct epoll_event *events;
    int count;
    struct loop_batch *outer;
};

struct loop {
    int fd;        /* An epoll set of the other watches, and of polled_fd while listening. */
    int polled_fd; /* An epoll set of the polled watches. */
    int wake_fd;   /* Only a loop without a parent has one. */
    uint32_t polled_count;
    atomic_bool listening; /* Written under the lock. */
    atomic_bool called;    /* The background thread is to serve it. Any thread sets this. */
    atomic_bool sweep_due; /* The next poll is to look at quiet peers too. Any thread sets this. */
    bool program_sleeps;   /* It has waited for an event, and so asks for bells by itself. */
    struct list pollers;
    struct loop_batch *batch;
    atomic_uint polls;        /* By the program. Written under the lock, read without. */
    uint32_t polls_at_listen; /* `polls` when the program last said that it would sleep. */
    /* Set by a link whose QPs wait in line for a slow peer. Until then, or until a polled watch is
     * ready, polling is of no use to them. */
    uint64_t answer_due;
    _Atomic uint64_t dozing_until; /* A polling thread will be back by then: see loop_doze. */
    struct loop *parent;
    struct watch in_parent;
    void (*guard)(struct loop *loop), (*unguard)(struct loop *loop); /* Optional. */
};

static inline unsigned loop_polls(const struct loop *loop)
{
    return atomic_load_explicit(&loop->polls, memory_order_relaxed);
}

static inline bool loop_is_listening(const struct loop *loop)
{
    return atomic_load_explicit(&loop->listening, memory_order_relaxed);
}

static inline void loop_ask_for_sweep(struct loop *loop)
{
    atomic_store_explicit(&loop->sweep_due, true, memory_order_relaxed);
}

/* Whether there is a background thread to take over from the program. */
static inline bool loop_is_served(const struct loop *loop)
{
    return (loop->parent ? loop->parent : loop)->wake_fd >= 0;
}

/* Enough for pollers. Watches need loop_open too, which a loop with a parent does by itself. */
void loop_init(struct loop *loop, struct loop *parent);
int loop_open(struct loop *loop);
void loop_close(struct loop *loop);

/* Starts watching for level-triggered epoll `events`, or changes them. */
int loop_watch(struct loop *loop, struct watch *watch, uint32_t events);

/* Changes `polled` of a watch for EPOLLIN. If that fails, it is watched as before. */
int loop_set_polled(struct loop *loop, struct watch *watch, bool polled);

/* Call before closing the descriptor. Safe inside any watch's `ready`. */
void loop_unwatch(struct loop *loop, struct watch *watch);

void loop_add_poller(struct loop *loop, struct poller *poller);
void loop_remove_poller(struct poller *poller);

/* Runs every poller once. Returns whether any found work. */
bool loop_poll(struct loop *loop);

/* Runs the pollers that are not costly. */
bool loop_poll_cheaply(struct loop *loop);

/* Calls `ready` on the watches that are. Returns whether any was. */
bool loop_dispatch(struct loop *loop);

/* The same for the polled watches alone: what a poller with many sockets does. */
bool loop_dispatch_polled(struct loop *loop);

/* Sets whether traffic wakes the background thread. Poll once more after turning that on. */
void loop_listen(struct loop *loop, bool on);

void loop_stalled(struct loop *loop);

/* Waits, without the lock, for a watch or loop_wake. Returns false if `timeout` passed first. */
bool loop_wait(const struct loop *loop, uint64_t timeout);

/* For a polling thread on a crowded core, without the lock: sleeps until a polled watch is ready,
 * or for some of the time up to `until`. The background thread goes on napping meanwhile. Returns
 * false at once if that time has come. */
bool loop_doze(struct loop *loop, uint64_t until);

/* Has the background thread serve this loop. It needs no lock. */
void loop_wake(struct loop *loop);

/* Only ends the loop_wait of a loop without a parent. */
void loop_interrupt(const struct loop *loop);
