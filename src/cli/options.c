#include "cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "cli/environment.h"
#include "diagnostics/fault_rule.h"
#include "os/host.h"
#include "os/settings_limits.h"

#define HELP_WIDTH 80

/* A command line being read. */
struct parser {
    const struct command *command;
    struct options *options;
    char **next;
    uint64_t given; /* A bit for each setting. */
};

static void print_option(const char *name, const char *argument, bool optional, const char *help)
{
    char form[48];
    if (!argument)
        snprintf(form, sizeof(form), "--%s", name);
    else
        snprintf(form, sizeof(form), optional ? "--%s[=%s]" : "--%s %s", name, argument);
    printf("  %-22s  %s\n", form, help);
}

static void print_help(const struct command *command, const struct own_option *own)
{
    print_usage(command);
    puts("\nOptions:");
    for (; own && own->name; own++)
        print_option(own->name, own->argument, false, own->help);
    for (size_t i = 0; i < setting_count; i++) {
        const struct setting *setting = &setting_table[i];
        print_option(setting->name, setting->argument, setting->implied, setting->help);
    }
    puts("\nEach option of the device is also a variable: --udp-port is SOFTHCA_UDP_PORT.\n");
    int column = printf("Limits:");
    for (size_t i = 0; limit_name(i); i++) {
        if (column + strlen(limit_name(i)) >= HELP_WIDTH)
            column = printf("\n       ") - 1;
        column += printf(" %s", limit_name(i));
    }
    putchar('\n');
}

/* Whether `word` is "--name" or "--name=VALUE". */
static bool is_option(const char *word, const char *name)
{
    return strncmp(word, "--", 2) == 0 && strcspn(word + 2, "=") == strlen(name) &&
           strncmp(word + 2, name, strlen(name)) == 0;
}

/* Returns NULL, with a cause, if there is none. */
static const char *take_value(struct parser *parser, const char *word, const char *implied)
{
    const char *equals = strchr(word, '=');
    if (equals)
        return equals + 1;
    if (implied)
        return implied;
    if (*parser->next && strncmp(*parser->next, "--", 2) != 0)
        return *parser->next++;
    cause_set("%s needs a value", word);
    return NULL;
}

/* The command line replaces an inherited value, and adds to its own earlier ones. */
static int take_setting(struct parser *parser, const char *word, size_t index)
{
    const struct setting *setting = &setting_table[index];
    const char *value = take_value(parser, word, setting->implied);
    if (!value)
        return -EINVAL;
    struct settings trial;
    settings_init(&trial);
    if (setting_apply(setting, &trial, value))
        return refuse(EINVAL, "--%s: %s", setting->name, cause_text());
    if ((trial.trace || trial.timeout) && !parser->options->takes_operands)
        return refuse(EINVAL, "--%s is the work of the program's parent, so it needs `softhca run`",
                      setting->name);
    bool repeated = setting->separator && (parser->given >> index & 1);
    parser->given |= UINT64_C(1) << index;
    return environment_join(setting->variable, repeated ? getenv(setting->variable) : NULL,
                            setting->separator, value);
}

static int take_option(struct parser *parser, const char *word)
{
    for (size_t i = 0; i < setting_count; i++)
        if (is_option(word, setting_table[i].name))
            return take_setting(parser, word, i);
    for (struct own_option *own = parser->options->own; own && own->name; own++) {
        if (is_option(word, own->name)) {
            own->value = take_value(parser, word, NULL);
            return own->value ? 0 : -EINVAL;
        }
    }
    return refuse(EINVAL, "there is no option %s; see `softhca %s --help`", word,
                  parser->command->name);
}

/* Every process must write the same file, whatever its working directory. */
static int anchor(struct settings *settings, const char *variable, const char *file)
{
    if (!file || file[0] == '/')
        return 0;
    char *directory = realpath(".", NULL);
    if (!directory)
        return refuse_errno("finding the working directory");
    int result = environment_join(variable, directory, "/", file);
    free(directory);
    return result ? result : settings_load(settings);
}

static int check_netdev(const char *netdev)
{
    struct host host;
    int result = host_scan(&host, netdev);
    host_free(&host);
    return result;
}

static int check_faults(const char *text)
{
    struct fault_rules rules;
    struct cluster cluster;
    if (fault_rules_parse(&rules, text) || cluster_open(&cluster))
        return -EINVAL;
    for (uint32_t i = 0; i < rules.count; i++)
        if (fault_rule_check_for_process(&rules.rules[i], cluster.plan))
            return -EINVAL;
    return 0;
}

/* Finds now what the library would find only once the program opens the device. */
static int check(struct settings *settings, bool on_this_host)
{
    int result = settings_load(settings);
    if (result == 0 && on_this_host && settings->fault && check_faults(settings->fault))
        return refuse(EINVAL, "--fault: %s", cause_text());
    if (result == 0 && on_this_host && settings->netdev[0])
        result = check_netdev(settings->netdev);
    if (result == 0)
        result = anchor(settings, "SOFTHCA_CAPTURE", settings->capture);
    if (result == 0)
        result = anchor(settings, "SOFTHCA_TRACE", settings->trace);
    return result ? result : anchor(settings, "SOFTHCA_FINDINGS", settings->findings);
}

bool options_parse(struct options *options, const struct command *command, char **argv)
{
    struct parser parser = {command, options, argv + 1, 0};
    int result = 0;
    while (result == 0 && *parser.next && **parser.next == '-') {
        const char *word = *parser.next++;
        if (strcmp(word, "--") == 0)
            break;
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            print_help(command, options->own);
            options->status = EXIT_SUCCESS;
            return false;
        }
        result = take_option(&parser, word);
    }
    options->operands = parser.next;
    if (result == 0 && *parser.next && !options->takes_operands)
        result = refuse(EINVAL, "%s takes only options, not \"%s\"", command->name, *parser.next);
    if (result == 0)
        result = check(&options->settings, !options->makes_hosts);
    options->status = result ? fail(EXIT_USAGE) : EXIT_SUCCESS;
    return result == 0;
}
