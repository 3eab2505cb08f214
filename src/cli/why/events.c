/* Events that are not read or not acknowledged, and connections that are half made. */
#include "cli/why/analysis.h"
#include "diagnostics/status.h"
#include "os/address.h"

struct place {
    char text[INET6_ADDRSTRLEN + 16];
};

static struct place place_of(const struct cm_address *address)
{
    struct place place;
    snprintf(place.text, sizeof(place.text), "%s port %u", address_format(&address->ip).text,
             address->port);
    return place;
}

static bool stays_unread(const struct patient *patient, const struct fact *fact)
{
    const struct fact *before = fact_before(patient, fact);
    return fact->unread > 0 && before && before->unread > 0;
}

/* Whether an unread event can be what a process is missing, and not just what it has no use for. */
static enum reason_kind weight_of(const struct patient *patient, bool matters)
{
    return matters && !patient->busy ? REASON_EVENT_UNREAD : REASON_ASIDE;
}

static bool is_failure(enum ibv_event_type type)
{
    return type <= IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_DEVICE_FATAL ||
           type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_SRQ_ERR ||
           type == IBV_EVENT_SRQ_LIMIT_REACHED;
}

static void examine_channel(struct patient *patient, const struct fact *channel)
{
    uint32_t count = channel->unread;
    if (!stays_unread(patient, channel))
        return;
    if (channel->events.kind == MAILBOX_ASYNCHRONOUS)
        blame(patient, weight_of(patient, is_failure(channel->events.first_event)),
              "%u asynchronous event%s, from %s on, %s not been read with ibv_get_async_event",
              count, plural(count), event_name(channel->events.first_event),
              count == 1 ? "has" : "have");
    else if (channel->events.kind != MAILBOX_CONNECTIONS)
        blame(patient, weight_of(patient, !patient->polls),
              "descriptor %d has %u unread %s%s, and no thread waits on it", channel->channel,
              count, channel->events.kind == MAILBOX_MADS ? "MAD" : "completion event",
              plural(count));
}

static void examine_connecting(const struct analysis *analysis, struct patient *patient,
                               const struct fact *id)
{
    const struct fact *other;
    const struct patient *peer = peer_of_identifier(analysis, patient, id, &other);
    const struct place remote = place_of(&id->id.remote);
    bool disconnects = id->id.phase == PHASE_DISCONNECTING;
    if (id->id.phase == PHASE_ACCEPTED)
        cause_set("the connection from %s was accepted, and is not established yet", remote.text);
    else
        cause_set("%s %s has had no answer",
                  disconnects ? "rdma_disconnect from" : "rdma_connect to", remote.text);
    if (!peer) {
        blame(patient, REASON_CONNECTING, "%s", cause_text());
        return;
    }
    depend(analysis, patient, peer, DEPENDS_ON_IT);
    blame(patient, REASON_CONNECTING, "%s: %s %s", cause_text(),
          peer == patient ? "the same process" : peer->name,
          other->unread > 0 ? "has not read its event"
          : disconnects     ? "has neither disconnected nor destroyed its identifier"
          : other->id.phase == PHASE_REQUESTED ? "has neither accepted nor rejected it"
          : other->id.phase == PHASE_RESPONDED ? "has not called rdma_establish"
                                               : peer->doing);
}

static void examine_identifier(const struct analysis *analysis, struct patient *patient,
                               const struct fact *id)
{
    const struct fact *before = fact_before(patient, id);
    const struct place remote = place_of(&id->id.remote);
    bool listens = id->id.phase == PHASE_LISTENING;
    if (stays_unread(patient, id))
        blame(patient, weight_of(patient, id->id.first_unread != RDMA_CM_EVENT_TIMEWAIT_EXIT),
              "%s for %s has not been read with rdma_get_cm_event",
              cm_event_name(id->id.first_unread),
              listens ? place_of(&id->id.local).text : remote.text);
    else if (!before || before->id.phase != id->id.phase)
        return;
    else if (id->id.phase == PHASE_REQUESTED)
        blame(patient, REASON_NOT_ACCEPTED,
              "the request from %s was read, and has had neither rdma_accept nor rdma_reject",
              remote.text);
    else if (id->id.phase == PHASE_RESPONDED)
        blame(patient, REASON_NOT_ESTABLISHED,
              "%s has accepted; an identifier with no QP of its own now needs rdma_establish",
              remote.text);
    else if (id->id.phase == PHASE_REQUESTING || id->id.phase == PHASE_ACCEPTED ||
             id->id.phase == PHASE_DISCONNECTING)
        examine_connecting(analysis, patient, id);
    else if (id->id.phase == PHASE_RESOLVING)
        blame(patient, REASON_CONNECTING, "rdma_resolve_addr has had no answer from %s",
              address_format(&id->id.remote.ip).text);
}

/* What could end a wait on a channel of rdma_cm. */
static void examine_wait(struct patient *patient, int32_t channel)
{
    const struct fact *idle = NULL, *listener = NULL, *connected = NULL;
    for_each_fact(id, patient->process->now, FACT_IDENTIFIER)
    {
        if (id->channel != channel)
            continue;
        if (id->id.phase == PHASE_LISTENING)
            listener = id;
        else if (id->id.phase == PHASE_CONNECTED)
            connected = id;
        else if (id->id.phase != PHASE_IDLE)
            return;
        else if (!idle || id->id.last_event >= 0)
            idle = id;
    }
    /* A process that is ready for messages often has a thread that only watches for trouble. */
    enum reason_kind none_due =
        idle && !patient->reasons[REASON_AWAITS_MESSAGE].count ? REASON_NO_EVENT_DUE : REASON_ASIDE;
    if (connected)
        blame(patient, REASON_AWAITS_CONNECTION,
              "the connection with %s is established, and has no event until an end disconnects",
              place_of(&connected->id.remote).text);
    else if (listener)
        blame(patient, REASON_AWAITS_CONNECTION, "it listens on %s, and no request has come",
              place_of(&listener->id.local).text);
    else if (idle && idle->id.last_event >= 0)
        blame(patient, none_due,
              "no event of rdma_cm is due: the last for %s was %s, and no step is under way",
              place_of(&idle->id.remote).text, cm_event_name(idle->id.last_event));
    else
        blame(patient, none_due,
              "no event of rdma_cm is due: nothing on its channel listens, resolves or connects");
}

void examine_events(const struct analysis *analysis, struct patient *patient)
{
    const struct snapshot *now = patient->process->now;
    for_each_fact(receipts, now, FACT_RECEIPTS) if (receipts->receipts.blocks || !patient->busy)
        blame(patient, receipts->receipts.blocks ? REASON_UNACKNOWLEDGED : REASON_ASIDE, "%s",
              receipts->text);
    for_each_fact(id, now, FACT_IDENTIFIER) examine_identifier(analysis, patient, id);
    for_each_fact(channel, now, FACT_CHANNEL)
    {
        examine_channel(patient, channel);
        if (channel->events.kind == MAILBOX_CONNECTIONS && !patient->busy &&
            channel->events.wait != CHANNEL_UNWATCHED)
            examine_wait(patient, channel->channel);
    }
}
