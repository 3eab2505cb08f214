#include "core/qp.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "core/multicast.h"
#include "core/observe.h"
#include "core/requester.h"
#include "core/responder.h"
#include "core/strict/strict.h"
#include "core/transport.h"
#include "core/xrc.h"
#include "diagnostics/explain.h"

/* What adapters grant unasked, because their smallest work request has room for it. */
#define MIN_INLINE 64

#define UD_OPCODES (OPCODE(SEND) | OPCODE(SEND_WITH_IMM))
#define UC_OPCODES                                                                                 \
    (UD_OPCODES | OPCODE(RDMA_WRITE) | OPCODE(RDMA_WRITE_WITH_IMM) | OPCODE(BIND_MW) |             \
     OPCODE(LOCAL_INV))
#define RC_OPCODES                                                                                 \
    (UC_OPCODES | OPCODE(RDMA_READ) | OPCODE(ATOMIC_CMP_AND_SWP) | OPCODE(ATOMIC_FETCH_AND_ADD) |  \
     OPCODE(SEND_WITH_INV) | OPCODE(ATOMIC_WRITE))

static const struct {
    const char *name;
    uint32_t opcodes;
    bool receives;
} types[] = {
    [IBV_QPT_RC] = {"RC", RC_OPCODES, true},
    [IBV_QPT_UC] = {"UC", UC_OPCODES, true},
    [IBV_QPT_UD] = {"UD", UD_OPCODES, true},
    [IBV_QPT_RAW_PACKET] = {"raw packet", OPCODE(SEND) | OPCODE(TSO), true},
    [IBV_QPT_XRC_SEND] = {"XRC initiator", RC_OPCODES, false},
    [IBV_QPT_XRC_RECV] = {"XRC target", 0, false},
    [QPT_DC_INITIATOR] = {"DCI", RC_OPCODES, false},
    [QPT_DC_TARGET] = {"DCT", 0, true},
};

static bool type_exists(enum ibv_qp_type type)
{
    return type < ARRAY_SIZE(types) && types[type].name;
}

const char *qp_type_name(enum ibv_qp_type type)
{
    return type_exists(type) ? types[type].name : "unknown";
}

const char *qp_state_name(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}

static bool has_own_receives(const struct qp *qp)
{
    return types[qp->init.type].receives && !qp->init.srq;
}

static int check_capacity(const char *name, uint32_t asked, const char *limit_name, uint32_t limit)
{
    if (asked <= limit)
        return 0;
    return refuse(EINVAL, "%s %u is above the device's %s of %u", name, asked, limit_name, limit);
}

int qp_resize(struct qp *qp, const struct ibv_qp_cap *asked)
{
    const struct settings *settings = &qp->hca->settings;
    const struct limits *limits = &settings->limits;
    struct ibv_qp_cap cap = *asked;
    if (!has_own_receives(qp))
        cap.max_recv_wr = cap.max_recv_sge = 0;
    if (check_capacity("max_send_wr", cap.max_send_wr, "max_qp_wr", limits->max_qp_wr) ||
        check_capacity("max_recv_wr", cap.max_recv_wr, "max_qp_wr", limits->max_qp_wr) ||
        check_capacity("max_send_sge", cap.max_send_sge, "max_sge", limits->max_sge) ||
        check_capacity("max_recv_sge", cap.max_recv_sge, "max_sge", limits->max_sge) ||
        check_capacity("max_inline_data", cap.max_inline_data, "max_inline", limits->max_inline))
        return -EINVAL;
    if (!settings->strict) {
        cap.max_send_sge = max_u32(cap.max_send_sge, 1);
        cap.max_recv_sge = max_u32(cap.max_recv_sge, has_own_receives(qp));
        cap.max_inline_data = max_u32(cap.max_inline_data, min_u32(MIN_INLINE, limits->max_inline));
    }
    /* The receive queue goes back to its old size if the send queue cannot have its new one. */
    int error = receive_queue_resize(&qp->rq, cap.max_recv_wr, cap.max_recv_sge);
    if (!error && (error = send_queue_resize(qp, &cap)))
        receive_queue_resize(&qp->rq, qp->attr.cap.max_recv_wr, qp->attr.cap.max_recv_sge);
    if (error)
        return error;
    cap.max_recv_sge = qp->rq.max_sge;
    qp->attr.cap = cap;
    return 0;
}

