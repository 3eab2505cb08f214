/* The program that `softhca run` is to start: where it is, and whether the library can reach it. */
#pragma once

#include <limits.h>

#define DEFAULT_PATH "/bin:/usr/bin"

/* Searches PATH as a shell does. Fails with a cause: -ENOENT if there is no such file. */
int program_find(const char *name, char path[PATH_MAX]);

/* Fails with a cause if the dynamic loader will not preload into the program. */
int program_check_reach(const char *path);

/* Returns only on failure, with the exit status, and has complained by then. */
int program_become(const char *path, char **argv);

/* The user's shell, or sh if there is none that would run. */
char *program_shell(void);
