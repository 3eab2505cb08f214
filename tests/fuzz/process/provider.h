/* The commands by which a provider of either adapter makes two QPs that talk to each other. */
#pragma once

#include <rdma/ib_user_verbs.h>

#include "arena.h"
#include "moves.h"
#include "process.h"

/* The upper byte of an input's options. */
enum {
    RELIABLE = 0,
    DATAGRAMS = 0x100,
    UNRELIABLE = 0x200, /* With PVRDMA, this and the next stand for the two before. */
    EXTENDED = 0x300,   /* XRC, from the first QP to the second. */
    SERVICE_MASK = 0x300,
    SHARED_RECEIVES = 0x400,
    BLOCKS_OF_128 = 0x800, /* In the send rings of mlx4. They are otherwise of 64 bytes. */
    BLOCKS_OF_256 = 0x1000,
    TIMESTAMPS = 0x2000,
    DYNAMIC = 0x8000, /* With MLX5, in place of the service: DC, from the first QP to the second. */
};

#define PLOT_SIZE 0x2000
#define PLOT(n)   (ARENA + PLOT_SIZE * (uint64_t)(n))

#define ANSWER          PLOT(0)
#define SPARE_RING      PLOT(5)
#define OPEN_MEMORY     PLOT(6)
#define READABLE_MEMORY PLOT(7)
#define REGION_SIZE     0x1000
#define PROVIDER_QKEY   0x1234

/* By which libqedr would know a QP. */
#define PROVIDER_POINTER(side) (UINT64_C(0x7f0000001000) + (side))

struct queue {
    uint64_t entries, record; /* `record` is 0 if it has none. */
    uint32_t count, stride;   /* `count` is 0 if there is no such queue. */
    uint32_t position;        /* How many entries the program has written. */
    uint32_t elements;        /* On qedr, how many elements those were. */
};

struct provider {
    void (*observe)(struct bytes command); /* Optional: sees each that provider_command sends. */
    struct process_file *file;
    bool pvrdma, qedr, mlx5;
    enum ibv_qp_type type;
    /* These begin as the answers of the commands do. */
    uint32_t pd, xrcd, cq;
    struct {
        uint32_t mr_handle, lkey, rkey;
    } open, readable;
    struct {
        uint32_t mw_handle, rkey;
    } windows[2]; /* Of type 1 and of type 2. */
    struct {
        uint32_t srq_handle, max_wr, max_sge, srqn;
    } srq;
    struct {
        uint32_t qp_handle, qpn;
    } qps[2];
    struct queue completions, shared, sends[2], receives[2];
    ssize_t result; /* Of the latest command. */
};

extern struct provider provider;

/* Writes any bytes to a uverbs file. */
ssize_t provider_write(const struct process_file *file, struct bytes command);

/* Calls ioctl() on a uverbs file, with these bytes at ANSWER as its argument. */
int provider_ioctl(const struct process_file *file, struct bytes call);

/* Adds the headers, and returns the answer. A plain request gives ANSWER as its response. */
const void *provider_command(uint32_t number, struct bytes request, struct bytes for_driver);

#define PLAIN(NAME, type, ...)                                                                     \
    provider_command(IB_USER_VERBS_CMD_##NAME, BYTES_OF(((struct ib_uverbs_##type){__VA_ARGS__})), \
                     NO_BYTES)

/* Makes everything, in a uverbs file that has just been opened. */
void provider_start(struct process_file *file, uint32_t options);

/* Takes a QP from RESET to RTS. */
void provider_connect(int side);

void provider_set_state(int side, enum ibv_qp_state state);
