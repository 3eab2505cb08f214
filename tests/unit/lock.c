/* An engine's lock, as its bias passes between threads. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#include "os/lock.h"

#define THREADS 3
#define BURSTS  40
#define BURST   5000

static struct lock lock;
static volatile uint64_t total;

static void *add_in_bursts(void *unused)
{
    for (int burst = 0; burst < BURSTS; burst++) {
        for (int i = 0; i < BURST; i++) {
            lock_acquire(&lock);
            total = total + 1;
            lock_release(&lock);
        }
        usleep(10);
    }
    return unused;
}

static void threads_exclude_each_other(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    lock_init_for_engine(&lock, 0);
    lock_allow_bias();
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_in_bursts, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(total, THREADS * BURSTS * BURST);
}

static void only_its_last_release_frees_it(void **state)
{
    (void)state;
    add_in_bursts(NULL);
    lock_acquire(&lock);
    lock_acquire(&lock);
    lock_release(&lock);
    assert_true(lock_is_held(&lock));
    assert_false(lock_acquire_within(&lock, MILLISECOND));
    lock_release(&lock);
    assert_false(lock_is_held(&lock));
    assert_true(lock_acquire_within(&lock, MILLISECOND));
    lock_release(&lock);
}

static void *end_batch(void *batch)
{
    lock_release(batch);
    return NULL;
}

/* As a goroutine does, which may go on in another thread after any call. */
static void another_thread_may_end_a_batch(void **state)
{
    (void)state;
    struct lock batch;
    lock_init_for_batch(&batch);
    for (int round = 0; round < 4; round++) {
        pthread_t thread;
        for (int i = 0; i < round % 2 * BURST; i++) {
            lock_acquire(&batch);
            lock_release(&batch);
        }
        assert_true(lock_acquire_within(&batch, MILLISECOND));
        assert_int_equal(pthread_create(&thread, NULL, end_batch, &batch), 0);
        pthread_join(thread, NULL);
        assert_false(lock_is_held(&batch));
    }
}

static void *be_cancelled_inside(void *unused)
{
    add_in_bursts(NULL);
    lock_expect_cancellation();
    lock_end_bias(&lock);
    lock_acquire(&lock);
    pthread_cancel(pthread_self());
    pthread_testcancel();
    total = 0;
    lock_release(&lock);
    pthread_testcancel();
    return unused;
}

static void cancellation_waits_for_the_release(void **state)
{
    (void)state;
    pthread_t thread;
    void *result;
    assert_int_equal(pthread_create(&thread, NULL, be_cancelled_inside, NULL), 0);
    pthread_join(thread, &result);
    assert_ptr_equal(result, PTHREAD_CANCELED);
    assert_int_equal(total, 0);
    assert_true(lock_acquire_within(&lock, MILLISECOND));
    lock_release(&lock);
}

static void a_thread_that_leaves_frees_the_leaves_that_it_holds(void **state)
{
    (void)state;
    struct lock outer, inner, released;
    lock_init_leaf(&outer);
    lock_init_leaf(&inner);
    lock_init_leaf(&released);
    lock_acquire(&outer);
    lock_acquire(&released);
    lock_release(&released);
    lock_acquire(&inner);
    lock_acquire(&outer);
    /* Forgotten: were it not, this would be freed too. */
    released.word = (uint32_t)lock_holder(&outer);
    locks_abandon_leaves();
    assert_int_equal(lock_holder(&outer), 0);
    assert_int_equal(lock_holder(&inner), 0);
    assert_true(lock_is_held(&released));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_exclude_each_other),
        cmocka_unit_test(only_its_last_release_frees_it),
        cmocka_unit_test(another_thread_may_end_a_batch),
        cmocka_unit_test(cancellation_waits_for_the_release),
        cmocka_unit_test(a_thread_that_leaves_frees_the_leaves_that_it_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
