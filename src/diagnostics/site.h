/* Where in the program a call came from. Taking a site costs an unwinding of the stack; naming it
 * waits until something has to be reported. */
#pragma once

#include "base/util.h"

#define SITE_DEPTH 6

/* Return addresses outside this library, innermost first. Those not known are 0. */
struct site {
    uintptr_t frames[SITE_DEPTH];
};

/* A frame as addr2line takes it. */
struct site_place {
    const char *module; /* Good until that module is unloaded. */
    uintptr_t offset;
};

/* Call once before the others, with no lock held: it loads the unwinder. */
void site_prepare(void);

bool site_is_prepared(void);

struct site site_here(void);

/* A number that is the same in every run of the same binaries, wherever they are loaded. */
uint32_t site_digest(const struct site *site);

/* False if the frame is not known, or its code has been unloaded. */
bool site_locate(const struct site *site, int depth, struct site_place *place);
