/* Reads datagrams in batches, with what the kernel says of their IP headers. */
#pragma once

#include "os/address.h"
#include "wire/inet.h"

#define INBOX_BATCH   8
#define DATAGRAM_ROOM 65536

/* One packet, or several that the kernel has joined (GRO): all but the last have `stride` bytes. */
struct datagram {
    const uint8_t *bytes;
    struct inet_path path;
    uint32_t length, stride;
    uint32_t drops; /* How many the socket had ever dropped when this one came. */
};

struct inbox {
    uint16_t port;
    struct mmsghdr messages[INBOX_BATCH];
    struct {
        struct iovec data;
        union socket_address sender;
        _Alignas(struct cmsghdr) char control[192];
    } slots[INBOX_BATCH];
    uint8_t bytes[INBOX_BATCH][DATAGRAM_ROOM];
};

void inbox_init(struct inbox *inbox, uint16_t port);

/* Reads up to `limit` datagrams, which last until the next call, and returns how many. */
uint32_t inbox_read(struct inbox *inbox, int fd, struct datagram *datagrams, uint32_t limit);
