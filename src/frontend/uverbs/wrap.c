/* A provider rings a doorbell with a plain store, which nothing here could notice in time. So the
 * context's data path is wrapped: each call goes to the provider, and then does what its doorbell
 * asks. A provider holds its own spinlocks across commands, so it is called without the lock. */
#include <errno.h>

#include "core/fault.h"
#include "diagnostics/explain.h"
#include "frontend/uverbs/rings.h"
#include "frontend/uverbs/scan.h"
#include "frontend/uverbs/uverbs.h"
#include "os/ordering.h"

/* A process has one adapter and so one provider. Set before the first context is wrapped. */
static struct hca *hca;
static struct engine *engine; /* The adapter is serial, so this one's lock is the adapter's. */
static struct ibv_context_ops provider;
static struct ibv_wq *(*provider_create_wq)(struct ibv_context *context,
                                            struct ibv_wq_init_attr *attr);
static int (*provider_post_wq_recv)(struct ibv_wq *wq, struct ibv_recv_wr *wr,
                                    struct ibv_recv_wr **bad);
static struct ibv_cq_ex *(*provider_create_cq_ex)(struct ibv_context *context,
                                                  struct ibv_cq_init_attr_ex *attr);

static struct ibv_qp *(*provider_create_qp_ex)(struct ibv_context *context,
                                               struct ibv_qp_init_attr_ex *attr);
static void (*provider_wr_start)(struct ibv_qp_ex *qp);

/* Under the adapter's lock. */
static struct list wrapped_files = {&wrapped_files, &wrapped_files};

static bool rings_are_known; /* The program may read completions without the provider. */

static struct uverbs_file *file_of(const struct ibv_context *context)
{
    list_for_each (struct uverbs_file, file, &wrapped_files, wrapped_link)
        if (file->wrapped == context)
            return file;
    return NULL;
}

/* NULL for what a forked child has inherited, which reaches only its own copy of the rings. */
static void *find(const struct ibv_context *context, enum object_kind kind, uint32_t handle)
{
    struct uverbs_file *file = file_of(context);
    return file && !file->detached ? handle_find(file, kind, handle) : NULL;
}

static COLD void explain_inherited(const struct ibv_qp *qp)
{
    const struct uverbs_file *file = file_of(qp->context);
    if (!file || !file->detached)
        return;
    cause_set("it was inherited through fork, and works only in the parent; open the device after "
              "the fork");
    explain("QP %#x ignores what is posted to it", qp->qp_num);
}

/* The doorbells are still shared with the parent, and qedr's are its only count of requests. So a
 * child's posts must not reach the provider. */
static COLD bool ignores_posts(const struct ibv_qp *qp)
{
    hca_lock(hca);
    bool inherited = !find(qp->context, OBJECT_QP, qp->handle);
    if (inherited)
        explain_inherited(qp);
    hca_unlock(hca);
    return inherited;
}

static void begin_sending(void)
{
    ordering_send(hca);
    atomic_fetch_add_explicit(&scan_bystanders, 1, memory_order_relaxed);
}

/* `qp` is NULL if it was inherited. */
static void take_sends_and_unlock(struct uverbs_qp *qp, const struct ibv_qp *ibv_qp)
{
    if (likely(qp)) {
        rings_take_sends(qp);
        /* While the request is on its way, so that an answer need not wait for it. */
        rings_refill_qp(&core_qp(qp)->rq);
    } else {
        explain_inherited(ibv_qp);
    }
    engine_note_call(engine);
    engine_unlock(engine);
}

static int finish_sending(const struct ibv_qp *ibv_qp, int result)
{
    engine_lock(engine);
    atomic_fetch_sub_explicit(&scan_bystanders, 1, memory_order_relaxed);
    take_sends_and_unlock(find(ibv_qp->context, OBJECT_QP, ibv_qp->handle), ibv_qp);
    return result;
}

/* Explains the errno of a fault, which refuses a whole list at its first request. */
static COLD int refuse_post(const char *function, int error)
{
    explain_call(function, error);
    return errno = -error;
}

