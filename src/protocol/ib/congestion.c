/* The window of each path, and the turns that QPs take at it. The window follows TCP's rules
 * (RFC 5681): it grows with acknowledgements, and shrinks once for each round trip with a loss. */
#include <errno.h>
#include <stdlib.h>

#include "protocol/ib/connection.h"

#define INITIAL_WINDOW 16
/* Losses alone leave this much, so that later packets still reveal a gap without a probe. */
#define LOSSY_WINDOW          12
#define SILENT_WINDOW         2
#define NOTIFICATION_INTERVAL (50 * MILLISECOND)

/* Hundreds of senders can share one receiver's socket, which holds only a few packets for each. */
#define OVERRUN_WINDOW 2
#define OVERRUN_MEMORY SECOND
#define LONGEST_REST   (250 * MILLISECOND)

void congestion_init(struct congestion *congestion, struct link *link,
                     const struct ib_transport *ib)
{
    *congestion = (struct congestion){
        .link = link, .hca = ib->hca, .engine = ib->engine, .alarm.fire = recovery_alarm};
    list_init(&congestion->ready);
    for (size_t i = 0; i < PATH_BUCKETS; i++)
        list_init(&congestion->paths[i]);
    link->congestion = congestion;
}

void congestion_stop(struct congestion *congestion)
{
    timer_stop(&congestion->engine->timers, &congestion->alarm);
}

static struct path_window *find_path(struct congestion *congestion, const struct connection *user)
{
    const union ibv_gid *address = &user->qp->path.destination;
    uint32_t lane = lane_of(user->qp->attr.dest_qp_num);
    uint32_t hash = lane + lane / 16 + address->raw[15] + 7U * address->raw[14];
    struct list *bucket = &congestion->paths[hash % PATH_BUCKETS];
    list_for_each (struct path_window, path, bucket, in_bucket)
        if (path->lane == lane && gid_equal(&path->address, address))
            return path;
    struct path_window *path = malloc(sizeof(*path));
    if (!path)
        return NULL;
    *path = (struct path_window){.congestion = congestion,
                                 .address = *address,
                                 .lane = lane,
                                 .window = min_u32(INITIAL_WINDOW, user->route.window),
                                 .most = user->route.window,
                                 .threshold = user->route.window,
                                 .repair_run = 1};
    list_init(&path->members);
    list_init(&path->line);
    list_append(bucket, &path->in_bucket);
    return path;
}

int congestion_join(struct connection *connection)
{
    struct link *link = connection->route.link;
    if (!link || !link->congestion || connection->service == SERVICE_UC ||
        connection->service == SERVICE_UD)
        return 0;
    struct path_window *path = find_path(link->congestion, connection);
    if (!path)
        return refuse(ENOMEM, "there is no memory for the path to another peer");
    connection->flight = (struct flight){.path = path, .probe.fire = recovery_probe_due};
    list_append(&path->members, &connection->flight.in_members);
    return 0;
}

/* How many more packets the path takes now. */
static uint32_t room_in(const struct path_window *path)
{
    if (unlikely(path->burst) && !path->silent)
        return min_u32(path->burst_left, path->most - min_u32(path->used, path->most));
    return path->window - min_u32(path->used, path->window);
}

static void offer_room(struct path_window *path)
{
    if (room_in(path) > 0 && !list_is_empty(&path->line) && !list_is_linked(&path->in_ready))
        list_append(&path->congestion->ready, &path->in_ready);
}

/* Ends the bursts instead, once the peer has been well for a while. */
static void start_burst(struct path_window *path, uint64_t now)
{
    bool overrun = now - path->warned_at < OVERRUN_MEMORY && path->round_trip > SLOW_ROUND_TRIP;
    uint64_t saved = overrun ? path->window * LONGEST_REST / path->round_trip : 0;
    path->burst = path->burst_left =
        saved > path->window ? (uint32_t)min_u64(saved, path->most) : 0;
}

