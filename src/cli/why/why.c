/* softhca why: says what each process waits for, and why that is not coming. */
#include "cli/why/why.h"

#include <stdlib.h>

#include "cli/descendants.h"
#include "cli/why/analysis.h"

enum {
    OPTION_JSON = OPTION_OWN,
};

static void show_dependencies(struct analysis *analysis)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t i = 0; i < analysis->count; i++) {
            for (uint32_t j = 0; analysis->patients[i].shown && j < analysis->count; j++) {
                changed |= analysis->patients[i].depends[j] && !analysis->patients[j].shown;
                analysis->patients[j].shown |= analysis->patients[i].depends[j];
            }
        }
    }
}

void why_explain_descendants(const char *fabric, FILE *stream)
{
    struct audience audience = {.client.fabric = fabric};
    struct analysis analysis = {0};
    bool any = false;
    if (cluster_open(&audience.cluster) || analysis_run(&analysis, &audience)) {
        complain("cannot say what it waits for: %s", cause_text());
        analysis_free(&analysis);
        return;
    }
    for (uint32_t i = 0; i < analysis.count; i++)
        any |= analysis.patients[i].shown = is_descendant(analysis.patients[i].process->pid);
    show_dependencies(&analysis);
    analysis_print(&analysis, stream);
    if (!any)
        fprintf(stream,
                "RDMA is idle, and is not the cause: none of its processes has a QP or waits for "
                "an event in fabric \"%s\".\n",
                fabric);
    analysis_free(&analysis);
}

static int explain(const struct audience *audience, bool json)
{
    struct analysis analysis;
    int error = analysis_run(&analysis, audience);
    pid_t pid = audience->client.only_pid;
    bool any = false;
    for (uint32_t i = 0; !error && i < analysis.count; i++) {
        const struct process *process = analysis.patients[i].process;
        any |= analysis.patients[i].shown =
            (!pid || pid == process->pid) &&
            (!audience->only_host || audience->only_host == process->host);
    }
    if (!error)
        (json ? analysis_print_json : analysis_print)(&analysis, stdout);
    if (!error && !any && !json)
        printf("RDMA is idle: no %sprocess has a QP or waits for an event in fabric \"%s\".\n",
               pid || audience->only_host ? "such " : "", audience->client.fabric);
    analysis_free(&analysis);
    return error ? fail(EXIT_FAILURE) : EXIT_SUCCESS;
}

static int why_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {
        AUDIENCE_OPTIONS, {"json", no_argument, NULL, OPTION_JSON}, {0}};
    struct audience audience = {0};
    bool json = false;
    int option;
    while ((option = audience_next_option(&audience, command, argc, argv, options)) == OPTION_JSON)
        json = true;
    if (option == OPTION_HELP) {
        audience_print_help(command);
        puts("  --json         print one line of JSON");
        return EXIT_SUCCESS;
    }
    if (option == OPTION_END && optind < argc)
        cause_set("why takes only options, not \"%s\"; to start a program, use `softhca run "
                  "--timeout TIME`",
                  argv[optind]);
    return option == OPTION_WRONG || optind < argc ? fail(EXIT_USAGE) : explain(&audience, json);
}

const struct command why_command = {
    .name = "why",
    .arguments = "[OPTION...]",
    .summary = "Say what each running program waits for, and why it is not coming",
    .main = why_main,
};
