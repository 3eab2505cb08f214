/* Each of two processes waits for the other's greeting before it sends its own.
 * To run them apart, give one the argument "server", and the other "client" and the address. */
#include "connection.h"

static void greet(struct rdma_cm_id *id, int (*join)(struct rdma_cm_id *, struct rdma_conn_param *),
                  bool speaks_first)
{
    static char buffers[2][8];
    struct ibv_wc wc;
    struct ibv_mr *mr = rdma_reg_msgs(id, buffers, sizeof(buffers));
    CHECK(mr && rdma_post_recv(id, NULL, buffers[0], 8, mr) == 0 && join(id, NULL) == 0);
    CHECK(speaks_first || rdma_get_recv_comp(id, &wc) == 1);
    CHECK(rdma_post_send(id, NULL, buffers[1], 8, mr, 0) == 0 && rdma_get_send_comp(id, &wc) == 1);
    CHECK(!speaks_first || rdma_get_recv_comp(id, &wc) == 1);
    rdma_disconnect(id);
    rdma_dereg_mr(mr);
    rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
    const char *role = argc > 1 ? argv[1] : "";
    if (argc > 2 && strcmp(role, "client") == 0) {
        greet(prepare_to_connect(argv[2]), rdma_connect, false);
        return EXIT_SUCCESS;
    }
    struct rdma_cm_id *listener = start_listening(), *id;
    bool forks = strcmp(role, "server") != 0;
    if (forks && start_child()) {
        greet(prepare_to_connect("127.0.0.1"), rdma_connect, is_fixed(argc, argv));
        return EXIT_SUCCESS;
    }
    CHECK(rdma_get_request(listener, &id) == 0);
    greet(id, rdma_accept, false);
    if (forks)
        await_child();
    rdma_destroy_ep(listener);
}
