/* What the library writes, to standard error and to memory files, does the program no harm. */
#include "harness/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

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
    need(OWN_REFUSALS);
    assert_refused(ibv_reg_dmabuf_mr(a->pd, 0, 4096, 0, -1, 0), EOPNOTSUPP);
    assert_string_equal(captured_stderr(), "");
    assert_refused(ibv_reg_dmabuf_mr(a->pd, 0, 4096, 0, STDERR_FILENO, 0), EOPNOTSUPP);
    expect_explanation("dma-buf");
}
