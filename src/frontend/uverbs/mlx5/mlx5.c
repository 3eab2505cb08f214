/* The rings of work requests, and the table of the driver. */
#include "frontend/uverbs/mlx5/mlx5.h"

#include <errno.h>

#include "wire/bytes.h"

#define INDEX_MASK 0xffffffU

/* Scattering into a completion is the adapter's choice, and it never does. */
#define QP_FLAGS                                                                                   \
    (MLX5_QP_FLAG_SIGNATURE | MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE |          \
     MLX5_QP_FLAG_BFREG_INDEX | MLX5_DC_FLAGS)

static void describe_device(const struct ibv_device_attr_ex *attr, struct driver_data *data)
{
    *(struct mlx5_ib_query_device_resp *)data->response = (struct mlx5_ib_query_device_resp){
        .response_length = sizeof(struct mlx5_ib_query_device_resp),
        .tso_caps = {attr->tso_caps.max_tso, attr->tso_caps.supported_qpts},
        .rss_caps = {.rx_hash_fields_mask = attr->rss_caps.rx_hash_fields_mask,
                     .rx_hash_function = attr->rss_caps.rx_hash_function}};
}

/* The provider has held max_wr against the limit, and rounded max_sge to a power of two less 1. */
static void interpret_srq(const struct uverbs_file *file, struct ibv_srq_attr *asked)
{
    asked->max_wr = min_u32(asked->max_wr, file_hca(file)->settings.limits.max_srq_wr);
    asked->max_sge = (asked->max_sge + 1) / 2;
}

static int map_srq(struct uverbs_srq *srq, struct ibv_srq_attr *attr,
                   const struct driver_data *data)
{
    struct mlx5_ib_create_srq request;
    int error = driver_request(data, &request, sizeof(request));
    if (error)
        return error;
    container_of(srq, struct mlx5_srq, base)->user_index = request.uidx & INDEX_MASK;
    return mellanox_srq_map(srq, attr, request.buf_addr, request.db_addr);
}

static int interpret_qp(const struct uverbs_file *file, struct qp_init *init,
                        const struct driver_data *data)
{
    const struct mlx5_ib_create_qp *request = data->request;
    if (request->flags & ~QP_FLAGS)
        return refuse(EOPNOTSUPP, "the mlx5 adapter has no QP with the driver's flags %#x",
                      request->flags & ~QP_FLAGS);
    /* The provider asks for all the inline data that fits the blocks of its gather list, or of what
     * the program asked for. A request that uses more than the core has room for widens it. */
    struct ibv_qp_cap *cap = &init->cap;
    uint32_t limit = file_hca(file)->settings.limits.max_inline;
    if (cap->max_inline_data < max_u32(limit, cap->max_send_sge * SEGMENT_UNIT) + MLX5_BLOCK)
        cap->max_inline_data = min_u32(cap->max_inline_data, limit);
    /* The provider puts that in each request, and the card knows nothing of it. */
    init->signal_all = false;
    if (init->type == IBV_QPT_RAW_PACKET)
        init->max_tso_header = MAX_TSO_HEADER;
    return mlx5_interpret_dc(init, request);
}

static int check_receive_ring(uint32_t receives, uint32_t shift)
{
    uint64_t stride = UINT64_C(1) << min_u32(shift, 32);
    if (receives > MLX5_MAX_RING || receives & (receives - 1) ||
        (receives > 0 && (stride < SEGMENT_UNIT || stride > MLX5_MAX_RECEIVE)))
        return refuse(EINVAL,
                      "a receive ring has a power of two of entries up to %u, each of %u to %u "
                      "bytes, not %u of 2^%u",
                      MLX5_MAX_RING, SEGMENT_UNIT, MLX5_MAX_RECEIVE, receives, shift);
    return 0;
}

static int check_rings(const struct mlx5_ib_create_qp *request, const struct ibv_qp_cap *cap)
{
    uint32_t blocks = request->sq_wqe_count;
    if (blocks > MLX5_MAX_RING || blocks & (blocks - 1) || blocks < cap->max_send_wr)
        return refuse(EINVAL,
                      "a send ring for %u requests has a power of two of blocks up to %u, not %u",
                      cap->max_send_wr, MLX5_MAX_RING, blocks);
    return check_receive_ring(request->rq_wqe_count, request->rq_wqe_shift);
}

