/* A skip is honest only if the adapter neither reports nor accepts what it is said to lack. */
#include "harness/harness.h"

#define expect_feature(feature, present) assert_int_equal((bool)(present), has(feature))

TEST(device_reports_each_feature_unless_the_adapter_lacks_it, IB)
{
    struct ibv_device_attr_ex device;

    assert_ok(ibv_query_device_ex(a->context, NULL, &device));
    unsigned flags = device.orig_attr.device_cap_flags;

    expect_feature(XRC_QPS, flags & IBV_DEVICE_XRC);
    expect_feature(WINDOWS, flags & IBV_DEVICE_MEM_WINDOW);
    expect_feature(RESIZING_QPS, flags & IBV_DEVICE_RESIZE_MAX_WR);
    expect_feature(RESIZING_SRQS, flags & IBV_DEVICE_SRQ_RESIZE);
    expect_feature(MULTICAST, device.orig_attr.max_mcast_grp);
    expect_feature(PAGING, device.odp_caps.general_caps);
    expect_feature(RATE_LIMITS, device.packet_pacing_caps.supported_qpts);
    expect_feature(DEVICE_MEMORY, device.max_dm_size);
    if (variant_has(ROCE)) {
        expect_feature(RAW_QPS, flags & IBV_DEVICE_MANAGED_FLOW_STEERING);
        expect_feature(WORK_QUEUES, device.max_wq_type_rq);
        expect_feature(SEGMENTATION, device.tso_caps.max_tso);
    }
}

static struct ibv_qp *try_qp(struct side *side, enum ibv_qp_type type, uint32_t mask)
{
    struct ibv_qp_init_attr_ex init = {.send_cq = side->send_cq,
                                       .recv_cq = side->recv_cq,
                                       .cap = side->init.cap,
                                       .qp_type = type,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | mask,
                                       .pd = side->pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND};

    return ibv_create_qp_ex(side->context, &init);
}

static void expect_object(enum feature feature, const void *object)
{
    expect_feature(feature, object);
    if (!object && (errno != 0 || has(ERRNO_ON_REFUSAL)))
        assert_int_equal(errno, EOPNOTSUPP);
    errno = 0;
}

TEST(each_feature_is_granted_unless_the_adapter_lacks_it, IB)
{
    struct ibv_qp *extended = try_qp(a, IBV_QPT_RC, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);

    expect_feature(WR_API, extended && ibv_qp_to_qp_ex(extended));
    expect_object(UC_QPS, try_qp(a, IBV_QPT_UC, 0));
    expect_object(UD_QPS, try_qp(a, IBV_QPT_UD, 0));
    if (variant_has(ROCE))
        expect_object(RAW_QPS, try_qp(a, IBV_QPT_RAW_PACKET, 0));
    expect_object(WINDOWS, ibv_alloc_mw(a->pd, IBV_MW_TYPE_1));
    expect_object(PAGING, ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_ON_DEMAND));
    expect_feature(NULL_REGIONS, ibv_alloc_null_mr(a->pd));
    struct ibv_td *td = ibv_alloc_td(a->context, &(struct ibv_td_init_attr){0});

    expect_feature(PARENT_DOMAINS, td && ibv_dealloc_td(td) == 0);
    expect_feature(EXTENDED_CQS,
                   ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){.cqe = 1}));
    expect_feature(RESIZING_CQS, ibv_resize_cq(a->send_cq, 2 * a->send_cq->cqe) == 0);
    expect_feature(REREGISTRATION, ibv_rereg_mr(a->region.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL,
                                                NULL, 0, IBV_ACCESS_LOCAL_WRITE) == 0);
}
