/* Calls that are refused, or that wait, where the device would not otherwise hear of it.
 * test_refusals.py runs each case by its name, and reads the explanations. */
#include <arpa/inet.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/wait.h>
#include <unistd.h>

#include "named_case.h"

static struct rdma_event_channel *channel;
static struct rdma_cm_id *id;
static struct rdma_cm_event *event;

/* Leaves the last event unacknowledged. */
static void resolve(void)
{
    struct sockaddr_in address = {AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}, {0}};
    CHECK((channel = rdma_create_event_channel()) &&
          rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000) == 0);
    CHECK(rdma_get_cm_event(channel, &event) == 0 && rdma_ack_cm_event(event) == 0);
    CHECK(rdma_resolve_route(id, 1000) == 0 && rdma_get_cm_event(channel, &event) == 0);
}

static void within_librdmacm(void)
{
    struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    resolve();
    CHECK(rdma_create_qp(id, a.pd, &init) == -1 && errno == EINVAL);
    CHECK(rdma_create_qp(id, NULL, &init) == 0);
    CHECK(rdma_create_qp(id, NULL, &init) == -1 && errno == EINVAL);
    CHECK(rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 17}) && errno == EINVAL);
    CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_connect(id, NULL) == -1 && errno == EINVAL);
}

static void unacknowledged(void)
{
    resolve();
    CHECK(rdma_destroy_id(id) == 0);
}

static void *acknowledge(void *unused)
{
    usleep(20000);
    CHECK(rdma_ack_cm_event(event) == 0);
    return unused;
}

static void acknowledged_late(void)
{
    pthread_t thread;
    resolve();
    CHECK(pthread_create(&thread, NULL, acknowledge, NULL) == 0);
    CHECK(rdma_destroy_id(id) == 0 && pthread_join(thread, NULL) == 0);
}

static void after_fork(void)
{
    int status;
    resolve();
    if (fork() == 0) {
        post(prepare(IBV_WR_RDMA_WRITE, 8));
        _exit(rdma_disconnect(id) == -1 && errno == EACCES ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void of_vendors(void)
{
    struct mlx5dv_context mlx5 = {0};
    struct mlx4dv_context mlx4 = {0};
    CHECK(!mlx5dv_is_supported(a.pd->context->device));
    CHECK(mlx5dv_query_device(a.pd->context, &mlx5) == EOPNOTSUPP);
    mlx4dv_query_device(a.pd->context, &mlx4);
}

static void still_in_use(void)
{
    CHECK(ibv_dealloc_pd(a.pd) == EBUSY && ibv_destroy_cq(a.cq) == EBUSY);
}

int main(int argc, char **argv)
{
    static const struct named_case cases[] = {CASE(within_librdmacm),
                                              CASE(unacknowledged),
                                              CASE(acknowledged_late),
                                              CASE(after_fork),
                                              CASE(of_vendors),
                                              CASE(still_in_use),
                                              {0}};
    return run_named_case(argc, argv, cases);
}
