/* The softhca command: chooses a subcommand. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

static const struct command *const commands[] = {
    &run_command,    &cluster_command, &on_command,    &env_command, &demo_command,
    &doctor_command, &top_command,     &fault_command, &why_command, &sweep_command,
};

static void print_help(FILE *stream)
{
    fputs("softhca is an RDMA adapter in user space.\n\n"
          "Usage: softhca COMMAND [ARGUMENT...]\n"
          "       softhca --help | --version\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nTry `softhca run ibv_devinfo`. `softhca COMMAND --help` lists a command's options.\n",
          stream);
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[0], "--version")) {
        puts("softhca " SOFTHCA_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (!strcmp(argv[0], commands[i]->name))
            return commands[i]->main(commands[i], argc, argv);
    if (argv[0][0] == '-')
        complain("a command must come before %s; see `softhca --help`", argv[0]);
    else
        complain("there is no command \"%s\"; to run a program, use `softhca run %s`", argv[0],
                 argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    /* A cluster has a link of this name to the command. */
    bool is_ssh = argc > 0 && strcmp(basename(argv[0]), "ssh") == 0;
    int status = is_ssh ? on_command.main(&on_command, argc, argv) : dispatch(argc - 1, argv + 1);
    if (fflush(stdout) || ferror(stdout)) {
        complain("could not write the output");
        return status ? status : EXIT_FAILURE;
    }
    return status;
}
