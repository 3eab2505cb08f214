/* Unlike free(), a verb that destroys takes no NULL. */
#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    struct ibv_cq *cq = ibv_create_cq(a.pd->context, 4, NULL, NULL, 0);
    CHECK(cq);
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(a.pd, &init);
    int status = qp ? EXIT_SUCCESS : EXIT_FAILURE;
    if (qp || !fixed)
        ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
    return status;
}
