/* A listening socket in the adapter's loop. A caller who cannot be admitted, for want of a
 * descriptor or of memory, keeps the socket readable: the acceptor then says why and rests a while.
 */
#pragma once

#include "core/hca.h"

struct acceptor {
    /* Accepts one caller. -EAGAIN: there is none. Other failures have a cause. */
    int (*admit)(struct acceptor *acceptor);
    const char *caller; /* For the explanation: "a peer". */
    struct hca *hca;
    struct watch watch;
    struct timer rest;
};

/* Set `admit` and `caller` first. The socket stays its owner's to close. */
int acceptor_open(struct acceptor *acceptor, struct hca *hca, int fd);

/* Does nothing to an acceptor that is not open. A forked child does not call it. */
void acceptor_close(struct acceptor *acceptor);

/* Admits those who are waiting, without waiting for the loop to notice them. */
void acceptor_serve(struct acceptor *acceptor);
