/* Starting a program with the device, as `run` and `cluster` do. */
#pragma once

#include <limits.h>

#include "os/settings.h"

/* Finds argv[0] and sets the variables. Returns 0, or an exit status after complaining. */
int run_prepare(const struct settings *settings, char **argv, char program[PATH_MAX]);

/* Does that and calls `start`, in a child if the settings need a
 * supervisor. Returns the exit status, unless `start` does not return. */
int run_program(const struct settings *settings, int (*start)(const char *path, char **argv),
                char **argv);
