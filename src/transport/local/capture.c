/* Same-host packets in the capture file. Each is recorded once, and before its answer: by its
 * receiver if that writes to the same file, and otherwise by whichever end is capturing. */
#include <stdlib.h>

#include "core/subnet.h"
#include "core/xrc.h"
#include "diagnostics/capture_packet.h"
#include "transport/local/state.h"
#include "wire/path.h"

struct node_name {
    struct in6_addr host;
    uint32_t node;
    char fabric[FABRIC_NAME_MAX];
};

static struct node_name name_of(const struct local *local, uint32_t node)
{
    struct node_name name = {.node = node};
    if (!subnet_spans_cluster(local->hca))
        name.host = local->hca->host.primary;
    const char *fabric = local->hca->settings.fabric;
    memcpy(name.fabric, fabric, strnlen(fabric, sizeof(name.fabric)));
    return name;
}

void local_announce_capture(const struct local *local)
{
    struct node_name name = name_of(local, local->hca->node);
    capture_announce(&name, sizeof(name));
}

bool local_shares_capture(const struct local *local, uint32_t node)
{
    struct node_name name = name_of(local, node);
    return capture_is_announced(&name, sizeof(name));
}

/* One without an MTU was forwarded from the wire, and recorded there. */
static bool is_recordable(const struct packet *packet)
{
    return packet->service == SERVICE_ETHERNET ||
           (packet->mtu && packet->fragment.operation != OPERATION_NOTICE);
}

void local_capture_sent(const struct local *local, uint32_t node, const struct packet *packet,
                        const struct buffer *payload)
{
    if (!is_recordable(packet) || (node && local_shares_capture(local, node)))
        return;
    struct packet copy = *packet;
    void *bytes = malloc(payload->length + 1U);
    copy.fragment.payload = (struct payload){.data = bytes, .length = payload->length};
    if (bytes && buffer_read(payload, bytes))
        capture_packet(CAPTURE_SENT, &copy);
    free(bytes);
}

/* A connected packet comes without its path, which is that of its QP the other way round. */
static bool find_path(const struct local *local, const struct packet *packet, struct path *path)
{
    const struct qp *qp = qp_find(local->hca, packet->destination_qp);
    if (!qp && !(qp = xrc_find(local->hca, packet->destination_qp)))
        return false;
    *path = path_reverse(&qp->path);
    return true;
}

void local_capture_received(const struct local *local, uint32_t node, const struct packet *packet)
{
    struct packet copy = *packet;
    struct path path;
    if (!is_recordable(packet) ||
        (packet->destination_qp == QPN_MULTICAST && local_shares_capture(local, node)))
        return;
    if (!packet->path && packet->service != SERVICE_ETHERNET) {
        if (!find_path(local, packet, &path))
            return;
        copy.path = &path;
    }
    const struct payload *payload = &packet->fragment.payload;
    void *bytes = malloc(payload->length + 1UL);
    struct buffer buffer;
    buffer_from_memory(&buffer, bytes, payload->length);
    copy.fragment.payload = (struct payload){.data = bytes, .length = payload->length};
    if (bytes && payload_place(payload, &buffer) == PLACEMENT_DONE)
        capture_packet(CAPTURE_RECEIVED, &copy);
    free(bytes);
}
