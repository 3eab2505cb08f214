/* failover [FIRST SECOND]: with no arguments, a server that echoes numbers. Otherwise its client,
 * which counts by way of the server's FIRST address until that path's port fails, and goes on from
 * the same number by way of the SECOND. It learns of the failure only from its device's event. */
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SERVICE      "7471"
#define ROUNDS       100
#define TIME_LIMIT_S 60

#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

struct path {
    struct rdma_cm_id *id;
    struct ibv_mr *region;
    uint32_t numbers[2]; /* One to send, and one received. */
};

static void post_receive(struct path *path)
{
    NEED(!rdma_post_recv(path->id, NULL, &path->numbers[1], sizeof(uint32_t), path->region));
}

static void prepare(struct path *path)
{
    NEED(path->region = rdma_reg_msgs(path->id, path->numbers, sizeof(path->numbers)));
    post_receive(path);
}

static void send_number(struct path *path, uint32_t number)
{
    struct ibv_wc done;
    while (ibv_poll_cq(path->id->send_cq, 1, &done) > 0)
        continue;
    path->numbers[0] = number;
    NEED(!rdma_post_send(path->id, NULL, path->numbers, sizeof(uint32_t), path->region, 0));
}

/* Waits for a number. Returns false if `other_fd` becomes readable first, or the QP fails. */
static bool receive_number(struct path *path, int other_fd, uint32_t *number)
{
    struct ibv_wc done;
    NEED(!ibv_req_notify_cq(path->id->recv_cq, 0));
    while (ibv_poll_cq(path->id->recv_cq, 1, &done) == 0) {
        struct pollfd fds[] = {{path->id->recv_cq_channel->fd, POLLIN, 0}, {other_fd, POLLIN, 0}};
        NEED(poll(fds, 2, -1) > 0);
        if (fds[1].revents)
            return false;
        struct ibv_cq *cq;
        NEED(!ibv_get_cq_event(path->id->recv_cq_channel, &cq, &(void *){NULL}));
        ibv_ack_cq_events(cq, 1);
        NEED(!ibv_req_notify_cq(cq, 0));
    }
    *number = path->numbers[1];
    if (done.status == IBV_WC_SUCCESS)
        post_receive(path);
    return done.status == IBV_WC_SUCCESS;
}

static struct rdma_cm_id *create_endpoint(const char *address, int flags)
{
    struct rdma_addrinfo *found;
    struct rdma_cm_id *id;
    const struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr qp = {.cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    NEED(!rdma_getaddrinfo(address, SERVICE, &hints, &found));
    NEED(!rdma_create_ep(&id, found, NULL, &qp));
    rdma_freeaddrinfo(found);
    return id;
}

/* A new request means that the client has given the old path up. */
static void serve(void)
{
    static struct path paths[2];
    struct rdma_cm_id *listener = create_endpoint("::", RAI_PASSIVE);
    NEED(!rdma_listen(listener, 1));
    puts("listening");
    uint32_t number, latest = 0;
    for (struct path *path = paths; path < paths + 2; path++) {
        NEED(!rdma_get_request(listener, &path->id));
        prepare(path);
        NEED(!rdma_accept(path->id, NULL));
        while (receive_number(path, listener->channel->fd, &number)) {
            NEED(number == latest || number == latest + 1);
            send_number(path, latest = number);
        }
    }
}

static bool port_has_failed(struct ibv_context *device)
{
    struct ibv_async_event event;
    NEED(!ibv_get_async_event(device, &event));
    ibv_ack_async_event(&event);
    return event.event_type == IBV_EVENT_PORT_ERR;
}

/* Returns the number that was not echoed, if the port fails before `last` is. */
static uint32_t count(struct path *path, const char *address, uint32_t number, uint32_t last)
{
    path->id = create_endpoint(address, 0);
    prepare(path);
    NEED(
        !rdma_connect(path->id, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 7}));
    struct ibv_context *device = path->id->verbs;
    for (uint32_t first = number, echo; number <= last; number++) {
        send_number(path, number);
        while (!receive_number(path, device->async_fd, &echo))
            if (port_has_failed(device))
                return number;
        NEED(echo == number);
        if (number == first + ROUNDS)
            printf("counting on %s\n", ibv_get_device_name(device->device));
    }
    return number;
}

int main(int argc, char **argv)
{
    static struct path paths[2];
    alarm(TIME_LIMIT_S);
    setlinebuf(stdout);
    if (argc != 3) {
        serve();
        return 0;
    }
    uint32_t next = count(&paths[0], argv[1], 1, UINT32_MAX);
    puts("the port has failed");
    NEED(count(&paths[1], argv[2], next, next + ROUNDS) > next + ROUNDS);
    puts("finished");
    return 0;
}
