/* Looking for a claimed name (os/claim.h) beyond this user's fabric, to explain a failure. Anybody
 * can bind any name, so what it finds proves nothing. */
#pragma once

#include "base/util.h"

struct claim_holder {
    const char *fabric;
    uint32_t user;
    bool other_user;
};

/* Calls `visit` with the rest of each name of this host that begins with `prefix`. Needs /proc. */
void claim_list_everywhere(const char *prefix,
                           void (*visit)(void *argument, const struct claim_holder *holder,
                                         const char *rest),
                           void *argument);
