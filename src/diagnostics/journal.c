#include "diagnostics/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/explain.h"
#include "os/output.h"

struct journal *journal_own, *journal_traced;

static char *path;
static bool traces, summarises;

void journal_prepare(const struct settings *settings)
{
    const char *variable = secure_getenv(JOURNAL_VARIABLE);
    free(path);
    path = variable ? strdup(variable) : NULL;
    traces = path && settings->trace;
    summarises = !path && settings->summary;
}

static struct journal *map(size_t size, int fd, off_t offset)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, offset);
    return memory == MAP_FAILED ? NULL : memory;
}

/* One write takes a place that no other process has, and finds out now if the disk is full. */
static struct journal *append(const struct journal *blank)
{
    int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return NULL;
    ssize_t written = output_write_once(fd, &(struct iovec){(void *)blank, blank->size}, 1);
    struct journal *journal = NULL;
    if (written == (ssize_t)blank->size)
        journal = map(blank->size, fd, lseek(fd, 0, SEEK_CUR) - written);
    int error = written < 0 ? (int)-written : written < (ssize_t)blank->size ? ENOSPC : errno;
    close(fd);
    errno = error;
    return journal;
}

static struct journal *create(uint32_t host)
{
    uint32_t capacity = traces ? JOURNAL_RECORDS : 0;
    size_t size = align_up(sizeof(struct journal) + capacity * sizeof(union trace_record),
                           (uint64_t)getpagesize());
    struct journal *blank = map(size, -1, 0);
    if (!blank)
        return NULL;
    blank->magic = JOURNAL_MAGIC;
    blank->size = size;
    blank->pid = getpid();
    blank->host = host;
    blank->capacity = capacity;
    snprintf(blank->program, sizeof(blank->program), "%s", program_invocation_short_name);
    if (!path)
        return blank;
    struct journal *journal = append(blank);
    int error = errno;
    munmap(blank, size);
    errno = error;
    return journal;
}

void journal_open(uint32_t host)
{
    if (journal_own || !(path || summarises))
        return;
    journal_own = create(host);
    journal_traced = traces ? journal_own : NULL;
    /* The file is gone once its run has ended. */
    if (!journal_own && errno != ENOENT) {
        refuse_errno("adding to the file of `softhca run`");
        explain("this process is left out of the totals and the trace");
    }
}

void journal_after_fork(void)
{
    if (journal_own)
        munmap(journal_own, journal_own->size);
    journal_own = journal_traced = NULL;
}

void journal_close(void)
{
    if (journal_own && summarises)
        journal_summarise(journal_own);
}
