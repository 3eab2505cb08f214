/* A made-up host in place of the real one, so that no address in an input is ever given to a
 * socket. The last byte of an address says how it behaves.
 *
 * A fuzzer that uses this wraps every function for which surroundings.c has a wrapper. */
#pragma once

#include "os/host.h"

enum {
    ADDRESS_UNROUTED,
    ADDRESS_LISTED,
    ADDRESS_ANSWERS,
    ADDRESS_ABSENT,
    ADDRESS_UNLISTED, /* Of this host, on another interface. All above it are silent. */
};

/* In 198.51.100.0/24 or 2001:db8::/32. */
struct in6_addr surroundings_address(int family, uint8_t last_byte);

void surroundings_describe(struct host *host);
