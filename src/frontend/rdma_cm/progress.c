#include "frontend/rdma_cm/id.h"

#include "base/random.h"
#include "core/observe.h"
#include "device/facts.h"
#include "diagnostics/status.h"
#include "os/address.h"

static uint32_t digest_of(const struct cm_address *address)
{
    uint64_t state = address->port;
    for (int i = 0; i < 4; i++)
        state = random_next(&state) ^ address->ip.s6_addr32[i];
    return (uint32_t)random_next(&state);
}

static void note(const struct id *id, const char *name, int status)
{
    const struct cm_endpoint *endpoint = &id->endpoint;
    if (journal_traced)
        observe_note(endpoint->hca, TRACK_CONNECTION, id->handle, name,
                     "from %s port %u to %s port %u, QP %#x, status %d",
                     address_format(&endpoint->local.ip).text, endpoint->local.port,
                     address_format(&endpoint->remote.ip).text, endpoint->remote.port,
                     id->qp_number, status);
}

static void name_qp(const struct id *id, const struct rdma_ucm_conn_param *parameters)
{
    if (!parameters->valid)
        return;
    struct qp *qp = qp_find(id->endpoint.hca, parameters->qp_num & QPN_MASK);
    if (!qp)
        return;
    qp->traced.own_end = digest_of(&id->endpoint.local);
    qp->traced.other_end = digest_of(&id->endpoint.remote);
}

void progress_note_call(const struct call *call, enum fault_call step, bool ends,
                        const char *function)
{
    struct id *id = call->id;
    if (step != FAULT_CALL_OTHER)
        device_open_journal(id->endpoint.hca);
    if (step == FAULT_CALL_CONNECT)
        name_qp(id, &call->in.connect.conn_param);
    if (step == FAULT_CALL_ACCEPT)
        name_qp(id, &call->in.accept.conn_param);
    id->answered |= step == FAULT_CALL_ACCEPT;
    id->ended |= ends;
    if (step != FAULT_CALL_OTHER || ends)
        note(id, function, 0);
}

void progress_note_event(struct id *id, const struct cm_event *event)
{
    id->last_event = (int)event->type;
    id->answered = false;
    note(id, cm_event_name(event->type), event->status);
}

static enum phase phase_by_events(const struct id *id)
{
    if (id->state != ID_CONNECTING)
        return id->state == ID_LISTENING   ? PHASE_LISTENING
               : id->state == ID_RESOLVING ? PHASE_RESOLVING
                                           : PHASE_IDLE;
    /* Finding a datagram service is over with its answer. */
    bool connects = id->endpoint.qp_type != IBV_QPT_UD;
    switch (id->last_event) {
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return PHASE_REQUESTING;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        return !id->answered ? PHASE_REQUESTED : connects ? PHASE_ACCEPTED : PHASE_IDLE;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        return id->answered ? PHASE_CONNECTED : PHASE_RESPONDED;
    case RDMA_CM_EVENT_ESTABLISHED:
        return connects ? PHASE_CONNECTED : PHASE_IDLE;
    default:
        return PHASE_IDLE;
    }
}

static enum phase phase_of(const struct id *id)
{
    enum phase phase = id->removed ? PHASE_IDLE : phase_by_events(id);
    return !id->ended ? phase : phase == PHASE_CONNECTED ? PHASE_DISCONNECTING : PHASE_IDLE;
}

void progress_describe(const struct id *id, struct facts *facts)
{
    struct fact fact = {.kind = FACT_IDENTIFIER,
                        .channel = id->channel->mailbox.given_fd,
                        .handle = id->handle,
                        .id = {phase_of(id), id->qp_number, -1, id->last_event, id->endpoint.local,
                               id->endpoint.remote}};
    list_for_each (struct queued_event, event, &id->events, link)
        if (fact.unread++ == 0)
            fact.id.first_unread = (int32_t)event->response.event;
    if (!id->unannounced)
        facts_add(facts, &fact);
    /* librdmacm itself keeps the requests of a synchronous listener. */
    if (id->state == ID_LISTENING)
        return;
    const struct receipts receipts = receipts_of(id);
    facts_add_receipts(facts, receipts_owed(&receipts), "an identifier", "rdma_ack_cm_event", NULL);
}
