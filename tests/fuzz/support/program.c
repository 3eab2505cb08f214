#include "program.h"

#include <fcntl.h>

#include "../../support/dc_setup.h"
#include "core/multicast.h"
#include "core/xrc.h"
#include "diagnostics/explain.h"
#include "protocol/ib/connection.h"

#define DEPTH     16
#define FIRST_PSN (PSN_MASK - 2)
#define QKEY      0x11111111
#define DC_KEY    0x2222222222222222
#define REMOTE    (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

const union ibv_gid program_group = {.raw = {[10] = 0xff, 0xff, 239, 0, 0, 1}};

static void on_event(struct context *context, const struct event *event)
{
    fuzz_require(!event->object || event->object->context == context);
    fuzz_require(event->type != IBV_EVENT_CQ_ERR);
    fuzz_observe(&event->type, sizeof(event->type));
}

static void create_qp(struct program *program, enum program_qp which, struct qp_init init)
{
    init.pd = program->pd;
    init.send_cq = init.receive_cq = program->cq;
    init.cap = (struct ibv_qp_cap){DEPTH, DEPTH, 2, 2, 0};
    init.signal_all = init.allows_dc = true;
    fuzz_require(qp_create(program->context, &init, &program->qps[which]) == 0);
}

static struct srq *create_srq(const struct program *program, struct xrcd *xrcd)
{
    struct ibv_srq_attr attr = {.max_wr = DEPTH, .max_sge = 2};
    struct srq *srq;
    fuzz_require(srq_create(program->pd, &attr, xrcd, xrcd ? program->cq : NULL, &srq) == 0);
    return srq;
}

void program_start(struct program *program, struct context *context, uint8_t options,
                   uint32_t open_size)
{
    explain_set_quiet(true);
    context->on_event = on_event;
    program->context = context;
    program->work_count = program->successes = 0;
    program->xrc_srq = NULL;
    memset(program->qps, 0, sizeof(program->qps));
    struct cq_attr cq_attr = {.capacity = PROGRAM_MAX_WORK};
    fuzz_require(pd_create(context, &program->pd) == 0);
    fuzz_require(cq_create(context, &cq_attr, &program->cq) == 0);
    fuzz_require(mw_create(program->pd, IBV_MW_TYPE_2, &program->window) == 0);
    areas_register(program->areas, program->pd, open_size);
    program->srq = create_srq(program, NULL);
    create_qp(program, QP_RC, (struct qp_init){.type = IBV_QPT_RC});
    create_qp(program, QP_RC_ON_SRQ, (struct qp_init){.type = IBV_QPT_RC, .srq = program->srq});
    if (hca_is_iwarp(context->hca))
        return;
    create_qp(program, QP_UC, (struct qp_init){.type = IBV_QPT_UC});
    create_qp(program, QP_UD, (struct qp_init){.type = IBV_QPT_UD});
    if (options & WITH_DC) {
        create_qp(program, QP_DC_INITIATOR, (struct qp_init){.type = QPT_DC_INITIATOR});
        create_qp(program, QP_DC_TARGET,
                  (struct qp_init){.type = QPT_DC_TARGET, .srq = program->srq, .dc_key = DC_KEY});
    }
    if (!(options & WITH_XRC))
        return;
    struct xrcd *xrcd;
    fuzz_require(xrcd_open(context, -1, O_CREAT, &xrcd) == 0);
    program->xrc_srq = create_srq(program, xrcd);
    create_qp(program, QP_XRC_SEND, (struct qp_init){.type = IBV_QPT_XRC_SEND});
    create_qp(program, QP_XRC_TARGET, (struct qp_init){.type = IBV_QPT_XRC_RECV, .xrcd = xrcd});
}

enum program_qp program_peer_of(enum program_qp which)
{
    if (which == QP_XRC_SEND || which == QP_DC_INITIATOR)
        return which + 1;
    return which == QP_XRC_TARGET || which == QP_DC_TARGET ? which - 1 : which;
}

