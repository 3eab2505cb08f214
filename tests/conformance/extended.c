/* The extended API: ibv_wr_*, ibv_cq_ex, parent domains and imported objects. */
#include "harness/harness.h"

#include <time.h>

#define RC_OPERATIONS                                                                              \
    (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_SEND_WITH_INV |           \
     IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |   \
     IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |                     \
     (has(ATOMIC_WRITES) ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0) | IBV_QP_EX_WITH_BIND_MW |             \
     IBV_QP_EX_WITH_LOCAL_INV)

static struct ibv_qp_init_attr_ex init_with(struct side *side, enum ibv_qp_type type,
                                            uint64_t operations)
{
    return (struct ibv_qp_init_attr_ex){.send_cq = side->send_cq,
                                        .recv_cq = side->recv_cq,
                                        .cap = side->init.cap,
                                        .qp_type = type,
                                        .comp_mask =
                                            IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                        .pd = side->pd,
                                        .send_ops_flags = operations};
}

static struct ibv_qp_ex *connect_extended(struct side *a, struct side *b, enum ibv_qp_type type)
{
    struct ibv_qp_init_attr_ex init =
        init_with(a, type, type == IBV_QPT_RC ? RC_OPERATIONS : IBV_QP_EX_WITH_SEND);

    create_qp_ex(a, &init);
    create_qp(b, type);
    aim_at(a, b);
    aim_at(b, a);
    advance_to(a, IBV_QPS_RTS);
    advance_to(b, IBV_QPS_RTS);
    a->init.cap = init.cap;
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

    assert_non_null(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    return qp;
}

static void use_bytes(struct ibv_qp_ex *qp, struct side *side, uint32_t offset, uint32_t length)
{
    ibv_wr_set_sge(qp, side->region.lkey, side->base + offset, length);
}

static void expect_opcodes(struct side *side, const enum ibv_wc_opcode *opcodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(expect_send(side, IBV_WC_SUCCESS).opcode, opcodes[i]);
}

TEST(wr_api_sends_with_every_kind_of_data, BOTH | IB)
{
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_RC);
    struct ibv_sge sges[] = {{a->base, 10, a->region.lkey}, {a->base + 10, 30, a->region.lkey}};
    struct ibv_data_buf buffers[] = {{a->memory, 25}, {a->memory + 25, 15}};

    fill(a, 0, 40, 1);
    ibv_wr_start(qp);
    for (uint32_t i = 0; i < 4; i++) {
        qp->wr_id = i;
        ibv_wr_send_imm(qp, i);
        if (i == 0)
            use_bytes(qp, a, 0, 40);
        else if (i == 1)
            ibv_wr_set_sge_list(qp, 2, sges);
        else if (i == 2)
            ibv_wr_set_inline_data(qp, a->memory, 40);
        else
            ibv_wr_set_inline_data_list(qp, 2, buffers);
    }
    assert_ok(ibv_wr_complete(qp));
    for (uint32_t i = 0; i < 4; i++) {
        post_recv(b, .offset = 100 * i, .length = 40);
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).imm_data, i);
        assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
        expect_filled(b, 100 * i, 40, 1);
    }
    expect_delivery(a, b); /* The older call still works. */
}

TEST(wr_api_batches_inline_data_of_odd_lengths, IB)
{
    const uint32_t lengths[] = {5, 9, 63, 1, 61}, count = 100;
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_RC);

    fill(a, 0, 64, 1);
    for (uint32_t i = 0; i < count; i++)
        post_recv(b, .offset = 64 * i, .length = 64);
    ibv_wr_start(qp);
    for (uint32_t i = 0; i < count; i++) {
        ibv_wr_send(qp);
        ibv_wr_set_inline_data(qp, a->memory, lengths[i % 5]);
    }
    assert_ok(ibv_wr_complete(qp));
    for (uint32_t i = 0; i < count; i++) {
        assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, lengths[i % 5]);
        expect_send(a, IBV_WC_SUCCESS);
        expect_filled(b, 64 * i, lengths[i % 5], 1);
    }
}

