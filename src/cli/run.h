/* Starting a program with the device, as `run` and `cluster` do. */
#pragma once

#include "os/settings.h"

/* Finds argv[0], sets the variables, and calls `start`, in a child if the settings need a
 * supervisor. Returns the exit status, unless `start` does not return. */
int run_program(const struct settings *settings, int (*start)(const char *path, char **argv),
                char **argv);
