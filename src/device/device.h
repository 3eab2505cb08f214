/* The process's one adapter, put together from the core, the protocols and the transports. */
#pragma once

#include "core/delay.h"
#include "os/mailbox.h"
#include "protocol/ethernet/ethernet.h"
#include "transport/iwarp/iwarp.h"
#include "transport/local/local.h"

struct facts;

/* Whatever else starts with the adapter and must be undone in a forked child, which has lost the
 * background thread, the watches, the pollers, the timers and every kept descriptor. */
struct service_hook {
    struct list link;
    void (*after_fork)(struct service_hook *hook);
    void (*on_removal)(const struct device *device);        /* Optional. */
    void (*describe)(struct hca *hca, struct facts *facts); /* Optional: device/facts.h. */
};

struct adapter {
    struct hca hca;
    struct ib_transport ibs[ENGINE_COUNT]; /* Each engine's, once it has been needed. */
    struct iwarp_transport iwarp;
    struct ethernet ethernet;
    struct local *local;    /* The control engine's. NULL until hca_start. */
    struct roce *roce;      /* NULL until then too, and if RoCE packets cannot leave the host. */
    struct link everywhere; /* Both of them, for multicast. */
    struct delay_line delay_line;
    struct list hooks;
    uint16_t mad_agents; /* How many were ever registered. It tells their transactions apart. */
    _Atomic uint64_t wakes_at; /* When the background thread's sleep ends, or 0. */
};

/* Returns the adapter, making it on the first call: that reads the settings and the host's
 * addresses, but starts no thread and keeps no descriptor. Call it without the lock. */
int device_get(struct hca **hca);

/* These need no lock, and do nothing in a process that has no adapter. Call the first before any
 * thread is cancelled, and the second when the calling thread is not to return to its callers. */
void device_expect_cancellation(void);
void device_abandon_calls(void);

static inline struct adapter *adapter_of(struct hca *hca)
{
    return container_of(hca, struct adapter, hca);
}

/* hca_start does this too. Call it for what is to be traced before that. */
void device_open_journal(struct hca *hca);

/* Does nothing to a hook that has been added. */
static inline void device_add_hook(struct hca *hca, struct service_hook *hook)
{
    if (!list_is_linked(&hook->link))
        list_append(&adapter_of(hca)->hooks, &hook->link);
}

/* Unlocks after a poll that found nothing, giving way to other threads if that keeps happening. */
void device_unlock_idle(struct hca *hca);

/* Takes the first letter, releasing the adapter's lock while it waits (mailbox_wait). */
int device_take(struct hca *hca, struct mailbox *mailbox, struct letter *letter);

/* The same for a thread of the program's, which first serves the control engine for a moment. */
int device_wait(struct hca *hca, struct mailbox *mailbox, struct letter *letter);
