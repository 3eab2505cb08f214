/* The context, the doorbells, and the rings of work requests. */
#include "frontend/uverbs/mlx4/mlx4.h"

#include <errno.h>

#define MIN_LOG_STRIDE 6
#define MAX_LOG_STRIDE 10
#define MAX_LOG_BLOCKS 14
#define PREFETCH_BYTES 2048U
#define SEND_OWNER     (1U << 31)

/* Each register has two halves, which the provider uses in turn. */
#define BLUEFLAME_SIZE      512U
#define BLUEFLAME_REGISTERS 8U

/* The first version in which sq_no_prefetch is more than a reserved byte. */
#define PREFETCH_VERSION 3

/* The blocks of a send ring that must stay unused, since the adapter may read that far ahead. */
#define HEADROOM(log_stride) ((PREFETCH_BYTES >> (log_stride)) + 1)

static void describe_context(struct uverbs_file *file, struct driver_data *data)
{
    /* Some providers accept version 4, yet leave room for the older answer, and keep to all else of
     * version 3. */
    if (data->response_length < sizeof(struct mlx4_ib_alloc_ucontext_resp))
        file->version = min_u32(file->version, MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION);
    if (file->version <= MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION)
        *(struct mlx4_ib_alloc_ucontext_resp_v3 *)data->response =
            (struct mlx4_ib_alloc_ucontext_resp_v3){NODE_SIZE, BLUEFLAME_SIZE, BLUEFLAME_REGISTERS};
    else
        *(struct mlx4_ib_alloc_ucontext_resp *)data->response =
            (struct mlx4_ib_alloc_ucontext_resp){MLX4_USER_DEV_CAP_LARGE_CQE, NODE_SIZE,
                                                 BLUEFLAME_SIZE, BLUEFLAME_REGISTERS,
                                                 mlx4_completion_size(file)};
}

static void describe_device(const struct ibv_device_attr_ex *attr, struct driver_data *data)
{
    *(struct mlx4_uverbs_ex_query_device_resp *)data->response =
        (struct mlx4_uverbs_ex_query_device_resp){
            .response_length = sizeof(struct mlx4_uverbs_ex_query_device_resp),
            .rss_caps = {.rx_hash_fields_mask = attr->rss_caps.rx_hash_fields_mask,
                         .rx_hash_function = attr->rss_caps.rx_hash_function}};
}

static int map_srq(struct uverbs_srq *srq, struct ibv_srq_attr *attr,
                   const struct driver_data *data)
{
    struct mlx4_ib_create_srq request;
    int error = driver_request(data, &request, sizeof(request));
    return error ? error : mellanox_srq_map(srq, attr, request.buf_addr, request.db_addr);
}

/* What comes between a request's control segment and its data, but for an atomic's operands. */
static uint32_t address_size(enum ibv_qp_type type)
{
    if (type == IBV_QPT_RAW_PACKET)
        return 0;
    return type == IBV_QPT_UD ? sizeof(struct mlx4_wqe_datagram_seg)
                              : sizeof(struct mlx4_wqe_raddr_seg);
}

/* Grants what fits in one block, or more if it was asked for: a request may take several. */
static int size_sends(const struct mlx4_ib_create_qp *request, bool prefetch, enum ibv_qp_type type,
                      struct ibv_qp_cap *cap)
{
    if (request->log_sq_stride < MIN_LOG_STRIDE || request->log_sq_stride > MAX_LOG_STRIDE ||
        request->log_sq_bb_count > MAX_LOG_BLOCKS)
        return refuse(EINVAL,
                      "a send ring has up to 2^%u blocks of 2^%u to 2^%u bytes, not 2^%u of 2^%u",
                      MAX_LOG_BLOCKS, MIN_LOG_STRIDE, MAX_LOG_STRIDE, request->log_sq_bb_count,
                      request->log_sq_stride);
    uint32_t count = 1U << request->log_sq_bb_count;
    uint32_t headroom = prefetch ? HEADROOM(request->log_sq_stride) : 0;
    if (cap->max_send_wr + headroom > count)
        return refuse(EINVAL, "%u blocks cannot hold %u requests, and %u blocks for prefetching",
                      count, cap->max_send_wr, headroom);