static uint32_t peer_qp_number(const struct program *program, enum program_qp which)
{
    return program->qps[program_peer_of(which)]->number + program->peer_distance;
}

static void move(struct qp *qp, enum ibv_qp_state state)
{
    fuzz_require(qp_modify(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE) == 0);
}

static int modify(void *qp, struct ibv_qp_attr *attr, int mask)
{
    return qp_modify(qp, attr, mask);
}

static void advance(struct qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state)
{
    fuzz_require(qp_setup_walk(modify, qp, qp->init.type, attr, qp->state, state) == 0);
}

static void start_connected(struct qp *qp, struct ibv_qp_attr *attr, uint8_t options)
{
    advance(qp, attr, options & WITH_RTR_ONLY ? IBV_QPS_RTR : IBV_QPS_RTS);
    if (options & WITH_ALTERNATE_PATH && !(options & WITH_RTR_ONLY))
        fuzz_require(qp_modify(qp, attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE) == 0);
}

static void start_datagrams(struct program *program, struct ibv_qp_attr *attr)
{
    struct qp *qp = program->qps[QP_UD];
    advance(qp, attr, IBV_QPS_RTS);
    struct ibv_ah_attr to_group = attr->ah_attr;
    to_group.grh.dgid = program_group;
    fuzz_require(ah_create(program->pd, &attr->ah_attr, &program->ah) == 0);
    fuzz_require(ah_create(program->pd, &to_group, &program->group_ah) == 0);
    fuzz_require(multicast_attach(qp, &program_group, 0) == 0);
}

void program_connect(struct program *program, uint8_t options, const struct hca *peer)
{
    if (hca_is_iwarp(peer)) {
        move(program->qps[QP_RC], IBV_QPS_INIT);
        move(program->qps[QP_RC_ON_SRQ], IBV_QPS_INIT);
        return;
    }
    struct ibv_qp_attr attr = {
        .port_num = 1,
        .alt_port_num = 1,
        .qkey = QKEY,
        .sq_psn = FIRST_PSN,
        .rq_psn = FIRST_PSN,
        .path_mtu = options & WITH_LARGE_MTU ? IBV_MTU_1024 : IBV_MTU_256,
        .qp_access_flags = options & WITH_NO_REMOTE_ACCESS ? 0 : REMOTE,
        .max_rd_atomic = options & WITH_ONE_READ ? 1 : MAX_ANSWERS,
        .retry_cnt = options & WITH_FEW_RETRIES ? 1 : 7,
        .timeout = 14,
        .alt_timeout = 14,
        .min_rnr_timer = 1,
        .path_mig_state = IBV_MIG_REARM,
        .ah_attr = {.grh.dgid = peer->devices[0].ports[0].gids[0].gid,
                    .is_global = 1,
                    .port_num = 1},
    };
    attr.max_dest_rd_atomic = attr.max_rd_atomic;
    attr.rnr_retry = attr.retry_cnt;
    attr.alt_ah_attr = attr.ah_attr;
    program->peer_distance = (int32_t)((peer->node - program->context->hca->node) * NODE_SIZE);
    area_freeze(&program->areas[AREA_WRITE_ONLY], attr.qp_access_flags == 0);
    start_datagrams(program, &attr);
    for (enum program_qp which = 0; which < PROGRAM_QPS; which++) {
        if (which == QP_UD || !program->qps[which])
            continue;
        attr.dest_qp_num = peer_qp_number(program, which);
        if (which >= QP_DC_INITIATOR)
            fuzz_require(dc_setup_walk(modify, program->qps[which], which == QP_DC_TARGET, &attr) ==
                         0);
        else
            start_connected(program->qps[which], &attr, options);
    }
}

