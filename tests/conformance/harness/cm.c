/* Connects queue pairs by way of rdma_cm, which is the only way on iWARP. */
#include "harness.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#define MAX_IDS    256
#define TIMEOUT_MS 30000

/* Those of this process. Destroying one would end its connection, so they last as long as the side.
 * Each has a channel of its own, so that an old connection's events are not in the way. */
static struct {
    const struct side *side;
    struct rdma_cm_id *id;
} ids[MAX_IDS];
static size_t id_count;

static void keep_id(struct side *side, struct rdma_cm_id *id)
{
    assert_true(id_count < MAX_IDS);
    ids[id_count].side = side;
    ids[id_count++].id = side->cm_id = id;
}

static void destroy_id(struct rdma_cm_id *id)
{
    struct rdma_event_channel *channel = id->channel;

    assert_ok(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

void cm_close_here(struct side *side)
{
    for (size_t i = id_count; i-- > 0;) {
        if (ids[i].side == side) {
            destroy_id(ids[i].id);
            ids[i] = ids[--id_count];
        }
    }
}

static struct rdma_cm_id *create_id(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id = NULL;

    assert_non_null(channel);
    assert_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    return id;
}

/* Returns the identifier that the event is about. */
static struct rdma_cm_id *await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;

    wait_until(is_readable(id->channel->fd));
    assert_ok(rdma_get_cm_event(id->channel, &event));
    if (event->event != type)
        fail_msg("the event is %s, not %s", rdma_event_str(event->event), rdma_event_str(type));
    id = event->id;
    assert_ok(rdma_ack_cm_event(event));
    return id;
}

static struct rdma_conn_param parameters_of(const struct side *side)
{
    return (struct rdma_conn_param){.responder_resources = side->attr.max_dest_rd_atomic,
                                    .initiator_depth = side->attr.max_rd_atomic,
                                    .qp_num = side->qp_num};
}

static void listen_here(struct side *side, void *argument)
{
    struct sockaddr_in *address = argument;

    side->cm_id = create_id();
    assert_ok(rdma_bind_addr(side->cm_id, argument));
    assert_ok(rdma_listen(side->cm_id, 1));
    address->sin_port = rdma_get_src_port(side->cm_id);
}

static void connect_here(struct side *side, void *address)
{
    struct rdma_conn_param parameters = parameters_of(side);

    keep_id(side, create_id());
    assert_ok(rdma_resolve_addr(side->cm_id, NULL, address, TIMEOUT_MS));
    await(side->cm_id, RDMA_CM_EVENT_ADDR_RESOLVED);
    assert_ok(rdma_resolve_route(side->cm_id, TIMEOUT_MS));
    await(side->cm_id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    assert_ok(rdma_connect(side->cm_id, &parameters));
}

/* The new identifier inherits the listener's channel. */
static void accept_here(struct side *side, void *unused)
{
    struct rdma_conn_param parameters = parameters_of(side);
    struct rdma_cm_id *listener = side->cm_id;

    (void)unused;
    keep_id(side, await(listener, RDMA_CM_EVENT_CONNECT_REQUEST));
    assert_ok(rdma_destroy_id(listener));
    assert_ok(rdma_accept(side->cm_id, &parameters));
}

static void await_here(struct side *side, void *type)
{
    await(side->cm_id, *(enum rdma_cm_event_type *)type);
}

static void expect_cm_event(struct side *side, enum rdma_cm_event_type type)
{
    side_call(side, await_here, &type, sizeof(type));
}

void cm_request_and_accept(struct side *a, struct side *b)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};

    a->peer = b;
    b->peer = a;
    side_call(b, listen_here, &address, sizeof(address));
    side_call(a, connect_here, &address, sizeof(address));
    side_call(b, accept_here, NULL, 0);
}

void cm_connect(struct side *a, struct side *b)
{
    cm_request_and_accept(a, b);
    expect_cm_event(a, RDMA_CM_EVENT_ESTABLISHED);
    expect_cm_event(b, RDMA_CM_EVENT_ESTABLISHED);
}

static void disconnect_here(struct side *side, void *unused)
{
    (void)unused;
    assert_ok(rdma_disconnect(side->cm_id));
}

void cm_disconnect(struct side *side)
{
    side_call(side, disconnect_here, NULL, 0);
}

void expect_disconnection(struct side *side)
{
    expect_cm_event(side, RDMA_CM_EVENT_DISCONNECTED);
    assert_int_equal(query(side).qp_state, IBV_QPS_ERR);
}
