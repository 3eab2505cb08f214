#include "engine/polling.h"

#include <sched.h>

#include "os/system.h"

/* Empty polls between looks at late peers, and between offers of the core. */
#define POLLS_PER_LOOK 128
/* When others want the core, they are probably who we are waiting for. */
#define POLLS_WHEN_CROWDED 4
/* sched_yield takes longer than this only if something else ran. */
#define QUICK_YIELD (5 * MICROSECOND)
/* A completion that comes within this is cheaper to spin for than to be woken for. */
#define SPIN_BEFORE_SLEEP (10 * MICROSECOND)

#define for_each_joined(item, engine)                                                              \
    engines_for_each (item, (engine)->engines, engine_group(engine))

/* Its address stands for the thread, as an engine's driver. */
static THREAD_LOCAL struct {
    uint8_t crowded;     /* Counts down from the last time that another thread wanted the core. */
    uint8_t next_helped; /* The index of an engine. */
} self;

static inline bool drive(struct engine *engine)
{
    struct loop *loop = &engine->loop;
    if (unlikely(atomic_load_explicit(&engine->driver, memory_order_relaxed) != &self))
        atomic_store_explicit(&engine->driver, &self, memory_order_relaxed);
    atomic_store_explicit(&loop->polls, loop_polls(loop) + 1, memory_order_relaxed);
    return loop_poll(loop);
}

void engine_poll(struct engine *engine)
{
    bool found = false;
    engine->unserved_calls = 0;
    for_each_joined (member, engine)
        found |= drive(member);
    if (found)
        engine->idle = 0;
}

void engine_glance(struct engine *engine)
{
    for_each_joined (member, engine)
        loop_poll_cheaply(&member->loop);
}

void engine_catch_up(struct engine *engine)
{
    for_each_joined (member, engine)
        loop_ask_for_sweep(&member->loop);
    engine_glance(engine);
}

/* Polls one of `others`, taking them in turn, unless a thread is doing so anyway. A program may
 * wait on one CQ for something that needs the work of a QP whose own CQ it is not polling. */
static OUT_OF_LINE void help(struct engines *engines, uint32_t others)
{
    struct engine *engine = engines_next(engines, others, self.next_helped);
    engine = engine ? engine : engines_next(engines, others, 0);
    self.next_helped = (uint8_t)(engine->index + 1);
    const void *driver = atomic_load_explicit(&engine->driver, memory_order_relaxed);
    struct lock *lock = engine_lock_of(engine);
    if ((driver && driver != &self) || !lock_acquire_within(lock, 0))
        return;
    if (engine_lock_of(engine) == lock) {
        if (engine->polls_when_seen == loop_polls(&engine->loop))
            engine_poll(engine);
        engine->polls_when_seen = loop_polls(&engine->loop);
    }
    lock_release(lock);
}

static uint32_t others_in_use(const struct engine *engine)
{
    return atomic_load_explicit(&engine->engines->in_use, memory_order_relaxed) &
           ~engine_group(engine);
}

static void give_way(void)
{
    uint64_t before = system_now();
    sched_yield();
    if (system_now() - before > QUICK_YIELD)
        self.crowded = 8;
    else if (self.crowded > 0)
        self.crowded--;
}

void engine_unlock_idle(struct engine *engine)
{
    bool yields = ++engine->idle % (self.crowded ? POLLS_WHEN_CROWDED : POLLS_PER_LOOK) == 0;
    if (yields)
        for_each_joined (member, engine)
            loop_stalled(&member->loop);
    uint32_t others = others_in_use(engine);
    uint64_t answer_due = unlikely(self.crowded) && yields && !others ? engine->loop.answer_due : 0;
    engine_unlock(engine);
    /* Offering the core is not enough when hundreds poll: the peer that they all wait for would get
     * no more of it than each of them. */
    if (unlikely(answer_due) && loop_doze(&engine->loop, answer_due))
        return;
    if (others)
        help(engine->engines, others);
    if (yields)
        give_way();
    else if (!others)
        cpu_relax();
}

static void listen_from_now(struct loop *loop)
{
    loop->polls_at_listen = loop_polls(loop);
    if (!loop_is_served(loop))
        return;
    if (!loop->program_sleeps)
        loop_wake(loop);
    loop->program_sleeps = true;
    loop_listen(loop, true);
    /* What came before the senders could see that must not wait for the next message. */
    for (int batches = 0; loop_poll_cheaply(loop); batches++) {
        if (batches == 16) {
            loop_wake(loop);
            break;
        }
    }
}

void engine_expect_sleep(struct engine *engine)
{
    for_each_joined (member, engine)
        listen_from_now(&member->loop);
    /* Those that this thread has only been helping would otherwise wait out a nap. */
    engines_for_each (other, engine->engines, others_in_use(engine)) {
        if (atomic_load_explicit(&other->driver, memory_order_relaxed) == &self &&
            !loop_is_listening(&other->loop)) {
            atomic_store_explicit(&other->driver, NULL, memory_order_relaxed);
            loop_wake(&other->loop);
        }
    }
}

void engine_prepare_to_sleep(struct engine *engine, const _Atomic uint32_t *awaited)
{
    if (!loop_is_served(&engine->loop))
        return;
    for_each_joined (member, engine)
        loop_listen(&member->loop, false);
    for (uint64_t end = system_now() + SPIN_BEFORE_SLEEP;
         atomic_load_explicit(awaited, memory_order_relaxed) == 0 && system_now() < end;)
        for_each_joined (member, engine)
            loop_poll(&member->loop);
    engine_expect_sleep(engine);
}
