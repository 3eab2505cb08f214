#include "device/mad_services.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "core/subnet.h"
#include "device/askers.h"
#include "device/signpost.h"
#include "device/wire.h"
#include "diagnostics/explain.h"
#include "os/claim.h"
#include "os/fd.h"
#include "wire/rmpp.h"

struct service_name {
    char text[CLAIM_NAME_MAX + 1];
};

static struct {
    struct gsi_agent agent;
    struct askers askers;
} services;

static struct service_name name_of(uint16_t lid, const struct mad_service *service)
{
    struct service_name name;
    snprintf(name.text, sizeof(name.text), "mad/%x/%x/%x/%x", lid >> SUBNET_LMC,
             service->management_class, service->class_version, service->oui);
    return name;
}

/* A RoCE port has no LID, so its names have one that follows from its place. */
static uint16_t lid_of(const struct port *port)
{
    return port->lid ? port->lid
                     : (uint16_t)((port->device->index * MAX_PORTS + port->number) << SUBNET_LMC);
}

uint32_t mad_transaction_prefix(struct hca *hca)
{
    return hca->node << 16 | ++adapter_of(hca)->mad_agents;
}

/* A response from another host arrives in any process, and only its transaction ID tells whose. */
static uint32_t asker_of(const struct mad *mad, const struct mad_header *header)
{
    uint32_t node = askers_find(&services.askers, mad);
    return node || mad->source_node ? node : (uint32_t)(header->transaction_id >> 48);
}

struct mad_service mad_service_of(const uint8_t mad[MAD_SIZE])
{
    uint32_t oui_bit = 8 * offsetof(struct umad_vendor_packet, oui);
    uint32_t oui = mad_class_has_oui(mad[1]) ? (uint32_t)mad_bits_load(mad, oui_bit, 24) : 0;
    return (struct mad_service){mad[1], mad[2], oui};
}

int mad_service_claim(const struct port *port, const struct mad_service *service,
                      struct mad_service_claim *claim)
{
    struct hca *hca = port->device->hca;
    const struct service_name name = name_of(lid_of(port), service);
    claim->claim = claim_take(hca->settings.fabric, name.text);
    claim->signpost = claim->claim < 0 ? claim->claim : signpost_raise(hca, name.text);
    int error = claim->signpost;
    if (error >= 0) {
        wire_expect_packets(adapter_of(hca));
        return 0;
    }
    mad_service_release(claim);
    return error != -EADDRINUSE ? error
                                : refuse(EADDRINUSE, "another agent serves class %#x on port %u",
                                         service->management_class, port->number);
}

void mad_service_release(struct mad_service_claim *claim)
{
    fd_close(claim->claim);
    fd_close(claim->signpost);
    claim->claim = claim->signpost = -1;
}

void mad_service_note_request(const struct mad *mad)
{
    askers_note(&services.askers, mad);
}

static bool pass_on(struct gsi_agent *agent, const struct mad *mad)
{
    (void)agent;
    const struct port *port = gsi_port_of(mad);
    const struct hca *hca = port->device->hca;
    struct mad_header header;
    if ((mad->addressed && mad->source_node != hca->node) || mad_header_decode(&header, mad->bytes))
        return false;
    const struct mad_service service = mad_service_of(mad->bytes);
    uint16_t lid = gsi_is_for_elsewhere(mad) ? mad->path.destination_lid : lid_of(port);
    int node = mad_is_response(&header) ? (int)asker_of(mad, &header)
                                        : signpost_follow(hca, lid, name_of(lid, &service).text);
    /* Not taking it would answer that nobody serves its class. */
    if (node < 0) {
        explain("a MAD of class %#x was dropped", header.management_class);
        return true;
    }
    return node && node != (int)hca->node && gsi_pass(mad, node) == 0;
}

void mad_services_start(void)
{
    services.askers.count = 0;
    services.agent = (struct gsi_agent){
        .management_class = GSI_ANY_CLASS, .stands_in = true, .receive = pass_on};
    gsi_register(&services.agent);
}

int mad_send_message(struct mad *mad, const uint8_t *message, uint32_t length, bool segmented,
                     uint32_t node)
{
    if (!segmented) {
        memset(mad->bytes, 0, MAD_SIZE);
        memcpy(mad->bytes, message, min_u32(length, MAD_SIZE));
        return gsi_send(mad, node);
    }
    int error = 0;
    for (uint32_t index = 0; !error && index < rmpp_segment_count(message, length); index++) {
        rmpp_cut(message, length, index, mad->bytes);
        error = gsi_send(mad, node);
    }
    return error;
}
