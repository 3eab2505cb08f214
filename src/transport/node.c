#include "transport/node.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "core/subnet.h"
#include "os/fd.h"
#include "os/rendezvous.h"
#include "os/system.h"

#define NODES (NODE_LAST - NODE_FIRST + 1)
#define HALF  (NODES / 2)

struct node_name {
    char text[sizeof(CLUSTER_SCRATCH) + 24];
};

static struct node_name name_of(uint32_t node)
{
    struct node_name name;
    snprintf(name.text, sizeof(name.text), "node/%u", node);
    return name;
}

/* Root begins with one half of the lower nodes and other users with the other. A process that
 * gives up root then does not have the number of one of its new user's. */
static uint32_t lower_to_try(uint32_t attempt, uint32_t start)
{
    uint32_t half = HALF / 2;
    if (attempt >= 2 * half)
        return attempt;
    return (start + attempt) % half + ((attempt < half) == (geteuid() == 0) ? 0 : half);
}

/* Each node comes once among the first NODES attempts. */
static uint32_t node_to_try(uint32_t attempt, uint32_t start, bool for_domain)
{
    uint32_t index = attempt % HALF;
    if ((attempt >= HALF) != for_domain)
        return NODE_FIRST + HALF + (start + index) % HALF;
    return NODE_FIRST + lower_to_try(index, start);
}

/* An abstract name belongs to one host. So in a cluster's subnet each claimant listens on a file
 * with a name of its own, and holds a node by putting that name in the shared state. */
static struct node_name file_of(union cluster_node holder)
{
    struct node_name name;
    snprintf(name.text, sizeof(name.text), CLUSTER_SCRATCH "/node-%" PRIx64, holder.word);
    return name;
}

static int take_from_the_dead(const struct cluster *cluster, uint32_t node, union cluster_node own)
{
    union cluster_node holder = cluster_node_at(cluster, node);
    int alive = holder.word ? rendezvous_is_alive_at(file_of(holder).text) : 0;
    if (alive < 0)
        return alive;
    if (alive ||
        !atomic_compare_exchange_strong(&cluster->state->nodes[node], &holder.word, own.word))
        return -EADDRINUSE;
    if (holder.word)
        unlink(file_of(holder).text);
    return 0;
}

static int claim_in_cluster(const struct cluster *cluster, uint32_t node)
{
    const union cluster_node own = {
        .pid = getpid(), .host = (uint8_t)cluster->host, .random = system_random() & 0xffffff};
    int fd = rendezvous_claim_at(file_of(own).text);
    int error = fd < 0 ? 0 : take_from_the_dead(cluster, node, own);
    if (!error)
        return fd;
    unlink(file_of(own).text);
    fd_close(fd);
    return error;
}

int node_claim(const struct hca *hca, bool for_domain, uint32_t *node)
{
    /* A random start makes it unlikely that a stale QP number reaches a new process. */
    uint32_t start = (uint16_t)system_random();
    for (uint32_t i = 0; i < NODES; i++) {
        *node = node_to_try(i, start, for_domain);
        int fd = subnet_spans_cluster(hca)
                     ? claim_in_cluster(hca->settings.cluster, *node)
                     : rendezvous_claim(hca->settings.fabric, name_of(*node).text);
        if (fd != -EADDRINUSE)
            return fd;
    }
    return refuse(ENOMEM, "fabric \"%s\" already has its limit of %u processes and XRC domains",
                  hca->settings.fabric, NODES);
}

int node_connect(const struct hca *hca, uint32_t node, pid_t *pid)
{
    if (!subnet_spans_cluster(hca))
        return rendezvous_connect(hca->settings.fabric, name_of(node).text, pid);
    const union cluster_node holder = cluster_node_at(hca->settings.cluster, node);
    return holder.word ? rendezvous_connect_at(file_of(holder).text, pid)
                       : refuse(ECONNREFUSED, "no process has had node number %u", node);
}
