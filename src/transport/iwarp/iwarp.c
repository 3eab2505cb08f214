#include "transport/iwarp/iwarp.h"

#include <time.h>

#include "transport/iwarp/connection.h"
#include "transport/iwarp/tcp.h"
#include "wire/path.h"

/* Reading the busiest socket directly saves a system call on each of its messages. Every so many
 * polls ask about all the sockets instead. */
#define POLLS_PER_SWEEP 4

static struct iwarp_connection *connection_of(const struct qp *qp)
{
    return qp->transport_state ? container_of(qp->transport_state, struct iwarp_connection, stream)
                               : NULL;
}

static void destroy(struct qp *qp)
{
    struct iwarp_connection *connection = connection_of(qp);
    if (connection) {
        stream_forget_qp(&connection->stream);
        connection_progress(connection);
    }
}

static void modified(struct qp *qp, enum ibv_qp_state old_state, int mask)
{
    struct iwarp_connection *connection = connection_of(qp);
    if (connection && mask & IBV_QP_RATE_LIMIT)
        pacer_reset(&connection->shaping.pacer);
    if (connection && qp->state != old_state && qp->state != IBV_QPS_RTS) {
        stream_qp_modified(&connection->stream, mask);
        connection_progress(connection);
    }
}

static void progress(struct qp *qp)
{
    struct iwarp_connection *connection = connection_of(qp);
    if (connection)
        connection_progress(connection);
}

static bool poll_sockets(struct poller *poller)
{
    struct iwarp_transport *iwarp = container_of(poller, struct iwarp_transport, poller);
    struct loop *loop = &hca_control(iwarp->hca)->loop;
    if (iwarp->busiest && !loop->listening && ++iwarp->polls % POLLS_PER_SWEEP != 0)
        return connection_poll(iwarp->busiest);
    return loop_dispatch_polled(loop);
}

void iwarp_transport_init(struct iwarp_transport *iwarp, struct hca *hca)
{
    *iwarp = (struct iwarp_transport){
        .transport = {.destroy = destroy, .modified = modified, .progress = progress},
        .hca = hca,
        .poller = {.poll = poll_sockets, .costly = true},
    };
    list_init(&iwarp->connections);
}

void iwarp_transport_deliver(const struct iwarp_transport *iwarp, uint64_t patience)
{
    for (uint64_t before = UINT64_MAX, moved_at = 0;;) {
        uint64_t left = 0, now = hca_now(iwarp->hca);
        list_for_each (const struct iwarp_connection, connection, &iwarp->connections, link)
            left += connection->watch.fd < 0 ? 0 : tcp_undelivered(connection->watch.fd);
        moved_at = left < before ? now : moved_at;
        if (left == 0 || now - moved_at >= patience)
            return;
        before = left;
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
}

void iwarp_transport_disown(struct iwarp_transport *iwarp)
{
    iwarp->poller.link = (struct list){0};
    iwarp->busiest = NULL;
    list_for_each (struct iwarp_connection, connection, &iwarp->connections, link)
        connection_disown(connection);
}

union ibv_gid iwarp_peer(const struct qp *qp)
{
    const struct iwarp_connection *connection = connection_of(qp);
    return connection && connection->endpoint ? gid_from_ip(&connection->endpoint->remote.ip)
                                              : (union ibv_gid){0};
}
