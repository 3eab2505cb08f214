/* What the examples share: two queue pairs of one process, and the usual calls on them.
 * Whatever an example does not expect ends it, with a message and status 1. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define BUFFER_SIZE 8192
#define QUEUE_DEPTH 8
#define ALL_ACCESS                                                                                 \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |                   \
     IBV_ACCESS_REMOTE_ATOMIC)

#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
_Noreturn void give_up(const char *what, const char *file, int line);

/* Those that are set are destroyed at exit. */
struct end {
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    char *buffer;            /* Whole pages, under `mr`. */
    struct ibv_qp_attr attr; /* What connect_end() will use. */
};

extern struct end a, b;

/* Sets up `a` and `b`, with their QPs in INIT. Returns whether the program was asked, with the
 * argument "fixed", to run its repair in place of its mistake. */
bool start(int argc, char **argv, enum ibv_qp_type type);

/* Gives the end a new QP on its CQ, in INIT. */
void open_qp(struct end *end, enum ibv_qp_type type);

/* Moves the QP to RTS. */
void connect_end(struct end *end);

/* start() and connect_end(), for two RC QPs. */
bool start_connected(int argc, char **argv);

/* Registers the buffer anew. */
void register_end(struct end *end, size_t length, int access);

struct request {
    struct ibv_sge sge;
    struct ibv_send_wr wr;
};

/* A signalled request on the start of a's buffer and, if it names one, of b's. Each call returns
 * the same structure, with the next wr_id. */
struct request *prepare(enum ibv_wr_opcode opcode, uint32_t length);

/* Posts on a's QP. */
void post(struct request *request);

/* Posts on b's QP. */
void post_receive(size_t offset, uint32_t length);

/* Waits for the next completion, whatever its status. */
struct ibv_wc next_completion(struct end *end);

/* The same for one that must have succeeded. */
void complete(struct end *end);

/* Sleeps until the end's CQ has an event, and acknowledges it. */
void await_event(struct end *end);

/* Whether the program was given the argument "fixed". */
bool is_fixed(int argc, char **argv);