    uint32_t room = (1U << request->log_sq_stride) - (uint32_t)sizeof(struct mlx4_wqe_ctrl_seg) -
                    address_size(type);
    uint32_t headers = (uint32_t)(align_up(room, MLX4_INLINE_ALIGN) / MLX4_INLINE_ALIGN *
                                  sizeof(struct mlx4_wqe_inline_seg));
    cap->max_send_wr = count - headroom;
    cap->max_send_sge = max_u32(cap->max_send_sge, room / SEGMENT_UNIT);
    cap->max_inline_data = max_u32(cap->max_inline_data, room - headers);
    return 0;
}

static int size_receives(const struct qp_init *init, struct ibv_qp_cap *cap)
{
    if (init->srq || init->type == IBV_QPT_XRC_SEND) {
        cap->max_recv_wr = cap->max_recv_sge = 0;
        return 0;
    }
    if (cap->max_recv_wr == 0 || cap->max_recv_sge == 0)
        return refuse(EINVAL, "a receive ring needs max_recv_wr and max_recv_sge of 1 or more");
    cap->max_recv_wr = power_of_two(cap->max_recv_wr);
    cap->max_recv_sge = power_of_two(cap->max_recv_sge);
    return 0;
}

static int map_qp(struct uverbs_qp *qp, const struct qp_init *init, struct ibv_qp_cap *cap,
                  const struct driver_data *data)
{
    uint32_t version = qp->object.file->version;
    struct mlx4_ib_create_qp request;
    int error = driver_request(data, &request, sizeof(request));
    if (error)
        return error;
    if (version > MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION && request.inl_recv_sz)
        return refuse(EOPNOTSUPP, "the adapter receives no data inline");
    bool prefetch = version < PREFETCH_VERSION || !request.sq_no_prefetch;
    error = size_sends(&request, prefetch, init->type, cap);
    if (!error)
        error = size_receives(init, cap);
    if (error)
        return error;

    /* Both rings share one buffer, where the one with the wider entries comes first. */
    uint32_t send_count = 1U << request.log_sq_bb_count, send_stride = 1U << request.log_sq_stride;
    uint32_t receive_stride = cap->max_recv_sge * SEGMENT_UNIT;
    uint64_t sends = request.buf_addr, receives = request.buf_addr;
    if (receive_stride > send_stride)
        sends += (uint64_t)cap->max_recv_wr * receive_stride;
    else
        receives += (uint64_t)send_count * send_stride;
    error = ring_map(&qp->object, &qp->sends, sends, send_count, send_stride, 0, 0);
    if (error || cap->max_recv_wr == 0)
        return error;
    return ring_map(&qp->object, &qp->receives, receives, cap->max_recv_wr, receive_stride,
                    request.db_addr, sizeof(uint32_t));
}

/* Its buffer is that of a QP whose send ring has one block. */
static int map_wq(struct uverbs_qp *queue, struct ibv_qp_cap *cap, const struct driver_data *data)
{
    const uint32_t send_size = 1U << MIN_LOG_STRIDE;
    struct mlx4_ib_create_wq request;
    int error = driver_request(data, &request, sizeof(request));
    if (error || (error = size_receives(&(struct qp_init){0}, cap)))
        return error;
    uint32_t stride = cap->max_recv_sge * SEGMENT_UNIT;
    return ring_map(&queue->object, &queue->receives,
                    request.buf_addr + (stride > send_size ? 0 : send_size), cap->max_recv_wr,
                    stride, request.db_addr, sizeof(uint32_t));
}

static int read_hashing(const struct driver_data *data, struct ibv_rx_hash_conf *conf)
{
    struct mlx4_ib_create_qp_rss request;
    int error = driver_request(data, &request, sizeof(request));
    if (!error)
        *conf = (struct ibv_rx_hash_conf){request.rx_hash_function, sizeof(request.rx_hash_key),
                                          (uint8_t *)data->request +
                                              offsetof(struct mlx4_ib_create_qp_rss, rx_hash_key),
                                          request.rx_hash_fields_mask};
    return error;
}

static int accept_qp(const struct qp *qp, struct driver_data *data)
{
    (void)data;
    if (qp->init.type != IBV_QPT_XRC_RECV && qp->number & MLX4_XRC_TARGET)
        return refuse(ENOMEM,
                      "too many processes are on this fabric: libmlx4 would take the QP "
                      "number %#x for an XRC target's",
                      qp->number);
    return 0;
}

