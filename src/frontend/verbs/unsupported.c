/* Operations of a context that the device lacks. Left NULL they would fail too, but in silence. */
#include "frontend/verbs/objects.h"

int verbs_lack(const char *function, const char *feature)
{
    return verbs_fail(function, refuse(EOPNOTSUPP, "the device has no %s", feature));
}

static struct ibv_counters *create_counters(struct ibv_context *context,
                                            struct ibv_counters_init_attr *attr)
{
    (void)context, (void)attr;
    verbs_lack("ibv_create_counters", "flow counters");
    return NULL;
}

static struct ibv_flow_action *create_action(struct ibv_context *context,
                                             struct ibv_flow_action_esp_attr *attr)
{
    (void)context, (void)attr;
    verbs_lack("ibv_create_flow_action_esp", "IPsec offload");
    return NULL;
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
    (void)cq, (void)attr;
    return verbs_lack("ibv_modify_cq", "completion moderation");
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
    (void)srq;
    *bad = wr;
    return verbs_lack("ibv_post_srq_ops", "tag matching");
}

void unsupported_install(struct verbs_context *verbs)
{
    verbs->create_counters = create_counters;
    verbs->create_flow_action_esp = create_action;
    verbs->modify_cq = modify_cq;
    verbs->post_srq_ops = post_srq_ops;
}
