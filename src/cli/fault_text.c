#include "cli/fault_text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cause.h"

int fault_rules_place(struct fault_rules *rules, uint32_t host)
{
    for (uint32_t i = 0; host && i < rules->count; i++) {
        struct fault_rule *rule = &rules->rules[i];
        if (rule->host && rule->host != host)
            return refuse(EINVAL, "\"%s\" names another host than --host", rule->text);
        size_t used = strlen(rule->text), room = sizeof(rule->text) - used;
        if (!rule->host && (size_t)snprintf(rule->text + used, room, ",host=host%u", host) >= room)
            return refuse(EINVAL, "\"%.24s...\" is too long to take --host", rule->text);
        rule->host = host;
    }
    return 0;
}

struct fault_text fault_rules_text(const struct fault_rules *rules, bool of_cluster)
{
    struct fault_text all = {""};
    size_t used = 0;
    for (const struct fault_rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
        if (rule->kind == FAULT_CLEAR || fault_kind_is_of_cluster(rule->kind) == of_cluster)
            used += (size_t)snprintf(all.text + used, sizeof(all.text) - used, "%s%s",
                                     used ? ";" : "", rule->text);
    return all;
}
