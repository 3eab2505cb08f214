/* A DC target: finding the responder for each request, and keeping their number bounded. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/dc.h"
#include "diagnostics/explain.h"
#include "protocol/ib/dc.h"
#include "wire/path.h"

#define BUCKETS 1024
#define TICK    SECOND

/* What a target keeps for one initiator. */
struct dc_responder {
    struct list in_bucket, by_age, holding;
    uint64_t heard_at;
    /* Counted in ticks, so that a time in which this process was stopped is no silence. */
    uint64_t silence;
    struct connection connection;
    struct qp qp;
};

struct dc_responders {
    uint32_t count;
    uint64_t forgotten_until; /* No responder that was forgotten had heard anything after this. */
    struct qp *target;
    struct list holding; /* Those that have lately had a receive for an unfinished message. */
    struct timer tick;   /* Runs while there are any. */
    struct list by_age;  /* The one that has been idle the longest comes first. */
    struct list buckets[BUCKETS];
};

static struct list *bucket_for(struct dc_responders *responders, const struct dc_header *header)
{
    return &responders->buckets[header->incarnation % BUCKETS];
}

static struct dc_responder *find(struct dc_responders *responders, const struct packet *packet)
{
    const struct list *bucket = bucket_for(responders, &packet->dc);
    list_for_each (struct dc_responder, responder, bucket, in_bucket)
        if (responder->connection.dc.incarnation == packet->dc.incarnation &&
            responder->qp.attr.dest_qp_num == packet->dc.initiator &&
            path_answers(&responder->qp.path, packet->path))
            return responder;
    return NULL;
}

static void start(struct dc_responder *responder, const struct connection *target,
                  const struct packet *packet)
{
    const struct dc_header *header = &packet->dc;
    dc_responder_start(&responder->qp, target->qp, packet->path, header->initiator,
                       header->oldest_psn);
    connection_start(&responder->connection, &responder->qp, target->ib);
    responder->connection.dc =
        (struct dc_header){.incarnation = header->incarnation, .run = header->run};
}

static void stop(struct dc_responder *responder)
{
    connection_stop(&responder->connection);
    dc_responder_enter(&responder->qp);
    dc_responder_stop(&responder->qp);
    dc_responder_leave(&responder->qp);
}

static void forget(struct dc_responders *responders, struct dc_responder *responder)
{
    stop(responder);
    responders->forgotten_until = responder->heard_at;
    responders->count--;
    list_remove(&responder->holding);
    list_remove(&responder->in_bucket);
    list_remove(&responder->by_age);
    free(responder);
}

void dc_forget_initiators(struct connection *connection, bool settle)
{
    struct dc_responders *responders = connection->dc_responders;
    if (!responders)
        return;
    list_for_each (struct dc_responder, responder, &responders->by_age, by_age) {
        if (settle)
            connection_settle(&responder->connection);
        forget(responders, responder);
    }
    timer_stop(&responders->target->engine->timers, &responders->tick);
    free(responders);
    connection->dc_responders = NULL;
}

static bool make_room(struct dc_responders *responders, uint64_t now)
{
    if (responders->count < DC_MOST_INITIATORS)
        return true;
    struct dc_responder *idlest =
        container_of(responders->by_age.next, struct dc_responder, by_age);
    if (now - idlest->heard_at < DC_PACKET_LIFETIME)
        return false;
    forget(responders, idlest);
    return true;
}

/* Has an initiator for which there is no responder come back later, as if for a receive. */
static COLD void put_off(const struct connection *target, const struct packet *request)
{
    struct dc_responder passing;
    start(&passing, target, request);
    struct connection *connection = &passing.connection;
    connection_find_route(connection);
    connection->nak_owed = SYNDROME_RNR | target->qp->attr.min_rnr_timer;
    connection->nak_psn = request->dc.oldest_psn;
    cause_set("DC target %#x in pid %d has no room for more than its %u initiators",
              target->qp->number, getpid(), target->dc_responders->count);
    ib_notify(target->ib, request);
    connection_settle(connection);
    stop(&passing);
}

static bool may_have_been_executed(const struct dc_responders *responders,
                                   const struct dc_header *header, uint64_t now)
{
    return responders->forgotten_until &&
           (header->age >= DC_AGE_UNKNOWN ||
            now - responders->forgotten_until <
                (DC_AGE_UNIT << header->age) + DC_PACKET_LIFETIME / 2);
}

