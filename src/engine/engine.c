#include "engine/engine.h"

#include "base/invariant.h"

static void lock_all_for_watch(struct loop *loop)
{
    engines_lock(container_of(loop, struct engine, loop)->engines);
}

static void unlock_all_after_watch(struct loop *loop)
{
    engines_unlock(container_of(loop, struct engine, loop)->engines);
}

static void empty_loop(struct engine *engine)
{
    loop_init(&engine->loop, engine->index > 0 ? &engine->engines->all[0].loop : NULL);
    if (engine->index == 0) {
        engine->loop.guard = lock_all_for_watch;
        engine->loop.unguard = unlock_all_after_watch;
    }
    engine->driver = NULL;
    engine->first_deadline = NEVER;
}

void engines_init(struct engines *engines)
{
    *engines = (struct engines){.started = 1};
    for (uint32_t i = 0; i < ENGINE_COUNT; i++) {
        struct engine *engine = &engines->all[i];
        engine->index = i;
        engine->engines = engines;
        engine->group = 1U << i;
        engine->lock = &engine->own_lock;
        lock_init_for_engine(&engine->own_lock, i);
        empty_loop(engine);
    }
}

static uint32_t data_engines(const struct engines *engines)
{
    return atomic_load_explicit(&engines->started, memory_order_relaxed) & ~1U;
}

/* A signal handler may find its thread holding a later lock. To keep the order it lets that go,
 * and takes it back for the interrupted call once it has the first. */
static void lock_control_engine(struct engines *engines)
{
    struct lock *first = &engines->all[0].own_lock;
    if (lock_acquire_within(first, 0))
        return;
    uint32_t times[ENGINE_COUNT] = {0};
    if (!lock_is_held(first))
        engines_for_each (engine, engines, data_engines(engines))
            times[engine->index] = lock_abandon(&engine->own_lock);
    lock_acquire(first);
    engines_for_each (engine, engines, data_engines(engines))
        for (; times[engine->index] > 0; times[engine->index]--)
            lock_acquire(&engine->own_lock);
}

void engines_lock(struct engines *engines)
{
    lock_control_engine(engines);
    if (engines->depth == 0)
        engines_for_each (engine, engines, data_engines(engines))
            lock_acquire(&engine->own_lock);
    engines->depth++;
}

static void release(struct engines *engines, uint32_t mask)
{
    engines_for_each (engine, engines, mask)
        lock_release(&engine->own_lock);
}

void engines_unlock(struct engines *engines)
{
    invariant(engines_all_locked(engines));
    if (--engines->depth == 0)
        release(engines, data_engines(engines));
    lock_release(&engines->all[0].own_lock);
}

bool engines_lock_within(struct engines *engines, uint64_t timeout)
{
    uint32_t held = 0;
    engines_for_each (engine, engines, engines->started) {
        if (!lock_acquire_within(&engine->own_lock, timeout)) {
            release(engines, held);
            return false;
        }
        held |= 1U << engine->index;
    }
    engines->depth = 1;
    return true;
}

bool engines_any_locked(struct engines *engines)
{
    engines_for_each (engine, engines, engines->started)
        if (lock_is_held(&engine->own_lock))
            return true;
    return false;
}

bool engines_all_locked(const struct engines *engines)
{
    return lock_is_held(&engines->all[0].own_lock) && engines->depth > 0;
}

void engines_abandon(struct engines *engines)
{
    if (lock_is_held(&engines->all[0].own_lock))
        engines->depth = 0;
    engines_for_each (engine, engines, engines->started)
        lock_abandon(&engine->own_lock);
}

/* The first of a group has the lock, which keeps the order of locks that of the engines. */
static void form_group(struct engines *engines, uint32_t group)
{
    engines_for_each (engine, engines, group) {
        engine->group = group;
        engine->lock = &engines_next(engines, group, 0)->own_lock;
    }
}

struct engine *engines_start(struct engines *engines, uint32_t index)
{
    struct engine *engine = &engines->all[index];
    if (engines->started >> index & 1)
        return engine;
    if (engines->depth > 0)
        lock_acquire(&engine->own_lock);
    engines->started |= 1U << index;
    if (engines->serial)
        form_group(engines, engines->started);
    return engine;
}

static uint32_t queues_under_lock(const struct engine *engine)
{
    uint32_t queues = 0;
    engines_for_each (member, engine->engines, engine->group)
        queues += member->queues;
    return queues;
}

struct engine *engines_choose(struct engines *engines, uint32_t candidates)
{
    const struct engine *best = engines_next(engines, candidates, 0);
    if (!engines->serial)
        engines_for_each (engine, engines, candidates)
            if (queues_under_lock(engine) < queues_under_lock(best))
                best = engine;
    return engines_start(engines, best->index);
}

void engines_join(struct engine *a, struct engine *b)
{
    form_group(a->engines, a->group | b->group);
}

void engines_serialize(struct engines *engines)
{
    engines->serial = true;
    form_group(engines, engines->started);
}

void engine_add_queue(struct engine *engine)
{
    if (engine->queues++ == 0)
        engine->engines->in_use |= 1U << engine->index;
}

void engine_remove_queue(struct engine *engine)
{
    struct engines *engines = engine->engines;
    uint32_t bit = 1U << engine->index;
    invariant(engine->queues > 0);
    if (--engine->queues > 0)
        return;
    engines->in_use &= ~bit;
    if (engines->serial)
        return;
    form_group(engines, engine->group & ~bit);
    form_group(engines, bit);
}

void engines_stop_timers(struct engines *engines)
{
    engines_for_each (engine, engines, ENGINES_ALL) {
        engine->timers.hastened = NULL;
        timers_stop_all(&engine->timers);
        timers_stop_all(&engine->prompt.timers);
        engine->prompt.poller.link = (struct list){0};
    }
}

void engines_after_fork(struct engines *engines)
{
    locks_after_fork();
    engines_for_each (engine, engines, engines->started) {
        empty_loop(engine);
        lock_reset_after_fork(&engine->own_lock);
    }
    engines->depth = 0;
}
