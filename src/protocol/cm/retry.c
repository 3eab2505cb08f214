/* Sending, sending again, giving up, and timewait. */
#include "protocol/cm/connection.h"

#include "base/cause.h"
#include "wire/packet.h"

/* The time allowed in all is Linux's, but retries start sooner than its 4 s, so that a lost packet
 * or a full backlog costs little. */
#define FIRST_INTERVAL   (100 * MILLISECOND)
#define LONGEST_INTERVAL (2 * SECOND)
#define WARN_AFTER       (3 * SECOND)

/* Programs such as perftest start to listen and to connect at the same moment. On hardware the
 * listener wins, because making a QP takes milliseconds there. Here it has to be waited for. */
#define LISTENER_GRACE (250 * MILLISECOND)

/* The peer names the ACK timeout, and must not make us keep its connection for hours. */
#define LONGEST_TIMEWAIT 20

static uint64_t time_now(const struct cm_connection *connection)
{
    return connection->cm->environment->now(connection->cm);
}

struct cm_message cm_compose(const struct cm_connection *connection, enum cm_kind kind)
{
    return (struct cm_message){
        .kind = kind,
        .transaction_id = connection->transaction_id,
        .local_id = connection->local_id,
        .remote_id = connection->remote_id,
    };
}

struct cm_message cm_compose_answer(const struct cm_message *message, enum cm_kind kind)
{
    return (struct cm_message){
        .kind = kind,
        .transaction_id = message->transaction_id,
        .local_id = message->remote_id,
        .remote_id = message->local_id,
        .service_id = message->service_id,
        .subject = message->kind == CM_REQ   ? CM_SUBJECT_REQ
                   : message->kind == CM_REP ? CM_SUBJECT_REP
                                             : CM_SUBJECT_OTHER,
    };
}

void cm_send_stateless(struct cm *cm, const struct cm_route *route,
                       const struct cm_message *message)
{
    struct cm_route copy = *route;
    cm->environment->send(cm, &copy, message);
}

void cm_resend(struct cm_connection *connection)
{
    connection->cm->environment->send(connection->cm, &connection->route, &connection->last_sent);
}

void cm_send(struct cm_connection *connection, const struct cm_message *message)
{
    connection->last_sent = *message;
    cm_resend(connection);
}

static void schedule_retry(struct cm_connection *connection, uint64_t now)
{
    timer_start(connection->cm->timers, &connection->timer,
                min_u64(now + connection->interval, connection->deadline));
    connection->interval = min_u64(2 * connection->interval, LONGEST_INTERVAL);
}

void cm_send_until_answered(struct cm_connection *connection, enum cm_state state,
                            const struct cm_message *message)
{
    /* Silence on the same host means a process stopped in a debugger. */
    bool patient = (connection->cm->patient ||
                    (connection->route.same_host && !connection->route.crosses_switch)) &&
                   state != CM_DREQ_SENT;
    uint64_t now = time_now(connection);
    connection->state = state;
    connection->acknowledged = connection->warned = false;
    connection->first_sent = now;
    connection->interval = FIRST_INTERVAL;
    connection->deadline =
        patient ? NEVER : now + (CM_MAX_RETRIES + 1) * timeout_duration(CM_RESPONSE_TIMEOUT);
    schedule_retry(connection, now);
    cm_send(connection, message);
}

void cm_stop_retries(struct cm_connection *connection, enum cm_state state)
{
    connection->state = state;
    timer_stop(connection->cm->timers, &connection->timer);
}

bool cm_wait_for_listener(struct cm_connection *connection)
{
    uint64_t waited = time_now(connection) - connection->first_sent;
    if (waited >= LISTENER_GRACE)
        return false;
    /* Few tries, because a host sends only six ICMP errors in a burst. */
    connection->route.node = 0;
    timer_start(connection->cm->timers, &connection->timer,
                connection->first_sent +
                    min_u64(max_u64(5 * waited, LISTENER_GRACE / 25), LISTENER_GRACE));
    return true;
}

void cm_send_mra(struct cm_connection *connection, enum cm_subject subject)
{
    struct cm_message mra = cm_compose(connection, CM_MRA);
    mra.subject = (uint8_t)subject;
    mra.service_timeout = CM_SERVICE_TIMEOUT;
    cm_send(connection, &mra);
}

/* Retries go on, because they are how a peer's death on another host comes to light. */
void cm_on_mra(struct cm_connection *connection, const struct cm_message *mra)
{
    bool expected = (connection->state == CM_REQ_SENT && mra->subject == CM_SUBJECT_REQ) ||
                    (connection->state == CM_REP_SENT && mra->subject == CM_SUBJECT_REP);
    if (!expected || connection->acknowledged)
        return;
    uint64_t allowed = (CM_MAX_RETRIES + 1) * timeout_duration(mra->service_timeout);
    connection->acknowledged = true;
    connection->interval = LONGEST_INTERVAL;
    connection->deadline = max_u64(connection->deadline, time_now(connection) + allowed);
}

void cm_enter_timewait(struct cm_connection *connection)
{
    uint8_t exponent = (uint8_t)min_u32(connection->ack_timeout, LONGEST_TIMEWAIT);
    connection->state = CM_TIMEWAIT;
    cm_peer_unwatch(connection);
    cm_forget_remote_qp(connection);
    timer_start(connection->cm->timers, &connection->timer,
                time_now(connection) + timeout_duration(exponent));
}

static void warn_of_silence(struct cm_connection *connection, uint64_t now)
{
    if (connection->warned || connection->acknowledged || connection->state == CM_DREQ_SENT ||
        now - connection->first_sent < WARN_AFTER)
        return;
    connection->warned = true;
    cause_set("the %s has had no answer for %u s, and is still being repeated",
              cm_kind_name(connection->last_sent.kind), (unsigned)(WARN_AFTER / SECOND));
    connection->cm->environment->explain_silence(connection->cm, &connection->route);
    connection->cm->environment->warn(connection->cm, &connection->route);
}

void cm_timer_fired(struct timer *timer, uint64_t now)
{
    struct cm_connection *connection = container_of(timer, struct cm_connection, timer);
    if (connection->state == CM_TIMEWAIT) {
        if (connection->disconnected)
            cm_report(connection, &(struct cm_event){.type = RDMA_CM_EVENT_TIMEWAIT_EXIT});
        cm_connection_free(connection);
    } else if (now >= connection->deadline) {
        cm_on_timeout(connection);
    } else {
        warn_of_silence(connection, now);
        schedule_retry(connection, now);
        cm_resend(connection);
    }
}
