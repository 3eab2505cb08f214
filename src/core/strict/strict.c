/* The mode's own life and that of its objects, its choices, and the holding back of work. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "core/strict/state.h"

#define MOST_POLLS    4
#define SHORTEST_HOLD (100 * MICROSECOND)
#define HOLD_SPREAD   (400 * MICROSECOND)

int strict_start(struct hca *hca)
{
    hca->strict = calloc(1, sizeof(*hca->strict));
    if (!hca->strict)
        return refuse(ENOMEM, "there is no memory for --strict");
    hca->strict->pid = getpid();
    list_init(&hca->strict->holds);
    return 0;
}

void strict_stop(struct hca *hca)
{
    free(hca->strict);
    hca->strict = NULL;
}

uint32_t strict_choose(const struct object *object, uint64_t occasion, uint32_t bound)
{
    uint64_t state = object_hca(object)->settings.seed;
    state = random_next(&state) ^ object->handle;
    state = random_next(&state) ^ occasion;
    return random_below(&state, bound);
}

static void hold_end(struct strict_object *state)
{
    list_remove(&state->hold_link);
    timer_stop(&hca_control(object_hca(state->object))->timers, &state->hold_timer);
}

void hold_begin(struct object *object, uint64_t occasion)
{
    struct strict_object *state = object->strict;
    struct hca *hca = object_hca(object);
    if (list_is_linked(&state->hold_link))
        return;
    list_append(&hca->strict->holds, &state->hold_link);
    state->polls_left = 1 + strict_choose(object, occasion, MOST_POLLS);
    timer_start(&hca_control(hca)->timers, &state->hold_timer,
                hca_now(hca) + SHORTEST_HOLD + strict_choose(object, ~occasion, HOLD_SPREAD));
}

void hold_for(struct object *object, uint32_t polls, uint64_t time)
{
    struct hca *hca = object_hca(object);
    object->strict->polls_left = polls;
    timer_start(&hca_control(hca)->timers, &object->strict->hold_timer, hca_now(hca) + time);
}

void strict_release(struct object *object)
{
    if (!list_is_linked(&object->strict->hold_link))
        return;
    hold_end(object->strict);
    if (object->kind == OBJECT_QP)
        sends_release((struct qp *)object);
    else
        completions_release((struct cq *)object);
}

static void hold_expire(struct timer *timer, uint64_t now)
{
    (void)now;
    strict_release(container_of(timer, struct strict_object, hold_timer)->object);
}

void strict_release_all(struct hca *hca)
{
    const struct list *holds = &hca->strict->holds;
    while (!list_is_empty(holds))
        strict_release(container_of(holds->next, struct strict_object, hold_link)->object);
}

/* Releasing one object may release others, or begin their holds. */
void strict_poll(struct hca *hca)
{
    struct list turn;
    list_move_all(&turn, &hca->strict->holds);
    for (struct list *node; (node = list_pop(&turn));) {
        struct strict_object *state = container_of(node, struct strict_object, hold_link);
        list_append(&hca->strict->holds, node);
        if (--state->polls_left == 0)
            strict_release(state->object);
    }
}

void strict_after_fork(struct hca *hca)
{
    list_for_each (struct strict_object, state, &hca->strict->holds, hold_link) {
        hold_end(state);
        if (state->object->kind == OBJECT_CQ)
            ((struct cq *)state->object)->held = 0;
    }
}

bool strict_adopt(struct object *object)
{
    object->strict = calloc(1, sizeof(*object->strict));
    if (!object->strict)
        return false;
    object->strict->object = object;
    object->strict->origin = site_here();
    object->strict->hold_timer.fire = hold_expire;
    return true;
}

void strict_forget(struct object *object)
{
    struct strict_object *state = object->strict;
    hold_end(state);
    if (object->kind == OBJECT_QP) {
        free(state->qp.shadows);
        free(state->qp.late_write);
    }
    if (object->kind == OBJECT_CQ)
        timer_stop(&hca_control(object_hca(object))->timers, &state->cq.watch);
    free(state);
}

/* One note for a context, with the site of the object that has to go first. */
static void note_leaks(const struct context *context)
{
    const struct object *first = NULL;
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        uint32_t count = 0;
        list_for_each (struct object, object, &context->objects[kind], link)
            count += object->owner != NULL;
        if (count == 0)
            continue;
        cause_set("%s%s %u %s%s", first ? cause_text() : "the program exits without destroying",
                  first ? "," : "", count, object_kind_name(kind),
                  count > 1 && kind != OBJECT_DM ? "s" : "");
        if (!first)
            first = container_of(context->objects[kind].next, struct object, link);
    }
    if (first)
        report(NOTE_LEAK, "the first created", &first->strict->origin);
}

void strict_exit(struct hca *hca)
{
    strict_release_all(hca);
    /* What a forked child has inherited is not its to destroy. */
    if (hca->strict->pid != getpid())
        return;
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        list_for_each (struct context, context, &hca->devices[i].contexts, link)
            note_leaks(context);
}
