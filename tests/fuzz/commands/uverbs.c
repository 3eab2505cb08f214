/* Seeds: a provider makes its objects, and then queries, changes and destroys them. */
#include <fcntl.h>
#include <rdma/mlx4-abi.h>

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
    for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
        for (size_t j = 0; j < ARRAY_SIZE(sequels); j++) {
            calls_begin(choices[i]);
            fuzz_require(calls_play(OPEN, UVERBS, 0, NO_BYTES) == 0);
            provider_start(process.files, choices[i]);
            sequels[j]();
            calls_end();
        }
    }
}
