/* Steers each packet that comes to the shared UDP port to the socket of its QP's lane.
 *
 * A BPF program can choose a socket only by its position in the SO_REUSEPORT group. A new socket
 * takes the next position, and when one closes the kernel moves the last into its place. Nothing
 * tells a socket its position. So each member publishes what it believes in a shared table, from
 * which any member can build the program. One that may have moved makes the likeliest guess, and
 * then tests it by sending itself a datagram that names the position.
 *
 * A member learns that it may have moved from the kernel, which announces closed sockets, or from
 * another member that got its packet. Such strays are forwarded meanwhile. No member ever waits for
 * another, or writes another's position. */
#pragma once

#include "protocol/ib/link.h"
#include "transport/roce/sharing.h"

#define STEERING_LANES (1U << (24 - LANE_SHIFT))

/* An entry counts only while its process holds a lock on the byte with the lane's number. */
struct steering_table {
    atomic_uint version; /* Raised after each change of a position. */
    struct {
        atomic_ushort position; /* From 1, or 0 while it is not known. */
        atomic_bool doubted;    /* Set by whoever gets its packet, and cleared by its owner. */
    } lanes[STEERING_LANES];
};

/* The place of one socket in the group. It is under the lock of the socket's engine. */
struct steering {
    struct hca *hca;
    struct engine *engine;
    const struct sharing *sharing; /* NULL while it is closed. */
    int socket;
    uint32_t lane;
    uint32_t margin; /* At least this many sockets must close before this one can move. */
    struct watch closings, bell;
    uint64_t test;   /* The token in the datagrams of the current test, or 0. */
    uint32_t rounds; /* That the test has had. */
    struct timer next_round;
};

/* Adds a socket for the lane of `ib` to the group. Returns it, for the caller to read and to close.
 * -EUSERS: the group is crowded, and the lane's packets go to another socket of this process. */
int steering_open(struct steering *steering, const struct ib_transport *ib,
                  const struct sharing *sharing);

/* A forked child does not call it. */
void steering_close(struct steering *steering);

/* Returns whether a datagram was a member's test of its position, and so no packet. `steering` is
 * that of the socket which got it, or NULL if that has none. */
bool steering_take_test(struct steering *steering, const uint8_t *bytes, uint32_t length);

/* A socket has got a datagram that begins with a packet for another lane. */
COLD void steering_note_stray(const struct sharing *sharing, uint32_t lane);

/* Whether any lane of a node has a socket. */
bool steering_has_node(const struct sharing *sharing, uint32_t node);
