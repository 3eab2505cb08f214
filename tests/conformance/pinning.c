/* Registered memory keeps its pages, whatever the program does to their addresses. The memory is at
 * side `a`, which is in the test's process. */
#include "harness/pinned.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#define PAGE ((uint32_t)getpagesize())
/* Long enough to go by reference, and for the sender to copy half. */
#define LARGE_BLOCK ((size_t)MIB)

/* A sanitizer has an allocator of its own, and rightly objects to traffic with freed memory. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define HAS_GLIBC_HEAP
#endif

/* The second request of each kind goes under the grant that the first has earned. */
static struct ibv_mr *pin_and_use(struct side *a, void *bytes, uint32_t length)
{
    struct ibv_mr *mr = pin(a, bytes, length);

    for (uint32_t i = 0; i < 3; i++)
        write_pattern(a->peer, mr->rkey, bytes, length, 1);
    return mr;
}

/* The region still has what pin_and_use wrote, and takes traffic of every kind. */
static void expect_old_pages(struct side *a, const struct ibv_mr *mr)
{
    struct side *b = a->peer;
    uint32_t length = (uint32_t)mr->length;
    uint64_t address = (uintptr_t)mr->addr;

    expect_pattern(b, mr->rkey, mr->addr, length, 1);
    write_pattern(b, mr->rkey, mr->addr, length, 2);
    post_recv(b, .length = length);
    memset(b->memory, 0, length);
    succeed(a, IBV_WR_SEND, .address = address, .length = length, .lkey = mr->lkey);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_filled(b, 0, length, 2);
    post_recv(a, .address = address, .length = length, .lkey = mr->lkey);
    fill(b, 0, length, 3);
    succeed(b, IBV_WR_SEND, .length = length);
    expect_recv(a, IBV_WC_SUCCESS);
    expect_pattern(b, mr->rkey, mr->addr, length, 3);
    if (variant_has(IB)) {
        uint64_t before = *word_at(b, 0);

        for (uint64_t i = 0; i < 2; i++) {
            succeed(b, ATOMIC_ADD, .compare_add = 1, .rkey = mr->rkey, .remote_address = address);
            assert_int_equal(*word_at(b, 0), before + i);
        }
    }
}

static uint8_t *start(struct side *a, struct side *b, size_t length, int flags, struct ibv_mr **mr)
{
    uint8_t *bytes = map_anonymous(NULL, length, flags);

    connect_pair(a, b, IBV_QPT_RC);
    *mr = pin_and_use(a, bytes, (uint32_t)length);
    return bytes;
}

static uint64_t mapped_pages(void)
{
    char text[32] = "";
    FILE *file = fopen("/proc/self/statm", "re");

    assert_non_null(fgets(text, sizeof(text), file));
    fclose(file);
    return strtoull(text, NULL, 10);
}

TEST(pinned_pages_outlast_munmap_and_go_at_deregistration, BOTH | ROOMY)
{
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, LARGE_BLOCK, MAP_PRIVATE, &mr);

    assert_ok(munmap(bytes, LARGE_BLOCK));
    assert_null(strstr(captured_stderr(), "while registered"));
    expect_old_pages(a, mr);
    expect_explanation("was unmapped, moved or freed while registered");
    uint64_t before = mapped_pages();

    assert_ok(ibv_dereg_mr(mr));
    assert_true(mapped_pages() <= before - LARGE_BLOCK / PAGE);
}

TEST(pinned_pages_are_not_those_that_replace_them, BOTH | ROOMY)
{
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, LARGE_BLOCK, MAP_PRIVATE, &mr);

    map_anonymous(bytes + PAGE, 13 * PAGE, MAP_PRIVATE | MAP_FIXED);
    assert_ok(madvise(bytes + LARGE_BLOCK - PAGE, PAGE, MADV_DONTNEED));
    expect_old_pages(a, mr);
    expect_all(bytes + PAGE, 13 * PAGE, 0);
    expect_all(bytes + LARGE_BLOCK - PAGE, PAGE, 0);
    /* The rest is still the program's too. */
    write_pattern(b, mr->rkey, bytes, LARGE_BLOCK, 4);
    assert_memory_equal(bytes, b->memory, PAGE);
    assert_memory_equal(bytes + 14 * PAGE, b->memory + 14 * PAGE, PAGE);
}

TEST(pinned_pages_stay_the_programs_after_a_call_that_fails, BOTH)
{
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, 2 * PAGE, MAP_PRIVATE, &mr);

    assert_true(mmap(bytes, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED);
    assert_int_equal(errno, EBADF);
    assert_int_equal(munmap(bytes + 1, PAGE), -1);
    assert_int_equal(madvise(bytes, PAGE, MADV_REMOVE), -1);
    assert_int_equal(errno, EINVAL);
    assert_memory_equal(bytes, b->memory, 2 * PAGE);
    write_pattern(b, mr->rkey, bytes, 2 * PAGE, 2);
    assert_memory_equal(bytes, b->memory, 2 * PAGE);
    assert_null(strstr(captured_stderr(), "while registered"));
}

