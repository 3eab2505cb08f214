/* The files that only the cluster has. They are in memory, and go with its last process. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/cluster/keeper.h"
#include "os/address.h"

#define HOSTS_FILE  CLUSTER_FOLDER "/hosts"
#define COVER_FLAGS (MS_NOSUID | MS_NODEV)

/* What cannot be shown again is left out, as if its owner had not started. */
static void show_again(int old_folder, const char *folder, const char *name)
{
    char from[PATH_MAX], to[PATH_MAX], target[PATH_MAX] = "";
    snprintf(from, sizeof(from), "/proc/self/fd/%d/%s", old_folder, name);
    snprintf(to, sizeof(to), "%s/%s", folder, name);
    struct stat status;
    if (readlink(from, target, sizeof(target) - 1) > 0)
        (void)!symlink(target, to);
    else if (stat(from, &status) == 0 &&
             (S_ISDIR(status.st_mode) ? mkdir(to, 0755) : mknod(to, S_IFREG | 0644, 0)) == 0)
        mount(from, to, NULL, MS_BIND | MS_REC, NULL);
}

/* Only root can add to a system's folder, so a new one takes its place and shows the same entries,
 * but for one. Returns false, with errno, if it fails. */
static bool cover(const char *folder, const char *left_out)
{
    DIR *old = opendir(folder);
    if (!old)
        return false;
    bool covered = mount("softhca", folder, "tmpfs", COVER_FLAGS, "mode=755") == 0;
    for (const struct dirent *entry; covered && (entry = readdir(old));)
        if (strcmp(entry->d_name, left_out) != 0)
            show_again(dirfd(old), folder, entry->d_name);
    closedir(old);
    return covered;
}

/* The name service's cache is left out, since it would answer from the outer /etc/hosts. */
static int make_folder(void)
{
    if (!cover("/run", "nscd") || mkdir(CLUSTER_FOLDER, 0755) || mkdir(CLUSTER_BIN, 0755) ||
        mkdir(CLUSTER_SCRATCH, 0777))
        return refuse_errno("making " CLUSTER_FOLDER);
    return 0;
}

/* Launchers look for `ssh`, which can reach nothing here. Under that name this command is `on`. */
static int link_commands(void)
{
    char command[PATH_MAX];
    if (!realpath("/proc/self/exe", command) || symlink(command, CLUSTER_BIN "/softhca") ||
        symlink(command, CLUSTER_BIN "/ssh"))
        return refuse_errno("linking this command into " CLUSTER_BIN);
    return 0;
}

/* A name has one address, since a client would try IPv6 first where servers listen on IPv4. */
static void print_host(FILE *file, const struct cluster_plan *plan, uint32_t host)
{
    for (uint32_t rail = 0; rail < cluster_rail_count(plan); rail++) {
        char suffix[16] = "";
        if (rail > 0)
            snprintf(suffix, sizeof(suffix), "-eth%u", rail);
        const struct in6_addr ipv4 = cluster_address(plan, host, rail, AF_INET),
                              ipv6 = cluster_address(plan, host, rail, AF_INET6);
        fprintf(file, "%s host%u%s\n", address_format(&ipv4).text, host, suffix);
        fprintf(file, "%s host%u%s-ip6\n", address_format(&ipv6).text, host, suffix);
    }
}

/* A minimal system has no file to mount over. The cover takes no new files, which would be lost. */
static bool replace_hosts_file(void)
{
    if (access("/etc/hosts", F_OK) == 0)
        return mount(HOSTS_FILE, "/etc/hosts", NULL, MS_BIND, NULL) == 0;
    return cover("/etc", "hosts") && symlink(HOSTS_FILE, "/etc/hosts") == 0 &&
           mount(NULL, "/etc", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | COVER_FLAGS, NULL) == 0;
}

static int name_hosts(const struct cluster_plan *plan)
{
    FILE *file = fdopen(open(HOSTS_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0644), "w");
    if (!file)
        return refuse_errno("making " HOSTS_FILE);
    fputs("127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n", file);
    for (uint32_t host = 1; host <= plan->host_count; host++)
        print_host(file, plan, host);
    if (fclose(file) || !replace_hosts_file())
        return refuse_errno("giving the cluster its own /etc/hosts");
    return 0;
}

/* A cluster of root's has processes of other users too. */
static int share_state(struct keeper *keeper)
{
    int fd = open(CLUSTER_STATE, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return refuse_errno("making " CLUSTER_STATE);
    size_t size = sizeof(*keeper->state);
    keeper->state = ftruncate(fd, (off_t)size)
                        ? MAP_FAILED
                        : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = keeper->state == MAP_FAILED ? refuse_errno("mapping " CLUSTER_STATE) : 0;
    close(fd);
    return error;
}

int files_make(struct keeper *keeper)
{
    int error = make_folder();
    if (!error)
        error = link_commands();
    if (!error)
        error = name_hosts(&keeper->plan);
    return error ? error : share_state(keeper);
}

int files_publish_plan(const struct keeper *keeper)
{
    int fd = open(CLUSTER_PLAN, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
    bool written = write(fd, &keeper->plan, sizeof(keeper->plan)) == sizeof(keeper->plan);
    int error = written ? 0 : refuse_errno("writing " CLUSTER_PLAN);
    close(fd);
    return error;
}
