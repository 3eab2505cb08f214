/* Finds the process that holds a claimed name (os/claim.h): it claims a second with its node. */
#pragma once

#include "core/hca.h"

/* Says that this process holds `name`. Returns a kept descriptor, to be closed with the claim's. */
int signpost_raise(const struct hca *hca, const char *name);

/* The node that holds `name`, 0 if none does, or a negative errno.
 * It looks on this host, unless `lid` is another's in a cluster. */
int signpost_follow(const struct hca *hca, uint16_t lid, const char *name);