TEST(wr_api_accesses_remote_memory, BOTH | IB)
{
    const enum ibv_wc_opcode word_write =
        has(ATOMIC_WRITES) ? IBV_WC_ATOMIC_WRITE : IBV_WC_RDMA_WRITE;
    const enum ibv_wc_opcode opcodes[] = {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
                                          word_write,        IBV_WC_FETCH_ADD,  IBV_WC_COMP_SWAP};
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_RC);
    uint32_t rkey = b->region.rkey;
    uint64_t value = 0x0102030405060708;

    fill(a, 100, 200, 1);
    post_recv(b, .no_sge = true);
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, rkey, b->base + 100);
    use_bytes(qp, a, 100, 100);
    ibv_wr_rdma_write_imm(qp, rkey, b->base + 200, 77);
    use_bytes(qp, a, 200, 100);
    ibv_wr_rdma_read(qp, rkey, b->base + 100);
    use_bytes(qp, a, 1000, 200);
    if (has(ATOMIC_WRITES)) {
        ibv_wr_atomic_write(qp, rkey, b->base, &value);
    } else {
        ibv_wr_rdma_write(qp, rkey, b->base);
        ibv_wr_set_inline_data(qp, &value, sizeof(value));
    }
    ibv_wr_atomic_fetch_add(qp, rkey, b->base, 1);
    use_bytes(qp, a, 0, 8);
    ibv_wr_atomic_cmp_swp(qp, rkey, b->base, value + 1, 5);
    use_bytes(qp, a, 8, 8);
    assert_ok(ibv_wr_complete(qp));
    expect_opcodes(a, opcodes, COUNT(opcodes));
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).imm_data, 77);
    expect_filled(a, 1000, 200, 1);
    assert_true(*word_at(a, 0) == value && *word_at(a, 8) == value + 1 && *word_at(b, 0) == 5);
}

TEST(misaligned_atomic_write_is_an_invalid_request, BOTH | IB)
{
    need(ATOMIC_WRITES);
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_RC);
    uint64_t value = 1;

    ibv_wr_start(qp);
    ibv_wr_atomic_write(qp, b->region.rkey, b->base + 4, &value);
    assert_ok(ibv_wr_complete(qp));
    expect_send(a, IBV_WC_REM_INV_REQ_ERR);
    expect_zeros(b, 0, 16);
}

TEST(wr_api_binds_and_invalidates, BOTH | IB)
{
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_RC);
    struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_2);
    struct ibv_mw_bind_info info = {register_region(a, 0, 64, IBV_ACCESS_MW_BIND).mr, a->base, 64,
                                    IBV_ACCESS_REMOTE_READ};
    uint32_t first = ibv_inc_rkey(mw->rkey), second = ibv_inc_rkey(first);

    ibv_wr_start(qp);
    ibv_wr_bind_mw(qp, mw, first, &info);
    ibv_wr_local_inv(qp, first);
    ibv_wr_bind_mw(qp, mw, second, &info);
    assert_ok(ibv_wr_complete(qp));
    expect_opcodes(a, (enum ibv_wc_opcode[]){IBV_WC_BIND_MW, IBV_WC_LOCAL_INV, IBV_WC_BIND_MW}, 3);
    succeed(b, IBV_WR_RDMA_READ, .length = 64, .rkey = second);
    perform(b, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_READ, .length = 64, .rkey = first);
}

TEST(wr_api_addresses_a_datagram, BOTH | IB)
{
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_UD);

    post_recv(b, .length = KIB);
    ibv_wr_start(qp);
    ibv_wr_send(qp);
    ibv_wr_set_ud_addr(qp, a->ah, b->qp_num, QKEY);
    use_bytes(qp, a, 0, 9);
    assert_ok(ibv_wr_complete(qp));
    assert_int_equal(expect_recv(b, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 9);
}

static void add_writes(struct ibv_qp_ex *qp, struct side *side, uint32_t count)
{
    ibv_wr_start(qp);
    for (uint32_t i = 0; i < count; i++) {
        ibv_wr_rdma_write(qp, side->peer->region.rkey, side->peer->base);
        use_bytes(qp, side, 0, 8);
    }
}

