/* Where descendants report. A file reaches those that have closed their descriptors or entered
 * another network namespace. They may also have become another user, so anyone can write to it
 * who knows its name, and its folder cannot be listed. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/util.h"

struct drop_file {
    char path[PATH_MAX + 32];
    FILE *file; /* Or NULL. */
};

struct drop_box {
    char folder[PATH_MAX];
    struct drop_file reports;  /* diagnostics/report.h */
    struct drop_file journals; /* diagnostics/journal.h */
};

/* Makes the files, and names them in the environment. Fails with a cause. */
int drop_box_create(struct drop_box *box, bool with_journals);

/* Takes the names away, so that nothing more is added. The files can still be read. */
void drop_box_seal(const struct drop_box *box);

void drop_box_close(struct drop_box *box);
