#include "diagnostics/report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "diagnostics/explain.h"

/* Different reports that one process makes. The findings among them have a share of their own. */
#define MAX_REPORTS 64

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
    [NOTE_OVERLAPPING_RECEIVES] = "overlapping-receives",
    [NOTE_LEAK] = "leak",
};

atomic_bool report_awaits_traffic;

/* Copies, since the program may change its environment. */
static char *parents_files, *findings_file;
static uint64_t seed;
static bool quiet;
static _Atomic uint64_t reported[2][MAX_REPORTS];

/* Long enough for any record with every byte escaped. */
struct line {
    size_t length;
    char text[6 * (CAUSE_SIZE + (SITE_DEPTH + 1) * sizeof(struct site_place)) + 512];
};

PRINTF_LIKE(2) static void add(struct line *line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t room = sizeof(line->text) - line->length;
    int length = vsnprintf(line->text + line->length, room, format, arguments);
    va_end(arguments);
    line->length += min_u64(length > 0 ? (uint64_t)length : 0, room - 1);
}

static void add_member(struct line *line, const char *name, const char *value)
{
    add(line, "\"%s\":\"", name);
    for (size_t i = 0; value[i] && i < CAUSE_SIZE; i++) {
        unsigned char byte = (unsigned char)value[i];
        add(line, byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    add(line, "\",");
}

/* One write, so that the lines of several processes do not mix. */
static void append(const char *path, int flags, const struct line *line)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);
    bool written = fd >= 0 && write(fd, line->text, line->length) == (ssize_t)line->length;
    /* A parent's file is gone once its run has ended. */
    if (!written && (errno != ENOENT || flags & O_CREAT)) {
        char cause[CAUSE_SIZE];
        snprintf(cause, sizeof(cause), "%s", cause_text());
        refuse_errno(path);
        explain("a report is lost");
        cause_set("%s", cause);
    }
    if (fd >= 0)
        close(fd);
}

static void tell_parents(const struct line *line)
{
    for (const char *rest = parents_files; rest && *rest; rest += strspn(rest, REPORT_SEPARATOR)) {
        char path[PATH_MAX];
        int length = (int)strcspn(rest, REPORT_SEPARATOR);
        snprintf(path, sizeof(path), "%.*s", length, rest);
        append(path, 0, line);
        rest += length;
    }
}

static bool is_finding(enum report_kind kind)
{
    return kind < NOTE_OVERLAPPING_RECEIVES;
}

static const char *type_name(enum report_kind kind)
{
    return is_finding(kind) ? "finding" : "note";
}

static bool is_new(enum report_kind kind, const struct site *site)
{
    uint64_t digest = kind;
    for (int i = 0; i < SITE_DEPTH; i++)
        digest = random_next(&digest) ^ site->frames[i];
    for (int i = 0; i < MAX_REPORTS; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&reported[is_finding(kind)][i], &found, digest))
            return true;
        if (found == digest)
            break;
    }
    return false;
}

static void print(struct line *line, enum report_kind kind, const char *deed,
                  const struct site *site)
{
    struct site_place place;
    add(line, "softhca: %s %s: %s", type_name(kind), names[kind], cause_text());
    if (site_locate(site, 0, &place))
        add(line, " (%s at %s+%#" PRIxPTR ")", deed, basename(place.module), place.offset);
    add(line, "\n");
    if (write(STDERR_FILENO, line->text, line->length) < 0)
        return;
}

static void record(struct line *line, enum report_kind kind, const char *deed,
                   const struct site *site)
{
    struct site_place place;
    add(line, "{");
    add_member(line, "type", type_name(kind));
    add_member(line, "kind", names[kind]);
    add_member(line, "message", cause_text());
    add_member(line, "program", program_invocation_short_name);
    add(line, "\"pid\":%d,\"seed\":\"%" PRIu64 "\",", getpid(), seed);
    add_member(line, "action", deed);
    add(line, "\"stack\":[");
    for (int i = 0; i < SITE_DEPTH && site_locate(site, i, &place); i++) {
        add(line, i > 0 ? ",{" : "{");
        add_member(line, "module", place.module);
        add(line, "\"offset\":\"%#" PRIxPTR "\"}", place.offset);
    }
    add(line, "]}\n");
    tell_parents(line);
    if (findings_file)
        append(findings_file, O_CREAT, line);
}

void report(enum report_kind kind, const char *deed, const struct site *site)
{
    if (!is_new(kind, site))
        return;
    int saved_errno = errno;
    struct line line;
    line.length = 0;
    record(&line, kind, deed, site);
    line.length = 0;
    if (is_finding(kind) || !quiet)
        print(&line, kind, deed, site);
    errno = saved_errno;
}

void report_first_traffic(void)
{
    int saved_errno = errno;
    report_awaits_traffic = false;
    struct line line;
    line.length = 0;
    add(&line, REPORT_TRAFFIC ",\"pid\":%d}\n", getpid());
    tell_parents(&line);
    errno = saved_errno;
}

void report_start(const struct settings *settings)
{
    const char *files = secure_getenv(REPORT_VARIABLE);
    parents_files = files ? strdup(files) : NULL;
    findings_file = settings->findings ? strdup(settings->findings) : NULL;
    seed = settings->seed;
    quiet = settings->quiet;
    report_awaits_traffic = parents_files;
    if (settings->strict)
        site_prepare();
}
