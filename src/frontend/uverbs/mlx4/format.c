#include "frontend/uverbs/mlx4/format.h"

#include <errno.h>

#include "wire/bytes.h"

#define OPCODE_MASK        0x1fU
#define NUMBER_MASK        0xffffffU
#define PORT_MASK          0x1fU /* The bits above it ask for a VLAN tag or for loopback. */
#define ADDRESS_HAS_GRH    0x80U
#define RATE_OFFSET        5
#define COMPLETION_HAS_GRH (1U << 31)

static const struct {
    bool known;
    enum ibv_wr_opcode opcode;
} opcodes[OPCODE_MASK + 1] = {
    [MLX4_OPCODE_SEND] = {true, IBV_WR_SEND},
    [MLX4_OPCODE_SEND_IMM] = {true, IBV_WR_SEND_WITH_IMM},
    [MLX4_OPCODE_SEND_INVAL] = {true, IBV_WR_SEND_WITH_INV},
    [MLX4_OPCODE_RDMA_WRITE] = {true, IBV_WR_RDMA_WRITE},
    [MLX4_OPCODE_RDMA_WRITE_IMM] = {true, IBV_WR_RDMA_WRITE_WITH_IMM},
    [MLX4_OPCODE_RDMA_READ] = {true, IBV_WR_RDMA_READ},
    [MLX4_OPCODE_ATOMIC_CS] = {true, IBV_WR_ATOMIC_CMP_AND_SWP},
    [MLX4_OPCODE_ATOMIC_FA] = {true, IBV_WR_ATOMIC_FETCH_AND_ADD},
    [MLX4_OPCODE_BIND_MW] = {true, IBV_WR_BIND_MW},
    [MLX4_OPCODE_LOCAL_INVAL] = {true, IBV_WR_LOCAL_INV},
};

/* Ethernet has one bit fewer for the service level, and puts it at the top. */
static unsigned service_level_bits(bool ethernet)
{
    return ethernet ? 3 : 4;
}

static int parse_datagram(struct cursor *cursor, bool ethernet, struct send_work *work)
{
    struct mlx4_wqe_datagram_seg segment;
    if (segment_take(cursor, &segment, sizeof(segment), "datagram"))
        return -EINVAL;
    const struct mlx4_av *av = &segment.av;
    uint32_t flow = be32toh(av->sl_tclass_flowlabel);
    work->pd_handle = be32toh(av->port_pd) & NUMBER_MASK;
    work->address = (struct ibv_ah_attr){
        .grh = {.sgid_index = av->gid_index, .hop_limit = av->hop_limit},
        .dlid = be16toh(av->dlid),
        .sl = (uint8_t)(flow >> (32 - service_level_bits(ethernet))),
        .src_path_bits = (uint8_t)(av->g_slid & ~ADDRESS_HAS_GRH),
        .static_rate = (uint8_t)(av->stat_rate > RATE_OFFSET ? av->stat_rate - RATE_OFFSET : 0),
        .is_global = (av->g_slid & ADDRESS_HAS_GRH) != 0,
        .port_num = (be32toh(av->port_pd) >> 24) & PORT_MASK};
    route_set_flow(&work->address.grh, flow);
    memcpy(work->address.grh.dgid.raw, av->dgid, sizeof(av->dgid));
    work->wr.wr.ud.remote_qpn = be32toh(segment.dqpn) & NUMBER_MASK;
    work->wr.wr.ud.remote_qkey = be32toh(segment.qkey);
    return 0;
}

