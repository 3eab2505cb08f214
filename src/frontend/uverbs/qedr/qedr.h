/* A QLogic FastLinQ adapter, as libqedr drives it. Its rings are rounded to pages, not to powers of
 * two, and a doorbell is the only place where the program says how far it has come. */
#pragma once

#include <rdma/qedr-abi.h>

#include "frontend/uverbs/driver.h"
#include "frontend/uverbs/qedr/format.h"

/* The adapter chooses where each doorbell is, so each QP and each CQ gets one of these to itself.
 * A word holds a queue's number, which we ignore, and then a count. */
union qedr_doorbells {
    struct {
        _Atomic uint32_t sends, receives;
        uint32_t iwarp_receives, unused;
    } qp;
    struct {
        uint32_t arming;
        _Atomic uint32_t consumed;
    } cq;
};

struct qedr_cq {
    struct uverbs_cq base; /* Its ring's `link` is the place of the next entry. */
    union qedr_doorbells *doorbells;
    uint32_t consumed; /* The last sound value of the doorbell. */
    uint8_t toggle;    /* That of this lap's entries. */
};

struct qedr_qp {
    struct uverbs_qp base; /* A ring's `link` is the place of the next element. */
    union qedr_doorbells *doorbells;
    uint64_t pointer; /* The provider's name for it. */
    struct qedr_cq *send_cq, *receive_cq;
    uint16_t sends_reported; /* The count in its last completion of a send. */
};

struct qedr_srq {
    struct uverbs_srq base;
    struct qedr_cq *cq; /* These two only for XRC. */
    uint32_t number;
};

static inline struct qedr_cq *qedr_cq_of(const struct cq *cq)
{
    return cq ? cq->object.owner : NULL;
}

/* Zeroed doorbells, or NULL with a cause that stands for ENOMEM. */
union qedr_doorbells *qedr_take_doorbells(struct uverbs_object *owner);
void qedr_return_doorbells(struct uverbs_file *file, const union qedr_doorbells *doorbells);

/* Where the program finds a doorbell. */
static inline uint32_t qedr_offset_of(const struct uverbs_file *file, const void *doorbell)
{
    return (uint32_t)((const uint8_t *)doorbell - file->doorbells);
}

/* Maps a buffer that the provider has made for `depth` entries of at most `size` bytes. */
int qedr_map(struct uverbs_object *owner, struct work_ring *ring, struct extent buffer,
             uint32_t depth, uint32_t size, uint32_t stride, struct extent record);

/* completions.c */
int qedr_map_cq(struct uverbs_cq *cq, uint32_t *capacity, const struct driver_data *data);
bool qedr_complete(struct uverbs_cq *cq, const struct cqe *cqe);
uint32_t qedr_unread(struct uverbs_cq *cq);

/* Removes the unread entries whose type has its bit in `types` and which are those of `owner`: a
 * QP's pointer, or an XRC SRQ's number. `cq` may be NULL. */
void qedr_purge(struct qedr_cq *cq, uint32_t types, uint64_t owner);
