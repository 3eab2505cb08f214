/* The polling of an extended CQ: ibv_start_poll, ibv_next_poll and ibv_wc_read_*. */
#pragma once

#include "frontend/verbs/objects.h"

void cursor_install(struct ibv_cq_ex *cq);

/* Unlocks the engine after either kind of poll, and passes on what the core returned. A provider
 * polls and posts with no system call, so a success leaves errno as the program had it. */
static inline int cursor_end_poll(struct engine *engine, const char *function, int result,
                                  int saved_errno)
{
    if (result == 0)
        engine_unlock_idle(engine);
    else
        engine_unlock(engine);
    errno = saved_errno;
    return likely(result >= 0) ? result : -verbs_fail(function, result);
}
