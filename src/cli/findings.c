#include "cli/findings.h"

#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "diagnostics/report.h"

#define MAX_LISTED 20

/* Returns the output of binutils' addr2line, or NULL if it is not installed. */
static FILE *start_addr2line(const char *module, const char *offset, pid_t *pid)
{
    const char *argv[] = {"addr2line", "-Cfips", "-e", module, "--", offset, NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return NULL;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int error = posix_spawnp(pid, argv[0], &actions, NULL, (char **)argv, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE *output = error ? NULL : fdopen(ends[0], "r");
    if (!output)
        close(ends[0]);
    return output;
}

/* Prints a line for each function that is inlined at the frame. Returns whether main() is one. */
static bool print_frame(const char *module, const char *offset)
{
    static const char inlined[] = " (inlined by) ";
    bool printed = false, is_main = false;
    pid_t pid;
    FILE *output = start_addr2line(module, offset, &pid);
    for (char line[1024]; output && fgets(line, sizeof(line), output);) {
        line[strcspn(line, "\n")] = '\0';
        const char *place = line + (strncmp(line, inlined, strlen(inlined)) ? 0 : strlen(inlined));
        char *aside = strstr(place, " (discriminator");
        if (strstr(place, "??") || strstr(place, ":?"))
            continue;
        if (aside)
            *aside = '\0';
        print_escaped(stderr, "    ", place);
        printed = true;
        is_main = strncmp(place, "main at ", strlen("main at ")) == 0;
    }
    if (output) {
        fclose(output);
        waitpid(pid, NULL, 0);
    }
    if (!printed) {
        char place[PATH_MAX + 32];
        snprintf(place, sizeof(place), "%s+%s", module, offset);
        print_escaped(stderr, "    ", place);
    }
    return is_main;
}

/* Returns whether the listing ends with this frame. */
static bool print_recorded_frame(json_t *frame)
{
    const char *module, *offset, *hex = NULL;
    char path[PATH_MAX] = "";
    if (json_unpack(frame, "{s:s, s:s, s?s}", "module", &module, "offset", &offset, "module_hex",
                    &hex))
        return true;
    for (size_t i = 0; hex && i < sizeof(path) - 1 && hex[2 * i] && hex[2 * i + 1]; i++)
        path[i] = (char)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    return print_frame(hex ? path : module, offset);
}

void findings_print_stack(const json_t *stack)
{
    for (size_t i = 0; i < json_array_size(stack); i++)
        if (print_recorded_frame(json_array_get(stack, i)))
            break;
}

static void print_finding(const char *line)
{
    const char *kind, *program, *action;
    int pid;
    json_t *stack, *finding = json_loads(line, 0, NULL);
    if (json_unpack(finding, "{s:s, s:s, s:i, s:s, s:o}", "kind", &kind, "program", &program, "pid",
                    &pid, "action", &action, "stack", &stack) == 0) {
        complain("%s in %s (pid %d), %s at", kind, program, pid, action);
        findings_print_stack(stack);
    }
    json_decref(finding);
}

unsigned findings_list(FILE *records)
{
    unsigned count = 0;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, records) > 0;)
        if (strncmp(line, REPORT_FINDING, strlen(REPORT_FINDING)) == 0 && ++count <= MAX_LISTED)
            print_finding(line);
    free(line);
    return count;
}
