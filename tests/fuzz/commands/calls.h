/* The system calls that a program makes on the device files. */
#pragma once

#include "process/moves.h"
#include "process/process.h"

/* But for OPEN and WAIT, `target` is a place in process.files. */
enum kind {
    WRITE,
    OPEN,  /* `target` is an enum node, and `option` its unit. */
    READ,  /* The body is the size of the buffer, in two bytes. */
    IOCTL, /* `option` is an enum control_kind, and the body its argument. */
    WAIT,
    CLOSE,
    KINDS
};

enum node {
    UVERBS,
    RDMA_CM,
    UMAD,
    ISSM,
    NODES
};

enum control_kind {
    REGISTER_AGENT,
    REGISTER_AGENT2,
    UNREGISTER_AGENT,
    ENABLE_PKEY,
    UNKNOWN_REQUEST,
    UVERBS_METHOD,
    REQUESTS
};

/* Of the latest call. */
extern struct outcome {
    ssize_t result;
    _Alignas(uint64_t) uint8_t answer[UINT16_MAX];
} outcome;

/* In a command of rdma_cm, any pointer but 0 becomes that of a buffer of just the size that the
 * command states. The value of an option follows its command. */
void calls_take(const struct move *move);

/* For seeds: begin, calls, end. calls_play returns the result. */
void calls_begin(uint32_t options);
ssize_t calls_play(uint8_t kind, int target, uint8_t option, struct bytes body);
void calls_end(void);

void seed_uverbs(void);
void seed_rdma_cm(void);
void seed_umad(void);
