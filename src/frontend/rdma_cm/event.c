/* Events: queueing them, explaining those that are failures, and handing them to the program. */
#include "frontend/rdma_cm/id.h"

#include <stdlib.h>
#include <string.h>

#include "diagnostics/explain.h"
#include "os/address.h"

static bool post(struct channel *channel, struct queued_event *event)
{
    if (event && mailbox_post(&channel->mailbox, (struct letter){.subject = event}) == 0)
        return true;
    cause_set("there is no memory to queue it");
    explain("an rdma_cm event is lost");
    return false;
}

static void recycle(struct queued_event *event, struct id *id)
{
    if (id->spare)
        free(event);
    else
        id->spare = memset(event, 0, sizeof(*event));
}

/* `subject` is the owner, or the request that a listener announces. */
static struct queued_event *queue(struct id *owner, struct id *subject,
                                  enum rdma_cm_event_type type)
{
    struct queued_event *event = calloc(1, sizeof(*event));
    if (!event) {
        event = subject->spare;
        subject->spare = NULL;
    }
    if (!post(owner->channel, event)) {
        if (event)
            recycle(event, subject);
        return NULL;
    }
    event->owner = owner;
    event->response.uid = owner->uid;
    event->response.id = owner->handle;
    event->response.event = type;
    list_append(&owner->events, &event->link);
    return event;
}

struct queued_event *event_queue(struct id *owner, enum rdma_cm_event_type type)
{
    return queue(owner, owner, type);
}

void event_move(struct queued_event *event, struct channel *from, struct channel *to)
{
    mailbox_withdraw(&from->mailbox, event);
    post(to, event);
}

void event_discard(struct queued_event *event)
{
    mailbox_withdraw(&event->owner->channel->mailbox, event);
    list_remove(&event->link);
    if (event->request)
        id_destroy(event->request);
    recycle(event, event->owner);
}

static void explain_failure(const struct cm_endpoint *endpoint, const struct cm_event *event)
{
    static const char *const names[] = {
        [RDMA_CM_EVENT_ADDR_ERROR] = "ADDR_ERROR",
        [RDMA_CM_EVENT_ROUTE_ERROR] = "ROUTE_ERROR",
        [RDMA_CM_EVENT_CONNECT_ERROR] = "CONNECT_ERROR",
        [RDMA_CM_EVENT_UNREACHABLE] = "UNREACHABLE",
        [RDMA_CM_EVENT_REJECTED] = "REJECTED",
        [RDMA_CM_EVENT_DISCONNECTED] = "DISCONNECTED",
        [EVENT_ADDRINFO_ERROR] = "ADDRINFO_ERROR",
    };
    const char *name = event->type < ARRAY_SIZE(names) ? names[event->type] : NULL;
    explain("rdma_cm event %s, status %d, for %s port %u", name ? name : "of failure",
            event->status, address_format(&endpoint->remote.ip).text, endpoint->remote.port);
}

/* A rejection that carries data is the program's own protocol, as when two libraries connect to
 * each other at once and agree on which connection to keep. */
static bool is_reasoned_rejection(const struct cm_event *event)
{
    const uint8_t *data = event->parameters.private_data;
    if (event->type != RDMA_CM_EVENT_REJECTED)
        return false;
    for (uint32_t i = 0; i < event->parameters.private_data_len; i++)
        if (data[i])
            return true;
    return false;
}

static void describe_connection(struct rdma_ucm_conn_param *user, const struct cm_event *event)
{
    const struct rdma_conn_param *parameters = &event->parameters;
    *user = (struct rdma_ucm_conn_param){
        .qp_num = parameters->qp_num,
        .private_data_len = parameters->private_data_len,
        .srq = parameters->srq,
        .responder_resources = parameters->responder_resources,
        .initiator_depth = parameters->initiator_depth,
        .flow_control = parameters->flow_control,
        .retry_count = parameters->retry_count,
        .rnr_retry_count = parameters->rnr_retry_count,
    };
    if (user->private_data_len)
        memcpy(user->private_data, parameters->private_data, user->private_data_len);
}

static void describe_service(struct rdma_ucm_ud_param *user, const struct cm_endpoint *endpoint,
                             const struct cm_event *event)
{
    user->qp_num = event->parameters.qp_num;
    user->qkey = event->qkey;
    user->private_data_len = event->parameters.private_data_len;
    if (user->private_data_len)
        memcpy(user->private_data, event->parameters.private_data, user->private_data_len);
    if (event->type == RDMA_CM_EVENT_ESTABLISHED)
        path_to_user_ah(endpoint, &endpoint->path, &user->ah_attr);
}

void event_report(struct cm_endpoint *endpoint, const struct cm_event *event)
{
    struct id *id = id_of(endpoint);
    struct id *listener = event->type == RDMA_CM_EVENT_CONNECT_REQUEST ? id->listener : NULL;
    progress_note_event(id, event);
    /* As on Linux, a request that ends before it is accepted shows only in the accept's failure. */
    if (!listener && (!id->uid || id->removed))
        return;
    if (event->status && !is_reasoned_rejection(event))
        explain_failure(endpoint, event);
    struct queued_event *queued = queue(listener ? listener : id, id, event->type);
    id->listener = NULL;
    if (!queued)
        return;
    if (listener) {
        listener->backlog--;
        queued->request = id;
        queued->response.id = id->handle;
    }
    queued->response.status = (uint32_t)event->status;
    queued->response.ece = (struct rdma_ucm_ece){event->ece.vendor_id, event->ece.options};
    if (endpoint->qp_type == IBV_QPT_UD)
        describe_service(&queued->response.param.ud, endpoint, event);
    else
        describe_connection(&queued->response.param.conn, event);
}

void event_report_status(struct id *id, enum rdma_cm_event_type type, int status)
{
    event_report(&id->endpoint, &(struct cm_event){.type = type, .status = status});
}

int command_get_event(struct call *call)
{
    struct letter letter;
    int error = device_wait(call->channel->hca, &call->channel->mailbox, &letter);
    if (error)
        return error;
    struct queued_event *event = letter.subject;
    call->out.event = event->response;
    event->owner->events_read++;
    if (event->request) {
        event->owner->backlog++;
        event->request->unannounced = false;
    }
    if (event->membership)
        event->membership->events_read++;
    list_remove(&event->link);
    recycle(event, event->request ? event->request : event->owner);
    return 0;
}

int command_write_cm_event(struct call *call)
{
    const struct write_cm_event_command *in = &call->in.write_cm_event;
    if (in->event != EVENT_USER && in->event != EVENT_INTERNAL)
        return refuse(EINVAL, "a program may not write an event of type %u", in->event);
    if (!call->id->uid)
        return refuse(EINVAL, "the identifier has no events until its request is accepted");
    int error = mailbox_make_room(&call->channel->mailbox);
    if (error)
        return error;
    struct queued_event *event = event_queue(call->id, (enum rdma_cm_event_type)in->event);
    if (!event)
        return -ENOMEM;
    event->response.status = in->status;
    memcpy(&event->response.param, &in->argument, sizeof(in->argument));
    return 0;
}
