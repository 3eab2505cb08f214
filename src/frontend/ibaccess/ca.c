/* Finding, opening and closing adapters. */
#include "frontend/ibaccess/ca.h"

#include <inttypes.h>
#include <stdlib.h>

#include "frontend/ibaccess/callback.h"
#include "frontend/ibaccess/share.h"

static struct list instances = {&instances, &instances};

static int get_guids(uint32 *CaCount, EUI64 *CaGuidList)
{
    const struct hca *hca = call_hca();
    if (MISSING(CaCount))
        return -EINVAL;
    uint32_t room = *CaCount;
    *CaCount = hca->settings.devices;
    if (room > 0 && MISSING(CaGuidList))
        return -EINVAL;
    for (uint32_t i = 0; i < min_u32(room, *CaCount); i++)
        CaGuidList[i] = hca->devices[i].guid;
    return room < *CaCount ? FINSUFFICIENT_MEMORY : FSUCCESS;
}

EXPORT FSTATUS iba_get_caguids(uint32 *CaCount, EUI64 *CaGuidList)
{
    return CALL(get_guids(CaCount, CaGuidList));
}

static void after_fork(struct service_hook *hook)
{
    (void)hook;
    list_for_each (struct ca, ca, &instances, link)
        ca->inherited = true;
    share_after_fork();
}

static int start(struct hca *hca)
{
    static struct service_hook hook = {.after_fork = after_fork};
    int result = hca_start(hca);
    if (result < 0)
        return result;
    device_add_hook(hca, &hook);
    return share_listen();
}

struct device *ca_find_device(EUI64 guid)
{
    struct hca *hca = call_hca();
    for (uint32_t i = 0; i < hca->settings.devices; i++) {
        if (hca->devices[i].guid == guid)
            return &hca->devices[i];
    }
    cause_set("no adapter has the GUID %016" PRIx64 ": see iba_get_caguids", guid);
    return NULL;
}

static void on_abandoned(struct context *context, struct object *object)
{
    (void)context;
    struct handle *handle = handle_of(object);
    if (!handle)
        return;
    if (handle->kind == OBJECT_MR)
        share_destroy(handle->share);
    handle_destroy(handle);
}

static int open_instance(struct ca *ca, struct device *device)
{
    int result = handle_add(&ca->handle);
    if (result < 0)
        return result;
    result = callbacks_start(ca);
    if (result < 0) {
        handle_remove(&ca->handle);
        return result;
    }
    ca->context.on_event = callback_on_event;
    ca->context.on_abandoned = on_abandoned;
    ca->context.reroutes_drained = true;
    ca->context.exclude_atomics = share_exclude_atomics;
    context_open(&ca->context, device);
    list_append(&instances, &ca->link);
    return 0;
}

int ca_open(struct device *device, struct ca **opened)
{
    int result = start(device->hca);
    if (result < 0)
        return result;
    struct ca *ca = malloc(sizeof(*ca));
    if (!ca)
        return refuse(ENOMEM, "no memory to open the adapter");
    *ca = (struct ca){.handle = {.kind = HANDLE_CA, .ca = ca}};
    result = open_instance(ca, device);
    if (result < 0)
        free(ca);
    else
        *opened = ca;
    return result;
}

static int open_ca(EUI64 guid, IB_COMPLETION_CALLBACK on_completion,
                   IB_ASYNC_EVENT_CALLBACK on_event, void *context, IB_HANDLE *CaHandle)
{
    if (MISSING(CaHandle))
        return -EINVAL;
    struct device *device = ca_find_device(guid);
    struct ca *ca = NULL;
    int result = device ? ca_open(device, &ca) : -ENODEV;
    if (!ca)
        return result;
    ca->handle.context = context;
    ca->handle.on_completion = on_completion;
    ca->on_event = on_event;
    *CaHandle = ca->handle.value;
    return 0;
}

EXPORT FSTATUS iba_open_ca(EUI64 CaGUID, IB_COMPLETION_CALLBACK CompletionCallback,
                           IB_ASYNC_EVENT_CALLBACK AsyncEventCallback, void *Context,
                           IB_HANDLE *CaHandle)
{
    return CALL(open_ca(CaGUID, CompletionCallback, AsyncEventCallback, Context, CaHandle));
}

static int close_ca(struct ca *ca)
{
    if (!ca)
        return -EINVAL;
    if (callback_is_caller(ca))
        return refuse(EDEADLK, "an adapter cannot be closed from its own callback");
    handle_remove(&ca->handle);
    callbacks_stop(ca);
    context_close(&ca->context);
    list_remove(&ca->link);
    free(ca);
    return 0;
}

EXPORT FSTATUS iba_close_ca(IB_HANDLE CaHandle)
{
    return CALL(close_ca(handle_find_ca(CaHandle)));
}

EXPORT FSTATUS iba_set_ca_context(IB_HANDLE CaHandle, void *Context)
{
    return CALL(handle_set_context(CaHandle, HANDLE_CA, Context));
}

EXPORT FSTATUS iba_set_compl_handler(IB_HANDLE CaHandle, IB_COMPLETION_CALLBACK CompletionCallback)
{
    return CALL(handle_set_callback(CaHandle, HANDLE_CA, CompletionCallback));
}

static int set_event_callback(struct ca *ca, IB_ASYNC_EVENT_CALLBACK callback)
{
    if (!ca)
        return -EINVAL;
    ca->on_event = callback;
    return 0;
}

EXPORT FSTATUS iba_set_async_event_handler(IB_HANDLE CaHandle,
                                           IB_ASYNC_EVENT_CALLBACK AsyncEventCallback)
{
    return CALL(set_event_callback(handle_find_ca(CaHandle), AsyncEventCallback));
}
