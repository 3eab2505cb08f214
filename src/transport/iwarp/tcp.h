/* The TCP sockets of iWARP: kept, non-blocking, and addressed as the connection manager does. */
#pragma once

#include "protocol/cm/manager.h"

/* Returns a socket bound to endpoint->local, whose port it fills in if that is 0. */
int tcp_bind(struct cm_endpoint *endpoint);

int tcp_listen(int fd, const struct cm_endpoint *endpoint);

/* Returns 0 once the attempt has begun, or a negative errno with no cause. */
int tcp_connect(int fd, const struct cm_endpoint *endpoint);

/* Returns a connected socket, or a negative errno with no cause. */
int tcp_accept(int listener);

bool tcp_addresses(int fd, struct cm_address *local, struct cm_address *remote);

/* The largest segment that the connection sends at present. */
uint32_t tcp_mss(int fd);

/* Makes closing the socket reset the connection. */
void tcp_abandon(int fd);

/* The bytes that the peer's TCP has yet to acknowledge, or 0 if the connection has ended. */
uint32_t tcp_undelivered(int fd);
