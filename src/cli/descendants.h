/* The processes below this command, and ending them. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Keeps orphans below this process, which then has to reap them. Call it before the fork. */
void descendants_keep(void);

bool is_descendant(pid_t pid);

/* Gives them SIGTERM and `grace` to end, unless that is 0. Then kills and reaps the rest.
 * `child` is the first of them, or 0 if that has been reaped. */
void descendants_end(pid_t child, uint64_t grace);
