/* A queue of posted receives: a QP's own, or the inside of an SRQ. */
#pragma once

#include "core/buffer.h"

struct receive {
    uint64_t wr_id;
    uint32_t length;
    uint16_t sge_count;
    uint16_t status; /* Unless 0, a fault fails it with this once a message takes it. */
    struct ibv_sge sges[MAX_SGE]; /* A queue stores only max_sge of them. */
};

struct receive_queue {
    uint8_t *slots;
    uint32_t stride, capacity, max_sge;
    uint32_t first, count;
    bool strict;
    struct hca *hca;
    const struct object *owner; /* The QP or the SRQ. */
    struct list starved;        /* QPs whose peers wait to hear of a receive. */
    /* Optional: called before a receive is taken, so that a front end can post those that the
     * program has put in an adapter's own ring. */
    void (*refill)(struct receive_queue *queue);
};

void receive_queue_adopt(struct receive_queue *queue, const struct object *owner);

/* Makes an adopted queue ready, or changes the capacity of one in use. */
int receive_queue_resize(struct receive_queue *queue, uint32_t capacity, uint32_t max_sge);
void receive_queue_free(struct receive_queue *queue);

/* `index` counts from the oldest. */
struct receive *receive_queue_at(const struct receive_queue *queue, uint32_t index);

/* -ENOMEM if it is full. Ignores wr->next. */
int receive_queue_post(struct receive_queue *queue, const struct ibv_recv_wr *wr);

/* Moves the oldest receive out. False if there is none. */
bool receive_queue_take(struct receive_queue *queue, struct receive *receive);

/* Makes a receive that was taken the oldest again. False if the queue has filled since. */
bool receive_queue_put_back(struct receive_queue *queue, const struct receive *receive);

/* Puts a QP that has found no receive in line for its transport's `announce_receive`. False if
 * receives are posted where the core does not see it. */
bool receive_queue_await(struct qp *qp);

/* Call before receives are posted, so that a message that came too early finds none. */
void receive_queue_catch_up(const struct receive_queue *queue, struct engine *engine);

/* Looks in the adapter's own ring too, if the queue stands for one. */
bool receive_queue_is_empty(struct receive_queue *queue);

/* Catches up and posts a list, under the lock of `engine`. On failure `bad` is the first that was
 * not posted. */
int receive_queue_post_list(struct receive_queue *queue, struct engine *engine,
                            struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
