#include "os/netlink.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/cause.h"
#include "os/fd.h"

/* Returns where the bytes went, or NULL. */
static void *append(struct netlink_message *message, const void *bytes, size_t size)
{
    char *end = (char *)message + message->header.nlmsg_len;
    size_t padded = align_up(size, NLMSG_ALIGNTO);
    if (padded > sizeof(*message) - message->header.nlmsg_len)
        return NULL;
    memset(end, 0, padded);
    message->header.nlmsg_len += (uint32_t)padded;
    return size ? memcpy(end, bytes, size) : end;
}

void netlink_start(struct netlink_message *message, uint16_t type, uint16_t flags,
                   const void *fixed, size_t size)
{
    message->header = (struct nlmsghdr){sizeof(struct nlmsghdr), type, flags, 0, 0};
    append(message, fixed, size);
}

void netlink_put(struct netlink_message *message, uint16_t type, const void *value, size_t size)
{
    struct nlattr attribute = {(uint16_t)(sizeof(attribute) + size), type};
    uint32_t before = message->header.nlmsg_len;
    if (!append(message, &attribute, sizeof(attribute)) || !append(message, value, size))
        message->header.nlmsg_len = before;
}

void netlink_put_text(struct netlink_message *message, uint16_t type, const char *text)
{
    netlink_put(message, type, text, strlen(text) + 1);
}

void netlink_put_ip(struct netlink_message *message, uint16_t type, const struct in6_addr *ip)
{
    if (IN6_IS_ADDR_V4MAPPED(ip))
        netlink_put(message, type, &ip->s6_addr32[3], sizeof(struct in_addr));
    else
        netlink_put(message, type, ip, sizeof(*ip));
}

struct nlattr *netlink_open_nest(struct netlink_message *message, uint16_t type)
{
    return append(message, &(struct nlattr){.nla_type = type}, sizeof(struct nlattr));
}

void netlink_close_nest(struct netlink_message *message, struct nlattr *nest)
{
    if (nest)
        nest->nla_len = (uint16_t)((char *)message + message->header.nlmsg_len - (char *)nest);
}

static struct netlink_span skip(struct netlink_span span, size_t size)
{
    size = min_u64(align_up(size, NLMSG_ALIGNTO), span.size);
    return (struct netlink_span){span.bytes + size, span.size - size};
}

struct netlink_span netlink_read(const struct nlmsghdr *header, void *fixed, size_t size)
{
    struct netlink_span body = {(const char *)(header + 1), header->nlmsg_len - sizeof(*header)};
    if (body.size < size)
        return (struct netlink_span){0};
    if (size)
        memcpy(fixed, body.bytes, size);
    return skip(body, size);
}

struct netlink_span netlink_find(struct netlink_span attributes, uint16_t type)
{
    struct nlattr item;
    for (; attributes.size >= sizeof(item); attributes = skip(attributes, item.nla_len)) {
        memcpy(&item, attributes.bytes, sizeof(item));
        if (item.nla_len < sizeof(item) || item.nla_len > attributes.size)
            break;
        if ((item.nla_type & NLA_TYPE_MASK) == type)
            return (struct netlink_span){attributes.bytes + sizeof(item),
                                         item.nla_len - sizeof(item)};
    }
    return (struct netlink_span){0};
}

bool netlink_get(struct netlink_span attributes, uint16_t type, void *value, size_t size)
{
    struct netlink_span found = netlink_find(attributes, type);
    if (!found.bytes || found.size != size)
        return false;
    memcpy(value, found.bytes, size);
    return true;
}

bool netlink_get_ip(struct netlink_span attributes, uint16_t type, struct in6_addr *ip)
{
    struct in_addr ipv4;
    if (!netlink_get(attributes, type, &ipv4, sizeof(ipv4)))
        return netlink_get(attributes, type, ip, sizeof(*ip));
    *ip = address_map(ipv4);
    return true;
}

void netlink_get_text(struct netlink_span attributes, uint16_t type, char *text, size_t size)
{
    struct netlink_span found = netlink_find(attributes, type);
    memset(text, 0, size);
    if (found.bytes)
        memcpy(text, found.bytes, min_u64(found.size, size - 1));
}

const struct nlmsghdr *netlink_next(struct netlink_span *datagram)
{
    const struct nlmsghdr *header = (const void *)datagram->bytes;
    if (datagram->size < sizeof(*header) || header->nlmsg_len < sizeof(*header) ||
        header->nlmsg_len > datagram->size)
        return NULL;
    *datagram = skip(*datagram, header->nlmsg_len);
    return header;
}

/* Returns 1 if more of the answer is to come. */
static int take(const struct nlmsghdr *message, netlink_visitor *visit, void *argument)
{
    if (message->nlmsg_flags & NLM_F_DUMP_INTR)
        return -EAGAIN;
    int error = 0;
    if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE) {
        netlink_read(message, &error, sizeof(error));
        return error < 0 ? error : 0;
    }
    error = visit(message, argument);
    return error ? error : (message->nlmsg_flags & NLM_F_MULTI) != 0;
}

static int exchange(int fd, char *buffer, const struct netlink_message *question,
                    netlink_visitor *visit, void *argument)
{
    if (send(fd, question, question->header.nlmsg_len, 0) < 0)
        return refuse_errno("asking the kernel about the network");
    int result = 1;
    while (result > 0) {
        ssize_t size = recv(fd, buffer, NETLINK_DATAGRAM_SIZE, 0);
        if (size < 0 && errno != EINTR)
            return refuse_errno("hearing from the kernel about the network");
        struct netlink_span datagram = {buffer, size < 0 ? 0 : (size_t)size};
        for (const struct nlmsghdr *message; result > 0 && (message = netlink_next(&datagram));)
            result = take(message, visit, argument);
    }
    return result;
}

int netlink_ask(const struct netlink_message *question, netlink_visitor *visit, void *argument)
{
    int fd = fd_keep(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    if (fd < 0)
        return refuse_errno("opening a netlink socket");
    char *buffer = malloc(NETLINK_DATAGRAM_SIZE);
    int result = buffer ? exchange(fd, buffer, question, visit, argument)
                        : refuse(ENOMEM, "there is no memory to ask about the network");
    free(buffer);
    fd_close(fd);
    return result;
}
