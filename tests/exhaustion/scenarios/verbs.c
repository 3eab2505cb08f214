/* Scenarios in which the parties set their QPs up by hand. */
#include "party.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../support/qp_setup.h"

KEEPER(ibv_srq, ibv_destroy_srq(object))
KEEPER(ibv_mw, ibv_dealloc_mw(object))
KEEPER(ibv_ah, ibv_destroy_ah(object))
KEEPER(ibv_xrcd, ibv_close_xrcd(object))

static void connect_qp(struct ibv_qp *qp, const struct card *other, uint32_t destination)
{
    struct ibv_qp_attr attributes = qp_setup_defaults();
    attributes.ah_attr = other->address;
    attributes.dest_qp_num = destination;
    attributes.timeout = ACK_TIMEOUT;
    must(qp_setup(qp, attributes));
}

/* The first party starts its device first, so that it is known who founds what they share. */
static struct party open_in_turn(bool first, void (*equip)(struct party *))
{
    if (!first)
        meet();
    struct party party = party_open(first, NULL);
    equip(&party);
    if (first)
        meet();
    return party;
}

static void equip_for_rc(struct party *party)
{
    party->srq = kept_ibv_srq(ibv_create_srq(
        party->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4, .max_sge = 1}}));
    struct ibv_qp_init_attr wanted = party_qp_wanted(party, IBV_QPT_RC);
    party->qp = keep_qp(ibv_create_qp(party->pd, &wanted));
}

static void bind_window(const struct party *party)
{
    struct ibv_device_attr device;
    must(ibv_query_device(party->context, &device));
    if (device.max_mw == 0)
        return;
    struct ibv_mw_bind bind = {
        .send_flags = IBV_SEND_SIGNALED,
        .bind_info = {party->mr, (uintptr_t)party->memory, SMALL, IBV_ACCESS_REMOTE_READ},
    };
    must(ibv_bind_mw(party->qp, kept_ibv_mw(ibv_alloc_mw(party->pd, IBV_MW_TYPE_1)), &bind));
    party_complete(party, 1);
}

void play_queue_pairs(bool first)
{
    struct party party = open_in_turn(first, equip_for_rc);
    struct card card = party_card(&party);
    swap(&card, sizeof(card));
    connect_qp(party.qp, &card, card.qp);
    party_converse(&party, &card);
    bind_window(&party);
    int error = ibv_resize_cq(party.cq, 200);
    need(error == 0 || error == EOPNOTSUPP);
}

static struct ibv_qp *xrc_target;

static void equip_for_xrc(struct party *party)
{
    struct ibv_xrcd *domain = kept_ibv_xrcd(ibv_open_xrcd(
        party->context,
        &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                     STDERR_FILENO, /* A file that only these two have. */
                                     O_CREAT}));
    struct ibv_srq_init_attr_ex queue = {
        .attr = {.max_wr = 4, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = party->pd,
        .xrcd = domain,
        .cq = party->cq,
    };
    struct ibv_qp_init_attr_ex target = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
    struct ibv_qp_init_attr sender = party_qp_wanted(party, IBV_QPT_XRC_SEND);
    party->srq = kept_ibv_srq(ibv_create_srq_ex(party->context, &queue));
    xrc_target = keep_qp(ibv_create_qp_ex(party->context, &target));
    party->qp = keep_qp(ibv_create_qp(party->pd, &sender));
}

void play_xrc(bool first)
{
    struct party party = open_in_turn(first, equip_for_xrc);
    struct card card = party_card(&party);
    card.target_qp = xrc_target->qp_num;
    must(ibv_get_srq_num(party.srq, &card.srq));
    swap(&card, sizeof(card));
    connect_qp(xrc_target, &card, card.qp);
    connect_qp(party.qp, &card, card.target_qp);
    party_converse(&party, &card);
}

static void equip_for_ud(struct party *party)
{
    struct ibv_qp_init_attr wanted = party_qp_wanted(party, IBV_QPT_UD);
    party->qp = keep_qp(ibv_create_qp(party->pd, &wanted));
    must(qp_setup(party->qp, qp_setup_defaults()));
}

/* A datagram may be lost, so it is repeated until the other has it. */
static void send_until_heard(const struct party *party, struct ibv_ah_attr *address, uint32_t qp)
{
    struct ibv_send_wr request = {
        .opcode = IBV_WR_SEND,
        .wr.ud = {kept_ibv_ah(ibv_create_ah(party->pd, address)), qp, QP_SETUP_QKEY}};
    meet();
    do {
        party_post(party, request, party->memory->source, SMALL);
        party_complete(party, 1);
    } while (!other_is_waiting());
    meet();
}

static void hear(const struct party *party)
{
    memset(party->memory->small, 0, sizeof(party->memory->small));
    party_receive(party, party->memory->small, sizeof(party->memory->small));
    meet();
    party_complete(party, 1);
    assert_from_other(party, party->memory->small + sizeof(struct ibv_grh), SMALL);
    meet();
}

#define GROUP_LID 0xc001

/* 239.1.x.y, where x.y is the pair's own. */
static union ibv_gid group(void)
{
    return (union ibv_gid){.raw = {0xff, 0x0e, [10] = 0xff, 0xff, 239, 1, (uint8_t)(pair_port >> 8),
                                   (uint8_t)pair_port}};
}

static int leave_group(void *qp)
{
    const union ibv_gid gid = group();
    return ibv_detach_mcast(qp, &gid, GROUP_LID);
}

/* The sum is over the fabric, so that it counts what the other party has sent. */
static void count_multicasts(const struct party *party)
{
    char path[IBV_SYSFS_PATH_MAX + 64], text[32] = "";
    snprintf(path, sizeof(path), "%s/ports/1/counters/multicast_xmit_packets",
             party->context->device->ibdev_path);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    need(fd >= 0);
    assert_true(read(fd, text, sizeof(text) - 1) > 0);
    close(fd);
    need(strtoul(text, NULL, 10) > 0);
}

void play_datagrams(bool first)
{
    struct party party = open_in_turn(first, equip_for_ud);
    struct card card = party_card(&party);
    swap(&card, sizeof(card));
    struct ibv_ah_attr everyone = card.address;
    everyone.grh.dgid = group();
    everyone.dlid = GROUP_LID;
    if (first) {
        must(ibv_attach_mcast(party.qp, &everyone.grh.dgid, GROUP_LID));
        at_end(leave_group, party.qp);
        hear(&party);
        count_multicasts(&party);
        send_until_heard(&party, &card.address, card.qp);
    } else {
        send_until_heard(&party, &everyone, 0xffffff);
        hear(&party);
    }
}
