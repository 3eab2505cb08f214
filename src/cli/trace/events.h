/* Writing timelines as the events of the Trace Event format. Each begins with a comma. */
#pragma once

#include <stdio.h>

#include "cli/trace/timeline.h"

/* The labels of all the sends of a run, in order. An arrow must not end without having begun. */
struct labels {
    uint64_t *sent;
    size_t count;
    bool incomplete; /* Another run may have the senders. */
};

int labels_compare(const void *a, const void *b);

/* `end` is when what never finished is to end. Returns false if memory is short. */
bool events_write(FILE *file, struct timeline *timeline, const struct labels *labels, uint64_t end);
