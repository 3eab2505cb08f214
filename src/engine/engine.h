/* Engines: what lets threads that share no queue run in parallel.
 *
 * An engine has a lock, a loop and timers. Every QP, CQ and SRQ belongs to one, and posting,
 * polling and handling packets need only its lock. Whatever else there is (keys, ports, the tables
 * of objects) is written only under the locks of all engines, and so can be read under any.
 *
 * The first engine is the control engine. It runs connection management and everything else that
 * belongs to the process, and its lock alone guards the state that no other engine reads.
 *
 * Engines whose queues come to depend on each other are joined: they go on with their own loops and
 * timers, under the lock of the first of them. In a serial adapter all are joined.
 *
 * The order of locks: a front end's own, then the engines' by rising index, then the leaf locks of
 * transport, diagnostics and os. So the holder of the control engine may take all the others. */
#pragma once

#include "engine/prompt_timers.h"
#include "os/lock.h"
#include "os/loop.h"

#define ENGINE_COUNT LOCK_ENGINE_SLOTS
#define ENGINES_ALL  ((1U << ENGINE_COUNT) - 1)

struct engines;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps writers apart. */
struct engine {
    /* Under its lock. */
    _Alignas(2 * CACHE_LINE) struct loop loop;
    struct timers timers;
    struct prompt_timers prompt;
    struct lock own_lock;
    uint32_t idle;            /* Polls in a row that found nothing. */
    uint32_t unserved_calls;  /* Posts and polls since the last engine_poll. */
    unsigned polls_when_seen; /* loop.polls when its driver last thought of helping it. */

    /* Written under all locks, and read by threads that have yet to take any. */
    _Alignas(2 * CACHE_LINE) _Atomic(struct lock *) lock;
    _Atomic uint32_t group; /* A bit for each engine that it is joined to, and for itself. */
    uint32_t index;
    uint32_t queues; /* How many QPs, CQs and SRQs it has. */
    struct engines *engines;

    /* The thread that polls it, or NULL. Only a hint, which any thread may write. */
    _Atomic(const void *) driver;
    _Atomic uint64_t first_deadline; /* Of its timers, or earlier: for the background thread. */
};

/* Written under all locks. */
struct engines {
    struct engine all[ENGINE_COUNT];
    _Atomic uint32_t started; /* A bit for each engine that has ever been needed. */
    _Atomic uint32_t in_use;  /* A bit for each that has queues. */
    uint32_t depth;           /* How many times the holder of all locks has taken them. */
    bool serial;
};

/* Declares `item` for each engine whose bit is in `mask`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes no parentheses. */
#define engines_for_each(item, engines, mask)                                                      \
    for (struct engine *item = engines_next(engines, mask, 0); item;                               \
         item = engines_next(engines, mask, item->index + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct engine *engines_next(struct engines *engines, uint32_t mask, uint32_t first)
{
    return mask >> first ? &engines->all[first + __builtin_ctz(mask >> first)] : NULL;
}

static inline uint32_t engine_group(const struct engine *engine)
{
    return atomic_load_explicit(&engine->group, memory_order_relaxed);
}

/* Whether one lock guards both. */
static inline bool engine_is_joined(const struct engine *engine, uint32_t index)
{
    return engine_group(engine) >> index & 1;
}

static inline struct lock *engine_lock_of(const struct engine *engine)
{
    return atomic_load_explicit(&engine->lock, memory_order_relaxed);
}

/* Locks the engine that `*home` names. Both that and the engine's lock change only under all locks,
 * so they are looked at again once one is held. */
static inline struct engine *engine_lock_at(struct engine *_Atomic const *home)
{
    for (;;) {
        struct lock *lock = engine_lock_of(atomic_load_explicit(home, memory_order_relaxed));
        lock_acquire(lock);
        struct engine *engine = atomic_load_explicit(home, memory_order_relaxed);
        if (likely(engine_lock_of(engine) == lock))
            return engine;
        lock_release(lock);
    }
}

static inline void engine_lock(struct engine *engine)
{
    for (;;) {
        struct lock *lock = engine_lock_of(engine);
        lock_acquire(lock);
        if (likely(engine_lock_of(engine) == lock))
            return;
        lock_release(lock);
    }
}

static inline void engine_unlock(const struct engine *engine)
{
    lock_release(engine_lock_of(engine));
}

/* For invariants: whether the caller holds its lock, or no other thread can be using it. */
static inline bool engine_is_guarded(const struct engine *engine)
{
    return lock_is_held(engine_lock_of(engine)) || !engine->timers.hastened;
}

/* Starts the control engine. Needs no lock. */
void engines_init(struct engines *engines);

/* These take every engine's lock. The caller holds none, or the control engine's. */
void engines_lock(struct engines *engines);
void engines_unlock(struct engines *engines);

/* Gives up after `timeout` for each lock, and at once if the caller holds one. */
bool engines_lock_within(struct engines *engines, uint64_t timeout);

/* Whether the calling thread holds any engine's lock, and whether it holds all. */
bool engines_any_locked(struct engines *engines);
bool engines_all_locked(const struct engines *engines);

/* Frees the locks of a call that a signal has interrupted, and that will never go on. */
void engines_abandon(struct engines *engines);

/* The rest need all locks. */

/* Returns the engine with this index, ready for use. */
struct engine *engines_start(struct engines *engines, uint32_t index);

/* Of the engines in `candidates`, the one that shares its lock with the fewest queues. */
struct engine *engines_choose(struct engines *engines, uint32_t candidates);

void engines_join(struct engine *a, struct engine *b);

/* Joins all engines for good, for a feature that reaches across queues from the data path. */
void engines_serialize(struct engines *engines);

/* An engine that loses its last queue parts from those that it was joined to. */
void engine_add_queue(struct engine *engine);
void engine_remove_queue(struct engine *engine);

/* In a forked child, first the one and last the other, which empties the loops and unlocks. */
void engines_stop_timers(struct engines *engines);
void engines_after_fork(struct engines *engines);
