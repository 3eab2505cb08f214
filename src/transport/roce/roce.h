/* The link to other hosts: RoCE v2 on unprivileged UDP sockets. */
#pragma once

#include "transport/local/local.h"

struct roce;

/* Hears of a packet that came back because nothing has the UDP port of its destination. */
typedef void roce_bounce_handler(struct ib_transport *ib, const struct packet *packet);

/* `ib` is the control engine's. Opens no socket yet. */
int roce_create(struct ib_transport *ib, roce_bounce_handler *bounced, struct roce **roce);

/* `forked`: this is a child, which has none of its descriptors, watches or timers. */
void roce_destroy(struct roce *roce, bool forked);

/* Makes sure that the UDP port is open, or fails with a cause. The user hears of the first
 * failure, unless it is that another has the port: then it opens as soon as it is free. Otherwise
 * it is tried again at most once a second. It needs any engine's lock. */
int roce_open(struct roce *roce);

/* Traffic needs the port. If another has it, tells the user, once. */
void roce_explain_taken_port(struct roce *roce);

/* Gives the engine that `ib` is on a socket whenever the port is open. The user hears of a
 * failure. */
void roce_expect_packets(struct roce *roce, struct ib_transport *ib, bool open_port);

/* The control engine's link. */
struct link *roce_link(struct roce *roce);

/* Gives a route the link of the engine that `ib` is on, whose lock is enough. It opens what is
 * needed, or else sets a cause. */
int roce_route(struct roce *roce, struct ib_transport *ib, const struct path *path,
               struct route *route);

/* Receives what other hosts send to a multicast group. The port is open. */
int roce_join(struct roce *roce, const union ibv_gid *group);
void roce_leave(struct roce *roce, const union ibv_gid *group);
