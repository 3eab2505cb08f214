/* What Linux refuses a program before any driver is asked, beyond the specification's own rules.
 * The front ends that stand in for its verbs call these; IbAccess and the device's own QPs do not.
 * The rules for a region's range are in mr_check_range. */
#pragma once

#include "core/qp.h"

int uverbs_check_create_qp(const struct qp_init *init);
int uverbs_check_modify_qp(const struct qp *qp, const struct ibv_qp_attr *attr, int mask);
