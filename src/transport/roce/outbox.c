#include "transport/roce/outbox.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h> /* Needs time.h. */

#include "transport/roce/udp.h"

#define SEGMENTS_MAX 64

struct parcel {
    struct iovec data;
    union socket_address address;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                          3 * CMSG_SPACE(sizeof(int))];
};

int outbox_open(struct outbox *outbox, bool ipv4, bool loop_multicast)
{
    int fd = udp_open_sender(ipv4, loop_multicast, &outbox->port);
    if (fd < 0)
        return fd;
    bool segments = setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &(int){0}, sizeof(int)) == 0;
    outbox->fd = fd;
    outbox->segments_max = segments ? SEGMENTS_MAX : 1;
    outbox->sent = outbox->count = outbox->used = 0;
    return 0;
}

uint8_t *outbox_reserve(struct outbox *outbox, uint32_t size)
{
    bool full = outbox->count == OUTBOX_BURSTS || outbox->used + size > OUTBOX_SIZE;
    return full && !outbox_flush(outbox) ? NULL : outbox->bytes + outbox->used;
}

static bool same_envelope(const struct envelope *a, const struct envelope *b)
{
    return IN6_ARE_ADDR_EQUAL(&a->path.destination, &b->path.destination) &&
           IN6_ARE_ADDR_EQUAL(&a->path.source, &b->path.source) && a->lane == b->lane &&
           a->path.traffic_class == b->path.traffic_class &&
           a->path.hop_limit == b->path.hop_limit && a->interface == b->interface;
}

/* Only the last packet of a burst may be shorter than the others. */
static bool burst_takes(const struct outbox *outbox, const struct burst *burst,
                        const struct envelope *envelope, uint32_t size)
{
    return size <= burst->stride && burst->length % burst->stride == 0 &&
           burst->length / burst->stride < outbox->segments_max &&
           burst->length + size <= BURST_MAX && same_envelope(&burst->envelope, envelope);
}

void outbox_commit(struct outbox *outbox, struct envelope *envelope, uint32_t size)
{
    envelope->path.source_port = outbox->port;
    if (envelope->path.hop_limit == 0)
        envelope->path.hop_limit = DEFAULT_HOP_LIMIT;
    if (outbox->count == outbox->sent ||
        !burst_takes(outbox, &outbox->bursts[outbox->count - 1], envelope, size))
        outbox->bursts[outbox->count++] = (struct burst){*envelope, outbox->used, 0, size};

    struct burst *burst = &outbox->bursts[outbox->count - 1];
    envelope->path.identification = (uint16_t)(burst->length / burst->stride);
    icrc_write(&envelope->path, outbox->bytes + outbox->used, size);
    burst->length += size;
    outbox->used += size;
}

static void add_note(struct msghdr *message, int level, int type, const void *value, size_t size)
{
    struct cmsghdr *note = (void *)((char *)message->msg_control + message->msg_controllen);
    memset(note, 0, CMSG_SPACE(size));
    note->cmsg_len = CMSG_LEN(size);
    note->cmsg_level = level;
    note->cmsg_type = type;
    memcpy(CMSG_DATA(note), value, size);
    message->msg_controllen += CMSG_SPACE(size);
}

static void add_ip_notes(struct msghdr *message, const struct envelope *envelope)
{
    const struct inet_path *path = &envelope->path;
    bool ipv4 = inet_is_ipv4(path);
    int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    int hop_limit = path->hop_limit, traffic_class = path->traffic_class;
    if (ipv4) {
        struct in_pktinfo from = {(int)envelope->interface, {path->source.s6_addr32[3]}, {0}};
        add_note(message, level, IP_PKTINFO, &from, sizeof(from));
    } else {
        struct in6_pktinfo from = {path->source, envelope->interface};
        add_note(message, level, IPV6_PKTINFO, &from, sizeof(from));
    }
    add_note(message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit, sizeof(int));
    if (traffic_class)
        add_note(message, level, ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class, sizeof(int));
}

static void wrap(struct outbox *outbox, const struct burst *burst, struct parcel *parcel,
                 struct msghdr *message)
{
    const struct envelope *envelope = &burst->envelope;
    parcel->data = (struct iovec){outbox->bytes + burst->start, burst->length};
    *message = (struct msghdr){
        .msg_name = &parcel->address,
        .msg_namelen = address_make(&parcel->address, &envelope->path.destination,
                                    envelope->path.destination_port, envelope->interface),
        .msg_iov = &parcel->data,
        .msg_iovlen = 1,
        .msg_control = parcel->control,
    };
    add_ip_notes(message, envelope);
    if (burst->length > burst->stride)
        add_note(message, IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){(uint16_t)burst->stride},
                 sizeof(uint16_t));
}

/* libc's wrapper is a cancellation point, and the caller holds the adapter's lock. */
static int transmit(const struct outbox *outbox, struct mmsghdr *messages, uint32_t count)
{
    return (int)syscall(SYS_sendmmsg, outbox->fd, messages, count, 0);
}

static void refuse_burst(struct outbox *outbox, const struct burst *burst, int error)
{
    struct bounce bounce = {
        .destination = burst->envelope.path.destination,
        .error = error,
        .obstacle = error == EPERM                                  ? OBSTACLE_FIREWALL
                    : error == ENETUNREACH || error == EHOSTUNREACH ? OBSTACLE_NO_ROUTE
                                                                    : OBSTACLE_OTHER,
    };
    if (error == EMSGSIZE)
        bounce.mtu = udp_route_mtu(&bounce.destination, burst->envelope.interface);
    outbox->refused(outbox, &bounce);
}

