#include "device/gsi.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/buffer.h"
#include "core/fault.h"
#include "core/interfaces.h"
#include "core/modify.h"
#include "core/subnet.h"
#include "device/management.h"
#include "diagnostics/capture_packet.h"
#include "wire/path.h"

#define FIRST_RETRY   (200 * MICROSECOND)
#define LONGEST_RETRY (50 * MILLISECOND)

/* A MAD that found its link full. */
struct waiting_mad {
    struct list link;
    uint32_t node; /* 0: it travels as a packet. */
    struct mad mad;
};

static struct {
    struct adapter *adapter;
    struct list agents; /* The newest first. */
    struct list queue;
    uint32_t queued;
    uint16_t queued_for[NODE_LAST + 1];
    struct timer retry;
    uint64_t retry_interval;
    uint32_t psn;
} gsi;

struct port *gsi_port_of(const struct mad *mad)
{
    return &gsi.adapter->hca.devices[mad->device_index].ports[mad->port_number - 1];
}

static const struct port *port_with_lid(const struct hca *hca, uint16_t lid)
{
    const struct port *port;
    for (uint32_t i = 0; (port = hca_port(hca, i)) && !port_has_lid(port, lid); i++)
        continue;
    return port;
}

/* Sets the MAD's port to the one that its path leads to, if there is one. */
static bool find_port(struct mad *mad)
{
    const struct hca *hca = &gsi.adapter->hca;
    const struct port *port =
        hca->settings.link == LINK_IB
            ? port_with_lid(hca, mad->path.destination_lid)
            : interfaces_find_gid(hca, &mad->path.destination, 0, &(uint8_t){0});
    if (port) {
        mad->device_index = (uint8_t)port->device->index;
        mad->port_number = port->number;
    }
    return port;
}

struct route gsi_route(const struct mad *mad)
{
    struct route route = {.port = gsi_port_of(mad)};
    gsi.adapter->ibs[0].find_route(&gsi.adapter->ibs[0], &mad->path, &route);
    return route;
}

static struct packet packet_of(const struct mad *mad)
{
    return (struct packet){
        .fragment = {.operation = OPERATION_SEND,
                     .flags = FRAGMENT_FIRST | FRAGMENT_LAST,
                     .payload = {.data = mad->bytes, .length = MAD_SIZE}},
        .service = SERVICE_UD,
        .pkey = mad->pkey,
        .mtu = (uint16_t)mtu_bytes(gsi_port_of(mad)->active_mtu),
        .destination_qp = mad->destination_qp,
        .source_qp = mad->source_qp,
        .psn = gsi.psn++ & PSN_MASK,
        .qkey = mad->qkey,
        .path = &mad->path,
    };
}

static enum send_result send_packet(const struct mad *mad)
{
    const struct packet packet = packet_of(mad);
    struct buffer payload;
    buffer_from_memory(&payload, mad->bytes, MAD_SIZE);
    return ib_send_datagram(&gsi.adapter->ibs[0], gsi_port_of(mad), &packet, &payload);
}

static enum send_result transmit(const struct mad *mad, uint32_t node)
{
    if (node == 0)
        return send_packet(mad);
    return local_send_message(gsi.adapter->local, node, LOCAL_MESSAGE_MAD, mad, sizeof(*mad));
}

static void schedule_retry(uint64_t interval)
{
    struct hca *hca = &gsi.adapter->hca;
    gsi.retry_interval = min_u64(interval, LONGEST_RETRY);
    timer_start(&hca_control(hca)->timers, &gsi.retry, hca_now(hca) + gsi.retry_interval);
}

/* Each destination keeps its order, and one that is stuck holds up no other. */
static void retry_queue(struct timer *timer, uint64_t now)
{
    (void)timer;
    (void)now;
    bool blocked[NODE_LAST + 1] = {false};
    uint32_t before = gsi.queued;
    list_for_each (struct waiting_mad, waiting, &gsi.queue, link) {
        uint32_t node = waiting->node;
        blocked[node] = blocked[node] || transmit(&waiting->mad, node) == SEND_BLOCKED;
        if (blocked[node])
            continue;
        gsi.queued--;
        gsi.queued_for[node]--;
        list_remove(&waiting->link);
        free(waiting);
    }
    if (gsi.queued)
        schedule_retry(gsi.queued < before ? FIRST_RETRY : 2 * gsi.retry_interval);
}