TEST(pinned_pages_are_followed_by_mremap, BOTH | ROOMY)
{
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, LARGE_BLOCK, MAP_PRIVATE, &mr);
    uint8_t *moved = map_anonymous(NULL, 2 * LARGE_BLOCK, MAP_PRIVATE);

    assert_ptr_equal(mremap(bytes, LARGE_BLOCK, LARGE_BLOCK - PAGE, 0), bytes);
    assert_ptr_equal(
        mremap(bytes, LARGE_BLOCK - PAGE, 2 * LARGE_BLOCK, MREMAP_MAYMOVE | MREMAP_FIXED, moved),
        moved);
    expect_old_pages(a, mr);
    write_pattern(b, mr->rkey, bytes, LARGE_BLOCK, 4);
    assert_memory_equal(moved, b->memory, LARGE_BLOCK - PAGE);
    expect_all(moved + LARGE_BLOCK - PAGE, PAGE, 0);
    assert_ok(munmap(moved, 2 * LARGE_BLOCK));
    expect_pattern(b, mr->rkey, bytes, LARGE_BLOCK, 4);
}

TEST(pinned_pages_are_reached_through_mprotect, BOTH)
{
    for (int i = 0; i < 4; i++) {
        struct ibv_mr *mr;
        size_t length = 200 * KIB;
        uint8_t *bytes = start(a, b, length, i / 2 ? MAP_SHARED : MAP_PRIVATE, &mr);

        assert_ok(mprotect(bytes, length, i % 2 ? PROT_NONE : PROT_READ));
        expect_old_pages(a, mr);
        write_pattern(b, mr->rkey, bytes, (uint32_t)length, 4);
        assert_ok(mprotect(bytes, length, PROT_READ | PROT_WRITE));
        assert_memory_equal(bytes, b->memory, length);
    }
    expect_explanation("was protected while registered");
}

TEST(pinned_pages_keep_their_contents_after_madv_free, 0)
{
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, 4 * PAGE, MAP_PRIVATE, &mr);

    assert_ok(madvise(bytes, mr->length, MADV_FREE));
    assert_ok(madvise(bytes, mr->length, MADV_PAGEOUT));
    expect_old_pages(a, mr);
}

TEST(pinned_pages_of_a_segment_stay_shared_after_shmdt, BOTH)
{
    int id = shmget(IPC_PRIVATE, 3 * PAGE, 0600);
    uint8_t *bytes = shmat(id, NULL, 0), *view = shmat(id, NULL, 0);

    assert_ok(shmctl(id, IPC_RMID, NULL));
    connect_pair(a, b, IBV_QPT_RC);
    struct ibv_mr *mr = pin_and_use(a, bytes, 3 * PAGE);

    assert_ok(mprotect(bytes + PAGE, PAGE, PROT_READ));
    assert_ok(shmdt(bytes));
    expect_old_pages(a, mr);
    write_pattern(b, mr->rkey, bytes, 3 * PAGE, 4);
    assert_memory_equal(view, b->memory, 3 * PAGE);
}

TEST(pinned_pages_stay_under_a_window_and_a_change_of_access, BOTH | IB)
{
    need(WINDOWS);
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, PAGE, MAP_PRIVATE, &mr);
    struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                               .bind_info = {mr, (uintptr_t)bytes, PAGE, REMOTE_ACCESS}};

    assert_ok(ibv_bind_mw(a->qp, mw, &bind));
    expect_send(a, IBV_WC_SUCCESS);
    for (uint32_t seed = 2; seed <= 5; seed++) {
        if (seed == 5)
            map_anonymous(bytes, PAGE, MAP_PRIVATE | MAP_FIXED);
        write_pattern(b, mw->rkey, bytes, PAGE, seed);
    }
    expect_all(bytes, PAGE, 0);
    assert_ok(ibv_dealloc_mw(mw));
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
    expect_pattern(b, mr->rkey, bytes, PAGE, 5);
    assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes, PAGE, 0));
    write_pattern(b, mr->rkey, bytes, PAGE, 6);
    assert_memory_equal(bytes, b->memory, PAGE);
}

