/* The calls that librdmacm can refuse by itself, with a bare EINVAL and without a word to the
 * device. Each goes on to librdmacm unchanged, and its refusal is explained afterwards. */
#include <errno.h>
#include <rdma/rdma_verbs.h>

#include "device/device.h"
#include "diagnostics/explain.h"
#include "preload/lookup.h"

/* One of these calls may make another, and the inner one explains first. */
static THREAD_LOCAL bool explained;

/* Passes the call on. `blames` sets a cause, if it finds one in the arguments. */
#define PASS_ON(name, arguments, blames)                                                           \
    static void *_Atomic cache;                                                                    \
    __typeof__(name) *stock = lookup_hidden(&cache, #name, __builtin_return_address(0));           \
    if (!stock)                                                                                    \
        return errno = ENOSYS, -1;                                                                 \
    explained = false;                                                                             \
    int result = stock arguments;                                                                  \
    if (result < 0 && errno == EINVAL && !explained && (explained = (blames)))                     \
        explain_call(#name, -EINVAL);                                                              \
    return result

static bool blames_device(const struct rdma_cm_id *id)
{
    if (!id->verbs)
        cause_set("the identifier has no device until it is bound to an address other than the "
                  "wildcard, or has resolved one");
    return !id->verbs;
}

/* `existing` is the QP or SRQ that the identifier has. */
static bool blames_queue(const struct rdma_cm_id *id, const struct ibv_pd *pd, const void *existing)
{
    if (existing)
        cause_set("the identifier already has one");
    else if (id->verbs && pd && pd->context != id->verbs)
        cause_set("the PD belongs to another opening of the device; allocate it from id->verbs");
    else
        return blames_device(id);
    return true;
}

static bool blames_depths(const struct rdma_cm_id *id, const struct rdma_conn_param *parameters)
{
    struct hca *hca;
    if (!parameters || id->qp_type == IBV_QPT_UD || device_get(&hca))
        return false;
    uint32_t most = hca->settings.limits.max_qp_rd_atom;
    bool incoming = parameters->responder_resources != RDMA_MAX_RESP_RES &&
                    parameters->responder_resources > most;
    if (!incoming &&
        (parameters->initiator_depth == RDMA_MAX_INIT_DEPTH || parameters->initiator_depth <= most))
        return false;
    cause_set("%s is %u, above the device's max_qp_rd_atom of %u",
              incoming ? "responder_resources" : "initiator_depth",
              incoming ? parameters->responder_resources : parameters->initiator_depth, most);
    return true;
}

EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    PASS_ON(rdma_create_qp, (id, pd, attr), blames_queue(id, pd, id->qp));
}

EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
    PASS_ON(rdma_create_qp_ex, (id, attr),
            blames_queue(id, attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL, id->qp));
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
    PASS_ON(rdma_create_srq, (id, pd, attr), blames_queue(id, pd, id->srq));
}

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    PASS_ON(rdma_connect, (id, parameters), blames_device(id) || blames_depths(id, parameters));
}

EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    PASS_ON(rdma_accept, (id, parameters), blames_depths(id, parameters));
}
