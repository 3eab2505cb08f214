/* The library as a guest: it does nothing to a process that libibverbs would not. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

static void expect_exit(pid_t child, int code)
{
    int status;

    wait_until(waitpid(child, &status, WNOHANG) == child);
    assert_int_equal(status, W_EXITCODE(code, 0));
}

static void *exchange(void *unused)
{
    struct side *a = side_open(false, 256 * KIB), *b = side_open(false, 256 * KIB);

    a->peer = b;
    b->peer = a;
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    return unused;
}

/* ThreadSanitizer has a thread of its own that never ends. */
#ifndef __SANITIZE_THREAD__
static void exchange_at_exit(void)
{
    exchange(NULL);
    _exit(7);
}

TEST(process_ends_with_the_programs_last_thread, BARE)
{
    pthread_t thread;
    pid_t child = fork();

    if (child == 0) {
        assert_ok(atexit(exchange_at_exit));
        assert_ok(pthread_create(&thread, NULL, exchange, NULL));
        pthread_exit(NULL);
    }
    expect_exit(child, 7);
}
#endif

TEST(process_outlives_a_thread_that_is_not_its_last, BARE)
{
    pthread_t thread;
    pid_t child = fork();

    if (child == 0) {
        assert_ok(pthread_create(&thread, NULL, exchange, NULL));
        assert_ok(pthread_join(thread, NULL));
        _exit(7);
    }
    expect_exit(child, 7);
}

/* The sanitizers' own handlers at exit are not made for a signal handler. */
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
static struct side *spare;

static void clean_up(void)
{
    destroy_qp(spare);
    deregister(spare, spare->region);
}

static void leave(int signal)
{
    (void)signal;
    exit(7); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do so. */
}

TEST(signal_handler_may_exit_during_a_poll_and_clean_up, BARE)
{
    for (long delay = 5; delay < 65; delay += 3) {
        pid_t child = fork();

        if (child == 0) {
            struct side *polled = side_open(false, 4 * KIB);

            spare = side_open(false, 4 * KIB);
            create_qp(spare, IBV_QPT_RC);
            create_qp(polled, IBV_QPT_RC);
            assert_ok(atexit(clean_up));
            signal(SIGALRM, leave);
            assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = delay}, NULL));
            for (int polls = 0; polls < 100000000; polls++)
                ibv_poll_cq(polled->send_cq, 1, &(struct ibv_wc){0});
            _exit(1);
        }
        expect_exit(child, 7);
    }
}

static void *clean_up_elsewhere(void *unused)
{
    clean_up();
    return unused;
}

static void wait_for_clean_up(void)
{
    pthread_t thread;

    assert_ok(pthread_create(&thread, NULL, clean_up_elsewhere, NULL));
    assert_ok(pthread_join(thread, NULL));
}

/* Traffic to protected pages spends most of its time under the lock of all pinned memory. */
TEST(signal_handler_may_exit_during_traffic_and_wait_for_a_thread, BARE | IB)
{
    for (long delay = 100; delay < 300; delay += 20) {
        pid_t child = fork();

        if (child == 0) {
            struct side *from = side_open(false, 256 * KIB), *to = side_open(false, 256 * KIB);

            spare = side_open(false, 4 * KIB);
            create_qp(spare, IBV_QPT_RC);
            connect_pair(from, to, IBV_QPT_RC);
            assert_ok(mprotect((void *)(uintptr_t)to->base, 256 * KIB, PROT_READ));
            /* The first few allocate, and no handler could go on from inside malloc(). */
            for (int turn = 0; turn < 8; turn++)
                succeed(from, IBV_WR_RDMA_WRITE, .length = 256 * KIB);
            assert_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
            assert_ok(atexit(wait_for_clean_up));
            signal(SIGALRM, leave);
            assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = delay}, NULL));
            for (int turn = 0; turn < 100000; turn++)
                succeed(from, IBV_WR_RDMA_WRITE, .length = 256 * KIB);
            _exit(1);
        }
        expect_exit(child, 7);
    }
}
#endif

TEST(batches_that_end_in_either_order_leave_the_cancel_state_alone, IB)
{
    struct ibv_qp_ex *qps[2];
    int state;

    for (size_t i = 0; i < COUNT(qps); i++) {
        create_qp_ex(a, &(struct ibv_qp_init_attr_ex){.send_cq = a->send_cq,
                                                      .recv_cq = a->recv_cq,
                                                      .cap = a->init.cap,
                                                      .qp_type = IBV_QPT_RC,
                                                      .comp_mask = IBV_QP_INIT_ATTR_PD |
                                                                   IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                                      .pd = a->pd,
                                                      .send_ops_flags = IBV_QP_EX_WITH_SEND});
        qps[i] = ibv_qp_to_qp_ex(a->qp);
    }
    for (size_t first = 0; first < COUNT(qps); first++) {
        ibv_wr_start(qps[0]);
        ibv_wr_start(qps[1]);
        ibv_wr_abort(qps[first]);
        ibv_wr_abort(qps[!first]);
        assert_ok(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state));
        assert_int_equal(state, PTHREAD_CANCEL_ENABLE);
    }
}

