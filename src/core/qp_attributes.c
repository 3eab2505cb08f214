/* Modifying and querying a QP: the values of its attributes. */
#include <errno.h>

#include "core/dc.h"
#include "core/fault.h"
#include "core/pacer.h"
#include "core/qp_states.h"
#include "core/strict/strict.h"
#include "core/transport.h"
#include "core/xrc.h"

#define MAX_TIMER_CODE 31
#define MAX_RETRIES    7

/* A QP's attributes as they will be, once all of them have been checked. */
struct change {
    struct ibv_qp_attr attr;
    struct path path, alternate_path;
};

static int check_at_most(const char *name, uint32_t value, uint32_t limit)
{
    return value <= limit ? 0
                          : refuse(EINVAL, "%s is %u, and may be at most %u", name, value, limit);
}

static int check_values(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const struct limits *limits = &qp->hca->settings.limits;
    const struct {
        int bit;
        const char *name;
        uint32_t value, limit;
    } ranges[] = {
        {IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, PKEY_TABLE_SIZE - 1},
        {IBV_QP_ALT_PATH, "alt_pkey_index", attr->alt_pkey_index, PKEY_TABLE_SIZE - 1},
        {IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, QPN_MASK},
        {IBV_QP_TIMEOUT, "timeout", attr->timeout, MAX_TIMER_CODE},
        {IBV_QP_ALT_PATH, "alt_timeout", attr->alt_timeout, MAX_TIMER_CODE},
        {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, MAX_TIMER_CODE},
        {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, limits->max_qp_rd_atom},
        {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic,
         limits->max_qp_rd_atom},
        {IBV_QP_PATH_MIG_STATE, "path_mig_state", attr->path_mig_state, IBV_MIG_ARMED},
        {IBV_QP_RATE_LIMIT, "rate_limit", attr->rate_limit,
         (uint32_t)(rate_bits(qp->object.context->device->speed->rate) / 1000)},
    };
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        if (mask & ranges[i].bit && check_at_most(ranges[i].name, ranges[i].value, ranges[i].limit))
            return -EINVAL;
    if (mask & IBV_QP_PATH_MTU && (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096 ||
                                   mtu_bytes(attr->path_mtu) > limits->max_mtu))
        return refuse(EINVAL, "path_mtu is %u, and must be from IBV_MTU_256 (1) to IBV_MTU_%u",
                      attr->path_mtu, limits->max_mtu);
    if (mask & IBV_QP_PORT && !device_port(qp->object.context->device, attr->port_num))
        return -EINVAL;
    if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != qp->state)
        return refuse(EINVAL, "cur_qp_state says %s, but QP %#x is in %s",
                      qp_state_name(attr->cur_qp_state), qp->number, qp_state_name(qp->state));
    if (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED &&
        !qp->has_alternate && !(mask & IBV_QP_ALT_PATH))
        return refuse(EINVAL, "QP %#x cannot be armed for migration: it has no alternate path",
                      qp->number);
    return 0;
}

static void merge(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
    if (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY)
        to->en_sqd_async_notify = from->en_sqd_async_notify;
    if (mask & IBV_QP_ACCESS_FLAGS)
        to->qp_access_flags = from->qp_access_flags;
    if (mask & IBV_QP_PKEY_INDEX)
        to->pkey_index = from->pkey_index;
    if (mask & IBV_QP_PORT)
        to->port_num = from->port_num;
    if (mask & IBV_QP_QKEY)
        to->qkey = from->qkey;
    if (mask & IBV_QP_AV)
        to->ah_attr = from->ah_attr;
    if (mask & IBV_QP_PATH_MTU)
        to->path_mtu = from->path_mtu;
    if (mask & IBV_QP_TIMEOUT)
        to->timeout = from->timeout;
    /* Programs pass larger counts and PSNs, and adapters take them. */
    if (mask & IBV_QP_RETRY_CNT)
        to->retry_cnt = (uint8_t)min_u32(from->retry_cnt, MAX_RETRIES);
    if (mask & IBV_QP_RNR_RETRY)
        to->rnr_retry = (uint8_t)min_u32(from->rnr_retry, MAX_RETRIES);
    if (mask & IBV_QP_RQ_PSN)
        to->rq_psn = from->rq_psn & PSN_MASK;
    if (mask & IBV_QP_SQ_PSN)
        to->sq_psn = from->sq_psn & PSN_MASK;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        to->max_rd_atomic = from->max_rd_atomic;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        to->max_dest_rd_atomic = from->max_dest_rd_atomic;
    if (mask & IBV_QP_MIN_RNR_TIMER)
        to->min_rnr_timer = from->min_rnr_timer;
    if (mask & IBV_QP_PATH_MIG_STATE)
        to->path_mig_state = from->path_mig_state;
    if (mask & IBV_QP_DEST_QPN)
        to->dest_qp_num = from->dest_qp_num;
    if (mask & IBV_QP_RATE_LIMIT)
        to->rate_limit = from->rate_limit;
    if (mask & IBV_QP_ALT_PATH) {
        to->alt_ah_attr = from->alt_ah_attr;
        to->alt_pkey_index = from->alt_pkey_index;
        to->alt_port_num = from->alt_port_num;
        to->alt_timeout = from->alt_timeout;
    }
}

static int resolve(const struct qp *qp, const struct ibv_ah_attr *address, uint8_t port,
                   struct path *path)
{
    if (address->port_num != port)
        return refuse(EINVAL, "the address has port_num %u, and the QP's path uses port %u",
                      address->port_num, port);
    if (qp_type_is_dc(qp->init.type))
        return dc_check_address(qp, address);
    return port_resolve(qp->object.context->device, address, path);
}

