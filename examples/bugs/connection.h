/* What the examples of rdma_cm share. Whatever they do not expect ends them, as in pair.h. */
#pragma once

#include <rdma/rdma_verbs.h>

#include "pair.h"

/* An identifier with a channel of its own, on which rdma_resolve_addr has been called. */
struct rdma_cm_id *start_resolving(void);

/* The next event must be of this type. It is not acknowledged. */
struct rdma_cm_event *take_event(struct rdma_cm_id *id, enum rdma_cm_event_type type);

/* A synchronous identifier that listens on every address. */
struct rdma_cm_id *start_listening(void);

/* One that is ready for rdma_connect, with a QP. */
struct rdma_cm_id *prepare_to_connect(const char *host);

/* Forks, and returns true in the child, which does not outlive its parent. */
bool start_child(void);

/* The child must succeed. */
void await_child(void);
