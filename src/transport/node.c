#include "transport/node.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "os/rendezvous.h"
#include "os/system.h"

#define NODES (NODE_LAST - NODE_FIRST + 1)
#define HALF  (NODES / 2)

struct node_name {
    char text[16];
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

int node_claim(const struct hca *hca, bool for_domain, uint32_t *node)
{
    /* A random start makes it unlikely that a stale QP number reaches a new process. */
    uint32_t start = (uint16_t)system_random();
    for (uint32_t i = 0; i < NODES; i++) {
        *node = node_to_try(i, start, for_domain);
        int fd = rendezvous_claim(hca->settings.fabric, name_of(*node).text);
        if (fd != -EADDRINUSE)
            return fd;
    }
    return refuse(ENOMEM, "fabric \"%s\" already has its limit of %u processes and XRC domains",
                  hca->settings.fabric, NODES);
}

int node_connect(const struct hca *hca, uint32_t node, pid_t *pid)
{
    return rendezvous_connect(hca->settings.fabric, name_of(node).text, pid);
}