static int send_or_queue(const struct mad *mad, uint32_t node)
{
    enum send_result result = gsi.queued_for[node] ? SEND_BLOCKED : transmit(mad, node);
    if (result != SEND_BLOCKED)
        return result == SEND_DONE ? 0 : -EHOSTUNREACH;
    struct waiting_mad *waiting = gsi.queued < GSI_QUEUE_DEPTH ? malloc(sizeof(*waiting)) : NULL;
    if (!waiting) {
        port_tally(gsi_port_of(mad), COUNTER_SEND_DISCARDS, 1);
        return refuse(ENOBUFS, "%u MADs are waiting to be sent", gsi.queued);
    }
    *waiting = (struct waiting_mad){.node = node, .mad = *mad};
    list_append(&gsi.queue, &waiting->link);
    gsi.queued_for[node]++;
    if (gsi.queued++ == 0)
        schedule_retry(FIRST_RETRY);
    return 0;
}

int gsi_pass(const struct mad *mad, uint32_t node)
{
    if (node < NODE_FIRST || node > NODE_LAST)
        return refuse(EHOSTUNREACH, "no process has node number %u", node);
    return send_or_queue(mad, node);
}

bool gsi_is_for_elsewhere(const struct mad *mad)
{
    return subnet_is_elsewhere(&gsi.adapter->hca, mad->path.destination_lid);
}

void gsi_pass_to_others(const struct mad *mad, uint32_t host)
{
    const struct hca *hca = &gsi.adapter->hca;
    struct mad copy = *mad;
    copy.source_node = hca->node;
    for (uint32_t node = NODE_FIRST; node <= NODE_LAST; node++)
        if (node != hca->node && (!subnet_spans_cluster(hca) ||
                                  cluster_node_at(hca->settings.cluster, node).host == host))
            gsi_pass(&copy, node);
}

/* The subnet's own agents are on this side of any partition. */
static bool is_partitioned(const struct mad *mad, const union ibv_gid *peer, uint16_t lid)
{
    struct mad_header header;
    return unlikely(gsi.adapter->hca.faults) && mad_header_decode(&header, mad->bytes) == 0 &&
           header.management_class == UMAD_CLASS_CM &&
           fault_partitions(gsi_port_of(mad), GSI_QP_NUMBER, peer, lid);
}

int gsi_send(const struct mad *mad, uint32_t node)
{
    struct port *port = gsi_port_of(mad);
    if (port->state != IBV_PORT_ACTIVE && mad->destination_qp != SMI_QP_NUMBER)
        return refuse(ENETDOWN, "port %u is %s", port->number,
                      port->state == IBV_PORT_DOWN ? "down" : "not yet active");
    if (is_partitioned(mad, &mad->path.destination, mad->path.destination_lid))
        return 0;
    if (!subnet_connects(&gsi.adapter->hca, mad->path.source_lid, mad->path.destination_lid))
        return -ENETDOWN;
    const struct link *link = gsi_route(mad).link;
    if (mad->destination_qp > GSI_QP_NUMBER || !link || !link->same_host)
        return send_or_queue(mad, 0);
    if (capture_on) {
        const struct packet packet = packet_of(mad);
        capture_packet(CAPTURE_SENT, &packet);
    }
    struct mad arriving = *mad;
    arriving.source_node = gsi.adapter->hca.node;
    arriving.addressed = false;
    find_port(&arriving);
    return gsi_pass(&arriving, node ? node : arriving.source_node);
}

void gsi_address_answer(const struct mad *mad, struct mad *answer)
{
    const struct mad question = *mad;
    memcpy(answer, &question, offsetof(struct mad, bytes));
    answer->path = path_reverse(&question.path);
    answer->path.hop_limit = UINT8_MAX;
    answer->source_qp = question.destination_qp;
    answer->destination_qp = question.source_qp;
}

