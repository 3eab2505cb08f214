/*
 * Random sequences of verbs, legal and not, on the device and in the model. Each step is written to
 * standard error, whose end is shown on failure.
 */
#include "rig.h"

#include <stdio.h>

#define USUAL_STEPS 8000
#define MAX_BURST   (DEPTH + 1)

static struct rig rig;
static struct model trial; /* A step runs here first, in case it turns out to be unspecified. */
static unsigned short random_state[3];
static uint64_t next_id;

static uint32_t below(uint32_t limit)
{
    return (uint32_t)nrand48(random_state) % limit;
}

static bool one_in(uint32_t chances)
{
    return below(chances) == 0;
}

static unsigned some_of(unsigned flags)
{
    return one_in(4) ? flags & below(flags + 1) : flags;
}

/* A request that runs last without a completion would leave nothing to wait for. */
static bool adopt_trial(struct end end, uint64_t last_id)
{
    const struct model_cq *sent = &host_of(end)->sent;
    bool unobservable = qp_of(end)->unpolled &&
                        (sent->count == 0 || sent->entries[sent->count - 1].wc.wr_id != last_id);

    if (trial.unspecified || unobservable)
        return false;
    rig.model = trial;
    return true;
}

static void replace_region(struct end end)
{
    uint32_t slot = below(REGIONS);
    struct model_region *region = &rig.model.hosts[end.host].regions[slot];
    struct region *real = &rig.hosts[end.host].regions[slot];
    struct side *side = rig.hosts[end.host].side;

    fprintf(stderr, "%s region %u\n", region->valid ? "deregister" : "register", slot);
    if (region->valid) {
        deregister(side, *real);
        region->valid = false;
        if (one_in(4))
            return;
    }
    region->access = some_of(FULL_ACCESS);
    region->offset = below(MEMORY_SIZE / 4);
    region->length = 1 + below(MEMORY_SIZE - region->offset);
    region->other_pd = one_in(16);
    *real = try_register(side, region->offset, region->length, region->access, region->other_pd);
    assert_int_equal(real->error, model_check_access(region->access));
    if (real->error == 0) {
        region->valid = true;
        region->lkey = real->lkey;
        region->rkey = real->rkey;
    }
}

static uint32_t random_length(void)
{
    const uint32_t limits[] = {1, 9, 65, 65, 300, 300, 5000, 12000};

    return below(limits[below(COUNT(limits))]);
}

/* Mostly a range that a region holds. Otherwise one at its edge, or anywhere. */
static const struct model_region *choose_range(const struct host *host, uint32_t length,
                                               uint32_t *offset)
{
    const struct model_region *region = &host->regions[below(REGIONS)];

    for (int tries = 0; tries < 3 && (!region->valid || region->other_pd ||
                                      region->access != FULL_ACCESS || region->length < length);
         tries++)
        region = &host->regions[below(REGIONS)];
    uint32_t slack = region->length > length ? region->length - length : 0;

    *offset = region->offset + below(slack + 1);
    if (one_in(12))
        *offset = region->offset + (one_in(2) ? slack : 0) + below(3) - 1;
    if (one_in(50) || *offset > MEMORY_SIZE - length)
        *offset = below(MEMORY_SIZE - length);
    return region;
}

/* 0 would stand for the side's own key. Some cards' keys have only 26 bits. */
static uint32_t spoil_rarely(uint32_t key)
{
    return key == 0 || one_in(80) ? key ^ 0x25a5a5a : key;
}

static struct work random_buffer(struct end end, uint32_t length)
{
    struct work work = {.id = ++next_id, .length = length, .no_sge = length == 0};

    work.lkey = spoil_rarely(choose_range(host_of(end), length, &work.offset)->lkey);
    return work;
}

static void receive(struct end end)
{
    struct work work = random_buffer(end, one_in(8) ? random_length() : 400 + random_length());
    int expected = model_post_recv(end, &work);

    if (!adopt_trial(end, 0))
        return;
    fprintf(stderr, "receive %lu: %u bytes at %u\n", work.id, work.length, work.offset);
    assert_int_equal(post_recv_work(rig_select(&rig, end.host, end.qp), work), expected);
}

static enum ibv_wr_opcode random_opcode(enum ibv_qp_type type)
{
    const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,      IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,         IBV_WR_RDMA_READ,
        IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD};

    if (type == IBV_QPT_RC || one_in(16))
        return opcodes[below(COUNT(opcodes))];
    return opcodes[below(type == IBV_QPT_UC ? 5 : 2)];
}