static int map_qp(struct uverbs_qp *qp, const struct qp_init *init, struct ibv_qp_cap *cap,
                  const struct driver_data *data)
{
    struct mlx5_ib_create_qp request;
    int error = driver_request(data, &request, offsetof(struct mlx5_ib_create_qp, ece_options));
    if (!error)
        error = check_rings(&request, cap);
    if (!error)
        error = mlx5_assign_register(qp->object.file, &request, data->response);
    if (error)
        return error;
    struct mlx5_qp *own = mlx5_qp_of(qp);
    own->user_index = request.uidx & INDEX_MASK;
    own->signed_receives = request.flags & MLX5_QP_FLAG_SIGNATURE;

    /* The send ring follows the receive ring, except that a raw packet QP has a buffer for each. */
    uint32_t stride = request.rq_wqe_count ? 1U << request.rq_wqe_shift : 0;
    uint64_t sends = init->type == IBV_QPT_RAW_PACKET
                         ? request.sq_buf_addr
                         : request.buf_addr + (uint64_t)request.rq_wqe_count * stride;
    if (request.sq_wqe_count > 0)
        error = ring_map(&qp->object, &qp->sends, sends, request.sq_wqe_count, MLX5_BLOCK,
                         request.db_addr + MLX5_SND_DBR * sizeof(uint32_t), sizeof(uint32_t));
    cap->max_recv_wr = cap->max_recv_sge = 0;
    if (error || stride == 0 || init->srq || init->type == IBV_QPT_XRC_SEND)
        return error;
    cap->max_recv_wr = request.rq_wqe_count;
    cap->max_recv_sge = stride / SEGMENT_UNIT - own->signed_receives;
    return ring_map(&qp->object, &qp->receives, request.buf_addr, request.rq_wqe_count, stride,
                    request.db_addr + MLX5_RCV_DBR * sizeof(uint32_t), sizeof(uint32_t));
}

static int map_wq(struct uverbs_qp *queue, struct ibv_qp_cap *cap, const struct driver_data *data)
{
    struct mlx5_ib_create_wq request = {0};
    int error = driver_request(data, &request,
                               offsetof(struct mlx5_ib_create_wq, single_stride_log_num_of_bytes));
    if (error || (error = check_receive_ring(request.rq_wqe_count, request.rq_wqe_shift)))
        return error;
    if (request.comp_mask || request.flags & ~MLX5_WQ_FLAG_SIGNATURE)
        return refuse(EOPNOTSUPP, "the mlx5 adapter has no striding receive queues");
    if (request.rq_wqe_count < cap->max_recv_wr)
        return refuse(EINVAL, "a ring of %u entries cannot hold %u receives", request.rq_wqe_count,
                      cap->max_recv_wr);
    struct mlx5_qp *own = mlx5_qp_of(queue);
    uint32_t stride = 1U << request.rq_wqe_shift;
    own->user_index = request.user_index & INDEX_MASK;
    own->signed_receives = request.flags & MLX5_WQ_FLAG_SIGNATURE;
    cap->max_recv_wr = request.rq_wqe_count;
    cap->max_recv_sge = stride / SEGMENT_UNIT - own->signed_receives;
    return ring_map(&queue->object, &queue->receives, request.buf_addr, request.rq_wqe_count,
                    stride, request.db_addr + MLX5_RCV_DBR * sizeof(uint32_t), sizeof(uint32_t));
}

static int read_hashing(const struct driver_data *data, struct ibv_rx_hash_conf *conf)
{
    struct mlx5_ib_create_qp_rss request;
    if (driver_request(data, &request, sizeof(request)))
        return -EINVAL;
    if (request.comp_mask || request.flags & ~QP_FLAGS)
        return refuse(EOPNOTSUPP, "the mlx5 adapter has no hashing QP with the driver's flags %#x",
                      request.flags & ~QP_FLAGS);
    *conf = (struct ibv_rx_hash_conf){request.rx_hash_function, request.rx_key_len,
                                      (uint8_t *)data->request +
                                          offsetof(struct mlx5_ib_create_qp_rss, rx_hash_key),
                                      request.rx_hash_fields_mask};
    return 0;
}

/* Copies the request that is next, as far as `posted` blocks hold it. Returns its length. */
static uint32_t copy_request(const struct work_ring *ring, uint32_t posted, uint8_t *bytes)
{
    uint8_t scratch[RING_MAX_STRIDE];
    memcpy(bytes, ring_entry(ring, ring->position, scratch), MLX5_BLOCK);
    uint32_t units = get_be32(bytes + offsetof(struct mlx5_wqe_ctrl_seg, qpn_ds)) & MLX5_SIZE_MASK;
    uint32_t room = min_u32(min_u32(posted, ring->count) * MLX5_BLOCK, MLX5_MAX_WQE);
    uint32_t length = min_u32(max_u32(units, 1) * SEGMENT_UNIT, room);
    for (uint32_t block = 1; block * MLX5_BLOCK < length; block++)
        memcpy(bytes + block * MLX5_BLOCK, ring_entry(ring, ring->position + block, scratch),
               MLX5_BLOCK);
    return length;
}

