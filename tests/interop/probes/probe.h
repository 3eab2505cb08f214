/* A table of calls, valid and not, whose outcomes are compared between softhca and Linux. A probe
 * asserts nothing: it notes what it sees, in words that do not depend on the host. */
#pragma once

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define PORT        7471
#define SILENT      "198.51.100.9" /* On the link, and nobody's. */
#define SILENT6     "2001:db8::9"
#define UNROUTED6   "2001:db8:1::9"
#define PATIENCE_MS 10000

enum transports {
    ROCE = 1,
    IWARP = 2,
    BOTH = ROCE | IWARP,
};

/* Each runs in a process of its own, so it frees nothing. */
#define PROBE(name, transports)                                                                    \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_probe(#name, name, transports);                                                        \
    }                                                                                              \
    static void name(void)

/* A step on the way. If it fails, that is the probe's last note. */
#define NEED(condition) ((condition) ? (void)0 : give_up(#condition))

/* The addresses of this host and of the other, as text. */
extern const char *own, *own6, *own_mapped, *other, *other6;

void add_probe(const char *name, void (*function)(void), enum transports transports);
_Noreturn void give_up(const char *step);

__attribute__((format(printf, 2, 3))) void note(const char *label, const char *format, ...);

/* Notes "ok" or the name of an errno, and returns whether it was ok. */
bool note_error(const char *label, int error);

/* For a call that sets errno, and returns non-zero or NULL. */
#define NOTE_CALL(label, call)   note_error(label, (call) ? errno : 0)
#define NOTE_OBJECT(label, call) note_error(label, (call) ? 0 : errno)

/* Notes which of POLLIN and POLLOUT a descriptor has now. */
void note_readiness(const char *label, int fd);

struct sockaddr *address(const char *ip, uint16_t port);
