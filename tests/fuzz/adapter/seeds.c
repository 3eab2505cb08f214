/* Each operation of each service, as a provider writes it, played to the adapter as it is kept. */
#include <endian.h>

#include "driving.h"
#include "frontend/uverbs/mlx4/format.h"
#include "frontend/uverbs/mlx5/format.h"
#include "frontend/uverbs/pvrdma/format.h"
#include "frontend/uverbs/qedr/format.h"
#include "process/mlx5.h"

#define LENGTH 8

struct entry {
    uint8_t bytes[256];
    size_t size;
};

/* Where requests and receives have the adapter write. */
static struct aim {
    uint64_t local, remote;
    uint32_t lkey, rkey;
} aim;

#define ADD(entry, type, ...) add(entry, BYTES_OF(((struct type){__VA_ARGS__})))

static void add(struct entry *entry, struct bytes bytes)
{
    memcpy(entry->bytes + entry->size, bytes.data, bytes.size);
    entry->size += bytes.size;
}

static void play(uint8_t kind, uint8_t target, uint8_t option, const struct entry *entry)
{
    const struct move move = {kind, target, option,
                              entry ? (struct bytes){entry->bytes, entry->size} : NO_BYTES};
    moves_record(&move);
    driving_take(&move);
}

static void post_receive(uint8_t side)
{
    struct entry entry = {0};
    if (provider.qedr) {
        if (provider.shared.count)
            ADD(&entry, qedr_shared_receive, .count = 1);
        ADD(&entry, qedr_scatter, htole64(aim.local), htole32(REGION_SIZE / 4),
            htole32(aim.lkey | (uint32_t)!provider.shared.count << QEDR_COUNT_SHIFT));
    } else if (provider.pvrdma) {
        ADD(&entry, pvrdma_rq_wqe_hdr, 1, 1, 0);
        ADD(&entry, pvrdma_sge, aim.local, REGION_SIZE / 4, aim.lkey);
    } else {
        if (provider.shared.count)
            ADD(&entry, mlx4_wqe_srq_next_seg,
                .next_wqe_index = htobe16((uint16_t)(provider.shared.position + 1)));
        ADD(&entry, mlx4_wqe_data_seg, htobe32(REGION_SIZE / 4), htobe32(aim.lkey),
            htobe64(aim.local));
        ADD(&entry, mlx4_wqe_data_seg, .lkey = htobe32(MLX4_INVALID_LKEY));
    }
    play(RECEIVE, side, BY_CALL, &entry);
}

static struct entry pvrdma_request(uint32_t opcode, bool is_inline)
{
    const struct port *port = process.hca->devices[0].ports;
    struct pvrdma_sq_wqe_hdr header = {
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE | IBV_SEND_SOLICITED : 0)};
    if (provider.type == IBV_QPT_UD) {
        header.wr.ud.remote_qpn = provider.qps[1].qpn;
        header.wr.ud.remote_qkey = PROVIDER_QKEY;
        header.wr.ud.av =
            (struct pvrdma_av){1U << 24 | provider.pd, .src_path_bits = 0x80, .hop_limit = 1};
        memcpy(header.wr.ud.av.dgid, &port->gids[0].gid, sizeof(header.wr.ud.av.dgid));
    } else if (opcode >= PVRDMA_WR_ATOMIC_CMP_AND_SWP) {
        header.wr.atomic.remote_addr = aim.remote;
        header.wr.atomic.rkey = aim.rkey;
    } else {
        header.wr.rdma.remote_addr = aim.remote;
        header.wr.rdma.rkey = aim.rkey;
    }
    struct entry entry = {0};
    add(&entry, BYTES_OF(header));
    if (opcode < PVRDMA_WR_RDMA_READ)
        ADD(&entry, pvrdma_sge, READABLE_MEMORY, LENGTH, provider.readable.lkey);
    else
        ADD(&entry, pvrdma_sge, aim.local, LENGTH, aim.lkey);
    return entry;
}

static void add_mlx4_address(struct entry *entry)
{
    const struct port *port = process.hca->devices[0].ports;
    struct mlx4_wqe_datagram_seg segment = {.av = {htobe32(1U << 24 | provider.pd), .g_slid = 0x80,
                                                   .dlid = htobe16(port->lid), .hop_limit = 1},
                                            .dqpn = htobe32(provider.qps[1].qpn),
                                            .qkey = htobe32(PROVIDER_QKEY)};
    memcpy(segment.av.dgid, &port->gids[0].gid, sizeof(segment.av.dgid));
    add(entry, BYTES_OF(segment));
}

