/* Probes of librdmacm. Connections lead from this host to itself. */
#include "probe.h"

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#define NO_EVENT_MS 1500

/* Each probe has ports of its own, since TCP remembers those of the last. */
static uint16_t port(void)
{
    return (uint16_t)(PORT + getpid() % 20000);
}

static struct rdma_cm_id *new_id_in(enum rdma_port_space space)
{
    struct rdma_cm_id *id;
    struct rdma_event_channel *channel = rdma_create_event_channel();
    NEED(channel && !rdma_create_id(channel, &id, NULL, space));
    return id;
}

static struct rdma_cm_id *new_id(void)
{
    return new_id_in(RDMA_PS_TCP);
}

/* It is never acknowledged. NULL if none comes. */
static struct rdma_cm_event *next_event(struct rdma_cm_id *id, int timeout_ms)
{
    struct rdma_cm_event *event;
    bool came = poll(&(struct pollfd){id->channel->fd, POLLIN, 0}, 1, timeout_ms) == 1;
    return came && !rdma_get_cm_event(id->channel, &event) ? event : NULL;
}

static struct rdma_cm_event *note_event(const char *label, struct rdma_cm_id *id, int timeout_ms)
{
    struct rdma_cm_event *event = next_event(id, timeout_ms);
    if (!event) {
        note(label, "no event");
        return NULL;
    }
    const char *name = rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_");
    if (event->status < 0)
        note(label, "%s -%s", name, strerrorname_np(-event->status));
    else
        note(label, "%s %d", name, event->status);
    return event;
}

static struct rdma_cm_event *need_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event = next_event(id, PATIENCE_MS);
    NEED(event && event->event == type);
    return event;
}

