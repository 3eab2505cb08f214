/* Why no process of the fabric has the QP that a request on this host was for. */
#pragma once

#include "core/qp.h"

/* The operation of core/transport.h. */
void absence_explain(const struct qp *qp);
