#include <errno.h>
#include <stdlib.h>

#include "frontend/uverbs/events.h"

/* The adapters' formats have 24 bits for the number of a PD or a CQ, which is its handle. */
#define HANDLE_LIMIT (1U << 24)

void *handle_create(struct uverbs_file *file, size_t size, uint64_t user_handle)
{
    struct uverbs_object *object = calloc(1, size);
    if (!object) {
        cause_set("no memory for a handle");
        return NULL;
    }
    int handle = table_add(&file->handles, object, HANDLE_LIMIT);
    if (handle < 0) {
        free(object);
        return NULL;
    }
    *object = (struct uverbs_object){.file = file, .handle = handle, .user_handle = user_handle};
    return object;
}

int handle_finish(struct uverbs_object *object, int error, void *core)
{
    if (error) {
        handle_destroy(object);
        return error;
    }
    object->core = core;
    object->core->owner = object;
    return 0;
}

void handle_destroy(struct uverbs_object *object)
{
    if (object->release)
        object->release(object);
    mailbox_withdraw(&object->file->events->mailbox, object);
    table_remove(&object->file->handles, object->handle, 0);
    for (size_t i = 0; i < ARRAY_SIZE(object->pins); i++)
        pin_destroy(object->pins[i]);
    free(object);
}

static void replace_pin(struct uverbs_object *object, const struct pin *old, struct pin *pin)
{
    size_t i = 0;
    while (object->pins[i] != old)
        i++;
    object->pins[i] = pin;
}

void handle_add_pin(struct uverbs_object *object, struct pin *pin)
{
    replace_pin(object, NULL, pin);
}

void handle_drop_pin(struct uverbs_object *object, struct pin *pin)
{
    replace_pin(object, pin, NULL);
    pin_destroy(pin);
}

void *handle_find(const struct uverbs_file *file, enum object_kind kind, uint32_t handle)
{
    static const char *const names[OBJECT_KINDS] = {
        [OBJECT_FLOW] = "flow",       [OBJECT_DM] = "device memory",
        [OBJECT_QP] = "QP",           [OBJECT_MW] = "window",
        [OBJECT_MR] = "region",       [OBJECT_SRQ] = "SRQ",
        [OBJECT_CQ] = "CQ",           [OBJECT_PD] = "PD",
        [OBJECT_XRCD] = "XRC domain", [OBJECT_AH] = "address handle"};
    struct uverbs_object *object = table_get(&file->handles, handle);
    if (likely(object && object->core && object->core->kind == kind))
        return object;
    cause_set("no %s of this context has the handle %u", names[kind], handle);
    return NULL;
}

void *handle_find_core(const struct uverbs_file *file, enum object_kind kind, uint32_t handle)
{
    const struct uverbs_object *object = handle_find(file, kind, handle);
    return object ? object->core : NULL;
}