/* A request is the adapter's once its owner bit is the parity of the laps made so far. */
static int take_send(struct uverbs_qp *qp, struct send_work *work)
{
    struct work_ring *ring = &qp->sends;
    uint32_t owner_opcode = be32toh(area_load(&ring->entries, ring_offset(ring, ring->position)));
    if (!(owner_opcode & SEND_OWNER) != !(ring->position & ring->count))
        return 0;

    uint8_t bytes[MLX4_MAX_WQE];
    area_read(&ring->entries, ring_offset(ring, ring->position), bytes, SEGMENT_UNIT);
    uint32_t units = mlx4_units(bytes[offsetof(struct mlx4_wqe_ctrl_seg, fence_size)]);
    uint32_t length = min_u32(max_u32(units, 1) * SEGMENT_UNIT, ring->count * ring->stride);
    uint32_t blocks = 0;
    for (uint32_t copied = 0; copied < length; copied += ring->stride)
        area_read(&ring->entries, ring_offset(ring, ring->position + blocks++), bytes + copied,
                  min_u32(length - copied, ring->stride));

    struct mlx4_queue_kind kind = {core_qp(qp)->init.type, mlx4_is_ethernet(qp->object.file)};
    int error = mlx4_parse_send(bytes, length, ring->position, kind, work);
    /* The size of a corrupt request is not to be trusted with those after it. */
    ring->position += error ? 1 : blocks;
    return error ? error : 1;
}

static int take_receive(struct work_ring *ring, const struct srq *srq, struct receive_work *work)
{
    return mellanox_take_receive(ring, srq, srq && srq->xrcd ? srq->number : 0, 0, work);
}

/* A BlueFlame post is a copy of a request that is also in its ring. An adapter is free to drop the
 * copy and treat it as a doorbell. Its second word has the QP's number, so it is never 0. */
static bool take_doorbells(const struct uverbs_file *file)
{
    bool rung = mellanox_take_doorbell(file->doorbells + MLX4_SEND_DOORBELL);
    rung |= mellanox_take_doorbell(file->doorbells + MLX4_CQ_DOORBELL);
    for (uint32_t half = 0; half < 2 * BLUEFLAME_REGISTERS; half++)
        rung |=
            mellanox_take_doorbell(file->doorbells + file->page_size + half * (BLUEFLAME_SIZE / 2) +
                                   offsetof(struct mlx4_wqe_ctrl_seg, bf_qpn));
    return rung;
}

const struct driver mlx4_driver = {
    .name = "mlx4",
    .qp_types = 1U << IBV_QPT_RC | 1U << IBV_QPT_UC | 1U << IBV_QPT_UD | 1U << IBV_QPT_XRC_SEND |
                1U << IBV_QPT_XRC_RECV | 1U << IBV_QPT_RAW_PACKET,
    .capabilities = DRIVER_CAPABILITIES | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
                    IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                    IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_RAW_IP_CSUM |
                    IBV_DEVICE_MANAGED_FLOW_STEERING,
    .max_qp_wr = (1U << MAX_LOG_BLOCKS) - HEADROOM(MIN_LOG_STRIDE),
    .max_srq_wr = (1U << MAX_LOG_BLOCKS) - 1,
    .max_srq_sge = MAX_SGE - 1,
    .max_cqe = (1U << 22) - 1,
    .timestamp_mask = (UINT64_C(1) << 48) - 1,
    .multicast = true,
    .doorbell_pages = 2, /* The second is for BlueFlame. */
    .cq_size = sizeof(struct mellanox_cq),
    .describe_context = describe_context,
    .describe_device = describe_device,
    .map_cq = mlx4_map_cq,
    .map_srq = map_srq,
    .map_qp = map_qp,
    .map_wq = map_wq,
    .read_hashing = read_hashing,
    .accept_qp = accept_qp,
    .resize_cq = mlx4_resize_cq,
    .take_send = take_send,
    .take_receive = take_receive,
    .complete = mlx4_complete,
    .unread = mellanox_cq_unread,
    .take_doorbells = take_doorbells,
    .take_arm = mlx4_take_arm,
    .skip_arm = mellanox_cq_skip_arm,
};