static pthread_t writer;

/* Call it in the side's process. Another process or the device sets the word. */
__attribute__((no_sanitize("thread"))) static bool is_set(const struct side *side)
{
    return *(volatile uint64_t *)(uintptr_t)side->base != 0;
}

static void *write_when_told(void *argument)
{
    struct side *side = argument;

    wait_until(is_set(side));
    succeed(side, IBV_WR_RDMA_WRITE, .length = 8);
    return NULL;
}

static void start_writer(struct side *side, void *unused)
{
    (void)unused;
    assert_ok(pthread_create(&writer, NULL, write_when_told, side));
}

static void join_writer(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_ok(pthread_join(writer, NULL));
}

TEST(write_lands_while_a_real_time_target_spins_on_its_one_core, APART)
{
    cpu_set_t cores;

    assert_ok(sched_getaffinity(0, sizeof(cores), &cores));
    /* With one core the writer itself would never run. Only a privileged user gets the policy. */
    if (CPU_COUNT(&cores) > 1) {
        CPU_ZERO(&cores);
        CPU_SET(sched_getcpu(), &cores);
        assert_ok(sched_setaffinity(0, sizeof(cores), &cores));
        assert_true(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) == 0 ||
                    errno == EPERM);
    }
    connect_pair(a, b, IBV_QPT_RC);
    side_call(b, start_writer, NULL, 0);
    *word_at(b, 0) = 1;
    for (uint64_t start = now_ns(); !is_set(a);)
        assert_true(now_ns() - start < 30000000000);
    side_call(b, join_writer, NULL, 0);
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
static pthread_t main_thread;

static void *go_on_alone(void *argument)
{
    struct side *side = argument;

    assert_ok(pthread_join(main_thread, NULL));
    expect_transfers(side, side->peer);
    connect_pair(side, side->peer, IBV_QPT_RC);
    expect_transfers(side, side->peer);
    side_close(side->peer);
    return NULL;
}

static void stay_when_orphaned(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_ok(prctl(PR_SET_PDEATHSIG, 0));
}

