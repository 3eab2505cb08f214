/* --delay and --jitter: what has arrived waits in a line, in order, for as long as the link would
 * have taken. It waits with its receiver, so it arrives however its sender ends. A line needs the
 * adapter's lock, and the adapter is serial. */
#pragma once

#include "core/hca.h"

/* The start of an allocation, which the line frees. */
struct delayed {
    struct list link;
    uint64_t due;
    size_t size;
    void (*deliver)(struct delayed *delayed);
};

struct delay_line {
    struct hca *hca;
    void (*settle)(struct delay_line *line); /* Follows the deliveries of one timer. */
    struct list waiting;
    size_t size; /* Of all that waits. */
    struct timer timer;
};

void delay_line_init(struct delay_line *line, struct hca *hca,
                     void (*settle)(struct delay_line *line));

/* Takes something that took `bytes` on the link, and returns `size` bytes to fill in at once. NULL
 * means that the caller is to deliver it now; all that came before it has been. */
void *delay_line_add(struct delay_line *line, uint32_t bytes, size_t size,
                     void (*deliver)(struct delayed *delayed));

/* Discards what waits. */
void delay_line_clear(struct delay_line *line);
