/* Work queues: the receive queues over which a hashing QP spreads its frames (core/rss.h). Each is
 * a raw packet QP that never sends. */
#pragma once

#include "core/qp.h"

/* Fills in what qp_create needs for one. `flags` are those of enum ibv_wq_flags. */
int work_queue_describe(struct qp_init *init, enum ibv_wq_type type, uint32_t flags, struct pd *pd,
                        struct cq *cq, uint32_t max_wr, uint32_t max_sge);

int work_queue_modify(struct qp *qp, const struct ibv_wq_attr *attr);

/* Checks a QP that is to hash over work queues, and gives it the CQs that qp_create wants. */
int work_queue_describe_hashing(struct qp_init *init, const struct qp *first_queue);

/* -EINVAL if a table cannot list 2^log_size queues. */
int work_queue_check_table(uint32_t log_size);

/* Adds their limits to the attributes of a device that has raw packet QPs. */
void work_queue_report(struct ibv_device_attr_ex *attr);
