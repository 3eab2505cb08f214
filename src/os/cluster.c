#include "os/cluster.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "base/number.h"
#include "os/address.h"

/* 198.51.100.0/24 and 2001:db8::/32 are kept for documentation, so no real host has them. */
#define IPV4_NETWORK 0xc6336400U
#define IPV6_NETWORK 0x20010db8U

#define HOST_PREFIX "host"

static int refuse_build(void)
{
    return refuse(EPROTO, "this cluster was made by another build of softhca; use one for both");
}

/* Returns NULL, with a cause, and sets `error`. */
static void *map_file(const char *path, size_t size, bool writable, int *error)
{
    void *memory = MAP_FAILED;
    int fd = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (fd < 0)
        *error = refuse_errno("opening the cluster's files");
    else if (lseek(fd, 0, SEEK_END) != (off_t)size)
        *error = refuse_build();
    else if ((memory = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd,
                            0)) == MAP_FAILED)
        *error = refuse_errno("mapping the cluster's files");
    if (fd >= 0)
        close(fd);
    return memory == MAP_FAILED ? NULL : memory;
}

static uint32_t own_host(const struct cluster_plan *plan)
{
    struct stat network;
    if (stat("/proc/thread-self/ns/net", &network) != 0)
        return 0;
    uint32_t host = plan->host_count;
    while (host > 0 && plan->hosts[host].network != network.st_ino)
        host--;
    return host;
}

int cluster_open(struct cluster *cluster)
{
    *cluster = (struct cluster){0};
    if (access(CLUSTER_PLAN, F_OK) != 0)
        return 0;
    int error = 0;
    struct cluster_plan *plan = map_file(CLUSTER_PLAN, sizeof(*plan), false, &error);
    struct cluster_state *state =
        plan ? map_file(CLUSTER_STATE, sizeof(*state), true, &error) : NULL;
    if (state)
        *cluster = (struct cluster){plan, state, own_host(plan)};
    else if (plan)
        munmap(plan, sizeof(*plan));
    return error;
}

int cluster_join(struct settings *settings)
{
    static struct cluster own;
    int error = own.plan ? 0 : cluster_open(&own);
    if (error || !own.host)
        return error;
    settings->cluster = &own;
    if (settings->capture && own.plan->captured_host && own.plan->captured_host != own.host &&
        strcmp(settings->capture, own.plan->capture) == 0)
        settings->capture = NULL;
    return 0;
}

int cluster_parse_host(const char *text, uint32_t *host)
{
    const char *digits = text + strspn(text, " \t");
    if (strncasecmp(digits, HOST_PREFIX, strlen(HOST_PREFIX)) == 0)
        digits += strlen(HOST_PREFIX);
    size_t length = strspn(digits, "0123456789");
    uint64_t number;
    if (digits[length + strspn(digits + length, " \t\r")] ||
        number_parse(digits, length, 1, CLUSTER_MAX_HOSTS, &number))
        return refuse(EINVAL, "\"%s\" is not the name of a host, such as host1 or host2", text);
    *host = (uint32_t)number;
    return 0;
}

int cluster_check_host(const struct cluster_plan *plan, uint32_t host)
{
    if (!plan)
        return refuse(EINVAL, "there are hosts only inside `softhca cluster`");
    if (host > plan->host_count)
        return refuse(EINVAL, "there is no host%u: the last is host%u", host, plan->host_count);
    return 0;
}

struct rail_name cluster_rail_name(uint32_t rail)
{
    struct rail_name name;
    snprintf(name.text, sizeof(name.text), "eth%u", rail);
    return name;
}

struct in6_addr cluster_address(const struct cluster_plan *plan, uint32_t host, uint32_t rail,
                                int family)
{
    uint32_t subnet = rail * cluster_subnet_size(cluster_rail_count(plan));
    if (family == AF_INET)
        return address_map((struct in_addr){htonl(IPV4_NETWORK + subnet + host)});
    /* Each decimal digit takes a hexadecimal one, so that host12 is 2001:db8::12. */
    uint32_t digits = host / 100 << 8 | host / 10 % 10 << 4 | host % 10;
    return (struct in6_addr){
        .s6_addr32 = {htonl(IPV6_NETWORK), htonl(rail << 16), 0, htonl(digits)}};
}

struct cluster_place cluster_find_address(const struct cluster_plan *plan,
                                          const struct in6_addr *ip)
{
    uint32_t size = cluster_subnet_size(cluster_rail_count(plan)), last = ip->s6_addr[15];
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(ip);
    uint32_t host = ipv4 ? last % size : ip->s6_addr[14] * 100U + (last >> 4) * 10 + (last & 15);
    uint32_t rail = ipv4 ? last / size : ip->s6_addr[5];
    const struct in6_addr own = cluster_address(plan, host, rail, ipv4 ? AF_INET : AF_INET6);
    bool exists =
        host <= plan->host_count && rail < cluster_rail_count(plan) && IN6_ARE_ADDR_EQUAL(&own, ip);
    return exists ? (struct cluster_place){host, rail} : (struct cluster_place){0};
}

bool cluster_is_cut(const struct cluster_state *state, struct cluster_place a,
                    struct cluster_place b)
{
    if (!a.host || !b.host || a.host == b.host)
        return false;
    uint32_t cut = state->cut[a.host][b.host];
    return ((state->isolated[a.host] | cut) >> a.rail | (state->isolated[b.host] | cut) >> b.rail) &
           1;
}
