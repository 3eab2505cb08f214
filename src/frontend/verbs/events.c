#include "frontend/verbs/events.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core/fault.h"
#include "device/facts.h"
#include "diagnostics/explain.h"
#include "diagnostics/report.h"

#define PATIENCE_SECONDS 2

/* The count of one kind of an object's events. */
struct receipts {
    pthread_mutex_t *mutex;
    pthread_cond_t *condition;
    uint32_t *acknowledged; /* Under `mutex`. */
    uint32_t *delivered;    /* Under the lock of the mailbox that they come through. */
};

#define RECEIPTS(wrapper, acknowledged, delivered)                                                 \
    ((struct receipts){&(wrapper)->public.mutex, &(wrapper)->public.cond,                          \
                       &(wrapper)->public.acknowledged, &(wrapper)->delivered})

static struct receipts wq_receipts(struct ibv_wq *wq)
{
    return (struct receipts){&wq->mutex, &wq->cond, &wq->events_completed,
                             &container_of(wq, struct user_qp, wq)->events};
}

/* All NULL for an event of a port or of the device. */
static struct receipts event_receipts(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return RECEIPTS(USER(cq, event->element.cq), async_events_completed, events);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return RECEIPTS(USER(srq, event->element.srq), events_completed, events);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return RECEIPTS(USER(qp, event->element.qp), events_completed, events);
    case IBV_EVENT_WQ_FATAL:
        return wq_receipts(event->element.wq);
    default:
        return (struct receipts){0};
    }
}

static void acknowledge(struct receipts receipts, uint32_t count)
{
    pthread_mutex_lock(receipts.mutex);
    *receipts.acknowledged += count;
    pthread_cond_signal(receipts.condition);
    pthread_mutex_unlock(receipts.mutex);
}

static int32_t owed(struct receipts receipts)
{
    return (int32_t)(*receipts.delivered - *receipts.acknowledged);
}

/* A call that is waiting for acknowledgements. */
struct waiter {
    struct list link; /* Under the adapter's lock. */
    struct hca *hca;
    struct receipts receipts;
    const char *function, *remedy;
};

static struct list waiters = {&waiters, &waiters};

static void describe_receipts(struct facts *facts, struct receipts receipts, const char *what,
                              const char *remedy, const char *function)
{
    if (pthread_mutex_trylock(receipts.mutex) != 0)
        return;
    facts_add_receipts(facts, owed(receipts) > 0 ? (uint32_t)owed(receipts) : 0, what, remedy,
                       function);
    pthread_mutex_unlock(receipts.mutex);
}

static void describe_context(struct facts *facts, const struct context *context)
{
    char what[32];
    list_for_each (struct object, object, &context->objects[OBJECT_CQ], link) {
        struct user_cq *cq = object->owner;
        if (!cq || !cq->public.channel)
            continue;
        struct mailbox *mailbox = &USER(channel, cq->public.channel)->mailbox;
        snprintf(what, sizeof(what), "CQ %u", object->handle);
        lock_acquire(&mailbox->lock);
        describe_receipts(facts, RECEIPTS(cq, comp_events_completed, notifications), what,
                          "ibv_ack_cq_events", NULL);
        lock_release(&mailbox->lock);
    }
    list_for_each (struct qp, qp, &context->objects[OBJECT_QP], object.link) {
        struct user_qp *user = qp->object.owner;
        snprintf(what, sizeof(what), "QP %#x", qp->number);
        if (user && !user->is_wq)
            describe_receipts(facts, RECEIPTS(user, events_completed, events), what,
                              "ibv_ack_async_event", NULL);
    }
}

static void describe(struct hca *hca, struct facts *facts)
{
    list_for_each (struct waiter, waiter, &waiters, link)
        describe_receipts(facts, waiter->receipts, "the object", waiter->remedy, waiter->function);
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        list_for_each (struct context, context, &hca->devices[i].contexts, link)
            if (context->on_event == event_post)
                describe_context(facts, context);
}

static void forget_waiters(struct service_hook *unused)
{
    (void)unused;
    list_init(&waiters);
}

static struct service_hook hook = {.after_fork = forget_waiters, .describe = describe};

/* Another thread may be about to acknowledge. If none does this hangs, as libibverbs would,
 * except that --strict reports it and goes on. */
