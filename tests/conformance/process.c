/* Peers that make no call, stop, die, fork or exec; and the library as a guest in a process. */
#include "harness/harness.h"

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

/* Between calls, side `b` is blocked in read(). Here it polls first, as a busy program would. */
TEST(target_that_stops_polling_still_serves_every_operation, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    for (uint32_t round = 1; round <= 5; round++) {
        expect_delivery(a, b);
        if (round % 2)
            settle();
        fill(a, 0, 50000, round);
        succeed(a, IBV_WR_RDMA_WRITE, .length = 50000, .remote_offset = 8);
        succeed(a, IBV_WR_RDMA_READ, .offset = 100000, .length = 50000, .remote_offset = 8);
        succeed(a, ATOMIC_ADD, .compare_add = 1);
        expect_filled(a, 100000, 50000, round);
        assert_int_equal(*word_at(b, 0), round);
    }
}

TEST(requests_proceed_while_neither_side_makes_a_call, APART | ROOMY)
{
    const uint32_t length = 100000, count = 30;
    volatile uint8_t *last = b->memory + count * length - 1;

    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, count * length, 1);
    for (uint32_t i = 0; i < count; i++)
        post_send(a, IBV_WR_RDMA_WRITE, .offset = i * length, .length = length,
                  .remote_offset = i * length);
    wait_until(*last != 0);
    expect_filled(b, 0, count * length, 1);
}

/* Streams WRITEs for ever, until one fails. */
static void *write_until_failure(void *argument)
{
    struct side *side = argument;

    do
        post_send(side, IBV_WR_RDMA_WRITE, .length = side->size);
    while (next_completion(side, side->send_cq).status == IBV_WC_SUCCESS);
    return NULL;
}

static pthread_t writer;

static void start_writer(struct side *side, void *unused)
{
    (void)unused;
    assert_ok(pthread_create(&writer, NULL, write_until_failure, side));
}

static void join_writer(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_ok(pthread_join(writer, NULL));
}

/* The device writes these bytes meanwhile, as hardware would. */
__attribute__((no_sanitize("thread"))) static bool take_byte(volatile uint8_t *byte)
{
    if (*byte == 0)
        return false;
    *byte = 0;
    return true;
}

static void stream_into(struct side *a, struct side *b)
{
    a->region = register_region(a, 0, a->size, FULL_ACCESS);
    b->attr.timeout = variant_has(SAME_HOST) ? 6 : 14;
    connect_pair(a, b, IBV_QPT_RC);
    side_call(b, start_writer, NULL, 0);
    for (int pass = 0; pass < 3; pass++)
        wait_until(take_byte(a->memory));
}

static void revoke_in_mid_transfer(struct side *a, struct side *b, bool stop,
                                   void (*revoke_access)(struct side *))
{
    memset(b->memory, 0xff, b->size);
    for (int round = 0; round < 6; round++) {
        stream_into(a, b);
        if (stop)
            side_stop(b);
        revoke_access(a);
        memset(a->memory, 0, a->size);
        side_continue(b);
        side_call(b, join_writer, NULL, 0);
        expect_zeros(a, 0, a->size);
    }
}

static void deregister_all(struct side *side)
{
    deregister(side, side->region);
}

static void move_to_error(struct side *side)
{
    move_to(side, IBV_QPS_ERR);
}

TEST(deregistration_returns_while_a_writer_is_stopped_and_nothing_lands_later, APART)
{
    revoke_in_mid_transfer(a, b, true, deregister_all);
}

TEST(nothing_lands_after_deregistration_under_a_running_writer, APART)
{
    revoke_in_mid_transfer(a, b, false, deregister_all);
}

TEST(nothing_lands_after_the_qp_enters_error_under_a_stopped_writer, APART | SAME_HOST)
{
    revoke_in_mid_transfer(a, b, true, move_to_error);
}

TEST(nothing_lands_after_the_qp_is_destroyed_under_a_running_writer, APART | SAME_HOST)
{
    revoke_in_mid_transfer(a, b, false, destroy_qp);
}

