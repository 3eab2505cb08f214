#include "connection.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct rdma_cm_id *start_resolving(void)
{
    struct sockaddr_in address = {AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}, {0}};
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    CHECK(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000) == 0);
    return id;
}

struct rdma_cm_event *take_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    CHECK(rdma_get_cm_event(id->channel, &event) == 0 && event->event == type);
    return event;
}

static struct rdma_cm_id *create_endpoint(const char *host, int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *address;
    struct ibv_qp_init_attr init = {.cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0}, .sq_sig_all = 1};
    struct rdma_cm_id *id;
    CHECK(rdma_getaddrinfo(host, "7471", &hints, &address) == 0);
    CHECK(rdma_create_ep(&id, address, NULL, &init) == 0);
    rdma_freeaddrinfo(address);
    return id;
}

struct rdma_cm_id *start_listening(void)
{
    struct rdma_cm_id *id = create_endpoint("0.0.0.0", RAI_PASSIVE);
    CHECK(rdma_listen(id, 1) == 0);
    return id;
}

struct rdma_cm_id *prepare_to_connect(const char *host)
{
    return create_endpoint(host, 0);
}

bool start_child(void)
{
    pid_t child = fork();
    CHECK(child >= 0);
    return child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

void await_child(void)
{
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}