/* IBA 13.4.7 */
static void answer_unsupported(const struct mad *mad, const struct mad_header *header)
{
    if (header->method != UMAD_METHOD_GET && header->method != UMAD_METHOD_SET)
        return;
    struct mad answer = *mad;
    gsi_address_answer(mad, &answer);
    mad_make_response(answer.bytes, UMAD_STATUS_ATTR_NOT_SUPPORTED);
    gsi_send(&answer, mad->source_node);
}

static bool agent_takes(const struct gsi_agent *agent, const struct mad_header *header)
{
    return agent->management_class == header->management_class ||
           agent->management_class == GSI_ANY_CLASS;
}

static void dispatch(const struct mad *mad)
{
    struct port *port = gsi_port_of(mad);
    struct mad_header header;
    if (mad_header_decode(&header, mad->bytes)) {
        port_tally(port, COUNTER_RECEIVE_ERRORS, 1);
        return;
    }
    bool down = mad->destination_qp == GSI_QP_NUMBER && port->state != IBV_PORT_ACTIVE &&
                !port_activate_by_packet(port);
    if (down || is_partitioned(mad, &mad->path.source, mad->path.source_lid)) {
        port_tally(port, COUNTER_RECEIVE_DISCARDS, 1);
        return;
    }
    list_for_each (struct gsi_agent, agent, &gsi.agents, link)
        if (agent_takes(agent, &header) && (agent->stands_in || !gsi_is_for_elsewhere(mad)) &&
            agent->receive(agent, mad))
            return;
    port_tally(port, COUNTER_RECEIVE_DISCARDS, 1);
    answer_unsupported(mad, &header);
}

/* The counter of what is wrong with a packet, or COUNTER_COUNT. */
static enum counter check_packet(const struct port *port, const struct packet *packet)
{
    if (packet->fragment.payload.length != MAD_SIZE || !packet->fragment.payload.data)
        return COUNTER_RECEIVE_ERRORS;
    if (packet->destination_qp == SMI_QP_NUMBER)
        return port->lid ? COUNTER_COUNT : COUNTER_RECEIVE_DISCARDS;
    if (port->state < IBV_PORT_ARMED)
        return COUNTER_RECEIVE_DISCARDS;
    if (packet->qkey != GSI_QKEY)
        return COUNTER_BAD_QKEY;
    return port_find_pkey(port, packet->pkey) < 0 ? COUNTER_BAD_PKEY : COUNTER_COUNT;
}

static struct mad mad_of(const struct packet *packet)
{
    struct mad mad = {
        .path = *packet->path,
        .source_qp = packet->source_qp,
        .destination_qp = packet->destination_qp,
        .qkey = packet->qkey,
        .pkey = packet->pkey,
        .port_number = 1,
    };
    if (packet->fragment.payload.length == MAD_SIZE && packet->fragment.payload.data)
        memcpy(mad.bytes, packet->fragment.payload.data, MAD_SIZE);
    return mad;
}

static void receive_packet(struct ib_transport *ib, const struct packet *packet)
{
    if (!packet->path)
        return;
    struct mad mad = mad_of(packet);
    bool ours =
        find_port(&mad) || mad.path.destination_lid == LID_PERMISSIVE || gsi_is_for_elsewhere(&mad);
    enum counter fault = ours ? check_packet(gsi_port_of(&mad), packet) : COUNTER_RECEIVE_DISCARDS;
    if (fault != COUNTER_COUNT) {
        port_tally(gsi_port_of(&mad), fault, 1);
        return;
    }
    /* An agent may change a port, which every engine reads. */
    hca_lock(ib->hca);
    dispatch(&mad);
    hca_unlock(ib->hca);
}

/* On a shaped link, these keep their places among the packets. */
struct arrival {
    struct delayed delayed;
    uint32_t ended_node; /* Unless 0, it stands for the end of that process. */
    struct mad mad;
};

static void report_death(uint32_t node)
{
    list_for_each (struct gsi_agent, agent, &gsi.agents, link)
        if (agent->process_ended)
            agent->process_ended(agent, node);
}

static void deliver(struct delayed *delayed)
{
    const struct arrival *arrival = container_of(delayed, struct arrival, delayed);
    hca_lock(&gsi.adapter->hca);
    if (arrival->ended_node)
        report_death(arrival->ended_node);
    else
        dispatch(&arrival->mad);
    hca_unlock(&gsi.adapter->hca);
}

