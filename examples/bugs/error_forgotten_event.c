/* rdma_resolve_route can end in RDMA_CM_EVENT_ROUTE_ERROR, and then no other event follows. */
#include "connection.h"

int main(int argc, char **argv)
{
    struct rdma_cm_id *id = start_resolving();
    rdma_ack_cm_event(take_event(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    CHECK(rdma_resolve_route(id, 2000) == 0);
    for (bool resolved = false; !resolved;) {
        struct rdma_cm_event *event;
        CHECK(rdma_get_cm_event(id->channel, &event) == 0);
        resolved = event->event == RDMA_CM_EVENT_ROUTE_RESOLVED;
        rdma_ack_cm_event(event);
        CHECK(resolved || !is_fixed(argc, argv));
    }
    CHECK(rdma_destroy_id(id) == 0);
}
