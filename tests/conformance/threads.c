/* Verbs called from several threads at once. These are what ThreadSanitizer is run for. */
#include "harness/harness.h"

#include <pthread.h>
#include <stdatomic.h>

#define THREADS 4
#define ROUNDS  200

struct worker {
    pthread_t thread;
    uint32_t index;
    struct side a, b; /* Its own copies, in which it may replace objects. */
};

static struct worker workers[THREADS];

static void start_workers(struct side *a, struct side *b, void *(*work)(void *))
{
    for (uint32_t i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.index = i, .a = *a, .b = *b};
        assert_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
}

static void join_workers(void)
{
    for (uint32_t i = 0; i < THREADS; i++)
        assert_ok(pthread_join(workers[i].thread, NULL));
}

static atomic_uint completions[THREADS * ROUNDS];

static void *add_and_poll(void *argument)
{
    struct worker *worker = argument;

    for (uint32_t i = 0; i < ROUNDS; i++) {
        uint32_t id = worker->index * ROUNDS + i;

        post_send(&worker->a, ATOMIC_ADD, .id = id, .offset = 8 * id, .compare_add = 1);
        completions[expect_send(&worker->a, IBV_WC_SUCCESS).wr_id]++;
    }
    return NULL;
}

TEST(threads_share_a_qp_and_a_cq, BOTH | IB)
{
    const uint64_t total = THREADS * ROUNDS;
    uint64_t sum = 0;

    connect_pair(a, b, IBV_QPT_RC);
    start_workers(a, b, add_and_poll);
    join_workers();
    for (uint32_t id = 0; id < total; id++) {
        assert_int_equal(completions[id], 1);
        sum += *word_at(a, 8 * id);
    }
    assert_int_equal(sum, total * (total - 1) / 2);
    assert_int_equal(*word_at(b, 0), total);
}

static void use_own_cq(struct side *side)
{
    side->send_cq = side->recv_cq = ibv_create_cq(side->context, 16, NULL, NULL, 0);
    assert_non_null(side->send_cq);
}

static void *create_use_and_destroy(void *argument)
{
    struct worker *worker = argument;
    struct side *a = &worker->a, *b = &worker->b;
    uint32_t offset = worker->index * 20000;

    for (uint32_t i = 0; i < ROUNDS / 10; i++) {
        use_own_cq(a);
        use_own_cq(b);
        b->region = register_region(b, offset, 20000, FULL_ACCESS);
        connect_pair(a, b, IBV_QPT_RC);
        fill(a, offset, 20000, i);
        post_recv(b, .offset = offset, .length = 20000);
        succeed(a, IBV_WR_SEND, .offset = offset, .length = 20000);
        expect_recv(b, IBV_WC_SUCCESS);
        expect_filled(b, offset, 20000, i);
        destroy_qp(a);
        destroy_qp(b);
        deregister(b, b->region);
        assert_ok(ibv_destroy_cq(a->send_cq));
        assert_ok(ibv_destroy_cq(b->send_cq));
    }
    return NULL;
}

TEST(threads_create_use_and_destroy_objects, IB)
{
    start_workers(a, b, create_use_and_destroy);
    join_workers();
}

static atomic_uint streaming;
static pthread_barrier_t all_connected;

static void stream_on_own_queues(struct side *a, struct side *b, uint32_t offset)
{
    for (uint32_t i = 0; i < ROUNDS; i++) {
        uint32_t length = i % 8 ? 64 : 40000;

        fill(a, offset, length, i);
        post_recv(b, .offset = offset, .length = length);
        succeed(a, i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM, .offset = offset,
                .length = length, .remote_offset = offset);
        expect_recv(b, IBV_WC_SUCCESS);
        expect_filled(b, offset, length, i);
    }
    streaming--;
}

/* The keys' table grows and moves, and `other`'s CQ joins engines that were running apart. */
static void disturb(struct side *a, struct side *b, const struct side *other)
{
    struct region regions[40];
    uint32_t rounds = 0;

    do {
        for (size_t i = 0; i < COUNT(regions); i++)
            regions[i] = register_region(b, 0, KIB, FULL_ACCESS);
        connect_pair(a, b, IBV_QPT_RC);
        succeed(a, IBV_WR_RDMA_WRITE, .no_sge = true, .rkey = regions[0].rkey);
        destroy_qp(a);
        destroy_qp(b);
        for (size_t i = 0; i < COUNT(regions); i++)
            deregister(b, regions[i]);
        if (++rounds == 3)
            a->recv_cq = other->recv_cq;
    } while (streaming > 0 || rounds < 4);
}

static void *stream_or_disturb(void *argument)
{
    struct worker *worker = argument;

    use_own_cq(&worker->a);
    use_own_cq(&worker->b);
    if (worker->index > 0)
        connect_pair(&worker->a, &worker->b, IBV_QPT_RC);
    pthread_barrier_wait(&all_connected);
    if (worker->index > 0)
        stream_on_own_queues(&worker->a, &worker->b, worker->index * 40000);
    else
        disturb(&worker->a, &worker->b, &workers[1].a);
    return NULL;
}

TEST(threads_post_poll_register_and_destroy_at_once, IB)
{
    streaming = THREADS - 1;
    assert_ok(pthread_barrier_init(&all_connected, NULL, THREADS));
    start_workers(a, b, stream_or_disturb);
    join_workers();
}

