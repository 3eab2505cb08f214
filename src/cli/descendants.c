#include "cli/descendants.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/system.h"

#define MOST_GENERATIONS 4096
/* A process of another user, or one that the kernel holds, may never end. */
#define PATIENCE (5 * SECOND)

void descendants_keep(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static pid_t parent_of(pid_t pid)
{
    char status[512];
    const char *name_end = system_read_thread_file(pid, pid, "stat", status, sizeof(status))
                               ? strrchr(status, ')')
                               : NULL;
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* Otherwise the numbers in /proc are of another pid namespace. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool is_descendant(pid_t pid)
{
    for (int i = 0; i < MOST_GENERATIONS && pid > 0; i++)
        if ((pid = parent_of(pid)) == getpid())
            return true;
    return false;
}

static void signal_all(int number)
{
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (is_descendant(pid))
            kill(pid, number);
    }
    if (folder)
        closedir(folder);
}

/* Returns whether any is left. */
static bool reap(void)
{
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    return pid == 0 || errno != ECHILD;
}

void descendants_end(pid_t child, uint64_t grace)
{
    if (!proc_is_ours()) {
        if (child > 0 && kill(child, SIGKILL) == 0)
            waitpid(child, NULL, 0);
        return;
    }
    if (grace) {
        signal_all(SIGTERM);
        signal_all(SIGCONT);
    }
    for (uint64_t start = system_now(); reap() && system_now() - start < grace + PATIENCE;) {
        if (system_now() - start >= grace)
            signal_all(SIGKILL);
        poll(NULL, 0, 2);
    }
}
