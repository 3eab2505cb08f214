#include "diagnostics/report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"
#include "diagnostics/explain.h"
#include "os/output.h"

/* Different reports that one process makes. The findings among them have a share of their own. */
#define MAX_REPORTS 64
#define MAX_POINTS  4096

static const char *const names[REPORT_KINDS] = {
    [FINDING_BUFFER_CHANGED] = "buffer-changed",
    [FINDING_MISSING_FENCE] = "missing-fence",
    [FINDING_MEMORY_UNMAPPED] = "memory-unmapped",
    [FINDING_MEMORY_REPLACED] = "memory-replaced",
    [FINDING_REGION_IN_USE] = "region-in-use",
    [FINDING_NEVER_SIGNALLED] = "never-signalled",
    [FINDING_CQ_OVERRUN] = "cq-overrun",
    [FINDING_UNACKNOWLEDGED_EVENTS] = "unacknowledged-events",
    [FINDING_DESTROYED_OBJECT] = "destroyed-object",
    [FINDING_ARMED_LATE] = "armed-late",
    [FINDING_ADDRESS_IN_USE] = "address-in-use",
    [FINDING_UNFINISHED_BATCH] = "unfinished-batch",
    [NOTE_OVERLAPPING_RECEIVES] = "overlapping-receives",
    [NOTE_LEAK] = "leak",
    [NOTE_EMPTY_ELEMENT] = "empty-element",
    [NOTE_MEMLOCK_LIMIT] = "memlock-limit",
    [FAULT_POINT] = "point",
    [FAULT_STRIKE] = "strike",
};

/* Copies, since the program may change its environment. */
static char *parents_files; /* Paths end to end, each with its terminator. */
static size_t parents_size;
static char *findings_file;
static uint64_t seed;
static bool quiet, strict;
static _Atomic uint64_t reported[2][MAX_REPORTS], points[MAX_POINTS];

/* JSON is Unicode, so a byte that is not UTF-8 becomes the replacement character. Returns whether
 * there was none such. */
static bool put_member(FILE *record, const char *name, const char *value)
{
    bool exact = true;
    fprintf(record, "\"%s\":\"", name);
    for (struct character next; *value; value += next.length) {
        next = text_next(value);
        exact &= next.code != TEXT_INVALID;
        if (text_is_printable(next) && next.code != '"' && next.code != '\\')
            fprintf(record, "%.*s", (int)next.length, value);
        else
            fprintf(record, "\\u%04x", next.code == TEXT_INVALID ? 0xfffd : next.code);
    }
    fprintf(record, "\",");
    return exact;
}

static void put_frame(FILE *record, const struct site_place *place)
{
    if (!put_member(record, "module", place->module)) {
        fprintf(record, "\"module_hex\":\"");
        for (const char *byte = place->module; *byte; byte++)
            fprintf(record, "%02x", (uint8_t)*byte);
        fprintf(record, "\",");
    }
    fprintf(record, "\"offset\":\"%#" PRIxPTR "\"}", place->offset);
}

static OUT_OF_LINE void explain_loss(const char *path, int error)
{
    char cause[CAUSE_SIZE];
    snprintf(cause, sizeof(cause), "%s", cause_text());
    cause_set("cannot write to %s: %s", path,
              error == ENXIO ? "nothing reads from it" : strerrordesc_np(error));
    explain("a report is lost");
    cause_set("%s", cause);
}

/* Without O_NONBLOCK, opening a FIFO would wait for a reader. */
static void append(const char *path, int flags, const char *line)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags, 0666);
    int error = fd < 0 ? errno : -output_write(fd, line, strlen(line));
    /* A parent's file is gone once its run has ended. */
    if (error && (error != ENOENT || flags & O_CREAT))
        explain_loss(path, error);
    if (fd >= 0)
        close(fd);
}

static void tell_parents(const char *line)
{
    for (size_t at = 0; at < parents_size; at += strlen(parents_files + at) + 1)
        append(parents_files + at, 0, line);
}

static bool is_finding(enum report_kind kind)
{
    return kind < NOTE_OVERLAPPING_RECEIVES;
}

static const char *type_name(enum report_kind kind)
{
    return is_finding(kind) ? "finding" : kind < FAULT_POINT ? "note" : "fault";
}

