/*
 * A model of two adapters, written from the InfiniBand specification and not from the product.
 *
 * QP i of one host is connected to QP i of the other. Each call takes effect at once and in full,
 * and records what a program must then observe. Where the specification leaves a choice, the call
 * sets `unspecified`, and the driver does not make it on the device.
 */
#pragma once

#include "../harness/harness.h"

#define MEMORY_SIZE (24 * KIB)
#define REGIONS     6
#define QPS         4
#define DEPTH       4U /* Of every queue, as asked for. */

struct model_region {
    bool valid, other_pd;
    uint32_t lkey, rkey, offset, length;
    unsigned access;
};

struct queue {
    uint32_t count;
    struct work requests[DEPTH];
    uint8_t inline_data[DEPTH][64];
};

struct model_qp {
    enum ibv_qp_type type;
    enum ibv_qp_state state;
    unsigned access;
    bool has_srq;
    bool deeper;       /* Its send queue was granted more than DEPTH, which is not modelled. */
    bool was_ready;    /* It has been in RTS since its last reset. */
    bool established;  /* It has received since it entered RTR. */
    uint32_t unpolled; /* Send slots whose requests have run, but are not free yet. */
    struct queue sends, receives;
};

struct model_completion {
    int qp;
    struct ibv_wc wc;
};

struct model_cq {
    uint32_t count;
    struct model_completion entries[4 * DEPTH];
};

enum arming {
    DISARMED,
    SOLICITED_ONLY,
    ANY_COMPLETION
};

struct host {
    uint8_t memory[MEMORY_SIZE];
    struct model_region regions[REGIONS];
    struct model_qp qps[QPS];
    struct queue srq;
    bool srq_deeper;
    bool srq_ran_dry;
    uint32_t srq_limit;
    enum arming arming; /* Of the receive CQ. */

    /* What the calls since the last model_observed() must have caused. */
    struct model_cq sent, received;
    uint32_t events; /* A bit for each enum ibv_event_type. */
    bool notified;
    uint8_t undefined[MEMORY_SIZE]; /* Not 0 where `memory` may hold anything. */
};

struct model {
    struct host hosts[2];
    uint32_t path_mtu, port_mtu;
    bool unspecified;
};

/* Names a QP. */
struct end {
    struct model *model;
    int host, qp;
};

static inline struct host *host_of(struct end end)
{
    return &end.model->hosts[end.host];
}

static inline struct model_qp *qp_of(struct end end)
{
    return &host_of(end)->qps[end.qp];
}

static inline struct end far_end(struct end end)
{
    return (struct end){end.model, !end.host, end.qp};
}

/* verbs.c: each returns the errno that the verb must. */
int model_check_access(unsigned access);
int model_modify(struct end end, enum ibv_qp_state state, int mask, unsigned access);
int model_post_send(struct end end, const struct work *work);
int model_post_recv(struct end end, const struct work *work);
int model_set_srq_limit(struct host *host, uint32_t limit);
void model_arm(struct host *host, enum arming arming);

/* The program has polled every completion and read every event. */
void model_observed(struct model *model);

void model_complete_receive(struct end end, struct ibv_wc wc, bool solicited);
void model_enter_error(struct end end);
struct work queue_take(struct queue *queue);

/* transfer.c: runs a request, on both hosts. `inline_data` was copied when it was posted. */
enum ibv_wc_status model_transfer(struct end from, const struct work *work,
                                  const uint8_t *inline_data);