static COLD int try_faults(const struct ibv_qp *ibv_qp, const struct ibv_send_wr *wr)
{
    engine_lock(engine);
    struct uverbs_qp *qp = find(ibv_qp->context, OBJECT_QP, ibv_qp->handle);
    int error = qp && wr && hca->faults ? fault_try_send(core_qp(qp), wr) : 0;
    engine_unlock(engine);
    return error;
}

static int try_receive_faults(const struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
    return unlikely(hca->faults) && wr ? fault_try_post(queue->owner, FAULT_OP_RECEIVE, wr->wr_id)
                                       : 0;
}

static int wrap_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    if (unlikely(file_any_inherited) && ignores_posts(qp))
        return 0;
    int error = unlikely(hca->has_had_faults) ? try_faults(qp, wr) : 0;
    if (error)
        return *bad = wr, refuse_post("ibv_post_send", error);
    begin_sending();
    return finish_sending(qp, provider.post_send(qp, wr, bad));
}

static int wrap_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    begin_sending();
    return finish_sending(qp, provider.bind_mw(qp, mw, bind));
}

/* Ending a batch takes no lock that the provider holds across a command, so ours can cover it. */
static int wrap_wr_complete(struct ibv_qp_ex *extended)
{
    const struct ibv_qp *ibv_qp = &extended->qp_base;
    engine_lock(engine);
    struct uverbs_file *file = file_of(ibv_qp->context);
    struct uverbs_qp *qp = handle_find(file, OBJECT_QP, ibv_qp->handle);
    int result = qp->wr_complete(extended);
    take_sends_and_unlock(file->detached ? NULL : qp, ibv_qp);
    return result;
}

/* The provider sets wr_complete anew as the QP changes its state. */
static void wrap_wr_start(struct ibv_qp_ex *extended)
{
    provider_wr_start(extended);
    if (likely(extended->wr_complete == wrap_wr_complete))
        return;
    engine_lock(engine);
    struct uverbs_file *file = file_of(extended->qp_base.context);
    struct uverbs_qp *qp = file ? handle_find(file, OBJECT_QP, extended->qp_base.handle) : NULL;
    if (qp) {
        qp->wr_complete = extended->wr_complete;
        extended->wr_complete = wrap_wr_complete;
    }
    engine_unlock(engine);
}

struct ibv_qp *uverbs_wrap_qp(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
    if (!qp || !hca || !(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
        return qp;
    struct ibv_qp_ex *extended = container_of(qp, struct ibv_qp_ex, qp_base);
    engine_lock(engine);
    if (!provider_wr_start)
        provider_wr_start = extended->wr_start;
    engine_unlock(engine);
    if (extended->wr_start)
        extended->wr_start = wrap_wr_start;
    return qp;
}

static bool lacks_extended(const char *function)
{
    return hca_require(hca, FEATURE_EXTENDED) && refuse_post(function, -EOPNOTSUPP);
}

static struct ibv_qp *wrap_create_qp_ex(struct ibv_context *context,
                                        struct ibv_qp_init_attr_ex *attr)
{
    if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && lacks_extended("ibv_create_qp_ex"))
        return NULL;
    return uverbs_wrap_qp(provider_create_qp_ex(context, attr), attr);
}

/* What comes before a post to the receive ring of a QP or a work queue. It may fail by a fault. */
static int begin_receiving(const struct ibv_context *context, uint32_t handle,
                           const struct ibv_recv_wr *wr, struct uverbs_qp **qp)
{
    engine_lock(engine);
    *qp = find(context, OBJECT_QP, handle);
    int error = 0;
    if (*qp) {
        struct receive_queue *queue = &core_qp(*qp)->rq;
        rings_refill_qp(queue);
        receive_queue_catch_up(queue, engine);
        error = try_receive_faults(queue, wr);
    }
    engine_unlock(engine);
    return error;
}

static int finish_receiving(struct uverbs_qp *qp, int result)
{
    if (qp) {
        engine_lock(engine);
        rings_flush_receives(qp);
        engine_unlock(engine);
    }
    return result;
}

static int wrap_post_recv(struct ibv_qp *ibv_qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    if (unlikely(file_any_inherited) && ignores_posts(ibv_qp))
        return 0;
    struct uverbs_qp *qp;
    int error = begin_receiving(ibv_qp->context, ibv_qp->handle, wr, &qp);
    if (error)
        return *bad = wr, refuse_post("ibv_post_recv", error);
    return finish_receiving(qp, provider.post_recv(ibv_qp, wr, bad));
}

static int wrap_post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct uverbs_qp *queue;
    int error = begin_receiving(wq->context, wq->handle, wr, &queue);
    if (error)
        return *bad = wr, refuse_post("ibv_post_wq_recv", error);
    return finish_receiving(queue, provider_post_wq_recv(wq, wr, bad));
}

