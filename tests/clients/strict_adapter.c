/* What --strict does, as a program sees it. test_strict.py runs each case by its name. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "named_case.h"

/* The device's timer may come between any two steps, so some things show only in some rounds. */
static void repeat_until(bool (*round)(char value))
{
    time_t deadline = time(NULL) + 50;
    for (unsigned i = 0; !round((char)(1 + i % 100)); i++)
        CHECK(time(NULL) < deadline);
}

static char load(const char *byte)
{
    return __atomic_load_n(byte, __ATOMIC_ACQUIRE);
}

static bool sends_the_later_bytes(char value)
{
    a.buffer[0] = 0;
    post(prepare(IBV_WR_RDMA_WRITE, 8));
    a.buffer[0] = value;
    complete(&a);
    return b.buffer[0] == value;
}

static void late_reading(void)
{
    repeat_until(sends_the_later_bytes);
}

static bool completes_polls_after_landing(char value)
{
    struct ibv_wc wc;
    int polls_in_vain = 0;
    a.buffer[0] = value;
    post_receive(0, 8);
    post(prepare(IBV_WR_SEND, 8));
    while (ibv_poll_cq(b.cq, 1, &wc) == 0)
        polls_in_vain += load(b.buffer) == value;
    complete(&a);
    return polls_in_vain > 1;
}

static void held_completions(void)
{
    repeat_until(completes_polls_after_landing);
}

static bool end_lands_first(char value)
{
    memset(a.buffer, value, 1024);
    post(prepare(IBV_WR_RDMA_WRITE, 1024));
    for (time_t deadline = time(NULL) + 50; load(&b.buffer[1023]) != value;)
        CHECK(time(NULL) < deadline);
    bool seen = load(b.buffer) != value;
    complete(&a);
    CHECK(memcmp(a.buffer, b.buffer, 1024) == 0);
    return seen;
}

static void placement_out_of_order(void)
{
    repeat_until(end_lands_first);
}

static void exact_capacities(void)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    CHECK(ibv_query_qp(a.qp, &attr, IBV_QP_CAP, &init) == 0);
    CHECK(attr.cap.max_send_wr == QUEUE_DEPTH && attr.cap.max_inline_data == 0);
    CHECK(a.cq->cqe == 2 * QUEUE_DEPTH);
    for (int i = 0; i < 1000; i++) {
        register_end(&a, BUFFER_SIZE, ALL_ACCESS);
        CHECK(a.mr->lkey != a.mr->rkey);
    }
}

