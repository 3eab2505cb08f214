/* Builds the objects that the model describes, and compares what they do with its predictions. */
#include "rig.h"

#define BARRIER QPS

struct side *rig_select(struct rig *rig, int host, int qp)
{
    for (int i = 0; i < 2; i++)
        *rig->hosts[i].side = rig->hosts[i].ends[qp];
    return rig->hosts[host].side;
}

static void prepare(struct side *side, struct ibv_srq *srq)
{
    side->srq = srq;
    side->init.cap.max_send_wr = side->init.cap.max_recv_wr = DEPTH;
    side->attr.timeout = 1;
    side->attr.retry_cnt = side->attr.rnr_retry = 0;
}

void rig_set_up(struct rig *rig, struct side *a, struct side *b)
{
    struct model_qp kinds[QPS + 1] = {{.type = IBV_QPT_RC},
                                      {.type = IBV_QPT_RC, .has_srq = true},
                                      {.type = IBV_QPT_UC},
                                      {.type = IBV_QPT_UD, .has_srq = true},
                                      {.type = IBV_QPT_RC}};
    struct side *sides[] = {a, b};

    *rig = (struct rig){.model = {.path_mtu = a->mtu, .port_mtu = 128U << a->port.active_mtu}};
    create_srq(a, DEPTH);
    create_srq(b, DEPTH);
    struct ibv_srq *srqs[] = {a->srq, b->srq};
    struct ibv_srq_attr granted;

    assert_ok(ibv_query_srq(a->srq, &granted));
    assert_true(granted.max_wr == DEPTH || (granted.max_wr > DEPTH && !has(OWN_LIMITS)));
    for (int qp = 0; qp <= BARRIER; qp++) {
        if (!has_qp_type(kinds[qp].type))
            kinds[qp].type = IBV_QPT_RC;
        for (int i = 0; i < 2; i++)
            prepare(sides[i], kinds[qp].has_srq ? srqs[i] : NULL);
        (qp == BARRIER ? connect_pair : create_pair)(a, b, kinds[qp].type);
        kinds[qp].deeper = a->init.cap.max_send_wr > DEPTH;
        assert_true(a->init.cap.max_send_wr == DEPTH || (kinds[qp].deeper && !has(OWN_LIMITS)));
        for (int i = 0; i < 2; i++)
            rig->hosts[i].ends[qp] = *sides[i];
    }
    for (int i = 0; i < 2; i++) {
        rig->hosts[i].side = sides[i];
        rig->model.hosts[i].srq_deeper = granted.max_wr > DEPTH;
        memcpy(rig->model.hosts[i].qps, kinds, sizeof(rig->model.hosts[i].qps));
        fill(sides[i], 0, MEMORY_SIZE, i * MEMORY_SIZE);
        memcpy(rig->model.hosts[i].memory, sides[i]->memory, MEMORY_SIZE);
    }
}

static void compare_completion(const struct ibv_wc *wc, const struct ibv_wc *expected)
{
    assert_int_equal(wc->wr_id, expected->wr_id);
    if (wc->status != IBV_WC_SUCCESS)
        return;
    assert_int_equal(wc->opcode, expected->opcode);
    if (wc->opcode != IBV_WC_SEND && wc->opcode != IBV_WC_RDMA_WRITE)
        assert_int_equal(wc->byte_len, expected->byte_len);
    if (wc->opcode & IBV_WC_RECV)
        assert_int_equal(wc->wc_flags & IBV_WC_WITH_IMM, expected->wc_flags);
    if (expected->wc_flags)
        assert_int_equal(wc->imm_data, expected->imm_data);
}

static void compare_cq(struct rig *rig, int host, struct ibv_cq *cq, const struct model_cq *model)
{
    for (uint32_t i = 0; i < model->count; i++) {
        const struct model_completion *expected = &model->entries[i];
        struct ibv_wc wc = expect_wc(rig->hosts[host].side, cq, expected->wc.status);

        assert_int_equal(wc.qp_num, rig->hosts[host].ends[expected->qp].qp_num);
        compare_completion(&wc, &expected->wc);
        rig->statuses_seen |= 1U << wc.status;
    }
}

struct signals {
    uint32_t events;
    bool notified;
};

static void compare_signals(struct side *side, void *argument)
{
    struct signals *expected = argument;
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *context;

    while (expected->events) {
        enum ibv_event_type type = next_event(side).event_type;

        if (!(expected->events & 1U << type))
            fail_msg("unexpected event \"%s\"", ibv_event_type_str(type));
        expected->events &= ~(1U << type);
    }
    if (expected->notified) {
        wait_until(is_readable(side->channel->fd));
        assert_ok(ibv_get_cq_event(side->channel, &cq, &context));
        ibv_ack_cq_events(cq, 1);
    }
    if (is_readable(side->context->async_fd))
        fail_msg("unexpected event \"%s\"", ibv_event_type_str(next_event(side).event_type));
    assert_false(is_readable(side->channel->fd));
    assert_int_equal(ibv_poll_cq(side->send_cq, 1, &wc), 0);
    assert_int_equal(ibv_poll_cq(side->recv_cq, 1, &wc), 0);
}

static void compare_memory(const struct side *side, struct host *host)
{
    const uint8_t *first = memchr(host->undefined, 1, MEMORY_SIZE);

    for (size_t i = first ? first - host->undefined : MEMORY_SIZE; i < MEMORY_SIZE; i++) {
        if (host->undefined[i])
            host->memory[i] = side->memory[i];
    }
    memset(host->undefined, 0, MEMORY_SIZE);
    if (memcmp(side->memory, host->memory, MEMORY_SIZE) != 0)
        assert_memory_equal(side->memory, host->memory, MEMORY_SIZE);
}

struct expected_state {
    struct ibv_qp *qp;
    enum ibv_qp_state state;
};

static void compare_states(struct side *side, void *argument)
{
    const struct expected_state *expected = argument;

    for (int i = 0; i < QPS; i++) {
        side->qp = expected[i].qp;
        assert_int_equal(query(side).qp_state, expected[i].state);
    }
}

/* A dropped message causes nothing to wait for. On one host, a later atomic follows it. */
static void pass_barrier(struct rig *rig, int from)
{
    struct side *sender = rig_select(rig, from, BARRIER);

    succeed(sender, ATOMIC_ADD, .offset = MEMORY_SIZE, .remote_offset = MEMORY_SIZE);
}

void rig_compare(struct rig *rig)
{
    for (int i = 0; i < 2; i++) {
        compare_cq(rig, i, rig->hosts[i].side->send_cq, &rig->model.hosts[i].sent);
        compare_cq(rig, i, rig->hosts[i].side->recv_cq, &rig->model.hosts[i].received);
    }
    for (int i = 0; i < 2; i++) {
        if (rig->model.hosts[i].sent.count)
            pass_barrier(rig, i);
    }
    for (int i = 0; i < 2; i++) {
        struct host *host = &rig->model.hosts[i];
        struct side *side = rig->hosts[i].side;
        struct expected_state states[QPS];

        for (int qp = 0; qp < QPS; qp++)
            states[qp] = (struct expected_state){rig->hosts[i].ends[qp].qp, host->qps[qp].state};
        side_call(side, compare_signals, &(struct signals){host->events, host->notified},
                  sizeof(struct signals));
        side_call(side, compare_states, states, sizeof(states));
        compare_memory(side, host);
        rig->events_seen |= host->events;
    }
    model_observed(&rig->model);
}
