#include "device/signpost.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "core/subnet.h"
#include "os/claim.h"
#include "os/fd.h"
#include "os/rendezvous.h"
#include "transport/node.h"

struct signpost {
    char name[CLAIM_NAME_MAX + 1];
};

static uint16_t likely_nodes[64]; /* By digest: who held a name when we last looked. */

static struct signpost signpost_of(uint64_t digest, uint32_t node)
{
    struct signpost signpost;
    snprintf(signpost.name, sizeof(signpost.name), "at/%llx/%u", (unsigned long long)digest, node);
    return signpost;
}

int signpost_raise(const struct hca *hca, const char *name)
{
    return claim_take(hca->settings.fabric,
                      signpost_of(digest_of(name, strlen(name)), hca->node).name);
}

static int follow_under(uid_t user, const struct hca *hca, const char *name)
{
    const char *fabric = hca->settings.fabric;
    int found = claim_probe_under(user, fabric, name);
    if (found <= 0)
        return found;
    uint64_t digest = digest_of(name, strlen(name));
    uint16_t *likely = &likely_nodes[digest % ARRAY_SIZE(likely_nodes)];
    found = *likely ? claim_probe_under(user, fabric, signpost_of(digest, *likely).name) : 0;
    for (uint16_t node = NODE_FIRST; !found && node <= NODE_LAST; node++)
        if ((found = claim_probe_under(user, fabric, signpost_of(digest, node).name)) > 0)
            *likely = node;
    return found > 0 ? *likely : found;
}

static void note_node(void *node, const char *number)
{
    *(int *)node = (int)strtol(number, NULL, 10);
}

/* Another host's names can be listed, but not called. */
static int follow_on(const struct hca *hca, uint32_t host, const char *name)
{
    struct signpost signpost = signpost_of(digest_of(name, strlen(name)), 0);
    signpost.name[strlen(signpost.name) - 1] = '\0';
    int node = 0;
    int error = claim_list_with(hca->settings.cluster->plan->hosts[host].holder,
                                hca->settings.fabric, signpost.name, note_node, &node);
    return error ? error : node;
}

int signpost_follow(const struct hca *hca, uint16_t lid, const char *name)
{
    if (subnet_is_elsewhere(hca, lid)) {
        uint32_t host = subnet_find_lid(hca, lid).host;
        return host ? follow_on(hca, host, name) : 0;
    }
    uid_t users[RENDEZVOUS_MAX_USERS];
    size_t count = rendezvous_users(users);
    int node = follow_under(users[0], hca, name);
    for (size_t i = 1; i < count && node == 0; i++) {
        node = follow_under(users[i], hca, name);
        /* Only a call shows whether a process of another user's has become one of ours. */
        int fd = node > 0 ? node_connect(hca, (uint32_t)node, NULL) : -ECONNREFUSED;
        fd_close(fd);
        if (node > 0 && fd < 0)
            node = is_shortage(fd) ? fd : 0;
    }
    return node;
}
