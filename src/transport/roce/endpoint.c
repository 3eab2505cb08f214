#include <errno.h>
#include <sys/mman.h>

#include "diagnostics/explain.h"
#include "transport/roce/state.h"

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
