/* Timers, kept in order of deadline. They allocate nothing and read no clock. */
#pragma once

#include "base/util.h"

/* A zeroed timer with `fire` set is ready for use. */
struct timer {
    void (*fire)(struct timer *timer, uint64_t now);
    uint64_t deadline;
    bool running;
    struct timer *child, *sibling, *previous; /* A pairing heap. */
};

/* A zeroed set is empty. */
struct timers {
    struct timer *first;
    struct timer *newest;                    /* The one that was started last, while it runs. */
    void (*hastened)(struct timers *timers); /* Optional: the first deadline has come nearer. */
};

/* Starts the timer, or moves it if it is running. */
void timer_start(struct timers *timers, struct timer *timer, uint64_t deadline);
void timer_stop(struct timers *timers, struct timer *timer);
void timers_stop_all(struct timers *timers);

/* The first deadline, or NEVER. */
uint64_t timers_deadline(const struct timers *timers);

/* Fires every timer that is due. A timer has stopped by the time it fires. */
void timers_run(struct timers *timers, uint64_t now);
