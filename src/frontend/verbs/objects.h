/* What the program holds of each object: libibverbs' public structure first, then the core's
 * object, whose `owner` points back. Fields of our own are under the adapter's lock. */
#pragma once

#include <errno.h>

#include "core/dm.h"
#include "core/flow.h"
#include "core/xrc.h"
#include "device/device.h"
#include "frontend/verbs/graveyard.h"
#include "frontend/verbs/verbs.h"

/* What the kernel keeps for one open() of the device. ibv_import_device shares it. */
struct opening {
    struct context core;
    struct mailbox events;
    struct list link;
    uint32_t holders;
    ino_t command_inode;
    bool probing; /* It has destroyed a QP in its first state, and not modified any since. */
};

struct user_context {
    struct opening *opening;
    struct verbs_context verbs;
};

struct user_td {
    struct ibv_td public;
    uint32_t users;
};

struct user_pd {
    struct ibv_pd public;
    struct pd *core;
    struct user_pd *parent; /* These two for a parent domain, which has no core object itself. */
    struct user_td *td;
    uint32_t children;
};

struct user_mr {
    struct ibv_mr public;
    struct mr *core;
};

struct user_mw {
    struct ibv_mw public;
    struct mw *core;
};

struct user_dm {
    struct ibv_dm public;
    struct dm *core;
};

struct user_ah {
    struct ibv_ah public;
    struct ah *core;
};

struct user_xrcd {
    struct ibv_xrcd public;
    struct xrcd *core;
};

struct user_channel {
    struct ibv_comp_channel public;
    struct hca *hca;
    struct mailbox mailbox;
    struct engine *_Atomic last_armed; /* Where its next event most likely comes from. */
};

struct user_cq {
    union {
        struct ibv_cq public;
        struct ibv_cq_ex extended;
    };
    struct cq *core;
    struct hca *hca;
    uint32_t events, notifications; /* Given to the program, which must acknowledge them. */
    struct lock polling;            /* Held from ibv_start_poll to ibv_end_poll. */
    struct cqe current;             /* Under `polling`. */
};

struct user_srq {
    struct ibv_srq public;
    struct srq *core;
    uint32_t events;
};

struct user_qp {
    union {
        struct ibv_qp public;
        struct ibv_qp_ex extended;
        struct ibv_wq wq;
    };
    struct qp *core;
    struct batch *batch; /* NULL unless it was created for ibv_wr_*. */
    uint32_t events;
    bool is_wq;
    uint32_t listings;        /* Of a WQ, in indirection tables. */
    struct user_table *table; /* These two for a QP that hashes over WQs. */
    struct rss rss;
};

/* As in `USER(qp, public_qp)->batch`. */
#define USER(kind, pointer) container_of(pointer, struct user_##kind, public)

/* The core's object behind a public one, or NULL for NULL. */
#define CORE(kind, pointer)                                                                        \
    ((pointer)                                                                                     \
         ? (__typeof__(USER(kind, pointer)->core))wrapper_core(pointer, USER(kind, pointer)->core) \
         : NULL)

static inline struct opening *opening_of(struct ibv_context *context)
{
    return container_of(context, struct user_context, verbs.context)->opening;
}

static inline struct context *core_context(struct ibv_context *context)
{
    return &opening_of(context)->core;
}

/* Locks the adapter, and returns it for hca_unlock. */
static inline struct hca *context_lock(struct ibv_context *context)
{
    struct hca *hca = core_context(context)->hca;
    hca_lock(hca);
    return hca;
}

/* The three ways in which a verb ends. Each takes 0 or a negative errno, which it explains and
 * leaves in errno. */
COLD int verbs_fail(const char *function, int error);

/* Returns 0 or the positive errno. */
static inline int end_with_errno(const char *function, int error)
{
    return unlikely(error) ? verbs_fail(function, error) : 0;
}

/* Returns 0 or -1. */
static inline int end_with_minus_one(const char *function, int error)
{
    return end_with_errno(function, error) ? -1 : 0;
}

/* Returns `wrapper`, or frees it and returns NULL. */
void *end_with_object(const char *function, int error, void *wrapper);

/* Zeroed memory, or NULL after explaining the failure of `function`. */
void *wrapper_allocate(const char *function, size_t size);

/* Ties a new object of the core's to its wrapper, and returns its handle. */
static inline uint32_t wrapper_adopt(void *wrapper, struct object *object)
{
    object->owner = wrapper;
    return object->handle;
}

COLD void batch_note_unfinished(struct lock *lock, const char *function, const char *ending);

/* Begins a batch of posts or polls. A provider's lock cannot be taken twice. */
static inline void batch_lock(struct lock *lock, const char *function, const char *ending)
{
    lock_acquire(lock);
    if (unlikely(lock->nesting > 0))
        batch_note_unfinished(lock, function, ending);
}

/* -EOPNOTSUPP, with a cause, if `mask` has a bit beyond `known`. */
int mask_check(const char *name, uint64_t mask, uint64_t known);

/* Each file fills in the operations of a new context that are its own. */
void query_install(struct verbs_context *verbs);
void domain_install(struct verbs_context *verbs);
void region_install(struct verbs_context *verbs);
void window_install(struct verbs_context *verbs);
void device_memory_install(struct verbs_context *verbs);
void cq_install(struct verbs_context *verbs);
void srq_install(struct verbs_context *verbs);
void qp_install(struct verbs_context *verbs);
void post_install(struct verbs_context *verbs);
void steering_install(struct verbs_context *verbs);
void unsupported_install(struct verbs_context *verbs);

/* These fill in the public structure from the core's object, be it new or imported. */
void user_pd_describe(struct user_pd *pd, struct ibv_context *context);
void user_mr_describe(struct user_mr *mr, struct ibv_pd *pd, void *address);
void user_dm_describe(struct user_dm *dm, struct ibv_context *context);
