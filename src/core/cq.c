#include "core/cq.h"

#include <errno.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "core/qp.h"
#include "core/strict/strict.h"
#include "diagnostics/explain.h"

/* The entry after the ring takes the completions that are not stored in it. */
static struct cqe *spare_entry(const struct cq *cq)
{
    return cq->entries + (cq->attr.sink ? 0 : cq->attr.capacity);
}

static struct cqe *entry_at(const struct cq *cq, uint32_t index)
{
    uint32_t slot = cq->first + index;
    return &cq->entries[slot < cq->attr.capacity ? slot : slot - cq->attr.capacity];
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
    /* As before arming, whatever can complete does so at the worst moment. */
    if (cq->object.strict && cq->entries)
        strict_release_all(object_hca(&cq->object));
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
        entries[i] = *entry_at(cq, i);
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

/* The entry stays as it is until the next completion. */
static const struct cqe *take(struct cq *cq)
{
    const struct cqe *cqe = &cq->entries[cq->first];
    /* Starting over when empty keeps a huge CQ within the pages that it has needed. */
    if (--cq->count == 0 || ++cq->first == cq->attr.capacity)
        cq->first = 0;
    free_send_slots(cq, cqe);
    return cqe;
}

int cq_resize_dropping(struct cq *cq, uint32_t capacity)
{
    int dropped = 0;
    if (cq->object.strict)
        strict_release_all(object_hca(&cq->object));
    for (; capacity > 0 && cq->count > capacity && !cq->overrun; dropped++)
        take(cq);
    int error = cq_resize(cq, capacity);
    return error ? error : dropped;
}

/* Returns how many entries to take, or an error. */
static int serve(struct cq *cq, int limit)
{
    struct engine *engine = seat_engine(&cq->seat);
    invariant(engine_is_guarded(engine));
    if (unlikely(cq->object.strict))
        strict_poll(object_hca(&cq->object));
    if (cq_ready(cq) == 0)
        engine_poll(engine);
    if (cq->count > 0)
        engine->idle = 0;
    else if (unlikely(cq->overrun))
        return refuse(EOVERFLOW, "the CQ overran its %u entries", cq->attr.capacity);
    return limit > 0 ? (int)min_u32(cq_ready(cq), (uint32_t)limit) : 0;
}

int cq_poll(struct cq *cq, int limit, struct ibv_wc *wcs)
{
    int count = serve(cq, limit);
    for (int i = 0; i < count; i++)
        wcs[i] = take(cq)->wc;
    return count;
}

int cq_poll_entry(struct cq *cq, struct cqe *cqe)
{
    int count = serve(cq, 1);
    if (count > 0)
        *cqe = *take(cq);
    return count;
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
    engine_expect_sleep(seat_engine(&cq->seat));
}

void cq_arm(struct cq *cq, enum cq_trigger trigger, uint32_t count)
{
    count = max_u32(count, 1);
    if (unlikely(cq->object.strict))
        strict_arm(cq, count);
    arm(cq, trigger, count, cq->object.strict ? 0 : cq->count);
}

void cq_arm_sink(struct cq *cq, enum cq_trigger trigger, uint32_t unread)
{
    arm(cq, trigger, 1, unread);
}

struct cqe *cq_reserve(struct cq *cq)
{
    if (likely(cq->count < cq->attr.capacity && !cq->attr.sink && !cq->overrun))
        return entry_at(cq, cq->count);
    if (!cq->attr.ignore_overrun || cq->attr.sink)
        return spare_entry(cq);
    take(cq);
    return entry_at(cq, cq->count);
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
    announce(cq, entry_at(cq, cq->count - cq->held--));
}

void cq_purge(struct cq *cq, uint32_t qp_number)
{
    uint32_t kept = 0;
    if (cq->held > 0)
        strict_release(&cq->object);
    for (uint32_t i = 0; i < cq->count; i++) {
        if (entry_at(cq, i)->wc.qp_num != qp_number) {
            *entry_at(cq, kept++) = *entry_at(cq, i);
            continue;
        }
        /* The entries before this one come a place nearer to the end. */
        uint64_t before = cq->total - (cq->count - i);
        cq->total_at_event += cq->total_at_event <= before;
        cq->total_at_solicited += cq->total_at_solicited <= before;
    }
    cq->count = kept;
}
