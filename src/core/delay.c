#include "core/delay.h"

#include <stdlib.h>

#include "base/random.h"
#include "core/pacer.h"

/* Waiting costs more than this. */
#define SHORTEST_WAIT 500
/* Beyond this the oldest is delivered early, which is better than losing it. */
#define LARGEST_LINE ((size_t)256 << 20)

static struct delayed *first_of(const struct delay_line *line)
{
    return list_is_empty(&line->waiting) ? NULL
                                         : container_of(line->waiting.next, struct delayed, link);
}

static void deliver_first(struct delay_line *line)
{
    struct delayed *delayed = container_of(list_pop(&line->waiting), struct delayed, link);
    line->size -= delayed->size;
    delayed->deliver(delayed);
    free(delayed);
}

static void await_first(struct delay_line *line)
{
    if (first_of(line) && !line->timer.running)
        prompt_timer_start(hca_control(line->hca), line->hca->clock, &line->timer,
                           first_of(line)->due);
}

static void deliver_due(struct timer *timer, uint64_t now)
{
    struct delay_line *line = container_of(timer, struct delay_line, timer);
    while (first_of(line) && first_of(line)->due <= now)
        deliver_first(line);
    await_first(line);
    line->settle(line);
}

void delay_line_init(struct delay_line *line, struct hca *hca,
                     void (*settle)(struct delay_line *line))
{
    *line = (struct delay_line){.hca = hca, .settle = settle, .timer.fire = deliver_due};
    list_init(&line->waiting);
}

/* A packet is whole only when its last byte has crossed the link too. */
static uint64_t flight_time(struct hca *hca, uint32_t bytes)
{
    const struct settings *settings = &hca->settings;
    uint64_t time = settings->delay;
    if (settings->jitter)
        time += random_next(&hca->random) % (2 * settings->jitter + 1);
    return time - min_u64(time, settings->jitter) + time_to_send(bytes, settings->rate);
}

void *delay_line_add(struct delay_line *line, uint32_t bytes, size_t size,
                     void (*deliver)(struct delayed *delayed))
{
    uint64_t time = flight_time(line->hca, bytes);
    if (time < SHORTEST_WAIT && !first_of(line))
        return NULL;
    uint64_t due = hca_now(line->hca) + time;
    struct delayed *delayed = malloc(size);
    while (first_of(line) && (!delayed || line->size > LARGEST_LINE))
        deliver_first(line);
    if (!delayed)
        return NULL;
    *delayed = (struct delayed){.due = due, .size = size, .deliver = deliver};
    list_append(&line->waiting, &delayed->link);
    line->size += size;
    await_first(line);
    return delayed;
}

void delay_line_clear(struct delay_line *line)
{
    prompt_timer_stop(hca_control(line->hca), &line->timer);
    for (struct list *node; (node = list_pop(&line->waiting));)
        free(container_of(node, struct delayed, link));
    line->size = 0;
}
