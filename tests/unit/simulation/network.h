/* Two adapters on a simulated network, with a simulated clock. Packets cross it as bytes, and a
 * seed decides which are lost, repeated, delayed and reordered. */
#pragma once

#include "core/cq.h"
#include "protocol/ib/congestion.h"

struct weather {
    uint32_t loss, duplication, reordering, blocking; /* Each in percent of the packets. */
    uint64_t delay;                                   /* Of every packet. */
    uint64_t extra_delay;                             /* At most, for those that are reordered. */
    uint32_t window;
    /* For each station: whether it does without congestion control, and so keeps nothing that
     * follows a gap and goes back for every loss, as Soft-RoCE does. */
    bool plain[2];
    bool same_node;       /* Hosts choose their node numbers alone, and so may have the same. */
    uint64_t packet_time; /* If set, packets to a station queue, and each takes this long. */
    uint32_t queue_limit; /* If set, a station drops packets when this many are on their way. */
    bool (*drops)(const struct packet *packet); /* Optional: chooses further packets to lose. */
};

struct station {
    struct hca hca;
    struct ib_transport ib;
    struct link link;
    struct congestion congestion;
    struct context context;
    struct pd *pd;
    uint32_t in_flight, most_in_flight; /* Packets on their way here. */
    uint64_t busy_until;                /* Nothing that is sent here now arrives before this. */
    uint32_t notifications;             /* Of congestion, that it has sent. */
};

struct network {
    struct weather weather;
    uint64_t random, now;
    struct list flights; /* In order of arrival. */
    uint32_t sent, lost;
    struct station stations[2];
};

extern struct network network;

void network_start(const struct weather *weather, uint64_t seed);
void network_stop(void);

/* Moves on to the next arrival or timer. Returns false if there is none. */
bool network_step(void);

/* Connects a new QP of each station to the other's. `attr` gives the MTU, the first PSN (sq_psn),
 * the timers, retry_cnt and the READ depth. */
void network_connect(const struct qp_init init[2], struct ibv_qp_attr attr, struct qp *qps[2]);
