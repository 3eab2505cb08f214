/* How the processes of a fabric come to share one UDP port.
 *
 * Each has its own SO_REUSEPORT sockets there (steering.h). All of them also hold the same four
 * descriptors, which therefore last exactly as long as the last member, and any member that is
 * running can give them to a newcomer. */
#pragma once

#include "os/settings.h"

enum shared_descriptor {
    SHARED_LISTENER, /* Claims the port for the fabric. When it is readable, call sharing_admit. */
    SHARED_MANAGEMENT, /* The port's first socket. It gets QP1's packets, for whoever is running. */
    SHARED_TABLE,      /* A memfd with a struct steering_table. */
    SHARED_BELL,       /* An eventfd that nobody reads, so that each write wakes every member. */
    SHARED_COUNT,
};

struct sharing {
    int fds[SHARED_COUNT];
    int request; /* While waiting to be admitted. */
    struct steering_table *table;
};

#define SHARING_CLOSED ((struct sharing){{-1, -1, -1, -1}, -1, NULL})

/* Takes the port, or asks to share it. -EINPROGRESS: call again when `request` is readable.
 * -EAGAIN: call again soon. -EADDRINUSE: someone else has the port, which may be a last member that
 * is just leaving. */
int sharing_join(struct sharing *sharing, const struct settings *settings);

/* Admits one newcomer. -EAGAIN: there is none. */
int sharing_admit(const struct sharing *sharing);

void sharing_leave(struct sharing *sharing);
