/* The options by which `top` and `fault` choose the processes that they talk to. */
#pragma once

#include <getopt.h>

#include "cli/cluster/member.h"
#include "cli/command.h"

enum {
    OPTION_END = -1,
    OPTION_WRONG = '?', /* With a cause. */
    OPTION_HELP = 'h',
    OPTION_FABRIC = 256,
    OPTION_PID,
    OPTION_HOST,
    OPTION_OWN, /* The first of a command's own. */
};

struct audience {
    struct control_client client;
    struct cluster cluster;
    uint32_t only_host; /* Or 0 for all. */
    uint32_t host;      /* While asking: whose processes reply. It is 0 outside a cluster. */
};

#define AUDIENCE_OPTIONS                                                                           \
    {"help", no_argument, NULL, OPTION_HELP}, {"fabric", required_argument, NULL, OPTION_FABRIC},  \
        {"host", required_argument, NULL, OPTION_HOST},                                            \
    {                                                                                              \
        "pid", required_argument, NULL, OPTION_PID                                                 \
    }

/* getopt_long, except that it takes --fabric, --host and --pid into `audience`. */
int audience_next_option(struct audience *audience, const struct command *command, int argc,
                         char **argv, const struct option *options);

/* Puts the client's question. Returns how many processes were asked, or a negative errno. */
int audience_ask(struct audience *audience);

/* The usage line, and those options. */
void audience_print_help(const struct command *command);
