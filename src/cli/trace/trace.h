/* The file of --trace, in the Trace Event format. It is valid JSON from the start of the run, and
 * gets its events at the end. Runs that overlap in time add to one file. Failures have a cause. */
#pragma once

#include "cli/journals.h"

/* Returns a descriptor, which is to stay open until this process ends. */
int trace_open(const char *path);

int trace_write(int fd, const struct journals *journals);
