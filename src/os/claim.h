/* Names that a process holds only so that others can see that it does. Like those of
 * os/rendezvous.h they end with their holder, but looking at one leaves nothing with it. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* A name is sure of only this many letters. A digest can stand in for a longer one. */
#define CLAIM_NAME_MAX 38

/* Returns a kept descriptor, which holds the name until it is closed, or -EADDRINUSE. */
int claim_take(const char *fabric, const char *name);

/* 1 if the name is taken, 0 if it is free, and a negative errno if a shortage hides which. */
int claim_probe(const char *fabric, const char *name);

/* The same under another of rendezvous_users. */
int claim_probe_under(uid_t user, const char *fabric, const char *name);

/* Calls `visit` with the rest of each name that begins with `prefix`, under any of
 * rendezvous_users. Needs /proc. */
int claim_list(const char *fabric, const char *prefix,
               void (*visit)(void *argument, const char *rest), void *argument);

/* The same on the host that a thread is on. */
int claim_list_with(pid_t thread, const char *fabric, const char *prefix,
                    void (*visit)(void *argument, const char *rest), void *argument);