static struct ibv_wq *wrap_create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
    struct ibv_wq *wq = provider_create_wq(context, attr);
    if (!wq)
        return NULL;
    engine_lock(engine);
    if (!provider_post_wq_recv)
        provider_post_wq_recv = wq->post_recv;
    engine_unlock(engine);
    wq->post_recv = wrap_post_wq_recv;
    return wq;
}

static int wrap_post_srq_recv(struct ibv_srq *ibv_srq, struct ibv_recv_wr *wr,
                              struct ibv_recv_wr **bad)
{
    engine_lock(engine);
    struct uverbs_srq *srq = find(ibv_srq->context, OBJECT_SRQ, ibv_srq->handle);
    if (srq) {
        rings_refill_srq(&core_srq(srq)->queue);
        receive_queue_catch_up(&core_srq(srq)->queue, engine);
    }
    int error = srq ? try_receive_faults(&core_srq(srq)->queue, wr) : 0;
    engine_unlock(engine);
    if (error)
        return *bad = wr, refuse_post("ibv_post_srq_recv", error);
    return provider.post_srq_recv(ibv_srq, wr, bad);
}

/* ibv_poll_cq shows no timestamp, and reading the clock is a tenth of a small message's latency. */
static void spare_timestamps(const struct uverbs_file *file, uint32_t handle)
{
    if (!file->driver->stamps_always || file->detached || rings_are_known)
        return;
    struct uverbs_cq *cq = handle_find(file, OBJECT_CQ, handle);
    if (cq && !cq->start_poll)
        core_cq(cq)->attr.timestamps = false;
}

int uverbs_note_rings_known(int result)
{
    if (result || !hca)
        return result;
    engine_lock(engine);
    if (!rings_are_known)
        list_for_each (struct uverbs_file, file, &wrapped_files, wrapped_link)
            list_for_each (struct cq, cq, &file->context.objects[OBJECT_CQ], object.link)
                cq->attr.timestamps |= file->driver->stamps_always;
    rings_are_known = true;
    engine_unlock(engine);
    return result;
}

/* Serves the adapter for a program that found a CQ empty. Returns whether to look again. */
static bool serve(const struct ibv_context *context, uint32_t handle)
{
    engine_lock(engine);
    const struct uverbs_file *file = file_of(context);
    if (file)
        spare_timestamps(file, handle);
    uint64_t before = file ? file->completions : 0;
    engine_poll(engine);
    bool completed = file && file->completions != before;
    if (completed)
        engine_unlock(engine);
    else
        engine_unlock_idle(engine);
    return completed;
}

static int wrap_poll_cq(struct ibv_cq *cq, int limit, struct ibv_wc *wcs)
{
    int count = provider.poll_cq(cq, limit, wcs);
    if (count == 0 && serve(cq->context, cq->handle))
        count = provider.poll_cq(cq, limit, wcs);
    ordering_receive(hca);
    return count;
}

/* Threads may then share a CQ, and destroying a QP may take entries out of one. */
static int poll_under_lock(struct ibv_cq *cq, int limit, struct ibv_wc *wcs)
{
    engine_lock(engine);
    int count = provider.poll_cq(cq, limit, wcs);
    if (count == 0) {
        engine_poll(engine);
        count = provider.poll_cq(cq, limit, wcs);
    }
    if (count == 0)
        engine_unlock_idle(engine);
    else
        engine_unlock(engine);
    return count;
}

