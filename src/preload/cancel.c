/* pthread_cancel, which must not end a thread inside the adapter's lock. */
#include <pthread.h>

#include "os/lock.h"
#include "preload/interpose.h"

EXPORT int pthread_cancel(pthread_t thread)
{
    lock_end_biases();
    return REAL(pthread_cancel)(thread);
}
