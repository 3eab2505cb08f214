/* The user namespace that lets an ordinary user make the others, and why a system may deny it. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/cluster/keeper.h"
#include "os/system.h"

#define DOCKER_REMEDY                                                                              \
    "give `docker run` the options --security-opt seccomp=unconfined --security-opt "              \
    "apparmor=unconfined --security-opt systempaths=unconfined"

static bool has_user_namespace;

static bool sysctl_is(const char *name, int value)
{
    char path[PATH_MAX], text[32] = "";
    snprintf(path, sizeof(path), "/proc/sys/%s", name);
    FILE *file = fopen(path, "re");
    bool found = file && fgets(text, sizeof(text), file);
    if (file)
        fclose(file);
    return found && strtol(text, NULL, 10) == value;
}

static const char *why_denied(int error)
{
    if (sysctl_is("user/max_user_namespaces", 0))
        return "they are turned off; run `sudo sysctl user.max_user_namespaces=15000`";
    if (error == ENOSPC)
        return "this user has too many, or they nest too deeply; raise the user.max_*_namespaces "
               "limits with sysctl";
    if (sysctl_is("kernel/unprivileged_userns_clone", 0))
        return "only root may make them; run `sudo sysctl kernel.unprivileged_userns_clone=1`";
    if (sysctl_is("kernel/apparmor_restrict_unprivileged_userns", 1))
        return "AppArmor restricts them; run `sudo sysctl "
               "kernel.apparmor_restrict_unprivileged_userns=0`";
    if (prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0)
        return "a seccomp filter forbids them, as Docker's default one does; " DOCKER_REMEDY;
    if (error == EINVAL)
        return "this kernel is built without them; use one with CONFIG_USER_NS";
    return "a chroot or a security policy forbids them; run it outside, or as root";
}

static int refuse_namespaces(void)
{
    int error = errno;
    return refuse(error, "a cluster needs user namespaces (%s): %s", strerror(error),
                  why_denied(error));
}

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) >= 0;
    if (fd >= 0)
        close(fd);
    return written;
}

static bool map_to_itself(const char *path, unsigned id)
{
    char line[32];
    snprintf(line, sizeof(line), "%u %u 1\n", id, id);
    return write_file(path, line);
}

/* Root does without a user namespace if it can, and so stays able to become other users. */
int privilege_gain(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();
    if (user == 0 && unshare(CLONE_NEWPID) == 0)
        return 0;
    has_user_namespace = true;
    if (unshare(CLONE_NEWUSER | CLONE_NEWPID) != 0 || !write_file("/proc/self/setgroups", "deny") ||
        !map_to_itself("/proc/self/uid_map", user) || !map_to_itself("/proc/self/gid_map", group))
        return refuse_namespaces();
    return 0;
}

/* These count only within the cluster's namespaces, and none of them opens a file. */
int privilege_reduce(void)
{
    static const int kept[] = {CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_NET_ADMIN, CAP_NET_RAW};
    if (!has_user_namespace || geteuid() == 0)
        return 0;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        sets[0].effective = sets[0].inheritable = sets[0].permitted |= CAP_TO_MASK(kept[i]);
    long failed = syscall(SYS_capset, &header, sets);
    for (size_t i = 0; i < ARRAY_SIZE(kept) && !failed; i++)
        failed = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, kept[i], 0, 0);
    return failed ? refuse_errno("keeping the right to enter the cluster's hosts") : 0;
}

/* Linux allows the new mount only if it shows and permits no more than the old one. */
int privilege_mount(const char *type, const char *path)
{
    struct statvfs old = {0};
    statvfs(path, &old);
    unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    flags |= old.f_flag & (ST_RDONLY | ST_NOATIME | ST_NODIRATIME);
    flags |= old.f_flag & (ST_RELATIME | ST_NOATIME) ? 0 : MS_STRICTATIME;
    if (mount(type, path, type, flags, NULL) == 0)
        return 0;
    if (errno != EPERM && errno != EACCES)
        return refuse(errno, "a cluster needs its own %s: %s", path, strerror(errno));
    if (sysctl_is("kernel/apparmor_restrict_unprivileged_userns", 1))
        return refuse_namespaces();
    return refuse(EPERM,
                  "a cluster needs its own %s, which is denied where a container hides parts of "
                  "it: " DOCKER_REMEDY,
                  path);
}

/* Programs name files in /tmp and /dev/shm after their host and pid, so two clusters must not count
 * from the same number. Every system allows pids up to 32767. */
static void scatter_pids(void)
{
    char last[16];
    snprintf(last, sizeof(last), "%u", 1000 + (unsigned)(system_random() % 29000));
    write_file("/proc/sys/kernel/ns_last_pid", last);
}

int privilege_isolate(void)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET) != 0)
        return refuse_namespaces();
    if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0)
        return refuse(errno, "a cluster needs mounts of its own (%s): in a container, %s",
                      strerror(errno), DOCKER_REMEDY);
    int error = privilege_mount("proc", "/proc");
    if (!error)
        scatter_pids();
    return error;
}

static _Noreturn void try_and_report(int report)
{
    int error = privilege_gain();
    pid_t first = error ? 0 : fork();
    if (first > 0)
        waitpid(first, NULL, 0);
    else if (error || (first < 0 && refuse_errno("fork")) || privilege_isolate() ||
             privilege_mount("sysfs", "/sys"))
        (void)!write(report, cause_text(), strlen(cause_text()));
    _exit(EXIT_SUCCESS);
}

int privilege_try(void)
{
    char cause[CAUSE_SIZE] = "";
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return refuse_errno("pipe");
    pid_t child = fork();
    if (child == 0)
        try_and_report(ends[1]);
    close(ends[1]);
    ssize_t length = read(ends[0], cause, sizeof(cause) - 1);
    close(ends[0]);
    if (child < 0 || (waitpid(child, &status, 0) == child && status != 0))
        return refuse(EPERM, "a cluster needs user namespaces: %s", why_denied(EPERM));
    return length > 0 ? refuse(EPERM, "%s", cause) : 0;
}
