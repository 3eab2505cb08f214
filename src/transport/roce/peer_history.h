/* What has lately been seen of other hosts, kept to say why one of them is silent. */
#pragma once

#include "transport/roce/outbox.h"

#define PEER_HISTORY_SIZE 64

struct peer_entry {
    struct in6_addr host;
    bool heard;   /* A good packet has come from it. */
    bool garbled; /* Its latest packet had a wrong ICRC. */
    enum obstacle obstacle;
    struct in6_addr reporter;
    uint64_t congested_at; /* When it last sent a congestion notification, or 0. */
    int error;             /* Of the latest bounce, or 0. */
    uint32_t mtu;
};

/* A zeroed set is empty. A host may take the place of another. */
struct peer_history {
    struct peer_entry hosts[PEER_HISTORY_SIZE];
    uint64_t overrun_at; /* When our own socket last dropped packets, or 0. */
};

void peer_history_note_packet(struct peer_history *peer_history, const struct in6_addr *host,
                              bool intact);
void peer_history_note_bounce(struct peer_history *peer_history, const struct bounce *bounce);
void peer_history_note_congestion(struct peer_history *peer_history, const struct in6_addr *host,
                                  uint64_t now);

/* Whether a packet to the host has bounced since the last one came from it. */
bool peer_history_is_unreachable(struct peer_history *peer_history, const struct in6_addr *host);

/* Sets the cause. `largest` is the size of the largest IP packet that was sent there. */
void peer_history_explain(struct peer_history *peer_history, const struct in6_addr *host,
                          uint16_t port, uint32_t largest, uint64_t now);
