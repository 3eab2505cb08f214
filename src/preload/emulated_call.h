/* Hands an interposed call to the emulated file behind its descriptor. */
#pragma once

#include "os/emulated.h"

/* The first member of a structure that has the call's other arguments. */
struct emulated_call {
    int fd;
    bool (*is_served)(const struct emulated_operations *operations,
                      const struct emulated_call *call);
    /* Returns a negative errno on failure. It may block, and be cancelled. */
    ssize_t (*perform)(const struct emulated_file *file, const struct emulated_call *call);
    ssize_t result; /* As libc would give it, with errno set only on failure. */
};

/* Returns false if the call is the real descriptor's. */
bool emulated_call_serve(struct emulated_call *call);
