#include "os/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/ordering.h"
#include "os/system.h"

/* Ending a bias costs about as much as this many turns with the word save. */
#define STREAK_FOR_BIAS 512
#define SPINS           256
#define BRIEF_SPINS     16
#define BIAS_NAP        (10 * MICROSECOND)
#define SLEEPERS        (UINT32_C(1) << 31)

THREAD_LOCAL struct lock_user *lock_user;

/* How many words that defer cancellation this thread holds, and its state before the first. */
static THREAD_LOCAL uint32_t deferrals;
static THREAD_LOCAL int cancel_state;

static THREAD_LOCAL bool spins_briefly;

/* The leaf locks that this thread holds or is about to, outermost first. Unused entries are NULL.
 */
static THREAD_LOCAL struct lock *volatile leaves[8];
static THREAD_LOCAL volatile uint32_t leaf_count;

static struct lock_user users[256];
static pthread_key_t user_key;
static atomic_bool bias_allowed, cancellation_expected;

void lock_init_for_engine(struct lock *lock, uint32_t index)
{
    *lock =
        (struct lock){.slot = (uint8_t)index, .defers_cancellation = true, .may_be_biased = true};
}

void lock_init_leaf(struct lock *lock)
{
    *lock = (struct lock)LOCK_LEAF_INITIALIZER;
}

void lock_init_for_batch(struct lock *lock)
{
    static atomic_uint made;
    uint32_t slot = LOCK_ENGINE_SLOTS + made++ % (LOCK_SLOTS - LOCK_ENGINE_SLOTS);
    *lock = (struct lock){.slot = (uint8_t)slot, .may_be_biased = true};
}

/* System calls are made directly here, so that none is a cancellation point or changes errno. */
static long call(long number, uintptr_t first, uintptr_t second, uintptr_t third)
{
    int saved_errno = errno;
    long result = syscall(number, first, second, third, NULL);
    errno = saved_errno;
    return result;
}

static void sleep_for(uint64_t time)
{
    call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0,
         (uintptr_t) & (struct timespec){.tv_nsec = (long)time});
}

/* The next thread to take the place inherits any bias with it, which is harmless. */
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

void lock_spin_briefly(void)
{
    spins_briefly = true;
}

static unsigned spin_limit(void)
{
    return spins_briefly ? BRIEF_SPINS : SPINS;
}

static bool try_word(struct lock *lock, uint32_t value)
{
    uint32_t word = 0;
    return atomic_load_explicit(&lock->word, memory_order_relaxed) == 0 &&
           atomic_compare_exchange_strong(&lock->word, &word, value);
}

/* Returns whether a millisecond has passed in which the word was not released. */
static bool sleep_on(struct lock *lock, uint32_t word, bool briefly)
{
    int saved_errno = errno;
    const struct timespec *limit = briefly ? &(struct timespec){.tv_nsec = MILLISECOND} : NULL;
    bool timed_out =
        syscall(SYS_futex, &lock->word, FUTEX_WAIT_PRIVATE, word, limit) != 0 && errno == ETIMEDOUT;
    errno = saved_errno;
    return timed_out;
}

/* Gives up once one holder has kept the word for `timeout`, which may be NEVER. A thread that has
 * slept cannot know whether others still do, so it leaves the bit set. */
static bool wait_for_word(struct lock *lock, uint64_t timeout)
{
    uint64_t waited = 0;
    for (uint32_t value = (uint32_t)system_thread_id(); waited < timeout; value |= SLEEPERS) {
        for (unsigned spins = 0; spins < spin_limit(); spins++) {
            if (try_word(lock, value))
                return true;
            cpu_relax();
        }
        uint32_t word = atomic_load(&lock->word);
        if (word && atomic_compare_exchange_strong(&lock->word, &word, word | SLEEPERS))
            waited = sleep_on(lock, word | SLEEPERS, timeout != NEVER) ? waited + MILLISECOND : 0;
    }
    return false;
}

static void free_word(struct lock *lock)
{
    if (atomic_exchange(&lock->word, 0) & SLEEPERS)
        call(SYS_futex, (uintptr_t)&lock->word, FUTEX_WAKE_PRIVATE, 1);
}

