#include "engine/prompt_timers.h"

#include "engine/engine.h"

/* A program may stop polling at any moment, as when it spins on its memory for a WRITE. So the
 * alarm rings a little after each deadline, and later while it keeps finding nothing to do. */
#define SHORTEST_GRACE (10 * MICROSECOND)
#define LONGEST_GRACE  (320 * MICROSECOND)

static struct engine *engine_of(struct prompt_timers *prompt)
{
    return container_of(prompt, struct engine, prompt);
}

/* The alarm is never put off: it looks at the deadline again when it fires. */
static void set_alarm(struct prompt_timers *prompt)
{
    struct engine *engine = engine_of(prompt);
    if (!prompt->timers.first)
        return;
    uint64_t deadline =
        timers_deadline(&prompt->timers) + (loop_is_listening(&engine->loop) ? 0 : prompt->grace);
    if (!prompt->alarm.running || deadline < prompt->alarm.deadline)
        timer_start(&engine->timers, &prompt->alarm, deadline);
}

static void ring(struct timer *alarm, uint64_t now)
{
    struct prompt_timers *prompt = container_of(alarm, struct prompt_timers, alarm);
    bool overdue = timers_deadline(&prompt->timers) <= now - SHORTEST_GRACE;
    prompt->grace =
        overdue ? SHORTEST_GRACE : min_u64(2 * prompt->grace + SHORTEST_GRACE, LONGEST_GRACE);
    timers_run(&prompt->timers, now);
    set_alarm(prompt);
}

static bool poll_timers(struct poller *poller)
{
    struct prompt_timers *prompt = container_of(poller, struct prompt_timers, poller);
    struct loop *loop = &engine_of(prompt)->loop;
    if (!prompt->timers.first) {
        loop_remove_poller(poller);
        return false;
    }
    /* A timer may remove another poller, which the loop allows only if it has passed that one. */
    if (poller->link.next != &loop->pollers) {
        loop_remove_poller(poller);
        loop_add_poller(loop, poller);
        return false;
    }
    uint64_t now = prompt->clock();
    bool due = timers_deadline(&prompt->timers) <= now;
    timers_run(&prompt->timers, now);
    return due;
}

static void listen_for_timers(struct poller *poller, bool on)
{
    if (on)
        set_alarm(container_of(poller, struct prompt_timers, poller));
}

void prompt_timer_start(struct engine *engine, uint64_t (*clock)(void), struct timer *timer,
                        uint64_t deadline)
{
    struct prompt_timers *prompt = &engine->prompt;
    timer_start(&prompt->timers, timer, deadline);
    if (!list_is_linked(&prompt->poller.link)) {
        prompt->clock = clock;
        prompt->alarm.fire = ring;
        prompt->poller = (struct poller){.poll = poll_timers, .listen = listen_for_timers};
        loop_add_poller(&engine->loop, &prompt->poller);
    }
    set_alarm(prompt);
}

void prompt_timer_stop(struct engine *engine, struct timer *timer)
{
    timer_stop(&engine->prompt.timers, timer);
}
