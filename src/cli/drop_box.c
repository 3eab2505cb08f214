#include "cli/drop_box.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/environment.h"
#include "diagnostics/journal.h"
#include "diagnostics/report.h"
#include "os/cluster.h"
#include "os/system.h"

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

static int make_file(const struct drop_box *box, struct drop_file *drop, mode_t mode)
{
    snprintf(drop->path, sizeof(drop->path), "%s/%016" PRIx64, box->folder, system_random());
    drop->file = fopen(drop->path, "w+xe");
    if (!drop->file || chmod(drop->path, mode) || chmod(box->folder, 0711))
        return refuse_errno("making a file for reports");
    return 0;
}

int drop_box_create(struct drop_box *box, bool with_journals)
{
    *box = (struct drop_box){0};
    int error = make_folder(box);
    if (error)
        return error;
    error = make_file(box, &box->reports, 0622);
    if (!error)
        error = environment_join(REPORT_VARIABLE, getenv(REPORT_VARIABLE), REPORT_SEPARATOR,
                                 box->reports.path);
    /* Mapping a file takes the right to read it. */
    if (!error && with_journals && !(error = make_file(box, &box->journals, 0666)))
        error = environment_join(JOURNAL_VARIABLE, box->journals.path, "", NULL);
    if (error) {
        drop_box_seal(box);
        drop_box_close(box);
    }
    return error;
}

void drop_box_seal(const struct drop_box *box)
{
    unlink(box->reports.path);
    unlink(box->journals.path);
    rmdir(box->folder);
}

void drop_box_close(struct drop_box *box)
{
    if (box->reports.file)
        fclose(box->reports.file);
    if (box->journals.file)
        fclose(box->journals.file);
}
