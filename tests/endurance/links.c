#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "worker.h"

#define MAX_LINKS  16U
#define MAX_BEGUN  2U
#define MAX_QUOTA  40U
#define FIRST_PORT 7000U
#define TIMEOUT_MS 30000

static const char no_room[] = "no room";

struct link {
    struct rdma_cm_id *id;
    uint64_t last_news;
    struct traffic traffic; /* Open if it has an `id`. */
    bool closing;
    /* If this end began it. */
    bool excused;
    uint32_t upsets;
    const struct seat *peer;
};

static struct memory all_memories[THREADS][MAX_LINKS];
static _Thread_local struct memory *memories;
static _Thread_local struct link links[MAX_LINKS];
static _Thread_local struct rdma_cm_id *listener;

static struct sockaddr *address_of(uint32_t seat, uint32_t thread)
{
    static _Thread_local struct sockaddr_in address;

    address =
        (struct sockaddr_in){.sin_family = AF_INET,
                             .sin_port = htons((uint16_t)(FIRST_PORT + seat * THREADS + thread)),
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return (struct sockaddr *)&address;
}

/* On the port of the worker that has just been killed, which a young child may still hold. */
void links_listen(struct rdma_event_channel *channel, uint32_t seat, uint32_t thread)
{
    memories = all_memories[thread];
    check(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
    for (uint64_t start = now_ns(); rdma_bind_addr(listener, address_of(seat, thread));
         usleep(1000))
        check(errno == EADDRINUSE && now_ns() - start < PATIENCE);
    check(rdma_listen(listener, 128) == 0);
}

void links_stop_listening(void)
{
    check(rdma_destroy_id(listener) == 0);
}

/* In turn, so that memory lies unregistered for as long as can be. */
static struct link *new_link(void)
{
    static _Thread_local uint32_t next;

    for (uint32_t tries = 0; tries < MAX_LINKS; tries++) {
        struct link *link = &links[next++ % MAX_LINKS];
        if (!link->id) {
            *link = (struct link){.last_news = now_ns()};
            return link;
        }
    }
    return NULL;
}

static void destroy(struct link *link)
{
    if (link->traffic.id)
        traffic_close(&link->traffic);
    check(rdma_destroy_id(link->id) == 0);
    link->id = NULL;
}

static bool is_steady(const struct seat *peer)
{
    return peer && peer < board->seats + SURVIVORS && own_seat < board->seats + SURVIVORS &&
           peer != own_seat;
}

static void begin(uint32_t seat)
{
    struct link *link = new_link();

    if (!link)
        return;
    link->peer = &board->seats[seat];
    link->upsets = link->peer->upsets + own_seat->upsets;
    link->excused = link->peer->upset || own_seat->upset || link->peer->phase == STARTING;
    check(rdma_create_id(listener->channel, &link->id, link, RDMA_PS_TCP) == 0);
    check(rdma_resolve_addr(link->id, NULL, address_of(seat, random_below(THREADS)), TIMEOUT_MS) ==
          0);
}

/* A survivor always has a connection to the other, whatever waits for the rest. */
void links_begin(void)
{
    uint32_t own = (uint32_t)(own_seat - board->seats);
    uint32_t seat = random_below(board->seats_in_use);
    uint32_t begun = 0;
    bool steady = own >= SURVIVORS;

    for (const struct link *link = links; link < links + MAX_LINKS; link++) {
        begun += link->id && link->peer;
        steady |= link->id && is_steady(link->peer);
    }
    if (!steady)
        begin((own + 1) % SURVIVORS);
    else if (begun < MAX_BEGUN)
        begin(seat);
}

static void wind_down(struct link *link)
{
    link->closing = true;
    link->traffic.flows = false;
    /* It fails if there never was a connection. */
    if (rdma_disconnect(link->id) != 0 || link->traffic.sends + link->traffic.receives == 0)
        destroy(link);
}

static void lose(struct link *link, const char *why, int status)
{
    if (link->closing)
        return;
    if (link->peer && !link->excused && link->upsets == link->peer->upsets + own_seat->upsets)
        fail("a connection to seat %td failed, though neither end was upset: %s, status %d",
             link->peer - board->seats, why, status);
    if (link->traffic.flows)
        wind_down(link);
    else
        destroy(link);
}

/* Politely or not, while the peer's requests still come. */
static void finish(struct link *link)
{
    own_seat->finished++;
    own_seat->steady += is_steady(link->peer);
    if (random_below(2))
        wind_down(link);
    else
        destroy(link);
}

static void progress(struct link *link)
{
    struct traffic *traffic = &link->traffic;

    if (traffic_progress(traffic)) {
        link->last_news = now_ns();
        if (traffic->confirmed)
            own_seat->phase = TRANSFERRING;
    }
    if (link->closing && traffic->sends + traffic->receives == 0)
        destroy(link);
    else if (traffic->error)
        lose(link, ibv_wc_status_str(traffic->error), (int)traffic->error);
    else if (traffic->flows && traffic->completed == traffic->quota &&
             traffic->confirmed == traffic->quota)
        finish(link);
}

void links_take_completions(void *cq_context)
{
    progress((struct link *)(void *)((char *)cq_context - offsetof(struct link, traffic)));
}

void links_poll(void)
{
    for (struct link *link = links; link < links + MAX_LINKS; link++)
        if (link->id && link->traffic.id)
            progress(link);
}

static int offer(struct link *link, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
    if (!traffic_open(&link->traffic, link->id, &memories[link - links]))
        return -1;
    link->traffic.quota = link->peer ? 1 + random_below(MAX_QUOTA) : UINT32_MAX;
    struct keys keys = traffic_keys(&link->traffic);

    return call(link->id, &(struct rdma_conn_param){.private_data = &keys,
                                                    .private_data_len = sizeof(keys),
                                                    .responder_resources = DEPTH,
                                                    .initiator_depth = DEPTH,
                                                    .retry_count = 7});
}

static void take_request(struct rdma_cm_id *id, const struct keys *keys)
{
    struct link *link = new_link();

    if (!link) {
        rdma_reject(id, no_room, sizeof(no_room));
        check(rdma_destroy_id(id) == 0);
        return;
    }
    link->id = id;
    id->context = link;
    if (offer(link, rdma_accept) == 0)
        link->traffic.peer = *keys;
    else
        destroy(link); /* The caller has gone already. */
}

static void advance(struct link *link, const struct rdma_cm_event *event, const struct keys *data)
{
    link->last_news = now_ns();
    if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
        check(rdma_resolve_route(link->id, TIMEOUT_MS) == 0);
    } else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        check(offer(link, rdma_connect) == 0);
        if (random_below(16) == 0)
            destroy(link);
    } else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
        if (link->peer)
            link->traffic.peer = *data;
        link->traffic.flows = true;
        progress(link);
    } else {
        link->excused |= memcmp(data, no_room, sizeof(no_room)) == 0;
        lose(link, rdma_event_str(event->event), event->status);
    }
}

void links_take_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *received;
    struct keys data = {0};

    if (rdma_get_cm_event(channel, &received) != 0) {
        check(errno == EAGAIN);
        return;
    }
    struct rdma_cm_event event = *received;

    if (event.param.conn.private_data_len > 0)
        memcpy(&data, event.param.conn.private_data,
               event.param.conn.private_data_len < sizeof(data) ? event.param.conn.private_data_len
                                                                : sizeof(data));
    check(rdma_ack_cm_event(received) == 0);
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
        take_request(event.id, &data);
    else
        advance(event.id->context, &event, &data);
}

uint32_t links_check(void)
{
    uint64_t now = now_ns();
    uint32_t count = 0;

    for (const struct link *link = links; link < links + MAX_LINKS; link++) {
        const struct traffic *traffic = &link->traffic;
        if (link->id && now - link->last_news > PATIENCE)
            fail("a connection hangs: %s, %s, %u requests made, %u sends and %u receives open",
                 link->peer ? "active" : "passive",
                 link->closing    ? "closing"
                 : traffic->flows ? "established"
                                  : "connecting",
                 traffic->made, traffic->sends, traffic->receives);
        count += link->id != NULL;
    }
    return count;
}
