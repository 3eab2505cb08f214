/* The kernel's side of /dev/infiniband/uverbsN, for the stock providers that --abi selects. */
#pragma once

#include <infiniband/verbs.h>

#include "os/emulated.h"

extern const struct emulated_operations uverbs_operations;

/* Makes the posts, polls and arms of a context that the stock libibverbs has just opened take
 * effect at once. Call it without the lock. */
void uverbs_wrap_context(struct ibv_context *context);

/* The same for an extended CQ or QP that a vendor's own call has made. They return it, or NULL. */
struct ibv_cq_ex *uverbs_wrap_cq(struct ibv_cq_ex *cq);
struct ibv_qp *uverbs_wrap_qp(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr);

/* For the result of a vendor's call that tells the program where its rings are. Returns it. */
int uverbs_note_rings_known(int result);
