/* A host's namespaces, and its processes. A thread of the keeper's holds the namespaces, since
 * nothing inside the cluster can kill pid 1. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/cluster/keeper.h"
#include "cli/cluster/member.h"
#include "os/system.h"

#define CGROUPS      "/sys/fs/cgroup"
#define KILL_TIMEOUT (10 * SECOND)

struct birth {
    struct keeper *keeper;
    uint32_t host;
    sem_t done;
    int error;
    char cause[CAUSE_SIZE];
};

static ino_t namespace_of(pid_t thread, const char *kind)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof(path), "/proc/%d/ns/%s", thread, kind);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* /sys lists the interfaces of whoever mounted it. Programs read their limits from the cgroups. */
static int mount_sysfs(void)
{
    char path[64];
    int cgroups = open(CGROUPS, O_PATH | O_CLOEXEC);
    int error = privilege_mount("sysfs", "/sys");
    if (cgroups < 0)
        return error;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", cgroups);
    mount(path, CGROUPS, NULL, MS_BIND | MS_REC, NULL);
    close(cgroups);
    return error;
}

static int become_host(struct keeper *keeper, uint32_t host)
{
    char name[16];
    snprintf(name, sizeof(name), "host%u", host);
    if (unshare(HOST_NAMESPACES) != 0)
        return refuse(errno, "making the namespaces of %s: %s", name,
                      errno == ENOSPC ? "raise the user.max_*_namespaces limits with sysctl"
                                      : strerror(errno));
    if (sethostname(name, strlen(name)) != 0)
        return refuse_errno("naming a host");
    keeper->plan.hosts[host].holder = gettid();
    keeper->plan.hosts[host].network = namespace_of(gettid(), "net");
    int error = mount_sysfs();
    if (!error)
        error = network_open(keeper, host);
    /* A process may enter the namespaces only of a thread that has no more rights than itself. */
    return error ? error : privilege_reduce();
}

static void *hold(void *argument)
{
    struct birth *birth = argument;
    birth->error = become_host(birth->keeper, birth->host);
    snprintf(birth->cause, sizeof(birth->cause), "%s", cause_text());
    sem_post(&birth->done);
    for (;;)
        pause();
    return NULL;
}

int hosts_make(struct keeper *keeper)
{
    keeper->plan.hosts[0].network = namespace_of(getpid(), "net");
    static struct birth birth;
    birth.keeper = keeper;
    sem_init(&birth.done, 0, 0);
    for (birth.host = 1; birth.host <= keeper->plan.host_count; birth.host++) {
        pthread_t thread;
        int error = system_start_thread(&thread, hold, &birth);
        if (error)
            return error;
        while (sem_wait(&birth.done) != 0)
            continue;
        if (birth.error)
            return refuse(-birth.error, "%s", birth.cause);
    }
    return 0;
}

/* A process belongs to the host whose name it has: `top` and `fault` visit other hosts' networks.
 * Returns how many there were. */
static uint32_t signal_all(ino_t names, int number)
{
    uint32_t count = 0;
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 1 && namespace_of(pid, "uts") == names)
            count += kill(pid, number) == 0;
    }
    if (processes)
        closedir(processes);
    return count;
}

/* All stop first, so that none acts on the death of another. */
void hosts_kill(const struct keeper *keeper, uint32_t host)
{
    ino_t names = namespace_of(keeper->plan.hosts[host].holder, "uts");
    if (!names)
        return;
    signal_all(names, SIGSTOP);
    for (uint64_t end = system_now() + KILL_TIMEOUT;
         signal_all(names, SIGKILL) > 0 && system_now() < end;)
        poll(NULL, 0, 1);
}
