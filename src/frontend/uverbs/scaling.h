/* Receive-side scaling: work queues, the tables that list them, and the QPs that hash over one. */
#pragma once

#include "core/rss.h"
#include "frontend/uverbs/command.h"

struct uverbs_table;

struct uverbs_hashing {
    struct uverbs_table *table;
    struct rss rss;
};

/* Makes a new QP, which has no rings, hash over the table. Its handle's end undoes that. */
int hashing_join(struct call *call, struct uverbs_qp *qp, uint32_t table_handle,
                 struct qp_init *init);