static int parse_bind(struct cursor *cursor, struct send_work *work)
{
    struct mlx4_wqe_bind_seg segment;
    if (segment_take(cursor, &segment, sizeof(segment), "bind"))
        return -EINVAL;
    uint32_t rights = be32toh(segment.flags1), mode = be32toh(segment.flags2);
    work->window_type = mode & MLX4_WQE_BIND_TYPE_2 ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
    work->region_key = be32toh(segment.lkey);
    work->wr.bind_mw.rkey = be32toh(segment.new_rkey);
    work->wr.bind_mw.bind_info = (struct ibv_mw_bind_info){
        .addr = be64toh(segment.addr),
        .length = be64toh(segment.length),
        .mw_access_flags = (rights & MLX4_WQE_MW_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                           (rights & MLX4_WQE_MW_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
                           (rights & MLX4_WQE_MW_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
                           (mode & MLX4_WQE_BIND_ZERO_BASED ? IBV_ACCESS_ZERO_BASED : 0)};
    return 0;
}

static int parse_invalidate(struct cursor *cursor, struct ibv_send_wr *wr)
{
    struct mlx4_wqe_local_inval_seg segment;
    if (segment_take(cursor, &segment, sizeof(segment), "invalidate"))
        return -EINVAL;
    wr->invalidate_rkey = be32toh(segment.mem_key);
    return 0;
}

/* Appends an inline segment, which is padded to whole units, to the `*total` bytes gathered. */
static int parse_inline(struct cursor *cursor, uint32_t length, struct send_work *work,
                        uint32_t *total)
{
    uint32_t start = cursor->offset + (uint32_t)sizeof(struct mlx4_wqe_inline_seg);
    if (length > cursor->length - start || start % MLX4_INLINE_ALIGN + length > MLX4_INLINE_ALIGN)
        return refuse(EINVAL,
                      "the inline segment of %u bytes at offset %u crosses a 64-byte boundary or "
                      "the request's end at %u",
                      length, cursor->offset, cursor->length);
    memcpy(work->data + *total, cursor->bytes + start, length);
    *total += length;
    cursor->offset = (uint32_t)align_up(start + length, SEGMENT_UNIT);
    return 0;
}

static int parse_data(struct cursor *cursor, struct send_work *work)
{
    uint32_t inline_total = 0;
    while (cursor->offset < cursor->length) {
        uint32_t count = get_be32(cursor->bytes + cursor->offset);
        if (count & SEGMENT_INLINE
                ? parse_inline(cursor, count & ~SEGMENT_INLINE, work, &inline_total)
                : segment_take_pointer(cursor, work))
            return -EINVAL;
    }
    if (inline_total == 0)
        return 0;
    if (work->wr.num_sge > 0)
        return refuse(EINVAL, "the request mixes inline data with data segments");
    send_work_use_data(work, inline_total);
    return 0;
}

static int parse_segments(struct cursor *cursor, struct mlx4_queue_kind kind,
                          struct send_work *work)
{
    if (kind.type == IBV_QPT_UD)
        return parse_datagram(cursor, kind.ethernet, work) ? -EINVAL : parse_data(cursor, work);
    switch (work->wr.opcode) {
    case IBV_WR_BIND_MW:
        return parse_bind(cursor, work);
    case IBV_WR_LOCAL_INV:
        return parse_invalidate(cursor, &work->wr);
    default:
        return segment_take_remote(cursor, &work->wr) ? -EINVAL : parse_data(cursor, work);
    }
}

int mlx4_parse_send(const uint8_t *bytes, uint32_t length, uint32_t index,
                    struct mlx4_queue_kind kind, struct send_work *work)
{
    struct mlx4_wqe_ctrl_seg control;
    memcpy(&control, bytes, sizeof(control));
    uint32_t opcode = be32toh(control.owner_opcode) & OPCODE_MASK;
    uint32_t flags = be32toh(control.srcrb_flags);
    struct cursor cursor = {bytes, sizeof(control), mlx4_units(control.fence_size) * SEGMENT_UNIT};
    send_work_init(work, work_id(index, opcode));
    if (cursor.length == 0 || cursor.length > length)
        return refuse(EINVAL, "request %u of the send ring gives its size as %u bytes", index,
                      cursor.length);

    struct ibv_send_wr *wr = &work->wr;
    wr->send_flags = (flags & MLX4_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
                     (flags & MLX4_WQE_CTRL_SOLICIT ? IBV_SEND_SOLICITED : 0) |
                     (control.fence_size & MLX4_WQE_CTRL_FENCE ? IBV_SEND_FENCE : 0);
    work->is_empty = opcode == MLX4_OPCODE_NOP;
    if (work->is_empty)
        return 0;
    if (!opcodes[opcode].known ||
        (kind.type == IBV_QPT_UD && opcode != MLX4_OPCODE_SEND && opcode != MLX4_OPCODE_SEND_IMM))
        return refuse(EINVAL, "request %u of the send ring has the opcode %#x, which this QP lacks",
                      index, opcode);
    wr->opcode = opcodes[opcode].opcode;
    if (wr->opcode == IBV_WR_SEND_WITH_INV)
        wr->invalidate_rkey = be32toh(control.imm);
    else
        wr->imm_data = control.imm;
    /* On a raw packet QP, the solicited bit only asks for no ICRC. */
    if (kind.type == IBV_QPT_RAW_PACKET)
        wr->send_flags =
            (wr->send_flags & ~IBV_SEND_SOLICITED) |
            (flags & (MLX4_WQE_CTRL_IP_HDR_CSUM | MLX4_WQE_CTRL_TCP_UDP_CSUM) ? IBV_SEND_IP_CSUM
                                                                              : 0);
    if (kind.type == IBV_QPT_XRC_SEND)
        wr->qp_type.xrc.remote_srqn = flags >> 8;
    return parse_segments(&cursor, kind, work);
}

static uint8_t format_receive(struct mlx4_cqe *entry, const struct ibv_wc *wc, bool ethernet)
{
    entry->sl_vid = htobe16((uint16_t)(wc->sl << (16 - service_level_bits(ethernet))));
    entry->rlid = htobe16(wc->slid);
    entry->status = htobe32(wc->wc_flags & IBV_WC_IP_CSUM_OK ? MLX4_CQE_STATUS_IPV4_CSUM_OK : 0);
    entry->g_mlpath_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? COMPLETION_HAS_GRH : 0) |
                                   (uint32_t)wc->dlid_path_bits << 24 | wc->src_qp);
    if (wc->wc_flags & IBV_WC_WITH_INV) {
        entry->immed_rss_invalid = htobe32(wc->invalidated_rkey);
        return MLX4_RECV_OPCODE_SEND_INVAL;
    }
    if (!(wc->wc_flags & IBV_WC_WITH_IMM)) {
        entry->immed_rss_invalid = htobe32(wc->pkey_index);
        return MLX4_RECV_OPCODE_SEND;
    }
    entry->immed_rss_invalid = wc->imm_data;
    return wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? MLX4_RECV_OPCODE_RDMA_WRITE_IMM
                                                   : MLX4_RECV_OPCODE_SEND_IMM;
}

void mlx4_format_completion(struct mlx4_cqe *entry, const struct cqe *cqe, bool ethernet,
                            bool timestamp)
{
    const struct ibv_wc *wc = &cqe->wc;
    uint32_t detail = (uint32_t)(wc->wr_id >> 32);
    *entry = (struct mlx4_cqe){.vlan_my_qpn = htobe32(wc->qp_num),
                               .byte_cnt = htobe32(wc->byte_len),
                               .wqe_index = htobe16((uint16_t)wc->wr_id)};
    uint8_t opcode = (uint8_t)detail;
    if (wc->status != IBV_WC_SUCCESS) {
        uint8_t *bytes = (uint8_t *)entry;
        bytes[offsetof(struct mlx4_err_cqe, vendor_err)] = (uint8_t)wc->vendor_err;
        bytes[offsetof(struct mlx4_err_cqe, syndrome)] = syndrome_of(wc->status);
        opcode = MLX4_CQE_OPCODE_ERROR;
    } else if (!cqe->is_send) {
        opcode = format_receive(entry, wc, ethernet);
    }
    if (!cqe->is_send && detail) {
        entry->vlan_my_qpn |= htobe32(MLX4_XRC_TARGET);
        entry->g_mlpath_rqpn = htobe32(detail);
    }
    if (timestamp) {
        entry->ts_47_16 = htobe32((uint32_t)(cqe->timestamp >> 16));
        entry->ts_15_8 = (uint8_t)(cqe->timestamp >> 8);
        entry->ts_7_0 = (uint8_t)cqe->timestamp;
    }
    entry->owner_sr_opcode = opcode | (cqe->is_send ? MLX4_CQE_IS_SEND_MASK : 0);
}
