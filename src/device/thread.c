#include "device/thread.h"

#include <sched.h>
#include <sys/prctl.h>

#include "os/background.h"
#include "os/system.h"

/* How long it leaves an engine that the program is polling to itself. Waking takes a core from the
 * program for a moment, so after a long run of hard polling the naps are longer. */
#define NAP        MILLISECOND
#define LONG_NAP   (4 * MILLISECOND)
#define HARD_POLLS 256 /* In one nap. */
#define LONG_RUN   64  /* Naps. */
/* A sender need not fence (see transport/local/sending.c), so a message may still be in its store
 * buffer when we ask for bells. It is long out by this time. */
#define SECOND_LOOK (2 * MILLISECOND)
/* A program that polls this often after arming a CQ is not about to sleep. */
#define BUSY_POLLS 64
/* How long it spins for more traffic, when that has paid; and how often it tries when it has not.
 */
#define SPIN         (50 * MICROSECOND)
#define SPIN_RETRIAL 16
/* How long it goes on spinning before it looks at descriptors again. */
#define SHIFT (20 * MICROSECOND)

enum stance {
    STANCE_LISTENING, /* Traffic wakes the thread. */
    STANCE_NAPPING,   /* The program is polling. */
    STANCE_SPINNING,  /* The thread is. */
};

/* What the thread keeps of each engine. */
struct duty {
    enum stance stance;
    unsigned polls;     /* loop.polls when it last looked. */
    unsigned hard_naps; /* In a row. */
    unsigned futile_spins;
    bool spin_has_paid;
    uint64_t last_found; /* While spinning. */
    uint64_t next_turn;  /* Apart from timers and calls. */
};

/* An engine without a driver has been polled only by a thread that has since gone to sleep. */
static bool program_has_polled(const struct engine *engine, struct duty *duty, uint64_t now)
{
    unsigned before = duty->polls;
    duty->polls = loop_polls(&engine->loop);
    duty->hard_naps = duty->polls - before >= HARD_POLLS ? duty->hard_naps + 1 : 0;
    return (duty->polls != before || now < engine->loop.dozing_until) &&
           atomic_load_explicit(&engine->driver, memory_order_relaxed);
}

/* Spinning pays only on a core that nothing else wants, and whether it finds more traffic is the
 * test of that. */
static bool begin_spinning(struct loop *loop, struct duty *duty, uint64_t now)
{
    if (duty->futile_spins > 1 && ++duty->futile_spins % SPIN_RETRIAL != 0)
        return false;
    loop_listen(loop, false);
    duty->spin_has_paid = false;
    duty->last_found = now;
    return true;
}

static bool go_on_spinning(struct duty *duty, bool found, bool polled, uint64_t now)
{
    if (found) {
        duty->last_found = now;
        duty->spin_has_paid = true;
        duty->futile_spins = 0;
    }
    if (!polled && now - duty->last_found < SPIN)
        return true;
    duty->futile_spins += !duty->spin_has_paid;
    return false;
}

/* The control engine's timers may touch anything. */
static void run_timers(struct hca *hca, struct engine *engine, uint64_t now)
{
    if (timers_deadline(&engine->timers) > now)
        return;
    if (engine == hca_control(hca))
        hca_lock(hca);
    timers_run(&engine->timers, now);
    if (engine == hca_control(hca))
        hca_unlock(hca);
}

static void settle(struct duty *duty, enum stance stance, uint64_t next_turn)
{
    duty->stance = stance;
    duty->next_turn = next_turn;
}

/* One turn, under the engine's lock. */
static void serve(struct hca *hca, struct engine *engine, struct duty *duty, bool called)
{
    struct loop *loop = &engine->loop;
    uint64_t letters = mailboxes_posted();
    bool spinning = duty->stance == STANCE_SPINNING;
    bool second_look = duty->stance == STANCE_LISTENING && hca_now(hca) >= duty->next_turn;
    if (second_look)
        loop_ask_for_sweep(loop);
    /* A part of a nap is too short to judge the program by, and it would lose the lock to us. */
    if (duty->stance == STANCE_NAPPING && !called && hca_now(hca) < duty->next_turn) {
        loop_poll(loop);
        run_timers(hca, engine, hca_now(hca));
        return;
    }
    if (called)
        loop_dispatch(loop);
    bool found = loop_poll(loop);
    uint64_t now = hca_now(hca);
    run_timers(hca, engine, now);

    bool polled = program_has_polled(engine, duty, now);
    if (polled && duty->polls - loop->polls_at_listen > BUSY_POLLS) {
        loop_listen(loop, false);
        settle(duty, STANCE_NAPPING, max_u64(now + NAP, loop->dozing_until));
        return;
    }
    /* Any thread of the program's with time to spare may now take it on. */
    if (!polled && !loop->program_sleeps && engine->driver)
        engine->driver = NULL;
    /* After waking the program, the core is better left to it. */
    if (spinning ? go_on_spinning(duty, found, polled, now)
                 : found && letters == mailboxes_posted() && begin_spinning(loop, duty, now)) {
        settle(duty, STANCE_SPINNING, 0);
    } else if (second_look && !called && !found && loop_is_listening(loop)) {
        /* A call may have been a bell, whose sender has cleared our wish for the next one. */
        settle(duty, STANCE_LISTENING, NEVER);
    } else {
        loop_listen(loop, true);
        settle(duty, STANCE_LISTENING, hca_now(hca) + SECOND_LOOK);
        if (loop_poll(loop))
            loop->called = true;
    }
}

