/* Sending, and waiting for responses. */
#include "frontend/umad/file.h"

#include <stdlib.h>

#include "device/network.h"
#include "diagnostics/explain.h"
#include "wire/bytes.h"

#define TRANSACTION_OFFSET offsetof(struct umad_hdr, tid)

struct umad_request {
    struct list link;
    struct umad_file *file;
    struct timer timer;
    struct ib_user_mad_hdr header; /* Its `retries` count down. */
    struct mad mad;
    bool segmented;
    uint32_t length;
    uint8_t bytes[];
};

/* On RoCE this finds the route, and may give up the lock while it waits for the next hop. */
static int address(const struct umad_file *file, const struct ib_user_mad_hdr *header,
                   struct mad *mad)
{
    const struct port *port = file->port;
    struct ibv_ah_attr ah = {
        .grh = {.flow_label = be32toh(header->flow_label),
                .sgid_index = header->gid_index,
                .hop_limit = header->hop_limit,
                .traffic_class = header->traffic_class},
        .dlid = be16toh(header->lid),
        .sl = header->sl,
        .src_path_bits = header->path_bits,
        .is_global = header->grh_present,
        .port_num = port->number,
    };
    memcpy(&ah.grh.dgid, header->gid, sizeof(ah.grh.dgid));
    if (header->pkey_index >= PKEY_TABLE_SIZE)
        return refuse(EINVAL, "P_Key index %u is beyond the table", header->pkey_index);
    *mad = (struct mad){
        .destination_qp = be32toh(header->qpn) & QPN_MASK,
        .qkey = qkey_to_send(be32toh(header->qkey), GSI_QKEY),
        .pkey = port->pkeys[header->pkey_index],
        .device_index = (uint8_t)port->device->index,
        .port_number = port->number,
    };
    if (!port->lid)
        device_refresh(port->device);
    int error = port_resolve(port->device, &ah, &mad->path);
    return error || port->lid ? error : network_resolve(port, header->gid_index, &mad->path);
}

static void umad_request_free(struct umad_request *request)
{
    timer_stop(&hca_control(request->file->hca)->timers, &request->timer);
    list_remove(&request->link);
    free(request);
}

/* As on a real subnet, a MAD that leads nowhere is lost, and only its timeout tells. */
static void transmit(struct umad_request *request)
{
    struct hca *hca = request->file->hca;
    if (mad_send_message(&request->mad, request->bytes, request->length, request->segmented, 0))
        explain("a MAD of class %#x was dropped", request->bytes[1]);
    if (request->header.timeout_ms)
        timer_start(&hca_control(hca)->timers, &request->timer,
                    hca_now(hca) + request->header.timeout_ms * MILLISECOND);
}

static void time_out(struct timer *timer, uint64_t now)
{
    struct umad_request *request = container_of(timer, struct umad_request, timer);
    if (request->header.retries) {
        request->header.retries--;
        transmit(request);
        return;
    }
    request->header.status = ETIMEDOUT;
    if (umad_queue(request->file, &request->header, request->bytes, MAD_HEADER_SIZE))
        umad_request_free(request);
    else
        timer_start(&hca_control(request->file->hca)->timers, timer,
                    now + request->header.timeout_ms * MILLISECOND);
}

static struct umad_request *find_request(struct umad_file *file, const struct mad_header *header)
{
    list_for_each (struct umad_request, request, &file->requests, link)
        if (get_be64(request->bytes + TRANSACTION_OFFSET) == header->transaction_id &&
            request->bytes[1] == header->management_class)
            return request;
    return NULL;
}

/* Makes a request's transaction ID its agent's own, so that the response finds it. */
static int stamp(struct umad_request *request, const struct umad_agent *agent)
{
    struct mad_header header;
    mad_header_decode(&header, request->bytes);
    if (mad_is_response(&header)) {
        request->header.timeout_ms = 0; /* libibmad gives one, though nothing answers a response. */
        return 0;
    }
    put_be32(request->bytes + TRANSACTION_OFFSET, agent->transaction_prefix);
    header.transaction_id = get_be64(request->bytes + TRANSACTION_OFFSET);
    if (find_request(request->file, &header))
        return refuse(EINVAL, "transaction %#x still awaits its response",
                      (uint32_t)header.transaction_id);
    return 0;
}

int umad_send_message(struct umad_file *file, const struct ib_user_mad_hdr *header,
                      const uint8_t *bytes, size_t length)
{
    struct mad mad;
    int error = address(file, header, &mad);
    if (header->id >= MAX_AGENTS || !file->agents[header->id].registered)
        return refuse(EIO, "there is no agent %u", header->id);
    if (error)
        return error;
    const struct umad_agent *agent = &file->agents[header->id];
    bool segmented = agent->uses_rmpp && rmpp_is_active(bytes);
    if (segmented ? length < rmpp_data_offset(bytes[1]) || length > RMPP_MESSAGE_MAX
                  : length > MAD_SIZE)
        return refuse(EINVAL, "a message of %zu bytes cannot be sent %s RMPP", length,
                      segmented ? "with" : "without");
    struct umad_request *request = calloc(1, sizeof(*request) + max_u64(length, MAD_SIZE));
    if (!request)
        return refuse(ENOMEM, "there is no memory for a message of %zu bytes", length);
    request->file = file;
    request->timer.fire = time_out;
    request->header = *header;
    request->segmented = segmented;
    request->length = (uint32_t)length;
    memcpy(request->bytes, bytes, length);
    request->mad = mad;
    request->mad.source_qp = agent->qp_number;
    if (!(error = stamp(request, agent)))
        transmit(request);
    if (error || !request->header.timeout_ms)
        free(request);
    else
        list_append(&file->requests, &request->link);
    return error;
}

int umad_match_response(struct umad_file *file, const struct mad_header *response, bool done)
{
    struct umad_request *request = find_request(file, response);
    if (!request)
        return -1;
    int agent = (int)request->header.id;
    if (done)
        umad_request_free(request);
    return agent;
}

void umad_cancel_requests(struct umad_file *file, uint32_t agent)
{
    list_for_each (struct umad_request, request, &file->requests, link)
        if (request->header.id == agent)
            umad_request_free(request);
}