static void end_rest(struct timer *timer, uint64_t now)
{
    struct path_window *path = container_of(timer, struct path_window, rest);
    start_burst(path, now);
    offer_room(path);
}

/* The rest makes the rate one window for each round trip. */
static COLD void spend_burst(struct path_window *path, uint32_t packets)
{
    path->burst_left -= min_u32(path->burst_left, packets);
    if (path->burst_left > 0)
        return;
    struct congestion *congestion = path->congestion;
    uint64_t rest = min_u64(path->round_trip * path->burst / path->window, LONGEST_REST);
    path->rest.fire = end_rest;
    timer_start(&congestion->probes, &path->rest, hca_now(congestion->hca) + rest);
    recovery_set_alarm(congestion, path->rest.deadline);
}

static void charge(struct flight *flight, uint32_t packets)
{
    if (unlikely(flight->path->burst_left > 0) && packets > flight->charged)
        spend_burst(flight->path, packets - flight->charged);
    flight->path->used += packets - flight->charged;
    flight->charged = packets;
}

void congestion_halt(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    struct path_window *path = flight->path;
    if (!path)
        return;
    timer_stop(&path->congestion->probes, &flight->probe);
    list_remove(&flight->in_line);
    flight->repairing = false;
    charge(flight, 0);
    offer_room(path);
    /* There may be no answer on its way that would have the link served. */
    if (list_is_linked(&path->in_ready))
        recovery_set_alarm(path->congestion, 0);
}

void congestion_leave(struct connection *connection)
{
    struct path_window *path = connection->flight.path;
    if (!path)
        return;
    congestion_halt(connection);
    reorder_forget(connection);
    list_remove(&connection->flight.in_members);
    connection->flight = (struct flight){0};
    if (!list_is_empty(&path->members))
        return;
    list_remove(&path->in_ready);
    list_remove(&path->in_bucket);
    struct congestion *congestion = path->congestion;
    timer_stop(&congestion->probes, &path->rest);
    free(path);
    if (!congestion->probes.first && list_is_empty(&congestion->ready))
        congestion_stop(congestion);
}

void congestion_update(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    bool exempt = flight->written_off || !connection_is_awaiting(connection);
    uint32_t most = exempt ? 0 : flight->path->silent ? 1 : UINT32_MAX;
    charge(flight, min_u32(connection_outstanding(connection), most));
    offer_room(flight->path);
}

uint32_t congestion_room(struct connection *connection, uint32_t needed)
{
    struct flight *flight = &connection->flight;
    struct path_window *path = flight->path;
    /* After an RNR NAK, all that follows the first packet may be thrown away again. */
    bool single = path->silent || connection->rnr_retries > 0;
    if (flight->written_off || (single && connection_outstanding(connection) > 0))
        return 0;
    uint32_t room = room_in(path);
    bool fits = room >= (path->silent ? 1 : needed) || (room > 0 && path->used == 0);
    if (fits && (list_is_empty(&path->line) || path->served == connection))
        return single ? 1 : room;
    if (!list_is_linked(&flight->in_line))
        list_append(&path->line, &flight->in_line);
    return 0;
}

/* Returns false if the link itself has no room. */
static bool serve_line(struct path_window *path)
{
    while (room_in(path) > 0 && !list_is_empty(&path->line)) {
        struct list *first = list_pop(&path->line);
        struct connection *connection = container_of(first, struct connection, flight.in_line);
        uint32_t next = connection->next;
        path->served = connection;
        ib_send_requests(connection);
        path->served = NULL;
        bool blocked = path->congestion->blocked;
        if (list_is_linked(first) && connection->next == next) {
            /* It has had no turn yet, so it keeps its place. */
            list_remove(first);
            list_append(path->line.next, first);
            return !blocked;
        }
        if (blocked)
            return false;
    }
    return true;
}

