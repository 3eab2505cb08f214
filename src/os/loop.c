#include "os/loop.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cause.h"
#include "os/fd.h"
#include "os/system.h"

#define BATCH 64

#define LONGEST_DOZE (40 * MILLISECOND)

void loop_init(struct loop *loop, struct loop *parent)
{
    *loop = (struct loop){.fd = -1, .polled_fd = -1, .wake_fd = -1, .parent = parent};
    list_init(&loop->pollers);
}

/* In loop->fd, the loop's own two descriptors are told from watches by their addresses. */
static int control(const struct loop *loop, int operation, int *fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = fd};
    return epoll_ctl(loop->fd, operation, *fd, &event);
}

static void child_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    container_of(watch, struct loop, in_parent)->called = true;
}

/* Gives the background thread a way to hear of the loop. */
static bool attach(struct loop *loop)
{
    if (!loop->parent) {
        loop->wake_fd = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        return loop->wake_fd >= 0 && control(loop, EPOLL_CTL_ADD, &loop->wake_fd, EPOLLIN) == 0;
    }
    loop->in_parent = (struct watch){.fd = loop->fd, .unguarded = true, .ready = child_ready};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = &loop->in_parent};
    return epoll_ctl(loop->parent->fd, EPOLL_CTL_ADD, loop->fd, &event) == 0;
}

int loop_open(struct loop *loop)
{
    loop->fd = fd_keep(epoll_create1(EPOLL_CLOEXEC));
    if (loop->fd >= 0)
        loop->polled_fd = fd_keep(epoll_create1(EPOLL_CLOEXEC));
    if (loop->polled_fd >= 0 && control(loop, EPOLL_CTL_ADD, &loop->polled_fd, 0) == 0 &&
        attach(loop))
        return 0;
    int error = refuse_errno("opening the device's event descriptors");
    loop_close(loop);
    return error;
}

void loop_close(struct loop *loop)
{
    fd_close(loop->fd);
    fd_close(loop->polled_fd);
    fd_close(loop->wake_fd);
    loop->fd = loop->polled_fd = loop->wake_fd = -1;
}

static void update_polled_set(struct loop *loop)
{
    control(loop, EPOLL_CTL_MOD, &loop->polled_fd, loop->listening ? EPOLLIN : 0);
}

int loop_watch(struct loop *loop, struct watch *watch, uint32_t events)
{
    int error = loop->parent && loop->fd < 0 ? loop_open(loop) : 0;
    if (error)
        return error;
    int set = watch->polled ? loop->polled_fd : loop->fd;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(set, EPOLL_CTL_ADD, watch->fd, &event) == 0) {
        if (watch->polled && loop->polled_count++ == 0)
            update_polled_set(loop);
        return 0;
    }
    if (errno == EEXIST && epoll_ctl(set, EPOLL_CTL_MOD, watch->fd, &event) == 0)
        return 0;
    return refuse_errno("epoll_ctl");
}

void loop_unwatch(struct loop *loop, struct watch *watch)
{
    int set = watch->polled ? loop->polled_fd : loop->fd;
    if (epoll_ctl(set, EPOLL_CTL_DEL, watch->fd, NULL) == 0 && watch->polled)
        loop->polled_count--;
    for (struct loop_batch *batch = loop->batch; batch; batch = batch->outer)
        for (int i = 0; i < batch->count; i++)
            if (batch->events[i].data.ptr == watch)
                batch->events[i].data.ptr = NULL;
}

int loop_set_polled(struct loop *loop, struct watch *watch, bool polled)
{
    if (watch->polled == polled)
        return 0;
    watch->polled = polled;
    int error = loop_watch(loop, watch, EPOLLIN);
    watch->polled = !polled;
    if (error)
        return error;
    loop_unwatch(loop, watch);
    watch->polled = polled;
    return 0;
}

void loop_add_poller(struct loop *loop, struct poller *poller)
{
    list_append(&loop->pollers, &poller->link);
    if (loop->listening && poller->listen)
        poller->listen(poller, true);
}

void loop_remove_poller(struct poller *poller)
{
    list_remove(&poller->link);
}

