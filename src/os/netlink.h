/* Netlink messages: writing one, reading its attributes, and putting a question to the kernel. */
#pragma once

#include <linux/netlink.h>

#include "os/address.h"

/* The kernel fills a datagram of a dump up to this size. */
#define NETLINK_DATAGRAM_SIZE 32768

/* A message being written. None of ours comes near its size; what would not fit is left out. */
struct netlink_message {
    struct nlmsghdr header;
    char body[1024];
};

/* `fixed` is the part that comes before the attributes. It may be empty. */
void netlink_start(struct netlink_message *message, uint16_t type, uint16_t flags,
                   const void *fixed, size_t size);

void netlink_put(struct netlink_message *message, uint16_t type, const void *value, size_t size);

#define NETLINK_PUT(message, type, c_type, value)                                                  \
    netlink_put(message, type, &(c_type){(c_type)(value)}, sizeof(c_type))

void netlink_put_text(struct netlink_message *message, uint16_t type, const char *text);

/* An IPv4 address goes as its four bytes. */
void netlink_put_ip(struct netlink_message *message, uint16_t type, const struct in6_addr *ip);

/* The attributes that are put between these two calls go inside one of `type`. */
struct nlattr *netlink_open_nest(struct netlink_message *message, uint16_t type);
void netlink_close_nest(struct netlink_message *message, struct nlattr *nest);

/* A stretch of a message that has been received. `bytes` is NULL if there is no such stretch. */
struct netlink_span {
    const char *bytes;
    size_t size;
};

/* Copies the fixed part of a message and returns the attributes after it, if it is that long. */
struct netlink_span netlink_read(const struct nlmsghdr *header, void *fixed, size_t size);

struct netlink_span netlink_find(struct netlink_span attributes, uint16_t type);

/* Leaves `value` alone unless there is such an attribute, of exactly `size` bytes. */
bool netlink_get(struct netlink_span attributes, uint16_t type, void *value, size_t size);

/* The same for an address of either family. */
bool netlink_get_ip(struct netlink_span attributes, uint16_t type, struct in6_addr *ip);

/* Gives "" if there is no such attribute, and cuts what does not fit. */
void netlink_get_text(struct netlink_span attributes, uint16_t type, char *text, size_t size);

/* Takes the first whole message off an aligned datagram, or returns NULL. */
const struct nlmsghdr *netlink_next(struct netlink_span *datagram);

typedef int netlink_visitor(const struct nlmsghdr *message, void *argument);

/* Asks rtnetlink, and calls `visit` with each message of the answer until that fails. A refusal
 * by the kernel has no cause. -EAGAIN: what was being dumped has changed meanwhile. */
int netlink_ask(const struct netlink_message *question, netlink_visitor *visit, void *argument);