void congestion_serve(struct congestion *congestion)
{
    congestion->blocked = false;
    for (struct list *node; !congestion->blocked && (node = list_pop(&congestion->ready));) {
        /* Until its turn is over it stands in a list of its own, so that it is not added again. */
        struct list turn;
        list_init(&turn);
        list_append(&turn, node);
        struct path_window *path = container_of(node, struct path_window, in_ready);
        bool whole_turn = serve_line(path);
        list_remove(node);
        if (!whole_turn)
            offer_room(path);
    }
}

void congestion_note_blocked(struct connection *connection)
{
    struct flight *flight = &connection->flight;
    flight->path->congestion->blocked = true;
    if (!list_is_linked(&flight->in_line))
        list_append(&flight->path->line, &flight->in_line);
    offer_room(flight->path);
}

void congestion_grow(struct connection *connection, uint32_t acknowledged)
{
    struct path_window *path = connection->flight.path;
    if (unlikely(path->silent)) {
        path->silent = false;
        path->window = SILENT_WINDOW;
    }
    if (unlikely(path->burst)) {
        /* By one for each burst, which stands for many round trips. */
        if ((path->credit += acknowledged) >= path->burst) {
            path->credit = 0;
            path->threshold = ++path->window;
        }
    } else if (path->window < path->threshold) {
        path->window = min_u32(path->window + acknowledged, path->threshold);
    } else if ((path->credit += acknowledged) >= path->window) {
        path->credit = 0;
        path->window++;
    }
    path->window = min_u32(path->window, path->most);
}

void congestion_shrink(struct path_window *path, uint64_t now)
{
    if (now - path->lost_at < path->round_trip)
        return;
    path->lost_at = now;
    path->threshold = max_u32(max_u32(path->window, path->threshold) * 3 / 4,
                              path->burst ? OVERRUN_WINDOW : LOSSY_WINDOW);
    path->window = min_u32(path->window, path->threshold);
}

void congestion_write_off(struct connection *connection, bool path_is_silent)
{
    struct flight *flight = &connection->flight;
    struct path_window *path = flight->path;
    if (flight->written_off)
        return;
    flight->written_off = true;
    /* Each QP that gets no answer lets three others try. So a QP whose peer alone has gone soon
     * finds itself overtaken, and a whole line of QPs to a dead host fails in a few rounds. */
    if (path_is_silent) {
        path->window = path->silent ? path->window + 2 : SILENT_WINDOW;
        path->silent = true;
    }
    congestion_update(connection);
}

/* Any QP of the path will do, as long as its peer still exists, so they take turns. */
static void notify(struct path_window *path)
{
    struct list *first = list_pop(&path->members);
    struct connection *connection = container_of(first, struct connection, flight.in_members);
    list_append(&path->members, first);
    if (!qp_can_receive(connection->qp) || connection->qp->port->state != IBV_PORT_ACTIVE)
        return;
    struct packet packet = {0};
    connection_address(connection, &packet);
    connection->route.link->ops->notify_congestion(connection->route.link, &connection->route,
                                                   &packet);
}

void congestion_note_overrun(struct congestion *congestion)
{
    uint64_t now = hca_now(congestion->hca);
    if (now - congestion->overrun_at < NOTIFICATION_INTERVAL)
        return;
    congestion->overrun_at = now;
    for (size_t i = 0; i < PATH_BUCKETS; i++)
        list_for_each (struct path_window, path, &congestion->paths[i], in_bucket)
            notify(path);
}

bool congestion_take_notification(struct ib_transport *ib, uint32_t qp_number,
                                  const union ibv_gid *source)
{
    const struct qp *qp = qp_find(ib->hca, qp_number);
    if (!qp || qp->transport != &ib->transport)
        return false;
    struct path_window *path = ((struct connection *)qp->transport_state)->flight.path;
    if (!path || !gid_equal(&path->address, source))
        return false;
    path->warned_at = hca_now(ib->hca);
    congestion_shrink(path, path->warned_at);
    if (!path->burst)
        start_burst(path, path->warned_at);
    return true;
}
