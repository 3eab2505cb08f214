/* What a process tells `softhca why` beyond its QPs (snapshot.h). It is part of the layout. */
#pragma once

#include "os/mailbox.h"
#include "protocol/cm/manager.h"

enum fact_kind {
    FACT_THREAD, /* One that is not waiting for the device. */
    FACT_CHANNEL,
    FACT_CQ,
    FACT_IDENTIFIER,
    FACT_RECEIPTS, /* Events that have been read, and not acknowledged. */
};

enum channel_wait {
    CHANNEL_UNWATCHED,
    CHANNEL_POLLED, /* A thread is in poll, select or epoll on its descriptor. */
    CHANNEL_AWAITED,
};

/* Of an identifier of rdma_cm. */
enum phase {
    PHASE_IDLE, /* No event will come until the program does something. */
    PHASE_LISTENING,
    PHASE_RESOLVING,
    PHASE_REQUESTING,
    PHASE_REQUESTED, /* The program has read the request, and not answered it. */
    PHASE_ACCEPTED,
    PHASE_RESPONDED, /* The program has to call rdma_establish. */
    PHASE_CONNECTED,
    PHASE_DISCONNECTING,
};

/* A channel is known by its descriptor, or -1. */
struct fact {
    uint32_t kind;
    int32_t channel;
    uint32_t unread; /* Events or completions. */
    uint32_t handle;
    union {
        struct {
            uint32_t activity; /* enum thread_activity */
        } thread;
        struct {
            uint32_t kind; /* enum mailbox_kind */
            uint32_t wait;
            uint32_t first_event; /* If it is asynchronous: enum ibv_event_type. */
        } events;
        struct {
            uint32_t trigger; /* enum cq_trigger */
            uint32_t overrun;
            uint64_t total;
        } cq;
        struct {
            uint32_t phase, qp_number;
            int32_t first_unread, last_event; /* enum rdma_cm_event_type, or -1. */
            struct cm_address local, remote;
        } id;
        struct {
            uint32_t blocks; /* A call is waiting for them. */
        } receipts;
    };
    char text[160]; /* Of a thread: what it does. Of receipts: all that there is to say. */
};

struct facts {
    struct fact *list; /* To be freed. */
    uint32_t count, capacity;
    bool out_of_memory;
};

void facts_add(struct facts *facts, const struct fact *fact);

/* `what` has events that need `remedy`. `function` is waiting for that, or is NULL. */
void facts_add_receipts(struct facts *facts, uint32_t count, const char *what, const char *remedy,
                        const char *function);

/* Asks the core, the front ends and /proc. */
void facts_gather(struct hca *hca, struct facts *facts);