static void wait_for_receipts(struct receipts receipts, const char *function, const char *remedy)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;

    pthread_mutex_lock(receipts.mutex);
    while (owed(receipts) > 0) {
        if (pthread_cond_timedwait(receipts.condition, receipts.mutex, &deadline) == ETIMEDOUT)
            break;
    }
    if (owed(receipts) > 0) {
        cause_set("%d of the events that the program has read still need %s", owed(receipts),
                  remedy);
        if (report_hang(FINDING_UNACKNOWLEDGED_EVENTS, function))
            *receipts.acknowledged = *receipts.delivered;
    }
    while (owed(receipts) > 0)
        pthread_cond_wait(receipts.condition, receipts.mutex);
    pthread_mutex_unlock(receipts.mutex);
}

static void stop_waiting(void *argument)
{
    struct waiter *waiter = argument;
    hca_lock(waiter->hca);
    list_remove(&waiter->link);
    hca_unlock(waiter->hca);
}

static void await(struct receipts receipts, const char *function, const char *remedy)
{
    struct waiter waiter = {.receipts = receipts, .function = function, .remedy = remedy};
    pthread_mutex_lock(receipts.mutex);
    bool waits = owed(receipts) > 0;
    pthread_mutex_unlock(receipts.mutex);
    if (!waits)
        return;
    device_get(&waiter.hca);
    hca_lock(waiter.hca);
    list_append(&waiters, &waiter.link);
    hca_unlock(waiter.hca);
    pthread_cleanup_push(stop_waiting, &waiter);
    wait_for_receipts(receipts, function, remedy);
    pthread_cleanup_pop(true);
}

void events_await_cq(struct user_cq *cq)
{
    await(RECEIPTS(cq, comp_events_completed, notifications), "ibv_destroy_cq",
          "ibv_ack_cq_events");
    await(RECEIPTS(cq, async_events_completed, events), "ibv_destroy_cq", "ibv_ack_async_event");
}

void events_await_srq(struct user_srq *srq)
{
    await(RECEIPTS(srq, events_completed, events), "ibv_destroy_srq", "ibv_ack_async_event");
}

void events_await_qp(struct user_qp *qp)
{
    await(RECEIPTS(qp, events_completed, events), "ibv_destroy_qp", "ibv_ack_async_event");
}

void events_await_wq(struct user_qp *wq)
{
    await(wq_receipts(&wq->wq), "ibv_destroy_wq", "ibv_ack_async_event");
}

/* A wait that would block, or that a signal ends, is no fault and needs no explanation. */
static int end_wait(const char *function, int error)
{
    if (error != -EAGAIN && error != -EINTR)
        return end_with_minus_one(function, error);
    errno = -error;
    return -1;
}

void event_post(struct context *context, const struct event *event)
{
    struct letter letter = {
        .subject = event->object ? event->object->owner : NULL,
        .value = (uint64_t)event->port << 32 | event->type,
    };
    if (event->object && !letter.subject)
        return;
    if (event->object && event->object->kind == OBJECT_QP && USER(qp, letter.subject)->is_wq)
        letter.value = IBV_EVENT_WQ_FATAL;
    if (mailbox_post(&container_of(context, struct opening, core)->events, letter))
        explain("an asynchronous event is lost");
}

void events_withdraw(struct ibv_context *context, const void *wrapper)
{
    mailbox_withdraw(&opening_of(context)->events, wrapper);
}

static void event_deliver(struct letter letter, struct ibv_async_event *event)
{
    /* The public structure of every kind is at the start of its wrapper. */
    *event = (struct ibv_async_event){
        .element.qp = letter.subject,
        .event_type = (uint32_t)letter.value,
    };
    struct receipts receipts = event_receipts(event);
    if (receipts.delivered)
        ++*receipts.delivered;
    else
        event->element.port_num = (int)(letter.value >> 32);
}

static int wait_for_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct letter letter;
    struct hca *hca = context_lock(context);
    /* A program that only watches has made no QP, and so nothing yet listens to the fabric. */
    int error = hca_start(hca);
    if (!error)
        error = device_take(hca, &opening_of(context)->events, &letter);
    if (!error)
        event_deliver(letter, event);
    hca_unlock(hca);
    return error;
}

