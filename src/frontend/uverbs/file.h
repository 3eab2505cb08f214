/* An open uverbs file, and the objects that the program names by handle in it. */
#pragma once

#include "device/device.h"

struct driver;
struct event_queue;

/* Looks for doorbells that the program rings by itself. */
struct scanner {
    struct timer timer;
    struct poller poller;
    uint64_t found_at; /* When it last found work; 0 if never. */
    bool backlog;      /* A ring has requests that the core had no room for. */
    bool flushing;     /* A QP is in ERR, and its receives ring no doorbell. */
};

/* Under the adapter's lock. */
struct uverbs_file {
    struct context context;
    struct service_hook hook;
    pid_t opener;
    const struct driver *driver;
    uint32_t version;           /* Of the driver's ABI. */
    struct event_queue *events; /* NULL until the program has asked for its context. */
    struct table handles;
    uint8_t *doorbells;
    struct table doorbell_owners; /* For an adapter that gives each queue its own. */
    uint32_t extra_doorbells;     /* Pages that QPs use, for an adapter that hands out more. */
    size_t page_size;
    bool detached;        /* Closing, or inherited by a child: its rings may be unmapped. */
    uint64_t completions; /* Ever written to its rings. */
    struct scanner scanner;
    struct list wrapped_link;
    const struct ibv_context *wrapped;
};

/* The first member of what a file keeps about each of the core's objects. */
struct uverbs_object {
    struct uverbs_file *file;
    struct object *core;
    uint32_t handle;
    uint32_t events_read;
    uint64_t user_handle; /* What the program calls it in events. */
    struct pin *pins[4];  /* Of its rings and their records: a QP has two of each. */
    /* Optional: the driver's, for when the handle goes. The core's object is gone by then. */
    void (*release)(struct uverbs_object *object);
};

/* Whether this process has inherited a file. It is set before the child has a second thread. */
extern bool file_any_inherited;

/* Allocates `size` zeroed bytes with a handle. NULL, with a cause, stands for ENOMEM. */
void *handle_create(struct uverbs_file *file, size_t size, uint64_t user_handle);

/* Ends the making of a handle: binds it to `core`, or frees it if `error`, which it returns. */
int handle_finish(struct uverbs_object *object, int error, void *core);

/* For an object whose part in the core is gone. Withdraws its unread events. */
void handle_destroy(struct uverbs_object *object);

/* The handle takes over a pin, or ends one that it has. */
void handle_add_pin(struct uverbs_object *object, struct pin *pin);
void handle_drop_pin(struct uverbs_object *object, struct pin *pin);

/* The file's object, or the core's. NULL, with a cause, stands for EINVAL. */
void *handle_find(const struct uverbs_file *file, enum object_kind kind, uint32_t handle);
void *handle_find_core(const struct uverbs_file *file, enum object_kind kind, uint32_t handle);

/* The error for destroying a handle that was not found: Linux tells one of another kind apart. */
static inline int handle_absence(const struct uverbs_file *file, uint32_t handle)
{
    return table_get(&file->handles, handle) ? -EINVAL : -ENOENT;
}

static inline struct hca *file_hca(const struct uverbs_file *file)
{
    return file->context.hca;
}
