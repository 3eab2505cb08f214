#include "frontend/verbs/post.h"

#include <stdatomic.h>

static HOT int post_send(struct ibv_qp *public, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct qp *qp = USER(qp, public)->core;
    int status = 0, saved_errno = errno;
    engine_lock(qp->engine);
    for (; wr; wr = wr->next) {
        /* Explained at once, since executing the earlier requests may record other causes. */
        status = end_with_errno("ibv_post_send", post_one(qp, wr));
        if (unlikely(status)) {
            *bad = wr;
            break;
        }
    }
    qp_progress(qp);
    engine_note_call(qp->engine);
    engine_unlock(qp->engine);
    errno = status ? status : saved_errno;
    return status;
}

/* Libraries keep a receive queue topped up by posting until it is full, so that is said once. */
static int end_receive(const char *function, int error)
{
    static atomic_bool said_full;
    if (unlikely(error == -ENOMEM) && atomic_exchange(&said_full, true))
        return errno = ENOMEM;
    return end_with_errno(function, error);
}

static HOT int post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct qp *qp = USER(qp, public)->core;
    int saved_errno = errno;
    engine_lock(qp->engine);
    int error = qp_post_receive(qp, wr, bad);
    engine_unlock(qp->engine);
    errno = saved_errno;
    return end_receive("ibv_post_recv", error);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct srq *core = USER(srq, srq)->core;
    int saved_errno = errno;
    struct engine *engine = seat_lock(&core->seat);
    int error = srq_post(core, wr, bad);
    engine_unlock(engine);
    errno = saved_errno;
    return end_receive("ibv_post_srq_recv", error);
}

static int bind_mw(struct ibv_qp *public, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    struct qp *qp = USER(qp, public)->core;
    struct ibv_send_wr wr = {
        .wr_id = bind->wr_id,
        .opcode = IBV_WR_BIND_MW,
        .send_flags = bind->send_flags,
        .bind_mw = {.mw = mw, .rkey = ibv_inc_rkey(mw->rkey), .bind_info = bind->bind_info},
    };
    struct request_objects objects = {
        .mw = USER(mw, mw)->core, .mr = CORE(mr, bind->bind_info.mr), .by_verb = true};
    engine_lock(qp->engine);
    int error = qp_post_send(qp, &wr, &objects);
    if (!error) {
        mw->rkey = wr.bind_mw.rkey;
        qp_progress(qp);
    }
    engine_unlock(qp->engine);
    return end_with_errno("ibv_bind_mw", error);
}

void post_install(struct verbs_context *verbs)
{
    verbs->context.ops.post_send = post_send;
    verbs->context.ops.post_recv = post_recv;
    verbs->context.ops.post_srq_recv = post_srq_recv;
    verbs->context.ops.bind_mw = bind_mw;
}
