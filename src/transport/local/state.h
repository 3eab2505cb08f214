/* The local link's state, and what its files share.
 *
 * A process has one socket to each node that it sends to, and over it passes a ring for each pair
 * of lanes (core/hca.h) that has traffic. The sockets are the process's, in struct local_node. The
 * rings at either end are an engine's, in struct local, so two engines write no common memory. */
#pragma once

#include "diagnostics/capture.h"
#include "transport/acceptor.h"
#include "transport/local/local.h"
#include "transport/local/record.h"

#define GRANT_SLOTS 128
#define LENT_WORDS  16

/* Our socket to another node. Any engine may make one, under local_node.calling, and use it. Only
 * the holder of the adapter's lock frees it. */
struct callee {
    struct local_node *owner;
    uint32_t node;
    pid_t pid; /* 0 in another pid namespace. */
    struct watch watch;
};

/* Another node's socket to us. Written under the adapter's lock. */
struct caller {
    struct list link;
    struct local_node *owner;
    uint32_t node; /* 0 until it has greeted us. */
    pid_t pid;
    bool by_shared_node; /* It called a node that we hold with others. */
    struct list rings;
    struct watch watch;
};

/* Our ring to another lane. */
struct outbound {
    struct ring ring;
    struct outbound *next_unflushed, *next_of_node;
    bool unflushed;
    bool copies_denied; /* The kernel will not let us at its memory. */
    bool congested;     /* It has a line or a backlog, and is in local.congested. */
    bool unconnected;   /* It has carried UD, XRC or DC, whose QPs may send to any lane. */
    uint32_t lane, node;
    pid_t pid;                 /* 0 in another pid namespace. */
    uint32_t wanted_rkey;      /* A grant is to be asked for with the next request. */
    uint64_t references_end;   /* No reference lies at or after this position. */
    uint64_t withdrawn_at;     /* Where the ring was when anything was last withdrawn. */
    uint64_t *seals;           /* Of large references, by line; see references.c. May be NULL. */
    uint64_t last_direct_copy; /* When one last ended, or was passed up. */
    uint32_t close_calls;      /* Requests in a row that came hard on the last. */
    struct grant *grants;      /* GRANT_SLOTS of them, once it has given any. */
    struct local *local;
    struct callee *callee;
    struct timer bell_retry;
    struct list link;

    /* For waking a receiver that has stopped polling. */
    struct list unread_link;
    uint64_t late_tail, late_since;
    bool nudged;

    /* See full_ring.c. */
    struct list congested_link;
    struct list line;    /* QPs that are waiting for room. */
    struct list backlog; /* Unreliable packets and ACKs that have been set aside. */
    uint32_t backlog_bytes;
    uint64_t turn_end;   /* While serving: the position at which others come first. */
    bool serving;        /* The sender is the first of the line. */
    bool stuck;          /* The receiver has stopped reading. */
    uint64_t stuck_tail; /* Where it was when the ring was found full, and since when. */
    uint64_t full_since, next_check;
};

/* Another lane's ring to us. */
struct inbound_ring {
    struct ring ring;
    struct list turn;     /* In local.busy or local.quiet. */
    uint32_t empty_looks; /* In a row, while it is busy. */
    bool quiet;
    bool by_shared_node;
    bool broken;  /* It has been cut off, and goes when its caller's hang-up is seen. */
    bool retired; /* Its sender has dropped it, and may pass another of the same name. */
    struct local *local;
    struct caller *caller;
    uint32_t lane, node;
    pid_t pid;
    uint64_t token_address, token; /* What its memory holds while it is the same program. */
    struct list link, caller_link;
    struct inbound_ring *next_of_node;
    uint64_t epoch;
    uint8_t *guard, *closed_guard; /* See grants.c. At most one of them is set. */
    uint64_t lent[LENT_WORDS]; /* A bit for the hash of each key and QP in this epoch's grants. */
};

struct listener {
    struct list link;
    struct local_node *owner;
    uint32_t node;
    struct acceptor acceptor;
};

/* What the engines of the process share. Written under the adapter's lock. */
struct local_node {
    struct hca *hca;
    struct local *engines[ENGINE_COUNT]; /* NULL until needed. */
    struct list callers, listeners;
    struct listener own;
    uint64_t token;
    uint64_t interests;
    bool has_retired; /* Some inbound ring is retired. */
    struct {
        local_handler *handler;
        void *argument;
    } handlers[LOCAL_MESSAGE_KINDS];
    void (*on_death)(void *argument, uint32_t node);
    void *death_argument;
    struct lock calling;
    struct callee *callees[NODE_LAST + 1]; /* Under `calling`. */
};

