/* Runs the program's callbacks. Each open instance has a thread for them, which calls one at a time
 * without the lock, so a callback may block or use the library and traffic still flows. */
#pragma once

#include "core/cq.h"
#include "frontend/ibaccess/handle.h"

int callbacks_start(struct ca *ca);

/* Drops what is pending and ends the thread, releasing the lock to wait. Not from that thread. */
void callbacks_stop(struct ca *ca);

bool callback_is_caller(const struct ca *ca);

/* For struct cq_attr and struct context. */
void callback_on_completion(struct cq *cq);
void callback_on_event(struct context *context, const struct event *event);

/* Queues a registration's callback, about a port of the device or, with port 0, about the device.
 */
void callback_notify(struct handle *registration, IB_NOTIFY_TYPE type, const struct device *device,
                     uint8_t port);

/* Releases the lock until the callbacks that are pending have run, unless one is the caller. */
void callbacks_flush(struct ca *ca);

/* Destroys the handle of a registration, or of a CQ or QP that is gone, and its pending callbacks.
 */
void callback_withdraw(struct handle *handle);

/* The same, and on return none is running but the caller. May release the lock. */
void callback_retire(struct handle *handle);
