/*
 * What the behavioural tests share. They use the public verbs API and nothing of the product's.
 *
 * Each test runs in a process of its own and gets two sides, `a` and `b`: an open device each, with
 * a PD, two CQs and registered memory. Side `b` may live in a second process, which sleeps in
 * read() between calls. Every function here that takes a side runs in that side's process, so one
 * test covers both arrangements. Closing the device frees whatever a test leaves.
 *
 *   conformance [PATTERN]   runs the tests whose names match, as in 'rc_write*'
 *   CONFORMANCE_MTU         the path MTU in bytes, if not the port's
 *   CONFORMANCE_GID         the GID index, if not 0
 *   CONFORMANCE_LARGE       if set, also runs the tests that need gigabytes
 *   CONFORMANCE_APART       if set, runs a test of both arrangements only with two processes
 *   CONFORMANCE_SEED        the property test's seed, and CONFORMANCE_STEPS its length
 *   CONFORMANCE_PATIENCE    the seconds after which a wait fails, if not 30
 *   CONFORMANCE_VERBOSE     if set, shows the standard error of passing tests too
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../support/qp_setup.h"
#include "features.h"

#define COUNT(array)  (sizeof(array) / sizeof((array)[0]))
#define KIB           1024U
#define MIB           (1024U * KIB)
#define GRH_SIZE      40U
#define QKEY          QP_SETUP_QKEY
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS   (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* runner.c */

enum test_flags {
    /* Where side `b` lives. By default, in the test's process. */
    APART = 1 << 0, /* In a second process. */
    BOTH = 1 << 1,  /* The test runs twice, once each way. */
    BARE = 1 << 2,  /* Neither side is opened. */
    /* What the test needs. It is left out of a variant that lacks it. */
    IB = 1 << 3,        /* InfiniBand's transport on either link layer, so not iWARP. */
    LIDS = 1 << 4,      /* InfiniBand's link layer. */
    ROCE = 1 << 5,      /* InfiniBand's transport on Ethernet. */
    IWARP = 1 << 6,     /* iWARP. */
    SAME_HOST = 1 << 7, /* No wire between the sides. */
    LARGE = 1 << 8,     /* Gigabytes of memory, or seconds. */
    /* Gives each side 4 MiB of memory instead of 256 KiB. */
    ROOMY = 1 << 9,
};

struct side;
typedef void test_body(struct side *a, struct side *b);

void test_register(const char *name, test_body *body, unsigned flags);

#define TEST(name, flags)                                                                          \
    static test_body name;                                                                         \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        test_register(#name, name, flags);                                                         \
    }                                                                                              \
    static void name(__attribute__((unused)) struct side *a, __attribute__((unused)) struct side *b)

/* Whether this run provides all of `needs`. */
bool variant_has(unsigned needs);

/* For features.c. It may be called in any of the test's processes. */
_Noreturn void end_as_skipped(const char *reason);

/* The end of what the test's processes have written to standard error so far. */
const char *captured_stderr(void);
void expect_explanation(const char *text);

uint32_t number_from(const char *variable, uint32_t fallback);
uint64_t now_ns(void);

/* Yields between two looks at a condition. Fails once `start` is too long ago. */
void keep_waiting(uint64_t start, const char *what);

