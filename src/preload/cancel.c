/* pthread_cancel, which must not end a thread inside an engine's lock. */
#include <pthread.h>

#include "device/device.h"
#include "preload/interpose.h"

EXPORT int pthread_cancel(pthread_t thread)
{
    device_expect_cancellation();
    return REAL(pthread_cancel)(thread);
}
