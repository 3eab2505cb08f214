/* Sends the packets of one IP family in batches. Consecutive packets of one size and destination
 * form a burst, which the kernel takes as one datagram and cuts up (GSO).
 *
 * Payloads are copied here, so that the ICRC is right even if the program is writing to them. */
#pragma once

#include "os/address.h"
#include "wire/headers.h"

#define BURST_MAX     (UINT16_MAX - IPV6_HEADER_SIZE - UDP_HEADER_SIZE)
#define OUTBOX_BURSTS 64
#define OUTBOX_SIZE   (192 * 1024)

/* What the packets of a burst have in common. */
struct envelope {
    struct inet_path path; /* The outbox fills in the source port and the identification. */
    uint32_t interface;    /* 0 if the route may choose. */
    uint32_t lane;         /* The receiver steers a burst by its first packet. */
};

struct burst {
    struct envelope envelope;
    uint32_t start, length, stride;
};

enum obstacle {
    OBSTACLE_OTHER,
    OBSTACLE_FIREWALL,
    OBSTACLE_NO_ROUTE,
    OBSTACLE_NO_NEIGHBOUR,
    OBSTACLE_HOP_LIMIT,
};

/* A packet that could not be sent, or that came back in an ICMP message. */
struct bounce {
    struct in6_addr destination;
    int error;
    uint32_t mtu; /* With EMSGSIZE, if it is known. */
    enum obstacle obstacle;
    struct in6_addr reporter; /* Who sent the ICMP message. Zero if there was none. */
    uint32_t length;          /* As much of the packet as came back. */
    uint8_t bytes[512];
};

struct outbox {
    int fd;
    uint16_t port;
    uint32_t segments_max;
    void (*refused)(struct outbox *outbox, const struct bounce *bounce);
    uint32_t sent, count, used;
    struct burst bursts[OUTBOX_BURSTS];
    uint8_t bytes[OUTBOX_SIZE];
};

/* The caller sets `refused`, which hears of sends that fail at once. */
int outbox_open(struct outbox *outbox, bool ipv4, bool loop_multicast);

/* Where to write a packet of `size` bytes. NULL if the outbox is full, and the socket too. */
uint8_t *outbox_reserve(struct outbox *outbox, uint32_t size);

/* Queues the packet just written, and gives it its ICRC. */
void outbox_commit(struct outbox *outbox, struct envelope *envelope, uint32_t size);

/* Returns false if some packets must wait until the socket is writable. */
bool outbox_flush(struct outbox *outbox);

/* Takes one report from the socket's error queue, if there is one. */
bool outbox_read_bounce(const struct outbox *outbox, struct bounce *bounce);
