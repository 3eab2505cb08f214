/*
 * A crew of worker processes keeps connecting, registering, transferring, checking every byte and
 * closing, through the public API alone. Their supervisor makes no RDMA call: it watches them on a
 * shared board, and in the chaos test it harms them.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB          1024U
#define MILLISECOND  UINT64_C(1000000)
#define SECOND       (1000 * MILLISECOND)
#define PATIENCE     (60 * SECOND) /* It only bounds a hang. */

#define SURVIVORS 2U /* The first seats. Their workers are never stopped or killed. */
#define SEATS     5U
#define THREADS   2U /* Of each worker. Each has a listener and connections of its own. */

enum phase {
    STARTING,
    MEETING,
    TRANSFERRING,
    PHASES
};
enum order {
    WORK,
    REST,
    LEAVE
};

/* The place of one worker, and of each that replaces it. */
struct seat {
    /* From the supervisor. */
    pid_t pid;
    _Atomic uint32_t upsets; /* Grows before and after each stop or kill. */
    _Atomic bool upset;      /* Is set in between. */
    _Atomic uint32_t forks_wanted;
    /* From the worker. */
    _Atomic enum phase phase;
    _Atomic uint32_t datagram_qp;
    _Atomic uint32_t forks;
    _Atomic uint32_t rest;      /* The last rest in which it had no connection. */
    _Atomic uint64_t heap;      /* The bytes that it had allocated then. */
    _Atomic uint64_t finished;  /* Connections that it began and that carried all they should. */
    _Atomic uint64_t steady;    /* Those of them between survivors. */
    _Atomic uint64_t checked;   /* Bytes. */
    _Atomic uint64_t datagrams; /* Checked ones. */
};

struct board {
    _Atomic enum order order;
    _Atomic uint32_t rests;
    _Atomic uint32_t seats_in_use;
    struct seat seats[SEATS];
};

extern struct board *board;

/* main.c */

__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);

#define check(condition)                                                                           \
    ((condition) ? (void)0 : fail("%s:%d: %s does not hold (%m)", __FILE__, __LINE__, #condition))

uint64_t now_ns(void);

/* Each thread has a sequence of its own. */
void random_seed(uint32_t seed);
uint32_t random_below(uint32_t bound);

/* worker.c */

int worker_main(uint32_t seat);

/* crew.c */

void crew_open(void);
void crew_start(uint32_t seat);
void crew_kill(uint32_t seat);
void crew_stop(uint32_t seat);
void crew_continue(uint32_t seat);

/* Returns once no worker has a connection. */
void crew_rest(void);

/* Lets every worker leave, and checks that the host is as it was before the first came. */
void crew_close(void);

/* The sum of a counter over the seats. */
#define crew_total(counter) crew_sum(offsetof(struct seat, counter))
uint64_t crew_sum(size_t offset);

/* Fails if a process has ended by itself, or if `start` is too long ago. Else naps. */
void crew_watch(uint64_t start, const char *what);

#define wait_until(condition)                                                                      \
    for (uint64_t start_ = now_ns(); !(condition);)                                                \
    crew_watch(start_, #condition)

/* usage.c */

struct usage {
    uint64_t descriptors, shared_mappings, mappings, heap, resident;
};

/* Of a worker that rests. */
struct usage usage_of(uint32_t seat);
void usage_print(const char *label, struct usage usage);

/* Waits until a resting worker holds no more than it did, and returns what it holds. */
struct usage usage_expect_flat(uint32_t seat, struct usage before);

bool host_has_sockets(void);

/* chaos.c, soak.c */

void chaos(uint32_t kills);
void soak(uint32_t seconds);
