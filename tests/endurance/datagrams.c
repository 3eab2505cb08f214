#include "../support/qp_setup.h"
#include "worker.h"

#define SLOTS    8U
#define LENGTH   1000U
#define INTERVAL MILLISECOND
#define ID_SEND  SLOTS

static struct {
    struct ibv_grh grh;
    struct slice slice;
    uint8_t payload[LENGTH];
} slots[SLOTS + 1];

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_ah *ah;
static struct ibv_mr *slots_mr, *pattern_mr;
static uint64_t last_send;
static bool sending;

static void post_receive(uint64_t slot)
{
    struct ibv_sge piece = {(uintptr_t)&slots[slot], sizeof(slots[slot]), slots_mr->lkey};
    struct ibv_recv_wr work = {.wr_id = slot, .sg_list = &piece, .num_sge = 1};

    check(ibv_post_recv(qp, &work, &(struct ibv_recv_wr *){NULL}) == 0);
}

/* All workers are on one port. */
static struct ibv_ah *lead_to_own_port(void)
{
    struct ibv_ah_attr attr;

    check(qp_setup_own_address(pd->context, &attr));
    return ibv_create_ah(pd, &attr);
}

void datagrams_open(struct ibv_context *context)
{
    if (context->device->transport_type != IBV_TRANSPORT_IB)
        return;
    pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, SLOTS + 1, NULL, NULL, 0);
    check(pd && cq);
    pattern_mr = pattern_register(pd);
    slots_mr = ibv_reg_mr(pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE);
    ah = lead_to_own_port();
    qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq,
                                                      .recv_cq = cq,
                                                      .cap = {1, SLOTS, 2, 1, 0},
                                                      .qp_type = IBV_QPT_UD,
                                                      .sq_sig_all = 1});
    check(slots_mr && ah && qp);
    check(qp_setup(qp, qp_setup_defaults()) == 0);
    for (uint64_t slot = 0; slot < SLOTS; slot++)
        post_receive(slot);
    own_seat->datagram_qp = qp->qp_num;
}

/* To the living and to the dead. */
static void send_one(void)
{
    struct slice *slice = &slots[ID_SEND].slice;

    *slice = pattern_pick(LENGTH);
    struct ibv_sge pieces[] = {{(uintptr_t)slice, sizeof(*slice), slots_mr->lkey},
                               pattern_piece(pattern_mr, *slice)};
    uint32_t number = board->seats[random_below(board->seats_in_use)].datagram_qp;
    struct ibv_send_wr work = {.wr_id = ID_SEND,
                               .sg_list = pieces,
                               .num_sge = 2,
                               .opcode = IBV_WR_SEND,
                               .wr.ud = {ah, number ? number : qp->qp_num, QP_SETUP_QKEY}};

    check(ibv_post_send(qp, &work, &(struct ibv_send_wr *){NULL}) == 0);
    sending = true;
    last_send = now_ns();
}

void datagrams_progress(bool sends)
{
    struct ibv_wc wc;

    if (!qp)
        return;
    for (uint32_t i = 0; i <= SLOTS && ibv_poll_cq(cq, 1, &wc) == 1; i++) {
        check(wc.status == IBV_WC_SUCCESS);
        if (wc.wr_id == ID_SEND) {
            sending = false;
            continue;
        }
        struct slice slice = slots[wc.wr_id].slice;
        check(wc.byte_len == sizeof(struct ibv_grh) + sizeof(slice) + slice.length);
        pattern_check(slots[wc.wr_id].payload, slice);
        own_seat->datagrams++;
        post_receive(wc.wr_id);
    }
    if (sending && now_ns() - last_send > PATIENCE)
        fail("a datagram has not been sent");
    if (sends && !sending && now_ns() - last_send > INTERVAL)
        send_one();
}

void datagrams_close(void)
{
    if (!qp)
        return;
    check(!ibv_destroy_qp(qp) && !ibv_destroy_ah(ah) && !ibv_destroy_cq(cq));
    check(!ibv_dereg_mr(slots_mr) && !ibv_dereg_mr(pattern_mr) && !ibv_dealloc_pd(pd));
}
