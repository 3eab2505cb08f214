/* The variables that give a program the device. All of these fail with a cause. */
#pragma once

#include <limits.h>

#include "base/util.h"

/* Sets a variable to `first`, `separator` and `second`; or to one of them, if the other is NULL or
 * empty. */
int environment_join(const char *variable, const char *first, const char *separator,
                     const char *second);

/* Finds the library, at ../lib from this command, so that an installation can be moved. */
int library_find(char path[PATH_MAX]);

/* Whether the loader can be told of the library only through LD_LIBRARY_PATH. */
bool library_needs_search(const char *path);

/* Whether LD_PRELOAD has it. */
bool library_is_preloaded(void);

/* Adds the library to LD_PRELOAD, unless it is there. */
int library_preload(const char *path);
