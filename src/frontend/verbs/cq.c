/* Completion queues: their life, polling and arming. */
#include <stdlib.h>

#include "frontend/verbs/cursor.h"
#include "frontend/verbs/events.h"

#define TIMESTAMP_FLAGS                                                                            \
    (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

static int check_attr(const struct ibv_cq_init_attr_ex *attr, uint32_t flags)
{
    if (attr->comp_vector >= COMPLETION_VECTORS)
        return refuse(EINVAL, "comp_vector %d is not below num_comp_vectors, %d",
                      (int)attr->comp_vector, COMPLETION_VECTORS);
    int error = mask_check("comp_mask", attr->comp_mask,
                           IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD);
    if (!error)
        error = mask_check("flags", flags,
                           IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
    if (!error)
        error = mask_check("wc_flags", attr->wc_flags,
                           IBV_WC_STANDARD_FLAGS | TIMESTAMP_FLAGS | IBV_WC_EX_WITH_FLOW_TAG);
    return error;
}

static struct user_cq *create(const char *function, struct ibv_context *context,
                              const struct ibv_cq_init_attr_ex *attr)
{
    uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
    struct cq_attr core_attr = {
        .capacity = attr->cqe,
        .timestamps = attr->wc_flags & TIMESTAMP_FLAGS,
        .ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
        .notify = channel_notify,
    };
    struct user_cq *cq = wrapper_allocate(function, sizeof(*cq));
    if (!cq)
        return NULL;
    cq->hca = context_lock(context);
    int error = check_attr(attr, flags);
    if (!error)
        error = cq_create(core_context(context), &core_attr, &cq->core);
    if (!error) {
        cq->public = (struct ibv_cq){
            .context = context,
            .channel = attr->channel,
            .cq_context = attr->cq_context,
            .handle = wrapper_adopt(cq, &cq->core->object),
            .cqe = (int)cq->core->attr.capacity,
            .mutex = PTHREAD_MUTEX_INITIALIZER,
            .cond = PTHREAD_COND_INITIALIZER,
        };
        channel_join(cq);
        cursor_install(&cq->extended);
    }
    hca_unlock(cq->hca);
    return end_with_object(function, error, cq);
}

struct ibv_cq *verbs_create_cq(struct ibv_context *context, int entries, void *cq_context,
                               struct ibv_comp_channel *channel, int vector)
{
    struct ibv_cq_init_attr_ex attr = {
        .cqe = entries, .cq_context = cq_context, .channel = channel, .comp_vector = vector};
    return (struct ibv_cq *)create("ibv_create_cq", context, &attr);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
    if (end_with_errno("ibv_create_cq_ex",
                       hca_require(core_context(context)->hca, FEATURE_EXTENDED)))
        return NULL;
    return (struct ibv_cq_ex *)create("ibv_create_cq_ex", context, attr);
}

int verbs_resize_cq(struct ibv_cq *public, int entries)
{
    struct user_cq *cq = USER(cq, public);
    hca_lock(cq->hca);
    int error = cq_resize(cq->core, entries);
    public->cqe = (int)cq->core->attr.capacity;
    hca_unlock(cq->hca);
    return end_with_errno("ibv_resize_cq", error);
}

int verbs_destroy_cq(struct ibv_cq *public)
{
    struct user_cq *cq = USER(cq, public);
    hca_lock(cq->hca);
    int error = cq_destroy(cq->core);
    if (!error) {
        channel_leave(cq);
        events_withdraw(public->context, cq);
    }
    hca_unlock(cq->hca);
    if (!error) {
        events_await_cq(cq);
        wrapper_retire(cq->hca, OBJECT_CQ, cq);
    }
    return end_with_errno("ibv_destroy_cq", error);
}

static HOT int poll_cq(struct ibv_cq *public, int limit, struct ibv_wc *wcs)
{
    struct user_cq *cq = USER(cq, public);
    int saved_errno = errno;
    struct engine *engine = seat_lock(&cq->core->seat);
    return cursor_end_poll(engine, "ibv_poll_cq", cq_poll(cq->core, limit, wcs), saved_errno);
}

static int req_notify_cq(struct ibv_cq *public, int solicited_only)
{
    struct user_cq *cq = USER(cq, public);
    int saved_errno = errno;
    struct engine *engine = seat_lock(&cq->core->seat);
    if (public->channel)
        atomic_store_explicit(&USER(channel, public->channel)->last_armed, engine,
                              memory_order_relaxed);
    cq_arm(cq->core, solicited_only ? CQ_SOLICITED : CQ_ANY, 1);
    engine_unlock(engine);
    errno = saved_errno;
    return 0;
}

void cq_install(struct verbs_context *verbs)
{
    verbs->create_cq_ex = create_cq_ex;
    verbs->context.ops.poll_cq = poll_cq;
    verbs->context.ops.req_notify_cq = req_notify_cq;
}
