/* Queue pairs: their life and attributes. */
#include <stdlib.h>

#include "core/uverbs_rules.h"
#include "frontend/verbs/batch.h"
#include "frontend/verbs/events.h"
#include "frontend/verbs/scaling.h"

#define KNOWN_INIT_ATTR                                                                            \
    (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |                 \
     IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |                           \
     IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

/* A program need not have set the fields that comp_mask or the type leaves unused. */
static void take_objects(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
    /* An XRC target has no use for a PD, but librdmacm reads back the one that it gave. */
    qp->pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
    if (attr->qp_type == IBV_QPT_XRC_RECV)
        return;
    qp->send_cq = attr->send_cq;
    if (attr->qp_type == IBV_QPT_XRC_SEND)
        return;
    qp->recv_cq = attr->recv_cq;
    qp->srq = attr->srq;
}

static struct qp_init translate(const struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
    uint32_t mask = attr->comp_mask;
    bool target = attr->qp_type == IBV_QPT_XRC_RECV;
    return (struct qp_init){
        .type = attr->qp_type,
        .pd = target ? NULL : CORE(pd, qp->pd),
        .xrcd = target && (mask & IBV_QP_INIT_ATTR_XRCD) ? CORE(xrcd, attr->xrcd) : NULL,
        .send_cq = CORE(cq, qp->send_cq),
        .receive_cq = CORE(cq, qp->recv_cq),
        .srq = CORE(srq, qp->srq),
        .cap = attr->cap,
        .signal_all = attr->sq_sig_all,
        .flags = mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0,
        .max_tso_header = mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER ? attr->max_tso_header : 0,
        .send_operations = mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? attr->send_ops_flags : 0,
    };
}

static void describe(struct user_qp *qp, struct ibv_context *context, void *qp_context)
{
    struct ibv_qp *public = &qp->public;
    public->context = context;
    public->qp_context = qp_context;
    public->handle = wrapper_adopt(qp, &qp->core->object);
    public->qp_num = qp->core->number;
    public->state = qp->core->state;
    public->qp_type = qp->core->init.type;
    pthread_mutex_init(&public->mutex, NULL);
    pthread_cond_init(&public->cond, NULL);
}

/* No query gives the largest inline size, so libraries find it by making and discarding ever larger
 * QPs until one is refused. That refusal is their answer, and needs no explanation. */
static bool ends_probe(const struct opening *opening, const struct ibv_qp_cap *cap)
{
    return opening->probing && cap->max_inline_data > opening->core.hca->settings.limits.max_inline;
}

static struct ibv_qp *create(const char *function, struct ibv_context *context,
                             struct ibv_qp_init_attr_ex *attr)
{
    struct user_qp *qp = wrapper_allocate(function, sizeof(*qp));
    if (!qp)
        return NULL;
    take_objects(&qp->public, attr);
    struct qp_init init = translate(&qp->public, attr);
    int error = mask_check("comp_mask", attr->comp_mask, KNOWN_INIT_ATTR);
    if (!error)
        error = uverbs_check_create_qp(&init);
    if (!error && (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
        !(error = hca_require(core_context(context)->hca, FEATURE_EXTENDED)))
        error = batch_create(qp);

    struct hca *hca = context_lock(context);
    if (!error)
        error = scaling_join(qp, attr, &init);
    if (!error)
        error = qp_create(core_context(context), &init, &qp->core);
    if (!error) {
        describe(qp, context, attr->qp_context);
        attr->cap = qp->core->attr.cap;
    } else {
        scaling_leave(qp);
    }
    bool expected = error && ends_probe(opening_of(context), &attr->cap);
    hca_unlock(hca);
    if (error)
        batch_free(qp);
    if (!expected)
        return end_with_object(function, error, qp);
    free(qp);
    errno = -error;
    return NULL;
}

struct ibv_qp *verbs_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    struct ibv_qp_init_attr_ex extended = {
        .qp_context = attr->qp_context,
        .send_cq = attr->send_cq,
        .recv_cq = attr->recv_cq,
        .srq = attr->srq,
        .cap = attr->cap,
        .qp_type = attr->qp_type,
        .sq_sig_all = attr->sq_sig_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd,
    };
    struct ibv_qp *qp = create("ibv_create_qp", pd->context, &extended);
    attr->cap = extended.cap;
    return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
    return create("ibv_create_qp_ex", context, attr);
}

static int check_open_attr(const struct ibv_qp_open_attr *attr)
{
    uint32_t required = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if ((attr->comp_mask & required) != required || !attr->xrcd)
        return refuse(EINVAL,
                      "it needs a number, a domain and a type, and their bits in comp_mask");
    if (attr->qp_type != IBV_QPT_XRC_RECV)
        return refuse(EINVAL, "only a QP of type IBV_QPT_XRC_RECV can be opened");
    return mask_check("comp_mask", attr->comp_mask, required | IBV_QP_OPEN_ATTR_CONTEXT);
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
    struct user_qp *qp = wrapper_allocate("ibv_open_qp", sizeof(*qp));
    if (!qp)
        return NULL;
    struct hca *hca = context_lock(context);
    int error = check_open_attr(attr);
    if (!error)
        error = xrcd_open_qp(USER(xrcd, attr->xrcd)->core, attr->qp_num, &qp->core);
    if (!error)
        describe(qp, context, attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
    hca_unlock(hca);
    return end_with_object("ibv_open_qp", error, qp);
}

int verbs_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    struct qp *core = USER(qp, qp)->core;
    hca_lock(core->hca);
    opening_of(qp->context)->probing = false;
    int error = uverbs_check_modify_qp(core, attr, mask);
    if (!error)
        error = qp_modify(core, attr, mask);
    if (!error && (mask & IBV_QP_STATE))
        qp->state = attr->qp_state;
    if (!error && (mask & IBV_QP_CAP))
        attr->cap = core->attr.cap;
    hca_unlock(core->hca);
    return end_with_errno("ibv_modify_qp", error);
}

/* A QP here sends no bursts, so it keeps within any max_burst_sz. */
static int modify_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
    struct qp *core = USER(qp, qp)->core;
    hca_lock(core->hca);
    int error = attr->comp_mask
                    ? refuse(EINVAL, "comp_mask is %#x, and must be 0", attr->comp_mask)
                    : qp_modify(core, &(struct ibv_qp_attr){.rate_limit = attr->rate_limit},
                                IBV_QP_RATE_LIMIT);
    hca_unlock(core->hca);
    return end_with_errno("ibv_modify_qp_rate_limit", error);
}

