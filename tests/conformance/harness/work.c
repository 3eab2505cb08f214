/* Posts work requests, and waits for completions and events. */
#include "harness.h"

#include <poll.h>

struct posting {
    struct work work;
    int result;
};

static int gather(const struct side *side, const struct work *work, struct ibv_sge *sges)
{
    uint32_t lkey = work->lkey ? work->lkey : side->region.lkey;
    uint64_t address = work->address ? work->address : side->base + work->offset;

    sges[0] = (struct ibv_sge){address, work->length, lkey};
    for (int i = 0; i < work->count; i++)
        sges[i] =
            (struct ibv_sge){side->base + work->pieces[i].offset, work->pieces[i].length, lkey};
    return work->count ? work->count : !work->no_sge;
}

static void set_destination(const struct side *side, const struct work *work,
                            struct ibv_send_wr *wr)
{
    const struct side *peer = side->peer;
    uint32_t rkey = work->rkey ? work->rkey : peer->region.rkey;
    bool absolute = work->remote_address || work->zero_based;
    uint64_t address = absolute ? work->remote_address : peer->base + work->remote_offset;

    wr->qp_type.xrc.remote_srqn = work->srq_num;
    if (side->qp->qp_type == IBV_QPT_UD) {
        wr->wr.ud.ah = side->ah;
        wr->wr.ud.remote_qpn = work->qp_num ? work->qp_num : peer->qp_num;
        wr->wr.ud.remote_qkey = work->qkey ? work->qkey : QKEY;
    } else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
               wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr->wr.atomic.remote_addr = address;
        wr->wr.atomic.rkey = rkey;
        wr->wr.atomic.compare_add = work->compare_add;
        wr->wr.atomic.swap = work->swap;
    } else {
        wr->wr.rdma.remote_addr = address;
        wr->wr.rdma.rkey = rkey;
    }
}

static void send_here(struct side *side, void *argument)
{
    struct posting *posting = argument;
    const struct work *work = &posting->work;
    struct ibv_sge sges[MAX_PIECES];
    struct ibv_send_wr *bad = NULL;
    struct ibv_send_wr wr = {
        .wr_id = work->id,
        .sg_list = sges,
        .num_sge = gather(side, work, sges),
        .opcode = work->opcode,
        .send_flags = work->flags | (work->unsignalled ? 0 : IBV_SEND_SIGNALED),
        .imm_data = work->immediate,
    };

    set_destination(side, work, &wr);
    posting->result = ibv_post_send(side->qp, &wr, &bad);
    if (posting->result)
        assert_ptr_equal(bad, &wr);
}

static void recv_here(struct side *side, void *argument)
{
    struct posting *posting = argument;
    struct ibv_sge sges[MAX_PIECES];
    struct ibv_recv_wr *bad = NULL;
    struct ibv_recv_wr wr = {
        .wr_id = posting->work.id, .sg_list = sges, .num_sge = gather(side, &posting->work, sges)};

    posting->result =
        side->srq ? ibv_post_srq_recv(side->srq, &wr, &bad) : ibv_post_recv(side->qp, &wr, &bad);
    if (posting->result)
        assert_ptr_equal(bad, &wr);
}

static int errno_of(int result)
{
    return has(POSITIVE_ERRORS) ? result : abs(result);
}

int post_send_work(struct side *side, struct work work)
{
    struct posting posting = {.work = work};

    side_call(side, send_here, &posting, sizeof(posting));
    return errno_of(posting.result);
}

int post_recv_work(struct side *side, struct work work)
{
    struct posting posting = {.work = work};

    side_call(side, recv_here, &posting, sizeof(posting));
    return errno_of(posting.result);
}

struct polling {
    struct ibv_cq *cq;
    struct ibv_wc wc;
};

static void poll_here(struct side *side, void *argument)
{
    struct polling *polling = argument;
    int completions = 0;

    (void)side;
    wait_until((completions = ibv_poll_cq(polling->cq, 1, &polling->wc)) != 0);
    assert_int_equal(completions, 1);
}

struct ibv_wc next_completion(struct side *side, struct ibv_cq *cq)
{
    struct polling polling = {.cq = cq};

