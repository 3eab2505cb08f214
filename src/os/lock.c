#include "os/lock.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Ending a favour costs about as much as this many turns with the mutex save. */
#define STREAK_FOR_BIAS 512
#define SPINS           256

/* ThreadSanitizer, in this build or in the program's, sees only the mutex. */
extern void __tsan_init(void) __attribute__((weak));

THREAD_LOCAL struct lock_user *lock_user;

static struct lock_user users[64];
static pthread_key_t user_key;
static _Atomic(struct lock *) favouring_lock;
static atomic_bool cancellation_seen;

static void sleep_for(uint64_t time)
{
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = (long)time},
            NULL);
}

/* The next thread to take the place inherits any favour with it, which is harmless. */
static void give_place_back(void *user)
{
    lock_user = NULL;
    atomic_store(&((struct lock_user *)user)->taken, false);
}

static void take_a_place(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(users) && !lock_user; i++) {
        if (atomic_exchange(&users[i].taken, true))
            continue;
        lock_user = &users[i];
        if (pthread_setspecific(user_key, lock_user) != 0) {
            give_place_back(lock_user);
            return;
        }
    }
}

static void end_favour(struct lock *lock, const struct lock_user *favourite)
{
    int saved_errno = errno;
    atomic_store(&lock->favourite, NULL);
    /* If a sandbox has come to deny the call, time drains the other core's stores as surely. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
        lock->favours = false;
        sleep_for(MILLISECOND);
    }
    for (unsigned spins = 0; atomic_load(&favourite->inside) == lock; spins++) {
        if (spins < SPINS)
            cpu_relax();
        else
            sleep_for(10 * MICROSECOND);
    }
    errno = saved_errno;
}

static void enter(struct lock *lock)
{
    const struct lock_user *favourite =
        atomic_load_explicit(&lock->favourite, memory_order_relaxed);
    if (favourite)
        end_favour(lock, favourite);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lock->cancel_state);
    lock->streak = lock->last_holder == &lock_user ? lock->streak + 1 : 0;
    lock->last_holder = &lock_user;
}

OUT_OF_LINE void lock_acquire_mutex(struct lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    enter(lock);
}

OUT_OF_LINE void lock_release_mutex(struct lock *lock)
{
    int cancel_state = lock->cancel_state;
    if (lock->streak >= STREAK_FOR_BIAS && lock->favours && !cancellation_seen) {
        lock->streak = 0;
        take_a_place();
        atomic_store(&lock->favourite, lock_user);
    }
    pthread_mutex_unlock(&lock->mutex);
    pthread_setcancelstate(cancel_state, NULL);
}

bool lock_acquire_within(struct lock *lock, uint64_t timeout)
{
    if (lock_user && atomic_load(&lock_user->inside) == lock)
        return false;
    for (uint64_t waited = 0; pthread_mutex_trylock(&lock->mutex) != 0; waited += MILLISECOND) {
        if (waited >= timeout)
            return false;
        sleep_for(MILLISECOND);
    }
    enter(lock);
    return true;
}

void lock_allow_bias(struct lock *lock)
{
    if (__tsan_init || (!favouring_lock && pthread_key_create(&user_key, give_place_back) != 0))
        return;
    favouring_lock = lock;
    lock->favours = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void lock_end_biases(void)
{
    struct lock *lock = favouring_lock;
    if (!atomic_exchange(&cancellation_seen, true) && lock &&
        lock_acquire_within(lock, 10 * SECOND))
        lock_release(lock);
}

void lock_after_fork(struct lock *lock)
{
    int cancel_state = lock->cancel_state;
    bool by_mutex = !lock_user || atomic_load(&lock_user->inside) != lock;
    *lock = (struct lock){.favours = false};
    for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
        atomic_store(&users[i].inside, NULL);
        atomic_store(&users[i].taken, &users[i] == lock_user);
    }
    if (by_mutex)
        pthread_setcancelstate(cancel_state, NULL);
}
