/* An XRC domain as one process has it, and the memory that its processes share. */
#pragma once

#include "core/xrc.h"

/* A target QP. Its holders each keep a shared claim on its index, and it ends with the last. */
struct shared_target {
    _Atomic uint32_t generation; /* Counts the targets that have had this number. */
    /* Changed by whichever process has the request with the expected PSN, so by one at a time. */
    _Atomic uint32_t state, rq_psn, messages;
    /* Written to the other copy and then switched, so a reader never waits for a writer. */
    _Atomic uint32_t version;
    struct shared_attributes {
        struct ibv_qp_attr attr;
        struct path path, alternate_path;
        bool has_alternate;
    } copies[2];
};

struct shared_domain {
    _Atomic uint32_t next_index; /* Where the search for a free number starts. */
    struct shared_target targets[NODE_SIZE];
};

struct xrc_domain {
    struct list link;
    struct context context; /* Holds the QPs that do this process's share of the targets' work. */
    uint32_t openings;
    uint32_t node;
    bool inherited;               /* By a forked child, which can only close it. */
    struct shared_domain *shared; /* NULL then. */
    struct xrc_target **targets;  /* By index. */
    const struct xrc_sharing *sharing;
};

enum xrc_claim {
    XRC_UNCLAIMED,
    XRC_SHARED,
    XRC_EXCLUSIVE, /* While the target is being made. */
};

/* What the core needs for sharing a domain with other processes. */
struct xrc_sharing {
    /* Finds the domain in hca->xrcds, or makes it and adds it there. See xrcd_open. */
    int (*open)(struct device *device, int fd, int flags, struct xrc_domain **domain);
    void (*close)(struct xrc_domain *domain);
    /* Sets this process's claim on a target's index. False if another's is in the way. */
    bool (*claim)(const struct xrc_domain *domain, uint32_t index, enum xrc_claim kind);
    bool (*is_shared_elsewhere)(const struct xrc_domain *domain, uint32_t index);
};

/* For `open` and `close`. The second is needed even if the first has failed. */
int xrc_domain_init(struct xrc_domain *domain, struct device *device);
void xrc_domain_end(struct xrc_domain *domain);

/* For a domain's own context: passes an event to the handles in this process. */
void xrc_pass_event(struct context *context, const struct event *event);
void xrc_free_targets(struct xrc_domain *domain);

/* Makes this process's claims again, after they have been lost. */
void xrc_renew_claims(const struct xrc_domain *domain);
