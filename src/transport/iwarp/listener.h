/* A listening socket, and the connections that it has accepted whose MPA request is still due. */
#pragma once

#include "transport/acceptor.h"
#include "transport/iwarp/connection.h"

struct listener {
    struct cm_endpoint *endpoint;
    /* Makes `connection` that of a new endpoint, or returns false. */
    bool (*adopt)(struct listener *listener, struct iwarp_connection *connection);
    struct acceptor acceptor;
    struct list waiting; /* Oldest first. */
};

/* Set `endpoint` and `adopt` first. The bound socket `fd` stays the caller's to close. */
int listener_start(struct listener *listener, int fd);
void listener_stop(struct listener *listener);
