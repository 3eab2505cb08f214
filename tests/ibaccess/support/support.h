/* What the IbAccess tests share: two open instances of the adapter, `a` and `b`. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <iba/ibt.h>

#define PAGE        65536 /* A multiple of any page size. */
#define BUFFER_SIZE (4 * PAGE)
#define DEPTH       8
#define QKEY        0x1234
#define GRH         40

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, sides_open, sides_close)

#define expect(status, call) assert_string_equal(iba_fstatus_msg(call), #status)
#define ok(call)             expect(FSUCCESS, call)
#define invalid(call)        expect(FINVALID_PARAMETER, call)
#define same(x, y)           assert_int_equal(x, y)

#define RIGHTS(bits) ((IB_ACCESS_CONTROL){bits})
enum {
    ATOMIC = 1,
    WRITE = 2,
    READ = 4,
    LOCAL = 8,
    RESERVED = 16,
    BINDABLE = 0x8000,
    ALL = ATOMIC | WRITE | READ | LOCAL
};

/* Waits for a condition, for a time that only bounds a hang. */
#define await(condition)                                                                           \
    for (int tries = 0; !(condition); tries++)                                                     \
    pause_briefly(tries, #condition)

struct region {
    IB_HANDLE handle;
    IB_VIRT_ADDR address;
    IB_L_KEY lkey;
    IB_R_KEY rkey;
};

/* What the callbacks of one instance have seen. `last` fields are good after settle(). */
struct record {
    _Atomic int completions, events;
    void *last_cq_context;
    IB_EVENT_RECORD last_event;
};

struct side {
    struct record record; /* The context of `ca`. */
    IB_HANDLE ca, pd, cq, qp;
    uint32_t qp_number;
    IB_CA_ATTRIBUTES adapter;
    IB_ADDRESS_VECTOR address; /* Of its first port, from that same port. */
    uint8_t *bytes;
    struct region region; /* All of `bytes`, with every right. */
};

extern struct side a, b;

/* Gives the process a fabric of its own, with no network. Call it first. */
void isolate(void);
void pause_briefly(int tries, const char *what);

void side_open(struct side *side);
void side_close(struct side *side);
int sides_open(void **state);
int sides_close(void **state);

IB_QP_ATTRIBUTES_CREATE qp_wanted(const struct side *side, IB_QP_TYPE type);
IB_QP_ATTRIBUTES_QUERY qp_query(IB_HANDLE qp);

/* Replaces side->qp. Its context is &side->qp, as that of side->cq is &side->cq. */
void qp_make(struct side *side, IB_QP_TYPE type);

/* The attributes that take a connected QP to `state`, on its way to `peer`. */
IB_QP_ATTRIBUTES_MODIFY qp_step(const struct side *side, const struct side *peer,
                                IB_QP_STATE state);
void qp_advance(const struct side *side, const struct side *peer, IB_QP_STATE last);

/* Gives both sides a new QP that is ready to send. */
void connect_sides(IB_QP_TYPE type);

IB_LOCAL_DATASEGMENT segment(const struct side *side, uint32_t offset, uint32_t length);

/* A signaled request. On a connected QP, it is aimed at the start of `b`. */
IB_WORK_REQ2 request(IB_WR_OP operation, IB_LOCAL_DATASEGMENT *local);
IB_WORK_REQ2 datagram(IB_LOCAL_DATASEGMENT *local, IB_HANDLE av, uint32_t qp_number, IB_Q_KEY qkey);
IB_HANDLE av_make(const struct side *side, IB_ADDRESS_VECTOR address);

void post_receive(const struct side *side, uint64_t id, uint32_t length);
IB_WORK_COMPLETION take(const struct side *side);

/* Posts to `a`, and returns how that completes. */
IB_WORK_COMPLETION execute(IB_WORK_REQ2 work);

/* RDMA between the start of `a` and a key of `b`'s, over a new connection. */
IB_WC_STATUS rdma(IB_WR_OP operation, uint64_t address, IB_R_KEY rkey, uint32_t length);

/* Adds completions to side->cq at once, by flushing receives. Their ids count from 0. */
void flush(struct side *side, uint32_t count);

void on_completion(void *ca_context, void *cq_context);
void on_event(void *ca_context, IB_EVENT_RECORD *event);

/* Returns once every callback that is pending on the instance has run. */
void settle(const struct side *side);
void expect_event(struct side *side, IB_ASYNC_EVENT type, uint32_t code, const void *context);

/* Takes a port down, or brings it up, by way of its adapter's own instance. */
void set_port_state(EUI64 wanted, IB_PORT_STATE state);

/* By number, from 1. */
EUI64 port_guid(uint32 ca, uint32 port);
EUI64 ca_guid(uint32 ca);
