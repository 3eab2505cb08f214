#include "cli/trace/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/command.h"
#include "cli/trace/events.h"
#include "os/system.h"

/* No record makes more than 768 bytes of events, so a run adds less than 200 MB. */
#define MOST_RECORDS (1U << 18)

#define OPENING                                                                                    \
    "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"                                              \
    "{\"ph\":\"M\",\"pid\":0,\"tid\":0,\"ts\":0,\"name\":\"process_name\",\"args\":{\"name\":"     \
    "\"softhca\"}}"
#define CLOSING "\n]}\n"

/* Locks on two bytes of the file. */
enum {
    BYTE_OF_RUNS, /* Each run shares it while it lasts. */
    BYTE_OF_WRITING,
};

static bool lock_byte(int fd, int command, short type, off_t byte)
{
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

static bool has_other_runs(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = BYTE_OF_RUNS, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static int put_at(int fd, off_t offset, const char *text)
{
    if (ftruncate(fd, offset) != 0 ||
        pwrite(fd, text, strlen(text), offset) != (ssize_t)strlen(text))
        return refuse_errno("writing the file");
    return 0;
}

int trace_open(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return refuse(EINVAL, "it is not a regular file: %s", path);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return refuse(EINVAL, "%s: %s", strerror(errno), path);
    lock_byte(fd, F_OFD_SETLKW, F_WRLCK, BYTE_OF_WRITING);
    int error = has_other_runs(fd) ? 0 : put_at(fd, 0, OPENING CLOSING);
    lock_byte(fd, F_OFD_SETLK, F_RDLCK, BYTE_OF_RUNS);
    lock_byte(fd, F_OFD_SETLK, F_UNLCK, BYTE_OF_WRITING);
    if (error)
        close(fd);
    return error ? error : fd;
}

static uint64_t records_from(const struct timeline *timelines, uint32_t count, uint64_t time)
{
    uint64_t records = 0;
    for (uint32_t i = 0; i < count; i++)
        records += timelines[i].end - timeline_find(&timelines[i], time);
    return records;
}

/* Keeps the latest records. Returns how many have been lost in all. */
static uint64_t trim(struct timeline *timelines, uint32_t count)
{
    uint64_t low = 0, high = INT64_MAX, lost = 0;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (records_from(timelines, count, middle) > MOST_RECORDS)
            low = middle + 1;
        else
            high = middle;
    }
    for (uint32_t i = 0; i < count; i++) {
        timelines[i].first = timeline_find(&timelines[i], low);
        lost += timelines[i].first;
    }
    return lost;
}

static bool write_timelines(FILE *file, struct timeline *timelines, uint32_t count, bool shared)
{
    struct labels labels = {calloc(MOST_RECORDS + 1, sizeof(uint64_t)), 0, shared};
    bool enough = labels.sent;
    uint64_t end = system_now();
    for (struct timeline *timeline = timelines; enough && timeline < timelines + count;
         timeline++) {
        enough = timeline_pair(timeline);
        for (size_t i = 0; i < timeline->count && labels.count < MOST_RECORDS; i++)
            if (!timeline->slices[i].is_receive && timeline->slices[i].label)
                labels.sent[labels.count++] = timeline->slices[i].label;
    }
    if (enough)
        qsort(labels.sent, labels.count, sizeof(uint64_t), labels_compare);
    for (uint32_t i = 0; i < count; i++) {
        enough = enough &&
                 (!timelines[i].journal->capacity ||
                  events_write(file, &timelines[i], &labels, max_u64(end, timelines[i].last_time)));
        free(timelines[i].slices);
    }
    free(labels.sent);
    return enough;
}

/* The events take the place of the closing, at `offset`. */
static int add_events(int fd, off_t offset, const struct journals *journals)
{
    struct timeline *timelines = calloc(journals->count + 1, sizeof(*timelines));
    FILE *file = timelines && lseek(fd, offset, SEEK_SET) == offset ? fdopen(dup(fd), "w") : NULL;
    if (!file) {
        free(timelines);
        return refuse_errno("writing the file");
    }
    for (uint32_t i = 0; i < journals->count; i++)
        timeline_init(&timelines[i], journals->list[i]);
    uint64_t lost = trim(timelines, journals->count);
    bool shared = has_other_runs(fd) || offset > (off_t)strlen(OPENING);
    bool written = write_timelines(file, timelines, journals->count, shared) &&
                   fputs(CLOSING, file) >= 0 && !ferror(file);
    free(timelines);
    if (fclose(file) != 0 || !written)
        return refuse_errno("writing the file");
    if (lost)
        complain("--trace has the end of the run; the first %llu records were beyond its limit",
                 (unsigned long long)lost);
    return 0;
}

int trace_write(int fd, const struct journals *journals)
{
    signal(SIGXFSZ, SIG_IGN);
    lock_byte(fd, F_OFD_SETLKW, F_WRLCK, BYTE_OF_WRITING);
    off_t offset = lseek(fd, 0, SEEK_END) - (off_t)strlen(CLOSING);
    int error = offset < (off_t)strlen(OPENING) ? refuse(EINVAL, "the file was cut short meanwhile")
                                                : add_events(fd, offset, journals);
    if (error && offset >= (off_t)strlen(OPENING))
        put_at(fd, offset, CLOSING);
    lock_byte(fd, F_OFD_SETLK, F_UNLCK, BYTE_OF_WRITING);
    return error;
}
