/* softhca doctor: tries what the device needs of this host, and says what follows from each. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/cluster/keeper.h"
#include "cli/environment.h"
#include "cli/options.h"
#include "os/address.h"
#include "os/crc.h"
#include "os/host.h"

enum verdict {
    FINE,
    LIMITED, /* The device works, with less. */
    BROKEN,
};

struct examination {
    const struct settings *settings;
    char finding[2 * CAUSE_SIZE];
};

PRINTF_LIKE(3)
static enum verdict find(struct examination *exam, enum verdict verdict, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(exam->finding, sizeof(exam->finding), format, arguments);
    va_end(arguments);
    return verdict;
}

/* A sandbox may kill the process that makes a denied call, so trials run in a child. */
static bool succeeds_in_child(bool (*trial)(void))
{
    fflush(stdout);
    pid_t child = fork();
    if (child == 0)
        _exit(trial() ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static enum verdict check_library(struct examination *exam)
{
    char path[PATH_MAX];
    if (library_find(path))
        return find(exam, BROKEN, "%s", cause_text());
    return find(exam, FINE, "%s", path);
}

/* With the default settings: the question is about the host. */
static bool try_demo(void)
{
    for (size_t i = 0; i < setting_count; i++)
        unsetenv(setting_table[i].variable);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere >= 0 && dup2(nowhere, STDOUT_FILENO) >= 0 && dup2(nowhere, STDERR_FILENO) >= 0)
        execl("/proc/self/exe", "softhca", "demo", NULL);
    return false;
}

static enum verdict check_device(struct examination *exam)
{
    if (!succeeds_in_child(try_demo))
        return find(exam, BROKEN, "two processes cannot exchange data; `softhca demo` shows why");
    return find(exam, FINE, "two processes exchange data");
}

static bool try_reading_parent(void)
{
    static char byte;
    struct iovec place = {&byte, sizeof(byte)};
    return process_vm_readv(getppid(), &place, 1, &place, 1, 0) == sizeof(byte) &&
           process_vm_writev(getppid(), &place, 1, &place, 1, 0) == sizeof(byte);
}

/* Yama lets no process at its parent's memory, any more than at a stranger's, unless that allows
 * it. */
static enum verdict check_copies(struct examination *exam)
{
    if (succeeds_in_child(try_reading_parent))
        return find(exam, FINE, "allowed between processes, so large transfers take one copy");
    prctl(PR_SET_PTRACER, getpid(), 0, 0, 0);
    if (!succeeds_in_child(try_reading_parent))
        return find(exam, LIMITED,
                    "process_vm_readv or process_vm_writev is denied, so data takes two copies");
    if (exam->settings->allow_ptrace)
        return find(exam, FINE, "allowed by --allow-ptrace, so large transfers take one copy");
    return find(exam, LIMITED,
                "Yama denies them, so data takes two copies; --allow-ptrace would lift that");
}

static enum verdict check_cores(struct examination *exam)
{
    cpu_set_t cores;
    long count = sched_getaffinity(0, sizeof(cores), &cores) ? sysconf(_SC_NPROCESSORS_ONLN)
                                                             : CPU_COUNT(&cores);
    if (count < 2)
        return find(exam, LIMITED, "1, so processes that poll must take turns");
    return find(exam, FINE, "%ld", count);
}

static enum verdict check_address(struct examination *exam)
{
    struct host host;
    if (host_scan(&host, exam->settings->netdev))
        return find(exam, BROKEN, "%s", cause_text());
    const struct in6_addr ip = host.primary;
    const struct host_interface interface = host.interface;
    host_free(&host);
    struct address_text name = address_format(&ip);
    if (address_is_loopback(&ip))
        return find(exam, LIMITED, "only %s, so other hosts are out of reach", name.text);
    return find(exam, FINE, "%s on %s, MTU %u", name.text, interface.name, interface.mtu);
}

static enum verdict check_udp_port(struct examination *exam)
{
    uint16_t port = exam->settings->udp_port;
    if (exam->settings->local)
        return find(exam, FINE, "not used with --local");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int error = fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (error == EADDRINUSE)
        return find(exam, LIMITED,
                    "%u is taken; unless by this fabric, RoCE between hosts needs --udp-port",
                    port);
    if (error)
        return find(exam, LIMITED, "%u: %s, so there is no RoCE between hosts", port,
                    strerror(error));
    return find(exam, FINE, "%u is free", port);
}

static enum verdict check_checksums(struct examination *exam)
{
    if (crc_load())
        return find(exam, LIMITED, "%s", cause_text());
    return find(exam, FINE, "ISA-L is installed");
}

static enum verdict check_rdma_core(struct examination *exam)
{
    if (!dlopen("librdmacm.so.1", RTLD_LAZY | RTLD_LOCAL))
        return find(exam, LIMITED, "programs that link it need libibverbs1 and librdmacm1: %s",
                    dlerror());
    return find(exam, FINE, "libibverbs and librdmacm are installed");
}

static enum verdict check_host_devices(struct examination *exam)
{
    if (dlsym(RTLD_DEFAULT, "softhca_version"))
        return find(exam, FINE, "hidden, since this command itself runs under softhca");
    glob_t found = {0};
    size_t count = glob("/sys/class/infiniband/*", 0, NULL, &found) ? 0 : found.gl_pathc;
    globfree(&found);
    if (count == 0)
        return find(exam, FINE, "none");
    return find(exam, FINE, "%zu, hidden from programs under softhca", count);
}

static enum verdict check_clusters(struct examination *exam)
{
    fflush(stdout);
    if (privilege_try())
        return find(exam, LIMITED, "%s", cause_text());
    return find(exam, FINE, "this user may make their namespaces");
}

static const struct {
    const char *name;
    enum verdict (*check)(struct examination *exam);
} checks[] = {
    {"library", check_library},
    {"device", check_device},
    {"direct copies", check_copies},
    {"cores", check_cores},
    {"address", check_address},
    {"UDP port", check_udp_port},
    {"checksums", check_checksums},
    {"rdma-core", check_rdma_core},
    {"host's devices", check_host_devices},
    {"clusters", check_clusters},
};

static int doctor_main(const struct command *command, int argc, char **argv)
{
    static const char *const labels[] = {[FINE] = "ok", [LIMITED] = "limited", [BROKEN] = "BROKEN"};
    (void)argc;
    struct options options = {0};
    if (!options_parse(&options, command, argv))
        return options.status;
    struct examination exam = {.settings = &options.settings};
    bool broken = false;
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        enum verdict verdict = checks[i].check(&exam);
        printf("%-8s %-15s ", labels[verdict], checks[i].name);
        print_escaped(stdout, "", exam.finding);
        broken |= verdict == BROKEN;
    }
    return broken ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command doctor_command = {
    .name = "doctor",
    .arguments = "[OPTION...]",
    .summary = "Check what this host allows",
    .main = doctor_main,
};
