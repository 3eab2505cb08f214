#include "transport/iwarp/connection.h"

#include <errno.h>
#include <stdlib.h>

#include "diagnostics/explain.h"
#include "os/fd.h"
#include "transport/iwarp/stall.h"
#include "transport/iwarp/tcp.h"

/* Batches sent in one turn, so that a long message does not keep the lock from everyone else. */
#define SENDS_PER_TURN 8

/* Programs such as perftest start to listen and to connect at the same moment, and count on the
 * client being the slower. So a refusal is believed only after half a second of doubling pauses. */
#define REDIALS     7
#define FIRST_PAUSE (4 * MILLISECOND)

static struct hca *hca_of(const struct iwarp_connection *connection)
{
    return connection->iwarp->hca;
}

static void close_socket(struct iwarp_connection *connection)
{
    if (connection->watch.fd < 0)
        return;
    if (connection->events)
        loop_unwatch(&hca_control(hca_of(connection))->loop, &connection->watch);
    timer_stop(&hca_control(hca_of(connection))->timers, &connection->redial);
    timer_stop(&hca_control(hca_of(connection))->timers, &connection->stall);
    shaping_stop(&connection->shaping);
    capture_tcp_close(&connection->capture);
    fd_close(connection->watch.fd);
    connection->watch.fd = -1;
    connection->events = 0;
    connection->connecting = connection->shut_down = false;
    if (connection->iwarp->busiest == connection)
        connection->iwarp->busiest = NULL;
}

static void destroy(struct iwarp_connection *connection)
{
    struct iwarp_transport *iwarp = connection->iwarp;
    list_remove(&connection->waiting);
    list_remove(&connection->link);
    if (list_is_empty(&iwarp->connections) && list_is_linked(&iwarp->poller.link))
        loop_remove_poller(&iwarp->poller);
    stream_destroy(&connection->stream);
    free(connection);
}

/* Replaces the socket with a new one on the same port, to be connected after `pause`. */
static bool dial_again(struct iwarp_connection *connection, uint64_t pause)
{
    struct hca *hca = hca_of(connection);
    tcp_abandon(connection->watch.fd);
    close_socket(connection);
    int fd = tcp_bind(connection->endpoint);
    if (fd < 0)
        return false;
    connection->watch.fd = fd;
    connection->connecting = true;
    timer_start(&hca_control(hca)->timers, &connection->redial, hca_now(hca) + pause);
    return true;
}

static void lose(struct iwarp_connection *connection, int error)
{
    bool too_early =
        connection->connecting && error == ECONNREFUSED && connection->refusals < REDIALS;
    if (too_early ? dial_again(connection, FIRST_PAUSE << connection->refusals++)
                  : stream_fall_back(&connection->stream) && dial_again(connection, 0))
        return;
    close_socket(connection);
    stream_lost(&connection->stream, error);
}

static void note_connected(struct iwarp_connection *connection, bool active)
{
    connection->connecting = false;
    connection->stream.sender.mss = tcp_mss(connection->watch.fd);
    capture_tcp_open(&connection->capture, connection->watch.fd, active);
}

static void finish_connecting(struct iwarp_connection *connection)
{
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(connection->watch.fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error)
        lose(connection, error);
    else
        note_connected(connection, true);
}

static bool can_send(const struct iwarp_connection *connection)
{
    return connection->watch.fd >= 0 && !connection->connecting && !connection->shut_down &&
           !connection->stall.running;
}

bool connection_error_may_pass(int error)
{
    return error == EAGAIN || error == EINTR || is_shortage(-error);
}

void connection_take(struct iwarp_connection *connection, const struct iovec *room, ssize_t length,
                     int error)
{
    if (length <= 0) {
        lose(connection, length == 0 ? 0 : error);
        return;
    }
    connection->iwarp->busiest = connection;
    if (unlikely(capture_on))
        capture_tcp_data(&connection->capture, CAPTURE_RECEIVED, room, (size_t)length);
    stream_received(&connection->stream, (size_t)length);
}

