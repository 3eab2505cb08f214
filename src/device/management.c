#include "device/management.h"

#include <stdlib.h>
#include <string.h>

#include "core/modify.h"
#include "device/control.h"
#include "device/mad_services.h"
#include "device/members.h"
#include "diagnostics/explain.h"
#include "os/system.h"
#include "protocol/management/pma.h"
#include "protocol/management/sma.h"
#include "protocol/management/switch.h"
#include "wire/rmpp.h"

/* No packet is for this QP. It marks what management_announce sends. */
#define ANNOUNCEMENT QPN_UNKNOWN

/* Outside a cluster a process starts with active ports, whatever the others have been told. */
static bool knows_states;

static struct hca *hca_of(const struct mad *mad)
{
    return gsi_port_of(mad)->device->hca;
}

/* Whether another process of this host has had it first, and answers. */
static bool is_second_hand(const struct mad *mad)
{
    const struct hca *hca = hca_of(mad);
    const struct cluster *cluster = hca->settings.cluster;
    return mad->addressed && mad->source_node != hca->node &&
           (!subnet_spans_cluster(hca) ||
            cluster_node_at(cluster, mad->source_node).host == cluster->host);
}

/* Each process has its own copy of a port, so all of them carry out a Set. */
static void share(const struct mad *mad, const struct mad_header *header, uint16_t status)
{
    if (header->method == UMAD_METHOD_SET && status == 0 && !is_second_hand(mad))
        gsi_pass_to_others(mad, gsi_port_of(mad)->place.host);
}

static void respond(const struct mad *mad, struct mad *answer, uint16_t status)
{
    if (is_second_hand(mad))
        return;
    gsi_address_answer(mad, answer);
    mad_make_response(answer->bytes, status);
    gsi_send(answer, mad->source_node);
}

/* The port that has the MAD's destination LID. */
static struct port *addressee(const struct mad *mad)
{
    uint16_t lid = mad->path.destination_lid;
    if (!gsi_is_for_elsewhere(mad))
        return gsi_port_of(mad);
    return lid == SWITCH_LID ? subnet_switch(hca_of(mad))
                             : subnet_port(hca_of(mad), subnet_index_of(lid));
}

static void serve_subnet_management(const struct mad *mad, const struct mad_header *header)
{
    struct hca *hca = hca_of(mad);
    struct mad answer = *mad;
    struct smp_arrival arrival = {addressee(mad), 0};
    if (!switch_carry(&arrival, mad->path.source_lid, header, answer.bytes)) {
        if (subnet_spans_cluster(hca))
            explain("a directed route leads nowhere");
        return;
    }
    if (!subnet_spans_cluster(hca) && sma_sets_state(header, answer.bytes)) {
        if (!knows_states && !is_second_hand(mad))
            sma_presume_state(arrival.port, header, answer.bytes);
        knows_states = true;
    }
    uint16_t status = arrival.port->device->switch_size
                          ? switch_serve(&arrival, header, answer.bytes)
                          : sma_serve(arrival.port, header, answer.bytes);
    /* A cluster keeps the result for all. */
    if (!subnet_spans_cluster(hca))
        share(mad, header, status);
    respond(mad, &answer, status);
}

/* Only a host's own processes can add up its counters. Returns whether one will. */
static bool pass_to_host(const struct mad *mad, uint32_t host)
{
    const struct cluster *cluster = hca_of(mad)->settings.cluster;
    for (uint32_t node = NODE_FIRST; node <= NODE_LAST; node++) {
        const union cluster_node holder = cluster_node_at(cluster, node);
        if (holder.host != host)
            continue;
        char state = system_thread_state(holder.pid, holder.pid);
        if (state != 'T' && state != 't' && gsi_pass(mad, node) == 0)
            return true;
    }
    return false;
}

static void serve_performance(const struct mad *mad, const struct mad_header *header)
{
    struct port *arrival = addressee(mad);
    if (arrival->state != IBV_PORT_ACTIVE && !port_activate_by_packet(arrival))
        return;
    const struct port *port = pma_subject(arrival, header, mad->bytes);
    bool is_own = port && port->place.host == gsi_port_of(mad)->place.host;
    if (port && port->place.host && !is_own && pass_to_host(mad, port->place.host))
        return;
    struct counters totals = {0};
    if (is_own && !is_second_hand(mad))
        control_totals(port, false, &totals);
    struct mad answer = *mad;
    uint16_t status = pma_serve(arrival, header, answer.bytes, &totals);
    if (is_own)
        share(mad, header, status);
    respond(mad, &answer, status);
}

static void serve_administration(const struct mad *mad, const struct mad_header *header)
{
    uint32_t length;
    uint8_t *response = sa_serve(hca_of(mad), &members_registry, header, mad->bytes, &length);
    struct mad answer;
    gsi_address_answer(mad, &answer);
    if (response)
        mad_send_message(&answer, response, length, rmpp_is_active(response), mad->source_node);
    free(response);
}

static bool receive(struct gsi_agent *agent, const struct mad *mad)
{
    (void)agent;
    struct mad_header header;
    if (mad->destination_qp == ANNOUNCEMENT) {
        management_follow(hca_of(mad));
        return true;
    }
    if (mad_header_decode(&header, mad->bytes) || mad_is_response(&header))
        return false;
    bool gets_or_sets = header.method == UMAD_METHOD_GET || header.method == UMAD_METHOD_SET;
    if (mad->destination_qp != mad_qp_of_class(header.management_class))
        return false;
    bool is_ours = mad->destination_qp == SMI_QP_NUMBER ||
                   header.management_class == UMAD_CLASS_PERF_MGMT ||
                   header.management_class == UMAD_CLASS_SUBN_ADM;
    if (is_ours && subnet_prepare_images(hca_of(mad)))
        explain("a MAD of class %#x was dropped", header.management_class);
    else if (mad->destination_qp == SMI_QP_NUMBER && gets_or_sets)
        serve_subnet_management(mad, &header);
    else if (header.management_class == UMAD_CLASS_PERF_MGMT && gets_or_sets)
        serve_performance(mad, &header);
    else if (header.management_class == UMAD_CLASS_SUBN_ADM)
        serve_administration(mad, &header);
    else
        return false;
    return true;
}

void management_start(struct adapter *adapter)
{
    static struct gsi_agent agent;
    if (!hca_is_iwarp(&adapter->hca))
        mad_services_start();
    if (adapter->hca.settings.link != LINK_IB)
        return;
    knows_states = false;
    members_forget();
    agent = (struct gsi_agent){
        .management_class = GSI_ANY_CLASS, .stands_in = true, .receive = receive};
    gsi_register(&agent);
}

void management_follow(struct hca *hca)
{
    for (uint32_t i = 0; i < hca->settings.devices && subnet_spans_cluster(hca); i++)
        subnet_follow(&hca->devices[i]);
}

void management_announce(struct hca *hca, uint32_t host)
{
    struct mad mad = {.destination_qp = ANNOUNCEMENT, .port_number = 1};
    mad_header_encode(&(struct mad_header){.management_class = UMAD_CLASS_SUBN_LID_ROUTED,
                                           .method = UMAD_METHOD_SEND},
                      mad.bytes);
    if (hca_start(hca) == 0)
        gsi_pass_to_others(&mad, host);
    else
        explain("other processes will see the port's change late");
}
