#include "core/cq.h"

#include <errno.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "core/observe.h"
#include "core/strict/strict.h"
#include "diagnostics/explain.h"

/* The entry after the ring takes the completions that are not stored in it. */
static struct cqe *spare_entry(const struct cq *cq)
{
    return cq->entries + (cq->attr.sink ? 0 : cq->attr.capacity);
}

/* An entry's serial number is its place among all that the CQ has had. */
static bool is_purged(const struct cq *cq, uint32_t index)
{
    const struct cqe *cqe = cq_entry(cq, index);
    const struct qp *qp = qp_find(object_hca(&cq->object), cqe->wc.qp_num);
    if (!qp)
        return !cqe->of_target;
    return (cqe->is_send ? qp->init.send_cq : qp->init.receive_cq) != cq ||
           cq->total - (cq->count - index) < qp->live_from[cqe->is_send];
}

/* Closes the gaps that purged entries leave, for whatever needs to count the others. */
static void compact(struct cq *cq)
{
    if (likely(cq->doubtful == 0))
        return;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < cq->count; i++) {
        if (i >= cq->doubtful || !is_purged(cq, i)) {
            *cq_entry(cq, kept++) = *cq_entry(cq, i);
            continue;
        }
        /* The entries before this one come a place nearer to the end. */
        uint64_t before = cq->total - (cq->count - i);
        cq->total_at_event += cq->total_at_event <= before;
        cq->total_at_solicited += cq->total_at_solicited <= before;
    }
    cq->count = kept;
    cq->doubtful = 0;
}

uint32_t cq_ready(struct cq *cq)
{
    compact(cq);
    return cq->count - cq->held;
}

/* This runs from a timer, since the overrun is found in the middle of a QP's own work. */
static void fail_users(struct timer *timer, uint64_t now)
{
    (void)now;
    struct cq *cq = container_of(timer, struct cq, overrun_timer);
    list_for_each (struct qp, qp, &cq->object.context->objects[OBJECT_QP], object.link) {
        if ((qp->init.send_cq == cq || qp->init.receive_cq == cq) && !qp_is_stopped(qp)) {
            cause_set("its CQ has overrun");
            qp_fail(qp, IBV_EVENT_QP_FATAL);
        }
    }
}

int cq_create(struct context *context, const struct cq_attr *attr, struct cq **result)
{
    struct cq *cq = object_create(context, OBJECT_CQ, sizeof(*cq));
    if (!cq)
        return -ENOMEM;
    cq->attr = *attr;
    cq->overrun_timer.fire = fail_users;
    seat_init(&cq->seat, context->hca);
    int error = cq_resize(cq, attr->capacity);
    if (error)
        object_destroy(&cq->object);
    else
        *result = cq;
    return error;
}

int cq_destroy(struct cq *cq)
{
    int error = object_check_unused(&cq->object);
    if (error)
        return error;
    timer_stop(&seat_engine(&cq->seat)->timers, &cq->overrun_timer);
    seat_leave(&cq->seat);
    free(cq->entries);
    object_destroy(&cq->object);
    return 0;
}

int cq_resize(struct cq *cq, uint32_t capacity)
{
    const struct settings *settings = &object_hca(&cq->object)->settings;
    if (cq->object.strict && cq->entries)
        strict_resize(cq);
    compact(cq);
    if (capacity < 1 || capacity > settings->limits.max_cqe)
        return refuse(EINVAL, "%d entries is not from 1 to the device's max_cqe of %u",
                      (int)capacity, settings->limits.max_cqe);
    if (capacity < cq->count)
        return refuse(EINVAL, "%u entries would not hold the %u completions that are in the CQ",
                      capacity, cq->count);
    if (cq->overrun)
        return refuse(EINVAL, "the CQ has overrun");
    /* Adapters have rings of a power of two, with one entry spare. */
    if (!settings->strict)
        capacity = min_u32(power_of_two(capacity + 1) - 1, settings->limits.max_cqe);
    struct cqe *entries = malloc((cq->attr.sink ? 1 : (size_t)capacity + 1) * sizeof(*entries));
    if (!entries)
        return refuse(ENOMEM, "there is no memory for %u completions", capacity);
    for (uint32_t i = 0; i < cq->count; i++)
        entries[i] = *cq_entry(cq, i);
    free(cq->entries);
    cq->entries = entries;
    cq->first = 0;
    cq->attr.capacity = capacity;
    return 0;
}

