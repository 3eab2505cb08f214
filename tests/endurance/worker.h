/* What the parts of a worker share. */
#pragma once

#include <rdma/rdma_cma.h>

#include "endurance.h"

#define MAX_LENGTH   (160 * KIB) /* Enough for every way that a message can travel. */
#define PATTERN_SIZE (2 * MAX_LENGTH)
#define DEPTH        3U

extern struct seat *own_seat;
extern _Thread_local struct ibv_comp_channel *completions;

/* pattern.c: every payload is a random slice of bytes that all workers know. */

struct slice {
    uint32_t offset, length;
};

void pattern_make(void);
struct slice pattern_pick(uint32_t max_length);
struct ibv_mr *pattern_register(struct ibv_pd *pd);
struct ibv_sge pattern_piece(const struct ibv_mr *mr, struct slice slice);
void pattern_check(const uint8_t *bytes, struct slice slice);

/* traffic.c: each end makes up to DEPTH requests, and answers each of its peer's once checked. */

/* Travels as private data. */
struct keys {
    uint64_t memory, pattern;
    uint32_t memory_key, pattern_key;
};

struct header {
    enum {
        SENT,
        WRITTEN,
        READ,
        ADDED,
        ANSWER
    } kind;
    uint32_t sequence;
    struct slice slice;
};

/* All zeros while it is not registered. */
struct memory {
    uint64_t counter, fetched[DEPTH];
    struct header requests[DEPTH];
    struct message {
        struct header header;
        uint8_t payload[MAX_LENGTH];
    } received[2 * DEPTH];
    uint8_t written[DEPTH][MAX_LENGTH], read[DEPTH][MAX_LENGTH];
};

struct traffic {
    struct rdma_cm_id *id;
    struct memory *memory;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *memory_mr, *pattern_mr;
    struct keys peer;
    uint32_t quota;                      /* The requests to make. */
    uint32_t made, completed, confirmed; /* Ours. */
    uint32_t taken, answered;            /* The peer's. */
    uint32_t additions;
    uint32_t sends, receives; /* Outstanding. */
    enum ibv_wc_status error; /* The first. */
    bool flows;               /* Whether to post. */
};

/* Returns false if the QP cannot be made, as when the request for it has been withdrawn. */
bool traffic_open(struct traffic *traffic, struct rdma_cm_id *id, struct memory *memory);
struct keys traffic_keys(const struct traffic *traffic);

/* Returns whether anything completed. */
bool traffic_progress(struct traffic *traffic);
void traffic_close(struct traffic *traffic);

/* links.c: the calling thread's connections. One may fail only if an end was upset, and none may
 * hang. */

void links_listen(struct rdma_event_channel *channel, uint32_t seat, uint32_t thread);
void links_begin(void);
void links_take_event(struct rdma_event_channel *channel);
void links_take_completions(void *cq_context);
void links_poll(void);

/* Returns how many there are. */
uint32_t links_check(void);
void links_stop_listening(void);

/* datagrams.c: UD, where the device has it. */

void datagrams_open(struct ibv_context *context);
void datagrams_progress(bool sends);
void datagrams_close(void);
