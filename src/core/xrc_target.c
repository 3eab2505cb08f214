/* XRC target QPs: their handles, and keeping this process's working QP in step with the others. */
#include <errno.h>
#include <stdlib.h>

#include "core/transport.h"
#include "core/xrc_domain.h"

struct xrc_target {
    struct xrc_domain *domain;
    struct shared_target *shared;
    struct qp *qp;
    struct list handles;
    uint32_t index;
    uint32_t generation, version; /* Of the shared state, as last loaded. */
    enum ibv_qp_state state;      /* Likewise. */
};

static bool is_held_here(const struct xrc_domain *domain, uint32_t index)
{
    return domain->targets[index] && !list_is_empty(&domain->targets[index]->handles);
}

static bool is_held(const struct xrc_domain *domain, uint32_t index)
{
    return is_held_here(domain, index) || domain->sharing->is_shared_elsewhere(domain, index);
}

void xrc_renew_claims(const struct xrc_domain *domain)
{
    for (uint32_t index = 0; index < NODE_SIZE; index++)
        if (is_held_here(domain, index))
            domain->sharing->claim(domain, index, XRC_SHARED);
}

static void free_target(struct xrc_target *target)
{
    target->domain->targets[target->index] = NULL;
    qp_destroy(target->qp);
    free(target);
}

void xrc_free_targets(struct xrc_domain *domain)
{
    for (uint32_t index = 0; domain->targets && index < NODE_SIZE; index++)
        if (domain->targets[index])
            free_target(domain->targets[index]);
}

static struct xrc_target *get_target(struct xrc_domain *domain, uint32_t index)
{
    if (domain->targets[index])
        return domain->targets[index];
    struct xrc_target *target = calloc(1, sizeof(*target));
    if (!target) {
        cause_set("there is no memory for another QP");
        return NULL;
    }
    if (qp_create_bare(&domain->context, domain->node << NODE_SHIFT | index, true, &target->qp)) {
        free(target);
        return NULL;
    }
    target->domain = domain;
    target->shared = &domain->shared->targets[index];
    target->index = index;
    target->qp->target = target;
    list_init(&target->handles);
    return domain->targets[index] = target;
}

/* Returns false if the copy that another process wrote makes no sense. */
static bool load_attributes(struct xrc_target *target)
{
    struct qp *qp = target->qp;
    struct shared_attributes copy;
    int tries = 0;
    do {
        target->version = atomic_load(&target->shared->version);
        memcpy(&copy, &target->shared->copies[target->version % 2], sizeof(copy));
    } while (atomic_load(&target->shared->version) != target->version && ++tries < 16);
    uint8_t ports = target->domain->context.device->port_count;
    if (copy.attr.port_num > ports || copy.attr.alt_port_num > ports ||
        copy.attr.pkey_index >= PKEY_TABLE_SIZE || copy.attr.alt_pkey_index >= PKEY_TABLE_SIZE ||
        copy.attr.path_mtu > IBV_MTU_4096)
        return false;
    qp->attr = copy.attr;
    qp->path = copy.path;
    qp->alternate_path = copy.alternate_path;
    qp->has_alternate = copy.has_alternate;
    qp_derive(qp);
    return true;
}

struct qp *xrc_load(struct xrc_target *target)
{
    struct qp *qp = target->qp;
    struct shared_target *shared = target->shared;
    uint32_t generation = atomic_load(&shared->generation);
    bool renewed = generation != target->generation;
    if (renewed) {
        target->generation = generation;
        qp_enter(qp, IBV_QPS_RESET, 0);
    }
    target->state = min_u32(atomic_load(&shared->state), IBV_QPS_ERR);
    bool changed = renewed || atomic_load(&shared->version) != target->version;
    if (changed && !load_attributes(target))
        target->state = IBV_QPS_ERR;
    if (changed || target->state != qp->state)
        qp_enter(qp, target->state, changed && target->state >= IBV_QPS_RTR ? IBV_QP_AV : 0);
    qp->attr.rq_psn = atomic_load(&shared->rq_psn) & PSN_MASK;
    qp->inbound.messages = atomic_load(&shared->messages);
    qp->established |= qp->inbound.messages > 0;
    return qp;
}

OUT_OF_LINE void xrc_store(struct qp *qp, bool attributes)
{
    struct xrc_target *target = qp->target;
    struct shared_target *shared = target->shared;
    bool restarts = qp->state <= IBV_QPS_RTR && qp->state != target->state;
    if (attributes) {
        target->version = atomic_load(&shared->version) + 1;
        shared->copies[target->version % 2] =
            (struct shared_attributes){qp->attr, qp->path, qp->alternate_path, qp->has_alternate};
        atomic_store(&shared->version, target->version);
    }
    /* A change of attributes must not undo what another process has received meanwhile. */
    if (!attributes || restarts) {
        atomic_store(&shared->messages, qp->inbound.messages);
        atomic_store(&shared->rq_psn, qp->attr.rq_psn);
    }
    if (qp->state == IBV_QPS_RESET)
        target->generation = atomic_fetch_add(&shared->generation, 1) + 1;
    if (qp->state != target->state || qp->state == IBV_QPS_RESET)
        atomic_store(&shared->state, qp->state);
    target->state = qp->state;
}

