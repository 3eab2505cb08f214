/* This process's list of mappings, read in the order of their addresses. */
#pragma once

#include <stdio.h>

#include "base/util.h"

struct maps {
    FILE *file;
    char *line;
    size_t room;
    /* The mapping that maps_next has found. */
    uint64_t start, end, offset, inode;
    bool readable, writable;
    bool is_segment; /* Of System V shared memory. */
};

/* False if the list cannot be read. Otherwise end with maps_close. */
bool maps_open(struct maps *maps);
bool maps_next(struct maps *maps);
void maps_close(struct maps *maps);
