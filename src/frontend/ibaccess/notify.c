/* Notifications: the events of all adapters and ports, for a program that need have none open. */
#include "frontend/ibaccess/ca.h"
#include "frontend/ibaccess/callback.h"

static const uint8_t types[] = {
    [IBV_EVENT_DEVICE_FATAL] = IB_NOTIFY_CA_REMOVE,
    [IBV_EVENT_PORT_ACTIVE] = IB_NOTIFY_LID_EVENT,
    [IBV_EVENT_PORT_ERR] = IB_NOTIFY_PORT_DOWN,
    [IBV_EVENT_LID_CHANGE] = IB_NOTIFY_LID_EVENT,
    [IBV_EVENT_PKEY_CHANGE] = IB_NOTIFY_PKEY_EVENT,
    [IBV_EVENT_SM_CHANGE] = IB_NOTIFY_SM_EVENT,
    [IBV_EVENT_CLIENT_REREGISTER] = IB_NOTIFY_SM_EVENT,
};

/* The library's own instance, whose thread runs the callbacks. It stays open. */
static struct ca *instance;
static struct context listeners[MAX_DEVICES];
static struct list registrations;

static void tell(struct handle *registration, IB_NOTIFY_TYPE type, const struct device *device,
                 uint8_t port)
{
    EUI64 guid = port ? device->ports[port - 1].guid : device->guid;
    EUI64 wanted = registration->notify.guid;
    if (registration->notify.mask & type && (!wanted || wanted == guid))
        callback_notify(registration, type, device, port);
}

static void on_event(struct context *context, const struct event *event)
{
    if (event->type >= ARRAY_SIZE(types))
        return;
    list_for_each (struct handle, registration, &registrations, notify.link) {
        if (event->type == IBV_EVENT_PORT_ACTIVE)
            tell(registration, IB_NOTIFY_PORT_UP, context->device, event->port);
        tell(registration, types[event->type], context->device, event->port);
    }
}

static void tell_present_state(struct handle *registration, const struct device *device)
{
    tell(registration, IB_NOTIFY_CA_ADD, device, 0);
    for (uint8_t i = 0; i < device->port_count; i++)
        if (device->ports[i].state == IBV_PORT_ACTIVE)
            tell(registration, IB_NOTIFY_LID_EVENT, device, device->ports[i].number);
}

/* A forked child keeps the listeners, but has neither the thread nor the registrations. */
static int start(struct hca *hca)
{
    if (instance && !instance->inherited)
        return 0;
    int result = ca_open(&hca->devices[0], &instance);
    if (result < 0)
        return result;
    list_init(&registrations);
    for (uint32_t i = 0; i < hca->settings.devices && !listeners[i].on_event; i++) {
        listeners[i].on_event = on_event;
        context_open(&listeners[i], &hca->devices[i]);
    }
    return 0;
}

static int subscribe(EUI64 guid, IB_NOTIFY_CALLBACK Callback, void *context, IB_NOTIFY_TYPE mask,
                     IB_NOTIFY_LOCKING locking, IB_HANDLE *NotifyHandle)
{
    struct hca *hca = call_hca();
    if (MISSING(Callback) || MISSING(NotifyHandle))
        return -EINVAL;
    if (locking != IB_NOTIFY_ASYNC && locking != IB_NOTIFY_SYNC)
        return refuse(EINVAL, "Locking %u is neither IB_NOTIFY_ASYNC nor IB_NOTIFY_SYNC", locking);
    int result = start(hca);
    if (result < 0)
        return result;
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        device_refresh(&hca->devices[i]);
    struct handle *registration = handle_create(instance, HANDLE_NOTIFY, context);
    if (!registration)
        return -ENOMEM;
    registration->notify.callback = Callback;
    registration->notify.guid = guid;
    registration->notify.mask = (uint32_t)mask;
    registration->notify.synchronous = locking == IB_NOTIFY_SYNC;
    list_append(&registrations, &registration->notify.link);
    *NotifyHandle = registration->value;
    if (mask & IB_NOTIFY_ON_REGISTER) {
        for (uint32_t i = 0; i < hca->settings.devices; i++)
            tell_present_state(registration, &hca->devices[i]);
        callbacks_flush(instance);
    }
    return 0;
}

EXPORT FSTATUS iba_register_notify(IB_NOTIFY_CALLBACK Callback, void *Context,
                                   IB_NOTIFY_TYPE EventMask, IB_NOTIFY_LOCKING Locking,
                                   IB_HANDLE *NotifyHandle)
{
    return CALL(subscribe(0, Callback, Context, EventMask, Locking, NotifyHandle));
}

EXPORT FSTATUS iba_register_guid_notify(EUI64 Guid, IB_NOTIFY_CALLBACK Callback, void *Context,
                                        IB_NOTIFY_TYPE EventMask, IB_NOTIFY_LOCKING Locking,
                                        IB_HANDLE *NotifyHandle)
{
    return CALL(subscribe(Guid, Callback, Context, EventMask, Locking, NotifyHandle));
}

static int unsubscribe(struct handle *registration)
{
    if (!registration)
        return -EINVAL;
    list_remove(&registration->notify.link);
    if (registration->notify.synchronous)
        callback_retire(registration);
    else
        callback_withdraw(registration);
    return 0;
}

EXPORT FSTATUS iba_deregister_notify(IB_HANDLE NotifyHandle)
{
    return CALL(unsubscribe(handle_find(NotifyHandle, HANDLE_NOTIFY, NULL)));
}
