#include "transport/acceptor.h"

#include <errno.h>
#include <poll.h>

#include "diagnostics/explain.h"
#include "transport/node.h"

#define REST (20 * MILLISECOND)

/* Without a descriptor, accepting fails even if nobody calls. */
static bool has_caller(const struct acceptor *acceptor)
{
    return poll(&(struct pollfd){.fd = acceptor->watch.fd, .events = POLLIN}, 1, 0) != 0;
}

void acceptor_serve(struct acceptor *acceptor)
{
    struct hca *hca = acceptor->hca;
    int error = 0;
    /* Enough for every process of a fabric, and a bound on what a flood takes from other work. */
    for (uint32_t count = 0; !error && count < NODE_LAST; count++)
        error = acceptor->admit(acceptor);
    if (!error || error == -EAGAIN || (error == -EMFILE && !has_caller(acceptor)))
        return;
    explain("%s cannot be admitted now", acceptor->caller);
    /* Changing a watch needs no memory, as adding it again would. */
    loop_watch(&hca_control(hca)->loop, &acceptor->watch, 0);
    timer_start(&hca_control(hca)->timers, &acceptor->rest, hca_now(hca) + REST);
}

static void on_caller(struct watch *watch, uint32_t events)
{
    (void)events;
    acceptor_serve(container_of(watch, struct acceptor, watch));
}

static void end_rest(struct timer *timer, uint64_t now)
{
    (void)now;
    struct acceptor *acceptor = container_of(timer, struct acceptor, rest);
    loop_watch(&hca_control(acceptor->hca)->loop, &acceptor->watch, EPOLLIN);
}

int acceptor_open(struct acceptor *acceptor, struct hca *hca, int fd)
{
    acceptor->watch = (struct watch){.fd = fd, .ready = on_caller};
    acceptor->rest = (struct timer){.fire = end_rest};
    int error = loop_watch(&hca_control(hca)->loop, &acceptor->watch, EPOLLIN);
    acceptor->hca = error ? NULL : hca;
    return error;
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor->hca)
        return;
    loop_unwatch(&hca_control(acceptor->hca)->loop, &acceptor->watch);
    timer_stop(&hca_control(acceptor->hca)->timers, &acceptor->rest);
    acceptor->hca = NULL;
}
