/* A log that is kept on several hosts, and goes on while most of them can be reached.
 *
 *   replicated_log serve           holds a copy, which others write and read by RDMA
 *   replicated_log lead HOST...    appends each line of its input to the copies on those hosts
 *   replicated_log show HOST       prints one host's copy
 *
 * The leader commits a line once a majority has it, and brings a copy up to date when it is back.
 * test_replicated_log crashes a host and cuts a link under it, in a softhca cluster. */
#include <err.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORT        "7480"
#define LOG_SIZE    65536
#define MAX_COPIES  9
#define PATIENCE_MS 500
#define RETRY_MS    50

static char log_text[LOG_SIZE];

/* A server tells each client where its copy is. */
struct place {
    uint64_t address;
    uint32_t key;
};

struct link {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    struct ibv_mr *log, *probe;
    struct place place;
    char probed;
};

static int create_qp(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = 2, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}};
    return rdma_create_qp(id, NULL, &attr);
}

static void admit(struct rdma_cm_id *id)
{
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    struct ibv_mr *copy = create_qp(id) ? NULL : ibv_reg_mr(id->pd, log_text, LOG_SIZE, access);
    if (!copy)
        err(1, "admitting a client");
    struct place place = {(uintptr_t)log_text, copy->rkey};
    id->context = copy;
    rdma_accept(id, &(struct rdma_conn_param){.private_data = &place,
                                              .private_data_len = sizeof(place),
                                              .responder_resources = 1});
}

static _Noreturn void serve(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_addrinfo *own;
    struct rdma_cm_id *listener;
    if (!channel ||
        rdma_getaddrinfo(NULL, PORT, &(struct rdma_addrinfo){.ai_flags = RAI_PASSIVE}, &own) ||
        rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
        rdma_bind_addr(listener, own->ai_src_addr) || rdma_listen(listener, 16))
        err(1, "listening");
    for (struct rdma_cm_event *event; rdma_get_cm_event(channel, &event) == 0;) {
        struct rdma_cm_id *id = event->id;
        enum rdma_cm_event_type type = event->event;
        rdma_ack_cm_event(event);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            admit(id);
        } else if (type != RDMA_CM_EVENT_ESTABLISHED && id != listener) {
            rdma_destroy_qp(id);
            ibv_dereg_mr(id->context);
            rdma_destroy_id(id);
        }
    }
    err(1, "waiting for clients");
}

/* A host that is down says nothing, and TCP would try for minutes, so each step gets only so long.
 */
static bool stirs(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_MS) == 1;
}

static bool await(struct link *link, enum rdma_cm_event_type wanted)
{
    struct rdma_cm_event *event;
    if (!stirs(link->channel->fd) || rdma_get_cm_event(link->channel, &event))
        return false;
    bool came = event->event == wanted;
    if (came && wanted == RDMA_CM_EVENT_ESTABLISHED)
        memcpy(&link->place, event->param.conn.private_data, sizeof(link->place));
    rdma_ack_cm_event(event);
    return came;
}

static bool link_open(struct link *link, const char *host)
{
    struct rdma_addrinfo *peer;
    *link = (struct link){.channel = rdma_create_event_channel()};
    if (!link->channel || rdma_create_id(link->channel, &link->id, NULL, RDMA_PS_TCP) ||
        rdma_getaddrinfo(host, PORT, NULL, &peer))
        errx(1, "cannot look for %s", host);
    struct rdma_cm_id *id = link->id;
    bool resolving = rdma_resolve_addr(id, NULL, peer->ai_dst_addr, PATIENCE_MS) == 0;
    rdma_freeaddrinfo(peer);
    return resolving && await(link, RDMA_CM_EVENT_ADDR_RESOLVED) &&
           rdma_resolve_route(id, PATIENCE_MS) == 0 && await(link, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
           create_qp(id) == 0 && (link->log = rdma_reg_write(id, log_text, LOG_SIZE)) &&
           (link->probe = rdma_reg_write(id, &link->probed, 1)) &&
           rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 1, .retry_count = 1}) ==
               0 &&
           await(link, RDMA_CM_EVENT_ESTABLISHED);
}