#define wait_until(condition)                                                                      \
    for (uint64_t start_ = now_ns(); !(condition);)                                                \
    keep_waiting(start_, #condition)

/* Leaves time for something that must not happen. No test relies on it to pass. */
void settle(void);

#define assert_ok(call) assert_int_equal(call, 0)

#define assert_refused(call, error)                                                                \
    do {                                                                                           \
        errno = 0;                                                                                 \
        assert_null(call);                                                                         \
        if (errno != 0 || has(ERRNO_ON_REFUSAL))                                                   \
            assert_int_equal(errno, error);                                                        \
    } while (0)

/* side.c */

/* A registration. `mr` is meaningful only in the side's process. */
struct region {
    struct ibv_mr *mr;
    uint32_t lkey, rkey;
    int error; /* Why try_register() failed. */
};

/* Lives in shared memory. Pointers to verbs objects are meaningful only in the side's process. */
struct side {
    struct side *peer;
    pid_t pid;
    int socket; /* The test's end of the connection to the side's process. */

    uint8_t *memory; /* The side's memory as the test's process sees it; at first all zeros. */
    uint64_t base;   /* Its address in the side's process. */
    uint32_t size;
    struct region region; /* All of it, with every right. */

    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq, *recv_cq;
    struct ibv_srq *srq; /* If not NULL, new QPs attach to it and receives are posted to it. */
    struct ibv_qp *qp;
    struct ibv_ah *ah; /* For UD: leads to the peer. */
    struct ibv_xrcd *xrcd;
    uint32_t qp_num, srq_num;
    struct rdma_cm_id *cm_id; /* On iWARP: that of the latest connection. */

    struct ibv_device_attr device;
    struct ibv_port_attr port;
    union ibv_gid gid;
    uint8_t gid_index;
    uint32_t mtu; /* The path MTU in bytes. */

    /* What the next QP is created and connected with. A test may change them first. */
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    _Alignas(max_align_t) uint8_t argument[512];
};

typedef void side_function(struct side *side, void *argument);

struct ibv_context *open_device(void);

/* Makes a side in this process, or in a new one. */
struct side *side_open(bool apart, uint32_t size);
void side_close(struct side *side);

/* Runs `function` in the side's process, on a copy of `argument` that is then copied back. */
void side_call(struct side *side, side_function *function, void *argument, size_t size);

/* These return once the side's process has stopped, or is gone. */
void side_stop(struct side *side);
void side_kill(struct side *side);
void side_continue(struct side *side);

struct ibv_port_attr query_port(struct side *side);

struct region try_register(struct side *side, uint32_t offset, uint32_t length, unsigned access,
                           bool other_pd);
struct region register_region(struct side *side, uint32_t offset, uint32_t length, unsigned access);
struct region register_in_other_pd(struct side *side);
void deregister(struct side *side, struct region region);

/* Writes a pattern without zeros, which differs with `seed` and does not repeat. */
void fill(struct side *side, uint32_t offset, uint32_t length, uint32_t seed);
void expect_filled(const struct side *side, uint32_t offset, uint32_t length, uint32_t seed);
void expect_zeros(const struct side *side, uint32_t offset, uint32_t length);
uint64_t *word_at(const struct side *side, uint32_t offset);

/* connect.c */

/* Gives each side a new QP and connects the two. */
void connect_pair(struct side *a, struct side *b, enum ibv_qp_type type);

/* The steps of connect_pair(). */
void create_pair(struct side *a, struct side *b, enum ibv_qp_type type); /* Aimed, in Reset. */
void create_qp(struct side *side, enum ibv_qp_type type);
void aim_at(struct side *side, struct side *peer);
void advance_to(struct side *side, enum ibv_qp_state state);

/* Only in the side's own process. */
void create_qp_ex(struct side *side, struct ibv_qp_init_attr_ex *init);

struct ibv_ah_attr address_of(const struct side *peer);

/* Applies `side->attr`, and returns what ibv_modify_qp() does. */
int modify(struct side *side, int mask);
void move_to(struct side *side, enum ibv_qp_state state);
struct ibv_qp_attr query(struct side *side);
void expect_state(struct side *side, enum ibv_qp_state state);
void destroy_qp(struct side *side);
void create_srq(struct side *side, uint32_t max_wr);

/* cm.c */

/* Connects the sides' QPs through rdma_cm, `a` being active. On iWARP, connect_pair() does so. */
void cm_connect(struct side *a, struct side *b);
/* The first half of that, which works on any link. */
void cm_request_and_accept(struct side *a, struct side *b);
void cm_disconnect(struct side *side);
void expect_disconnection(struct side *side);

/* Destroys the side's identifiers. Call it in the side's process. */
void cm_close_here(struct side *side);

/* work.c */

#define MAX_PIECES 4

/* A work request. A zero key, address, QP number or Q_Key stands for the obvious one. */
struct work {
    enum ibv_wr_opcode opcode;
    unsigned flags;
    uint64_t id;
    uint32_t offset, length;
    struct piece {
        uint32_t offset, length;
    } pieces[MAX_PIECES]; /* Used instead of `offset` and `length` if `count` is not 0. */
    int count;
    uint32_t lkey;
    uint64_t address; /* Used instead of `offset`. */
    uint32_t rkey;
    uint32_t remote_offset;
    uint64_t remote_address; /* Used instead of `remote_offset`. */
    uint64_t compare_add, swap;
    uint32_t immediate; /* Or the key to invalidate. */
    uint32_t qp_num, qkey, srq_num;
    bool no_sge;
    bool unsignalled;
    bool zero_based; /* `remote_address` is meant even if it is 0. */
};

#define ATOMIC_ADD  IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8
#define ATOMIC_SWAP IBV_WR_ATOMIC_CMP_AND_SWP, .length = 8

int post_send_work(struct side *side, struct work work);
int post_recv_work(struct side *side, struct work work);

/* As in post_send(a, IBV_WR_SEND, .length = 8). */
#define try_send(side, ...)  post_send_work(side, (struct work){.opcode = __VA_ARGS__})
#define try_recv(side, ...)  post_recv_work(side, (struct work){__VA_ARGS__})
#define post_send(side, ...) assert_ok(try_send(side, __VA_ARGS__))
#define post_recv(side, ...) assert_ok(try_recv(side, __VA_ARGS__))

/* Waits for the next completion of a CQ that is in the side's process. */
struct ibv_wc next_completion(struct side *side, struct ibv_cq *cq);
struct ibv_wc completion_with(struct side *side, struct ibv_cq *cq, enum ibv_wc_status status,
                              const char *file, int line);

#define expect_wc(side, cq, status) completion_with(side, cq, status, __FILE__, __LINE__)
#define expect_send(side, status)   expect_wc(side, (side)->send_cq, status)
#define expect_recv(side, status)   expect_wc(side, (side)->recv_cq, status)

/* Posts a request and waits for it to complete with `status`. */
#define perform(side, status, ...)                                                                 \
    do {                                                                                           \
        post_send(side, __VA_ARGS__);                                                              \
        expect_send(side, status);                                                                 \
    } while (0)
#define succeed(side, ...) perform(side, IBV_WC_SUCCESS, __VA_ARGS__)

void expect_no_completion(struct side *side);

/* Sends one message and checks that it arrives. */
void expect_delivery(struct side *from, struct side *to);

/* Checks small and large WRITEs, READs and SENDs, each way. */
void expect_transfers(struct side *a, struct side *b);

/* Steps from 0 through the lengths on either side of each likely threshold, to above 1 MiB. */
uint32_t next_size(const struct side *side, uint32_t size);

bool is_readable(int fd);

/* Waits for the next asynchronous event, and acknowledges it. */
struct ibv_async_event next_event(struct side *side);
struct ibv_async_event expect_event(struct side *side, enum ibv_event_type type);
void expect_no_event(struct side *side);
