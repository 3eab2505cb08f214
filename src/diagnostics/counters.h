/* What a port counts in this process. */
#pragma once

#include "base/util.h"

enum counter {
    COUNTER_SENT_PACKETS,
    COUNTER_SENT_BYTES, /* Of payload. */
    COUNTER_RECEIVED_PACKETS,
    COUNTER_RECEIVED_BYTES,
    COUNTER_MULTICAST_SENT,
    COUNTER_MULTICAST_RECEIVED,
    COUNTER_SEND_DISCARDS,
    COUNTER_RECEIVE_ERRORS,   /* Malformed, or with a bad CRC. */
    COUNTER_RECEIVE_DISCARDS, /* Well-formed, but with no QP to take them. */
    COUNTER_BAD_PKEY,
    COUNTER_BAD_QKEY,
    COUNTER_OUT_OF_BUFFER, /* Messages that found no receive. */
    COUNTER_OUT_OF_SEQUENCE,
    COUNTER_DUPLICATE_REQUESTS,
    COUNTER_RNR_NAKS_RECEIVED,
    COUNTER_SEQUENCE_NAKS_RECEIVED,
    COUNTER_ACK_TIMEOUTS,
    COUNTER_REQUESTER_ERRORS,
    COUNTER_RESPONDER_ERRORS,
    COUNTER_COUNT,
};

struct counters {
    uint64_t values[COUNTER_COUNT];
};

static inline void counters_add(struct counters *totals, struct counters share)
{
    for (int i = 0; i < COUNTER_COUNT; i++)
        totals->values[i] += share.values[i];
}

/* A value as InfiniBand's port counters give it: data is counted in words of four bytes. */
static inline uint64_t counter_in_units(enum counter counter, uint64_t value)
{
    return counter == COUNTER_SENT_BYTES || counter == COUNTER_RECEIVED_BYTES ? value / 4 : value;
}