/* Returns whether anything came, the end included. */
static bool receive(struct iwarp_connection *connection)
{
    if (unlikely(hca_of(connection)->faults) &&
        (connection->stall.running || stall_before_receiving(connection)))
        return connection->events != 0;
    if (unlikely(hca_of(connection)->delay_line))
        return shaping_receive(connection);
    struct iovec room = stream_input(&connection->stream);
    ssize_t length = recv(connection->watch.fd, room.iov_base, room.iov_len, 0);
    if (length < 0 && connection_error_may_pass(errno))
        return false;
    connection_take(connection, &room, length, length < 0 ? errno : 0);
    return true;
}

/* Returns whether TCP took all of it. A broken connection is left for receive() to find, after
 * whatever the peer said last. */
static bool send_batch(struct iwarp_connection *connection, struct stream_batch *batch, bool paced)
{
    int fd = connection->watch.fd;
    struct msghdr message = {.msg_iov = batch->parts, .msg_iovlen = batch->count};
    ssize_t length = batch->count > 1
                         ? sendmsg(fd, &message, MSG_NOSIGNAL)
                         : send(fd, batch->parts[0].iov_base, batch->length, MSG_NOSIGNAL);
    if (length < 0) {
        connection->shut_down = !connection_error_may_pass(errno);
        length = 0;
    } else if (unlikely(capture_on)) {
        capture_tcp_data(&connection->capture, CAPTURE_SENT, batch->parts, (size_t)length);
    }
    if (unlikely(paced))
        shaping_charge(connection, (size_t)length);
    stream_sent(&connection->stream, (size_t)length);
    return (size_t)length == batch->length;
}

/* Returns whether there may be more to send. */
static bool transmit(struct iwarp_connection *connection)
{
    struct stream_batch batch;
    if (unlikely(hca_of(connection)->faults))
        stall_learn_peer(connection);
    for (int i = 0; stream_output(&connection->stream, &batch);) {
        if (unlikely(hca_of(connection)->faults) && stall_before_sending(connection))
            return false;
        bool paced = connection->stream.qp && connection->stream.qp->paced;
        if (unlikely(paced) && !shaping_trim(connection, &batch)) {
            stream_sent(&connection->stream, 0);
            return false;
        }
        if (!send_batch(connection, &batch, paced) || ++i == SENDS_PER_TURN)
            return !connection->shut_down;
    }
    if (stream_has_said_all(&connection->stream)) {
        shutdown(connection->watch.fd, SHUT_WR);
        connection->shut_down = true;
    }
    return false;
}

static void watch_socket(struct iwarp_connection *connection, bool sending)
{
    uint32_t events = EPOLLIN | (sending || connection->connecting ? EPOLLOUT : 0);
    if (unlikely(hca_of(connection)->delay_line) && shaping_is_full(&connection->shaping))
        events &= ~(uint32_t)EPOLLIN;
    if (unlikely(connection->stall.running || !events)) {
        if (connection->events)
            loop_unwatch(&hca_control(hca_of(connection))->loop, &connection->watch);
        connection->events = 0;
        return;
    }
    if (connection->watch.fd < 0 || connection->redial.running || events == connection->events)
        return;
    int error = loop_watch(&hca_control(hca_of(connection))->loop, &connection->watch, events);
    if (error) {
        explain("dropped a TCP connection");
        close_socket(connection);
        stream_lost(&connection->stream, -error);
    } else {
        connection->events = events;
    }
}

static void set_timer(struct iwarp_connection *connection)
{
    struct hca *hca = hca_of(connection);
    struct stream *stream = &connection->stream;
    uint64_t patience = connection->watch.fd < 0 ? NEVER : stream_patience(stream);
    if (likely(stream->state == connection->timed_state && patience == connection->patience))
        return;
    connection->timed_state = stream->state;
    connection->patience = patience;
    if (patience == NEVER)
        timer_stop(&hca_control(hca)->timers, &connection->timer);
    else
        timer_start(&hca_control(hca)->timers, &connection->timer, hca_now(hca) + patience);
}

