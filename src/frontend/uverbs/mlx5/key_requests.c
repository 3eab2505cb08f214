/* UMR requests, each of which rewrites some fields of a key. They bind and invalidate windows, and
 * give indirect keys their lists and patterns. */
#include <errno.h>

#include "frontend/uverbs/mlx5/format.h"

/* Where an entry of a list has its lkey, the header of a pattern has this. */
#define PATTERN_MARK 0x400U

static const struct {
    uint64_t mask;
    uint8_t flag;
    uint32_t access;
} rights[] = {
    {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE,
     IBV_ACCESS_LOCAL_WRITE},
    {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ,
     IBV_ACCESS_REMOTE_READ},
    {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE,
     MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE},
    {MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC,
     IBV_ACCESS_REMOTE_ATOMIC},
};

static int parse_pattern(struct cursor *cursor, struct key_layout *layout)
{
    struct mlx5_wqe_umr_repeat_block_seg header;
    if (segment_take(cursor, &header, sizeof(header), "pattern"))
        return -EINVAL;
    layout->repeats = be32toh(header.repeat_count);
    while (layout->count < be16toh(header.num_ent)) {
        struct mlx5_wqe_umr_repeat_ent_seg entry;
        if (segment_take(cursor, &entry, sizeof(entry), "pattern"))
            return -EINVAL;
        layout->pieces[layout->count++] =
            (struct key_piece){be64toh(entry.va), be32toh(entry.memkey), be16toh(entry.byte_count),
                               be16toh(entry.stride)};
    }
    return 0;
}

/* A list is padded with empty entries, and the padding may hold anything once it is long enough. */
static int parse_layout(struct cursor *cursor, uint32_t count, struct key_change *change)
{
    _Static_assert(MLX5_MAX_WQE / SEGMENT_UNIT <= MAX_KEY_PIECES, "a request's entries must fit");
    struct key_layout *layout = &change->layout;
    uint64_t total = 0;
    for (uint32_t i = 0; i < count && (!change->sets_length || total < change->length); i++) {
        struct mlx5_wqe_umr_klm_seg entry;
        struct cursor before = *cursor;
        if (segment_take(cursor, &entry, sizeof(entry), "list"))
            return -EINVAL;
        if (i == 0 && be32toh(entry.mkey) == PATTERN_MARK)
            return parse_pattern(&before, layout);
        uint32_t length = be32toh(entry.byte_count);
        if (length > 0)
            layout->pieces[layout->count++] =
                (struct key_piece){be64toh(entry.address), be32toh(entry.mkey), length, 0};
        total += length;
    }
    return 0;
}

static void parse_fields(const struct mlx5_wqe_umr_ctrl_seg *control,
                         const struct mlx5_wqe_mkey_context_seg *fields, struct key_change *change)
{
    uint64_t mask = be64toh(control->mkey_mask);
    change->tag = (uint8_t)be32toh(fields->qpn_mkey);
    change->sets_tag = mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY;
    change->sets_iova = mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR;
    change->sets_length = mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN;
    change->needs_free = control->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE;
    change->iova = be64toh(fields->start_addr);
    change->length = be64toh(fields->len);
    change->access = change->access_mask = 0;
    for (size_t i = 0; i < ARRAY_SIZE(rights); i++) {
        change->access_mask |= mask & rights[i].mask ? rights[i].access : 0;
        change->access |= fields->access_flags & rights[i].flag ? rights[i].access : 0;
    }
    change->layout.repeats = 1;
    change->layout.count = 0;
}

int mlx5_parse_key_request(struct cursor *cursor, uint32_t key, struct send_work *work)
{
    struct mlx5_wqe_umr_ctrl_seg control;
    struct mlx5_wqe_mkey_context_seg fields;
    work->wr.opcode = IBV_WR_BIND_MW;
    if (segment_take(cursor, &control, sizeof(control), "UMR control") ||
        segment_take(cursor, &fields, sizeof(fields), "key context"))
        return -EINVAL;
    uint64_t mask = be64toh(control.mkey_mask);
    work->window_type = mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
    work->change.key = key;
    parse_fields(&control, &fields, &work->change);

    /* A type 1 window is freed by a bind of no bytes, and all else by an invalidation. */
    if (mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE && fields.free & MLX5_WQE_MKEY_CONTEXT_FREE) {
        if (work->window_type == IBV_MW_TYPE_1 && work->change.sets_tag)
            return mlx5_change_to_bind(work);
        work->wr.opcode = IBV_WR_LOCAL_INV;
        work->wr.invalidate_rkey = key;
        return 0;
    }
    if (mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_BSF_ENABLE)
        return refuse(EINVAL, "the adapter has no keys that sign or encrypt");
    uint32_t count = be16toh(control.klm_octowords);
    if (count > 0 && !(control.flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE))
        return refuse(EINVAL, "the adapter takes a key's entries only inline");
    if (control.flags & MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET && control.translation_offset)
        return refuse(EINVAL, "the adapter changes a key's entries only from the first");
    work->changes_key = true;
    return parse_layout(cursor, count, &work->change);
}

int mlx5_change_to_bind(struct send_work *work)
{
    const struct key_change *change = &work->change;
    const struct key_piece *piece = change->layout.pieces;
    struct ibv_mw_bind_info *info = &work->wr.bind_mw.bind_info;
    work->changes_key = false;
    work->wr.bind_mw.rkey = (change->key & ~KEY_TAG_MASK) | change->tag;
    *info = (struct ibv_mw_bind_info){0};
    if (change->layout.count == 0)
        return 0;
    if (change->layout.count > 1 || change->layout.repeats != 1 ||
        (change->iova && change->iova != piece->address))
        return refuse(EINVAL, "a window has one entry, and begins at its address or at 0");
    work->region_key = piece->lkey;
    info->addr = piece->address;
    info->length = min_u64(piece->length, change->length);
    info->mw_access_flags =
        change->access | (change->iova != piece->address ? IBV_ACCESS_ZERO_BASED : 0);
    return 0;
}