static int wrap_start_poll(struct ibv_cq_ex *ibv_cq, struct ibv_poll_cq_attr *attr)
{
    engine_lock(engine);
    const struct uverbs_cq *cq = find(ibv_cq->context, OBJECT_CQ, ibv_cq->handle);
    engine_unlock(engine);
    if (!cq)
        return ENOENT;
    int result = cq->start_poll(ibv_cq, attr);
    if (result == ENOENT && serve(ibv_cq->context, ibv_cq->handle))
        result = cq->start_poll(ibv_cq, attr);
    ordering_receive(hca);
    return result;
}

struct ibv_cq_ex *uverbs_wrap_cq(struct ibv_cq_ex *ibv_cq)
{
    if (!ibv_cq || !hca)
        return ibv_cq;
    engine_lock(engine);
    struct uverbs_cq *cq = find(ibv_cq->context, OBJECT_CQ, ibv_cq->handle);
    if (cq) {
        cq->start_poll = ibv_cq->start_poll;
        ibv_cq->start_poll = wrap_start_poll;
    }
    engine_unlock(engine);
    return ibv_cq;
}

static struct ibv_cq_ex *wrap_create_cq_ex(struct ibv_context *context,
                                           struct ibv_cq_init_attr_ex *attr)
{
    return lacks_extended("ibv_create_cq_ex")
               ? NULL
               : uverbs_wrap_cq(provider_create_cq_ex(context, attr));
}

/* Arming takes none of the provider's locks, so ours can keep a scan from acting on it too. The
 * doorbell itself is no use: another thread's poll overwrites pvrdma's. */
static int wrap_req_notify_cq(struct ibv_cq *ibv_cq, int solicited_only)
{
    engine_lock(engine);
    int result = provider.req_notify_cq(ibv_cq, solicited_only);
    struct uverbs_cq *cq = find(ibv_cq->context, OBJECT_CQ, ibv_cq->handle);
    if (cq && result == 0) {
        const struct driver *driver = cq->object.file->driver;
        if (driver->skip_arm)
            driver->skip_arm(cq);
        cq_arm_sink(core_cq(cq), solicited_only ? CQ_SOLICITED : CQ_ANY, driver->unread(cq));
        engine_expect_sleep(seat_engine(&core_cq(cq)->seat));
    }
    engine_unlock(engine);
    return result;
}

/* A provider reads the clock from a page of the card with plain loads, which no page here can
 * serve. */
static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
        return refuse_post("ibv_query_rt_values_ex",
                           refuse(EINVAL, "comp_mask %#x is unknown", values->comp_mask));
    engine_lock(engine);
    const struct uverbs_file *file = file_of(context);
    if (file && values->comp_mask)
        values->raw_clock =
            (struct timespec){.tv_nsec = (long)(hca_now(hca) & file->driver->timestamp_mask)};
    engine_unlock(engine);
    return file ? 0 : EINVAL;
}

static void wrap(struct uverbs_file *file, struct ibv_context *context)
{
    struct verbs_context *extended = verbs_get_ctx(context);
    hca_lock(file_hca(file));
    if (!hca) {
        hca = file_hca(file);
        engine = hca_control(hca);
        provider = context->ops;
        provider_create_wq = extended->create_wq;
        provider_create_cq_ex = extended->create_cq_ex;
        provider_create_qp_ex = extended->create_qp_ex;
    }
    file->wrapped = context;
    list_append(&wrapped_files, &file->wrapped_link);
    hca_unlock(hca);

    context->ops.post_send = wrap_post_send;
    context->ops.bind_mw = wrap_bind_mw;
    context->ops.post_recv = wrap_post_recv;
    context->ops.post_srq_recv = wrap_post_srq_recv;
    context->ops.poll_cq = file->driver->polls_without_lock ? poll_under_lock : wrap_poll_cq;
    context->ops.req_notify_cq = wrap_req_notify_cq;
    extended->create_cq_ex = wrap_create_cq_ex;
    extended->create_wq = wrap_create_wq;
    if (file->driver->timestamp_mask)
        extended->query_rt_values = query_rt_values;
    extended->create_qp_ex = wrap_create_qp_ex;
}

void uverbs_wrap_context(struct ibv_context *context)
{
    struct emulated_file *file = emulated_get(context->cmd_fd);
    if (!file)
        return;
    if (file->operations == &uverbs_operations)
        wrap(file->state, context);
    emulated_put(file);
}
