/* The options by which `top` and `fault` choose the processes that they talk to. */
#pragma once

#include <getopt.h>

#include "cli/command.h"
#include "device/control_client.h"

enum {
    OPTION_END = -1,
    OPTION_WRONG = '?', /* With a cause. */
    OPTION_HELP = 'h',
    OPTION_FABRIC = 256,
    OPTION_PID,
    OPTION_OWN, /* The first of a command's own. */
};

#define AUDIENCE_OPTIONS                                                                           \
    {"help", no_argument, NULL, OPTION_HELP}, {"fabric", required_argument, NULL, OPTION_FABRIC},  \
    {                                                                                              \
        "pid", required_argument, NULL, OPTION_PID                                                 \
    }

/* getopt_long, except that it takes --fabric and --pid into `client`. */
int audience_next_option(struct control_client *client, const struct command *command, int argc,
                         char **argv, const struct option *options);

/* The usage line, and those two options. */
void audience_print_help(const struct command *command);
