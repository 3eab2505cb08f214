/* Finds and repairs losses well before a QP's own timeout, and spends none of its retries on that.
 * Only silence spends them, and only silence that a queue or a busy peer does not explain. */
#include "core/observe.h"
#include "protocol/ib/connection.h"

/* The least silence before a probe. A path that has been losing packets gets the short one. On any
 * other, a silence nearly always means that the peer is waiting for a core. */
#define LOSSY_PROBE_DELAY (50 * MICROSECOND)
#define CLEAN_PROBE_DELAY (10 * MILLISECOND)
#define LOSS_MEMORY       SECOND
#define MOST_BACKOFF      16U
/* Backing off stops here, or at a few round trips if that is more. */
#define LONGEST_PROBE_DELAY (250 * MILLISECOND)
/* The alarm wakes another thread, which costs too much to do more often. */
#define ALARM_DELAY MILLISECOND
/* A try lasts at least timeout 16, which is also the floor of ConnectX adapters, unless something
 * shows that the packet is lost. A peer is a process, and may have to wait that long for a core. */
#define SHORTEST_BLIND_TRY (UINT64_C(4096) << 16)
/* Other traffic can keep this host's queues from ever emptying, so they excuse only so much. */
#define LONGEST_QUEUE (10 * SECOND)

static uint64_t now_of(const struct connection *connection)
{
    return hca_now(connection->qp->hca);
}

/* The longest that an answer usually takes. */
static uint64_t usual_wait(const struct path_window *path)
{
    return path->round_trip + max_u64(4 * path->deviation, path->round_trip);
}

static bool is_overtaken(const struct flight *flight)
{
    return flight->path->heard.sent_at > flight->awaited_at;
}

static bool is_unreachable(const struct connection *connection)
{
    struct link *link = connection->route.link;
    return link->ops->is_unreachable && link->ops->is_unreachable(link, &connection->qp->path);
}

/* When the QP last had a reason to think that its answer is coming. While answers arrive to
 * packets that left before its own, on its path or anywhere on the link, its own are in a queue. */
static uint64_t last_hope(const struct flight *flight)
{
    const struct answers_heard *anywhere = &flight->path->congestion->heard;
    uint64_t hope = flight->quiet_since;
    if (!is_overtaken(flight))
        hope = max_u64(hope, flight->path->heard.at);
    if (anywhere->sent_at <= flight->awaited_at)
        hope = max_u64(hope, anywhere->at);
    return hope;
}

static uint64_t probe_deadline(const struct connection *connection)
{
    const struct flight *flight = &connection->flight;
    const struct path_window *path = flight->path;
    uint64_t since = max_u64(last_hope(flight), flight->probed_at);
    uint32_t backoff = flight->probes;
    /* Packets that may all be in one queue share one probe, or probes would fill that queue.
     * It goes to the QP that has had the fewest, whose deadline is nanoseconds earlier. */
    if (!is_overtaken(flight)) {
        since = max_u64(since, path->probed_at) + flight->probes;
        backoff = max_u32(backoff, path->backoff);
    }
    bool lossy = path->lost_at && path->round_trip && since < path->lost_at + LOSS_MEMORY;
    uint64_t delay = max_u64(usual_wait(path), lossy ? LOSSY_PROBE_DELAY : CLEAN_PROBE_DELAY);
    return since + min_u64(delay << min_u32(backoff, MOST_BACKOFF),
                           max_u64(LONGEST_PROBE_DELAY, 4 * delay));
}

void recovery_set_alarm(struct congestion *congestion, uint64_t deadline)
{
    struct timer *alarm = &congestion->alarm;
    if (alarm->running && alarm->deadline <= deadline)
        return;
    deadline = max_u64(deadline, hca_now(congestion->hca) + ALARM_DELAY);
    deadline = max_u64(deadline, congestion->engine->loop.dozing_until);
    if (!alarm->running || deadline < alarm->deadline)
        timer_start(&congestion->engine->timers, alarm, deadline);
}