TEST(writer_killed_in_mid_transfer_does_not_block_the_target, APART)
{
    memset(b->memory, 0xff, b->size);
    stream_into(a, b);
    side_kill(b);
    deregister_all(a);
    destroy_qp(a);
}

TEST(stopped_peer_delays_a_sender_and_never_times_it_out, APART | SAME_HOST | ROOMY)
{
    a->attr.timeout = 1;
    a->attr.retry_cnt = 0;
    connect_pair(a, b, IBV_QPT_RC);
    fill(a, 0, 2 * MIB, 1);
    post_recv(b, .length = 8);
    post_recv(b, .length = 2 * MIB);
    side_stop(b);
    post_send(a, IBV_WR_SEND, .length = 8);
    post_send(a, IBV_WR_SEND, .length = 2 * MIB);
    for (int i = 0; i < 10; i++)
        expect_no_completion(a);
    side_continue(b);
    expect_send(a, IBV_WC_SUCCESS);
    expect_send(a, IBV_WC_SUCCESS);
    expect_filled(b, 0, 2 * MIB, 1);
}

TEST(stopped_peer_does_not_delay_traffic_to_others, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    side_stop(b);
    for (int i = 0; i < 128; i++)
        post_send(a, IBV_WR_SEND, .length = 100000, .unsignalled = true);
    create_qp(a, IBV_QPT_RC);
    aim_at(a, a);
    advance_to(a, IBV_QPS_RTS);
    expect_delivery(a, a);
    side_kill(b);
}

static void connect_and_use(struct side *a, struct side *b)
{
    a->attr.timeout = variant_has(SAME_HOST) ? 8 : 15;
    connect_pair(a, b, IBV_QPT_RC);
    for (int use = 0; use < 3; use++)
        succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
}

TEST(killed_peer_fails_the_next_request, APART | IB)
{
    connect_and_use(a, b);
    side_kill(b);
    perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .length = 8);
    expect_state(a, IBV_QPS_ERR);
}

TEST(killed_peer_fails_the_request_that_waits_for_it, APART | SAME_HOST)
{
    connect_and_use(a, b);
    side_stop(b);
    post_send(a, IBV_WR_SEND, .length = 8);
    post_send(a, IBV_WR_SEND, .length = 8);
    side_kill(b);
    expect_send(a, IBV_WC_RETRY_EXC_ERR);
    expect_send(a, IBV_WC_WR_FLUSH_ERR);
}

static void exec_sleep(struct side *side, void *unused)
{
    (void)side, (void)unused;
    execlp("sleep", "sleep", "100", NULL);
}

TEST(peer_that_calls_exec_is_dead_to_its_senders, APART | SAME_HOST)
{
    side_function *function = exec_sleep;
    char byte;

    connect_and_use(a, b);
    assert_int_equal(write(b->socket, &function, sizeof(function)), sizeof(function));
    assert_int_equal(read(b->socket, &byte, 1), 0);
    perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .length = 8);
    side_kill(b);
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    assert_non_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int count_lines(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    char line[512];
    int count = 0;

    assert_non_null(file);
    while (fgets(line, sizeof(line), file))
        count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

/* Sockets are listed for the network namespace, which this run has to itself. */
TEST(killed_processes_leave_no_socket_behind, BARE)
{
    int sockets = count_lines("/proc/net/unix", "@") + count_lines("/proc/net/udp", ":");

    a = side_open(true, 256 * KIB);
    b = side_open(true, 256 * KIB);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    side_kill(a);
    side_kill(b);
    wait_until(count_lines("/proc/net/unix", "@") + count_lines("/proc/net/udp", ":") <= sockets);
}

static void meet_and_kill(struct side *a, struct side *b)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    succeed(a, IBV_WR_RDMA_READ, .length = 8);
    side_kill(b);
    destroy_qp(a);
}