/* Linux finds a process's memory, and /proc/self, through its first thread. */
TEST(traffic_goes_on_after_the_main_thread_has_ended, APART)
{
    pthread_t thread;

    side_call(b, stay_when_orphaned, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    expect_transfers(a, b);
    main_thread = pthread_self();
    assert_ok(pthread_create(&thread, NULL, go_on_alone, a));
    pthread_exit(NULL);
}

#define STACK_SIZE   (256 * KIB)
#define STACK_BUDGET (10 * KIB)

static uintptr_t stack_top;

static void *work_and_fail(void *argument)
{
    struct side *side = argument;

    stack_top = (uintptr_t)__builtin_frame_address(0);
    connect_pair(side, side->peer, IBV_QPT_RC);
    expect_transfers(side, side->peer);
    assert_int_equal(ibv_dealloc_pd(side->pd), EBUSY);
    post_send(side, IBV_WR_RDMA_READ, .length = 8, .rkey = 0xbad);
    assert_int_not_equal(next_completion(side, side->send_cq).status, IBV_WC_SUCCESS);
    return NULL;
}

/* glibc's smallest stack has some 12 KiB left for the thread. */
TEST(verbs_need_little_stack, BOTH)
{
    static _Alignas(4096) uint8_t stack[STACK_SIZE];
    pthread_attr_t attr;
    pthread_t thread;
    const uint8_t *deepest = stack;

    need(SILENT_PROVIDER); /* fprintf to stderr takes 8 KiB. */
    assert_ok(pthread_attr_init(&attr));
    assert_ok(pthread_attr_setstack(&attr, stack, sizeof(stack)));
    assert_ok(pthread_create(&thread, &attr, work_and_fail, a));
    assert_ok(pthread_join(thread, NULL));
    while (*deepest == 0)
        deepest++;
    assert_in_range(stack_top - (uintptr_t)deepest, 0, STACK_BUDGET);
}
#endif

TEST(verb_is_ours_by_the_handle_of_a_library_that_needs_libibverbs, BARE)
{
    void *library = dlopen("librdmacm.so.1", RTLD_NOW);
    void *ours = dlsym(RTLD_DEFAULT, "ibv_alloc_pd");

    assert_ptr_equal(dlsym(library, "ibv_alloc_pd"), ours);
    assert_ptr_equal(dlvsym(library, "ibv_alloc_pd", "IBVERBS_1.1"), ours);
    assert_ptr_equal(dlsym(RTLD_NEXT, "ibv_alloc_pd"), ours);
    assert_non_null(dlsym(library, "ibv_get_sysfs_path"));
    assert_null(dlerror());
    assert_null(dlsym(dlopen("libc.so.6", RTLD_NOW), "ibv_alloc_pd"));
    assert_non_null(strstr(dlerror(), "ibv_alloc_pd"));
}

TEST(posting_and_polling_leave_errno_alone, BOTH)
{
    struct ibv_wc wc;

    connect_pair(a, b, IBV_QPT_RC);
    for (int round = 0; round < 3; round++) {
        post_recv(b, .length = 100 * KIB);
        errno = EDOM;
        post_recv(a, .length = 8);
        assert_ok(ibv_req_notify_cq(a->recv_cq, 0));
        post_send(a, IBV_WR_SEND, .length = 100 * KIB);
        for (uint64_t start = now_ns(); ibv_poll_cq(a->send_cq, 1, &wc) == 0;)
            assert_true(now_ns() - start < 30000000000);
        assert_ok(ibv_poll_cq(a->send_cq, 1, &wc));
        assert_int_equal(errno, EDOM);
    }
}

struct waiter {
    struct ibv_context *context;
    struct ibv_comp_channel *channel; /* NULL to wait for an asynchronous event. */
    _Atomic pid_t id;
};

static void *wait_in_vain(void *argument)
{
    /* Off the stack, since AddressSanitizer does not follow a cancellation's unwinding. */
    static struct ibv_async_event event;
    static struct ibv_cq *cq;
    static void *context;
    struct waiter *waiter = argument;

    waiter->id = gettid();
    assert_int_equal(waiter->channel ? ibv_get_cq_event(waiter->channel, &cq, &context)
                                     : ibv_get_async_event(waiter->context, &event),
                     -1);
    assert_int_equal(errno, EINTR);
    return NULL;
}

static bool sleeps(const struct waiter *waiter)
{
    char path[64], status[256] = "";

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", waiter->id);
    int fd = open(path, O_RDONLY);
    bool asleep = read(fd, status, sizeof(status) - 1) > 0 && strstr(status, ") S ");

    close(fd);
    return asleep;
}

static void ignore(int number)
{
    (void)number;
}

/* Takes over whatever was freed, as the program's next allocations would, and ends the waiter. */
static void expect_heap_to_stay(pthread_t thread, bool cancel)
{
    static uint8_t *blocks[1024];

    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = memset(malloc(8 + i / 8 * 16), 0x5a, 8 + i / 8 * 16);
    assert_ok(cancel ? pthread_cancel(thread) : pthread_kill(thread, SIGUSR1));
    assert_ok(pthread_join(thread, NULL));
    for (size_t i = 0; i < COUNT(blocks); i++) {
        assert_int_equal(blocks[i][0], 0x5a);
        assert_memory_equal(blocks[i], blocks[i] + 1, 7 + i / 8 * 16);
        free(blocks[i]);
    }
}

TEST(context_or_channel_may_close_under_a_waiting_thread, 0)
{
    assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
    create_qp(a, IBV_QPT_RC);
    for (int round = 0; round < 4; round++) {
        struct waiter waiter = {.context = open_device()};
        pthread_t thread;

        waiter.channel = round & 1 ? ibv_create_comp_channel(waiter.context) : NULL;
        assert_ok(pthread_create(&thread, NULL, wait_in_vain, &waiter));
        for (int look = 0; look < 3; look++) {
            wait_until(waiter.id && sleeps(&waiter));
            settle();
        }
        assert_ok(waiter.channel ? ibv_destroy_comp_channel(waiter.channel) : 0);
        assert_ok(ibv_close_device(waiter.context));
        expect_heap_to_stay(thread, round & 2);
    }
}

TEST(device_sleeps_in_a_process_that_may_open_no_file, APART)
{
    struct timespec before, after;

    connect_pair(a, b, IBV_QPT_RC);
    expect_transfers(a, b);
    struct rlimit limit;

    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
    expect_transfers(a, b);
    wait_until((clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &before), usleep(50000),
                clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &after),
                after.tv_sec == before.tv_sec && after.tv_nsec - before.tv_nsec < 1000000));
    expect_transfers(a, b);
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
}
