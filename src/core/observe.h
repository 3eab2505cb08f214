/* Where the core writes in the process's journal (diagnostics/journal.h). On a hot path, call each
 * only if the pointer that it names is set, which is all that it costs when it is off. */
#pragma once

#include "core/qp.h"
#include "diagnostics/journal.h"

/* These need journal_own. */

/* The oldest request is about to be retired. */
OUT_OF_LINE void observe_completion(struct qp *qp, enum ibv_wc_status status);
/* The receive in use is about to be completed by `cqe`. */
OUT_OF_LINE void observe_receive(struct qp *qp, struct cqe *cqe);
/* A fragment has been accepted, which ends at `offset` in its message. */
OUT_OF_LINE void observe_fragment(struct qp *qp, const struct fragment *fragment, uint32_t offset);
OUT_OF_LINE void observe_datagram(struct qp *qp, uint32_t length, uint32_t source_qp, uint32_t psn);

/* These need journal_traced. */

/* Requests may have been posted. */
OUT_OF_LINE void observe_posts(struct qp *qp);
/* The request at sq.next has been sent whole. */
OUT_OF_LINE void observe_sent(struct qp *qp);
OUT_OF_LINE void observe_receive_post(const struct receive_queue *queue,
                                      const struct receive *receive);
OUT_OF_LINE void observe_poll(const struct cq *cq, const struct cqe *cqe);

/* The rest need neither. */

/* An object has been made, or memory registered. */
void observe_resources(struct hca *hca);

/* The QP goes back to send again, since its peer has no receive or else has not answered. */
COLD void observe_retry(struct qp *qp, bool not_ready);

/* A moment on a track of the trace. */
COLD PRINTF_LIKE(5) void observe_note(const struct hca *hca, enum track_kind kind, uint32_t track,
                                      const char *name, const char *detail, ...);

COLD void observe_state(const struct qp *qp);
COLD void observe_event(const struct context *context, const struct event *event);
