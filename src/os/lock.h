/* The lock of an engine, of a batch of posts or polls, or of something small that engines share.
 *
 * An atomic instruction waits for all earlier stores, and a store to a ring that another core is
 * polling takes longer than the rest of a message's path. So the lock becomes biased to a thread
 * that keeps taking it, which then enters with plain stores. Any other thread takes the lock's word
 * and ends the bias, forcing on that thread with membarrier the fence that it left out.
 *
 * Its holder can take it again. A signal handler that cleans up or exits may have interrupted any
 * verb, and on an adapter that verb would have held nothing but its own queue. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

/* A thread can be inside this many locks by their bias at once. The engines' have the first slots,
 * and the other locks share the rest. */
#define LOCK_SLOTS        32
#define LOCK_ENGINE_SLOTS 16

struct lock;

/* A thread that locks may be biased to. Only that thread fills a slot of `inside`. */
struct lock_user {
    _Alignas(2 * CACHE_LINE) _Atomic(struct lock *) inside[LOCK_SLOTS];
    atomic_bool taken;
};

struct lock {
    _Atomic(struct lock_user *) bias; /* Written by the holder of `word`. */
    _Atomic uint32_t word;            /* Its holder's thread id, and a bit if others sleep. */
    uint8_t slot;
    bool defers_cancellation, may_be_biased;
    uint16_t nesting; /* The holder's: how many more times it has taken the lock. */
    /* The rest belong to the holder of `word`. */
    struct lock_user *leaving; /* Its bias has ended, and it may still be inside. */
    uint32_t last_holder, streak;
};

extern THREAD_LOCAL struct lock_user *lock_user;

/* The lock of engine `index`. A thread is not cancelled while it holds one of these. */
void lock_init_for_engine(struct lock *lock, uint32_t index);

/* A lock that the program holds between two of its calls. Any thread may release it, as it may a
 * provider's spinlock: a goroutine can move between the two. */
void lock_init_for_batch(struct lock *lock);

/* A lock that is held briefly, with only other leaves taken inside it. It defers cancellation too.
 */
void lock_init_leaf(struct lock *lock);

#define LOCK_LEAF_INITIALIZER                                                                      \
    {                                                                                              \
        .defers_cancellation = true                                                                \
    }

/* The thread that holds it, unless that does so by its bias; or 0. Only a hint. */
int32_t lock_holder(const struct lock *lock);

void lock_acquire_word(struct lock *lock);
void lock_release_word(struct lock *lock);

static inline bool lock_enter_by_bias(struct lock *lock)
{
    struct lock_user *user = lock_user;
    if (unlikely(!user || atomic_load_explicit(&lock->bias, memory_order_relaxed) != user))
        return false;
    _Atomic(struct lock *) *inside = &user->inside[lock->slot];
    if (unlikely(atomic_load_explicit(inside, memory_order_relaxed)))
        return false;
    /* The membarrier of a thread that ends the bias orders this store before the load after it. */
    atomic_store_explicit(inside, lock, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(atomic_load_explicit(&lock->bias, memory_order_acquire) == user))
        return true;
    atomic_store_explicit(inside, NULL, memory_order_release);
    return false;
}

static inline bool lock_is_held_by_bias(const struct lock *lock)
{
    const struct lock_user *user = lock_user;
    return user && atomic_load_explicit(&user->inside[lock->slot], memory_order_relaxed) == lock;
}

static inline void lock_acquire(struct lock *lock)
{
    if (unlikely(!lock_enter_by_bias(lock)))
        lock_acquire_word(lock);
}

static inline void lock_release(struct lock *lock)
{
    if (unlikely(lock->nesting > 0))
        lock->nesting--;
    else if (likely(lock_is_held_by_bias(lock)))
        /* Acquired by the thread that ends the bias. */
        atomic_store_explicit(&lock_user->inside[lock->slot], NULL, memory_order_release);
    else
        lock_release_word(lock);
}

/* Whether the calling thread holds it. */
bool lock_is_held(const struct lock *lock);

/* Takes it only if it is free, or comes free within `timeout`. False if the caller holds it. */
bool lock_acquire_within(struct lock *lock, uint64_t timeout);

/* Frees it if the calling thread holds it, however many times. Returns how many that was. */
uint32_t lock_abandon(struct lock *lock);

/* The same for every leaf lock, in a thread that will not return to where it took them. */
void locks_abandon_leaves(void);

/* For a thread that wakes often, and so may have taken the core from the holder of a lock. */
void lock_spin_briefly(void);

/* Lets locks be biased, if the kernel can. It is quick only while the process has one thread. */
void lock_allow_bias(void);

/* Call before any thread is cancelled, and then end the bias of every engine's lock. None is biased
 * again, because a thread that enters by its bias does not put cancellation off. */
void lock_expect_cancellation(void);
void lock_end_bias(struct lock *lock);

/* In a forked child: forgets the other threads, and frees a lock that the forking thread held. */
void locks_after_fork(void);
void lock_reset_after_fork(struct lock *lock);
