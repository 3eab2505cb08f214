/* An XRC domain as one process has it, and the memory that its processes share. */
#pragma once

#include <sys/types.h>

#include "core/acceptor.h"
#include "core/xrc.h"

/* A target QP. Its holders each keep a read lock on its index in the memfd, so it ends with the
 * last of them however that one goes. */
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
    dev_t file_device;
    ino_t file_inode;
    int file_fd;   /* Keeps the inode from being reused. -1 for a private domain. */
    int memory_fd; /* The only one in this process: closing another would drop the locks. */
    int node_fd;
    struct acceptor acceptor;
    int name_fd;                  /* Where other processes ask for the domain. */
    struct shared_domain *shared; /* NULL in a forked child. */
    struct xrc_target **targets;  /* By index. */
};

/* For a domain's own context: passes an event to the handles in this process. */
void xrc_pass_event(struct context *context, const struct event *event);
void xrc_free_targets(struct xrc_domain *domain);

/* Takes this process's locks again, after another descriptor of the memory has been closed. */
void xrc_renew_locks(const struct xrc_domain *domain);
