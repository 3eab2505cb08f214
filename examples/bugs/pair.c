#include "pair.h"

#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#define QKEY             0x1234
#define PATIENCE_SECONDS 30

struct end a, b;
static struct ibv_context *context;
static struct ibv_ah *ah;

void give_up(const char *what, const char *file, int line)
{
    const char *slash = strrchr(file, '/');
    printf("%s:%d: not true: %s\n", slash ? slash + 1 : file, line, what);
    exit(EXIT_FAILURE);
}

static void close_end(struct end *end)
{
    if (end->qp)
        ibv_destroy_qp(end->qp);
    if (end->mr)
        ibv_dereg_mr(end->mr);
    if (end->cq)
        ibv_destroy_cq(end->cq);
    if (end->channel)
        ibv_destroy_comp_channel(end->channel);
    if (end->pd)
        ibv_dealloc_pd(end->pd);
}

static void finish(void)
{
    if (ah)
        ibv_destroy_ah(ah);
    close_end(&a);
    close_end(&b);
    if (a.pd && b.pd)
        ibv_close_device(context);
}

void register_end(struct end *end, size_t length, int access)
{
    CHECK(!end->mr || ibv_dereg_mr(end->mr) == 0);
    CHECK(end->mr = ibv_reg_mr(end->pd, end->buffer, length, access));
}

void open_qp(struct end *end, enum ibv_qp_type type)
{
    struct ibv_qp_init_attr init = {
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .cap = {QUEUE_DEPTH, QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = type};
    CHECK(end->qp = ibv_create_qp(end->pd, &init));
    end->attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT,
                                     .port_num = 1,
                                     .qkey = QKEY,
                                     .qp_access_flags = ALL_ACCESS,
                                     .path_mtu = IBV_MTU_1024,
                                     .ah_attr = {.is_global = 1, .grh.hop_limit = 1, .port_num = 1},
                                     .max_rd_atomic = 4,
                                     .max_dest_rd_atomic = 4,
                                     .min_rnr_timer = 12,
                                     .timeout = 14,
                                     .retry_cnt = 3,
                                     .rnr_retry = 3};
    struct ibv_port_attr port;
    CHECK(ibv_query_port(context, 1, &port) == 0);
    end->attr.ah_attr.dlid = port.lid;
    CHECK(ibv_query_gid(context, 1, 0, &end->attr.ah_attr.grh.dgid) == 0);
    CHECK(ibv_modify_qp(end->qp, &end->attr,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                            (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)) == 0);
}

static void open_end(struct end *end, enum ibv_qp_type type)
{
    end->buffer =
        mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(end->buffer != MAP_FAILED);
    CHECK(end->pd = ibv_alloc_pd(context));
    register_end(end, BUFFER_SIZE, ALL_ACCESS);
    CHECK(end->channel = ibv_create_comp_channel(context));
    CHECK(end->cq = ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, end->channel, 0));
    open_qp(end, type);
}

bool start(int argc, char **argv, enum ibv_qp_type type)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    CHECK(context = ibv_open_device(devices[0]));
    ibv_free_device_list(devices);
    atexit(finish);
    open_end(&a, type);
    open_end(&b, type);
    a.attr.dest_qp_num = b.qp->qp_num;
    b.attr.dest_qp_num = a.qp->qp_num;
    CHECK(type != IBV_QPT_UD || (ah = ibv_create_ah(a.pd, &a.attr.ah_attr)));
    return is_fixed(argc, argv);
}

bool is_fixed(int argc, char **argv)
{
    return argc > 1 && strcmp(argv[1], "fixed") == 0;
}

void connect_end(struct end *end)
{
    int to_receive = IBV_QP_STATE, to_send = IBV_QP_STATE | IBV_QP_SQ_PSN;
    if (end->qp->qp_type == IBV_QPT_RC) {
        to_receive |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        to_send |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    end->attr.qp_state = IBV_QPS_RTR;
    CHECK(ibv_modify_qp(end->qp, &end->attr, to_receive) == 0);
    end->attr.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(end->qp, &end->attr, to_send) == 0);
}

bool start_connected(int argc, char **argv)
{
    bool fixed = start(argc, argv, IBV_QPT_RC);
    connect_end(&a);
    connect_end(&b);
    return fixed;
}

struct request *prepare(enum ibv_wr_opcode opcode, uint32_t length)
{
    static struct request request;
    request = (struct request){.sge = {(uintptr_t)a.buffer, length, a.mr->lkey},
                               .wr = {.wr_id = request.wr.wr_id + 1,
                                      .sg_list = &request.sge,
                                      .num_sge = 1,
                                      .opcode = opcode,
                                      .send_flags = IBV_SEND_SIGNALED}};
    if (ah) {
        request.wr.wr.ud.ah = ah;
        request.wr.wr.ud.remote_qpn = b.qp->qp_num;
        request.wr.wr.ud.remote_qkey = QKEY;
    } else {
        request.wr.wr.rdma.remote_addr = (uintptr_t)b.buffer;
        request.wr.wr.rdma.rkey = b.mr->rkey;
    }
    return &request;
}

void post(struct request *request)
{
    struct ibv_send_wr *bad;
    CHECK(ibv_post_send(a.qp, &request->wr, &bad) == 0);
}

void post_receive(size_t offset, uint32_t length)
{
    static uint64_t wr_id = 100;
    struct ibv_sge sge = {(uintptr_t)b.buffer + offset, length, b.mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = ++wr_id, .sg_list = &sge, .num_sge = 1}, *bad;
    CHECK(ibv_post_recv(b.qp, &wr, &bad) == 0);
}

struct ibv_wc next_completion(struct end *end)
{
    struct ibv_wc wc;
    time_t deadline = time(NULL) + PATIENCE_SECONDS;
    int count;
    while ((count = ibv_poll_cq(end->cq, 1, &wc)) == 0)
        CHECK(time(NULL) < deadline);
    CHECK(count == 1);
    return wc;
}

void complete(struct end *end)
{
    struct ibv_wc wc = next_completion(end);
    if (wc.status == IBV_WC_SUCCESS)
        return;
    printf("wr_id %u: %s\n", (unsigned)wc.wr_id, ibv_wc_status_str(wc.status));
    exit(EXIT_FAILURE);
}

void await_event(struct end *end)
{
    struct ibv_cq *cq;
    void *unused;
    CHECK(ibv_get_cq_event(end->channel, &cq, &unused) == 0);
    ibv_ack_cq_events(cq, 1);
}
