#include "frontend/ibaccess/handle.h"

#include <stdlib.h>

/* From the top, a value has 12 bits of node, 28 of serial and 24 of index. */
#define INDEX_LIMIT  (1U << 24)
#define SERIAL_SHIFT 24
#define SERIAL_MASK  0xfffffffU
#define OWNER_SHIFT  52

_Static_assert(sizeof(IB_HANDLE) == sizeof(uint64_t), "a handle needs 64 bits");

static struct table handles;
static uint32_t serial;

static uint32_t index_of(IB_HANDLE value)
{
    return (uintptr_t)value % INDEX_LIMIT;
}

uint32_t handle_node(IB_HANDLE value)
{
    return (uint32_t)((uintptr_t)value >> OWNER_SHIFT);
}

static IB_HANDLE next_value(uint32_t index)
{
    static uint32_t node;
    struct hca *hca = call_hca();
    /* An arbitrary start tells this process's handles from those of the node's last holder. */
    if (node != hca->node)
        serial = (uint32_t)hca_now(hca);
    node = hca->node;
    uintptr_t fresh = ++serial & SERIAL_MASK;
    return (IB_HANDLE)((uintptr_t)node << OWNER_SHIFT | fresh << SERIAL_SHIFT | index);
}

int handle_add(struct handle *handle)
{
    int index = table_add(&handles, handle, INDEX_LIMIT);
    if (index < 0)
        return index;
    handle->value = next_value(index);
    return 0;
}

void handle_remove(struct handle *handle)
{
    table_remove(&handles, index_of(handle->value), 0);
}

void handle_renew(struct handle *handle)
{
    handle->value = next_value(index_of(handle->value));
}

struct handle *handle_create(struct ca *ca, enum object_kind kind, void *context)
{
    struct handle *handle = calloc(1, sizeof(*handle));
    if (!handle) {
        cause_set("no memory for a handle");
        return NULL;
    }
    handle->kind = kind;
    handle->ca = ca;
    handle->context = context;
    if (handle_add(handle) == 0)
        return handle;
    free(handle);
    return NULL;
}

int handle_publish(struct handle *handle, int result, void *object, IB_HANDLE *value)
{
    if (result < 0) {
        handle_destroy(handle);
        return result;
    }
    handle->object = object;
    handle->object->owner = handle;
    *value = handle->value;
    return 0;
}

void handle_destroy(struct handle *handle)
{
    handle_remove(handle);
    free(handle);
}

static const char *kind_name(enum object_kind kind)
{
    static const char *const names[HANDLE_NOTIFY + 1] = {
        [OBJECT_QP] = "a QP",       [OBJECT_AH] = "an address vector",
        [OBJECT_MW] = "a window",   [OBJECT_MR] = "a region",
        [OBJECT_CQ] = "a CQ",       [OBJECT_PD] = "a PD",
        [HANDLE_CA] = "an adapter", [HANDLE_NOTIFY] = "a notification",
    };
    return names[kind];
}

struct handle *handle_find(IB_HANDLE value, enum object_kind kind, const struct ca *ca)
{
    struct handle *handle = table_get(&handles, index_of(value));
    if (unlikely(!handle || handle->value != value || handle->ca->inherited ||
                 (handle->kind < HANDLE_CA && !handle->object)))
        cause_set("handle %p, given for %s, is not open in this process", value, kind_name(kind));
    else if (unlikely(handle->kind != kind))
        cause_set("handle %p is of %s, not %s", value, kind_name(handle->kind), kind_name(kind));
    else if (unlikely(ca && handle->ca != ca))
        cause_set("handle %p is of %s from another iba_open_ca", value, kind_name(kind));
    else
        return handle;
    return NULL;
}

void *handle_find_object(IB_HANDLE value, enum object_kind kind, const struct ca *ca)
{
    struct handle *handle = handle_find(value, kind, ca);
    return handle ? handle->object : NULL;
}

struct ca *handle_find_ca(IB_HANDLE value)
{
    struct handle *handle = handle_find(value, HANDLE_CA, NULL);
    return handle ? handle->ca : NULL;
}

int handle_set_context(IB_HANDLE value, enum object_kind kind, void *context)
{
    struct handle *handle = handle_find(value, kind, NULL);
    if (!handle)
        return -EINVAL;
    handle->context = context;
    return 0;
}

int handle_set_callback(IB_HANDLE value, enum object_kind kind, IB_COMPLETION_CALLBACK callback)
{
    struct handle *handle = handle_find(value, kind, NULL);
    if (!handle)
        return -EINVAL;
    handle->on_completion = callback;
    return 0;
}
