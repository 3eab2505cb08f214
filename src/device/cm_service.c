#include "device/cm_service.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "core/interfaces.h"
#include "core/subnet.h"
#include "device/cm_ports.h"
#include "device/gsi.h"
#include "device/wire.h"
#include "diagnostics/explain.h"
#include "os/address.h"
#include "protocol/cm/cm.h"

static struct {
    struct adapter *adapter;
    pid_t pid;
    struct cm cm;
    struct gsi_agent agent;
    /* Where requests from the wire were passed lately. A repetition or a withdrawal must follow,
     * even if the listener has gone since. */
    struct passed_request {
        uint32_t id;
        uint16_t node;
    } passed[1024];
} service;

static struct mad mad_for(const struct cm_route *route)
{
    const struct cm_path *path = &route->path;
    struct mad mad = {
        .path = {.flow_label = path->flow_label,
                 .source_lid = path->source_lid == LID_PERMISSIVE ? 0 : path->source_lid,
                 .destination_lid =
                     path->destination_lid == LID_PERMISSIVE ? 0 : path->destination_lid,
                 .service_level = path->service_level,
                 .traffic_class = path->traffic_class,
                 .hop_limit = path->hop_limit,
                 .global = path->global},
        .source_qp = GSI_QP_NUMBER,
        .destination_qp = GSI_QP_NUMBER,
        .qkey = GSI_QKEY,
        .pkey = path->pkey,
        .device_index = route->device_index,
        .port_number = route->port_number,
    };
    memcpy(&mad.path.source, &path->source_gid, sizeof(mad.path.source));
    memcpy(&mad.path.destination, &path->destination_gid, sizeof(mad.path.destination));
    return mad;
}

/* The way back to the sender. */
static struct cm_route route_of(const struct mad *mad)
{
    const struct port *port = gsi_port_of(mad);
    int gid_index = port_find_gid(port, &mad->path.destination);
    enum ibv_mtu mtu = port->active_mtu;
    if (gid_index >= 0 && !port->lid && !mad->source_node)
        mtu = interfaces_path_mtu(port->device->hca, port->gids[gid_index].interface.mtu);
    struct cm_route route = {
        .device_index = mad->device_index,
        .port_number = mad->port_number,
        .gid_index = gid_index < 0 ? 0 : (uint8_t)gid_index,
        .path = {.source_lid = mad->path.destination_lid,
                 .destination_lid = mad->path.source_lid,
                 .pkey = mad->pkey,
                 .global = mad->path.global,
                 .traffic_class = mad->path.traffic_class,
                 .hop_limit = DEFAULT_HOP_LIMIT,
                 .mtu = (uint8_t)mtu},
        .ca_guid = port->device->guid,
        .port_mtu = (uint8_t)mtu,
        .same_host = mad->source_node != 0,
        .crosses_switch = subnet_is_elsewhere(port->device->hca, mad->path.source_lid),
        .node = mad->source_node,
    };
    memcpy(&route.path.source_gid, &mad->path.destination, sizeof(route.path.source_gid));
    memcpy(&route.path.destination_gid, &mad->path.source, sizeof(route.path.destination_gid));
    return route;
}

/* Makes the answer that the addressee's kernel would have sent. */
static bool answer_for_absent(const struct mad *mad, const struct cm_message *message,
                              struct mad *answer)
{
    struct cm_message reply;
    if (!cm_answer_for_absent(message, &reply))
        return false;
    gsi_address_answer(mad, answer);
    cm_message_encode(&reply, answer->bytes);
    return true;
}

/* A request whose listener cannot be looked for is dropped, and its sender tries again. */
static int find_node(uint16_t lid, const struct cm_message *request)
{
    int node = cm_ports_find_node(&service.adapter->hca, lid, request);
    if (node < 0)
        explain("a connection request is held up");
    return node;
}

static void send_message(struct cm *cm, struct cm_route *route, const struct cm_message *message)
{
    struct mad mad = mad_for(route);
    cm_message_encode(message, mad.bytes);
    if (!route->same_host) {
        gsi_send(&mad, 0);
        return;
    }
    int node = !route->node && cm_is_request(message) ? find_node(mad.path.destination_lid, message)
                                                      : (int)route->node;
    if (node < 0)
        return;
    route->node = (uint32_t)node;
    struct mad answer;
    if ((!route->node || gsi_send(&mad, route->node) == -EHOSTUNREACH) &&
        answer_for_absent(&mad, message, &answer))
        gsi_send(&answer, cm->node);
}

/* The node that a message from the wire is for, 0, or a negative errno. */
static int addressee(const struct cm_route *route, const struct cm_message *message)
{
    if (message->remote_id)
        return (int)cm_id_node(message->remote_id);
    if (cm_knows_request(&service.cm, route, message))
        return (int)service.cm.node;
    struct passed_request *passed = &service.passed[message->local_id % ARRAY_SIZE(service.passed)];
    int node = cm_is_request(message) ? find_node(0, message) : 0;
    if (node < 0)
        return node;
    if (node)
        *passed = (struct passed_request){message->local_id, (uint16_t)node};
    return passed->id == message->local_id ? passed->node : 0;
}

static bool receive(struct gsi_agent *agent, const struct mad *mad)
{
    (void)agent;
    struct cm_message message;
    if (mad->destination_qp != GSI_QP_NUMBER || cm_message_decode(&message, mad->bytes))
        return false;
    const struct cm_route route = route_of(mad);
    int node = mad->addressed ? (int)service.cm.node : addressee(&route, &message);
    if (node < 0)
        return true;
    struct mad answer;
    if (node == (int)service.cm.node)
        cm_receive(&service.cm, &route, &message);
    else if (gsi_pass(mad, node) == -EHOSTUNREACH && answer_for_absent(mad, &message, &answer))
        gsi_send(&answer, 0);
    return true;
}