static int set_flag(struct rdma_cm_id *id, int option, int value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

static int set_byte(struct rdma_cm_id *id, int option, uint8_t value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
    NEED(!rdma_create_qp(
        id, NULL, &(struct ibv_qp_init_attr){.qp_type = id->qp_type, .cap = {4, 4, 1, 1, 0}}));
    return id;
}

static struct rdma_cm_id *routed(struct rdma_cm_id *id, const char *ip)
{
    NEED(!rdma_resolve_addr(id, NULL, address(ip, port()), PATIENCE_MS));
    need_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    NEED(!rdma_resolve_route(id, PATIENCE_MS));
    need_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

static struct rdma_cm_id *listening(struct rdma_cm_id *id, const char *ip)
{
    NEED(!rdma_bind_addr(id, address(ip, port())) && !rdma_listen(id, 4));
    return id;
}

static struct rdma_conn_param *with_data(uint8_t length)
{
    static const char data[UINT8_MAX] = "data";
    static struct rdma_conn_param parameters;
    parameters =
        (struct rdma_conn_param){data, length, 2, 3, .retry_count = 5, .rnr_retry_count = 6};
    return &parameters;
}

struct ends {
    struct rdma_cm_id *client, *server;
    struct rdma_cm_event *request;
};

static struct ends requested(struct rdma_cm_id *client, const char *ip)
{
    struct rdma_cm_id *listener = listening(new_id_in(client->ps), ip);
    NEED(!rdma_connect(with_qp(routed(client, ip)), with_data(8)));
    struct rdma_cm_event *request = need_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    return (struct ends){client, with_qp(request->id), request};
}

static struct ends connected(struct rdma_cm_id *client, const char *ip)
{
    struct ends ends = requested(client, ip);
    NEED(!rdma_accept(ends.server, NULL));
    need_event(ends.client, RDMA_CM_EVENT_ESTABLISHED);
    need_event(ends.server, RDMA_CM_EVENT_ESTABLISHED);
    return ends;
}

static void note_bind(const char *label, const char *ip)
{
    struct rdma_cm_id *id = new_id();
    if (rdma_bind_addr(id, address(ip, 0)))
        note_error(label, errno);
    else
        note(label, "ok, %s a device", id->verbs ? "with" : "without");
}

PROBE(bind_to, BOTH)
{
    note_bind("own", own);
    note_bind("own IPv6", own6);
    note_bind("wildcard", "0.0.0.0");
    note_bind("wildcard IPv6", "::");
    note_bind("loopback", "127.0.0.1");
    note_bind("loopback IPv6", "::1");
    note_bind("another host's", other);
    note_bind("another host's IPv6", other6);
    note_bind("IPv4-mapped", own_mapped);
    note_bind("link-local with no scope", "fe80::1");
    note_bind("multicast", "239.1.1.1");
    struct rdma_cm_id *id = new_id();
    NOTE_CALL("AF_UNIX", rdma_bind_addr(id, &(struct sockaddr){.sa_family = AF_UNIX}));
    NEED(!rdma_bind_addr(id, address(own, 0)));
    NOTE_CALL("twice", rdma_bind_addr(id, address(own, 0)));
}

/* Binds two identifiers to one port. `reuse` has a bit for each that allows that. */
static void note_second_bind(const char *label, const char *first_ip, const char *second_ip,
                             int reuse)
{
    struct rdma_cm_id *first = new_id(), *second = new_id();
    NEED(!set_flag(first, RDMA_OPTION_ID_REUSEADDR, reuse & 1));
    NEED(!set_flag(second, RDMA_OPTION_ID_REUSEADDR, reuse & 2));
    NEED(!rdma_bind_addr(first, address(first_ip, port())));
    NOTE_CALL(label, rdma_bind_addr(second, address(second_ip, port())));
    NEED(!rdma_destroy_id(first) && !rdma_destroy_id(second));
}

PROBE(bind_taken_port, BOTH)
{
    note_second_bind("same address", own, own, 0);
    note_second_bind("same IPv6 address", own6, own6, 0);
    note_second_bind("wildcard after address", own, "0.0.0.0", 0);
    note_second_bind("address after wildcard", "0.0.0.0", own, 0);
    note_second_bind("two wildcards", "0.0.0.0", "0.0.0.0", 0);
    note_second_bind("IPv4 after the IPv6 wildcard", "::", own, 0);
    note_second_bind("IPv6 after the IPv4 wildcard", "0.0.0.0", own6, 0);
    note_second_bind("address of the other family", own, own6, 0);
    note_second_bind("loopback twice", "127.0.0.1", "127.0.0.1", 0);
    note_second_bind("address after loopback", "127.0.0.1", own, 0);
    note_second_bind("first allows reuse", own, own, 1);
    note_second_bind("second allows reuse", own, own, 2);
    note_second_bind("both allow reuse", own, own, 3);
    struct rdma_cm_id *chosen = new_id();
    NEED(!rdma_bind_addr(chosen, address(own, 0)));
    NOTE_CALL("a chosen port", rdma_bind_addr(new_id(), rdma_get_local_addr(chosen)));
}

PROBE(listen_on_shared_port, BOTH)
{
    struct rdma_cm_id *ids[3];
    for (int i = 0; i < 3; i++)
        NEED(!set_flag(ids[i] = new_id(), RDMA_OPTION_ID_REUSEADDR, 1));
    NEED(!rdma_bind_addr(ids[0], address(own, port())));
    NEED(!rdma_bind_addr(ids[1], address(own, port())));
    bool listens = NOTE_CALL("while shared", rdma_listen(ids[0], 1));
    NEED(!rdma_destroy_id(ids[1]));
    NOTE_CALL("once alone", !listens && rdma_listen(ids[0], 1));
    NOTE_CALL("bind to a listener's", rdma_bind_addr(ids[2], address(own, port())));
}

static void note_resolve(const char *label, const char *source, const char *destination)
{
    struct rdma_cm_id *id = new_id();
    if (rdma_resolve_addr(id, source ? address(source, 0) : NULL, address(destination, port()),
                          500))
        note_error(label, errno);
    else
        note_event(label, id, PATIENCE_MS);
}

PROBE(resolve_address, BOTH)
{
    note_resolve("own", NULL, own);
    note_resolve("own IPv6", NULL, own6);
    note_resolve("another host", NULL, other);
    note_resolve("another host IPv6", NULL, other6);
    note_resolve("from own", own, other);
    note_resolve("wildcard", NULL, "0.0.0.0");
    note_resolve("loopback", NULL, "127.0.0.1");
    note_resolve("silent", NULL, SILENT);
    note_resolve("silent IPv6", NULL, SILENT6);
    note_resolve("no route", NULL, UNROUTED6);
    note_resolve("IPv4-mapped", NULL, own_mapped);
    note_resolve("from loopback to another host", "127.0.0.1", other);
    note_resolve("from loopback to own", "127.0.0.1", own);
    note_resolve("from loopback IPv6", "::1", other6);
    note_resolve("from another host's", other, own);
    note_resolve("from the other family", own, other6);
}

PROBE(out_of_order, BOTH)
{
    struct rdma_cm_id *id = new_id();
    NOTE_CALL("reject when idle", rdma_reject(id, NULL, 0));
    NOTE_CALL("notify when idle", rdma_notify(id, IBV_EVENT_COMM_EST));
    NEED(!rdma_resolve_addr(id, NULL, address(own, port()), PATIENCE_MS));
    need_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    NOTE_CALL("resolve twice", rdma_resolve_addr(id, NULL, address(own, port()), 100));
    NOTE_CALL("listen when resolved", rdma_listen(id, 1));
    NOTE_CALL("connect with no route", rdma_connect(with_qp(id), NULL));
    NOTE_CALL("route with no time", rdma_resolve_route(id, 0));
    id = new_id();
    NOTE_CALL("listen when idle", rdma_listen(id, 1));
    NOTE_CALL("listen twice", rdma_listen(id, 1));
    NOTE_CALL("resolve when listening", rdma_resolve_addr(id, NULL, address(own, port()), 100));
    NOTE_CALL("reuse when listening", set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1));
    NOTE_CALL("one family when listening", set_flag(id, RDMA_OPTION_ID_AFONLY, 1));
}

PROBE(option, BOTH)
{
    NOTE_CALL("type of service", set_byte(new_id(), RDMA_OPTION_ID_TOS, 32));
    NOTE_CALL("type of service as an int", set_flag(new_id(), RDMA_OPTION_ID_TOS, 32));
    NOTE_CALL("reuse as a byte", set_byte(new_id(), RDMA_OPTION_ID_REUSEADDR, 1));
    NOTE_CALL("ACK timeout 14", set_byte(new_id(), RDMA_OPTION_ID_ACK_TIMEOUT, 14));
    NOTE_CALL("ACK timeout 40", set_byte(new_id(), RDMA_OPTION_ID_ACK_TIMEOUT, 40));
    NOTE_CALL("ACK timeout for UD",
              set_byte(new_id_in(RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, 14));
    NOTE_CALL("unknown", set_flag(new_id(), 77, 1));
    NOTE_CALL("unknown level", rdma_set_option(new_id(), 7, 0, &(int){1}, sizeof(int)));
}

PROBE(channel, BOTH)
{
    struct rdma_cm_id *id = new_id();
    note_readiness("empty", id->channel->fd);
    NOTE_CALL("read", read(id->channel->fd, &(uint64_t){0}, sizeof(uint64_t)) < 0);
    NOTE_CALL("unknown port space", rdma_create_id(id->channel, &id, NULL, 0x77));
}

PROBE(route, ROCE)
{
    const struct ibv_sa_path_rec *path = routed(new_id(), other)->route.path_rec;
    note("path", "MTU %u, hop limit %u, lifetime %u, P_Key %#x", path->mtu, path->hop_limit,
         path->packet_life_time, ntohs(path->pkey));
}

static void note_parameters(const char *label, const struct rdma_cm_event *event)
{
    const struct rdma_conn_param *conn = &event->param.conn;
    note(label, "%u bytes, responder %u, initiator %u, retries %u and %u", conn->private_data_len,
         conn->responder_resources, conn->initiator_depth, conn->retry_count,
         conn->rnr_retry_count);
}

static struct ibv_qp_attr attributes_of(struct rdma_cm_id *id)
{
    struct ibv_qp_attr attr = {0};
    NEED(!ibv_query_qp(id->qp, &attr, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_TIMEOUT,
                       &(struct ibv_qp_init_attr){0}));
    return attr;
}

PROBE(connection, BOTH)
{
    struct ends ends = requested(new_id(), own);
    note_parameters("request", ends.request);
    NOTE_CALL("accept", rdma_accept(ends.server, with_data(8)));
    note_parameters("reply", need_event(ends.client, RDMA_CM_EVENT_ESTABLISHED));
    note_event("server", ends.server, PATIENCE_MS);
    struct ibv_qp_attr attr = attributes_of(ends.client);
    note("QP state", "%u", attr.qp_state);
    note("path_mtu", "%u", attr.path_mtu);
    note("QP", "timeout %u, hop limit %u", attr.timeout, attr.ah_attr.grh.hop_limit);
    NOTE_CALL("notify COMM_EST", rdma_notify(ends.server, IBV_EVENT_COMM_EST));
    NOTE_CALL("notify QP_FATAL", rdma_notify(ends.server, IBV_EVENT_QP_FATAL));
    NOTE_CALL("connect again", rdma_connect(ends.client, NULL));
    NOTE_CALL("disconnect", rdma_disconnect(ends.client));
    note_event("server's end", ends.server, PATIENCE_MS);
    NOTE_CALL("disconnect in answer", rdma_disconnect(ends.server));
    note_event("client's end", ends.client, PATIENCE_MS);
    NOTE_CALL("disconnect again", rdma_disconnect(ends.client));
}

/* On Linux 6.1 this leaves the connection with no path for its messages. */
PROBE(migration, BOTH)
{
    NOTE_CALL("notify", rdma_notify(connected(new_id(), own).server, IBV_EVENT_PATH_MIG));
}

PROBE(connection_ipv6, BOTH)
{
    struct ends ends = connected(new_id(), own6);
    note("family", "%u", rdma_get_peer_addr(ends.server)->sa_family);
}

PROBE(ack_timeout, ROCE)
{
    struct rdma_cm_id *client = new_id();
    NEED(!set_byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 20));
    struct ends ends = connected(client, own);
    note("client", "%u", attributes_of(ends.client).timeout);
    note("server", "%u", attributes_of(ends.server).timeout);
}

PROBE(no_listener, BOTH)
{
    struct rdma_cm_id *id = with_qp(routed(new_id(), own));
    if (NOTE_CALL("connect", rdma_connect(id, NULL)))
        note_event("client", id, PATIENCE_MS);
}

PROBE(rejection, BOTH)
{
    struct ends ends = requested(new_id(), own);
    NOTE_CALL("reject", rdma_reject(ends.server, "no", 3));
    const struct rdma_cm_event *event = note_event("client", ends.client, PATIENCE_MS);
    note("data", "%u bytes", event ? event->param.conn.private_data_len : 0);
    NOTE_CALL("reject again", rdma_reject(ends.server, NULL, 0));
}

PROBE(too_much_data, ROCE)
{
    NOTE_CALL("connect", rdma_connect(with_qp(routed(new_id(), own)), with_data(57)));
    struct ends ends = requested(new_id(), own);
    NOTE_CALL("reject", rdma_reject(ends.server, with_data(149)->private_data, 149));
    NOTE_CALL("accept", rdma_accept(ends.server, with_data(197)));
    note_event("client", ends.client, NO_EVENT_MS);
}

PROBE(loopback_listener, BOTH)
{
    struct rdma_cm_id *listener = listening(new_id(), "127.0.0.1");
    struct rdma_cm_id *client = with_qp(routed(new_id(), own));
    if (rdma_connect(client, NULL))
        note_error("request to own address", errno);
    else
        note_event("request to own address", listener, NO_EVENT_MS);
}

static void note_ece(const char *label, struct rdma_cm_id *id)
{
    struct ibv_ece ece = {0};
    NEED(!rdma_get_remote_ece(id, &ece));
    note(label, "vendor %#x, options %#x", ece.vendor_id, ece.options);
}

PROBE(ece, ROCE)
{
    struct rdma_cm_id *listener = listening(new_id(), own), *client = routed(new_id(), own);
    NEED(!rdma_set_local_ece(client, &(struct ibv_ece){0x123456, 0xabcd1234, 0}));
    NEED(!rdma_connect(client, &(struct rdma_conn_param){.qp_num = 1000}));
    struct rdma_cm_id *server = need_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    note_ece("request", server);
    NEED(!rdma_set_local_ece(server, &(struct ibv_ece){0x123456, 0x5678, 0}));
    NEED(!rdma_accept(server, &(struct rdma_conn_param){.qp_num = 1001}));
    need_event(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
    note_ece("reply", client);
}

PROBE(datagram_service, ROCE)
{
    struct rdma_cm_id *lonely = with_qp(routed(new_id_in(RDMA_PS_UDP), own6));
    NEED(!rdma_connect(lonely, NULL));
    note_event("no listener", lonely, PATIENCE_MS);
    struct ends ends = requested(new_id_in(RDMA_PS_UDP), own);
    note("request", "%u bytes", ends.request->param.ud.private_data_len);
    NOTE_CALL("accept", rdma_accept(ends.server, NULL));
    const struct rdma_ud_param *ud = &need_event(ends.client, RDMA_CM_EVENT_ESTABLISHED)->param.ud;
    note("reply", "%u bytes, Q_Key %#x", ud->private_data_len, ud->qkey);
}