/* One engine's end of the link. Under that engine's lock. */
struct local {
    _Alignas(2 * CACHE_LINE) struct link link;
    struct poller poller;
    struct ib_transport *ib;
    struct hca *hca;
    struct engine *engine;
    struct local_node *node;
    struct outbound *unflushed;
    struct list inbounds, outbounds;
    struct list busy, quiet; /* The inbounds again; see poller.c. */
    uint32_t busy_count;
    bool quiet_unarmed;    /* Some quiet ring may not have been asked for a bell. */
    struct list unread;    /* Outbounds that may hold records. */
    struct list congested; /* Outbounds with a line or a backlog. */
    uint64_t sent;         /* Records, ever. */
    uint64_t secret;       /* In every seal. */
    bool discovered;       /* We have called every node of the fabric. */
    bool draining;
    uint64_t retry_delay; /* For blocked senders when nobody polls. */
    struct timer retry;
    struct timer tidy; /* See retiring.c. */
    struct outbound *outbounds_of[NODE_LAST + 1];
    struct inbound_ring *inbounds_of[NODE_LAST + 1];
};

/* Declares `item` for the struct local of each engine that has one. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes no parentheses. */
#define for_each_local(item, local_node)                                                           \
    for (struct local *item = local_next(local_node, 0); item;                                     \
         item = local_next(local_node, item->engine->index + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct local *local_next(const struct local_node *node, uint32_t index)
{
    while (index < ENGINE_COUNT && !node->engines[index])
        index++;
    return index < ENGINE_COUNT ? node->engines[index] : NULL;
}

/* calling.c: the sockets and rings to other processes. */

/* Makes the ring to a lane. -EAGAIN: try again later. Other failures have a cause. */
int calling_connect(struct local *local, uint32_t lane, struct outbound **outbound);
void calling_ring_bell(struct outbound *outbound);

/* Drops an empty ring, unless its receiver cannot be told just now. */
bool calling_retire(struct outbound *outbound);

/* Closes the socket to this very process, if no ring is left there. Those to others stay, since
 * their hang-up would pass for a death. Needs the adapter's lock. */
void calling_hang_up_on_self(struct local_node *node);
void calling_close(struct local_node *node, bool forked);

/* accepting.c: those from other processes. */
int accepting_listen(struct local_node *node, struct listener *listener, uint32_t number, int fd);

/* Takes in the calls and rings that are waiting. Needs the control engine's lock. */
void accepting_catch_up(struct local_node *node);

/* Stops reading a ring, and hangs up on its sender. */
void accepting_cut_off(struct inbound_ring *inbound);
void accepting_drop(struct caller *caller);

/* Needs the adapter's lock, and no ring in use further up the stack. */
void accepting_drop_retired(struct local_node *node);
void accepting_close(struct local_node *node, bool forked);

/* Tells of a process that has gone, once both of its sockets have hung up. */
void accepting_report_death(struct local_node *node, uint32_t number);

/* retiring.c: rings that no QP needs. */
void retiring_schedule(struct local *local);
void retiring_run(struct timer *timer, uint64_t now);

/* sending.c */
extern const struct link_ops local_link_ops;

/* The ring to a lane, or NULL with `result` saying why not. */
struct outbound *sending_reach(struct local *local, uint32_t lane, enum send_result *result);
void sending_commit(struct outbound *outbound, struct record *record, uint32_t size, uint8_t kind,
                    uint8_t flags);
enum send_result sending_write(struct outbound *outbound, const struct packet *packet,
                               const struct buffer *payload, uint8_t flags);

/* full_ring.c: what happens while a ring is full. */

/* Takes a packet that has found no room, or others waiting for it. */
enum send_result full_ring_take(struct outbound *outbound, struct route *route,
                                const struct packet *packet, const struct buffer *payload,
                                uint8_t flags);

/* Writes an unreliable packet that may not wait, or else sets it aside. */
enum send_result full_ring_send_now(struct outbound *outbound, const struct packet *packet,
                                    const struct buffer *payload, uint8_t flags);

/* Gives turns to those who wait, as far as there is room. */
void full_ring_serve(struct local *local);

/* The ring is going: its line goes back to the link, and its backlog is lost. */
void full_ring_end(struct outbound *outbound);

/* receiving.c */

/* Handles some of the records in a ring. It may cut the ring off. */
void receiving_take_batch(struct inbound_ring *inbound);

/* Handles all that a ring can hold. */
void receiving_drain(struct inbound_ring *inbound);

/* poller.c: which rings a poll looks at, and sleeping when they are empty. */
void poller_init(struct local *local);

/* Has every poll look at the ring, which is new or has rung its bell. */
void poller_wake(struct inbound_ring *inbound);
void poller_forget(struct inbound_ring *inbound);

/* Senders are blocked: tries them again soon, unless somebody is polling anyway. */
void poller_retry_later(struct local *local);

/* references.c: payloads that the receiver copies from the sender's memory. */
bool references_probe(const struct inbound_ring *inbound);
uint32_t references_size(const struct buffer *payload);
void references_write(struct outbound *outbound, struct reference *reference,
                      const struct buffer *payload);
void references_attach(struct inbound_ring *inbound, struct payload *payload, uint32_t room);

/* The payload of the large reference at `offset` in our own ring. False unless it is just as we
 * wrote it, and unread, and nothing has been withdrawn since. */
bool references_recover(struct outbound *outbound, uint32_t offset, struct buffer *source);

/* Withdraws the unread references that use a key, or that are in a QP's requests. */
void references_withdraw_key(struct outbound *outbound, uint32_t key);
void references_withdraw_qp(struct outbound *outbound, uint32_t qp_number);

/* grants.c: lending memory to a peer. */

/* ib_receive for a request that asks for a grant, which it earns by being accepted. */
void grants_receive(struct inbound_ring *inbound, const struct packet *request);
void grants_recall_key(struct local *local, uint32_t key);
void grants_recall_qp(struct local *local, uint32_t qp_number);
void grants_end(struct inbound_ring *inbound);
bool grants_lease(struct inbound_ring *inbound, struct lease *lease);

/* On return the peer is not copying under any lease that it has, and will not. */
void grants_end_epoch(struct inbound_ring *inbound);

/* direct_copy.c: using what a peer has lent. */

/* Whether a QP may use a direct copy, at either end. */
bool direct_copy_suits(const struct qp *qp);
void direct_copy_accept(struct local *local, uint32_t lane, const struct grant *grant);
/* Copies between a direct buffer and `address` in the peer. */
bool direct_copy(struct outbound *outbound, const struct lease *lease, const struct buffer *ours,
                 uint64_t address, bool writes);
void direct_copy_forget_qp(struct outbound *outbound, uint32_t qp_number);
bool direct_copy_run(struct link *link, struct route *route, struct qp *qp,
                     const struct request *request);

/* capture.c, while a capture is on. `node` is the other end, or 0 for a packet that is sent to
 * many. */
COLD void local_capture_sent(const struct local *local, uint32_t node, const struct packet *packet,
                             const struct buffer *payload);
COLD void local_capture_received(const struct local *local, uint32_t node,
                                 const struct packet *packet);

/* assist.c */

/* Offers the sender of a reference its first `length` bytes. NULL if that cannot be done. */
struct offer_record *assist_offer(struct inbound_ring *inbound, const struct reference *source,
                                  const struct buffer *destination, uint32_t length);

/* Returns whether the sender has copied them. Either way it will not do so later. Call it before
 * writing anything else to the ring. */
bool assist_settle(struct inbound_ring *inbound, struct offer_record *offer);
void assist_take(struct inbound_ring *inbound, struct offer_record *offer);

/* broadcast.c */
enum send_result broadcast_send(struct local *local, const struct packet *packet,
                                const struct buffer *payload);

static inline struct local *local_of(struct link *link)
{
    return container_of(link, struct local, link);
}

/* A route's mark is the lane of its last packet, and the line of that ring after it. */
#define MARK_LINE_BITS 51
#define MARK_LINE_MASK ((UINT64_C(1) << MARK_LINE_BITS) - 1)

static inline uint64_t mark_make(const struct outbound *outbound)
{
    return (uint64_t)outbound->lane << MARK_LINE_BITS |
           (outbound->ring.position / CACHE_LINE & MARK_LINE_MASK);
}

static inline uint32_t mark_lane(uint64_t mark)
{
    return (uint32_t)(mark >> MARK_LINE_BITS);
}

/* A packet that was set aside has no mark, and comes after all that have. */
static inline bool mark_is_consumed(struct outbound *outbound, uint64_t mark)
{
    struct ring *ring = &outbound->ring;
    uint64_t since = ((ring->position / CACHE_LINE - mark) & MARK_LINE_MASK) * CACHE_LINE;
    return outbound->backlog_bytes == 0 && (ring->position - ring->known_tail <= since ||
                                            ring->position - ring_tail(ring) <= since);
}

static inline struct outbound *local_outbound(const struct local *local, uint32_t lane)
{
    uint32_t node = lane_node(lane);
    struct outbound *outbound = likely(node <= NODE_LAST) ? local->outbounds_of[node] : NULL;
    while (outbound && unlikely(outbound->lane != lane))
        outbound = outbound->next_of_node;
    return outbound;
}

/* The engine that takes a packet, in whichever process. That of a packet which may be for several
 * QPs, or for none of the program's, is the control engine. */
static inline uint32_t packet_engine(const struct packet *packet)
{
    bool shared =
        packet->destination_qp == QPN_MULTICAST ||
        (packet->service == SERVICE_XRC && operation_is_request(packet->fragment.operation));
    return unlikely(shared) ? 0 : lane_engine(lane_of(packet->destination_qp));
}