static bool is_new(enum report_kind kind, const struct site *site)
{
    uint64_t digest = kind;
    for (int i = 0; i < SITE_DEPTH; i++)
        digest = random_next(&digest) ^ site->frames[i];
    bool is_point = kind == FAULT_POINT;
    for (const char *letter = cause_text(); is_point && *letter; letter++)
        digest = random_next(&digest) ^ (uint8_t)*letter;
    _Atomic uint64_t *known = is_point ? points : reported[is_finding(kind)];
    for (int i = 0; i < (is_point ? MAX_POINTS : MAX_REPORTS); i++) {
        uint64_t found = known[i];
        if (!found && atomic_compare_exchange_strong(&known[i], &found, digest))
            return true;
        if (found == digest)
            break;
    }
    return false;
}

static OUT_OF_LINE void print(enum report_kind kind, const char *deed, const struct site *site)
{
    char line[2 * CAUSE_SIZE], piece[64];
    struct site_place place;
    snprintf(line, sizeof(line), "softhca: %s %s: ", type_name(kind), names[kind]);
    text_append_escaped(line, sizeof(line) - 1, cause_text());
    if (site_locate(site, 0, &place)) {
        snprintf(piece, sizeof(piece), " (%s at ", deed);
        text_append_escaped(line, sizeof(line) - 1, piece);
        text_append_escaped(line, sizeof(line) - 1, basename(place.module));
        snprintf(piece, sizeof(piece), "+%#" PRIxPTR ")", place.offset);
        text_append_escaped(line, sizeof(line) - 1, piece);
    }
    memcpy(line + strlen(line), "\n", 2);
    output_to_stderr(line);
}

/* Returns the line, to be freed, or NULL. It is on the heap since the caller's stack may be small.
 */
static char *make_record(enum report_kind kind, const char *deed, const struct site *site)
{
    char *line = NULL;
    size_t length = 0;
    FILE *record = open_memstream(&line, &length);
    if (!record)
        return NULL;
    struct site_place place;
    fprintf(record, "{");
    put_member(record, "type", type_name(kind));
    put_member(record, "kind", names[kind]);
    put_member(record, "message", cause_text());
    put_member(record, "program", program_invocation_short_name);
    fprintf(record, "\"pid\":%d,\"seed\":\"%" PRIu64 "\",", getpid(), seed);
    put_member(record, "action", deed);
    fprintf(record, "\"stack\":[");
    for (int i = 0; i < SITE_DEPTH && site_locate(site, i, &place); i++) {
        fprintf(record, i > 0 ? ",{" : "{");
        put_frame(record, &place);
    }
    bool whole = fprintf(record, "]}\n") > 0 && !ferror(record);
    if (fclose(record) == 0 && whole)
        return line;
    free(line);
    return NULL;
}

/* A cancellation in the middle would lose the record, and the call that makes it is no point of
 * cancellation with libibverbs. */
void report(enum report_kind kind, const char *deed, const struct site *site)
{
    if (!is_new(kind, site))
        return;
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    char *line = make_record(kind, deed, site);
    /* Without memory, a finding still fails the run. */
    if (line || is_finding(kind))
        tell_parents(line ? line : REPORT_FINDING "}\n");
    if (findings_file && line)
        append(findings_file, O_CREAT, line);
    else if (findings_file)
        explain_loss(findings_file, ENOMEM);
    free(line);
    if (is_finding(kind) || (!quiet && kind < FAULT_POINT))
        print(kind, deed, site);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

bool report_hang(enum report_kind kind, const char *function)
{
    if (!strict) {
        explain(kind == FINDING_UNFINISHED_BATCH ? "%s would deadlock on an adapter"
                                                 : "%s is waiting",
                function);
        return false;
    }
    cause_set("%s would wait for ever: %s", function, cause_text());
    struct site site = site_here();
    report(kind, "called", &site);
    return true;
}

void report_start(const struct settings *settings)
{
    const char *files = secure_getenv(REPORT_VARIABLE);
    parents_files = files ? strdup(files) : NULL;
    parents_size = parents_files ? strlen(parents_files) : 0;
    for (char *rest = parents_files; rest;)
        strsep(&rest, REPORT_SEPARATOR);
    findings_file = settings->findings ? strdup(settings->findings) : NULL;
    seed = settings->seed;
    quiet = settings->quiet;
    strict = settings->strict;
    if (settings->strict || (settings->fault && (strcasestr(settings->fault, "site") ||
                                                 strcasestr(settings->fault, "survey"))))
        site_prepare();
}
