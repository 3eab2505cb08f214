/* One run of the program in a sweep. Its processes are traced, since only their own parents would
 * otherwise hear of a crash, and a shell or a launcher does not pass that on. */
#pragma once

#include <stdio.h>

#include "cli/signals.h"

enum ending {
    ENDING_EXIT,
    ENDING_CRASH,
    ENDING_HANG,
    ENDING_INTERRUPT, /* This command has had a signal. */
};

struct trial {
    const char *path, *fabric;
    char **argv;
    const struct signal_state *signals;
    uint64_t timeout;
    FILE *output; /* Gets the program's, and is emptied first. */

    enum ending ending;
    int number; /* The exit status, or the signal. */
    uint64_t duration;
    char *why; /* After a hang: what it waited for, to be freed; or NULL. */
};

/* Leaves no process behind. Fails with a cause if the program cannot be started and traced. */
int trial_run(struct trial *trial);
