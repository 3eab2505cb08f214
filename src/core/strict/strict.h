/* --strict: where the core calls the least forgiving adapter and its checks. Call each of these
 * only if the object's `strict` is set, which is all that the mode costs when it is off: they are
 * cold, so that none is inlined into a hot path. */
#pragma once

#include "core/qp.h"

COLD int strict_start(struct hca *hca);
COLD void strict_stop(struct hca *hca);
COLD void strict_after_fork(struct hca *hca);

/* Starts what is still held back, and notes what the program has not destroyed. */
COLD void strict_exit(struct hca *hca);

/* Sets object->strict. False if there is no memory. */
COLD bool strict_adopt(struct object *object);
COLD void strict_forget(struct object *object);

/* Lets go of what a QP or a CQ is holding back. */
COLD void strict_release(struct object *object);
COLD void strict_release_all(struct hca *hca);

/* The program is polling a CQ. */
COLD void strict_poll(struct hca *hca);

/* The send queue. */
COLD int strict_resize_sends(struct qp *qp, uint32_t slots);
COLD void strict_reset_sends(struct qp *qp);
/* The request at sq.posted is about to join it. */
COLD void strict_post(struct qp *qp, const struct ah *ah);
/* Whether the request at sq.next may start. */
COLD bool strict_may_start(struct qp *qp);
/* The request at sq.next has been sent whole. */
COLD void strict_sent(struct qp *qp);
/* A request was refused, for the current cause: the queue is full and nothing in it is signalled.
 */
COLD void strict_report_stuck(void);
/* A message, or a part of one, has arrived from the QP's peer. */
COLD void strict_arrival(const struct qp *qp);
/* A datagram has arrived by `path`, which is NULL if its sender is not known. */
COLD void strict_datagram_arrival(const struct qp *qp, uint32_t source_qp, const struct path *path);
COLD void strict_destroy_ah(const struct ah *ah);

/* These two stand around each fragment that the responder of a connected QP runs. */
COLD void strict_begin_request(struct qp *qp, const struct fragment *fragment);
COLD void strict_end_request(struct qp *qp, bool accepted);
/* Lets a WRITE land that has been kept back. Call it before acknowledging. */
COLD void strict_settle(struct qp *qp);

/* `posted` is about to join the queue. */
COLD void strict_post_receive(const struct receive_queue *queue, const struct ibv_recv_wr *posted);

/* Takes an entry that has just joined the CQ. Returns whether it is held back: cq_reveal follows.
 */
COLD bool strict_commit(struct cq *cq, struct cqe *cqe);
COLD void strict_resize(const struct cq *cq);
/* The CQ is about to be armed for `count` completions. */
COLD void strict_arm(struct cq *cq, uint32_t count);
/* The program is taking the successful completion of the request before `send_mark`. */
COLD void strict_reap(struct qp *qp, uint32_t send_mark);
/* For the current cause. */
COLD void strict_report_overrun(const struct cq *cq);

/* More memory has been registered. */
COLD void strict_check_memlock(struct hca *hca);
COLD void strict_deregister(struct mr *mr);
/* The device is about to write to the program's memory. */
COLD void strict_note_write(const struct mr *mr, struct extent extent);
/* What was registered at `address` has been used, and is not simply there. Keeps the cause. */
COLD void strict_report_reach(const struct mr *mr, enum reach reach, uint64_t address);
/* An lkey that is not valid has been used. */
COLD void strict_check_lkey(const struct hca *hca, uint32_t lkey);

/* Stands in for buffer_write. */
COLD bool strict_write(const struct buffer *buffer, const void *source);