TEST(pinned_pages_are_sent_though_unmapped_before_the_peer_reads_them, APART | SAME_HOST | ROOMY)
{
    struct ibv_mr *mr;

    a->attr.retry_cnt = 0;
    uint8_t *bytes = start(a, b, LARGE_BLOCK, MAP_PRIVATE, &mr);

    expect_delivery(a, b);
    memset(b->memory, 0, LARGE_BLOCK);
    post_recv(b, .length = LARGE_BLOCK);
    side_stop(b);
    post_send(a, IBV_WR_SEND, .address = (uintptr_t)bytes, .length = LARGE_BLOCK, .lkey = mr->lkey);
    map_anonymous(bytes, LARGE_BLOCK, MAP_PRIVATE | MAP_FIXED);
    side_continue(b);
    expect_send(a, IBV_WC_SUCCESS);
    expect_recv(b, IBV_WC_SUCCESS);
    expect_filled(b, 0, LARGE_BLOCK, 1);
}

TEST(pinned_pages_are_kept_by_a_forked_child_too, 0)
{
    need(INHERITED_CONTEXTS);
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, 2 * PAGE, MAP_PRIVATE, &mr);
    int status;

    assert_ok(madvise(bytes, PAGE, MADV_DONTFORK));
    assert_ok(munmap(bytes, PAGE));
    pid_t child = fork();

    if (child == 0) {
        struct side own[] = {*a, *b};

        for (size_t i = 0; i < 2; i++) {
            own[i].pid = getpid();
            own[i].peer = &own[1 - i];
        }
        assert_ok(munmap(bytes + PAGE, PAGE));
        connect_pair(&own[0], &own[1], IBV_QPT_RC);
        expect_old_pages(&own[0], mr);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    expect_old_pages(a, mr);
}

static int watcher;

/* As a registration cache's thread does. It is busy in a verb first, while munmap waits for it. */
static void *deregister_on_unmap(void *mr)
{
    struct uffd_msg message;

    settle();
    assert_ok(ibv_query_port(((struct ibv_mr *)mr)->context, 1, &(struct ibv_port_attr){0}));
    assert_int_equal(read(watcher, &message, sizeof(message)), sizeof(message));
    assert_int_equal(message.event, UFFD_EVENT_UNMAP);
    assert_ok(ibv_dereg_mr(mr));
    return NULL;
}

TEST(pinned_pages_that_userfaultfd_watches_give_it_only_the_programs_event, 0)
{
    struct ibv_mr *mr;
    uint8_t *bytes = start(a, b, 2UL * PAGE, MAP_PRIVATE, &mr);
    struct uffdio_api api = {UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP, 0};
    struct uffdio_register range = {
        {(uintptr_t)bytes, mr->length}, UFFDIO_REGISTER_MODE_MISSING, 0};
    pthread_t thread;

    /* A sandbox may deny it. */
    watcher = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (watcher < 0)
        return;
    assert_ok(ioctl(watcher, UFFDIO_API, &api));
    assert_ok(ioctl(watcher, UFFDIO_REGISTER, &range));
    assert_ok(pthread_create(&thread, NULL, deregister_on_unmap, pin(a, bytes, mr->length)));
    assert_ok(munmap(bytes, mr->length));
    assert_ok(pthread_join(thread, NULL));
    expect_old_pages(a, mr);
    assert_ok(ibv_dereg_mr(mr));
}

static uint8_t *doomed_page;
static atomic_uint replacements;

static void replace_page(int signal)
{
    (void)signal;
    if (madvise(doomed_page, PAGE, MADV_DONTNEED) == 0)
        replacements++;
}

/* The handler interrupts verbs that hold the adapter's lock, but no copy of the doomed page. */
TEST(pinned_pages_may_be_dropped_by_a_signal_handler, APART)
{
    struct ibv_mr *mr;

    doomed_page = start(a, b, PAGE, MAP_PRIVATE, &mr);
    assert_ok(sigaction(SIGPROF, &(struct sigaction){.sa_handler = replace_page}, NULL));
    for (unsigned round = 0; round < 10; round++) {
        unsigned before = replacements;

        assert_ok(setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 100}, NULL));
        while (replacements == before)
            assert_int_equal(ibv_poll_cq(a->send_cq, 1, &(struct ibv_wc){0}), 0);
        expect_old_pages(a, mr);
        expect_all(doomed_page, PAGE, 0);
        assert_ok(ibv_dereg_mr(mr));
        mr = pin_and_use(a, doomed_page, PAGE);
    }
}

#ifdef HAS_GLIBC_HEAP

/* Keeps the compiler from following a block beyond its end, or from leaving it out. */
static uint8_t *allocate(size_t length)
{
    uint8_t *volatile block = malloc(length);

    assert_non_null(block);
    return block;
}

