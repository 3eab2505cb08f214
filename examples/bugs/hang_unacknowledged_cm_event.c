/* rdma_destroy_id waits until every event of the identifier has been acknowledged. */
#include "connection.h"

int main(int argc, char **argv)
{
    struct rdma_cm_id *id = start_resolving();
    struct rdma_cm_event *event = take_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    if (is_fixed(argc, argv))
        rdma_ack_cm_event(event);
    CHECK(rdma_destroy_id(id) == 0);
}
