/* The records of one process, paired up into requests. */
#pragma once

#include "diagnostics/journal.h"

/* A time that was not recorded is 0. */
struct slice {
    uint64_t posted, completed, polled;
    uint64_t wr_id, label; /* The label is 0 if it has none. */
    uint32_t track, length;
    uint8_t track_kind, opcode, status;
    bool is_receive;
    struct slice *next_posted; /* While it stands in its receive queue. */
};

struct timeline {
    const struct journal *journal;
    uint64_t first, end; /* The records that are kept. */
    uint64_t last_time;
    struct slice *slices;
    size_t count;
};

static inline const union trace_record *timeline_record(const struct timeline *timeline,
                                                        uint64_t index)
{
    return &timeline->journal->records[index % JOURNAL_RECORDS];
}

/* Sets `first` and `end` to all that the journal has. */
void timeline_init(struct timeline *timeline, const struct journal *journal);

/* The first record from `time` on, or `end`. */
uint64_t timeline_find(const struct timeline *timeline, uint64_t time);

/* Makes the slices, which are to be freed. Returns false if memory is short. */
bool timeline_pair(struct timeline *timeline);