/* The caller has claimed the index, and this gives that up on failure. */
static int add_handle(struct xrcd *xrcd, uint32_t index, struct qp **handle)
{
    struct xrc_domain *domain = xrcd->domain;
    struct xrc_target *target = get_target(domain, index);
    if (!target || qp_create_bare(xrcd->object.context, target->qp->number, false, handle)) {
        if (!is_held_here(domain, index))
            domain->sharing->claim(domain, index, XRC_UNCLAIMED);
        return -ENOMEM;
    }
    (*handle)->target = target;
    (*handle)->init.xrcd = xrcd;
    object_hold(&xrcd->object);
    list_append(&target->handles, &(*handle)->handle_link);
    return 0;
}

static int check_own(const struct xrc_domain *domain)
{
    if (domain->shared)
        return 0;
    return refuse(EINVAL, "the XRC domain belongs to the process that this one was forked from");
}

int xrc_create_target(struct xrcd *xrcd, struct qp **handle)
{
    struct xrc_domain *domain = xrcd->domain;
    if (check_own(domain))
        return -EINVAL;
    for (uint32_t tries = 0; tries < NODE_SIZE; tries++) {
        uint32_t index = atomic_fetch_add(&domain->shared->next_index, 1) % NODE_SIZE;
        if (is_held_here(domain, index) || !domain->sharing->claim(domain, index, XRC_EXCLUSIVE))
            continue;
        int error = add_handle(xrcd, index, handle);
        if (error)
            return error;
        qp_enter((*handle)->target->qp, IBV_QPS_RESET, 0);
        (*handle)->target->state = IBV_QPS_ERR;
        xrc_store((*handle)->target->qp, true);
        domain->sharing->claim(domain, index, XRC_SHARED);
        return 0;
    }
    return refuse(ENOMEM, "the XRC domain has its limit of %u target QPs", NODE_SIZE);
}

int xrcd_open_qp(struct xrcd *xrcd, uint32_t number, struct qp **handle)
{
    struct xrc_domain *domain = xrcd->domain;
    uint32_t index = number % NODE_SIZE;
    if (check_own(domain))
        return -EINVAL;
    if (node_of(number) != domain->node || !is_held(domain, index) ||
        !domain->sharing->claim(domain, index, XRC_SHARED))
        return refuse(EINVAL, "the XRC domain has no target QP %#x", number);
    return add_handle(xrcd, index, handle);
}

void xrc_release_target(struct qp *handle)
{
    struct xrc_target *target = handle->target;
    list_remove(&handle->handle_link);
    if (!list_is_empty(&target->handles))
        return;
    target->domain->sharing->claim(target->domain, target->index, XRC_UNCLAIMED);
    if (!is_held(target->domain, target->index))
        free_target(target);
}

void xrc_pass_event(struct context *context, const struct event *event)
{
    (void)context;
    const struct qp *qp = (const struct qp *)event->object;
    if (!qp || !qp->target)
        return;
    list_for_each (struct qp, handle, &qp->target->handles, handle_link)
        qp_raise(handle, event->type);
}

OUT_OF_LINE struct qp *xrc_find(struct hca *hca, uint32_t number)
{
    list_for_each (struct xrc_domain, domain, &hca->xrcds, link) {
        if (domain->node != node_of(number) || !is_held(domain, number % NODE_SIZE))
            continue;
        struct xrc_target *target = get_target(domain, number % NODE_SIZE);
        return target ? xrc_load(target) : NULL;
    }
    return NULL;
}

struct srq *xrc_find_srq(const struct qp *qp, uint32_t number)
{
    struct srq *srq = srq_find_xrc(qp->hca, number);
    if (srq && srq->xrcd->domain == qp->target->domain)
        return srq;
    cause_set("the XRC domain of QP %#x has no SRQ %#x", qp->number, number);
    return NULL;
}

void xrc_forget_srq(const struct srq *srq)
{
    list_for_each (struct qp, qp, &srq->xrcd->domain->context.objects[OBJECT_QP], object.link) {
        if (qp->inbound.srq != srq)
            continue;
        qp->inbound.srq = NULL;
        qp->inbound.has_receive = false;
        if (qp->inbound.active) {
            cause_set("SRQ %#x was destroyed in the middle of a message", srq->number);
            qp_fail(qp, IBV_EVENT_QP_FATAL);
            xrc_store(qp, false);
        }
    }
}
