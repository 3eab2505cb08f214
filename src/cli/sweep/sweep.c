/* softhca sweep: runs a program once for each failure that it could meet. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/number.h"
#include "base/quantity.h"
#include "cli/descendants.h"
#include "cli/drop_box.h"
#include "cli/environment.h"
#include "cli/findings.h"
#include "cli/options.h"
#include "cli/output_files.h"
#include "cli/run.h"
#include "cli/sweep/trial.h"
#include "diagnostics/report.h"

/* Without --timeout. The second outlasts the retries of a QP with the usual attributes. */
#define CLEAN_TIMEOUT (60 * SECOND)
#define LEAST_TIMEOUT (10 * SECOND)
#define SLOWDOWN      5

#define SHOWN_LINES 5
#define SHOWN_BYTES 2048

struct sweep {
    const struct settings *settings;
    char *faults; /* The user's own, or NULL. */
    struct drop_box box;
    struct trial trial;
    json_t *points; /* The stack of each, by its rule. */
    /* Of the latest run. */
    bool struck, has_findings;
    unsigned tried, failed, missed;
};

static void read_reports(struct sweep *sweep)
{
    FILE *reports = sweep->box.reports.file;
    char *line = NULL;
    sweep->struck = sweep->has_findings = false;
    rewind(reports);
    for (size_t size = 0; getline(&line, &size, reports) > 0;) {
        const char *kind, *rule;
        json_t *stack, *record = json_loads(line, 0, NULL);
        sweep->has_findings |= strncmp(line, REPORT_FINDING, strlen(REPORT_FINDING)) == 0;
        if (json_unpack(record, "{s:s, s:s, s:o}", "kind", &kind, "message", &rule, "stack",
                        &stack) == 0) {
            sweep->struck |= strcmp(kind, "strike") == 0;
            /* The device's own thread has no call site. */
            if (strcmp(kind, "point") == 0 && json_array_size(stack) > 0 && sweep->tried == 0)
                json_object_set(sweep->points, rule, stack);
        }
        json_decref(record);
    }
    free(line);
}

static int run_with(struct sweep *sweep, const char *rule)
{
    free(sweep->trial.why);
    sweep->trial.why = NULL;
    if (ftruncate(fileno(sweep->box.reports.file), 0) != 0)
        return refuse_errno("emptying the file of reports");
    int error = environment_join("SOFTHCA_FAULT", sweep->faults, ";", rule);
    if (!error)
        error = trial_run(&sweep->trial);
    if (!error && sweep->trial.ending == ENDING_INTERRUPT)
        return refuse(EINTR, "the sweep was interrupted");
    read_reports(sweep);
    return error;
}

static bool went_wrong(const struct sweep *sweep)
{
    return sweep->trial.ending != ENDING_EXIT || sweep->has_findings;
}

/* Gives the text as a cause. */
static const char *verdict(const struct sweep *sweep)
{
    const struct trial *trial = &sweep->trial;
    if (trial->ending == ENDING_CRASH)
        cause_set("CRASH with SIG%s", sigabbrev_np(trial->number));
    else if (trial->ending == ENDING_HANG)
        cause_set("HANG for %s", quantity_format_time(trial->timeout).text);
    else if (sweep->has_findings)
        cause_set("FINDING");
    else
        cause_set("exit status %d", trial->number);
    return cause_text();
}

/* The last `most` lines. */
static void print_lines(char *text, unsigned most)
{
    unsigned count = 0;
    for (const char *letter = text; *letter; letter++)
        count += *letter == '\n';
    for (const char *line; (line = strsep(&text, "\n")); count -= count > 0)
        if (line[0] && count <= most)
            print_escaped(stderr, "    ", line);
}

static void print_evidence(const struct sweep *sweep)
{
    char output[SHOWN_BYTES + 1] = "";
    int fd = fileno(sweep->trial.output);
    off_t size = lseek(fd, 0, SEEK_END);
    if (pread(fd, output, SHOWN_BYTES, size > SHOWN_BYTES ? size - SHOWN_BYTES : 0) > 0) {
        fputs("  the end of its output:\n", stderr);
        print_lines(output, SHOWN_LINES);
    }
    if (sweep->trial.why) {
        fputs("  what it waited for:\n", stderr);
        print_lines(sweep->trial.why, UINT_MAX);
    }
    rewind(sweep->box.reports.file);
    findings_list(sweep->box.reports.file);
}

static int try_point(struct sweep *sweep, const char *rule, const json_t *stack, size_t total)
{
    sweep->tried++;
    fprintf(stderr, "[%u/%zu] %s: ", sweep->tried, total, rule);
    int error = run_with(sweep, rule);
    fprintf(stderr, "%s%s\n", error ? "" : verdict(sweep),
            error || sweep->struck ? "" : ", and the fault was not reached");
    sweep->missed += !sweep->struck;
    if (error || !went_wrong(sweep))
        return error;
    sweep->failed++;
    fputs("  the fault strikes at:\n", stderr);
    findings_print_stack(stack);
    fprintf(stderr, "  to repeat it: softhca run --fault %s ...\n", rule);
    print_evidence(sweep);
    return 0;
}

