/* Standing between a child and whoever started this command, as if the two were one process. */
#pragma once

#include <signal.h>
#include <sys/types.h>

struct signal_state {
    sigset_t forwarded, blocked_before;
    sighandler_t child_handler;
};

/* Before the fork: blocks the signals that are to be passed on, and SIGCHLD. */
void signals_take(struct signal_state *state);

/* In the child. */
void signals_restore(const struct signal_state *state);

/* In the parent. Returns the child's wait status. */
int signals_forward(const struct signal_state *state, pid_t child);

/* Returns the exit status within a wait status, or dies of its signal. */
int status_pass_on(int status);
