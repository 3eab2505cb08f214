/* Which rings a poll looks at, and sleeping when they are empty.
 *
 * A poll looks at the rings that have lately been busy and at one of the quiet ones, in turn, so
 * its cost does not grow with idle peers. For a program that polls seldom, the background thread
 * asks for a sweep of them all after each nap. A quiet ring keeps its wish for a bell, so going to
 * sleep and waking up cost nothing for it either. */
#include "transport/local/state.h"

/* So many rings stay busy however long they are empty; the others, for so many looks. */
#define ALWAYS_BUSY 8
#define EMPTY_LOOKS 64
/* How long a record lies unread before the receiver's thread is woken from its nap. */
#define LATE           (20 * MICROSECOND)
#define SHORTEST_RETRY (50 * MICROSECOND)
#define LONGEST_RETRY  (20 * MILLISECOND)

static void wish(struct inbound_ring *inbound, bool for_bell)
{
    _Atomic uint32_t *wishes = &inbound->ring.memory->wishes;
    uint32_t value =
        (for_bell ? WISH_BELL : 0) | (inbound->local->engine->loop.program_sleeps ? WISH_FENCE : 0);
    if (atomic_load_explicit(wishes, memory_order_relaxed) != value)
        atomic_store_explicit(wishes, value, memory_order_relaxed);
}

void poller_forget(struct inbound_ring *inbound)
{
    inbound->local->busy_count -= list_is_linked(&inbound->turn) && !inbound->quiet;
    list_remove(&inbound->turn);
}

void poller_wake(struct inbound_ring *inbound)
{
    struct local *local = inbound->local;
    inbound->empty_looks = 0;
    if (inbound->broken || (list_is_linked(&inbound->turn) && !inbound->quiet))
        return;
    list_remove(&inbound->turn);
    list_append(&local->busy, &inbound->turn);
    local->busy_count++;
    inbound->quiet = false;
    wish(inbound, loop_is_listening(&local->engine->loop));
    /* Pairs with the fence in sending.c. The ring is polled next. */
    full_fence();
}

static OUT_OF_LINE void let_rest(struct inbound_ring *inbound)
{
    struct local *local = inbound->local;
    const struct loop *loop = &local->engine->loop;
    inbound->empty_looks = 0;
    /* A program that only polls would have its thread woken for nothing. */
    if (loop->program_sleeps || loop_is_listening(loop)) {
        wish(inbound, true);
        /* Pairs with the fence in sending.c. */
        full_fence();
        if (ring_peek(&inbound->ring))
            return;
    } else {
        local->quiet_unarmed = true;
    }
    poller_forget(inbound);
    list_append(&local->quiet, &inbound->turn);
    inbound->quiet = true;
}

static OUT_OF_LINE void look_at_quiet_rings(struct local *local)
{
    struct loop *loop = &local->engine->loop;
    if (unlikely(atomic_load_explicit(&loop->sweep_due, memory_order_relaxed))) {
        atomic_store_explicit(&loop->sweep_due, false, memory_order_relaxed);
        list_for_each (struct inbound_ring, inbound, &local->quiet, turn)
            if (ring_peek(&inbound->ring))
                poller_wake(inbound);
        return;
    }
    struct inbound_ring *inbound = container_of(list_pop(&local->quiet), struct inbound_ring, turn);
    list_append(&local->quiet, &inbound->turn);
    if (ring_peek(&inbound->ring))
        poller_wake(inbound);
}

static bool has_blocked(const struct local *local)
{
    return !list_is_empty(&local->link.waiting) || !list_is_empty(&local->congested);
}

static OUT_OF_LINE bool serve_blocked(struct local *local)
{
    uint64_t sent = local->sent;
    full_ring_serve(local);
    ib_serve(&local->link);
    return local->sent != sent;
}

static bool poll_rings(struct poller *poller)
{
    struct local *local = container_of(poller, struct local, poller);
    /* A handler may modify a QP, which polls. */
    if (unlikely(local->draining))
        return false;
    if (unlikely(!list_is_empty(&local->quiet)))
        look_at_quiet_rings(local);
    bool found = false;
    list_for_each (struct inbound_ring, inbound, &local->busy, turn) {
        if (ring_peek(&inbound->ring)) {
            found = true;
            inbound->empty_looks = 0;
            receiving_take_batch(inbound);
        } else if (unlikely(local->busy_count > ALWAYS_BUSY) &&
                   ++inbound->empty_looks > EMPTY_LOOKS) {
            let_rest(inbound);
        }
    }
    return (unlikely(has_blocked(local)) && serve_blocked(local)) || found;
}

/* Nothing announces room in a ring, so blocked senders are tried at lengthening intervals. */
void poller_retry_later(struct local *local)
{
    struct engine *engine = local->engine;
    if (loop_is_listening(&engine->loop) && !local->retry.running)
        timer_start(&engine->timers, &local->retry, hca_now(local->hca) + local->retry_delay);
}

static void retry_blocked(struct timer *timer, uint64_t now)
{
    (void)now;
    struct local *local = container_of(timer, struct local, retry);
    local->retry_delay = min_u64(2 * local->retry_delay, LONGEST_RETRY);
    if (serve_blocked(local) || !has_blocked(local))
        local->retry_delay = SHORTEST_RETRY;
}

static void listen_for_bells(struct poller *poller, bool on)
{
    struct local *local = container_of(poller, struct local, poller);
    list_for_each (struct inbound_ring, inbound, &local->busy, turn)
        wish(inbound, on);
    if (on && local->quiet_unarmed) {
        local->quiet_unarmed = false;
        list_for_each (struct inbound_ring, inbound, &local->quiet, turn)
            wish(inbound, true);
        loop_ask_for_sweep(&local->engine->loop);
    }
    if (!on)
        return;
    /* Pairs with the fence in sending.c. The caller polls next. */
    full_fence();
    if (has_blocked(local))
        poller_retry_later(local);
}

/* A peer that was polling a moment ago has not asked for a bell, and may have turned to other work.
 */
static void nudge_late_peers(struct poller *poller)
{
    struct local *local = container_of(poller, struct local, poller);
    uint64_t now = 0;
    list_for_each (struct outbound, outbound, &local->unread, unread_link) {
        struct ring *ring = &outbound->ring;
        if (ring->known_tail == ring->position || ring_tail(ring) == ring->position) {
            list_remove(&outbound->unread_link);
            continue;
        }
        now = now ? now : hca_now(local->hca);
        if (ring->known_tail != outbound->late_tail ||
            atomic_load_explicit(&ring->memory->copying, memory_order_relaxed)) {
            outbound->late_tail = ring->known_tail;
            outbound->late_since = now;
            outbound->nudged = false;
        } else if (!outbound->nudged && now - outbound->late_since >= LATE) {
            outbound->nudged = true;
            calling_ring_bell(outbound);
        }
    }
}

void poller_init(struct local *local)
{
    local->poller = (struct poller){
        .poll = poll_rings, .listen = listen_for_bells, .stalled = nudge_late_peers};
    local->retry.fire = retry_blocked;
    local->retry_delay = SHORTEST_RETRY;
    list_init(&local->busy);
    list_init(&local->quiet);
    loop_add_poller(&local->engine->loop, &local->poller);
}