static void bounced(struct gsi_agent *agent, const struct mad *mad)
{
    (void)agent;
    struct cm_message message;
    struct mad answer;
    if (!cm_message_decode(&message, mad->bytes) && answer_for_absent(mad, &message, &answer))
        gsi_pass(&answer, cm_id_node(message.local_id));
}

static void qp_unreachable(struct gsi_agent *agent, const union ibv_gid *gid, uint32_t qp_number)
{
    (void)agent;
    const struct in6_addr ip = gid_to_ip(gid);
    cm_qp_unreachable(&service.cm, &ip, qp_number);
}

static void process_ended(struct gsi_agent *agent, uint32_t node)
{
    (void)agent;
    cm_process_ended(&service.cm, node);
}

static uint64_t now(struct cm *cm)
{
    (void)cm;
    return hca_now(&service.adapter->hca);
}

static struct cm_endpoint *find_listener(struct cm *cm, const struct cm_message *request)
{
    (void)cm;
    return cm_ports_find_listener(request);
}

static void explain_silence(struct cm *cm, const struct cm_route *route)
{
    (void)cm;
    char so_far[CAUSE_SIZE];
    snprintf(so_far, sizeof(so_far), "%s", cause_text());
    const struct mad mad = mad_for(route);
    const struct route way = gsi_route(&mad);
    if (route->same_host &&
        subnet_connects(&service.adapter->hca, mad.path.source_lid, mad.path.destination_lid))
        cause_set("the peer is stopped, or its listener's backlog is full");
    else if (!route->same_host && way.link && way.link->ops->explain_silence)
        way.link->ops->explain_silence(way.link, &way, &mad.path);
    cause_set("%s: %s", so_far, cause_text());
}

static void explain_absence(struct cm *cm, const struct cm_route *route,
                            const struct cm_message *request)
{
    (void)cm;
    const struct hca *hca = &service.adapter->hca;
    const char *nothing = cm_reject_reason_text(CM_REJECT_INVALID_SERVICE_ID);
    if (!route->same_host && !host_find_address(&hca->host, &route->path.destination_gid, 0))
        cause_set("%s; or the listener there is bound to loopback, which softhca keeps private, or "
                  "runs with --local or as another user or fabric than has its UDP port",
                  nothing);
    else if (route->crosses_switch || !cm_ports_explain_absence(hca, request))
        cause_set("%s", nothing);
}

static void warn(struct cm *cm, const struct cm_route *route)
{
    (void)cm;
    explain("connection with %s", address_format(&route->path.destination_gid).text);
}

static const struct cm_environment environment = {
    now, send_message, find_listener, explain_silence, warn, explain_absence};

void cm_service_start(struct adapter *adapter)
{
    struct hca *hca = &adapter->hca;
    service.adapter = adapter;
    service.pid = getpid();
    service.agent = (struct gsi_agent){
        .management_class = UMAD_CLASS_CM,
        .receive = receive,
        .bounced = bounced,
        .qp_unreachable = qp_unreachable,
        .process_ended = process_ended,
    };
    cm_init(&service.cm, &environment, &hca_control(hca)->timers, hca->node,
            random_next(&hca->random));
    service.cm.patient = hca->settings.patient;
    service.cm.max_read_depth = (uint8_t)hca->settings.limits.max_qp_rd_atom;
    gsi_register(&service.agent);
}

/* A peer that is not softhca expects a DREQ from a program that just exits. The exit may come from
 * a signal handler that interrupted a holder of the lock, so the wait for it is bounded. */
__attribute__((destructor)) static void release_at_exit(void)
{
    if (service.pid != getpid())
        return;
    struct hca *hca = &service.adapter->hca;
    if (!service.cm.by_local_id || !engines_lock_within(&hca->engines, 100 * MILLISECOND))
        return;
    cm_release_all(&service.cm);
    hca_unlock(hca);
}

static int listen_on(struct cm_endpoint *endpoint, int backlog)
{
    (void)backlog;
    int error = hca_start(endpoint->hca);
    if (!error)
        error = cm_ports_listen(endpoint);
    if (!error && (!address_is_loopback(&endpoint->local.ip) || endpoint->hca->settings.wire))
        wire_expect_packets(adapter_of(endpoint->hca));
    return error;
}

static int connect_to(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters)
{
    int error = hca_start(endpoint->hca);
    if (error)
        return error;
    struct device *device = &endpoint->hca->devices[endpoint->device_index];
    struct cm_route route = {
        .device_index = endpoint->device_index,
        .port_number = endpoint->port_number,
        .gid_index = endpoint->gid_index,
        .path = endpoint->path,
        .ca_guid = device->guid,
        .port_mtu = endpoint->path.mtu,
    };
    const struct mad mad = mad_for(&route);
    const struct route way = gsi_route(&mad);
    if (!way.link)
        return -ENETUNREACH;
    route.same_host = way.link->same_host;
    route.crosses_switch = subnet_is_elsewhere(endpoint->hca, mad.path.destination_lid);
    return cm_connect(&service.cm, endpoint, &route, parameters);
}

const struct connection_manager cm_service_manager = {
    .listen = listen_on,
    .connect = connect_to,
    .accept = cm_accept,
    .reject = cm_reject,
    .disconnect = cm_disconnect,
    .establish = cm_establish,
    .qp_attributes = cm_qp_attributes,
    .release = cm_release,
};
