/* Queue pairs: their life, attributes and states. */
#pragma once

#include "core/send_queue.h"
#include "core/srq.h"

/* Types beyond those of the verbs, which only an adapter's front end may ask for (core/dc.h). */
#define QPT_DC_INITIATOR ((enum ibv_qp_type)(IBV_QPT_XRC_RECV + 1))
#define QPT_DC_TARGET    ((enum ibv_qp_type)(IBV_QPT_XRC_RECV + 2))

static inline bool qp_type_is_dc(enum ibv_qp_type type)
{
    return type == QPT_DC_INITIATOR || type == QPT_DC_TARGET;
}

struct qp_init {
    enum ibv_qp_type type;
    uint32_t flags;    /* enum ibv_qp_create_flags */
    struct pd *pd;     /* All but an XRC target. */
    struct xrcd *xrcd; /* An XRC target. */
    struct cq *send_cq, *receive_cq;
    struct srq *srq;
    struct ibv_qp_cap cap; /* What is granted is in qp->attr.cap. */
    bool signal_all;
    bool allows_dc; /* Without it, DC's types do not exist. */
    uint16_t max_tso_header;
    uint64_t send_operations;    /* enum ibv_qp_create_send_ops_flags, to be checked. */
    struct transport *transport; /* Optional: carries it in place of the one for its type. */
    uint64_t dc_key;             /* A DC target's. */
};

/* The message that is arriving. */
struct inbound {
    bool active;      /* Its first fragment has come, and its last has not. */
    bool has_receive; /* An abandoned UC message leaves its receive to the next. */
    uint8_t operation;
    uint8_t flaw;   /* enum flaw: why the last fragment was refused. */
    uint8_t status; /* Then, how the receive is to complete, or 0 if it is not at fault. */
    uint32_t offset;
    uint32_t messages; /* Executed so far: the MSN. */
    uint32_t rkey, total;
    uint64_t address;
    struct srq *srq; /* Where the receive came from, or NULL. */
    struct receive receive;
};

struct qp {
    struct object object;
    struct hca *hca;
    struct engine *engine;
    uint32_t number;
    enum ibv_qp_state state;
    struct transport *transport;
    void *transport_state;
    struct port *port;
    uint16_t pkey;
    uint16_t mtu;       /* In bytes. */
    bool draining;      /* In SQD, with requests under way. */
    bool established;   /* A request has arrived since RTR. */
    bool has_alternate; /* Of a path. */
    bool paced;         /* Some rate holds for what it sends (core/pacer.h). */
    uint32_t opcodes;   /* A bit for each enum ibv_wr_opcode that it can post. */
    struct send_queue sq;
    struct receive_queue rq;
    struct qp_init init;
    /* The transport keeps sq_psn and rq_psn current. qp_state is not used. */
    struct ibv_qp_attr attr;
    struct path path, alternate_path;
    char *failure;     /* The cause for the first request whose status is already known. */
    char *peer_cause;  /* The last that the peer, or the way to it, said of a request. */
    char *first_error; /* What stopped it, until a flush has pointed to that. */
    char *last_error;  /* The same, kept for `softhca top`. */
    uint32_t retries;  /* Times that it has gone back to send again. */
    struct list windows;
    uint32_t attachments; /* Multicast groups. Its flows are its users. */
    struct xrc_target *target;
    struct list handle_link; /* In that target, if this is a handle. */
    struct qp *dc_target;    /* If this is one of its responders. */
    uint64_t live_from[2]; /* In its receive CQ and its send CQ, older entries have been purged. */
    struct list starved_link; /* In the line of its receive queue, or of its SRQ's. */
    struct inbound inbound;
    /* Optional: called when a stream's connection has taken it to RTS. May enqueue requests. */
    void (*on_connected)(struct qp *qp);

    /* For `softhca why`. Posting reads no clock, so a request's age counts from when it is late. */
    struct {
        uint64_t since;   /* Or 0. */
        uint32_t request; /* sq.done at the time. */
        bool not_ready;   /* The peer has said that it has no receive. */
    } stall;
    uint32_t starved; /* Messages that have found no receive. */

