#include "cli/journals.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/command.h"
#include "os/output.h"

/* A write that found the disk full leaves half a journal. */
static bool is_whole(const struct journal *journal, size_t room)
{
    return room >= sizeof(*journal) && journal->magic == JOURNAL_MAGIC && journal->size <= room &&
           journal->size % (size_t)getpagesize() == 0 &&
           (journal->capacity == 0 || journal->capacity == JOURNAL_RECORDS) &&
           journal->size >= sizeof(*journal) + journal->capacity * sizeof(union trace_record);
}

int journals_load(struct journals *journals, FILE *file)
{
    struct stat status;
    size_t page = (size_t)getpagesize();
    *journals = (struct journals){0};
    if (fstat(fileno(file), &status) != 0)
        return refuse_errno("reading what the processes have counted");
    if (status.st_size == 0)
        return 0;
    size_t size = (size_t)status.st_size;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0);
    if (memory == MAP_FAILED)
        return refuse_errno("reading what the processes have counted");
    *journals = (struct journals){memory, size, 0, calloc(size / page + 1, sizeof(void *))};
    if (!journals->list) {
        journals_free(journals);
        return refuse(ENOMEM, "there is no memory for what the processes have counted");
    }
    for (size_t offset = 0; offset < size;) {
        struct journal *journal = (struct journal *)(memory + offset);
        bool whole = is_whole(journal, size - offset);
        offset += whole ? journal->size : page;
        if (!whole)
            continue;
        /* This write also parts the first page from a process that is still running. */
        journal->program[sizeof(journal->program) - 1] = '\0';
        journals->list[journals->count++] = journal;
    }
    return 0;
}

void journals_free(struct journals *journals)
{
    if (journals->memory)
        munmap(journals->memory, journals->size);
    free(journals->list);
}

static void add_flow(struct traffic *traffic, const struct flow_totals *flow)
{
    for (int verb = 0; verb < JOURNAL_VERBS; verb++) {
        traffic->messages += flow->messages[verb];
        traffic->bytes += flow->bytes[verb];
    }
}

struct traffic journals_traffic(const struct journals *journals)
{
    struct traffic sent = {0}, received = {0};
    for (uint32_t i = 0; i < journals->count; i++) {
        const struct totals sum = journal_sum(journals->list[i]);
        add_flow(&sent, &sum.sent);
        add_flow(&received, &sum.received);
    }
    return (struct traffic){max_u64(sent.messages, received.messages),
                            max_u64(sent.bytes, received.bytes)};
}

void journals_summarise(const struct journals *journals)
{
    if (journals->count == 0)
        complain("summary: no process made a QP or a connection");
    for (uint32_t i = 0; i < journals->count; i++) {
        if (!journals->list[i]->summarised)
            journal_summarise(journals->list[i]);
        journals->list[i]->summarised = true;
    }
}

void journals_pass_on(const struct journals *journals, const char *path)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    for (uint32_t i = 0; fd >= 0 && i < journals->count; i++) {
        struct journal *journal = journals->list[i];
        journal->capacity = 0;
        journal->size = align_up(sizeof(*journal), (uint64_t)getpagesize());
        output_write(fd, journal, journal->size);
    }
    if (fd >= 0)
        close(fd);
}
