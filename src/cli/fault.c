/* softhca fault: gives rules to programs that are running. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/audience.h"
#include "diagnostics/fault_rule.h"

struct delivery {
    struct control_client client;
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
        container_of(client, struct delivery, client)->failed = true;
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

static int fault_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {AUDIENCE_OPTIONS, {0}};
    struct delivery delivery = {.client = {.question.kind = QUESTION_FAULT, .take = take_reply}};
    struct control_client *client = &delivery.client;
    int option = audience_next_option(client, command, argc, argv, options);
    if (option == OPTION_HELP) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    struct fault_rules rules;
    if (option == OPTION_WRONG || join_words(client->question.rules, argv + optind) ||
        fault_rules_parse(&rules, client->question.rules))
        return fail(EXIT_USAGE);
    if (control_ask(client) > 0)
        return delivery.failed ? EXIT_FAILURE : EXIT_SUCCESS;
    if (client->only_pid)
        complain("pid %d is not using the device in fabric \"%s\"", client->only_pid,
                 client->fabric);
    else
        complain("no process is using the device in fabric \"%s\"", client->fabric);
    return EXIT_FAILURE;
}

const struct command fault_command = {
    .name = "fault",
    .arguments = "[OPTION...] RULE",
    .summary = "Inject a fault into programs that are running",
    .main = fault_main,
};