static void link_close(struct link *link)
{
    if (link->id->qp)
        rdma_destroy_qp(link->id);
    if (link->log)
        ibv_dereg_mr(link->log);
    if (link->probe)
        ibv_dereg_mr(link->probe);
    rdma_destroy_id(link->id);
    rdma_destroy_event_channel(link->channel);
}

static bool fetch(struct link *link, struct ibv_mr *into)
{
    struct rdma_cm_id *id = link->id;
    struct ibv_cq *cq;
    struct ibv_wc done;
    if (ibv_req_notify_cq(id->send_cq, 0) ||
        rdma_post_read(id, NULL, into->addr, into->length, into, IBV_SEND_SIGNALED,
                       link->place.address, link->place.key) ||
        !stirs(id->send_cq_channel->fd) || ibv_get_cq_event(id->send_cq_channel, &cq, &(void *){0}))
        return false;
    ibv_ack_cq_events(cq, 1);
    return ibv_poll_cq(cq, 1, &done) == 1 && done.status == IBV_WC_SUCCESS;
}

/* Only the answer to a later READ shows, on every transport, that a WRITE has landed. */
static bool store(struct link *link, size_t from, size_t to)
{
    return rdma_post_write(link->id, NULL, log_text + from, to - from, link->log, 0,
                           link->place.address + from, link->place.key) == 0 &&
           fetch(link, link->probe);
}

struct copy {
    const char *host;
    size_t length; /* That it is known to have. */
};

/* The lock guards the lengths. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static size_t log_length;

/* Notes how much a copy has, and returns the log's length once that is more. */
static size_t report(struct copy *copy, size_t length)
{
    pthread_mutex_lock(&lock);
    copy->length = length;
    pthread_cond_broadcast(&changed);
    while (log_length == length)
        pthread_cond_wait(&changed, &lock);
    length = log_length;
    pthread_mutex_unlock(&lock);
    return length;
}

/* A copy may have lost its memory, so after each connection it gets the whole log. */
static void *follow(void *argument)
{
    struct copy *copy = argument;
    for (struct link link;; link_close(&link), poll(NULL, 0, RETRY_MS)) {
        if (!link_open(&link, copy->host))
            continue;
        printf("reached %s\n", copy->host);
        for (size_t from = 0, to; store(&link, from, to = report(copy, from));)
            from = to;
        printf("lost %s\n", copy->host);
    }
    return NULL;
}

static bool is_committed(const struct copy *copies, int count)
{
    int holders = 0;
    for (int i = 0; i < count; i++)
        holders += copies[i].length == log_length;
    return holders > count / 2;
}

static int lead(char **hosts, int count)
{
    static struct copy copies[MAX_COPIES];
    for (int i = 0; i < count; i++) {
        copies[i].host = hosts[i];
        if (pthread_create(&(pthread_t){0}, NULL, follow, &copies[i]))
            errx(1, "cannot start a thread");
    }
    for (char line[256]; fgets(line, sizeof(line), stdin);) {
        pthread_mutex_lock(&lock);
        if (log_length + strlen(line) >= LOG_SIZE)
            errx(1, "the log is full");
        memcpy(log_text + log_length, line, strlen(line) + 1);
        log_length += strlen(line);
        pthread_cond_broadcast(&changed);
        while (!is_committed(copies, count))
            pthread_cond_wait(&changed, &lock);
        pthread_mutex_unlock(&lock);
        printf("committed %s", line);
    }
    return 0;
}

static int show(const char *host)
{
    struct link link;
    bool fetched = link_open(&link, host) && fetch(&link, link.log);
    link_close(&link);
    if (!fetched)
        errx(1, "cannot read the copy on %s", host);
    printf("%.*s", LOG_SIZE, log_text);
    return 0;
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    if (argc == 2 && strcmp(argv[1], "serve") == 0)
        serve();
    if (argc > 2 && argc - 2 <= MAX_COPIES && strcmp(argv[1], "lead") == 0)
        return lead(argv + 2, argc - 2);
    if (argc == 3 && strcmp(argv[1], "show") == 0)
        return show(argv[2]);
    errx(2, "usage: replicated_log serve | lead HOST... | show HOST");
}
