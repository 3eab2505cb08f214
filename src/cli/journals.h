/* Reading the journals that the processes of a run have left (diagnostics/journal.h). */
#pragma once

#include "diagnostics/journal.h"

struct journals {
    void *memory;
    size_t size;
    uint32_t count;
    struct journal **list; /* In the order in which the processes began. */
};

struct traffic {
    uint64_t messages, bytes;
};

/* Fails with a cause. A process that outlives the run may go on writing in its journal. */
int journals_load(struct journals *journals, FILE *file);
void journals_free(struct journals *journals);

/* A message may have both ends in the run or only one, so this is the greater of what was sent and
 * what was received. */
struct traffic journals_traffic(const struct journals *journals);

void journals_summarise(const struct journals *journals);

/* Appends their totals to another file of journals, and drops their records. */
void journals_pass_on(const struct journals *journals, const char *path);
