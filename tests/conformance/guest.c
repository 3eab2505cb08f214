/* The library as a guest: it does nothing to a process that libibverbs would not. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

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

/* Makes a call that fails, and is explained. */
static void blunder(struct side *side)
{
    assert_int_equal(ibv_dealloc_pd(side->pd), EBUSY);
}

static bool is_pending(int number)
{
    sigset_t pending;

    assert_ok(sigpending(&pending));
    return sigismember(&pending, number);
}

static void expect_no_signal_from_a_blunder(struct side *side, int number)
{
    sigset_t only, before;

    assert_true(signal(number, SIG_DFL) != SIG_ERR);
    blunder(side);
    sigemptyset(&only);
    sigaddset(&only, number);
    assert_ok(pthread_sigmask(SIG_BLOCK, &only, &before));
    assert_false(sigismember(&before, number));
    blunder(side);
    assert_false(is_pending(number));
    /* The program's own stays. */
    assert_ok(raise(number));
    blunder(side);
    assert_true(is_pending(number));
}

TEST(explanation_into_a_broken_pipe_raises_no_signal, 0)
{
    int ends[2];

    assert_ok(pipe(ends));
    assert_ok(close(ends[0]));
    assert_int_equal(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    expect_no_signal_from_a_blunder(a, SIGPIPE);
}

TEST(explanation_past_the_file_size_limit_raises_no_signal, 0)
{
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}));
    expect_no_signal_from_a_blunder(a, SIGXFSZ);
}

TEST(shared_memory_past_the_file_size_limit_is_an_error_that_names_it, APART | SAME_HOST)
{
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}));
    a->attr.timeout = 1;
    connect_pair(a, b, IBV_QPT_RC);
    perform(a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .length = 8);
    expect_explanation("ulimit -f");
}

TEST(explanation_into_a_full_pipe_does_not_hang, LARGE)
{
    int ends[2];

    assert_ok(pipe2(ends, O_NONBLOCK));
    while (write(ends[1], a->memory, 4096) > 0)
        continue;
    assert_ok(fcntl(ends[1], F_SETFL, 0));
    assert_int_equal(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    blunder(a);
    blunder(a);
}

TEST(explanation_stays_out_of_a_file_that_got_the_number_of_stderr, 0)
{
    int original = dup(STDERR_FILENO);

    assert_ok(close(STDERR_FILENO));
    int file = memfd_create("data", 0);

    blunder(a);
    off_t length = lseek(file, 0, SEEK_END);

    assert_int_equal(dup2(original, STDERR_FILENO), STDERR_FILENO);
    assert_int_equal(file, STDERR_FILENO);
    assert_int_equal(length, 0);
    blunder(a);
    expect_explanation("EBUSY");
}

TEST(asking_whether_dma_buf_works_is_not_explained, 0)
{
    assert_refused(ibv_reg_dmabuf_mr(a->pd, 0, 4096, 0, -1, 0), EOPNOTSUPP);
    assert_string_equal(captured_stderr(), "");
    assert_refused(ibv_reg_dmabuf_mr(a->pd, 0, 4096, 0, STDERR_FILENO, 0), EOPNOTSUPP);
    expect_explanation("dma-buf");
}

static void move_much(struct side *a, struct side *b)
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

static void move_much_both_ways(struct side *a, struct side *b)
{
    move_much(a, b);
    move_much(b, a);
}

/* What was connected before a change to one process, and then to the other, goes on working. So
 * does a new connection. */
static void expect_to_survive(struct side *a, struct side *b, side_function *change)
{
    connect_pair(a, b, IBV_QPT_RC);
    move_much_both_ways(a, b);
    for (int i = 0; i < 2; i++) {
        side_call(i == 0 ? b : a, change, NULL, 0);
        move_much_both_ways(a, b);
        connect_pair(a, b, IBV_QPT_RC);
        move_much_both_ways(a, b);
    }
}

#define SOME_USER 54321

/* A user namespace may have no second user. */
static bool can_change_user(void)
{
    return seteuid(SOME_USER) == 0 && seteuid(0) == 0;
}

static void give_up_root(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_ok(setgid(SOME_USER));
    assert_ok(setuid(SOME_USER));
    /* The change has cleared this. */
    assert_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

static void forbid_dumps(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_ok(prctl(PR_SET_DUMPABLE, 0));
}

/* LeakSanitizer needs /proc and ptrace at exit. */
#ifndef __SANITIZE_ADDRESS__
TEST(connections_survive_giving_up_root, APART)
{
    expect_to_survive(a, b, can_change_user() ? give_up_root : forbid_dumps);
}

TEST(process_that_gave_up_root_may_be_the_first_to_call_one_that_has_not, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    side_call(b, can_change_user() ? give_up_root : forbid_dumps, NULL, 0);
    move_much_both_ways(b, a);
}

TEST(process_that_gave_up_root_meets_those_of_its_new_user, APART | SAME_HOST)
{
    side_function *change = can_change_user() ? give_up_root : forbid_dumps;

    create_qp(b, IBV_QPT_RC);
    side_call(b, change, NULL, 0);
    side_call(a, change, NULL, 0);
    create_qp(a, IBV_QPT_RC);
    cm_request_and_accept(a, b);
    connect_pair(a, b, IBV_QPT_RC);
    move_much_both_ways(a, b);
}

static void enter_empty_root(struct side *side, void *unused)
{
    (void)side, (void)unused;
    assert_ok(chroot("/proc/self/fdinfo"));
    assert_ok(chdir("/"));
}

TEST(connections_survive_chroot, APART | IB)
{
    expect_to_survive(a, b, enter_empty_root);
}

TEST(device_that_was_opened_before_chroot_works, APART | IB)
{
    side_call(a, enter_empty_root, NULL, 0);
    side_call(b, enter_empty_root, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    move_much_both_ways(a, b);
}
#endif

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
static pthread_t main_thread;

static void *go_on_alone(void *argument)
{
    struct side *side = argument;

    assert_ok(pthread_join(main_thread, NULL));
    move_much_both_ways(side, side->peer);
    connect_pair(side, side->peer, IBV_QPT_RC);
    move_much_both_ways(side, side->peer);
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
    move_much_both_ways(a, b);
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
    move_much_both_ways(side, side->peer);
    blunder(side);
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
