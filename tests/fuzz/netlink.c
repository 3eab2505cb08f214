/* Whatever a program may send to a socket of RDMA netlink, in a process that has objects to list.
 * Every answer must be made of whole messages, and closing the socket must leave nothing behind.
 *
 * Targets: src/frontend/netlink
 * Wraps: thread_start system_random emulated_attach memory_populate memory_read memory_write
 * Wraps: host_scan roce_create node_connect host_monitor_open routing_find neighbour_is_known
 * Wraps: routing_defaults_to_ipv6_only neighbour_probe_start neighbour_probe_result
 * Wraps: neighbour_wait control_ask
 * Short pass: 1500 runs */
#include <rdma/rdma_netlink.h>
#include <stdlib.h>

#include "device/control_client.h"
#include "frontend/netlink/rdma_netlink.h"
#include "frontend/uverbs/uverbs.h"
#include "os/netlink.h"
#include "process/provider.h"

enum {
    SEND,
    RECEIVE, /* Into 32 bytes for each of `target`, with flags from `option`. */
    KINDS
};

__typeof__(control_ask) __wrap_control_ask;

static const struct process_file *file;

/* The fabric has no other process. */
uint32_t __wrap_control_ask(struct control_client *client)
{
    (void)client;
    return 0;
}

/* Returns whether there was an answer. */
static bool receive(size_t size, int flags)
{
    struct iovec part = {malloc(size), size};
    struct sockaddr_nl sender;
    struct msghdr message = {&sender, sizeof(sender), .msg_iov = &part, .msg_iovlen = 1};
    ssize_t length = rdma_netlink_receive(file->state, file->fd, &message, flags);
    fuzz_require(length == -EAGAIN ||
                 (length >= 0 && (flags & MSG_TRUNC || (size_t)length <= size)));
    if (length >= 0 && !(message.msg_flags & MSG_TRUNC)) {
        struct netlink_span rest = {part.iov_base, (size_t)length};
        while (netlink_next(&rest))
            continue;
        fuzz_require(length > 0 && rest.size == 0);
    }
    fuzz_observe(&length, sizeof(length));
    free(part.iov_base);
    return length >= 0;
}

static void take(const struct move *move)
{
    if (move->kind == RECEIVE)
        receive(1 + 32U * move->target, move->option & (MSG_PEEK | MSG_TRUNC));
    else
        fuzz_require(file->operations->write(file->state, file->fd, move->body.data,
                                             move->body.size) == (ssize_t)move->body.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {data, size};
    uint32_t options =
        moves_options(&input) & (INFINIBAND | FOUR_PORTS | SERVICE_MASK | SHARED_RECEIVES);
    process_start(options);
    fuzz_require(process_open(&uverbs_operations, 0) == 0);
    provider_start(&process.files[0], options);
    fuzz_require(rdma_netlink_open(SOCK_RAW) >= 0);
    file = &process.files[process.file_count - 1];
    moves_run(input, KINDS, take);
    /* Some answers are left for closing to free. */
    for (int turn = 0; turn < 50 && receive(NETLINK_DATAGRAM_SIZE, 0); turn++)
        continue;
    process_stop();
    return 0;
}

static void record(uint32_t command, uint16_t flags, const char *node)
{
    struct netlink_message message;
    netlink_start(&message, (uint16_t)RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
                  NLM_F_REQUEST | flags, NULL, 0);
    NETLINK_PUT(&message, RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t, 0);
    if (!(flags & NLM_F_DUMP)) {
        NETLINK_PUT(&message, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, 1);
        NETLINK_PUT(&message, RDMA_NLDEV_ATTR_RES_LQPN, uint32_t, NODE_FIRST << 15);
        netlink_put_text(&message, RDMA_NLDEV_ATTR_CHARDEV_TYPE, node);
    }
    moves_record(&(struct move){SEND, .body = {(uint8_t *)&message, message.header.nlmsg_len}});
    moves_record(&(struct move){RECEIVE, 1, MSG_PEEK | MSG_TRUNC, NO_BYTES});
}

void fuzz_seed(void)
{
    static const char *const nodes[] = {"uverbs", "umad", "issm", "rdma_cm"};
    for (uint32_t command = 0; command < RDMA_NLDEV_NUM_OPS; command++) {
        moves_begin(SHARED_RECEIVES | (command % 2 ? INFINIBAND | FOUR_PORTS : 0));
        record(command, NLM_F_DUMP, NULL);
        for (size_t i = 0; i < (command == RDMA_NLDEV_CMD_GET_CHARDEV ? ARRAY_SIZE(nodes) : 1); i++)
            record(command, NLM_F_ACK, nodes[i]);
        moves_keep();
    }
}
