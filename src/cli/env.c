/* softhca env: prints the variables that `softhca run` would set. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "base/text.h"
#include "cli/environment.h"
#include "cli/mpi.h"
#include "cli/options.h"
#include "cli/output_files.h"

static void print_for_shell(const char *name, const char *value)
{
    printf("export %s='", name);
    for (struct character next; *value; value += next.length) {
        next = text_next(value);
        /* A quoted newline is safe, and a command's output would lose it. */
        if (next.code == '\'')
            fputs("'\\''", stdout);
        else if (next.code == '\n' || text_is_printable(next))
            printf("%.*s", (int)next.length, value);
        else
            for (uint32_t i = 0; i < next.length; i++)
                printf("'\"$(printf '\\%03o')\"'", (uint8_t)value[i]);
    }
    puts("'");
}

static void print_for_docker(const char *name, const char *value)
{
    printf("ENV %s=\"", name);
    for (; *value; value++)
        printf("%s%c", strchr("\"\\$", *value) ? "\\" : "", *value);
    puts("\"");
}

static void print_for_mpirun(const char *name, const char *value)
{
    printf("-x %s=%s\n", name, value);
}

static void print_plain(const char *name, const char *value)
{
    printf("%s=%s\n", name, value);
}

static const struct format {
    const char *name;
    void (*print)(const char *name, const char *value);
} formats[] = {
    {"sh", print_for_shell},
    {"docker", print_for_docker},
    {"mpirun", print_for_mpirun},
    {"plain", print_plain},
};

/* Only the shell has a way to write every byte. Elsewhere a newline would begin a new setting. */
static int check_value(const struct format *format, const char *name, const char *value)
{
    for (struct character next; *value && format->print != print_for_shell; value += next.length) {
        next = text_next(value);
        if (!text_is_printable(next) && next.code != TEXT_INVALID)
            return refuse(EINVAL, "%s has a control character, which --format %s cannot carry",
                          name, format->name);
    }
    return 0;
}

/* NULL past the last. */
static const char *variable_name(const struct settings *settings, size_t i)
{
    static const char *const loading[] = {"LD_LIBRARY_PATH", "LD_PRELOAD"};
    if (i < ARRAY_SIZE(loading))
        return loading[i];
    i -= ARRAY_SIZE(loading);
    return i < setting_count ? setting_table[i].variable
                             : mpi_variable(settings->mpi, i - setting_count);
}

/* With `prints` false it only checks, so that a failure leaves no half of the output. */
static int print_variables(const struct format *format, const struct settings *settings,
                           const char *library, bool prints)
{
    const char *name;
    for (size_t i = !library_needs_search(library); (name = variable_name(settings, i)); i++) {
        const char *value = getenv(name);
        if (value && check_value(format, name, value))
            return -EINVAL;
        if (value && value[0] && prints)
            format->print(name, value);
    }
    return 0;
}

static int print_environment(const struct format *format, const struct settings *settings)
{
    char library[PATH_MAX];
    if (library_find(library) || library_preload(library))
        return fail(EXIT_FAILURE);
    mpi_apply(settings->mpi);
    /* The other formats may be meant for an image, or for other hosts. */
    if ((format->print == print_for_shell && output_files_check(settings)) ||
        print_variables(format, settings, library, false))
        return fail(EXIT_USAGE);
    return print_variables(format, settings, library, true);
}

static int env_main(const struct command *command, int argc, char **argv)
{
    (void)argc;
    struct own_option own[] = {
        {"format", "FORMAT", "sh (the default), docker, mpirun or plain", "sh"}, {0}};
    struct options options = {.own = own};
    if (!options_parse(&options, command, argv))
        return options.status;
    for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
        if (strcmp(own[0].value, formats[i].name) == 0)
            return print_environment(&formats[i], &options.settings);
    complain("--format: \"%s\" is not sh, docker, mpirun or plain", own[0].value);
    return EXIT_USAGE;
}

const struct command env_command = {
    .name = "env",
    .arguments = "[OPTION...]",
    .summary = "Print the variables that give a program the device",
    .main = env_main,
};