TEST(pinned_pages_outlast_free, BOTH | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    assert_true(mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK / 2));
    for (size_t alignment = 16; alignment <= LARGE_BLOCK; alignment *= 256) {
        uint8_t *block = aligned_alloc(alignment, 4 * LARGE_BLOCK);
        struct ibv_mr *mr = pin_and_use(a, block, LARGE_BLOCK);

        free(block);
        uint8_t *next = memset(allocate(4 * LARGE_BLOCK), 7, 4 * LARGE_BLOCK);

        expect_old_pages(a, mr);
        expect_all(next, 4 * LARGE_BLOCK, 7);
        free(next);
    }
}

TEST(pinned_pages_are_followed_by_realloc, BOTH | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    assert_true(mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK / 2));
    uint8_t *block = allocate(4 * LARGE_BLOCK);
    struct ibv_mr *mr = pin_and_use(a, block, LARGE_BLOCK);
    const size_t sizes[] = {2 * LARGE_BLOCK, 256 * LARGE_BLOCK, LARGE_BLOCK / 2};

    for (uint32_t i = 0; i < COUNT(sizes); i++) {
        block = realloc(block, sizes[i]);
        assert_memory_equal(block, b->memory, LARGE_BLOCK / 2);
        write_pattern(b, mr->rkey, mr->addr, LARGE_BLOCK, 2 + i);
        assert_memory_equal(block, b->memory, LARGE_BLOCK / 2);
        expect_pattern(b, mr->rkey, mr->addr, LARGE_BLOCK, 2 + i);
    }
    free(block);
}

/* The block lies at the top of this thread's heap, with free memory before it. */
static struct ibv_mr *pin_and_free_top(struct side *a)
{
    assert_true(mallopt(M_MMAP_THRESHOLD, 16 * LARGE_BLOCK));
    uint8_t *block = allocate(8 * LARGE_BLOCK);
    struct ibv_mr *mr = pin_and_use(a, block + 7 * LARGE_BLOCK, LARGE_BLOCK);

    free(block);
    return mr;
}

static void expect_heap_has_left(struct side *a, const struct ibv_mr *mr)
{
    uint8_t *next = memset(allocate(8 * LARGE_BLOCK), 7, 8 * LARGE_BLOCK);

    expect_old_pages(a, mr);
    expect_all(next, 8 * LARGE_BLOCK, 7);
    free(next);
}

/* What the device allocates on first use must not come to lie above the block. */
static void leave_hole(void)
{
    static uint8_t *volatile edge;
    uint8_t *hole = allocate(120 * KIB);

    /* The first few may fit in gaps further down. */
    for (int tries = 0; tries < 1000 && (tries == 0 || edge < hole); tries++)
        edge = allocate(2 * KIB);
    free(hole);
}

static void warm_up(struct side *a)
{
    leave_hole();
    pin_and_use(a, map_anonymous(NULL, LARGE_BLOCK, MAP_PRIVATE), LARGE_BLOCK);
}

static void *shrink_heap(void *a)
{
    warm_up(a);
    expect_heap_has_left(a, pin_and_free_top(a));
    return NULL;
}

TEST(pinned_pages_outlast_a_heap_that_shrinks, APART | ROOMY)
{
    pthread_t thread;

    connect_pair(a, b, IBV_QPT_RC);
    shrink_heap(a);
    assert_ok(pthread_create(&thread, NULL, shrink_heap, a));
    assert_ok(pthread_join(thread, NULL));
}

/* A registration cache sees no unmapping here, and so goes on using the region. */
TEST(pinned_pages_stay_the_heaps_until_malloc_trim, APART | ROOMY)
{
    connect_pair(a, b, IBV_QPT_RC);
    warm_up(a);
    assert_true(mallopt(M_TRIM_THRESHOLD, 64 * LARGE_BLOCK));
    struct ibv_mr *mr = pin_and_free_top(a);
    uint8_t *again = allocate(8 * LARGE_BLOCK);

    assert_ptr_equal(again + 7 * LARGE_BLOCK, mr->addr);
    for (uint32_t seed = 2; seed > 0; seed--) {
        write_pattern(b, mr->rkey, mr->addr, LARGE_BLOCK, seed);
        assert_memory_equal(mr->addr, b->memory, LARGE_BLOCK);
    }
    free(again);
    assert_true(malloc_trim(0));
    expect_heap_has_left(a, mr);
}

TEST(pinned_pages_outlast_sbrk, APART)
{
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(b, a);
    leave_hole();
    uint8_t *bytes = sbrk(2 * (intptr_t)PAGE);
    struct ibv_mr *mr = pin_and_use(a, bytes, 2 * PAGE);

    assert_ptr_equal(sbrk(-(intptr_t)PAGE), bytes + 2 * PAGE);
    assert_ok(brk(bytes));
    expect_old_pages(a, mr);
}

#endif