/* Returns whether it will be delivered later. */
static bool delay(uint32_t ended_node, const struct mad *mad)
{
    struct delay_line *line = gsi.adapter->hca.delay_line;
    struct arrival *arrival =
        line ? delay_line_add(line, MAD_SIZE, sizeof(*arrival), deliver) : NULL;
    if (arrival)
        *arrival = (struct arrival){arrival->delayed, ended_node, *mad};
    return arrival;
}

static void receive_message(void *argument, uint32_t node, const void *data, uint32_t length)
{
    const struct hca *hca = argument;
    struct mad mad;
    if (length != sizeof(mad))
        return;
    memcpy(&mad, data, sizeof(mad));
    /* One that is only being passed on has crossed its link already. */
    bool crosses_link = !mad.addressed && mad.source_node == node && mad.bytes[1] == UMAD_CLASS_CM;
    mad.addressed = true;
    if (mad.device_index >= hca->settings.devices || mad.port_number < 1 ||
        mad.port_number > hca->devices[mad.device_index].port_count)
        return;
    /* Its sender may be on another host, or have dealt the interfaces otherwise. */
    if (hca->settings.link != LINK_IB || subnet_spans_cluster(hca))
        find_port(&mad);
    if (capture_on && mad.source_node == node && mad.destination_qp <= GSI_QP_NUMBER &&
        !local_shares_capture(gsi.adapter->local, node)) {
        const struct packet packet = packet_of(&mad);
        capture_packet(CAPTURE_RECEIVED, &packet);
    }
    if (!crosses_link || !delay(0, &mad))
        dispatch(&mad);
}

void gsi_bounced(struct ib_transport *ib, const struct packet *packet)
{
    (void)ib;
    const struct payload *payload = &packet->fragment.payload;
    struct mad_header header;
    list_for_each (struct gsi_agent, agent, &gsi.agents, link)
        if (agent->qp_unreachable && packet->service != SERVICE_UD)
            agent->qp_unreachable(agent, &packet->path->destination, packet->destination_qp);
    if (packet->service != SERVICE_UD || packet->destination_qp != GSI_QP_NUMBER ||
        payload->length != MAD_SIZE || mad_header_decode(&header, payload->data))
        return;
    const struct mad mad = mad_of(packet);
    list_for_each (struct gsi_agent, agent, &gsi.agents, link)
        if (agent->bounced && agent_takes(agent, &header))
            agent->bounced(agent, &mad);
}

/* What its kernel would say of its end does not cross a cut. */
static bool is_cut_off(const struct hca *hca, uint32_t node)
{
    if (!subnet_spans_cluster(hca))
        return false;
    const struct cluster *cluster = hca->settings.cluster;
    struct cluster_place ours = {cluster->host, 0},
                         theirs = {cluster_node_at(cluster, node).host, 0};
    for (; ours.rail < cluster_rail_count(cluster->plan); theirs.rail = ++ours.rail)
        if (!cluster_is_cut(cluster->state, ours, theirs))
            return false;
    return true;
}

static void on_death(void *argument, uint32_t node)
{
    (void)argument;
    if (!is_cut_off(&gsi.adapter->hca, node) && !delay(node, &(struct mad){0}))
        report_death(node);
}

void gsi_register(struct gsi_agent *agent)
{
    list_append(gsi.agents.next, &agent->link);
}

void gsi_register_last(struct gsi_agent *agent)
{
    list_append(&gsi.agents, &agent->link);
}

void gsi_unregister(struct gsi_agent *agent)
{
    list_remove(&agent->link);
}

void gsi_start(struct adapter *adapter)
{
    if (gsi.queued) /* In the parent of this process. */
        list_for_each (struct waiting_mad, waiting, &gsi.queue, link)
            free(waiting);
    memset(&gsi, 0, sizeof(gsi));
    gsi.adapter = adapter;
    gsi.retry.fire = retry_queue;
    list_init(&gsi.agents);
    list_init(&gsi.queue);
    adapter->ibs[0].receive_management = receive_packet;
    local_set_handler(adapter->local, LOCAL_MESSAGE_MAD, receive_message, &adapter->hca);
    local_on_death(adapter->local, on_death, NULL);
    management_start(adapter);
}
