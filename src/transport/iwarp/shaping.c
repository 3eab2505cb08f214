#include "transport/iwarp/shaping.h"

#include <errno.h>
#include <sys/socket.h>

#include "transport/iwarp/connection.h"

/* One write takes about this long on the link, unless it is as small as a packet. */
#define WRITE_TIME     (50 * MICROSECOND)
#define SMALLEST_WRITE 1400U
/* What may be on its way, as with the largest window that Linux gives TCP. */
#define LARGEST_WINDOW ((size_t)32 << 20)

/* Bytes of the stream or, if there are none, its end. */
struct arrival {
    struct delayed delayed;
    struct iwarp_connection *connection;
    int error;
    size_t length;
    uint8_t bytes[];
};

static uint32_t size_on_link(const struct iwarp_connection *connection, size_t length)
{
    size_t mss = max_u32(connection->stream.sender.mss, 1);
    return (uint32_t)(length +
                      (length + mss - 1) / mss * hca_rules(connection->iwarp->hca)->overhead);
}

static size_t write_size(uint64_t rate)
{
    return rate ? max_u64(rate / 8 / (SECOND / WRITE_TIME), SMALLEST_WRITE) : SIZE_MAX;
}

/* As with the socket itself, a stream that has no room left has ended. */
static void take(struct iwarp_connection *connection, const uint8_t *bytes, size_t length)
{
    for (size_t part; length > 0 && connection->watch.fd >= 0; bytes += part, length -= part) {
        struct iovec room = stream_input(&connection->stream);
        part = min_u64(length, room.iov_len);
        memmove(room.iov_base, bytes, part);
        connection_take(connection, &room, (ssize_t)part, 0);
    }
}

static void deliver(struct delayed *delayed)
{
    struct arrival *arrival = container_of(delayed, struct arrival, delayed);
    struct iwarp_connection *connection = arrival->connection;
    bool was_serving = connection->serving;
    connection->serving = true;
    if (arrival->length > 0)
        take(connection, arrival->bytes, arrival->length);
    else
        connection_take(connection, NULL, arrival->error ? -1 : 0, arrival->error);
    connection->serving = was_serving;
}

static void settle(struct delay_line *line)
{
    connection_progress(container_of(line, struct iwarp_connection, shaping.arrivals));
}

static void resume(struct pacer *pacer)
{
    connection_progress(container_of(pacer, struct iwarp_connection, shaping.pacer));
}

void shaping_init(struct iwarp_connection *connection)
{
    connection->shaping.pacer.resume = resume;
    delay_line_init(&connection->shaping.arrivals, connection->iwarp->hca, settle);
}

void shaping_stop(struct iwarp_shaping *shaping)
{
    pacer_reset(&shaping->pacer);
    delay_line_clear(&shaping->arrivals);
    shaping->holds_end = false;
}

bool shaping_is_full(const struct iwarp_shaping *shaping)
{
    return shaping->holds_end || shaping->arrivals.size > LARGEST_WINDOW;
}

bool shaping_receive(struct iwarp_connection *connection)
{
    static uint8_t bytes[1 << 17]; /* Under the adapter's lock. */
    struct iwarp_shaping *shaping = &connection->shaping;
    if (shaping_is_full(shaping))
        return false;
    ssize_t result = recv(connection->watch.fd, bytes, sizeof(bytes), 0);
    int error = result < 0 ? errno : 0;
    if (error && connection_error_may_pass(error))
        return false;
    size_t length = error ? 0 : (size_t)result;
    /* All but the last write have crossed the link while their sender waited. */
    size_t last = min_u64(length, write_size(connection->iwarp->hca->settings.rate));
    struct arrival *arrival = delay_line_add(&shaping->arrivals, size_on_link(connection, last),
                                             sizeof(*arrival) + length, deliver);
    if (arrival) {
        *arrival = (struct arrival){arrival->delayed, connection, error, length};
        memcpy(arrival->bytes, bytes, length);
        shaping->holds_end = length == 0;
    } else if (length > 0) {
        take(connection, bytes, length);
    } else if (connection->watch.fd >= 0) {
        connection_take(connection, NULL, result, error);
    }
    return true;
}

bool shaping_trim(struct iwarp_connection *connection, struct stream_batch *batch)
{
    const struct qp *qp = connection->stream.qp;
    if (!pacer_admits(&connection->shaping.pacer, qp))
        return false;
    size_t most = write_size(pacer_rate(qp, true)), count = 0, length = 0;
    for (; count < batch->count && length < most; length += batch->parts[count++].iov_len)
        batch->parts[count].iov_len = min_u64(batch->parts[count].iov_len, most - length);
    batch->count = count;
    batch->length = length;
    return true;
}

void shaping_charge(struct iwarp_connection *connection, size_t length)
{
    const struct qp *qp = connection->stream.qp;
    const union ibv_gid peer = iwarp_peer(qp);
    pacer_charge(&connection->shaping.pacer, qp, port_find_peer(qp->port, &peer, 0),
                 size_on_link(connection, length), pacer_own_rate(qp, &qp->path, true));
}
