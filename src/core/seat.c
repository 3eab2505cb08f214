#include "core/seat.h"

void seat_init(struct seat *seat, struct hca *hca)
{
    *seat = (struct seat){.engine = hca_control(hca)};
}

void seat_leave(struct seat *seat)
{
    if (seat->settled)
        engine_remove_queue(seat_engine(seat));
}

static uint32_t engines_with_numbers(const struct hca *hca)
{
    uint32_t mask = 0;
    for (uint32_t i = 0; i < ENGINE_COUNT; i++)
        mask |= (uint32_t)table_has_room(&hca->qps[i], LANE_SIZE) << i;
    return mask;
}

/* An engine that is already under the right lock is best. The control engine comes last, unless
 * the adapter is serial: the background thread takes its lock whenever it wakes. */
static uint32_t best_candidates(const struct hca *hca, uint32_t joined)
{
    uint32_t open = engines_with_numbers(hca);
    if (hca->engines.serial)
        return open;
    return open & joined ? open & joined : open & ~1U ? open & ~1U : open;
}

struct engine *seats_share_engine(struct hca *hca, struct seat *const *seats, size_t count)
{
    uint32_t joined = 0;
    for (size_t i = 0; i < count; i++)
        if (seats[i] && seats[i]->settled)
            joined |= engine_group(seat_engine(seats[i]));
    uint32_t candidates = best_candidates(hca, joined);
    if (!candidates) {
        cause_set("all %u QP numbers are in use", NODE_SIZE);
        return NULL;
    }
    struct engine *engine = engines_choose(&hca->engines, candidates);
    for (size_t i = 0; i < count; i++) {
        if (!seats[i])
            continue;
        if (!seats[i]->settled) {
            seats[i]->engine = engine;
            seats[i]->settled = true;
            engine_add_queue(engine);
        }
        engines_join(engine, seat_engine(seats[i]));
    }
    return engine;
}