/* While the program keeps polling, the thread naps without troubling it for the lock. */
static bool wants_turn(struct engine *engine, struct duty *duty, uint64_t now)
{
    if (now >= engine->first_deadline)
        return true;
    if (now < duty->next_turn)
        return false;
    if (duty->stance != STANCE_NAPPING || !program_has_polled(engine, duty, now))
        return true;
    loop_ask_for_sweep(&engine->loop);
    /* On a common beat, so that the naps of all engines end together. */
    uint64_t nap = duty->hard_naps >= LONG_RUN ? LONG_NAP : NAP;
    duty->next_turn = max_u64(now - now % nap + nap, engine->loop.dozing_until);
    return false;
}

static void take_turns(struct hca *hca, struct duty *duties, uint64_t now)
{
    engines_for_each (engine, &hca->engines, hca->engines.started) {
        struct duty *duty = &duties[engine->index];
        bool called = engine->loop.called && atomic_exchange(&engine->loop.called, false);
        if (!called && !wants_turn(engine, duty, now))
            continue;
        engine_lock(engine);
        serve(hca, engine, duty, called);
        if (engine->first_deadline != timers_deadline(&engine->timers))
            engine->first_deadline = timers_deadline(&engine->timers);
        engine_unlock(engine);
    }
}

static uint64_t next_work(struct hca *hca, const struct duty *duties)
{
    uint64_t next = NEVER;
    engines_for_each (engine, &hca->engines, hca->engines.started) {
        next = min_u64(next, min_u64(duties[engine->index].next_turn, engine->first_deadline));
        next = engine->loop.called ? 0 : next;
    }
    return next;
}

/* Returns whether a descriptor is ready. It looks at the deadlines again after saying how long it
 * will sleep, and timers_hastened does the same the other way round, so one sees the other. */
static bool rest(struct adapter *adapter, const struct duty *duties)
{
    struct hca *hca = &adapter->hca;
    adapter->wakes_at = next_work(hca, duties);
    uint64_t until = next_work(hca, duties), now = hca_now(hca);
    bool ready =
        loop_wait(&hca_control(hca)->loop, until == NEVER ? NEVER : until - min_u64(until, now));
    adapter->wakes_at = 0;
    return ready;
}

static void *run(void *argument)
{
    struct adapter *adapter = argument;
    struct hca *hca = &adapter->hca;
    struct duty duties[ENGINE_COUNT];
    for (uint32_t i = 0; i < ENGINE_COUNT; i++)
        duties[i] = (struct duty){.stance = STANCE_NAPPING};
    prctl(PR_SET_NAME, "softhca");
    prctl(PR_SET_TIMERSLACK, 10 * MICROSECOND);
    /* Otherwise one bell keeps the program from its ring for so long that the peer rings again. */
    lock_spin_briefly();
    for (;;) {
        if (rest(adapter, duties))
            hca_control(hca)->loop.called = true;
        uint64_t now = hca_now(hca), end = now + SHIFT;
        for (take_turns(hca, duties, now);
             next_work(hca, duties) == 0 && (now = hca_now(hca)) < end;) {
            cpu_relax();
            take_turns(hca, duties, now);
        }
    }
    return NULL;
}

static void timers_hastened(struct timers *timers)
{
    struct engine *engine = container_of(timers, struct engine, timers);
    struct adapter *adapter = container_of(engine->engines, struct adapter, hca.engines);
    uint64_t deadline = timers_deadline(timers);
    if (deadline >= atomic_load_explicit(&engine->first_deadline, memory_order_relaxed))
        return;
    engine->first_deadline = deadline;
    if (deadline < adapter->wakes_at)
        loop_interrupt(&hca_control(&adapter->hca)->loop);
}

int thread_start(struct adapter *adapter)
{
    lock_allow_bias();
    int error = background_start(run, adapter);
    if (error)
        return error;
    engines_for_each (engine, &adapter->hca.engines, ENGINES_ALL)
        engine->timers.hastened = timers_hastened;
    return 0;
}
