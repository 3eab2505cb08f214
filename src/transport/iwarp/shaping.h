/* What a shaped link, and a QP's rate limit, do to a TCP connection. */
#pragma once

#include "core/delay.h"
#include "core/pacer.h"
#include "protocol/iwarp/stream.h"

struct iwarp_connection;

struct iwarp_shaping {
    struct pacer pacer;
    struct delay_line arrivals;
    bool holds_end; /* The end of the connection is among the arrivals. */
};

void shaping_init(struct iwarp_connection *connection);

/* For a socket that is being closed. */
void shaping_stop(struct iwarp_shaping *shaping);

/* Reads the socket, in place of the stream. Returns whether anything came. */
bool shaping_receive(struct iwarp_connection *connection);

/* Whether the socket is to be left unread for now. */
bool shaping_is_full(const struct iwarp_shaping *shaping);

/* For a QP that is paced: cuts the batch to what may be sent now. Returns false if nothing may. */
bool shaping_trim(struct iwarp_connection *connection, struct stream_batch *batch);

/* TCP has taken this much of that batch. Call it before the stream is told. */
void shaping_charge(struct iwarp_connection *connection, size_t length);
