/* The checks that the responder makes of a request, in the order in which it makes them
 * (IBA 9.7.4.1 and 9.9.3). Those of the packet that brought it come earlier, and are its
 * transport's.
 *
 * A check that fails gives a verdict with a cause, and sets qp->inbound.flaw. */
#pragma once

#include "core/responder.h"

/* The bytes that a WRITE, READ or atomic has yet to reach. */
struct target {
    uint64_t address;
    uint32_t rkey, length;
};

COLD enum verdict request_reject(struct qp *qp, enum verdict verdict, enum flaw flaw,
                                 enum ibv_wc_status receive_status);

/* 1. The fragment starts a message, or goes on with the one that has been started. */
enum verdict request_check_order(struct qp *qp, const struct fragment *fragment);

/* 2. The SRQ that an XRC request names exists. Otherwise `*srq` is the QP's own, or NULL. */
enum verdict request_check_srq(struct qp *qp, const struct fragment *fragment, struct srq **srq);

/* 3. The QP allows the operation. 4. Its length and alignment are right. 5. Its key allows it.
 * A SEND has no target: its receive is checked as it is filled. */
enum verdict request_check_access(struct qp *qp, const struct srq *srq,
                                  const struct fragment *fragment, struct target target,
                                  struct buffer *buffer);

/* The rights of reading and writing with which any request of the QP's peer that stays inside an
 * rkey's range passes checks 3 to 5, and in `*key` that key's entry. */
uint32_t request_rights(struct qp *qp, uint32_t rkey, const struct key **key);

/* An XRC target has no PD: each request uses that of the SRQ that it names. */
static inline const struct pd *request_domain(const struct qp *qp, const struct srq *srq)
{
    return qp->target && srq ? srq->pd : qp->init.pd;
}