bool loop_poll(struct loop *loop)
{
    bool found = false;
    list_for_each (struct poller, poller, &loop->pollers, link)
        found |= poller->poll(poller);
    return found;
}

bool loop_poll_cheaply(struct loop *loop)
{
    bool found = false;
    list_for_each (struct poller, poller, &loop->pollers, link)
        if (!poller->costly)
            found |= poller->poll(poller);
    return found;
}

static void call_watch(struct loop *loop, struct watch *watch, uint32_t events)
{
    bool guarded = loop->guard && !watch->polled && !watch->unguarded;
    if (guarded)
        loop->guard(loop);
    watch->ready(watch, events);
    if (guarded)
        loop->unguard(loop);
}

static bool dispatch(struct loop *loop, int set)
{
    struct epoll_event events[BATCH];
    struct loop_batch batch = {events, epoll_wait(set, events, BATCH, 0), loop->batch};
    loop->batch = &batch;
    for (int i = 0; i < batch.count; i++) {
        void *source = events[i].data.ptr;
        eventfd_t ignored;
        if (source == &loop->wake_fd)
            eventfd_read(loop->wake_fd, &ignored);
        else if (source && source != &loop->polled_fd)
            call_watch(loop, source, events[i].events);
    }
    loop->batch = batch.outer;
    return batch.count > 0;
}

bool loop_dispatch_polled(struct loop *loop)
{
    return loop->polled_count > 0 && dispatch(loop, loop->polled_fd);
}

bool loop_dispatch(struct loop *loop)
{
    bool found = loop->fd >= 0 && dispatch(loop, loop->fd);
    return loop_dispatch_polled(loop) || found;
}

void loop_listen(struct loop *loop, bool on)
{
    if (!on && !loop->listening)
        return;
    bool changed = loop->listening != on;
    atomic_store_explicit(&loop->listening, on, memory_order_relaxed);
    if (changed && loop->polled_count > 0)
        update_polled_set(loop);
    list_for_each (struct poller, poller, &loop->pollers, link)
        if (poller->listen)
            poller->listen(poller, on);
}

void loop_stalled(struct loop *loop)
{
    list_for_each (struct poller, poller, &loop->pollers, link)
        if (poller->stalled)
            poller->stalled(poller);
}

bool loop_wait(const struct loop *loop, uint64_t timeout)
{
    struct pollfd set = {.fd = loop->fd, .events = POLLIN};
    struct timespec limit = {.tv_sec = (time_t)(timeout / SECOND),
                             .tv_nsec = (long)(timeout % SECOND)};
    int ready = ppoll(&set, 1, timeout == NEVER ? NULL : &limit, NULL);
    /* Linux refuses poll to a process that has set RLIMIT_NOFILE to 0, as sandboxes do. */
    if (ready < 0 && errno == EINVAL)
        ready =
            epoll_wait(loop->fd, &(struct epoll_event){0}, 1,
                       timeout == NEVER ? -1 : (int)min_u64(timeout / MILLISECOND + 1, INT_MAX));
    return ready != 0;
}

/* libc's ppoll is a cancellation point, which polling a CQ must not be. */
OUT_OF_LINE bool loop_doze(struct loop *loop, uint64_t until)
{
    uint64_t now = system_now();
    if (now >= until)
        return false;
    struct pollfd set = {.fd = loop->polled_fd, .events = POLLIN};
    struct timespec limit = {.tv_nsec = (long)min_u64(until - now, LONGEST_DOZE)};
    int saved_errno = errno;
    loop->dozing_until = now + 2 * LONGEST_DOZE;
    syscall(SYS_ppoll, &set, 1, &limit, NULL, 0);
    errno = saved_errno;
    return true;
}

void loop_wake(struct loop *loop)
{
    /* The background thread lowers the flag before it serves, so a raised one needs no more. */
    if (!atomic_exchange(&loop->called, true))
        loop_interrupt(loop->parent ? loop->parent : loop);
}

void loop_interrupt(const struct loop *loop)
{
    eventfd_write(loop->wake_fd, 1);
}