static void free_send_slots(const struct cq *cq, const struct cqe *cqe)
{
    struct qp *qp = cqe->is_send ? qp_find(object_hca(&cq->object), cqe->wc.qp_num) : NULL;
    if (!qp)
        return;
    if (unlikely(qp->object.strict) && cqe->wc.status == IBV_WC_SUCCESS)
        strict_reap(qp, cqe->send_mark);
    qp->sq.freed = cqe->send_mark;
}

static void pass_first(struct cq *cq)
{
    /* Starting over when empty keeps a huge CQ within the pages that it has needed. */
    if (--cq->count == 0 || ++cq->first == cq->attr.capacity)
        cq->first = 0;
    cq->doubtful -= cq->doubtful > 0;
}

/* The entry stays as it is until the next completion. */
static const struct cqe *take(struct cq *cq)
{
    const struct cqe *cqe = &cq->entries[cq->first];
    pass_first(cq);
    if (unlikely(journal_traced))
        observe_poll(cq, cqe);
    free_send_slots(cq, cqe);
    return cqe;
}

/* Whether the program can take an entry. */
static bool has_entry(struct cq *cq)
{
    while (unlikely(cq->doubtful > 0) && is_purged(cq, 0))
        pass_first(cq);
    return cq->count > cq->held;
}

int cq_resize_dropping(struct cq *cq, uint32_t capacity)
{
    int dropped = 0;
    if (cq->object.strict)
        strict_release_all(object_hca(&cq->object));
    compact(cq);
    for (; capacity > 0 && cq->count > capacity && !cq->overrun; dropped++)
        take(cq);
    int error = cq_resize(cq, capacity);
    return error ? error : dropped;
}

static int serve(struct cq *cq)
{
    struct engine *engine = seat_engine(&cq->seat);
    invariant(engine_is_guarded(engine) && cq->doubtful <= cq->count - cq->held &&
              cq->count <= cq->attr.capacity);
    if (unlikely(cq->object.strict))
        strict_poll(object_hca(&cq->object));
    if (!has_entry(cq))
        engine_poll(engine);
    else
        engine_note_call(engine);
    if (cq->count > 0)
        engine->idle = 0;
    else if (unlikely(cq->overrun))
        return refuse(EOVERFLOW, "the CQ overran its %u entries", cq->attr.capacity);
    return 0;
}

int cq_poll(struct cq *cq, int limit, struct ibv_wc *wcs)
{
    int count = serve(cq);
    while (count >= 0 && count < limit && has_entry(cq))
        wcs[count++] = take(cq)->wc;
    return count;
}

int cq_poll_entry(struct cq *cq, struct cqe *cqe)
{
    int error = serve(cq);
    if (error || !has_entry(cq))
        return error;
    *cqe = *take(cq);
    return 1;
}

uint32_t cq_unannounced(const struct cq *cq, uint32_t unread)
{
    uint32_t fresh = (uint32_t)min_u64(unread, cq->total - cq->total_at_event);
    if (cq->trigger == CQ_SOLICITED)
        return cq->total - cq->total_at_solicited < fresh;
    return cq->trigger == CQ_ANY ? fresh : 0;
}

