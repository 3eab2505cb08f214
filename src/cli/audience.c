#include "cli/audience.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "os/settings.h"

static int take_pid(struct control_client *client)
{
    uint64_t pid;
    if (number_parse(optarg, strlen(optarg), 1, INT_MAX, &pid))
        return refuse(EINVAL, "--pid: %s", cause_text());
    client->only_pid = (pid_t)pid;
    return 0;
}

static int take_option(struct audience *audience, int option)
{
    if (option == OPTION_FABRIC)
        return setenv("SOFTHCA_FABRIC", optarg, 1);
    if (option == OPTION_PID)
        return take_pid(&audience->client);
    if (member_find_host(&audience->cluster, optarg, &audience->only_host))
        return refuse(EINVAL, "--host: %s", cause_text());
    return 0;
}

int audience_next_option(struct audience *audience, const struct command *command, int argc,
                         char **argv, const struct option *options)
{
    static struct settings settings;
    int option;
    opterr = 0;
    if (!audience->cluster.plan && cluster_open(&audience->cluster))
        return OPTION_WRONG;
    while ((option = getopt_long(argc, argv, ":h", options, NULL)) >= OPTION_FABRIC &&
           option < OPTION_OWN)
        if (take_option(audience, option))
            return OPTION_WRONG;
    if (option == ':')
        cause_set("%s needs a value", argv[optind - 1]);
    else if (option == OPTION_WRONG)
        cause_set("there is no option %s; see `softhca %s --help`", argv[optind - 1],
                  command->name);
    audience->client.fabric = settings.fabric;
    return option == ':' || (option == OPTION_END && settings_load(&settings)) ? OPTION_WRONG
                                                                               : option;
}

int audience_ask(struct audience *audience)
{
    const struct cluster *cluster = &audience->cluster;
    return member_ask(member_is_in(cluster) ? cluster->plan : NULL, audience->only_host,
                      &audience->client, &audience->host);
}

void audience_print_help(const struct command *command)
{
    print_usage(command);
    puts("\nOptions:\n"
         "  --fabric NAME  the fabric (default: SOFTHCA_FABRIC, or else \"default\")\n"
         "  --host HOST    in a cluster, only the processes of this host\n"
         "  --pid PID      only this process");
}