/* With the word held: ends any bias. Returns whether the thread that had it is outside. */
static bool end_bias(struct lock *lock)
{
    struct lock_user *biased = atomic_load_explicit(&lock->bias, memory_order_relaxed);
    if (unlikely(biased)) {
        lock->leaving = biased;
        atomic_store(&lock->bias, NULL);
        /* If a sandbox has come to deny the call, time drains the other core's stores as surely. */
        if (biased != lock_user &&
            call(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
            bias_allowed = false;
            sleep_for(MILLISECOND);
        }
    }
    if (unlikely(lock->leaving) && atomic_load(&lock->leaving->inside[lock->slot]) != lock)
        lock->leaving = NULL;
    return !lock->leaving;
}

static bool wait_for_bias(struct lock *lock, uint64_t timeout)
{
    for (uint64_t spins = 0; !end_bias(lock); spins++) {
        if (spins * BIAS_NAP >= timeout)
            return false;
        if (spins < spin_limit())
            cpu_relax();
        else
            sleep_for(BIAS_NAP);
    }
    return true;
}

static void enter(struct lock *lock)
{
    uint32_t self = (uint32_t)system_thread_id();
    if (__tsan_acquire)
        __tsan_acquire(lock);
    if (lock->defers_cancellation && deferrals++ == 0) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
        ordering_hide_accesses();
    }
    lock->streak = lock->last_holder == self ? lock->streak + 1 : 0;
    lock->last_holder = self;
}

bool lock_is_held(const struct lock *lock)
{
    uint32_t word = atomic_load_explicit(&lock->word, memory_order_relaxed);
    return lock_is_held_by_bias(lock) || (word & ~SLEEPERS) == (uint32_t)system_thread_id();
}

static bool is_leaf(const struct lock *lock)
{
    return !lock->may_be_biased;
}

OUT_OF_LINE void lock_acquire_word(struct lock *lock)
{
    if (unlikely(lock_is_held(lock))) {
        lock->nesting++;
        return;
    }
    if (is_leaf(lock))
        leaves[leaf_count++ % ARRAY_SIZE(leaves)] = lock;
    wait_for_word(lock, NEVER);
    wait_for_bias(lock, NEVER);
    enter(lock);
}

/* Leaves for a thread that has entered by its bias, if there is one. That thread writes its slot
 * again only once it is empty, and a thread that ends the bias sets `leaving` first. */
static bool leave_for_other_thread(struct lock *lock)
{
    struct lock_user *user = atomic_load(&lock->bias);
    user = user ? user : lock->leaving;
    if (user)
        atomic_store(&user->inside[lock->slot], NULL);
    return user;
}

OUT_OF_LINE void lock_release_word(struct lock *lock)
{
    bool deferred = lock->defers_cancellation, leaf = is_leaf(lock);
    /* Whoever takes the word ends the bias before it enters. */
    if (!deferred && unlikely(leave_for_other_thread(lock)))
        return;
    if (unlikely(lock->streak >= STREAK_FOR_BIAS) && lock->may_be_biased && bias_allowed &&
        !(deferred && cancellation_expected)) {
        lock->streak = 0;
        take_a_place();
        atomic_store(&lock->bias, lock_user);
    }
    if (__tsan_release)
        __tsan_release(lock);
    free_word(lock);
    if (leaf && leaf_count > 0) {
        leaves[(leaf_count - 1) % ARRAY_SIZE(leaves)] = NULL;
        leaf_count--;
    }
    if (deferred && deferrals > 0 && --deferrals == 0) {
        ordering_show_accesses();
        pthread_setcancelstate(cancel_state, NULL);
    }
}

int32_t lock_holder(const struct lock *lock)
{
    return (int32_t)(atomic_load(&lock->word) & ~SLEEPERS);
}

bool lock_acquire_within(struct lock *lock, uint64_t timeout)
{
    if (lock_enter_by_bias(lock))
        return true;
    if (lock_is_held(lock) ||
        !(try_word(lock, (uint32_t)system_thread_id()) || wait_for_word(lock, timeout)))
        return false;
    if (!wait_for_bias(lock, timeout)) {
        free_word(lock);
        return false;
    }
    enter(lock);
    return true;
}

uint32_t lock_abandon(struct lock *lock)
{
    uint32_t times = 0;
    for (; lock_is_held(lock); times++)
        lock_release(lock);
    return times;
}

void locks_abandon_leaves(void)
{
    for (size_t i = ARRAY_SIZE(leaves); i-- > 0; leaves[i] = NULL)
        if (leaves[i])
            lock_abandon(leaves[i]);
    leaf_count = 0;
}

void lock_allow_bias(void)
{
    static bool has_key;
    has_key = has_key || pthread_key_create(&user_key, give_place_back) == 0;
    bias_allowed = has_key && !__tsan_acquire &&
                   call(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void lock_expect_cancellation(void)
{
    cancellation_expected = true;
}

void lock_end_bias(struct lock *lock)
{
    lock_acquire_word(lock);
    lock_release(lock);
}

void locks_after_fork(void)
{
    for (struct lock_user *user = users; user < users + ARRAY_SIZE(users); user++)
        if (user != lock_user && user->taken)
            *user = (struct lock_user){.taken = false};
}

void lock_reset_after_fork(struct lock *lock)
{
    /* The word has the id that the thread had in the parent, or that of a thread that is gone. */
    lock->nesting = 0;
    lock_release(lock);
    lock->word = 0;
    lock->bias = lock->leaving = NULL;
}
