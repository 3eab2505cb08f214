/* What a process tells the user, and `softhca run` above it: findings, notes, and where faults
 * strike. Records are JSON lines, appended to files that many processes share.
 * These take no lock, and keep errno. */
#pragma once

#include "base/cause.h"
#include "diagnostics/site.h"
#include "os/settings.h"

/* The files of the `softhca run` commands that are waiting for this process. */
#define REPORT_VARIABLE  "SOFTHCA_REPORT"
#define REPORT_SEPARATOR ":"

/* How records begin, so that they can be counted even if they cannot be parsed. */
#define REPORT_FINDING "{\"type\":\"finding\""

enum report_kind {
    FINDING_BUFFER_CHANGED,
    FINDING_MISSING_FENCE,
    FINDING_MEMORY_UNMAPPED,
    FINDING_MEMORY_REPLACED,
    FINDING_REGION_IN_USE,
    FINDING_NEVER_SIGNALLED,
    FINDING_CQ_OVERRUN,
    FINDING_UNACKNOWLEDGED_EVENTS,
    FINDING_DESTROYED_OBJECT,
    FINDING_ARMED_LATE,
    FINDING_ADDRESS_IN_USE,
    FINDING_UNFINISHED_BATCH,
    NOTE_OVERLAPPING_RECEIVES, /* From here on, they do not fail a run. */
    NOTE_LEAK,
    NOTE_EMPTY_ELEMENT,
    NOTE_MEMLOCK_LIMIT,
    /* For `softhca sweep`, and never printed. The message is a rule of --fault. */
    FAULT_POINT,  /* It could strike here. */
    FAULT_STRIKE, /* It has. */
    REPORT_KINDS,
};

/* Call once, with no lock held. */
void report_start(const struct settings *settings);

/* Reports the current cause, once for each kind and site. `deed` is what the program did at the
 * site, as in "posted". */
COLD void report(enum report_kind kind, const char *deed, const struct site *site);

/* For a mistake on which `function` hangs with an adapter: a finding under --strict, and otherwise
 * an explanation. Returns whether it was the former, after which the call should go on. */
COLD bool report_hang(enum report_kind kind, const char *function);
