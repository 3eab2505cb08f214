#include "cli/signals.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "os/system.h"

void signals_take(struct signal_state *state)
{
    static const int forwarded[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                    SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};
    sigemptyset(&state->forwarded);
    for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++)
        sigaddset(&state->forwarded, forwarded[i]);
    sigprocmask(SIG_BLOCK, &state->forwarded, &state->blocked_before);
    /* If it were ignored, the child's status would be lost. */
    state->child_handler = signal(SIGCHLD, SIG_DFL);
}

void signals_restore(const struct signal_state *state)
{
    signal(SIGCHLD, state->child_handler);
    sigprocmask(SIG_SETMASK, &state->blocked_before, NULL);
}

int signals_await(const struct signal_state *state, uint64_t deadline, siginfo_t *info)
{
    uint64_t left = deadline - min_u64(deadline, system_now());
    const struct timespec wait = {(time_t)(left / SECOND), (long)(left % SECOND)};
    return sigtimedwait(&state->forwarded, info, deadline == NEVER ? NULL : &wait);
}

/* The terminal signals the whole group by itself. What a process sends is meant for the program. */
bool signals_forward_until(const struct signal_state *state, pid_t child, uint64_t deadline,
                           int *status)
{
    for (;;) {
        /* With a deadline this is a subreaper, and has orphans to reap too. */
        pid_t ended = waitpid(deadline == NEVER ? child : -1, status, WNOHANG);
        if (ended == child || ended < 0)
            return true;
        if (system_now() >= deadline)
            return false;
        siginfo_t info;
        if (ended == 0 && signals_await(state, deadline, &info) > 0 && info.si_signo != SIGCHLD &&
            (info.si_code <= 0 || info.si_signo == SIGHUP) && info.si_pid != child)
            kill(child, info.si_signo);
    }
}

int signals_forward(const struct signal_state *state, pid_t child)
{
    int status = 0;
    signals_forward_until(state, child, NEVER, &status);
    return status;
}

int status_pass_on(int status)
{
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    int number = WTERMSIG(status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    return 128 + number;
}
