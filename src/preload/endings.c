/* The calls that can end a thread's work in the middle of a verb. */
#include <pthread.h>
#include <stdlib.h>

#include "device/device.h"
#include "preload/interpose.h"

/* A signal handler may call this. The verb that it interrupted will never go on, and the program's
 * exit handlers may wait for threads that need that verb's lock. */
EXPORT void exit(int status)
{
    device_abandon_calls();
    REAL(exit)(status);
    __builtin_unreachable();
}

/* It must not end a thread inside an engine's lock. */
EXPORT int pthread_cancel(pthread_t thread)
{
    device_expect_cancellation();
    return REAL(pthread_cancel)(thread);
}
