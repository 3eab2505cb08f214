#include "cli/sweep/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/command.h"
#include "cli/descendants.h"
#include "cli/program.h"
#include "cli/why/why.h"
#include "os/system.h"

/* How long the others may take to end, or to crash, once the program has exited. */
#define AFTERMATH (300 * MILLISECOND)

#define TRACING (PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL)

static _Noreturn void become_program(const struct trial *trial, int gate)
{
    char byte;
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    signals_restore(trial->signals);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* A script that signals its whole group must not reach this command. */
    setpgid(0, 0);
    if (dup2(nothing, STDIN_FILENO) < 0 || dup2(fileno(trial->output), STDOUT_FILENO) < 0 ||
        dup2(STDOUT_FILENO, STDERR_FILENO) < 0 || read(gate, &byte, 1) != 1)
        _exit(EXIT_CANNOT_RUN);
    _exit(program_become(trial->path, trial->argv));
}

/* Returns the child, or a negative errno. */
static pid_t start(const struct trial *trial)
{
    int gate[2];
    rewind(trial->output);
    if (ftruncate(fileno(trial->output), 0) != 0 || pipe2(gate, O_CLOEXEC) != 0)
        return refuse_errno("starting the program");
    pid_t child = fork();
    if (child == 0) {
        close(gate[1]);
        become_program(trial, gate[0]);
    }
    int error = child < 0 ? refuse_errno("starting the program") : 0;
    if (!error && (ptrace(PTRACE_SEIZE, child, 0, TRACING) != 0 || write(gate[1], "", 1) != 1))
        error = refuse_errno("tracing the program, which a sweep needs to see its crashes,");
    close(gate[0]);
    close(gate[1]);
    if (error && child > 0)
        waitpid(child, NULL, 0);
    return error ? error : child;
}

static void resume(pid_t pid, int status)
{
    int event = status >> 16, number = WSTOPSIG(status);
    if (event == PTRACE_EVENT_STOP && number != SIGTRAP)
        ptrace(PTRACE_LISTEN, pid, 0, 0);
    else
        ptrace(PTRACE_CONT, pid, 0, (long)(event ? 0 : number));
}

/* The other signals are how programs end each other. */
static bool is_crash(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGFPE ||
           number == SIGILL || number == SIGTRAP || number == SIGSYS;
}

/* Returns the child, or 0 once that has been reaped. */
static pid_t watch(struct trial *trial, pid_t child)
{
    uint64_t begun = system_now(), deadline = begun + trial->timeout;
    for (trial->ending = ENDING_HANG; system_now() < deadline;) {
        int status = 0;
        siginfo_t info;
        pid_t pid = waitpid(-1, &status, WNOHANG | __WALL);
        int number = pid == 0 ? signals_await(trial->signals, deadline, &info) : 0;
        bool signalled = pid > 0 && WIFSIGNALED(status);
        if (pid < 0)
            break;
        if (number > 0 && number != SIGCHLD) {
            trial->ending = ENDING_INTERRUPT;
            trial->number = number;
            break;
        }
        if (pid > 0 && WIFSTOPPED(status)) {
            resume(pid, status);
        } else if (signalled && is_crash(WTERMSIG(status))) {
            trial->ending = ENDING_CRASH;
            trial->number = WTERMSIG(status);
            return pid == child ? 0 : child;
        } else if (pid > 0 && pid == child) {
            trial->ending = ENDING_EXIT;
            trial->number = signalled ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
            trial->duration = system_now() - begun;
            deadline = system_now() + AFTERMATH;
            child = 0;
        }
    }
    return child;
}

int trial_run(struct trial *trial)
{
    trial->why = NULL;
    pid_t child = start(trial);
    if (child < 0)
        return child;
    child = watch(trial, child);
    size_t size;
    FILE *why = trial->ending == ENDING_HANG ? open_memstream(&trial->why, &size) : NULL;
    if (why) {
        why_explain_descendants(trial->fabric, why);
        fclose(why);
    }
    descendants_end(child, 0);
    return 0;
}
