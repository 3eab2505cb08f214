/* The names of completion statuses, and of events. */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

/* By enum ibv_wc_status, without "IBV_WC_". Ends with NULL. */
extern const char *const status_names[];

const char *status_name(enum ibv_wc_status status);

/* These have their prefixes. */
const char *event_name(enum ibv_event_type type);
const char *cm_event_name(enum rdma_cm_event_type type);
