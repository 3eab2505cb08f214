#include "preload/emulated_call.h"

#include <pthread.h>

#include "diagnostics/explain.h"
#include "preload/interpose.h"

static void let_go(void *file)
{
    emulated_put(file);
}

static ssize_t perform(const struct emulated_file *file, const struct emulated_call *call)
{
    int error = file->operations->serves_children ? 0 : emulated_check_opener(file->opener);
    if (!error)
        return call->perform(file, call);
    explain("a call on descriptor %d failed with EACCES", call->fd);
    return error;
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
    call->result = perform(file, call);
    pthread_cleanup_pop(true);
    errno = saved_errno;
    if (call->result < 0)
        call->result = libc_result((int)call->result);
    return true;
}