static uint32_t opcodes_of_type(const struct hca *hca, enum ibv_qp_type type)
{
    uint32_t lacking = 0;
    if (settings_lack(&hca->settings, FEATURE_ATOMICS))
        lacking |= OPCODE(ATOMIC_CMP_AND_SWP) | OPCODE(ATOMIC_FETCH_AND_ADD) | OPCODE(ATOMIC_WRITE);
    if (settings_lack(&hca->settings, FEATURE_WINDOWS))
        lacking |= OPCODE(BIND_MW);
    return types[type].opcodes & hca_rules(hca)->opcodes & ~lacking;
}

static uint32_t opcodes_of(const struct hca *hca, const struct qp_init *init)
{
    return opcodes_of_type(hca, init->type) & ~(init->max_tso_header ? 0 : OPCODE(TSO));
}

/* The flags of enum ibv_qp_create_send_ops_flags follow the opcodes, but for one. */
static uint64_t operations_of(uint32_t opcodes)
{
    return (opcodes & ~OPCODE(ATOMIC_WRITE)) |
           (opcodes & OPCODE(ATOMIC_WRITE) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

/* Management has its own QPs, whatever --without says. */
static int require_type(const struct hca *hca, const struct qp_init *init)
{
    if (init->type == IBV_QPT_UC)
        return hca_require(hca, FEATURE_UC);
    if (init->type == IBV_QPT_UD && !init->transport)
        return hca_require(hca, FEATURE_UD);
    bool xrc = init->type == IBV_QPT_XRC_SEND || init->type == IBV_QPT_XRC_RECV;
    return xrc ? hca_require(hca, FEATURE_XRC) : 0;
}

static int check_features(const struct hca *hca, const struct qp_init *init)
{
    uint32_t flags = init->flags & ~(uint32_t)IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
    uint64_t operations = init->send_operations & ~operations_of(opcodes_of_type(hca, init->type));
    if (!hca_has_qp_type(hca, init->type))
        return refuse(EOPNOTSUPP, "%s has only RC QPs, not %s", hca_rules(hca)->name,
                      types[init->type].name);
    if (require_type(hca, init))
        return -EOPNOTSUPP;
    if (flags)
        return refuse(EOPNOTSUPP, "the device does not support creation flags %#x", flags);
    if (operations && init->type != IBV_QPT_XRC_RECV)
        return refuse(EOPNOTSUPP, "a %s QP cannot do send_ops_flags %#llx", types[init->type].name,
                      (unsigned long long)operations);
    if (init->max_tso_header > 0 && init->type != IBV_QPT_RAW_PACKET)
        return refuse(EOPNOTSUPP, "only a raw packet QP has segmentation offload");
    return check_capacity("max_tso_header", init->max_tso_header, "limit", MAX_TSO_HEADER);
}

static int check_objects(const struct context *context, const struct qp_init *init)
{
    if (!init->pd || !init->send_cq || (types[init->type].receives && !init->receive_cq))
        return refuse(EINVAL, "a %s QP needs a PD and a CQ for each of its queues",
                      types[init->type].name);
    if (init->type == QPT_DC_TARGET && !init->srq)
        return refuse(EINVAL, "a DC target needs an SRQ");
    if (init->srq && (init->srq->xrcd || init->type == IBV_QPT_RAW_PACKET))
        return refuse(EINVAL, "a %s QP cannot use %s SRQ", types[init->type].name,
                      init->srq->xrcd ? "an XRC" : "an");
    if (object_check_context(&init->pd->object, context) ||
        object_check_context(&init->send_cq->object, context) ||
        object_check_context((struct object *)init->receive_cq, context) ||
        object_check_context((struct object *)init->srq, context))
        return -EINVAL;
    return 0;
}

static void for_each_used(struct qp *qp, void (*action)(struct object *))
{
    action((struct object *)qp->init.pd);
    action((struct object *)qp->init.xrcd);
    action((struct object *)qp->init.send_cq);
    action((struct object *)qp->init.receive_cq);
    action((struct object *)qp->init.srq);
}

static struct qp *allocate(struct context *context, const struct qp_init *init)
{
    struct qp *qp = object_create(context, OBJECT_QP, sizeof(*qp));
    if (!qp)
        return NULL;
    qp->hca = context->hca;
    qp->engine = hca_control(qp->hca);
    qp->init = *init;
    receive_queue_adopt(&qp->rq, &qp->object);
    qp->opcodes = opcodes_of(qp->hca, init);
    qp->port = &context->device->ports[0];
    list_init(&qp->windows);
    for_each_used(qp, object_hold);
    return qp;
}

static int connect_transport(struct qp *qp)
{
    struct transport *transport = qp->init.transport;
    if (!transport)
        transport = qp->hca->ops->transport_for(qp->hca, qp->init.type);
    if (!transport)
        return -EOPNOTSUPP;
    if (qp->engine->index > 0 && qp->hca->ops->transport_on &&
        !(transport = qp->hca->ops->transport_on(transport, qp->engine)))
        return -ENOMEM;
    int error = transport->create ? transport->create(transport, qp) : 0;
    if (!error)
        qp->transport = transport;
    return error;
}

static int take_number(struct qp *qp)
{
    struct hca *hca = qp->hca;
    const struct qp_init *init = &qp->init;
    int error = hca_start(hca);
    if (error)
        return error;
    if (init->type == IBV_QPT_RAW_PACKET || qp_type_is_dc(init->type) || init->transport)
        hca_serialize(hca);
    struct seat *seats[] = {&init->send_cq->seat, init->receive_cq ? &init->receive_cq->seat : NULL,
                            init->srq ? &init->srq->seat : NULL};
    struct engine *engine = seats_share_engine(hca, seats, ARRAY_SIZE(seats));
    int index = engine ? table_add(&hca->qps[engine->index], qp, LANE_SIZE) : -ENOMEM;
    if (index < 0)
        return index;
    qp->engine = engine;
    qp->number = lane_make(hca->node, engine->index) << LANE_SHIFT | (uint32_t)index;
    engine_add_queue(engine);
    /* An earlier QP with this number may have left entries. */
    qp->live_from[false] = init->receive_cq ? init->receive_cq->total : 0;
    qp->live_from[true] = init->send_cq->total;
    return 0;
}

static void give_number_back(struct qp *qp, uint32_t epitaph)
{
    if (qp_find(qp->hca, qp->number) != qp)
        return;
    table_remove(&qp->hca->qps[qp->engine->index], qp->number % LANE_SIZE, epitaph);
}

bool qp_was_destroyed(const struct hca *hca, uint32_t number)
{
    const struct table *table = &hca->qps[lane_engine(lane_of(number))];
    return number != 0 && table_epitaph(table, number % LANE_SIZE) == number;
}

static int finish_creation(struct qp *qp, int error, struct qp **result)
{
    if (error)
        qp_destroy(qp);
    else
        *result = qp;
    return error;
}

int qp_create(struct context *context, const struct qp_init *asked, struct qp **result)
{
    if (!type_exists(asked->type) || (qp_type_is_dc(asked->type) && !asked->allows_dc))
        return refuse(asked->type == IBV_QPT_DRIVER ? EOPNOTSUPP : EINVAL, "there is no QP type %u",
                      asked->type);
    int error = check_features(context->hca, asked);
    if (error)
        return error;
    if (asked->type == IBV_QPT_XRC_RECV)
        return asked->xrcd ? xrc_create_target(asked->xrcd, result)
                           : refuse(EINVAL, "an XRC target QP needs an XRC domain");
    struct qp_init init = *asked;
    init.xrcd = NULL;
    if (!types[init.type].receives) {
        init.receive_cq = NULL;
        init.srq = NULL;
    }
    error = check_objects(context, &init);
    if (error)
        return error;
    struct qp *qp = allocate(context, &init);
    if (!qp)
        return -ENOMEM;
    error = qp_resize(qp, &init.cap);
    if (!error)
        error = take_number(qp);
    if (!error)
        error = connect_transport(qp);
    /* A stream's QP starts in Idle, which Linux's drivers report as INIT. */
    if (!error && hca_rules(qp->hca)->streams)
        qp_enter(qp, IBV_QPS_INIT, 0);
    return finish_creation(qp, error, result);
}

int qp_create_bare(struct context *context, uint32_t number, bool with_transport,
                   struct qp **result)
{
    struct qp *qp = allocate(context, &(struct qp_init){.type = IBV_QPT_XRC_RECV});
    if (!qp)
        return -ENOMEM;
    qp->number = number;
    return finish_creation(qp, with_transport ? connect_transport(qp) : 0, result);
}

static void purge_completions(struct qp *qp)
{
    if (qp->init.receive_cq)
        cq_purge(qp->init.receive_cq, &qp->live_from[false]);
    if (qp->init.send_cq)
        cq_purge(qp->init.send_cq, &qp->live_from[true]);
}

static void clear_queues(struct qp *qp)
{
    purge_completions(qp);
    qp->sq =
        (struct send_queue){.slots = qp->sq.slots, .stride = qp->sq.stride, .mask = qp->sq.mask};
    qp->rq.first = qp->rq.count = 0;
    list_remove(&qp->starved_link);
    qp->stall.since = qp->starved = 0;
    memset(&qp->traced, 0, sizeof(qp->traced));
    memset(&qp->inbound, 0, offsetof(struct inbound, receive));
    free(qp->failure);
    free(qp->peer_cause);
    free(qp->first_error);
    free(qp->last_error);
    qp->failure = qp->last_error = qp->peer_cause = qp->first_error = NULL;
    if (qp->object.strict)
        strict_reset_sends(qp);
}

int qp_destroy(struct qp *qp)
{
    if (qp->attachments > 0)
        return refuse(EBUSY, "QP %#x is still attached to %u multicast groups", qp->number,
                      qp->attachments);
    int error = object_check_unused(&qp->object);
    if (error)
        return error;
    if (qp->object.strict)
        strict_release(&qp->object);
    if (qp_is_handle(qp))
        xrc_release_target(qp);
    qp->state = IBV_QPS_RESET;
    if (qp->transport && qp->transport->destroy)
        qp->transport->destroy(qp);
    give_number_back(qp, qp->number);
    list_for_each (struct mw, mw, &qp->windows, bound_link)
        mw_unbind(mw);
    clear_queues(qp);
    for_each_used(qp, object_drop);
    if (qp->number && qp->init.send_cq)
        engine_remove_queue(qp->engine);
    free(qp->sq.slots);
    receive_queue_free(&qp->rq);
    object_destroy(&qp->object);
    return 0;
}

static int check_can_post_receive(const struct qp *qp)
{
    if (unlikely(!has_own_receives(qp)))
        return refuse(EINVAL, "QP %#x has no receive queue of its own: post to the SRQ",
                      qp->number);
    if (unlikely(qp->state == IBV_QPS_RESET))
        return refuse(EINVAL, "QP %#x is in RESET, and must be moved to INIT first", qp->number);
    return 0;
}

/* Only a QP that has been disowned is in ERR with no transport. */
static COLD void explain_if_inherited(const struct qp *qp)
{
    if (qp->transport)
        return;
    char cause[CAUSE_SIZE];
    snprintf(cause, sizeof(cause), "%s", cause_text());
    cause_set("it was inherited through fork, and works only in the parent; create QPs after the "
              "fork");
    explain("QP %#x flushes what is posted to it", qp->number);
    cause_set("%s", cause);
}

int qp_post_receive(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error = check_can_post_receive(qp);
    if (unlikely(error))
        *bad = wr;
    else
        error = receive_queue_post_list(&qp->rq, qp->engine, wr, bad);
    if (unlikely(qp->state == IBV_QPS_ERR)) {
        explain_if_inherited(qp);
        responder_flush(qp);
    }
    return error;
}

void qp_progress(struct qp *qp)
{
    invariant(engine_is_guarded(qp->engine) && send_queue_is_sound(&qp->sq));
    if (unlikely(journal_traced))
        observe_posts(qp);
    if (unlikely(qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)) {
        if (qp->sq.done != qp->sq.posted)
            explain_if_inherited(qp);
        requester_flush(qp);
    } else if (qp->transport) {
        qp->transport->progress(qp);
    }
}

OUT_OF_LINE void qp_enter(struct qp *qp, enum ibv_qp_state state, int mask)
{
    enum ibv_qp_state old_state = qp->state;
    invariant(engine_is_guarded(qp->engine));
    qp->state = state;
    if (state != old_state) {
        qp->draining = state == IBV_QPS_SQD;
        observe_state(qp);
    }
    if (qp->transport && qp->transport->modified)
        qp->transport->modified(qp, old_state, mask);
    if (state == IBV_QPS_RTS && old_state == IBV_QPS_SQE) {
        free(qp->first_error);
        qp->first_error = NULL;
    }
    if (state == IBV_QPS_RESET) {
        clear_queues(qp);
        qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
        qp->established = qp->has_alternate = false;
    }
    if (state == IBV_QPS_ERR || state == IBV_QPS_SQE)
        requester_flush(qp);
    if (state == IBV_QPS_ERR && old_state != IBV_QPS_ERR) {
        responder_flush(qp);
        if (qp->init.srq)
            qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
    requester_check_drained(qp);
}

void qp_raise(struct qp *qp, enum ibv_event_type event)
{
    /* An event such as SQ_DRAINED promises that the completions before it are there. */
    if (qp->object.strict && qp->init.send_cq)
        strict_release(&qp->init.send_cq->object);
    if (qp->object.strict && qp->init.receive_cq)
        strict_release(&qp->init.receive_cq->object);
    object_raise(&qp->object, event);
}

void qp_fail(struct qp *qp, enum ibv_event_type event)
{
    explain("QP %#x failed", qp->number);
    qp_keep_first_error(qp, "it failed");
    qp_raise(qp, event);
    qp_enter(qp, IBV_QPS_ERR, 0);
}

void qp_keep_cause(char **slot)
{
    free(*slot);
    *slot = strdup(cause_text());
}

void qp_keep_first_error(struct qp *qp, const char *what)
{
    free(qp->first_error);
    if (asprintf(&qp->first_error, "%s: %s", what, cause_text()) < 0)
        qp->first_error = NULL;
    free(qp->last_error);
    qp->last_error = qp->first_error ? strdup(qp->first_error) : NULL;
}

void qp_explain_flush(struct qp *qp)
{
    char cause[CAUSE_SIZE];
    snprintf(cause, sizeof(cause), "%s", cause_text());
    cause_set("it has been in %s since %s", qp_state_name(qp->state), qp->first_error);
    explain("QP %#x flushes its other requests with IBV_WC_WR_FLUSH_ERR", qp->number);
    cause_set("%s", cause);
    free(qp->first_error);
    qp->first_error = NULL;
}

void qp_note_stall(struct qp *qp)
{
    if (qp->stall.since && qp->stall.request == qp->sq.done)
        return;
    qp->stall.since = hca_now(qp->hca);
    qp->stall.request = qp->sq.done;
    qp->stall.not_ready = false;
}

void qp_disown(struct qp *qp)
{
    give_number_back(qp, 0);
    multicast_detach_all(qp);
    clear_queues(qp);
    if (qp->transport && qp->transport->disown)
        qp->transport->disown(qp);
    qp->transport = NULL;
    qp->transport_state = NULL;
    qp->target = NULL;
    qp->state = IBV_QPS_ERR;
}
