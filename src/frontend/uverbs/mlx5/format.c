#include "frontend/uverbs/mlx5/format.h"

#include <errno.h>

#include "core/qp.h"
#include "wire/bytes.h"

#define NUMBER_MASK 0xffffffU

/* Of the fence modes, the small one orders only changes of keys, as the core always does. */
#define FENCE_MODE_MASK 0xe0U

/* An address vector ends after this many bytes, unless it says that it is extended. */
#define SHORT_ADDRESS   offsetof(struct mlx5_wqe_av, reserved0)
#define ADDRESS_HAS_GRH (1U << 30)

#define COMPLETION_HAS_GRH   (1U << 28)
#define COMPLETION_SOLICITED (1U << 1)

static const struct {
    bool known;
    uint8_t opcode;
} opcodes[UINT8_MAX + 1] = {
    [MLX5_OPCODE_SEND] = {true, IBV_WR_SEND},
    [MLX5_OPCODE_SEND_IMM] = {true, IBV_WR_SEND_WITH_IMM},
    [MLX5_OPCODE_SEND_INVAL] = {true, IBV_WR_SEND_WITH_INV},
    [MLX5_OPCODE_TSO] = {true, IBV_WR_TSO},
    [MLX5_OPCODE_RDMA_WRITE] = {true, IBV_WR_RDMA_WRITE},
    [MLX5_OPCODE_RDMA_WRITE_IMM] = {true, IBV_WR_RDMA_WRITE_WITH_IMM},
    [MLX5_OPCODE_RDMA_READ] = {true, IBV_WR_RDMA_READ},
    [MLX5_OPCODE_ATOMIC_CS] = {true, IBV_WR_ATOMIC_CMP_AND_SWP},
    [MLX5_OPCODE_ATOMIC_FA] = {true, IBV_WR_ATOMIC_FETCH_AND_ADD},
};

/* By the adapter's own code for a static rate. */
static const uint8_t rates[16] = {
    [7] = IBV_RATE_2_5_GBPS, [8] = IBV_RATE_10_GBPS,  [9] = IBV_RATE_30_GBPS,
    [10] = IBV_RATE_5_GBPS,  [11] = IBV_RATE_20_GBPS, [12] = IBV_RATE_40_GBPS,
    [13] = IBV_RATE_60_GBPS, [14] = IBV_RATE_80_GBPS, [15] = IBV_RATE_120_GBPS};

/* Ethernet always has a GRH, and puts its three bits of service level one place up. */
int mlx5_take_address(struct cursor *cursor, struct mlx5_queue_kind kind,
                      struct ibv_ah_attr *address, struct mlx5_wqe_av *av)
{
    *av = (struct mlx5_wqe_av){0};
    if (segment_take(cursor, av, SHORT_ADDRESS, "address") ||
        (be32toh(av->dqp_dct) & MLX5_EXTENDED_UD_AV &&
         segment_take(cursor, av->reserved0, sizeof(*av) - SHORT_ADDRESS, "address")))
        return -EINVAL;
    uint32_t route = be32toh(av->grh_gid_fl);
    *address = (struct ibv_ah_attr){.grh = {.flow_label = route & 0xfffff,
                                            .sgid_index = (uint8_t)(route >> 20),
                                            .hop_limit = av->hop_limit,
                                            .traffic_class = av->tclass},
                                    .dlid = be16toh(av->rlid),
                                    .sl = (uint8_t)((av->stat_rate_sl & 0xf) >> kind.ethernet),
                                    .src_path_bits = av->fl_mlid & 0x7f,
                                    .static_rate = rates[av->stat_rate_sl >> 4],
                                    .is_global = kind.ethernet || route & ADDRESS_HAS_GRH,
                                    .port_num = kind.port};
    memcpy(address->grh.dgid.raw, av->rgid, sizeof(av->rgid));
    return 0;
}

static int parse_datagram(struct cursor *cursor, struct mlx5_queue_kind kind,
                          struct send_work *work)
{
    struct mlx5_wqe_av av;
    if (mlx5_take_address(cursor, kind, &work->address, &av))
        return -EINVAL;
    work->wr.wr.ud.remote_qpn = be32toh(av.dqp_dct) & NUMBER_MASK;
    work->wr.wr.ud.remote_qkey = be32toh(av.key.qkey.qkey);
    return 0;
}