int verbs_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                   struct ibv_qp_init_attr *init_attr)
{
    struct qp *core = USER(qp, qp)->core;
    hca_lock(core->hca);
    qp_query(core, attr);
    if (mask & IBV_QP_STATE)
        qp->state = attr->qp_state;
    hca_unlock(core->hca);
    *init_attr = (struct ibv_qp_init_attr){
        .qp_context = qp->qp_context,
        .send_cq = qp->send_cq,
        .recv_cq = qp->recv_cq,
        .srq = qp->srq,
        .cap = attr->cap,
        .qp_type = qp->qp_type,
        .sq_sig_all = core->init.signal_all,
    };
    return 0;
}

int verbs_destroy_qp(struct ibv_qp *public)
{
    struct user_qp *qp = USER(qp, public);
    struct hca *hca = context_lock(public->context);
    opening_of(public->context)->probing =
        qp->core->state <= (hca_rules(hca)->streams ? IBV_QPS_INIT : IBV_QPS_RESET);
    int error = qp_destroy(qp->core);
    if (!error) {
        scaling_leave(qp);
        events_withdraw(public->context, qp);
    }
    hca_unlock(hca);
    if (!error) {
        events_await_qp(qp);
        wrapper_retire(hca, OBJECT_QP, qp);
    }
    return end_with_errno("ibv_destroy_qp", error);
}

/* Programs ask this of any QP to learn which way to post, so NULL needs no explanation. */
struct ibv_qp_ex *verbs_qp_to_qp_ex(struct ibv_qp *qp)
{
    return USER(qp, qp)->batch ? &USER(qp, qp)->extended : NULL;
}

/* The last byte of a WRITE lands last, but the others in whatever order memcpy takes. */
int verbs_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
    (void)qp, (void)opcode, (void)flags;
    return 0;
}

void qp_install(struct verbs_context *verbs)
{
    verbs->create_qp_ex = create_qp_ex;
    verbs->open_qp = open_qp;
    verbs->modify_qp_rate_limit = modify_rate_limit;
}
