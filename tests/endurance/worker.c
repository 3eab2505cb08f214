/* A worker's life, as an ordinary user with few descriptors. Half of all threads poll; the others
 * look at a CQ only when its event comes. The first thread also forks, and sends the datagrams. */
#include "worker.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAP_MS      2 /* Between looks at the board. */
#define NOBODY      65534
#define DESCRIPTORS 1024

struct seat *own_seat;
_Thread_local struct ibv_comp_channel *completions;

static struct thread {
    pthread_t id;
    uint32_t seed;
    _Atomic uint32_t rest; /* The last rest in which it had no connection. */
} threads[THREADS];

static pthread_barrier_t all_listen;

/* A child would inherit any lock of AddressSanitizer's that another thread holds, and at its exit
 * would take that thread's memory for leaks. So there it forks between turns, and never exits. */
#ifdef __SANITIZE_ADDRESS__
#define FORKS_WITH_CARE true
#else
#define FORKS_WITH_CARE false
#endif

static pthread_rwlock_t turns = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

/* The child may outlive its parent. However it ends, the parent's connections are not its own. */
static void fork_a_child(void)
{
    if (FORKS_WITH_CARE)
        pthread_rwlock_wrlock(&turns);
    pid_t pid = fork();

    check(pid >= 0);
    if (pid > 0) {
        own_seat->forks++;
        if (FORKS_WITH_CARE)
            pthread_rwlock_unlock(&turns);
        return;
    }
    usleep(random_below(30000));
    if (!FORKS_WITH_CARE && random_below(2))
        exit(0);
    execl("/bin/true", "true", NULL);
    fail("a child cannot run true: %m");
}

static void tend_children(void)
{
    int status;

    if (own_seat->forks < own_seat->forks_wanted)
        fork_a_child();
    if (waitpid(-1, &status, WNOHANG) > 0 && status != 0)
        fail("a child ended with wait status %#x", status);
}

static void take_completion_event(void)
{
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(completions, &cq, &context) != 0)
        return;
    ibv_ack_cq_events(cq, 1);
    check(ibv_req_notify_cq(cq, 0) == 0);
    links_take_completions(context);
}

static void serve(struct rdma_event_channel *channel, bool busy)
{
    struct pollfd files[] = {{.fd = channel->fd, .events = POLLIN},
                             {.fd = completions ? completions->fd : -1, .events = POLLIN}};

    check(poll(files, COUNT(files), completions || !busy ? NAP_MS : 0) >= 0);
    if (files[0].revents)
        links_take_event(channel);
    if (files[1].revents)
        take_completion_event();
    if (!completions)
        links_poll();
}

static void report_rest(uint32_t rest)
{
    for (const struct thread *thread = threads; thread < threads + THREADS; thread++)
        if (thread->rest != rest)
            return;
    struct mallinfo2 heap = mallinfo2();

    own_seat->heap = heap.uordblks + heap.hblkhd;
    own_seat->rest = rest;
}

static struct rdma_event_channel *open_thread(uint32_t seat, uint32_t number)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();

    check(channel && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
    struct ibv_context **contexts = rdma_get_devices(NULL);

    check(contexts && contexts[0]);
    links_listen(channel, seat, number);
    if (seat < SURVIVORS ? (seat + number) % 2 : random_below(2)) {
        completions = ibv_create_comp_channel(contexts[0]);
        check(completions && fcntl(completions->fd, F_SETFL, O_NONBLOCK) == 0);
    }
    if (number == 0)
        datagrams_open(contexts[0]);
    rdma_free_devices(contexts);
    return channel;
}

static void *work(void *argument)
{
    struct thread *self = argument;
    bool first = self == threads;

    random_seed(self->seed);
    struct rdma_event_channel *channel =
        open_thread((uint32_t)(own_seat - board->seats), (uint32_t)(self - threads));

    pthread_barrier_wait(&all_listen);
    if (first)
        own_seat->phase = MEETING;
    for (enum order order = WORK; order != LEAVE;) {
        uint32_t rest = board->rests;
        order = board->order;
        pthread_rwlock_rdlock(&turns);
        if (order == WORK)
            links_begin();
        bool busy = links_check() > 0;
        if (order == REST && !busy) {
            self->rest = rest;
            report_rest(rest);
        }
        serve(channel, busy);
        pthread_rwlock_unlock(&turns);
        if (first) {
            datagrams_progress(order == WORK);
            tend_children();
        }
    }
    if (first)
        datagrams_close();
    links_stop_listening();
    rdma_destroy_event_channel(channel);
    return NULL;
}

/* The root of a user namespace has no other user to become, and none of root's exemptions. */
static void become_ordinary(void)
{
    check(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) == 0);
    if (setgroups(0, NULL) != 0) {
        check(errno == EPERM);
        return;
    }
    check(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    /* A change of user clears both. */
    check(prctl(PR_SET_DUMPABLE, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
}

int worker_main(uint32_t seat)
{
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, STDIN_FILENO, 0);
    check(board != MAP_FAILED);
    own_seat = &board->seats[seat];
    become_ordinary();
    pattern_make();
    check(pthread_barrier_init(&all_listen, NULL, THREADS) == 0);
    for (struct thread *thread = threads; thread < threads + THREADS; thread++)
        thread->seed = random_below(UINT32_MAX);
    for (struct thread *thread = threads + 1; thread < threads + THREADS; thread++)
        check(pthread_create(&thread->id, NULL, work, thread) == 0);
    work(threads);
    for (struct thread *thread = threads + 1; thread < threads + THREADS; thread++)
        check(pthread_join(thread->id, NULL) == 0);
    return 0;
}
