/* Seeds: a provider makes its objects, and then queries, changes and destroys them. */
#include <fcntl.h>
#include <rdma/mlx4-abi.h>
#include <rdma/mlx5-abi.h>

#include "calls.h"
#include "process/mlx5.h"

static void record(struct bytes command)
{
    moves_record(&(struct move){WRITE, .body = command});
}

static void query(void)
{
    const struct ib_uverbs_ex_query_device request = {0};
    PLAIN(QUERY_DEVICE, query_device, ANSWER);
    provider_command(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE,
                     BYTES_OF(request), NO_BYTES);
    PLAIN(QUERY_PORT, query_port, ANSWER, .port_num = 1);
    PLAIN(QUERY_QP, query_qp, ANSWER, provider.qps[0].qp_handle, 0);
    PLAIN(QUERY_SRQ, query_srq, ANSWER, provider.srq.srq_handle, 0);
}

static void change(void)
{
    const struct ib_uverbs_resize_cq resize = {ANSWER, provider.cq, 7};
    const struct mlx4_ib_resize_cq ring = {SPARE_RING};
    const struct ib_uverbs_attach_mcast group = {
        {0xff, 0x12}, provider.qps[0].qp_handle, 0xc000, 0};
    provider_command(IB_USER_VERBS_CMD_RESIZE_CQ, BYTES_OF(resize), BYTES_OF(ring));
    PLAIN(REREG_MR, rereg_mr, ANSWER, provider.open.mr_handle, IBV_REREG_MR_FLAGS_SUPPORTED,
          OPEN_MEMORY, 64, 0, provider.pd, IBV_ACCESS_LOCAL_WRITE);
    PLAIN(MODIFY_SRQ, modify_srq, provider.srq.srq_handle, IBV_SRQ_LIMIT, 0, 1);
    provider_command(IB_USER_VERBS_CMD_ATTACH_MCAST, BYTES_OF(group), NO_BYTES);
    provider_command(IB_USER_VERBS_CMD_DETACH_MCAST, BYTES_OF(group), NO_BYTES);
    PLAIN(OPEN_QP, open_qp, ANSWER, 5, provider.xrcd, provider.qps[1].qpn,
          .qp_type = IBV_QPT_XRC_RECV);
    PLAIN(OPEN_XRCD, open_xrcd, ANSWER, (uint32_t)provider.file->fd, O_CREAT);
}

static void destroy(void)
{
    if (provider.mlx5 && calls_play(IOCTL, 0, UVERBS_METHOD, mlx5_key_creation()) == 0)
        fuzz_require(
            calls_play(IOCTL, 0, UVERBS_METHOD, mlx5_key_destruction(mlx5_made_handle())) == 0);
    for (int side = 0; side < 2; side++) {
        provider_set_state(side, IBV_QPS_SQD);
        calls_play(READ, 1 + side, 0, BYTES(sizeof(struct ib_uverbs_async_event_desc)));
        PLAIN(DESTROY_QP, destroy_qp, ANSWER, provider.qps[side].qp_handle, 0);
        PLAIN(DEALLOC_MW, dealloc_mw, .mw_handle = provider.windows[side].mw_handle);
    }
    PLAIN(DESTROY_SRQ, destroy_srq, ANSWER, provider.srq.srq_handle, 0);
    PLAIN(CLOSE_XRCD, close_xrcd, provider.xrcd);
    calls_play(CLOSE, 2, 0, NO_BYTES);
    PLAIN(DESTROY_CQ, destroy_cq, ANSWER, provider.cq, 0);
    PLAIN(DEREG_MR, dereg_mr, provider.open.mr_handle);
    PLAIN(DEREG_MR, dereg_mr, provider.readable.mr_handle);
    PLAIN(DEALLOC_PD, dealloc_pd, provider.pd);
    fuzz_require(provider.result > 0);
}

/* Returns the handle of what it has made. */
static uint32_t extended(uint32_t number, struct bytes request, struct bytes for_driver,
                         size_t word)
{
    const uint32_t *answer =
        provider_command(IB_USER_VERBS_CMD_FLAG_EXTENDED | number, request, for_driver);
    fuzz_require(provider.result > 0);
    return answer[word];
}

static uint32_t make_hashing_qp(uint32_t table)
{
    const struct ib_uverbs_ex_create_qp qp = {.pd_handle = provider.pd,
                                              .qp_type = IBV_QPT_RAW_PACKET,
                                              .comp_mask = IB_UVERBS_CREATE_QP_MASK_IND_TABLE,
                                              .rwq_ind_tbl_handle = table};
    const struct mlx4_ib_create_qp_rss mlx4 = {.rx_hash_fields_mask = IBV_RX_HASH_SRC_IPV4,
                                               .rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ};
    const struct mlx5_ib_create_qp_rss mlx5 = {.rx_hash_fields_mask = IBV_RX_HASH_SRC_IPV4,
                                               .rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
                                               .rx_key_len = 40};
    return extended(IB_USER_VERBS_EX_CMD_CREATE_QP, BYTES_OF(qp),
                    provider.mlx5 ? BYTES_OF(mlx5) : BYTES_OF(mlx4), 0);
}