/* On mlx5 too, which has the same segments after its address. */
static void add_mlx4_data(struct entry *entry, uint32_t opcode, bool is_inline)
{
    bool is_atomic = opcode == MLX4_OPCODE_ATOMIC_CS || opcode == MLX4_OPCODE_ATOMIC_FA;
    bool reads = is_atomic || opcode == MLX4_OPCODE_RDMA_READ;
    if (provider.type == IBV_QPT_UD && !provider.mlx5)
        add_mlx4_address(entry);
    else if (reads || opcode == MLX4_OPCODE_RDMA_WRITE || opcode == MLX4_OPCODE_RDMA_WRITE_IMM)
        ADD(entry, mlx4_wqe_raddr_seg, htobe64(aim.remote), htobe32(aim.rkey), 0);
    if (is_atomic)
        ADD(entry, mlx4_wqe_atomic_seg, htobe64(1), 0);
    if (reads)
        ADD(entry, mlx4_wqe_data_seg, htobe32(LENGTH), htobe32(aim.lkey), htobe64(aim.local));
    else if (is_inline)
        ADD(entry, mlx4_wqe_data_seg, .byte_count = htobe32(MLX4_INLINE_SEG | LENGTH));
    else
        ADD(entry, mlx4_wqe_data_seg, htobe32(LENGTH), htobe32(provider.readable.lkey),
            htobe64(READABLE_MEMORY));
}

/* `variant` chooses inline data, or the window of type 1. */
static struct entry mlx4_request(uint32_t opcode, bool variant)
{
    struct entry entry = {.size = sizeof(struct mlx4_wqe_ctrl_seg)};
    uint32_t window = provider.windows[!variant].rkey;
    if (opcode == MLX4_OPCODE_BIND_MW)
        ADD(&entry, mlx4_wqe_bind_seg, htobe32(MLX4_WQE_MW_REMOTE_READ | MLX4_WQE_MW_REMOTE_WRITE),
            htobe32(variant ? 0 : MLX4_WQE_BIND_TYPE_2), htobe32(window), htobe32(aim.lkey),
            htobe64(aim.remote), htobe64(LENGTH));
    else if (opcode == MLX4_OPCODE_LOCAL_INVAL)
        ADD(&entry, mlx4_wqe_local_inval_seg, .mem_key = htobe32(window));
    else if (opcode != MLX4_OPCODE_NOP)
        add_mlx4_data(&entry, opcode, variant);
    uint32_t flags = MLX4_WQE_CTRL_CQ_UPDATE | (variant ? MLX4_WQE_CTRL_SOLICIT : 0);
    const struct mlx4_wqe_ctrl_seg control = {.owner_opcode = htobe32(opcode),
                                              .fence_size = (uint8_t)(entry.size / SEGMENT_UNIT),
                                              .srcrb_flags =
                                                  htobe32(provider.srq.srqn << 8 | flags),
                                              .imm = htobe32(window)};
    memcpy(entry.bytes, &control, sizeof(control));
    return entry;
}

static void add_mlx5_address(struct entry *entry)
{
    const struct port *port = process.hca->devices[0].ports;
    struct mlx5_wqe_av av = {.key.dc_key = htobe64(MLX5_DC_KEY),
                             .dqp_dct = htobe32(provider.qps[1].qpn | MLX5_EXTENDED_UD_AV),
                             .rlid = htobe16(port->lid),
                             .hop_limit = 1};
    if (provider.type == IBV_QPT_UD)
        av.key.qkey.qkey = htobe32(PROVIDER_QKEY);
    memcpy(av.rgid, &port->gids[0].gid, sizeof(av.rgid));
    add(entry, BYTES_OF(av));
}

/* The start of a UMR request, which gives `key` that many entries, or with 0 frees it. */
static void add_mlx5_key_change(struct entry *entry, uint32_t key, bool of_qp, uint16_t count,
                                uint64_t address, uint32_t length)
{
    uint64_t mask = MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY |
                    MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
                    MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
                    MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
                    MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE;
    bool indirect = key == driving_indirect_key;
    ADD(entry, mlx5_wqe_umr_ctrl_seg, .flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE,
        .klm_octowords = htobe16(count),
        .mkey_mask = htobe64(mask | (of_qp ? MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN : 0)));
    ADD(entry, mlx5_wqe_mkey_context_seg, .free = count ? 0 : MLX5_WQE_MKEY_CONTEXT_FREE,
        .access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ |
                        MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE |
                        (indirect ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE : 0),
        .qpn_mkey = htobe32(key & KEY_TAG_MASK), .start_addr = htobe64(address),
        .len = htobe64(length));
}

