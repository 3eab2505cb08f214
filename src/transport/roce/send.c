#include <errno.h>

#include "core/interfaces.h"
#include "diagnostics/capture_packet.h"
#include "diagnostics/explain.h"
#include "os/fd.h"
#include "os/ordering.h"
#include "transport/roce/state.h"
#include "transport/roce/udp.h"

#define BOUNCE_BATCH 64

static void note_refusal(struct outbox *outbox, const struct bounce *bounce)
{
    struct endpoint *endpoint = container_of(outbox, struct sender, outbox)->endpoint;
    hca_tally(endpoint->hca, COUNTER_SEND_DISCARDS);
    peer_history_note_bounce(&endpoint->peer_history, bounce);
}

static void take_bounce(struct endpoint *endpoint, const struct bounce *bounce)
{
    peer_history_note_bounce(&endpoint->peer_history, bounce);
    struct packet packet;
    if (bounce->error != ECONNREFUSED || endpoint->engine != hca_control(endpoint->hca) ||
        !headers_decode(&packet, bounce->bytes, bounce->length))
        return;
    struct path path = path_from_inet(&(struct inet_path){.destination = bounce->destination});
    packet.path = &path;
    endpoint->roce->bounced(endpoint->ib, &packet);
}

static void flush_sender(struct sender *sender)
{
    bool congested = !outbox_flush(&sender->outbox);
    if (congested != sender->congested)
        loop_watch(&sender->endpoint->engine->loop, &sender->watch,
                   congested ? EPOLLOUT : EPOLLERR);
    sender->congested = congested;
}

static void sender_ready(struct watch *watch, uint32_t events)
{
    struct sender *sender = container_of(watch, struct sender, watch);
    struct bounce bounce;
    for (int i = 0; i < BOUNCE_BATCH && events & EPOLLERR; i++) {
        if (!outbox_read_bounce(&sender->outbox, &bounce))
            break;
        take_bounce(sender->endpoint, &bounce);
    }
    if (events & EPOLLOUT) {
        flush_sender(sender);
        ib_serve(&sender->endpoint->link);
    }
}

int sender_open(struct endpoint *endpoint, bool ipv4)
{
    struct sender *sender = &endpoint->senders[ipv4];
    if (sender->watch.fd >= 0)
        return 0;
    int result = outbox_open(&sender->outbox, ipv4, endpoint->hca->settings.wire);
    if (result < 0) {
        explain("no packet can be sent to another host");
        return result;
    }
    sender->endpoint = endpoint;
    sender->outbox.refused = note_refusal;
    sender->watch = (struct watch){.fd = sender->outbox.fd, .ready = sender_ready};
    result = loop_watch(&endpoint->engine->loop, &sender->watch, EPOLLERR);
    if (result < 0)
        sender_close(sender);
    return result;
}

void sender_close(struct sender *sender)
{
    if (sender->watch.fd < 0)
        return;
    loop_unwatch(&sender->endpoint->engine->loop, &sender->watch);
    fd_close(sender->watch.fd);
    sender->watch.fd = -1;
}

static uint32_t capacity(struct link *link, struct route *route, const struct packet *packet,
                         const struct buffer *payload)
{
    (void)link;
    (void)route;
    (void)payload;
    return packet->mtu;
}

static void record(const struct inet_path *path, const uint8_t *bytes, uint32_t length)
{
    struct sender_name name = {path->source, path->source_port};
    capture_announce(&name, sizeof(name));
    capture_roce(CAPTURE_SENT, path, bytes, length);
}

static struct envelope envelope_for(const struct endpoint *endpoint, const struct route *route,
                                    const struct packet *packet)
{
    struct envelope envelope = {
        .path = path_to_inet(packet->path, endpoint->hca->settings.udp_port),
        .lane = packet_lane(packet),
    };
    envelope.interface =
        interfaces_egress(route->port, &packet->path->source, &envelope.path.destination);
    return envelope;
}

