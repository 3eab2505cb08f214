#include "transport/roce/inbox.h"

#include <netinet/udp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void reset_slot(struct inbox *inbox, size_t i)
{
    inbox->slots[i].data = (struct iovec){inbox->bytes[i], DATAGRAM_ROOM};
    inbox->messages[i].msg_hdr = (struct msghdr){
        .msg_name = &inbox->slots[i].sender,
        .msg_namelen = sizeof(inbox->slots[i].sender),
        .msg_iov = &inbox->slots[i].data,
        .msg_iovlen = 1,
        .msg_control = inbox->slots[i].control,
        .msg_controllen = sizeof(inbox->slots[i].control),
    };
}

void inbox_init(struct inbox *inbox, uint16_t port)
{
    inbox->port = port;
    for (size_t i = 0; i < INBOX_BATCH; i++)
        reset_slot(inbox, i);
}

static int number_in(const struct cmsghdr *note)
{
    int value;
    memcpy(&value, CMSG_DATA(note), sizeof(value));
    return value;
}

#define NOTE(level, type) ((level) << 16 | (type))

static void take_note(struct datagram *datagram, const struct cmsghdr *note)
{
    struct inet_path *path = &datagram->path;
    struct in_pktinfo ipv4;
    switch (NOTE(note->cmsg_level, note->cmsg_type)) {
    case NOTE(IPPROTO_IP, IP_PKTINFO):
        memcpy(&ipv4, CMSG_DATA(note), sizeof(ipv4));
        path->destination = address_map(ipv4.ipi_addr);
        break;
    case NOTE(IPPROTO_IPV6, IPV6_PKTINFO):
        memcpy(&path->destination, CMSG_DATA(note), sizeof(path->destination));
        break;
    case NOTE(IPPROTO_IP, IP_TOS):
        path->traffic_class = *CMSG_DATA(note);
        break;
    case NOTE(IPPROTO_IPV6, IPV6_TCLASS):
        path->traffic_class = (uint8_t)number_in(note);
        break;
    case NOTE(IPPROTO_IP, IP_TTL):
    case NOTE(IPPROTO_IPV6, IPV6_HOPLIMIT):
        path->hop_limit = (uint8_t)number_in(note);
        break;
    case NOTE(IPPROTO_UDP, UDP_GRO):
        datagram->stride = (uint32_t)number_in(note);
        break;
    case NOTE(SOL_SOCKET, SO_RXQ_OVFL):
        datagram->drops = (uint32_t)number_in(note);
        break;
    default:
        break;
    }
}

/* A batch costs one more look at the socket, which a lone packet should not wait for.
 * libc's wrappers are cancellation points, and the caller holds the adapter's lock. */
static int receive(struct inbox *inbox, int fd, uint32_t limit)
{
    if (limit > 1)
        return (int)syscall(SYS_recvmmsg, fd, inbox->messages, limit, MSG_DONTWAIT, NULL);
    ssize_t length = syscall(SYS_recvmsg, fd, &inbox->messages[0].msg_hdr, MSG_DONTWAIT);
    inbox->messages[0].msg_len = (unsigned)length;
    return length < 0 ? -1 : 1;
}

uint32_t inbox_read(struct inbox *inbox, int fd, struct datagram *datagrams, uint32_t limit)
{
    int count = receive(inbox, fd, limit);
    for (int i = 0; i < count; i++) {
        struct msghdr *message = &inbox->messages[i].msg_hdr;
        datagrams[i] = (struct datagram){
            .path = {.source = address_ip(&inbox->slots[i].sender),
                     .source_port = address_port(&inbox->slots[i].sender),
                     .destination_port = inbox->port},
            .bytes = inbox->bytes[i],
            .length = inbox->messages[i].msg_len,
            .stride = inbox->messages[i].msg_len,
        };
        for (struct cmsghdr *note = CMSG_FIRSTHDR(message); note; note = CMSG_NXTHDR(message, note))
            take_note(&datagrams[i], note);
        reset_slot(inbox, (size_t)i);
    }
    return count < 0 ? 0 : (uint32_t)count;
}
