/* Whether a thread of another process is still inside process_vm_readv or process_vm_writev. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Start with zeros, and keep it from one question to the next. */
struct copier {
    pid_t thread;
    uint64_t user_ticks; /* Its time outside the kernel when it was first seen. */
};

/* Whether /proc shows this pid namespace's threads, and what calls they are in. */
bool copiers_are_visible(void);

/* False once the thread is known to have been outside such a call since the first question: it is
 * gone, stopped, frozen, asleep somewhere else, or has been running the program's code. */
bool copier_may_be_inside(struct copier *copier, pid_t pid, pid_t thread);