int verbs_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct mailbox *mailbox = &opening_of(context)->events;
    int error;
    mailbox_hold(mailbox);
    pthread_cleanup_push(mailbox_drop, mailbox);
    error = wait_for_event(context, event);
    pthread_cleanup_pop(true);
    return end_wait("ibv_get_async_event", error);
}

void verbs_ack_async_event(struct ibv_async_event *event)
{
    struct receipts receipts = event_receipts(event);
    if (receipts.acknowledged)
        acknowledge(receipts, 1);
}

struct ibv_comp_channel *verbs_create_comp_channel(struct ibv_context *context)
{
    struct user_channel *channel = wrapper_allocate("ibv_create_comp_channel", sizeof(*channel));
    if (!channel)
        return NULL;
    channel->hca = context_lock(context);
    int error = fault_check_creation(core_context(context)->device, FAULT_OBJECT_CHANNEL);
    if (!error)
        error = mailbox_open(&channel->mailbox, MAILBOX_COMPLETIONS);
    channel->last_armed = hca_control(channel->hca);
    hca_unlock(channel->hca);
    channel->public.context = context;
    channel->public.fd = channel->mailbox.fd;
    return end_with_object("ibv_create_comp_channel", error, channel);
}

int verbs_destroy_comp_channel(struct ibv_comp_channel *public)
{
    struct user_channel *channel = USER(channel, public);
    int error = 0;
    hca_lock(channel->hca);
    if (public->refcnt > 0)
        error = refuse(EBUSY, "%d CQs still use the channel", public->refcnt);
    else
        mailbox_close(&channel->mailbox);
    hca_unlock(channel->hca);
    if (!error)
        mailbox_free(&channel->mailbox, channel);
    return end_with_errno("ibv_destroy_comp_channel", error);
}

void channel_join(struct user_cq *cq)
{
    device_add_hook(cq->hca, &hook);
    if (!cq->public.channel)
        return;
    cq->public.channel->refcnt++;
    cq->core->channel = &USER(channel, cq->public.channel)->mailbox;
}

void channel_leave(struct user_cq *cq)
{
    if (!cq->public.channel)
        return;
    mailbox_withdraw(&USER(channel, cq->public.channel)->mailbox, cq);
    cq->public.channel->refcnt--;
}

void channel_notify(struct cq *core)
{
    struct user_cq *cq = core->object.owner;
    if (!cq || !cq->public.channel)
        return;
    if (mailbox_post(&USER(channel, cq->public.channel)->mailbox, (struct letter){.subject = cq}))
        explain("a completion event is lost");
}

/* Counted under the mailbox's lock, so that ibv_destroy_cq either withdraws it or waits for it. */
static bool take_notification(struct mailbox *mailbox, struct ibv_cq **cq, void **cq_context)
{
    struct letter letter;
    lock_acquire(&mailbox->lock);
    bool found = mailbox_take(mailbox, &letter);
    if (found) {
        struct user_cq *notified = letter.subject;
        notified->notifications++;
        *cq = &notified->public;
        *cq_context = notified->public.cq_context;
    }
    lock_release(&mailbox->lock);
    return found;
}

static int wait_for_notification(struct user_channel *channel, struct ibv_cq **cq,
                                 void **cq_context)
{
    if (mailbox_would_wait(&channel->mailbox)) {
        struct engine *engine = engine_lock_at(&channel->last_armed);
        engine_prepare_to_sleep(engine, &channel->mailbox.count);
        engine_unlock(engine);
    }
    int error = 0;
    while (!error && !take_notification(&channel->mailbox, cq, cq_context))
        error = mailbox_wait(&channel->mailbox);
    return error;
}

int verbs_get_cq_event(struct ibv_comp_channel *public, struct ibv_cq **cq, void **cq_context)
{
    struct user_channel *channel = USER(channel, public);
    int error;
    mailbox_hold(&channel->mailbox);
    pthread_cleanup_push(mailbox_drop, &channel->mailbox);
    error = wait_for_notification(channel, cq, cq_context);
    pthread_cleanup_pop(true);
    return end_wait("ibv_get_cq_event", error);
}

void verbs_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    acknowledge(RECEIPTS(USER(cq, cq), comp_events_completed, notifications), count);
}