static void print_choices(void)
{
    CHECK(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
    for (int i = 0; i < 4; i++) {
        post_receive(0, 8);
        struct ibv_wc wc = next_completion(&b);
        CHECK(wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == b.qp->qp_num);
        printf("%u\n", wc.byte_len);
    }
}

static void destroyed_objects(void)
{
    struct end gone = a;
    struct ibv_send_wr *bad_send, *send = &prepare(IBV_WR_SEND, 8)->wr;
    struct ibv_recv_wr *bad_receive, receive = {0};
    struct ibv_wc wc;
    CHECK(!ibv_destroy_qp(a.qp) && !ibv_dereg_mr(a.mr) && !ibv_destroy_cq(a.cq));
    CHECK(!ibv_dealloc_pd(a.pd));
    a = (struct end){0};
    CHECK(ibv_post_send(gone.qp, send, &bad_send) == EINVAL && bad_send == send);
    CHECK(ibv_post_recv(gone.qp, &receive, &bad_receive) == EINVAL);
    CHECK(ibv_poll_cq(gone.cq, 1, &wc) < 0);
    CHECK(ibv_req_notify_cq(gone.cq, 0) == EINVAL);
    CHECK(ibv_destroy_qp(gone.qp) == EINVAL);
    CHECK(ibv_dereg_mr(gone.mr) == EINVAL);
    CHECK(!ibv_reg_mr(gone.pd, gone.buffer, 8, 0) && errno == EINVAL);
    struct ibv_qp_init_attr init = {.send_cq = gone.cq, .recv_cq = b.cq, .qp_type = IBV_QPT_RC};
    CHECK(!ibv_create_qp(b.pd, &init) && errno == EINVAL);
}

static void change_after_a_pause(void)
{
    a.buffer[0] = 1;
    post(prepare(IBV_WR_RDMA_WRITE, 8));
    for (time_t deadline = time(NULL) + 50; load(b.buffer) != 1;)
        CHECK(time(NULL) < deadline);
    a.buffer[0] = 2;
    complete(&a);
}

/* A datagram that has come from the same process, to another QP, is no answer. */
static void destroy_address_after_a_pause(void)
{
    CHECK(ibv_destroy_qp(a.qp) == 0 && ibv_destroy_qp(b.qp) == 0);
    open_qp(&a, IBV_QPT_UD);
    open_qp(&b, IBV_QPT_UD);
    connect_end(&a);
    connect_end(&b);
    post_receive(0, 256);
    a.buffer[0] = 1;
    struct request *request = prepare(IBV_WR_SEND, 8);
    CHECK(request->wr.wr.ud.ah = ibv_create_ah(a.pd, &a.attr.ah_attr));
    request->wr.wr.ud.remote_qpn = b.qp->qp_num;
    request->wr.wr.ud.remote_qkey = b.attr.qkey;
    post(request);
    for (time_t deadline = time(NULL) + 50; load(b.buffer + sizeof(struct ibv_grh)) != 1;)
        CHECK(time(NULL) < deadline);
    CHECK(ibv_destroy_ah(request->wr.wr.ud.ah) == 0);
}

/* The device, not the program, changes the bytes of the second request. */
static void fenced_forwarding(void)
{
    strcpy(b.buffer, "fetched");
    post(prepare(IBV_WR_RDMA_READ, 64));
    struct request *request = prepare(IBV_WR_RDMA_WRITE, 64);
    request->wr.send_flags |= IBV_SEND_FENCE;
    post(request);
    complete(&a);
    complete(&a);
}

static void unmap_the_unused_end(void)
{
    size_t page = (size_t)getpagesize();
    a.buffer = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    register_end(&a, 3 * page, 0);
    CHECK(munmap(a.buffer, page) == 0);
    a.buffer += page;
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    complete(&a);
}

static void replace_on_demand_memory(void)
{
    register_end(&a, BUFFER_SIZE, IBV_ACCESS_ON_DEMAND);
    CHECK(mmap(a.buffer, BUFFER_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
          a.buffer);
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    complete(&a);
}

static struct ibv_wc post_both_ways(void)
{
    struct ibv_sge sge = {(uintptr_t)a.buffer + 64, 8, a.mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr answer = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad;
    CHECK(ibv_post_recv(a.qp, &receive, &bad_receive) == 0);
    post_receive(0, 8);
    post(prepare(IBV_WR_SEND, 8));
    complete(&b);
    CHECK(ibv_post_send(b.qp, &answer, &bad) == 0);
    complete(&b);
    return next_completion(&a);
}

static bool answer_comes_first(char value)
{
    (void)value;
    enum ibv_wc_opcode first = post_both_ways().opcode;
    CHECK(next_completion(&a).opcode == (first == IBV_WC_RECV ? IBV_WC_SEND : IBV_WC_RECV));
    return first == IBV_WC_RECV;
}

static void answer_before_send(void)
{
    repeat_until(answer_comes_first);
}

static void lengths_only_of_fetches(void)
{
    post(prepare(IBV_WR_RDMA_WRITE, 200));
    CHECK(next_completion(&a).byte_len != 200);
    post(prepare(IBV_WR_RDMA_READ, 200));
    CHECK(next_completion(&a).byte_len == 200);
}

static void post_data_and_flag(char value)
{
    a.buffer[0] = value;
    post(prepare(IBV_WR_RDMA_WRITE, 1));
    struct request *flag = prepare(IBV_WR_RDMA_WRITE, 1);
    flag->wr.wr.rdma.remote_addr += 4096;
    post(flag);
}

static bool flag_overtakes_data(char value)
{
    post_data_and_flag(value);
    for (time_t deadline = time(NULL) + 30; load(b.buffer + 4096) != value;)
        CHECK(time(NULL) < deadline);
    bool overtaken = load(b.buffer) != value;
    complete(&a);
    CHECK(load(b.buffer) == value);
    complete(&a);
    return overtaken;
}

static void relaxed_ordering(void)
{
    for (char value = 1; value <= 40; value++)
        CHECK(!flag_overtakes_data(value));
    register_end(&b, BUFFER_SIZE, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
    repeat_until(flag_overtakes_data);
}

static void invalidate_through_another_qp(void)
{
    register_end(&a, BUFFER_SIZE, ALL_ACCESS | IBV_ACCESS_MW_BIND);
    struct ibv_mw *window = ibv_alloc_mw(a.pd, IBV_MW_TYPE_2);
    CHECK(window);
    struct request *bind = prepare(IBV_WR_BIND_MW, 0);
    uint32_t rkey = bind->wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
    bind->wr.bind_mw.mw = window;
    bind->wr.bind_mw.bind_info =
        (struct ibv_mw_bind_info){a.mr, (uintptr_t)a.buffer, 64, IBV_ACCESS_REMOTE_READ};
    post(bind);
    complete(&a);

    struct end other = a;
    struct ibv_qp_init_attr init = {
        .send_cq = a.cq, .recv_cq = a.cq, .cap.max_send_wr = 1, .qp_type = IBV_QPT_RC};
    CHECK(other.qp = ibv_create_qp(a.pd, &init));
    other.attr.qp_state = IBV_QPS_INIT;
    CHECK(ibv_modify_qp(other.qp, &other.attr,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    connect_end(&other);
    struct ibv_send_wr *bad,
        wr = {.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = rkey};
    CHECK(ibv_post_send(other.qp, &wr, &bad) == 0);
    CHECK(next_completion(&a).status == IBV_WC_MW_BIND_ERR);
    CHECK(ibv_post_send(a.qp, &wr, &bad) == 0);
    complete(&a);
    CHECK(ibv_destroy_qp(other.qp) == 0 && ibv_dealloc_mw(window) == 0);
}

int main(int argc, char **argv)
{
    static const struct named_case cases[] = {CASE(late_reading),
                                              CASE(held_completions),
                                              CASE(placement_out_of_order),
                                              CASE(exact_capacities),
                                              CASE(print_choices),
                                              CASE(destroyed_objects),
                                              CASE(change_after_a_pause),
                                              CASE(destroy_address_after_a_pause),
                                              CASE(fenced_forwarding),
                                              CASE(unmap_the_unused_end),
                                              CASE(replace_on_demand_memory),
                                              CASE(answer_before_send),
                                              CASE(lengths_only_of_fetches),
                                              CASE(relaxed_ordering),
                                              CASE(invalidate_through_another_qp),
                                              {0}};
    return run_named_case(argc, argv, cases);
}