static struct entry finish_mlx5_request(struct entry entry, uint32_t opcode, uint8_t flags,
                                        uint32_t key)
{
    const struct mlx5_wqe_ctrl_seg control = {.opmod_idx_opcode = htobe32(opcode),
                                              .qpn_ds =
                                                  htobe32((uint32_t)entry.size / SEGMENT_UNIT),
                                              .fm_ce_se = MLX5_WQE_CTRL_CQ_UPDATE | flags,
                                              .imm = htobe32(key)};
    memcpy(entry.bytes, &control, sizeof(control));
    return entry;
}

/* As mlx4_request, whose opcodes are the same but for the two that are UMR requests here. */
static struct entry mlx5_request(uint32_t opcode, bool variant)
{
    struct entry entry = {.size = sizeof(struct mlx5_wqe_ctrl_seg)};
    uint32_t window = provider.windows[!variant].rkey;
    bool binds = opcode == MLX4_OPCODE_BIND_MW;
    if (binds || opcode == MLX4_OPCODE_LOCAL_INVAL) {
        add_mlx5_key_change(&entry, window, !variant, binds, aim.remote, LENGTH);
        ADD(&entry, mlx5_wqe_umr_klm_seg, htobe32(LENGTH), htobe32(aim.lkey), htobe64(aim.remote));
        opcode = MLX5_OPCODE_UMR;
    } else if (opcode != MLX5_OPCODE_NOP) {
        if (provider.type == IBV_QPT_UD || provider.type == IBV_QPT_DRIVER)
            add_mlx5_address(&entry);
        if (provider.type == IBV_QPT_XRC_SEND)
            add(&entry, BYTES_OF(((uint32_t[4]){htobe32(provider.srq.srqn)})));
        add_mlx4_data(&entry, opcode, variant);
    }
    return finish_mlx5_request(entry, opcode, variant ? MLX5_WQE_CTRL_SOLICITED : 0, window);
}

static struct entry qedr_request(uint32_t opcode, bool is_inline)
{
    bool is_atomic = opcode >= QEDR_COMPARE_SWAP, reads = opcode >= QEDR_READ;
    struct entry entry = {0};
    ADD(&entry, qedr_send, .length = htole32(LENGTH), .srq_number = htole32(provider.srq.srqn),
        .opcode = (uint8_t)opcode,
        .flags = QEDR_SIGNALED | (is_inline && !reads ? QEDR_INLINE | QEDR_SOLICITED : 0),
        .elements = 3 + is_atomic, .remote_address = htole64(aim.remote),
        .rkey = htole32(aim.rkey));
    if (is_atomic)
        ADD(&entry, qedr_operands, 0, htole64(1));
    ADD(&entry, qedr_gather, htole32(LENGTH),
        htole32((uint32_t)(reads ? aim.local : READABLE_MEMORY)), 0,
        htole32(reads ? aim.lkey : provider.readable.lkey));
    return entry;
}

static void request(uint8_t side, uint32_t opcode, bool variant, uint8_t notice)
{
    const struct entry entry = provider.qedr     ? qedr_request(opcode, variant)
                               : provider.mlx5   ? mlx5_request(opcode, variant)
                               : provider.pvrdma ? pvrdma_request(opcode, variant)
                                                 : mlx4_request(opcode, variant);
    play(SEND, side, notice, &entry);
    if (notice != BY_CALL)
        play(WAIT, 0, 2, NULL);
}

static void begin(uint32_t options)
{
    moves_begin(options);
    driving_start(options);
    aim = (struct aim){OPEN_MEMORY, OPEN_MEMORY + REGION_SIZE / 2, provider.open.lkey,
                       provider.open.rkey};
}

static void end(void)
{
    driving_stop();
    moves_keep();
}