/* `fetched` says that an earlier request of the burst may be writing to local memory. */
static struct work random_request(struct end end, bool *fetched)
{
    const struct host *remote = host_of(far_end(end));
    enum ibv_wr_opcode opcode = random_opcode(qp_of(end)->type);
    bool atomic = opcode > IBV_WR_RDMA_READ;
    struct work work = random_buffer(end, atomic ? 8 : random_length());

    work.opcode = opcode;
    work.rkey = spoil_rarely(choose_range(remote, work.length, &work.remote_offset)->rkey);
    work.qkey = one_in(16) ? QKEY + 1 : QKEY;
    work.immediate = below(1000);
    work.unsignalled = one_in(4);
    work.flags = (one_in(4) ? IBV_SEND_SOLICITED : 0) | (*fetched ? IBV_SEND_FENCE : 0);
    *fetched |= opcode >= IBV_WR_RDMA_READ;
    if (work.length <= 64 && !*fetched && one_in(3))
        work.flags |= IBV_SEND_INLINE;
    if (atomic) {
        work.remote_offset &= one_in(16) ? ~0U : ~7U;
        work.swap = below(1000);
        memcpy(&work.compare_add, remote->memory + work.remote_offset, 8);
        work.compare_add += below(2);
    }
    return work;
}

static uint64_t last_held(const struct queue *sends)
{
    return sends->count ? sends->requests[sends->count - 1].id : 0;
}

static void send_burst(struct end end)
{
    struct work burst[MAX_BURST];
    int expected[MAX_BURST];
    uint32_t count = one_in(2) ? 1 : 1 + below(MAX_BURST);
    bool fetched = qp_of(end)->sends.count > 0;
    uint64_t last_id = 0;

    for (uint32_t i = 0; i < count; i++) {
        burst[i] = random_request(end, &fetched);
        expected[i] = model_post_send(end, &burst[i]);
        last_id = expected[i] ? last_id : burst[i].id;
    }
    if (!adopt_trial(end, last_id))
        return;
    struct side *side = rig_select(&rig, end.host, end.qp);

    for (uint32_t i = 0; i < count; i++) {
        fprintf(stderr, "send %lu: opcode %d, flags %#x, %u bytes at %u, remotely at %u\n",
                burst[i].id, burst[i].opcode, burst[i].flags, burst[i].length, burst[i].offset,
                burst[i].remote_offset);
        assert_int_equal(post_send_work(side, burst[i]), expected[i]);
    }
}

/* Mostly the next state on the way to RTS. */
static enum ibv_qp_state random_state_after(enum ibv_qp_state state)
{
    if (one_in(8))
        return below(IBV_QPS_ERR + 1);
    if (state == IBV_QPS_RTS)
        return one_in(2) ? IBV_QPS_SQD : IBV_QPS_RTS;
    if (state == IBV_QPS_ERR)
        return IBV_QPS_RESET;
    return state < IBV_QPS_RTS ? state + 1 : IBV_QPS_RTS;
}

static int random_mask(const struct model_qp *qp, enum ibv_qp_state state)
{
    int mask = state == qp->state + 1 ? required_mask(qp->type, state) : IBV_QP_STATE;

    if (one_in(16))
        mask &= ~(IBV_QP_ACCESS_FLAGS << below(16));
    if (one_in(32))
        mask |= IBV_QP_DEST_QPN;
    if (one_in(8))
        mask |= IBV_QP_ACCESS_FLAGS;
    if (state == IBV_QPS_SQD && one_in(2))
        mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY;
    return mask;
}

static void change_state(struct end end)
{
    enum ibv_qp_state state = random_state_after(qp_of(end)->state);
    int mask = random_mask(qp_of(end), state);
    unsigned access = some_of(REMOTE_ACCESS);
    uint64_t last_id = last_held(&qp_of(end)->sends);
    int expected = model_modify(end, state, mask, access);

    if (!adopt_trial(end, last_id))
        return;
    fprintf(stderr, "to state %d with mask %#x and access %#x\n", state, mask, access);
    /* As a program that reconnects would, it takes up the peer's sequence numbers. */
    struct ibv_qp_attr peer = query(rig_select(&rig, !end.host, end.qp));
    struct side *side = rig_select(&rig, end.host, end.qp);

    side->attr.rq_psn = peer.sq_psn;
    side->attr.sq_psn = peer.rq_psn;
    side->attr.qp_state = state;
    side->attr.qp_access_flags = access;
    side->attr.en_sqd_async_notify = 1;
    assert_int_equal(modify(side, mask), expected);
}

