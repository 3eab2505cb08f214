/* What an IB_HANDLE stands for. Its value is a number that names the process, a place in a table
 * and a serial, so that a stale or foreign one is refused and never followed. */
#pragma once

#include "frontend/ibaccess/call.h"

/* For `kind` below: an open instance of the adapter, and a registration for notifications. */
#define HANDLE_CA     OBJECT_KINDS
#define HANDLE_NOTIFY (OBJECT_KINDS + 1)

struct share;

struct handle {
    IB_HANDLE value;
    enum object_kind kind;
    struct ca *ca;
    struct object *object; /* Its `owner` is this handle. */
    void *context;         /* The program's. */
    union {
        IB_COMPLETION_CALLBACK on_completion; /* Of a CQ, or of the adapter. */
        struct {
            uint32_t address_count, address_limit;
            bool special_only;
        } pd;
        struct {
            IB_QP_TYPE type;
            uint32_t attributes; /* IB_QP_ATTRS: those set since the last reset. */
            uint8_t port;        /* Of a special QP. */
            bool flow_control;
        } qp;
        struct {
            struct list link;
            IB_NOTIFY_CALLBACK callback;
            EUI64 guid;
            uint32_t mask;
            bool synchronous;
        } notify;
        struct share *share;   /* Of a region in another process's memory. */
        IB_R_KEY promised_key; /* Of a window: what its last posted bind returned. */
    };
};

struct ca {
    struct handle handle;
    struct context context;
    struct list link;
    bool inherited;     /* By a forked child, in which its handles are another process's. */
    struct pd *nowhere; /* Has no QPs: the domain of regions that were given none. */
    /* The rest is for callback.h. */
    IB_ASYNC_EVENT_CALLBACK on_event;
    struct mailbox mailbox;
    pthread_t thread;
    bool stopping;
    const struct handle *running; /* The subject of the callback that is under way. */
    struct list waiters;
};

/* Gives a handle, whose kind and adapter are set, its value. */
int handle_add(struct handle *handle);
void handle_remove(struct handle *handle);

/* Gives it another value, and makes the old one stale. */
void handle_renew(struct handle *handle);

/* A handle with no object yet. NULL, with a cause, stands for ENOMEM. */
struct handle *handle_create(struct ca *ca, enum object_kind kind, void *context);

/* Ends a creation whose `result` it returns: publishes the handle of `object`, or destroys it. */
int handle_publish(struct handle *handle, int result, void *object, IB_HANDLE *value);

void handle_destroy(struct handle *handle);

/* These return NULL with a cause. `ca`, if set, is the instance that it must belong to. */
struct handle *handle_find(IB_HANDLE value, enum object_kind kind, const struct ca *ca);
void *handle_find_object(IB_HANDLE value, enum object_kind kind, const struct ca *ca);
struct ca *handle_find_ca(IB_HANDLE value);

int handle_set_context(IB_HANDLE value, enum object_kind kind, void *context);
int handle_set_callback(IB_HANDLE value, enum object_kind kind, IB_COMPLETION_CALLBACK callback);

/* The node of the process that a handle is from. */
uint32_t handle_node(IB_HANDLE value);

/* Takes any object of the core. */
static inline struct handle *handle_of(const void *object)
{
    return ((const struct object *)object)->owner;
}
