/* The library as a guest: it does nothing to a process that libibverbs would not. */
#include "harness/harness.h"

#include <pthread.h>
#include <sched.h>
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