/* A budget that is too small is spread evenly over the program's run. */
static int try_points(struct sweep *sweep, uint64_t budget)
{
    size_t count = json_object_size(sweep->points), total = min_u64(count, budget), index = 0;
    const char *rule;
    json_t *stack;
    json_object_foreach(sweep->points, rule, stack)
    {
        bool chosen = index * total / count != (index + 1) * total / count;
        index++;
        if (chosen && try_point(sweep, rule, stack, total))
            return fail(EXIT_FAILURE);
    }
    complain("%u of %u run%s crashed, hung or had a finding", sweep->failed, sweep->tried,
             sweep->tried == 1 ? "" : "s");
    if (sweep->missed)
        complain("%u did not reach the fault, since the program does not always take one path",
                 sweep->missed);
    if (total < count)
        complain("%zu of the %zu failures were not tried (--runs)", count - total, count);
    return sweep->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int learn_and_try(struct sweep *sweep, uint64_t budget)
{
    struct trial *trial = &sweep->trial;
    uint64_t timeout = sweep->settings->timeout;
    trial->timeout = timeout ? timeout : CLEAN_TIMEOUT;
    if (run_with(sweep, "survey"))
        return fail(EXIT_FAILURE);
    if (went_wrong(sweep) || trial->number != EXIT_SUCCESS) {
        complain("the program must first succeed with no fault, and gave: %s", verdict(sweep));
        print_evidence(sweep);
        return EXIT_FAILURE;
    }
    if (json_object_size(sweep->points) == 0) {
        complain("the program succeeded, but made no call of the device that could fail");
        return EXIT_NO_TRAFFIC;
    }
    trial->timeout = timeout ? timeout : max_u64(LEAST_TIMEOUT, SLOWDOWN * trial->duration);
    complain("a clean run took %s, and could meet %zu failures; a run hangs after %s",
             quantity_format_time(trial->duration).text, json_object_size(sweep->points),
             quantity_format_time(trial->timeout).text);
    return try_points(sweep, budget);
}

/* A sanitizer's report must end as a crash does, and its leak checker cannot run when traced. */
static int prepare_sanitizers(void)
{
    int error = environment_join("ASAN_OPTIONS", getenv("ASAN_OPTIONS"), ":",
                                 "abort_on_error=1:detect_leaks=0");
    return error ? error
                 : environment_join("UBSAN_OPTIONS", "abort_on_error=1", ":",
                                    getenv("UBSAN_OPTIONS"));
}

static int sweep_program(const struct settings *settings, char **argv, uint64_t budget)
{
    char program[PATH_MAX];
    struct signal_state signals;
    int status = run_prepare(settings, argv, program);
    if (status)
        return status;
    struct sweep sweep = {
        .settings = settings,
        .faults = settings->fault ? strdup(settings->fault) : NULL,
        .points = json_object(),
        .trial = {program, settings->fabric, argv, &signals, .output = tmpfile()},
    };
    unsetenv("SOFTHCA_TIMEOUT");
    signals_take(&signals);
    descendants_keep();
    if (!sweep.trial.output)
        refuse_errno("making a file for the program's output");
    if (!sweep.trial.output || prepare_sanitizers() || drop_box_create(&sweep.box, false)) {
        status = fail(EXIT_CANNOT_RUN);
    } else {
        status = learn_and_try(&sweep, budget);
        drop_box_seal(&sweep.box);
        drop_box_close(&sweep.box);
    }
    if (sweep.trial.output)
        fclose(sweep.trial.output);
    free(sweep.trial.why);
    free(sweep.faults);
    json_decref(sweep.points);
    return sweep.trial.ending == ENDING_INTERRUPT
               ? status_pass_on(W_EXITCODE(0, sweep.trial.number))
               : status;
}

static int sweep_main(const struct command *command, int argc, char **argv)
{
    (void)argc;
    struct own_option own[] = {{"runs", "N", "try at most this many failures (default all)", NULL},
                               {0}};
    struct options options = {.own = own, .takes_operands = true};
    const struct settings *settings = &options.settings;
    uint64_t budget = UINT64_MAX;
    if (!options_parse(&options, command, argv))
        return options.status;
    if (own[0].value && number_parse(own[0].value, strlen(own[0].value), 1, UINT32_MAX, &budget))
        cause_set("--runs: %s", cause_text());
    else if (!options.operands[0])
        cause_set("sweep needs a program, as in `softhca sweep ./test`");
    else if (settings->trace || settings->summary || settings->require_traffic)
        cause_set("--trace, --summary and --require-traffic are for one run; give them to "
                  "`softhca run`, with a rule that the sweep prints");
    else if (output_files_check(settings) == 0)
        return sweep_program(settings, options.operands, budget);
    return fail(EXIT_USAGE);
}

const struct command sweep_command = {
    .name = "sweep",
    .arguments = "[OPTION...] [--] PROGRAM [ARGUMENT...]",
    .summary = "Run a program once for each failure that it could meet",
    .main = sweep_main,
};
