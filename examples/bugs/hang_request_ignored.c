/* A request that the server does not want needs rdma_reject, or its client goes on waiting. */
#include "connection.h"

int main(int argc, char **argv)
{
    struct rdma_cm_id *listener = start_listening(), *request;
    if (start_child()) {
        struct rdma_cm_id *id = prepare_to_connect("127.0.0.1");
        CHECK(rdma_connect(id, NULL) != 0);
        rdma_destroy_ep(id);
        return EXIT_SUCCESS;
    }
    CHECK(rdma_get_request(listener, &request) == 0);
    if (is_fixed(argc, argv))
        CHECK(rdma_reject(request, "busy", 4) == 0);
    await_child();
    rdma_destroy_ep(request);
    rdma_destroy_ep(listener);
}
