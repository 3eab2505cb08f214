#include "cli/command.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/cause.h"
#include "base/text.h"

void print_escaped(FILE *stream, const char *prefix, const char *text)
{
    char escaped[4 * PATH_MAX] = "";
    text_append_escaped(escaped, sizeof(escaped), text);
    fprintf(stream, "%s%s\n", prefix, escaped);
}

void complain(const char *format, ...)
{
    char message[PATH_MAX + CAUSE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fflush(stdout);
    print_escaped(stderr, "softhca: ", message);
}

int fail(int status)
{
    complain("%s", cause_text());
    return status;
}

void print_usage(const struct command *command)
{
    printf("Usage: softhca %s %s\n\n%s.\n", command->name, command->arguments, command->summary);
}
