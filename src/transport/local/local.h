/* The link between the processes of one host and fabric: a ring in shared memory for each ordered
 * pair of engines. A packet goes to the node in its destination QP number (its SRQ number, for
 * XRC), or to every member for multicast. If route->node is set, it goes there instead. */
#pragma once

#include "protocol/ib/link.h"

#define LOCAL_MESSAGE_MAX 16384

/* One engine's end of it. The calls that concern the whole process take the control engine's. */
struct local;

/* Messages that are not packets. Each kind has one handler. */
enum local_message {
    LOCAL_MESSAGE_MAD,
    LOCAL_MESSAGE_KINDS,
};

/* `data` is in memory that the sender can still change: copy what is checked. */
typedef void local_handler(void *argument, uint32_t node, const void *data, uint32_t length);

/* Claims a node number, into hca->node. Needs the control loop open. */
int local_open(struct ib_transport *ib, struct local **local);

/* Gives another engine its end, as ib->same_host. */
int local_add_engine(struct local *local, struct ib_transport *ib);

/* The end of the engine that `ib` is on. */
struct local *local_on(const struct ib_transport *ib);

/* Frees every end. `forked`: this is a child, which has none of its descriptors or mappings. */
void local_close(struct local *local, bool forked);

struct link *local_link(struct local *local);

/* Gives a route the local link. */
void local_route(struct local *local, struct route *route);

/* Passes a packet that came by another link, with its path, to ib_receive in process `node`. */
enum send_result local_forward(struct local *local, uint32_t node, const struct packet *packet);

void local_set_handler(struct local *local, enum local_message kind, local_handler *handler,
                       void *argument);

/* `node` may be this one. SEND_BLOCKED: the ring is full, and nobody will say when it is not. */
enum send_result local_send_message(struct local *local, uint32_t node, enum local_message kind,
                                    const void *data, uint32_t length);

/* For a process that is exiting: sends what it can of the UD and UC packets that have been set
 * aside. Returns whether more are left for a receiver that is still reading. */
bool local_send_backlogs(struct local *local);

/* Optional: called when a process that this one has exchanged anything with is gone. */
void local_on_death(struct local *local, void (*handler)(void *argument, uint32_t node),
                    void *argument);

/* Whether the process `node` has announced that it writes to the same capture file as this one. */
void local_announce_capture(const struct local *local);
bool local_shares_capture(const struct local *local, uint32_t node);

/* The local side of struct hca_ops. */
void local_revoke(struct local *local, uint32_t key);
void local_recall_grants(struct local *local);
void local_update_membership(struct local *local);
int local_share_node(struct local *local, uint32_t node, int listener);
