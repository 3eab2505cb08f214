/* What a process tells `softhca top` and `why` of itself. It is part of the layout (os/layout.h).
 */
#pragma once

#include "core/hca.h"
#include "device/facts.h"
#include "diagnostics/fault_rule.h"

struct snapshot_qp {
    uint32_t number, type, state, device, port;
    uint32_t peer_qp; /* 0 if it is not known. */
    union ibv_gid peer_gid;
    uint32_t peer_lid;
    uint32_t sends, send_capacity;
    uint32_t receives, receive_capacity; /* Of its SRQ, if it has one. */
    uint32_t sent, received;             /* Messages, modulo 2^32. */
    uint32_t retries;
    char last_error[CAUSE_SIZE]; /* For `why`, failing that: what holds the oldest request up. */

    /* The rest are only for `why`. */
    uint32_t send_cq, receive_cq; /* Their handles. */
    uint32_t unsignalled;         /* Finished requests since the last that had a completion. */
    uint32_t starved;
    uint8_t uses_srq, peer_is_local, port_is_down, peer_not_ready;
    struct {
        uint64_t wr_id, age; /* The age is a least one. */
        uint32_t opcode, length;
    } oldest;
};

struct snapshot_fault {
    uint64_t matches, strikes;
    char rule[FAULT_TEXT_SIZE];
};

struct snapshot {
    uint64_t time;
    char program[32];
    uint32_t link; /* enum link_kind */
    uint32_t ports_down;
    uint32_t objects[OBJECT_KINDS];
    uint64_t registered_bytes;
    struct counters counters; /* Of all its ports. */
    uint32_t polls;           /* Rises while the program polls. */
    uint32_t fault_count, qp_count, fact_count;
    struct snapshot_fault faults[FAULT_MAX_RULES];
    struct snapshot_qp qps[]; /* The facts follow. */
};

static inline struct fact *snapshot_facts(const struct snapshot *snapshot)
{
    return (struct fact *)(snapshot->qps + snapshot->qp_count);
}

/* Returns a kept descriptor of shared memory that holds one, and gives its size. */
int snapshot_take(struct hca *hca, bool for_why, uint32_t *size);

/* Returns a copy, to be freed, that is safe to read whatever was in `fd`; or NULL with a cause. */
struct snapshot *snapshot_read(int fd, uint32_t size);
