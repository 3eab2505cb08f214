/* A QP's requests overlap, so each is an asynchronous slice. Arrows can join only slices of the
 * other kind, which must nest: those are short marks, where a message is posted and where it ends.
 */
#include "cli/trace/events.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "core/send_queue.h"
#include "diagnostics/status.h"

#define LONGEST_MARK MICROSECOND

/* QP numbers have 24 bits, and so have handles. */
#define THREAD(kind, track) ((uint32_t)(kind) << 24 | ((track)&QPN_MASK))

#define TIME         "%" PRIu64 ".%03u"
#define MICROS(time) (time) / MICROSECOND, (unsigned)((time) % MICROSECOND)

struct writer {
    FILE *file;
    const struct timeline *timeline;
    int64_t pid;
    uint32_t *threads; /* Those that have events, in order. A viewer shows their places here. */
    size_t thread_count;
};

int labels_compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static int compare_threads(const void *a, const void *b)
{
    return (int)(*(const uint32_t *)a - *(const uint32_t *)b);
}

static void begin(const struct writer *writer, char phase, uint32_t thread, uint64_t time)
{
    const uint32_t *place =
        bsearch(&thread, writer->threads, writer->thread_count, sizeof(thread), compare_threads);
    fprintf(writer->file, ",\n{\"ph\":\"%c\",\"pid\":%" PRId64 ",\"tid\":%u,\"ts\":" TIME, phase,
            writer->pid, place ? (unsigned)(place - writer->threads) + 1 : 0, MICROS(time));
}

static void put_text(const struct writer *writer, const char *key, char *text, size_t size)
{
    text_make_printable(text, size);
    json_t *string = json_string(text);
    fprintf(writer->file, "\"%s\":", key);
    if (json_dumpf(string, writer->file, JSON_ENCODE_ANY) != 0)
        fputs("\"\"", writer->file);
    json_decref(string);
}

static void put_name(const struct writer *writer, const char *what, uint32_t thread, char *name,
                     size_t size)
{
    begin(writer, 'M', thread, 0);
    fprintf(writer->file, ",\"name\":\"%s_name\",\"args\":{", what);
    put_text(writer, "name", name, size);
    fputs("}}", writer->file);
}

static uint32_t thread_of(const struct slice *slice)
{
    return THREAD(slice->track_kind, slice->track);
}

static const char *name_of(const struct slice *slice)
{
    return slice->is_receive ? "receive" : request_name(slice->opcode);
}

static void put_slice(const struct writer *writer, const struct slice *slice, uint64_t end)
{
    uint64_t start = slice->posted ? slice->posted : slice->completed;
    uint64_t finish = slice->polled ? slice->polled : slice->completed ? slice->completed : end;
    if (!start)
        return;
    char identity[160];
    snprintf(identity, sizeof(identity),
             ",\"cat\":\"request\",\"name\":\"%s on %s %#x\",\"id2\":{\"local\":\"%#tx\"}",
             name_of(slice), slice->track_kind == TRACK_QP ? "QP" : "an SRQ of device",
             slice->track, slice - writer->timeline->slices + 1);
    begin(writer, 'b', thread_of(slice), start);
    fprintf(writer->file, "%s,\"args\":{\"wr_id\":\"%" PRIu64 "\",\"bytes\":%u,\"status\":\"%s\"",
            identity, slice->wr_id, slice->length,
            slice->completed ? status_name(slice->status) : "outstanding");
    if (slice->completed)
        fprintf(writer->file, ",\"completed_after_us\":" TIME, MICROS(slice->completed - start));
    fprintf(writer->file, ",\"polled\":%s}}", slice->polled ? "true" : "false");
    begin(writer, 'e', thread_of(slice), finish);
    fprintf(writer->file, "%s}", identity);
}

static uint64_t mark_time(const struct slice *slice)
{
    return slice->is_receive ? slice->completed : slice->posted;
}

static int compare_marks(const void *a, const void *b)
{
    const struct slice *first = a, *second = b;
    if (thread_of(first) != thread_of(second))
        return thread_of(first) < thread_of(second) ? -1 : 1;
    return (mark_time(first) > mark_time(second)) - (mark_time(first) < mark_time(second));
}