/* Whether QPs wait for a peer that is not known to answer quickly. */
static bool is_backlogged(const struct path_window *path)
{
    return path->silent || (!list_is_empty(&path->line) &&
                            (path->round_trip == 0 || path->round_trip > SLOW_ROUND_TRIP));
}

/* The timer is not put off at each answer: it looks at the deadline again when it fires. */
static void await_probe(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    uint64_t deadline = probe_deadline(connection);
    connection->qp->engine->loop.answer_due = is_backlogged(flight->path) ? deadline : 0;
    if (flight->probe.running && flight->probe.deadline <= deadline)
        return;
    timer_start(&flight->path->congestion->probes, &flight->probe, deadline);
    recovery_set_alarm(flight->path->congestion, deadline);
}

static void run_probes(struct congestion *congestion, uint64_t now)
{
    timers_run(&congestion->probes, now);
    ib_serve(congestion->link);
}

void recovery_alarm(struct timer *timer, uint64_t now)
{
    struct congestion *congestion = container_of(timer, struct congestion, alarm);
    run_probes(congestion, now);
    if (congestion->probes.first)
        recovery_set_alarm(congestion, timers_deadline(&congestion->probes));
}

void congestion_poll(struct congestion *congestion)
{
    if (!congestion->probes.first)
        return;
    uint64_t now = hca_now(congestion->hca);
    if (timers_deadline(&congestion->probes) <= now)
        run_probes(congestion, now);
}

static bool has_packets_out(const struct connection *connection)
{
    return connection_is_awaiting(connection) && connection_outstanding(connection) > 0;
}

void recovery_note_sent(struct connection *connection, uint32_t first)
{
    struct flight *flight = &connection->flight;
    flight->sent_at = now_of(connection);
    bool alone = first == connection->unacknowledged;
    if (alone)
        flight->awaited_at = flight->quiet_since = flight->sent_at;
    if (alone || !flight->timed_at) {
        flight->timed_at = flight->sent_at;
        flight->timed_psn = psn_add(connection->next, PSN_MASK);
        flight->ambiguous = connection->next != connection->highest || connection->retrying;
    }
    await_probe(connection);
}

static void measure(struct path_window *path, uint64_t sample)
{
    uint64_t error = max_u64(sample, path->round_trip) - min_u64(sample, path->round_trip);
    path->deviation = path->round_trip ? (3 * path->deviation + error) / 4 : sample / 2;
    path->round_trip = max_u64(path->round_trip ? (7 * path->round_trip + sample) / 8 : sample, 1);
    path->backoff = 0;
}

static void hear(struct answers_heard *heard, uint64_t now, uint64_t sent_at)
{
    heard->at = now;
    heard->sent_at = max_u64(heard->sent_at, sent_at);
}

static void note_progress(struct connection *connection, uint32_t packets)
{
    struct flight *flight = &connection->flight;
    uint64_t now = now_of(connection), answered = 0;
    if (flight->timed_at && psn_distance(connection->unacknowledged, flight->timed_psn) > 0) {
        if (!flight->ambiguous)
            measure(flight->path, now - flight->timed_at);
        answered = flight->timed_at;
        flight->timed_at = 0;
    }
    hear(&flight->path->heard, now, answered);
    hear(&flight->path->congestion->heard, now, answered);
    flight->awaited_at = flight->sent_at;
    flight->quiet_since = now;
    flight->probes = flight->path->probes = 0;
    flight->written_off = false;
    congestion_grow(connection, packets);
}

void recovery_note_echo(struct connection *connection, const struct packet *answer)
{
    struct path_window *path = connection->flight.path;
    int32_t age = psn_distance(connection->unacknowledged, answer->psn);
    if ((answer->syndrome & SYNDROME_KIND) == SYNDROME_ACK && age > 0 &&
        (uint32_t)age <= connection->route.window)
        path->heard.at = now_of(connection);
}

/* Whether a loss at the oldest PSN is the first of its window. */
static bool is_new_loss(const struct connection *connection)
{
    const struct flight *flight = &connection->flight;
    return !flight->repairing ||
           psn_distance(connection->unacknowledged, flight->shrunk_horizon) >= 0;
}

