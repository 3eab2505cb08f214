/* What the files of the RoCE link share: port.c opens the UDP port, receive.c and send.c move the
 * packets, and roce.c puts them together. */
#pragma once

#include "base/cause.h"
#include "core/acceptor.h"
#include "protocol/ib/congestion.h"
#include "transport/roce/inbox.h"
#include "transport/roce/peer_history.h"
#include "transport/roce/roce.h"
#include "transport/roce/steering.h"
#include "wire/path.h"

/* A socket that packets are read from. Its descriptor is -1 while it is closed. */
struct reader {
    struct watch watch;
    struct roce *roce;
    bool borrowed;  /* The socket is not the reader's to close. */
    bool backlog;   /* The last read found something. */
    uint32_t drops; /* By the socket, as of the last datagram. */
};

/* The socket of one IP family that packets are sent from. It opens on first use. */
struct sender {
    struct watch watch;
    struct roce *roce;
    bool congested; /* Waiting for the socket to be writable. */
    struct outbox outbox;
};

/* How many packets of a batch were requests, and how many of those SENDs. */
struct batch_census {
    uint32_t requests, sends;
};

struct roce {
    struct link link;
    struct congestion congestion;
    struct ib_transport *ib;
    struct hca *hca;
    struct local *local;
    roce_bounce_handler *bounced;

    struct sharing sharing;
    struct watch admission;   /* The request to share the port, if the answer is late. */
    struct acceptor acceptor; /* Admits others to the port. */
    int failure;              /* Why the port is not open, until retry_at. */
    uint64_t retry_at;
    struct timer reopening;
    char failure_cause[CAUSE_SIZE];

    struct steering steering; /* Of its own socket. */
    struct reader own, management;
    struct list groups;
    uint32_t group_count;
    struct poller poller; /* In the loop only while packets flow. */
    uint32_t empty_polls, distrust;
    struct batch_census batch;
    bool garbling_explained;

    struct peer_history peer_history;
    struct sender senders[2]; /* IPv6, then IPv4. */
    struct inbox inbox;
};

static inline bool roce_is_open(const struct roce *roce)
{
    return roce->own.watch.fd >= 0;
}

void roce_close_port(struct roce *roce);

/* The first takes over `fd`, which may be a negative errno. The second leaves it to its owner. */
int reader_open(struct reader *reader, struct roce *roce, int fd);
int reader_borrow(struct reader *reader, struct roce *roce, int fd);
void reader_close(struct reader *reader);

/* Has the program's own polling read the socket, as an answer is likely. */
void receive_expect(struct roce *roce);

extern const struct link_ops roce_link_ops;

int sender_open(struct roce *roce, bool ipv4);
void sender_close(struct sender *sender);

/* How a sender is known to the receivers that share its capture file. */
struct sender_name {
    struct in6_addr ip;
    uint32_t port;
};
