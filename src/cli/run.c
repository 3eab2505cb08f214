/* softhca run: becomes, or watches over, a program that sees the device. */
#include "cli/run.h"

#include <errno.h>
#include <stdlib.h>

#include "base/cause.h"
#include "cli/environment.h"
#include "cli/mpi.h"
#include "cli/options.h"
#include "cli/output_files.h"
#include "cli/program.h"
#include "cli/supervise.h"

int run_prepare(const struct settings *settings, char **argv, char program[PATH_MAX])
{
    output_files_hold(settings);

    char library[PATH_MAX];
    int result = program_find(argv[0], program);
    if (result)
        return fail(result == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    if (library_find(library) || library_preload(library))
        return fail(EXIT_CANNOT_RUN);
    mpi_apply(settings->mpi);
    /* It runs all the same: it may be a launcher, whose children do see the device. */
    if (program_check_reach(program))
        complain("%s, so the library cannot be preloaded and it will not see the device",
                 cause_text());
    return EXIT_SUCCESS;
}

int run_program(const struct settings *settings, int (*start)(const char *path, char **argv),
                char **argv)
{
    char program[PATH_MAX];
    int status = run_prepare(settings, argv, program);
    if (status)
        return status;
    if (settings_need_supervisor(settings))
        return supervise(settings, start, program, argv);
    return start(program, argv);
}

static int run_main(const struct command *command, int argc, char **argv)
{
    (void)argc;
    struct options options = {.takes_operands = true};
    if (!options_parse(&options, command, argv))
        return options.status;
    if (!options.operands[0]) {
        complain("run needs a program, as in `softhca run ibv_devinfo`");
        return EXIT_USAGE;
    }
    if (output_files_check(&options.settings))
        return fail(EXIT_USAGE);
    return run_program(&options.settings, program_become, options.operands);
}

const struct command run_command = {
    .name = "run",
    .arguments = "[OPTION...] [--] PROGRAM [ARGUMENT...]",
    .summary = "Run a program, and its children, with the device",
    .main = run_main,
};
