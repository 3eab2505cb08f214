/* A ring's blocks may hold a longer gather list than the core takes, and a provider grants all that
 * they hold. The tail of such a list becomes an indirect region, until its request is done. */
#pragma once

#include "frontend/uverbs/driver.h"

/* For the request that is posted next. Leaves alone a list that the QP was not granted. */
COLD int long_list_fold(struct uverbs_qp *qp, struct send_work *work);

/* Ends the regions of requests that are done, or all of them. */
COLD void long_lists_release(struct uverbs_qp *qp, bool all);

static inline bool has_long_list(const struct qp *qp, const struct send_work *work)
{
    return (uint32_t)work->wr.num_sge > min_u32(qp->attr.cap.max_send_sge, MAX_SGE) &&
           !(work->wr.send_flags & IBV_SEND_INLINE);
}
