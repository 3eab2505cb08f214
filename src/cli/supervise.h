/* `softhca run` as the parent of the program, for the options that act once it has ended. */
#pragma once

#include "os/settings.h"

bool settings_need_supervisor(const struct settings *settings);

/* Calls `start` in a child, which exits with the result if it returns. Returns the run's exit
 * status, or dies of the signal that the program died of. */
int supervise(const struct settings *settings, int (*start)(const char *path, char **argv),
              const char *path, char **argv);
