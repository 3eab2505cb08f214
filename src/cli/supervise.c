#include "cli/supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "cli/findings.h"
#include "cli/signals.h"
#include "diagnostics/report.h"
#include "os/cluster.h"
#include "os/system.h"

/* Where descendants report. A file reaches those that have closed their descriptors or entered
 * another network namespace. They may also have become another user, so anyone can append to it
 * who knows its name, and its folder cannot be listed. */
struct drop_box {
    char folder[PATH_MAX];
    char path[PATH_MAX + 32];
    FILE *file;
};

/* In a cluster the first place exists, and leaves nothing behind however that ends. */
static int make_folder(struct drop_box *box)
{
    const char *const places[] = {CLUSTER_SCRATCH, getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        if (!places[i] || places[i][0] != '/' || strstr(places[i], REPORT_SEPARATOR))
            continue;
        snprintf(box->folder, sizeof(box->folder), "%s/softhca-XXXXXX", places[i]);
        if (mkdtemp(box->folder))
            return 0;
    }
    return refuse_errno("making a folder for reports in $TMPDIR, /tmp or /dev/shm");
}

static void box_remove(const struct drop_box *box)
{
    unlink(box->path);
    rmdir(box->folder);
}

static int box_create(struct drop_box *box)
{
    int error = make_folder(box);
    if (error)
        return error;
    snprintf(box->path, sizeof(box->path), "%s/%016" PRIx64, box->folder, system_random());
    box->file = fopen(box->path, "w+xe");
    if (!box->file || chmod(box->path, 0622) || chmod(box->folder, 0711))
        error = refuse_errno("making a file for reports");
    else
        error =
            environment_join(REPORT_VARIABLE, getenv(REPORT_VARIABLE), REPORT_SEPARATOR, box->path);
    if (error)
        box_remove(box);
    return error;
}

/* Returns a wait status, or a negative errno. */
static int run_child(int (*start)(const char *path, char **argv), const char *path, char **argv)
{
    struct signal_state signals;
    signals_take(&signals);
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return refuse_errno("starting the program");
    if (child > 0)
        return signals_forward(&signals, child);
    /* Killing this command kills the program, as it does when the two are one process. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signals_restore(&signals);
    _exit(getppid() == parent ? start(path, argv) : EXIT_CANNOT_RUN);
}

static int judge(const struct settings *settings, struct tally tally, int status)
{
    if (tally.findings > 0) {
        complain("%u finding%s with --strict=%" PRIu64, tally.findings,
                 tally.findings == 1 ? "" : "s", settings->seed);
        return EXIT_FINDINGS;
    }
    if (status == 0 && settings->require_traffic && !tally.traffic) {
        complain("the program succeeded, but no message crossed the device (--require-traffic)");
        return EXIT_NO_TRAFFIC;
    }
    return status_pass_on(status);
}

int supervise(const struct settings *settings, int (*start)(const char *path, char **argv),
              const char *path, char **argv)
{
    struct drop_box box;
    if (box_create(&box))
        return fail(EXIT_CANNOT_RUN);
    int status = run_child(start, path, argv);
    box_remove(&box);
    struct tally tally = findings_list(box.file);
    fclose(box.file);
    return status < 0 ? fail(EXIT_CANNOT_RUN) : judge(settings, tally, status);
}
