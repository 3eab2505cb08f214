/* The faults that strike the cluster itself: cut, isolate and crash. Each is done twice over: to
 * the Ethernet, so that sockets meet it, and in the shared state, which devices obey. */
#include <errno.h>

#include "cli/cluster/keeper.h"
#include "cli/cluster/member.h"
#include "os/system.h"

static uint32_t rails_of(const struct cluster_plan *plan, const struct fault_rule *rule)
{
    uint32_t rails = 0;
    for (uint32_t device = 0; device < plan->devices; device++)
        for (uint32_t port = 1; port <= plan->ports; port++)
            if ((rule->device == FAULT_ANY || rule->device == device) &&
                (rule->port == FAULT_ANY || rule->port == port))
                rails |= 1U << cluster_rail_of(plan, device, port);
    return rails;
}

static int check_rule(const struct cluster_plan *plan, const struct fault_rule *rule)
{
    if (cluster_check_host(plan, rule->host) || cluster_check_host(plan, rule->peer_host))
        return -EINVAL;
    if (!fault_kind_is_of_cluster(rule->kind))
        return 0;
    if (!rule->host)
        return refuse(EINVAL, "it needs a host, as host=host2 or --host host2");
    if (rule->kind == FAULT_CUT && (!rule->peer_host || rule->peer_host == rule->host))
        return refuse(EINVAL, "it needs the name of another host, as peer=host%u",
                      rule->host == 1 ? 2 : 1);
    return rails_of(plan, rule) ? 0 : refuse(EINVAL, "the hosts have no such device or port");
}

int outages_check(const struct cluster_plan *plan, const struct fault_rules *rules)
{
    for (uint32_t i = 0; i < rules->count; i++)
        if (check_rule(plan, &rules->rules[i]))
            return refuse(EINVAL, "\"%s\": %s", rules->rules[i].text, cause_text());
    return 0;
}

/* Forgets the outages that have ended by `time` and that involve `host`, or any if that is 0. */
static void forget(struct keeper *keeper, uint32_t host, uint64_t time)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < keeper->outage_count; i++) {
        const struct outage *outage = &keeper->outages[i];
        if (outage->ends > time || (host && outage->host != host && outage->peer != host))
            keeper->outages[kept++] = *outage;
    }
    keeper->outage_count = kept;
}

int outages_add(struct keeper *keeper, const struct fault_rules *rules)
{
    if (outages_check(&keeper->plan, rules))
        return -EINVAL;
    uint64_t now = system_now();
    for (const struct fault_rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
        if (rule->kind == FAULT_CLEAR)
            forget(keeper, rule->host, NEVER);
        if (!fault_kind_is_of_cluster(rule->kind))
            continue;
        if (keeper->outage_count == KEEPER_MAX_RULES)
            return refuse(ENOSPC, "a cluster holds up to %u faults; `clear` removes them",
                          KEEPER_MAX_RULES);
        keeper->outages[keeper->outage_count++] = (struct outage){
            .kind = rule->kind,
            .host = rule->host,
            .peer = rule->peer_host,
            .rails = rails_of(&keeper->plan, rule),
            .begins = now + rule->after,
            .ends = rule->duration == NEVER ? NEVER : now + rule->after + rule->duration,
        };
    }
    return 0;
}

/* What the outages that are in force do to one host. */
struct condition {
    bool crashed;
    uint32_t isolated, cut[CLUSTER_MAX_HOSTS + 1];
};

static void find_condition(const struct keeper *keeper, uint32_t host, uint64_t now,
                           struct condition *condition)
{
    *condition = (struct condition){0};
    for (uint32_t i = 0; i < keeper->outage_count; i++) {
        const struct outage *outage = &keeper->outages[i];
        if (outage->begins > now || (outage->host != host && outage->peer != host))
            continue;
        condition->crashed |= outage->kind == FAULT_CRASH;
        if (outage->kind == FAULT_CUT)
            condition->cut[outage->host == host ? outage->peer : outage->host] |= outage->rails;
        else
            condition->isolated |= outage->rails;
    }
}

/* Peer 0 stands for all others. */
static int set_rails(const struct keeper *keeper, uint32_t host, uint32_t peer, uint32_t closed)
{
    struct cluster_state *state = keeper->state;
    uint32_t changed =
        atomic_exchange(peer ? &state->cut[host][peer] : &state->isolated[host], closed) ^ closed;
    int error = 0;
    for (uint32_t rail = 0; rail < cluster_rail_count(&keeper->plan) && !error; rail++) {
        bool open = !(closed >> rail & 1);
        if (changed >> rail & 1)
            error = peer ? network_set_path(keeper, host, peer, rail, open)
                         : network_set_port(keeper, host, rail, open);
    }
    return error;
}

static int set_links(const struct keeper *keeper, uint32_t host, uint64_t now)
{
    struct condition condition;
    find_condition(keeper, host, now, &condition);
    int error = set_rails(keeper, host, 0, condition.isolated);
    for (uint32_t peer = 1; peer <= keeper->plan.host_count && !error; peer++)
        error = set_rails(keeper, host, peer, condition.cut[peer]);
    return error;
}

static void ignore_reply(struct control_client *client, pid_t pid, const struct reply *reply,
                         int fd)
{
    (void)client, (void)pid, (void)reply, (void)fd;
}

/* InfiniBand devices look for cuts only while there are some. One that starts later sees the flag.
 */
static void announce(const struct keeper *keeper, bool has_cuts)
{
    struct control_client client = {
        .fabric = keeper->plan.fabric, .question.kind = QUESTION_CUTS, .take = ignore_reply};
    if (atomic_exchange(&keeper->state->has_cuts, has_cuts) != has_cuts &&
        keeper->plan.link == LINK_IB)
        member_ask(&keeper->plan, 0, &client, &(uint32_t){0});
}

int outages_apply(struct keeper *keeper)
{
    uint64_t now = system_now();
    bool has_cuts = false;
    /* However short a crash is, it happens. */
    for (uint32_t i = 0; i < keeper->outage_count; i++)
        if (keeper->outages[i].begins <= now && !keeper->outages[i].has_begun)
            keeper->outages[i].ends = max_u64(keeper->outages[i].ends, now + 1);
    forget(keeper, 0, now);
    keeper->next_change = NEVER;
    for (uint32_t i = 0; i < keeper->outage_count; i++) {
        struct outage *outage = &keeper->outages[i];
        outage->has_begun = outage->begins <= now;
        has_cuts |= outage->has_begun;
        keeper->next_change =
            min_u64(keeper->next_change, outage->has_begun ? outage->ends : outage->begins);
    }
    int error = 0;
    if (has_cuts)
        announce(keeper, true);
    for (uint32_t host = 1; host <= keeper->plan.host_count && !error; host++)
        error = set_links(keeper, host, now);
    for (uint32_t host = 1; host <= keeper->plan.host_count; host++) {
        struct condition condition;
        find_condition(keeper, host, now, &condition);
        if (!atomic_exchange(&keeper->state->crashed[host], condition.crashed) && condition.crashed)
            hosts_kill(keeper, host);
    }
    announce(keeper, has_cuts);
    return error;
}
