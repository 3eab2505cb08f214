/* What injected faults do to the packets that a process sends. */
#include <stdlib.h>

#include "core/fault.h"
#include "protocol/ib/connection.h"

#define LARGEST_PAYLOAD 4096
/* Beyond this many delayed packets, senders wait as they would for a full link. */
#define MOST_DELAYED  16384
#define BLOCKED_RETRY (200 * MICROSECOND)

/* How a packet is to be sent. */
struct treatment {
    bool garbled, twice;
};

struct delayed_packet {
    struct list link;
    uint64_t due;
    struct treatment treatment;
    struct route route;
    struct packet packet;
    struct path path;
    uint8_t bytes[];
};

static enum send_result send_treated(struct route *route, const struct packet *packet,
                                     const struct buffer *payload, struct treatment treatment)
{
    struct link *link = route->link;
    if (treatment.garbled)
        return link->ops->send_garbled ? link->ops->send_garbled(link, route, packet, payload)
                                       : SEND_LOST;
    enum send_result result = link->ops->send(link, route, packet, payload);
    if (result == SEND_DONE && treatment.twice)
        link->ops->send(link, route, packet, payload);
    return result;
}

void ib_release_delayed(struct ib_transport *ib, uint64_t until)
{
    struct link *unflushed = NULL;
    uint64_t again = NEVER;
    list_for_each (struct delayed_packet, held, &ib->delayed.packets, link) {
        struct buffer payload;
        buffer_from_memory(&payload, held->bytes, held->packet.fragment.payload.length);
        if (held->due > until) {
            again = held->due;
            break;
        }
        if (unflushed && unflushed != held->route.link)
            unflushed->ops->flush(unflushed);
        unflushed = held->route.link;
        if (send_treated(&held->route, &held->packet, &payload, held->treatment) == SEND_BLOCKED) {
            again = hca_now(ib->hca) + BLOCKED_RETRY;
            break;
        }
        list_remove(&held->link);
        ib->delayed.count--;
        free(held);
    }
    if (again != NEVER)
        timer_start(&hca_control(ib->hca)->timers, &ib->delayed.timer, again);
    if (unflushed)
        ib_serve(unflushed);
}

static void release_due(struct timer *timer, uint64_t now)
{
    ib_release_delayed(container_of(timer, struct ib_transport, delayed.timer), now);
}

static enum send_result delay(struct ib_transport *ib, const struct delayed_packet *model,
                              const struct buffer *payload)
{
    struct delayed_packet *held = malloc(sizeof(*held) + payload->length);
    if (!held)
        return SEND_LOST;
    *held = *model;
    held->packet.path = &held->path;
    if (!buffer_read(payload, held->bytes)) {
        free(held);
        return SEND_FAULT;
    }
    struct list *head = &ib->delayed.packets, *later = head;
    while (later->previous != head &&
           container_of(later->previous, struct delayed_packet, link)->due > held->due)
        later = later->previous;
    list_append(later, &held->link);
    ib->delayed.count++;
    ib->delayed.timer.fire = release_due;
    if (head->next == &held->link)
        timer_start(&hca_control(ib->hca)->timers, &ib->delayed.timer, held->due);
    return SEND_DONE;
}

static enum send_result send_now_or_later(struct route *route, const struct packet *packet,
                                          const struct buffer *payload,
                                          const struct fault_subject *subject, bool garbled)
{
    struct hca *hca = route->ib->hca;
    struct treatment treatment = {garbled, fault_strike(hca, FAULT_DUPLICATE, subject)};
    const struct fault *late = fault_strike(hca, FAULT_DELAY, subject);
    if (!late)
        return send_treated(route, packet, payload, treatment);
    return delay(route->ib,
                 &(struct delayed_packet){.due = hca_now(hca) + late->rule.delay,
                                          .treatment = treatment,
                                          .route = *route,
                                          .packet = *packet,
                                          .path = *packet->path},
                 payload);
}

/* Out of line, so that only a damaged packet takes this much of the program's stack. */
static OUT_OF_LINE enum send_result send_flipped(struct route *route, const struct packet *packet,
                                                 const struct buffer *payload,
                                                 const struct fault_subject *subject,
                                                 struct fault *damage)
{
    uint8_t bytes[LARGEST_PAYLOAD];
    struct buffer changed;
    if (!buffer_read(payload, bytes))
        return SEND_FAULT;
    fault_flip_bit(damage, bytes, payload->length);
    buffer_from_memory(&changed, bytes, payload->length);
    return send_now_or_later(route, packet, &changed, subject, false);
}

static enum send_result treat(struct route *route, const struct packet *packet,
                              const struct buffer *payload)
{
    struct ib_transport *ib = route->ib;
    struct hca *hca = ib->hca;
    const struct fault_subject subject = {.port = route->port,
                                          .peer = &packet->path->destination,
                                          .peer_lid = packet->path->destination_lid,
                                          .qp_number = packet->source_qp,
                                          .operation =
                                              fault_operation_of(packet->fragment.operation)};
    /* Management datagrams have faults of their own kinds. */
    if (packet->source_qp <= GSI_QP_NUMBER)
        return send_treated(route, packet, payload, (struct treatment){0});
    if (ib->delayed.count >= MOST_DELAYED)
        return SEND_BLOCKED;
    if (fault_partitions(route->port, packet->source_qp, subject.peer, subject.peer_lid) ||
        fault_strike(hca, FAULT_DROP, &subject))
        return SEND_LOST;

    struct fault *damage = fault_strike(hca, FAULT_CORRUPT, &subject);
    if (damage && damage->rule.good_crc && payload->length > 0)
        return send_flipped(route, packet, payload, &subject, damage);
    return send_now_or_later(route, packet, payload, &subject, damage && !damage->rule.good_crc);
}

/* A packet that finds no room will come again, and must count only then. */
enum send_result route_send_faulty(struct route *route, const struct packet *packet,
                                   const struct buffer *payload)
{
    struct faults *faults = route->ib->hca->faults;
    struct fault_tally before[FAULT_MAX_RULES];
    uint32_t count = faults->count;
    for (uint32_t i = 0; i < count; i++)
        before[i] = faults->list[i].tally;
    enum send_result result = treat(route, packet, payload);
    for (uint32_t i = 0; result == SEND_BLOCKED && i < count; i++)
        faults->list[i].tally = before[i];
    return result;
}

void ib_forget_delayed(struct ib_transport *ib)
{
    list_for_each (struct delayed_packet, held, &ib->delayed.packets, link)
        free(held);
    list_init(&ib->delayed.packets);
    ib->delayed.count = 0;
}
