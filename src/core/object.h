/* Contexts, and what all the objects made in one have in common. */
#pragma once

#include <infiniband/verbs.h>

#include "base/cause.h"
#include "base/list.h"

/* An object uses only those of later kinds. */
enum object_kind {
    OBJECT_FLOW,
    OBJECT_QP,
    OBJECT_AH,
    OBJECT_MW,
    OBJECT_MR,
    OBJECT_SRQ,
    OBJECT_CQ,
    OBJECT_DM,
    OBJECT_XRCD,
    OBJECT_PD,
    OBJECT_KINDS,
};

/* The first member of every object. */
struct object {
    struct list link;
    struct context *context;
    void *owner;                  /* The front end's own pointer. */
    struct strict_object *strict; /* NULL without --strict. */
    enum object_kind kind;
    uint32_t handle;
    uint32_t users; /* Objects that would dangle without this one. */
    bool counted;   /* Against the limit of its kind. */
};

struct event {
    enum ibv_event_type type;
    struct object *object; /* NULL for an event of a port or the device. */
    uint8_t port;
};

struct mr;

/* One opening of a device. A front end embeds it, and sets the callbacks before context_open. */
struct context {
    /* Called from any thread, under the lock of the object's engine. */
    void (*on_event)(struct context *context, const struct event *event);
    /* Optional: context_close is about to destroy an object that the program left behind. */
    void (*on_abandoned)(struct context *context, struct object *object);
    /* Needed if processes share its regions: shuts out the atomics of the others, or lets them in
     * again. It may fail, with a cause. */
    int (*exclude_atomics)(const struct mr *mr, bool excluded);
    bool reroutes_drained; /* In SQD any QP takes a port and a path MTU, which Linux refuses. */
    struct hca *hca;
    struct device *device;
    struct list link;
    struct list objects[OBJECT_KINDS];
};

void context_open(struct context *context, struct device *device);

/* Destroys whatever is left in it, as the kernel does. */
void context_close(struct context *context);

/* Returns NULL, with a cause, if there is none. */
struct object *context_find(struct context *context, enum object_kind kind, uint32_t handle);

/* Allocates a zeroed object of `size` bytes. NULL, with a cause, stands for ENOMEM. */
void *object_create(struct context *context, enum object_kind kind, size_t size);

/* The same for one that the device makes for itself: no limit counts it and no fault strikes. */
void *object_create_internal(struct context *context, enum object_kind kind, size_t size);

/* -EBUSY, with a cause, if the object is in use. */
int object_check_unused(const struct object *object);
void object_destroy(struct object *object);

/* -EINVAL, with a cause, if an object was made in another context. These three accept NULL. */
int object_check_context(const struct object *object, const struct context *context);

static inline void object_hold(struct object *object)
{
    if (object)
        object->users++;
}

static inline void object_drop(struct object *object)
{
    if (object)
        object->users--;
}

const char *object_kind_name(enum object_kind kind);

void object_raise(struct object *object, enum ibv_event_type type);

/* Raises an event in every context of the device. */
void device_raise(struct device *device, enum ibv_event_type type, uint8_t port);

static inline struct hca *object_hca(const struct object *object)
{
    return object->context->hca;
}
