/* Work queues, indirection tables, and the QPs that hash over them. */
#pragma once

#include "frontend/verbs/objects.h"

/* With the lock held. If `attr` asks for hashing, ties the QP to its table and amends `init`. */
int scaling_join(struct user_qp *qp, const struct ibv_qp_init_attr_ex *attr, struct qp_init *init);

/* With the lock held. Does nothing to a QP that does not hash. */
void scaling_leave(struct user_qp *qp);

void scaling_install(struct verbs_context *verbs);
