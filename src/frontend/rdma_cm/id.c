#include "frontend/rdma_cm/id.h"

#include <stdlib.h>

#include "device/cm_ports.h"
#include "device/resources.h"

#define MAX_IDS (1U << 24)

static struct table ids;

/* A child cannot use the channels that it inherits, so it forgets what they hold. */
static void forget_after_fork(struct service_hook *unused)
{
    (void)unused;
    table_free(&ids);
    ids = (struct table){0};
    memberships_forget();
    neighbours_forget();
}

/* An identifier that is bound to the wildcard has no device, and so is not told. */
static void announce_removal(const struct device *device)
{
    for (uint32_t handle = 0; handle < ids.used; handle++) {
        struct id *id = table_get(&ids, handle);
        if (!id || !id->endpoint.port_number || id->endpoint.device_index != device->index)
            continue;
        event_report_status(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
        id->removed = true;
        id->backlog = 0;
    }
}

static void describe(struct hca *hca, struct facts *facts)
{
    (void)hca;
    receipts_describe_waits(facts);
    for (uint32_t handle = 0; handle < ids.used; handle++)
        if (table_get(&ids, handle))
            progress_describe(table_get(&ids, handle), facts);
}

static struct service_hook hook = {
    .describe = describe, .after_fork = forget_after_fork, .on_removal = announce_removal};

int id_find(struct channel *channel, uint32_t handle, struct id **id)
{
    *id = table_get(&ids, handle);
    if (!*id || (*id)->unannounced)
        return refuse(ENOENT, "there is no identifier %u; it may have been destroyed", handle);
    if ((*id)->channel != channel)
        return refuse(EINVAL, "identifier %u belongs to another event channel", handle);
    return 0;
}

int id_refuse_state(const struct id *id)
{
    static const char *const states[] = {
        [ID_IDLE] = "has no address yet",
        [ID_BOUND] = "is bound, and has not resolved an address",
        [ID_LISTENING] = "is listening",
        [ID_RESOLVING] = "is still resolving an address",
        [ID_ADDRESS_RESOLVED] = "has resolved an address, and no route",
        [ID_ROUTE_RESOLVED] = "has resolved its route, and is not connected",
        [ID_CONNECTING] = "has been used for a connection",
    };
    return refuse(EINVAL, "the identifier %s", states[id->state]);
}

int id_require_device(const struct id *id)
{
    if (id->endpoint.port_number)
        return 0;
    return refuse(EINVAL, "the identifier has no device until it is bound to an address other than "
                          "the wildcard, or has resolved one");
}

/* As on Linux, a listener with no device of its own shows on each. */
static void walk_identifiers(struct resource_walk *walk)
{
    static const uint8_t linux_states[] = {
        [ID_IDLE] = 0,       [ID_RESOLVING] = 1, [ID_ADDRESS_RESOLVED] = 2, [ID_ROUTE_RESOLVED] = 4,
        [ID_CONNECTING] = 5, [ID_BOUND] = 7,     [ID_LISTENING] = 8,
    };
    for (uint32_t handle = 0; handle < ids.used; handle++) {
        const struct id *id = table_get(&ids, handle);
        const struct cm_endpoint *endpoint = id ? &id->endpoint : NULL;
        if (!id || (endpoint->port_number ? endpoint->device_index != walk->device
                                          : id->state != ID_LISTENING))
            continue;
        const struct resource resource = {
            .number = resources_number(walk->hca, handle),
            .port = endpoint->port_number,
            .type = endpoint->qp_type,
            .state = linux_states[id->state],
            .cm_id = {endpoint->port_space, id->qp_number, endpoint->local, endpoint->remote},
        };
        resources_add(walk, RESOURCE_CM_ID, &resource);
    }
}

static struct cm_endpoint *spawn(struct cm_endpoint *listening, const struct cm_address *local,
                                 const struct cm_address *remote);

static const struct cm_consumer consumer = {event_report, spawn};

static struct id *id_create(struct channel *channel)
{
    device_add_hook(channel->hca, &hook);
    resources_set_identifiers(walk_identifiers);
    if (mailbox_make_room(&channel->mailbox))
        return NULL;
    struct id *id = calloc(1, sizeof(*id));
    struct queued_event *spare = calloc(1, sizeof(*spare));
    int handle = id && spare ? table_add(&ids, id, MAX_IDS)
                             : refuse(ENOMEM, "there is no memory for another identifier");
    if (handle < 0) {
        free(spare);
        free(id);
        return NULL;
    }
    id->handle = (uint32_t)handle;
    id->spare = spare;
    id->last_event = -1;
    id->channel = channel;
    id->endpoint.hca = channel->hca;
    id->endpoint.consumer = &consumer;
    id->endpoint.qkey = RDMA_UDP_QKEY;
    list_init(&id->events);
    list_init(&id->memberships);
    list_append(&channel->ids, &id->link);
    return id;
}

static struct cm_endpoint *spawn(struct cm_endpoint *listening, const struct cm_address *local,
                                 const struct cm_address *remote)
{
    struct id *listener = id_of(listening);
    if (!listener->backlog) {
        cause_set("the backlog of the listener on port %u is full", listening->local.port);
        return NULL;
    }
    struct id *id = id_create(listener->channel);
    if (!id)
        return NULL;
    id->state = ID_CONNECTING;
    id->listener = listener;
    id->unannounced = true;
    id->endpoint.port_space = listening->port_space;
    id->endpoint.qp_type = listening->qp_type;
    id->endpoint.type_of_service = listening->type_of_service;
    id->endpoint.local = *local;
    id->endpoint.remote = *remote;
    if (address_locate(&id->endpoint))
        id->endpoint.port_number = 1;
    /* The header of a request does not say which link a link-local address is on. */
    if (!local->scope && IN6_IS_ADDR_LINKLOCAL(&local->ip) && local->family == AF_INET6)
        id->endpoint.local.scope = id->endpoint.remote.scope =
            endpoint_port(&id->endpoint)->gids[id->endpoint.gid_index].interface.index;
    return &id->endpoint;
}

void id_destroy(struct id *id)
{
    id->channel->manager->release(&id->endpoint);
    cm_ports_release(&id->endpoint);
    list_for_each (struct membership, membership, &id->memberships, link)
        membership_destroy(membership);
    list_for_each (struct queued_event, event, &id->events, link)
        event_discard(event);
    timer_stop(&hca_control(id->endpoint.hca)->timers, &id->doom.timer);
    list_remove(&id->neighbour_link);
    list_remove(&id->link);
    table_remove(&ids, id->handle, 0);
    free(id->spare);
    free(id);
}

int command_create_id(struct call *call)
{
    const struct rdma_ucm_create_id *in = &call->in.create_id;
    enum ibv_qp_type type = in->qp_type;
    if (in->ps == RDMA_PS_TCP)
        type = IBV_QPT_RC;
    else if (in->ps == RDMA_PS_UDP || in->ps == RDMA_PS_IPOIB)
        type = IBV_QPT_UD;
    else if (in->ps != RDMA_PS_IB)
        return refuse(EINVAL, "there is no port space %#x", in->ps);
    struct id *id = id_create(call->channel);
    if (!id)
        return -ENOMEM;
    id->uid = in->uid;
    id->endpoint.port_space = in->ps;
    id->endpoint.qp_type = type;
    call->out.number = id->handle;
    return 0;
}

int command_destroy_id(struct call *call)
{
    const struct receipts receipts = receipts_of(call->id);
    id_destroy(call->id);
    call->out.number = receipts_await(call->channel->hca, receipts, "rdma_destroy_id");
    return 0;
}

static void id_move(struct id *id, struct channel *channel)
{
    list_remove(&id->link);
    list_append(&channel->ids, &id->link);
    id->channel = channel;
}

int command_migrate_id(struct call *call)
{
    struct id *id;
    int error = id_find(call->other_channel, call->in.migrate_id.id, &id);
    if (error)
        return error;
    id_move(id, call->channel);
    list_for_each (struct queued_event, event, &id->events, link) {
        event_move(event, call->other_channel, call->channel);
        if (event->request)
            id_move(event->request, call->channel);
    }
    call->out.number = receipts_await(call->channel->hca, receipts_of(id), "rdma_migrate_id");
    return 0;
}
