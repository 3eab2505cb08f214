/* Having no descriptor is reported as that, and is never taken for an answer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/claim.h"
#include "os/fd.h"
#include "os/host.h"

static struct rlimit usual;

static void run_out(void)
{
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
}

static int recover(void **state)
{
    (void)state;
    return setrlimit(RLIMIT_NOFILE, &usual);
}

static void an_interface_does_not_seem_absent(void **state)
{
    (void)state;
    struct host host;
    assert_int_equal(host_scan(&host, "lo"), 0);
    host_free(&host);
    run_out();
    assert_int_equal(host_scan(&host, "lo"), -EMFILE);
}

static void a_claimed_name_does_not_seem_free(void **state)
{
    (void)state;
    char fabric[32];
    snprintf(fabric, sizeof(fabric), "shortage-%d", getpid());
    assert_int_equal(claim_probe(fabric, "name"), 0);
    int claim = claim_take(fabric, "name");
    assert_int_equal(claim_probe(fabric, "name"), 1);
    run_out();
    assert_int_equal(claim_probe(fabric, "name"), -EMFILE);
    fd_close(claim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(an_interface_does_not_seem_absent, recover),
        cmocka_unit_test_teardown(a_claimed_name_does_not_seem_free, recover),
    };
    getrlimit(RLIMIT_NOFILE, &usual);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
