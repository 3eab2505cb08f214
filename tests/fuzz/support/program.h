/* A verbs program that does what an input tells it to, within the rules, and checks what comes of
 * it. Any two have the same keys and addresses, and QP numbers that differ only in the node. */
#pragma once

#include "areas.h"
#include "core/qp.h"
#include "steps.h"

#define PROGRAM_MAX_WORK 64

enum program_qp {
    QP_RC,
    QP_RC_ON_SRQ,
    QP_UC,
    QP_UD,
    QP_XRC_SEND,
    QP_XRC_TARGET,
    QP_DC_INITIATOR,
    QP_DC_TARGET,
    PROGRAM_QPS,
};

enum program_option {
    WITH_XRC = 1 << 0, /* Slow to set up, so not always. */
    WITH_ALTERNATE_PATH = 1 << 1,
    WITH_NO_REMOTE_ACCESS = 1 << 2,
    WITH_ONE_READ = 1 << 3,
    WITH_FEW_RETRIES = 1 << 4,
    WITH_LARGE_MTU = 1 << 5,
    WITH_RTR_ONLY = 1 << 6,
    WITH_DC = 1 << 7,
};

/* Each is followed by a byte for the QP, and then by what is listed. A place is a byte for the
 * area, and two each for the distance from its end and for the length. */
enum action {
    ACTION_RECEIVE, /* A place. */
    ACTION_SEND,    /* A place, the opcode, flags, and the peer's area. */
    ACTION_MOVE,    /* The state. */
    ACTION_DEREGISTER,
    ACTION_TOGGLE_PORT,
    ACTIONS,
};

#define LENGTH_LARGE   0x8000 /* In a place: the rest of the length counts eights. */
#define SEND_MULTICAST 0x80   /* With enum ibv_send_flags. */
#define SEND_OTHER_WAY 0x40   /* The same. On DC: to the same target, by another path. */
#define SEND_WRONG_KEY 0x20

struct program {
    struct context *context;
    struct pd *pd;
    struct cq *cq;
    struct srq *srq, *xrc_srq;
    struct ah *ah, *group_ah;
    struct mw *window;
    struct qp *qps[PROGRAM_QPS]; /* Some may be NULL. */
    int32_t peer_distance;       /* What is added to a number here to make the peer's. */
    struct area areas[AREAS];
    struct work {
        const struct qp *qp; /* NULL for a receive of an SRQ's. */
        uint32_t length;
        bool is_send, binds, completed;
    } work[PROGRAM_MAX_WORK]; /* By wr_id. */
    uint32_t work_count, successes;
};

extern const union ibv_gid program_group;

/* Which QP of the other program this one talks to. */
enum program_qp program_peer_of(enum program_qp which);

/* Makes the objects. `program` starts as zeros, and may be used again after program_stop. */
void program_start(struct program *program, struct context *context, uint8_t options,
                   uint32_t open_size);

/* On iWARP it leaves the QPs in INIT, for a connection to take further. */
void program_connect(struct program *program, uint8_t options, const struct hca *peer);

void program_act(struct program *program, struct bytes action);

/* Takes the completions: each must be the first of some work, in order, and within its length. */
void program_poll(struct program *program);

/* Fails the QPs, checks that all their work has completed, and leaves the rest to context_close. */
void program_stop(struct program *program);

/* The PSN that a QP of the adapter awaits in a packet like this one, or 0. Inputs count from it, so
 * that a step stays in sequence wherever a mutation moves it. */
uint32_t awaited_psn(struct hca *hca, uint32_t qp_number, uint8_t operation);
