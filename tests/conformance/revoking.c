/* No byte lands once a key or a QP has been revoked, whatever the writer was doing. The writer is
 * side `a`, in the test's process. process.c has writers that run, stop and die. */
#include "harness/pinned.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define PAGE ((uint32_t)getpagesize())

/* Two pages of the writer's, whose faults a thread of the test's serves. */
static struct {
    int fd;
    uint8_t *pages;
    struct side *target;
} source;

/* Faults inside a system call reach only a privileged watcher, and sandboxes allow none. */
static bool watch_source(bool kernel_too)
{
    source.fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | (kernel_too ? 0 : UFFD_USER_MODE_ONLY));
    if (source.fd < 0)
        return false;
    struct uffdio_register range = {
        {(uintptr_t)source.pages, 2UL * PAGE}, UFFDIO_REGISTER_MODE_MISSING, 0};

    assert_ok(ioctl(source.fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    assert_ok(ioctl(source.fd, UFFDIO_REGISTER, &range));
    return true;
}

/* Unseen by the library, as the kernel's own reclaiming is. */
static void drop_page(uint32_t index)
{
    assert_ok(syscall(SYS_madvise, source.pages + (size_t)index * PAGE, PAGE, MADV_DONTNEED));
}

static void await_fault(void)
{
    struct uffd_msg message;

    assert_int_equal(read(source.fd, &message, sizeof(message)), sizeof(message));
}

static void supply_page(uint32_t index)
{
    struct uffdio_zeropage page = {.range = {(uintptr_t)source.pages + (size_t)index * PAGE, PAGE}};

    assert_ok(ioctl(source.fd, UFFDIO_ZEROPAGE, &page));
}

static void revoke_and_reuse(struct side *side, void *unused)
{
    (void)unused;
    assert_ok(ibv_dereg_mr(side->region.mr));
    memset((void *)(uintptr_t)side->base, 7, 2UL * PAGE);
}

/* The target must not wait for a fault that is served only once it has returned. */
static void *revoke_before_serving(void *unused)
{
    await_fault();
    side_call(source.target, revoke_and_reuse, NULL, 0);
    supply_page(1);
    return unused;
}

static void *serve_late(void *unused)
{
    usleep(100000);
    supply_page(0);
    return unused;
}

/* The first page goes while the writer waits for the second, so the copy itself faults on it. */
static void *revoke_during_copy(void *unused)
{
    pthread_t server;

    await_fault();
    drop_page(0);
    supply_page(1);
    await_fault();
    assert_ok(pthread_create(&server, NULL, serve_late, NULL));
    side_call(source.target, revoke_and_reuse, NULL, 0);
    assert_ok(pthread_join(server, NULL));
    return unused;
}

static void try_reading_parent(struct side *side, void *allowed)
{
    static uint8_t byte;
    struct iovec place = {&byte, 1};

    (void)side;
    *(bool *)allowed = process_vm_readv(getppid(), &place, 1, &place, 1, 0) == 1;
}

static void write_through_faults(struct side *a, struct side *b, void *(*serve)(void *))
{
    source.pages = map_anonymous(NULL, 2UL * PAGE, MAP_PRIVATE);
    source.target = b;
    struct work write = {.opcode = IBV_WR_RDMA_WRITE,
                         .address = (uintptr_t)source.pages,
                         .length = 2 * PAGE,
                         .lkey = pin(a, source.pages, 2UL * PAGE)->lkey};
    pthread_t thread;

    connect_pair(a, b, IBV_QPT_RC);
    for (int i = 0; i < 4; i++) {
        assert_ok(post_send_work(a, write));
        expect_send(a, IBV_WC_SUCCESS);
    }
    /* Where copies are denied, the ring's one copy would meet no second fault. */
    bool copies = false;

    side_call(b, try_reading_parent, &copies, sizeof(copies));
    if (!watch_source(serve == revoke_during_copy) ||
        (serve == revoke_during_copy && (!copies || getenv("SOFTHCA_FRAGMENT"))))
        return;
    drop_page(1);
    b->peer = NULL; /* Under ThreadSanitizer, a call to `b` would otherwise wait for the writer. */
    assert_ok(pthread_create(&thread, NULL, serve, NULL));
    assert_ok(post_send_work(a, write));
    next_completion(a, a->send_cq);
    assert_ok(pthread_join(thread, NULL));
    expect_all(b->memory, 2UL * PAGE, 7);
}

TEST(nothing_lands_from_a_writer_that_was_waiting_for_its_pages, APART | SAME_HOST)
{
    write_through_faults(a, b, revoke_before_serving);
}

TEST(nothing_lands_from_a_writer_that_was_asleep_in_its_copy, APART | SAME_HOST)
{
    write_through_faults(a, b, revoke_during_copy);
}

TEST(nothing_lands_through_a_destroyed_uc_qp_whose_own_path_led_nowhere, BOTH | LIDS)
{
    create_pair(a, b, IBV_QPT_UC);
    b->attr.ah_attr.dlid = 0x7777;
    advance_to(a, IBV_QPS_RTS);
    advance_to(b, IBV_QPS_RTS);
    for (uint64_t word = 1; word <= 3; word++) {
        *word_at(a, 0) = word;
        succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
        wait_until(__atomic_load_n(word_at(b, 0), __ATOMIC_ACQUIRE) == word);
        settle();
        expect_no_completion(a);
    }
    destroy_qp(b);
    *word_at(a, 0) = 4;
    succeed(a, IBV_WR_RDMA_WRITE, .length = 8);
    settle();
    assert_int_equal(*word_at(b, 0), 3);
}
