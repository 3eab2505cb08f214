/* Programs that give up root or their root folder after opening the device, as daemons do. */
#include "harness/harness.h"

#include <signal.h>
#include <sys/prctl.h>

/* LeakSanitizer needs /proc and ptrace at exit. */
#ifndef __SANITIZE_ADDRESS__
/* What was connected before a change to one process, and then to the other, goes on working. So
 * does a new connection. */
static void expect_to_survive(struct side *a, struct side *b, side_function *change)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_transfers(a, b);
    for (int i = 0; i < 2; i++) {
        side_call(i == 0 ? b : a, change, NULL, 0);
        expect_transfers(a, b);
        connect_pair(a, b, IBV_QPT_RC);
        expect_transfers(a, b);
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

TEST(connections_survive_giving_up_root, APART)
{
    expect_to_survive(a, b, can_change_user() ? give_up_root : forbid_dumps);
}

TEST(process_that_gave_up_root_may_be_the_first_to_call_one_that_has_not, APART | IB)
{
    connect_pair(a, b, IBV_QPT_RC);
    side_call(b, can_change_user() ? give_up_root : forbid_dumps, NULL, 0);
    expect_transfers(b, a);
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
    expect_transfers(a, b);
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
    expect_transfers(a, b);
    assert_string_equal(captured_stderr(), "");
}
#endif
