/* The socket: taking requests apart, and queueing their answers as datagrams. */
#include "frontend/netlink/rdma_netlink.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/device.h"
#include "frontend/netlink/request.h"
#include "os/libc.h"

/* Every reader's buffer has room for a page. */
#define DATAGRAM_SIZE 4096
#define LARGEST_SEND  65536
/* A program that never reads would overflow the kernel's socket long before this many. */
#define MOST_UNREAD_SENDS 4096

struct datagram {
    struct list link;
    size_t size;
    char bytes[DATAGRAM_SIZE];
};

/* While there are answers, the real socket holds one byte that it has sent to itself, so that the
 * program can poll it. */
struct rdma_socket {
    pthread_mutex_t lock; /* Nothing else is locked while it is held. */
    struct list answers;
    uint32_t unread_sends;
};

void answer_start(const struct netlink_request *request, struct netlink_message *message)
{
    netlink_start(message, request->header.nlmsg_type, request->dump ? NLM_F_MULTI : 0, NULL, 0);
}

static void append(struct netlink_request *request, const struct netlink_message *message,
                   bool alone)
{
    struct nlmsghdr header = message->header;
    header.nlmsg_seq = request->header.nlmsg_seq;
    header.nlmsg_pid = request->header.nlmsg_pid;
    struct datagram *last = container_of(request->answers->previous, struct datagram, link);
    if (list_is_empty(request->answers) || alone ||
        last->size + header.nlmsg_len > sizeof(last->bytes)) {
        if (!(last = malloc(sizeof(*last)))) {
            request->error = -ENOMEM;
            return;
        }
        last->size = 0;
        list_append(request->answers, &last->link);
    }
    memcpy(mempcpy(last->bytes + last->size, &header, sizeof(header)), message->body,
           header.nlmsg_len - sizeof(header));
    last->size += header.nlmsg_len;
}

void answer_send(struct netlink_request *request, const struct netlink_message *message)
{
    append(request, message, false);
}

/* UCX looks for the end of a dump only at the start of a datagram. */
static void finish(struct netlink_request *request, int error)
{
    struct netlink_message message;
    if (request->dump && !error)
        netlink_start(&message, NLMSG_DONE, NLM_F_MULTI, &error, sizeof(error));
    else if (error || (request->header.nlmsg_flags & NLM_F_ACK))
        netlink_start(&message, NLMSG_ERROR, NLM_F_CAPPED,
                      &(struct nlmsgerr){error, request->header}, sizeof(struct nlmsgerr));
    else
        return;
    append(request, &message, true);
}

static void free_all(struct list *datagrams)
{
    for (struct list *link; (link = list_pop(datagrams));)
        free(container_of(link, struct datagram, link));
}

/* Appends the answers to `all`. */
static int serve(const struct nlmsghdr *header, uint32_t port_id, struct list *all)
{
    struct list answers;
    list_init(&answers);
    struct netlink_request request = {.header = *header,
                                      .attributes = netlink_read(header, NULL, 0),
                                      .dump = header->nlmsg_flags & NLM_F_DUMP,
                                      .answers = &answers};
    request.header.nlmsg_pid = port_id;
    if (!(header->nlmsg_flags & NLM_F_REQUEST) || header->nlmsg_type < NLMSG_MIN_TYPE)
        return 0;
    int error = device_get(&request.hca);
    finish(&request, error ? error : request_run(&request));
    for (struct list *link; (link = list_pop(&answers));)
        list_append(all, link);
    return request.error;
}

/* Like the kernel, binds a socket that the program has not. */
static int find_address(int fd, struct sockaddr_nl *address)
{
    socklen_t size = sizeof(*address);
    *address = (struct sockaddr_nl){0};
    if (getsockname(fd, (struct sockaddr *)address, &size) ||
        (!address->nl_pid && (bind(fd, (struct sockaddr *)address, size) ||
                              getsockname(fd, (struct sockaddr *)address, &size))))
        return -errno;
    address->nl_groups = 0;
    return 0;
}

static int deliver(struct rdma_socket *socket, int fd, const struct sockaddr_nl *address,
                   struct list *answers)
{
    int error = 0;
    pthread_mutex_lock(&socket->lock);
    if (list_is_empty(&socket->answers)) {
        socket->unread_sends = 0;
        if (REAL(sendto)(fd, "", 1, MSG_DONTWAIT, (const struct sockaddr *)address,
                         sizeof(*address)) < 0 &&
            errno != EAGAIN)
            error = -errno;
    } else if (++socket->unread_sends > MOST_UNREAD_SENDS) {
        error = -ENOBUFS;
    }
    for (struct list *link; !error && (link = list_pop(answers));)
        list_append(&socket->answers, link);
    pthread_mutex_unlock(&socket->lock);
    return error;
}

