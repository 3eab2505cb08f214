#include "base/timer.h"

/* Joins two heaps. `previous` is the parent for a first child, and otherwise the elder sibling. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *parent = b->deadline < a->deadline ? b : a;
    struct timer *child = parent == a ? b : a;
    child->previous = parent;
    child->sibling = parent->child;
    if (parent->child)
        parent->child->previous = child;
    parent->child = child;
    return parent;
}

static struct timer *take_first(struct timer **siblings)
{
    struct timer *first = *siblings;
    if (first) {
        *siblings = first->sibling;
        first->sibling = first->previous = NULL;
    }
    return first;
}

/* Melding in pairs first is what keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *siblings)
{
    struct timer *pairs = NULL, *heap = NULL;
    while (siblings) {
        struct timer *first = take_first(&siblings);
        struct timer *pair = meld(first, take_first(&siblings));
        pair->sibling = pairs;
        pairs = pair;
    }
    while (pairs)
        heap = meld(heap, take_first(&pairs));
    return heap;
}

void timer_stop(struct timers *timers, struct timer *timer)
{
    if (!timer->running)
        return;
    if (timer == timers->newest)
        timers->newest = NULL;
    struct timer *children = meld_siblings(timer->child);
    if (timer == timers->first) {
        timers->first = children;
    } else {
        if (timer->previous->child == timer)
            timer->previous->child = timer->sibling;
        else
            timer->previous->sibling = timer->sibling;
        if (timer->sibling)
            timer->sibling->previous = timer->previous;
        timers->first = meld(timers->first, children);
    }
    timer->child = timer->sibling = timer->previous = NULL;
    timer->running = false;
}

OUT_OF_LINE void timer_start(struct timers *timers, struct timer *timer, uint64_t deadline)
{
    bool hastens = deadline < timers_deadline(timers);
    timer_stop(timers, timer);
    timer->deadline = deadline;
    timer->running = true;
    /* Timers of one duration then form a chain, from which each leaves without touching others. */
    if (timers->newest && timers->newest->deadline <= deadline)
        meld(timers->newest, timer);
    else
        timers->first = meld(timers->first, timer);
    timers->newest = timer;
    if (hastens && timers->hastened)
        timers->hastened(timers);
}

uint64_t timers_deadline(const struct timers *timers)
{
    return timers->first ? timers->first->deadline : NEVER;
}

void timers_run(struct timers *timers, uint64_t now)
{
    while (timers->first && timers->first->deadline <= now) {
        struct timer *timer = timers->first;
        timer_stop(timers, timer);
        timer->fire(timer, now);
    }
}

void timers_stop_all(struct timers *timers)
{
    while (timers->first)
        timer_stop(timers, timers->first);
}
