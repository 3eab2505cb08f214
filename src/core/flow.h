/* Flow steering: the rules that give Ethernet frames to raw packet QPs. */
#pragma once

#include "core/rss.h"

struct flow; /* It begins with a struct object. */

/* Linux takes no more, for any device. */
#define FLOW_MAX_SPECIFICATIONS 10

/* The checks of flow_create that need no look at the specifications. */
int flow_check(const struct qp *qp, const struct ibv_flow_attr *attr);

/* The specifications follow `attr` in memory, as for ibv_create_flow. */
int flow_create(struct qp *qp, const struct ibv_flow_attr *attr, struct flow **flow);

/* Gives the rule's frames to the queues of `rss`, which must outlive it, in place of its QP. */
void flow_spread(struct flow *flow, const struct rss *rss);

const struct qp *flow_qp(const struct flow *flow);
void flow_destroy(struct flow *flow);

/* Delivers a frame to the QPs whose rules match. `source_qp` does not get its own frames. */
void flow_deliver(struct hca *hca, const uint8_t *frame, uint32_t length, uint32_t source_qp);
