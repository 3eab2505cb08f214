/* Regions shared between processes. A borrower connects to the node in a handle, and is sent the
 * region's extents. The connection then stays open: when it hangs up, the memory is gone, and the
 * owner's pid may soon be another program's. */
#pragma once

#include "core/mr.h"
#include "frontend/ibaccess/handle.h"

/* Starts answering borrowers, unless it already has. */
int share_listen(void);
void share_after_fork(void);

/* Sets the extents (see layout.h) and owner of any process's region, and `*share` if the memory is
 * not this one's. May release the lock. Free both, whether or not it fails. */
int share_borrow(IB_HANDLE value, struct mr_attr *attr, struct share **share);

/* Ties the region to the life of its memory. These two do nothing if `share` is NULL. */
void share_attach(struct share *share, struct mr *mr);
void share_destroy(struct share *share);

/* For struct context. A borrower's atomic is a read and a write, so the atomics of all that use one
 * process's memory take turns, by a lock on a file of the owner's. It ends with its holder. */
int share_exclude_atomics(const struct mr *mr, bool excluded);