static ssize_t gather(const struct msghdr *message, char **bytes)
{
    size_t size = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        if (message->msg_iov[i].iov_len > LARGEST_SEND - size)
            return -EMSGSIZE;
        size += message->msg_iov[i].iov_len;
    }
    char *end = *bytes = malloc(size + 1);
    if (!end)
        return -ENOBUFS;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        if (message->msg_iov[i].iov_len)
            end = mempcpy(end, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
    return (ssize_t)size;
}

ssize_t rdma_netlink_send(void *state, int fd, const struct msghdr *message)
{
    struct sockaddr_nl address;
    char *bytes = NULL;
    int error = find_address(fd, &address);
    ssize_t size = error ? error : gather(message, &bytes);
    if (size < 0)
        return size;
    struct list answers;
    list_init(&answers);
    struct netlink_span datagram = {bytes, (size_t)size};
    for (const struct nlmsghdr *header; !error && (header = netlink_next(&datagram));)
        error = serve(header, address.nl_pid, &answers);
    if (!error && !list_is_empty(&answers))
        error = deliver(state, fd, &address, &answers);
    free_all(&answers);
    free(bytes);
    return error ? error : size;
}

static ssize_t scatter(const struct datagram *datagram, struct msghdr *message, int flags)
{
    size_t copied = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        size_t size = min_u64(message->msg_iov[i].iov_len, datagram->size - copied);
        if (size)
            memcpy(message->msg_iov[i].iov_base, datagram->bytes + copied, size);
        copied += size;
    }
    const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK};
    if (message->msg_name)
        memcpy(message->msg_name, &kernel, min_u64(message->msg_namelen, sizeof(kernel)));
    message->msg_namelen = message->msg_name ? sizeof(kernel) : 0;
    message->msg_controllen = 0;
    message->msg_flags = copied < datagram->size ? MSG_TRUNC : 0;
    return (ssize_t)(flags & MSG_TRUNC ? datagram->size : copied);
}

/* -EAGAIN if there is no answer. Any process can send to the real socket, and that is dropped. */
static ssize_t take(struct rdma_socket *socket, int fd, struct msghdr *message, int flags)
{
    ssize_t result = -EAGAIN;
    pthread_mutex_lock(&socket->lock);
    if (!list_is_empty(&socket->answers)) {
        struct datagram *first = container_of(socket->answers.next, struct datagram, link);
        result = scatter(first, message, flags);
        if (!(flags & MSG_PEEK)) {
            list_remove(&first->link);
            free(first);
        }
    }
    if (list_is_empty(&socket->answers))
        REAL(recvfrom)(fd, &(char){0}, 1, MSG_DONTWAIT, NULL, NULL);
    pthread_mutex_unlock(&socket->lock);
    return result;
}

ssize_t rdma_netlink_receive(void *state, int fd, struct msghdr *message, int flags)
{
    ssize_t result;
    while ((result = take(state, fd, message, flags)) == -EAGAIN)
        if (REAL(recvfrom)(fd, &(char){0}, 1, MSG_PEEK | (flags & MSG_DONTWAIT), NULL, NULL) < 0)
            return -errno;
    return result;
}

static ssize_t socket_write(void *state, int fd, const void *buffer, size_t length)
{
    struct iovec part = {(void *)buffer, length};
    return rdma_netlink_send(state, fd, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1});
}

static ssize_t socket_read(void *state, int fd, void *buffer, size_t length)
{
    struct iovec part = {buffer, length};
    return rdma_netlink_receive(state, fd, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, 0);
}

static void socket_release(void *state)
{
    free_all(&((struct rdma_socket *)state)->answers);
    free(state);
}

const struct emulated_operations rdma_netlink_operations = {
    .write = socket_write,
    .read = socket_read,
    .release = socket_release,
};

int rdma_netlink_open(int type)
{
    struct rdma_socket *state = malloc(sizeof(*state));
    if (!state)
        return -ENOMEM;
    *state = (struct rdma_socket){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&state->answers);
    int fd = socket(AF_NETLINK, type, NETLINK_USERSOCK);
    int error = fd < 0 ? -errno : emulated_attach(fd, &rdma_netlink_operations, state, NULL);
    if (!error)
        return fd;
    if (fd >= 0)
        REAL(close)(fd);
    free(state);
    return error;
}
