#include "core/object.h"

#include <errno.h>
#include <stdlib.h>

#include "core/dm.h"
#include "core/fault.h"
#include "core/flow.h"
#include "core/multicast.h"
#include "core/observe.h"
#include "core/strict/strict.h"
#include "core/xrc.h"
#include "diagnostics/explain.h"

#define LIMIT(name) #name, offsetof(struct limits, name)

static const struct {
    const char *name;
    const char *limit_name; /* NULL if only memory limits it. */
    size_t limit_offset;
} kinds[OBJECT_KINDS] = {
    [OBJECT_FLOW] = {"flow", NULL, 0},
    [OBJECT_QP] = {"QP", LIMIT(max_qp)},
    [OBJECT_AH] = {"address handle", LIMIT(max_ah)},
    [OBJECT_MW] = {"memory window", LIMIT(max_mw)},
    [OBJECT_MR] = {"memory region", LIMIT(max_mr)},
    [OBJECT_SRQ] = {"SRQ", LIMIT(max_srq)},
    [OBJECT_CQ] = {"CQ", LIMIT(max_cq)},
    [OBJECT_DM] = {"device memory", NULL, 0},
    [OBJECT_XRCD] = {"XRC domain", NULL, 0},
    [OBJECT_PD] = {"PD", LIMIT(max_pd)},
};

void context_open(struct context *context, struct device *device)
{
    context->hca = device->hca;
    context->device = device;
    for (int kind = 0; kind < OBJECT_KINDS; kind++)
        list_init(&context->objects[kind]);
    device_refresh(device);
    list_append(&device->contexts, &context->link);
    /* A program may wait on its descriptor for the port to come up, before it makes any QP. */
    if (device_can_go_down(device) && hca_start(device->hca))
        explain("the events of a port will come late");
    if (faults_are_timed(device->hca) && hca_start(device->hca))
        explain("faults will not act on time");
}

static void destroy_abandoned(struct object *object)
{
    switch (object->kind) {
    case OBJECT_FLOW:
        flow_destroy((struct flow *)object);
        break;
    case OBJECT_QP:
        multicast_detach_all((struct qp *)object);
        qp_destroy((struct qp *)object);
        break;
    case OBJECT_AH:
        ah_destroy((struct ah *)object);
        break;
    case OBJECT_MW:
        mw_destroy((struct mw *)object);
        break;
    case OBJECT_MR:
        mr_deregister((struct mr *)object);
        break;
    case OBJECT_SRQ:
        srq_destroy((struct srq *)object);
        break;
    case OBJECT_CQ:
        cq_destroy((struct cq *)object);
        break;
    case OBJECT_DM:
        dm_destroy((struct dm *)object);
        break;
    case OBJECT_XRCD:
        xrcd_close((struct xrcd *)object);
        break;
    default:
        pd_destroy((struct pd *)object);
    }
}

void context_close(struct context *context)
{
    list_remove(&context->link);
    for (int kind = 0; kind < OBJECT_KINDS; kind++) {
        list_for_each (struct object, object, &context->objects[kind], link) {
            if (context->on_abandoned)
                context->on_abandoned(context, object);
            destroy_abandoned(object);
        }
    }
}

struct object *context_find(struct context *context, enum object_kind kind, uint32_t handle)
{
    list_for_each (struct object, object, &context->objects[kind], link)
        if (object->handle == handle)
            return object;
    cause_set("the context has no %s with handle %u", kinds[kind].name, handle);
    return NULL;
}

void *object_create_internal(struct context *context, enum object_kind kind, size_t size)
{
    struct hca *hca = context->hca;
    struct object *object = calloc(1, size);
    if (!object || (hca->strict && !strict_adopt(object))) {
        free(object);
        cause_set("there is no memory for another %s", kinds[kind].name);
        return NULL;
    }
    if (kind == OBJECT_MW || kind == OBJECT_XRCD)
        hca_serialize(hca);
    object->context = context;
    object->kind = kind;
    object->handle = ++hca->last_handle;
    list_append(&context->objects[kind], &object->link);
    return object;
}

void *object_create(struct context *context, enum object_kind kind, size_t size)
{
    struct hca *hca = context->hca;
    if (unlikely(hca->faults) && fault_refuses_creation(context->device, (enum fault_object)kind))
        return NULL;
    if (kinds[kind].limit_name) {
        const char *limits = (const char *)&hca->settings.limits;
        uint32_t limit = *(const uint32_t *)(limits + kinds[kind].limit_offset);
        if (hca->counts[kind] >= limit) {
            cause_set("the device's %s of %u is reached", kinds[kind].limit_name, limit);
            return NULL;
        }
    }
    struct object *object = object_create_internal(context, kind, size);
    if (!object)
        return NULL;
    object->counted = true;
    hca->counts[kind]++;
    observe_resources(hca);
    return object;
}

int object_check_context(const struct object *object, const struct context *context)
{
    if (!object || object->context == context)
        return 0;
    return refuse(EINVAL, "the %s belongs to another opening of the device",
                  kinds[object->kind].name);
}

const char *object_kind_name(enum object_kind kind)
{
    return kinds[kind].name;
}

void object_destroy(struct object *object)
{
    if (object->strict)
        strict_forget(object);
    object_hca(object)->counts[object->kind] -= object->counted;
    list_remove(&object->link);
    free(object);
}

static void raise_in(struct context *context, struct event event)
{
    observe_event(context, &event);
    context->on_event(context, &event);
}

void object_raise(struct object *object, enum ibv_event_type type)
{
    raise_in(object->context, (struct event){.type = type, .object = object});
}

void device_raise(struct device *device, enum ibv_event_type type, uint8_t port)
{
    list_for_each (struct context, context, &device->contexts, link)
        raise_in(context, (struct event){.type = type, .port = port});
}