static int parse_xrc(struct cursor *cursor, struct ibv_send_wr *wr)
{
    uint8_t segment[SEGMENT_UNIT];
    if (segment_take(cursor, segment, sizeof(segment), "XRC"))
        return -EINVAL;
    wr->qp_type.xrc.remote_srqn = get_be32(segment) & NUMBER_MASK;
    return 0;
}

/* Steps over `length` bytes that begin `skipped` bytes on, and their padding. */
static int take_bytes(struct cursor *cursor, uint32_t skipped, uint32_t length,
                      struct ibv_sge *bytes)
{
    uint32_t start = cursor->offset + skipped;
    if (start > cursor->length || length > cursor->length - start)
        return refuse(EINVAL, "the %u inline bytes at offset %u pass the request's end at %u",
                      length, start, cursor->length);
    *bytes = (struct ibv_sge){.addr = (uintptr_t)(cursor->bytes + start), .length = length};
    cursor->offset = (uint32_t)align_up(start + length, SEGMENT_UNIT);
    return 0;
}

static int parse_inline(struct cursor *cursor, uint32_t skipped, uint32_t length,
                        struct send_work *work)
{
    if (work->wr.num_sge == WORK_MAX_SGE)
        return refuse(EINVAL, "the request has more than %u data segments", WORK_MAX_SGE);
    if (take_bytes(cursor, skipped, length, &work->sges[work->wr.num_sge]))
        return -EINVAL;
    if (length > 0)
        work->keyless |= UINT64_C(1) << work->wr.num_sge++;
    return 0;
}

/* The frame's first bytes may be in this segment. With TSO they head each frame. */
static int parse_ethernet(struct cursor *cursor, struct send_work *work)
{
    const uint32_t skipped = offsetof(struct mlx5_wqe_eth_seg, inline_hdr_start);
    struct mlx5_wqe_eth_seg segment;
    struct cursor ahead = *cursor;
    if (segment_take(&ahead, &segment, skipped, "Ethernet"))
        return -EINVAL;
    if (segment.cs_flags & (MLX5_ETH_WQE_L3_CSUM | MLX5_ETH_WQE_L4_CSUM))
        work->wr.send_flags |= IBV_SEND_IP_CSUM;
    if (work->wr.opcode != IBV_WR_TSO)
        return parse_inline(cursor, skipped, be16toh(segment.inline_hdr_sz), work);
    struct ibv_sge header = {0};
    if (take_bytes(cursor, skipped, be16toh(segment.inline_hdr_sz), &header))
        return -EINVAL;
    work->wr.tso.hdr = (void *)(uintptr_t)header.addr;
    work->wr.tso.hdr_sz = (uint16_t)header.length;
    work->wr.tso.mss = be16toh(segment.mss);
    return 0;
}

static int parse_data(struct cursor *cursor, struct send_work *work)
{
    while (cursor->offset < cursor->length) {
        uint32_t count = get_be32(cursor->bytes + cursor->offset);
        if (count & SEGMENT_INLINE
                ? parse_inline(cursor, sizeof(count), count & ~SEGMENT_INLINE, work)
                : segment_take_pointer(cursor, work))
            return -EINVAL;
    }
    if (!work->keyless)
        return 0;
    enum ibv_wr_opcode opcode = work->wr.opcode;
    if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
        opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return refuse(EINVAL, "a request that brings data back has an inline segment");
    if (__builtin_popcountll(work->keyless) == work->wr.num_sge) {
        work->wr.send_flags |= IBV_SEND_INLINE;
        work->keyless = 0;
    }
    return 0;
}

static int parse_transport(struct cursor *cursor, struct mlx5_queue_kind kind,
                           struct send_work *work)
{
    switch (kind.type) {
    case IBV_QPT_UD:
        return parse_datagram(cursor, kind, work);
    case IBV_QPT_RAW_PACKET:
        return parse_ethernet(cursor, work);
    case IBV_QPT_XRC_SEND:
        return parse_xrc(cursor, &work->wr) ? -EINVAL : segment_take_remote(cursor, &work->wr);
    default:
        return kind.type == QPT_DC_INITIATOR ? mlx5_parse_dc(cursor, kind, work)
                                             : segment_take_remote(cursor, &work->wr);
    }
}

