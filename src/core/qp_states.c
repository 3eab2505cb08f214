#include "core/qp_states.h"

#include <errno.h>
#include <stdio.h>

#define STATES (IBV_QPS_ERR + 1)

#define PARTITION  (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PEER       (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDING (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTING (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define MIGRATION  (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define RUNNING    (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | MIGRATION)
#define DRAINED    (IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | MIGRATION)

struct attributes {
    int ud, uc, rc, raw;
};

struct transition {
    bool exists;
    struct attributes required, optional;
};

#define INITIAL                                                                                    \
    {                                                                                              \
        .ud = PARTITION | IBV_QP_QKEY, .uc = PARTITION | IBV_QP_ACCESS_FLAGS,                      \
        .rc = PARTITION | IBV_QP_ACCESS_FLAGS, .raw = IBV_QP_PORT                                  \
    }
#define WHILE_READY                                                                                \
    {                                                                                              \
        .ud = IBV_QP_CUR_STATE | IBV_QP_QKEY, .uc = RUNNING, .rc = RUNNING | IBV_QP_MIN_RNR_TIMER  \
    }

/* IBA 11.2.4.2, as Linux applies it. The transitions to RESET and ERR take no attributes. */
static const struct transition transitions[STATES][STATES] = {
    [IBV_QPS_RESET][IBV_QPS_INIT] = {true, .required = INITIAL},
    [IBV_QPS_INIT][IBV_QPS_INIT] = {true, .optional = INITIAL},
    [IBV_QPS_INIT][IBV_QPS_RTR] = {true, .required = {.uc = PEER, .rc = PEER | RESPONDING},
                                   .optional = {.ud = IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
                                                .uc = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS |
                                                      IBV_QP_ALT_PATH,
                                                .rc = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS |
                                                      IBV_QP_ALT_PATH}},
    [IBV_QPS_RTR][IBV_QPS_RTS] = {true,
                                  .required = {.ud = IBV_QP_SQ_PSN,
                                               .uc = IBV_QP_SQ_PSN,
                                               .rc = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTING},
                                  .optional = WHILE_READY},
    [IBV_QPS_RTS][IBV_QPS_RTS] = {true, .optional = WHILE_READY},
    [IBV_QPS_RTS][IBV_QPS_SQD] = {true, .optional = {.ud = IBV_QP_EN_SQD_ASYNC_NOTIFY,
                                                     .uc = IBV_QP_EN_SQD_ASYNC_NOTIFY,
                                                     .rc = IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    [IBV_QPS_SQD][IBV_QPS_RTS] = {true, .optional = WHILE_READY},
    [IBV_QPS_SQD][IBV_QPS_SQD] = {true, .optional = {.ud = IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
                                                     .uc = DRAINED,
                                                     .rc = DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT |
                                                           REQUESTING | RESPONDING}},
    [IBV_QPS_SQE][IBV_QPS_RTS] = {true, .optional = {.ud = IBV_QP_CUR_STATE | IBV_QP_QKEY,
                                                     .uc = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS}},
};

/* iWARP has no use for InfiniBand's timers and retry counts; adapters take and ignore them. */
#define IWARP_READY                                                                                \
    (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |                  \
     IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER)
#define IWARP_IDLE (IWARP_READY | PARTITION | REQUESTING | RESPONDING)

/* RESET, INIT and RTR are all iWARP's Idle, which only a connection leaves for RTS. SQD is its
 * Closing, and SQE its Terminate. */
static const struct transition iwarp_transitions[STATES][STATES] = {
    [IBV_QPS_RESET][IBV_QPS_INIT] = {true, .optional.rc = IWARP_IDLE},
    [IBV_QPS_INIT][IBV_QPS_INIT] = {true, .optional.rc = IWARP_IDLE},
    [IBV_QPS_INIT][IBV_QPS_RTR] = {true, .optional.rc = IWARP_IDLE},
    [IBV_QPS_RTR][IBV_QPS_INIT] = {true, .optional.rc = IWARP_IDLE},
    [IBV_QPS_RTR][IBV_QPS_RTR] = {true, .optional.rc = IWARP_IDLE},
    [IBV_QPS_RTS][IBV_QPS_RTS] = {true, .optional.rc = IWARP_READY},
    [IBV_QPS_RTS][IBV_QPS_SQD] = {true, .optional.rc = IBV_QP_EN_SQD_ASYNC_NOTIFY},
    [IBV_QPS_RTS][IBV_QPS_SQE] = {.exists = true},
    [IBV_QPS_SQD][IBV_QPS_SQD] = {.exists = true},
};

/* DC's, as Linux's mlx5 driver has them. A target stays in RTR until it is destroyed. */
static const struct transition dc_initiator_transitions[STATES][STATES] = {
    [IBV_QPS_RESET][IBV_QPS_INIT] = {true, .required.rc = PARTITION},
    [IBV_QPS_INIT][IBV_QPS_INIT] = {true, .optional.rc = PARTITION},
    [IBV_QPS_INIT][IBV_QPS_RTR] = {true, .required.rc = IBV_QP_PATH_MTU,
                                   .optional.rc = IBV_QP_PKEY_INDEX | IBV_QP_AV},
    [IBV_QPS_RTR][IBV_QPS_RTS] = {true, .required.rc = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTING,
                                  .optional.rc = IBV_QP_MIN_RNR_TIMER},
    [IBV_QPS_RTS][IBV_QPS_RTS] = {true, .optional.rc = IBV_QP_MIN_RNR_TIMER},
};

static const struct transition dc_target_transitions[STATES][STATES] = {
    [IBV_QPS_RESET][IBV_QPS_INIT] = {true, .required.rc = PARTITION | IBV_QP_ACCESS_FLAGS},
    [IBV_QPS_INIT][IBV_QPS_RTR] = {true, .required.rc =
                                             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER},
};

/* By bit of enum ibv_qp_attr_mask. */
static const char *const attribute_names[] = {
    "STATE",
    "CUR_STATE",
    "EN_SQD_ASYNC_NOTIFY",
    "ACCESS_FLAGS",
    "PKEY_INDEX",
    "PORT",
    "QKEY",
    "AV",
    "PATH_MTU",
    "TIMEOUT",
    "RETRY_CNT",
    "RNR_RETRY",
    "RQ_PSN",
    "MAX_QP_RD_ATOMIC",
    "ALT_PATH",
    "MIN_RNR_TIMER",
    "SQ_PSN",
    "MAX_DEST_RD_ATOMIC",
    "PATH_MIG_STATE",
    "CAP",
    "DEST_QPN",
    [25] = "RATE_LIMIT",
};

int qp_relevant_attributes(const struct qp *qp, int mask)
{
    if (qp->init.type == IBV_QPT_XRC_SEND)
        return mask & ~RESPONDING;
    return qp->init.type == IBV_QPT_XRC_RECV ? mask & ~REQUESTING : mask;
}

static int attributes_for(const struct qp *qp, const struct attributes *attributes)
{
    switch (qp->init.type) {
    case IBV_QPT_UD:
        return attributes->ud;
    case IBV_QPT_UC:
        return attributes->uc;
    case IBV_QPT_RAW_PACKET:
        return attributes->raw;
    default:
        return qp_relevant_attributes(qp, attributes->rc);
    }
}

static int blame(const struct qp *qp, enum ibv_qp_state next, const char *verb, unsigned mask)
{
    char names[CAUSE_SIZE / 2] = "";
    for (unsigned bit = 0; bit < 32; bit++) {
        size_t used = strlen(names);
        const char *comma = used ? ", " : "";
        if (mask >> bit & 1 && bit < ARRAY_SIZE(attribute_names) && attribute_names[bit])
            snprintf(names + used, sizeof(names) - used, "%sIBV_QP_%s", comma,
                     attribute_names[bit]);
        else if (mask >> bit & 1)
            snprintf(names + used, sizeof(names) - used, "%smask bit %u", comma, bit);
    }
    return refuse(EINVAL, "moving %s QP %#x from %s to %s %s %s", qp_type_name(qp->init.type),
                  qp->number, qp_state_name(qp->state), qp_state_name(next), verb, names);
}

/* rdma_disconnect asks an iWARP QP to close whether or not its connection has already ended. */
enum ibv_qp_state qp_next_state(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    if (!(mask & IBV_QP_STATE))
        return qp->state;
    bool closes = hca_rules(qp->hca)->streams && attr->qp_state == IBV_QPS_SQD;
    return closes && qp->state != IBV_QPS_RTS ? qp->state : attr->qp_state;
}

static const struct transition *transition_to(const struct qp *qp, enum ibv_qp_state next)
{
    if (qp->init.type == QPT_DC_INITIATOR)
        return &dc_initiator_transitions[qp->state][next];
    if (qp->init.type == QPT_DC_TARGET)
        return &dc_target_transitions[qp->state][next];
    return &(hca_rules(qp->hca)->streams ? iwarp_transitions : transitions)[qp->state][next];
}

static bool is_stop(const struct qp *qp, enum ibv_qp_state next)
{
    return qp->init.type != QPT_DC_TARGET &&
           (next == IBV_QPS_RESET || (next == IBV_QPS_ERR && qp->state != IBV_QPS_RESET));
}

bool qp_transition_exists(const struct qp *qp, enum ibv_qp_state next)
{
    return is_stop(qp, next) || (next < STATES && transition_to(qp, next)->exists);
}

int qp_check_transition(const struct qp *qp, enum ibv_qp_state next, int mask)
{
    if (next >= STATES)
        return refuse(EINVAL, "there is no QP state %u", next);
    if (hca_rules(qp->hca)->streams && next == IBV_QPS_RTS && qp->state < IBV_QPS_RTS)
        return refuse(EINVAL, "on iWARP, QP %#x reaches RTS only by connecting through rdma_cm",
                      qp->number);
    const struct transition *transition = transition_to(qp, next);
    if (!qp_transition_exists(qp, next))
        return refuse(EINVAL, "QP %#x is in %s, and cannot go from there to %s", qp->number,
                      qp_state_name(qp->state), qp_state_name(next));
    int required = attributes_for(qp, &transition->required);
    int allowed = IBV_QP_STATE | required | attributes_for(qp, &transition->optional);
    if (!is_stop(qp, next) && qp->state != IBV_QPS_RESET && qp->init.type != IBV_QPT_XRC_RECV)
        allowed |= IBV_QP_CAP;
    bool sends = qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS;
    if (sends && next == IBV_QPS_RTS && qp->init.type != IBV_QPT_XRC_RECV)
        allowed |= IBV_QP_RATE_LIMIT;
    if (qp->object.context->reroutes_drained && qp->state == IBV_QPS_SQD && next == IBV_QPS_SQD)
        allowed |= IBV_QP_PORT | IBV_QP_PATH_MTU;
    if (required & ~mask)
        return blame(qp, next, "needs", (unsigned)(required & ~mask));
    return mask & ~allowed ? blame(qp, next, "does not take", (unsigned)(mask & ~allowed)) : 0;
}