TEST(batch_that_is_aborted_or_invalid_posts_nothing, IB)
{
    struct ibv_qp_ex *qp = connect_extended(a, b, IBV_QPT_RC);

    fill(a, 0, 8, 1);
    add_writes(qp, a, 2);
    ibv_wr_abort(qp);
    add_writes(qp, a, a->init.cap.max_send_wr + 1);
    assert_int_equal(ibv_wr_complete(qp), ENOMEM);
    add_writes(qp, a, 2);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, a->memory, a->init.cap.max_inline_data + 1);
    assert_int_not_equal(ibv_wr_complete(qp), 0);
    expect_no_completion(a);
    expect_zeros(b, 0, 8);
    add_writes(qp, a, a->init.cap.max_send_wr);
    assert_ok(ibv_wr_complete(qp));
    expect_send(a, IBV_WC_SUCCESS);
}

TEST(qp_with_an_operation_that_its_transport_lacks_is_refused, IB)
{
    need(WR_API);
    struct ibv_qp_init_attr_ex init = init_with(a, IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_WRITE);

    assert_refused(ibv_create_qp_ex(a->context, &init), EOPNOTSUPP);
    create_qp(a, IBV_QPT_RC);
    assert_null(ibv_qp_to_qp_ex(a->qp));
}

static struct ibv_cq_ex *receive_into_cq_ex(struct side *side, uint64_t fields)
{
    need(EXTENDED_CQS);
    struct ibv_cq_ex *cq = ibv_create_cq_ex(
        side->context, &(struct ibv_cq_init_attr_ex){.cqe = 16, .wc_flags = fields});

    assert_non_null(cq);
    side->recv_cq = ibv_cq_ex_to_cq(cq);
    return cq;
}

static void start_poll(struct ibv_cq_ex *cq)
{
    wait_until(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
}

TEST(cq_ex_gives_each_field_and_steps_through_a_batch, BOTH | IB)
{
    struct ibv_cq_ex *cq = receive_into_cq_ex(a, IBV_WC_STANDARD_FLAGS);

    assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}), ENOENT);
    connect_pair(a, b, IBV_QPT_UD);
    post_recv(a, .id = 1, .length = KIB);
    succeed(b, IBV_WR_SEND_WITH_IMM, .length = 9, .immediate = 33);
    start_poll(cq);
    assert_true(cq->wr_id == 1 && cq->status == IBV_WC_SUCCESS);
    assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
    assert_int_equal(ibv_wc_read_byte_len(cq), GRH_SIZE + 9);
    assert_int_equal(ibv_wc_read_imm_data(cq), 33);
    assert_int_equal(ibv_wc_read_qp_num(cq), a->qp_num);
    assert_int_equal(ibv_wc_read_src_qp(cq), b->qp_num);
    assert_int_equal(ibv_wc_read_slid(cq), b->port.lid);
    assert_true(ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM);
    assert_int_equal(ibv_next_poll(cq), ENOENT);
    ibv_end_poll(cq);
    for (uint32_t id = 2; id <= 4; id++)
        post_recv(a, .id = id, .length = KIB);
    move_to(a, IBV_QPS_ERR);
    start_poll(cq);
    assert_ok(ibv_next_poll(cq));
    assert_true(cq->wr_id == 3 && cq->status == IBV_WC_WR_FLUSH_ERR);
    ibv_end_poll(cq);
    assert_int_equal(expect_recv(a, IBV_WC_WR_FLUSH_ERR).wr_id, 4);
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t device_clock(struct side *side)
{
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};

    assert_ok(ibv_query_rt_values_ex(side->context, &values));
    return nanoseconds(values.raw_clock);
}

