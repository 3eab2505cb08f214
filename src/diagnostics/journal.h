/* What a process has done, for --summary, --require-traffic and --trace: totals, and a ring of its
 * latest events. Each process appends its journal to a file of `softhca run` and maps it, so that
 * it can be read however the process ends. core/observe.h writes in it. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "diagnostics/fault_rule.h"
#include "os/lock.h"
#include "os/settings.h"

/* The file of the nearest `softhca run` that wants journals. */
#define JOURNAL_VARIABLE "SOFTHCA_JOURNAL"

#define JOURNAL_MAGIC   UINT64_C(0x316c616e72756f6a)
#define JOURNAL_RECORDS (1U << 17)
#define JOURNAL_OBJECTS FAULT_OBJECT_CHANNEL  /* By enum object_kind. */
#define JOURNAL_VERBS   (FAULT_OP_ATOMIC + 1) /* By enum fault_operation. */
#define SIZE_CLASSES    6

/* Of messages that succeeded. A READ or an atomic is its requester's, whichever way its bytes go.
 */
struct flow_totals {
    uint64_t messages[JOURNAL_VERBS], bytes[JOURNAL_VERBS];
};

struct totals {
    _Alignas(2 * CACHE_LINE) struct flow_totals sent;
    struct flow_totals received;
    uint64_t sizes[SIZE_CLASSES]; /* Of both. */
    uint64_t errors, flushes, retries;
};

enum trace_kind {
    TRACE_POSTED,         /* A send request. `value` is its wr_id. */
    TRACE_SENT,           /* `value` is a label, which its TRACE_ARRIVED has too. */
    TRACE_COMPLETED,      /* It has its `status`. */
    TRACE_RECEIVE_POSTED, /* To `queue`. `value` is its wr_id. */
    TRACE_RECEIVED,       /* A QP has used it, and `queue` has `left` others. */
    TRACE_ARRIVED,
    TRACE_SEND_POLLED,
    TRACE_RECEIVE_POLLED,
    TRACE_NOTE, /* `length` bytes follow, in TRACE_TEXT: a name, a null and a detail. */
    TRACE_TEXT,
};

enum track_kind {
    TRACK_DEVICE,
    TRACK_QP,
    TRACK_CONNECTION,
};

union trace_record {
    struct {
        uint8_t kind, track_kind;
        uint8_t opcode; /* enum ibv_wr_opcode */
        uint8_t status; /* enum ibv_wc_status */
        uint32_t track; /* A QP's number, an identifier's handle or a device's index. */
        uint64_t time, value;
        uint32_t serial; /* Of the request, among the sends or the receives of its QP. */
        uint32_t length;
        uint32_t queue, left;
    };
    struct {
        uint8_t text_kind;
        char text[39];
    };
};

struct journal {
    uint64_t magic, size; /* The size is a multiple of the page's. */
    int32_t pid;
    uint32_t host; /* In a cluster, or 0. */
    char program[32];
    bool summarised; /* A `softhca run` further in has printed it. */
    uint32_t peaks[JOURNAL_OBJECTS];
    uint64_t peak_registered;
    uint32_t capacity;                       /* JOURNAL_RECORDS with --trace, and otherwise 0. */
    _Atomic uint64_t written;                /* Records ever. Released once they are whole. */
    struct totals totals[LOCK_ENGINE_SLOTS]; /* Each under its engine's lock. */
    union trace_record records[];            /* Under the adapter's, which is then serial. */
};

/* This process's, or NULL. The second is the same while it has records. */
extern struct journal *journal_own, *journal_traced;

/* Whether the user is relying on the totals of both ends, and not only of the sender. */
static inline bool journal_is_exact(const struct settings *settings)
{
    return settings->summary || settings->require_traffic > 1;
}

/* Notes where it is to go. Call it once, before the program can change its environment. */
void journal_prepare(const struct settings *settings);

/* Sets the two pointers, if a journal is wanted and there is none yet. Explains a failure. */
void journal_open(uint32_t host);
void journal_after_fork(void);

/* At exit: prints the summary, if that is wanted and no `softhca run` will. */
void journal_close(void);

/* summary.c */

/* Sizes up to this belong to a class. */
static inline uint64_t size_class_limit(uint32_t class)
{
    return class + 1 < SIZE_CLASSES ? UINT64_C(16) << 4 * class : UINT64_MAX;
}

struct totals journal_sum(const struct journal *journal);

/* Prints a few lines on stderr. */
void journal_summarise(const struct journal *journal);
