/* Shared regions. The other processes are this program again, with the argument "lend". */
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

#define IOVA      0x500000
#define ADDITIONS 3000

static struct region shared;

struct lender {
    pid_t pid;
    int socket;
    IB_HANDLE region;
};

static FSTATUS share(IB_HANDLE original, uint16 rights)
{
    return iba_register_smr(original, IOVA, b.pd, RIGHTS(rights), &shared.handle, &shared.address,
                            &shared.lkey, &shared.rkey);
}

/* Works on the second word of a region of `b`'s, and returns what that held. */
static uint64 atomic(const struct region *region, IB_WR_OP operation, uint64 operand,
                     uint64 compare)
{
    IB_LOCAL_DATASEGMENT local = segment(&a, 0, 8);
    IB_WORK_REQ2 work = request(operation, &local);
    work.Req.AtomicRC.RemoteDS = (IB_REMOTE_DATASEGMENT){region->address + 8, region->rkey, 0};
    work.Req.AtomicRC.SwapAddOperand = operand;
    work.Req.AtomicRC.CompareOperand = compare;
    same(execute(work).Status, WRStatusSuccess);
    return *(uint64 *)a.bytes;
}

static void add_many(const struct region *region)
{
    for (int i = 0; i < ADDITIONS; i++)
        atomic(region, WROpFetchAdd, 1, 0);
}

/* Is sent a handle to lend on, or NULL to lend its own memory. Answers each further byte with the
 * start of its own memory, and '+' only after add_many on what it lends. */
static int lend(void)
{
    side_open(&b);
    strcpy((char *)b.bytes, "lender");
    IB_HANDLE handle;
    same(read(0, &handle, sizeof(handle)), sizeof(handle));
    if (handle)
        ok(share(handle, ALL));
    handle = handle ? shared.handle : b.region.handle;
    same(write(0, &handle, sizeof(handle)), sizeof(handle));
    for (char question; read(0, &question, 1) == 1;) {
        if (question == '+') {
            side_open(&a);
            connect_sides(QPTypeReliableConnected);
            add_many(shared.handle ? &shared : &b.region);
            side_close(&a);
        }
        same(write(0, b.bytes, 8), 8);
    }
    side_close(&b);
    return 0;
}

static struct lender lender_start(IB_HANDLE original)
{
    int sockets[2];
    same(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);
    struct lender lender = {.socket = sockets[0]};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], 0);
    same(posix_spawn(&lender.pid, "/proc/self/exe", &actions, NULL,
                     (char *[]){"sharing", "lend", NULL}, environ),
         0);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);
    same(write(lender.socket, &original, sizeof(original)), sizeof(original));
    same(read(lender.socket, &lender.region, sizeof(lender.region)), sizeof(lender.region));
    return lender;
}

static void lender_stop(const struct lender *lender)
{
    int status;
    close(lender->socket);
    same(waitpid(lender->pid, &status, 0), lender->pid);
    same(status, 0);
}

static void expect_text(const char *text)
{
    memset(a.bytes, 0, 8);
    same(rdma(WROpRdmaRead, IOVA, shared.rkey, 8), WRStatusSuccess);
    assert_string_equal((char *)a.bytes, text);
}

TEST(shares_between_instances_with_other_rights)
{
    ok(share(a.region.handle, READ));
    same(shared.address, IOVA);
    strcpy((char *)a.bytes + 100, "again");
    same(rdma(WROpRdmaRead, IOVA + 100, shared.rkey, 6), WRStatusSuccess);
    assert_string_equal((char *)a.bytes, "again");
    same(rdma(WROpRdmaWrite, IOVA, shared.rkey, 1), WRStatusRemoteAccess);
}

TEST(refuses_what_cannot_be_shared)
{
    invalid(share(NULL, READ));
    invalid(share(a.cq, READ));
    invalid(share(&shared, READ));
    invalid(share(a.region.handle, WRITE));
    invalid(
        iba_register_smr(a.region.handle, 0, NULL, RIGHTS(0), &shared.handle, NULL, NULL, NULL));
    invalid(iba_register_smr(a.region.handle, 0, b.pd, RIGHTS(0), NULL, NULL, NULL, NULL));
}

