#include "cli/cluster/member.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/environment.h"
#include "os/address.h"

#define ENVIRONMENT_FILE CLUSTER_FOLDER "/environment"
#define VARIABLE_PREFIX  "SOFTHCA_"

/* Only /etc/hosts can answer, since the cluster reaches no name server. */
static uint32_t look_up(const struct cluster *cluster, const char *name)
{
    struct addrinfo *found;
    if (getaddrinfo(name, NULL, NULL, &found) != 0)
        return 0;
    const struct in6_addr ip = address_ip((const void *)found->ai_addr);
    freeaddrinfo(found);
    return address_is_loopback(&ip) ? cluster->host : cluster_find_address(cluster->plan, &ip).host;
}

int member_find_host(const struct cluster *cluster, const char *name, uint32_t *host)
{
    if (!cluster->plan)
        return cluster_check_host(NULL, 0);
    if (cluster_parse_host(name, host) == 0)
        return cluster_check_host(cluster->plan, *host);
    *host = look_up(cluster, name);
    return *host ? 0
                 : refuse(EINVAL, "there is no host \"%s\": this cluster has host1 to host%u", name,
                          cluster->plan->host_count);
}

bool member_is_in(const struct cluster *cluster)
{
    struct stat own;
    return cluster->host || (cluster->plan && stat("/proc/thread-self/ns/net", &own) == 0 &&
                             own.st_ino == cluster->plan->hosts[0].network);
}

static int join(const struct cluster_plan *plan, uint32_t host, const char *kind)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/ns/%s", plan->hosts[host].holder, kind);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int error = fd < 0 || setns(fd, 0) != 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (error == EPERM || error == EACCES)
        return refuse(error,
                      "cannot enter host%u: this process has given up the user or the "
                      "capabilities that the cluster gave it",
                      host);
    return error ? refuse(error, "cannot enter host%u: %s", host, strerror(error)) : 0;
}

int member_enter(const struct cluster_plan *plan, uint32_t host)
{
    static const char *const kinds[] = {"net", "uts", "ipc", "mnt"};
    char path[PATH_MAX];
    bool has_path = getcwd(path, sizeof(path));
    int folder = open(".", O_PATH | O_CLOEXEC), error = 0;
    for (size_t i = 0; i < ARRAY_SIZE(kinds) && !error; i++)
        error = join(plan, host, kinds[i]);
    /* The folder may have been removed, or lie under one that the user cannot search. */
    if (!error && !(has_path && chdir(path) == 0) && folder >= 0 && fchdir(folder) != 0)
        error = refuse_errno("returning to the working directory");
    if (folder >= 0)
        close(folder);
    return error;
}

int member_ask(const struct cluster_plan *plan, uint32_t only_host, struct control_client *client,
               uint32_t *current)
{
    *current = 0;
    if (!plan)
        return (int)control_ask(client);
    int home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (home < 0)
        return refuse_errno("opening this host's network namespace");
    int asked = 0, error = 0;
    for (*current = 1; *current <= plan->host_count && !error; ++*current)
        if ((!only_host || *current == only_host) && !(error = join(plan, *current, "net")))
            asked += (int)control_ask(client);
    setns(home, CLONE_NEWNET);
    close(home);
    return error ? error : asked;
}

/* The answer is a cause, which is empty if there is nothing wrong. */
int member_tell_keeper(const char *rules)
{
    const struct sockaddr_un address = {AF_UNIX, KEEPER_SOCKET};
    char answer[CAUSE_SIZE + 1] = "";
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), error = 0;
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) != 0 ||
        send(fd, rules, strlen(rules), MSG_NOSIGNAL) < 0 || recv(fd, answer, CAUSE_SIZE, 0) < 0)
        error = refuse_errno("giving the cluster a fault");
    if (fd >= 0)
        close(fd);
    return answer[0] ? refuse(EINVAL, "%s", answer) : error;
}

int member_save_environment(void)
{
    FILE *file = fopen(ENVIRONMENT_FILE, "we");
    for (char **entry = environ; file && *entry; entry++)
        if (strncmp(*entry, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) == 0)
            fwrite(*entry, strlen(*entry) + 1, 1, file);
    return file && fclose(file) == 0 ? 0 : refuse_errno("writing " ENVIRONMENT_FILE);
}

int member_restore_environment(void)
{
    if (library_is_preloaded())
        return 0;
    FILE *file = fopen(ENVIRONMENT_FILE, "re");
    if (!file)
        return refuse_errno("reading " ENVIRONMENT_FILE);
    char *entry = NULL, library[PATH_MAX];
    for (size_t size = 0; getdelim(&entry, &size, 0, file) > 0;) {
        char *value = entry;
        const char *name = strsep(&value, "=");
        setenv(name, value ? value : "", false);
    }
    free(entry);
    fclose(file);
    int error = library_find(library);
    return error ? error : library_preload(library);
}
