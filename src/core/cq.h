/* Completion queues. */
#pragma once

#include "core/seat.h"

#define COMPLETION_VECTORS 16

struct cqe {
    struct ibv_wc wc;
    uint64_t timestamp; /* On the adapter's clock, if the CQ keeps them. */
    uint32_t send_mark; /* For a send: one past its index in the send queue. --trace
                           numbers receives too. */
    uint32_t flow_tag;
    uint32_t srq_number; /* For the receive of an XRC target. */
    bool has_flow_tag;
    bool solicited;
    bool is_send;   /* Unlike wc.opcode, defined on errors too. */
    bool of_target; /* Of an XRC target, which has no CQ to purge. */
};

enum cq_trigger {
    CQ_DISARMED,
    CQ_SOLICITED,
    CQ_ANY,
};

struct cq;
struct mailbox;

/* The callbacks run under the lock of the CQ's engine, from any thread. */
struct cq_attr {
    uint32_t capacity;
    bool timestamps;
    bool ignore_overrun;
    /* The CQ was armed and has had its completion. */
    void (*notify)(struct cq *cq);
    /* If set, completions go to an adapter's own ring and not to the core's. False: it is full. */
    bool (*sink)(struct cq *cq, const struct cqe *cqe);
};

struct cq {
    struct object object;
    struct seat seat;
    struct cq_attr attr; /* With the capacity granted. */
    struct cqe *entries;
    uint32_t first, count;
    uint32_t doubtful; /* The first of `count`, among which some may have been purged. */
    uint32_t held;     /* The last of `count`, which --strict does not let the program see yet. */
    enum cq_trigger trigger;
    uint32_t threshold; /* Completions still needed to notify. */
    /* How many completions the program could ever see: now, at the last notification, and after
     * the last one that was solicited or failed. */
    uint64_t total, total_at_event, total_at_solicited;
    bool overrun;
    struct timer overrun_timer;
    const struct mailbox *channel; /* Optional, for `softhca why`: where `notify` posts. */
};

/* `index` counts from the oldest. */
static inline struct cqe *cq_entry(const struct cq *cq, uint32_t index)
{
    uint32_t slot = cq->first + index;
    return &cq->entries[slot < cq->attr.capacity ? slot : slot - cq->attr.capacity];
}

int cq_create(struct context *context, const struct cq_attr *attr, struct cq **cq);
int cq_destroy(struct cq *cq);

/* -EINVAL if the entries in place would not fit. */
int cq_resize(struct cq *cq, uint32_t capacity);

/* The same, but drops the oldest entries that would not fit, and returns how many. */
int cq_resize_dropping(struct cq *cq, uint32_t capacity);

/* The entries that a poll would find, which leaves out those that --strict is holding back. */
uint32_t cq_ready(struct cq *cq);

/* Serves the CQ's engine, then takes up to `limit` completions. Returns how many, or -EOVERFLOW
 * once an overrun CQ is empty. After 0, unlock with engine_unlock_idle. */
int cq_poll(struct cq *cq, int limit, struct ibv_wc *wcs);

/* The same for one whole entry. */
int cq_poll_entry(struct cq *cq, struct cqe *cqe);

/* Asks for one notification, after `count` completions (at least 1) that match `trigger`. As on
 * mlx4 and mlx5, those that came after the last notification and are still in the CQ count too, so
 * it may come at once. The specification does not promise that, and --strict withholds it. */
void cq_arm(struct cq *cq, enum cq_trigger trigger, uint32_t count);

/* The same for a CQ with a sink, whose ring has `unread` entries. The sink may call it, so it
 * leaves engine_expect_sleep, which can complete more, to its other callers. */
void cq_arm_sink(struct cq *cq, enum cq_trigger trigger, uint32_t unread);

/* How many of the last `unread` entries match the CQ's trigger and have had no notification. */
uint32_t cq_unannounced(const struct cq *cq, uint32_t unread);

/* Gives the notification that the CQ is armed for. */
void cq_notify(struct cq *cq);

/* For the rest of the core: fill in the entry that cq_reserve returns, then commit it. */
struct cqe *cq_reserve(struct cq *cq);
void cq_commit(struct cq *cq, struct cqe *cqe, bool solicited);

/* Lets the program see the first entry that is held. */
void cq_reveal(struct cq *cq);

/* Drops the entries of a QP that is being reset or destroyed. That costs nothing now: they are
 * passed over when they come up. `live_from` is the QP's for this CQ. */
void cq_purge(struct cq *cq, uint64_t *live_from);
