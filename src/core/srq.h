/* Shared receive queues, plain and XRC. */
#pragma once

#include "core/cq.h"
#include "core/receive_queue.h"

struct srq {
    struct object object;
    struct seat seat;
    struct receive_queue queue;
    struct pd *pd;
    uint32_t number;
    uint32_t limit; /* 0 when the limit event is not armed. */
    bool failed;
    bool ran_dry;      /* A message has found it empty, and none has had a receive since. */
    struct xrcd *xrcd; /* These two only for XRC. */
    struct cq *cq;
};

/* Updates `attr` to what is granted. */
int srq_create(struct pd *pd, struct ibv_srq_attr *attr, struct xrcd *xrcd, struct cq *cq,
               struct srq **srq);
int srq_destroy(struct srq *srq);
int srq_modify(struct srq *srq, struct ibv_srq_attr *attr, int mask);
int srq_query(const struct srq *srq, struct ibv_srq_attr *attr);

/* Posts a list. On failure `bad` is the first that was not posted. */
int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Takes a receive, raising the limit event if that is due. */
bool srq_take(struct srq *srq, struct receive *receive);

/* This process's XRC SRQ with the number, or NULL. */
struct srq *srq_find_xrc(const struct hca *hca, uint32_t number);

/* Raises IBV_EVENT_SRQ_ERR, with the current cause, and fails the QPs that use it. */
void srq_fail(struct srq *srq);
