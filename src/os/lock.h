/* The adapter's lock. It is not recursive, a zeroed one is free, and a thread is not cancelled
 * while it holds it.
 *
 * An atomic instruction waits for all earlier stores, and a store to a ring that another core is
 * polling takes longer than the rest of a message's path. So a thread that keeps taking the lock
 * becomes its favourite, and then enters with plain stores. Any other thread takes the mutex and
 * ends the favour, forcing on the favourite with membarrier the fence that it left out. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/util.h"

struct lock;

/* A thread that may be a favourite. Only that thread writes `inside`. */
struct lock_user {
    _Alignas(CACHE_LINE) _Atomic(struct lock *) inside;
    atomic_bool taken;
};

struct lock {
    _Atomic(struct lock_user *) favourite; /* Written under the mutex. */
    pthread_mutex_t mutex;
    /* Under the mutex. */
    const void *last_holder;
    uint32_t streak;
    int cancel_state;
    bool favours;
};

extern THREAD_LOCAL struct lock_user *lock_user;

void lock_acquire_mutex(struct lock *lock);
void lock_release_mutex(struct lock *lock);

static inline void lock_acquire(struct lock *lock)
{
    struct lock_user *user = lock_user;
    if (likely(user && atomic_load_explicit(&lock->favourite, memory_order_relaxed) == user)) {
        atomic_store_explicit(&user->inside, lock, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        if (likely(atomic_load_explicit(&lock->favourite, memory_order_acquire) == user))
            return;
        atomic_store_explicit(&user->inside, NULL, memory_order_release);
    }
    lock_acquire_mutex(lock);
}

static inline void lock_release(struct lock *lock)
{
    struct lock_user *user = lock_user;
    /* Acquired by the thread that ends the favour. */
    if (likely(user && atomic_load_explicit(&user->inside, memory_order_relaxed) == lock))
        atomic_store_explicit(&user->inside, NULL, memory_order_release);
    else
        lock_release_mutex(lock);
}

/* For a thread that might hold the lock already. Returns whether it got it. */
bool lock_acquire_within(struct lock *lock, uint64_t timeout);

/* With the lock held: lets it have favourites, if the kernel can. One lock in a process may. */
void lock_allow_bias(struct lock *lock);

/* Call before any thread is cancelled: a favourite does not put cancellation off. */
void lock_end_biases(void);

/* Releases, in a forked child, the lock that the forking thread held. */
void lock_after_fork(struct lock *lock);