/* Sets `result` to NULL if the initiator has been put off. False: the request is dropped. */
static COLD bool admit(const struct connection *target, const struct packet *packet, uint64_t now,
                       struct dc_responder **result)
{
    struct dc_responders *responders = target->dc_responders;
    if (may_have_been_executed(responders, &packet->dc, now)) {
        cause_set("DC target %#x in pid %d has had more than %u initiators since the request was "
                  "first sent, and cannot tell whether it has executed it",
                  target->qp->number, getpid(), DC_MOST_INITIATORS);
        return false;
    }
    *result = make_room(responders, now) ? calloc(1, sizeof(**result)) : NULL;
    if (!*result) {
        put_off(target, packet);
        return true;
    }
    start(*result, target, packet);
    list_append(bucket_for(responders, &packet->dc), &(*result)->in_bucket);
    responders->count++;
    return true;
}

/* An initiator that has gone in the middle of a message must not keep a receive for ever. */
static void reclaim_receives(struct timer *timer, uint64_t now)
{
    struct dc_responders *responders = container_of(timer, struct dc_responders, tick);
    struct qp *target = responders->target;
    bool wanted = receive_queue_is_empty(&target->init.srq->queue);
    list_for_each (struct dc_responder, responder, &responders->holding, holding) {
        responder->silence += TICK;
        if (!responder->qp.inbound.has_receive) {
            list_remove(&responder->holding);
        } else if (wanted && responder->silence > DC_ABANDONED_AFTER) {
            cause_set("QP %#x fell silent in the middle of it", responder->qp.attr.dest_qp_num);
            explain("DC target %#x gave up on a message, and has its receive back", target->number);
            stop(responder);
        }
    }
    if (!list_is_empty(&responders->holding))
        timer_start(&target->engine->timers, timer, now + TICK);
}

static struct dc_responders *responders_of(struct connection *target)
{
    if (likely(target->dc_responders))
        return target->dc_responders;
    struct dc_responders *responders = calloc(1, sizeof(*responders));
    if (!responders)
        return NULL;
    responders->target = target->qp;
    responders->tick.fire = reclaim_receives;
    list_init(&responders->holding);
    list_init(&responders->by_age);
    for (size_t i = 0; i < BUCKETS; i++)
        list_init(&responders->buckets[i]);
    return target->dc_responders = responders;
}

static bool check_request(const struct qp *target, const struct packet *packet)
{
    struct path back = packet->path ? path_reverse(packet->path) : (struct path){0};
    if (unlikely(!packet->path || path_is_multicast(&back) ||
                 packet->dc.initiator >= QPN_MULTICAST))
        cause_set("the request does not say where its answer is to go");
    else if (unlikely(packet->dc.key != target->init.dc_key))
        cause_set("the DC key %#" PRIx64 " is not that of target %#x in pid %d", packet->dc.key,
                  target->number, getpid());
    else
        return true;
    return false;
}

static void execute(struct dc_responders *responders, struct dc_responder *responder,
                    const struct packet *packet, uint64_t now)
{
    dc_responder_enter(&responder->qp);
    ib_take_reliable(&responder->connection, packet);
    dc_responder_leave(&responder->qp);
    responder->silence = 0;
    if (!responder->qp.inbound.has_receive || list_is_linked(&responder->holding))
        return;
    list_append(&responders->holding, &responder->holding);
    if (!responders->tick.running)
        timer_start(&responders->target->engine->timers, &responders->tick, now + TICK);
}

bool dc_take_request(struct connection *connection, const struct packet *packet)
{
    const struct qp *target = connection->qp;
    if (!check_request(target, packet))
        return false;
    struct dc_responders *responders = responders_of(connection);
    if (unlikely(!responders)) {
        cause_set("pid %d has no memory for a DC initiator", getpid());
        return false;
    }
    uint64_t now = hca_now(target->hca);
    struct dc_responder *responder = find(responders, packet);
    if (!responder || packet->dc.run > responder->connection.dc.run) {
        /* An earlier packet of the run is on its way, or will be sent again. */
        if (packet->dc.oldest_psn > PSN_MASK)
            return true;
        if (responder) {
            stop(responder);
            start(responder, connection, packet);
        } else if (!admit(connection, packet, now, &responder)) {
            return false;
        }
    }
    if (!responder || packet->dc.run < responder->connection.dc.run)
        return true;
    if (unlikely(responder->qp.state == IBV_QPS_ERR)) {
        /* The initiator has been told why, unless that was lost or it had fallen silent. */
        if (packet->psn != packet->dc.oldest_psn)
            return true;
        cause_set("DC target %#x in pid %d has refused this request, or given up waiting for the "
                  "rest of it",
                  target->number, getpid());
        return false;
    }
    responder->heard_at = now;
    list_remove(&responder->by_age);
    list_append(&responders->by_age, &responder->by_age);
    execute(responders, responder, packet, now);
    return true;
}