TEST(survivor_releases_what_it_held_for_dead_peers, BARE | SAME_HOST)
{
    struct side *peers[4];

    for (size_t i = 0; i < COUNT(peers); i++)
        peers[i] = side_open(true, 256 * KIB);
    a = side_open(false, 256 * KIB);
    create_qp(a, IBV_QPT_RC); /* The device may start only now. */
    int files = count_entries("/proc/self/fd") - (int)COUNT(peers);
    int mappings = count_lines("/proc/self/maps", "memfd:");

    for (size_t i = 0; i < COUNT(peers); i++)
        meet_and_kill(a, peers[i]);
    wait_until(count_entries("/proc/self/fd") <= files);
    wait_until(count_lines("/proc/self/maps", "memfd:") <= mappings);
    side_close(a);
}

static void use_new_cq(struct side *side, void *unused)
{
    (void)unused;
    side->send_cq = side->recv_cq = ibv_create_cq(side->context, 4, NULL, NULL, 0);
    assert_non_null(side->send_cq);
}

static void count_holdings(struct side *side, void *count)
{
    (void)side;
    *(int *)count = count_lines("/proc/self/maps", "softhca-ring") + count_entries("/proc/self/fd");
}

static int holdings(struct side *side)
{
    int count = 0;

    side_call(side, count_holdings, &count, sizeof(count));
    return count;
}

/* QPs with CQs of their own are spread over engines, and each pair of those needs rings. */
TEST(peers_release_what_they_held_for_destroyed_qps, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    expect_delivery(b, a);
    struct side first[] = {*a, *b};
    int before[] = {holdings(a), holdings(b)};

    for (int i = 0; i < 6; i++) {
        side_call(a, use_new_cq, NULL, 0);
        side_call(b, use_new_cq, NULL, 0);
        connect_pair(a, b, IBV_QPT_RC);
        expect_delivery(a, b);
        destroy_qp(a);
        destroy_qp(b);
    }
    wait_until(holdings(a) <= before[0] && holdings(b) <= before[1]);
    *a = first[0];
    *b = first[1];
    expect_delivery(a, b);
    side_call(a, use_new_cq, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(b, a);
}

static void *die_on_a_message(void *argument)
{
    struct side *side = argument;

    expect_recv(side, IBV_WC_SUCCESS);
    raise(SIGKILL);
    return NULL;
}

static void start_dying(struct side *side, void *unused)
{
    static struct side own;
    pthread_t thread;

    (void)unused;
    own = *side;
    assert_ok(pthread_create(&thread, NULL, die_on_a_message, &own));
}

TEST(message_that_the_program_has_seen_is_acknowledged_though_it_dies, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    /* Replies that come at once are what would tempt a device to put off an acknowledgement. */
    for (int i = 0; i < 100; i++) {
        expect_delivery(a, b);
        expect_delivery(b, a);
    }
    post_recv(b, .no_sge = true);
    side_call(b, start_dying, NULL, 0);
    succeed(a, IBV_WR_SEND, .no_sge = true);
    side_kill(b);
}

TEST(opening_and_closing_leaks_no_descriptor_or_thread, BARE)
{
    assert_ok(ibv_close_device(open_device()));
    int files = count_entries("/proc/self/fd");
    int threads = count_entries("/proc/self/task");

    for (int i = 0; i < 20; i++)
        assert_ok(ibv_close_device(open_device()));
    assert_int_equal(count_entries("/proc/self/fd"), files);
    wait_until(count_entries("/proc/self/task") <= threads);
}

/* Whether, in 50 ms, no other thread woke or ran. TSan has a thread that wakes every 100 ms. */
static bool others_slept(void)
{
    struct rusage all[2], own[2];

    for (int i = 0; i < 2; i++) {
        usleep(i * 50000);
        assert_ok(getrusage(RUSAGE_THREAD, &own[i]));
        assert_ok(getrusage(RUSAGE_SELF, &all[i]));
    }
    long switches = all[1].ru_nvcsw + all[1].ru_nivcsw - all[0].ru_nvcsw - all[0].ru_nivcsw;
    long own_switches = own[1].ru_nvcsw + own[1].ru_nivcsw - own[0].ru_nvcsw - own[0].ru_nivcsw;
    long spun = (all[1].ru_utime.tv_sec + all[1].ru_stime.tv_sec - all[0].ru_utime.tv_sec -
                 all[0].ru_stime.tv_sec) *
                    1000000 +
                all[1].ru_utime.tv_usec + all[1].ru_stime.tv_usec - all[0].ru_utime.tv_usec -
                all[0].ru_stime.tv_usec;

    return switches == own_switches && spun < 5000;
}

static void await_idleness(struct side *side, void *unused)
{
    (void)side, (void)unused;
    wait_until(others_slept());
}

TEST(idle_device_never_wakes, APART)
{
    need(IDLE_SILENCE);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    expect_delivery(b, a);
    side_call(a, await_idleness, NULL, 0);
    side_call(b, await_idleness, NULL, 0);
    expect_delivery(a, b);
}

TEST(forked_child_opens_the_device_anew_and_leaves_the_parents_alone, 0)
{
    assert_ok(ibv_fork_init());
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
#ifdef __SANITIZE_ADDRESS__
    /* A child inherits any lock of ASan's that the device's thread holds while it starts. */
    await_idleness(a, NULL);
#endif
    struct side *child = side_open(true, 256 * KIB);

    expect_delivery(b, a);
    connect_pair(a, child, IBV_QPT_RC);
    assert_int_not_equal(child->qp_num, a->qp_num);
    expect_delivery(a, child);
    expect_delivery(child, a);
    side_kill(child);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
}

static void fork_bystander(struct side *side, void *pipe_ends)
{
    const int *ends = pipe_ends;
    char byte;

    (void)side;
    if (fork() == 0) {
        close(ends[1]);
        _exit((int)read(ends[0], &byte, 1));
    }
}

TEST(forked_child_does_not_keep_its_dead_parent_alive, BARE | SAME_HOST)
{
    int ends[2];

    assert_ok(pipe(ends));
    b = side_open(true, 256 * KIB);
    a = side_open(false, 256 * KIB);
    connect_and_use(a, b);
    side_call(b, fork_bystander, ends, sizeof(ends));
    side_kill(b);
    perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_SEND, .length = 8);
    close(ends[1]);
    side_close(a);
}

