/* What the default front end has, and an adapter of --abi may lack. features.c says which do. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum feature {
    UC_QPS,
    UD_QPS,
    XRC_QPS,
    RAW_QPS,
    IPV6_FLOWS,
    FLOW_TAGS,
    WORK_QUEUES,
    SEGMENTATION,
    MULTICAST,
    CREATION_FLAGS,
    WINDOWS,
    REREGISTRATION,
    PAGING,
    NULL_REGIONS,
    PARENT_DOMAINS,
    WR_API,
    ATOMIC_WRITES,
    EXTENDED_CQS,
    TIMESTAMPS,
    WALL_CLOCK,
    RESIZING_CQS,
    RESIZING_QPS,
    RESIZING_SRQS,
    RATE_LIMITS,
    DEVICE_MEMORY,
    IMPORTS,
    OPENING_TARGETS,
    CLOSING_TARGETS, /* One that was opened by its number. */

    /* Where a provider is free to differ. */
    OWN_LIMITS,        /* The limits are softhca's, and not a card's. */
    OWN_REFUSALS,      /* Each bad argument is refused by softhca, which explains it. */
    ERRNO_ON_REFUSAL,  /* A call that returns NULL sets errno. */
    STATE_CHECKS,      /* A post is refused in a state that takes none. */
    OPCODE_CHECKS,     /* A post is refused if the QP's type lacks the opcode. */
    INLINE_CHECKS,     /* A post is refused for too much inline data, and a query tells how much. */
    POLLED_SLOTS,      /* A send's slot is taken until its completion has been polled. */
    CHECKED_ADDRESSES, /* An address handle is the device's object, and holds its PD. */
    IPV6_ADDRESSES,
    PACED_ADDRESSES,
    STILL_COMPLETIONS, /* Destroying a QP moves no other QP's completions. */
    INHERITED_CONTEXTS,
    IDLE_SILENCE,
    POSITIVE_ERRORS, /* A refused post returns its errno, and not the negative. */
    LIST_CHECKS,     /* A send is refused for one entry more than the QP takes. */
    RECEIVE_CHECKS,  /* A QP refuses one receive more than it was made for. */
    DIRECT_RESETS,   /* A QP goes to Reset from any state, and not only from Error. */
    BUSY_DOMAINS,    /* An XRC domain outlives a refusal to close it. */
    WHOLE_SRQS,      /* An SRQ takes as many receives as a query says. */
    SILENT_PROVIDER,
    SILENT_EMPTY_SRQS, /* Except on iWARP, a message that finds an SRQ empty raises no event. */
};

/* Why the adapter of this run lacks the feature, or NULL if it has it. */
const char *lack_of(enum feature feature);

static inline bool has(enum feature feature)
{
    return !lack_of(feature);
}

/* Without the feature, ends the test as skipped for that reason. What it has checked so far held.
 */
void need(enum feature feature);

bool has_qp_type(enum ibv_qp_type type);
void need_qp_type(enum ibv_qp_type type);
