/* Memory windows, and invalidation. */
#pragma once

#include "core/mr.h"

struct mw {
    struct object object;
    struct key key;
    enum ibv_mw_type type;
    struct list bound_link; /* In the QP that a type 2 window is bound to. */
};

/* A bind request, by keys, since either object may be gone by the time it runs. */
struct mw_binding {
    uint64_t address, length;
    uint32_t window_key, new_key, region_key;
    uint32_t access;
};

int mw_create(struct pd *pd, enum ibv_mw_type type, struct mw **mw);
void mw_destroy(struct mw *mw);

/* These run work requests, and give a cause on failure. With `only_qp`, a window that another QP
 * has bound is refused. */
bool mw_bind(struct qp *qp, const struct mw_binding *binding);
enum flaw key_invalidate(const struct pd *pd, const struct qp *only_qp, uint32_t number,
                         bool by_peer);

void mw_unbind(struct mw *mw);
