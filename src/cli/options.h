/* Turns the options of os/settings.h, as a command line gives them, into their variables. */
#pragma once

#include "cli/command.h"
#include "os/settings.h"

/* An option of one subcommand, which takes a value and has no variable. */
struct own_option {
    const char *name;
    const char *argument;
    const char *help;
    const char *value; /* Set if the option is given. */
};

struct options {
    struct own_option *own; /* Set by the caller: NULL, or an array that ends with no name. */
    bool takes_operands;    /* Set by the caller. */
    bool makes_hosts;       /* Set by the caller, which then checks what depends on the host. */
    struct settings settings;
    char **operands; /* What follows the options, ending with NULL. */
    int status;      /* What to exit with if options_parse() returns false. */
};

/* Returns false if the command has nothing more to do, after printing help or an error. */
bool options_parse(struct options *options, const struct command *command, char **argv);
