/* A borrower that never clears its mark must not hold up a lender, wherever it has got stuck. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/copier.h"

#include <cmocka.h>

static pid_t start_child(bool spins)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(60);
    for (volatile bool always = true; always;)
        if (!spins)
            pause();
    _exit(0);
}

static void expect_outside(pid_t child)
{
    struct copier copier = {0};
    for (int tries = 0; copier_may_be_inside(&copier, child, child); tries++) {
        assert_true(tries < 5000);
        usleep(10000);
    }
    assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_false(copier_may_be_inside(&copier, child, child));
}

static void a_thread_that_sleeps_in_another_call_is_outside(void **state)
{
    (void)state;
    if (!copiers_are_visible())
        skip();
    expect_outside(start_child(false));
}

static void a_running_thread_is_outside_only_once_it_has_run_its_own_code(void **state)
{
    (void)state;
    if (!copiers_are_visible())
        skip();
    pid_t child = start_child(true);
    assert_true(copier_may_be_inside(&(struct copier){0}, child, child));
    expect_outside(child);
}

static void a_stopped_thread_is_outside(void **state)
{
    (void)state;
    if (!copiers_are_visible())
        skip();
    pid_t child = start_child(true);
    assert_int_equal(kill(child, SIGSTOP), 0);
    expect_outside(child);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_sleeps_in_another_call_is_outside),
        cmocka_unit_test(a_running_thread_is_outside_only_once_it_has_run_its_own_code),
        cmocka_unit_test(a_stopped_thread_is_outside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
