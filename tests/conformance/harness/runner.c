/* Chooses the tests that apply to this run, and gives each a process of its own. */
#include "harness.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#define MAX_TESTS 2048

struct test {
    char name[256]; /* With room for the reason of a skip. */
    test_body *body;
    unsigned flags;
};

static struct test tests[MAX_TESTS];
static size_t test_count;

/* cmocka catches these. A test's process needs the sanitizers' handlers back. */
static const int fault_signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
static struct sigaction fault_actions[COUNT(fault_signals)];

static int stderr_file = -1;
static const char **skip_reason; /* Shared with the test's processes. */
static uint32_t patience;        /* Seconds. It only bounds a hang. */

#ifdef __SANITIZE_THREAD__
/* By default it sleeps for a second at each exit, and ends a forked child that starts a thread. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "atexit_sleep_ms=0:die_after_fork=0";
}
#endif

bool variant_has(unsigned needs)
{
    const char *link = getenv("SOFTHCA_LINK");
    const char *wire = getenv("SOFTHCA_WIRE");
    unsigned has = IB | ROCE;

    if (link && strcmp(link, "ib") == 0)
        has = IB | LIDS;
    if (link && strcmp(link, "iwarp") == 0)
        has = IWARP;
    else if (!wire || strcmp(wire, "0") == 0)
        has |= SAME_HOST;
    if (getenv("CONFORMANCE_LARGE"))
        has |= LARGE;
    return !(needs & (IB | LIDS | ROCE | IWARP | SAME_HOST | LARGE) & ~has);
}

static void add_test(const char *name, const char *suffix, test_body *body, unsigned flags)
{
    assert_true(test_count < MAX_TESTS);
    struct test *test = &tests[test_count++];

    snprintf(test->name, sizeof(test->name), "%s%s", name, suffix);
    test->body = body;
    test->flags = flags;
}

void test_register(const char *name, test_body *body, unsigned flags)
{
    if (!(flags & BOTH) || !getenv("CONFORMANCE_APART"))
        add_test(name, "", body, flags);
    if (flags & BOTH)
        add_test(name, ", apart", body, flags | APART);
}

uint32_t number_from(const char *variable, uint32_t fallback)
{
    const char *text = getenv(variable);

    return text ? (uint32_t)strtoul(text, NULL, 0) : fallback;
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void keep_waiting(uint64_t start, const char *what)
{
    uint64_t waited = now_ns() - start;

    if (waited / 1000000000 >= patience)
        fail_msg("timed out waiting for %s", what);
    if (waited > 30000)
        usleep(waited > 10000000 ? 1000 : 20);
}

void settle(void)
{
    usleep(3000);
}

const char *captured_stderr(void)
{
    static char text[16 * KIB];
    off_t excess = lseek(stderr_file, 0, SEEK_CUR) - (off_t)(sizeof(text) - 1);
    ssize_t length = pread(stderr_file, text, sizeof(text) - 1, excess > 0 ? excess : 0);

    text[length < 0 ? 0 : length] = '\0';
    return text;
}

void expect_explanation(const char *text)
{
    if (!strstr(captured_stderr(), text))
        fail_msg("standard error does not mention \"%s\"", text);
}

_Noreturn void end_as_skipped(const char *reason)
{
    *skip_reason = reason;
    _exit(0);
}

static void run_body(const struct test *test)
{
    uint32_t size = test->flags & ROOMY ? 4 * MIB : 256 * KIB;

    if (test->flags & BARE) {
        test->body(NULL, NULL);
        return;
    }
    struct side *b = side_open(test->flags & APART, size);
    struct side *a = side_open(false, size);

    a->peer = b;
    b->peer = a;
    test->body(a, b);
    side_close(a);
    side_close(b);
}

static _Noreturn void become_test(const struct test *test)
{
    for (size_t i = 0; i < COUNT(fault_signals); i++)
        sigaction(fault_signals[i], &fault_actions[i], NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* A failed assertion must end the process, from whichever thread or child it comes. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    dup2(stderr_file, STDERR_FILENO);
    alarm(4 * patience);
    run_body(test);
    exit(0);
}

static void run_in_child(void **state)
{
    struct test *test = *state;
    int status;

    *skip_reason = NULL;
    stderr_file = memfd_create("stderr", MFD_CLOEXEC);
    assert_true(stderr_file >= 0);
    fflush(NULL);
    pid_t pid = fork();

    assert_true(pid >= 0);
    if (pid == 0)
        become_test(test);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    if (*skip_reason) {
        size_t length = strlen(test->name);

        snprintf(test->name + length, sizeof(test->name) - length, ": %s", *skip_reason);
        close(stderr_file);
        skip();
    }
    if (status != 0 || getenv("CONFORMANCE_VERBOSE"))
        fprintf(stderr, "%s\n", captured_stderr());
    close(stderr_file);
    if (WIFSIGNALED(status))
        fail_msg("the test ended with SIG%s", sigabbrev_np(WTERMSIG(status)));
    assert_int_equal(WEXITSTATUS(status), 0);
}

int main(int argc, char **argv)
{
    static struct CMUnitTest chosen[MAX_TESTS];
    const char *pattern = argc > 1 ? argv[1] : "*";
    size_t count = 0;

    patience = number_from("CONFORMANCE_PATIENCE", 30);
    skip_reason =
        mmap(NULL, sizeof(*skip_reason), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(skip_reason != MAP_FAILED);
    for (size_t i = 0; i < COUNT(fault_signals); i++)
        sigaction(fault_signals[i], NULL, &fault_actions[i]);
    for (size_t i = 0; i < test_count; i++) {
        if (variant_has(tests[i].flags) && fnmatch(pattern, tests[i].name, FNM_EXTMATCH) == 0)
            chosen[count++] = (struct CMUnitTest){
                .name = tests[i].name, .test_func = run_in_child, .initial_state = &tests[i]};
    }
    if (count == 0) {
        fprintf(stderr, "no test matches %s\n", pattern);
        return 2;
    }
    return _cmocka_run_group_tests("conformance", chosen, count, NULL, NULL) != 0;
}