/* Reads a place, as a list of two. Places count from the end, where an overrun shows. */
static uint32_t take_place(const struct program *program, struct bytes *action,
                           struct ibv_sge sges[2])
{
    enum area_kind kind = bytes_take(action, 1) % AREAS_POSTED;
    const struct area *area = &program->areas[kind];
    uint32_t end = area->size - bytes_take(action, 2) % area->size;
    uint32_t length = bytes_take(action, 2);
    length = min_u32(length & LENGTH_LARGE ? (length - LENGTH_LARGE) * 8 : length, end);
    uint32_t first = length - length / 4;
    uint64_t address = area_address(kind) + end - length;
    sges[0] = (struct ibv_sge){address, first, area->key};
    sges[1] = (struct ibv_sge){address + first, length - first, area->key};
    return length;
}

static void post_receive(struct program *program, struct qp *qp, struct bytes action)
{
    struct ibv_sge sges[2];
    struct ibv_recv_wr wr = {.wr_id = program->work_count, .sg_list = sges, .num_sge = 2}, *bad;
    struct srq *srq = qp->target ? program->xrc_srq : qp->init.srq;
    program->work[wr.wr_id] =
        (struct work){.qp = srq ? NULL : qp, .length = take_place(program, &action, sges)};
    program->work_count += (srq ? srq_post(srq, &wr, &bad) : qp_post_receive(qp, &wr, &bad)) == 0;
}

/* Points a request at the end of one of the peer's areas. */
static void aim(const struct program *program, struct ibv_send_wr *wr, enum area_kind kind,
                uint32_t length)
{
    const struct area *area = &program->areas[kind];
    uint64_t address = area_address(kind) + area->size - length;
    uint32_t key = kind == AREA_WINDOWED ? program->window->key.rkey : area->key;
    wr->invalidate_rkey = key;
    if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr->wr.atomic.remote_addr = address;
        wr->wr.atomic.rkey = key;
        wr->wr.atomic.compare_add = 1;
    } else {
        wr->wr.rdma.remote_addr = address;
        wr->wr.rdma.rkey = key;
    }
    wr->bind_mw.rkey = program->window->key.rkey;
    wr->bind_mw.bind_info = (struct ibv_mw_bind_info){
        .addr = area_address(AREA_WINDOWED), .length = AREA_SIZE, .mw_access_flags = REMOTE};
}

static void post_send(struct program *program, struct qp *qp, struct bytes action)
{
    struct ibv_sge sges[2];
    uint32_t length = take_place(program, &action, sges);
    struct ibv_send_wr wr = {.wr_id = program->work_count, .sg_list = sges, .num_sge = 2};
    if (hca_is_iwarp(qp->hca)) {
        sges[0].length = length;
        wr.num_sge = 1;
    }
    wr.opcode = bytes_take(&action, 1) % OPCODE_COUNT;
    uint32_t flags = bytes_take(&action, 1);
    wr.send_flags = flags & (IBV_SEND_FENCE | IBV_SEND_SOLICITED);
    aim(program, &wr, bytes_take(&action, 1) % AREAS, length);
    struct request_objects objects = {.mw = program->window,
                                      .mr = program->areas[AREA_WINDOWED].mr};
    struct ah way;
    if (qp->init.type == IBV_QPT_UD) {
        objects.ah = flags & SEND_MULTICAST ? program->group_ah : program->ah;
        wr.wr.ud.remote_qpn =
            flags & SEND_MULTICAST ? QPN_MULTICAST : peer_qp_number(program, QP_UD);
        wr.wr.ud.remote_qkey = QKEY;
    } else if (qp->init.type == QPT_DC_INITIATOR) {
        way = *program->ah;
        way.path.traffic_class = flags & SEND_OTHER_WAY;
        objects.ah = &way;
        objects.dc_number = peer_qp_number(program, QP_DC_INITIATOR);
        objects.dc_key = DC_KEY ^ (flags & SEND_WRONG_KEY);
    } else if (program->xrc_srq) {
        wr.qp_type.xrc.remote_srqn = program->xrc_srq->number + program->peer_distance;
    }
    if (qp_post_send(qp, &wr, &objects) != 0)
        return;
    bool binds = wr.opcode == IBV_WR_BIND_MW;
    program->work[program->work_count++] = (struct work){qp, length, true, binds, false};
    if (binds)
        area_freeze(&program->areas[AREA_WINDOWED], false);
    qp_progress(qp);
}

