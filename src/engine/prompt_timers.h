/* Timers that must keep to the microsecond, and may fire a million times a second. Whoever polls
 * the engine runs them, so they wake the background thread only when nobody does. Everything here
 * needs the engine's lock. */
#pragma once

#include "base/timer.h"
#include "os/loop.h"

struct engine;

/* A zeroed set is empty. */
struct prompt_timers {
    struct timers timers;
    struct poller
        poller;         /* In the engine's loop while there are timers, and until the next poll. */
    struct timer alarm; /* Among the engine's own timers. */
    uint64_t grace;     /* How long the alarm leaves a deadline to a program that polls. */
    uint64_t (*clock)(void);
};

/* Starts the timer, or moves it. It fires under the lock of this engine alone. */
void prompt_timer_start(struct engine *engine, uint64_t (*clock)(void), struct timer *timer,
                        uint64_t deadline);
void prompt_timer_stop(struct engine *engine, struct timer *timer);
