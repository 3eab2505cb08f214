/* softhca fault: gives rules to programs that are running. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/audience.h"
#include "cli/cluster/keeper.h"
#include "cli/fault_text.h"

struct delivery {
    struct audience audience;
    bool failed;
};

static void print_help(const struct command *command)
{
    audience_print_help(command);
    puts("\nA rule is KIND[,KEY=VALUE...], as in drop,op=write,rate=1%. Semicolons separate "
         "rules.\n\nKinds:");
    for (enum fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        printf("  %-13s %s\n", fault_kind_name(kind), fault_kind_summary(kind));
        for (unsigned n = 0; fault_key_name(kind, n); n++)
            printf("%*s%s=%s", n ? 1 : 18, "", fault_key_name(kind, n),
                   fault_key_name(kind, n + 1) ? "" : "\n");
    }
}

static void take_reply(struct control_client *client, pid_t pid, const struct reply *reply, int fd)
{
    (void)fd;
    if (reply->error == -EAGAIN) {
        complain("pid %d is stopped, and will take the rule when it goes on", pid);
    } else if (reply->error) {
        complain("pid %d: %s", pid, reply->cause);
        container_of(client, struct delivery, audience.client)->failed = true;
    }
}

static int join_words(char *text, char **words)
{
    size_t length = 0;
    for (; *words; words++) {
        length += (size_t)snprintf(text + length, CONTROL_RULES_SIZE - length, "%s ", *words);
        if (length >= CONTROL_RULES_SIZE)
            return refuse(EINVAL, "the rules are longer than %u characters",
                          CONTROL_RULES_SIZE - 2);
    }
    return 0;
}

static int check_hosts(const struct audience *audience, const struct fault_rules *rules)
{
    const struct cluster_plan *plan = audience->cluster.plan;
    for (const struct fault_rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
        if (!plan && (rule->host || rule->peer_host || fault_kind_is_of_cluster(rule->kind)))
            return refuse(EINVAL, "\"%s\" works only inside `softhca cluster`", rule->text);
        if (fault_kind_is_of_cluster(rule->kind) && audience->client.only_pid)
            return refuse(EINVAL, "\"%s\" strikes a whole host, and takes no --pid", rule->text);
    }
    return plan ? outages_check(plan, rules) : 0;
}

static int complain_of_nobody(const struct audience *audience)
{
    const struct control_client *client = &audience->client;
    char place[24] = "";
    if (audience->only_host)
        snprintf(place, sizeof(place), " on host%u", audience->only_host);
    if (client->only_pid)
        complain("pid %d is not using the device in fabric \"%s\"%s", client->only_pid,
                 client->fabric, place);
    else
        complain("no process is using the device in fabric \"%s\"%s", client->fabric, place);
    return EXIT_FAILURE;
}

static int deliver(struct delivery *delivery, const struct fault_rules *rules)
{
    struct audience *audience = &delivery->audience;
    const struct fault_text own = fault_rules_text(rules, true),
                            others = fault_rules_text(rules, false);
    bool tells_keeper = audience->cluster.plan && own.text[0] && !audience->client.only_pid;
    if (snprintf(audience->client.question.rules, CONTROL_RULES_SIZE, "%s", others.text) >=
        CONTROL_RULES_SIZE) {
        complain("with --host, the rules are longer than %u characters", CONTROL_RULES_SIZE - 1);
        return EXIT_USAGE;
    }
    int asked = others.text[0] ? audience_ask(audience) : 0;
    if (asked < 0 || (tells_keeper && member_tell_keeper(own.text)))
        return fail(EXIT_FAILURE);
    /* In a cluster, `clear` has work to do even with no process to tell. */
    bool needs_process = !tells_keeper;
    for (const struct fault_rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
        needs_process |= rule->kind != FAULT_CLEAR && !fault_kind_is_of_cluster(rule->kind);
    if (asked == 0 && needs_process)
        return complain_of_nobody(audience);
    return delivery->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int fault_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {AUDIENCE_OPTIONS, {0}};
    struct delivery delivery = {
        .audience.client = {.question.kind = QUESTION_FAULT, .take = take_reply}};
    struct audience *audience = &delivery.audience;
    int option = audience_next_option(audience, command, argc, argv, options);
    if (option == OPTION_HELP) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    char text[CONTROL_RULES_SIZE] = "";
    struct fault_rules rules;
    if (option == OPTION_WRONG || join_words(text, argv + optind) ||
        fault_rules_parse(&rules, text) || fault_rules_place(&rules, audience->only_host) ||
        check_hosts(audience, &rules))
        return fail(EXIT_USAGE);
    return deliver(&delivery, &rules);
}

const struct command fault_command = {
    .name = "fault",
    .arguments = "[OPTION...] RULE",
    .summary = "Inject a fault into programs that are running",
    .main = fault_main,
};
