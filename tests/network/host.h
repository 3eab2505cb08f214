/* Changing the test's host, and seeing the device follow. The host has cm0, with HOST and HOST6. */
#pragma once

#include "support.h"

#define SECOND_HOST  "198.51.100.129"
#define SECOND_HOST6 "2001:db8:2::1"

/* Runs lines of `ip -batch`. */
__attribute__((format(printf, 1, 2))) void configure(const char *format, ...);

/* `ip` returns before a kernel thread has announced a new IPv6 address and then given it its route.
 * This waits for the route. */
void await_address(const char *ip);

/* Adds the interface "second", with SECOND_HOST and SECOND_HOST6, in place of any earlier one. */
void add_second_interface(void);

bool link_is_iwarp(void);

/* Runs a PEER to its end under other settings. `variable` is one of SOFTHCA_*. */
void run_peer_with(const char *name, const char *variable, const char *value);

struct ibv_context *open_device(int index);
union ibv_gid gid_of(const char *ip);

/* -1 if the first port does not have it. */
int gid_index(struct ibv_context *context, const char *ip);

/* Waits on the descriptor, as an event loop does, and skips events of other types. */
void expect_async(struct ibv_context *context, enum ibv_event_type type);
