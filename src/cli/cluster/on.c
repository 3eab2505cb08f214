/* softhca on: becomes a command on another host of the cluster. Under the name ssh, it always
 * gives the command to a shell. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cluster/member.h"
#include "cli/command.h"
#include "cli/program.h"

#define SHELL_SYNTAX " \t\n\"'\\$`;&|<>()*?=~"

/* Launchers pass ssh's options. Only -n and -f have a meaning here. */
#define SSH_SWITCHES "46AaCfGgKkMNnqsTtVvXxYy"
#define SSH_OPTIONS  "BbcDEeFIiJLlmOoPpQRSWw"

/* Returns what follows the options, or NULL if one is not ssh's. */
static char **skip_options(char **words, bool *background)
{
    while (*words && **words == '-') {
        const char *word = *words++, *rest = word + 1 + strspn(word + 1, SSH_SWITCHES);
        if (strcmp(word, "--") == 0)
            break;
        if (*rest && !strchr(SSH_OPTIONS, *rest)) {
            cause_set("there is no option %s; see `softhca on --help`", word);
            return NULL;
        }
        *background |= memchr(word, 'f', (size_t)(rest - word)) != NULL;
        if (*background || memchr(word, 'n', (size_t)(rest - word)))
            (void)!freopen("/dev/null", "r", stdin);
        words += *rest && !rest[1] && *words;
    }
    return words;
}

static int become_shell(char **words)
{
    char *line = NULL;
    size_t size;
    FILE *stream = open_memstream(&line, &size);
    for (char **word = words; stream && *word; word++)
        fprintf(stream, "%s%s", word == words ? "" : " ", *word);
    if (!stream || fclose(stream)) {
        complain("there is no memory for the command");
        return EXIT_CANNOT_RUN;
    }
    char *shell = program_shell();
    int status = program_become(shell, (char *[]){shell, "-c", line, NULL});
    free(line);
    return status;
}

/* Whether a word that names no program means something to a shell. */
static bool is_for_shell(const char *word)
{
    static const char *const own[] = {".",       ":",     "!",      "{",     "case",   "cd",
                                      "command", "eval",  "exec",   "exit",  "export", "for",
                                      "if",      "set",   "source", "time",  "trap",   "type",
                                      "ulimit",  "umask", "unset",  "until", "while"};
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        if (strcmp(word, own[i]) == 0)
            return true;
    return strpbrk(word, SHELL_SYNTAX);
}

static int become(char **words, bool as_ssh)
{
    char path[PATH_MAX], *shell[] = {program_shell(), NULL};
    if (!words[0])
        words = shell;
    int error = program_find(words[0], path);
    if (words != shell && (as_ssh || (error && is_for_shell(words[0]))))
        return become_shell(words);
    if (error)
        return fail(error == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    return program_become(path, words);
}

static int go_to(const char *name)
{
    struct cluster cluster;
    uint32_t host;
    const char *at = strrchr(name, '@');
    if (cluster_open(&cluster) || member_find_host(&cluster, at ? at + 1 : name, &host))
        return fail(EXIT_NO_HOST);
    if (member_enter(cluster.plan, host) || member_restore_environment())
        return fail(EXIT_NO_HOST);
    /* Asked after entering, so that a crash finds this process unless this process sees it. */
    if (cluster.state->crashed[host]) {
        complain("host%u has crashed; `softhca fault --host host%u clear` starts it again", host,
                 host);
        return EXIT_NO_HOST;
    }
    return EXIT_SUCCESS;
}

static int on_main(const struct command *command, int argc, char **argv)
{
    if (argc > 1 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
        print_usage(command);
        puts("\nHOST is a name such as host2, its number, or an address. Without COMMAND, a shell\n"
             "runs. A COMMAND that begins with shell syntax is run by a shell, as ssh does.");
        return EXIT_SUCCESS;
    }
    bool background = false;
    char **host = skip_options(argv + 1, &background);
    char **words = host && *host ? skip_options(host + 1, &background) : NULL;
    if (host && !*host)
        cause_set("on needs a host, as in `softhca on host2 ibv_devinfo`");
    if (!words)
        return fail(EXIT_USAGE);
    int status = go_to(*host);
    if (status)
        return status;
    pid_t child = background ? fork() : 0;
    if (child < 0) {
        refuse_errno("going into the background");
        return fail(EXIT_CANNOT_RUN);
    }
    return child ? EXIT_SUCCESS : become(words, strcmp(argv[0], command->name) != 0);
}

const struct command on_command = {
    .name = "on",
    .arguments = "HOST [--] [COMMAND [ARGUMENT...]]",
    .summary = "Inside a cluster, run a command on one of its hosts",
    .main = on_main,
};
