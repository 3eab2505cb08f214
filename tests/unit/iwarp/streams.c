#include "streams.h"

#include <stdlib.h>

#include "core/transport.h"
#include "diagnostics/explain.h"
#include "os/address.h"
#include "os/crc.h"

#define DEPTH 16

static int create(struct transport *transport, struct qp *qp)
{
    (void)transport, (void)qp;
    return 0;
}

static void ignore(struct qp *qp)
{
    (void)qp;
}

static void modified(struct qp *qp, enum ibv_qp_state old_state, int mask)
{
    if (qp->transport_state && qp->state != old_state)
        stream_qp_modified(qp->transport_state, mask);
}

static struct transport *transport_for(struct hca *hca, enum ibv_qp_type type)
{
    static struct transport transport = {
        .create = create, .destroy = ignore, .modified = modified, .progress = ignore};
    (void)hca, (void)type;
    return &transport;
}

static int start(struct hca *hca)
{
    hca->node = NODE_FIRST;
    return 0;
}

static uint64_t stopped_clock(void)
{
    return SECOND;
}

static void on_async_event(struct context *context, const struct event *event)
{
    (void)context, (void)event;
}

static void on_cm_event(struct stream *stream, const struct cm_event *event)
{
    struct end *end = container_of(stream, struct end, stream);
    end->event = *event;
    end->event_count++;
    memset(end->private_data, 0, sizeof(end->private_data));
    if (event->parameters.private_data_len)
        memcpy(end->private_data, event->parameters.private_data,
               event->parameters.private_data_len);
}

static void open_end(struct ends *ends, struct end *end, uint32_t mss)
{
    struct qp_init init = {.type = IBV_QPT_RC, .cap = {DEPTH, DEPTH, 1, 1, 0}, .signal_all = true};
    struct extent extent = {(uintptr_t)end->memory, END_MEMORY};
    struct mr_attr region = {
        .extents = &extent,
        .extent_count = 1,
        .iova = extent.address,
        .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
    };
    assert_int_equal(pd_create(&ends->context, &init.pd), 0);
    assert_int_equal(mr_register(init.pd, &region, &end->mr), 0);
    assert_int_equal(cq_create(&ends->context, &(struct cq_attr){.capacity = 2 * DEPTH}, &end->cq),
                     0);
    init.send_cq = init.receive_cq = end->cq;
    assert_int_equal(qp_create(&ends->context, &init, &end->qp), 0);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT};
    assert_int_equal(qp_modify(end->qp, &attr, IBV_QP_STATE), 0);
    assert_int_equal(stream_init(&end->stream, &ends->hca, on_cm_event), 0);
    end->stream.sender.mss = mss;
}

struct ends *ends_create(uint32_t mss)
{
    static const struct hca_ops ops = {.start = start, .transport_for = transport_for};
    const struct host host = {.interface.mtu = 1500,
                              .primary = address_map((struct in_addr){htonl(INADDR_LOOPBACK)})};
    struct settings settings;
    settings_init(&settings);
    settings.link = LINK_IWARP;
    explain_set_quiet(true);
    assert_int_equal(crc_load(), 0);

    struct ends *ends = calloc(1, sizeof(*ends));
    assert_non_null(ends);
    assert_int_equal(hca_init(&ends->hca, &ops, &settings, &host, stopped_clock, 1), 0);
    hca_lock(&ends->hca);
    ends->context.on_event = on_async_event;
    context_open(&ends->context, &ends->hca.devices[0]);
    open_end(ends, &ends->active, mss);
    open_end(ends, &ends->passive, mss);
    return ends;
}

void ends_destroy(struct ends *ends)
{
    stream_destroy(&ends->active.stream);
    stream_destroy(&ends->passive.stream);
    context_close(&ends->context);
    hca_unlock(&ends->hca);
    hca_destroy(&ends->hca);
    free(ends);
}

struct rdma_conn_param end_parameters(const struct end *end, const char *text)
{
    return (struct rdma_conn_param){
        .private_data = text,
        .private_data_len = (uint8_t)strlen(text),
        .responder_resources = 2,
        .initiator_depth = 2,
        .qp_num = end->qp->number,
    };
}

void end_post_receive(struct end *end, uint32_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->memory + offset, length, end->mr->key.lkey};
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1}, *bad;
    assert_int_equal(qp_post_receive(end->qp, &wr, &bad), 0);
}

void end_post_send(struct end *end, enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length,
                   const struct end *peer, uint32_t remote_offset)
{
    struct ibv_sge sge = {(uintptr_t)end->memory + offset, length, end->mr->key.lkey};
    struct ibv_send_wr wr = {
        .wr_id = offset,
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .wr.rdma = {(uintptr_t)peer->memory + remote_offset, peer->mr->key.rkey},
    };
    assert_int_equal(qp_post_send(end->qp, &wr, &(struct request_objects){0}), 0);
    qp_progress(end->qp);
}

size_t end_take(struct end *end, uint8_t *bytes, size_t limit)
{
    struct stream_batch batch;
    size_t length = 0;
    if (!stream_output(&end->stream, &batch))
        return 0;
    for (size_t i = 0; i < batch.count; i++) {
        size_t part = min_u64(batch.parts[i].iov_len, limit - length);
        memcpy(bytes + length, batch.parts[i].iov_base, part);
        length += part;
    }
    stream_sent(&end->stream, length);
    end->sent += length;
    return length;
}

void end_give(struct end *end, const uint8_t *bytes, size_t length)
{
    struct iovec room = stream_input(&end->stream);
    assert_true(length <= room.iov_len);
    memcpy(room.iov_base, bytes, length);
    stream_received(&end->stream, length);
}
