/* The subcommands, one to a file, and how they report to the user. */
#pragma once

#include <stdio.h>

#include "base/util.h"

/* 126 and 127 are the shell's, and 255 is ssh's. */
enum {
    EXIT_USAGE = 2,
    EXIT_FINDINGS = 86,
    EXIT_NO_TRAFFIC = 87,
    EXIT_TIMEOUT = 88,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_NO_HOST = 255,
};

struct command {
    const char *name;
    const char *arguments; /* As the usage line shows them. */
    const char *summary;
    /* argv[0] is the subcommand's name. Returns the exit status. */
    int (*main)(const struct command *command, int argc, char **argv);
};

extern const struct command run_command, cluster_command, on_command, env_command, demo_command,
    doctor_command, top_command, fault_command, why_command, sweep_command;

/* Prints a line that ends with `text`, which may hold any bytes (base/text.h). */
void print_escaped(FILE *stream, const char *prefix, const char *text);

/* Prints "softhca: MESSAGE" on stderr. */
PRINTF_LIKE(1) void complain(const char *format, ...);

/* Complains of the latest cause, and returns `status`. */
int fail(int status);

void print_usage(const struct command *command);
