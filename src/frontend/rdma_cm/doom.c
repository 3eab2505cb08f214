/* The steps towards a connection that an injected fault ends before anything is sent. */
#include "frontend/rdma_cm/id.h"

#include "core/fault.h"
#include "wire/mad_cm.h"
#include "wire/path.h"

/* What each connection manager would report. */
static struct cm_event event_for(const struct id *id)
{
    if (!id->doom.rejected)
        return (struct cm_event){.type = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT};
    if (id->endpoint.qp_type == IBV_QPT_UD)
        return (struct cm_event){.type = RDMA_CM_EVENT_UNREACHABLE, .status = CM_SIDR_REJECT};
    return (struct cm_event){.type = RDMA_CM_EVENT_REJECTED,
                             .status = hca_is_iwarp(id->endpoint.hca) ? -ECONNREFUSED
                                                                      : CM_REJECT_CONSUMER};
}

static void report(struct timer *timer, uint64_t now)
{
    (void)now;
    struct id *id = container_of(timer, struct id, doom.timer);
    const struct cm_event event = event_for(id);
    cause_set("the fault \"%s\" was injected",
              fault_kind_name(id->doom.rejected ? FAULT_REJECT : FAULT_TIMEOUT));
    event_report(&id->endpoint, &event);
}

bool doom_connection(struct id *id)
{
    struct cm_endpoint *endpoint = &id->endpoint;
    struct hca *hca = endpoint->hca;
    const union ibv_gid peer = gid_from_ip(&endpoint->remote.ip);
    const struct fault_subject subject = {
        .port = device_port(&hca->devices[endpoint->device_index], endpoint->port_number),
        .peer = &peer,
        .service = endpoint->remote.port};
    const struct fault *fault = fault_strike(hca, FAULT_REJECT, &subject);
    id->doom.rejected = fault;
    if ((!fault && !(fault = fault_strike(hca, FAULT_TIMEOUT, &subject))) || hca_start(hca))
        return false;
    endpoint->used = true;
    id->doom.timer.fire = report;
    timer_start(&hca_control(hca)->timers, &id->doom.timer, hca_now(hca) + fault->rule.delay);
    return true;
}

bool doom_resolution(const struct id *id, enum fault_kind kind)
{
    const union ibv_gid peer = gid_from_ip(&id->endpoint.remote.ip);
    const struct fault_subject subject = {
        .port = endpoint_port(&id->endpoint), .peer = &peer, .service = id->endpoint.remote.port};
    return unlikely(id->endpoint.hca->faults) && fault_strike(id->endpoint.hca, kind, &subject);
}

int doom_call(struct hca *hca, struct id *id, enum fault_call call)
{
    if (call == FAULT_CALL_OTHER)
        return 0;
    if (id && id->removed)
        return refuse(ENXIO,
                      "the identifier's device has been removed, so it can only be destroyed");
    int error = unlikely(hca->faults)
                    ? fault_try_call(hca, FAULT_FAIL_CM, &(struct fault_subject){.call = call})
                    : 0;
    if (error && call == FAULT_CALL_ACCEPT && id && id->state == ID_CONNECTING) {
        id->channel->manager->reject(&id->endpoint, CM_REJECT_CONSUMER, NULL, 0);
        cause_set("the fault \"%s\" was injected", fault_kind_name(FAULT_FAIL_CM));
    }
    return error;
}