static int prepare(const struct qp *qp, const struct ibv_qp_attr *attr, int mask,
                   struct change *change)
{
    enum ibv_qp_state next = qp_next_state(qp, attr, mask);
    int error = qp_check_transition(qp, next, mask);
    if (!error)
        error = check_values(qp, attr, mask);
    if (error)
        return error;
    if (qp->draining && next == IBV_QPS_SQD && mask & ~IBV_QP_STATE)
        return refuse(EINVAL, "the send queue of QP %#x is still draining", qp->number);
    *change = (struct change){qp->attr, qp->path, qp->alternate_path};
    if (next == IBV_QPS_SQD && qp->state != IBV_QPS_SQD)
        change->attr.en_sqd_async_notify = 0;
    merge(&change->attr, attr, mask);
    if (mask & IBV_QP_AV)
        error = resolve(qp, &attr->ah_attr, change->attr.port_num, &change->path);
    if (!error && mask & IBV_QP_ALT_PATH)
        error = resolve(qp, &attr->alt_ah_attr, attr->alt_port_num, &change->alternate_path);
    return error;
}

void qp_derive(struct qp *qp)
{
    const struct device *device = qp->object.context->device;
    qp->port = &device->ports[qp->attr.port_num ? qp->attr.port_num - 1 : 0];
    qp->pkey = qp->port->pkeys[qp->attr.pkey_index];
    qp->mtu = (uint16_t)mtu_bytes(qp->attr.path_mtu ? qp->attr.path_mtu : qp->port->active_mtu);
    qp->paced = pacer_rate(qp, true) != 0;
}

static void take_alternate(struct qp *qp)
{
    qp->path = qp->alternate_path;
    qp->attr.ah_attr = qp->attr.alt_ah_attr;
    qp->attr.pkey_index = qp->attr.alt_pkey_index;
    qp->attr.port_num = qp->attr.alt_port_num;
    qp->attr.timeout = qp->attr.alt_timeout;
    qp->attr.path_mig_state = IBV_MIG_MIGRATED;
    qp_derive(qp);
}

void qp_connect_stream(struct qp *qp, uint8_t max_rd_atomic, uint8_t max_dest_rd_atomic)
{
    qp->attr.max_rd_atomic = max_rd_atomic;
    qp->attr.max_dest_rd_atomic = max_dest_rd_atomic;
    qp->attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    qp->established = true;
    qp_enter(qp, IBV_QPS_RTS, IBV_QP_STATE);
    if (qp->on_connected)
        qp->on_connected(qp);
}

COLD void qp_arm_migration(struct qp *qp)
{
    qp->attr.path_mig_state = IBV_MIG_ARMED;
    if (qp->target)
        xrc_store(qp, true);
}

COLD void qp_migrate(struct qp *qp)
{
    take_alternate(qp);
    qp->transport->modified(qp, qp->state, IBV_QP_AV);
    if (qp->target)
        xrc_store(qp, true);
    qp_raise(qp, IBV_EVENT_PATH_MIG);
}

static int modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct change change;
    int error = prepare(qp, attr, mask, &change);
    if (!error && unlikely(qp->hca->faults)) {
        const struct fault_subject subject = fault_subject_of(qp);
        error = fault_try_call(qp->hca, FAULT_FAIL_MODIFY, &subject);
    }
    if (!error && mask & IBV_QP_CAP)
        error = qp_resize(qp, &attr->cap);
    if (error)
        return error;
    bool migrates = qp->attr.path_mig_state != IBV_MIG_MIGRATED &&
                    change.attr.path_mig_state == IBV_MIG_MIGRATED;
    change.attr.cap = qp->attr.cap;
    qp->attr = change.attr;
    qp->path = change.path;
    qp->alternate_path = change.alternate_path;
    qp->has_alternate |= (mask & IBV_QP_ALT_PATH) != 0;
    qp_derive(qp);
    bool opens = qp->init.type == QPT_DC_TARGET ? mask & IBV_QP_AV : mask & IBV_QP_QKEY;
    if (opens && !qp->init.transport && qp->hca->ops->expect_datagrams)
        qp->hca->ops->expect_datagrams(qp);
    qp_enter(qp, qp_next_state(qp, attr, mask), mask);
    if (migrates)
        qp_migrate(qp);
    if (qp->state == IBV_QPS_RTS)
        qp_progress(qp);
    return 0;
}

/* This may give up the lock, so it comes before the QP is looked at. */
static int route(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
    if (qp_type_is_dc(qp->init.type))
        return 0;
    int error = mask & IBV_QP_AV ? port_route(&qp->object, &attr->ah_attr) : 0;
    if (!error && mask & IBV_QP_ALT_PATH)
        error = port_route(&qp->object, &attr->alt_ah_attr);
    return error;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *asked, int mask)
{
    struct ibv_qp_attr routed = *asked, *attr = &routed;
    int error = route(qp, attr, qp_relevant_attributes(qp, mask));
    if (error)
        return error;
    if (qp->object.strict)
        strict_release(&qp->object);
    /* What has already arrived meets the QP as it was. */
    engine_catch_up(qp->engine);
    if (qp_is_handle(qp))
        qp = xrc_load(qp->target);
    if (!qp->transport)
        return refuse(EINVAL, "QP %#x belongs to the process that this one was forked from",
                      qp->number);
    error = modify(qp, attr, qp_relevant_attributes(qp, mask));
    if (!error && qp->target)
        xrc_store(qp, true);
    return error;
}

void qp_query(struct qp *qp, struct ibv_qp_attr *attr)
{
    engine_catch_up(qp->engine);
    if (qp_is_handle(qp))
        qp = xrc_load(qp->target);
    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->sq_draining = qp->draining;
    if (hca_rules(qp->hca)->streams)
        attr->path_mtu = qp->object.context->device->ports[0].active_mtu;
}