static void deregister(struct area *area)
{
    if (!area->mr)
        return;
    fuzz_require(mr_deregister(area->mr) == 0);
    area->mr = NULL;
    area_freeze(area, true);
}

void program_act(struct program *program, struct bytes action)
{
    enum action kind = bytes_take(&action, 1) % ACTIONS;
    struct qp *qp = program->qps[bytes_take(&action, 1) % PROGRAM_QPS];
    if (!qp || program->work_count == PROGRAM_MAX_WORK)
        return;
    if (kind == ACTION_RECEIVE) {
        post_receive(program, qp, action);
    } else if (kind == ACTION_SEND) {
        post_send(program, qp, action);
    } else if (kind == ACTION_MOVE) {
        /* RESET would drop work without a completion. */
        enum ibv_qp_state state = max_u32(bytes_take(&action, 1) % (IBV_QPS_ERR + 1), IBV_QPS_RTS);
        qp_modify(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
    } else if (kind == ACTION_DEREGISTER) {
        deregister(&program->areas[AREA_FLEETING]);
    } else {
        port_set_state(qp->port,
                       qp->port->state == IBV_PORT_ACTIVE ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
    }
}

static void check_completion(struct program *program, const struct ibv_wc *wc)
{
    fuzz_require(wc->wr_id < program->work_count);
    struct work *work = &program->work[wc->wr_id];
    fuzz_require(!work->completed);
    work->completed = true;
    program->successes += wc->status == IBV_WC_SUCCESS;
    uint64_t outcome[] = {wc->wr_id, wc->status, wc->status == IBV_WC_SUCCESS ? wc->byte_len : 0};
    fuzz_observe(outcome, sizeof(outcome));
    fuzz_require(!work->qp || wc->qp_num == work->qp->number);
    for (const struct work *before = program->work; work->qp && before < work; before++)
        fuzz_require(before->completed || before->qp != work->qp ||
                     before->is_send != work->is_send);
    if (wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV)
        fuzz_require(!work->is_send && wc->byte_len <= work->length);
}

static bool may_bind(const struct program *program)
{
    for (uint32_t i = 0; i < program->work_count; i++)
        if (program->work[i].binds && !program->work[i].completed)
            return true;
    return false;
}

void program_poll(struct program *program)
{
    for (struct ibv_wc wc; cq_ready(program->cq) > 0;) {
        fuzz_require(cq_poll(program->cq, 1, &wc) == 1);
        check_completion(program, &wc);
    }
    struct area *windowed = &program->areas[AREA_WINDOWED];
    if (!windowed->frozen && !program->window->key.mr && !may_bind(program))
        area_freeze(windowed, true);
}

void program_stop(struct program *program)
{
    for (enum program_qp which = 0; which < PROGRAM_QPS; which++)
        if (program->qps[which] && which == QP_DC_TARGET)
            qp_enter(program->qps[which], IBV_QPS_ERR, 0);
        else if (program->qps[which])
            move(program->qps[which], IBV_QPS_ERR);
    program_poll(program);
    for (uint32_t i = 0; i < program->work_count; i++)
        fuzz_require(program->work[i].completed || !program->work[i].qp);
    areas_check(program->areas);
}

uint32_t awaited_psn(struct hca *hca, uint32_t qp_number, uint8_t operation)
{
    const struct qp *qp = qp_find(hca, qp_number);
    if (!qp && !(qp = xrc_find(hca, qp_number)))
        return 0;
    const struct connection *connection = qp->transport_state;
    return operation_is_request(operation) ? qp->attr.rq_psn : connection->unacknowledged;
}
