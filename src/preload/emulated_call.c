#include "preload/emulated_call.h"

#include <pthread.h>

#include "preload/interpose.h"

static void let_go(void *file)
{
    emulated_put(file);
}

OUT_OF_LINE bool emulated_call_serve(struct emulated_call *call)
{
    struct emulated_file *file = emulated_get(call->fd);
    if (!file)
        return false;
    if (!call->is_served(file->operations, call)) {
        emulated_put(file);
        return false;
    }
    int saved_errno = errno;
    /* Programs cancel the thread that waits for events. */
    pthread_cleanup_push(let_go, file);
    call->result = call->perform(file, call);
    pthread_cleanup_pop(true);
    errno = saved_errno;
    if (call->result < 0)
        call->result = libc_result((int)call->result);
    return true;
}