static void note_loss(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    flight->probed_at = now_of(connection);
    flight->path->backoff = 0; /* The silence was no sign of a longer round trip. */
    if (is_new_loss(connection)) {
        congestion_shrink(flight->path, flight->probed_at);
        flight->shrunk_horizon = connection->next;
    }
    flight->ambiguous = connection->retrying = true;
}

/* A NAK names only the first packet that is missing. So a repair starts with few, and sends more
 * each time that the next one turns out to be missing too. That finds the length of a gap in a few
 * round trips, and against a peer that keeps nothing it becomes plain go-back-N. */
static void start_repair(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    struct path_window *path = flight->path;
    bool same_gap = flight->repairing && flight->repair_end == connection->unacknowledged;
    note_loss(connection);
    path->repair_run = same_gap ? min_u32(4 * path->repair_run, connection->route.window)
                                : max_u32(path->repair_run / 2, 1);
    uint32_t run = min_u32(path->repair_run, path->window);
    /* The answers to READs and atomics must come in order, so all of those are asked for again. */
    if (connection->asked > 0 || connection_outstanding(connection) == 0) {
        completer_go_back(connection);
        return;
    }
    observe_retry(connection->qp, false);
    flight->repairing = true;
    flight->repair_next = connection->unacknowledged;
    flight->repair_end =
        psn_add(flight->repair_next, min_u32(run, connection_outstanding(connection)));
    flight->repair_horizon = connection->next;
    connection_wait(connection, connection->route.link);
}

bool recovery_repair(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    if (psn_distance(flight->repair_next, connection->unacknowledged) < 0)
        flight->repair_next = connection->unacknowledged;
    while (psn_distance(flight->repair_end, flight->repair_next) > 0) {
        uint32_t after = psn_add(flight->repair_next, 1);
        enum send_result result =
            requester_resend(connection, flight->repair_next, after == flight->repair_end);
        if (result == SEND_BLOCKED)
            connection_wait(connection, connection->route.link);
        else if (result == SEND_FAULT)
            completer_go_back(connection); /* The request then fails in its turn. */
        if (result == SEND_BLOCKED || result == SEND_FAULT)
            return false;
        flight->repair_next = after;
    }
    return true;
}

void recovery_take_nak(struct connection *connection)
{
    if (!connection->retrying)
        start_repair(connection);
}

void recovery_take_stray(struct connection *connection, uint32_t psn)
{
    /* Every answer after a gap shows it again. One that starts over shows that the first answer to
     * be asked for again has been lost as well. */
    bool again = psn_distance(psn, connection->flight.stray_psn) < 0;
    connection->flight.stray_psn = psn;
    if (connection->paused || (connection->retrying && !again))
        return;
    note_loss(connection);
    completer_go_back(connection);
}

/* Whether a response ends where no READ that we asked for in the usual way would. */
static bool answers_probe(const struct connection *connection, const struct packet *answer)
{
    const struct qp *qp = connection->qp;
    if (answer->fragment.operation != OPERATION_READ_RESPONSE ||
        !(answer->fragment.flags & FRAGMENT_LAST))
        return false;
    const struct request *read = requester_oldest(qp);
    uint32_t offset = ((connection->unacknowledged - read->first_psn) & PSN_MASK) * qp->mtu;
    return offset % read_part(connection) != 0;
}

void recovery_note_answer(struct connection *connection, const struct packet *answer,
                          uint32_t before)
{
    struct flight *flight = &connection->flight;
    uint32_t reached = connection->unacknowledged;
    if (reached != before)
        note_progress(connection, (uint32_t)psn_distance(reached, before));
    if (flight->repairing && psn_distance(reached, flight->repair_horizon) >= 0)
        flight->repairing = false;
    if (reached != before && has_packets_out(connection) && !connection->retrying) {
        /* What left before a repair and is not acknowledged with it has been lost (RFC 6582). */
        bool partial = flight->repairing && psn_distance(reached, flight->repair_end) >= 0;
        if (partial || answers_probe(connection, answer))
            start_repair(connection);
    }
    congestion_update(connection);
    /* Whoever took the answer serves the link only if something waits there. */
    if (list_is_linked(&flight->path->in_ready))
        connection_wait(connection, connection->route.link);
    if (has_packets_out(connection))
        await_probe(connection);
    else if (flight->path->rest.running)
        connection->qp->engine->loop.answer_due = flight->path->rest.deadline;
    else if (list_is_empty(&flight->path->line))
        connection->qp->engine->loop.answer_due = 0;
}

