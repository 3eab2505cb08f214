/* What the files of the RoCE link share. port.c opens the UDP port for the process, and endpoint.c
 * gives each engine its sockets there. receive.c and send.c move the packets, and roce.c puts it
 * all together. */
#pragma once

#include "base/cause.h"
#include "protocol/ib/congestion.h"
#include "transport/acceptor.h"
#include "transport/roce/inbox.h"
#include "transport/roce/peer_history.h"
#include "transport/roce/roce.h"
#include "transport/roce/steering.h"
#include "wire/path.h"

#define REOPENING_INTERVAL SECOND

/* A socket that packets are read from. Its descriptor is -1 while it is closed. */
struct reader {
    struct watch watch;
    struct endpoint *endpoint;
    bool borrowed;  /* The socket is not the reader's to close. */
    bool backlog;   /* The last read found something. */
    uint32_t drops; /* By the socket, as of the last datagram. */
};

/* The socket of one IP family that packets are sent from. It opens on first use. */
struct sender {
    struct watch watch;
    struct endpoint *endpoint;
    bool congested; /* Waiting for the socket to be writable. */
    struct outbox outbox;
};

/* What a batch of packets held. */
struct batch_census {
    uint32_t requests, sends;
    bool unreliable; /* A packet of UC or UD. */
    bool for_others; /* A packet for another engine that is joined to this one. */
};

/* One engine's end of the link, under that engine's lock. */
struct endpoint {
    struct link link;
    struct roce *roce;
    struct ib_transport *ib;
    struct hca *hca;
    struct engine *engine;

    bool receives; /* It has QPs that other hosts send to, and so wants a socket of its own. */
    bool relayed;  /* It cannot have one, and another engine passes its packets on. */
    struct reader own;
    struct steering steering;
    struct timer reopening;
    struct poller poller; /* In the loop only while packets flow. */
    uint32_t empty_polls, distrust;
    struct batch_census batch;
    bool garbling_explained, overrun_explained;

    struct congestion congestion;
    struct peer_history peer_history;
    struct sender senders[2]; /* IPv6, then IPv4. */
    struct inbox inbox;
};

/* What belongs to the process. It is written under the adapter's lock, except where it says. */
struct roce {
    struct hca *hca;
    roce_bounce_handler *bounced;
    /* Each is set under its own engine's lock. The control engine always has one. */
    struct endpoint *endpoints[ENGINE_COUNT];

    struct sharing sharing;
    struct watch admission;   /* The request to share the port, if the answer is late. */
    struct acceptor acceptor; /* Admits others to the port. */
    int failure;              /* Why the port is not open, until retry_at. */
    char failure_cause[CAUSE_SIZE];
    uint64_t retry_at;
    struct timer reopening;
    struct watch vacancy; /* While another has the port, tells of each socket that closes there. */
    atomic_bool taken_explained;
    struct poller petition; /* While the port is not open, looks at `wanted`. */
    atomic_bool wanted;     /* Set by an engine that cannot take the locks to try the port again. */
    struct timer retirement; /* Of endpoints. */

    struct reader management; /* This and the groups are the control engine's to read. */
    struct list groups;
    uint32_t group_count;
};

static inline bool roce_is_open(const struct roce *roce)
{
    return roce->management.watch.fd >= 0;
}

void roce_close_port(struct roce *roce);

/* The endpoint of the engine that `ib` is on, made on first use. NULL, with a cause, if it cannot
 * be. */
struct endpoint *endpoint_get(struct roce *roce, struct ib_transport *ib);
void endpoint_destroy(struct endpoint *endpoint, bool forked);

/* In a while, destroys those of the data engines that have no QP by then, with their sockets. */
void endpoints_retire_later(struct roce *roce);

/* Opens its own socket, if it wants one and the port is open. The user hears of a failure. */
int endpoint_open(struct endpoint *endpoint);

static inline struct endpoint *endpoint_of(struct link *link)
{
    return container_of(link, struct endpoint, link);
}

/* The first takes over `fd`, which may be a negative errno. The second leaves it to its owner. */
int reader_open(struct reader *reader, struct endpoint *endpoint, int fd);
int reader_borrow(struct reader *reader, struct endpoint *endpoint, int fd);
void reader_close(struct reader *reader);

/* Has the program's own polling read the socket, as an answer is likely. */
void receive_expect(struct endpoint *endpoint);

extern const struct link_ops roce_link_ops;

int sender_open(struct endpoint *endpoint, bool ipv4);
void sender_close(struct sender *sender);

/* The lane that the shared port steers a packet by. */
static inline uint32_t packet_lane(const struct packet *packet)
{
    return lane_of(packet->service == SERVICE_XRC &&
                           operation_is_request(packet->fragment.operation)
                       ? srq_home(packet->fragment.srq_number)
                       : packet->destination_qp);
}

/* How a sender is known to the receivers that share its capture file. */
struct sender_name {
    struct in6_addr ip;
    uint32_t port;
};
