/* What the files of --strict share. */
#pragma once

#include "core/strict/strict.h"
#include "diagnostics/report.h"

#define REMEMBERED_WRITES  1024
#define REMEMBERED_REGIONS 256

/* What is known of a send request, beside its slot. */
struct shadow {
    struct site site;
    uint32_t ah_handle; /* Of a datagram's address, or 0. */
    bool sent;          /* Whole, at least once. */
    bool has_digest;
    uint64_t digest; /* Of its buffers when it was posted. */
    uint64_t writes; /* strict.writes then. */
    uint64_t news;   /* news_for() its QP then. */
};

struct strict_object {
    struct object *object;
    struct site origin;
    uint64_t serial; /* Of a CQ's completions, or a region's placements. */
    /* While it holds work back. */
    struct list hold_link;
    struct timer hold_timer;
    uint32_t polls_left;
    union {
        struct {
            struct shadow *shadows;
            uint32_t mask;
            uint32_t released;             /* Requests before this one may start. */
            uint32_t fetch_mark;           /* One past the last READ or atomic. */
            struct late_write *late_write; /* Or NULL. */
        } qp;
        struct {
            struct timer watch; /* Runs after it was armed with completions in it. */
            struct site armed_at;
            int32_t armed_by;  /* The thread. */
            uint32_t awaited;  /* The completions that it was armed for. */
            uint32_t unpolled; /* The entries in it when the watch began. */
        } cq;
    };
};

struct strict {
    pid_t pid;
    struct list holds;
    uint64_t arrivals; /* From other processes, and other signs that requests have completed. */
    /* The device's latest writes to memory, so that they are not blamed on the program. */
    uint64_t writes;
    struct extent written[REMEMBERED_WRITES];
    /* While the responder runs a request. */
    struct qp *may_defer;   /* The QP, if the request is a WRITE that may land late. */
    struct extent arriving; /* Then its address and length, */
    uint32_t arriving_rkey; /* and its key. */
    bool overtaking;        /* It lands before a WRITE that came earlier. */
    bool passed_memlock;
    uint32_t deregistrations;
    struct {
        uint32_t lkey;
        struct site site;
    } deregistered[REMEMBERED_REGIONS];
};

/* A number below `bound` that depends only on the seed, the object and the occasion. */
uint32_t strict_choose(const struct object *object, uint64_t occasion, uint32_t bound);

/* Has strict_release called after a few polls, or a moment. */
void hold_begin(struct object *object, uint64_t occasion);

/* Changes how long a hold that has begun is to last. */
void hold_for(struct object *object, uint32_t polls, uint64_t time);

void sends_release(struct qp *qp);
/* Reports a request that still needs the region. */
void sends_check_region(struct qp *qp, const struct mr *mr);

void completions_release(struct cq *cq);

/* Keeps the bytes back if they are a WRITE's that is to land late. */
bool ordering_defer(struct strict *strict, const void *source, uint32_t length);

/* Whether the device may have written there since strict.writes was `since`. */
bool memory_written_since(const struct strict *strict, uint64_t since, struct extent extent);

static inline bool extents_overlap(struct extent a, struct extent b)
{
    return a.length > 0 && b.length > 0 &&
           (a.address - b.address < b.length || b.address - a.address < a.length);
}