static void *open_and_close(void *unused)
{
    (void)unused;
    for (int i = 0; i < 10; i++) {
        struct ibv_context *context = open_device();

        assert_non_null(ibv_alloc_pd(context));
        assert_ok(ibv_close_device(context));
    }
    return NULL;
}

TEST(threads_open_and_close_the_device, BARE)
{
    static struct side none;

    start_workers(&none, &none, open_and_close);
    join_workers();
}

static void *feed_srq(void *argument)
{
    struct worker *worker = argument;

    for (uint32_t i = 0; i < ROUNDS; i++) {
        post_recv(&worker->a, .id = worker->index * ROUNDS + i, .no_sge = true);
        completions[expect_recv(&worker->a, IBV_WC_SUCCESS).wr_id]++;
    }
    return NULL;
}

TEST(threads_share_an_srq_while_its_cq_is_resized, BOTH | IB)
{
    need(RESIZING_CQS);
    create_srq(a, THREADS);
    connect_pair(a, b, IBV_QPT_RC);
    start_workers(a, b, feed_srq);
    for (int i = 0; i < THREADS * ROUNDS; i++) {
        succeed(b, IBV_WR_SEND, .no_sge = true);
        if (i % 16 == 0)
            assert_ok(ibv_resize_cq(a->recv_cq, 8 + i));
    }
    join_workers();
    for (uint32_t id = 0; id < THREADS * ROUNDS; id++)
        assert_int_equal(completions[id], 1);
}

/* The usual loop: arm, look once more, sleep. A lost wake-up hangs it. */
static void *echo_by_events(void *argument)
{
    struct side *side = argument;
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *context;

    for (int echoed = 0; echoed < 2 * ROUNDS;) {
        assert_ok(ibv_req_notify_cq(side->recv_cq, 0));
        if (ibv_poll_cq(side->recv_cq, 1, &wc) == 0) {
            assert_ok(ibv_get_cq_event(side->channel, &cq, &context));
            ibv_ack_cq_events(cq, 1);
            continue;
        }
        post_recv(side, .no_sge = true);
        succeed(side, IBV_WR_SEND, .no_sge = true);
        echoed++;
    }
    return NULL;
}

static void ask_for_echoes(struct side *a, struct side *b)
{
    pthread_t thread;

    connect_pair(b, a, IBV_QPT_RC);
    post_recv(a, .no_sge = true);
    assert_ok(pthread_create(&thread, NULL, echo_by_events, a));
    for (int i = 0; i < 2 * ROUNDS; i++) {
        post_recv(b, .no_sge = true);
        succeed(b, IBV_WR_SEND, .no_sge = true);
        expect_recv(b, IBV_WC_SUCCESS);
    }
    assert_ok(pthread_join(thread, NULL));
}

TEST(thread_that_sleeps_on_a_channel_misses_no_completion, BOTH)
{
    ask_for_echoes(a, b);
}

/* Each asks and echoes on queues of its own, so that several engines go to sleep and wake. */
static void *ask_a_sleeper(void *argument)
{
    struct worker *worker = argument;
    struct side *a = &worker->a, *b = &worker->b;

    use_own_cq(a);
    use_own_cq(b);
    a->channel = ibv_create_comp_channel(a->context);
    a->recv_cq = ibv_create_cq(a->context, 16, NULL, a->channel, 0);
    b->recv_cq = ibv_create_cq(b->context, 16, NULL, NULL, 0);
    ask_for_echoes(a, b);
    return NULL;
}

TEST(threads_that_sleep_on_their_own_channels_miss_no_completion, IB)
{
    start_workers(a, b, ask_a_sleeper);
    join_workers();
}

static atomic_bool destroyed;

static void *destroy_qp_then_tell(void *side)
{
    destroy_qp(side);
    destroyed = true;
    return NULL;
}

TEST(destroying_a_qp_waits_until_its_event_is_acknowledged, 0)
{
    struct ibv_async_event event;
    pthread_t thread;

    create_srq(a, 1);
    connect_pair(a, b, IBV_QPT_RC);
    move_to(a, IBV_QPS_ERR);
    assert_ok(ibv_get_async_event(a->context, &event));
    assert_ok(pthread_create(&thread, NULL, destroy_qp_then_tell, a));
    expect_no_completion(b); /* The device stays usable meanwhile. */
    assert_false(destroyed);
    ibv_ack_async_event(&event);
    assert_ok(pthread_join(thread, NULL));
}

static void *destroy_cq_then_tell(void *cq)
{
    assert_ok(ibv_destroy_cq(cq));
    destroyed = true;
    return NULL;
}

TEST(destroying_a_cq_waits_until_its_notification_is_acknowledged, 0)
{
    struct ibv_cq *cq;
    void *context;
    pthread_t thread;

    connect_pair(a, b, IBV_QPT_RC);
    assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
    expect_delivery(b, a);
    assert_ok(ibv_get_cq_event(a->channel, &cq, &context));
    destroy_qp(a);
    assert_ok(pthread_create(&thread, NULL, destroy_cq_then_tell, cq));
    expect_no_completion(b);
    assert_false(destroyed);
    ibv_ack_cq_events(cq, 1);
    assert_ok(pthread_join(thread, NULL));
}