int mlx5_parse_send(uint32_t length, uint32_t index, struct mlx5_queue_kind kind,
                    struct send_work *work)
{
    struct mlx5_wqe_ctrl_seg control;
    memcpy(&control, work->data, sizeof(control));
    uint8_t opcode = (uint8_t)be32toh(control.opmod_idx_opcode), flags = control.fm_ce_se;
    struct cursor cursor = {work->data, sizeof(control),
                            (be32toh(control.qpn_ds) & MLX5_SIZE_MASK) * SEGMENT_UNIT};
    send_work_init(work, work_id(index, opcode));
    if (cursor.length == 0 || cursor.length > length)
        return refuse(EINVAL, "request %u of the send ring gives its size as %u bytes",
                      (uint16_t)index, cursor.length);

    struct ibv_send_wr *wr = &work->wr;
    wr->send_flags =
        (flags & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
        (flags & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0) |
        ((flags & FENCE_MODE_MASK) > MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE ? IBV_SEND_FENCE : 0);
    work->is_empty = opcode == MLX5_OPCODE_NOP;
    if (work->is_empty)
        return 0;
    if (opcode == MLX5_OPCODE_UMR)
        return mlx5_parse_key_request(&cursor, be32toh(control.imm), work);
    if (!opcodes[opcode].known)
        return refuse(EINVAL, "request %u of the send ring has the opcode %#x, which this QP lacks",
                      (uint16_t)index, opcode);
    wr->opcode = opcodes[opcode].opcode;
    if (wr->opcode == IBV_WR_SEND_WITH_INV)
        wr->invalidate_rkey = be32toh(control.imm);
    else
        wr->imm_data = control.imm;
    return parse_transport(&cursor, kind, work) ? -EINVAL : parse_data(&cursor, work);
}

/* Returns the opcode. */
static uint8_t format_receive(struct mlx5_cqe64 *entry, const struct cqe *cqe)
{
    const struct ibv_wc *wc = &cqe->wc;
    entry->slid = htobe16(wc->slid);
    entry->ml_path = wc->dlid_path_bits;
    entry->flags_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? COMPLETION_HAS_GRH : 0) |
                                (uint32_t)wc->sl << 24 | wc->src_qp);
    if (wc->wc_flags & IBV_WC_IP_CSUM_OK) {
        entry->hds_ip_ext = MLX5_CQE_L2_OK | MLX5_CQE_L3_OK | MLX5_CQE_L4_OK;
        entry->l4_hdr_type_etc = MLX5_CQE_L3_HDR_TYPE_IPV4 << 2;
    }
    /* A flow's tag takes the place of the QP's number. */
    if (cqe->has_flow_tag)
        entry->sop_drop_qpn = htobe32(cqe->flow_tag & NUMBER_MASK);
    if (wc->wc_flags & IBV_WC_WITH_INV) {
        entry->imm_inval_pkey = htobe32(wc->invalidated_rkey);
        return MLX5_CQE_RESP_SEND_INV;
    }
    if (!(wc->wc_flags & IBV_WC_WITH_IMM)) {
        entry->imm_inval_pkey = htobe32(wc->pkey_index);
        return MLX5_CQE_RESP_SEND;
    }
    entry->imm_inval_pkey = wc->imm_data;
    return wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? MLX5_CQE_RESP_WR_IMM : MLX5_CQE_RESP_SEND_IMM;
}

void mlx5_format_completion(struct mlx5_cqe64 *entry, const struct cqe *cqe, uint32_t user_index)
{
    const struct ibv_wc *wc = &cqe->wc;
    uint32_t request_opcode = cqe->is_send ? (uint32_t)(wc->wr_id >> 32) : 0;
    *entry = (struct mlx5_cqe64){.srqn_uidx = htobe32(user_index),
                                 .sop_drop_qpn = htobe32(request_opcode << 24 | wc->qp_num),
                                 .wqe_counter = htobe16((uint16_t)wc->wr_id)};
    uint8_t opcode;
    if (likely(wc->status == IBV_WC_SUCCESS)) {
        entry->byte_cnt = htobe32(wc->byte_len);
        entry->timestamp = htobe64(cqe->timestamp);
        opcode = cqe->is_send ? MLX5_CQE_REQ : format_receive(entry, cqe);
    } else {
        uint8_t *bytes = (uint8_t *)entry;
        bytes[offsetof(struct mlx5_err_cqe, vendor_err_synd)] = (uint8_t)wc->vendor_err;
        bytes[offsetof(struct mlx5_err_cqe, syndrome)] = syndrome_of(wc->status);
        opcode = cqe->is_send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR;
    }
    entry->op_own = (uint8_t)(opcode << 4 | (cqe->solicited ? COMPLETION_SOLICITED : 0));
}
