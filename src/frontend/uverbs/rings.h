/* Moves work between the adapter's rings and the core's queues. */
#pragma once

#include "frontend/uverbs/driver.h"

/* Posts and executes what is new in the send ring. Returns whether there was any. */
bool rings_take_sends(struct uverbs_qp *qp);

/* Flushes what is new in the receive ring of a QP in error. Otherwise it waits there for a
 * message. */
void rings_flush_receives(struct uverbs_qp *qp);

/* qp_modify, for a provider that starts its rings over after RESET. */
int rings_modify_qp(struct uverbs_qp *qp, const struct ibv_qp_attr *attr, int mask);

/* The callbacks of the core's queues. */
void rings_on_connected(struct qp *qp);
void rings_refill_qp(struct receive_queue *queue);
void rings_refill_srq(struct receive_queue *queue);
bool rings_complete(struct cq *cq, const struct cqe *cqe);

/* Gives a new queue one of the two refills, and room for all the entries that its ring grants,
 * which may be more than a lowered limit. */
int rings_attach(struct receive_queue *queue, void (*refill_queue)(struct receive_queue *queue),
                 uint32_t max_sge);
