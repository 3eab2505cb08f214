/* What --strict takes for an answer, on the simulated network. Station 0 is the strict one. */
#include <setjmp.h>
#include <stdarg.h>

#include "core/strict/state.h"
#include "simulation/network.h"

#include <cmocka.h>

#define MAX_STEPS 1000

static void a_host_with_our_node_number_is_another_process(void **state)
{
    (void)state;
    network_start(&(struct weather){.window = 16, .same_node = true}, 1);
    struct hca *hca = &network.stations[0].hca;
    assert_int_equal(strict_start(hca), 0);
    struct qp_init init[2];
    for (size_t i = 0; i < 2; i++) {
        struct cq *cq;
        assert_int_equal(
            cq_create(&network.stations[i].context, &(struct cq_attr){.capacity = 1}, &cq), 0);
        init[i] = (struct qp_init){.type = IBV_QPT_RC,
                                   .pd = network.stations[i].pd,
                                   .send_cq = cq,
                                   .receive_cq = cq,
                                   .cap = {1, 1, 1, 1, 0}};
    }
    struct qp *qps[2];
    network_connect(init, (struct ibv_qp_attr){.path_mtu = IBV_MTU_1024}, qps);
    assert_int_equal(node_of(qps[1]->number), hca->node);

    struct ibv_send_wr answer = {.opcode = IBV_WR_RDMA_WRITE};
    assert_int_equal(qp_post_send(qps[1], &answer, &(struct request_objects){0}), 0);
    qp_progress(qps[1]);
    for (int i = 0; i < MAX_STEPS && network_step(); i++)
        continue;
    assert_int_equal(qps[0]->inbound.messages, 1);
    assert_int_equal(hca->strict->arrivals, 1);
    network_stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_with_our_node_number_is_another_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
