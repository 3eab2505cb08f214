#include "transport/iwarp/manager.h"

#include <errno.h>
#include <stdlib.h>

#include "os/crc.h"
#include "os/fd.h"
#include "transport/iwarp/listener.h"
#include "transport/iwarp/tcp.h"

/* An endpoint's state. A forked child never reaches its parent's: it cannot use the channel. */
struct binding {
    int fd; /* Bound, until a connection takes it; otherwise -1. */
    bool listening, rejected;
    struct listener listener;
    struct iwarp_connection *connection;
};

static struct binding *binding_create(int fd)
{
    struct binding *binding = malloc(sizeof(*binding));
    if (binding)
        *binding = (struct binding){.fd = fd};
    else
        cause_set("there is no memory for another TCP port or connection");
    return binding;
}

static int check_endpoint(const struct cm_endpoint *endpoint)
{
    if (endpoint->hca->settings.local)
        return refuse(EOPNOTSUPP, "iWARP needs a TCP port, and --local forbids opening one");
    if (endpoint->local.family != AF_INET && endpoint->local.family != AF_INET6)
        return refuse(EAFNOSUPPORT, "iWARP has only IPv4 and IPv6 addresses");
    if (endpoint->qp_type != IBV_QPT_RC)
        return refuse(EOPNOTSUPP, "iWARP has only RC, not %s: use RDMA_PS_TCP",
                      qp_type_name(endpoint->qp_type));
    return 0;
}

static int bind_endpoint(struct cm_endpoint *endpoint)
{
    int error = check_endpoint(endpoint);
    if (!error)
        error = crc_load();
    if (!error)
        error = hca_start(endpoint->hca);
    int fd = error ? error : tcp_bind(endpoint);
    if (fd < 0)
        return fd;
    endpoint->state = binding_create(fd);
    if (endpoint->state)
        return 0;
    fd_close(fd);
    return -ENOMEM;
}

static int check_unused(const struct cm_endpoint *endpoint)
{
    const struct binding *binding = endpoint->state;
    if (binding->connection)
        return refuse(EINVAL, "the identifier has had its connection: make a new one");
    return 0;
}

static bool adopt(struct listener *listener, struct iwarp_connection *connection)
{
    struct cm_endpoint *parent = listener->endpoint;
    struct cm_address local, remote;
    struct binding *binding = binding_create(-1);
    if (binding && tcp_addresses(connection->watch.fd, &local, &remote))
        connection->endpoint = parent->consumer->spawn(parent, &local, &remote);
    if (!connection->endpoint) {
        free(binding);
        return false;
    }
    binding->connection = connection;
    connection->endpoint->state = binding;
    return true;
}

/* The front end keeps the backlog, of requests that the program has yet to see. */
static int listen_on(struct cm_endpoint *endpoint, int backlog)
{
    (void)backlog;
    struct binding *binding = endpoint->state;
    int error = check_unused(endpoint);
    if (error || binding->listening)
        return error;
    binding->listener = (struct listener){.endpoint = endpoint, .adopt = adopt};
    error = listener_start(&binding->listener, binding->fd);
    binding->listening = !error;
    return error;
}

static int connect_to(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters)
{
    struct binding *binding = endpoint->state;
    int error = check_unused(endpoint);
    if (error)
        return error;
    struct iwarp_connection *connection = connection_create(iwarp_of(endpoint->hca));
    if (!connection)
        return -ENOMEM;
    error = stream_connect(&connection->stream, parameters);
    if (error) {
        connection_progress(connection);
        return error;
    }
    connection->endpoint = endpoint;
    binding->connection = connection;
    connection_dial(connection, binding->fd);
    binding->fd = -1;
    return 0;
}

/* Returns NULL with a cause. */
static struct iwarp_connection *connection_of(const struct cm_endpoint *endpoint)
{
    const struct binding *binding = endpoint->state;
    if (binding && binding->connection)
        return binding->connection;
    cause_set("the identifier has no connection");
    return NULL;
}

static int accept_request(struct cm_endpoint *endpoint, const struct rdma_conn_param *parameters)
{
    struct iwarp_connection *connection = connection_of(endpoint);
    if (!connection)
        return -EINVAL;
    if (!parameters)
        return refuse(EINVAL, "iWARP establishes a connection without rdma_establish");
    int error = stream_accept(&connection->stream, parameters);
    connection_progress(connection);
    return error;
}

static int reject_request(struct cm_endpoint *endpoint, uint8_t reason, const void *private_data,
                          uint8_t length)
{
    (void)reason; /* MPA has no place for one. */
    struct iwarp_connection *connection = connection_of(endpoint);
    if (!connection)
        return -EINVAL;
    struct binding *binding = endpoint->state;
    if (binding->rejected)
        return refuse(EINVAL, "the request has been rejected already");
    int error = stream_reject(&connection->stream, private_data, length);
    binding->rejected = !error;
    connection_progress(connection);
    return error;
}

static int disconnect(struct cm_endpoint *endpoint)
{
    struct iwarp_connection *connection = connection_of(endpoint);
    if (!connection)
        return -EINVAL;
    stream_close(&connection->stream);
    connection_progress(connection);
    return 0;
}

/* The connection itself moves the QP to RTS, so there is nothing to set for that. */
static int qp_attributes(struct cm_endpoint *endpoint, struct ibv_qp_attr *attributes)
{
    (void)endpoint;
    if (attributes->qp_state == IBV_QPS_RTS)
        return 0;
    if (attributes->qp_state != IBV_QPS_INIT && attributes->qp_state != IBV_QPS_RTR)
        return refuse(EINVAL, "there are attributes only for INIT, RTR and RTS");
    attributes->qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS;
}

static void release(struct cm_endpoint *endpoint)
{
    struct binding *binding = endpoint->state;
    if (!binding)
        return;
    if (binding->connection)
        connection_release(binding->connection);
    if (binding->listening)
        listener_stop(&binding->listener);
    fd_close(binding->fd);
    free(binding);
    endpoint->state = NULL;
}

const struct connection_manager iwarp_manager = {
    .bind = bind_endpoint,
    .listen = listen_on,
    .connect = connect_to,
    .accept = accept_request,
    .reject = reject_request,
    .disconnect = disconnect,
    .qp_attributes = qp_attributes,
    .release = release,
};
