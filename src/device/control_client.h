/* Putting a question to the live processes of a fabric, by their control sockets (control.h).
 * It needs no adapter, so the command uses it too. */
#pragma once

#include <sys/types.h>

#include "base/cause.h"
#include "diagnostics/counters.h"

#define CONTROL_PREFIX     "control/"
#define CONTROL_RULES_SIZE 4096

enum question_kind {
    QUESTION_COUNTERS,
    QUESTION_SNAPSHOT,
    QUESTION_FAULT,
    QUESTION_WAITS, /* A snapshot with all that `softhca why` needs. */
    QUESTION_RESOURCES,
    QUESTION_CUTS, /* Says that the cluster has begun or ceased to have any. */
};

struct question {
    uint32_t kind;
    uint32_t device, port;          /* Whose counters. */
    uint32_t resource;              /* Which kind of the device's to list (resources.h). */
    char rules[CONTROL_RULES_SIZE]; /* For a fault. */
};

struct reply {
    int32_t error;
    uint32_t snapshot_size; /* Of the shared memory that comes with it. */
    struct counters counters;
    char cause[CAUSE_SIZE];
};

struct control_client {
    const char *fabric;
    struct question question;
    uint32_t skipped_node; /* The caller's own, or 0. */
    uint32_t node;         /* While asking: whose reply it is. */
    pid_t only_pid;        /* Or 0 for all. */
    /* Gets each reply. Its error is -EAGAIN if the process is stopped, and will read the question
     * when it goes on. `fd` is -1 or the snapshot, and is closed afterwards. */
    void (*take)(struct control_client *client, pid_t pid, const struct reply *reply, int fd);
    void (*meanwhile)(void); /* Optional: called every so often while waiting. */
};

/* Returns how many processes were asked. */
uint32_t control_ask(struct control_client *client);
