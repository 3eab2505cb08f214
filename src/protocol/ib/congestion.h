/* Congestion control and loss recovery, for a link that can drop what it is given.
 *
 * congestion.c keeps a window for each path, and the line of QPs that wait for room in it.
 * recovery.c sends again what was lost, and judges what a silence means. reorder.c keeps the
 * requests that arrive after a gap. All of it works with standard packets, against any peer. */
#pragma once

#include "protocol/ib/link.h"

#define PATH_BUCKETS 256
/* An answer that takes this long is worth sleeping for. */
#define SLOW_ROUND_TRIP MILLISECOND

/* What answers have shown. Packets on one way keep their order, so these tell a packet that is
 * still in a queue from one that later packets have overtaken. */
struct answers_heard {
    uint64_t at;      /* When the latest answer came. */
    uint64_t sent_at; /* A packet that was sent this late has been answered. */
};

/* One for each link. */
struct congestion {
    struct link *link;
    struct hca *hca;
    struct engine *engine;
    struct list ready; /* Paths that may have room for the first QP in their line. */
    bool blocked;      /* The link has refused a packet since it was last served. */
    struct answers_heard heard;
    uint64_t overrun_at;  /* When the peers were last told that we dropped their packets. */
    uint32_t kept_bytes;  /* By reorder.c, for all QPs. */
    struct timers probes; /* These are too short and too many for the engine's own timers. */
    struct timer alarm;   /* Runs the probes if nobody calls congestion_poll. */
    struct list paths[PATH_BUCKETS];
};

/* The way to one receiver: an address, and the lane there, which has a socket of its own.
 * Windows are counted in packets. */
struct path_window {
    struct list in_bucket, in_ready;
    struct congestion *congestion;
    union ibv_gid address;
    uint32_t lane;
    struct list members;       /* Every QP that is routed this way. */
    struct list line;          /* Those that wait for room, in turn. */
    struct connection *served; /* The one whose turn it is. */

    uint32_t window, used;
    uint32_t most;      /* That the window can be. */
    uint32_t threshold; /* Below this the window doubles with each round trip. */
    uint32_t credit;    /* Packets acknowledged since it last grew by one. */
    bool silent;        /* Probes go unanswered, so each QP sends only one packet. */
    uint64_t lost_at;   /* When a loss last shrank the window. */
    uint64_t warned_at; /* When the peer last sent a congestion notification. */
    /* While a slow peer is overrun, the window is saved up and spent in bursts with a rest after
     * each. A burst costs both ends the same wake-ups, whatever its size. */
    uint32_t burst, burst_left; /* 0 if it is not. */
    struct timer rest;

    struct answers_heard heard;
    uint64_t round_trip, deviation; /* Smoothed as in RFC 6298, and 0 until measured. */
    uint64_t probed_at;             /* Last, by a QP that was not overtaken. */
    uint32_t probes;                /* Of that kind, since the last progress. */
    uint32_t backoff;               /* Doublings of the probe delay since the last measurement. */
    uint32_t repair_run;            /* How many packets to send again for one NAK. */
};

/* What one QP has on its path. */
struct flight {
    struct path_window *path; /* NULL on a link without congestion control, and for UC. */
    struct list in_members, in_line;
    uint32_t charged; /* Its share of path->used. */
    bool written_off; /* It is charged nothing, and sends only probes until it gets an answer. */

    uint64_t sent_at;     /* When it last sent anything but a probe or a repair. */
    uint64_t awaited_at;  /* Its oldest unanswered packet was sent no later than this. */
    uint64_t quiet_since; /* When it last made progress, or began to wait. */
    uint64_t tried_at;    /* When it last spent a retry. */
    /* One packet at a time is timed, if timed_at is not 0. After anything has been sent again, its
     * answer is ambiguous and measures nothing (Karn's rule). */
    uint64_t timed_at;
    uint32_t timed_psn;
    bool ambiguous;

    struct timer probe;
    uint64_t probed_at;
    uint32_t probes; /* Since the last progress. */

    /* While `repairing`, the packets from repair_next to repair_end are to be sent again, and those
     * before repair_horizon left before them. */
    bool repairing;
    uint32_t repair_next, repair_end, repair_horizon;
    uint32_t shrunk_horizon; /* Further losses before this PSN do not shrink the window again. */
    uint32_t stray_psn;      /* Of the latest READ response that came after a gap. */
};

/* Gives the link congestion control. Its routes' windows are then the most that a path's can be. */
void congestion_init(struct congestion *congestion, struct link *link,
                     const struct ib_transport *ib);

/* The link's QPs have all gone. */
void congestion_stop(struct congestion *congestion);

/* Sends the probes that are due. A link that is being polled calls this when it finds nothing,
 * which makes them prompt. */
void congestion_poll(struct congestion *congestion);

/* The link has dropped arriving packets for lack of room. Tells the peers, so that they slow down
 * and know that we live. Follow it with ib_serve. */
void congestion_note_overrun(struct congestion *congestion);

/* Takes a congestion notification for a QP. Returns false if it is not from that QP's peer. */
bool congestion_take_notification(struct ib_transport *ib, uint32_t qp_number,
                                  const union ibv_gid *source);