/* Whatever its QP was made for, a request may be as large as the adapter's largest. */
static int make_room(struct qp *qp, const struct send_work *work)
{
    if (unlikely(work->changes_key))
        return send_queue_widen(qp, 0, key_change_size(&work->change));
    uint32_t count = (uint32_t)work->wr.num_sge, length = 0;
    bool all_inline = work->wr.send_flags & IBV_SEND_INLINE;
    for (uint32_t i = 0; i < count; i++)
        length += all_inline || work->keyless >> i & 1 ? work->sges[i].length : 0;
    return send_queue_widen(qp, all_inline ? 0 : count,
                            work->keyless ? mixed_size(count, length) : length);
}

static int decode(struct uverbs_qp *owner, uint32_t length, struct send_work *work)
{
    struct qp *qp = core_qp(owner);
    struct mlx5_queue_kind kind = {qp->init.type, qp->hca->settings.link == LINK_ROCE,
                                   qp->attr.port_num};
    int error = mlx5_parse_send(length, owner->sends.position, kind, work);
    if (!error && unlikely(work->changes_key)) {
        const struct key *key = key_find(qp->hca, work->change.key);
        if (key && key->mw)
            error = mlx5_change_to_bind(work);
    }
    /* An address has no PD of its own. */
    work->pd_handle = ((const struct uverbs_object *)qp->init.pd->object.owner)->handle;
    return error ? error : make_room(qp, work);
}

/* The record counts the blocks ever posted, in 16 bits. */
static int take_send(struct uverbs_qp *qp, struct send_work *work)
{
    struct work_ring *ring = &qp->sends;
    uint32_t posted = (uint16_t)(mellanox_read_record(ring, 0) - ring->position);
    if (posted == 0)
        return 0;
    uint32_t length = copy_request(ring, posted, work->data);
    int error = decode(qp, length, work);
    if (unlikely(error == -EAGAIN)) {
        qp->object.file->scanner.backlog = true;
        return 0;
    }
    ring->position += (length + MLX5_BLOCK - 1) / MLX5_BLOCK;
    return error ? -EINVAL : 1;
}

static int take_receive(struct work_ring *ring, const struct srq *srq, struct receive_work *work)
{
    if (!srq) {
        const struct mlx5_qp *qp = container_of(ring, struct mlx5_qp, base.receives);
        return mellanox_take_receive(ring, NULL, 0, qp->signed_receives ? SEGMENT_UNIT : 0, work);
    }
    uint32_t user_index = container_of(ring, struct mlx5_srq, base.ring)->user_index;
    return mellanox_take_receive(ring, srq, srq->xrcd ? user_index + 1 : 0, 0, work);
}

const struct driver mlx5_driver = {
    .name = "mlx5",
    .qp_types = 1U << IBV_QPT_RC | 1U << IBV_QPT_UC | 1U << IBV_QPT_UD | 1U << IBV_QPT_XRC_SEND |
                1U << IBV_QPT_XRC_RECV | 1U << IBV_QPT_RAW_PACKET,
    .capabilities = DRIVER_CAPABILITIES | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
                    IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS |
                    IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING,
    .max_qp_wr = MLX5_MAX_RING,
    .max_srq_wr = MLX5_MAX_RING - 1,
    .max_srq_sge = MLX5_MAX_RECEIVE / SEGMENT_UNIT - 1,
    .max_cqe = (1U << 22) - 1,
    .timestamp_mask = UINT64_MAX,
    .stamps_always = true,
    .ignores_overrun = true,
    .multicast = true,
    .own_qp_types = true,
    .paging = true,
    .device_memory = true,
    .rich_flows = true,
    .doorbell_pages = MLX5_DOORBELL_PAGES,
    .cq_size = sizeof(struct mellanox_cq),
    .qp_size = sizeof(struct mlx5_qp),
    .srq_size = sizeof(struct mlx5_srq),
    .describe_context = mlx5_describe_context,
    .check_context = mlx5_check_context,
    .describe_device = describe_device,
    .methods = mlx5_methods,
    .method_hint = ", and no DEVX; use the verbs and the rest of mlx5dv",
    .interpret_srq = interpret_srq,
    .interpret_qp = interpret_qp,
    .map_cq = mlx5_map_cq,
    .map_srq = map_srq,
    .map_qp = map_qp,
    .map_wq = map_wq,
    .read_hashing = read_hashing,
    .answer_modify = mlx5_answer_modify,
    .resize_cq = mlx5_resize_cq,
    .take_send = take_send,
    .take_receive = take_receive,
    .complete = mlx5_complete,
    .unread = mellanox_cq_unread,
    .take_doorbells = mlx5_take_doorbells,
    .take_arm = mlx5_take_arm,
    .skip_arm = mellanox_cq_skip_arm,
};