void connection_progress(struct iwarp_connection *connection)
{
    if (connection->serving)
        return;
    connection->serving = true;
    if (connection->connecting && connection->stream.state == STREAM_ENDED)
        close_socket(connection);
    watch_socket(connection, can_send(connection) && transmit(connection));
    set_timer(connection);
    connection->serving = false;
    if (connection->watch.fd < 0 && !connection->endpoint)
        destroy(connection);
}

static bool serve(struct iwarp_connection *connection, bool readable, bool writable)
{
    bool worked = writable || connection->connecting;
    connection->serving = true;
    if (connection->connecting)
        finish_connecting(connection);
    else if (readable)
        worked |= receive(connection);
    connection->serving = false;
    if (worked)
        connection_progress(connection);
    return worked;
}

bool connection_poll(struct iwarp_connection *connection)
{
    return serve(connection, true, connection->events & EPOLLOUT);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    serve(container_of(watch, struct iwarp_connection, watch), events & ~EPOLLOUT,
          events & EPOLLOUT);
}

static void on_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    struct iwarp_connection *connection = container_of(timer, struct iwarp_connection, timer);
    stream_time_out(&connection->stream);
    if (connection->stream.state == STREAM_ENDED)
        connection_drop(connection);
    else
        connection_progress(connection);
}

static void on_redial(struct timer *timer, uint64_t now)
{
    (void)now;
    struct iwarp_connection *connection = container_of(timer, struct iwarp_connection, redial);
    connection_dial(connection, connection->watch.fd);
}

static void on_event(struct stream *stream, const struct cm_event *event)
{
    struct iwarp_connection *connection = container_of(stream, struct iwarp_connection, stream);
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST && !connection->adopt(connection)) {
        explain("rejected a connection request");
        stream_reject(stream, NULL, 0);
    }
    if (connection->endpoint)
        connection->endpoint->consumer->report(connection->endpoint, event);
}

struct iwarp_connection *connection_create(struct iwarp_transport *iwarp)
{
    struct iwarp_connection *connection = malloc(sizeof(*connection));
    if (!connection) {
        cause_set("there is no memory for a connection");
        return NULL;
    }
    *connection = (struct iwarp_connection){
        .iwarp = iwarp,
        .watch = {.fd = -1, .polled = true, .ready = on_ready},
        .redial.fire = on_redial,
        .timer.fire = on_timer,
        .patience = NEVER,
    };
    if (stream_init(&connection->stream, iwarp->hca, on_event)) {
        free(connection);
        return NULL;
    }
    shaping_init(connection);
    if (list_is_empty(&iwarp->connections))
        loop_add_poller(&hca_control(iwarp->hca)->loop, &iwarp->poller);
    list_append(&iwarp->connections, &connection->link);
    return connection;
}

void connection_dial(struct iwarp_connection *connection, int fd)
{
    connection->watch.fd = fd;
    connection->connecting = true;
    int error = tcp_connect(fd, connection->endpoint);
    if (error)
        lose(connection, -error);
    connection_progress(connection);
}

void connection_answer(struct iwarp_connection *connection, int fd)
{
    connection->watch.fd = fd;
    note_connected(connection, false);
    serve(connection, true, true);
}

void connection_release(struct iwarp_connection *connection)
{
    connection->endpoint = NULL;
    stream_abort(&connection->stream);
    connection_progress(connection);
}

void connection_drop(struct iwarp_connection *connection)
{
    stream_abort(&connection->stream);
    tcp_abandon(connection->watch.fd);
    close_socket(connection);
    connection_progress(connection);
}

void connection_disown(struct iwarp_connection *connection)
{
    stream_disown(&connection->stream);
    shaping_stop(&connection->shaping);
    list_remove(&connection->link);
    connection->watch.fd = -1;
    if (!connection->endpoint)
        destroy(connection);
}
