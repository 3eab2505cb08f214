#include <errno.h>
#include <sys/mman.h>

#include "base/invariant.h"
#include "diagnostics/explain.h"
#include "transport/retirement.h"
#include "transport/roce/state.h"

static bool has_socket(const struct endpoint *endpoint)
{
    return endpoint && endpoint->own.watch.fd >= 0;
}

/* The process keeps one socket, which takes the packets of engines that can get none: the port may
 * be crowded, or the process may have become a user who cannot add to it. */
static bool may_give_up_socket(const struct endpoint *endpoint)
{
    struct endpoint **all = endpoint->roce->endpoints;
    for (uint32_t i = 1; i < ENGINE_COUNT; i++)
        if (all[i] != endpoint && has_socket(all[i]))
            return true;
    all[0]->receives = true;
    endpoint_open(all[0]);
    return has_socket(all[0]);
}

static void retire(struct endpoint *endpoint)
{
    struct engine *engine = endpoint->engine;
    if (engine_has_qps(endpoint->hca, engine))
        return;
    /* Packets that a fault has delayed still name their link, even once its rule has gone. */
    if (endpoint->senders[0].congested || endpoint->senders[1].congested ||
        endpoint->ib->delayed.count > 0) {
        endpoints_retire_later(endpoint->roce);
    } else if (!has_socket(endpoint) || may_give_up_socket(endpoint)) {
        endpoint->roce->endpoints[engine->index] = NULL;
        endpoint_destroy(endpoint, false);
        /* Nothing else has descriptors in the loop of a data engine. */
        loop_close(&engine->loop);
    }
}

static void retire_unused(struct timer *timer, uint64_t now)
{
    (void)now;
    struct roce *roce = container_of(timer, struct roce, retirement);
    for (uint32_t i = 1; i < ENGINE_COUNT; i++)
        if (roce->endpoints[i])
            retire(roce->endpoints[i]);
}

void endpoints_retire_later(struct roce *roce)
{
    invariant(engines_all_locked(&roce->hca->engines));
    roce->retirement.fire = retire_unused;
    retirement_schedule(roce->hca, hca_control(roce->hca), &roce->retirement);
}

static void reopen(struct timer *timer, uint64_t now)
{
    (void)now;
    endpoint_open(container_of(timer, struct endpoint, reopening));
}

struct endpoint *endpoint_get(struct roce *roce, struct ib_transport *ib)
{
    struct endpoint *endpoint = roce->endpoints[ib->engine->index];
    if (likely(endpoint))
        return endpoint;
    /* Mapped, not allocated, so that the large buffers cost nothing until they are used. */
    endpoint =
        mmap(NULL, sizeof(*endpoint), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (endpoint == MAP_FAILED) {
        refuse_errno("mmap");
        return NULL;
    }
    endpoint->link.ops = &roce_link_ops;
    list_init(&endpoint->link.waiting);
    congestion_init(&endpoint->congestion, &endpoint->link, ib);
    endpoint->roce = roce;
    endpoint->ib = ib;
    endpoint->hca = ib->hca;
    endpoint->engine = ib->engine;
    endpoint->reopening.fire = reopen;
    endpoint->own.watch.fd = endpoint->senders[0].watch.fd = endpoint->senders[1].watch.fd = -1;
    inbox_init(&endpoint->inbox, ib->hca->settings.udp_port);
    ib->wire = &endpoint->link;
    return roce->endpoints[ib->engine->index] = endpoint;
}

void endpoint_destroy(struct endpoint *endpoint, bool forked)
{
    if (!forked) {
        congestion_stop(&endpoint->congestion);
        timer_stop(&endpoint->engine->timers, &endpoint->reopening);
        sender_close(&endpoint->senders[0]);
        sender_close(&endpoint->senders[1]);
        steering_close(&endpoint->steering);
        reader_close(&endpoint->own);
    }
    loop_remove_poller(&endpoint->poller);
    endpoint->ib->wire = NULL;
    munmap(endpoint, sizeof(*endpoint));
}

int endpoint_open(struct endpoint *endpoint)
{
    if (endpoint->own.watch.fd >= 0 || !endpoint->receives || endpoint->relayed ||
        !roce_is_open(endpoint->roce))
        return 0;
    int fd = steering_open(&endpoint->steering, endpoint->ib, &endpoint->roce->sharing);
    int error = reader_open(&endpoint->own, endpoint, fd);
    endpoint->relayed = (error == -EUSERS || error == -EADDRINUSE) &&
                        steering_has_node(&endpoint->roce->sharing, endpoint->hca->node);
    if (!error || endpoint->relayed)
        return 0;
    steering_close(&endpoint->steering);
    cause_set("UDP port %u is not open: %s", endpoint->hca->settings.udp_port, cause_text());
    explain("only this host can be reached");
    /* Nothing else would try again in an engine that only waits for packets. */
    timer_start(&endpoint->engine->timers, &endpoint->reopening,
                hca_now(endpoint->hca) + REOPENING_INTERVAL);
    return error;
}
