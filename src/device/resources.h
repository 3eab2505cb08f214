/* What the processes of a fabric have made on a device, for `rdma resource`. The records are part
 * of the layout (os/layout.h). */
#pragma once

#include <sys/types.h>

#include "core/hca.h"
#include "protocol/cm/manager.h"

enum resource_kind {
    RESOURCE_PD,
    RESOURCE_CQ,
    RESOURCE_QP,
    RESOURCE_CM_ID,
    RESOURCE_MR,
    RESOURCE_CONTEXT,
    RESOURCE_SRQ,
    RESOURCE_KINDS,
};

struct resource {
    uint32_t number; /* Its own among those of its kind in the fabric. */
    uint32_t port;   /* Or 0. */
    uint32_t context, pd, users;
    uint32_t type, state; /* As Linux numbers them. */
    union {
        struct {
            uint32_t peer, send_psn, receive_psn, migration;
        } qp;
        struct {
            uint32_t port_space, qp_number;
            struct cm_address local, remote;
        } cm_id;
        struct {
            uint32_t lkey, rkey;
            uint64_t length;
        } mr;
        uint32_t cq_entries;
    };
};

/* Walks one device's resources. It counts all, and visits those of one kind. */
struct resource_walk {
    struct hca *hca;
    uint32_t device;
    enum resource_kind kind; /* RESOURCE_KINDS visits none. */
    uint32_t counts[RESOURCE_KINDS];
    pid_t pid; /* Whose are being visited. */
    void (*visit)(struct resource_walk *walk, const struct resource *resource);
};

/* The rdma_cm front end owns the identifiers, so it gives a function that calls resources_add(). */
void resources_set_identifiers(void (*walk_identifiers)(struct resource_walk *walk));
void resources_add(struct resource_walk *walk, enum resource_kind kind,
                   const struct resource *resource);

/* Makes a number that is unique in this process unique in the fabric. */
uint32_t resources_number(const struct hca *hca, uint32_t own);

/* Answers another process: returns a kept descriptor of shared memory, and gives its size. */
int resources_publish(struct hca *hca, uint32_t device, uint32_t kind, uint32_t *size);

/* Walks every process of the fabric that is not stopped. Call it without the lock. */
void resources_walk_fabric(struct resource_walk *walk);