    side_call(side, poll_here, &polling, sizeof(polling));
    return polling.wc;
}

struct ibv_wc completion_with(struct side *side, struct ibv_cq *cq, enum ibv_wc_status status,
                              const char *file, int line)
{
    struct ibv_wc wc = next_completion(side, cq);

    if (wc.status != status)
        fail_msg("%s:%d: request %llu completed with \"%s\", not \"%s\"", file, line,
                 (unsigned long long)wc.wr_id, ibv_wc_status_str(wc.status),
                 ibv_wc_status_str(status));
    return wc;
}

static void find_no_completion(struct side *side, void *unused)
{
    struct ibv_wc wc;

    (void)unused;
    if (ibv_poll_cq(side->send_cq, 1, &wc) || ibv_poll_cq(side->recv_cq, 1, &wc))
        fail_msg("request %llu completed, with \"%s\"", (unsigned long long)wc.wr_id,
                 ibv_wc_status_str(wc.status));
}

void expect_no_completion(struct side *side)
{
    settle();
    side_call(side, find_no_completion, NULL, 0);
}

void expect_delivery(struct side *from, struct side *to)
{
    static uint32_t seed;
    const uint32_t length = 100;
    uint32_t header = to->init.qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
    uint32_t source = from->size - length;
    uint32_t sink = to->size - KIB;

    fill(from, source, length, ++seed);
    post_recv(to, .id = seed, .offset = sink, .length = header + length);
    succeed(from, IBV_WR_SEND, .offset = source, .length = length);
    struct ibv_wc wc = expect_recv(to, IBV_WC_SUCCESS);

    assert_int_equal(wc.wr_id, seed);
    assert_int_equal(wc.byte_len, header + length);
    expect_filled(to, sink + header, length, seed);
}

bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

static void get_event_here(struct side *side, void *event)
{
    wait_until(is_readable(side->context->async_fd));
    assert_ok(ibv_get_async_event(side->context, event));
    ibv_ack_async_event(event);
}

struct ibv_async_event next_event(struct side *side)
{
    struct ibv_async_event event = {0};

    side_call(side, get_event_here, &event, sizeof(event));
    return event;
}

struct ibv_async_event expect_event(struct side *side, enum ibv_event_type type)
{
    struct ibv_async_event event = next_event(side);

    if (event.event_type != type)
        fail_msg("the event is \"%s\", not \"%s\"", ibv_event_type_str(event.event_type),
                 ibv_event_type_str(type));
    return event;
}

static void find_no_event(struct side *side, void *unused)
{
    (void)unused;
    if (is_readable(side->context->async_fd))
        fail_msg("unexpected event \"%s\"", ibv_event_type_str(next_event(side).event_type));
}

void expect_no_event(struct side *side)
{
    settle();
    side_call(side, find_no_event, NULL, 0);
}

uint32_t next_size(const struct side *side, uint32_t size)
{
    const uint32_t edges[] = {2, 32, 64, 256, side->mtu, 2 * side->mtu, 8 * KIB, 64 * KIB};
    uint32_t next = size < MIB + 4099 ? MIB + 4099 : UINT32_MAX;

    for (size_t i = 0; i < COUNT(edges); i++) {
        for (uint32_t near = edges[i] - 1; near <= edges[i] + 1; near++) {
            if (near > size && near < next)
                next = near;
        }
    }
    return next;
}

static void transfer_much(struct side *a, struct side *b)
{
    for (uint32_t round = 1; round <= 4; round++) {
        uint32_t length = round % 2 ? 8 : 200 * KIB;

        fill(a, 0, length, round);
        succeed(a, IBV_WR_RDMA_WRITE, .length = length);
        memset(a->memory, 0, length);
        succeed(a, IBV_WR_RDMA_READ, .length = length);
        post_recv(b, .length = length);
        succeed(a, IBV_WR_SEND, .length = length);
        expect_recv(b, IBV_WC_SUCCESS);
        expect_filled(b, 0, length, round);
    }
}

void expect_transfers(struct side *a, struct side *b)
{
    transfer_much(a, b);
    transfer_much(b, a);
}
