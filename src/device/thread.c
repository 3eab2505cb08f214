#include "device/thread.h"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include "os/background.h"
#include "os/system.h"

/* How long it leaves a program that is polling to itself. */
#define NAP MILLISECOND
/* A sender need not fence (see transport/local/sending.c), so a message may still be in its store
 * buffer when we ask for bells. It is long out by this time. */
#define SECOND_LOOK (2 * MILLISECOND)
/* A program that polls this often after arming a CQ is not about to sleep. */
#define BUSY_POLLS 64
/* How long it spins for more traffic, when that has paid; and how often it tries when it has not.
 */
#define SPIN         (50 * MICROSECOND)
#define SPIN_RETRIAL 16
/* How long it goes on working before it looks at descriptors and timers again. */
#define SHIFT (500 * MICROSECOND)

/* The thread's own. */
struct habits {
    unsigned polls; /* loop.polls when it last looked. */
    unsigned futile_spins;
    uint64_t second_look; /* When it may sleep for good, having asked for bells; or NEVER. */
};

static bool program_has_polled(const struct loop *loop, struct habits *habits)
{
    unsigned before = habits->polls;
    habits->polls = atomic_load_explicit(&loop->polls, memory_order_relaxed);
    return habits->polls != before;
}

static bool program_is_polling(const struct loop *loop, struct habits *habits)
{
    return program_has_polled(loop, habits) && habits->polls - loop->polls_at_listen > BUSY_POLLS;
}

/* Spinning pays only on a core that nothing else wants, and whether it finds more traffic is the
 * test of that. Returns whether there may be more still. */
static bool serve_while_traffic_flows(struct hca *hca, struct habits *habits)
{
    if (habits->futile_spins > 1 && ++habits->futile_spins % SPIN_RETRIAL != 0)
        return false;
    loop_listen(&hca->loop, false);
    unsigned polls = atomic_load_explicit(&hca->loop.polls, memory_order_relaxed);
    uint64_t start = hca_now(hca), last_found = start;
    for (uint64_t now = start; now - last_found < SPIN; now = hca_now(hca)) {
        if (now - start > SHIFT)
            return true;
        if (loop_poll(&hca->loop)) {
            last_found = hca_now(hca);
            habits->futile_spins = 0;
        }
        hca_unlock(hca);
        cpu_relax();
        hca_lock(hca);
        if (atomic_load_explicit(&hca->loop.polls, memory_order_relaxed) != polls)
            break;
    }
    habits->futile_spins += last_found == start;
    return false;
}

/* One turn, under the lock. Returns how long to wait before the next, apart from timers. */
static uint64_t serve(struct hca *hca, struct habits *habits)
{
    struct loop *loop = &hca->loop;
    uint64_t letters = mailboxes_posted(), now = hca_now(hca);
    bool called = loop_dispatch(loop);
    bool found = loop_poll(loop);
    uint64_t second_look = habits->second_look;
    habits->second_look = NEVER;
    timers_run(&hca->timers, hca_now(hca));
    if (program_is_polling(loop, habits)) {
        loop_listen(loop, false);
        return NAP;
    }
    if (!called && !found && loop->listening && now >= second_look)
        return NEVER;
    /* After waking the program, the core is better left to it. */
    if (found && letters == mailboxes_posted() && serve_while_traffic_flows(hca, habits))
        return 0;
    loop_listen(loop, true);
    habits->second_look = hca_now(hca) + SECOND_LOOK;
    return loop_poll(loop) ? 0 : SECOND_LOOK;
}

/* Naps for as long as the program keeps polling, without troubling it for the lock. */
static void rest(struct adapter *adapter, uint64_t timeout, struct habits *habits)
{
    struct hca *hca = &adapter->hca;
    for (;;) {
        uint64_t now = hca_now(hca), deadline = atomic_load(&adapter->wakes_at);
        if (deadline <= now || timeout == 0)
            return;
        uint64_t limit = min_u64(timeout, deadline == NEVER ? NEVER : deadline - now);
        if (loop_wait(&hca->loop, limit) || timeout != NAP ||
            !program_has_polled(&hca->loop, habits))
            return;
    }
}

static void *run(void *argument)
{
    struct adapter *adapter = argument;
    struct hca *hca = &adapter->hca;
    struct habits habits = {.second_look = NEVER};
    prctl(PR_SET_NAME, "softhca");
    prctl(PR_SET_TIMERSLACK, 10 * MICROSECOND);
    for (;;) {
        hca_lock(hca);
        atomic_store(&adapter->wakes_at, 0);
        uint64_t timeout = serve(hca, &habits);
        atomic_store(&adapter->wakes_at, timers_deadline(&hca->timers));
        hca_unlock(hca);
        rest(adapter, timeout, &habits);
    }
    return NULL;
}

static void timers_hastened(struct timers *timers)
{
    struct adapter *adapter = container_of(timers, struct adapter, hca.timers);
    if (timers_deadline(timers) >= atomic_load(&adapter->wakes_at))
        return;
    atomic_store(&adapter->wakes_at, timers_deadline(timers));
    loop_wake(&adapter->hca.loop);
}

int thread_start(struct adapter *adapter)
{
    /* Quick only while the process has one thread. */
    lock_allow_bias(&adapter->hca.lock);
    pthread_t thread;
    int error = system_start_thread(&thread, run, adapter);
    if (error)
        return error;
    background_adopt(thread);
    adapter->hca.timers.hastened = timers_hastened;
    return 0;
}