/* `next` has the next mark, or is NULL. */
static void put_mark(const struct writer *writer, const struct slice *slice,
                     const struct slice *next, const struct labels *labels)
{
    uint64_t time = mark_time(slice), length = LONGEST_MARK;
    if (!time || !slice->label)
        return;
    if (next && thread_of(next) == thread_of(slice))
        length = min_u64(length, (mark_time(next) - time) / 2);
    begin(writer, 'X', thread_of(slice), time);
    fprintf(writer->file, ",\"dur\":" TIME ",\"cat\":\"message\",\"name\":\"%s\"}", MICROS(length),
            slice->is_receive ? "arrival" : "post");
    if (slice->is_receive && !labels->incomplete &&
        !bsearch(&slice->label, labels->sent, labels->count, sizeof(uint64_t), labels_compare))
        return;
    /* Inside the mark, whichever way the viewer rounds. */
    begin(writer, slice->is_receive ? 'f' : 's', thread_of(slice), time + min_u64(length / 2, 2));
    fprintf(writer->file, ",\"cat\":\"message\",\"name\":\"message\",\"id\":\"%#" PRIx64 "\"%s}",
            slice->label, slice->is_receive ? ",\"bp\":\"e\"" : "");
}

static void put_note(const struct writer *writer, uint64_t index)
{
    const struct timeline *timeline = writer->timeline;
    const union trace_record note = *timeline_record(timeline, index);
    char text[2 * CAUSE_SIZE] = "";
    for (size_t at = 0;
         at < note.length && at + sizeof(note.text) + 2 < sizeof(text) && ++index < timeline->end;
         at += sizeof(note.text))
        memcpy(text + at, timeline_record(timeline, index)->text,
               min_u64(note.length - at, sizeof(note.text)));
    char *detail = text + strlen(text) + 1;
    uint32_t thread = THREAD(note.track_kind, note.track);
    begin(writer, 'i', thread, note.time);
    fputs(",\"s\":\"t\",\"cat\":\"event\",", writer->file);
    put_text(writer, "name", text, strlen(text) + 1);
    fputs(",\"args\":{", writer->file);
    put_text(writer, "detail", detail, strlen(detail) + 1);
    fputs("}}", writer->file);
}

static void put_names(const struct writer *writer)
{
    const struct journal *journal = writer->timeline->journal;
    char name[80];
    snprintf(name, sizeof(name), journal->host ? "%s, pid %d on host%u" : "%s", journal->program,
             journal->pid, journal->host);
    put_name(writer, "process", 0, name, sizeof(name));
    for (size_t i = 0; i < writer->thread_count; i++) {
        uint32_t thread = writer->threads[i], kind = thread >> 24;
        snprintf(name, sizeof(name),
                 kind == TRACK_QP           ? "QP %#x"
                 : kind == TRACK_CONNECTION ? "connection %u"
                                            : "softhca%u",
                 thread & QPN_MASK);
        put_name(writer, "thread", thread, name, sizeof(name));
    }
}

/* A slice has a record of its own, so there are no more of these than records. */
static void find_threads(struct writer *writer)
{
    const struct timeline *timeline = writer->timeline;
    size_t count = 0;
    for (; count < timeline->count; count++)
        writer->threads[count] = thread_of(&timeline->slices[count]);
    for (uint64_t i = timeline->first; i < timeline->end; i++) {
        const union trace_record *record = timeline_record(timeline, i);
        if (record->kind == TRACE_NOTE && count < timeline->end - timeline->first)
            writer->threads[count++] = THREAD(record->track_kind, record->track);
    }
    qsort(writer->threads, count, sizeof(uint32_t), compare_threads);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || writer->threads[i] != writer->threads[writer->thread_count - 1])
            writer->threads[writer->thread_count++] = writer->threads[i];
}

bool events_write(FILE *file, struct timeline *timeline, const struct labels *labels, uint64_t end)
{
    struct writer writer = {file, timeline, timeline->journal->pid,
                            calloc(timeline->end - timeline->first + 1, sizeof(uint32_t)), 0};
    if (!writer.threads)
        return false;
    find_threads(&writer);
    for (uint64_t i = timeline->first; i < timeline->end; i++)
        if (timeline_record(timeline, i)->kind == TRACE_NOTE)
            put_note(&writer, i);
    for (size_t i = 0; i < timeline->count; i++)
        put_slice(&writer, &timeline->slices[i], end);
    qsort(timeline->slices, timeline->count, sizeof(struct slice), compare_marks);
    for (size_t i = 0; i < timeline->count; i++)
        put_mark(&writer, &timeline->slices[i],
                 i + 1 < timeline->count ? &timeline->slices[i + 1] : NULL, labels);
    put_names(&writer);
    free(writer.threads);
    return true;
}