/* The newest packet makes the peer report a lost tail. The oldest is for a peer that has sent its
 * one NAK already, when that or the repair was lost. */
void recovery_probe(struct connection *connection, uint64_t now)
{
    struct flight *flight = &connection->flight;
    struct path_window *path = flight->path;
    uint32_t oldest = connection->unacknowledged, newest = psn_add(connection->next, PSN_MASK);
    flight->probed_at = now;
    flight->ambiguous = true;
    bool overtaken = is_overtaken(flight);
    if (++flight->probes > 1 || (!overtaken && path->probes > 0))
        congestion_write_off(connection, !overtaken);
    if (!overtaken) {
        path->probed_at = now;
        path->backoff = max_u32(path->backoff, ++path->probes);
    }
    const struct request *request = requester_find(connection, oldest);
    bool one_read = request_fetches(request) && request == requester_find(connection, newest);
    connection->retrying = false;
    if (requester_resend(connection, oldest, true) == SEND_FAULT)
        completer_go_back(connection);
    else if (newest != oldest && !one_read && !is_unreachable(connection))
        requester_resend(connection, newest, true);
}

/* If the packets may not even have left this host, the silence has yet to begin. */
static void allow_for_own_queue(struct connection *connection, uint64_t now)
{
    struct flight *flight = &connection->flight;
    struct link *link = connection->route.link;
    if (link->congestion->heard.sent_at <= flight->awaited_at &&
        now < flight->awaited_at + LONGEST_QUEUE && link->ops->is_slow &&
        link->ops->is_slow(link, &connection->route))
        flight->quiet_since = now;
}

void recovery_probe_due(struct timer *timer, uint64_t now)
{
    struct connection *connection = container_of(timer, struct connection, flight.probe);
    if (!has_packets_out(connection))
        return;
    /* A host sends only a few ICMP errors each second, and connection managers need theirs. */
    if (is_unreachable(connection) && connection->qp->attr.timeout) {
        congestion_write_off(connection, !is_overtaken(&connection->flight));
        return;
    }
    if (probe_deadline(connection) <= now)
        allow_for_own_queue(connection, now);
    if (probe_deadline(connection) <= now)
        recovery_probe(connection, now);
    await_probe(connection);
}

/* A shorter try would not count while the peer is overrun, and would only wake a thread. */
uint64_t recovery_period(const struct connection *connection, uint64_t period)
{
    return connection->flight.path->burst ? max_u64(period, SHORTEST_BLIND_TRY) : period;
}

bool recovery_timeout_counts(struct connection *connection, uint64_t now)
{
    struct flight *flight = &connection->flight;
    const struct path_window *path = flight->path;
    const struct qp *qp = connection->qp;
    if (connection_outstanding(connection) == 0)
        return false; /* It is waiting for its turn. */
    /* While either end is being overrun, packets are lost between QPs that are well. */
    uint64_t since = max_u64(path->warned_at, path->congestion->overrun_at);
    bool lost = is_overtaken(flight) || qp->peer_cause || is_unreachable(connection);
    if (!lost) {
        allow_for_own_queue(connection, now);
        since = max_u64(since, max_u64(last_hope(flight), flight->tried_at));
    }
    if (now < since + max_u64(SHORTEST_BLIND_TRY, usual_wait(path)) ||
        now < max_u64(flight->quiet_since, flight->tried_at) + usual_wait(path))
        return false;
    flight->tried_at = now;
    return true;
}
