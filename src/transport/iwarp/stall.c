#include "transport/iwarp/stall.h"

#include <errno.h>

#include "core/observe.h"
#include "protocol/iwarp/faults.h"
#include "transport/iwarp/tcp.h"
#include "wire/path.h"

/* Far shorter than TCP's own, so that a test need not wait for minutes. */
#define RETRANSMISSION (20 * MILLISECOND)
#define TRIES          50

static void resume(struct timer *timer, uint64_t now);

static bool stand_still(struct iwarp_connection *connection, uint64_t time)
{
    struct hca *hca = connection->iwarp->hca;
    connection->stall.fire = resume;
    timer_start(&hca_control(hca)->timers, &connection->stall, hca_now(hca) + time);
    return true;
}

void stall_learn_peer(struct iwarp_connection *connection)
{
    struct cm_address local, remote;
    struct stream *stream = &connection->stream;
    if (gid_is_zero(&stream->faults.peer) && tcp_addresses(connection->watch.fd, &local, &remote))
        stream->faults.peer = gid_from_ip(&remote.ip);
}

static bool is_cut(struct iwarp_connection *connection)
{
    stall_learn_peer(connection);
    return stream_is_cut(&connection->stream);
}

bool stall_before_sending(struct iwarp_connection *connection)
{
    struct stream_faults *faults = &connection->stream.faults;
    if (is_cut(connection) || faults->lost)
        return stand_still(connection, RETRANSMISSION);
    uint64_t delay = faults->delay;
    faults->delay = 0;
    return delay > 0 && stand_still(connection, delay);
}

bool stall_before_receiving(struct iwarp_connection *connection)
{
    char byte;
    return recv(connection->watch.fd, &byte, 1, MSG_PEEK) >= 0 && is_cut(connection) &&
           stand_still(connection, RETRANSMISSION);
}

static void resume(struct timer *timer, uint64_t now)
{
    (void)now;
    struct iwarp_connection *connection = container_of(timer, struct iwarp_connection, stall);
    struct stream *stream = &connection->stream;
    if (stream->qp && stream->faults.lost)
        observe_retry(stream->qp, false);
    if (!stream->hca->faults || !(is_cut(connection) || stream_loses_again(stream))) {
        stream->faults.lost = false;
        connection->stall_tries = 0;
        connection_progress(connection);
    } else if (++connection->stall_tries < TRIES || stream->hca->settings.patient) {
        stand_still(connection, RETRANSMISSION);
    } else {
        connection->serving = true;
        stream_lost(stream, ETIMEDOUT);
        connection->serving = false;
        connection_drop(connection);
    }
}