static enum send_result send_packet(struct link *link, struct route *route,
                                    const struct packet *packet, const struct buffer *payload)
{
    struct endpoint *endpoint = endpoint_of(link);
    struct packet sized = *packet;
    sized.fragment.payload.length = payload->length;
    uint32_t size = headers_packet_size(&sized);
    if (unlikely(size == 0)) {
        cause_set("RoCE has no packet for this %s", operation_name(packet->fragment.operation));
        return SEND_LOST;
    }
    struct envelope envelope = envelope_for(endpoint, route, packet);
    struct outbox *outbox = &endpoint->senders[inet_is_ipv4(&envelope.path)].outbox;
    uint8_t *bytes = outbox_reserve(outbox, size);
    if (!bytes)
        return SEND_BLOCKED;
    if (!buffer_read(payload, headers_encode(bytes, &sized)))
        return SEND_FAULT;
    ordering_send(endpoint->roce);
    outbox_commit(outbox, &envelope, size);

    /* The route's mark is the size of its largest packet. */
    route->mark = max_u64(route->mark, size);
    if (unlikely(capture_on))
        record(&envelope.path, bytes, size);
    if (packet->destination_qp != GSI_QP_NUMBER && packet->destination_qp != QPN_MULTICAST)
        receive_expect(endpoint);
    return SEND_DONE;
}

static enum send_result send_garbled(struct link *link, struct route *route,
                                     const struct packet *packet, const struct buffer *payload)
{
    struct endpoint *endpoint = endpoint_of(link);
    struct outbox *outbox = &endpoint->senders[gid_is_ipv4(&packet->path->destination)].outbox;
    enum send_result result = send_packet(link, route, packet, payload);
    if (result == SEND_DONE)
        outbox->bytes[outbox->used - 1] ^= 1; /* The packet ends with its ICRC. */
    return result;
}

static void notify_congestion(struct link *link, struct route *route, const struct packet *packet)
{
    struct endpoint *endpoint = endpoint_of(link);
    struct envelope envelope = envelope_for(endpoint, route, packet);
    envelope.lane = lane_of(packet->destination_qp);
    struct outbox *outbox = &endpoint->senders[inet_is_ipv4(&envelope.path)].outbox;
    uint8_t *bytes = outbox_reserve(outbox, NOTIFICATION_SIZE);
    if (!bytes)
        return;
    headers_encode_notification(bytes, packet);
    outbox_commit(outbox, &envelope, NOTIFICATION_SIZE);
    if (unlikely(capture_on))
        record(&envelope.path, bytes, NOTIFICATION_SIZE);
}

/* A socket is charged for a packet until the interface has sent it. */
static bool is_slow(struct link *link, const struct route *route)
{
    (void)route;
    const struct sender *senders = endpoint_of(link)->senders;
    return (senders[0].watch.fd >= 0 && udp_has_unsent(senders[0].watch.fd)) ||
           (senders[1].watch.fd >= 0 && udp_has_unsent(senders[1].watch.fd));
}

static bool is_unreachable(struct link *link, const struct path *path)
{
    struct in6_addr host = gid_to_ip(&path->destination);
    return peer_history_is_unreachable(&endpoint_of(link)->peer_history, &host);
}

static void flush(struct link *link)
{
    struct endpoint *endpoint = endpoint_of(link);
    for (size_t i = 0; i < ARRAY_SIZE(endpoint->senders); i++)
        if (endpoint->senders[i].outbox.count > 0)
            flush_sender(&endpoint->senders[i]);
}

static void explain_silence(struct link *link, const struct route *route, const struct path *path)
{
    struct endpoint *endpoint = endpoint_of(link);
    if (roce_open(endpoint->roce) < 0)
        return;
    struct inet_path inet = path_to_inet(path, endpoint->hca->settings.udp_port);
    uint32_t headers =
        (inet_is_ipv4(&inet) ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE) + UDP_HEADER_SIZE;
    peer_history_explain(&endpoint->peer_history, &inet.destination, inet.destination_port,
                         headers + (uint32_t)route->mark, hca_now(endpoint->hca));
}

static void tidy(struct link *link)
{
    if (endpoint_of(link)->engine->index > 0)
        endpoints_retire_later(endpoint_of(link)->roce);
}

const struct link_ops roce_link_ops = {
    .capacity = capacity,
    .send = send_packet,
    .flush = flush,
    .send_garbled = send_garbled,
    .is_slow = is_slow,
    .tidy = tidy,
    .is_unreachable = is_unreachable,
    .notify_congestion = notify_congestion,
    .explain_silence = explain_silence,
};
