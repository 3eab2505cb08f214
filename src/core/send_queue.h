/* A QP's posted send requests. Posting only enqueues; qp_progress executes. */
#pragma once

#include "core/ah.h"
#include "core/indirect.h"
#include "core/mw.h"

#define MAX_TSO_HEADER 512
#define MAX_TSO_SIZE   (256U * 1024)

#define UNNUMBERED        UINT32_MAX
#define OPCODE_EMPTY      IBV_WR_DRIVER1       /* Only qp_post_empty posts it. */
#define OPCODE_CHANGE_KEY (IBV_WR_DRIVER1 + 1) /* Only qp_post_key_change posts it. */
#define OPCODE_COUNT      (IBV_WR_ATOMIC_WRITE + 1)

/* Among a request's flags: its list is followed by a struct insertion for each entry that has no
 * key, and by one of length 0. */
#define REQUEST_MIXED 0x80U

/* Inline data in the midst of a gather list. The next insertion follows its bytes, aligned. */
struct insertion {
    uint16_t index; /* Among all the entries, with and without keys. */
    uint16_t length;
    uint8_t bytes[];
};

static inline uint32_t insertion_size(uint32_t length)
{
    return (uint32_t)align_up(sizeof(struct insertion) + length, _Alignof(struct insertion));
}

/* By enum ibv_wr_opcode. */
extern const struct opcode_facts {
    const char *name;
    uint8_t operation;
    uint8_t fragment_flags;
    uint8_t completion; /* enum ibv_wc_opcode */
} opcode_facts[OPCODE_COUNT];

struct request {
    uint64_t wr_id;
    uint8_t opcode;    /* enum ibv_wr_opcode */
    uint8_t operation; /* enum operation; OPERATION_COUNT for one that sends nothing. */
    uint8_t flags;     /* enum ibv_send_flags, with IBV_SEND_SIGNALED if the QP signals all. */
    uint8_t status;    /* How it will complete once it is the oldest, if that is already known. */
    uint32_t length;
    uint32_t immediate; /* Or the key to invalidate. */
    uint32_t first_psn; /* The transport's to use; UNNUMBERED until it does. */
    uint32_t sge_count;
    uint32_t srq_number;
    union {
        struct {
            uint64_t address;
            uint32_t rkey;
            uint64_t operand, compare;
        } remote;
        struct {
            struct path path;
            uint32_t qp_number, qkey;
        } datagram;
        struct mw_binding binding;
        struct {
            uint16_t header_length, mss; /* The header is at request_tso_header(). */
        } tso;
    };
    struct ibv_sge sges[]; /* With IBV_SEND_INLINE, the bytes themselves. */
};

/* The counters only rise, and freed <= done <= next <= started <= posted, except that
 * `started` passes `next` by one while a request is part sent. */
struct send_queue {
    uint8_t *slots;
    uint32_t stride, mask;
    uint32_t posted;
    uint32_t started; /* Ever given to the transport. */
    uint32_t next;    /* The next to send; it goes back on a retry. */
    uint32_t done;    /* Completed. */
    uint32_t freed;   /* Covered by a completion that the program has polled. */
    uint32_t fetches; /* READs and atomics in [done, next). */
};

/* The objects that a work request names, which only its front end can translate. */
struct request_objects {
    const struct ah *ah;
    const struct mw *mw;
    const struct mr *mr;
    /* A bit for each gather entry that is to be copied now, as inline data is. Then no entry may be
     * empty, and send_queue_widen must have made room. */
    uint64_t keyless;
    bool by_verb; /* A bind that comes from ibv_bind_mw, as those of type 1 must. */
    /* For a DC initiator: the target, which is at `ah`. */
    uint32_t dc_number;
    uint64_t dc_key;
};

/* Enqueues one request, ignoring wr->next and the ibv_* objects in it. -ENOMEM if the queue is
 * full. IBV_WR_ATOMIC_WRITE takes its 8 bytes from the list, like a WRITE. */
int qp_post_send(struct qp *qp, const struct ibv_send_wr *wr,
                 const struct request_objects *objects);

/* Enqueues a request that will complete with `status` and the current cause. `opcode` only names
 * it. */
int qp_post_failure(struct qp *qp, uint64_t wr_id, uint8_t opcode, enum ibv_wc_status status);

/* Settles that a request will fail, for the current cause, once it is the oldest. */
COLD void request_doom(struct qp *qp, struct request *request, enum ibv_wc_status status);

/* Enqueues a request that does nothing but complete in its turn. `flags` are ibv_send_flags. */
int qp_post_empty(struct qp *qp, uint64_t wr_id, unsigned flags);

/* Enqueues a request that changes an indirect key in its turn. */
int qp_post_key_change(struct qp *qp, uint64_t wr_id, unsigned flags,
                       const struct key_change *change);

/* An adapter's ring takes requests that are larger than its QP was made for. This makes room for
 * one with that many gather entries, and that many bytes of inline data or of a key's change.
 * -EAGAIN until the earlier requests are done, since a peer may be reading their inline data. */
int send_queue_widen(struct qp *qp, uint32_t sge_count, uint32_t inline_length);

/* The `inline_length` that a request with keyless entries needs, at most. */
static inline uint32_t mixed_size(uint32_t sge_count, uint32_t keyless_length)
{
    return keyless_length + (sge_count + 1) * (uint32_t)sizeof(struct ibv_sge);
}

/* Takes back the last `count` requests, posted since the lock was taken and not yet progressed. */
void qp_unpost_sends(struct qp *qp, uint32_t count);

/* Gives the queue room for `cap`, keeping what is in it. */
int send_queue_resize(struct qp *qp, const struct ibv_qp_cap *cap);

/* For invariants. */
static inline bool send_queue_is_sound(const struct send_queue *queue)
{
    uint32_t done = queue->done - queue->freed, next = queue->next - queue->freed;
    uint32_t started = queue->started - queue->freed, posted = queue->posted - queue->freed;
    return done <= next && next <= started && started <= posted && posted <= queue->mask + 1 &&
           queue->fetches <= next - done;
}

static inline struct request *send_queue_at(const struct send_queue *queue, uint32_t index)
{
    return (struct request *)(queue->slots + (size_t)(index & queue->mask) * queue->stride);
}

static inline uint8_t *request_tso_header(const struct send_queue *queue, struct request *request,
                                          uint32_t max_tso_header)
{
    return (uint8_t *)request + queue->stride - max_tso_header;
}

/* Whether it brings data back: a READ or an atomic. */
static inline bool request_fetches(const struct request *request)
{
    return request->operation == OPERATION_READ || operation_is_atomic(request->operation);
}

const char *request_name(uint8_t opcode);
