#include "cli/trace/timeline.h"

#include <stdlib.h>

#include "base/random.h"

enum key_kind {
    KEY_SEND = 1,
    KEY_RECEIVE,
    KEY_QUEUE,
};

/* A request, by its QP and serial number; or the receives that stand in a queue. */
struct entry {
    uint32_t kind, first_key, second_key, count;
    struct slice *slice, *last;
};

/* It has room for two entries for each record, and is never more than half full. */
struct pairing {
    struct timeline *timeline;
    struct entry *entries;
    size_t mask;
};

void timeline_init(struct timeline *timeline, const struct journal *journal)
{
    uint64_t end = journal->capacity ? journal->written : 0;
    /* The oldest may be half overwritten. */
    *timeline = (struct timeline){
        .journal = journal, .first = end - min_u64(end, JOURNAL_RECORDS - 1), .end = end};
}

static uint64_t time_of(const union trace_record *record)
{
    return record->kind == TRACE_TEXT ? 0 : record->time;
}

uint64_t timeline_find(const struct timeline *timeline, uint64_t time)
{
    uint64_t low = timeline->first, high = timeline->end;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2, timed = middle;
        while (timed > low && time_of(timeline_record(timeline, timed)) == 0)
            timed--;
        if (time_of(timeline_record(timeline, timed)) < time)
            low = middle + 1;
        else
            high = timed;
    }
    return low;
}

static struct entry *find(const struct pairing *pairing, enum key_kind kind, uint32_t first,
                          uint32_t second)
{
    uint64_t state = ((uint64_t)first << 32 | second) * 4 + kind;
    for (size_t i = random_next(&state);; i++) {
        struct entry *entry = &pairing->entries[i & pairing->mask];
        if (!entry->kind)
            *entry = (struct entry){.kind = kind, .first_key = first, .second_key = second};
        if (entry->kind == kind && entry->first_key == first && entry->second_key == second)
            return entry;
    }
}

static struct slice *add_slice(struct timeline *timeline, const union trace_record *record,
                               bool is_receive)
{
    struct slice *slice = &timeline->slices[timeline->count++];
    *slice = (struct slice){.wr_id = record->value,
                            .track = record->track,
                            .track_kind = TRACK_QP,
                            .length = record->length,
                            .opcode = record->opcode,
                            .is_receive = is_receive};
    return slice;
}

static void post_receive(const struct pairing *pairing, const union trace_record *record)
{
    struct entry *queue = find(pairing, KEY_QUEUE, record->queue, 0);
    struct slice *slice = add_slice(pairing->timeline, record, true);
    slice->posted = record->time;
    slice->track_kind = record->track_kind;
    *(queue->count++ ? &queue->last->next_posted : &queue->slice) = slice;
    queue->last = slice;
}

static struct slice *take_first(struct entry *queue)
{
    struct slice *slice = queue->slice;
    queue->slice = slice->next_posted;
    queue->count--;
    return slice;
}

/* The count of those that are left tells whether its post is among the records that were kept. */
static struct slice *take_receive(const struct pairing *pairing, const union trace_record *record)
{
    struct entry *queue = find(pairing, KEY_QUEUE, record->queue, 0);
    if (queue->count <= record->left)
        return add_slice(pairing->timeline, record, true);
    /* A reset drops receives, and the long messages of an SRQ's QPs end in any order. */
    while (queue->count - 1 > record->left && queue->slice->wr_id != record->value)
        take_first(queue)->posted = 0;
    return take_first(queue);
}

static void take_record(const struct pairing *pairing, const union trace_record *record)
{
    bool of_receive = record->kind == TRACE_RECEIVED || record->kind == TRACE_ARRIVED ||
                      record->kind == TRACE_RECEIVE_POLLED;
    if (record->kind == TRACE_RECEIVE_POSTED)
        post_receive(pairing, record);
    if (record->kind == TRACE_RECEIVE_POSTED || record->kind >= TRACE_NOTE)
        return;
    struct entry *entry =
        find(pairing, of_receive ? KEY_RECEIVE : KEY_SEND, record->track, record->serial);
    if (record->kind == TRACE_POSTED) {
        entry->slice = add_slice(pairing->timeline, record, false);
        entry->slice->posted = record->time;
    } else if (record->kind == TRACE_RECEIVED) {
        entry->slice = take_receive(pairing, record);
        entry->slice->wr_id = record->value;
        entry->slice->length = record->length;
        entry->slice->track = record->track;
        entry->slice->track_kind = TRACK_QP;
    }
    struct slice *slice = entry->slice;
    if (!slice)
        return;
    if (record->kind == TRACE_SENT || record->kind == TRACE_ARRIVED) {
        slice->label = record->value;
    } else if (record->kind == TRACE_COMPLETED || record->kind == TRACE_RECEIVED) {
        slice->completed = record->time;
        slice->status = record->status;
    } else if (record->kind != TRACE_POSTED) {
        slice->polled = record->time;
    }
}

bool timeline_pair(struct timeline *timeline)
{
    uint32_t count = (uint32_t)(timeline->end - timeline->first);
    size_t size = power_of_two(4 * count + 1);
    const struct pairing pairing = {timeline, calloc(size, sizeof(struct entry)), size - 1};
    timeline->slices = calloc(count + 1, sizeof(struct slice));
    bool enough = pairing.entries && timeline->slices;
    for (uint64_t i = timeline->first; enough && i < timeline->end; i++) {
        const union trace_record record = *timeline_record(timeline, i);
        timeline->last_time = max_u64(timeline->last_time, time_of(&record));
        take_record(&pairing, &record);
    }
    free(pairing.entries);
    return enough;
}