/* The kernel will not cut a burst for some interfaces and tunnels, nor into pieces that exceed the
 * MTU. Sending its packets singly either works or tells which it is. */
static void send_singly(struct outbox *outbox, const struct burst *burst)
{
    struct burst one = *burst;
    one.envelope.path.identification = 0;
    for (uint32_t end = burst->start + burst->length; one.start < end; one.start += one.length) {
        struct parcel parcel;
        struct mmsghdr message;
        one.length = min_u32(burst->stride, end - one.start);
        icrc_write(&one.envelope.path, outbox->bytes + one.start, one.length);
        wrap(outbox, &one, &parcel, &message.msg_hdr);
        if (transmit(outbox, &message, 1) < 0) {
            refuse_burst(outbox, burst, errno);
            return;
        }
    }
    outbox->segments_max = 1;
}

/* Returns how many bursts went, or a negative errno if the first did not. */
static int send_some(struct outbox *outbox)
{
    struct parcel parcels[16];
    struct mmsghdr messages[ARRAY_SIZE(parcels)];
    uint32_t count = min_u32(outbox->count - outbox->sent, ARRAY_SIZE(parcels));
    for (uint32_t i = 0; i < count; i++)
        wrap(outbox, &outbox->bursts[outbox->sent + i], &parcels[i], &messages[i].msg_hdr);
    int sent = transmit(outbox, messages, count);
    /* An ICMP message about an earlier packet makes one send fail, whatever it is. */
    if (sent < 0 && errno != EAGAIN && errno != EPERM && errno != ENOBUFS)
        sent = transmit(outbox, messages, count);
    return sent < 0 ? -errno : sent;
}

bool outbox_flush(struct outbox *outbox)
{
    while (outbox->sent < outbox->count) {
        const struct burst *first = &outbox->bursts[outbox->sent];
        int result = send_some(outbox);
        if (result == -EAGAIN)
            return false;
        if ((result == -EIO || result == -EINVAL) && first->length > first->stride)
            send_singly(outbox, first);
        else if (result < 0)
            refuse_burst(outbox, first, -result);
        outbox->sent += result < 0 ? 1 : (uint32_t)result;
    }
    outbox->sent = outbox->count = outbox->used = 0;
    return true;
}

static enum obstacle icmp_obstacle(const struct sock_extended_err *report)
{
    if (report->ee_type != ICMP_DEST_UNREACH)
        return report->ee_type == ICMP_TIME_EXCEEDED ? OBSTACLE_HOP_LIMIT : OBSTACLE_OTHER;
    if (report->ee_code == ICMP_NET_ANO || report->ee_code == ICMP_HOST_ANO ||
        report->ee_code == ICMP_PKT_FILTERED)
        return OBSTACLE_FIREWALL;
    return report->ee_code == ICMP_NET_UNREACH    ? OBSTACLE_NO_ROUTE
           : report->ee_code == ICMP_HOST_UNREACH ? OBSTACLE_NO_NEIGHBOUR
                                                  : OBSTACLE_OTHER;
}

static enum obstacle icmp6_obstacle(const struct sock_extended_err *report)
{
    if (report->ee_type != ICMP6_DST_UNREACH)
        return report->ee_type == ICMP6_TIME_EXCEEDED ? OBSTACLE_HOP_LIMIT : OBSTACLE_OTHER;
    return report->ee_errno == EACCES                     ? OBSTACLE_FIREWALL
           : report->ee_code == ICMP6_DST_UNREACH_NOROUTE ? OBSTACLE_NO_ROUTE
           : report->ee_code == ICMP6_DST_UNREACH_ADDR    ? OBSTACLE_NO_NEIGHBOUR
                                                          : OBSTACLE_OTHER;
}

bool outbox_read_bounce(const struct outbox *outbox, struct bounce *bounce)
{
    union socket_address address = {0};
    struct sock_extended_err report;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(report) + sizeof(address))];
    struct msghdr message = {
        .msg_name = &address,
        .msg_namelen = sizeof(address),
        .msg_iov = &(struct iovec){bounce->bytes, sizeof(bounce->bytes)},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof(control),
    };
    ssize_t length = recvmsg(outbox->fd, &message, MSG_ERRQUEUE);
    if (length < 0 || !CMSG_FIRSTHDR(&message)) {
        /* An error whose report found no room would keep the socket ready for ever. */
        getsockopt(outbox->fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
        return false;
    }
    memcpy(&report, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(report));
    bounce->destination = address_ip(&address);
    bounce->error = (int)report.ee_errno;
    bounce->mtu = report.ee_errno == EMSGSIZE ? report.ee_info : 0;
    bounce->obstacle = report.ee_origin == SO_EE_ORIGIN_ICMP    ? icmp_obstacle(&report)
                       : report.ee_origin == SO_EE_ORIGIN_ICMP6 ? icmp6_obstacle(&report)
                                                                : OBSTACLE_OTHER;
    const struct cmsghdr *note = CMSG_FIRSTHDR(&message);
    memset(&address, 0, sizeof(address));
    memcpy(&address, CMSG_DATA(note) + sizeof(report),
           min_u64(note->cmsg_len - CMSG_LEN(sizeof(report)), sizeof(address)));
    bounce->reporter = address_ip(&address);
    bounce->length = (uint32_t)length;
    return true;
}
