/* Memory regions. */
#pragma once

#include "core/key.h"
#include "core/pin.h"

enum mr_backing {
    MR_DIRECT,   /* One extent of this process, reached with loads and stores. */
    MR_PINNED,   /* Any other memory that this process has pinned, reached through `pin`. */
    MR_GUARDED,  /* On demand, or another process's. The kernel copies, so a missing page is an
                    error. */
    MR_NULL,     /* Reads as zeros, and discards what is written. */
    MR_INDIRECT, /* Pieces of other regions (core/indirect.h). */
};

struct mr {
    struct object object; /* Its users are the windows bound to it. */
    struct key key;
    enum mr_backing backing;
    pid_t owner; /* Whose addresses the extents are: 0 for this process. */
    uint32_t extent_count;
    struct extent *extents; /* Where it was registered. */
    struct extent only_extent;
    struct pin *pin; /* NULL unless it is MR_DIRECT or MR_PINNED. */
    uint64_t locked_bytes;
    struct dm *dm;
    struct indirection *indirection; /* Only MR_INDIRECT has one. */
};

/* A region's bytes are its extents end to end, and the first has the address `iova`.
 * An on-demand extent at 0 of length UINT64_MAX is the whole address space. */
struct mr_attr {
    const struct extent *extents;
    uint32_t extent_count;
    pid_t owner;
    const struct pin *pages; /* Optional: the region is to have these, wherever they are by now. */
    uint64_t iova;           /* Ignored with IBV_ACCESS_ZERO_BASED. */
    uint32_t access;         /* enum ibv_access_flags */
};

/* What Linux asks of the range in an ibv_reg_mr or an ibv_rereg_mr, whatever the device. Lists of
 * pages and device memory have other rules. Needs no lock. */
int mr_check_range(uint64_t address, uint64_t length, uint64_t iova, uint32_t access);

/* These two release the lock while they page memory in. */
int mr_register(struct pd *pd, const struct mr_attr *attr, struct mr **mr);

/* Changes what `flags` (enum ibv_rereg_mr_flags) names. Keeps the keys. A failure changes nothing.
 */
int mr_reregister(struct mr *mr, int flags, struct pd *pd, const struct mr_attr *attr);

/* The region with this lkey, or NULL with a cause. */
struct mr *mr_find(const struct hca *hca, uint32_t lkey);

/* The process whose memory the region is has gone. Nothing can be reached through it any more. */
void mr_lose_owner(struct mr *mr);

/* Takes note of how a pinned region's bytes were reached, and returns whether they were. */
COLD bool mr_note_reach(struct mr *mr, enum reach reach, uint64_t address);

/* For the rest of the core: a region with keys and no memory yet. */
int mr_create_empty(struct pd *pd, bool internal, struct mr **mr);

int mr_register_null(struct pd *pd, struct mr **mr);
int mr_deregister(struct mr *mr);

/* ibv_advise_mr. Releases the lock while it pages memory in. */
int mr_advise(struct pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
              const struct ibv_sge *sges, uint32_t count);