TEST(reaches_the_memory_of_another_process)
{
    struct lender lender = lender_start(NULL);
    invalid(iba_deregister_mr(lender.region));
    invalid(share((char *)lender.region + 1, ALL));
    ok(share(lender.region, ALL));
    expect_text("lender");
    strcpy((char *)a.bytes, "written");
    same(rdma(WROpRdmaWrite, IOVA, shared.rkey, 8), WRStatusSuccess);
    char text[8];
    same(write(lender.socket, "?", 1), 1);
    same(read(lender.socket, text, 8), 8);
    assert_string_equal(text, "written");

    post_receive(&a, 1, 8);
    IB_LOCAL_DATASEGMENT local = {IOVA + 1, shared.lkey, 7};
    IB_WORK_REQ2 work = request(WROpSend, &local);
    ok(iba_post_send2(b.qp, &work, NULL));
    same(take(&a).Status, WRStatusSuccess);
    assert_string_equal((char *)a.bytes, "ritten");
    ok(iba_deregister_mr(shared.handle));
    lender_stop(&lender);
}

TEST(a_borrowed_region_can_be_lent_on)
{
    struct lender owner = lender_start(NULL), middle = lender_start(owner.region);
    ok(share(middle.region, READ));
    lender_stop(&middle);
    IB_HANDLE first = shared.handle;
    ok(share(first, READ));
    ok(iba_deregister_mr(first));
    expect_text("lender");
    lender_stop(&owner);
}

TEST(no_atomic_of_the_owner_or_a_borrower_is_lost)
{
    struct lender owner = lender_start(NULL), middle = lender_start(owner.region);
    ok(share(middle.region, ALL));
    ok(share(shared.handle, ALL));
    connect_sides(QPTypeReliableConnected);
    same(write(owner.socket, "+", 1) + write(middle.socket, "+", 1), 2);
    add_many(&shared);
    char text[8];
    same(read(owner.socket, text, 8) + read(middle.socket, text, 8), 16);
    lender_stop(&middle);

    same(kill(owner.pid, SIGSTOP), 0);
    same(waitpid(owner.pid, NULL, WUNTRACED), owner.pid);
    const uint64 seen[] = {atomic(&shared, WROpCompareSwap, 5, 1),
                           atomic(&shared, WROpCompareSwap, 7, 3 * ADDITIONS),
                           atomic(&shared, WROpFetchAdd, 0, 0)};
    same(kill(owner.pid, SIGCONT), 0);
    lender_stop(&owner);
    same(seen[0], 3 * ADDITIONS);
    same(seen[1], 3 * ADDITIONS);
    same(seen[2], 7);
}

TEST(a_region_ends_with_the_owner_of_its_memory)
{
    struct lender lender = lender_start(NULL);
    ok(share(lender.region, ALL));
    lender_stop(&lender);
    assert_int_not_equal(rdma(WROpRdmaRead, IOVA, shared.rkey, 8), WRStatusSuccess);
    IB_HANDLE orphan = shared.handle;
    invalid(share(lender.region, READ));
    await(share(orphan, READ) == FINVALID_PARAMETER);
    ok(iba_deregister_mr(orphan));
}

TEST(a_stopped_owner_is_a_timeout)
{
    struct lender lender = lender_start(NULL);
    same(kill(lender.pid, SIGSTOP), 0);
    same(waitpid(lender.pid, NULL, WUNTRACED), lender.pid);
    FSTATUS status = share(lender.region, READ);
    same(kill(lender.pid, SIGCONT), 0);
    lender_stop(&lender);
    expect(FTIMEOUT, status);
}

static int borrow_from_parent(void)
{
    IB_HANDLE parents = b.region.handle;
    if (iba_deregister_mr(parents) != FINVALID_PARAMETER)
        return 1;
    side_open(&a);
    side_open(&b);
    strcpy((char *)a.bytes, "child");
    return share(parents, ALL) != FSUCCESS ||
           rdma(WROpRdmaWrite, IOVA, shared.rkey, 6) != WRStatusSuccess;
}

TEST(to_a_forked_child_the_handles_are_its_parents)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* ThreadSanitizer cannot start threads after a fork. */
#endif
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        _exit(borrow_from_parent());
    }
    int status;
    same(waitpid(child, &status, 0), child);
    same(status, 0);
    assert_string_equal((char *)b.bytes, "child");
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "lend") == 0)
        return lend();
    const struct CMUnitTest tests[] = {
        CASE(shares_between_instances_with_other_rights),
        CASE(refuses_what_cannot_be_shared),
        CASE(reaches_the_memory_of_another_process),
        CASE(a_borrowed_region_can_be_lent_on),
        CASE(a_region_ends_with_the_owner_of_its_memory),
        CASE(a_stopped_owner_is_a_timeout),
        CASE(to_a_forked_child_the_handles_are_its_parents),
        CASE(no_atomic_of_the_owner_or_a_borrower_is_lost),
    };
    isolate();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
