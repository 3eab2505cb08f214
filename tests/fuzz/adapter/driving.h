/* What a program does to the rings that process/provider.h has made. */
#pragma once

#include "process/provider.h"

/* Where a move is about a QP, the lowest bit of `target` says which. */
enum kind {
    SEND,     /* The body is the entry, and `option` an enum notice. */
    RECEIVE,  /* The same, for the SRQ if there is one. */
    SCRIBBLE, /* On queue `target`: on its record, or at 16 times `option` among its entries. */
    CONSUME,  /* All completions but `option`. */
    ARM,      /* For solicited ones if `target` is odd. `option` is an enum notice. */
    WAIT,
    MODIFY,     /* To state `option`. */
    RECONNECT,  /* By way of RESET. */
    RESIZE,     /* The CQ, to `option` entries. */
    DEREGISTER, /* The writable region. */
    DESTROY,
    KINDS
};

#define SCRIBBLE_ON_RECORD UINT8_MAX

/* How the adapter hears of new work. */
enum notice {
    BY_CALL, /* As of a provider, whose calls are wrapped. */
    BY_DOORBELL,
    BY_BLUEFLAME,
    NOT_AT_ALL,
    NOTICES
};

/* On mlx5, a key that requests may give a list or a pattern. */
extern uint32_t driving_indirect_key;

void driving_start(uint32_t options);
void driving_take(const struct move *move);
void driving_stop(void);

/* How many completions the adapter has had to write. */
uint64_t driving_completions(void);