static void set_limit_here(struct side *side, void *limit_then_result)
{
    int *value = limit_then_result;

    *value = ibv_modify_srq(side->srq, &(struct ibv_srq_attr){.srq_limit = *value}, IBV_SRQ_LIMIT);
}

static void set_limit(struct end end)
{
    struct host *host = &rig.model.hosts[end.host];
    /* A limit that is already crossed may fire at once, or at the next receive. */
    int value = one_in(8) ? 1000 : (int)below(host->srq.count + 1);
    int expected = model_set_srq_limit(host, value);

    fprintf(stderr, "SRQ limit %d\n", value);
    side_call(rig_select(&rig, end.host, 1), set_limit_here, &value, sizeof(value));
    assert_int_equal(value, expected);
}

static void arm_here(struct side *side, void *solicited_only)
{
    assert_ok(ibv_req_notify_cq(side->recv_cq, *(bool *)solicited_only));
}

static void arm(struct end end)
{
    bool solicited_only = one_in(2);

    fprintf(stderr, "arm, solicited only: %d\n", solicited_only);
    model_arm(&rig.model.hosts[end.host], solicited_only ? SOLICITED_ONLY : ANY_COMPLETION);
    side_call(rig.hosts[end.host].side, arm_here, &solicited_only, sizeof(solicited_only));
}

static void step(void)
{
    struct end end = {&trial, (int)below(2), (int)below(QPS)};
    uint32_t choice = below(100);

    trial = rig.model;
    bool ready = qp_of(end)->state == IBV_QPS_RTS || qp_of(end)->state == IBV_QPS_SQD;

    fprintf(stderr, "host %d, QP %d in state %d, peer in %d\n", end.host, end.qp, qp_of(end)->state,
            qp_of(far_end(end))->state);
    /* Such a provider keeps the state itself, and does not hear of every error. */
    if (qp_of(end)->state == IBV_QPS_ERR && !has(DIRECT_RESETS))
        move_to(rig_select(&rig, end.host, end.qp), IBV_QPS_ERR);
    if (choice < 4)
        replace_region(end);
    else if (choice < 6)
        set_limit(end);
    else if (choice < 9)
        arm(end);
    else if (choice < (ready ? 17 : 80))
        change_state(end);
    else if (choice % 2 || (qp_of(far_end(end))->state != IBV_QPS_RTS && one_in(2)))
        receive(end);
    else
        send_burst(end);
    rig_compare(&rig);
}

/* A generator that has drifted into doing nothing must not pass. */
static void expect_variety(void)
{
    const enum ibv_wc_status statuses[] = {
        IBV_WC_SUCCESS,      IBV_WC_LOC_LEN_ERR,     IBV_WC_LOC_PROT_ERR,
        IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR,
        IBV_WC_REM_OP_ERR,   IBV_WC_RETRY_EXC_ERR,   IBV_WC_RNR_RETRY_EXC_ERR};
    const enum ibv_event_type events[] = {
        IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_REQ_ERR,        IBV_EVENT_COMM_EST,
        IBV_EVENT_SQ_DRAINED,    IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_QP_LAST_WQE_REACHED};

    for (size_t i = 0; i < COUNT(statuses); i++)
        assert_true(rig.statuses_seen & 1U << statuses[i]);
    for (size_t i = 0; i < COUNT(events); i++)
        assert_true(rig.events_seen & 1U << events[i]);
}

/* Over a wire, a timeout short enough for this test would also end good requests. */
TEST(model_agrees_with_the_device, BOTH | SAME_HOST)
{
    uint32_t seed = number_from("CONFORMANCE_SEED", 1);
    uint32_t steps = number_from("CONFORMANCE_STEPS", USUAL_STEPS);

    random_state[0] = a->pid == b->pid;
    memcpy(&random_state[1], &seed, sizeof(seed));
    rig_set_up(&rig, a, b);
    for (uint32_t i = 0; i < 2 * REGIONS; i++)
        replace_region((struct end){.host = (int)i % 2});
    for (uint32_t i = 0; i < steps; i++)
        step();
    if (steps >= USUAL_STEPS)
        expect_variety();
}