static void seed_operation(uint32_t options, uint32_t opcode)
{
    begin(options);
    if (!provider.pvrdma && (opcode == MLX4_OPCODE_LOCAL_INVAL || opcode == MLX4_OPCODE_SEND_INVAL))
        request(opcode == MLX4_OPCODE_SEND_INVAL, MLX4_OPCODE_BIND_MW, false, BY_CALL);
    for (int variant = 0; variant < 2; variant++) {
        post_receive(1);
        request(0, opcode, variant, variant && !provider.pvrdma ? BY_DOORBELL : BY_CALL);
    }
    fuzz_require(driving_completions() >= 2);
    end();
}

enum trespass {
    READ_ONLY,
    PAST_THE_END,
    DEREGISTERED,
    TRESPASSES
};

static void seed_trespass(uint32_t options, uint32_t opcode, enum trespass trespass)
{
    begin(options);
    if (trespass == READ_ONLY)
        aim = (struct aim){READABLE_MEMORY + LENGTH / 2, READABLE_MEMORY + LENGTH,
                           provider.readable.lkey, provider.readable.rkey};
    if (trespass == PAST_THE_END)
        aim.local = aim.remote = OPEN_MEMORY + REGION_SIZE - LENGTH / 2;
    post_receive(1);
    if (trespass == DEREGISTERED)
        play(DEREGISTER, 0, 0, NULL);
    request(0, opcode, false, BY_CALL);
    fuzz_require(driving_completions() > 0);
    end();
}

static void seed_trespasses(void)
{
    static const uint32_t opcodes[] = {MLX4_OPCODE_SEND, MLX4_OPCODE_RDMA_WRITE,
                                       MLX4_OPCODE_RDMA_READ, MLX4_OPCODE_ATOMIC_FA};
    for (enum trespass trespass = 0; trespass < TRESPASSES; trespass++) {
        seed_trespass(PVRDMA, PVRDMA_WR_SEND, trespass);
        for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
            seed_trespass(MLX4_VERSION_4, opcodes[i], trespass);
            seed_trespass(MLX5 | DYNAMIC, opcodes[i], trespass);
        }
    }
}

/* Laps of every ring, with events, a resize, a flush and a new start. */
static void seed_life(uint32_t options)
{
    begin(options);
    uint32_t opcode = provider.pvrdma ? PVRDMA_WR_SEND : MLX4_OPCODE_SEND;
    for (uint8_t turn = 0; turn < 9; turn++) {
        post_receive(1);
        play(ARM, turn, turn / 2 % 2, NULL);
        request(0, opcode, turn % 2, provider.pvrdma ? BY_CALL : turn % NOT_AT_ALL);
        if (turn == 4)
            play(RESIZE, 0, 7, NULL);
        play(CONSUME, 0, 0, NULL);
    }
    fuzz_require(driving_completions() == 2 * 9);
    post_receive(1);
    play(MODIFY, 1, IBV_QPS_ERR, NULL);
    play(RECONNECT, 1, 0, NULL);
    play(SCRIBBLE, 0, SCRIBBLE_ON_RECORD, &(struct entry){.size = sizeof(uint64_t)});
    play(DEREGISTER, 0, 0, NULL);
    play(DESTROY, 1, 0, NULL);
    request(0, opcode, false, BY_CALL);
    play(WAIT, 0, 7, NULL);
    end();
}

/* The key gets a list or a pattern of two entries, and is then both ends of each operation. */
static void seed_indirect_key(uint32_t options, bool pattern)
{
    begin(options);
    struct entry entry = {.size = sizeof(struct mlx5_wqe_ctrl_seg)};
    const uint32_t key = driving_indirect_key, piece = LENGTH / 2, repeats = pattern ? 4 : 1;
    add_mlx5_key_change(&entry, key, false, 4, 0, 2 * piece * repeats);
    if (pattern)
        ADD(&entry, mlx5_wqe_umr_repeat_block_seg, .byte_count = htobe32(2 * piece),
            .op = htobe32(0x400), .repeat_count = htobe32(repeats), .num_ent = htobe16(2));
    for (int i = 0; i < 2; i++) {
        uint64_t address = htobe64(i ? aim.local : aim.remote);
        if (pattern)
            ADD(&entry, mlx5_wqe_umr_repeat_ent_seg, htobe16(2 * piece), htobe16(piece),
                htobe32(aim.lkey), address);
        else
            ADD(&entry, mlx5_wqe_umr_klm_seg, htobe32(piece), htobe32(aim.lkey), address);
    }
    entry = finish_mlx5_request(entry, MLX5_OPCODE_UMR, 0, key);
    play(SEND, 0, BY_CALL, &entry);
    aim = (struct aim){0, 0, key, key};
    post_receive(1);
    request(0, MLX5_OPCODE_RDMA_WRITE, false, BY_CALL);
    request(0, MLX5_OPCODE_RDMA_READ, false, BY_CALL);
    request(0, MLX5_OPCODE_SEND, false, BY_CALL);
    fuzz_require(*(const uint8_t *)arena_at(OPEN_MEMORY) == 'R');
    end();
}