TEST(library_takes_no_signal, 0)
{
    sigset_t blocked, pending;
    struct sigaction action;

    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    for (int number = SIGUSR1; number <= SIGCHLD; number++) {
        assert_ok(sigaction(number, NULL, &action));
        assert_true(number == SIGSEGV || action.sa_handler == SIG_DFL ||
                    action.sa_handler == SIG_IGN);
    }
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    assert_ok(pthread_sigmask(SIG_BLOCK, &blocked, NULL));
    assert_ok(kill(getpid(), SIGUSR1)); /* Fatal, if another thread accepts it. */
    settle();
    assert_ok(sigpending(&pending));
    assert_true(sigismember(&pending, SIGUSR1));
}

TEST(dlopen_of_libibverbs_finds_the_same_device, BARE)
{
    const char *names[] = {"libibverbs.so.1", "libibverbs.so"};

    for (size_t i = 0; i < COUNT(names); i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);

        assert_non_null(library);
        struct ibv_device **(*list)(int *) = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
        struct ibv_context *(*open_it)(struct ibv_device *) = dlsym(library, "ibv_open_device");
        struct ibv_device **devices = list(NULL);

        assert_true(devices && devices[0]);
        assert_string_equal(devices[0]->name, "softhca0");
        struct ibv_context *context = open_it(devices[0]);

        assert_non_null(ibv_alloc_pd(context));
        assert_ok(ibv_close_device(context));
        ibv_free_device_list(devices);
        assert_ok(dlclose(library));
    }
}
