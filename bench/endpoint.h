/* One end of a benchmark's traffic: a CQ, registered memory, and posting and polling by either the
 * classic calls or the extended ones, which send inline. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "rc_qp.h"

#define ENDPOINT_MEMORY 8192
#define POLL_BATCH      16

struct endpoint {
    _Alignas(128) struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_cq_ex *extended; /* NULL for the classic calls. */
    struct ibv_mr *mr;
};

static inline struct ibv_pd *open_domain(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    require(context != NULL, "ibv_open_device");
    ibv_free_device_list(devices);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    require(pd != NULL, "ibv_alloc_pd");
    return pd;
}

static inline struct endpoint endpoint_open(struct ibv_pd *pd, uint32_t entries, bool extended,
                                            struct ibv_comp_channel *channel)
{
    struct ibv_cq_init_attr_ex init = {.cqe = entries, .channel = channel};
    struct ibv_cq_ex *cq = ibv_create_cq_ex(pd->context, &init);
    void *memory = aligned_alloc(4096, ENDPOINT_MEMORY);
    require(cq && memory, "making a CQ and memory");
    struct ibv_mr *mr = ibv_reg_mr(pd, memset(memory, 0, ENDPOINT_MEMORY), ENDPOINT_MEMORY,
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    require(mr != NULL, "ibv_reg_mr");
    return (struct endpoint){pd, ibv_cq_ex_to_cq(cq), extended ? cq : NULL, mr};
}

static inline struct ibv_qp *endpoint_create_qp(const struct endpoint *end, uint32_t depth)
{
    if (!end->extended)
        return create_rc_qp(end->pd, end->cq, depth);
    struct ibv_qp_init_attr_ex init = {.send_cq = end->cq,
                                       .recv_cq = end->cq,
                                       .cap = {depth, depth, 1, 1, 64},
                                       .qp_type = IBV_QPT_RC,
                                       .comp_mask =
                                           IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = end->pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND};
    struct ibv_qp *qp = ibv_create_qp_ex(end->pd->context, &init);
    require(qp != NULL, "ibv_create_qp_ex");
    return qp;
}

/* A QP connected to the one that the other end of the socket makes at the same point. */
static inline struct ibv_qp *endpoint_meet(const struct endpoint *end, int socket, uint32_t depth)
{
    struct ibv_qp *qp = endpoint_create_qp(end, depth);
    uint32_t peer = 0;
    require(write(socket, &qp->qp_num, 4) == 4 && read(socket, &peer, 4) == 4, "meeting the peer");
    connect_rc_qp(qp, peer, IBV_MTU_4096);
    return qp;
}

/* Sends from the first half of the memory, and receives into the second. */
static inline void endpoint_send(const struct endpoint *end, struct ibv_qp *qp, uint32_t length,
                                 unsigned flags)
{
    if (end->extended) {
        struct ibv_qp_ex *batch = (struct ibv_qp_ex *)qp;
        ibv_wr_start(batch);
        batch->wr_id = (uintptr_t)qp;
        batch->wr_flags = flags;
        ibv_wr_send(batch);
        ibv_wr_set_inline_data(batch, end->mr->addr, length);
        require(ibv_wr_complete(batch) == 0, "ibv_wr_complete");
        return;
    }
    struct ibv_sge sge = {(uintptr_t)end->mr->addr, length, end->mr->lkey};
    struct ibv_send_wr *bad, wr = {.wr_id = (uintptr_t)qp,
                                   .sg_list = &sge,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_SEND,
                                   .send_flags = flags};
    require(ibv_post_send(qp, &wr, &bad) == 0, "ibv_post_send");
}

static inline void endpoint_receive(const struct endpoint *end, struct ibv_qp *qp)
{
    struct ibv_sge sge = {(uintptr_t)end->mr->addr + ENDPOINT_MEMORY / 2, ENDPOINT_MEMORY / 2,
                          end->mr->lkey};
    struct ibv_recv_wr *bad, wr = {.wr_id = (uintptr_t)qp, .sg_list = &sge, .num_sge = 1};
    require(ibv_post_recv(qp, &wr, &bad) == 0, "ibv_post_recv");
}

struct completion {
    struct ibv_qp *qp;
    bool is_receive;
};

/* Takes up to POLL_BATCH, which must have succeeded. */
static inline int endpoint_poll(const struct endpoint *end, struct completion *taken)
{
    struct ibv_cq_ex *cq = end->extended;
    int count = 0;
    if (cq) {
        if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) != 0)
            return 0;
        do {
            require(cq->status == IBV_WC_SUCCESS, "a completion");
            taken[count++] =
                (struct completion){(void *)cq->wr_id, ibv_wc_read_opcode(cq) == IBV_WC_RECV};
        } while (count < POLL_BATCH && ibv_next_poll(cq) == 0);
        ibv_end_poll(cq);
        return count;
    }
    struct ibv_wc wcs[POLL_BATCH];
    count = ibv_poll_cq(end->cq, POLL_BATCH, wcs);
    require(count >= 0, "ibv_poll_cq");
    for (int i = 0; i < count; i++) {
        require(wcs[i].status == IBV_WC_SUCCESS, "a completion");
        taken[i] = (struct completion){(void *)wcs[i].wr_id, wcs[i].opcode == IBV_WC_RECV};
    }
    return count;
}

/* Polls once, and replaces the receives that were used. Returns how many there were, and adds the
 * completed sends to `sends`. */
static inline int endpoint_serve(const struct endpoint *end, long *sends)
{
    struct completion taken[POLL_BATCH];
    int count = endpoint_poll(end, taken), receives = 0;
    for (int i = 0; i < count; i++) {
        if (taken[i].is_receive)
            endpoint_receive(end, taken[i].qp);
        receives += taken[i].is_receive;
    }
    *sends += count - receives;
    return receives;
}