TEST(completion_is_stamped_when_it_happens, 0)
{
    need(TIMESTAMPS);
    struct ibv_cq_ex *cq = receive_into_cq_ex(
        a, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
               (has(WALL_CLOCK) ? IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK : 0));

    connect_pair(a, b, IBV_QPT_RC);
    post_recv(a, .length = 8);
    uint64_t before = device_clock(a);

    succeed(b, IBV_WR_SEND, .length = 8);
    start_poll(cq);
    uint64_t stamp = ibv_wc_read_completion_ts(cq);

    if (has(WALL_CLOCK))
        assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000, time(NULL) - 200,
                        time(NULL) + 200);
    ibv_end_poll(cq);
    assert_in_range(stamp, before, device_clock(a));
}

TEST(extended_device_query_agrees_with_the_plain_one, 0)
{
    struct ibv_device_attr_ex device;

    assert_ok(ibv_query_device_ex(a->context, NULL, &device));
    assert_int_equal(device.orig_attr.node_guid, a->device.node_guid);
    assert_int_equal(device.orig_attr.max_qp, a->device.max_qp);
    assert_int_equal((uint32_t)device.device_cap_flags_ex, a->device.device_cap_flags);
    if (has(TIMESTAMPS))
        assert_true(device.hca_core_clock && device.completion_timestamp_mask);
    assert_int_equal(device.phys_port_cnt_ex, 1);
}

TEST(parent_domain_shares_its_pds_keys_and_holds_its_parts, BOTH)
{
    need(PARENT_DOMAINS);
    struct ibv_td *td = ibv_alloc_td(a->context, &(struct ibv_td_init_attr){0});
    struct ibv_parent_domain_init_attr init = {.pd = a->pd, .td = td};

    assert_non_null(td);
    a->pd = ibv_alloc_parent_domain(a->context, &init);
    assert_non_null(a->pd);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    succeed(b, IBV_WR_RDMA_READ, .length = 8);
    assert_int_equal(ibv_dealloc_pd(a->pd), EBUSY);
    destroy_qp(a);
    deregister(a, a->region);
    assert_int_equal(ibv_dealloc_td(td), EBUSY);
    assert_int_equal(ibv_dealloc_pd(init.pd), EBUSY);
    assert_ok(ibv_dealloc_pd(a->pd));
    assert_ok(ibv_dealloc_td(td));
    assert_ok(ibv_dealloc_pd(init.pd));
}

TEST(imported_pd_and_region_are_the_originals, BOTH)
{
    need(IMPORTS);
    struct side original = *a;

    a->context = ibv_import_device(dup(original.context->cmd_fd));
    assert_non_null(a->context);

    a->pd = ibv_import_pd(a->context, original.pd->handle);
    assert_non_null(a->pd);
    assert_null(ibv_import_mr(a->pd, 0x7fffffff));
    struct ibv_mr *mr = ibv_import_mr(a->pd, original.region.mr->handle);

    assert_non_null(mr);
    assert_true(mr->lkey == a->region.lkey && mr->rkey == a->region.rkey && mr->length == a->size);
    a->send_cq = a->recv_cq = ibv_create_cq(a->context, 16, NULL, NULL, 0);
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
    destroy_qp(a);
    ibv_unimport_mr(mr);
    ibv_unimport_pd(a->pd);
    assert_ok(ibv_close_device(a->context));
    *a = original;
    connect_pair(a, b, IBV_QPT_RC);
    expect_delivery(a, b);
}

TEST(imported_device_memory_is_the_original, IB)
{
    need(IMPORTS);
    struct ibv_dm *dm = ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){.length = 64});
    struct ibv_context *context = ibv_import_device(dup(a->context->cmd_fd));

    assert_true(dm && context);
    struct ibv_dm *imported = ibv_import_dm(context, dm->handle);

    assert_non_null(imported);
    fill(a, 0, 64, 1);
    assert_ok(ibv_memcpy_to_dm(dm, 0, a->memory, 64));
    assert_ok(ibv_memcpy_from_dm(a->memory + 64, imported, 0, 64));
    expect_filled(a, 64, 64, 1);
    ibv_unimport_dm(imported);
    assert_ok(ibv_close_device(context));
    assert_ok(ibv_free_dm(dm));
}
