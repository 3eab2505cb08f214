#include "core/dc.h"

#include <errno.h>
#include <stdlib.h>

#include "core/responder.h"
#include "core/strict/strict.h"
#include "diagnostics/explain.h"
#include "wire/path.h"

int dc_store_address(const struct qp *qp, const struct request_objects *objects,
                     struct request *request)
{
    if (request->operation == OPERATION_COUNT)
        return 0;
    if (!objects->ah)
        return refuse(EINVAL, "each request of a DC initiator needs an address");
    const struct path *path = &objects->ah->path;
    uint32_t number = objects->dc_number & QPN_MASK;
    if (number == QPN_MULTICAST || path_is_multicast(path))
        return refuse(EINVAL, "a DC initiator cannot send to a multicast group");
    *dc_address_of(qp, request) = (struct dc_address){*path, objects->dc_key, number};
    return 0;
}

int dc_check_address(const struct qp *qp, const struct ibv_ah_attr *address)
{
    const struct port *port = device_port(qp->object.context->device, address->port_num);
    if (!port)
        return -EINVAL;
    if (!address->is_global && qp->hca->settings.link == LINK_ROCE)
        return refuse(EINVAL, "a RoCE port needs an address with a GRH: set is_global");
    const struct gid_entry *unused;
    return address->is_global ? port_gid(port, address->grh.sgid_index, &unused) : 0;
}

bool dc_is_connected_to(const struct qp *initiator, const struct dc_address *address)
{
    return initiator->attr.dest_qp_num == address->number &&
           path_equal(&initiator->path, &address->path);
}

void dc_connect(struct qp *initiator, const struct dc_address *address)
{
    initiator->attr.dest_qp_num = address->number;
    initiator->path = address->path;
    qp_derive(initiator);
}

void dc_responder_start(struct qp *responder, struct qp *target, const struct path *path,
                        uint32_t initiator, uint32_t psn)
{
    *responder = (struct qp){.object = {.context = target->object.context, .kind = OBJECT_QP},
                             .hca = target->hca,
                             .engine = target->engine,
                             .number = target->number,
                             .state = IBV_QPS_RTR,
                             .transport = target->transport,
                             .established = true,
                             .init = target->init,
                             .attr = target->attr,
                             .path = path_reverse(path),
                             .dc_target = target};
    const struct ibv_global_route *route = &target->attr.ah_attr.grh;
    responder->path.traffic_class = route->traffic_class;
    responder->path.flow_label = route->flow_label & 0xfffff;
    responder->path.hop_limit = route->hop_limit;
    responder->attr.dest_qp_num = initiator;
    responder->attr.rq_psn = psn;
    responder->attr.max_dest_rd_atomic = (uint8_t)target->hca->settings.limits.max_qp_rd_atom;
    qp_derive(responder);
}

void dc_responder_stop(struct qp *responder)
{
    struct inbound *inbound = &responder->inbound;
    if (inbound->has_receive && receive_queue_put_back(&inbound->srq->queue, &inbound->receive))
        inbound->has_receive = false;
    responder_flush(responder);
    responder->state = IBV_QPS_ERR;
    list_remove(&responder->starved_link);
    free(responder->first_error);
    free(responder->last_error);
    responder->first_error = responder->last_error = NULL;
}

/* Linux passes on no event for this. */
void dc_responder_fail(struct qp *responder, bool explained)
{
    if (!explained)
        explain("DC target %#x refused a request from QP %#x", responder->number,
                responder->attr.dest_qp_num);
    qp_keep_cause(&responder->dc_target->last_error);
    dc_responder_stop(responder);
}

void dc_responder_enter(struct qp *responder)
{
    const struct qp *target = responder->dc_target;
    responder->inbound.messages = target->inbound.messages;
    responder->starved = target->starved;
    responder->traced = target->traced;
}

void dc_responder_leave(struct qp *responder)
{
    struct qp *target = responder->dc_target;
    if (unlikely(target->object.strict) && target->inbound.messages != responder->inbound.messages)
        strict_arrival(target);
    target->inbound.messages = responder->inbound.messages;
    target->starved = responder->starved;
    target->traced = responder->traced;
}