static void steer_to(uint32_t qp)
{
    const struct ib_uverbs_flow_spec_eth ethernet = {.type = IBV_FLOW_SPEC_ETH,
                                                     .size = sizeof(ethernet)};
    const struct ib_uverbs_flow_spec_action_tag tag = {.type = IBV_FLOW_SPEC_ACTION_TAG,
                                                       .size = sizeof(tag)};
    struct ib_uverbs_create_flow flow = {.qp_handle = qp};
    flow.flow_attr.size = (uint16_t)(sizeof(ethernet) + provider.mlx5 * sizeof(tag));
    flow.flow_attr.num_of_specs = 1 + provider.mlx5;
    flow.flow_attr.port = 1;
    uint8_t request[sizeof(flow) + sizeof(ethernet) + sizeof(tag)];
    memcpy(mempcpy(mempcpy(request, &flow, sizeof(flow)), &ethernet, sizeof(ethernet)), &tag,
           sizeof(tag));
    const struct ib_uverbs_destroy_flow made = {
        .flow_handle = extended(IB_USER_VERBS_EX_CMD_CREATE_FLOW, BYTES_OF(request), NO_BYTES, 1)};
    extended(IB_USER_VERBS_EX_CMD_DESTROY_FLOW, BYTES_OF(made), NO_BYTES, 0);
}

/* A work queue, a table of it, a QP that hashes over that, and a flow to the QP. */
static void spread(void)
{
    const struct ib_uverbs_ex_create_wq queue = {
        .pd_handle = provider.pd, .cq_handle = provider.cq, .max_wr = 4, .max_sge = 1};
    const struct mlx4_ib_create_wq mlx4 = {.buf_addr = SPARE_RING, .db_addr = SPARE_RING + 512};
    const struct mlx5_ib_create_wq mlx5 = {
        .buf_addr = SPARE_RING, .db_addr = SPARE_RING + 512, .rq_wqe_count = 4, .rq_wqe_shift = 4};
    uint32_t wq = extended(IB_USER_VERBS_EX_CMD_CREATE_WQ, BYTES_OF(queue),
                           provider.mlx5 ? BYTES_OF(mlx5) : BYTES_OF(mlx4), 2);
    const struct ib_uverbs_ex_modify_wq ready = {IBV_WQ_ATTR_STATE, wq, .wq_state = IBV_WQS_RDY};
    extended(IB_USER_VERBS_EX_CMD_MODIFY_WQ, BYTES_OF(ready), NO_BYTES, 0);
    const uint32_t list[] = {0, 0, wq, 0};
    uint32_t table = extended(IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, BYTES_OF(list), NO_BYTES, 2);
    uint32_t qp = make_hashing_qp(table);
    steer_to(qp);
    PLAIN(DESTROY_QP, destroy_qp, ANSWER, qp, 0);
    const uint32_t ends[][2] = {{0, table}, {0, wq}};
    extended(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL, BYTES_OF(ends[0]), NO_BYTES, 0);
    extended(IB_USER_VERBS_EX_CMD_DESTROY_WQ, BYTES_OF(ends[1]), NO_BYTES, 0);
}

static void call_method(struct bytes call)
{
    fuzz_require(calls_play(IOCTL, 0, UVERBS_METHOD, call) == 0);
}

/* What only libmlx5 asks of its driver. */
static void use_memory_and_addresses(void)
{
    call_method(mlx5_port_query());
    call_method(mlx5_memory_allocation());
    uint32_t memory = mlx5_made_handle();
    /* This fails at its last step, since only the arena can be pinned here. */
    calls_play(IOCTL, 0, UVERBS_METHOD, mlx5_memory_registration(memory));
    call_method(mlx5_memory_release(memory));
    calls_play(IOCTL, 0, UVERBS_METHOD, mlx5_advice());
    const uint32_t *made = PLAIN(CREATE_AH, create_ah, ANSWER, .pd_handle = provider.pd,
                                 .attr = {.dlid = 4, .port_num = 1});
    PLAIN(DESTROY_AH, destroy_ah, *made);
    fuzz_require(provider.result > 0);
}

static void seed(uint32_t choice, void (*sequel)(void))
{
    calls_begin(choice);
    fuzz_require(calls_play(OPEN, UVERBS, 0, NO_BYTES) == 0);
    provider_start(process.files, choice);
    sequel();
    calls_end();
}

void seed_uverbs(void)
{
    static const uint32_t choices[] = {MLX4_VERSION_4 | RELIABLE | INFINIBAND | FOUR_PORTS,
                                       MLX4_VERSION_3 | DATAGRAMS | SHARED_RECEIVES | TIMESTAMPS,
                                       MLX4_VERSION_2 | UNRELIABLE | LOW_LIMITS,
                                       MLX4_VERSION_4 | EXTENDED,
                                       PVRDMA | RELIABLE | SHARED_RECEIVES,
                                       PVRDMA | DATAGRAMS | LOW_LIMITS,
                                       QEDR | RELIABLE | LOW_LIMITS,
                                       QEDR | EXTENDED,
                                       MLX5 | RELIABLE | BLOCKS_OF_128,
                                       MLX5 | EXTENDED | INFINIBAND,
                                       MLX5 | DYNAMIC};
    static void (*const sequels[])(void) = {query, change, destroy};
    provider.observe = record;
    for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
        for (size_t j = 0; j < ARRAY_SIZE(sequels); j++)
            seed(choices[i], sequels[j]);
    seed(MLX4_VERSION_4 | RELIABLE, spread);
    seed(MLX5 | RELIABLE, spread);
    seed(MLX5 | RELIABLE | INFINIBAND, use_memory_and_addresses);
}
