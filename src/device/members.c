#include "device/members.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "diagnostics/explain.h"
#include "os/claim.h"
#include "os/fd.h"
#include "wire/mad.h"

#define PREFIX "+"

/* Six bits to a letter. Random letters follow, since two processes may join for one port. */
#define LETTERS      (sizeof(struct member) * 8 / 6)
#define FIRST_LETTER '0'

struct held {
    struct list link;
    struct member member;
    int claim;
};

struct visitor {
    void (*visit)(void *argument, const struct member *member);
    void *argument;
};

static struct list joined = {&joined, &joined};

int members_publish(struct hca *hca, const struct member *member)
{
    char name[CLAIM_NAME_MAX + 1] = PREFIX;
    char *letters = name + strlen(PREFIX);
    for (uint32_t i = 0; letters + i < name + CLAIM_NAME_MAX; i++)
        letters[i] =
            (char)(FIRST_LETTER + (i < LETTERS ? mad_bits_load((const uint8_t *)member, 6 * i, 6)
                                               : random_below(&hca->random, 64)));
    return claim_take(hca->settings.fabric, name);
}

static void spell_out(void *argument, const char *letters)
{
    const struct visitor *visitor = argument;
    if (strlen(letters) < LETTERS)
        return;
    struct member member = {0};
    uint8_t *bytes = (uint8_t *)&member;
    for (uint32_t bit = 0; bit < 6 * LETTERS; bit++)
        bytes[bit / 8] |=
            (uint8_t)(((unsigned)(letters[bit / 6] - FIRST_LETTER) >> (5 - bit % 6) & 1)
                      << (7 - bit % 8));
    visitor->visit(visitor->argument, &member);
}

static void list(struct hca *hca, void (*visit)(void *argument, const struct member *member),
                 void *argument)
{
    struct visitor visitor = {visit, argument};
    const char *fabric = hca->settings.fabric;
    const struct cluster_plan *plan =
        subnet_spans_cluster(hca) ? hca->settings.cluster->plan : NULL;
    int error = plan ? 0 : claim_list(fabric, PREFIX, spell_out, &visitor);
    for (uint32_t host = 1; plan && host <= plan->host_count && !error; host++)
        error = claim_list_with(plan->hosts[host].holder, fabric, PREFIX, spell_out, &visitor);
    if (is_shortage(error))
        explain("the members of multicast groups cannot be listed");
}

static struct held *find_held(const struct member *member)
{
    list_for_each (struct held, held, &joined, link)
        if (gid_equal(&held->member.group, &member->group) &&
            held->member.port_index == member->port_index)
            return held;
    return NULL;
}

static void release(struct held *held)
{
    list_remove(&held->link);
    free(held);
}

static bool leave(struct hca *hca, const struct member *member)
{
    (void)hca;
    struct held *held = find_held(member);
    if (!held)
        return false;
    fd_close(held->claim);
    release(held);
    return true;
}

/* Joining again replaces the membership. */
static bool join(struct hca *hca, const struct member *member)
{
    struct held *held = malloc(sizeof(*held));
    int claim = held ? members_publish(hca, member) : -ENOMEM;
    if (claim < 0) {
        free(held);
        return false;
    }
    leave(hca, member);
    *held = (struct held){.member = *member, .claim = claim};
    list_append(&joined, &held->link);
    return true;
}

void members_forget(void)
{
    list_for_each (struct held, held, &joined, link)
        release(held);
}

const struct sa_registry members_registry = {list, join, leave};