    /* For core/observe.c. */
    struct {
        uint32_t posted, sends, receives;
        uint32_t own_end, other_end; /* Of a stream: digests of their addresses. */
    } traced;
};

int qp_create(struct context *context, const struct qp_init *init, struct qp **qp);

/* For core/xrc_target.c: a QP with no queues, with or without a transport. */
int qp_create_bare(struct context *context, uint32_t number, bool with_transport, struct qp **qp);

/* -EBUSY while it is attached to a multicast group or has flows. */
int qp_destroy(struct qp *qp);

/* Checks capacities against the device's limits, and gives the queues that much room. */
int qp_resize(struct qp *qp, const struct ibv_qp_cap *asked);

/* Changes nothing on failure. With IBV_QP_CAP, what is granted is in qp->attr.cap. */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);
void qp_query(struct qp *qp, struct ibv_qp_attr *attr);

/* Posts a list. On failure `bad` is the first that was not posted. */
int qp_post_receive(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Executes what has been posted, as far as it can without waiting. */
void qp_progress(struct qp *qp);

/* Enters a state with no check of the transition, flushing or clearing the queues as it demands. */
void qp_enter(struct qp *qp, enum ibv_qp_state state, int mask);

/* Explains the current cause, raises the event and enters ERR. */
COLD void qp_fail(struct qp *qp, enum ibv_event_type event);

void qp_raise(struct qp *qp, enum ibv_event_type event);

/* Sets the port, P_Key and MTU from qp->attr. */
void qp_derive(struct qp *qp);

/* The peer has shown that it has its alternate path too. */
void qp_arm_migration(struct qp *qp);

/* A stream's connection has settled these, and takes the QP to RTS. */
void qp_connect_stream(struct qp *qp, uint8_t max_rd_atomic, uint8_t max_dest_rd_atomic);

/* Makes the alternate path the primary one, and raises IBV_EVENT_PATH_MIG. */
void qp_migrate(struct qp *qp);

/* Keeps the current cause in `*slot`, one of the QP's own, for a later report. */
COLD void qp_keep_cause(char **slot);

/* Keeps `what` and the current cause in qp->first_error and qp->last_error. */
COLD void qp_keep_first_error(struct qp *qp, const char *what);

/* Points from a flush to qp->first_error, which must be set, and clears it. */
COLD void qp_explain_flush(struct qp *qp);

/* The oldest request is late. */
COLD void qp_note_stall(struct qp *qp);

/* In a forked child: the QP stays the parent's, and here is good only for destroying. */
void qp_disown(struct qp *qp);

const char *qp_state_name(enum ibv_qp_state state);
const char *qp_type_name(enum ibv_qp_type type);

/* One of this process's QPs, or NULL. */
static inline struct qp *qp_find(const struct hca *hca, uint32_t number)
{
    const struct table *table = &hca->qps[lane_engine(lane_of(number))];
    return node_of(number) == hca->node ? table_get(table, number % LANE_SIZE) : NULL;
}

/* Whether this process had a QP with the number, and has destroyed it. */
bool qp_was_destroyed(const struct hca *hca, uint32_t number);

/* Whether it only stands for an XRC target (core/xrc.h). */
static inline bool qp_is_handle(const struct qp *qp)
{
    return qp->target && !qp->transport;
}

static inline bool qp_is_reliable(const struct qp *qp)
{
    return qp->init.type == IBV_QPT_RC || qp->init.type >= IBV_QPT_XRC_SEND;
}

/* Whether requests that are not fenced may overtake an earlier READ, as the specification allows.
 */
static inline bool qp_lets_reads_be_overtaken(const struct qp *qp)
{
    return unlikely(qp->object.strict);
}

static inline bool qp_is_stopped(const struct qp *qp)
{
    return qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR;
}

static inline bool qp_can_receive(const struct qp *qp)
{
    return qp->state >= IBV_QPS_RTR && qp->state <= IBV_QPS_SQE;
}
