/* A stream with its socket and its timer. A connection frees itself once the socket is closed and
 * no endpoint owns it, so any call here may be its last unless it has an endpoint. */
#pragma once

#include "diagnostics/capture_tcp.h"
#include "protocol/iwarp/stream.h"
#include "transport/iwarp/iwarp.h"
#include "transport/iwarp/shaping.h"

struct iwarp_connection {
    struct stream stream;
    struct iwarp_transport *iwarp;
    struct list link;
    struct cm_endpoint *endpoint; /* Gets its events; or NULL. */

    /* While a request is awaited: gives the connection an endpoint, or returns false. */
    bool (*adopt)(struct iwarp_connection *connection);
    void *listener;
    struct list waiting; /* In the listener's list. */

    struct watch watch; /* The descriptor is -1 once closed. */
    uint32_t events;    /* That are watched for. */
    bool connecting;
    bool shut_down;      /* Nothing more will be sent. */
    bool serving;        /* The stream is running, so a call from within it has nothing to start. */
    struct timer redial; /* While it runs, the socket is only bound. */
    uint8_t refusals;
    struct timer timer;
    enum stream_state timed_state; /* What the timer is set for. */
    uint64_t patience;
    struct timer stall; /* While it runs, an injected fault keeps the socket still. */
    uint32_t stall_tries;
    struct iwarp_shaping shaping;
    struct capture_tcp capture;
};

/* Returns NULL with a cause. */
struct iwarp_connection *connection_create(struct iwarp_transport *iwarp);

/* Each takes over a socket: one that is bound, to connect it to the endpoint's peer, or one that
 * has been accepted. */
void connection_dial(struct iwarp_connection *connection, int fd);
void connection_answer(struct iwarp_connection *connection, int fd);

/* Sends what there is to send. Call it after anything that may have changed the stream. */
void connection_progress(struct iwarp_connection *connection);

/* Receives and sends what it can. Returns whether there was anything to do. */
bool connection_poll(struct iwarp_connection *connection);

/* For shaping.c: takes what recv() gave, into the room that the stream had, and its errno. */
void connection_take(struct iwarp_connection *connection, const struct iovec *room, ssize_t length,
                     int error);
bool connection_error_may_pass(int error);

/* Takes the endpoint away, and ends the stream. What has been sent is still delivered. */
void connection_release(struct iwarp_connection *connection);

/* Ends the stream, and resets the TCP connection. */
void connection_drop(struct iwarp_connection *connection);

/* In a forked child, which has lost the socket, the watch and the timer. */
void connection_disown(struct iwarp_connection *connection);
