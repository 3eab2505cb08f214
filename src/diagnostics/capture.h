/* The file of --capture: pcapng, to which any number of processes append whole frames. It is never
 * emptied, and no process waits for another. Callers hold the device's lock. */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

#define CAPTURE_MAX_PARTS 40

/* The values are pcapng's link types. Wireshark reads InfiniBand only inside an ERF record. */
enum capture_medium {
    CAPTURE_ETHERNET = 1,
    CAPTURE_INFINIBAND = 197,
};

enum capture_direction {
    CAPTURE_RECEIVED,
    CAPTURE_SENT,
};

/* Creates the file, or continues one that holds a capture of the same medium. Fails with a cause,
 * and leaves any other file as it is. */
int capture_open(const char *path, enum capture_medium medium);
void capture_close(void);

/* Whether capture_open would continue this file, which exists. Changes nothing. */
int capture_check(const char *path, enum capture_medium medium);

extern bool capture_on;
extern enum capture_medium capture_medium;

/* Appends one frame, of at most CAPTURE_MAX_PARTS parts. If the file cannot take it, says so, and
 * ends the capture after the last whole frame. */
void capture_frame(enum capture_direction direction, const struct iovec *parts, size_t count);

/* So that a frame appears once when its sender and its receiver share the file: the sender
 * announces a name that the receiver can derive, and the receiver skips what comes from there. An
 * announcement ends with its process. */
void capture_announce(const void *name, size_t length);
void capture_withdraw(const void *name, size_t length);
bool capture_is_announced(const void *name, size_t length);
