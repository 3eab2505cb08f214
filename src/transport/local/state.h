/* The local link's state, and what its files share. */
#pragma once

#include "core/acceptor.h"
#include "diagnostics/capture.h"
#include "transport/local/local.h"
#include "transport/local/record.h"

#define GRANT_SLOTS 128
#define LENT_WORDS  16

/* Our ring to another node. */
struct outbound {
    struct ring ring;
    struct outbound *next_unflushed;
    bool unflushed;
    bool copies_denied; /* The kernel will not let us at its memory. */
    uint32_t node;
    pid_t pid;                 /* 0 in another pid namespace. */
    uint32_t wanted_rkey;      /* A grant is to be asked for with the next request. */
    uint64_t references_end;   /* No reference lies at or after this position. */
    uint64_t withdrawn_at;     /* Where the ring was when anything was last withdrawn. */
    uint64_t *seals;           /* Of large references, by line; see references.c. May be NULL. */
    uint64_t last_direct_copy; /* When one last ended, or was passed up. */
    uint32_t close_calls;      /* Requests in a row that came hard on the last. */
    uint64_t late_tail, late_since;
    bool nudged;
    struct grant *grants; /* GRANT_SLOTS of them, once it has given any. */
    struct local *local;
    struct watch watch;
    struct timer bell_retry;
    struct list link;
};

/* Another node's ring to us. */
struct inbound_ring {
    struct ring ring; /* Without memory until it has greeted us. */
    struct list link;
    struct local *local;
    uint32_t node;
    pid_t pid;
    bool by_shared_node;           /* It called a node that we hold with others. */
    uint64_t token_address, token; /* What its memory holds while it is the same program. */
    uint64_t epoch;
    uint8_t *guard;
    uint64_t lent[LENT_WORDS]; /* A bit for the hash of each key and QP in this epoch's grants. */
    struct watch watch;
};

struct listener {
    struct list link;
    struct local *local;
    uint32_t node;
    struct acceptor acceptor;
};

struct local {
    struct link link;
    struct poller poller;
    struct ib_transport *ib;
    struct hca *hca;
    struct outbound *unflushed;
    struct list inbounds;  /* Those that have greeted us. */
    struct list strangers; /* Those that have yet to. */
    struct list outbounds, listeners;
    struct listener own;
    uint64_t sent; /* Records, ever. */
    uint64_t token;
    uint64_t secret; /* In every seal. */
    uint64_t interests;
    bool discovered; /* We have called every node of the fabric. */
    bool draining;
    uint64_t retry_delay; /* For blocked senders when nobody polls. */
    struct timer retry;
    struct {
        local_handler *handler;
        void *argument;
    } handlers[LOCAL_MESSAGE_KINDS];
    void (*on_death)(void *argument, uint32_t node);
    void *death_argument;
    struct outbound *by_node[NODE_LAST + 2];
};

/* peers.c: meeting and losing other processes. */
int peers_listen(struct local *local, struct listener *listener, uint32_t node, int fd);

/* Makes the ring to a node. -EAGAIN: try again later. Other failures have a cause. */
int peers_connect(struct local *local, uint32_t node, struct outbound **outbound);
void peers_drop_inbound(struct inbound_ring *inbound);
void peers_ring_bell(struct outbound *outbound);
void peers_close(struct local *local, bool forked);

/* sending.c */
extern const struct link_ops local_link_ops;

/* The ring to a node, or NULL with `result` saying why not. */
struct outbound *sending_reach(struct local *local, uint32_t node, enum send_result *result);
void sending_commit(struct outbound *outbound, struct record *record, uint32_t size, uint8_t kind,
                    uint8_t flags);
enum send_result sending_write(struct outbound *outbound, const struct packet *packet,
                               const struct buffer *payload, uint8_t flags);

/* receiving.c */
void receiving_init(struct local *local);

/* Senders are blocked: tries them again soon, unless somebody is polling anyway. */
void receiving_retry_later(struct local *local);

/* Handles what is left in a ring whose producer is gone. */
void receiving_drain(struct inbound_ring *inbound);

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
void grants_offer(struct inbound_ring *inbound, const struct packet *request);
void grants_recall_key(struct local *local, uint32_t key);
void grants_recall_qp(struct local *local, uint32_t qp_number);
void grants_end(struct inbound_ring *inbound);
bool grants_lease(struct inbound_ring *inbound, struct lease *lease);

/* On return the peer is not copying under any lease that it has, and will not. */
void grants_end_epoch(struct inbound_ring *inbound);

/* direct_copy.c: using what a peer has lent. */
void direct_copy_accept(struct local *local, uint32_t node, const struct grant *grant);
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

static inline uint32_t local_wishes(const struct local *local)
{
    const struct loop *loop = &local->hca->loop;
    return (loop->listening ? WISH_BELL : 0) | (loop->program_sleeps ? WISH_FENCE : 0);
}

/* A route's mark is the node of its last packet, and the position in that ring after it. */
static inline uint64_t mark_make(const struct outbound *outbound)
{
    return (uint64_t)outbound->node << 54 | outbound->ring.position / CACHE_LINE;
}

static inline uint32_t mark_node(uint64_t mark)
{
    return (uint32_t)(mark >> 54);
}

static inline bool mark_is_consumed(struct outbound *outbound, uint64_t mark)
{
    uint64_t position = min_u64((mark << 10 >> 10) * CACHE_LINE, outbound->ring.position);
    return outbound->ring.known_tail >= position || ring_tail(&outbound->ring) >= position;
}

static inline struct outbound *local_outbound(const struct local *local, uint32_t node)
{
    return node < ARRAY_SIZE(local->by_node) ? local->by_node[node] : NULL;
}
