#include "cli/signals.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "base/util.h"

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

/* The terminal signals the whole group by itself. What a process sends is meant for the program. */
int signals_forward(const struct signal_state *state, pid_t child)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t info;
        if (sigwaitinfo(&state->forwarded, &info) > 0 && info.si_signo != SIGCHLD &&
            (info.si_code <= 0 || info.si_signo == SIGHUP) && info.si_pid != child)
            kill(child, info.si_signo);
    }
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
