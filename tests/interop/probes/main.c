/* differential OWN OTHER: runs every probe that suits the first device, and prints a line for each
 * note. The hosts are numbered: host N has 198.51.100.N and 2001:db8::N. */
#include "probe.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_PROBES    128
#define PROBE_SECONDS 60

static struct probe {
    const char *name;
    void (*function)(void);
    enum transports transports;
} probes[MAX_PROBES], *current;
static size_t probe_count;

const char *own, *own6, *own_mapped, *other, *other6;

void add_probe(const char *name, void (*function)(void), enum transports transports)
{
    probes[probe_count++] = (struct probe){name, function, transports};
}

void note(const char *label, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s: %s | ", current->name, label);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
    va_end(arguments);
}

void give_up(const char *step)
{
    note("gave up", "%s at %s", strerrorname_np(errno), step);
    _exit(0);
}

bool note_error(const char *label, int error)
{
    note(label, "%s", error ? strerrorname_np(abs(error)) : "ok");
    return !error;
}

void note_readiness(const char *label, int fd)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN | POLLOUT};
    NEED(poll(&wanted, 1, 0) >= 0);
    note(label, "%sreadable, %swritable", wanted.revents & POLLIN ? "" : "not ",
         wanted.revents & POLLOUT ? "" : "not ");
}

struct sockaddr *address(const char *ip, uint16_t port)
{
    static union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } made[4];
    static unsigned count;
    __typeof__(made[0]) *next = memset(&made[count++ % 4], 0, sizeof(made[0]));
    bool ipv6 = strchr(ip, ':');
    next->any.sa_family = ipv6 ? AF_INET6 : AF_INET;
    *(ipv6 ? &next->ipv6.sin6_port : &next->ipv4.sin_port) = htons(port);
    NEED(inet_pton(next->any.sa_family, ip,
                   ipv6 ? (void *)&next->ipv6.sin6_addr : &next->ipv4.sin_addr) == 1);
    return &next->any;
}

static const char *joined(const char *prefix, const char *number)
{
    char *text;
    return asprintf(&text, "%s%s", prefix, number) < 0 ? "" : text;
}

static void run(struct probe *probe)
{
    current = probe;
    pid_t child = fork();
    if (child == 0) {
        alarm(PROBE_SECONDS);
        probe->function();
        _exit(0);
    }
    int status = -1;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status)
        note("ended", "with status %#x", status);
}

int main(int argc, char **argv)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (argc != 3 || !devices || !devices[0]) {
        fprintf(stderr, "usage, with an RDMA device: differential OWN OTHER\n");
        return 2;
    }
    own = joined("198.51.100.", argv[1]);
    own6 = joined("2001:db8::", argv[1]);
    own_mapped = joined("::ffff:", own);
    other = joined("198.51.100.", argv[2]);
    other6 = joined("2001:db8::", argv[2]);
    enum transports transport = devices[0]->transport_type == IBV_TRANSPORT_IWARP ? IWARP : ROCE;
    for (size_t i = 0; i < probe_count; i++)
        if (probes[i].transports & transport)
            run(&probes[i]);
    ibv_free_device_list(devices);
    return 0;
}
