/* DC initiators and targets, which are QPs of the driver's own type. */
#include <errno.h>

#include "frontend/uverbs/mlx5/mlx5.h"

int mlx5_interpret_dc(struct qp_init *init, const struct mlx5_ib_create_qp *request)
{
    uint32_t role = request->flags & MLX5_DC_FLAGS;
    if (init->type != IBV_QPT_DRIVER)
        return role ? refuse(EINVAL, "a DC QP has the type IBV_QPT_DRIVER") : 0;
    if (role == 0 || role == MLX5_DC_FLAGS)
        return refuse(EINVAL, "a QP of type IBV_QPT_DRIVER is either a DCI or a DCT; make it with "
                              "mlx5dv_create_qp and MLX5DV_QP_INIT_ATTR_MASK_DC");
    init->allows_dc = true;
    if (role == MLX5_QP_FLAG_TYPE_DCI) {
        init->type = QPT_DC_INITIATOR;
        if (init->cap.max_recv_wr || init->cap.max_recv_sge)
            return refuse(EINVAL, "a DCI receives nothing: max_recv_wr and max_recv_sge must be 0");
        return 0;
    }
    if (request->sq_wqe_count || request->rq_wqe_count)
        return refuse(EINVAL, "a DCT has no rings");
    init->type = QPT_DC_TARGET;
    init->dc_key = request->access_key;
    init->cap = (struct ibv_qp_cap){0};
    return 0;
}

/* The card makes a target only on its way to RTR, so its number is not known before. */
void mlx5_answer_modify(const struct qp *qp, struct driver_data *data)
{
    if (qp->init.type != QPT_DC_TARGET || qp->state != IBV_QPS_RTR)
        return;
    *(struct mlx5_ib_modify_qp_resp *)data->response = (struct mlx5_ib_modify_qp_resp){
        .response_length = offsetof(struct mlx5_ib_modify_qp_resp, ece_options),
        .dctn = qp->number};
}

int mlx5_parse_dc(struct cursor *cursor, struct mlx5_queue_kind kind, struct send_work *work)
{
    struct mlx5_wqe_av av;
    if (mlx5_take_address(cursor, kind, &work->address, &av))
        return -EINVAL;
    work->dc_number = be32toh(av.dqp_dct) & QPN_MASK;
    work->dc_key = be64toh(av.key.dc_key);
    return segment_take_remote(cursor, &work->wr);
}
