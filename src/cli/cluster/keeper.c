/* The life of the keeper: it builds the cluster, starts the command, and serves until that ends. */
#include "cli/cluster/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cluster/member.h"
#include "cli/command.h"
#include "cli/program.h"
#include "cli/run.h"
#include "cli/signals.h"
#include "os/system.h"

/* The function that starts a program is told nothing else. */
static struct {
    const struct keeper *keeper;
    bool interactive;
} first_host;

/* A shell cannot name a process group outside the cluster, so it gets one of its own. */
static void take_terminal(void)
{
    if (tcgetpgrp(STDIN_FILENO) != getpgrp())
        return;
    sighandler_t before = signal(SIGTTOU, SIG_IGN);
    setpgid(0, 0);
    tcsetpgrp(STDIN_FILENO, getpgrp());
    signal(SIGTTOU, before);
}

static int start_on_first_host(const char *path, char **argv)
{
    if (member_save_environment() || member_enter(&first_host.keeper->plan, 1))
        return fail(EXIT_CANNOT_RUN);
    /* Asked after entering, so that a crash finds this process unless this process sees it. */
    if (first_host.keeper->state->crashed[1])
        raise(SIGKILL);
    if (first_host.interactive)
        take_terminal();
    return program_become(path, argv);
}

/* With --strict, the supervisor stays outside the hosts, where no crash reaches it. */
static pid_t start_command(const struct keeper *keeper, const struct launch *launch,
                           const struct signal_state *signals)
{
    pid_t child = fork();
    if (child != 0)
        return child < 0 ? refuse_errno("starting the command") : child;
    signals_restore(signals);
    first_host.keeper = keeper;
    first_host.interactive = launch->interactive;
    _exit(privilege_reduce() ? fail(EXIT_CANNOT_RUN)
                             : run_program(launch->settings, start_on_first_host, launch->argv));
}

static int listen_for_faults(void)
{
    const struct sockaddr_un address = {AF_UNIX, KEEPER_SOCKET};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) != 0 ||
        chmod(KEEPER_SOCKET, 0600) != 0 || listen(fd, SOMAXCONN) != 0)
        return refuse_errno("making " KEEPER_SOCKET);
    return fd;
}

static void take_faults(struct keeper *keeper, int listener)
{
    static struct fault_rules rules;
    char text[FAULT_MAX_RULES * (FAULT_TEXT_SIZE + 1)] = "";
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 10},
               sizeof(struct timeval));
    if (recv(fd, text, sizeof(text) - 1, 0) > 0) {
        bool failed =
            fault_rules_parse(&rules, text) || outages_add(keeper, &rules) || outages_apply(keeper);
        const char *answer = failed ? cause_text() : "";
        send(fd, answer, strlen(answer) + 1, MSG_NOSIGNAL);
    }
    close(fd);
}

/* Passes on what comes from outside the cluster, and reaps orphans. Returns whether the command has
 * ended. */
static bool take_signal(int fd, pid_t command, int *status)
{
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD &&
        info.ssi_code <= 0 && info.ssi_pid == 0)
        kill(command, (int)info.ssi_signo);
    for (pid_t ended; (ended = waitpid(-1, status, WNOHANG)) > 0;)
        if (ended == command)
            return true;
    return false;
}

static int serve(struct keeper *keeper, pid_t command, int signals, int listener)
{
    for (int status;;) {
        struct pollfd ready[] = {{.fd = signals, .events = POLLIN},
                                 {.fd = listener, .events = POLLIN}};
        uint64_t wait = keeper->next_change - min_u64(keeper->next_change, system_now());
        const struct timespec timeout = {(time_t)(wait / SECOND), (long)(wait % SECOND)};
        ppoll(ready, ARRAY_SIZE(ready), keeper->next_change == NEVER ? NULL : &timeout, NULL);
        if (ready[0].revents && take_signal(signals, command, &status))
            return status;
        if (ready[1].revents)
            take_faults(keeper, listener);
        if (system_now() >= keeper->next_change && outages_apply(keeper))
            complain("%s", cause_text());
    }
}

/* The files are to have exactly the modes that they are made with. */
static int build(struct keeper *keeper, const struct launch *launch)
{
    mode_t mask = umask(0);
    bool failed = privilege_isolate() || files_make(keeper) || network_open(keeper, 0) ||
                  hosts_make(keeper) || network_make(keeper) || files_publish_plan(keeper) ||
                  outages_add(keeper, launch->rules) || outages_apply(keeper);
    umask(mask);
    return failed ? -EINVAL : listen_for_faults();
}

/* Returns a wait status. */
static int keep(struct keeper *keeper, const struct launch *launch,
                const struct signal_state *signals)
{
    int listener = build(keeper, launch);
    int signal_fd = listener < 0 ? listener : signalfd(-1, &signals->forwarded, SFD_CLOEXEC);
    if (listener >= 0 && signal_fd < 0)
        refuse_errno("signalfd");
    pid_t command = signal_fd < 0 ? -1 : start_command(keeper, launch, signals);
    if (command < 0)
        return W_EXITCODE(fail(EXIT_CANNOT_RUN), 0);
    return serve(keeper, command, signal_fd, listener);
}

/* Pid 1 cannot die of the command's signal, so it reports the status through a pipe. That also
 * shows whether its parent died before it could ask to die with it. */
static int run_as_child(struct keeper *keeper, const struct launch *launch)
{
    struct signal_state signals;
    int ends[2], status;
    signals_take(&signals);
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (child < 0)
        return refuse_errno("starting the cluster");
    close(ends[child ? 1 : 0]);
    if (child > 0) {
        int own_status = signals_forward(&signals, child);
        return read(ends[0], &status, sizeof(status)) == sizeof(status) ? status : own_status;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (poll(&(struct pollfd){.fd = ends[1]}, 1, 0) != 0)
        _exit(EXIT_CANNOT_RUN);
    status = keep(keeper, launch, &signals);
    _exit(write(ends[1], &status, sizeof(status)) < 0);
}

/* It ends with _exit, since a sanitizer's last check needs a child, and there can be no more. */
void keeper_run(struct keeper *keeper, const struct launch *launch)
{
    fflush(NULL);
    bool had_terminal = tcgetpgrp(STDIN_FILENO) == getpgrp();
    int status = privilege_gain();
    if (status == 0)
        status = run_as_child(keeper, launch);
    signal(SIGTTOU, SIG_IGN);
    /* A shell in the cluster may have left the terminal to a group that is gone. */
    if (had_terminal && kill(-tcgetpgrp(STDIN_FILENO), 0) != 0)
        tcsetpgrp(STDIN_FILENO, getpgrp());
    _exit(status < 0 ? fail(EXIT_CANNOT_RUN) : status_pass_on(status));
}