/* Its rings are a page long, so a flush of what the doorbell claims takes them round. */
static void seed_qedr(uint32_t options)
{
    for (uint32_t opcode = 0; opcode < QEDR_OPCODES; opcode++) {
        begin(options);
        for (int variant = 0; variant < 2; variant++) {
            post_receive(1);
            play(ARM, 0, BY_CALL, NULL);
            request(0, opcode, variant, BY_CALL);
        }
        fuzz_require(driving_completions() >= 2);
        play(MODIFY, 0, IBV_QPS_ERR, NULL);
        for (uint8_t lap = 0; opcode == QEDR_SEND && lap < 3; lap++) {
            play(CONSUME, 0, 1, NULL);
            play(SCRIBBLE, 2, SCRIBBLE_ON_RECORD, &(struct entry){{(uint8_t)(60 * lap + 60)}, 1});
            play(MODIFY, 0, IBV_QPS_ERR, NULL);
        }
        play(opcode % 2 ? DESTROY : RECONNECT, opcode / 2 % 2, 0, NULL);
        end();
    }
}

void fuzz_seed(void)
{
    static const uint32_t mellanox_choices[] = {
        MLX4_VERSION_4 | RELIABLE | BLOCKS_OF_128 | INFINIBAND,
        MLX4_VERSION_3 | RELIABLE | SHARED_RECEIVES | LOW_LIMITS,
        MLX4_VERSION_4 | DATAGRAMS | BLOCKS_OF_128 | TIMESTAMPS,
        MLX4_VERSION_2 | DATAGRAMS | BLOCKS_OF_256 | INFINIBAND | SHARED_RECEIVES,
        MLX4_VERSION_2 | UNRELIABLE,
        MLX4_VERSION_4 | EXTENDED,
        MLX5 | RELIABLE | BLOCKS_OF_128,
        MLX5 | DATAGRAMS | INFINIBAND | SHARED_RECEIVES,
        MLX5 | EXTENDED,
        MLX5 | DYNAMIC};
    static const uint32_t mlx4_opcodes[] = {MLX4_OPCODE_SEND_IMM,   MLX4_OPCODE_NOP,
                                            MLX4_OPCODE_RDMA_WRITE, MLX4_OPCODE_RDMA_WRITE_IMM,
                                            MLX4_OPCODE_RDMA_READ,  MLX4_OPCODE_ATOMIC_CS,
                                            MLX4_OPCODE_ATOMIC_FA,  MLX4_OPCODE_SEND_INVAL,
                                            MLX4_OPCODE_BIND_MW,    MLX4_OPCODE_LOCAL_INVAL};
    static const uint32_t pvrdma_choices[] = {PVRDMA | RELIABLE, PVRDMA | DATAGRAMS,
                                              PVRDMA | RELIABLE | SHARED_RECEIVES | LOW_LIMITS};
    seed_trespasses();
    seed_indirect_key(MLX5 | RELIABLE, true);
    seed_indirect_key(MLX5 | DYNAMIC | INFINIBAND, false);
    seed_qedr(QEDR | RELIABLE);
    seed_qedr(QEDR | RELIABLE | SHARED_RECEIVES | LOW_LIMITS);
    seed_qedr(QEDR | EXTENDED);
    for (size_t i = 0; i < ARRAY_SIZE(mellanox_choices); i++) {
        seed_life(mellanox_choices[i]);
        for (size_t j = 0; j < (mellanox_choices[i] & SERVICE_MASK ? 3 : ARRAY_SIZE(mlx4_opcodes));
             j++)
            seed_operation(mellanox_choices[i], mlx4_opcodes[j]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(pvrdma_choices); i++) {
        seed_life(pvrdma_choices[i]);
        for (uint32_t opcode = 0; opcode <= PVRDMA_WR_ATOMIC_FETCH_AND_ADD; opcode++)
            seed_operation(pvrdma_choices[i], opcode);
    }
}