void cq_notify(struct cq *cq)
{
    cq->trigger = CQ_DISARMED;
    cq->total_at_event = cq->total;
    if (unlikely(journal_traced))
        observe_note(object_hca(&cq->object), TRACK_DEVICE, cq->object.context->device->index,
                     "completion event", "of CQ %u", cq->object.handle);
    if (cq->attr.notify)
        cq->attr.notify(cq);
}

static void arm(struct cq *cq, enum cq_trigger trigger, uint32_t count, uint32_t unread)
{
    /* A request for any completion outlives a later one for solicited ones (IBA 11.4.2.2). */
    if (trigger > cq->trigger)
        cq->trigger = trigger;
    cq->threshold = count - min_u32(count, cq_unannounced(cq, unread));
    if (cq->threshold == 0)
        cq_notify(cq);
}

void cq_arm(struct cq *cq, enum cq_trigger trigger, uint32_t count)
{
    count = max_u32(count, 1);
    compact(cq);
    if (unlikely(cq->object.strict))
        strict_arm(cq, count);
    arm(cq, trigger, count, cq->object.strict ? 0 : cq->count);
    engine_expect_sleep(seat_engine(&cq->seat));
}

void cq_arm_sink(struct cq *cq, enum cq_trigger trigger, uint32_t unread)
{
    arm(cq, trigger, 1, unread);
}

struct cqe *cq_reserve(struct cq *cq)
{
    if (likely(cq->count < cq->attr.capacity && !cq->attr.sink && !cq->overrun))
        return cq_entry(cq, cq->count);
    if (cq->doubtful > 0 && cq_ready(cq) < cq->attr.capacity && !cq->overrun)
        return cq_entry(cq, cq->count);
    if (!cq->attr.ignore_overrun || cq->attr.sink)
        return spare_entry(cq);
    take(cq);
    return cq_entry(cq, cq->count);
}

static COLD void overrun(struct cq *cq, const struct cqe *lost)
{
    if (cq->overrun)
        return;
    cq->overrun = true;
    cause_set("a completion of QP %#x found all %u entries in use; poll sooner, or make the CQ as "
              "large as its work queues together",
              lost->wc.qp_num, cq->attr.capacity);
    if (cq->object.strict)
        strict_report_overrun(cq);
    else
        explain("CQ overrun");
    object_raise(&cq->object, IBV_EVENT_CQ_ERR);
    timer_start(&seat_engine(&cq->seat)->timers, &cq->overrun_timer, 0);
}

static inline void announce(struct cq *cq, const struct cqe *cqe)
{
    bool urgent = cqe->solicited || cqe->wc.status != IBV_WC_SUCCESS;
    cq->total++;
    if (urgent)
        cq->total_at_solicited = cq->total;
    if ((cq->trigger == CQ_ANY || (cq->trigger == CQ_SOLICITED && urgent)) && --cq->threshold == 0)
        cq_notify(cq);
}

void cq_commit(struct cq *cq, struct cqe *cqe, bool solicited)
{
    cqe->solicited = solicited;
    cqe->of_target = node_of(cqe->wc.qp_num) != object_hca(&cq->object)->node;
    cqe->timestamp = cq->attr.timestamps ? hca_now(object_hca(&cq->object)) : 0;
    if (likely(cqe != spare_entry(cq))) {
        cq->count++;
        if (unlikely(cq->object.strict) && strict_commit(cq, cqe))
            return;
    } else if (cq->attr.sink && !cq->overrun && cq->attr.sink(cq, cqe)) {
        free_send_slots(cq, cqe);
    } else {
        overrun(cq, cqe);
        return;
    }
    announce(cq, cqe);
}

void cq_reveal(struct cq *cq)
{
    announce(cq, cq_entry(cq, cq->count - cq->held--));
}

void cq_purge(struct cq *cq, uint64_t *live_from)
{
    if (cq->held > 0)
        strict_release(&cq->object);
    *live_from = cq->total;
    cq->doubtful = cq->count;
    /* --strict counts entries. */
    if (cq->object.strict)
        compact(cq);
}
