/* The pages that a context maps: doorbells, and the description of the clock. */
#include <errno.h>
#include <time.h>

#include "frontend/uverbs/mlx5/mlx5.h"

/* A page of doorbells has two BlueFlame registers, each with two halves that are used in turn. */
#define LOG_PAGE_SIZE      12
#define FIRST_REGISTER     0x800U
#define REGISTER_SIZE      512U
#define REGISTERS_PER_PAGE 2U

/* Nothing here reads what is in a register, so QPs can share one without the provider's lock. The
 * first has no BlueFlame. */
#define SHARED_REGISTER 1U

/* For thread domains. The provider takes one page more than it is told, and an index has 8 bits. */
#define EXTRA_PAGES 255U

uint8_t *mlx5_page_at(const struct uverbs_file *file, enum mlx5_ib_mmap_cmd kind, uint32_t index)
{
    return file->doorbells + ((size_t)kind << 8 | index) * file->page_size;
}

/* A tick is a nanosecond, so one pair of readings relates the two clocks. */
static void describe_clock(const struct uverbs_file *file)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *(struct mlx5_ib_clock_info *)mlx5_page_at(file, MLX5_IB_MMAP_CLOCK_INFO,
                                               MLX5_IB_CLOCK_INFO_V1) =
        (struct mlx5_ib_clock_info){.nsec = now.tv_sec * SECOND + now.tv_nsec,
                                    .cycles = hca_now(file_hca(file)),
                                    .mult = 1,
                                    .mask = UINT64_MAX,
                                    .overflow_period = INT64_MAX};
}

int mlx5_check_context(const struct driver_data *data)
{
    const struct mlx5_ib_alloc_ucontext_req_v2 *request = data->request;
    return request->flags ? refuse(EOPNOTSUPP, "the mlx5 adapter has no DEVX") : 0;
}

void mlx5_describe_context(struct uverbs_file *file, struct driver_data *data)
{
    const struct settings *settings = &file_hca(file)->settings;
    /* The provider doubles an SRQ before it asks for it, so it must know of a lowered limit. */
    uint32_t max_srq_wr = min_u32(settings->limits.max_srq_wr ?: UINT32_MAX, MLX5_MAX_RING - 1);
    *(struct mlx5_ib_alloc_ucontext_resp *)data->response = (struct mlx5_ib_alloc_ucontext_resp){
        .qp_tab_size = 1U << 24,
        .bf_reg_size = REGISTER_SIZE,
        .tot_bfregs = REGISTERS_PER_PAGE,
        .cache_line_size = CACHE_LINE,
        .max_sq_desc_sz = MLX5_MAX_WQE,
        .max_rq_desc_sz = MLX5_MAX_RECEIVE,
        .max_send_wqebb = MLX5_MAX_RING,
        .max_recv_wr = MLX5_MAX_RING,
        .max_srq_recv_wr = max_srq_wr,
        .num_ports = (uint16_t)settings->ports,
        .comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_MKEY_UPDATE_TAG,
        .response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp),
        .cqe_version = 1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
        .eth_min_inline = MLX5_USER_INLINE_MODE_NONE,
        .clock_info_versions = 1U << MLX5_IB_CLOCK_INFO_V1,
        .log_uar_size = LOG_PAGE_SIZE,
        .num_uars_per_page = 1,
        .num_dyn_bfregs = EXTRA_PAGES * REGISTERS_PER_PAGE};
    describe_clock(file);
}

int mlx5_assign_register(struct uverbs_file *file, const struct mlx5_ib_create_qp *request,
                         struct mlx5_ib_create_qp_resp *response)
{
    response->bfreg_index = SHARED_REGISTER;
    if (!(request->flags & MLX5_QP_FLAG_BFREG_INDEX))
        return 0;
    uint32_t page = request->bfreg_index / REGISTERS_PER_PAGE;
    if (page > EXTRA_PAGES)
        return refuse(EINVAL, "there is no BlueFlame register %u", request->bfreg_index);
    file->extra_doorbells = max_u32(file->extra_doorbells, page + 1);
    return 0;
}

/* A doorbell is the start of a request, and a BlueFlame post all of one that is also in its ring.
 * The second word of either has the QP's number, and that of a CQ's doorbell the CQ's. */
static bool take_page(uint8_t *page)
{
    bool rung = mellanox_take_doorbell(page + MLX5_CQ_DOORBELL + sizeof(uint32_t));
    for (uint32_t half = 0; half < 2 * REGISTERS_PER_PAGE; half++)
        rung |= mellanox_take_doorbell(page + FIRST_REGISTER + half * (REGISTER_SIZE / 2) +
                                       offsetof(struct mlx5_wqe_ctrl_seg, qpn_ds));
    return rung;
}

bool mlx5_take_doorbells(const struct uverbs_file *file)
{
    /* With MLX5_SHUT_UP_BF the provider maps the context's page as an uncached one. */
    bool rung = take_page(mlx5_page_at(file, MLX5_IB_MMAP_REGULAR_PAGE, 0));
    rung |= take_page(mlx5_page_at(file, MLX5_IB_MMAP_NC_PAGE, 0));
    for (uint32_t i = 0; i < file->extra_doorbells; i++)
        rung |= take_page(mlx5_page_at(file, MLX5_IB_MMAP_ALLOC_WC, i));
    return rung;
}
