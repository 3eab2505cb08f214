#include "cli/supervise.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cause.h"
#include "base/quantity.h"
#include "cli/command.h"
#include "cli/descendants.h"
#include "cli/drop_box.h"
#include "cli/findings.h"
#include "cli/journals.h"
#include "cli/signals.h"
#include "cli/trace/trace.h"
#include "cli/why/why.h"
#include "os/system.h"

/* For a launcher to take its ranks and its files away. */
#define GRACE SECOND

struct outcome {
    int status; /* A wait status. */
    bool timed_out;
    unsigned findings;
    struct traffic traffic;
};

bool settings_need_supervisor(const struct settings *settings)
{
    return settings->strict || settings->timeout || settings->require_traffic ||
           settings->summary || settings->trace;
}

static void await_child(const struct settings *settings, const struct signal_state *signals,
                        pid_t child, struct outcome *outcome)
{
    uint64_t deadline = settings->timeout ? system_now() + settings->timeout : NEVER;
    outcome->timed_out = !signals_forward_until(signals, child, deadline, &outcome->status);
    if (!outcome->timed_out)
        return;
    complain("the program is still running after %s (--timeout)",
             quantity_format_time(settings->timeout).text);
    why_explain_descendants(settings->fabric, stderr);
    descendants_end(child, GRACE);
}

static int run_child(const struct settings *settings, int (*start)(const char *path, char **argv),
                     const char *path, char **argv, struct outcome *outcome)
{
    struct signal_state signals;
    signals_take(&signals);
    if (settings->timeout)
        descendants_keep();
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return refuse_errno("starting the program");
    if (child > 0) {
        await_child(settings, &signals, child, outcome);
        return 0;
    }
    /* Killing this command kills the program, as it does when the two are one process. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signals_restore(&signals);
    /* The time is this command's to keep, and not that of another further in. */
    unsetenv("SOFTHCA_TIMEOUT");
    _exit(getppid() == parent ? start(path, argv) : EXIT_CANNOT_RUN);
}

static int judge_traffic(const struct settings *settings, struct traffic traffic)
{
    uint64_t least = settings->require_traffic;
    if (traffic.messages == 0) {
        complain("the program succeeded, but no message crossed the device (--require-traffic)");
        return EXIT_NO_TRAFFIC;
    }
    if (least > 1 && traffic.bytes < least) {
        complain("the program succeeded, but only %" PRIu64 " bytes crossed the device, in %" PRIu64
                 " message%s (--require-traffic=%" PRIu64 ")",
                 traffic.bytes, traffic.messages, traffic.messages == 1 ? "" : "s", least);
        return EXIT_NO_TRAFFIC;
    }
    if (least == 1 && !settings->quiet)
        complain("%" PRIu64 " bytes crossed the device, in %" PRIu64 " message%s", traffic.bytes,
                 traffic.messages, traffic.messages == 1 ? "" : "s");
    return EXIT_SUCCESS;
}

static int judge(const struct settings *settings, const struct outcome *outcome)
{
    if (outcome->findings > 0)
        complain("%u finding%s with --strict=%" PRIu64, outcome->findings,
                 outcome->findings == 1 ? "" : "s", settings->seed);
    if (outcome->timed_out)
        return EXIT_TIMEOUT;
    if (outcome->findings > 0)
        return EXIT_FINDINGS;
    if (outcome->status == 0 && settings->require_traffic)
        return judge_traffic(settings, outcome->traffic);
    return status_pass_on(outcome->status);
}

/* `outer` is the file of journals of a `softhca run` further out, or NULL. */
static int take_journals(const struct settings *settings, FILE *file, const char *outer, int trace,
                         struct outcome *outcome)
{
    struct journals journals;
    int error = journals_load(&journals, file);
    if (error)
        return error;
    outcome->traffic = journals_traffic(&journals);
    if (settings->summary)
        journals_summarise(&journals);
    if (trace >= 0 && trace_write(trace, &journals))
        error = refuse(EIO, "--trace: %s", cause_text());
    if (outer)
        journals_pass_on(&journals, outer);
    journals_free(&journals);
    return error;
}

int supervise(const struct settings *settings, int (*start)(const char *path, char **argv),
              const char *path, char **argv)
{
    char outer[PATH_MAX];
    snprintf(outer, sizeof(outer), "%s", getenv(JOURNAL_VARIABLE) ? getenv(JOURNAL_VARIABLE) : "");
    int trace = settings->trace ? trace_open(settings->trace) : -1;
    if (settings->trace && trace < 0) {
        complain("--trace: %s", cause_text());
        return EXIT_USAGE;
    }
    struct drop_box box;
    struct outcome outcome = {0};
    if (drop_box_create(&box, settings->require_traffic || settings->summary || settings->trace))
        return fail(EXIT_CANNOT_RUN);
    int error = run_child(settings, start, path, argv, &outcome);
    drop_box_seal(&box);
    if (!error && box.journals.file &&
        take_journals(settings, box.journals.file, outer[0] ? outer : NULL, trace, &outcome)) {
        fail(EXIT_FAILURE);
        outcome.status = outcome.status ? outcome.status : W_EXITCODE(EXIT_FAILURE, 0);
    }
    outcome.findings = findings_list(box.reports.file);
    drop_box_close(&box);
    return error ? fail(EXIT_CANNOT_RUN) : judge(settings, &outcome);
}
