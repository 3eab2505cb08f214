/* Finds the agent that a MAD is for, joins segments, and queues messages for reading. */
#include "frontend/umad/file.h"

#include <stdlib.h>
#include <string.h>

#include "diagnostics/explain.h"

/* A sender that is killed leaves its message unfinished, so the oldest gives way. */
#define MAX_ASSEMBLIES 64

struct assembly {
    struct list link;
    uint64_t transaction_id;
    struct rmpp_assembly parts;
};

bool umad_queue(struct umad_file *file, const struct ib_user_mad_hdr *header, const uint8_t *bytes,
                uint32_t length)
{
    bool is_full = file->unread_count >= GSI_QUEUE_DEPTH;
    struct umad_message *message = is_full ? NULL : malloc(sizeof(*message) + length);
    if (!message || mailbox_post(&file->mailbox, (struct letter){.subject = file})) {
        cause_set("there is no %s for it, with %u unread", is_full ? "room" : "memory",
                  file->unread_count);
        explain("a received MAD was dropped");
        free(message);
        return false;
    }
    message->header = *header;
    message->length = length;
    memcpy(message->bytes, bytes, length);
    list_append(&file->unread, &message->link);
    file->unread_count++;
    return true;
}

static void assembly_free(struct assembly *assembly)
{
    list_remove(&assembly->link);
    free(assembly->parts.message);
    free(assembly);
}

void umad_discard_received(struct umad_file *file)
{
    list_for_each (struct umad_message, message, &file->unread, link)
        free(message);
    list_for_each (struct assembly, assembly, &file->assemblies, link)
        assembly_free(assembly);
}

static int find_server(const struct umad_file *file, const struct mad *mad, uint8_t method)
{
    const struct mad_service wanted = mad_service_of(mad->bytes);
    for (int id = 0; id < MAX_AGENTS; id++) {
        const struct umad_agent *agent = &file->agents[id];
        if (agent->registered && agent->qp_number == mad->destination_qp &&
            agent->service.management_class == wanted.management_class &&
            agent->service.class_version == wanted.class_version &&
            agent->service.oui == wanted.oui && agent->methods[method / 64] >> method % 64 & 1)
            return id;
    }
    return -1;
}

static void deliver(struct umad_file *file, int agent, const struct mad *mad,
                    const struct mad_header *mad_header, const uint8_t *bytes, uint32_t length)
{
    const struct path *path = &mad->path;
    int pkey_index = port_find_pkey(file->port, mad->pkey);
    int gid_index = port_find_gid(file->port, &path->destination);
    struct ib_user_mad_hdr header = {
        .id = (uint32_t)agent,
        .qpn = htobe32(mad->source_qp),
        .lid = htobe16(path->source_lid),
        .sl = path->service_level,
        .path_bits = port_path_bits(file->port, path->destination_lid),
        .grh_present = path->global,
        .gid_index = (uint8_t)(gid_index < 0 ? 0 : gid_index),
        .hop_limit = path->hop_limit,
        .traffic_class = path->traffic_class,
        .flow_label = htobe32(path->flow_label),
        .pkey_index = (uint16_t)(pkey_index < 0 ? 0 : pkey_index),
    };
    memcpy(header.gid, &path->source, sizeof(header.gid));
    /* A request whose response is dropped is sent again, or times out. */
    if (!umad_queue(file, &header, bytes, length))
        return;
    if (mad_is_response(mad_header))
        umad_match_response(file, mad_header, true);
    else
        mad_service_note_request(mad);
}

static struct assembly *assembly_for(struct umad_file *file, uint64_t transaction_id)
{
    uint32_t count = 0;
    list_for_each (struct assembly, begun, &file->assemblies, link) {
        if (begun->transaction_id == transaction_id)
            return begun;
        count++;
    }
    if (count == MAX_ASSEMBLIES) {
        cause_set("it is the oldest of %u that were never finished", count);
        explain("a segmented MAD was dropped");
        assembly_free(container_of(file->assemblies.next, struct assembly, link));
    }
    struct assembly *assembly = calloc(1, sizeof(*assembly));
    if (assembly) {
        assembly->transaction_id = transaction_id;
        list_append(&file->assemblies, &assembly->link);
    }
    return assembly;
}

static void take_segment(struct umad_file *file, int agent, const struct mad *mad,
                         const struct mad_header *header)
{
    struct assembly *assembly = assembly_for(file, header->transaction_id);
    int result = assembly ? rmpp_assemble(&assembly->parts, mad->bytes)
                          : refuse(ENOMEM, "there is no memory to join its segments");
    if (result > 0)
        deliver(file, agent, mad, header, assembly->parts.message, assembly->parts.length);
    else if (result < 0)
        explain("a segmented MAD was dropped");
    if (assembly && result != 0)
        assembly_free(assembly);
}

bool umad_receive(struct gsi_agent *receiver, const struct mad *mad)
{
    struct umad_file *file = container_of(receiver, struct umad_file, receiver);
    struct mad_header header;
    if (gsi_port_of(mad) != file->port || mad_header_decode(&header, mad->bytes))
        return false;
    int agent = mad_is_response(&header) ? umad_match_response(file, &header, false)
                                         : find_server(file, mad, header.method);
    if (agent < 0)
        return false;
    if (file->agents[agent].uses_rmpp && rmpp_is_active(mad->bytes))
        take_segment(file, agent, mad, &header);
    else
        deliver(file, agent, mad, &header, mad->bytes, MAD_SIZE);
    return true;
}
