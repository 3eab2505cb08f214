/* Processes that wait for each other. */
#include <stdlib.h>

#include "cli/why/analysis.h"

/* One that has left a completion or an event lying waits for nobody but itself. A request for a
 * connection is different: its listener may well be waiting for the one who sent it. */
static bool has_own_mistake(const struct patient *patient)
{
    static const enum reason_kind own[] = {REASON_UNACKNOWLEDGED, REASON_CQ_OVERRUN,
                                           REASON_CQ_NOT_ARMED, REASON_SOLICITED_ONLY,
                                           REASON_CQ_UNREAD};
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        if (patient->reasons[own[i]].count > 0)
            return true;
    return false;
}

/* The deadlocked patient that it waits for, if nothing else can release it. */
static struct patient *holder_of(const struct analysis *analysis, const struct patient *patient)
{
    struct patient *holder = NULL;
    bool has_way_out = patient->awaits_stranger;
    for (uint32_t i = 0; i < analysis->count; i++) {
        struct patient *other = &analysis->patients[i];
        if (patient->depends[i] == DEPENDS_ON_IT && other->deadlocked)
            return other;
        if (patient->depends[i] == DEPENDS_ON_ANY && other->deadlocked)
            holder = holder ? holder : other;
        else if (patient->depends[i] == DEPENDS_ON_ANY)
            has_way_out = true;
    }
    return has_way_out ? NULL : holder;
}

void cycles_find(struct analysis *analysis)
{
    struct patient *end = analysis->patients + analysis->count;
    for (struct patient *patient = analysis->patients; patient < end; patient++)
        patient->deadlocked = !patient->busy && !has_own_mistake(patient);
    for (bool changed = true; changed;) {
        changed = false;
        for (struct patient *patient = analysis->patients; patient < end; patient++) {
            if (patient->deadlocked && !holder_of(analysis, patient)) {
                patient->deadlocked = false;
                changed = true;
            }
        }
    }
}

void cycles_visit(const struct analysis *analysis,
                  void (*visit)(void *argument, struct patient *const *members, uint32_t count),
                  void *argument)
{
    /* Each patient joins the path once. Its place there counts from 1. */
    struct patient **path = calloc(analysis->count + 1, sizeof(void *));
    uint32_t *places = calloc(analysis->count + 1, sizeof(*places)), length = 0;
    for (uint32_t i = 0; path && places && i < analysis->count; i++) {
        struct patient *patient = &analysis->patients[i];
        uint32_t start = length;
        if (!patient->deadlocked || !patient->shown)
            continue;
        for (; !places[patient - analysis->patients]; patient = holder_of(analysis, patient)) {
            path[length++] = patient;
            places[patient - analysis->patients] = length;
        }
        uint32_t first = places[patient - analysis->patients] - 1;
        if (first >= start)
            visit(argument, path + first, length - first);
    }
    free(path);
    free(places);
}
