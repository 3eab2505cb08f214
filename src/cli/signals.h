/* Standing between a child and whoever started this command, as if the two were one process. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/util.h"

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

/* The same, unless the deadline comes first: then it returns false. */
bool signals_forward_until(const struct signal_state *state, pid_t child, uint64_t deadline,
                           int *status);

/* Takes one of the blocked signals, and returns its number; or -1 by the deadline. */
int signals_await(const struct signal_state *state, uint64_t deadline, siginfo_t *info);

/* Returns the exit status within a wait status, or dies of its signal. */
int status_pass_on(int status);
