/* Creates queue pairs and takes them through their states. */
#include "harness.h"

static void create_here(struct side *side, void *unused)
{
    (void)unused;
    side->init.send_cq = side->send_cq;
    side->init.recv_cq = side->recv_cq;
    side->init.srq = side->srq;
    side->qp = ibv_create_qp(side->pd, &side->init);
    assert_non_null(side->qp);
    side->qp_num = side->qp->qp_num;
}

void create_qp(struct side *side, enum ibv_qp_type type)
{
    need_qp_type(type);
    side->init.qp_type = type;
    side_call(side, create_here, NULL, 0);
}

void create_qp_ex(struct side *side, struct ibv_qp_init_attr_ex *init)
{
    need_qp_type(init->qp_type);
    if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        need(WR_API);
    side->qp = ibv_create_qp_ex(side->context, init);
    assert_non_null(side->qp);
    side->qp_num = side->qp->qp_num;
    side->init.qp_type = init->qp_type;
}

static void destroy_here(struct side *side, void *unused)
{
    (void)unused;
    assert_ok(ibv_destroy_qp(side->qp));
    side->qp = NULL;
}

void destroy_qp(struct side *side)
{
    side_call(side, destroy_here, NULL, 0);
}

static void create_srq_here(struct side *side, void *max_wr)
{
    struct ibv_srq_init_attr init = {.attr = {*(uint32_t *)max_wr, MAX_PIECES, 0}};

    side->srq = ibv_create_srq(side->pd, &init);
    assert_non_null(side->srq);
}

void create_srq(struct side *side, uint32_t max_wr)
{
    side_call(side, create_srq_here, &max_wr, sizeof(max_wr));
}

struct ibv_ah_attr address_of(const struct side *peer)
{
    if (peer->port.link_layer == IBV_LINK_LAYER_INFINIBAND)
        return (struct ibv_ah_attr){.dlid = peer->port.lid, .port_num = 1};
    return (struct ibv_ah_attr){
        .grh = {.dgid = peer->gid, .sgid_index = peer->gid_index, .hop_limit = 64},
        .is_global = 1,
        .port_num = 1,
    };
}

static void create_ah_here(struct side *side, void *unused)
{
    (void)unused;
    side->ah = ibv_create_ah(side->pd, &side->attr.ah_attr);
    assert_non_null(side->ah);
}

void aim_at(struct side *side, struct side *peer)
{
    side->peer = peer;
    side->attr.ah_attr = address_of(peer);
    side->attr.dest_qp_num = peer->qp_num;
    side->attr.rq_psn = peer->attr.sq_psn;
    if (side->init.qp_type == IBV_QPT_UD)
        side_call(side, create_ah_here, NULL, 0);
}

static void modify_here(struct side *side, void *argument)
{
    int *mask_then_result = argument;

    *mask_then_result = ibv_modify_qp(side->qp, &side->attr, *mask_then_result);
}

int modify(struct side *side, int mask)
{
    side_call(side, modify_here, &mask, sizeof(mask));
    return mask;
}

void move_to(struct side *side, enum ibv_qp_state state)
{
    if (state == IBV_QPS_RESET && !has(DIRECT_RESETS) && variant_has(IB) &&
        query(side).qp_state != IBV_QPS_RESET) {
        side->attr.qp_state = IBV_QPS_ERR;
        assert_ok(modify(side, IBV_QP_STATE));
    }
    side->attr.qp_state = state;
    assert_ok(modify(side, IBV_QP_STATE));
}

static void query_here(struct side *side, void *attr)
{
    struct ibv_qp_init_attr init;

    assert_ok(ibv_query_qp(side->qp, attr, IBV_QP_DEST_QPN * 2 - 1, &init));
}

struct ibv_qp_attr query(struct side *side)
{
    struct ibv_qp_attr attr = {0};

    side_call(side, query_here, &attr, sizeof(attr));
    return attr;
}

void expect_state(struct side *side, enum ibv_qp_state state)
{
    wait_until(query(side).qp_state == state);
}

static int modify_side(void *side, struct ibv_qp_attr *own_attr, int mask)
{
    (void)own_attr;
    return modify(side, mask);
}

void advance_to(struct side *side, enum ibv_qp_state state)
{
    assert_ok(qp_setup_walk(modify_side, side, side->init.qp_type, &side->attr,
                            query(side).qp_state, state));
}

void create_pair(struct side *a, struct side *b, enum ibv_qp_type type)
{
    create_qp(a, type);
    create_qp(b, type);
    if (variant_has(IWARP)) {
        cm_connect(a, b);
        return;
    }
    aim_at(a, b);
    aim_at(b, a);
}

void connect_pair(struct side *a, struct side *b, enum ibv_qp_type type)
{
    create_pair(a, b, type);
    advance_to(a, IBV_QPS_RTS);
    advance_to(b, IBV_QPS_RTS);
}
