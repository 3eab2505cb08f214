#include "frontend/ibaccess/callback.h"

#include "diagnostics/explain.h"
#include "os/system.h"

/* A letter's subject is a handle. Its value is COMPLETION; or an event's port, code and type, a
 * byte each; or likewise a notification's port, device and type. The subject of a FLUSH is a
 * waiter. */
#define COMPLETION 0
#define FLUSH      UINT64_MAX

struct waiter {
    struct list link;
    sem_t returned;
};

static const struct {
    uint8_t type, code;
} events[] = {
    [IBV_EVENT_CQ_ERR] = {AsyncEventCQ, IB_AE_CQ_OVERRUN},
    [IBV_EVENT_QP_FATAL] = {AsyncEventRecvQ, IB_AE_RQ_ERROR_STATE},
    [IBV_EVENT_QP_REQ_ERR] = {AsyncEventRecvQ, IB_AE_RQ_ERROR_STATE},
    [IBV_EVENT_QP_ACCESS_ERR] = {AsyncEventRecvQ, IB_AE_RQ_WQE_ACCESS},
    [IBV_EVENT_COMM_EST] = {AsyncEventRecvQ, IB_AE_RQ_COMM_ESTABLISHED},
    [IBV_EVENT_SQ_DRAINED] = {AsyncEventSendQ, IB_AE_SQ_DRAIN},
    [IBV_EVENT_PATH_MIG] = {AsyncEventPathMigrated, 0},
    [IBV_EVENT_PATH_MIG_ERR] = {AsyncEventRecvQ, IB_AE_RQ_PATH_MIG_ERR},
    [IBV_EVENT_DEVICE_FATAL] = {AsyncEventCA, 0},
    [IBV_EVENT_PORT_ACTIVE] = {AsyncEventPort, PortStateActive},
    [IBV_EVENT_PORT_ERR] = {AsyncEventPort, PortStateDown},
};

static void post(struct handle *handle, uint64_t value)
{
    struct ca *ca = handle->ca;
    if (ca->inherited || ca->stopping)
        return;
    if (mailbox_post(&ca->mailbox, (struct letter){handle, value}) < 0)
        explain("a callback is lost");
}

void callback_on_completion(struct cq *cq)
{
    post(handle_of(cq), COMPLETION);
}

void callback_on_event(struct context *context, const struct event *event)
{
    if (event->type >= ARRAY_SIZE(events) || !events[event->type].type)
        return;
    struct ca *ca = container_of(context, struct ca, context);
    post(event->object ? handle_of(event->object) : &ca->handle,
         event->port << 16 | events[event->type].code << 8 | events[event->type].type);
}

void callback_notify(struct handle *registration, IB_NOTIFY_TYPE type, const struct device *device,
                     uint8_t port)
{
    post(registration, port << 16 | device->index << 8 | type);
}

static void call_notify(const struct handle *registration, uint64_t value)
{
    const struct device *device = &call_hca()->devices[(uint8_t)(value >> 8)];
    uint64_t port = value >> 16;
    const IB_NOTIFY_RECORD record = {.EventType = (uint8_t)value,
                                     .Guid = port ? device->ports[port - 1].guid : device->guid,
                                     .Context = registration->context};
    IB_NOTIFY_CALLBACK callback = registration->notify.callback;
    hca_unlock(call_hca());
    callback(record);
    hca_lock(call_hca());
}

static void call_handler(const struct ca *ca, const struct handle *subject, uint64_t value)
{
    void *ca_context = ca->handle.context;
    IB_EVENT_RECORD record = {
        .Context = subject == &ca->handle ? (void *)(value >> 16) : subject->context,
        .EventType = (uint8_t)value,
        .EventCode = (uint8_t)(value >> 8),
    };
    IB_ASYNC_EVENT_CALLBACK on_event = value == COMPLETION ? NULL : ca->on_event;
    IB_COMPLETION_CALLBACK on_completion = NULL;
    if (value == COMPLETION)
        on_completion = subject->on_completion ? subject->on_completion : ca->handle.on_completion;

    hca_unlock(call_hca());
    if (on_completion)
        on_completion(ca_context, record.Context);
    if (on_event)
        on_event(ca_context, &record);
    hca_lock(call_hca());
}

static void deliver(struct ca *ca, const struct letter *letter)
{
    if (letter->value == FLUSH) {
        sem_post(&((struct waiter *)letter->subject)->returned);
        return;
    }
    ca->running = letter->subject;
    if (ca->running->kind == HANDLE_NOTIFY)
        call_notify(ca->running, letter->value);
    else
        call_handler(ca, ca->running, letter->value);
    ca->running = NULL;
    for (struct list *link; (link = list_pop(&ca->waiters));)
        sem_post(&container_of(link, struct waiter, link)->returned);
}

static void *run(void *argument)
{
    struct ca *ca = argument;
    struct hca *hca = call_hca();
    hca_lock(hca);
    while (!ca->stopping) {
        struct letter letter;
        if (device_take(hca, &ca->mailbox, &letter) == 0 && !ca->stopping)
            deliver(ca, &letter);
    }
    hca_unlock(hca);
    return NULL;
}

int callbacks_start(struct ca *ca)
{
    list_init(&ca->waiters);
    int result = mailbox_open(&ca->mailbox, MAILBOX_CALLBACKS);
    if (result < 0)
        return result;
    result = system_start_thread(&ca->thread, run, ca);
    if (result < 0)
        mailbox_close(&ca->mailbox);
    else
        pthread_setname_np(ca->thread, "softhca-iba");
    return result;
}

void callbacks_stop(struct ca *ca)
{
    ca->stopping = true;
    /* This fails only if the mailbox is full, and then the thread is awake. */
    mailbox_post(&ca->mailbox, (struct letter){0});
    hca_unlock(call_hca());
    pthread_join(ca->thread, NULL);
    hca_lock(call_hca());
    mailbox_close(&ca->mailbox);
}

bool callback_is_caller(const struct ca *ca)
{
    return pthread_equal(ca->thread, pthread_self());
}

static void await(struct waiter *waiter)
{
    hca_unlock(call_hca());
    while (sem_wait(&waiter->returned) < 0)
        continue;
    hca_lock(call_hca());
}

void callbacks_flush(struct ca *ca)
{
    struct waiter waiter;
    sem_init(&waiter.returned, 0, 0);
    if (!callback_is_caller(ca) && mailbox_post(&ca->mailbox, (struct letter){&waiter, FLUSH}) == 0)
        await(&waiter);
    sem_destroy(&waiter.returned);
}

void callback_withdraw(struct handle *handle)
{
    struct ca *ca = handle->ca;
    if (ca->running == handle)
        ca->running = NULL; /* Another handle may get its address. */
    mailbox_withdraw(&ca->mailbox, handle);
    handle_destroy(handle);
}

void callback_retire(struct handle *handle)
{
    struct ca *ca = handle->ca;
    bool in_use = ca->running == handle && !callback_is_caller(ca);
    callback_withdraw(handle);
    if (!in_use)
        return;

    struct waiter waiter;
    sem_init(&waiter.returned, 0, 0);
    list_append(&ca->waiters, &waiter.link);
    await(&waiter);
    sem_destroy(&waiter.returned);
}
