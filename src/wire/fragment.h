/* A piece of a message, as every transport hands it to the responder: a packet, a DDP segment or
 * a whole same-host message. Fields are in host order, and undefined where they do not apply. */
#pragma once

#include "base/util.h"

enum operation {
    OPERATION_SEND,
    OPERATION_WRITE,
    OPERATION_READ,
    OPERATION_COMPARE_SWAP,
    OPERATION_FETCH_ADD,
    OPERATION_ATOMIC_WRITE, /* The 8 bytes are the payload. */
    OPERATION_UNSUPPORTED,  /* A reliable request with an opcode that we lack. It gets a NAK. */
    OPERATION_READ_RESPONSE,
    OPERATION_ACKNOWLEDGE,
    OPERATION_ATOMIC_ACKNOWLEDGE,
    OPERATION_NOTICE, /* Same host only: the payload says why a request failed or was dropped. */
    OPERATION_COUNT,
};

enum fragment_flags {
    FRAGMENT_FIRST = 1 << 0, /* FIRST and LAST are both set on whatever is not cut up. */
    FRAGMENT_LAST = 1 << 1,
    FRAGMENT_IMMEDIATE = 1 << 2, /* This and the next two come only with LAST. */
    FRAGMENT_INVALIDATE = 1 << 3,
    FRAGMENT_SOLICITED = 1 << 4,
};

struct buffer;

enum placement {
    PLACEMENT_DONE,
    PLACEMENT_FAULT,     /* The destination is not mapped. */
    PLACEMENT_WITHDRAWN, /* The source is gone: it is as if the fragment had been lost. */
};

struct payload {
    const void *data;
    uint32_t length;
    /* If set, the bytes are not at `data`: this copies them, and gives a cause if it cannot. */
    enum placement (*pull)(const struct payload *payload, const struct buffer *destination);
};

struct fragment {
    uint8_t operation;
    uint8_t flags;
    /* With IMMEDIATE, the four bytes as they travel (ibv_wc.imm_data). With INVALIDATE, an rkey. */
    uint32_t immediate;
    /* The first fragment of a WRITE, and a READ or atomic, say where. */
    uint64_t address;
    uint32_t rkey;
    uint32_t total;   /* The length of the whole WRITE or READ. */
    uint64_t operand; /* What an atomic swaps in or adds; in its acknowledgement, the old value. */
    uint64_t compare;
    uint32_t srq_number; /* XRC requests. */
    struct payload payload;
};

static inline bool operation_is_request(uint8_t operation)
{
    return operation <= OPERATION_UNSUPPORTED;
}

static inline bool operation_is_atomic(uint8_t operation)
{
    return operation == OPERATION_COMPARE_SWAP || operation == OPERATION_FETCH_ADD;
}

const char *operation_name(uint8_t operation);
